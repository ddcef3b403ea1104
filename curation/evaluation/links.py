"""The links from an evaluation's figures to the grid.

A link names its figure, and becomes a query only when it is followed. Finding a slice's frozen members takes a query
of its own, which a page with a thousand links could not afford for each.
"""

from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlencode

import numpy as np
from django.urls import reverse

from curation.evaluation import engine, frozen, queries
from curation.evaluation.models import Evaluation
from curation.evaluation.services import get_evaluation
from curation.sets.lookup import members_query
from curation.sets.members import get_or_create_picked_set
from scenebox.errors import InvalidInput

_OUTCOMES_BY_SUBJECT = {
    "objects": ("tp", "fp", "fn"),
    "labels": ("tp", "fn"),
    "predictions": ("tp", "fp"),
    **{outcome: (outcome,) for outcome in engine.OUTCOMES},
}
_CHANGE_QUERIES = {"fixed": queries.fixed_query, "broke": queries.broken_query}
SUBJECTS = ("assets", "cell", "pixels", *_OUTCOMES_BY_SUBJECT, *engine.ERRORS, *_CHANGE_QUERIES)
"""These are the things that a figure can count."""


@dataclass(frozen=True)
class GridLinks:
    """Builds the links of figures that share a slice, and perhaps a class and a confidence."""

    address: str
    parameters: dict[str, Any]

    @classmethod
    def of(cls, evaluation: Evaluation, query: str) -> "GridLinks":
        return cls(reverse("evaluation-objects", args=[evaluation.project.name, evaluation.pk]), {"q": query})

    def where(self, **parameters: Any) -> "GridLinks":
        return replace(self, parameters=self.parameters | parameters)

    def __getitem__(self, subject: str) -> str:
        """Return the link for one of `SUBJECTS`. A template writes this as `links.fp`."""
        if subject not in SUBJECTS:
            raise KeyError(subject)
        parameters = {name: value for name, value in self.parameters.items() if value not in (None, "")}
        return f"{self.address}?{urlencode({'show': subject} | parameters)}"


def find_grid_url(evaluation: Evaluation, link: dict[str, Any]) -> str:
    """Return the address at which the grid shows what a link's figure counts. `link` has its parameters."""
    project, subject, confidence = evaluation.project, link["show"], link["confidence"]
    ids = frozen.select_ids(evaluation, link["q"])
    if subject == "pixels":
        return queries.grid_url(project, _build_pixels_query(evaluation, ids, link), objects=False)
    within = queries.slice_query(evaluation, link["q"], ids) if link["q"].strip() else ""
    if subject == "assets":
        return queries.grid_url(project, queries.assets_query(evaluation, within), False, "-evaluation.errors")
    if subject == "cell":
        query = queries.confusion_query(evaluation, link["actual"], link["predicted"], confidence, within)
    elif subject in _CHANGE_QUERIES:
        if not link["baseline"]:
            raise InvalidInput(f"Name the baseline against which these labels {subject}.")
        query = _CHANGE_QUERIES[subject](get_evaluation(project, link["baseline"]), evaluation, within)
    else:
        error = subject if subject in engine.ERRORS else None
        query = queries.objects_query(
            evaluation, _OUTCOMES_BY_SUBJECT.get(subject), link["label"], error, confidence, within
        )
    return queries.grid_url(project, query, sort="-object.confidence")


def _build_pixels_query(evaluation: Evaluation, ids: np.ndarray, link: dict[str, Any]) -> str:
    """Return the query for the assets that have the pixels of one cell of a semantic confusion matrix."""
    if evaluation.task != Evaluation.Task.SEMANTIC:
        raise InvalidInput("Only an evaluation of semantic masks counts pixels.")
    holders = engine.pixel_assets(frozen.load_result(evaluation), link["actual"], link["predicted"], ids)
    picked = get_or_create_picked_set(evaluation.project, np.asarray(holders, np.int64))
    return queries.assets_query(evaluation, members_query(picked))
