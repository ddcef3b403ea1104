"""Writes the audit log.

A service calls `record` inside the transaction of its change, so the log has the change if and only if the database
does. Who is acting, and with which token, comes from the running `Cause`.
"""

import itertools
import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.contrib.auth.models import User
from django.contrib.auth.signals import user_login_failed
from django.db import Error
from django.db.models import F, Model
from django.dispatch import receiver
from django.http import HttpRequest
from django.utils import timezone
from django.utils.text import capfirst

from curation.accounts.access import Caller
from curation.accounts.models import ApiToken, AuditEntry, Project
from curation.core.causes import current_cause
from curation.core.readable import readable
from curation.formats.values import storable_text
from scenebox.errors import IntegrityError, NotFound, RateLimited, SceneBoxError

logger = logging.getLogger(__name__)

COMMAND = "(a command on the server)"
SOMEBODY = "(somebody)"
REPEAT_WINDOW = timedelta(minutes=10)
"""Equal refusals within this time share an entry, so that a script in a loop cannot flood the log."""

_REFUSAL_STATUSES = (403, 409, 413, 429, 507)
_RECORDED_FIELDS = {
    *("name", "number", "set", "set_id", "set_ids", "other", "operation", "version", "message", "locked", "live"),
    *("query", "q", "ids", "count", "records", "asset_id", "annotation_id", "job_id", "schedule_id"),
    *("label", "label_source", "target", "verdict", "field", "tags", "values", "remove", "dry_run", "force"),
    *("source", "uri", "folder", "endpoint", "url", "account", "vendor", "schema", "model", "embeddings", "revoked"),
    *("username", "role", "read_only", "days"),
}
"""Only these parts of a request are kept, so that no secret can end up in the log."""
_SECRET_IN_URL = re.compile(r"(?<=://)[^/@:\s]*:[^/\s]*(?=@)|(?<=[?&]sig=)[^&\s]+|(?<=Signature=)[^&\s]+")
"""A refused request has passed no check, so its addresses may hold a password or a signature."""
_MAX_CHARACTERS = 300
_MAX_ITEMS = 5


@dataclass(frozen=True)
class Link:
    """Links to a row with other words than its name."""

    text: str
    row: Model


def record(project: Project | None, template: str, *values: Any, action: str = "", by: User | None = None) -> None:
    """Enter a change. Call this inside the transaction that makes it.

    The template is a sentence without its subject, such as "renamed the set “{}” to “{}”", and `values` fill its gaps.
    A row that has a page becomes a link. `action` replaces the route's short name, and `by` names the author where
    nobody is signed in yet. Inside a job this does nothing, since the job's entry stands for all its chunks.
    """
    if current_cause().job_id is None:
        _save(_build_entry(project, template, values, action, by))


def record_result(project: Project, template: str, *values: Any, action: str) -> None:
    """Enter a change as `record` does, but also inside a job, under the user and the token that started it."""
    _save(_build_entry(project, template, values, action if current_cause().job_id else ""))


def record_job(job: Any) -> None:
    """Enter the start of a job. Those that the server starts by itself, such as a schedule's, are left out."""
    cause = current_cause()
    if job.created_by_id and (cause.request or cause.job_id):
        _save(_build_entry(job.project, "started the job “{}”", [job]), job_id=job.pk)


def record_token(token: ApiToken, verb: str) -> None:
    """Enter what was done to a token. The logs of the projects that it opens show this too."""
    kind = "read-only token" if token.read_only else "token"
    owner = "" if current_cause().author == token.user else f" of {token.user}"
    values = [verb, kind, token.name, token.start, owner]
    entry = _build_entry(None, "{} the {} “{}” ({}…){}", values)
    _save(entry, also_in=_list_project_ids(token.user))


