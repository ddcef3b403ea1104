"""Tells what the four numbers of a table's box mean, and turns them into a box in pixels."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from curation.formats import shapes
from curation.formats.readers.base import Size
from curation.formats.readers.delimited import simplify_column_name
from scenebox.errors import InvalidInput

_AFFIXES = re.compile(r"(b?box|bb|boundingbox|bndbox|rect|roi)?(.+?)(norm|normali[sz]ed|rel|relative|px|pixels?|abs)?")
_CORNER_NAMES = [
    *(
        (first.format("x"), first.format("y"), second.format("x"), second.format("y"))
        for first, second in (
            ("{}min", "{}max"),
            ("min{}", "max{}"),
            ("{}0", "{}1"),
            ("{}1", "{}2"),
            ("{}tl", "{}br"),
            ("tl{}", "br{}"),
            ("start{}", "end{}"),
            ("{}start", "{}end"),
            ("topleft{}", "bottomright{}"),
            ("{}topleft", "{}bottomright"),
            ("upperleftcorner{}", "lowerrightcorner{}"),
        )
    ),
    ("left", "top", "right", "bottom"),
    ("xleft", "ytop", "xright", "ybottom"),
]
_CENTRE_NAMES = ("c{}", "{}c", "{}center", "{}centre", "center{}", "centre{}", "{}mid")
_FORMS: list[tuple[tuple[str, ...], str | None]] = [
    *((names, "xyxy") for names in _CORNER_NAMES),
    *(((*names[:2], "width", "height"), "xywh") for names in _CORNER_NAMES),
    *(((name.format("x"), name.format("y"), "width", "height"), "cxcywh") for name in _CENTRE_NAMES),
    (("x", "y", "width", "height"), None),
]
_NO_BOX = re.compile(r"[xy]3|c?z|z[012c]|zmin|zcent(?:er|re)|cent(?:er|re)z")
"""Such a column belongs to a polygon, to landmarks or to a cuboid."""
_MAX_FRACTION = 1.5
_DECIMALS = 4


class Coordinates(NamedTuple):
    """Names the four columns of a box."""

    columns: list[str]
    format: str | None
    """This is None for a bare x and y, which may be the corner or the centre."""


def find_coordinates(columns: Iterable[str]) -> Coordinates | None:
    """Return the columns that hold a box under any of their usual names."""
    plain = {simplify_column_name(column): column for column in columns}
    if plain.keys() >= set(shapes.CORNERS):
        return Coordinates([plain[name] for name in shapes.CORNERS], "xyxy")
    by_name: dict[str, list[re.Match[str]]] = {}
    for match in filter(None, map(_AFFIXES.fullmatch, plain)):
        by_name.setdefault({"w": "width", "h": "height"}.get(match[2], match[2]), []).append(match)
    if any(map(_NO_BOX.fullmatch, by_name)) or by_name.keys() >= {"x0", "x1", "x2"}:
        return None
    for names, format in _FORMS:
        if by_name.keys() >= set(names):
            return Coordinates([plain[name] for name in _choose_alike([by_name[name] for name in names])], format)
    return None


def _choose_alike(candidates: list[list[re.Match[str]]]) -> list[str]:
    """Choose one column for each part of a box. Beside `width_norm`, `box_width` or `w`, a `width` is the image's."""
    ending = max(candidates[0], key=lambda match: (bool(match[1]), not match[3]))[3]
    return [max(each, key=lambda m: (m[3] == ending, bool(m[1]), len(m[2]) == 1))[0] for each in candidates]


def parse_box(cell: Any) -> list[float]:
    """Return the four numbers of a list, or of a text such as `[10, 5, 30, 20]`."""
    values = re.split(r"[,;\s]+", cell.strip("[]() ")) if isinstance(cell, str) else cell
    return shapes.parse_numbers(values, "The box", 4)


def choose_units(boxes: Iterable[Sequence[float]]) -> str:
    """Return "fractions" if most boxes would lie inside the first pixel or two, and otherwise "pixels"."""
    balance = sum(1 if _is_tiny(box) else -1 for box in boxes if any(box))
    return "fractions" if balance > 0 else "pixels"


def convert_box(numbers: list[float], format: str, units: str, size: Size | None, is_checked: bool) -> list[float]:
    """Return left, top, width and height in pixels. With `is_checked`, a box in the other units is refused."""
    if is_checked and not _is_tiny(numbers) and units == "fractions":
        raise InvalidInput(f"The box {numbers} is in pixels, and most others are in fractions. Give box_units=.")
    if is_checked and _is_tiny(numbers) and units == "pixels" and any(number % 1 for number in numbers):
        raise InvalidInput(f"The box {numbers} is in fractions, and others are in pixels. Give box_units=.")
    if format == "xyxy":
        numbers = shapes.box_from_corners(numbers)
    elif format == "cxcywh":
        x, y, width, height = numbers
        numbers = [round(x - width / 2, 9), round(y - height / 2, 9), width, height]
    if units == "pixels":
        return numbers
    if size is None:
        raise InvalidInput("The box is in fractions of the image, whose size is not known yet. Index it.")
    return [round(number * size[index % 2], _DECIMALS) for index, number in enumerate(numbers)]


def _is_tiny(box: Sequence[float]) -> bool:
    return max(map(abs, box)) <= _MAX_FRACTION
