"""Checks an annotation from any origin, and brings it to the stored form."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from curation.formats import shapes
from curation.formats.values import storable_text, storable_value
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation

MAX_NAME_CHARACTERS = 256
_MAX_PIXELS_PAST_EDGE = 1
GEOMETRY_KEY_BY_TYPE = {
    "keypoints": "keypoints",
    "mask": "mask",
    "polygon": "polygons",
    "polyline": "points",
    "cuboid": "cuboid",
    "box": "bbox",
    "classification": None,
}
# SceneBox assigns `id` and `label_index`. They are ignored, so what `search` returned can be sent back as it is.
KNOWN_KEYS = {"id", "label_index", "label", "type", "source", "confidence", "attributes", "segmentation"} | {
    key for key in GEOMETRY_KEY_BY_TYPE.values() if key
}


def clean_annotation(raw: Any, notes: list[str], default_source: str = GROUND_TRUTH) -> Annotation:
    """Return an annotation in its stored form, or raise `InvalidInput`.

    Keys that SceneBox does not know become attributes. Odd geometry is kept, with a sentence in `notes`.
    """
    if not isinstance(raw, dict):
        raise InvalidInput(f"An annotation must be an object with a label, not {str(raw)[:60]}.")
    geometry = _parse_geometry(raw)
    attributes = raw.get("attributes") or {}
    if not isinstance(attributes, dict):
        raise InvalidInput(f"attributes must be an object, not {str(attributes)[:60]}.")
    extra = {key: value for key, value in raw.items() if key not in KNOWN_KEYS}
    if clashes := [key for key in extra if key in attributes and attributes[key] != extra[key]]:
        raise InvalidInput(f"{clashes[0]!r} is given twice, in attributes and beside them. Remove one.")
    confidence = raw.get("confidence")
    annotation = {
        "label": clean_name(raw.get("label"), "label"),
        "type": _parse_type(raw.get("type"), geometry),
        "source": clean_name(raw.get("source") or default_source, "source"),
        "confidence": None if confidence is None else shapes.parse_number(confidence, "confidence"),
        "attributes": storable_value(extra | attributes, notes, "attributes") if extra or attributes else {},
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
    item_name: str = "Annotation",
    numbers: Iterable[int] | None = None,
) -> list[Annotation]:
    """Convert and clean each item. Those that are unusable are left out, but it is an error if all are.

    A note names an item by `item_name` and its entry in `numbers`, which by default count from 1.
    """
    annotations, errors = [], []
    for number, item in zip(numbers or range(1, len(items) + 1), items, strict=True):
        try:
            annotations.append(clean_annotation(convert(item), notes))
        except InvalidInput as error:
            errors.append(f"{item_name} {number} is left out: {error}")
    if errors and not annotations:
        raise InvalidInput(f"{errors[0]} No annotation is usable, so the asset's labels stay as they were.")
    notes += errors
    return annotations


def get_bounds_warnings(annotations: list[Annotation], size: tuple[int, int]) -> Iterator[str]:
    """Yield a sentence for each shape that does not fit an image of this width and height."""
    for annotation in annotations:
        if "mask" in annotation and annotation["mask"]["size"] != list(size[::-1]):
            yield f"The {annotation['label']!r} mask is not of the image's size; it is kept as given."
        elif "bbox" in annotation and "frame" not in annotation["attributes"]:
            x, y, width, height = annotation["bbox"]
            if max(-x, -y, x + width - size[0], y + height - size[1]) > _MAX_PIXELS_PAST_EDGE:
                shape = f"{annotation['label']!r} {annotation['type']} {annotation['bbox']}"
                yield f"The {shape} reaches outside the {size[0]}x{size[1]} image; it is kept as given."
            elif min(size) > 2 and max(x, y, width, height) <= 1 and (0 < width < 1 or 0 < height < 1):
                yield "A shape is smaller than a pixel, so it may be in fractions of the image; it is kept as given."


def normalize_label(name: Any) -> Any:
    """Normalize the spaces and the Unicode form of a file's label, so that it can be typed in a query."""
    return unicodedata.normalize("NFC", " ".join(name.split())) if isinstance(name, str) else name


