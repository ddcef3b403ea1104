"""Finds the labels that a model's confident disagreement makes doubtful, and suggests a correction for each.

A score orders the queue and is no probability. Each kind has a ceiling, by how often a good model makes that mistake
itself: it seldom names a wrong class with confidence, but often misses an object.
"""

from typing import Any, NamedTuple

import numpy as np
from hotcoco import primitives

from curation.evaluation.engine.counting import reaches
from curation.evaluation.engine.matching import HIT_IOU
from curation.evaluation.engine.result import NONE, Assets, Error, Outcome, Reason, Result
from scenebox.errors import InvalidInput

MIN_CONFIDENCE = 0.3
"""A prediction that is less confident suggests no shape, and vouches for no label."""
_CEILINGS = {"wrong_class": 1.0, "missing": 0.5, "spurious": 0.3, "badly_placed": 0.5}
LABEL_ERROR_KINDS = tuple(_CEILINGS)
_MAX_MISSING_PER_IMAGE = 1000


class _Suspects(NamedTuple):
    labels: np.ndarray
    predictions: np.ndarray
    scores: np.ndarray


def label_errors(
    result: Result, assets: Assets = None, limit: int | None = 100, kind: str | None = None
) -> list[dict[str, Any]]:
    """Return likely errors in the labels, with the likeliest first. No label is listed twice.

    A `suggestion` has the `action` "update", "add" or "delete", and the changes or the new annotation beside that.
    """
    if kind not in (None, *LABEL_ERROR_KINDS):
        raise InvalidInput(f"The kind {kind!r} is not one of {', '.join(LABEL_ERROR_KINDS)}.")
    objects = result.objects
    # Some models give percentages.
    confidence = objects.confidence.clip(0) / np.nanmax(objects.confidence, initial=1)
    found = [_find_wrong_classes(result, confidence)]
    if result.task != "classification":
        found += [_find_missing(result, confidence), _find_spurious(result), _find_badly_placed(result, confidence)]
    kinds = np.repeat(LABEL_ERROR_KINDS[: len(found)], [len(suspects.scores) for suspects in found])
    labels, predictions, scores = map(np.concatenate, zip(*found, strict=True))
    scores = scores * np.array([_CEILINGS[name] for name in kinds.tolist()])

    subjects = np.where(labels == NONE, predictions, labels)
    order = np.lexsort((subjects, -scores))
    is_partial = np.append(_find_partial(result), False)
    order = order[(~is_partial[labels] & (~is_partial[predictions] | (kinds == "wrong_class")) & (scores > 0))[order]]
    order = order[np.sort(np.unique(subjects[order], return_index=True)[1])]
    is_wanted = result.select_objects(assets)[subjects] & (True if kind is None else kinds == kind)
    return [
        _describe(result, str(kinds[index]), labels[index], predictions[index]) | {"score": float(scores[index])}
        for index in order[is_wanted[order]][:limit]
    ]


def _find_wrong_classes(result: Result, confidence: np.ndarray) -> _Suspects:
    """Score by how much surer the model is of another class than of the label's, unless it often mixes the two up."""
    objects, class_count = result.objects, len(result.classes)
    rows = np.flatnonzero(objects.is_prediction & (objects.error == Error.CLASS))
    # A class that no label has is a matter for the class mapping.
    unknown = [name for note in result.notes if note["kind"] == "unknown_classes" for name in note["classes"]]
    rows = rows[~np.isin(result.classes, unknown)[objects.label[rows]]]
    labels = objects.other[rows]
    support = np.nan_to_num(confidence[labels])
    if result.task == "classification":
        own_class = objects.label[result.is_scored_label][objects.image]
        guesses = np.flatnonzero((objects.reason == Reason.NOT_TOP) & (objects.label == own_class))
        by_image = np.zeros(len(result.asset_ids))
        np.maximum.at(by_image, objects.image[guesses], confidence[guesses])
        support = by_image[objects.image[labels]]
    margins = confidence[rows] - support
    rows, labels, margins = rows[margins > 0], labels[margins > 0], margins[margins > 0]
    mix_ups = np.unique(
        objects.label[labels].astype(np.int64) * class_count + objects.label[rows], return_inverse=True
    )[1]
    others = np.bincount(mix_ups, margins)[mix_ups] - margins
    class_sizes = np.bincount(objects.label[result.is_scored_label], minlength=class_count)
    return _Suspects(labels, rows, margins * (1 - others / class_sizes[objects.label[labels]]).clip(0.1))


