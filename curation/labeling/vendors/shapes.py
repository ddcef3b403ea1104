"""Converts between SceneBox's annotations and the lists of points that vendors use."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from typing import Any

from curation.formats import shapes
from curation.labeling.vendors.base import Task
from scenebox import jsontext
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation

Point = Sequence[float]


def get_points(annotation: Annotation) -> shapes.Points:
    """Return an annotation's points. Those of a box are its top left and bottom right corners."""
    match annotation["type"]:
        case "box":
            x, y, width, height = annotation["bbox"]
            return [[x, y], [x + width, y + height]]
        case "polygon":
            return [point for outline in annotation["polygons"] for point in outline]
        case "polyline":
            return annotation["points"]
        case "keypoints":
            return [point[:2] for point in annotation["keypoints"]]
    return []


def build_geometry(kind: str, raw_points: Iterable[Point]) -> dict[str, Any]:
    """Do the reverse of `get_points`. Rounding removes the noise that percentages and 32-bit numbers add."""
    points = [[round(number, 4) for number in shapes.parse_numbers(list(point), "A point", 2)] for point in raw_points]
    match kind:
        case "box" if len(points) == 2:
            return {"type": kind, "bbox": [round(number, 4) for number in shapes.bounding_box(points)]}
        case "polygon":
            return {"type": kind, "polygons": [points]}
        case "polyline":
            return {"type": kind, "points": points}
        case "keypoints":
            return {"type": kind, "keypoints": [[x, y, 2.0] for x, y in points]}
    raise InvalidInput(f"A shape of type {str(kind)[:40]!r} with {len(points)} points was not asked for.")


def build_rotated_box(corners: Sequence[Point], degrees: float, pivot: Point) -> dict[str, Any]:
    """Rotate a box clockwise about the pivot. Its true corners are kept as a polygon, and its `bbox` encloses them."""
    if not degrees % 360:
        return build_geometry("box", corners)
    (left, top), (right, bottom) = ((x - pivot[0], y - pivot[1]) for x, y in corners)
    offsets = [(left, top), (right, top), (right, bottom), (left, bottom)]
    outline = shapes.rotate_points(offsets, pivot[0], pivot[1], math.radians(degrees))
    return {"type": "box", "bbox": shapes.bounding_box(outline), "polygons": [outline]}


def build_classifications(labels: Any) -> list[Annotation]:
    """Convert a vendor's answer, which may be a list of classes, one class or nothing."""
    if not isinstance(labels, list):
        labels = [labels] if labels else []
    return [{"type": "classification", "label": label} for label in labels]


def get_prelabel_classes(task: Task) -> list[str]:
    return [each["label"] for each in task.prelabels if each["type"] == "classification"]


def get_prelabel_shapes(task: Task) -> list[Annotation]:
    return [each for each in task.prelabels if each["type"] != "classification"]


def check_size(task: Task, width: Any, height: Any) -> None:
    """Raise `InvalidInput` unless the vendor saw the image at the size at which it was sent."""
    if (width, height) != (task.width, task.height):
        raise InvalidInput(f"It was labelled at {width}x{height} pixels, but the image has {task.width}x{task.height}.")


def hash_content(content: Any) -> str:
    """Return a short digest of a JSON value. Items store these digests, so the method must not change."""
    return hashlib.blake2b(jsontext.dumps(content, sort_keys=True), digest_size=10).hexdigest()
