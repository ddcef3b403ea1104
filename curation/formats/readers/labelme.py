"""Reads the JSON files of LabelMe, and of the tools that write its format."""

import base64
import math
import re
from functools import partial
from typing import Any

import numpy as np

from curation.formats import shapes
from curation.formats.annotations import clean_annotations, normalize_label
from curation.formats.index_maps import decode_index_map
from curation.formats.readers.base import InputFile, ParsedFile, Reader, Record, Size, parse_size
from curation.formats.readers.cell_types import parse_cell
from curation.formats.text import parse_json
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation, encode_mask

_SHAPES = re.compile(r'"shapes"\s*:\s*\[')
_OTHER_SIGN = re.compile(r'"(?:imagePath|imageData|shape_type|points)"\s*:')
_FILE_KEYS = (
    "version",
    "flags",
    "shapes",
    "imagePath",
    "imageData",
    "imageWidth",
    "imageHeight",
    "lineColor",
    "fillColor",
)
_SHAPE_KEYS = ("label", "points", "shape_type", "flags", "attributes", "mask", "score", "line_color", "fill_color")


def _claims(file: InputFile) -> bool:
    # A program that sorts the keys puts the whole image before the shapes.
    return '"imageData"' in file.head or bool(_SHAPES.search(file.head) and _OTHER_SIGN.search(file.head))


def _read(file: InputFile) -> ParsedFile | None:
    document = parse_json(file.text)
    if not isinstance(document, dict) or not isinstance(document.get("shapes"), list):
        return None
    if "imagePath" not in document and not all(
        isinstance(shape, dict) and "label" in shape for shape in document["shapes"]
    ):
        return None
    fields = {name: value for name, value in document.items() if name not in _FILE_KEYS and value not in ("", None)}
    flags = [name for name, is_set in (document.get("flags") or {}).items() if _is_true(is_set)]
    size = parse_size(document.get("imageWidth"), document.get("imageHeight"))
    labels = partial(_load_annotations, document["shapes"], flags)
    return ParsedFile("labelme", [Record(str(document.get("imagePath") or ""), labels, fields.copy, size=size)])


def _is_true(flag: Any) -> bool:
    return str(flag).lower() in ("true", "1", "1.0", "yes")


def _load_annotations(items: list[Any], flags: list[str], size: Size | None, notes: list[str]) -> list[Annotation]:
    annotations = _join_groups(clean_annotations(items, notes, partial(_convert_shape, size=size), "Shape"))
    return annotations + clean_annotations([{"label": normalize_label(flag)} for flag in flags], notes)


def _convert_shape(shape: Any, size: Size | None) -> dict[str, Any]:
    if not isinstance(shape, dict):
        raise InvalidInput("It is not an object.")
    attributes = {key: value for key, value in shape.items() if key not in _SHAPE_KEYS and value not in (None, "", [])}
    for key in ("flags", "attributes"):
        if shape.get(key):
            attributes |= shape[key] if isinstance(shape[key], dict) else {key: shape[key]}
    if isinstance(attributes.get("group_id"), str):
        attributes["group_id"] = parse_cell(attributes["group_id"])
    label = normalize_label(shape.get("label"))
    return {"label": label, "confidence": shape.get("score"), "attributes": attributes, **_parse_geometry(shape, size)}


def _parse_geometry(shape: dict[str, Any], size: Size | None) -> dict[str, Any]:
    points = shapes.parse_points(shape.get("points"), "points")
    kind = str(shape.get("shape_type") or "polygon").strip().lower()
    match kind:
        case "rectangle" if len(points) in (2, 4):
            return {"bbox": [round(number, 9) for number in shapes.bounding_box(points)]}
        case "polygon" | "rotation" | "oriented_rectangle" | "quadrilateral":
            return {"polygons": [points]}
        case "circle" if len(points) == 2:
            radius = math.dist(*points)
            return {"polygons": [shapes.trace_ellipse(points[0][0], points[0][1], radius, radius)]}
        case "line" | "linestrip":
            return {"points": points}
        case "point" | "points":
            return {"keypoints": [[x, y, 2] for x, y in points]}
        case "mask":
            return {"mask": _parse_mask(shape.get("mask"), points[0], size)}
    raise InvalidInput(f"A {kind[:40]!r} of {len(points)} points is none of LabelMe's shapes.")


def _parse_mask(text: Any, corner: list[float], size: Size | None) -> dict[str, list[int]]:
    """Place a mask, which is a PNG of its own box in Base64, on the whole image."""
    try:
        patch = decode_index_map(base64.b64decode(text)).values != 0
    except (TypeError, ValueError) as error:
        raise InvalidInput(f"Its mask is no PNG in Base64: {str(error).rstrip('.')}.") from None
    left, top = map(int, corner)
    if size is None or not (0 <= left < size[0] and 0 <= top < size[1]):
        raise InvalidInput("Its mask does not lie inside the image.")
    pixels = np.zeros(size[::-1], bool)
    pixels[top : top + patch.shape[0], left : left + patch.shape[1]] = patch[: size[1] - top, : size[0] - left]
    return encode_mask(pixels)


def _join_groups(annotations: list[Annotation]) -> list[Annotation]:
    """Join polygons that differ only in their outlines and have a `group_id`, which makes them parts of one object."""
    joined: dict[str | int, Annotation] = {}
    for position, annotation in enumerate(annotations):
        is_part = annotation["type"] == "polygon" and "group_id" in annotation["attributes"]
        key = repr([annotation[name] for name in ("label", "confidence", "attributes")]) if is_part else position
        first = joined.setdefault(key, annotation)
        if first is not annotation:
            first["polygons"] += annotation["polygons"]
    for key, annotation in joined.items():
        if isinstance(key, str):
            annotation["bbox"] = shapes.bounding_box([point for outline in annotation["polygons"] for point in outline])
    return list(joined.values())


READER = Reader("labelme", (".json",), _claims, _read, for_one_asset=True, rank=45)
