"""Counts outcomes at an IoU of 0.5 and a threshold of confidence: curves, the confusion matrix and error types.

Predictions are matched in the order of their confidence, so a threshold only cuts off matches and never changes one.
"""

from typing import Any

import numpy as np

from curation.evaluation.engine.result import ERRORS, NONE, Assets, Error, Outcome, Result, divide, to_json_number
from curation.evaluation.engine.scoring import RECALL_THRESHOLDS, interpolate_precision
from scenebox.geometry import expand_ranges

_CONFIDENCE_STEPS = 100


def reaches(confidences: np.ndarray, threshold: float | None) -> np.ndarray:
    """Return which confidences exist, and are at least the threshold if there is one."""
    return confidences >= (-np.inf if threshold is None else threshold)


def counts(
    result: Result, assets: Assets = None, confidence: float | None = None, label: str | None = None
) -> dict[str, Any]:
    """Return the hits, false alarms and misses among the predictions of at least this confidence, and their rates."""
    thresholds = np.array([-np.inf if confidence is None else confidence])
    columns = _count_at(result, result.select_objects(assets, label), thresholds)
    return {name: values[0] for name, values in columns.items()}


def curves(result: Result, assets: Assets = None, label: str | None = None) -> dict[str, Any]:
    """Return precision against recall, the `counts` at 101 thresholds, and the threshold with the best F1."""
    chosen = result.select_objects(assets, label)
    thresholds, columns = _count_at_each_step(result, chosen)
    return {
        "precision_recall": _trace_precision(result, chosen),
        "confidence": {"confidence": thresholds.tolist(), **columns},
        "best_confidence": find_best_confidence(result, chosen),
    }


def find_best_confidence(result: Result, chosen: np.ndarray) -> float:
    """Return the lowest of the thresholds at which the chosen objects have their best F1."""
    thresholds, columns = _count_at_each_step(result, chosen)
    return float(thresholds[np.argmax([value or 0 for value in columns["F1"]])])


def _count_at_each_step(result: Result, chosen: np.ndarray) -> tuple[np.ndarray, dict[str, list[Any]]]:
    """Count from 0 to 1, or over the whole range of a model whose confidences lie outside that."""
    confidences = result.objects.confidence[result.is_scored_prediction]
    least, most = np.floor(confidences.min(initial=0)), np.ceil(confidences.max(initial=1))
    thresholds = (least * _CONFIDENCE_STEPS + np.arange(_CONFIDENCE_STEPS + 1) * (most - least)) / _CONFIDENCE_STEPS
    return thresholds, _count_at(result, chosen, thresholds)


def _count_at(result: Result, chosen: np.ndarray, thresholds: np.ndarray) -> dict[str, list[Any]]:
    objects = result.objects

    def count(outcome: Outcome) -> np.ndarray:
        confidences = np.sort(objects.confidence[chosen & objects.is_prediction & (objects.outcome == outcome)])
        return len(confidences) - confidences.searchsorted(thresholds)

    tp, fp, labels = count(Outcome.TP), count(Outcome.FP), np.count_nonzero(chosen & result.is_scored_label)
    rates = {"precision": divide(tp, tp + fp), "recall": divide(tp, labels), "F1": divide(2 * tp, tp + fp + labels)}
    totals = {"tp": tp.tolist(), "fp": fp.tolist(), "fn": (labels - tp).tolist()}
    return totals | {name: list(map(to_json_number, values)) for name, values in rates.items()}


