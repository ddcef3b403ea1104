"""Builds a result from images. Shapes are measured as each image arrives, and only numbers are kept of them."""

import zlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from curation.evaluation.engine import overlaps
from curation.evaluation.engine.label_quality import MIN_CONFIDENCE
from curation.evaluation.engine.matching import HIT_IOU, NEAR_IOU, Pairs, match
from curation.evaluation.engine.notes import LEFT_OUT, write_notes
from curation.evaluation.engine.overlaps import NO_BOX, Item, Measurer, Scene
from curation.evaluation.engine.result import ALL_THRESHOLDS, NONE, TASKS, Objects, Reason, Result, get_sizes
from scenebox import jsontext
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation

MAX_PAIRS = 25_000_000
"""This is the most that the labels of one image times its predictions may come to."""
_COLUMN_TYPES = {"label": "i", "confidence": "d", "reason": "b", "area": "d", "is_crowd": "b", "rank": "i"}


class Image(NamedTuple):
    """An asset's annotations in their stored form. A side is None if its label source has not looked at the asset."""

    id: int
    labels: list[Annotation] | None
    predictions: list[Annotation] | None
    width: int | None = None
    height: int | None = None


def evaluate(
    images: Iterable[Image],
    task: str = "detection",
    *,
    class_map: Mapping[str, str | None] | None = None,
    classes: Iterable[str] = (),
    sigmas: Sequence[float] | None = None,
    ignore_unlabelled: bool = False,
) -> Result:
    """Match the predictions to the labels. The result's notes tell of everything that was not scored as usual.

    Args:
        images: They are read once, and their order makes no difference.
        task: One of `TASKS`.
        class_map: The labels' name for each predicted class that has another, or None to leave that class out.
        classes: Classes that the labels cover even where these images have none. Other classes without labels are
            unknown, and their predictions are ignored.
        sigmas: For keypoints, the tolerance of each point.
        ignore_unlabelled: For semantic masks, whether pixels without a label are left out. Otherwise they are
            background, on which any predicted class is wrong.

    Raises:
        InvalidInput: There is nothing that this task can score.
    """
    measurers = {
        "detection": overlaps.Boxes(),
        "instances": overlaps.Masks(),
        "keypoints": overlaps.Keypoints(sigmas),
        "semantic": overlaps.Regions(ignore_unlabelled),
        "classification": overlaps.Classes(),
    }
    if task not in measurers:
        raise InvalidInput(f"The task {task!r} is not one of {', '.join(TASKS)}.")
    builder = _Builder(task, measurers[task], class_map or {}, set(classes))
    for image in images:
        builder.add(image)
    return builder.build()