def _find_missing(result: Result, confidence: np.ndarray) -> _Suspects:
    """Score a false alarm on the background by its confidence, and by how clear of all labels it lies."""
    objects = result.objects
    rows = np.flatnonzero((objects.error == Error.BACKGROUND) & _can_be_suggested(result))
    rows = _drop_repeated_boxes(result, rows)
    return _Suspects(np.full(len(rows), NONE), rows, confidence[rows] * (1 - objects.overlap[rows]))


def _drop_repeated_boxes(result: Result, rows: np.ndarray) -> np.ndarray:
    """Keep the most confident of the predictions on one object, so that accepting all of them labels it once."""
    objects = result.objects
    rows = rows[np.lexsort((-objects.confidence[rows], objects.image[rows]))]
    if result.task == "semantic":
        return rows
    _, starts, lengths = np.unique(objects.image[rows], return_index=True, return_counts=True)
    is_kept = np.ones(len(rows), bool)
    for start, length in zip(starts[lengths > 1], lengths[lengths > 1], strict=True):
        boxes = objects.box[rows[start : start + min(length, _MAX_MISSING_PER_IMAGE)]]
        is_repeat = np.tril(primitives.bbox_iou(boxes, boxes, [False] * len(boxes)) >= HIT_IOU, -1).any(axis=1)
        is_kept[start : start + length] = np.append(~is_repeat, np.zeros(length - len(boxes), bool))
    return rows[is_kept]


def _find_spurious(result: Result) -> _Suspects:
    """Score a label that no prediction comes near by how reliably the model finds others of its class and size."""
    objects = result.objects
    rows = np.flatnonzero(result.is_scored_label)
    size_count = objects.ignored.shape[1]
    sizes = size_count - 1 - objects.ignored[rows, ::-1].argmin(axis=1)
    peers = objects.label[rows] * size_count + sizes
    is_found = reaches(objects.confidence[rows], MIN_CONFIDENCE)
    scores = (np.bincount(peers, is_found) / (np.bincount(peers) + 1))[peers] * (1 - objects.overlap[rows])
    is_alone = (objects.outcome[rows] == Outcome.FN) & ~reaches(objects.near_confidence[rows], MIN_CONFIDENCE)
    return _Suspects(rows[is_alone], np.full(is_alone.sum(), NONE), scores[is_alone])


def _find_badly_placed(result: Result, confidence: np.ndarray) -> _Suspects:
    """Score a missed label by the confidence of a prediction of its class that lies partly on it."""
    objects = result.objects
    rows = np.flatnonzero(objects.is_prediction & (objects.error == Error.PLACE) & _can_be_suggested(result))
    rows = rows[objects.outcome[objects.other[rows]] == Outcome.FN]
    return _Suspects(objects.other[rows], rows, confidence[rows] * (1 - objects.iou[rows] / 2))


def _can_be_suggested(result: Result) -> np.ndarray:
    """Return which objects are confident and lie on no label. Only their outlines are stored."""
    objects = result.objects
    return reaches(objects.confidence, MIN_CONFIDENCE) & (objects.overlap < HIT_IOU)


def _find_partial(result: Result) -> np.ndarray:
    """Return which objects stand for several annotations, so that editing one of them would not be the whole fix."""
    objects = result.objects
    keys = (objects.image.astype(np.int64) * len(result.classes) + objects.label) * 2 + objects.is_prediction
    return np.isin(keys, keys[objects.reason == Reason.MERGED])


def _describe(result: Result, kind: str, label: int, prediction: int) -> dict[str, Any]:
    objects = result.objects
    subject = prediction if label == NONE else label
    if kind == "spurious":
        suggestion: dict[str, Any] = {"action": "delete"}
    elif kind == "wrong_class":
        suggestion = {"action": "update", "label": result.classes[objects.label[prediction]]}
    elif kind == "missing":
        suggestion = {"action": "add", "label": result.classes[objects.label[prediction]]} | result.get_shape(
            prediction
        )
    else:
        suggestion = {"action": "update"} | result.get_shape(prediction)
    return {
        "asset_id": int(result.asset_ids[objects.image[subject]]),
        "annotation_id": None if label == NONE else objects.annotation_id[label].decode(),
        "prediction_id": None if prediction == NONE else objects.annotation_id[prediction].decode(),
        "kind": kind,
        "label": None if label == NONE else result.classes[objects.label[label]],
        "bbox": None if result.task == "classification" else objects.box[subject].tolist(),
        "suggestion": suggestion,
    }
