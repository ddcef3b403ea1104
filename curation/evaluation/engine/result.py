"""What an evaluation has found out about each object, and the file in which that is stored."""

import io
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from scenebox import jsontext
from scenebox.errors import IntegrityError

FORMAT_VERSION = 1
HEADLINE = {
    "detection": "AP",
    "instances": "AP",
    "keypoints": "AP",
    "semantic": "mIoU",
    "classification": "accuracy",
}
TASKS = tuple(HEADLINE)
OUTCOMES = ("tp", "fp", "fn", "ignored")
ERRORS = ("class", "place", "duplicate", "background", "missed")
NONE = -1
"""This stands for no row, class, error or reason in a column of integers."""

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
ALL_THRESHOLDS = 2 ** len(IOU_THRESHOLDS) - 1
SIZE_RANGES = {"": (0, 1e10), "s": (0, 32**2), "m": (32**2, 96**2), "l": (96**2, 1e10)}
"""These are COCO's ranges of area, by the suffix of their metrics. Each includes both of its ends."""

Assets = Sequence[int] | np.ndarray | None
"""These are the ids of some assets, or None for all. An id that was not scored is passed over."""


class Outcome(IntEnum):
    TP = 0
    FP = 1
    FN = 2
    IGNORED = 3


class Error(IntEnum):
    CLASS = 0
    PLACE = 1
    DUPLICATE = 2
    BACKGROUND = 3
    MISSED = 4


class Reason(IntEnum):
    """Why an object is ignored. The numbers are stored, as are those of outcomes and errors."""

    CROWD = 0
    NO_KEYPOINTS = 1
    UNUSABLE = 2
    UNKNOWN_CLASS = 3
    DROPPED_CLASS = 4
    OVER_LIMIT = 5
    NOT_TOP = 6
    MERGED = 7
    NO_PIXELS = 8
    SIZE = 9


@dataclass(frozen=True, eq=False)
class Objects:
    """Holds a row for each annotation, in the order of assets. An asset's labels come before its predictions."""

    image: np.ndarray
    """This is an index into the result's `asset_ids`."""
    position: np.ndarray
    annotation_id: np.ndarray
    is_prediction: np.ndarray
    label: np.ndarray
    """This is an index into the result's `classes`."""
    box: np.ndarray
    confidence: np.ndarray
    """A label has the confidence of its hit, so that one threshold cuts both sides."""
    rank: np.ndarray
    """This counts the predictions of the same asset and class that come first.

    For the label of a classification, it counts the classes that the model put before the right one.
    """
    hits: np.ndarray
    """For each size range, a bit says at which IoU thresholds a prediction is a true positive."""
    ignored: np.ndarray
    """For each size range, a bit says at which IoU thresholds the object does not count."""
    outcome: np.ndarray
    error: np.ndarray
    reason: np.ndarray
    other: np.ndarray
    """This is the row of the hit, or of the object on the other side that explains the error."""
    iou: np.ndarray
    overlap: np.ndarray
    """This is the greatest IoU with any object on the other side."""
    rival_confidence: np.ndarray
    """A label, and its hit, have the confidence of the best class error on that label.

    A class error has that of the best prediction with a better claim to its label. A confusion matrix can then put
    each label into one cell at any threshold.
    """
    near_confidence: np.ndarray
    """A label, and its hit, have the best confidence of that hit and of the class and place errors on the label."""


