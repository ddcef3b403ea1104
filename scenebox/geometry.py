"""Operations on annotation geometry. The shapes are described in docs/data-model.md."""

import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

Annotation = dict[str, Any]
RunLengths = dict[str, list[int]]
Size = tuple[int, int]
"""An image's size is its height and then its width."""
Box = tuple[int, int, int, int]
"""A box is its left, top, right and bottom, in whole pixels."""

# Clipping coordinates to this keeps their products finite, and no image comes near it.
_FAR_PIXELS = 1e15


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


def is_crowd(annotation: Annotation) -> bool:
    """Return whether the annotation stands for a group of objects, as COCO's attribute `iscrowd` says."""
    return annotation["attributes"].get("iscrowd") in (1, "1")


def get_crop_box(annotation: Annotation, asset: dict[str, Any]) -> Box | None:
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
        height, width = scaled["mask"]["size"]
        size = (max(1, round(height * y_scale)), max(1, round(width * x_scale)))
        scaled["mask"] = _resize_mask(scaled["mask"], size)
    return scaled


def draw_mask(out: np.ndarray, mask: RunLengths, box: Box | None = None) -> None:
    """Set the mask's pixels to 1 in `out`, which must be empty. The mask, or a box of it, is stretched to fit."""
    height = out.shape[0]
    edges = _resample_runs(mask, (height, out.shape[1]), box)
    if len(edges):
        # Only the columns that the shape touches are expanded, because turning them into rows is the slow part.
        left, right = edges[0] // height, -(-edges[-1] // height)
        out[:, left:right] = _fill_between(edges - left * height, (right - left, height)).T


def draw_polygons(out: np.ndarray, outlines: Iterable[Any]) -> None:
    """Set the pixels of `out` whose centres lie inside any of the outlines to 1.

    Pillow would also fill the pixels that the right and bottom edges only touch.
    """
    height, width = out.shape
    for outline in outlines:
        x0, y0 = np.asarray(outline, np.float64).reshape(-1, 2).clip(-_FAR_PIXELS, _FAR_PIXELS).T
        x1, y1 = np.roll(x0, -1), np.roll(y0, -1)
        first_rows, end_rows = np.ceil(np.sort([y0, y1], axis=0) - 0.5).clip(0, height).astype(np.int64)
        sides, rows = expand_ranges(first_rows, end_rows)
        if not len(rows):
            continue
        crossed_at = x0[sides] + (rows + 0.5 - y0[sides]) * (x1 - x0)[sides] / (y1 - y0)[sides]
        columns = np.ceil(crossed_at - 0.5).clip(0, width).astype(np.int64)
        top, bottom, left, right = rows.min(), rows.max() + 1, columns.min(), columns.max()
        # An outline crosses each row an even number of times, and is inside after every odd crossing.
        edges = np.sort((rows - top) * (right - left) + columns - left)
        out[top:bottom, left:right] |= _fill_between(edges, (bottom - top, right - left))


def resize_nearest(pixels: np.ndarray, size: Size, row_axis: int) -> np.ndarray:
    """Stretch an array's rows, and the columns on its next axis, without making any value that it did not have."""
    for axis, length in zip((row_axis, row_axis + 1), size, strict=True):
        if pixels.shape[axis] != length:
            pixels = pixels.take(_nearest_pixels(0, pixels.shape[axis], length), axis)
    return pixels


def _resize_mask(mask: RunLengths, size: Size) -> RunLengths:
    return {"size": list(size), "counts": _count_runs(_resample_runs(mask, size), size[0] * size[1])}


def _resample_runs(mask: RunLengths, size: Size, box: Box | None = None) -> np.ndarray:
    """Return where each run of foreground starts and stops once the mask, or a box of it, is stretched to `size`.

    This works on the runs and never on pixels, so its cost follows the length of the shape's outline.
    """
    height, width = mask["size"]
    left, top, right, bottom = box or (0, 0, width, height)
    counts = mask["counts"]
    edges = np.fromiter(counts, np.int64, len(counts) // 2 * 2).cumsum()
    starts, stops = edges[0::2], edges[1::2]
    # Each new column takes the runs that touch its nearest old column, cut to that column.
    offsets = _nearest_pixels(left, right, size[1]) * height
    columns, runs = expand_ranges(stops.searchsorted(offsets, "right"), starts.searchsorted(offsets + height))
    new_rows = _count_rows_above(height, top, bottom, size[0])
    old_offsets, new_offsets = offsets[columns], columns * size[0]
    starts = new_rows.take(starts[runs] - old_offsets, mode="clip") + new_offsets
    stops = new_rows.take(stops[runs] - old_offsets, mode="clip") + new_offsets
    has_pixels = starts < stops
    edges = np.empty(2 * np.count_nonzero(has_pixels), np.int64)
    edges[0::2], edges[1::2] = starts[has_pixels], stops[has_pixels]
    # Runs that have come to touch are joined.
    touching = 2 * (edges[1:-1:2] == edges[2::2]).nonzero()[0]
    return np.delete(edges, [touching + 1, touching + 2]) if len(touching) else edges


def _count_runs(edges: np.ndarray, pixel_count: int) -> list[int]:
    """Return the lengths of the runs between these edges, which begin with background and cover all the pixels."""
    if not len(edges):
        return [pixel_count]
    rest = pixel_count - int(edges[-1])
    return [int(edges[0]), *(edges[1:] - edges[:-1]).tolist(), *([rest] if rest else [])]


def _fill_between(edges: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return a boolean array that is true from the first edge to the second, from the third to the fourth and so on."""
    bounds = np.concatenate([[0], edges, [shape[0] * shape[1]]])
    return (np.arange(len(edges) + 1) % 2 == 1).repeat(bounds[1:] - bounds[:-1]).reshape(shape)


def expand_ranges(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for every number in each of the ranges, the index of its range and the number itself."""
    lengths = stops - starts
    owners = np.arange(len(lengths)).repeat(lengths)
    return owners, np.arange(len(owners)) + (stops - lengths.cumsum())[owners]


@functools.lru_cache(maxsize=16)
def _nearest_pixels(start: int, stop: int, new_length: int) -> np.ndarray:
    """Return the index of the nearest old pixel for each pixel of an axis that is stretched from this range."""
    return start + ((np.arange(new_length) + 0.5) * (stop - start) / new_length).astype(np.int64)


@functools.lru_cache(maxsize=16)
def _count_rows_above(height: int, top: int, bottom: int, new_height: int) -> np.ndarray:
    """Return, for each old row and for the end of the last, how many new rows come from above it."""
    return _nearest_pixels(top, bottom, new_height).searchsorted(np.arange(height + 1))
