"""The steps of the pack job: plan the shards, build those that are missing, then publish them together."""

import hashlib
import io
import tempfile
from collections.abc import Iterable
from typing import Any

import numpy as np

from curation.assets.probing import in_threads
from curation.assets.store import open_store, take_turn_with_store
from curation.jobs.lease import Lease, job_step
from curation.sets.lookup import get_job_version
from curation.sets.models import Snapshot, Version
from curation.sets.originals import ReadFailure, SnapshotRow, read_originals
from curation.sets.snapshots import parse_annotations, read_row_groups, read_rows
from scenebox import jsontext
from scenebox.errors import IntegrityError, NotFound
from scenebox.shards import writer
from scenebox.shards.documents import encode_document
from scenebox.shards.index import encode_index
from streaming import layout
from streaming.models import Pack, PackedShard, Shard

_WORTHWHILE_SAVING = 0.15
_TRIAL_SAMPLES, _TRIAL_BYTES = 64, 8 * 2**20


@job_step("plan_shards")
def plan_shards(lease: Lease) -> None:
    version = get_job_version(lease)
    compression = lease.params["compression"]
    if compression == "auto":
        compression = _choose_compression(version)
    plans = _plan(version.snapshot, compression)
    built = set() if lease.params["force"] else _built_recipes(lease, [plan["recipe"] for plan in plans])
    missing = [plan for plan in plans if plan["recipe"] not in built]
    lease.spawn(build_shard, missing)
    with lease.finishing({"compression": compression, "recipes": [plan["recipe"] for plan in plans]}):
        lease.progress(total=sum(plan["stop"] - plan["start"] for plan in missing))
        lease.count(shards_built=0, shards_reused=len(plans) - len(missing))


@job_step("build_shard")
def build_shard(lease: Lease) -> None:
    version, plan = get_job_version(lease), lease.payload
    rows = range(plan["start"], plan["stop"])
    label_indexes = version.class_indexes
    lease.progress(done=len(rows))
    is_whole = True
    with tempfile.TemporaryFile() as file:
        shard_writer = writer.ShardWriter(file, plan["compression"] == "gzip", plan["block_bytes"])
        for row, media in read_originals(version.project_id, read_rows(version.snapshot, rows)):
            lease.check()
            if isinstance(media, ReadFailure):
                lease.problem(row["uri"], f"Asset {row['asset_id']}: {media.reason}")
                is_whole = False
            elif is_whole:
                shard_writer.add(str(row["asset_id"]), row["format"], media, sample_document(row, label_indexes))
        if not is_whole:
            return
        written = shard_writer.finish()
        name = written.sha256 + (".tar.gz" if plan["compression"] == "gzip" else ".tar")
        file.seek(0)
        open_store().write(Shard(project=lease.project, name=name).key, file)
    with lease.finishing():
        lease.project.shards.update_or_create(recipe=plan["recipe"], defaults={"name": name, **vars(written)})
        lease.count(shards_built=1)


@job_step("publish_pack")
def publish_pack(lease: Lease) -> None:
    version = get_job_version(lease)
    lease.fail_on_problems(IntegrityError, f"{version} cannot be packed, because of these originals")
    *_, plan = lease.outputs(plan_shards)
    with lease.finishing():
        take_turn_with_store(lease.project.pk)
        if _built_recipes(lease, plan["recipes"]) == set(plan["recipes"]):
            _publish(lease, version.snapshot, plan)
        else:
            lease.start_over()  # A shard that it meant to share has been evicted meanwhile.


def _publish(lease: Lease, snapshot: Snapshot, plan: dict[str, Any]) -> None:
    by_recipe = {shard.recipe: shard for shard in lease.project.shards.filter(recipe__in=plan["recipes"])}
    shards = [by_recipe[recipe] for recipe in plan["recipes"]]
    index = encode_index(bytes(shard.block_table) for shard in shards)
    facts = {
        "compression": plan["compression"],
        "index_sha256": hashlib.sha256(index).hexdigest(),
        "index_size": len(index),
        "size": sum(shard.size for shard in shards),
        "shard_count": len(shards),
        "evicted": False,
    }
    open_store().write(Pack(snapshot=snapshot, **facts).index_key, io.BytesIO(index))
    pack, _ = snapshot.packs.update_or_create(requested=lease.params["compression"], defaults=facts)
    pack.entries.all().delete()
    entries = (PackedShard(pack=pack, position=position, shard=shard) for position, shard in enumerate(shards))
    PackedShard.objects.bulk_create(entries, 5_000)


def sample_document(row: SnapshotRow, label_indexes: dict[str, int]) -> bytes:
    return encode_document(jsontext.loads(row["metadata"]), parse_annotations(row, label_indexes))


def _plan(snapshot: Snapshot, compression: str) -> list[dict[str, Any]]:
    places, media_bytes = np.empty(snapshot.asset_count, np.int64), np.empty(snapshot.asset_count, np.int64)
    digests = bytearray()
    for group in read_row_groups(snapshot, ["place", "bytes", "digest"]):
        rows = slice(len(digests) // 32, len(digests) // 32 + len(group))
        places[rows], media_bytes[rows] = group["place"].to_numpy(), group["bytes"].to_numpy()
        digests += b"".join(group["digest"].to_pylist())
    plans = []
    for cut in layout.cut_shards(places, media_bytes):
        block_bytes = layout.block_size(media_bytes[cut.start : cut.stop])
        # Label indexes need no place in the recipe, because a project never changes one.
        settings = f"{writer.FORMAT_VERSION} {compression} {block_bytes} ".encode()
        recipe = hashlib.sha256(settings + digests[32 * cut.start : 32 * cut.stop]).hexdigest()
        plans.append(
            {
                "recipe": recipe,
                "start": cut.start,
                "stop": cut.stop,
                "block_bytes": block_bytes,
                "compression": compression,
            }
        )
    return plans


def _built_recipes(lease: Lease, recipes: Iterable[str]) -> set[str]:
    store = open_store()

    def is_stored(shard: Shard) -> bool:
        try:
            return store.stat(shard.key).size == shard.size
        except NotFound:
            return False

    shards = list(lease.project.shards.filter(recipe__in=recipes).defer("block_table"))
    return {shard.recipe for shard, stored in zip(shards, in_threads(is_stored, shards, 16), strict=True) if stored}


def _choose_compression(version: Version) -> str:
    """A set keeps the choice made for its earlier versions, or a borderline one would lose all its shards."""
    earlier = Pack.objects.filter(requested="auto", snapshot__versions__asset_set=version.asset_set)
    if pack := earlier.filter(snapshot=version.snapshot).first() or earlier.order_by("created_at").last():
        return pack.compression
    label_indexes = dict.fromkeys(version.classes, 0)
    trials = [writer.ShardWriter(io.BytesIO(), gzip, _TRIAL_BYTES) for gzip in (False, True)]
    tried = 0
    for row, media in read_originals(version.project_id, read_rows(version.snapshot, range(_TRIAL_SAMPLES))):
        if isinstance(media, bytes):
            for trial in trials:
                trial.add("trial", row["format"], media[:_TRIAL_BYTES], sample_document(row, label_indexes))
        if (tried := tried + row["bytes"]) > _TRIAL_BYTES:
            break
    plain, compressed = (trial.finish().size for trial in trials)
    return "gzip" if compressed < plain * (1 - _WORTHWHILE_SAVING) else "none"
