"""Matches predictions to labels by COCO's rules, on all images at once, and gives each failure its type of error.

hotcoco can match too, but hands each object's matches over as Python lists, which takes several times as long as a
whole evaluation does here.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from curation.evaluation.engine.result import (
    ALL_THRESHOLDS,
    IOU_THRESHOLDS,
    NONE,
    SIZE_RANGES,
    Error,
    Objects,
    Outcome,
    Reason,
    get_detection_limit,
    get_sizes,
)

HIT_IOU = IOU_THRESHOLDS[0]
NEAR_IOU = 0.1
"""A prediction that overlaps a label less than this has nothing to do with it."""


class Pairs(NamedTuple):
    """Lists the predictions and labels that overlap by `NEAR_IOU` or more, as rows of the objects."""

    prediction: np.ndarray
    label: np.ndarray
    iou: np.ndarray

    def take(self, chosen: np.ndarray) -> "Pairs":
        return Pairs(self.prediction[chosen], self.label[chosen], self.iou[chosen])


def match(task: str, objects: Objects, pairs: Pairs, areas: np.ndarray, is_crowd: np.ndarray) -> None:
    """Fill in the objects' matches, outcomes and errors."""
    _rank(objects, get_detection_limit(task))
    takes_part = objects.reason == NONE
    # A prediction may match a crowd or a person without keypoints, and is then ignored too.
    can_match = takes_part | np.isin(objects.reason, (Reason.CROWD, Reason.NO_KEYPOINTS))
    is_same_class = objects.label[pairs.prediction] == objects.label[pairs.label]
    candidates = pairs.take(
        is_same_class & (pairs.iou >= HIT_IOU) & takes_part[pairs.prediction] & can_match[pairs.label]
    )
    for column, size in enumerate(get_sizes(task)):
        least, most = SIZE_RANGES[size]
        is_ignored = ~takes_part | (areas < least) | (areas > most)
        hits, ignored, matches = _match_greedily(candidates, objects.rank, is_ignored, is_crowd)
        objects.hits[:, column], objects.ignored[:, column] = hits, ignored
        if not size:
            _record_outcomes(objects, matches)
    _explain_errors(objects, pairs)
    np.maximum.at(objects.overlap, pairs.prediction, pairs.iou)
    np.maximum.at(objects.overlap, pairs.label, pairs.iou)
    if task == "classification":
        objects.iou[:] = np.nan


def _rank(objects: Objects, limit: int) -> None:
    """Number the predictions of each image and class by falling confidence, and ignore those past the limit."""
    rows = np.flatnonzero(objects.is_prediction & (objects.reason == NONE))
    rows = rows[np.lexsort((-objects.confidence[rows], objects.label[rows], objects.image[rows]))]
    objects.rank[rows] = count_within(objects.image[rows], objects.label[rows])
    objects.reason[rows[objects.rank[rows] >= limit]] = Reason.OVER_LIMIT


def _match_greedily(
    pairs: Pairs, ranks: np.ndarray, is_ignored: np.ndarray, is_crowd: np.ndarray
) -> tuple[np.ndarray, np.ndarray, Pairs]:
    """Return each row's bits of hits and of being ignored, and the pairs that match at the lowest threshold.

    In the order of their ranks, predictions take the free label that they overlap most, or the last of several such.
    They take an ignored label only if no other is free. One step tries the same choice of all predictions of one rank.
    These are of different images or classes, so they never compete.
    """
    pairs = pairs.take(np.lexsort((-pairs.label, -pairs.iou, is_ignored[pairs.label], pairs.prediction)))
    choices = count_within(pairs.prediction)
    order = np.lexsort((choices, ranks[pairs.prediction]))
    pairs, choices = pairs.take(order), choices[order]
    step_starts = np.flatnonzero(count_within(ranks[pairs.prediction], choices) == 0)
    bits = ((1 << IOU_THRESHOLDS.searchsorted(pairs.iou, "right")) - 1).astype(np.uint16)
    taken = np.zeros(len(ranks), np.uint16)
    for start, stop in pairwise([*step_starts, len(bits)]):
        predictions, labels = pairs.prediction[start:stop], pairs.label[start:stop]
        bits[start:stop] &= ~(taken[predictions] | taken[labels])
        taken[predictions] |= bits[start:stop]
        taken[labels] |= bits[start:stop] * ~is_crowd[labels]
    hits = np.zeros(len(ranks), np.uint16)
    np.bitwise_or.at(hits, pairs.prediction, bits * ~is_ignored[pairs.label])
    # A prediction that matches an ignored label is ignored. So is one outside the size range, unless it is a hit.
    ignored = np.where(is_ignored, np.uint16(ALL_THRESHOLDS), np.uint16(0))
    np.bitwise_or.at(ignored, pairs.prediction, bits)
    return hits, ignored & ~hits, pairs.take(bits & 1 == 1)


