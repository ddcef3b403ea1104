"""The job that deletes a version for good, with the snapshot and the shards that nothing else needs."""

from contextlib import suppress

from django.contrib.auth.models import User

from curation.assets.revisions import record_revision
from curation.assets.store import lock_store_for_deletion, open_store
from curation.core.batching import in_batches
from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.jobs.services import start_job
from curation.query.columnar.versions import remove_snapshot_files
from curation.sets.models import Snapshot, Version
from curation.trash import purge
from scenebox.errors import IntegrityError
from streaming.eviction import SHARDS_PER_CHUNK, delete_shards
from streaming.models import Pack, PackedShard
from streaming.planning import plan_version


def start_version_deletion(version: Version, user: User | None) -> Job:
    params, key = {"deleted_version": version.pk}, f"delete_version:{version.pk}"
    return start_job(DELETE_VERSION, version.project, user, f"Delete {version}", params, key)


@job_step("delete_version_rows")
def delete_version_rows(lease: Lease) -> None:
    """Delete the rows in one transaction, which also queues the removal of the files."""
    project = lease.project
    versions = project.versions.filter(pk=lease.params["deleted_version"]).select_related("snapshot", "asset_set")
    version = versions.first()
    unpublished_ids = _find_unpublished_shards(lease, version) if version else []
    with lease.finishing():
        lock_store_for_deletion(project.pk)
        lease.count(shards_evicted=0, shards_shared=0, bytes_freed=0)
        # The set is locked as it is for a commit, which therefore sees the version's number in one of the two tables.
        if (version := versions.select_for_update(of=["asset_set"], no_key=True).first()) is None:
            return
        project.deleted_versions.create(set_slug=version.asset_set.slug, number=version.number)
        version.delete()
        if not version.snapshot.versions.exists():
            _delete_snapshot(lease, version.snapshot, unpublished_ids)
        record_revision(project, changed_set=version.asset_set_id)


def _find_unpublished_shards(lease: Lease, version: Version) -> list[int]:
    """Return the ids of the shards that a cancelled or failed job built for the version, and that no pack lists."""
    listed = PackedShard.objects.filter(shard__project=lease.project).values("shard_id")
    unlisted = dict(lease.project.shards.exclude(pk__in=listed).values_list("recipe", "pk"))
    if unlisted:
        with suppress(IntegrityError):  # A damaged snapshot must not keep its version from being deleted.
            plans = [plan for compression in ("none", "gzip") for plan in plan_version(version, compression)]
            return [unlisted[plan["recipe"]] for plan in plans if plan["recipe"] in unlisted]
    return []


def _delete_snapshot(lease: Lease, snapshot: Snapshot, unpublished_ids: list[int]) -> None:
    shard_ids = {*unpublished_ids, *PackedShard.objects.filter(pack__snapshot=snapshot).values_list("shard", flat=True)}
    indexes = list(snapshot.packs.values_list("index_sha256", flat=True))
    lease.spawn(delete_shards, in_batches(sorted(shard_ids), SHARDS_PER_CHUNK))
    lease.spawn(delete_snapshot_files, [{"digest": snapshot.digest, "indexes": indexes}])
    snapshot.delete()


@job_step("delete_snapshot_files")
def delete_snapshot_files(lease: Lease) -> None:
    """Delete a snapshot's file and its packs' indexes, unless an equal version has been committed meanwhile."""
    store, snapshot = open_store(), Snapshot(project=lease.project, digest=lease.payload["digest"])
    with lease.finishing():
        lock_store_for_deletion(lease.project.pk)
        if not lease.project.snapshots.filter(digest=snapshot.digest).exists():
            store.delete(snapshot.key)
            remove_snapshot_files(lease.project.pk, snapshot.digest)
        for digest in lease.payload["indexes"]:
            if not Pack.objects.filter(snapshot__project=lease.project, index_sha256=digest, evicted=False).exists():
                store.delete(Pack(snapshot=snapshot, index_sha256=digest).index_key)


DELETE_VERSION = JobKind(
    "delete_version",
    phases=(delete_version_rows, *purge.FILE_PHASES),
    spawned=(delete_shards, delete_snapshot_files, *purge.FILE_STEPS),
    retry_from_start=False,
    needs_administrator=True,
    result_template="trash/results/delete_version.html",
)
