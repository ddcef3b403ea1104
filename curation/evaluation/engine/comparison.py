"""Compares two results on the assets that both have scored."""

from collections import defaultdict
from collections.abc import Iterable, Set
from itertools import compress
from typing import Any

import numpy as np
from hotcoco import primitives

from curation.evaluation.engine.building import Image
from curation.evaluation.engine.counting import reaches
from curation.evaluation.engine.matching import HIT_IOU
from curation.evaluation.engine.result import Assets, Outcome, Result, to_json_number
from curation.evaluation.engine.scoring import Groups, score
from curation.formats.shapes import get_area
from scenebox import jsontext
from scenebox.errors import InvalidInput

_JACKKNIFE_GROUPS = 20
_CLASS_METRIC = {"semantic": "IoU", "classification": "F1"}
Key = tuple[str, str]
"""This is "metrics" and the name of a metric, or "per_class" and the name of a class."""
LabelKey = tuple[int, bytes]
"""This is the id of an asset, and that of one of its labels."""
_SHAPE_KEYS = {"instances": ("mask", "polygons"), "semantic": ("mask", "polygons"), "keypoints": ("keypoints",)}
"""These tasks score shapes of which a result has only the box."""


def compare(
    result: Result,
    baseline: Result,
    assets: Assets = None,
    confidence: float | None = None,
    seed: int = 0,
    reshaped: Set[LabelKey] = frozenset(),
) -> dict[str, Any]:
    """Return how `result` differs from `baseline`, with 95% intervals, and which objects make the difference.

    `fixed`, `broke`, `new_false_alarms` and `edited_labels` are rows of the result's outcomes. `gone_false_alarms` and
    `lost_labels` are the baseline's. Only these depend on `confidence`. `reshaped` comes from `find_reshaped_labels`.

    Raises:
        InvalidInput: The two have different tasks, or no asset in common.
    """
    if result.task != baseline.task:
        raise InvalidInput(f"An evaluation of {result.task} cannot be compared with one of {baseline.task}.")
    if not np.isin(result.asset_ids, baseline.asset_ids).any():
        raise InvalidInput("The two evaluations have no image in common. Evaluate both models on one set.")
    ids, baseline_ids = (each.asset_ids[each.select(assets)] for each in (result, baseline))
    common = np.intersect1d(ids, baseline_ids)
    return {
        "assets": len(common),
        "only_here": len(ids) - len(common),
        "only_baseline": len(baseline_ids) - len(common),
        **_compare_metrics(result, baseline, common, seed),
        **_compare_labels(result, baseline, common, confidence, reshaped),
        **_compare_false_alarms(result, baseline, common, confidence),
    }


def find_differing_objects(result: Result, baseline: Result, reshaped: Set[LabelKey]) -> np.ndarray:
    """Return a mask of the result's new false alarms and edited labels, as `compare` finds them."""
    common = np.intersect1d(result.asset_ids, baseline.asset_ids)
    differs = np.zeros(len(result.objects.image), bool)
    differs[_compare_labels(result, baseline, common, None, reshaped)["edited_labels"]] = True
    differs[_compare_false_alarms(result, baseline, common, None)["new_false_alarms"]] = True
    return differs


def find_reshaped_labels(task: str, images: Iterable[Image], others: Iterable[Image]) -> set[LabelKey]:
    """Return the labels that both sides have, but with other shapes of the kind that the task scores."""
    if task not in _SHAPE_KEYS:
        return set()
    ours, theirs = _hash_shapes(task, images), _hash_shapes(task, others)
    return {key for key, shape in ours.items() if theirs.get(key, shape) != shape}


def _hash_shapes(task: str, images: Iterable[Image]) -> dict[LabelKey, int]:
    hashes: dict[LabelKey, int] = {}
    for image in images:
        # In semantic masks, one label stands for all the shapes of its class.
        owner = "label" if task == "semantic" else "id"
        totals: defaultdict[str, int] = defaultdict(int)
        for label in image.labels or ():
            shape = [label.get(key) for key in _SHAPE_KEYS[task]]
            area = get_area(label) if task == "keypoints" and "keypoints" in label else None  # It scales the OKS.
            totals[label[owner]] += hash((jsontext.dumps(shape, sort_keys=True), area))
        hashes |= {(image.id, label["id"].encode()): totals[label[owner]] for label in image.labels or ()}
    return hashes


