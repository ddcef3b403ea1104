"""Reads a table that has a row for each box."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from curation.formats import shapes
from curation.formats.annotations import clean_annotations
from curation.formats.readers.base import ParsedFile, ReadOptions, Record, Size, parse_size
from curation.formats.readers.box_numbers import choose_units, convert_box, find_coordinates, parse_box
from curation.formats.readers.delimited import is_usual_key_column, simplify_column_name
from curation.formats.readers.table_records import group_rows
from curation.formats.readers.tables import Table
from scenebox.errors import InvalidInput, name_some
from scenebox.geometry import Annotation

_LABEL_COLUMNS = ("label", "class", "classname", "category", "labelname", "categoryname", "name", "type")
_OTHER_LABEL_COLUMNS = (
    *("labels", "classes", "cls", "object", "tag", "annotationtag", "species"),
    *("classid", "categoryid", "labelid", "classidx", "classindex"),
)
_CONFIDENCE_COLUMNS = ("confidence", "score", "conf")
_PACKED_COLUMNS = ("bbox", "box", "boundingbox", "bndbox")
_UNNAMED_CLASS = "object"
_MAX_PAST_EDGE = 0.01


@dataclass
class BoxColumns:
    """Says where in a table's rows the parts of a box are."""

    numbers: list[str]
    """These are four columns, or one that holds all four numbers."""
    format: str | None
    label: str | None
    confidence: str | None
    class_names: dict[str, str] = field(default_factory=dict)
    """This replaces labels that are ids."""


def find_box_columns(table: Table, key: str) -> BoxColumns | None:
    """Return the columns that look like the parts of a box, or None if there are none."""
    by_name = {simplify_column_name(column): column for column in table.columns if column != key}
    packed = [by_name[name] for name in _PACKED_COLUMNS if name in by_name]
    if coordinates := find_coordinates(by_name.values()):
        numbers, format = coordinates
    elif packed and any(_read_numbers(table, packed[:1])):
        numbers, format = packed[:1], None
    else:
        return None
    labels = [by_name[name] for name in _LABEL_COLUMNS if name in by_name]
    if format:  # A bare x and y beside a `camera_name` are no box.
        labels += [c for name, c in by_name.items() if name.endswith(_LABEL_COLUMNS) and not is_usual_key_column(c)]
    labels += [by_name[name] for name in _OTHER_LABEL_COLUMNS if name in by_name]
    scores = (by_name[name] for name in _CONFIDENCE_COLUMNS if name in by_name)
    confidence = next((name for name in scores if any(map(_is_number, table.get_values(name)))), None)
    return BoxColumns(numbers, format, next(iter(labels), None), confidence)


def explain_doubt(table: Table, key: str, columns: BoxColumns, options: ReadOptions) -> str | None:
    """Return why the table is not read as boxes without the user's word, or None if it is."""
    if options.box_format:
        return None
    if len(columns.numbers) == 1:
        return (
            f"The column {columns.numbers[0]!r} is kept as metadata, since it does not say what its numbers mean. "
            'To read boxes, give box_format="xywh", "xyxy" or "cxcywh".'
        )
    if columns.label is None and (columns.format is None or len(set(table.get_names(key))) == len(table.rows)):
        return (
            f"The columns {name_some(columns.numbers)} are kept as metadata, since no column names a class. "
            f'To read them as boxes, give box_format="{columns.format or "xywh"}".'
        )
    return None


def read_box_rows(table: Table, key: str, columns: BoxColumns, options: ReadOptions, notes: list[str]) -> ParsedFile:
    """Return a record for each asset, with the boxes of its rows."""
    units = options.box_units or choose_units(_read_numbers(table, columns.numbers))
    format = columns.format or _choose_format(table, columns, units, options, notes)
    if columns.label is None:
        notes.append(f"No column names a class, so each box is labelled {_UNNAMED_CLASS!r}.")
    if turns := [name for name in table.columns if simplify_column_name(name) in ("angle", "rotation", "theta")]:
        notes.append(f"The column {turns[0]!r} becomes an attribute, and does not turn the boxes.")

    def convert(number: int, size: Size | None) -> dict[str, Any]:
        row = {name: value for name, value in table.rows[number].items() if name != key}
        cells = [row.pop(column, None) for column in columns.numbers]
        numbers = parse_box(cells if len(cells) > 1 else cells[0])
        # Beside a box, these are the image's.
        declared = parse_size(row.pop("width", None), row.pop("height", None))
        box = convert_box(numbers, format, units, size or declared, is_checked=not options.box_units)
        label = row.pop(columns.label, None) if columns.label else _UNNAMED_CLASS
        if columns.label and table.raw_cells and type(label) is not int:
            label = table.raw_cells[columns.label][number]  # A class such as `true` or `1.5` is named as written.
        if isinstance(label, str) and label in columns.class_names:
            row[columns.label or ""], label = label, columns.class_names[label]
        confidence = (
            row.pop(columns.confidence) if columns.confidence and _is_number(row.get(columns.confidence)) else None
        )
        return {"label": label, "bbox": box, "confidence": confidence, "attributes": row}

    def load(numbers: list[int], size: Size | None, notes: list[str]) -> list[Annotation]:
        # A row with nothing but the name lists the image as having no objects.
        parts = [*columns.numbers, columns.label or ""]
        filled = [number for number in numbers if any(map(_is_filled, map(table.rows[number].get, parts)))]
        lines = [table.row_numbers[number] for number in filled]
        return clean_annotations(filled, notes, lambda number: convert(number, size), table.row_label, lines)

    records = [Record(name, partial(load, numbers)) for name, numbers in group_rows(table, key).items()]
    is_all_scored = columns.confidence is not None and all(map(_is_number, table.get_values(columns.confidence)))
    return ParsedFile(table.format, records, key=key, is_all_scored=is_all_scored)


def _is_number(cell: Any) -> bool:
    try:
        shapes.parse_number(cell, "The cell")
    except InvalidInput:
        return False
    return True


def _is_filled(cell: Any) -> bool:
    return cell not in (None, [], "[]")


def _read_numbers(table: Table, columns: list[str]) -> Iterator[list[float]]:
    """Yield the numbers of each row that has a box."""
    rows = zip(*map(table.get_values, columns), strict=True)
    for cells in rows:
        with suppress(InvalidInput):
            yield parse_box(list(cells) if len(cells) > 1 else cells[0])


def _choose_format(table: Table, columns: BoxColumns, units: str, options: ReadOptions, notes: list[str]) -> str:
    """Say what a bare x and y are. In pixels they are the corner, as in COCO, but YOLO's fractions give the centre."""
    if options.box_format and (options.box_format != "xyxy" or len(columns.numbers) == 1):
        return options.box_format
    if units == "pixels":
        return "xywh"
    reach = max(
        (max(x + width, y + height) for x, y, width, height in _read_numbers(table, columns.numbers)), default=0
    )
    format, place = ("cxcywh", "centre") if reach > 1 + _MAX_PAST_EDGE else ("xywh", "top left corner")
    notes.append(
        f"The columns {name_some(columns.numbers[:2])} are read as the box's {place}, in fractions of the image. "
        'Give box_format="xywh" for the corner, or "cxcywh" for the centre.'
    )
    return format
