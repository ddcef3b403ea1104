"""The links from an evaluation's figures to the grid.

A link names its figure, and becomes a query only when it is followed. Finding a slice's frozen members takes a query
of its own, which a page with a thousand links could not afford for each.
"""

import sys
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlencode

import numpy as np
from django.urls import reverse

from curation.evaluation import engine, frozen, queries, review
from curation.evaluation.analysis import COMPARED_OBJECTS
from curation.evaluation.models import Evaluation
from curation.evaluation.services import get_evaluation
from curation.query.keys import Members
from curation.query.language.filters import all_of
from curation.query.selections import selection_query
from curation.sets.lookup import members_query
from curation.sets.members import get_or_create_picked_set
from scenebox.errors import InvalidInput
from scenebox.outcomes import figure_query, in_evaluation

_OUTCOMES_BY_SUBJECT = {
    "objects": ("tp", "fp", "fn"),
    "labels": ("tp", "fn"),
    "predictions": ("tp", "fp"),
    **{outcome: (outcome,) for outcome in engine.OUTCOMES},
}
_OF_COMPARISONS = (*COMPARED_OBJECTS, "difference", "only_here", "only_baseline")
SUBJECTS = (
    *("assets", "cell", "pixels", "unlabelled_pixels", "figure"),
    *_OUTCOMES_BY_SUBJECT,
    *engine.ERRORS,
    *_OF_COMPARISONS,
    *review.STATES,
)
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

    def for_figure(self, name: str) -> str:
        """Return the link for a metric, or for the count of a kind of note."""
        return self.where(figure=name)["figure"]

    def __getitem__(self, subject: str) -> str:
        """Return the link for one of `SUBJECTS`. A template writes this as `links.fp`."""
        if subject not in SUBJECTS:
            raise KeyError(subject)
        parameters = {name: value for name, value in self.parameters.items() if value not in (None, "")}
        return f"{self.address}?{urlencode({'show': subject} | parameters)}"


def find_grid_url(evaluation: Evaluation, link: dict[str, Any]) -> str:
    """Return the address at which the grid shows what a link's figure counts. `link` has its parameters."""
    project, subject = evaluation.project, link["show"]
    ids = frozen.select_ids(evaluation, link["q"])
    if subject in ("pixels", "unlabelled_pixels"):
        return queries.grid_url(project, _build_pixels_query(evaluation, ids, link), objects=False)
    if subject in review.STATES:
        return queries.grid_url(project, _build_label_errors_query(evaluation, link), sort="-object.confidence")
    within = queries.slice_query(evaluation, link["q"], ids) if link["q"].strip() else ""
    if link["baseline"]:
        query = _build_compared_query(evaluation, get_evaluation(project, link["baseline"]), ids, within, link)
    elif subject in _OF_COMPARISONS:
        raise InvalidInput("Name the baseline with which the evaluation is compared.")
    else:
        query = _build_query(evaluation, ids, within, link)
    if link["as_assets"] or subject in ("assets", "difference", "only_here", "only_baseline"):
        return queries.grid_url(project, query, False, "-evaluation.errors")
    return queries.grid_url(project, query, sort="-object.confidence")


def _build_query(evaluation: Evaluation, ids: np.ndarray, within: str, link: dict[str, Any]) -> str:
    """Return the query for a figure of the slice that has the assets `ids`, and that `within` matches."""
    subject, confidence = link["show"], link["confidence"]
    if subject == "assets":
        return queries.assets_query(evaluation, within)
    if subject == "figure":
        return all_of(_build_figure_query(evaluation, ids, link), within)
    if subject == "cell":
        return queries.confusion_query(evaluation, link["actual"], link["predicted"], confidence, within)
    outcomes, error = _OUTCOMES_BY_SUBJECT.get(subject), subject if subject in engine.ERRORS else None
    return queries.objects_query(evaluation, outcomes, link["label"], error, confidence, within)


def _build_compared_query(
    evaluation: Evaluation, baseline: Evaluation, ids: np.ndarray, within: str, link: dict[str, Any]
) -> str:
    """Return the query for a figure of a comparison, which takes only the assets that both sides have scored."""
    subject, ours, theirs = link["show"], in_evaluation(evaluation.name), in_evaluation(baseline.name)
    if subject in COMPARED_OBJECTS:
        return queries.comparison_queries(baseline, evaluation, within)[subject]
    if subject == "only_here":
        return all_of(ours, f"not {theirs}", within)
    if subject == "only_baseline":
        return all_of(theirs, f"not {ours}", within)
    common = np.intersect1d(ids, frozen.load_result(baseline).asset_ids)
    if subject == "difference":
        # The grid shows one evaluation's objects at a time, so this opens the assets that hold either side's.
        either = " or ".join(_build_figure_query(each, common, link) for each in (evaluation, baseline))
        return all_of(either, ours, theirs, within)
    if link["of_baseline"]:
        return _build_query(baseline, common, all_of(ours, within), link)
    return _build_query(evaluation, common, all_of(theirs, within), link)


def _build_figure_query(evaluation: Evaluation, ids: np.ndarray, link: dict[str, Any]) -> str:
    """Return the query for a figure's objects. It names the slice only if fewer of them count there than among all."""
    result, figure, label, slice_set = frozen.load_result(evaluation), link["figure"], link["label"], None
    if figure in engine.list_metrics(result):
        differs = engine.find_metric_objects(result, figure) != engine.find_metric_objects(result, figure, ids)
        if (differs & result.select_objects(ids, label)).any():
            slice_set = get_or_create_picked_set(evaluation.project, ids).slug
    elif figure not in engine.list_notes_on_objects(result):
        raise InvalidInput(f"“{evaluation}” has no figure {figure[:40]!r}.")
    return figure_query(evaluation.name, figure, label, slice_set)


def _build_label_errors_query(evaluation: Evaluation, link: dict[str, Any]) -> str:
    """Return the query for the likely label errors in one state. A missing label is shown as its prediction."""
    errors = review.list_errors(evaluation, sys.maxsize, link["q"], link["show"], link["kind"] or None)
    pairs = [(int(error["asset_id"]), str(error["annotation_id"] or error["prediction_id"])) for error in errors]
    hits = engine.find_hits(frozen.load_result(evaluation), [asset_id for asset_id, _ in pairs])
    members = Members.of_objects((asset_id, hits.get((asset_id, name), name)) for asset_id, name in pairs)
    return queries.objects_query(evaluation, within=selection_query(evaluation.project, members, "object"))


def _build_pixels_query(evaluation: Evaluation, ids: np.ndarray, link: dict[str, Any]) -> str:
    """Return the query for the assets that have some pixels, such as those of a cell of a semantic confusion matrix."""
    if evaluation.task != Evaluation.Task.SEMANTIC:
        raise InvalidInput("Only an evaluation of semantic masks counts pixels.")
    result = frozen.load_result(evaluation)
    if link["show"] == "unlabelled_pixels":
        holders = np.intersect1d(engine.unlabelled_pixel_assets(result), ids)
    else:
        holders = np.array(engine.pixel_assets(result, link["actual"], link["predicted"], ids), np.int64)
    return queries.assets_query(evaluation, members_query(get_or_create_picked_set(evaluation.project, holders)))
