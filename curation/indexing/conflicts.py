"""Lists and settles the values that both a person and a source's file have changed.

A conflict's id changes with either of its values, so settling by id never overwrites a value that was not shown.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Max, QuerySet

from curation.accounts import audit
from curation.accounts.models import Project
from curation.assets.changes import AssetChange
from curation.assets.differences import (
    ABSENT,
    Difference,
    Document,
    annotations_to_document,
    apply_differences,
    describe_path,
    get_value,
)
from curation.assets.models import ImportConflict, Labels
from curation.assets.writes import write_assets
from curation.core.batching import in_batches
from curation.core.formatting import format_count
from curation.core.sql import execute, id_array
from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.jobs.services import start_job
from scenebox import jsontext

SIDES = {"mine": "Keep the edited value", "file": "Take the file's value"}
"""These are the values that a conflict can be settled with, and the words for each."""
OUTDATED = "It has been settled, or one of its values has changed since it was listed. Look at it again."
_CONFLICTS_PER_CHUNK = 500


@dataclass
class DescribedConflict:
    """A conflict with the parts of its asset's document that it is about."""

    row: ImportConflict
    difference: Difference
    document: Document

    @property
    def subject(self) -> str:
        return describe_path(self.difference)

    @property
    def mine(self) -> Any:
        """Return the value that the asset holds, or `ABSENT`."""
        return get_value(self.document, self.difference["path"])

    @property
    def theirs(self) -> Any:
        """Return the file's value, or `ABSENT`."""
        return self.difference.get("after", ABSENT)

    def build_settled_document(self) -> Document:
        """Return the document as it would be with the file's value."""
        return apply_differences(self.document, [self.difference], force=True)[0]


def get_open_conflicts(project: Project) -> QuerySet[ImportConflict]:
    """Return the conflicts of the assets that are not in the trash, oldest first."""
    return project.conflicts.filter(asset__deleted_at=None).order_by("pk")


def describe_conflicts(rows: Sequence[ImportConflict]) -> list[DescribedConflict]:
    """Return the conflicts with the values that their assets hold now. Each row needs its `asset` loaded."""
    differences = [jsontext.loads(row.difference) for row in rows]
    sources = {difference["path"][1] for difference in differences if difference["path"][0] == "labels"}
    labels: dict[int, Document] = defaultdict(dict)
    for stored in Labels.objects.filter(asset__in={row.asset_id for row in rows}, source__in=sources):
        labels[stored.asset_id][stored.source] = annotations_to_document(stored.annotations)
    return [
        DescribedConflict(row, difference, {"metadata": row.asset.metadata, "labels": labels[row.asset_id]})
        for row, difference in zip(rows, differences, strict=True)
    ]


@transaction.atomic
def settle_conflicts(project: Project, keep: str, ids: Sequence[int], job_id: int | None = None) -> set[int]:
    """Settle the conflicts with one of `SIDES`, and return the ids of those that still existed."""
    chosen = get_open_conflicts(project).filter(pk__in=ids)
    # The assets are locked before the conflicts are read, so that no edit can slip in between.
    execute(
        "SELECT FROM assets_asset WHERE id = ANY(%s::bigint[]) ORDER BY id FOR NO KEY UPDATE",
        [id_array(chosen.values_list("asset_id", flat=True))],
    )
    rows = list(chosen.values_list("pk", "asset__uri", "difference"))
    settled = {conflict_id for conflict_id, _, _ in rows}
    project.conflicts.filter(pk__in=settled).delete()
    if keep == "file" and rows:
        changes: dict[str, AssetChange] = {}
        for _, uri, text in rows:
            changes.setdefault(uri, AssetChange(uri, force=True)).differences += _build_edits(jsontext.loads(text))
        write_assets(project, list(changes.values()), job_id)
    if settled:
        side = "the file's value" if keep == "file" else "the edited value"
        audit.record(project, "kept {} in {}", side, format_count(len(settled), "conflict"))
    return settled


def _build_edits(conflict: Difference) -> list[Difference]:
    """Return the edits that give the file's value. A number for the class that is replaced goes with that class."""
    path = conflict["path"]
    if path[0] == "labels" and path[3:] == ["label"]:
        return [conflict, {"path": [*path[:3], "attributes", "category_id"]}]
    return [conflict]


def start_settling(
    project: Project, user: User, keep: str, ids: Sequence[int] | None = None, up_to: int | None = None
) -> Job:
    """Start settling the conflicts with these ids. Without any, it is all that exist now, or those up to an id."""
    if ids is None:
        if up_to is None:
            up_to = project.conflicts.aggregate(last=Max("pk"))["last"] or 0
        count = get_open_conflicts(project).filter(pk__lte=up_to).count()
    else:
        ids = sorted(set(ids))
        count = len(ids)
    title = f"{SIDES[keep]} in {format_count(count, 'conflict')}"
    return start_job(SETTLE_CONFLICTS, project, user, title, {"keep": keep, "up_to": up_to}, bulk={"ids": ids})


@job_step("plan_settling")
def plan_settling(lease: Lease) -> None:
    ids = lease.bulk_input()["ids"]
    if ids is None:
        ids = list(get_open_conflicts(lease.project).filter(pk__lte=lease.params["up_to"]).values_list("pk", flat=True))
    lease.spawn(settle_some, in_batches(ids, _CONFLICTS_PER_CHUNK))
    lease.progress(total=len(ids))


@job_step("settle_conflicts")
def settle_some(lease: Lease) -> None:
    with lease.finishing():
        settled = settle_conflicts(lease.project, lease.params["keep"], lease.payload, lease.job.pk)
        lease.add_problems((f"Conflict {pk}", OUTDATED) for pk in lease.payload if pk not in settled)
        lease.count(settled=len(settled))
        lease.progress(done=len(lease.payload))


SETTLE_CONFLICTS = JobKind(
    "settle_conflicts",
    phases=(plan_settling,),
    spawned=(settle_some,),
    retry_from_start=False,
    actions_template="indexing/results/conflicts_link.html",
)
