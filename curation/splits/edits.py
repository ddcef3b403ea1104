"""Keeps what people have added to the parts of a split, or removed from them, when the split is run again.

Each part records the members that the split gave its set. An asset on which the set and that record disagree was
placed by hand, and from then on the split leaves it where it is, in every part.
"""

from typing import Any

import numpy as np

from curation.accounts.models import Project
from curation.core.formatting import format_count
from curation.core.sql import fetch_ids, id_arrays
from curation.splits.models import Part, Split

NO_IDS = np.zeros(0, np.int64)
_SELECT_EXISTING = "SELECT id FROM assets_asset WHERE id = ANY(%s::bigint[]) AND deleted_at IS NULL"


def read_members(part: Part) -> np.ndarray:
    """Return the ids that the part's set has now. A set that has been deleted has none."""
    if part.asset_set is None or part.asset_set.deleted_at:
        return NO_IDS
    return fetch_ids("SELECT asset_id FROM sets_setmember WHERE asset_set_id = %s", [part.asset_set_id])


def get_written_ids(part: Part, members: np.ndarray, source_ids: np.ndarray) -> np.ndarray:
    """Return the ids that the split has put into the part's set, which has `members` now.

    A set that is empty or deleted is filled afresh, so nothing counts as written to it.
    """
    if not len(members):
        return NO_IDS
    if part.written is not None:
        return np.frombuffer(part.written, "<i8")
    # A part from before this was recorded got those of its assigned assets that were in the split set.
    return np.intersect1d(part.ids, np.union1d(source_ids, members))


def find_edited_ids(split: Split, source_ids: np.ndarray) -> np.ndarray:
    """Return the ids that were added to any part, or removed from one, by anything but the split itself."""
    edited = NO_IDS
    for part in split.parts.select_related("asset_set"):
        members = read_members(part)
        edited = np.union1d(edited, np.setxor1d(members, get_written_ids(part, members, source_ids)))
    return edited


def add_edits_to_result(project: Project, result: dict[str, Any], edited_ids: np.ndarray) -> dict[str, Any]:
    """Return the job's result with the number of edited assets, a warning about them, and the parts' true sizes."""
    edited = sum(len(fetch_ids(_SELECT_EXISTING, [batch])) for batch in id_arrays(edited_ids))
    if not edited:
        return result | {"edited": 0}
    counts = [
        project.sets.get(slug=part["set"]).members.filter(asset__deleted_at=None).count() for part in result["parts"]
    ]
    parts = [
        part | {"count": count, "ratio": count / max(1, sum(counts))}
        for part, count in zip(result["parts"], counts, strict=True)
    ]
    warning = (
        f"The split kept your edits of its parts, which concern {format_count(edited)}. "
        "To drop a part's edits, empty or delete its set and split again."
    )
    return result | {"parts": parts, "edited": edited, "warnings": [*result["warnings"], warning]}
