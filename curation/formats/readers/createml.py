"""Reads the JSON of Apple's Create ML, as Roboflow and labelImg write it too. A box is given by its centre."""

import re
from functools import partial
from typing import Any

from curation.formats import shapes
from curation.formats.annotations import clean_annotations, normalize_label
from curation.formats.readers.base import InputFile, ParsedFile, Reader, Record, Size
from curation.formats.readers.splits import split_from_file
from curation.formats.text import parse_json
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation

_NAME_KEYS = ("image", "imagefilename", "imageFilename", "imageURL", "filename", "path")
_LIST_KEYS = ("annotations", "annotation")
_BOX_KEYS = ("x", "y", "width", "height")
_SIGN = re.compile(r'"annotations?"\s*:\s*\[(?:\s*\]|.{0,2000}?"coordinates"\s*:\s*\{)', re.DOTALL)


def _claims(file: InputFile) -> bool:
    has_name = any(f'"{key}"' in file.head for key in _NAME_KEYS)
    return file.head.lstrip().startswith("[") and has_name and _SIGN.search(file.head) is not None


def _read(file: InputFile) -> ParsedFile | None:
    entries = parse_json(file.text)
    items = (item for entry in entries for item in _get(entry, _LIST_KEYS, list) or [])
    has_boxes = [isinstance(item, dict) and "coordinates" in item for item in items]
    if (has_boxes and not any(has_boxes)) or not any(_get(entry, _NAME_KEYS, str) for entry in entries):
        return None
    records, split = [], split_from_file(file.path)
    for number, entry in enumerate(entries, 1):
        if not (name := _get(entry, _NAME_KEYS, str)):
            file.notes.append(f"Entry {number} is left out: it names no image.")
            continue
        boxes = _get(entry, _LIST_KEYS, list)
        fields = {key: value for key, value in entry.items() if value is not name and value is not boxes}
        labels = None if boxes is None else partial(_load_annotations, boxes)
        records.append(Record(name, labels, fields.copy, split, location=f"Entry {number}"))
    return ParsedFile("createml", records)


def _get(entry: Any, keys: tuple[str, ...], kind: type) -> Any:
    """Return the first value of this kind that an entry has under one of the keys."""
    values = map(entry.get, keys) if isinstance(entry, dict) else ()
    return next((value for value in values if isinstance(value, kind)), None)


def _load_annotations(items: list[Any], size: Size | None, notes: list[str]) -> list[Annotation]:
    annotations = clean_annotations(items, notes, _convert_box)
    if size and min(size) > 2 and annotations and all(max(each["bbox"]) <= 1 for each in annotations):
        raise InvalidInput("Its coordinates are fractions, and Create ML's are pixels. It gives no labels.")
    return annotations


def _convert_box(item: Any) -> dict[str, Any]:
    if not isinstance(item, dict) or not isinstance(item.get("coordinates"), dict):
        raise InvalidInput("It has no coordinates.")
    x, y, width, height = (shapes.parse_number(item["coordinates"].get(key), key) for key in _BOX_KEYS)
    attributes = {key: value for key, value in item["coordinates"].items() if key not in _BOX_KEYS}
    attributes |= {key: value for key, value in item.items() if key not in ("label", "coordinates", "confidence")}
    return {
        "label": normalize_label(item.get("label")),
        "bbox": [round(x - width / 2, 9), round(y - height / 2, 9), width, height],
        "confidence": item.get("confidence"),
        "attributes": attributes,
    }


READER = Reader("createml", (".json",), _claims, _read, rank=24)
