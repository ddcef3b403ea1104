"""The audit log. Pages, the API and the admin each write it in one place, so no route can forget to."""

import itertools
import json
from collections.abc import Mapping
from typing import Any

from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import User

from curation.accounts.models import ApiToken, AuditEntry, Project
from curation.formats.values import storable_text

_TELLING = {
    *("name", "number", "set", "set_id", "set_ids", "other", "operation", "version", "message", "locked", "live"),
    *("query", "q", "ids", "count", "records", "asset_id", "annotation_id", "job_id", "schedule_id"),
    *("label", "label_source", "target", "verdict", "field", "tags", "values", "remove", "dry_run", "force"),
    *("source", "uri", "folder", "endpoint", "url", "account", "vendor", "schema", "model", "embeddings", "revoked"),
    *("username", "role", "read_only", "days"),
}
"""Only these parts of a request are kept, so that no secret can be."""
_MOST_CHARACTERS, _MOST_LISTED = 300, 5


def record(
    project: Project | None, user: User, action: str, given: Mapping[str, Any], token: ApiToken | None = None
) -> None:
    details = {
        name: _brief(given[name]) for name in sorted(_TELLING & given.keys()) if given[name] not in (None, "", [])
    }
    used = f"{token.name} ({token.start}…)" if token else ""
    AuditEntry.objects.create(project=project, user=user.get_username(), token=used, action=action, details=details)


def record_admin_change(user: User, verb: str, changed: Any, message: Any = "") -> None:
    fields = LogEntry(change_message=message if isinstance(message, str) else json.dumps(message)).get_change_message()
    project = changed if isinstance(changed, Project) else getattr(changed, "project", None)
    record(
        project, user, f"{verb} a {changed._meta.verbose_name} in the admin", {"name": str(changed), "message": fields}
    )


def record_command(action: str, **details: str) -> None:
    AuditEntry.objects.create(user="(a command on the server)", action=action, details=details)


def _brief(value: Any) -> str:
    if isinstance(value, list | dict):
        names = [each.get("uri") if isinstance(each, dict) else each for each in itertools.islice(value, _MOST_LISTED)]
        value = f"{len(value):,}: " * (len(value) > _MOST_LISTED) + ", ".join(map(str, names))
    text = storable_text(str(value)[: _MOST_CHARACTERS + 1])
    return text if len(text) <= _MOST_CHARACTERS else text[: _MOST_CHARACTERS - 1] + "…"
