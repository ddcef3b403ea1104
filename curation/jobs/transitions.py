"""The changes of state that services, leases and workers share.

Whoever changes a job or its chunks first locks the job's row with `lock_job`.
"""

import logging
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import Any

from celery import current_app
from django.db import transaction
from django.db.models import Expression, F, Min
from django.db.models.functions import Now
from django.utils import timezone

from curation.formats.values import storable_text
from curation.jobs.models import Chunk, Job, JobInput, Turn
from scenebox import jsontext
from scenebox.errors import SceneBoxError, error_to_json

logger = logging.getLogger(__name__)
WORK_TASK = "scenebox.work"
_UNFINISHED = (Chunk.State.PENDING, Chunk.State.RUNNING)
_MAX_WAKE_UPS = 32
_CHUNKS_IN_LAST_ROUND = 4


def lock_job(job_id: int) -> Job:
    return Job.objects.select_for_update(no_key=True).get(pk=job_id)


def seconds_from_now(seconds: float) -> Expression:
    """Return a time by the database's clock, which is the same for all workers."""
    return Now() + timedelta(seconds=seconds)


def get_current_round(queue: str) -> int:
    return Turn.objects.filter(name=queue).values_list("round", flat=True).first() or 0


def add_chunks(job: Job, step_name: str, payloads: Iterable[Any], at_once: bool = False) -> None:
    """Queue one chunk for each payload. The caller holds the job's lock, and saves the job.

    They get a round each, from the next one on, or with `at_once` from the current one. The last few share a round, so
    that a job which is nearly done does not wait for all others between them.
    """
    encoded = [jsontext.dumps(payload) for payload in payloads]
    if not encoded:
        return
    first = get_current_round(job.queue) + (0 if at_once else 1)
    if last := job.chunks.filter(state__in=_UNFINISHED).order_by("-round").values("round", "state").first():
        first = max(first, last["round"] + (1 if last["state"] == Chunk.State.PENDING else 0))
    last_step = max(0, len(encoded) - _CHUNKS_IN_LAST_ROUND)
    chunks = [
        Chunk(
            job=job,
            step=step_name,
            turn=job.chunk_count + index,
            queue=job.queue,
            round=first + min(index, last_step),
            payload=payload,
            due_at=Now(),
        )
        for index, payload in enumerate(encoded)
    ]
    job.chunk_count += len(chunks)
    wake_workers(len(Chunk.objects.bulk_create(chunks, batch_size=500)))


def resume_chunks(job: Job) -> None:
    """Queue a halted job's chunks again, from the next round on. The caller holds the job's lock."""
    halted = job.chunks.filter(state=Chunk.State.HALTED)
    shift = get_current_round(job.queue) + 1 - halted.aggregate(first=Min("round", default=0))["first"]
    queued = {"state": Chunk.State.PENDING, "queue": job.queue, "round": F("round") + shift}
    wake_workers(halted.update(**queued, failures=0, due_at=Now()))


def advance_job(job: Job, phases: Mapping[str, Callable[[Job], bool] | None], start_over: bool = False) -> None:
    """Open the next phase that is needed, or end the job, once no chunk of this phase is left.

    `phases` maps the steps' names, in their order, to their `is_needed`.
    """
    if job.chunks.filter(state__in=_UNFINISHED).exists():
        return
    # The phase is found by its name, because a later release may have put new phases before it.
    names = list(phases)
    opened = job.chunks.filter(step__in=names).order_by("-turn").values_list("step", flat=True).first()
    if opened:
        job.phase = names.index(opened)
    later = names if start_over else names[job.phase + 1 :]
    if name := next((name for name in later if (is_needed := phases[name]) is None or is_needed(job)), None):
        job.phase = names.index(name)
        add_chunks(job, name, [None], at_once=True)
    else:
        job.state, job.finished_at, job.done = Job.State.SUCCEEDED, timezone.now(), job.total
        job.chunks.all().delete()
        JobInput.objects.filter(job=job).delete()


def halt_job(job: Job, error: SceneBoxError, state: str = Job.State.FAILED) -> None:
    """End a job early. Its unfinished chunks are kept, so that a retry can carry on with them."""
    job.state, job.finished_at, job.retry_reason = state, timezone.now(), ""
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
