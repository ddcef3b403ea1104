"""Converts between SceneBox's annotations and the lists of points that vendors use."""

import hashlib
from typing import Any

from curation.formats import shapes
from curation.labeling.vendors.base import Task
from scenebox import jsontext
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation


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