@dataclass(frozen=True, eq=False)
class Result:
    """One evaluation's matches. It never changes, so threads may share it."""

    task: str
    classes: list[str]
    notes: list[dict[str, Any]]
    """Each has the `kind`, `count` and `text` of something that was not scored in the ordinary way."""
    left_out: dict[str, np.ndarray]
    """These are the ids of the assets that were not scored, by the kind of their note."""
    asset_ids: np.ndarray
    objects: Objects
    ranking: np.ndarray
    """These are the rows of the predictions by class and falling confidence, with ties in the order of rows."""
    pixels: np.ndarray
    """For semantic masks, each row has an image, a labelled class, a predicted class and their number of pixels."""
    shape_spans: np.ndarray
    """For each prediction whose outline may be suggested, a row has its row and its start and stop in `shapes`."""
    shapes: np.ndarray

    @cached_property
    def starts(self) -> np.ndarray:
        """This gives the first row of each image's objects, and then the number of rows."""
        return np.searchsorted(self.objects.image, np.arange(len(self.asset_ids) + 1))

    @cached_property
    def is_scored_label(self) -> np.ndarray:
        return ~self.objects.is_prediction & (self.objects.outcome != Outcome.IGNORED)

    @cached_property
    def is_scored_prediction(self) -> np.ndarray:
        return self.objects.is_prediction & (self.objects.outcome != Outcome.IGNORED)

    @cached_property
    def places(self) -> np.ndarray:
        """This gives each row's place in `ranking`, or `NONE`."""
        places = np.full(len(self.objects.image), NONE)
        places[self.ranking] = np.arange(len(self.ranking))
        return places

    @cached_property
    def has_runners_up(self) -> bool:
        """This says whether a classifier has named more than its best class on any image."""
        return bool((self.objects.reason == Reason.NOT_TOP).any())

    def select(self, assets: Assets) -> np.ndarray:
        """Return for each scored asset whether it is among these."""
        if assets is None:
            return np.ones(len(self.asset_ids), bool)
        return np.isin(self.asset_ids, np.asarray(assets, np.int64))

    def select_objects(self, assets: Assets, label: str | None = None) -> np.ndarray:
        """Return for each object whether it is on these assets, and of this class if one is given."""
        chosen = self.select(assets)[self.objects.image]
        if label is None:
            return chosen
        return chosen & (self.objects.label == (self.classes.index(label) if label in self.classes else NONE))

    def get_class(self, index: int) -> str | None:
        return None if index == NONE else self.classes[index]

    def get_shape(self, row: int) -> dict[str, Any]:
        """Return a prediction's box, with its outline or keypoints if the task scores those."""
        shape = {"bbox": self.objects.box[row].tolist()}
        for _, start, stop in self.shape_spans[self.shape_spans[:, 0] == row]:
            shape |= jsontext.loads(zlib.decompress(self.shapes[start:stop].tobytes()))
        return shape

    def to_bytes(self) -> bytes:
        """Return a NumPy `.npz` file. Equal results give equal bytes."""
        header = {"version": FORMAT_VERSION, "task": self.task, "classes": self.classes, "notes": self.notes}
        arrays: dict[str, Any] = {"header": np.frombuffer(jsontext.dumps(header), np.uint8), **self._get_arrays()}
        file = io.BytesIO()
        np.savez(file, **arrays)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Result":
        """Read what `to_bytes` wrote. Raise `IntegrityError` if it is damaged, or of an unknown version."""
        try:
            with np.lib.npyio.NpzFile(io.BytesIO(data), allow_pickle=False) as file:
                header = jsontext.loads(file["header"].tobytes())
                if header["version"] != FORMAT_VERSION:
                    raise IntegrityError(
                        f"The evaluation's results have the format {header['version']}, which this release of "
                        "SceneBox cannot read. Upgrade it."
                    )
                groups: dict[str, dict[str, Any]] = {"": {}, "objects": {}, "left_out": {}}
                for name in set(file) - {"header"}:
                    group, _, key = name.rpartition(".")
                    groups[group][key] = file[name]
            objects = Objects(**groups["objects"])
            return cls(
                header["task"], header["classes"], header["notes"], groups["left_out"], objects=objects, **groups[""]
            )
        except (zipfile.BadZipFile, EOFError, KeyError, NotImplementedError, TypeError, ValueError) as error:
            raise IntegrityError(f"The evaluation's results are damaged ({error}). Evaluate again.") from error

    def _get_arrays(self) -> dict[str, np.ndarray]:
        names = ("asset_ids", "ranking", "pixels", "shape_spans", "shapes")
        return (
            {name: getattr(self, name) for name in names}
            | {f"objects.{name}": column for name, column in vars(self.objects).items()}
            | {f"left_out.{kind}": ids for kind, ids in sorted(self.left_out.items())}
        )


def outcomes(result: Result) -> dict[str, np.ndarray]:
    """Return the columns of a table with a row for each label and prediction. Every count is a filter of its rows.

    `position` is the annotation's index in the list that it came in. A missing text is None, and a missing number NaN.
    """
    objects = result.objects
    annotation_ids = _look_up([name.decode() for name in objects.annotation_id.tolist()], np.arange(len(objects.image)))
    labels = _look_up(result.classes, objects.label)
    return {
        "asset_id": result.asset_ids[objects.image],
        "position": objects.position.astype(np.int64),
        "annotation_id": annotation_ids,
        "is_prediction": objects.is_prediction,
        "label": labels,
        "outcome": _look_up(OUTCOMES, objects.outcome),
        "error": _look_up(ERRORS, objects.error),
        "reason": _look_up([reason.name.lower() for reason in Reason], objects.reason),
        "other_label": _look_up(labels, objects.other),
        "other_id": _look_up(annotation_ids, objects.other),
        "iou": objects.iou,
        "confidence": objects.confidence,
        "rival_confidence": objects.rival_confidence,
        "near_confidence": objects.near_confidence,
    }


def _look_up(names: Sequence[str] | np.ndarray, indexes: np.ndarray) -> np.ndarray:
    # As an index, NONE picks the last entry.
    return np.array([*names, None], object)[indexes]


def get_sizes(task: str) -> tuple[str, ...]:
    """Return the task's size ranges, in the order of the columns of `hits` and `ignored`."""
    return {"keypoints": ("", "m", "l"), "semantic": ("",), "classification": ("",)}.get(task, tuple(SIZE_RANGES))


def get_detection_limit(task: str) -> int:
    """Return how many predictions COCO scores for one class on one image."""
    return 20 if task == "keypoints" else 100


def to_json_number(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def divide(numerators: Any, denominators: Any) -> np.ndarray:
    """Divide arrays or numbers, with NaN where the denominator is 0."""
    return np.divide(numerators, np.where(denominators == 0, np.nan, denominators))
