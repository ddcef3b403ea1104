"""Checks the geometry of an annotation, and brings each shape to its stored form.

In the `parse_` functions, `name` is what an error calls the value.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from curation.formats.images import MAX_PIXELS
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation

CORNERS = ("xmin", "ymin", "xmax", "ymax")
_MAX_COORDINATE = 1e12
_ELLIPSE_CORNERS = 64
Point = Sequence[float]
Points = list[list[float]]


def parse_number(value: Any, name: str) -> float:
    """Return a finite float. A number that is written as text is accepted, since some tools export those."""
    if isinstance(value, str):
        try:
            value = float(value)
        except ValueError:
            raise InvalidInput(f"{name} holds {value[:40]!r}, which is not a number.") from None
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < _MAX_COORDINATE:
        raise InvalidInput(f"{name} holds {str(value)[:40]}, which is not a finite number of ordinary size.")
    return value + 0.0  # This also removes a negative zero, which JSONB cannot hold.


def parse_numbers(values: Any, name: str, length: int | None = None) -> list[float]:
    if not isinstance(values, list) or (length is not None and len(values) != length):
        raise InvalidInput(f"{name} must be a list of {length or 'some'} numbers, not {str(values)[:60]}.")
    # Ordinary floats skip the call, since a large file has millions of them.
    return [
        value + 0.0 if type(value) is float and abs(value) < _MAX_COORDINATE else parse_number(value, name)
        for value in values
    ]


def parse_points(values: Any, name: str, width: int = 2) -> Points:
    """Return points of `width` numbers each, from `[[x, y], …]` or from the flat `[x, y, x, y, …]`."""
    if isinstance(values, list) and values and isinstance(values[0], list):
        return [parse_numbers(point, f"A point of {name}", width) for point in values]
    flat = parse_numbers(values, name)
    if not flat or len(flat) % width:
        raise InvalidInput(f"{name} has {len(flat)} numbers; each point needs {width}.")
    return [flat[start : start + width] for start in range(0, len(flat), width)]


def parse_polygons(values: Any, name: str) -> list[Points]:
    """Return a list of outlines, from such a list or from one outline alone."""
    if not isinstance(values, list) or not values:
        raise InvalidInput(f"{name} must be a list of outlines.")
    first = values[0]
    is_one_outline = not isinstance(first, list) or (len(first) == 2 and not isinstance(first[0], list))
    return [parse_points(outline, name) for outline in ([values] if is_one_outline else values)]


def parse_cuboid(values: Any) -> dict[str, list[float]]:
    if not isinstance(values, dict) or not set(values) <= {"center", "size", "rotation"}:
        raise InvalidInput("cuboid must be an object with center, size and, optionally, rotation.")
    return {
        "center": parse_numbers(values.get("center"), "cuboid.center", 3),
        "size": parse_numbers(values.get("size"), "cuboid.size", 3),
        "rotation": parse_numbers(values.get("rotation", [0, 0, 0]), "cuboid.rotation", 3),
    }


def parse_mask(values: Any) -> dict[str, list[int]]:
    """Return a run-length mask, from COCO's run lengths as a list or in their compressed text form."""
    if not isinstance(values, dict) or "counts" not in values:
        raise InvalidInput('A mask must be {"size": [height, width], "counts": run lengths}.')
    height, width = map(int, parse_numbers(values.get("size"), "The mask's size", 2))
    if min(height, width) < 1 or height * width > MAX_PIXELS:
        raise InvalidInput(f"A mask cannot be {width}x{height} pixels.")
    counts = values["counts"]
    runs = _decompress_runs(counts) if isinstance(counts, str) else list(map(int, parse_numbers(counts, "counts")))
    if min(runs, default=0) < 0 or sum(runs) != height * width:
        raise InvalidInput(f"The mask's runs cover {sum(runs):,} pixels, but its size is {width}x{height}.")
    return {"size": [height, width], "counts": runs}


def box_from_corners(corners: list[Any]) -> list[float]:
    """Turn left, top, right and bottom into x, y, width and height, without the subtraction's float noise."""
    left, top, right, bottom = parse_numbers(corners, "The box", 4)
    return [left, top, round(right - left, 9), round(bottom - top, 9)]


