"""Operations on annotation geometry. The shapes are described in docs/data-model.md."""

import math
from typing import Any

import numpy as np

Annotation = dict[str, Any]
RunLengths = dict[str, list[int]]


def decode_mask(mask: RunLengths) -> np.ndarray:
    """Expand an annotation's run-length `mask` into a boolean `[height, width]` array."""
    height, width = mask["size"]
    inside = np.arange(len(mask["counts"])) % 2 == 1
    return np.repeat(inside, mask["counts"]).reshape(width, height).T


def encode_mask(pixels: np.ndarray) -> RunLengths:
    """Encode a `[height, width]` array as an annotation's `mask`.

    As in COCO, the runs go down the columns, and the first run is of background.
    """
    column_major = np.concatenate([[False], pixels.T.reshape(-1).astype(bool)])
    changes = np.flatnonzero(column_major[1:] != column_major[:-1])
    counts = np.diff(changes, prepend=0, append=pixels.size)
    return {"size": list(pixels.shape), "counts": counts.tolist()}


def get_crop_box(annotation: Annotation, asset: dict[str, Any]) -> tuple[int, int, int, int] | None:
    """Return the left, top, right and bottom of the image's pixels that the annotation's box touches, if any."""
    if asset["type"] != "image" or "bbox" not in annotation:
        return None
    x, y, width, height = annotation["bbox"]
    left, right = max(0, math.floor(x)), min(asset["width"], math.ceil(x + width))
    top, bottom = max(0, math.floor(y)), min(asset["height"], math.ceil(y + height))
    return (left, top, right, bottom) if left < right and top < bottom else None


def scale_annotation(annotation: Annotation, x_scale: float, y_scale: float) -> Annotation:
    """Return a copy of the annotation that fits its image after that is stretched by these factors.

    Cuboids are left as they are, because they are not measured in pixels.
    """
    scaled = dict(annotation)
    if "bbox" in scaled:
        x, y, width, height = scaled["bbox"]
        scaled["bbox"] = [x * x_scale, y * y_scale, width * x_scale, height * y_scale]
    if "polygons" in scaled:
        scaled["polygons"] = [[[x * x_scale, y * y_scale] for x, y in polygon] for polygon in scaled["polygons"]]
    if "points" in scaled:
        scaled["points"] = [[x * x_scale, y * y_scale] for x, y in scaled["points"]]
    if "keypoints" in scaled:
        scaled["keypoints"] = [[x * x_scale, y * y_scale, visibility] for x, y, visibility in scaled["keypoints"]]
    if "mask" in scaled:
        scaled["mask"] = _scale_mask(scaled["mask"], x_scale, y_scale)
    return scaled


def _scale_mask(mask: RunLengths, x_scale: float, y_scale: float) -> RunLengths:
    height, width = mask["size"]
    rows = _nearest_pixels(height, y_scale)
    columns = _nearest_pixels(width, x_scale)
    # Looking the kept pixels up among the runs avoids ever holding the full-size mask.
    pixel_indices = columns[None, :] * height + rows[:, None]
    runs = np.searchsorted(np.cumsum(mask["counts"]), pixel_indices, side="right")
    return encode_mask(runs % 2 == 1)


def _nearest_pixels(length: int, scale: float) -> np.ndarray:
    """Return the index of the nearest original pixel for each pixel of a scaled axis."""
    new_length = max(1, round(length * scale))
    return ((np.arange(new_length) + 0.5) * length / new_length).astype(np.int64)
