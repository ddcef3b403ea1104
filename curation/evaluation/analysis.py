"""Answers questions about an evaluation from its frozen files. Each `query` narrows them to the assets that match."""

import copy
import functools
from typing import Any

import numpy as np

from curation.evaluation import engine, fields, queries
from curation.evaluation.frozen import FrozenCatalogue, get_digests, load_result, read_frozen, select_ids
from curation.evaluation.listed_objects import find_reshaped_labels
from curation.evaluation.models import Evaluation
from curation.query.language.fields import FieldRef, suggest_names
from curation.query.language.filters import all_of
from curation.query.language.parser import did_you_mean
from scenebox.errors import InvalidInput

MAX_GROUPS = 1_000
_COMPARISONS_IN_MEMORY = 16
COMPARED_OBJECTS = ("fixed", "broke", "new_false_alarms", "gone_false_alarms", "edited_labels", "lost_labels")


def get_slice(evaluation: Evaluation, query: str = "") -> dict[str, Any]:
    """Return the number of `assets` that match, with their `metrics` and `per_class`."""
    if not query.strip():
        return {"assets": evaluation.asset_count, "metrics": evaluation.metrics, "per_class": evaluation.per_class}
    return engine.summarize(load_result(evaluation), select_ids(evaluation, query))


def list_fields(evaluation: Evaluation) -> list[str]:
    """Return the names of the fields that are worth offering for `get_by_field`."""
    return sorted(["object.label", *read_frozen(evaluation, fields.list_fields)])


def find_varied_field(evaluation: Evaluation, names: list[str]) -> str | None:
    """Return the first of these fields in which the scored assets have more than one value."""
    ids = load_result(evaluation).asset_ids

    def is_varied(catalogue: FrozenCatalogue, name: str) -> bool:
        return len(fields.read_values(catalogue, fields.find_field(catalogue, name), ids).values) > 1

    return read_frozen(evaluation, lambda catalogue: next((name for name in names if is_varied(catalogue, name)), None))


def get_by_field(evaluation: Evaluation, field: str, query: str = "", limit: int = MAX_GROUPS) -> dict[str, Any]:
    """Return the metrics of the `groups` of a field's commonest values, and how many values are `left_out`."""
    result, ids = load_result(evaluation), select_ids(evaluation, query)

    def read(catalogue: FrozenCatalogue) -> dict[str, Any]:
        field_ref = fields.find_field(catalogue, field)
        values = fields.read_values(catalogue, field_ref, result.asset_ids)
        groups = engine.by(result, values, ids, limit)
        is_full = sum("value" in group["condition"] for group in groups) == limit
        return {
            "groups": [_describe_group(field_ref, group, query) for group in groups],
            "left_out": engine.count_single_values(result, values, ids) - limit if is_full else 0,
        }

    return read_frozen(evaluation, read)


def find_weak_slices(evaluation: Evaluation, limit: int = 10, query: str = "") -> list[dict[str, Any]]:
    """Return the groups of one field's values that do worse than chance explains, the worst first."""
    result, ids = load_result(evaluation), select_ids(evaluation, query)

    def read(catalogue: FrozenCatalogue) -> list[dict[str, Any]]:
        by_name = fields.list_fields(catalogue)
        columns = ((name, fields.read_values(catalogue, field, result.asset_ids)) for name, field in by_name.items())
        found = engine.weak_slices(result, columns, ids, limit)
        return [_describe_group(by_name[group["field"]], group, query) for group in found]

    return read_frozen(evaluation, read)


def _describe_group(field: FieldRef, group: dict[str, Any], query: str) -> dict[str, Any]:
    description = fields.describe_condition(field, group["condition"])
    figures = {key: value for key, value in group.items() if key != "condition"}
    return description | {"query": all_of(query, description["query"])} | figures


def get_counts(
    evaluation: Evaluation, query: str = "", confidence: float | None = None, label: str | None = None
) -> dict[str, Any]:
    _check_label(evaluation, label)
    return engine.counts(load_result(evaluation), select_ids(evaluation, query), confidence, label)


def get_confusion(evaluation: Evaluation, query: str = "", confidence: float | None = None) -> dict[str, Any]:
    return engine.confusion(load_result(evaluation), select_ids(evaluation, query), confidence)


def get_curves(evaluation: Evaluation, query: str = "", label: str | None = None) -> dict[str, Any]:
    _check_label(evaluation, label)
    return engine.curves(load_result(evaluation), select_ids(evaluation, query), label)


def get_error_types(
    evaluation: Evaluation, query: str = "", confidence: float | None = None, label: str | None = None
) -> dict[str, int]:
    _check_label(evaluation, label)
    return engine.error_types(load_result(evaluation), select_ids(evaluation, query), confidence, label)


def find_label_errors(
    evaluation: Evaluation, limit: int | None = 100, query: str = "", kind: str | None = None
) -> list[dict[str, Any]]:
    """Return the labels that are likely to be wrong, the likeliest first."""
    errors = engine.label_errors(load_result(evaluation), select_ids(evaluation, query), limit, kind)
    return [error | {"asset_id": str(error["asset_id"])} for error in errors]


def compare(evaluation: Evaluation, baseline: Evaluation, query: str = "") -> dict[str, Any]:
    """Return by how much an evaluation is better than a baseline, on the assets that both have.

    The query is tested against the frozen assets of `evaluation`.
    """
    if evaluation.task != baseline.task:
        raise InvalidInput(
            f"“{evaluation}” has the task {evaluation.task}, and “{baseline}” has {baseline.task}. They must agree."
        )
    if evaluation.options != baseline.options:
        names = " and ".join(evaluation.options | baseline.options)
        raise InvalidInput(f"“{evaluation}” and “{baseline}” differ in {names}, so their metrics do not compare.")
    packed_ids, within = None, ""
    if query.strip():
        ids = select_ids(evaluation, query)
        packed_ids, within = ids.tobytes(), queries.slice_query(evaluation, query, ids)
    comparison = _compare(evaluation, baseline, get_digests(evaluation, baseline), packed_ids)
    return copy.deepcopy(comparison) | queries.comparison_queries(baseline, evaluation, within)


@functools.lru_cache(_COMPARISONS_IN_MEMORY)
def _compare(
    evaluation: Evaluation, baseline: Evaluation, digests: tuple[str, ...], packed_ids: bytes | None
) -> dict[str, Any]:
    """Return the figures. The intervals take seconds, so these are kept, under the digests of both sides' files."""
    ids = None if packed_ids is None else np.frombuffer(packed_ids, np.int64)
    results = {"new_false_alarms": load_result(evaluation), "gone_false_alarms": load_result(baseline)}
    ours, theirs = results.values()
    comparison = engine.compare(ours, theirs, ids, reshaped=find_reshaped_labels(evaluation, baseline))
    rows = {name: comparison.pop(name) for name in COMPARED_OBJECTS}
    counts = {f"assets_with_{name}": len(np.unique(each.objects.image[rows[name]])) for name, each in results.items()}
    return comparison | {"counts": {name: len(each) for name, each in rows.items()} | counts}


def _check_label(evaluation: Evaluation, label: str | None) -> None:
    if label is not None and label not in evaluation.classes:
        suggestions = suggest_names(label, evaluation.classes)
        message = f"“{evaluation}” has no class {label[:200]!r}.{did_you_mean(suggestions)}"
        raise InvalidInput(message, {"suggestions": suggestions})
