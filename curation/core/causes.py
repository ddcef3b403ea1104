"""Says who is writing, and why, so that the history and the audit log can record it.

Each request and each chunk of a job runs under a `Cause`. The write path reads it from there, so no caller can
forget to pass it on.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from django.contrib.auth.models import AnonymousUser, User

from curation.accounts.models import ApiToken, Project
from scenebox.errors import SceneBoxError


@dataclass
class RequestNotes:
    """What the audit log knows of the running request. Pages, the API and the admin fill it in."""

    is_admin: bool = False
    is_write: bool = False
    action: str = ""
    """The short name of what the route does."""
    purpose: str = ""
    """The short name of what was asked, where a route does several things. A refusal is entered under it."""
    fields: dict[str, Any] = field(default_factory=dict)
    project: Project | None = None
    """The admin sets this, since its addresses name no project."""
    attempt: tuple[str, tuple[Any, ...]] | None = None
    refusal: SceneBoxError | None = None
    has_entry: bool = False


@dataclass
class Cause:
    """The author and the action behind some writes. All writes with the same `key` form one change."""

    action: str
    author: User | AnonymousUser | str | None = None
    """A string names an author who is no user, such as a labeling vendor."""
    key: uuid.UUID = field(default_factory=uuid.uuid4)
    job_id: int | None = None
    change_id: int | None = None
    """The history sets this once something has been written."""
    token: ApiToken | None = None
    request: RequestNotes | None = None


_current: ContextVar[Cause | None] = ContextVar("cause", default=None)


@contextmanager
def caused_by(cause: Cause) -> Iterator[Cause]:
    """Make all writes inside the block part of this cause's change."""
    token = _current.set(cause)
    try:
        yield cause
    finally:
        _current.reset(token)


def current_cause() -> Cause:
    """Return the cause of the running request or job. Outside those, each call gives a new one without an author."""
    return _current.get() or Cause("Edit on the server")


def name_change(action: str) -> None:
    """Choose the history's words for what this request does. A job keeps its title."""
    cause = current_cause()
    if cause.job_id is None:
        cause.action = action
