"""Reads YOLO's label files, and the files that name its classes: Darknet's, Ultralytics' and Roboflow's."""

import math
import re
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from curation.formats import shapes
from curation.formats.annotations import clean_annotations, clean_name, normalize_label
from curation.formats.readers.base import InputFile, ParsedFile, Reader, Record, Size, convert_parse_errors
from curation.formats.readers.markup import parse_yaml
from curation.formats.text import decode_text
from curation.formats.values import storable_text
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation

CONFIG_SUFFIXES = (".yaml", ".yml", ".names", ".labels")
_NAME_LISTS = re.compile(r".*\.(?:names|labels)|(?:classes|labels|predefined_classes)\.txt", re.IGNORECASE)
_IMAGE_OR_COORDINATE = re.compile(r"\.(?:jpe?g|png)\b| [0-9]*\.[0-9]+ ", re.IGNORECASE)
_SPLIT_KEYS = ("train", "val", "valid", "validation", "test")
_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_WHOLE_NUMBER = re.compile(r"[0-9]{1,12}(?:\.0*)?")
_DECIMALS = 6


@dataclass
class YoloConfig:
    """Describes a YOLO dataset. It holds only JSON values, so that one index run can keep it for the next."""

    names: dict[str, str] = field(default_factory=dict)
    keypoint_shape: list[int] | None = None
    root: str = ""
    splits: dict[str, list[str]] = field(default_factory=dict)
    keypoint_names: dict[str, list[str]] = field(default_factory=dict)
    """This has the names of each class's keypoints, by the class's name."""

    @property
    def classes(self) -> list[str]:
        return [self.names[number] for number in sorted(self.names, key=int)]


def may_be_config(path: str) -> bool:
    return path.lower().endswith((".yaml", ".yml")) or _NAME_LISTS.fullmatch(path.rpartition("/")[2]) is not None


@convert_parse_errors()
def read_config(path: str, data: bytes, notes: list[str], encoding: str | None = None) -> YoloConfig | None:
    """Read a `data.yaml` or a list of class names. Return None if the file is about something else."""
    if path.lower().endswith((".yaml", ".yml")):
        return _read_data_yaml(parse_yaml(data, notes, typed=False, encoding=encoding))
    return _read_name_list(decode_text(data, notes, encoding), notes)


def _read_name_list(text: str, notes: list[str]) -> YoloConfig | None:
    lines = text.rstrip().splitlines()
    if not lines or any(map(_IMAGE_OR_COORDINATE.search, lines)):
        return None
    names = [line for line in lines if line.strip()]
    if len(names) < len(lines):
        notes.append("It has empty lines, which are not counted as classes. Check that the labels are right.")
    starts = [re.split(r"[\s,;:=]", name.strip())[0] for name in names if not name.strip().isdecimal()]
    if len(starts) > 1 and starts in ([str(first + n) for n in range(len(names))] for first in (0, 1)):
        notes.append(f"Its lines are numbered, but YOLO's classes count from 0 by line, so class 0 is {names[0]!r}.")
    return YoloConfig(_parse_class_names(names))


def _read_data_yaml(document: Any) -> YoloConfig | None:
    if not isinstance(document, dict) or not (isinstance(document.get("names"), list | dict) or "nc" in document):
        return None
    config = YoloConfig(_parse_class_names(document.get("names")), root=storable_text(str(document.get("path") or "")))
    shape = document.get("kpt_shape")
    if isinstance(shape, list) and len(shape) == 2 and str(shape[0]).isdecimal() and shape[1] in ("2", "3"):
        config.keypoint_shape = [int(str(side)[:6]) for side in shape]
    if isinstance(keypoint_names := document.get("kpt_names"), dict):
        config.keypoint_names = {
            config.names[number]: [storable_text(str(name)) for name in names]
            for number, names in keypoint_names.items()
            if number in config.names and isinstance(names, list)
        }
    for split in _SPLIT_KEYS:
        paths = document.get(split)
        if isinstance(paths, str):
            paths = [paths]
        if isinstance(paths, list):
            config.splits[split] = [storable_text(str(path)) for path in paths if path]
    return config


def _parse_class_names(names: Any) -> dict[str, str]:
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
    """Return whether text has YOLO's rows. An empty file counts, since it says that there are no objects."""
    rows = _split_rows(text[: 2**16])
    return not rows or any(len(cells) >= 5 and all(map(_NUMBER.fullmatch, cells[:5])) for _, cells in rows[:20])


def has_label_rows(data: bytes) -> bool:
    """Return whether a file has at least one of YOLO's rows. An empty one without an image needs no report."""
    return bool(data.strip()) and looks_like_labels(data[:2_000].decode("latin-1"))


def is_mostly_numbers(text: str) -> bool:
    words = text[:2_000].split()
    return 2 * sum(_NUMBER.fullmatch(word) is not None for word in words) > len(words)


def read_labels(text: str, config: YoloConfig | None) -> Record:
    return Record("", partial(_load_annotations, text, config))


def _split_rows(text: str) -> list[tuple[int, list[str]]]:
    """Return the line number and the cells of each row that is not empty or a comment."""
    rows = []
    for number, line in enumerate(text.splitlines(), 1):
        cells = line.partition("#")[0].split()
        if len(cells) >= 5 and not cells[0].endswith(","):  # Spaces part the cells, so any comma is a decimal one.
            rows.append((number, [cell.replace(",", ".") for cell in cells]))
        elif cells:
            rows.append((number, re.split(r"[,;\s]+", line.strip())))
    return rows