def name_attempt(template: str, *values: Any) -> None:
    """Say what the request is about to do, as in "remove {} from the project", in case it is refused."""
    if notes := current_cause().request:
        # A row's name is taken now, because a form may change it before the refusal is entered.
        named = tuple(Link(str(_get_name(value)), value) if isinstance(value, Model) else value for value in values)
        notes.attempt = (template, named)


def note_refusal(error: SceneBoxError) -> None:
    """Keep the error with which a request is answered. It is entered once the request's writes are rolled back."""
    if notes := current_cause().request:
        notes.refusal = error


def note_ended_token(token: ApiToken) -> None:
    """Enter that a token was shown which has been revoked, has expired or belongs to a deactivated user."""
    reason = "It has been revoked." if token.revoked else "It has expired."
    if not (token.revoked or token.has_expired):
        reason = "Its user is deactivated."
    current_cause().token = token
    entry = _build_entry(None, "tried to use a token, and was refused: {}", [reason], "Use a token", token.user)
    _save_refusal(entry, 401, also_in=_list_project_ids(token.user))


@receiver(user_login_failed)
def record_failed_sign_in(credentials: Mapping[str, Any], **_: Any) -> None:
    """Enter a refused sign-in. An unknown name is left out, because it may be a password in the wrong field."""
    name = storable_text(str(credentials.get("username") or ""))
    if User.objects.filter(username=name).exists():
        user, sentence = SOMEBODY, f"tried to sign in as {name}, and was refused"
        if getattr(current_cause().author, "username", None) == name:
            user, sentence = name, "tried to confirm their password, and was refused"
        _save_refusal(AuditEntry(user=user, via=AuditEntry.Via.PAGE, action="Sign in", sentence=sentence), 401)


def record_refusal(project: Project | None, error: SceneBoxError) -> None:
    """Enter that the named attempt was refused. Call this outside the transaction that was rolled back."""
    notes = current_cause().request
    assert notes and notes.attempt
    attempt, values = notes.attempt
    action = notes.action or capfirst(_fill(attempt, values)[0])
    entry = _build_entry(project, f"tried to {attempt}, and was refused: {{}}", [*values, error], action)
    _save_refusal(entry, error.status)


def finish_request(request: HttpRequest) -> None:
    """Enter the refusal that the request has met, if any. A mere mistake in its input is none, except in the admin."""
    cause, route = current_cause(), request.resolver_match
    notes, user = cause.request, cause.author
    if not (notes and route and (error := notes.refusal)):
        return
    is_refusal = error.status in _REFUSAL_STATUSES and not isinstance(error, IntegrityError)
    is_refusal |= notes.is_admin and error.status < 500
    if not (is_refusal or isinstance(error, NotFound)):
        return
    notes.action = notes.purpose or notes.action
    if isinstance(error, RateLimited):  # These share an entry by their action, so it must name no row and no time.
        notes.action = notes.action or f"Use /{route.route}"
    if not notes.attempt and notes.is_write:
        name_attempt("{}", notes.action[:1].lower() + notes.action[1:])
    elif not notes.attempt:
        # Outside a project, an address may hold a signature or the code of a link.
        name_attempt("use {}", request.path if "project" in route.kwargs else f"/{route.route}")
    try:
        if not isinstance(user, User):
            return
        project = notes.project or Project.objects.filter(name=storable_text(route.kwargs.get("project", ""))).first()
        if project and not Caller(user).projects().filter(pk=project.pk).exists():
            notes.action, notes.fields = "Open the project", {}  # An outsider's own words stay out of its log.
            name_attempt("open the project")
            record_refusal(project, NotFound("They are not a member."))
        elif is_refusal:
            record_refusal(project, error)
    except Error as failure:  # The caller must still learn of the refusal, which a full disk may have caused.
        logger.warning("A refusal could not be entered in the audit log: %s", failure)


