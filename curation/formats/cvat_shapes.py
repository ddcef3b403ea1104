"""The geometry of CVAT's shapes."""

import math
import re
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from curation.formats import shapes
from curation.formats.readers.base import Size
from scenebox.errors import InvalidInput
from scenebox.geometry import encode_mask

_BOX, _ELLIPSE, _MASK = ("xtl", "ytl", "xbr", "ybr"), ("cx", "cy", "rx", "ry"), ("left", "top", "width", "height")
_CUBOID = [axis + corner + face for face in "12" for corner in ("tl", "bl", "tr", "br") for axis in "xy"]
_ELLIPSE_CORNERS = 64


def geometry(shape: Element, size: Size | None, notes: list[str]) -> dict[str, Any]:
    turn = math.radians(shapes.parse_number(shape.get("rotation") or 0, "rotation"))
    match shape.tag:
        case "tag":
            return {}
        case "box" if not turn:
            return {"bbox": shapes.box_from_corners(_numbers(shape, _BOX))}
        case "box":
            left, top, right, bottom = _numbers(shape, _BOX)
            corners = [
                ((right - left) / 2 * x, (bottom - top) / 2 * y) for x, y in ((-1, -1), (1, -1), (1, 1), (-1, 1))
            ]
            return {"polygons": [shapes.rotate_points(corners, (left + right) / 2, (top + bottom) / 2, turn)]}
        case "ellipse":
            x, y, across, down = _numbers(shape, _ELLIPSE)
            angles = np.linspace(0, 2 * math.pi, _ELLIPSE_CORNERS, endpoint=False)
            return {
                "polygons": [
                    shapes.rotate_points([(across * math.cos(a), down * math.sin(a)) for a in angles], x, y, turn)
                ]
            }
        case "polygon":
            return {"polygons": [_points(shape)]}
        case "polyline":
            return {"points": _points(shape)}
        case "points":
            return {"keypoints": [[x, y, 2] for x, y in _points(shape)]}
        case "skeleton":
            return {"keypoints": [[*_points(joint)[0], _visibility(joint)] for joint in shape.iterfind("points")]}
        case "cuboid":
            notes.append("A cuboid drawn on an image is kept as eight keypoints.")
            return {"keypoints": [[x, y, 2] for x, y in shapes.parse_points(_numbers(shape, _CUBOID), "The cuboid")]}
        case "mask":
            return {"mask": _mask(shape, size)}
    raise InvalidInput(f"<{shape.tag[:40]}> is not a shape.")


def moved(shape: Element, following: Element, share: float) -> Element:
    """Part of the way to the following shape. One that cannot be moved point by point stays where it is."""
    between = Element(shape.tag, shape.attrib)
    between.extend(shape)

    def mixed(start: list[float], end: list[float]) -> list[str]:
        return [f"{a + (b - a) * share:.4f}" for a, b in zip(start, end, strict=True)]

    if names := {"box": _BOX, "ellipse": _ELLIPSE}.get(shape.tag):
        between.attrib |= dict(zip(names, mixed(_numbers(shape, names), _numbers(following, names)), strict=True))
    elif shape.get("points") and len(start := _points(shape)) == len(end := _points(following)):
        between.set("points", ";".join(",".join(mixed(a, b)) for a, b in zip(start, end, strict=True)))
    return between


def _numbers(shape: Element, names: Any) -> list[float]:
    return [shapes.parse_number(shape.get(name, ""), name) for name in names]


def _points(shape: Element) -> shapes.Points:
    return shapes.parse_points(re.split("[,;]", shape.get("points", "").strip("; ")), "points")


def _visibility(joint: Element) -> int:
    return 0 if joint.get("outside") == "1" else 1 if joint.get("occluded") == "1" else 2


def _mask(shape: Element, size: Size | None) -> dict[str, list[int]]:
    """CVAT's runs go along the rows of the mask's own box; ours go down the columns of the whole image."""
    left, top, width, height = map(int, _numbers(shape, _MASK))
    runs = shapes.parse_mask({"size": [height, width], "counts": shape.get("rle", "").split(",")})["counts"]
    if size is None or min(left, top) < 0 or left + width > size[0] or top + height > size[1]:
        raise InvalidInput("The mask does not lie inside the image.")
    pixels = np.zeros(size[::-1], bool)
    pixels[top : top + height, left : left + width] = np.repeat(np.arange(len(runs)) % 2, runs).reshape(height, width)
    return encode_mask(pixels)
