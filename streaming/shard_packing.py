"""The job that builds self-contained shards: cut the version, build the missing shards, and publish them together."""

import hashlib
import io
import tempfile
from collections.abc import Collection, Iterable

from curation.assets.store import lock_store, open_store, write_to_store
from curation.jobs.lease import Lease, job_step
from curation.jobs.registry import JobKind
from curation.limits.quotas import count_unchecked_write
from curation.sets.lookup import get_job_version
from curation.sets.models import Snapshot
from curation.sets.originals import ReadFailure
from scenebox.errors import IntegrityError
from scenebox.shards import writer
from scenebox.shards.index import encode_index
from streaming.media import find_stored
from streaming.models import Pack, PackedShard, Shard
from streaming.originals import read_media
from streaming.shard_planning import choose_compression, plan_version, sample_document


@job_step("plan_shards")
def plan_shards(lease: Lease) -> None:
    """Cut the version into shards, and spawn a chunk for each that the store lacks."""
    version = get_job_version(lease)
    compression = lease.params["compression"]
    if compression == "auto":
        compression = choose_compression(version)
    plans = plan_version(version, compression)
    built = {} if lease.params["force"] else _find_built(lease, [plan["recipe"] for plan in plans])
    missing = [plan for plan in plans if plan["recipe"] not in built]
    lease.spawn(build_shard, missing)
    with lease.finishing({"compression": compression, "recipes": [plan["recipe"] for plan in plans]}):
        lease.progress(total=sum(plan["stop"] - plan["start"] for plan in missing))
        lease.count(shards_built=0, shards_reused=len(plans) - len(missing))


@job_step("build_shard")
def build_shard(lease: Lease) -> None:
    """Write one shard. If any of its originals has changed, report each of them and write nothing."""
    version, plan = get_job_version(lease), lease.payload
    rows = range(plan["start"], plan["stop"])
    label_indexes = version.class_indexes
    lease.progress(done=len(rows))
    is_complete = True
    with tempfile.TemporaryFile() as file:
        shard_writer = writer.ShardWriter(file, plan["compression"] == "gzip", plan["block_bytes"])
        for row, media in read_media(version.snapshot, rows):
            lease.check()
            if isinstance(media, ReadFailure):
                lease.problem(row["uri"], f"Asset {row['asset_id']}: {media.reason}")
                is_complete = False
            elif is_complete:
                shard_writer.add(str(row["asset_id"]), row["format"], media, sample_document(row, label_indexes))
        if not is_complete:
            return
        written = shard_writer.finish()
        name = written.sha256 + (".tar.gz" if plan["compression"] == "gzip" else ".tar")
        write_to_store(lease.project.pk, Shard(project=lease.project, name=name).key, file)
    with lease.finishing({plan["recipe"]: name}):
        lease.project.shards.get_or_create(recipe=plan["recipe"], name=name, defaults=vars(written))
        lease.count(shards_built=1)


@job_step("publish_pack")
def publish_pack(lease: Lease) -> None:
    """Make the pack visible, once all its shards have been seen in the store."""
    version = get_job_version(lease)
    lease.fail_on_problems(IntegrityError, f"{version} cannot be packed, because of these originals")
    *_, plan = lease.outputs(plan_shards)
    with lease.finishing():
        lock_store(lease.project.pk)
        built = _find_built(
            lease, plan["recipes"], {name for names in lease.outputs(build_shard) for name in names.values()}
        )
        if built.keys() == set(plan["recipes"]):
            _publish(lease, version.snapshot, plan["compression"], [built[recipe] for recipe in plan["recipes"]])
        else:
            lease.start_over()  # A shard that this pack was going to share has been evicted meanwhile.


def _publish(lease: Lease, snapshot: Snapshot, compression: str, shards: list[Shard]) -> None:
    tables = dict(lease.project.shards.filter(pk__in=[shard.pk for shard in shards]).values_list("pk", "block_table"))
    index = encode_index(bytes(tables[shard.pk]) for shard in shards)
    fields = {
        "compression": compression,
        "index_sha256": hashlib.sha256(index).hexdigest(),
        "index_size": len(index),
        "size": sum(shard.size for shard in shards),
        "shard_count": len(shards),
        "evicted": False,
    }
    # This small file is written whatever the quota says, since all the shards would be useless without it.
    open_store().write(Pack(snapshot=snapshot, **fields).index_key, io.BytesIO(index))
    count_unchecked_write(lease.project.pk)
    pack, _ = snapshot.packs.update_or_create(requested=lease.params["compression"], defaults=fields)
    pack.entries.all().delete()
    entries = (PackedShard(pack=pack, position=position, shard=shard) for position, shard in enumerate(shards))
    PackedShard.objects.bulk_create(entries, 5_000)


def _find_built(lease: Lease, recipes: Iterable[str], preferred: Collection[str] = ()) -> dict[str, Shard]:
    """Return, by their recipes, shards that have a file of the right size: those with these names, else the newest."""
    shards = list(lease.project.shards.filter(recipe__in=recipes).defer("block_table"))
    stored = find_stored(shards)
    shards.sort(key=lambda shard: (shard.name in preferred, shard.pk))
    return {shard.recipe: shard for shard in shards if shard.name in stored}


PACK_SHARDS = JobKind("pack", phases=(plan_shards, publish_pack), spawned=(build_shard,))