def _record_outcomes(objects: Objects, matches: Pairs) -> None:
    is_ignored = objects.ignored[:, 0] & 1 == 1
    objects.outcome[:] = np.where(is_ignored, Outcome.IGNORED, np.where(objects.is_prediction, Outcome.FP, Outcome.FN))
    objects.other[matches.prediction], objects.iou[matches.prediction] = matches.label, matches.iou
    objects.reason[matches.prediction] = objects.reason[matches.label]
    objects.reason[is_ignored & (objects.reason == NONE)] = Reason.SIZE
    hits = matches.take(~is_ignored[matches.label])
    objects.outcome[hits.prediction] = objects.outcome[hits.label] = Outcome.TP
    objects.other[hits.label], objects.iou[hits.label] = hits.prediction, hits.iou
    objects.confidence[hits.label] = objects.confidence[hits.prediction]


def _explain_errors(objects: Objects, pairs: Pairs) -> None:
    """Give each false alarm the label that it overlaps most, if that would be a hit or is of its own class."""
    is_false_alarm = objects.outcome == Outcome.FP
    objects.error[is_false_alarm] = Error.BACKGROUND
    objects.error[objects.outcome == Outcome.FN] = Error.MISSED
    is_same_class = objects.label[pairs.prediction] == objects.label[pairs.label]
    # Predictions of unknown classes get a label too, from which a class mapping is suggested.
    wants_label = is_false_alarm | (objects.reason == Reason.UNKNOWN_CLASS)
    explains = (is_same_class | (pairs.iou >= HIT_IOU)) & (objects.outcome[pairs.label] != Outcome.IGNORED)
    order = np.lexsort((~is_same_class, -pairs.iou, pairs.prediction))
    pairs = pairs.take(order[(wants_label[pairs.prediction] & explains)[order]])
    pairs = pairs.take(count_within(pairs.prediction) == 0)
    objects.other[pairs.prediction], objects.iou[pairs.prediction] = pairs.label, pairs.iou

    pairs = pairs.take(is_false_alarm[pairs.prediction])
    objects.error[pairs.prediction] = np.select(
        [objects.label[pairs.prediction] != objects.label[pairs.label], pairs.iou >= HIT_IOU],
        [Error.CLASS, Error.DUPLICATE],
        Error.PLACE,
    )
    pairs = pairs.take(objects.error[pairs.prediction] != Error.DUPLICATE)
    _explain_labels(objects, pairs.take(np.lexsort((-objects.confidence[pairs.prediction], pairs.label))))


def _explain_labels(objects: Objects, errors: Pairs) -> None:
    """Record the class and place errors on their labels. They must be sorted by label and falling confidence."""
    confidence, rival, near = objects.confidence, objects.rival_confidence, objects.near_confidence
    best = errors.take(count_within(errors.label) == 0)
    near[~objects.is_prediction] = confidence[~objects.is_prediction]
    near[best.label] = np.fmax(near[best.label], confidence[best.prediction])
    missed = best.take(objects.outcome[best.label] == Outcome.FN)
    objects.error[missed.label] = objects.error[missed.prediction]
    objects.other[missed.label], objects.iou[missed.label] = missed.prediction, missed.iou

    confused = errors.take(objects.error[errors.prediction] == Error.CLASS)
    is_best = count_within(confused.label) == 0
    rival[confused.label[is_best]] = confidence[confused.prediction[is_best]]
    rival[confused.prediction] = np.fmax(confidence[confused.label], np.where(is_best, np.nan, rival[confused.label]))

    hits = np.flatnonzero(objects.is_prediction & (objects.outcome == Outcome.TP))
    rival[hits], near[hits] = rival[objects.other[hits]], near[objects.other[hits]]


def count_within(*keys: np.ndarray) -> np.ndarray:
    """Return each entry's index within its run of entries whose keys are equal."""
    indexes = np.arange(len(keys[0]))
    starts_run = np.zeros(len(indexes), bool)
    for key in keys:
        starts_run[1:] |= key[1:] != key[:-1]
    return indexes - np.maximum.accumulate(indexes * starts_run)
