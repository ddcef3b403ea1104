"""Answers `counts_for(…)` and `differs_from(…)` in queries, from the frozen results.

Storing these answers with each object would slow evaluating down, and some of them depend on a slice or on another
evaluation.
"""

import functools

import numpy as np

from curation.accounts.models import Project
from curation.core.sql import fetch_ids
from curation.evaluation import engine, frozen
from curation.evaluation.models import Evaluation
from curation.evaluation.outcomes import explain_unknown_name, to_object_ids
from curation.query.language import tree
from curation.query.language.parser import query_error
from curation.sets.lookup import PICKED_PREFIX, find_set
from scenebox.errors import NotFound

_LISTS_IN_MEMORY = 8


def list_objects(project: Project, outcomes: tree.StoredOutcomes, test: tree.OutcomeTest) -> np.ndarray:
    """Return the ascending ids of the evaluation's objects that pass the test."""
    evaluations = project.evaluations.defer("per_class_json", "classes", "notes")
    if not (evaluation := evaluations.filter(pk=outcomes.evaluation_id).first()):
        raise NotFound("The evaluation has been deleted.")
    name, *further = test.arguments
    if test.function == "counts_for":
        packed_ids = _read_slice(project, further[0]) if further else None
        return _list_counted(evaluation, frozen.get_digests(evaluation), name, packed_ids)
    if further:
        raise query_error("differs_from takes only the name of an evaluation", test.position)
    if not (other := evaluations.filter(name=name).first()):
        raise explain_unknown_name(project, name)
    if other.task != evaluation.task:
        message = f"“{evaluation}” has the task {evaluation.task}, and “{other}” has {other.task}"
        raise query_error(message, test.position)
    return _list_differing(evaluation, other, frozen.get_digests(evaluation, other))


def _read_slice(project: Project, slug: str) -> bytes:
    if not slug.startswith(PICKED_PREFIX):  # Any other set could change, and with it what a saved query means.
        raise NotFound("The second argument of counts_for is the hidden set that a slice's link brings along.")
    statement = "SELECT asset_id FROM sets_setmember WHERE asset_set_id = %s"
    return fetch_ids(statement, [find_set(project, slug).pk]).tobytes()


@functools.lru_cache(_LISTS_IN_MEMORY)
def _list_counted(
    evaluation: Evaluation, digests: tuple[str, ...], figure: str, packed_ids: bytes | None
) -> np.ndarray:
    result = frozen.load_result(evaluation)
    ids = None if packed_ids is None else np.frombuffer(packed_ids, np.int64)
    metrics, notes = engine.list_metrics(result), engine.list_notes_on_objects(result)
    if figure in metrics:
        return to_object_ids(result, engine.find_metric_objects(result, figure, ids))
    if figure in notes:
        noted = engine.find_noted_objects(result, figure, frozen.read_images(evaluation))
        return to_object_ids(result, noted & result.select_objects(ids))
    raise NotFound(f"“{evaluation}” has no figure {figure[:40]!r}. It has: {', '.join(metrics + notes)}.")


@functools.lru_cache(_LISTS_IN_MEMORY)
def _list_differing(evaluation: Evaluation, other: Evaluation, digests: tuple[str, ...]) -> np.ndarray:
    result, reshaped = frozen.load_result(evaluation), find_reshaped_labels(evaluation, other)
    return to_object_ids(result, engine.find_differing_objects(result, frozen.load_result(other), reshaped))


def find_reshaped_labels(evaluation: Evaluation, other: Evaluation) -> set[engine.LabelKey]:
    return engine.find_reshaped_labels(evaluation.task, frozen.read_images(evaluation), frozen.read_images(other))
