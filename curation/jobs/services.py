"""Starts, cancels and retries jobs."""

import uuid
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.db import IntegrityError, transaction
from django.db.models import QuerySet

from curation.accounts import audit
from curation.accounts.access import Access, Caller
from curation.accounts.models import Project
from curation.core.causes import current_cause
from curation.core.readable import readable_title
from curation.core.sql import advisory_lock
from curation.jobs.models import Job, JobInput
from curation.jobs.registry import JOB_KINDS, JobKind
from curation.jobs.sharing import add_requester, lock_requesters, make_key, withdraw
from curation.jobs.transitions import add_chunks, halt_job, lock_job, resume_chunks
from curation.limits.rates import check_unfinished_jobs
from scenebox import jsontext
from scenebox.errors import Conflict, JobFailed, NotFound, RateLimited


def start_job(
    kind: JobKind,
    project: Project,
    user: User | None,
    title: str,
    params: dict[str, Any],
    key: str = "",
    bulk: Any = None,
) -> Job:
    """Queue a job, or return the active one with this key. `bulk` is for input too bulky for `params`."""
    cause, title = current_cause(), readable_title(title)
    # A request and the jobs that it starts are one change. A job that another job starts is a change of its own.
    change_key = cause.key if cause.job_id is None and not kind.is_own_change else uuid.uuid4()
    while True:
        if key and (shared := project.jobs.filter(key=key, state__in=Job.ACTIVE).first()):
            if _join_active_job(shared, user):
                return shared
            continue
        if user and cause.request:
            _check_room_for_job(project, user, title)
        try:
            with transaction.atomic():
                job = project.jobs.create(
                    kind=kind.name, title=title, params=params, key=key, created_by=user, change_key=change_key
                )
                if bulk is not None:
                    JobInput.objects.create(job=job, content=jsontext.dumps(bulk))
                add_chunks(job, kind.phases[0].name, [None])
                job.save()
                if key and user:
                    add_requester(job, user)
                if kind.is_audited:
                    audit.record_job(job)
                return job
        except IntegrityError as error:
            if "one_active_job_per_key" not in str(error):
                raise


def _check_room_for_job(project: Project, user: User, title: str) -> None:
    try:
        check_unfinished_jobs(project.jobs.filter(created_by=user, state__in=Job.ACTIVE))
    except RateLimited:
        audit.name_attempt("start the job “{}”", title)
        raise


@transaction.atomic
def start_shared_job(
    kind: JobKind, project: Project, user: User | None, title: str, params: dict[str, Any], revision: int | None
) -> Job:
    """Queue a job, or return an equal one that cannot have read anything older than this request.

    That is one which has not begun, or which was asked for at the project's same `revision`. Pass None if the job reads
    what no revision records, such as files.
    """
    prefix = make_key(kind, params)
    advisory_lock(f"{project.pk} {prefix}")
    # Leaving out the empty key lets the index of active keys answer.
    unstarted = project.jobs.filter(state=Job.State.QUEUED, started_at=None).exclude(key="")
    waiting = unstarted.filter(key__startswith=prefix).first()
    key = waiting.key if waiting else f"{prefix}:{uuid.uuid4() if revision is None else revision}"
    return start_job(kind, project, user, title, params, key)


def join_job(job: Job, user: User | None) -> None:
    """Note that the user gets this job in place of one of their own."""
    if user and add_requester(job, user) and JOB_KINDS[job.kind].is_audited:
        audit.record(job.project, "asked for the job “{}”, which an equal request had started", job)


@transaction.atomic
def _join_active_job(job: Job, user: User | None) -> bool:
    """Join a job, unless it has just been cancelled or has failed."""
    lock_requesters(job)
    job.refresh_from_db()
    if job.state in (Job.State.CANCELLED, Job.State.FAILED):
        return False
    join_job(job, user)
    return True


def find_job(project: Project, job_id: int) -> Job:
    if job := project.jobs.filter(pk=job_id).exclude(key=Job.EXPIRED_KEY).first():
        return job
    raise NotFound(
        f"The project has no job {job_id}. A job expires {settings.SCENEBOX_HISTORY_DAYS} days after it ends."
    )


@transaction.atomic
def cancel_as(caller: Caller, job: Job, for_everyone: bool = False) -> Job:
    """Stop a job, or only take the caller's request back if others share the job. It is then returned still active."""
    if for_everyone:
        caller.require(Access.ADMINISTER, job.project)
    lock_requesters(job)
    job.refresh_from_db()
    if for_everyone or not job.is_active or not withdraw(job, caller.user):
        return cancel_job(job)
    audit.record(job.project, "took back their request for the job “{}”, which goes on for others", job)
    return job


@transaction.atomic
def cancel_job(job: Job) -> Job:
    """Stop a job. What its finished chunks wrote stays, and the running ones can commit nothing more."""
    job = lock_job(job.pk)
    if not job.is_active:
        raise Conflict(f"The job has ended already ({job.state}).")
    halt_job(job, JobFailed(f"The job “{job.title}” was cancelled."), Job.State.CANCELLED)
    audit.record(job.project, "cancelled the job “{}”", job)
    return job


@transaction.atomic
def cancel_active_jobs(jobs: QuerySet[Job]) -> None:
    for job in jobs.filter(state__in=Job.ACTIVE).order_by("pk").select_for_update(no_key=True):
        cancel_job(job)


@transaction.atomic
def retry_as(caller: Caller, job: Job) -> Job:
    """Retry a job, if the caller would also be allowed to start it."""
    if JOB_KINDS[job.kind].needs_administrator:
        caller.require(Access.ADMINISTER, job.project)
    job = retry_job(job)
    if job.key:
        add_requester(job, caller.user)
    return job


def retry_job(job: Job) -> Job:
    """Carry on with what a failed or cancelled job had not finished."""
    try:
        with transaction.atomic():
            job = lock_job(job.pk)
            if job.state not in (Job.State.FAILED, Job.State.CANCELLED):
                raise Conflict(f"Only a failed or cancelled job can be retried; this one is {job.state}.")
            job.state, job.error, job.finished_at = Job.State.QUEUED, None, None
            if JOB_KINDS[job.kind].retry_from_start:
                _reset(job)
            else:
                resume_chunks(job)
            job.save()
            audit.record(job.project, "retried the job “{}”", job)
    except IntegrityError:
        raise Conflict("Another job is doing the same work now.") from None
    return job


def _reset(job: Job) -> None:
    """Forget the job's progress, and queue its first phase again."""
    job.chunks.all().delete()
    job.problems.all().delete()
    job.phase = job.chunk_count = job.done = job.total = 0
    job.result = {}
    add_chunks(job, JOB_KINDS[job.kind].phases[0].name, [None])