def _load_annotations(text: str, config: YoloConfig | None, size: Size | None, notes: list[str]) -> list[Annotation]:
    rows = _split_rows(text)
    if rows and size is None:
        raise InvalidInput("YOLO's coordinates are fractions of the image, whose size is not known yet. Index it.")
    has_ids = _has_track_ids([cells for _, cells in rows], config, notes)
    convert = partial(_convert_row, config=config, has_ids=has_ids, size=size or (0, 0), notes=notes)
    return clean_annotations([cells for _, cells in rows], notes, convert, "Line", [number for number, _ in rows])


def _has_track_ids(rows: list[list[str]], config: YoloConfig | None, notes: list[str]) -> bool:
    """Return whether the rows are a tracker's, which end in an id. Only an id of 1 could also be a fraction."""
    ids = [int(cells[-1].partition(".")[0]) for cells in rows if _may_end_in_id(cells, config)]
    if any(id_ > 1 for id_ in ids):
        return True
    if len(rows) != 1 or ids != [1] or rows[0][-1] != "1":
        return False
    values = [float(cell) for cell in rows[0][1:]]
    if _count_keypoint_values(config):
        return True  # Rows of poses have a known length, and a score of exactly 1 is rare.
    if len(values) == 6 and all(
        0 <= values[n] + side * values[n + 2] / 2 + 0.01 <= 1.02 for n in (0, 1) for side in (-1, 1)
    ):
        notes.append(
            "A row of six numbers that end in 1 is read as a box, a score and a track id, and not as a triangle."
        )
        return True
    if len(values) == 5:
        notes.append("A last number of 1 is read as a score. It could also be a track id.")
    return False


def _may_end_in_id(cells: list[str], config: YoloConfig | None) -> bool:
    if len(cells) < 6 or not _WHOLE_NUMBER.fullmatch(cells[-1]) or not all(map(_NUMBER.fullmatch, cells)):
        return False
    if keypoint_values := _count_keypoint_values(config):
        return len(cells) - keypoint_values in (6, 7)
    values = [float(cell) for cell in cells[1:]]
    looks_like_pose = len(values) % 3 == 1 and all(flag in (0, 1, 2) for flag in values[6::3])
    return max(values[:-1]) < 2 and not looks_like_pose


def _count_keypoint_values(config: YoloConfig | None) -> int:
    return math.prod(config.keypoint_shape) if config and config.keypoint_shape else 0


def _convert_row(
    cells: list[str], config: YoloConfig | None, has_ids: bool, size: Size, notes: list[str]
) -> dict[str, Any]:
    """Turn the cells of a row into a box, a pose or a polygon, in pixels."""
    if len(cells) in (9, 10) and not _NUMBER.fullmatch(cells[8]) and all(map(_NUMBER.fullmatch, cells[9:])):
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
    annotation: dict[str, Any] = {
        "label": config.names.get(label, label) if config else label,
        "attributes": {"category_id": int(number)},
    }
    if has_ids and _may_end_in_id(cells, config):
        annotation["attributes"]["track_id"] = int(values.pop())
    elif len(values) == 5 and _WHOLE_NUMBER.fullmatch(cells[1]) and values[0] > 1 and max(values[1:]) < 2:
        raise InvalidInput("Its second number is no fraction. A track id must be the last number of its row.")
    keypoint_count, values_per_keypoint = config.keypoint_shape if config and config.keypoint_shape else (0, 0)
    keypoint_values = keypoint_count * values_per_keypoint
    has_pose = keypoint_count > 0 and len(values) - keypoint_values in (4, 5)
    # Boxes and polygons have an even number of values, so one that is left over is a confidence.
    has_confidence = (len(values) - keypoint_values if has_pose else len(values)) % 2 == 1
    if has_confidence:
        annotation["confidence"] = values.pop()
    if len(values) > 4 and not has_pose:
        if max(values) >= 2 or annotation.get("confidence", 0) > 1:
            raise InvalidInput("It is no polygon of fractions. Poses need kpt_shape in data.yaml.")
        return annotation | {"polygons": [_to_pixels(values, size)]}
    x, y, box_width, box_height = values[:4]
    annotation["bbox"] = _to_pixels([x - box_width / 2, y - box_height / 2, box_width, box_height], size)
    annotation["keypoints"] = []
    for start in range(4, len(values), values_per_keypoint or 1):
        point = values[start : start + values_per_keypoint]
        # Without a flag of its own, a keypoint is visible unless it lies at (0, 0).
        implied_visibility = 2 if any(point) else 0
        visibility = point[2] if values_per_keypoint == 3 else implied_visibility
        annotation["keypoints"].append([*_to_pixels(point[:2], size), visibility])
    return annotation


def _to_pixels(fractions: list[float], size: Size) -> list[float]:
    return [round(fraction * size[number % 2], _DECIMALS) for number, fraction in enumerate(fractions)]


def _read(file: InputFile) -> ParsedFile:
    config = file.yolo_config
    return ParsedFile("yolo", [read_labels(file.text, config)], config.classes if config else [])


READER = Reader(
    "yolo",
    (".txt",),
    lambda file: file.is_paired and looks_like_labels(file.text),
    _read,
    for_one_asset=True,
    rank=40,
    version=2,
)
