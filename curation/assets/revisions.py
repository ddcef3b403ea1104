"""A project's revision log, from which caches learn which assets and sets have changed."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np

from curation.accounts.models import Project
from curation.assets.catalogue import CatalogueChange
from curation.assets.models import Ledger
from curation.core.sql import execute, fetch_all, fetch_ids, id_array


def current_revision(project: Project) -> int:
    return Ledger.objects.filter(project=project).values_list("revision", flat=True).first() or 0


def record_revision(
    project: Project,
    asset_ids: Sequence[int] = (),
    changed_set: int | None = None,
    catalogue: CatalogueChange | None = None,
) -> int:
    """Log a write to assets, labels or sets under the project's next revision number, and return that number.

    Call this late in the transaction, because it blocks the project's other writers until the commit.
    """
    [(number,)] = fetch_all(
        """
        INSERT INTO assets_ledger AS ledger (project_id, revision, classes) VALUES (%s, 1, '{}')
        ON CONFLICT (project_id) DO UPDATE SET revision = ledger.revision + 1 RETURNING revision
        """,
        [project.pk],
    )
    execute(
        "INSERT INTO assets_revision (project_id, number, asset_ids, changed_set) VALUES (%s, %s, %s, %s)",
        [project.pk, number, id_array(asset_ids), changed_set],
    )
    if catalogue:
        catalogue.save(project)
    return number


class RevisionRef(NamedTuple):
    """Identifies a revision. The stamp tells it from one of its number that was rolled back or lost in a restore."""

    number: int
    stamp: str


def latest_revision_ref(project_id: int) -> RevisionRef:
    statement = "SELECT number, stamp::text FROM assets_revision WHERE project_id = %s ORDER BY number DESC LIMIT 1"
    rows = fetch_all(statement, [project_id])
    return RevisionRef(*rows[0]) if rows else RevisionRef(0, "")


def is_in_history(project_id: int, revision: RevisionRef) -> bool:
    """Return whether the project's log has this very revision, so that what was built on it is still valid."""
    statement = "SELECT stamp::text FROM assets_revision WHERE project_id = %s AND number = %s"
    return revision.number == 0 or fetch_all(statement, [project_id, revision.number]) == [(revision.stamp,)]


def changed_asset_ids(project_id: int, after: int, most: int | None = None) -> np.ndarray | None:
    """Return the ids of the assets written after a revision, in ascending order and repeated for each write.

    Return None if some of those writes have expired from the log.
    """
    statement = """
        SELECT unnest(asset_ids) FROM assets_revision
        WHERE project_id = %s AND number > %s AND changed_set IS NULL LIMIT %s
    """
    ids = fetch_ids(statement, [project_id, after, most])
    return ids if _reaches_back_to(project_id, after) else None


def changed_member_ids(project_id: int, set_id: int, after: int) -> np.ndarray | None:
    """Return the assets that may have joined or left the set, or None if the log does not name them all."""
    statement = "SELECT asset_ids FROM assets_revision WHERE project_id = %s AND changed_set = %s AND number > %s"
    logged = [ids for (ids,) in fetch_all(statement, [project_id, set_id, after])]
    if not all(logged) or not _reaches_back_to(project_id, after):
        return None
    return np.unique(np.array([asset_id for ids in logged for asset_id in ids], np.int64))


def delete_old_revisions(project_id: int, before: datetime, most: int) -> int:
    """Delete some of the oldest revisions, and return how many.

    The one that was the newest at `before` stays, so every cache that has been fresh since can still catch up.
    """
    statement = """
        DELETE FROM assets_revision WHERE project_id = %s AND number < (
            SELECT max(number) FROM (
                SELECT number, at FROM assets_revision WHERE project_id = %s ORDER BY number LIMIT %s
            ) AS oldest WHERE at < %s
        )
    """
    return execute(statement, [project_id, project_id, most + 1, before])


def _reaches_back_to(project_id: int, revision: int) -> bool:
    """Return whether the log has all later revisions. Ask after reading it, since they may expire at any moment."""
    [(oldest,)] = fetch_all("SELECT min(number) FROM assets_revision WHERE project_id = %s", [project_id])
    return oldest is None or oldest <= revision + 1
