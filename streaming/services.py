import base64
from collections.abc import Sequence

from django.contrib.auth.models import User

from curation.assets.links import UrlSigner
from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.jobs.services import start_job
from curation.sets.jobs import COMMIT
from curation.sets.lookup import get_job_version
from curation.sets.models import AssetSet, Version
from curation.sets.services import start_commit
from scenebox.constants import GROUND_TRUTH
from scenebox.shards.index import encode_index
from scenebox.shards.manifest import Manifest, StoredFile, sign_manifest
from streaming import keys, packing
from streaming.models import Pack, SigningKey

_LARGEST_INLINE_INDEX = 256 * 2**10


def pack_or_build(version: Version, user: User | None, compression: str = "auto", force: bool = False) -> Pack | Job:
    """The version's pack, or the one job that all callers share to build it."""
    if not force and (pack := version.snapshot.packs.filter(requested=compression, evicted=False).first()):
        return pack
    params = {"version": version.pk, "compression": compression, "force": force}
    key = f"{pack_key_start(version)}{compression}:{force}"
    return start_job(PACK, version.project, user, f"Pack {version}", params, key)


def pack_key_start(version: Version) -> str:
    return f"pack:{version.snapshot_id}:"


def start_commit_and_pack(
    asset_set: AssetSet, user: User, message: str = "", label_sources: Sequence[str] = (GROUND_TRUTH,)
) -> Job:
    """For pages, where no client waits to ask for the pack once the commit is done."""
    return start_commit(asset_set, user, message, label_sources, COMMIT_AND_PACK)


def signed_manifest(version: Version, pack: Pack, base_url: str, key: SigningKey) -> str:
    signer, snapshot = UrlSigner(base_url), version.snapshot
    entries = pack.entries.order_by("position").select_related("shard").defer("shard__block_table")
    index_name = pack.index_key.rpartition("/")[2]
    manifest = Manifest(
        project=version.project.name,
        version=str(version),
        snapshot=snapshot.digest,
        classes=version.classes,
        label_sources=version.label_sources,
        samples=snapshot.asset_count,
        image_size=snapshot.image_size,
        compression=pack.compression,
        index=StoredFile(index_name, pack.index_size, pack.index_sha256, signer.stored(pack.index_key)),
        shards=[
            StoredFile(shard.name, shard.size, shard.sha256, signer.stored(shard.key), shard.samples)
            for shard in (entry.shard for entry in entries)
        ],
        expires_at=signer.expires_at,
        inline_index=_inline_index(pack),
    )
    return sign_manifest(manifest, keys.private_key(key))


def _inline_index(pack: Pack) -> str | None:
    if pack.index_size > _LARGEST_INLINE_INDEX:
        return None
    tables = pack.entries.order_by("position").values_list("shard__block_table", flat=True)
    return base64.b64encode(encode_index(map(bytes, tables))).decode()


@job_step("start_packing")
def start_packing(lease: Lease) -> None:
    pack_or_build(get_job_version(lease), lease.job.created_by)


PACK = JobKind("pack", phases=(packing.plan_shards, packing.publish_pack), spawned=(packing.build_shard,))
COMMIT_AND_PACK = JobKind("commit_and_pack", phases=(*COMMIT.phases, start_packing), spawned=COMMIT.spawned)