def _compare_metrics(result: Result, baseline: Result, ids: np.ndarray, seed: int) -> dict[str, dict[str, Any]]:
    """Estimate each difference's error by a jackknife, which leaves out one random group of images at a time.

    Both sides lose the same images, so what makes an image hard for both cancels out. A bootstrap would need hundreds
    of evaluations for what this does in twenty.
    """
    from scipy.special import stdtrit  # It is imported late, to spare every process that compares nothing.

    values, baseline_values = _measure(result, ids), _measure(baseline, ids)
    keys = list(values | baseline_values)

    def subtract(ours: dict[Key, float], theirs: dict[Key, float]) -> np.ndarray:
        return np.array([ours.get(key, np.nan) - theirs.get(key, np.nan) for key in keys])

    differences = subtract(values, baseline_values)
    margins = np.full(len(keys), np.nan)
    if (count := min(_JACKKNIFE_GROUPS, len(ids))) > 1:
        groups = np.random.default_rng(seed).permutation(len(ids)) % count
        samples = (ids[groups != group] for group in range(count))
        replicates = [subtract(_measure(result, sample), _measure(baseline, sample)) for sample in samples]
        margins = stdtrit(count - 1, 0.975) * np.sqrt((count - 1) * np.var(replicates, axis=0))
    tables: dict[str, dict[str, Any]] = {"metrics": {}, "per_class": {}}
    for key, difference, margin in zip(keys, differences, margins, strict=True):
        row = {
            "value": values.get(key, np.nan),
            "baseline": baseline_values.get(key, np.nan),
            "difference": difference,
            "low": np.maximum(difference - margin, -1),
            "high": np.minimum(difference + margin, 1),
        }
        tables[key[0]][key[1]] = {name: to_json_number(value) for name, value in row.items()}
    return tables


def _measure(result: Result, ids: np.ndarray) -> dict[Key, float]:
    scores = score(result, Groups.of(result.select(ids)))
    by_class = zip(scores.labels, scores.by_cell[_CLASS_METRIC.get(result.task, "AP")], strict=True)
    overall = {("metrics", name): values[0] for name, values in scores.by_group.items()}
    return overall | {("per_class", result.classes[label]): value for label, value in by_class}


def _compare_labels(
    result: Result, baseline: Result, ids: np.ndarray, confidence: float | None, reshaped: Set[LabelKey]
) -> dict[str, Any]:
    ours, theirs = _index_labels(result, ids), _index_labels(baseline, ids)
    rows, baseline_rows = (
        np.array([(row, theirs[key]) for key, row in ours.items() if key in theirs], int).reshape(-1, 2).T
    )
    is_found = reaches(result.objects.confidence[rows], confidence)
    was_found = reaches(baseline.objects.confidence[baseline_rows], confidence)
    names = np.array(result.classes, object)[result.objects.label[rows]]
    is_changed = names != np.array(baseline.classes, object)[baseline.objects.label[baseline_rows]]
    is_changed |= (result.objects.box[rows] != baseline.objects.box[baseline_rows]).any(axis=1)
    is_changed |= (result.objects.ignored[rows] != baseline.objects.ignored[baseline_rows]).any(axis=1)  # By size.
    others = [row for key, row in ours.items() if key not in theirs or key in reshaped]
    edited = np.union1d(rows[is_changed], np.array(others, int))
    lost = np.array([row for key, row in theirs.items() if key not in ours], int)
    return {
        "changed_labels": len(edited) + len(lost),
        "edited_labels": edited,
        "lost_labels": lost,
        "fixed": rows[is_found & ~was_found],
        "broke": rows[was_found & ~is_found],
    }


def _index_labels(result: Result, ids: np.ndarray) -> dict[LabelKey, int]:
    """Return the rows of the scored labels by their asset's id and their own."""
    objects = result.objects
    rows = np.flatnonzero(result.select_objects(ids) & result.is_scored_label)
    keys = zip(result.asset_ids[objects.image[rows]].tolist(), objects.annotation_id[rows].tolist(), strict=True)
    return dict(zip(keys, rows.tolist(), strict=True))


FalseAlarms = dict[tuple[int, str], list[int]]
"""This has the rows of false alarms by their asset's id and their class."""


def _group_false_alarms(result: Result, ids: np.ndarray, confidence: float | None) -> FalseAlarms:
    objects = result.objects
    is_false_alarm = (objects.outcome == Outcome.FP) & reaches(objects.confidence, confidence)
    rows = np.flatnonzero(result.select_objects(ids) & is_false_alarm)
    asset_ids, labels = result.asset_ids[objects.image[rows]].tolist(), objects.label[rows].tolist()
    groups = defaultdict(list)
    for row, asset_id, label in zip(rows.tolist(), asset_ids, labels, strict=True):
        groups[asset_id, result.classes[label]].append(row)
    return groups


def _compare_false_alarms(
    result: Result, baseline: Result, ids: np.ndarray, confidence: float | None
) -> dict[str, np.ndarray]:
    """Return the false alarms for which the other side has none of the same class in the same place."""
    ours, theirs = (_group_false_alarms(each, ids, confidence) for each in (result, baseline))
    new = [row for key in ours.keys() - theirs.keys() for row in ours[key]]
    gone = [row for key in theirs.keys() - ours.keys() for row in theirs[key]]
    # A class that is predicted for a whole image, or for its pixels, has no place of its own.
    if result.task not in ("semantic", "classification"):
        for key in ours.keys() & theirs.keys():
            boxes, baseline_boxes = result.objects.box[ours[key]], baseline.objects.box[theirs[key]]
            is_shared = primitives.bbox_iou(boxes, baseline_boxes, [False] * len(baseline_boxes)) >= HIT_IOU
            # A box without area overlaps nothing, not even itself.
            is_shared |= (boxes[:, None] == baseline_boxes).all(axis=2)
            new += compress(ours[key], ~is_shared.any(axis=1))
            gone += compress(theirs[key], ~is_shared.any(axis=0))
    return {"new_false_alarms": np.array(sorted(new), int), "gone_false_alarms": np.array(sorted(gone), int)}
