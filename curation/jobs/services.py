"""Starts, ends and restarts jobs. Whoever changes a job or its chunks first locks the job's row."""

import logging
from collections.abc import Iterable
from typing import Any

from celery import current_app
from django.contrib.auth.models import User
from django.db import IntegrityError, transaction
from django.db.models.functions import Now
from django.utils import timezone

from curation.accounts.access import Access, Caller
from curation.accounts.models import Project
from curation.formats.values import storable_text
from curation.jobs.kinds import KINDS, JobKind, Step
from curation.jobs.models import Chunk, Job, JobInput
from scenebox import jsontext
from scenebox.errors import Conflict, JobFailed, NotFound, SceneBoxError, error_to_json

logger = logging.getLogger(__name__)
WORK_TASK = "scenebox.work"
UNFINISHED = (Chunk.State.PENDING, Chunk.State.RUNNING)
_MOST_WAKE_UPS = 32


def start_job(
    kind: JobKind,
    project: Project,
    user: User | None,
    title: str,
    params: dict[str, Any],
    key: str = "",
    bulk: Any = None,
) -> Job:
    """Queues a job, or returns the active one with this key. `bulk` is for input too bulky for `params`."""
    while True:
        if key and (shared := project.jobs.filter(key=key, state__in=Job.ACTIVE).first()):
            return shared
        try:
            with transaction.atomic():
                job = project.jobs.create(kind=kind.name, title=title, params=params, key=key, created_by=user)
                if bulk is not None:
                    JobInput.objects.create(job=job, content=jsontext.dumps(bulk))
                add_chunks(job, kind.phases[0], [None])
                job.save()
                return job
        except IntegrityError as error:
            if "one_active_job_per_key" not in str(error):
                raise


def find_job(project: Project, job_id: int) -> Job:
    if job := project.jobs.filter(pk=job_id).first():
        return job
    raise NotFound(f"The project has no job {job_id}.")


@transaction.atomic
def cancel_job(job: Job) -> Job:
    """What finished chunks wrote stays. Running ones can commit nothing more."""
    job = lock_job(job.pk)
    if not job.is_active:
        raise Conflict(f"The job has ended already ({job.state}).")
    halt_job(job, JobFailed(f"The job “{job.title}” was cancelled."), Job.State.CANCELLED)
    return job


def retry_as(caller: Caller, job: Job) -> Job:
    if KINDS[job.kind].needs_administrator:
        caller.require(Access.ADMINISTER, job.project)
    return retry_job(job)


def retry_job(job: Job) -> Job:
    """Carries on with what a failed or cancelled job had not finished."""
    try:
        with transaction.atomic():
            job = lock_job(job.pk)
            if job.state not in (Job.State.FAILED, Job.State.CANCELLED):
                raise Conflict(f"Only a failed or cancelled job can be retried; this one is {job.state}.")
            job.state, job.error, job.finished_at = Job.State.QUEUED, None, None
            if KINDS[job.kind].retry_from_start:
                _reset(job)
            else:
                halted = job.chunks.filter(state=Chunk.State.HALTED)
                wake_workers(halted.update(state=Chunk.State.PENDING, failures=0, due_at=Now()))
            job.save()
    except IntegrityError:
        raise Conflict("Another job is doing the same work now.") from None
    return job


def _reset(job: Job) -> None:
    job.chunks.all().delete()
    job.problems.all().delete()
    job.phase = job.chunk_count = job.done = job.total = 0
    job.result = {}
    add_chunks(job, KINDS[job.kind].phases[0], [None])


def lock_job(job_id: int) -> Job:
    return Job.objects.select_for_update(no_key=True).get(pk=job_id)


def add_chunks(job: Job, step: Step, payloads: Iterable[Any]) -> None:
    """The caller holds the job's lock, and saves the job."""
    chunks = [
        Chunk(job=job, step=step.__name__, turn=turn, payload=jsontext.dumps(payload), due_at=Now())
        for turn, payload in enumerate(payloads, job.chunk_count)
    ]
    job.chunk_count += len(chunks)
    wake_workers(len(Chunk.objects.bulk_create(chunks, batch_size=500)))


def advance_job(job: Job, start_over: bool = False) -> None:
    """Opens the next phase, or ends the job, once no chunk of this phase is left."""
    if job.chunks.filter(state__in=UNFINISHED).exists():
        return
    phases = KINDS[job.kind].phases
    if start_over or job.phase + 1 < len(phases):
        job.phase = 0 if start_over else job.phase + 1
        add_chunks(job, phases[job.phase], [None])
    else:
        job.state, job.finished_at, job.done = Job.State.SUCCEEDED, timezone.now(), job.total
        job.chunks.all().delete()
        JobInput.objects.filter(job=job).delete()


def halt_job(job: Job, error: SceneBoxError, state: str = Job.State.FAILED) -> None:
    job.state, job.finished_at = state, timezone.now()
    job.error = error_to_json(error) | {"message": storable_text(str(error))}
    job.save()
    job.chunks.filter(state__in=UNFINISHED).update(state=Chunk.State.HALTED)


def wake_workers(count: int) -> None:
    def send() -> None:
        try:
            for _ in range(min(count, _MOST_WAKE_UPS)):
                # Declaring the queue would subscribe us to its notifications. Unread, they would block the database.
                current_app.send_task(WORK_TASK, retry=False, declare=[])
        except Exception as error:
            logger.warning("Could not wake the workers; their next sweep finds the work. %s", error)

    transaction.on_commit(send)
