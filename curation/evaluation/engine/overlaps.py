"""Measures how much each prediction on one image overlaps each label, in the way of each task.

A `measure` method returns a matrix with a row for each prediction and a column for each label. It also sets each item's
area, and the reason of those that the task cannot score.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from hotcoco import mask as coco_masks
from hotcoco import primitives

from curation.evaluation.engine.result import NONE, Reason
from curation.formats.images import MAX_PIXELS
from curation.formats.shapes import bounding_box, get_area, parse_mask
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation, Size, expand_ranges, is_crowd

COCO_SIGMAS = np.array([26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89]) / 1000
DEFAULT_SIGMA = 0.067
"""This is the mean of COCO's sigmas. It serves for each point of any other skeleton."""
NOT_RANKED = 2**30
NO_BOX = [0.0] * 4
_MAX_OUTLINE_PIXELS = 2_000_000
"""Filling a polygon takes memory in proportion to its outline, also where that lies outside the image."""


@dataclass(slots=True)
class Item:
    """An annotation on its way into the result."""

    annotation: Annotation
    label: int
    confidence: float = math.nan
    reason: int = NONE
    area: float = 0.0
    is_crowd: bool = False
    rank: int = 0


class Scene(NamedTuple):
    labels: list[Item]
    predictions: list[Item]
    size: Size | None


class Measurer:
    """Measures the images of one evaluation, one after the other."""

    needs = ""
    """This names what an annotation must have, for messages."""
    shape_keys: tuple[str, ...] = ()
    """These are the keys of an annotation, besides its box, that a suggested label takes from a prediction."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        """This counts what the notes tell, by their kinds."""
        self.pixels = np.empty((0, 3), np.int64)
        """For the latest image, each row has a labelled class, a predicted class and their number of pixels."""

    def measure(self, scene: Scene) -> np.ndarray:
        raise NotImplementedError


class Boxes(Measurer):
    needs = "box"

    def measure(self, scene: Scene) -> np.ndarray:
        label_boxes, predicted_boxes = self._get_boxes(scene.labels), self._get_boxes(scene.predictions)
        _describe_labels(scene.labels)
        for item, box in zip(scene.predictions, predicted_boxes, strict=True):
            item.area = box[2] * box[3]
        return primitives.bbox_iou(predicted_boxes, label_boxes, [item.is_crowd for item in scene.labels])

    @staticmethod
    def _get_boxes(items: list[Item]) -> list[list[float]]:
        for item in items:
            if "bbox" not in item.annotation:
                item.reason = Reason.UNUSABLE
        return [item.annotation.get("bbox", NO_BOX) for item in items]


class Masks(Measurer):
    needs = "polygon, or mask of the image's size"
    shape_keys = ("mask", "polygons")

    def measure(self, scene: Scene) -> np.ndarray:
        label_masks, predicted_masks = _get_masks(scene)
        _describe_labels(scene.labels)
        for item, mask in zip(scene.predictions, predicted_masks, strict=True):
            item.area = coco_masks.area(mask)
        return primitives.mask_iou(predicted_masks, label_masks, [item.is_crowd for item in scene.labels])


class Keypoints(Measurer):
    """Measures COCO's object keypoint similarity, which then takes the place of the IoU."""

    needs = "keypoints"
    shape_keys = ("keypoints",)

    def __init__(self, sigmas: Sequence[float] | None) -> None:
        super().__init__()
        if sigmas is not None and not (len(sigmas) and all(1e-6 <= sigma <= 1e6 for sigma in sigmas)):
            raise InvalidInput("sigmas must be a positive number for each keypoint, such as 0.05.")
        self._sigmas = COCO_SIGMAS if sigmas is None else np.array(sigmas, float)
        self._has_own_sigmas = sigmas is not None

    def measure(self, scene: Scene) -> np.ndarray:
        for item in scene.labels + scene.predictions:
            if "keypoints" not in item.annotation:
                item.reason = Reason.UNUSABLE
        _describe_labels(scene.labels)
        rows_by_length: dict[int, list[int]] = {}
        for row, item in enumerate(scene.predictions):
            if item.reason != Reason.UNUSABLE:
                item.area = self._get_predicted_area(item.annotation)
                rows_by_length.setdefault(len(item.annotation["keypoints"]), []).append(row)
        points_by_length = {
            length: np.array([scene.predictions[row].annotation["keypoints"] for row in rows], float)
            for length, rows in rows_by_length.items()
        }
        similarities = np.zeros((len(scene.predictions), len(scene.labels)))
        lengths_by_class: dict[int, set[int]] = {}
        for column, item in enumerate(scene.labels):
            if item.reason == Reason.UNUSABLE:
                continue
            length = len(item.annotation["keypoints"])
            lengths_by_class.setdefault(item.label, set()).add(length)
            sigmas = self._get_sigmas(length)
            if item.reason == NONE and not any(point[2] > 0 for point in item.annotation["keypoints"]):
                item.reason = Reason.NO_KEYPOINTS
            if length in rows_by_length:
                similarities[rows_by_length[length], column] = self._compare(points_by_length[length], item, sigmas)
        self.counts["other_skeleton"] += sum(
            length not in lengths_by_class.get(scene.predictions[row].label, (length,))
            for length, rows in rows_by_length.items()
            for row in rows
        )
        return similarities

    def _get_sigmas(self, length: int) -> np.ndarray:
        if length == len(self._sigmas):
            return self._sigmas
        if self._has_own_sigmas:
            raise InvalidInput(f"There are {len(self._sigmas)} sigmas, but a label has {length} keypoints.")
        self.counts["default_sigmas"] += 1
        return np.full(length, DEFAULT_SIGMA)

    @staticmethod
    def _get_predicted_area(annotation: Annotation) -> float:
        """Return the area of the box that the model gave, or else of that around all its points, as COCO does."""
        box, points = annotation["bbox"], annotation["keypoints"]
        if box == bounding_box([point for point in points if point[2] > 0]):
            box = bounding_box(points)
        return box[2] * box[3]

    @staticmethod
    def _compare(predicted: np.ndarray, label: Item, sigmas: np.ndarray) -> np.ndarray:
        points = np.array(label.annotation["keypoints"], float)
        counted = points[:, 2] > 0
        if counted.any():
            offsets = predicted[..., :2] - points[:, :2]
        else:
            # Without labelled points, COCO takes the distance from a box three times as wide and high as the label's.
            corner, sides = np.reshape(label.annotation["bbox"], (2, 2))
            offsets = np.maximum(0, corner - sides - predicted[..., :2])
            offsets += np.maximum(0, predicted[..., :2] - (corner + 2 * sides))
            counted = ~counted
        exponents = (offsets**2).sum(axis=2) / (2 * sigmas) ** 2 / (max(label.area, 0) + np.spacing(1)) / 2
        return np.exp(-exponents[:, counted]).mean(axis=1)


