"""The outcomes of an evaluation's objects, and the query text that finds them. The client and the server share it."""

import json
import math
from collections.abc import Sequence

from scenebox.errors import InvalidInput

OUTCOMES = ("tp", "fp", "fn", "ignored")
ERROR_TYPES = ("class", "place", "duplicate", "background", "missed")
_LABELS = 'outcome in ("tp", "fn")'
"""A hit is stored once, as its prediction, and so it stands for its label too."""


def in_evaluation(name: str) -> str:
    """Return the condition for an evaluation's assets or, inside `object(…)`, for its objects."""
    return f"in_evaluation({_quote(name)})"


def objects_query(
    name: str,
    outcome: str | Sequence[str] | None = None,
    label: str | None = None,
    error: str | None = None,
    confidence: float | None = None,
) -> str:
    """Return the query for some objects of the evaluation with this name. By default, that is all but the ignored.

    Predictions below `confidence` are left out, and the labels that only they found count as missed. Without an
    outcome, an error type gives the objects that the evaluation counts for it.
    """
    if error not in (None, *ERROR_TYPES):
        raise InvalidInput(f"The error type is one of {', '.join(ERROR_TYPES)}, not {str(error)[:40]!r}.")
    if outcome is None:
        outcome = OUTCOMES[:3] if error is None else "fn" if error == "missed" else "fp"
    clauses = [_describe_outcomes([outcome] if isinstance(outcome, str) else list(outcome), confidence)]
    if error == "missed" and confidence is not None:
        clauses += [_LABELS, f"not {_reaches('near_confidence', confidence)}"]
    elif error is not None:
        clauses.append(f"error = {_quote(error)}")
    if label is not None:
        clauses.append(f"label = {_quote(label)}")
    return _select("object", name, *clauses)


def confusion_query(name: str, actual: str | None, predicted: str | None, confidence: float | None = None) -> str:
    """Return the query for what one cell of the confusion matrix counts. None stands for the background."""
    is_unclaimed = f"not {_reaches('rival_confidence', confidence)}"
    if predicted is None:
        if actual is None:
            raise InvalidInput("A cell of the confusion matrix has an actual class, a predicted class, or both.")
        return _select(
            "object", name, _describe_outcomes(["fn"], confidence), f"label = {_quote(actual)}", is_unclaimed
        )
    if actual == predicted:
        return objects_query(name, "tp", predicted, confidence=confidence)
    is_confused = f'error = "class" and {is_unclaimed}'
    pairing = f"not ({is_confused})" if actual is None else f"other_label = {_quote(actual)} and {is_confused}"
    return _select("object", name, _describe_outcomes(["fp"], confidence), f"label = {_quote(predicted)}", pairing)


def changed_query(name: str, outcome: str, baseline: str, before: str, confidence: float | None = None) -> str:
    """Return the query for the labels that have one outcome in an evaluation, and had another in its baseline."""
    earlier = _select("same_object", baseline, _describe_outcomes([before], confidence))
    return _select("object", name, _describe_outcomes([outcome], confidence), earlier)


def figure_query(name: str, figure: str, label: str | None = None, slice_set: str | None = None) -> str:
    """Return the query for the objects from which a metric is computed, or that a kind of note counts."""
    arguments = ", ".join(map(_quote, [figure, slice_set] if slice_set else [figure]))
    clauses = [] if label is None else [f"label = {_quote(label)}"]
    return _select("object", name, f"counts_for({arguments})", *clauses)


def differing_query(name: str, outcomes: Sequence[str], other: str) -> str:
    """Return the query for the false alarms, or the labels, that another evaluation lacks or has otherwise."""
    return _select("object", name, _describe_outcomes(outcomes, None), f"differs_from({_quote(other)})")


def lost_labels_query(name: str, other: str) -> str:
    """Return the query for the labels that another evaluation did not score, although it scored their assets."""
    lost = _select("object", name, _LABELS, f"not {_select('same_object', other, _LABELS)}")
    return f"{lost} and {in_evaluation(other)}"


def _select(function: str, name: str, *clauses: str) -> str:
    return f"{function}({' and '.join([in_evaluation(name), *clauses])})"


def _describe_outcomes(outcomes: Sequence[str], confidence: float | None) -> str:
    if not outcomes or not all(outcome in OUTCOMES for outcome in outcomes):
        raise InvalidInput(f"An outcome is one of {', '.join(OUTCOMES)}, not {', '.join(map(repr, outcomes))[:60]}.")
    if confidence is None:
        return _is_one_of(outcomes)
    is_kept = _reaches("confidence", confidence)
    has_all_labels = {"tp", "fn"} <= set(outcomes)
    alternatives = []
    if cut := [outcome for outcome in outcomes if outcome == "fp" or (outcome == "tp" and not has_all_labels)]:
        alternatives.append(f"{_is_one_of(cut)} and {is_kept}")
    if "fn" in outcomes:
        alternatives.append(_LABELS if has_all_labels else f"{_LABELS} and not {is_kept}")
    if "ignored" in outcomes:
        alternatives.append(_is_one_of(["ignored"]))
    return alternatives[0] if len(alternatives) == 1 else f"({' or '.join(alternatives)})"


def _is_one_of(outcomes: Sequence[str]) -> str:
    listed = ", ".join(map(_quote, outcomes))
    return f"outcome = {listed}" if len(outcomes) == 1 else f"outcome in ({listed})"


def _reaches(field: str, threshold: float | None) -> str:
    if threshold is None:
        return f"exists({field})"
    if not math.isfinite(threshold):
        raise InvalidInput(f"The confidence must be a finite number, not {threshold}.")
    return f"{field} >= {float(threshold)!r}"


def _quote(text: str) -> str:
    return json.dumps(str(text), ensure_ascii=False)
