"""Checks an annotation from any origin and brings it to the stored form."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from curation.formats import shapes
from curation.formats.values import storable_text, storable_value
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation

MAX_NAME_CHARACTERS = 256
_PIXELS_PAST_EDGE = 1
GEOMETRY_KEY_BY_TYPE = {
    "keypoints": "keypoints",
    "mask": "mask",
    "polygon": "polygons",
    "polyline": "points",
    "cuboid": "cuboid",
    "box": "bbox",
    "classification": None,
}
# `id` and `label_index` are SceneBox's to give, so what `search` returned can be sent back as it is.
_OWN_KEYS = {"id", "label_index", "label", "type", "source", "confidence", "attributes", "segmentation"} | {
    key for key in GEOMETRY_KEY_BY_TYPE.values() if key
}


def clean_annotation(given: Any, notes: list[str], default_source: str = GROUND_TRUTH) -> Annotation:
    """Keys that SceneBox does not know become attributes. Odd geometry is kept, with a sentence in `notes`."""
    if not isinstance(given, dict):
        raise InvalidInput(f"An annotation must be an object with a label, not {str(given)[:60]}.")
    geometry = _geometry(given)
    attributes = given.get("attributes") or {}
    if not isinstance(attributes, dict):
        raise InvalidInput(f"attributes must be an object, not {str(attributes)[:60]}.")
    others = {key: value for key, value in given.items() if key not in _OWN_KEYS}
    if clashes := [key for key in others if key in attributes and attributes[key] != others[key]]:
        raise InvalidInput(f"{clashes[0]!r} is given twice, in attributes and beside them. Remove one.")
    confidence = given.get("confidence")
    annotation = {
        "label": clean_name(given.get("label"), "label"),
        "type": _type(given.get("type"), geometry),
        "source": clean_name(given.get("source") or default_source, "source"),
        "confidence": None if confidence is None else shapes.parse_number(confidence, "confidence"),
        "attributes": storable_value(others | attributes, notes, "attributes") if others or attributes else {},
        **geometry,
    }
    if annotation["type"] == "box" and min(geometry["bbox"][2:]) <= 0:
        notes.append(f"The {annotation['label']!r} box {geometry['bbox']} has no area; it is kept as given.")
    if "polygons" in geometry and min(map(len, geometry["polygons"])) < 3:
        notes.append(f"A {annotation['label']!r} polygon has fewer than three points; it is kept as given.")
    return annotation


def clean_annotations(
    items: Sequence[Any],
    notes: list[str],
    convert: Callable[[Any], Any] = lambda item: item,
    word: str = "Annotation",
    numbers: Iterable[int] | None = None,
) -> list[Annotation]:
    """An item that cannot be used adds a sentence to `notes` and stops nothing, unless all are like that."""
    annotations, faults = [], []
    for number, item in zip(numbers or range(1, len(items) + 1), items, strict=True):
        try:
            annotations.append(clean_annotation(convert(item), notes))
        except InvalidInput as error:
            faults.append(f"{word} {number} is left out: {error}")
    if faults and not annotations:
        raise InvalidInput(f"{faults[0]} No annotation is usable, so the asset's labels stay as they were.")
    notes += faults
    return annotations


def get_bounds_warnings(annotations: list[Annotation], size: tuple[int, int]) -> Iterator[str]:
    """A sentence for each shape that does not fit an image of this width and height."""
    for annotation in annotations:
        if "mask" in annotation and annotation["mask"]["size"] != list(size[::-1]):
            yield f"The {annotation['label']!r} mask is not of the image's size; it is kept as given."
        elif "bbox" in annotation and "frame" not in annotation["attributes"]:
            x, y, width, height = annotation["bbox"]
            if max(-x, -y, x + width - size[0], y + height - size[1]) > _PIXELS_PAST_EDGE:
                shape = f"{annotation['label']!r} {annotation['type']} {annotation['bbox']}"
                yield f"The {shape} reaches outside the {size[0]}x{size[1]} image; it is kept as given."


def normalize_label(name: Any) -> Any:
    """A label from a file, as it will be typed in queries."""
    return unicodedata.normalize("NFC", " ".join(name.split())) if isinstance(name, str) else name


def clean_name(name: Any, what: str) -> str:
    """A label or label source. Whole numbers are common as labels, and are kept as their text."""
    if isinstance(name, int) and not isinstance(name, bool):
        name = str(name)
    if not isinstance(name, str) or not name.strip():
        raise InvalidInput(f"The {what} must be some text, not {str(name)[:60]!r}.")
    if len(name) > MAX_NAME_CHARACTERS or storable_text(name) != name:
        raise InvalidInput(f"The {what} {name[:40]!r} has a NUL or more than {MAX_NAME_CHARACTERS} characters.")
    return name


def _geometry(given: dict[str, Any]) -> dict[str, Any]:
    geometry: dict[str, Any] = {}
    segmentation = given.get("segmentation")
    if runs := given.get("mask") or (isinstance(segmentation, dict) and segmentation):
        geometry["mask"] = shapes.parse_mask(runs)
    if given.get("polygons"):
        geometry["polygons"] = shapes.parse_polygons(given["polygons"], "polygons")
    elif segmentation and segmentation != [[]] and not isinstance(segmentation, dict):
        geometry["polygons"] = shapes.parse_polygons(segmentation, "segmentation")
    if given.get("points"):
        outline = shapes.parse_points(given["points"], "points")
        if given.get("type") == "polygon" and "polygons" not in geometry:
            geometry["polygons"] = [outline]
        elif given.get("type") == "keypoints" and not given.get("keypoints"):
            geometry["keypoints"] = [[x, y, 2.0] for x, y in outline]
        else:
            geometry["points"] = outline
    if given.get("keypoints"):
        geometry["keypoints"] = shapes.parse_points(given["keypoints"], "keypoints", width=3)
    if given.get("cuboid") is not None:
        geometry["cuboid"] = shapes.parse_cuboid(given["cuboid"])
    if given.get("bbox") not in (None, []):
        geometry["bbox"] = shapes.parse_numbers(given["bbox"], "bbox", 4)
    elif geometry.keys() - {"cuboid"}:
        geometry["bbox"] = _box_around(geometry)
    return geometry


def _box_around(geometry: dict[str, Any]) -> list[float]:
    if "mask" in geometry:
        return shapes.mask_bounding_box(geometry["mask"])
    if "polygons" in geometry:
        return shapes.bounding_box([point for outline in geometry["polygons"] for point in outline])
    if "points" in geometry:
        return shapes.bounding_box(geometry["points"])
    return shapes.bounding_box([point for point in geometry["keypoints"] if point[2] > 0])


def _type(given: Any, geometry: dict[str, Any]) -> str:
    if given is None:
        return next(name for name, key in GEOMETRY_KEY_BY_TYPE.items() if key is None or key in geometry)
    if not isinstance(given, str) or given not in GEOMETRY_KEY_BY_TYPE:
        raise InvalidInput(f"The type {str(given)[:40]!r} is not one of {', '.join(GEOMETRY_KEY_BY_TYPE)}.")
    needed = GEOMETRY_KEY_BY_TYPE[given]
    if needed and needed not in geometry:
        raise InvalidInput(f"An annotation of type {given} needs {needed!r}.")
    return given


def without_ids(annotations: list[Annotation]) -> list[Annotation]:
    return [{key: value for key, value in annotation.items() if key != "id"} for annotation in annotations]
