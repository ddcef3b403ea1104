"""The leak report: which assets of a second set are in a first one, have a duplicate there, or share a group."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from curation.accounts.models import Project
from curation.query.field_values import FieldValues
from curation.sets.members import get_or_create_picked_set

_EXAMPLES_PER_CAUSE = 4
_ASSETS_PER_EXAMPLE = 3


@dataclass(frozen=True)
class LeakCause:
    """Lists the assets of the second set that share a value of one field with an asset of the first."""

    field: str
    ids: np.ndarray
    examples: list[dict[str, Any]]
    """Each example has a shared `value`, and a few ids that have it in the `first` and in the `second` set."""


def find_leak_causes(
    ids: np.ndarray, first_ids: np.ndarray, second_ids: np.ndarray, group_values: dict[str, FieldValues]
) -> list[LeakCause]:
    """Return a cause for `asset.id` and for each grouping field. An asset is listed under the first that fits it.

    `ids` is the sorted union of the two sets, to which the rows of `group_values` refer.
    """
    is_in_first, is_in_second = np.isin(ids, first_ids), np.isin(ids, second_ids)
    # An asset that is in both sets shares its id with itself, so the id is treated as one more grouping field.
    rows = np.arange(len(ids))
    columns = {"asset.id": FieldValues(rows, rows, [])} | group_values

    causes = []
    is_listed = np.zeros(len(ids), bool)
    for field, column in columns.items():
        # These masks have an entry for each of the column's values, and an asset can have several.
        from_first = is_in_first[column.rows]
        is_shared = np.isin(column.codes, column.codes[from_first])
        is_leaking = is_in_second[column.rows] & is_shared & ~is_listed[column.rows]
        leaking_rows = np.unique(column.rows[is_leaking])
        is_listed[leaking_rows] = True
        examples = _pick_examples(ids, column, from_first, is_leaking) if column.values else []
        causes.append(LeakCause(field, ids[leaking_rows], examples))
    return causes


def save_leak_report(project: Project, causes: list[LeakCause]) -> dict[str, Any]:
    """Store the leaking assets as hidden sets, and return the `causes` and `leaking` entries of the job's result."""
    all_ids = np.sort(np.concatenate([cause.ids for cause in causes]))
    return {
        "causes": [
            {"field": cause.field, **_save_as_set(project, cause.ids), "examples": cause.examples} for cause in causes
        ],
        "leaking": _save_as_set(project, all_ids),
    }


def _save_as_set(project: Project, ids: np.ndarray) -> dict[str, Any]:
    return {"count": len(ids), "set": get_or_create_picked_set(project, ids).slug}


def _pick_examples(
    ids: np.ndarray, column: FieldValues, from_first: np.ndarray, is_leaking: np.ndarray
) -> list[dict[str, Any]]:
    def pick_ids(mask: np.ndarray) -> list[str]:
        picked = np.unique(ids[column.rows[mask]])[:_ASSETS_PER_EXAMPLE]
        return [str(id_) for id_ in picked]

    return [
        {
            "value": column.values[code],
            "first": pick_ids(from_first & (column.codes == code)),
            "second": pick_ids(is_leaking & (column.codes == code)),
        }
        for code in np.unique(column.codes[is_leaking])[:_EXAMPLES_PER_CAUSE]
    ]
