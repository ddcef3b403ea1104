"""Keeps a label's box and its outline together when the engine, which scored only one shape, suggests moving it."""

from typing import Any

import numpy as np

from curation.assets.annotation_ids import intersection_over_union
from curation.formats.shapes import bounding_box, mask_bounding_box
from scenebox.geometry import Annotation, RunLengths, draw_mask, encode_mask

OUTLINE_KEYS = ("mask", "polygons", "points")
_MIN_OVERLAP = 0.5


def is_same_place(box: list[float], other: list[float]) -> bool:
    [overlap] = intersection_over_union(np.array(box, float), np.array([other], float))
    return bool(overlap >= _MIN_OVERLAP)


def fit_suggestion(suggestion: dict[str, Any], label: Annotation | None) -> dict[str, Any]:
    """Return the suggestion with the label's outline stretched to the new box, unless it lies there already."""
    if not (label and "bbox" in suggestion and label.keys() & OUTLINE_KEYS) or suggestion.keys() & OUTLINE_KEYS:
        return suggestion
    if "keypoints" in suggestion:  # Misplaced keypoints say nothing against the outline, or against its box.
        return {key: value for key, value in suggestion.items() if key != "bbox"}
    box = suggestion["bbox"]
    outlines = {key: label[key] for key in OUTLINE_KEYS if key in label}
    bounds = _get_bounds(outlines)
    if min(*bounds[2:], *box[2:]) <= 0 or is_same_place(bounds, box):
        return suggestion

    def move(points: list[list[float]]) -> list[list[float]]:
        return ((np.array(points, float) - bounds[:2]) / bounds[2:] * box[2:] + box[:2]).round(2).tolist()

    if "mask" in outlines:
        outlines["mask"] = _move_mask(outlines["mask"], bounds, box)
    if "polygons" in outlines:
        outlines["polygons"] = list(map(move, outlines["polygons"]))
    if "points" in outlines:
        outlines["points"] = move(outlines["points"])
    return suggestion | outlines


def _get_bounds(outlines: dict[str, Any]) -> list[float]:
    if "mask" in outlines:
        return mask_bounding_box(outlines["mask"])
    return bounding_box([point for outline in outlines.get("polygons") or [outlines["points"]] for point in outline])


def _move_mask(mask: RunLengths, bounds: list[float], box: list[float]) -> RunLengths:
    """Return the mask with the pixels in its bounds stretched to the part of the box that lies on the image."""
    pixels = np.zeros(mask["size"], bool)
    left, top, right, bottom = (max(edge, 0) for edge in _get_edges(box))
    if not (target := pixels[top:bottom, left:right]).size:
        return mask
    draw_mask(target, mask, _get_edges(bounds))
    return encode_mask(pixels)


def _get_edges(box: list[float]) -> tuple[int, int, int, int]:
    x, y, width, height = box
    return round(x), round(y), round(x + width), round(y + height)
