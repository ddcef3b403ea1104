"""Reads label maps: the files that name the values or colours of masks, and the numbers in lists of classes."""

import csv
import functools
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from curation.formats.annotations import clean_name, normalize_label
from curation.formats.readers.base import InputFile, convert_parse_errors
from curation.formats.readers.yolo import read_config
from curation.formats.text import parse_json
from scenebox.constants import LABEL_MAP_PATTERNS
from scenebox.errors import InvalidInput

_MAX_BYTES = 4 * 2**20
_MAX_TITLE_LINES = 5
_RGB = r"(?P<r>[0-9]{1,3})[,; \t]+(?P<g>[0-9]{1,3})[,; \t]+(?P<b>[0-9]{1,3})"
_NUMBER_FIRST = re.compile(r"(?P<id>[0-9]{1,9})[:,;= \t]+(?P<name>.+)")
_LINE_FORMS = (
    re.compile(rf"(?P<name>[^:]+):\s*(?:{_RGB})?\s*:.*"),  # CVAT and Datumaro write this one.
    re.compile(rf"{_RGB}[,; \t]+(?P<name>.+)"),
    re.compile(rf"(?P<name>.*?[^:,; \t])[:,; \t]+{_RGB}"),
    _NUMBER_FIRST,
    re.compile(r"(?P<name>.*?[^:,;= \t])[:,;= \t]+(?P<id>[0-9]{1,9})"),
)
_NO_NAME = re.compile(r'::|[0-9]"?[,;]\s*"?[0-9]|[,;\t][0-9]+$|^```|^r,g,b')
_COLUMNS = {
    "id": re.compile(r"(?:class|label|category|pixel)?[ _]?(?:id|idx|index|value|number)"),
    "name": re.compile(r"(?:class|label|category)?[ _]?names?|class|label|category"),
    **{color[0]: re.compile(f"{color[0]}|{color}") for color in ("red", "green", "blue")},
}
_TOTAL = re.compile(r"\s*(?:(?:grand )?totals?|sum):?\s*", re.IGNORECASE)
_IMAGE_NAME = re.compile(r"\.(?:jpe?g|png|bmp|tiff?|webp)\b", re.IGNORECASE)
_Entry = dict[str, Any]
"""This has a class's `name`, and maybe its `id` and the `r`, `g` and `b` of its colour."""


@dataclass
class LabelMap:
    """Names classes by their number, as "3", and by their colour, as "#ff0000"."""

    names: dict[str, str] = field(default_factory=dict)
    path: str = ""
    is_plain_list: bool = False
    """This is true if nothing but the order of the names gives their numbers, which then count from 0."""

    @property
    def classes(self) -> list[str]:
        """Return the names in the order of their numbers, whatever that of the file."""
        keys = sorted(self.names, key=lambda key: int(key) if key.isdecimal() else math.inf)
        return list(dict.fromkeys(map(self.names.__getitem__, keys)))


def find_label_map(file: InputFile) -> LabelMap:
    """Return the names that the user has given, or else the nearest label map around a file. It may be empty."""
    if file.class_names:
        return LabelMap(file.class_names)
    patterns = list(LABEL_MAP_PATTERNS)
    while neighbour := file.find_neighbour(*patterns):
        try:
            label_map = _parse(neighbour)
        except InvalidInput as error:
            raise InvalidInput(f"Its label map {neighbour.path} is faulty: {error}") from None
        if label_map.names:
            file.notes += [f"{neighbour.path}: {note}" for note in neighbour.notes]
            return label_map
        # A file with such a name may also list images with their classes.
        if neighbour.name.lower() not in patterns:
            break
        patterns.remove(neighbour.name.lower())
    return LabelMap()


@functools.lru_cache(maxsize=8)
@convert_parse_errors()
def _parse(file: InputFile) -> LabelMap:
    if file.suffix == ".yaml":
        return _read_data_yaml(file)
    if _IMAGE_NAME.search(file.head):
        return LabelMap()
    if len(file.data) > _MAX_BYTES:
        raise InvalidInput(f"It may have at most {_MAX_BYTES:,} bytes.")
    if file.suffix == ".json":
        entries = list(_read_json(parse_json(file.text)))
    else:
        lines = [line.strip()[:1_000] for line in file.text.splitlines()]
        # LabelMe gives the number -1 to __ignore__.
        lines = [line for line in lines if line.strip(",;") and not line.startswith("#") and line != "__ignore__"]
        entries = _drop_totals(_read_columns(lines) or _read_lines(lines), file.notes)
    label_map = LabelMap(path=file.path, is_plain_list=all(entry.keys() == {"name"} for entry in entries))
    for position, entry in enumerate(entries):
        name = clean_name(normalize_label(entry.get("name")), f"name of class {position}")
        for key in _get_keys(position, entry):
            if label_map.names.setdefault(key, name) != name and not key.startswith("#"):
                raise InvalidInput(f"The number {key} has two names.")
    return label_map


