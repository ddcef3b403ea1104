"""Reads the audit log: filters it, resolves the links in its sentences, and writes it as a CSV file."""

import csv
import io
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from typing import IO, Any, NamedTuple

from django.apps import apps
from django.db.models import Q, QuerySet, TextField
from django.db.models.functions import Cast

from curation.accounts.models import AuditEntry, Project
from curation.core.spreadsheets import format_spreadsheet_cell
from scenebox.errors import InvalidInput

MAX_EXPORTED_ENTRIES = 200_000
DONE, REFUSED, ALL = OUTCOMES = ("done", "refused", "all")
_COLUMNS = ("time", "project", "user", "via", "token", "outcome", "times", "sentence", "action", "details")
_BYTES_IN_MEMORY = 2**20


def find_entries(
    project: Project | None,
    search: str = "",
    user: str = "",
    via: str = "",
    outcome: str = ALL,
    since: date | None = None,
    until: date | None = None,
) -> QuerySet[AuditEntry]:
    """Return the entries of a project, or of the whole server, that pass the filters. Both days count, in UTC."""
    entries = AuditEntry.objects.all()
    if project:
        entries = entries.filter(Q(project=project) | Q(project=None, also_in__contains=[project.pk]))
    if user:
        entries = entries.filter(user=user)
    if via:
        entries = entries.exclude(token="") if via == AuditEntry.Via.TOKEN else entries.filter(via=via)
    if outcome != ALL:
        entries = entries.filter(refused=outcome == REFUSED)
    if since:
        entries = entries.filter(created_at__date__gte=since)
    if until:
        entries = entries.filter(created_at__date__lte=until)
    entries = entries.alias(details_text=Cast("details", TextField()))
    columns = ["user", "token", "sentence", "action", "details_text", *([] if project else ["project_name"])]
    for word in search.split():
        entries = entries.filter(Q(*((f"{column}__icontains", word) for column in columns), _connector=Q.OR))
    return entries


class Part(NamedTuple):
    """A stretch of a sentence. It has a URL if it names something that still exists."""

    text: str
    url: str = ""


@dataclass(frozen=True)
class Line:
    """An entry as it is shown."""

    entry: AuditEntry
    parts: list[Part]
    job_state: str
    """This is the state of the job that the entry started, as long as that job is kept."""

    @property
    def links(self) -> list[Part]:
        return [part for part in self.parts if part.url]


def describe_entries(entries: Sequence[AuditEntry]) -> list[Line]:
    """Return the entries with their links, which take a query for each kind of row. Select their projects too."""
    wanted = defaultdict(set)
    for entry in entries:
        if entry.project and not entry.project.deleted_at:
            for link in entry.links:
                wanted[link["model"]].add(link["pk"])
    rows = {(label, row.pk): row for label, keys in wanted.items() for row in _fetch_rows(label, keys)}
    return [
        Line(entry, list(_split(entry, rows)), getattr(rows.get(("jobs.job", entry.job_id)), "state", ""))
        for entry in entries
    ]


def _fetch_rows(label: str, keys: set[int]) -> list[Any]:
    model = apps.get_model(label)
    parents = [field.name for field in model._meta.fields if field.many_to_one and not field.null]
    return list(model._default_manager.filter(pk__in=keys).select_related(*parents))


def _split(entry: AuditEntry, rows: dict[tuple[str, Any], Any]) -> Iterator[Part]:
    position = 0
    for link in entry.links:
        if row := rows.get((link["model"], link["pk"])):
            yield Part(entry.sentence[position : link["start"]])
            yield Part(entry.sentence[link["start"] : link["end"]], row.get_absolute_url())
            position = link["end"]
    yield Part(entry.predicate[position:])


def write_csv(entries: QuerySet[AuditEntry]) -> IO[bytes]:
    """Return a file of the entries, oldest first. Text that a spreadsheet could take for a formula gets an apostrophe.

    The file is finished before it is sent, so a slow reader holds no connection to the database.
    """
    if (count := entries[: MAX_EXPORTED_ENTRIES + 1].count()) > MAX_EXPORTED_ENTRIES:
        raise InvalidInput(f"A file holds at most {count - 1:,} entries. Choose fewer days, or use the API.")
    file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115 (The response closes it.)
    # With a byte-order mark Excel takes the file for UTF-8, and with quotes no semicolon starts a cell of its own.
    text = io.TextIOWrapper(file, "utf-8-sig", newline="")
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerow(_COLUMNS)
    writer.writerows(map(_format_row, entries.order_by("pk").defer("links").iterator()))
    text.detach()
    file.seek(0)
    return file


def _format_row(entry: AuditEntry) -> list[str]:
    details = "; ".join(f"{name}: {text}" for name, text in entry.details.items())
    cells = [entry.project_name, entry.user, entry.via, entry.token, REFUSED if entry.refused else DONE, entry.times]
    cells += [str(entry), entry.action, details]
    return [f"{entry.created_at:%Y-%m-%dT%H:%M:%SZ}", *(format_spreadsheet_cell(cell or None) for cell in cells)]
