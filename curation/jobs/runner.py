"""The worker's side: claims chunks, keeps their leases alive, and hands lost ones out again."""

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

from curation.jobs.kinds import CHORES, KINDS
from curation.jobs.lease import Lease, LeaseLost
from curation.jobs.models import Chunk, Job
from curation.jobs.services import halt_job, lock_job, wake_workers
from scenebox.errors import JobFailed, SceneBoxError, Unavailable

logger = logging.getLogger(__name__)
MAX_FAILURES = 5


def claim_chunk() -> Chunk | None:
    """Going by turn means that the first chunks of a new job overtake the thousandth of a long one."""
    with transaction.atomic():
        chunk = _due_chunks().select_for_update(skip_locked=True).order_by("turn", "id").first()
        if chunk is None:
            return None
        chunk.attempt += 1
        Chunk.objects.filter(pk=chunk.pk).update(
            state=Chunk.State.RUNNING, attempt=chunk.attempt, due_at=_in(settings.SCENEBOX_LEASE_SECONDS)
        )
    Job.objects.filter(pk=chunk.job_id, state=Job.State.QUEUED).update(
        state=Job.State.RUNNING, started_at=Now(), done_at_start=F("done")
    )
    return chunk


def run_chunk(chunk: Chunk) -> None:
    lease, started = Lease(chunk), time.monotonic()
    facts = {"project": lease.project.name, "job": chunk.job_id, "kind": lease.job.kind, "step": chunk.step}
    log = logging.LoggerAdapter(logger, {"facts": facts})
    try:
        with _heartbeat(lease):
            KINDS[lease.job.kind].step(chunk.step)(lease)
            if not lease.finished:
                with lease.finishing():
                    pass
        facts["seconds"] = round(time.monotonic() - started, 3)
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
    """Takes back the chunks of workers that have died, and makes up for lost wake-up messages."""
    expired = Chunk.objects.filter(state=Chunk.State.RUNNING, due_at__lt=Now())
    died = JobFailed(f"A worker stopped {MAX_FAILURES} times in the same step. It may be running out of memory.")
    for chunk_id in expired.values_list("pk", flat=True):
        _give_up_attempt(expired.filter(pk=chunk_id), died, may_retry=True, back_off=False)
    wake_workers(_due_chunks()[: settings.SCENEBOX_WORKER_PROCESSES].count())
    for chore in CHORES:
        try:
            chore()
        except SceneBoxError as error:
            logger.warning("%s failed: %s", chore.__name__, error)


def release_all_leases() -> None:
    """For a start at which no other worker can be alive: spares jobs the wait for their leases to end."""
    Chunk.objects.filter(state=Chunk.State.RUNNING).update(state=Chunk.State.PENDING, due_at=Now())


def _due_chunks() -> QuerySet[Chunk]:
    return Chunk.objects.filter(state=Chunk.State.PENDING, due_at__lte=Now())


def _in(seconds: float) -> Expression:
    """By the database's clock, which is the same for all workers."""
    return Now() + timedelta(seconds=seconds)


@transaction.atomic
def _give_up_attempt(row: QuerySet[Chunk], error: SceneBoxError, may_retry: bool, back_off: bool = True) -> None:
    job_id = row.values_list("job_id", flat=True).first()
    if job_id is None:
        return
    job = lock_job(job_id)
    failures = row.select_for_update().values_list("failures", flat=True).first()
    if failures is None:
        return
    if may_retry and failures + 1 < MAX_FAILURES:
        row.update(state=Chunk.State.PENDING, failures=failures + 1, due_at=_in(2**failures if back_off else 0))
    else:
        halt_job(job, error)


@contextmanager
def _heartbeat(lease: Lease) -> Iterator[None]:
    stopped = threading.Event()
    seconds = settings.SCENEBOX_LEASE_SECONDS

    def beat() -> None:
        while not lease.lost and not stopped.wait(seconds / 6):
            try:
                lease.lost = not lease.own_row().update(due_at=_in(seconds))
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
