"""The steps of the pack job: plan the shards, build those that are missing, then publish them together."""

import hashlib
import io
import tempfile
from collections.abc import Iterable
from typing import Any

from curation.assets.probing import map_in_threads
from curation.assets.store import lock_store, open_store
from curation.jobs.lease import Lease, job_step
from curation.sets.lookup import get_job_version
from curation.sets.models import Snapshot
from curation.sets.originals import ReadFailure, read_originals
from curation.sets.snapshots import read_rows
from scenebox.errors import IntegrityError, NotFound
from scenebox.shards import writer
from scenebox.shards.index import encode_index
from streaming.models import Pack, PackedShard, Shard
from streaming.planning import choose_compression, plan_version, sample_document


@job_step("plan_shards")
def plan_shards(lease: Lease) -> None:
    """Cut the version into shards, and spawn a chunk for each that the store lacks."""
    version = get_job_version(lease)
    compression = lease.params["compression"]
    if compression == "auto":
        compression = choose_compression(version)
    plans = plan_version(version, compression)
    built = set() if lease.params["force"] else _built_recipes(lease, [plan["recipe"] for plan in plans])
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
        for row, media in read_originals(version.project_id, read_rows(version.snapshot, rows)):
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
        file.seek(0)
        open_store().write(Shard(project=lease.project, name=name).key, file)
    with lease.finishing():
        lease.project.shards.update_or_create(recipe=plan["recipe"], defaults={"name": name, **vars(written)})
        lease.count(shards_built=1)


@job_step("publish_pack")
def publish_pack(lease: Lease) -> None:
    """Make the pack visible, once all its shards have been seen in the store."""
    version = get_job_version(lease)
    lease.fail_on_problems(IntegrityError, f"{version} cannot be packed, because of these originals")
    *_, plan = lease.outputs(plan_shards)
    with lease.finishing():
        lock_store(lease.project.pk)
        if _built_recipes(lease, plan["recipes"]) == set(plan["recipes"]):
            _publish(lease, version.snapshot, plan)
        else:
            lease.start_over()  # A shard that this pack was going to share has been evicted meanwhile.


def _publish(lease: Lease, snapshot: Snapshot, plan: dict[str, Any]) -> None:
    by_recipe = {shard.recipe: shard for shard in lease.project.shards.filter(recipe__in=plan["recipes"])}
    shards = [by_recipe[recipe] for recipe in plan["recipes"]]
    index = encode_index(bytes(shard.block_table) for shard in shards)
    fields = {
        "compression": plan["compression"],
        "index_sha256": hashlib.sha256(index).hexdigest(),
        "index_size": len(index),
        "size": sum(shard.size for shard in shards),
        "shard_count": len(shards),
        "evicted": False,
    }
    open_store().write(Pack(snapshot=snapshot, **fields).index_key, io.BytesIO(index))
    pack, _ = snapshot.packs.update_or_create(requested=lease.params["compression"], defaults=fields)
    pack.entries.all().delete()
    entries = (PackedShard(pack=pack, position=position, shard=shard) for position, shard in enumerate(shards))
    PackedShard.objects.bulk_create(entries, 5_000)


def _built_recipes(lease: Lease, recipes: Iterable[str]) -> set[str]:
    """Return those of the recipes whose shard has both a row and a file of the right size."""
    store = open_store()

    def is_stored(shard: Shard) -> bool:
        try:
            return store.stat(shard.key).size == shard.size
        except NotFound:
            return False

    shards = list(lease.project.shards.filter(recipe__in=recipes).defer("block_table"))
    return {shard.recipe for shard, stored in zip(shards, map_in_threads(is_stored, shards, 16), strict=True) if stored}
