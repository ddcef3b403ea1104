"""Records changes to assets and sets in the history, under the current cause. The `history` app reads them."""

from collections.abc import Mapping

import numpy as np

from curation.accounts.models import Project
from curation.assets.differences import Difference
from curation.assets.models import ExpiredRemoval, MemberChange
from curation.core.causes import Cause
from curation.core.sql import copy_rows, fetch_all, id_array
from curation.formats.values import storable_text
from scenebox import jsontext

_IDS_PER_MEMBER_CHANGE = 10_000
_MAX_ACTION_CHARACTERS = 500


def record_differences(cause: Cause, differences: Mapping[int, list[Difference]]) -> int:
    """Store each asset's differences, and return how many of these assets the change had not touched before."""
    if not differences:
        return 0
    [(touched_before,)] = fetch_all(
        """
        SELECT count(DISTINCT asset_id) FROM assets_changeentry
        WHERE change_key = %s AND asset_id = ANY(%s::bigint[])
        """,
        [cause.key, id_array(differences)],
    )
    key = str(cause.key)
    copy_rows(
        "assets_changeentry (change_key, asset_id, differences)",
        ((key, asset_id, jsontext.dumps(found).decode()) for asset_id, found in differences.items()),
    )
    return len(differences) - touched_before


def record_members(project: Project, cause: Cause, set_id: int, ids: np.ndarray, were_added: bool) -> None:
    """Store which assets joined or left a set. The caller has taken the project's next revision."""
    ids = np.sort(ids).astype("<i8")
    parts = (ids[start : start + _IDS_PER_MEMBER_CHANGE] for start in range(0, len(ids), _IDS_PER_MEMBER_CHANGE))
    for part in parts:
        MemberChange.objects.create(
            change_id=cause.key,
            set_id=set_id,
            were_added=were_added,
            first_id=int(part[0]),
            last_id=int(part[-1]),
            packed_ids=part.tobytes(),
        )
    save_change(project, cause, members=len(ids))


def select_ever_removed(set_id: int, ids: np.ndarray) -> np.ndarray:
    """Return those of the assets that have been removed from a set at some time, even if they are back in it now."""
    if not len(ids):
        return ids
    recent = MemberChange.objects.filter(
        set_id=set_id, were_added=False, first_id__lte=int(ids.max()), last_id__gte=int(ids.min())
    )
    # Expiry moves rows from the first table to the second, so reading them in this order misses none.
    parts = [
        np.frombuffer(packed, "<i8")
        for rows in (recent, ExpiredRemoval.objects.filter(set_id=set_id))
        for packed in rows.values_list("packed_ids", flat=True)
    ]
    return np.intersect1d(ids, np.concatenate(parts)) if parts else ids[:0]


def save_change(project: Project, cause: Cause, assets: int = 0, members: int = 0) -> int:
    """Create the cause's change or add to its counts, and return its id.

    A change that goes on after it was undone, as when its job is retried, is in effect again.
    Writers call this after taking the project's next revision, so that they cannot deadlock on the change's row.
    """
    author = cause.author if isinstance(cause.author, str) else cause.author and cause.author.get_username()
    action = storable_text(cause.action[:_MAX_ACTION_CHARACTERS])
    [(change_id,)] = fetch_all(
        """
        INSERT INTO assets_change AS change (project_id, key, author, action, job_id, asset_count, member_count)
        VALUES (%s, %s, %s, %s, %s, %s, %s)
        ON CONFLICT (key) DO UPDATE SET
            asset_count = change.asset_count + excluded.asset_count,
            member_count = change.member_count + excluded.member_count,
            is_undone = false
        RETURNING id
        """,
        [project.pk, cause.key, author or "", action, cause.job_id, assets, members],
    )
    cause.change_id = change_id
    return change_id
