"""Moves assets to the trash and back. Both are changes in the history, and so can be undone."""

from collections.abc import Sequence

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import QuerySet

from curation.accounts import audit
from curation.accounts.models import Project
from curation.assets.changes import AssetChange
from curation.assets.models import Asset
from curation.assets.services import check_asset_ids
from curation.assets.writes import write_assets
from curation.core.batching import in_batches
from curation.core.formatting import format_count
from curation.core.sql import fetch_all, id_array
from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.jobs.services import start_job
from curation.sets.members import resolve_ids

ASSETS_PER_CHUNK = 1_000


def get_trashed_assets(project: Project) -> QuerySet[Asset]:
    return Asset.including_trash.filter(project=project, deleted_at__isnull=False)


def resolve_ids_to_move(project: Project, query: str | None, ids: Sequence[str] | None) -> list[int]:
    """Return the ascending ids that a caller names. Ids may name assets in the trash, so a call can be repeated."""
    if query is None and ids is not None:
        return sorted(set(check_asset_ids(project, ids, or_trashed=True)))
    return resolve_ids(project, query, ids).tolist()


def describe_move(count: int, trashed: bool) -> str:
    return f"{'Delete' if trashed else 'Restore'} {format_count(count)}"


@transaction.atomic
def move_assets(project: Project, ids: Sequence[int], trashed: bool) -> int:
    """Move assets to the trash or back, and return how many moved."""
    rows = fetch_all(
        """
        SELECT uri FROM assets_asset WHERE project_id = %s AND id = ANY(%s::bigint[]) AND (deleted_at IS NULL) = %s
        ORDER BY id FOR NO KEY UPDATE
        """,
        [project.pk, id_array(ids), trashed],
    )
    written = write_assets(project, [AssetChange(uri, trashed=trashed) for (uri,) in rows])
    if written.updated:
        assets = Asset.including_trash.get(pk=written.ids[0]) if len(rows) == 1 else format_count(written.updated)
        audit.record(project, "moved {} to the trash" if trashed else "restored {} from the trash", assets)
    return written.updated


def start_move(project: Project, user: User | None, ids: list[int], trashed: bool) -> Job:
    """Start the job that does what `move_assets` does, for any number of assets."""
    return start_job(MOVE, project, user, describe_move(len(ids), trashed), {"trashed": trashed}, bulk=ids)


@job_step("plan_trash_move")
def plan_move(lease: Lease) -> None:
    ids = lease.bulk_input()
    lease.spawn(move_chunk, in_batches(ids, ASSETS_PER_CHUNK))
    lease.count(updated=0)
    lease.progress(total=len(ids))


@job_step("move_trash_chunk")
def move_chunk(lease: Lease) -> None:
    with lease.finishing():
        moved = move_assets(lease.project, lease.payload, lease.params["trashed"])
        lease.count(updated=moved, unchanged=len(lease.payload) - moved)
        lease.progress(done=len(lease.payload))


MOVE = JobKind("trash_assets", phases=(plan_move,), spawned=(move_chunk,), retry_from_start=False)
