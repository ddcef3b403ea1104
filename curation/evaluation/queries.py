"""Builds the queries and addresses that open exactly what an evaluation's figures count.

Each `within` is a query for assets, and should come from `slice_query`.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from django.urls import reverse

from curation.accounts.models import Project
from curation.evaluation.models import Evaluation
from curation.query.language.filters import as_clause, list_evaluation_names
from curation.query.services import matching_ids
from curation.sets.lookup import members_query
from curation.sets.members import get_or_create_picked_set
from scenebox import outcomes
from scenebox.errors import QueryError


def assets_query(evaluation: Evaluation, within: str = "") -> str:
    """Return the query for the scored assets. The grid draws all of their outcomes."""
    return _narrow(outcomes.in_evaluation(evaluation.name), within)


def objects_query(
    evaluation: Evaluation,
    outcome: str | Sequence[str] | None = None,
    label: str | None = None,
    error: str | None = None,
    confidence: float | None = None,
    within: str = "",
) -> str:
    return _narrow(outcomes.objects_query(evaluation.name, outcome, label, error, confidence), within)


def confusion_query(
    evaluation: Evaluation, actual: str | None, predicted: str | None, confidence: float | None = None, within: str = ""
) -> str:
    """Return the query for one cell of a matrix that counts objects. None stands for the background."""
    return _narrow(outcomes.confusion_query(evaluation.name, actual, predicted, confidence), within)


def fixed_query(baseline: Evaluation, other: Evaluation, within: str = "", confidence: float | None = None) -> str:
    """Return the query for the hits of `other` whose labels the baseline missed."""
    return _narrow(outcomes.changed_query(other.name, "tp", baseline.name, "fn", confidence), within)


def broken_query(baseline: Evaluation, other: Evaluation, within: str = "", confidence: float | None = None) -> str:
    """Return the query for the misses of `other` whose labels the baseline found."""
    return _narrow(outcomes.changed_query(other.name, "fn", baseline.name, "tp", confidence), within)


def comparison_queries(baseline: Evaluation, other: Evaluation, within: str = "") -> dict[str, str]:
    """Return a query for each kind of object that a comparison counts."""
    return {
        "fixed": fixed_query(baseline, other, within),
        "broke": broken_query(baseline, other, within),
        "new_false_alarms": _narrow(outcomes.differing_query(other.name, ["fp"], baseline.name), within),
        "gone_false_alarms": _narrow(outcomes.differing_query(baseline.name, ["fp"], other.name), within),
        "edited_labels": _narrow(outcomes.differing_query(other.name, ["tp", "fn"], baseline.name), within),
        "lost_labels": _narrow(outcomes.lost_labels_query(baseline.name, other.name), within),
    }


def _narrow(query: str, within: str) -> str:
    # Unlike `all_of`, this parses only `within`, which is cached. A confusion matrix has thousands of queries.
    return f"{query} and {as_clause(within)}" if within.strip() else query


def slice_query(evaluation: Evaluation, query: str, ids: np.ndarray) -> str:
    """Return a query that matches, among the scored assets, exactly a slice's members.

    Those are the `ids` that matched `query` when they were frozen. While the query still matches just these, it is
    returned, as it is the easier to read. One that names an evaluation is not, since it would pick objects too.
    """
    project = evaluation.project
    if not list_evaluation_names(query):
        with suppress(QueryError):
            matches = matching_ids(project, assets_query(evaluation, query))
            if not len(np.setdiff1d(matches, ids)):
                left = np.setdiff1d(ids, matches)
                if not len(left) or not np.isin(left, matching_ids(project, assets_query(evaluation))).any():
                    return query
    return members_query(get_or_create_picked_set(project, ids))


def grid_url(project: Project, query: str, objects: bool = True, sort: str = "") -> str:
    """Return the address of the grid for a query, with a tile for each object or else for each asset."""
    parameters = {"q": query, "mode": "objects" if objects else "", "sort": sort}
    return reverse("explore", args=[project.name], query={name: value for name, value in parameters.items() if value})
