"""Runs in workers: it claims chunks, keeps their leases alive, and queues those of dead workers again."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import InterfaceError, OperationalError, connection, transaction
from django.db.models import Expression, F, QuerySet
from django.db.models.functions import Now

from curation.core.causes import Cause, caused_by
from curation.jobs.lease import Lease, LeaseLost
from curation.jobs.models import Chunk, Job
from curation.jobs.registry import JOB_KINDS, PERIODIC_TASKS
from curation.jobs.transitions import halt_job, lock_job, wake_workers
from scenebox.errors import JobFailed, SceneBoxError, Unavailable

logger = logging.getLogger(__name__)
MAX_FAILURES = 5


def claim_chunk() -> Chunk | None:
    """Lease the next due chunk, if there is one.

    Chunks are taken by their number within their job, so a new job overtakes a long one.
    """
    with transaction.atomic():
        chunk = _due_chunks().select_for_update(skip_locked=True).order_by("turn", "id").first()
        if chunk is None:
            return None
        chunk.attempt += 1
        Chunk.objects.filter(pk=chunk.pk).update(
            state=Chunk.State.RUNNING, attempt=chunk.attempt, due_at=_seconds_from_now(settings.SCENEBOX_LEASE_SECONDS)
        )
    Job.objects.filter(pk=chunk.job_id, state=Job.State.QUEUED).update(
        state=Job.State.RUNNING, started_at=Now(), done_at_start=F("done")
    )
    return chunk


def run_chunk(chunk: Chunk) -> None:
    """Run a claimed chunk. A transient error queues it again, and any other error fails its job."""
    started = time.monotonic()
    kind = JOB_KINDS.get(chunk.job.kind)
    lease = Lease(chunk, kind.phase_names if kind else [])
    log_fields = {"project": lease.project.name, "job": chunk.job_id, "kind": lease.job.kind, "step": chunk.step}
    log = logging.LoggerAdapter(logger, {"facts": log_fields})
    try:
        with _heartbeat(lease), caused_by(_get_cause(lease.job)):
            JOB_KINDS[lease.job.kind].get_step(chunk.step).run(lease)
            if not lease.finished:
                with lease.finishing():
                    pass
        log_fields["seconds"] = round(time.monotonic() - started, 3)
        log.info("Finished %s.", chunk)
    except LeaseLost:
        log.info("Dropped %s: its lease has ended.", chunk)
    except (Unavailable, OperationalError, InterfaceError) as error:
        log.warning("Will try %s again: %s", chunk, error)
        connection.close_if_unusable_or_obsolete()
        reason = error if isinstance(error, Unavailable) else Unavailable(f"The database failed: {error}")
        _give_up_attempt(lease.own_row(), reason, may_retry=True)
    except SceneBoxError as error:
        log.info("Gave up %s: %s", chunk, error)
        _give_up_attempt(lease.own_row(), error, may_retry=False)
    except Exception as error:
        log.exception("Unexpected error in %s", chunk)
        message = f"The step {chunk.step} stopped with {type(error).__name__}: {error}. See the worker's log."
        _give_up_attempt(lease.own_row(), JobFailed(message), may_retry=False)


def sweep() -> None:
    """Queue the chunks of dead workers again, make up for lost wake-up messages, and run the periodic tasks."""
    expired = Chunk.objects.filter(state=Chunk.State.RUNNING, due_at__lt=Now())
    died = JobFailed(f"A worker stopped {MAX_FAILURES} times in the same step. It may be running out of memory.")
    for chunk_id in expired.values_list("pk", flat=True):
        _give_up_attempt(expired.filter(pk=chunk_id), died, may_retry=True, back_off=False)
    wake_workers(_due_chunks()[: settings.SCENEBOX_WORKER_PROCESSES].count())
    for task in PERIODIC_TASKS:
        try:
            task()
        except SceneBoxError as error:
            logger.warning("%s failed: %s", task.__name__, error)


def release_all_leases() -> None:
    """Queue all running chunks again at once. Call this only when no other worker can be alive."""
    Chunk.objects.filter(state=Chunk.State.RUNNING).update(state=Chunk.State.PENDING, due_at=Now())


def _get_cause(job: Job) -> Cause:
    return Cause(job.title, job.created_by, job.change_key, job.pk)


def _due_chunks() -> QuerySet[Chunk]:
    return Chunk.objects.filter(state=Chunk.State.PENDING, due_at__lte=Now())


def _seconds_from_now(seconds: float) -> Expression:
    """Return a time by the database's clock, which is the same for all workers."""
    return Now() + timedelta(seconds=seconds)


@transaction.atomic
def _give_up_attempt(row: QuerySet[Chunk], error: SceneBoxError, may_retry: bool, back_off: bool = True) -> None:
    """Queue the chunk again, or fail its job. Nothing happens if `row` no longer matches."""
    job_id = row.values_list("job_id", flat=True).first()
    if job_id is None:
        return
    job = lock_job(job_id)
    failures = row.select_for_update().values_list("failures", flat=True).first()
    if failures is None:
        return
    if may_retry and failures + 1 < MAX_FAILURES:
        delay = 2**failures if back_off else 0
        row.update(state=Chunk.State.PENDING, failures=failures + 1, due_at=_seconds_from_now(delay))
    else:
        halt_job(job, error)


@contextmanager
def _heartbeat(lease: Lease) -> Iterator[None]:
    """Extend the lease from a thread while the block runs, and mark it lost if that is no longer possible."""
    stopped = threading.Event()
    seconds = settings.SCENEBOX_LEASE_SECONDS

    def beat() -> None:
        while not lease.lost and not stopped.wait(seconds / 6):
            try:
                lease.lost = not lease.own_row().update(due_at=_seconds_from_now(seconds))
            except DatabaseError as error:
                logger.warning("Could not extend the lease on %s: %s", lease.chunk, error)
            finally:
                connection.close()

    thread = threading.Thread(target=beat, name="heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()