def _read_data_yaml(file: InputFile) -> LabelMap:
    """Take the names of Ultralytics' dataset of masks. A dataset of boxes has no number for the background."""
    if not re.search(r"^masks_dir\s*:", file.head, re.MULTILINE):
        return LabelMap()
    config = read_config(file.path, file.data, file.notes, file.options.encoding)
    return LabelMap(config.names if config else {}, file.path)


def _drop_totals(entries: list[_Entry], notes: list[str]) -> list[_Entry]:
    """Leave out a spreadsheet's last row of sums. On receipts, `total` is a class like any other, so the sums count."""
    if not entries or not _TOTAL.fullmatch(entries[-1]["name"]):
        return entries
    *others, last = entries
    roles = [role for role in last if role != "name" and last[role]]
    with suppress(ValueError, TypeError):
        if roles and all(float(last[role]) == sum(float(entry[role]) for entry in others) for role in roles):
            notes.append(f"Its last row, {last['name']!r}, holds the sums of the others, and is not taken for a class.")
            return others
    return entries


def _get_keys(position: int, entry: _Entry) -> list[str]:
    try:
        keys = [str(int(float(entry.get("id", position))))]
        if entry.get("r") is not None:
            keys.append("#" + bytes(int(float(entry[channel])) for channel in "rgb").hex())
    except (ValueError, TypeError, KeyError, OverflowError):
        raise InvalidInput(f"The number or colour of {str(entry['name'])[:80]!r} is not valid.") from None
    return keys


def _read_lines(lines: list[str]) -> list[_Entry]:
    """Read lines that all have one of the usual forms, or else are plain names. A mix could shift every number."""
    if all(line.startswith('"') for line in lines):  # A spreadsheet has saved them.
        lines = [line.replace('"', "") for line in lines]
    lines = [line.rstrip(",;") for line in lines]
    odd_line = next((line for line in lines if _NO_NAME.search(line)), None)
    for form in _LINE_FORMS:
        entries = [match.groupdict() for match in map(form.fullmatch, lines) if match]
        # Names such as "class 1" and "class 2" only look like a name and its number.
        if len({entry["name"] for entry in entries}) > len(lines) // 2:
            if len(entries) == len(lines):
                return entries
            if odd_line or form is _NUMBER_FIRST:
                odd_line = next(line for line in lines if not form.fullmatch(line))
                break
    if odd_line:
        raise InvalidInput(f"The line {odd_line[:80]!r} is not like the others, or not of a known form.")
    return [{"name": line} for line in lines]


def _read_columns(lines: list[str]) -> list[_Entry]:
    """Read a table whose header has a column of names, and another of numbers or colours. Titles may come first."""
    for delimiter in ",;\t":
        rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
        for start, header in enumerate(rows[:_MAX_TITLE_LINES], 1):
            columns = _find_columns(header)
            if "name" in columns and len(columns) > 1:
                padded = (row + [""] * len(header) for row in rows[start:])
                return [{role: row[index] for role, index in columns.items()} for row in padded]
    return []


def _find_columns(header: Iterable[str]) -> dict[str, int]:
    columns: dict[str, int] = {}
    for index, title in enumerate(header):
        for role, pattern in _COLUMNS.items():
            if pattern.fullmatch(title.strip().lower()):
                columns.setdefault(role, index)
    return columns


def _read_json(document: Any) -> Iterator[_Entry]:
    """Read a list of names or of records, or an object that maps numbers to names, or names to numbers or colours."""
    if isinstance(document, dict):
        wrapped = (document.get(key) for key in ("id2label", "labels", "classes", "categories", "names"))
        document = next((inner for inner in wrapped if isinstance(inner, list | dict)), document)
    if isinstance(document, list):
        for item in document:
            if isinstance(item, dict):
                values = list(item.values())
                yield {role: values[index] for role, index in _find_columns(item).items()}
            else:
                yield {"name": item}
        return
    for key, value in document.items():
        if key.isdecimal() and not isinstance(value, int):
            # Keras lists ImageNet's classes as a WordNet id and a name. Two of those names occur twice.
            yield {"id": key, "name": " ".join(value) if isinstance(value, list) else value}
        elif isinstance(value, list):
            yield {"name": key, **dict(zip("rgb", value, strict=True))}
        else:
            yield {"name": key, "id": value}
