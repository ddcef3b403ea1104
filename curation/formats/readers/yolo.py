"""Reads YOLO's label files, and the files that name its classes: Darknet's, Ultralytics' and Roboflow's."""

import re
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from curation.formats import shapes
from curation.formats.annotations import clean_annotations, clean_name, normalize_label
from curation.formats.readers.base import Record, Size, convert_parse_errors
from curation.formats.readers.markup import parse_yaml
from curation.formats.text import decode_text
from curation.formats.values import storable_text
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation

_NAME_LISTS = re.compile(r".*\.(?:names|labels)|(?:classes|labels|predefined_classes)\.txt", re.IGNORECASE)
_SPLIT_KEYS = ("train", "val", "valid", "validation", "test")
_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_DECIMALS = 6


@dataclass
class YoloConfig:
    """Holds only JSON values, so that it can be kept from one index run to the next."""

    names: dict[str, str] = field(default_factory=dict)
    keypoint_shape: list[int] | None = None
    root: str = ""
    splits: dict[str, list[str]] = field(default_factory=dict)

    @property
    def classes(self) -> list[str]:
        return [self.names[number] for number in sorted(self.names, key=int)]


def may_be_config(path: str) -> bool:
    return path.lower().endswith((".yaml", ".yml")) or _NAME_LISTS.fullmatch(path.rpartition("/")[2]) is not None


@convert_parse_errors()
def read_config(path: str, data: bytes, notes: list[str]) -> YoloConfig | None:
    """None for a file that is about something else."""
    if not path.lower().endswith((".yaml", ".yml")):
        lines = decode_text(data, notes).rstrip().splitlines()
        if not lines or any(re.search(r"\.(?:jpe?g|png)\b| [0-9]*\.[0-9]+ ", line, re.IGNORECASE) for line in lines):
            return None
        names = [line for line in lines if line.strip()]
        if len(names) < len(lines):
            notes.append("It has empty lines, which are not counted as classes. Check that the labels are right.")
        return YoloConfig(_names(names))
    document = parse_yaml(data, notes, typed=False)
    if not isinstance(document, dict) or not (isinstance(document.get("names"), list | dict) or "nc" in document):
        return None
    splits = {key: [found] if isinstance(found := document.get(key), str) else found for key in _SPLIT_KEYS}
    shape = document.get("kpt_shape")
    is_shape = isinstance(shape, list) and len(shape) == 2 and str(shape[0]).isdecimal() and shape[1] in ("2", "3")
    return YoloConfig(
        _names(document.get("names")),
        [int(str(side)[:6]) for side in shape or []] if is_shape else None,
        storable_text(str(document.get("path") or "")),
        {
            key: [storable_text(str(path)) for path in paths if path]
            for key, paths in splits.items()
            if isinstance(paths, list)
        },
    )


def _names(names: Any) -> dict[str, str]:
    numbered = names.items() if isinstance(names, dict) else enumerate(names if isinstance(names, list) else [])
    try:
        return {
            str(int(number)): clean_name(normalize_label(name), f"name of class {number}") for number, name in numbered
        }
    except InvalidInput:
        raise
    except ValueError:
        raise InvalidInput("The keys under names must be the numbers of the classes.") from None


def looks_like_labels(text: str) -> bool:
    """True for an empty file too, which says that the image has no objects."""
    rows = _rows(text[: 2**16])
    return not rows or any(len(cells) >= 5 and all(map(_NUMBER.fullmatch, cells[:5])) for _, cells in rows[:20])


def has_label_rows(data: bytes) -> bool:
    """For a file without an image, which is worth a report only if it says something."""
    return bool(data.strip()) and looks_like_labels(data[:2_000].decode("latin-1"))


def is_mostly_numbers(text: str) -> bool:
    words = text[:2_000].split()
    return 2 * sum(_NUMBER.fullmatch(word) is not None for word in words) > len(words)


def read_labels(text: str, config: YoloConfig | None) -> Record:
    return Record("", partial(_annotations, text, config))


def _rows(text: str) -> list[tuple[int, list[str]]]:
    rows = []
    for number, line in enumerate(text.splitlines(), 1):
        if cells := line.partition("#")[0].split():
            has_decimal_commas = len(cells) >= 5 and not cells[0].endswith(",")
            cells = (
                [cell.replace(",", ".") for cell in cells] if has_decimal_commas else re.split(r"[,;\s]+", line.strip())
            )
            rows.append((number, cells))
    return rows


def _annotations(text: str, config: YoloConfig | None, size: Size | None, notes: list[str]) -> list[Annotation]:
    rows = _rows(text)
    if rows and size is None:
        raise InvalidInput("YOLO's coordinates are fractions of the image, whose size is not known yet. Index it.")
    convert = partial(_annotation, config=config, size=size or (0, 0), notes=notes)
    return clean_annotations([cells for _, cells in rows], notes, convert, "Line", [number for number, _ in rows])


def _annotation(cells: list[str], config: YoloConfig | None, size: Size, notes: list[str]) -> dict[str, Any]:
    if len(cells) in (9, 10) and not _NUMBER.fullmatch(cells[8]):
        # Roboflow's oriented boxes follow DOTA: corners in pixels, then the name.
        attributes = {"difficult": int(cells[9] == "1")} if len(cells) == 10 else {}
        return {"label": normalize_label(cells[8]), "polygons": [cells[:8]], "attributes": attributes}
    number, *values = shapes.parse_numbers(cells, "The row")
    if not number.is_integer() or len(values) < 4:
        raise InvalidInput("A row needs a class number and at least four coordinates.")
    label = str(int(number))
    if not (config and config.names):
        notes.append("No data.yaml, classes.txt or .names file names the classes, so labels are their numbers.")
    elif label not in config.names:
        notes.append(f"The class {label} has no name, so its label is its number.")
    given: dict[str, Any] = {
        "label": config.names.get(label, label) if config else label,
        "attributes": {"category_id": int(number)},
    }
    count, width = config.keypoint_shape if config and config.keypoint_shape else (0, 0)
    has_pose = count > 0 and len(values) - count * width in (4, 5)
    if len(values) % 2 != (count * width % 2 if has_pose else 0):
        given["confidence"] = values.pop()
    if len(values) > 4 and not has_pose:
        if max(values) >= 2 or given.get("confidence", 0) > 1:
            raise InvalidInput(
                "It is no polygon of fractions. Poses need kpt_shape in data.yaml; track ids are not read."
            )
        return given | {"polygons": [_in_pixels(values, size)]}
    x, y, box_width, box_height = values[:4]
    given["bbox"] = _in_pixels([x - box_width / 2, y - box_height / 2, box_width, box_height], size)
    points = [values[start : start + width] for start in range(4, len(values), width or 1)]
    return given | {"keypoints": [[*_in_pixels(p[:2], size), p[2] if width == 3 else 2 * any(p)] for p in points]}


def _in_pixels(fractions: list[float], size: Size) -> list[float]:
    return [round(fraction * size[number % 2], _DECIMALS) for number, fraction in enumerate(fractions)]