def clean_name(name: Any, what: str) -> str:
    """Check a label or a label source. Whole numbers are common as labels, and become text."""
    if isinstance(name, int) and not isinstance(name, bool):
        name = str(name)
    if not isinstance(name, str) or not name.strip():
        raise InvalidInput(f"The {what} must be some text, not {str(name)[:60]!r}.")
    if len(name) > MAX_NAME_CHARACTERS or storable_text(name) != name:
        raise InvalidInput(f"The {what} {name[:40]!r} has a NUL or more than {MAX_NAME_CHARACTERS} characters.")
    return name


def _parse_geometry(raw: dict[str, Any]) -> dict[str, Any]:
    """Return the annotation's shapes. Every 2D shape also gets a `bbox`, if it has none."""
    geometry: dict[str, Any] = {}
    segmentation = raw.get("segmentation")
    if raw.get("mask"):
        geometry["mask"] = shapes.parse_mask(raw["mask"])
    elif segmentation and isinstance(segmentation, dict):
        geometry["mask"] = shapes.parse_mask(segmentation)
    if raw.get("polygons"):
        geometry["polygons"] = shapes.parse_polygons(raw["polygons"], "polygons")
    elif segmentation and segmentation != [[]] and not isinstance(segmentation, dict):
        geometry["polygons"] = shapes.parse_polygons(segmentation, "segmentation")
    if raw.get("points"):
        outline = shapes.parse_points(raw["points"], "points")
        if raw.get("type") == "polygon" and "polygons" not in geometry:
            geometry["polygons"] = [outline]
        elif raw.get("type") == "keypoints" and not raw.get("keypoints"):
            geometry["keypoints"] = [[x, y, 2.0] for x, y in outline]
        else:
            geometry["points"] = outline
    if raw.get("keypoints"):
        geometry["keypoints"] = shapes.parse_points(raw["keypoints"], "keypoints", width=3)
    if raw.get("cuboid") is not None:
        geometry["cuboid"] = shapes.parse_cuboid(raw["cuboid"])
    if raw.get("bbox") not in (None, []):
        geometry["bbox"] = shapes.parse_numbers(raw["bbox"], "bbox", 4)
    elif geometry.keys() - {"cuboid"}:
        geometry["bbox"] = _compute_bounding_box(geometry)
    return geometry


def _compute_bounding_box(geometry: dict[str, Any]) -> list[float]:
    if "mask" in geometry:
        return shapes.mask_bounding_box(geometry["mask"])
    if "polygons" in geometry:
        return shapes.bounding_box([point for outline in geometry["polygons"] for point in outline])
    if "points" in geometry:
        return shapes.bounding_box(geometry["points"])
    return shapes.bounding_box([point for point in geometry["keypoints"] if point[2] > 0])


def _parse_type(raw: Any, geometry: dict[str, Any]) -> str:
    """Check the stated type against the shapes. Without one, take the first type whose shape is present."""
    if raw is None:
        return next(name for name, key in GEOMETRY_KEY_BY_TYPE.items() if key is None or key in geometry)
    if not isinstance(raw, str) or raw not in GEOMETRY_KEY_BY_TYPE:
        raise InvalidInput(f"The type {str(raw)[:40]!r} is not one of {', '.join(GEOMETRY_KEY_BY_TYPE)}.")
    needed = GEOMETRY_KEY_BY_TYPE[raw]
    if needed and needed not in geometry:
        raise InvalidInput(f"An annotation of type {raw} needs {needed!r}.")
    return raw


def without_ids(annotations: list[Annotation]) -> list[Annotation]:
    return [{key: value for key, value in annotation.items() if key != "id"} for annotation in annotations]
