"""Writes the audit log. Pages, the API and the admin each call it from one place, so no route can forget to."""

import itertools
import json
from collections.abc import Mapping
from typing import Any

from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import User

from curation.accounts.models import ApiToken, AuditEntry, Project
from curation.formats.values import storable_text

_RECORDED_FIELDS = {
    *("name", "number", "set", "set_id", "set_ids", "other", "operation", "version", "message", "locked", "live"),
    *("query", "q", "ids", "count", "records", "asset_id", "annotation_id", "job_id", "schedule_id"),
    *("label", "label_source", "target", "verdict", "field", "tags", "values", "remove", "dry_run", "force"),
    *("source", "uri", "folder", "endpoint", "url", "account", "vendor", "schema", "model", "embeddings", "revoked"),
    *("username", "role", "read_only", "days"),
}
"""Only these parts of a request are kept, so that no secret can end up in the log."""
_MAX_CHARACTERS = 300
_MAX_ITEMS = 5


def record(
    project: Project | None, user: User, action: str, fields: Mapping[str, Any], token: ApiToken | None = None
) -> None:
    """Enter what a user has done, with the harmless ones among the request's `fields`."""
    details = {
        name: _summarize(fields[name])
        for name in sorted(_RECORDED_FIELDS & fields.keys())
        if fields[name] not in (None, "", [])
    }
    token_name = f"{token.name} ({token.start}…)" if token else ""
    AuditEntry.objects.create(
        project=project, user=user.get_username(), token=token_name, action=action, details=details
    )


def record_admin_change(user: User, verb: str, changed: Any, message: Any = "") -> None:
    """Enter a change that was made in the admin. `message` is the admin's own description of it."""
    fields = LogEntry(change_message=message if isinstance(message, str) else json.dumps(message)).get_change_message()
    project = changed if isinstance(changed, Project) else getattr(changed, "project", None)
    record(
        project, user, f"{verb} a {changed._meta.verbose_name} in the admin", {"name": str(changed), "message": fields}
    )


def record_command(action: str, **details: str) -> None:
    """Enter something that was done by a command on the server."""
    AuditEntry.objects.create(user="(a command on the server)", action=action, details=details)


def _summarize(value: Any) -> str:
    """Return a value as short text. A long list is given by its length and its first items."""
    if isinstance(value, list | dict):
        names = [item.get("uri") if isinstance(item, dict) else item for item in itertools.islice(value, _MAX_ITEMS)]
        prefix = f"{len(value):,}: " if len(value) > _MAX_ITEMS else ""
        value = prefix + ", ".join(map(str, names))
    text = storable_text(str(value)[: _MAX_CHARACTERS + 1])
    return text if len(text) <= _MAX_CHARACTERS else text[: _MAX_CHARACTERS - 1] + "…"
