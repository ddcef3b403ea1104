"""Reads the revision log, to tell what has changed since a copy was made."""

from typing import NamedTuple

import numpy as np

from curation.core.sql import fetch_all, fetch_ids


class Mark(NamedTuple):
    """A revision. Its stamp tells it from one of the same number that was rolled back, or lost to a restored backup."""

    number: int
    stamp: str


def newest_mark(project_id: int) -> Mark:
    statement = "SELECT number, stamp::text FROM assets_revision WHERE project_id = %s ORDER BY number DESC LIMIT 1"
    return Mark(*(fetch_all(statement, [project_id]) or [(0, "")])[0])


def is_in_history(project_id: int, mark: Mark) -> bool:
    statement = "SELECT stamp::text FROM assets_revision WHERE project_id = %s AND number = %s"
    return mark.number == 0 or fetch_all(statement, [project_id, mark.number]) == [(mark.stamp,)]


def changed_assets(project_id: int, after: int, most: int | None = None) -> np.ndarray:
    """Ascending, and once for each time that an asset was written."""
    statement = """
        SELECT unnest(asset_ids) FROM assets_revision
        WHERE project_id = %s AND number > %s AND changed_set IS NULL LIMIT %s
    """
    return fetch_ids(statement, [project_id, after, most])


def changed_members(project_id: int, set_id: int, after: int) -> np.ndarray | None:
    """The assets that may have joined or left the set, or None if the log does not name them all."""
    statement = "SELECT asset_ids FROM assets_revision WHERE project_id = %s AND changed_set = %s AND number > %s"
    logged = [ids for (ids,) in fetch_all(statement, [project_id, set_id, after])]
    return np.unique(np.array([id_ for ids in logged for id_ in ids], np.int64)) if all(logged) else None