class _Builder:
    """Collects columns in the order in which images and classes arrive, and sorts both at the end."""

    def __init__(self, task: str, measurer: Measurer, class_map: Mapping[str, str | None], known: set[str]) -> None:
        self._task, self._measurer, self._class_map, self._known = task, measurer, class_map, known
        self._class_indexes: defaultdict[str, int] = defaultdict(lambda: len(self._class_indexes))
        self._counts: Counter[str] = Counter()
        self._left_out = {kind: array("q") for kind in LEFT_OUT}
        self._images = array("q")
        """This has the id of each image, its number of labels and its number of predictions."""
        self._columns: dict[str, array[Any]] = {name: array(code) for name, code in _COLUMN_TYPES.items()}
        self._annotation_ids: list[bytes] = []
        self._boxes = array("d")
        self._pairs: dict[str, array[Any]] = {"prediction": array("q"), "label": array("q"), "iou": array("d")}
        self._pixels = array("q")
        self._shape_spans = array("q")
        self._shapes = bytearray()

    def add(self, image: Image) -> None:
        if kind := self._find_reason_to_leave_out(image):
            self._left_out[kind].append(image.id)
            self._known.update(annotation["label"] for annotation in image.labels or ())
            return
        labels = [Item(annotation, self._class_indexes[annotation["label"]]) for annotation in image.labels or ()]
        predictions = [self._read_prediction(annotation) for annotation in image.predictions or ()]
        if len(labels) * len(predictions) > MAX_PAIRS:
            raise InvalidInput(
                f"The asset {image.id} has {len(labels):,} labels and {len(predictions):,} predictions, which are more "
                f"than {MAX_PAIRS:,} pairs. Leave it out of the set, or keep only its most confident predictions."
            )
        size = (image.height, image.width) if image.height and image.width else None
        ious = self._measurer.measure(Scene(labels, predictions, size))
        self._keep_overlaps(ious.reshape(len(predictions), len(labels)), predictions)
        for cell in self._measurer.pixels.tolist():
            self._pixels.extend([image.id, *cell])
        self._images.extend([image.id, len(labels), len(predictions)])
        items = labels + predictions
        for name, column in self._columns.items():
            column.extend([getattr(item, name) for item in items])
        self._annotation_ids += [item.annotation["id"].encode() for item in items]
        self._boxes.extend([value for item in items for value in item.annotation.get("bbox", NO_BOX)])

    def _find_reason_to_leave_out(self, image: Image) -> str | None:
        if image.labels is None:
            return "unlabelled_images"
        if self._task == "classification":
            classes = {each["label"] for each in image.labels if each["type"] == "classification"}
            if len(classes) != 1:
                return "several_labels" if classes else "unlabelled_images"
        return "unseen_images" if image.predictions is None else None

    def _read_prediction(self, annotation: Annotation) -> Item:
        name = self._class_map.get(annotation["label"], annotation["label"])
        confidence = annotation.get("confidence")
        if confidence is None:
            self._counts["no_confidence"] += 1
            confidence = 1.0
        if name is None:
            return Item(annotation, self._class_indexes[annotation["label"]], confidence, Reason.DROPPED_CLASS)
        return Item(annotation, self._class_indexes[name], confidence)

    def _keep_overlaps(self, ious: np.ndarray, predictions: list[Item]) -> None:
        """Keep the pairs that overlap, and the outlines of the predictions that may be suggested as labels."""
        first_label = len(self._annotation_ids)
        first_prediction = first_label + ious.shape[1]
        rows, columns = np.nonzero(ious >= NEAR_IOU)
        for name, values in zip(
            self._pairs, (rows + first_prediction, columns + first_label, ious[rows, columns]), strict=True
        ):
            self._pairs[name].frombytes(values.tobytes())
        if not self._measurer.shape_keys:
            return
        for row in np.flatnonzero(ious.max(axis=1, initial=0) < HIT_IOU).tolist():
            item = predictions[row]
            if item.reason == NONE and item.confidence >= MIN_CONFIDENCE:
                shape = {key: item.annotation[key] for key in self._measurer.shape_keys if key in item.annotation}
                start = len(self._shapes)
                self._shapes += zlib.compress(jsontext.dumps(shape), 1)
                self._shape_spans.extend([first_prediction + row, start, len(self._shapes)])

    def build(self) -> Result:
        left_out = {kind: np.sort(np.asarray(ids)) for kind, ids in self._left_out.items()}
        if not self._images:
            reasons = " ".join(LEFT_OUT[kind].format(count=len(ids)) for kind, ids in left_out.items() if len(ids))
            if self._task == "classification" and len(left_out["unlabelled_images"]):
                reasons += " This task takes only labels without a shape. For boxes or masks, choose another task."
            raise InvalidInput(f"No image has both labels and predictions for {self._task}. {reasons}".strip())
        ids, label_counts, prediction_counts = np.reshape(self._images, (-1, 3)).T
        asset_ids, images = np.unique(ids, return_inverse=True)
        if len(asset_ids) < len(ids):
            raise InvalidInput(f"The asset {asset_ids[np.bincount(images).argmax()]} is given twice.")
        images = images.repeat(label_counts + prediction_counts)
        order = np.argsort(images, kind="stable")
        new_rows = np.argsort(order)
        classes = sorted(self._class_indexes)
        # The last entry keeps NONE as it is.
        new_labels = np.append(np.argsort([self._class_indexes[name] for name in classes]), NONE).astype(np.int32)

        side_counts = np.column_stack([label_counts, prediction_counts]).ravel()
        columns = {name: np.asarray(column)[order] for name, column in self._columns.items()}
        objects = _make_objects(
            len(get_sizes(self._task)),
            image=images[order].astype(np.int32),
            position=(np.arange(len(order)) - (side_counts.cumsum() - side_counts).repeat(side_counts))[order],
            annotation_id=np.array(self._annotation_ids, "S")[order],
            is_prediction=np.tile([False, True], len(ids)).repeat(side_counts)[order],
            label=new_labels[columns["label"]],
            box=np.reshape(self._boxes, (-1, 4))[order],
            **{name: columns[name] for name in ("confidence", "rank", "reason")},
        )
        self._check_usable(objects)
        is_known = self._ignore_unknown_classes(objects, classes)
        predictions, labels, ious = map(np.asarray, self._pairs.values())
        pairs = Pairs(new_rows[predictions], new_rows[labels], ious)
        match(self._task, objects, pairs, columns["area"], columns["is_crowd"].astype(bool))

        ranking = np.flatnonzero(objects.is_prediction & (objects.ignored != ALL_THRESHOLDS).any(axis=1))
        ranking = ranking[np.lexsort((-objects.confidence[ranking], objects.label[ranking]))].astype(np.int32)
        counts = self._counts + self._measurer.counts + Counter({kind: len(ids) for kind, ids in left_out.items()})
        pixels = self._sort_pixels(asset_ids, new_labels, is_known)
        counts["unlabelled_pixels"] = len(np.unique(pixels[pixels[:, 1] == NONE, 0]))
        notes = write_notes(self._task, self._measurer.needs, objects, classes, is_known, counts)
        spans = np.reshape(self._shape_spans, (-1, 3))
        spans = np.column_stack([new_rows[spans[:, 0]], spans[:, 1:]])
        shapes = np.frombuffer(self._shapes, np.uint8)
        return Result(self._task, classes, notes, left_out, asset_ids, objects, ranking, pixels, spans, shapes)

    def _check_usable(self, objects: Objects) -> None:
        """Refuse a side of which the task can use nothing, since the scores would say nothing about the model."""
        if objects.is_prediction.all():
            raise InvalidInput("The images that the model has seen have no labels, so there is nothing to find.")
        for name, side in (("labels", ~objects.is_prediction), ("predictions", objects.is_prediction)):
            if side.any() and (objects.reason[side] == Reason.UNUSABLE).all():
                raise InvalidInput(
                    f"The task {self._task} cannot use the {name}: they have no {self._measurer.needs}. "
                    "Choose another task or label source."
                )

    def _ignore_unknown_classes(self, objects: Objects, classes: list[str]) -> np.ndarray:
        """Return whether the labels cover each class. A classifier that names another class is simply wrong."""
        is_known = np.array([name in self._known for name in classes])
        is_known[objects.label[~objects.is_prediction & (objects.reason != Reason.UNUSABLE)]] = True
        if self._task != "classification":
            objects.reason[~is_known[objects.label] & (objects.reason == NONE)] = Reason.UNKNOWN_CLASS
        return is_known

    def _sort_pixels(self, asset_ids: np.ndarray, new_labels: np.ndarray, is_known: np.ndarray) -> np.ndarray:
        ids, actual, predicted, counts = np.reshape(self._pixels, (-1, 4)).T
        actual, predicted = new_labels[actual], new_labels[predicted]
        predicted[~is_known[predicted]] = NONE
        pixels = np.column_stack([asset_ids.searchsorted(ids), actual, predicted, counts])
        pixels = pixels[(actual != NONE) | (predicted != NONE)]
        return pixels[np.lexsort(pixels.T[::-1])]


def _make_objects(size_count: int, **columns: np.ndarray) -> Objects:
    """Return objects with these columns, and with empty ones for what matching finds."""
    length = len(columns["image"])
    return Objects(
        **columns,
        **{name: np.zeros((length, size_count), np.uint16) for name in ("hits", "ignored")},
        **{name: np.full(length, NONE, np.int8) for name in ("outcome", "error")},
        **{name: np.full(length, np.nan) for name in ("iou", "rival_confidence", "near_confidence")},
        other=np.full(length, NONE, np.int32),
        overlap=np.zeros(length),
    )
