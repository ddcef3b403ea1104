"""Says from which objects each metric is computed, and which objects each note counts."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from curation.evaluation.engine.building import Image
from curation.evaluation.engine.matching import count_within
from curation.evaluation.engine.notes import find_offered, find_unscored
from curation.evaluation.engine.overlaps import COCO_SIGMAS
from curation.evaluation.engine.result import ALL_THRESHOLDS, NONE, Assets, Outcome, Reason, Result, get_sizes
from scenebox.geometry import Annotation

_THRESHOLD_BITS = {"AP50": 1 << 0, "AP75": 1 << 5}
_OF_LABELS = ("recall", "balanced_accuracy", "mean_accuracy", "pixel_accuracy")


def find_metric_objects(result: Result, metric: str, assets: Assets = None) -> np.ndarray:
    """Return a mask of the objects behind one of the metrics of these assets, or of their classes.

    A recall has its labels, a precision its predictions, and any other metric has both.
    """
    chosen = result.select_objects(assets)
    if metric.startswith(("AP", "AR")):
        return _find_coco_objects(result, metric, chosen)
    if metric == "precision":
        return chosen & result.is_scored_prediction
    if metric in _OF_LABELS or (result.task, metric) == ("semantic", "accuracy"):
        return chosen & result.is_scored_label
    predictions = _find_top_five(result) if metric == "top5_accuracy" else result.is_scored_prediction
    return chosen & (result.is_scored_label | predictions)


def _find_coco_objects(result: Result, metric: str, chosen: np.ndarray) -> np.ndarray:
    objects, sizes = result.objects, get_sizes(result.task)
    ignored = objects.ignored[:, sizes.index(metric[2:]) if metric[2:] in sizes else 0]
    labels = chosen & result.is_scored_label & (ignored == 0)
    if metric.startswith("AR"):
        return labels
    # A class without labels has no AP, so its false alarms count for nothing.
    has_labels = np.bincount(objects.label[labels], minlength=len(result.classes)) > 0
    is_counted = ~ignored & _THRESHOLD_BITS.get(metric, ALL_THRESHOLDS) != 0
    return labels | (chosen & objects.is_prediction & is_counted & has_labels[objects.label])


def _find_top_five(result: Result) -> np.ndarray:
    """Return the best prediction of each of an image's five most confident classes."""
    objects = result.objects
    rows = np.flatnonzero(objects.is_prediction & np.isin(objects.reason, (NONE, Reason.NOT_TOP)))
    rows = rows[np.lexsort((-objects.confidence[rows], objects.image[rows]))]
    keys = objects.image[rows].astype(np.int64) * len(result.classes) + objects.label[rows]
    rows = rows[np.sort(np.unique(keys, return_index=True)[1])]
    return np.isin(np.arange(len(objects.image)), rows[count_within(objects.image[rows]) < 5])


def find_hits(result: Result, assets: Assets) -> dict[tuple[int, str], str]:
    """Return the id of each found label's prediction, by the ids of the asset and the label."""
    objects = result.objects
    rows = np.flatnonzero(result.select_objects(assets) & ~objects.is_prediction & (objects.outcome == Outcome.TP))
    labels, hits = (map(bytes.decode, objects.annotation_id[each].tolist()) for each in (rows, objects.other[rows]))
    return dict(zip(zip(result.asset_ids[objects.image[rows]].tolist(), labels, strict=True), hits, strict=True))


def list_notes_on_objects(result: Result) -> list[str]:
    """Return the kinds of the result's notes that count objects."""
    of_assets = {*result.left_out, "unlabelled_pixels"}
    return [note["kind"] for note in result.notes if note["kind"] not in of_assets]


def find_noted_objects(result: Result, kind: str, images: Iterable[Image]) -> np.ndarray:
    """Return a mask of the objects that one of those notes counts. `images` is read only if the result cannot tell."""
    objects = result.objects
    if kind in ("unknown_classes", "absent_classes"):
        [note] = (note for note in result.notes if note["kind"] == kind)
        return find_offered(objects) & np.isin(result.classes, list(note["classes"]))[objects.label]
    if kind not in _TESTS:
        return find_unscored(objects)[kind]
    found = np.zeros(len(objects.image), bool)
    for image in images:
        index = result.asset_ids.searchsorted(image.id)
        rows = slice(*result.starts[index : index + 2])
        found[rows] = list(_TESTS[kind](image, objects.label[rows].tolist()))
    return found if kind == "no_confidence" else found & (objects.reason != Reason.UNUSABLE)


def _lacks_confidence(image: Image, classes: list[int]) -> Iterator[bool]:
    yield from (False for _ in image.labels or ())
    yield from (each.get("confidence") is None for each in image.predictions or ())


def _lacks_sigmas(image: Image, classes: list[int]) -> Iterator[bool]:
    yield from (_count_keypoints(each) != len(COCO_SIGMAS) for each in image.labels or ())
    yield from (False for _ in image.predictions or ())


def _has_other_skeleton(image: Image, classes: list[int]) -> Iterator[bool]:
    labels, lengths = image.labels or [], defaultdict(set)
    for label, index in zip(labels, classes, strict=False):
        if "keypoints" in label:
            lengths[index].add(_count_keypoints(label))
        yield False
    for prediction, index in zip(image.predictions or (), classes[len(labels) :], strict=True):
        yield index in lengths and _count_keypoints(prediction) not in lengths[index]


def _count_keypoints(annotation: Annotation) -> int:
    return len(annotation.get("keypoints", ()))


_TESTS: dict[str, Callable[[Image, list[int]], Iterator[bool]]] = {
    "no_confidence": _lacks_confidence,
    "default_sigmas": _lacks_sigmas,
    "other_skeleton": _has_other_skeleton,
}
"""Each takes an image and the classes of its rows, and says of each row whether the note counts it."""
