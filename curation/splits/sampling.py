"""New sets from others: seeded and class-balanced samples, unions, intersections and differences."""

import heapq
from collections.abc import Sequence

import numpy as np
from django.contrib.auth.models import User

from curation.accounts.models import Project
from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.query.field_values import FieldValues, get_field, read_field_values
from curation.query.services import matching_ids
from curation.sets.lookup import find_set_or_version, members_query
from curation.sets.models import AssetSet
from curation.sets.services import create_set, finish_with_set, start_set_job, validate_label_sources
from curation.splits.chance import lots_of
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import InvalidInput

OPERATIONS = {"union": " or ", "intersection": " and ", "difference": " and not "}
_BINS = 10


def combine_sets(
    project: Project, user: User, name: str, operation: str, set_ids: Sequence[str], live: bool = False
) -> AssetSet:
    """A difference is the first set without all the others."""
    if operation not in OPERATIONS or len(set_ids) < 2:
        raise InvalidInput(f"Give two or more sets, and one of the operations {', '.join(OPERATIONS)}.")
    query = OPERATIONS[operation].join(members_query(find_set_or_version(project, set_id)) for set_id in set_ids)
    return create_set(project, user, name, query, live=live)


def start_sample(
    project: Project,
    user: User,
    name: str,
    set_id: str,
    count: int,
    seed: int = 0,
    balance_by: str | None = None,
    label_source: str = GROUND_TRUTH,
) -> Job:
    if count < 1:
        raise InvalidInput("A sample has at least one asset.")
    if balance_by:
        get_field(project, balance_by)
    validate_label_sources(project, [label_source])
    chosen = find_set_or_version(project, set_id)
    params = {"count": count, "seed": seed, "balance_by": balance_by, "label_source": label_source}
    return start_set_job(SAMPLE, project, user, name, members_query(chosen), f"Sample {count:,} of {chosen}", params)


@job_step("draw_sample")
def draw_sample(lease: Lease) -> None:
    params, ids = lease.params, matching_ids(lease.project, lease.params["query"])
    order = np.argsort(lots_of(ids, params["seed"]), kind="stable")
    lease.report(0, len(ids))
    if params["balance_by"]:
        column = read_field_values(get_field(lease.project, params["balance_by"]), ids, params["label_source"])
        order = balanced(
            column if column.has_classes else column.binned(_BINS, equal_width=True), order, params["count"]
        )
    if len(order) < params["count"]:
        having = f" with a value of {params['balance_by']}" if params["balance_by"] else ""
        lease.problem(params["name"], f"The set has only {len(order):,} assets{having}, and all were taken.")
    finish_with_set(lease, ids[order[: params["count"]]])


def balanced(column: FieldValues, order: np.ndarray, count: int) -> np.ndarray:
    """Each next asset has the value that is rarest among those taken, until that value has run out."""
    width, rank = max(1, len(column.values)), np.argsort(order)
    ranks, codes = np.divmod(np.unique(rank[column.rows] * width + column.codes), width)
    by_code = np.argsort(codes, kind="stable")
    waiting = [iter(part) for part in np.split(ranks[by_code], np.searchsorted(codes[by_code], range(1, width)))]
    starts, totals = np.searchsorted(ranks, np.arange(len(order) + 1)), np.bincount(codes, minlength=width).tolist()
    have, heap = [0] * width, sorted((0, total, code) for code, total in enumerate(totals))
    taken: set[int] = set()
    while heap and len(taken) < count:
        had, total, code = heapq.heappop(heap)
        if had == have[code]:
            if (found := next((int(each) for each in waiting[code] if each not in taken), None)) is None:
                continue
            taken.add(found)
            for other in codes[starts[found] : starts[found + 1]].tolist():
                have[other] += 1
        heapq.heappush(heap, (have[code], total, code))
    return order[sorted(taken)]


SAMPLE = JobKind("sample", phases=(draw_sample,), result_template="sets/results/new_set.html")
