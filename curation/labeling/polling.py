"""Asks vendors how rounds stand: when a user or a webhook prompts it, and every few minutes."""

import time
from datetime import timedelta

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.jobs.services import start_job
from curation.labeling.at_vendor import line_to_vendor
from curation.labeling.models import Round
from curation.labeling.progress import lock_round
from curation.labeling.taking_back import TakingBack

_INTERVAL, _KEPT_FOR_CALLERS = timedelta(minutes=5), timedelta(minutes=10)
_LEAST_REST_SECONDS = 3


@transaction.atomic
def request_poll(round_: Round, user: User | None) -> Job:
    """The job sees all that was finished before this call."""
    locked, now = lock_round(round_.pk), timezone.now()
    if locked.is_poll_waiting and locked.poll_job and locked.poll_job.is_active:
        if user:  # Somebody waits for it now, so it must outlast the next one.
            Job.objects.filter(pk=locked.poll_job.pk, created_by=None).update(created_by=user)
        return locked.poll_job
    earlier = locked.project.jobs.filter(kind=POLL.name, params__round=locked.pk).exclude(state__in=Job.ACTIVE)
    earlier.filter(Q(created_by=None) | Q(finished_at__lt=now - _KEPT_FOR_CALLERS)).delete()
    title = f"Check labeling round {locked.number} at {locked.account}"
    job = locked.poll_job = start_job(POLL, locked.project, user, title, {"round": locked.pk})
    locked.is_poll_waiting, locked.poll_due_at = True, now + _INTERVAL
    locked.save()
    return job


@transaction.atomic
def start_due_polls() -> None:
    now = timezone.now()
    due = Round.objects.filter(state__in=Round.UNDER_WAY, poll_due_at__lte=now).exclude(rests_until__gt=now)
    idle = due.exclude(poll_job__state__in=Job.ACTIVE)
    for round_ in idle.select_for_update(of=["self"], no_key=True, skip_locked=True):
        request_poll(round_, None)


@job_step("poll_round")
def poll_round(lease: Lease) -> None:
    row = Round.objects.filter(pk=lease.params["round"])
    with line_to_vendor(lease) as line:
        row.filter(poll_job=lease.job).update(is_poll_waiting=False)
        start = time.monotonic()
        try:
            if line.round.place and (unavailable := TakingBack(line).run()):
                raise unavailable
            row.update(polled_at=timezone.now())
        finally:
            rest = timedelta(seconds=max(_LEAST_REST_SECONDS, 2 * (time.monotonic() - start)))
            row.update(rests_until=timezone.now() + rest)


POLL = JobKind("poll_round", phases=(poll_round,), actions_template="labeling/results/round_link.html")
