"""Suggests which class of the labels a predicted class stands for, where their names differ."""

import numpy as np

from curation.evaluation.engine.result import NONE, Reason, Result

_MIN_OVERLAPS = 2
_MIN_SHARE = 0.6


def suggest_class_map(result: Result) -> dict[str, str]:
    """Return a class of the labels for the predicted classes that have no labels, where one stands out.

    That is a class which is spelt alike, or else the one on whose labels most of these predictions lie.
    """
    objects = result.objects
    labelled = np.unique(objects.label[result.is_scored_label])
    spellings: dict[str, list[str]] = {}
    for label in labelled:
        spellings.setdefault(normalize_class_name(result.classes[label]), []).append(result.classes[label])
    is_candidate = result.is_scored_prediction | (objects.reason == Reason.UNKNOWN_CLASS)
    rows = np.flatnonzero(is_candidate & ~np.isin(objects.label, labelled))
    rows = rows[np.argsort(objects.label[rows], kind="stable")]
    labels, starts = np.unique(objects.label[rows], return_index=True)
    suggestions = {}
    for label, its_rows in zip(labels, np.split(rows, starts)[1:], strict=True):
        alike = spellings.get(normalize_class_name(result.classes[label]), [])
        if target := (alike[0] if len(alike) == 1 else _find_overlapped_class(result, its_rows)):
            suggestions[result.classes[label]] = target
    return suggestions


def normalize_class_name(name: str) -> str:
    """Return what names that are spelt alike have in common, by dropping case, punctuation and a final s."""
    return "".join(filter(str.isalnum, name.casefold())).removesuffix("s") or name


def _find_overlapped_class(result: Result, rows: np.ndarray) -> str | None:
    objects = result.objects
    # Squaring keeps a detector's many faint guesses from outvoting its few firm ones.
    weights = np.maximum(objects.confidence[rows], 1e-3) ** 2
    has_label = objects.other[rows] != NONE
    classes = objects.label[objects.other[rows[has_label]]]
    votes = np.bincount(classes, weights[has_label], 1)
    best = int(votes.argmax())
    stands_out = votes[best] >= _MIN_SHARE * weights.sum() and np.count_nonzero(classes == best) >= _MIN_OVERLAPS
    return result.classes[best] if stands_out else None
