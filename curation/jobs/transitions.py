"""The changes of state that services, leases and workers share.

Whoever changes a job or its chunks first locks the job's row with `lock_job`.
"""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

from celery import current_app
from django.db import transaction
from django.db.models.functions import Now
from django.utils import timezone

from curation.formats.values import storable_text
from curation.jobs.models import Chunk, Job, JobInput
from scenebox import jsontext
from scenebox.errors import SceneBoxError, error_to_json

logger = logging.getLogger(__name__)
WORK_TASK = "scenebox.work"
_UNFINISHED = (Chunk.State.PENDING, Chunk.State.RUNNING)
_MAX_WAKE_UPS = 32


def lock_job(job_id: int) -> Job:
    return Job.objects.select_for_update(no_key=True).get(pk=job_id)


def add_chunks(job: Job, step_name: str, payloads: Iterable[Any]) -> None:
    """Queue one chunk for each payload. The caller holds the job's lock, and saves the job."""
    chunks = [
        Chunk(job=job, step=step_name, turn=turn, payload=jsontext.dumps(payload), due_at=Now())
        for turn, payload in enumerate(payloads, job.chunk_count)
    ]
    job.chunk_count += len(chunks)
    wake_workers(len(Chunk.objects.bulk_create(chunks, batch_size=500)))


def advance_job(job: Job, phases: Sequence[str], start_over: bool = False) -> None:
    """Open the next phase, or end the job, once no chunk of this phase is left. `phases` are the steps' names."""
    if job.chunks.filter(state__in=_UNFINISHED).exists():
        return
    # The phase is found by its name, because a later release may have put new phases before it.
    opened = job.chunks.filter(step__in=phases).order_by("-turn").values_list("step", flat=True).first()
    if opened:
        job.phase = phases.index(opened)
    if start_over or job.phase + 1 < len(phases):
        job.phase = 0 if start_over else job.phase + 1
        add_chunks(job, phases[job.phase], [None])
    else:
        job.state, job.finished_at, job.done = Job.State.SUCCEEDED, timezone.now(), job.total
        job.chunks.all().delete()
        JobInput.objects.filter(job=job).delete()


def halt_job(job: Job, error: SceneBoxError, state: str = Job.State.FAILED) -> None:
    """End a job early. Its unfinished chunks are kept, so that a retry can carry on with them."""
    job.state, job.finished_at = state, timezone.now()
    job.error = error_to_json(error) | {"message": storable_text(str(error))}
    job.save()
    job.chunks.filter(state__in=_UNFINISHED).update(state=Chunk.State.HALTED)


def wake_workers(count: int) -> None:
    """Tell up to `count` workers that there is work, once the current transaction has committed."""

    def send() -> None:
        try:
            for _ in range(min(count, _MAX_WAKE_UPS)):
                # Declaring the queue would subscribe us to its notifications. Unread, they would block the database.
                current_app.send_task(WORK_TASK, retry=False, declare=[])
        except Exception as error:
            logger.warning("Could not wake the workers; their next sweep finds the work. %s", error)

    transaction.on_commit(send)
