"""What ties assets together, so that they must not lie on two sides."""

import numpy as np

from curation.accounts.models import Project
from curation.query.columns import Column, column_of, field_named
from curation.query.filters import all_of
from curation.query.search import count_assets

DUPLICATES = ("asset.sha256", "asset.duplicate_group")


def ties_of(project: Project, ids: np.ndarray, group_by: list[str]) -> dict[str, Column]:
    return {name: column_of(field_named(project, name), ids) for name in dict.fromkeys([*DUPLICATES, *group_by])}


def blind_spots(project: Project, query: str, is_member: np.ndarray, ties: dict[str, Column]) -> list[str]:
    """A sentence for each way in which tied assets could have gone unnoticed."""
    notes = []
    if count := count_assets(project, all_of(query, 'asset.type = "image" and not exists(asset.phash)')):
        notes.append(
            f"{count:,} of the images have not been measured, so their near duplicates are not known. "
            "Find duplicates first (enrich), and then do this again."
        )
    for name in ties.keys() - set(DUPLICATES):
        if count := int(is_member.sum() - is_member[np.unique(ties[name].rows)].sum()):
            notes.append(f"{count:,} of the assets have no {name}, and each counts as a group of its own.")
    return notes
