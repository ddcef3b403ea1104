"""Converts stored annotations to the shapes that a schema asks for, and restores those that come back unchanged."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from curation.labeling.schemas import Schema
from curation.labeling.vendors.shapes import get_points
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation, draw_polygons, encode_mask

Size = tuple[int, int]
AREA_TYPES = ("box", "polygon", "mask")
_UNCHANGED_WITHIN_PIXELS = 0.5


def find_requested_type(schema: Schema, annotation: Annotation) -> str | None:
    """Return the shape type as which the schema asks for this annotation, or None if it does not.

    The annotation's own type is preferred to one that can be derived from it, as a box can from a polygon.
    """
    kinds = [annotation["type"]]
    if "polygons" in annotation:
        kinds += ["polygon", "mask", "box"]
    elif "mask" in annotation:
        kinds += ["mask", "box"]
    return next((kind for kind in kinds if schema.asks_for(kind, annotation["label"])), None)


def convert_to_schema(schema: Schema, annotation: Annotation, size: Size) -> Annotation | None:
    """Return the annotation as a pre-label: clipped to the image, and with only the schema's attributes.

    Return None if the schema does not ask for it, or nothing of it lies in the image.
    """
    kind = find_requested_type(schema, annotation)
    if kind is None:
        return None
    geometry = _convert_geometry(kind, annotation, size)
    if geometry is None:
        return None
    attributes = {}
    for attribute in schema.get_attributes(kind):
        with suppress(InvalidInput):  # A value that the schema does not allow is left for the annotator to fill in.
            value = attribute.parse(annotation["attributes"].get(attribute.name))
            if value is not None:
                attributes[attribute.name] = value
    return {"type": kind, "label": annotation["label"], "attributes": attributes, **geometry}


def split_prelabel(prelabel: Annotation) -> list[Annotation]:
    """Split a pre-label into single outlines or single visible points, since vendors take one at a time."""
    if prelabel["type"] == "polygon":
        return [prelabel | {"polygons": [outline]} for outline in prelabel["polygons"]]
    if prelabel["type"] == "keypoints":
        return [prelabel | {"keypoints": [point]} for point in prelabel["keypoints"] if point[2] > 0]
    return [prelabel]


def restore_prelabels(prelabels: Iterable[Annotation], results: list[Annotation], notes: list[str]) -> list[Annotation]:
    """Replace the results that are unchanged parts of a pre-label with that whole pre-label and its exact numbers.

    A warning is appended to `notes` for each pre-label of several parts that was edited, and so stays in pieces.
    """
    kept: dict[int, Annotation] = dict(enumerate(results))
    returned = {(result["type"], result["label"]) for result in results}
    buckets: dict[tuple[Any, ...], dict[int, Annotation]] = defaultdict(dict)
    for index, result in kept.items():
        buckets[_get_bucket_key(result)][index] = result

    def take_match(part: Annotation) -> tuple[int, Annotation] | None:
        """Remove the result that is this part unchanged from its bucket, and return it with its index."""
        kind, label, column = _get_bucket_key(part)
        for bucket in (buckets[kind, label, column + step] for step in (0, -1, 1)):
            for index, result in bucket.items():
                if _is_unchanged(part, result):
                    return index, bucket.pop(index)
        return None

    for prelabel in prelabels:
        parts = split_prelabel(prelabel)
        found = dict(filter(None, map(take_match, parts)))
        attributes = [result["attributes"] for result in found.values()]
        if len(found) == len(parts) and all(each == attributes[0] for each in attributes):
            first, *others = found
            kept[first] = prelabel | {"attributes": attributes[0]}
            for index in others:
                del kept[index]
        elif len(parts) > 1 and (prelabel["type"], prelabel["label"]) in returned:
            notes.append(
                f"A {prelabel['label']!r} of {len(parts)} points or outlines was edited, and is now in pieces."
            )
    return list(kept.values())


def _get_bucket_key(shape: Annotation) -> tuple[str, str, int]:
    """Return a shape's type, class and first pixel column, so that only nearby shapes need to be compared."""
    points = get_points(shape)
    return shape["type"], shape["label"], int(points[0][0]) if points else 0


def _is_unchanged(sent: Annotation, returned: Annotation) -> bool:
    if sent["type"] == "mask":
        return sent["mask"] == returned["mask"]
    if sent["type"] == "box" and "polygons" in returned:
        return False
    before = get_points(sent)
    after = get_points(returned)
    return len(before) == len(after) and np.allclose(before, after, rtol=0, atol=_UNCHANGED_WITHIN_PIXELS)


def _convert_geometry(kind: str, annotation: Annotation, size: Size) -> dict[str, Any] | None:
    def clip(points: Iterable[list[float]]) -> list[list[float]]:
        return [[float(min(max(x, 0), size[0])), float(min(max(y, 0), size[1])), *rest] for x, y, *rest in points]

    outlines = [clip(outline) for outline in annotation.get("polygons", []) if len(outline) >= 3]
    match kind:
        case "box":
            (left, top), (right, bottom) = clip(get_points(annotation | {"type": "box"}))
            box = [left, top, round(right - left, 9), round(bottom - top, 9)]
            return {"bbox": box} if min(box[2:]) > 0 else None
        case "polygon":
            return {"polygons": outlines} if outlines else None
        case "polyline":
            return {"points": clip(annotation["points"])} if len(annotation["points"]) >= 2 else None
        case "keypoints":
            points = clip(annotation["keypoints"])
            return {"keypoints": points} if any(point[2] > 0 for point in points) else None
        case "mask":
            mask = annotation.get("mask") or _rasterize(outlines, size)
            fits_image = mask["size"] == [size[1], size[0]]
            has_pixels = any(mask["counts"][1::2])  # Runs alternate between background and foreground.
            return {"mask": mask} if fits_image and has_pixels else None
    return {}


def _rasterize(outlines: list[list[list[float]]], size: Size) -> dict[str, list[int]]:
    filled = np.zeros(size[::-1], bool)
    draw_polygons(filled, outlines)
    return encode_mask(filled)