class Regions(Measurer):
    """Measures semantic masks. The first annotation of a class on each side stands for all the pixels of that class."""

    needs = Masks.needs
    shape_keys = Masks.shape_keys

    def __init__(self, ignore_unlabelled: bool) -> None:
        super().__init__()
        self._ignore_unlabelled = ignore_unlabelled

    def measure(self, scene: Scene) -> np.ndarray:
        self.pixels = self._count_pixels(scene)
        actual, predicted, counts = self.pixels.T
        columns, label_areas = self._choose_first(scene.labels, actual, counts)
        rows, predicted_areas = self._choose_first(scene.predictions, predicted, counts)
        ious = np.zeros((len(scene.predictions), len(scene.labels)))
        for label, prediction, count in self.pixels.tolist():
            if NONE not in (label, prediction):
                union = label_areas[label] + predicted_areas[prediction] - count
                ious[rows[prediction], columns[label]] = count / union
        return ious

    def _count_pixels(self, scene: Scene) -> np.ndarray:
        """Count on the stretches between the ends of all runs, so that no mask is expanded into pixels."""
        label_ends, predicted_ends = ([_get_run_ends(mask) for mask in masks] for masks in _get_masks(scene))
        edges = np.unique(np.concatenate([[0], *label_ends, *predicted_ends]))
        actual = self._paint(scene.labels, label_ends, edges)
        predicted = self._paint(scene.predictions, predicted_ends, edges)
        counted = (actual != NONE) | ((predicted != NONE) & (not self._ignore_unlabelled))
        base = predicted.max(initial=0) + 2
        cells, cell_of = np.unique(((actual + 1) * base + predicted + 1)[counted], return_inverse=True)
        counts = np.bincount(cell_of, np.diff(edges)[counted]).astype(np.int64)
        return np.column_stack([cells // base - 1, cells % base - 1, counts])

    @staticmethod
    def _paint(items: list[Item], run_ends: list[np.ndarray], edges: np.ndarray) -> np.ndarray:
        """Return the class of each stretch. Where shapes overlap the smaller wins, as in the loader's targets."""
        shapes = [
            (item.label, ends[0::2][: len(ends) // 2], ends[1::2])
            for item, ends in zip(items, run_ends, strict=True)
            if item.reason == NONE
        ]
        classes = np.full(len(edges) - 1, NONE)
        for label, starts, stops in sorted(shapes, key=lambda shape: (shape[1] - shape[2]).sum()):
            classes[expand_ranges(edges.searchsorted(starts), edges.searchsorted(stops))[1]] = label
        return classes

    @staticmethod
    def _choose_first(items: list[Item], classes: np.ndarray, counts: np.ndarray) -> tuple[dict[int, int], Counter]:
        """Return the index of the item that stands for each class, and each class's number of pixels."""
        areas: Counter[int] = Counter()
        for label, count in zip(classes.tolist(), counts.tolist(), strict=True):
            areas[label] += count
        first: dict[int, int] = {}
        for index, item in enumerate(items):
            if item.reason == NONE and not areas[item.label]:
                item.reason = Reason.NO_PIXELS
            elif item.reason == NONE and first.setdefault(item.label, index) != index:
                item.reason = Reason.MERGED
        return first, areas


class Classes(Measurer):
    """Pairs an image's class with its most confident prediction. The image must have exactly one class."""

    needs = "class for the whole image"

    def measure(self, scene: Scene) -> np.ndarray:
        for item in scene.labels + scene.predictions:
            if item.annotation["type"] != "classification":
                item.reason = Reason.UNUSABLE
        label, *repeated = (item for item in scene.labels if item.reason == NONE)
        guesses = sorted((item for item in scene.predictions if item.reason == NONE), key=lambda item: -item.confidence)
        for item in repeated:
            item.reason = Reason.MERGED
        for item in guesses[1:]:
            item.reason = Reason.NOT_TOP
        guessed_classes = list(dict.fromkeys(item.label for item in guesses))
        label.rank = guessed_classes.index(label.label) if label.label in guessed_classes else NOT_RANKED
        is_top = [item.reason == NONE for item in scene.predictions]
        return np.outer(is_top, [item is label for item in scene.labels]).astype(float)


def _describe_labels(labels: list[Item]) -> None:
    for item in labels:
        if item.reason == NONE:
            item.area = min(max(get_area(item.annotation), -1e300), 1e300)
            if is_crowd(item.annotation):
                item.is_crowd, item.reason = True, Reason.CROWD


def _get_masks(scene: Scene) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Return the run lengths of the labels and of the predictions. An item without a usable shape gets empty ones."""
    items = scene.labels + scene.predictions
    height, width = scene.size or _guess_size([item.annotation for item in items])
    masks = []
    for item in items:
        mask = _get_mask(item.annotation, height, width)
        if mask is None:
            item.reason = Reason.UNUSABLE
        masks.append(mask or {"size": [height, width], "counts": [height * width]})
    return masks[: len(scene.labels)], masks[len(scene.labels) :]


def _get_mask(annotation: Annotation, height: int, width: int) -> dict[str, Any] | None:
    if "mask" in annotation:
        return annotation["mask"] if annotation["mask"]["size"] == [height, width] else None
    outlines = [np.array(outline, float) for outline in annotation.get("polygons", ()) if len(outline) >= 3]
    # The steps start and end at the origin, which also bounds the coordinates.
    length = sum(np.abs(np.diff(outline, axis=0, prepend=0, append=0)).sum() for outline in outlines)
    if not outlines or length > _MAX_OUTLINE_PIXELS:
        return None
    return coco_masks.merge([coco_masks.fr_poly(outline.ravel().tolist(), height, width) for outline in outlines])


def _guess_size(annotations: list[Annotation]) -> Size:
    """Return the size of the first mask, or else one that holds all polygons, for an image that was never read."""
    for annotation in annotations:
        if "mask" in annotation:
            return tuple(annotation["mask"]["size"])
    outlines = [outline for annotation in annotations for outline in annotation.get("polygons", ())]
    farthest = max((max(point) for outline in outlines for point in outline), default=0)
    side = min(max(math.ceil(farthest), 0) + 1, math.isqrt(MAX_PIXELS))
    return side, side


def _get_run_ends(mask: dict[str, Any]) -> np.ndarray:
    counts = mask["counts"]
    if isinstance(counts, bytes):
        counts = parse_mask({"size": list(mask["size"]), "counts": counts.decode()})["counts"]
    return np.cumsum(counts, dtype=np.int64)