def rotate_points(offsets: list[tuple[float, float]], x: float, y: float, turn: float) -> Points:
    """Return the points at these offsets from (x, y), turned clockwise about it by `turn` radians."""
    cos, sin = math.cos(turn), math.sin(turn)
    return [[round(x + dx * cos - dy * sin, 4), round(y + dx * sin + dy * cos, 4)] for dx, dy in offsets]


def trace_ellipse(x: float, y: float, radius_x: float, radius_y: float, turn: float = 0) -> Points:
    """Return the outline of an ellipse about (x, y), turned clockwise by `turn` radians."""
    angles = np.linspace(0, 2 * math.pi, _ELLIPSE_CORNERS, endpoint=False)
    return rotate_points([(radius_x * math.cos(angle), radius_y * math.sin(angle)) for angle in angles], x, y, turn)


def build_geometry(kind: str, raw_points: Iterable[Point]) -> dict[str, Any]:
    """Return a shape from its points, which for a box are two corners.

    Rounding removes the noise that percentages and 32-bit numbers add.
    """
    points = [[round(number, 4) for number in parse_numbers(list(point), "A point", 2)] for point in raw_points]
    match kind:
        case "box" if len(points) == 2:
            return {"type": kind, "bbox": [round(number, 4) for number in bounding_box(points)]}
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
    outline = rotate_points(offsets, pivot[0], pivot[1], math.radians(degrees))
    return {"type": "box", "bbox": bounding_box(outline), "polygons": [outline]}


def bounding_box(outline: Points) -> list[float]:
    if not outline:
        return [0.0] * 4
    xs, ys = [point[0] for point in outline], [point[1] for point in outline]
    return [min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)]


def mask_bounding_box(runs: dict[str, list[int]]) -> list[float]:
    """Return the box around a run-length mask, without decoding the mask."""
    height = runs["size"][0]
    counts = np.array(runs["counts"], np.int64)
    inside = (np.arange(len(counts)) % 2 == 1) & (counts > 0)
    if not inside.any():
        return [0.0] * 4
    last = np.cumsum(counts)[inside] - 1
    first = last - counts[inside] + 1
    # Runs go down the columns, so one that wraps into the next column touches both the top and the bottom.
    wraps = (first // height != last // height).any()
    top, bottom = (0, height - 1) if wraps else ((first % height).min(), (last % height).max())
    left, right = first[0] // height, last[-1] // height
    return [float(left), float(top), float(right - left + 1), float(bottom - top + 1)]


def get_area(annotation: Annotation) -> float:
    """Return the area that an imported file stated, or else that of the most exact shape."""
    stated = annotation["attributes"].get("area")
    if type(stated) in (int, float):
        return stated
    if "mask" in annotation:
        return sum(annotation["mask"]["counts"][1::2])
    if "polygons" in annotation:
        return sum(map(_get_outline_area, annotation["polygons"]))
    return annotation["bbox"][2] * annotation["bbox"][3]


def _get_outline_area(outline: Points) -> float:
    """Compute the area by the shoelace formula."""
    edges = zip(outline, outline[1:] + outline[:1], strict=True)
    return abs(sum(x0 * y1 - x1 * y0 for (x0, y0), (x1, y1) in edges)) / 2


def _decompress_runs(text: str) -> list[int]:
    """Decode COCO's text form of run lengths.

    Each run is a signed number in groups of five bits. From the fourth on, it is the change from two runs before.
    """
    runs: list[int] = []
    value = shift = 0
    for character in text:
        group = ord(character) - 48
        if not 0 <= group < 64 or shift > math.log2(_MAX_COORDINATE):
            raise InvalidInput("The mask's compressed counts are damaged.")
        value |= (group & 0b11111) << shift
        shift += 5
        if not group & 0b100000:
            if group & 0b10000:
                value -= 1 << shift
            runs.append(value + runs[-2] if len(runs) > 2 else value)
            value = shift = 0
    return runs
