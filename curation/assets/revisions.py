"""A project's revision log and class list."""

from collections.abc import Sequence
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
    """Every write to assets, labels or sets ends here, late in its transaction: the lock lasts until commit."""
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
    """A revision. Its stamp tells it from one of the same number that was rolled back, or lost to a restored backup."""

    number: int
    stamp: str


def latest_revision_ref(project_id: int) -> RevisionRef:
    statement = "SELECT number, stamp::text FROM assets_revision WHERE project_id = %s ORDER BY number DESC LIMIT 1"
    return RevisionRef(*(fetch_all(statement, [project_id]) or [(0, "")])[0])


def is_in_history(project_id: int, mark: RevisionRef) -> bool:
    statement = "SELECT stamp::text FROM assets_revision WHERE project_id = %s AND number = %s"
    return mark.number == 0 or fetch_all(statement, [project_id, mark.number]) == [(mark.stamp,)]


def changed_asset_ids(project_id: int, after: int, most: int | None = None) -> np.ndarray:
    """Ascending, and once for each time that an asset was written."""
    statement = """
        SELECT unnest(asset_ids) FROM assets_revision
        WHERE project_id = %s AND number > %s AND changed_set IS NULL LIMIT %s
    """
    return fetch_ids(statement, [project_id, after, most])


def changed_member_ids(project_id: int, set_id: int, after: int) -> np.ndarray | None:
    """The assets that may have joined or left the set, or None if the log does not name them all."""
    statement = "SELECT asset_ids FROM assets_revision WHERE project_id = %s AND changed_set = %s AND number > %s"
    logged = [ids for (ids,) in fetch_all(statement, [project_id, set_id, after])]
    return np.unique(np.array([id_ for ids in logged for id_ in ids], np.int64)) if all(logged) else None
