"""The job that deletes a version for good, with the snapshot and the shards that nothing else needs."""

from django.contrib.auth.models import User

from curation.assets.revisions import record_revision
from curation.assets.store import lock_store_for_deletion, open_store
from curation.core.batching import in_batches
from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.jobs.services import start_job
from curation.query.columnar.versions import remove_snapshot_files
from curation.runs.services import refuse_if_version_is_used
from curation.sets.lookup import find_used_snapshot_files
from curation.sets.models import Snapshot, Version, get_snapshot_key
from curation.trash import purge
from streaming import sweeping
from streaming.eviction import SHARDS_PER_CHUNK, count_shared_shards, delete_shards
from streaming.models import Pack, PackedShard, PackFile


def start_version_deletion(version: Version, user: User | None, force: bool = False) -> Job:
    """Start the job. A version that a run used is refused without `force`."""
    if not force:
        refuse_if_version_is_used(version)
    params, key = {"deleted_version": version.pk, "force": force}, f"delete_version:{version.pk}:{force}"
    return start_job(DELETE_VERSION, version.project, user, f"Delete {version.title}", params, key)


@job_step("delete_version_rows")
def delete_version_rows(lease: Lease) -> None:
    """Delete the rows in one transaction, which also queues the removal of the files."""
    project = lease.project
    versions = project.versions.filter(pk=lease.params["deleted_version"]).select_related("snapshot", "asset_set")
    with lease.finishing():
        lock_store_for_deletion(project.pk)
        lease.count(shards_evicted=0, shards_shared=0, bytes_freed=0)
        # The set is locked as it is for a commit, which therefore sees the version's number in one of the two tables.
        if (version := versions.select_for_update(of=["asset_set"], no_key=True).first()) is None:
            return
        if not lease.params.get("force"):
            refuse_if_version_is_used(version)  # A run may have begun while the job was queued.
        remove_version(lease, version)
        record_revision(project, changed_set=version.asset_set_id)


def remove_version(lease: Lease, version: Version) -> None:
    """Delete a version's rows, and spawn the chunks that delete its own files. Lock the store and the set first."""
    lease.project.deleted_versions.create(set_slug=version.asset_set.slug, number=version.number)
    version.delete()
    if not version.snapshot.versions.exists():
        _delete_snapshot(lease, version.snapshot)


def _delete_snapshot(lease: Lease, snapshot: Snapshot) -> None:
    shard_ids = set(PackedShard.objects.filter(pack__snapshot=snapshot).values_list("shard", flat=True))
    indexes = list(snapshot.packs.values_list("index_sha256", flat=True))
    parts = [file.digest for file in snapshot.files]
    lease.spawn(delete_shards, in_batches(sorted(shard_ids), SHARDS_PER_CHUNK))
    lease.spawn(delete_snapshot_files, [{"digest": snapshot.digest, "parts": parts, "indexes": indexes}])
    lease.count(shards_shared=count_shared_shards(snapshot))
    snapshot.delete()


@job_step("delete_snapshot_files")
def delete_snapshot_files(lease: Lease) -> None:
    """Delete a snapshot's files and its packs' indexes, except those that other versions have."""
    store, snapshot = open_store(), Snapshot(project=lease.project, digest=lease.payload["digest"])
    with lease.finishing():
        lock_store_for_deletion(lease.project.pk)
        if not lease.project.snapshots.filter(digest=snapshot.digest).exists():
            remove_snapshot_files(lease.project.pk, snapshot.digest)
        parts = lease.payload["parts"]
        for digest in set(parts) - find_used_snapshot_files(lease.project.pk, parts):
            store.delete(get_snapshot_key(lease.project.pk, digest))
        for digest in lease.payload["indexes"]:
            if not Pack.objects.filter(snapshot__project=lease.project, index_sha256=digest, evicted=False).exists():
                store.delete(Pack(snapshot=snapshot, index_sha256=digest).index_key)


@job_step("sweep_deleted_version")
def sweep_deleted_version(lease: Lease) -> None:
    """Remove the files that are unused now. Any shard may hold media that only the deleted version had."""
    sweeping.spawn_sweeps(lease, inspected=lease.project.pack_files.filter(kind__in=PackFile.SHARD_KINDS))


DELETE_VERSION = JobKind(
    "delete_version",
    phases=(delete_version_rows, sweep_deleted_version, *purge.FILE_PHASES),
    spawned=(delete_shards, delete_snapshot_files, *purge.FILE_STEPS),
    retry_from_start=False,
    needs_administrator=True,
    result_template="trash/results/delete_version.html",
)
