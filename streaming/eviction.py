"""The job that takes a version's shards out of the store, after checking that they can be built again."""

from django.contrib.auth.models import User

from curation.assets.models import Asset
from curation.assets.store import lock_store_for_deletion, open_store
from curation.core.batching import in_batches
from curation.jobs.lease import MAX_PROBLEMS_IN_ERROR, Lease, job_step
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.jobs.services import start_job
from curation.sets.lookup import get_job_version
from curation.sets.models import Version
from curation.sets.snapshots import read_row_groups
from curation.versions.verification import check_originals, collect_findings, plan_checks
from scenebox.errors import IntegrityError, name_some
from streaming.models import PackedShard

SHARDS_PER_CHUNK = 50


def start_eviction(version: Version, user: User | None) -> Job:
    params, key = {"version": version.pk}, f"evict:{version.snapshot_id}"
    return start_job(EVICT, version.project, user, f"Evict the shards of {version}", params, key)


@job_step("withdraw_packs")
def withdraw_packs(lease: Lease) -> None:
    """Mark the version's packs as evicted, unless their shards are the only copy of something."""
    version = get_job_version(lease)
    if lost := collect_findings(lease)["lost"]:
        named = Asset.including_trash.filter(pk__in=lost[:MAX_PROBLEMS_IN_ERROR])
        uris = list(named.order_by("uri").values_list("uri", flat=True))
        raise IntegrityError(
            f"The shards of {version} are kept, because they are the only copy of originals that have been "
            f"overwritten or removed: {name_some(uris, len(lost))}."
        )
    # Reading the snapshot proves that it is whole. Otherwise the shards would be the only copy of its labels.
    for _ in read_row_groups(version.snapshot):
        lease.check()
    with lease.finishing():
        lock_store_for_deletion(lease.project.pk)
        entries = PackedShard.objects.filter(pack__snapshot=version.snapshot)
        lease.spawn(
            delete_shards, in_batches(sorted(set(entries.values_list("shard_id", flat=True))), SHARDS_PER_CHUNK)
        )
        version.snapshot.packs.update(evicted=True)
        lease.count(shards_evicted=0, shards_shared=0, bytes_freed=0)


@job_step("delete_shards")
def delete_shards(lease: Lease) -> None:
    """Delete shards, except those that another version's pack still uses."""
    with lease.finishing():
        lock_store_for_deletion(lease.project.pk)
        for shard in lease.project.shards.filter(pk__in=lease.payload).defer("block_table"):
            entries = PackedShard.objects.filter(shard__project=lease.project, shard__name=shard.name)
            if entries.filter(pack__evicted=False).exists():
                lease.count(shards_shared=1)
            else:
                open_store().delete(shard.key)
                entries.delete()
                shard.delete()
                lease.count(shards_evicted=1, bytes_freed=shard.size)


EVICT = JobKind(
    "evict",
    phases=(plan_checks, withdraw_packs),
    spawned=(check_originals, delete_shards),
    needs_administrator=True,
    result_template="streaming/results/evict.html",
)
