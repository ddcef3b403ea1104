"""Runs in workers: it runs claimed chunks, and queues those that failed, or whose workers died, again."""

import logging
import time

from django.conf import settings
from django.db import InterfaceError, OperationalError, connection, transaction
from django.db.models import QuerySet
from django.db.models.functions import Now
from psycopg.errors import LockNotAvailable, QueryCanceled

from curation.core.causes import Cause, caused_by
from curation.formats.values import storable_text
from curation.jobs.lease import Lease, LeaseLost, TryLater
from curation.jobs.models import Chunk, Job
from curation.jobs.registry import JOB_KINDS, PERIODIC_TASKS
from curation.jobs.scheduling import expire_turns, has_work
from curation.jobs.transitions import get_current_round, halt_job, lock_job, seconds_from_now, wake_workers
from curation.jobs.watchdog import cancel_statement, get_statement_seconds, watching
from scenebox.errors import JobFailed, SceneBoxError, Unavailable

logger = logging.getLogger(__name__)
MAX_FAILURES = 5
_MAX_BACK_OFF_SECONDS = 600


def run_chunk(chunk: Chunk) -> None:
    """Run a claimed chunk. A transient error queues it again, and any other error fails its job."""
    started = time.monotonic()
    kind = JOB_KINDS.get(chunk.job.kind)
    lease = Lease(chunk, kind.phases if kind else [])
    log_fields = {"project": lease.project.name, "job": chunk.job_id, "kind": lease.job.kind, "step": chunk.step}
    log = logging.LoggerAdapter(logger, {"facts": log_fields})
    try:
        _run_step(lease)
        log_fields["seconds"] = round(time.monotonic() - started, 3)
        log.info("Finished %s.", chunk)
    except LeaseLost:
        log.info("Dropped %s: its lease has ended.", chunk)
    except TryLater as wish:
        log.info("Put off %s for %g seconds.", chunk, wish.seconds)
        _put_off(lease, wish)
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
    for chunk_id, attempt in expired.values_list("pk", "attempt"):
        cancel_statement(chunk_id, attempt)  # PostgreSQL does not notice in mid-statement that its client has died.
        _give_up_attempt(expired.filter(pk=chunk_id), died, may_retry=True, back_off=False)
    if has_work():
        wake_workers(settings.SCENEBOX_WORKER_PROCESSES)
    expire_turns()
    for task in PERIODIC_TASKS:
        try:
            task()
        except SceneBoxError as error:
            logger.warning("%s failed: %s", task.__name__, error)


def release_all_leases() -> None:
    """Queue all running chunks again at once. Call this only when no other worker can be alive."""
    Chunk.objects.filter(state=Chunk.State.RUNNING).update(state=Chunk.State.PENDING, due_at=Now())


def _run_step(lease: Lease) -> None:
    """Run a chunk's step to its end. What PostgreSQL cuts short raises the error that says why."""
    job, started = lease.job, time.monotonic()
    kind = JOB_KINDS[job.kind]
    try:
        with watching(lease, kind.calls_vendor), caused_by(_get_cause(job)):
            kind.get_step(lease.chunk.step).run(lease)
            if not lease.finished:
                with lease.finishing():
                    pass
    except OperationalError as error:
        if isinstance(error.__cause__, LockNotAvailable):
            raise TryLater(1, "Other work holds a lock that this job needs.") from None
        if isinstance(error.__cause__, QueryCanceled):
            lease.check()
            if time.monotonic() - started >= (limit := get_statement_seconds()):
                raise JobFailed(
                    f"A statement of the step {lease.chunk.step} ran for more than {limit:g} seconds, which is the "
                    "limit. A higher SCENEBOX_QUERY_SECONDS raises it."
                ) from None
        raise


def _get_cause(job: Job) -> Cause:
    return Cause(job.title, job.created_by, job.change_key, job.pk)


@transaction.atomic
def _put_off(lease: Lease, wish: TryLater) -> None:
    job = Job.objects.select_for_update(no_key=True).filter(pk=lease.job.pk).first()
    next_round = get_current_round(lease.chunk.queue) + 1
    is_ours = lease.own_row().update(state=Chunk.State.PENDING, round=next_round, due_at=seconds_from_now(wish.seconds))
    if job and is_ours and str(wish):
        _show_retry_reason(job, wish)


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
        delay = min(max(2**failures, error.details.get("retry_after") or 0), _MAX_BACK_OFF_SECONDS) if back_off else 0
        row.update(state=Chunk.State.PENDING, failures=failures + 1, due_at=seconds_from_now(delay))
        if back_off:
            _show_retry_reason(job, error)
    else:
        halt_job(job, error)


def _show_retry_reason(job: Job, reason: Exception) -> None:
    job.retry_reason = storable_text(str(reason))
    job.save(update_fields=["retry_reason"])
