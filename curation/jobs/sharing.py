"""Lets equal requests share a job, and keeps track of who still waits for it."""

import hashlib
import json
from typing import Any

from django.contrib.auth.models import User
from django.db.models import QuerySet

from curation.core.causes import current_cause
from curation.core.sql import advisory_lock
from curation.jobs.models import Job, Requester
from curation.jobs.registry import JobKind


def make_key(kind: JobKind, *inputs: Any) -> str:
    """Return a key that is equal for equal inputs. They must be all that decides the job's result."""
    return f"{kind.name}:{hashlib.sha256(json.dumps(inputs).encode()).hexdigest()}"


def lock_requesters(job: Job) -> None:
    """Until the transaction ends, nobody else joins or leaves the job. Its workers are not held up."""
    advisory_lock(f"requesters {job.pk}")


def add_requester(job: Job, user: User) -> bool:
    """Note that the user wants the job, through the running request's token. Return whether that is news."""
    requester, is_new = job.requesters.get_or_create(user=user, token_id=_get_token_id())
    if requester.has_withdrawn:
        job.requesters.filter(pk=requester.pk).update(has_withdrawn=False)
    return is_new


def withdraw(job: Job, user: User) -> bool:
    """Take the user's request back, and return whether the job must go on for others.

    A token that has asked speaks only for itself, and the user otherwise for all their tokens. Nothing is taken back
    for somebody who never asked, since they mean to stop the job itself.
    """
    own: QuerySet[Requester] = job.requesters.filter(user=user)
    if (token_id := _get_token_id()) and own.filter(token_id=token_id).exists():
        own = own.filter(token_id=token_id)
    return own.update(has_withdrawn=True) > 0 and job.requesters.filter(has_withdrawn=False).exists()


def _get_token_id() -> int:
    token = current_cause().token
    return token.pk if token else 0