def _build_entry(
    project: Project | None, template: str, values: Any, action: str = "", by: User | None = None
) -> AuditEntry | None:
    """Return the unsaved entry, or None inside a job that nobody started."""
    cause, entry = current_cause(), AuditEntry(project=project, project_name=project.name if project else "")
    author, notes = by or cause.author, cause.request
    if cause.job_id:
        if (start := AuditEntry.objects.filter(job_id=cause.job_id).first()) is None:
            return None
        entry.user, entry.token, entry.via = start.user, start.token, start.via
    elif notes:
        entry.user = author.get_username() if isinstance(author, User) else SOMEBODY
        entry.via = AuditEntry.Via.ADMIN if notes.is_admin else AuditEntry.Via.PAGE
        entry.action, entry.details = notes.action, _select_details(notes.fields)
        if notes.is_admin and notes.action:
            action = ""  # Each of the admin's requests does one thing, which its own name tells.
    else:
        entry.user, entry.via = by.get_username() if by else COMMAND, AuditEntry.Via.COMMAND
    if token := cause.token:
        entry.token = f"{token.name} ({token.start}…)"
        entry.via = AuditEntry.Via.READ_ONLY_TOKEN if token.read_only else AuditEntry.Via.TOKEN
    entry.sentence, entry.links = _fill(template, values)
    entry.action = action or entry.action or _shorten(capfirst(entry.sentence))
    return entry


def _fill(template: str, values: Any) -> tuple[str, list[dict[str, Any]]]:
    """Return the sentence, and where in it the linked rows are named."""
    sentence, *pieces = template.split("{}")
    links = []
    for value, piece in zip(values, pieces, strict=True):
        row = value.row if isinstance(value, Link) else value
        text = _shorten(readable(_get_name(value)))
        if hasattr(row, "get_absolute_url") and row.pk is not None:
            start = len(sentence)
            links.append({"start": start, "end": start + len(text), "model": row._meta.label_lower, "pk": row.pk})
        sentence += text + piece
    return sentence, links


def _get_name(value: Any) -> Any:
    if isinstance(value, Link):
        return value.text
    return (getattr(value, "title", "") or value) if isinstance(value, Model) else value


def _save(entry: AuditEntry | None, **more_fields: Any) -> None:
    if entry is None:
        return
    for name, value in more_fields.items():
        setattr(entry, name, value)
    entry.save()
    if notes := current_cause().request:
        notes.has_entry = True


def _save_refusal(entry: AuditEntry | None, status: int, **more_fields: Any) -> None:
    assert entry, "Only requests are refused."
    # The message of a 429 says how long to wait, which differs each time.
    names = ["project", "user", "token", *(["action"] if status == 429 else ["sentence", "details"])]
    recent = AuditEntry.objects.filter(status=status, created_at__gt=timezone.now() - REPEAT_WINDOW)
    if not recent.filter(**{name: getattr(entry, name) for name in names}).update(times=F("times") + 1):
        _save(entry, refused=True, status=status, **more_fields)


def _list_project_ids(user: User) -> list[int]:
    return list(Caller(user).projects().values_list("pk", flat=True))


def _select_details(fields: Mapping[str, Any]) -> dict[str, str]:
    names = sorted(_RECORDED_FIELDS & fields.keys())
    return {name: _summarize(fields[name]) for name in names if fields[name] not in (None, "", [])}


def _summarize(value: Any) -> str:
    """Return a value as short text. A long list is given by its length and its first items."""
    if isinstance(value, list | dict):
        names = [item.get("uri") if isinstance(item, dict) else item for item in itertools.islice(value, _MAX_ITEMS)]
        prefix = f"{len(value):,}: " if len(value) > _MAX_ITEMS else ""
        value = prefix + ", ".join(map(str, names))
    return _shorten(str(value))


def _shorten(text: str) -> str:
    text = storable_text(_SECRET_IN_URL.sub("…", text[: 10 * _MAX_CHARACTERS]))
    return text if len(text) <= _MAX_CHARACTERS else text[: _MAX_CHARACTERS - 1] + "…"
