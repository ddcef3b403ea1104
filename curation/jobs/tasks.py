"""The one Celery task, which runs chunks until none is due."""

import time

from celery import shared_task

from curation.jobs.runner import run_chunk
from curation.jobs.scheduling import claim_chunk
from curation.jobs.transitions import WORK_TASK, wake_workers

# A task hands over to a fresh one after this long, so that a worker asked to stop does so soon.
_MAX_TASK_SECONDS = 10


@shared_task(name=WORK_TASK)
def work() -> None:
    """Run whatever chunks are due. The message names none, so losing or doubling it does no harm."""
    end = time.monotonic() + _MAX_TASK_SECONDS
    while chunk := claim_chunk():
        run_chunk(chunk)
        if time.monotonic() > end:
            wake_workers(1)
            return
