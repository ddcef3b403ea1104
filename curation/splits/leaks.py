"""The job that finds what two sets have in common."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from django.contrib.auth.models import User

from curation.accounts.models import Project
from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.jobs.services import start_job
from curation.query.field_values import FieldValues, get_field
from curation.query.services import matching_ids
from curation.sets.lookup import find_set_or_version, members_query
from curation.sets.members import get_or_create_picked_set
from curation.splits.ties import blind_spots, ties_of

_EXAMPLES, _ASSETS_PER_EXAMPLE = 4, 3


def start_leak_report(
    project: Project, user: User | None, first: str, second: str, group_by: Sequence[str] = ()
) -> Job:
    first, second = (str(find_set_or_version(project, reference)) for reference in (first, second))
    for name in group_by:
        get_field(project, name)
    params = {"sets": [first, second], "group_by": list(group_by)}
    return start_job(LEAKS, project, user, f"Look for leaks between {first} and {second}", params)


@job_step("find_leaks")
def find_leaks(lease: Lease) -> None:
    """An asset is listed under the first cause that fits it."""
    project, queries = lease.project, list(map(members_query, lease.params["sets"]))
    chosen = [find_set_or_version(project, reference) for reference in lease.params["sets"]]
    sides = [matching_ids(project, query) for query in queries]
    ids = np.union1d(*sides)
    is_in, rows = [np.isin(ids, side) for side in sides], np.arange(len(ids))
    lease.report(0, len(ids))
    ties = ties_of(project, ids, lease.params["group_by"], chosen)
    lease.report(len(ids) // 2, len(ids))
    warnings = blind_spots(project, " or ".join(queries), np.ones(len(ids), bool), ties)
    leaks, causes = np.zeros(len(ids), bool), []
    with lease.finishing():
        for name, column in ({"asset.id": FieldValues(rows, rows, [])} | ties).items():
            in_first, in_second = (mask[column.rows] for mask in is_in)
            is_new = in_second & ~leaks[column.rows] & np.isin(column.codes, column.codes[in_first])
            leaks[found := np.unique(column.rows[is_new])] = True
            examples = _examples(ids[column.rows], column, in_first, is_new) if column.values else []
            causes.append({"field": name, **_listed(project, ids[found]), "examples": examples})
        sizes = [len(side) for side in sides]
        lease.conclude(leaking=_listed(project, ids[leaks]), causes=causes, sizes=sizes, warnings=warnings)


def _listed(project: Project, ids: np.ndarray) -> dict[str, Any]:
    return {"count": len(ids), "set": get_or_create_picked_set(project, ids).slug}


def _examples(ids: np.ndarray, column: FieldValues, in_first: np.ndarray, leaking: np.ndarray) -> list[dict[str, Any]]:
    def some(mask: np.ndarray) -> list[str]:
        return list(map(str, np.unique(ids[mask])[:_ASSETS_PER_EXAMPLE]))

    return [
        {
            "value": column.values[code],
            "first": some(in_first & (column.codes == code)),
            "second": some(leaking & (column.codes == code)),
        }
        for code in np.unique(column.codes[leaking])[:_EXAMPLES]
    ]


LEAKS = JobKind("leak_report", phases=(find_leaks,), result_template="splits/results/leak_report.html")
