"""A project's two jobs: the daily one deletes expired records, and the weekly one unused files in the store."""

import time
from collections.abc import Callable, Iterator

from curation.assets.store import lock_store_for_deletion, open_store
from curation.jobs.lease import Lease, Step, job_step
from curation.jobs.registry import JobKind
from curation.trash import purge
from curation.trash.versions import delete_snapshot_files
from scenebox_web.maintenance import clean_up
from scenebox_web.retention import records
from scenebox_web.retention.hidden_sets import delete_hidden_sets
from scenebox_web.store_owner import refuse_unless_only_owner
from streaming import eviction, sweeping
from streaming.models import PackFile

_SECONDS_PER_CHUNK = 2
_UNKNOWN_FILE_DAYS = 7
_SMALLER_COPY_DAYS = 90


def _build_step(counter: str, delete: Callable[[Lease], Iterator[int]]) -> Step:
    """Return a step that deletes for a moment, and leaves the rest to a further chunk, which waits for its turn."""

    @job_step(f"expire_{counter}")
    def step(lease: Lease) -> None:
        end = None
        lease.count(**{counter: 0})
        for count in delete(lease):
            lease.count(**{counter: count})
            lease.progress(done=count, total=count)
            lease.check()
            end = end or time.monotonic() + _SECONDS_PER_CHUNK  # Finding out what may go does not count.
            if time.monotonic() > end:
                lease.spawn(step, [None])
                return

    return step


@job_step("release_smaller_copies")
def release_smaller_copies(lease: Lease) -> None:
    refuse_unless_only_owner()
    with lease.finishing():
        lock_store_for_deletion(lease.project.pk)
        idle = eviction.get_idle_resized_plans(lease.project)
        eviction.release_plans(idle.filter(evicted=False, used_at__lt=records.days_ago(_SMALLER_COPY_DAYS)))


@job_step("sweep_packed_files")
def sweep_packed_files(lease: Lease) -> None:
    """Remove what no pack uses, and erase the purged assets whose last version has expired."""
    purged = purge.fetch_unheld_ids(lease.project)
    shards = lease.project.pack_files.filter(kind__in=PackFile.SHARD_KINDS)
    sweeping.spawn_sweeps(lease, inspected=shards if purged else ())
    with lease.finishing(purged):
        pass


@job_step("forget_erased_assets")
def forget_erased_assets(lease: Lease) -> None:
    """An asset that was purged after the sweep is left to its own job, which must still erase it."""
    for purged in lease.outputs(sweep_packed_files):
        purge.spawn_forgetting(lease, purged)


@job_step("plan_folder_sweeps")
def plan_folder_sweeps(lease: Lease) -> None:
    # An upload that the database does not know may be somebody's only copy, as after going back to an older dump.
    lease.spawn(sweep_folder, [name for name in clean_up.list_folders(lease.project.pk) if name != "uploads"])


@job_step("sweep_folder")
def sweep_folder(lease: Lease) -> None:
    refuse_unless_only_owner()
    for entry in clean_up.sweep_folder(lease.project.pk, lease.payload, _get_start(), on_batch=lease.check):
        lease.count(bytes_freed=entry.size)


@job_step("discard_unfinished_files")
def discard_unfinished_files(lease: Lease) -> None:
    open_store().discard_unfinished(f"projects/{lease.project.pk}/", _get_start())


def _get_start() -> float:
    """Return the time after which a file counts as young. A failed job may yet be retried, and then name it."""
    return records.days_ago(_UNKNOWN_FILE_DAYS).timestamp()


# Jobs name hidden sets, and both name selections, so each phase frees something for the next.
EXPIRE = JobKind(
    "expire",
    phases=(
        _build_step("revisions", records.delete_revisions),
        _build_step("cached_results", records.delete_cached_results),
        _build_step("jobs", records.delete_jobs),
        _build_step("hidden_sets", delete_hidden_sets),
        _build_step("selections", records.delete_selections),
    ),
    spawned=(eviction.delete_shards, delete_snapshot_files),
    retry_from_start=False,
    needs_administrator=True,
    is_audited=False,
    result_template="retention/results/expire.html",
)
CLEAN_UP = JobKind(
    "clean_up",
    phases=(
        release_smaller_copies,
        sweep_packed_files,
        purge.plan_preview_removal,
        forget_erased_assets,
        plan_folder_sweeps,
        discard_unfinished_files,
    ),
    spawned=(*purge.FILE_STEPS, sweep_folder),
    needs_administrator=True,
    is_audited=False,
    result_template="retention/results/clean_up.html",
)
