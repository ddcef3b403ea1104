"""Scores the groups of images that share a field's value, and finds those on which the model is weak."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from curation.evaluation.engine.conditions import Field, FieldOnImages, Grouping
from curation.evaluation.engine.counting import find_best_confidence
from curation.evaluation.engine.result import HEADLINE, IOU_THRESHOLDS, Assets, Outcome, Result, divide
from curation.evaluation.engine.scoring import Groups, Metrics, score

MIN_SLICE_ASSETS = 5
SIGNIFICANCE = 0.05
"""If no slice is weak, this is the most that the chance of reporting any should be."""
_CORRELATION = 0.1
"""Errors on one image are taken to go together this much, so that a few crowded images do not outweigh the rest.

A wrong value makes the test less sensitive, and does not make it report chance more often.
"""
_MIN_SEARCHES = 20
_MAX_SHARED = 0.6
"""Two slices are near-duplicates if they have more than this share of their images in common."""
_OBJECTS_PER_BATCH = 1_000_000


def by(result: Result, field: Field, assets: Assets = None, limit: int = 1000) -> list[dict[str, Any]]:
    """Return the `condition`, number of `assets` and `metrics` of each of a field's values.

    The `limit` commonest values come first. Many different numbers or dates follow as ranges, and last come the assets
    without a value.
    """
    rows = []
    for grouping in FieldOnImages(field, result.select(assets)).split(limit):
        totals = np.bincount(grouping.bins, minlength=len(grouping.conditions)).tolist()
        scored = _score_in_batches(result, Groups(grouping.images, grouping.bins, len(totals)))
        rows += [
            {"condition": condition, "assets": total, "metrics": metrics}
            for condition, total, metrics in zip(grouping.conditions, totals, scored, strict=True)
            if total
        ]
    return rows


def count_single_values(result: Result, field: Field, assets: Assets = None) -> int:
    """Return how many values `by` would list one by one, if it had no limit."""
    return FieldOnImages(field, result.select(assets)).count_single_values()


def _score_in_batches(result: Result, groups: Groups) -> Iterator[Metrics]:
    """Yield each group's metrics. Batches bound the memory for a field that puts each image into many groups."""
    batches = np.bincount(groups.groups, np.diff(result.starts)[groups.images], groups.total).cumsum()
    batch_starts = np.flatnonzero(np.diff(batches // _OBJECTS_PER_BATCH, prepend=-1)).tolist()
    for start, stop in pairwise([*batch_starts, groups.total]):
        is_kept = (start <= groups.groups) & (groups.groups < stop)
        scores = score(result, Groups(groups.images[is_kept], groups.groups[is_kept] - start, stop - start))
        yield from map(scores.get_metrics, range(stop - start))


class _ImageErrors(NamedTuple):
    """Holds what the screening knows of each image. All is 0 for an image that is not chosen."""

    errors: np.ndarray
    trials: np.ndarray
    """This is the most that `errors` could be, so their ratio over some images is an error rate."""
    strata: np.ndarray
    """Images of one stratum have about as many labels, so their errors vary about as much."""

    def get_rate(self, chosen: np.ndarray) -> float:
        return float(np.nan_to_num(divide(self.errors[chosen].sum(), self.trials[chosen].sum())))


def weak_slices(
    result: Result,
    fields: Mapping[str, Field] | Iterable[tuple[str, Field]],
    assets: Assets = None,
    limit: int = 10,
) -> list[dict[str, Any]]:
    """Return the slices that are worse than chance explains, with the lowest headline metric first.

    Each has its `field`, `condition`, number of `assets`, `metrics`, `error_rate`, the `other_error_rate` of the
    remaining assets, and a `p_value` that is corrected for the number of slices that were tried.
    """
    chosen = result.select(assets)
    if np.count_nonzero(chosen) < 2 * MIN_SLICE_ASSETS:
        return []
    groupings = [
        (name, grouping)
        for name, field in (fields.items() if isinstance(fields, Mapping) else fields)
        for grouping in FieldOnImages(field, chosen).propose(MIN_SLICE_ASSETS)
        if len(grouping.images)
    ]
    images = _count_errors(result, chosen)
    headline = HEADLINE[result.task]
    overall = None
    reported: list[tuple[np.ndarray, dict[str, Any]]] = []
    for found, members in _search(groupings, images, chosen, max(limit, _MIN_SEARCHES)):
        if any((members & other).sum() > _MAX_SHARED * (members | other).sum() for other, _ in reported):
            continue
        overall = overall or score(result, Groups.of(chosen)).get_metrics(0)
        metrics = score(result, Groups.of(members)).get_metrics(0)
        rates = {"error_rate": images.get_rate(members), "other_error_rate": images.get_rate(~members)}
        # A slice without labels has no headline metric, but may be full of false alarms.
        is_lower = metrics[headline] is None or (metrics[headline] or 0) < (overall[headline] or 0)
        if is_lower and rates["error_rate"] > rates["other_error_rate"]:
            reported.append((members, found | {"assets": int(members.sum()), "metrics": metrics} | rates))
    weak = [found for _, found in reported]
    return sorted(weak, key=lambda found: (found["metrics"][headline] is None, found["metrics"][headline]))[:limit]


def _count_errors(result: Result, chosen: np.ndarray) -> _ImageErrors:
    """Count so that the error rate is 1 less the accuracy, the mean IoU of the images' classes, or F1.

    F1 is taken at the best confidence, since faint detections would drown everything else. It is averaged over COCO's
    IoU thresholds, so that loose boxes count too.
    """
    objects, image_count = result.objects, len(chosen)
    is_chosen = chosen[objects.image]

    def add_up(weights: np.ndarray) -> np.ndarray:
        return np.bincount(objects.image, weights * is_chosen, image_count)

    labels = add_up(result.is_scored_label)
    if result.task == "classification":
        errors, trials = add_up(objects.outcome == Outcome.FN), labels
    elif result.task == "semantic":
        images = np.flatnonzero(chosen)
        scores = score(result, Groups(images, images, image_count))
        errors = np.bincount(scores.groups, 1 - scores.by_cell["IoU"], image_count)
        trials = np.bincount(scores.groups, minlength=image_count).astype(float)
    else:
        is_confident = objects.is_prediction & (objects.confidence >= find_best_confidence(result, is_chosen))
        hits = add_up(is_confident * np.bitwise_count(objects.hits[:, 0]) / len(IOU_THRESHOLDS))
        trials = labels + add_up(is_confident * (1 - np.bitwise_count(objects.ignored[:, 0]) / len(IOU_THRESHOLDS)))
        errors = trials - 2 * hits
    return _ImageErrors(errors, trials, np.log2(labels + 1).astype(np.int64))


def _search(
    groupings: list[tuple[str, Grouping]], images: _ImageErrors, chosen: np.ndarray, limit: int
) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
    """Yield significant slices with their members, from the clearest on.

    Each slice that is found splits the images, and every part then has its own expected error rate. A slice that only
    overlaps a weak one is thus no longer worse than expected.
    """
    if not groupings:
        return

    def add_up(weights: np.ndarray) -> np.ndarray:
        return np.concatenate([grouping.add_up(weights) for _, grouping in groupings])

    slices = [(name, grouping, group) for name, grouping in groupings for group in range(len(grouping.conditions))]
    sizes = add_up(chosen)
    is_tried = (sizes >= MIN_SLICE_ASSETS) & (sizes <= chosen.sum() - MIN_SLICE_ASSETS)
    weights = 1 / (1 + _CORRELATION * np.maximum(images.trials - 1, 0))
    errors, trials = weights * images.errors, weights * images.trials
    shares = np.nan_to_num(divide(add_up(trials), trials.sum()))
    parts = np.zeros(len(chosen), np.int64)
    for _ in range(limit):
        rates = np.nan_to_num(divide(np.bincount(parts, errors), np.bincount(parts, trials)))
        excess = errors - rates[parts] * trials
        strata = parts * (images.strata.max() + 1) + images.strata
        second, third = (_average_by_stratum(excess**power, strata, chosen) for power in (2, 3))
        # The image is the unit, because its objects fail together. A slice's excess is a weighted sum over all images,
        # since the expected rate comes from all of them.
        inside_second, inside_third = add_up(second), add_up(third)
        variances = (1 - shares) ** 2 * inside_second + shares**2 * (second.sum() - inside_second)
        skews = (1 - shares) ** 3 * inside_third - shares**3 * (third.sum() - inside_third)
        deviations = np.sqrt(np.maximum(variances, 1e-9))
        # Half an error is taken off, because errors are whole numbers and the distribution is continuous.
        z_scores = (add_up(excess) - 0.5) / deviations
        p_values = _get_tail(z_scores, skews / deviations**3) * is_tried.sum()
        is_significant = is_tried & (z_scores > 0) & (p_values <= SIGNIFICANCE)
        if not is_significant.any():
            return
        # Rounding lets the first of two slices with the same members win.
        best = np.where(is_significant, z_scores.round(6), 0).argmax()
        name, grouping, group = slices[best]
        members = np.zeros(len(chosen), bool)
        members[grouping.get_images(group)] = True
        yield {"field": name, "condition": grouping.conditions[group], "p_value": float(p_values[best])}, members
        parts = np.unique(2 * parts + members, return_inverse=True)[1]


def _average_by_stratum(values: np.ndarray, strata: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    means = np.bincount(strata, values) / np.maximum(np.bincount(strata, chosen), 1)
    return means[strata] * chosen


def _get_tail(z_scores: np.ndarray, skews: np.ndarray) -> np.ndarray:
    """Return the chance of such a z-score or more, under a gamma distribution with this skew.

    A normal distribution would make a few bad images in a small slice look far less likely than they are.
    """
    from scipy.special import gammaincc  # It is imported late, to spare every process that finds no slices.

    shapes = 4 / np.maximum(skews, 0.01) ** 2
    return gammaincc(shapes, shapes + np.maximum(z_scores, 0) * np.sqrt(shapes))
