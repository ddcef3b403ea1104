"""Computes each task's metrics, for many groups of images at once.

The work is done on cells, each of which is one class in one group. Only the cells that hold something exist, so a
thousand groups cost little more than one that has all their images.
"""

from typing import Any, NamedTuple

import numpy as np

from curation.evaluation.engine.result import (
    ALL_THRESHOLDS,
    IOU_THRESHOLDS,
    NONE,
    Assets,
    Outcome,
    Result,
    divide,
    get_sizes,
    to_json_number,
)
from scenebox.geometry import expand_ranges

Metrics = dict[str, float | None]
RECALL_THRESHOLDS = np.linspace(0, 1, 101)
_DETECTION_METRICS = ("AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl")
_KEYPOINT_METRICS = ("AP", "AP50", "AP75", "APm", "APl", "AR", "AR50", "AR75", "ARm", "ARl")
_CLASS_METRICS = {
    "detection": _DETECTION_METRICS,
    "instances": _DETECTION_METRICS,
    "keypoints": _KEYPOINT_METRICS,
    "semantic": ("IoU", "accuracy"),
    "classification": ("precision", "recall", "F1"),
}


class Groups(NamedTuple):
    """Says which images are in which group, as pairs. An image may be in several groups, but once in each."""

    images: np.ndarray
    groups: np.ndarray
    total: int

    @classmethod
    def of(cls, chosen: np.ndarray) -> "Groups":
        """Return the one group of the images for which `chosen` is true."""
        images = np.flatnonzero(chosen)
        return cls(images, np.zeros(len(images), np.int64), 1)

    def expand(self, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the members' rows in a table where each image's rows begin at `starts`, and the group of each."""
        members, rows = expand_ranges(starts[self.images], starts[self.images + 1])
        return rows, self.groups[members].astype(np.int64)


class Scores(NamedTuple):
    """Holds metrics as arrays, with NaN where they are undefined."""

    groups: np.ndarray
    """This gives the group of each cell, and `labels` its class."""
    labels: np.ndarray
    by_cell: dict[str, np.ndarray]
    by_group: dict[str, np.ndarray]

    def get_metrics(self, group: int) -> Metrics:
        return _take_metrics(self.by_group, group)


def list_metrics(result: Result) -> list[str]:
    """Return the names of the task's metrics, including those that only classes have."""
    return list(dict.fromkeys([*metrics(result, []), *_CLASS_METRICS[result.task]]))


def metrics(result: Result, assets: Assets = None) -> Metrics:
    """Return the metrics that an evaluation of these assets alone would have."""
    return score(result, Groups.of(result.select(assets))).get_metrics(0)


def per_class(result: Result, assets: Assets = None) -> dict[str, dict[str, Any]]:
    """Return the metrics and counts of each class that has a scored label or prediction on these assets."""
    return summarize(result, assets)["per_class"]


def summarize(result: Result, assets: Assets = None) -> dict[str, Any]:
    """Return the number of these assets that were scored, their `metrics` and their `per_class`."""
    chosen = result.select(assets)
    scores = score(result, Groups.of(chosen))
    objects = result.objects
    is_counted = chosen[objects.image] & (result.is_scored_prediction | (objects.outcome == Outcome.FN))
    tallies = np.bincount(
        objects.label[is_counted] * 3 + objects.outcome[is_counted], minlength=3 * len(result.classes)
    ).reshape(-1, 3)
    cells = {label: cell for cell, label in enumerate(scores.labels.tolist())}
    undefined = dict.fromkeys(_CLASS_METRICS[result.task])
    classes = {}
    for label, (tp, fp, fn) in enumerate(tallies.tolist()):
        if tp or fp or fn:
            values = _take_metrics(scores.by_cell, cells[label]) if label in cells else undefined
            classes[result.classes[label]] = values | {"labels": tp + fn, "tp": tp, "fp": fp, "fn": fn}
    return {"assets": int(chosen.sum()), "metrics": scores.get_metrics(0), "per_class": classes}


def score(result: Result, groups: Groups) -> Scores:
    if result.task == "semantic":
        return _score_pixels(result, groups)
    if result.task == "classification":
        return _score_classes(result, groups)
    return _score_objects(result, groups)


def _take_metrics(columns: dict[str, np.ndarray], index: int) -> Metrics:
    return {name: to_json_number(values[index]) for name, values in columns.items()}


def _average(values: np.ndarray, groups: np.ndarray, total: int) -> np.ndarray:
    """Return each group's mean over its cells that have a value."""
    is_defined = ~np.isnan(values)
    return divide(np.bincount(groups[is_defined], values[is_defined], total), np.bincount(groups, is_defined, total))


def _score_objects(result: Result, groups: Groups) -> Scores:
    objects, class_count = result.objects, len(result.classes)
    rows, owners = groups.expand(result.starts)
    is_label = result.is_scored_label[rows]
    labels = rows[is_label]
    cells, label_cells = np.unique(owners[is_label] * class_count + objects.label[labels], return_inverse=True)

    places = result.places[rows]
    ranked_count = max(len(result.ranking), 1)
    owners, places = np.divmod(np.sort((owners * ranked_count + places)[places != NONE]), ranked_count)
    predictions = result.ranking[places]
    keys = owners * class_count + objects.label[predictions]
    prediction_cells = cells.searchsorted(keys)
    has_labels = np.append(cells, NONE)[prediction_cells] == keys
    predictions, prediction_cells = predictions[has_labels], prediction_cells[has_labels]

    found: dict[str, np.ndarray] = {}
    all_hits, all_ignored = objects.hits[predictions].T, objects.ignored[predictions].T
    for column, size in enumerate(get_sizes(result.task)):
        label_counts = np.bincount(label_cells[objects.ignored[labels, column] == 0], minlength=len(cells))
        counted = np.flatnonzero(all_ignored[column] != ALL_THRESHOLDS)
        hits, counted_cells = all_hits[column][counted], prediction_cells[counted]
        precisions, recalls = _accumulate(counted_cells, hits, all_ignored[column][counted], label_counts)
        found |= {f"AP{size}": precisions.mean(axis=1), f"AR{size}": recalls.mean(axis=1)}
        if not size:
            found |= {"AP50": precisions[:, 0], "AP75": precisions[:, 5], "AR50": recalls[:, 0], "AR75": recalls[:, 5]}
            shares, ranks = np.bitwise_count(hits), objects.rank[predictions[counted]]
            for limit in (1, 10, 100):
                totals = np.bincount(counted_cells, shares * (ranks < limit), len(cells))
                found[f"AR{limit}"] = divide(totals, label_counts * len(IOU_THRESHOLDS))
    by_cell = {name: found[name] for name in _CLASS_METRICS[result.task]}
    cell_groups, cell_labels = np.divmod(cells, class_count)
    by_group = {name: _average(values, cell_groups, groups.total) for name, values in by_cell.items()}
    return Scores(cell_groups, cell_labels, by_cell, by_group)


def _accumulate(
    cells: np.ndarray, hits: np.ndarray, ignored: np.ndarray, label_counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's average precision and recall at each IoU threshold."""
    precisions, recalls = np.empty((2, len(label_counts), len(IOU_THRESHOLDS)))
    for bit in range(len(IOU_THRESHOLDS)):
        curve = interpolate_precision(cells, hits & (1 << bit) != 0, ignored & (1 << bit) == 0, label_counts)
        precisions[:, bit] = np.bincount(curve.cells, curve.precisions * (curve.stops - curve.starts), len(recalls))
        recalls[:, bit] = np.bincount(curve.cells, minlength=len(recalls))
    labels = label_counts[:, None]
    return divide(precisions, (labels > 0) * len(RECALL_THRESHOLDS)), divide(recalls, labels)


class PrecisionSteps(NamedTuple):
    """For each hit, this has its cell, and the precision that holds for a range of the `RECALL_THRESHOLDS`."""

    cells: np.ndarray
    precisions: np.ndarray
    starts: np.ndarray
    stops: np.ndarray


def interpolate_precision(
    cells: np.ndarray, is_hit: np.ndarray, is_counted: np.ndarray, label_counts: np.ndarray
) -> PrecisionSteps:
    """Return the precision-recall curves of predictions that are sorted by cell and then by falling confidence."""
    hits = np.flatnonzero(is_hit)
    hit_cells = cells[hits]
    counted = np.zeros(len(cells) + 1, np.int32)
    np.cumsum(is_counted, out=counted[1:])
    cell_starts = cells.searchsorted(np.arange(len(label_counts)))
    found = np.arange(1, len(hits) + 1) - hits.searchsorted(cell_starts)[hit_cells]
    # Each hit takes the best precision of those from it to the end of its cell. Complex numbers compare by their real
    # part first, so that the running maximum starts anew in each cell.
    keyed = np.empty(len(hits), complex)
    keyed.real, keyed.imag = -hit_cells, found / (counted[hits + 1] - counted[cell_starts][hit_cells])
    precisions = np.maximum.accumulate(keyed[::-1])[::-1].imag
    stops = RECALL_THRESHOLDS.searchsorted(found / label_counts[hit_cells], "right")
    return PrecisionSteps(hit_cells, precisions, np.roll(stops, 1) * (found > 1), stops)


class _Tallies(NamedTuple):
    """For each cell, this counts what is labelled as its class, what is predicted as that, and what is both."""

    groups: np.ndarray
    labels: np.ndarray
    actual: np.ndarray
    predicted: np.ndarray
    right: np.ndarray

    @classmethod
    def add_up(
        cls, class_count: int, owners: np.ndarray, actual: np.ndarray, predicted: np.ndarray, weights: np.ndarray
    ) -> "_Tallies":
        sides = [(actual, actual != NONE), (predicted, predicted != NONE), (actual, actual == predicted)]
        keys = [(owners * class_count + labels)[chosen] for labels, chosen in sides]
        cells = np.unique(np.concatenate(keys))
        totals = (
            np.bincount(cells.searchsorted(each), weights[chosen], len(cells))
            for each, (_, chosen) in zip(keys, sides, strict=True)
        )
        return cls(*np.divmod(cells, class_count), *totals)

    def get_accuracy(self, total: int) -> np.ndarray:
        return divide(np.bincount(self.groups, self.right, total), np.bincount(self.groups, self.actual, total))


def _score_pixels(result: Result, groups: Groups) -> Scores:
    rows, owners = groups.expand(result.pixels[:, 0].searchsorted(np.arange(len(result.asset_ids) + 1)))
    cells = _Tallies.add_up(len(result.classes), owners, *result.pixels[rows, 1:].T)
    by_cell = {
        "IoU": divide(cells.right, cells.actual + cells.predicted - cells.right),
        "accuracy": divide(cells.right, cells.actual),
    }
    by_group = {
        "mIoU": _average(by_cell["IoU"], cells.groups, groups.total),
        "mean_accuracy": _average(by_cell["accuracy"], cells.groups, groups.total),
        "pixel_accuracy": cells.get_accuracy(groups.total),
    }
    return Scores(cells.groups, cells.labels, by_cell, by_group)


def _score_classes(result: Result, groups: Groups) -> Scores:
    objects = result.objects
    # Each image has exactly one scored label.
    rows = np.flatnonzero(result.is_scored_label)[groups.images]
    predicted = np.where(objects.other[rows] == NONE, NONE, objects.label[objects.other[rows]])
    owners = groups.groups.astype(np.int64)
    cells = _Tallies.add_up(len(result.classes), owners, objects.label[rows], predicted, np.ones(len(rows)))
    by_cell = {
        "precision": divide(cells.right, cells.predicted),
        "recall": divide(cells.right, cells.actual),
        "F1": divide(2 * cells.right, cells.actual + cells.predicted),
    }
    # Of a model that names only its best class, the top five are not known.
    is_in_top5 = objects.rank[rows] < 5 if result.has_runners_up else np.full(len(rows), np.nan)
    by_group = {
        "accuracy": cells.get_accuracy(groups.total),
        "top5_accuracy": _average(is_in_top5.astype(float), owners, groups.total),
        "balanced_accuracy": _average(by_cell["recall"], cells.groups, groups.total),
        # As in scikit-learn's macro averages, a class's undefined precision or recall counts as 0.
        **{name: _average(np.nan_to_num(values), cells.groups, groups.total) for name, values in by_cell.items()},
    }
    return Scores(cells.groups, cells.labels, by_cell, by_group)