def _trace_precision(result: Result, chosen: np.ndarray) -> dict[str, list[float]]:
    """Return COCO's interpolated precision at each recall, averaged over the classes that have labels."""
    objects = result.objects
    label_counts = np.bincount(objects.label[chosen & result.is_scored_label], minlength=len(result.classes))
    if not label_counts.any():
        return {"recall": [], "precision": []}
    rows = result.ranking[chosen[result.ranking]]
    is_hit = objects.outcome[rows] == Outcome.TP
    steps = interpolate_precision(objects.label[rows], is_hit, result.is_scored_prediction[rows], label_counts)
    hits, recalls = expand_ranges(steps.starts, steps.stops)
    precisions = np.bincount(recalls, steps.precisions[hits], len(RECALL_THRESHOLDS)) / np.count_nonzero(label_counts)
    return {"recall": RECALL_THRESHOLDS.round(2).tolist(), "precision": precisions.tolist()}


def error_types(
    result: Result, assets: Assets = None, confidence: float | None = None, label: str | None = None
) -> dict[str, int]:
    """Count the false alarms by their type of error, and as missed the labels that no hit or error accounts for."""
    objects, chosen = result.objects, result.select_objects(assets, label)
    is_false_alarm = chosen & (objects.outcome == Outcome.FP) & reaches(objects.confidence, confidence)
    totals = np.bincount(objects.error[is_false_alarm], minlength=len(ERRORS))
    totals[Error.MISSED] = (chosen & result.is_scored_label & ~reaches(objects.near_confidence, confidence)).sum()
    return dict(zip(ERRORS, totals.tolist(), strict=True))


def confusion(result: Result, assets: Assets = None, confidence: float | None = None) -> dict[str, Any]:
    """Return the cells of the confusion matrix that are not 0. A class of None is the background.

    Each label is in one cell, and so is each prediction that reaches the threshold. Semantic masks are counted in
    pixels, whatever their confidence.
    """
    if result.task == "semantic":
        _, actual, predicted, weights = result.pixels[result.select(assets)[result.pixels[:, 0]]].T
    else:
        actual, predicted = _pair_classes(result, result.select_objects(assets), confidence)
        weights = None
    base = len(result.classes) + 1
    cells, cell_of = np.unique((actual.astype(np.int64) + 1) * base + predicted + 1, return_inverse=True)
    totals = np.bincount(cell_of, weights).astype(np.int64)
    rows, columns = cells // base - 1, cells % base - 1
    return {
        "classes": [result.classes[label] for label in np.union1d(rows, columns) if label != NONE],
        "cells": [
            {"actual": result.get_class(row), "predicted": result.get_class(column), "count": total}
            for row, column, total in zip(rows.tolist(), columns.tolist(), totals.tolist(), strict=True)
        ],
        "unit": "pixels" if result.task == "semantic" else "objects",
    }


def _pair_classes(result: Result, chosen: np.ndarray, confidence: float | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the labelled and the predicted class of each prediction, and of each label that none lies on."""
    objects = result.objects
    is_confident, has_rival = reaches(objects.confidence, confidence), reaches(objects.rival_confidence, confidence)
    predictions = chosen & result.is_scored_prediction & is_confident
    has_label = (objects.outcome == Outcome.TP) | ((objects.error == Error.CLASS) & ~has_rival)
    actual = np.where(has_label, objects.label[objects.other], NONE)[predictions]
    missed = objects.label[chosen & result.is_scored_label & ~is_confident & ~has_rival]
    return np.append(actual, missed), np.append(objects.label[predictions], np.full(len(missed), NONE))


def unlabelled_pixel_assets(result: Result) -> np.ndarray:
    """Return the ids of the assets on which a semantic evaluation's predictions cover pixels without a label."""
    images, actual, _, _ = result.pixels.T
    return result.asset_ids[np.unique(images[actual == NONE])]


def pixel_assets(result: Result, actual: str | None, predicted: str | None, assets: Assets = None) -> list[int]:
    """Return the ids of the assets that have pixels in one cell of a semantic evaluation's confusion matrix."""
    names = np.array([*result.classes, None], object)
    images, rows, columns, _ = result.pixels.T
    is_in_cell = (names == actual)[rows] & (names == predicted)[columns]
    return result.asset_ids[np.unique(images[is_in_cell & result.select(assets)[images]])].tolist()
