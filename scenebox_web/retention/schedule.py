"""The periodic task that deletes the server's own expired rows, and starts each project's jobs when they are due."""

import time

from axes.models import AccessAttempt, AccessFailureLog, AccessLog
from django.conf import settings
from django.contrib.admin.models import LogEntry
from django.contrib.sessions.models import Session
from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from curation.accounts.models import ApiToken, AuditEntry, Invitation, PasswordReset, Project, SignInLink
from curation.core.sql import fetch_all
from curation.jobs.models import IdempotencyKey, Job
from curation.jobs.registry import JobKind
from curation.jobs.services import start_job
from scenebox_web.retention.jobs import CLEAN_UP, EXPIRE
from scenebox_web.retention.records import days_ago, delete_batch, find_cutoff

_LOCK = 0x5CE_E871
_IDLE_SECONDS = 30
_SECONDS_PER_RUN = 0.25
_JOBS = ((EXPIRE, "Delete expired records", 1), (CLEAN_UP, "Clean up the store", 7))
"""Each kind of job has its title, and the days between its runs."""
_DAYS_AFTER_FAILURE = 1
_PROJECTS_PER_RUN = 10

_idle_until = 0.0


def run_retention() -> None:
    """Work for a moment. After a run that has left nothing to do, this process rests for half a minute."""
    global _idle_until
    if time.monotonic() >= _idle_until and not apply_retention():
        _idle_until = time.monotonic() + _IDLE_SECONDS


@transaction.atomic
def apply_retention() -> bool:
    """Do some of what is due, unless another worker is at it. Return whether there may be more."""
    [(is_ours,)] = fetch_all("SELECT pg_try_advisory_xact_lock(%s)", [_LOCK])
    if not is_ours:
        return False
    has_started = any([_start_due_jobs(*entry) for entry in _JOBS])  # noqa: C419 (Every kind must be started.)
    end = time.monotonic() + _SECONDS_PER_RUN
    for rows in _list_expired_rows():
        while delete_batch(rows):
            if time.monotonic() > end:
                return True
    return has_started


def _list_expired_rows() -> list[QuerySet]:
    """Return the expired rows that belong to no project, or that outlast theirs."""
    now, audit_start = timezone.now(), find_cutoff(settings.SCENEBOX_AUDIT_DAYS)
    return [
        Session.objects.filter(expire_date__lt=now),
        *(links.objects.filter(expires_at__lt=now) for links in (SignInLink, Invitation, PasswordReset)),
        IdempotencyKey.objects.filter(created_at__lt=days_ago(1)),
        ApiToken.objects.filter(expires_at__lt=find_cutoff(90)),
        *(log.objects.filter(attempt_time__lt=days_ago(1)) for log in (AccessAttempt, AccessFailureLog, AccessLog)),
        LogEntry.objects.filter(action_time__lt=audit_start),
        AuditEntry.objects.filter(created_at__lt=audit_start),
    ]


def _start_due_jobs(kind: JobKind, title: str, days: int) -> bool:
    """Start the job in some projects, in place of its last run there. Return whether any was due."""
    is_fresh = Q(created_at__gt=days_ago(days)) & ~Q(state=Job.State.FAILED)
    is_enough = is_fresh | Q(state__in=Job.ACTIVE) | Q(created_at__gt=days_ago(_DAYS_AFTER_FAILURE))
    runs = Job.objects.filter(is_enough, project=OuterRef("pk"), kind=kind.name)
    due = list(Project.objects.filter(~Exists(runs), created_at__lt=days_ago(days))[:_PROJECTS_PER_RUN])
    for project in due:
        project.jobs.filter(kind=kind.name).exclude(state__in=Job.ACTIVE).delete()
        start_job(kind, project, None, title, {}, key=kind.name)
    return bool(due)
