"""Reads Open Images' tables of boxes and of image-level labels, and the descriptions that name its classes."""

import csv
import functools
import re
from dataclasses import replace
from functools import partial

from curation.formats.annotations import clean_annotations, normalize_label
from curation.formats.readers.base import InputFile, ParsedFile, Record, Size
from curation.formats.readers.box_tables import BoxColumns, find_box_columns, read_box_rows
from curation.formats.readers.delimited import simplify_column_name
from curation.formats.readers.splits import split_from_file
from curation.formats.readers.table_records import group_rows
from curation.formats.readers.tables import Table
from scenebox.errors import name_some
from scenebox.geometry import Annotation

IMAGE_LABELS = "image_labels"
"""Image-level labels get this label source, so that they and the boxes do not compete for an image."""
_NAMES = ("ImageID", "LabelName")
_CLASS_ID = re.compile(r"/[mg]/\w+")
_DESCRIPTIONS = ("*class-descriptions*.csv", "*/*class-descriptions*.csv", "classes.csv", "metadata/classes.csv")


def is_class_descriptions(file: InputFile) -> bool:
    """Return whether the file only names classes. It is then read for the tables that need it."""
    lines = file.head[:1_000].splitlines()[:2] if "class" in file.name.lower() else []
    return any(_CLASS_ID.fullmatch(line.partition(",")[0].strip('\ufeff"')) for line in lines)


def read_open_images(file: InputFile, table: Table) -> ParsedFile | None:
    """Return the table's boxes or image-level labels, or None if it is not one of Open Images'."""
    by_name = {simplify_column_name(column): column for column in table.columns}
    key, label = by_name.get("imageid", ""), by_name.get("labelname", "")
    # Other datasets use these words too, so in another spelling they count only with Open Images' class ids.
    if not (key and label) or ((key, label) != _NAMES and not any(map(_CLASS_ID.fullmatch, table.get_names(label)))):
        return None
    if columns := find_box_columns(table, key):
        parsed = _read_boxes(file, table, key, replace(columns, label=label))
    elif by_name.keys() - {"source"} == {"imageid", "labelname", "confidence"}:
        parsed = _read_image_labels(file, table, key, label, by_name["confidence"])
    else:
        return None
    split = split_from_file(file.path)
    for record in parsed.records:
        record.split = split
    return parsed


def _read_boxes(file: InputFile, table: Table, key: str, columns: BoxColumns) -> ParsedFile:
    # People's boxes all have a confidence of 1, which must not make them look like predictions.
    if columns.confidence and all(value == 1 for value in table.get_values(columns.confidence)):
        columns = replace(columns, confidence=None)
    if "MaskPath" in table.columns:
        file.notes.append("Only its boxes are read, and not the masks that MaskPath names.")
    columns = replace(columns, class_names=_find_class_names(file, table, columns.label or ""))
    return read_box_rows(table, key, columns, file.options, file.notes)


def _read_image_labels(file: InputFile, table: Table, key: str, label_column: str, score_column: str) -> ParsedFile:
    names = _find_class_names(file, table, label_column)
    if absent := sum(confidence == 0 for confidence in table.get_values(score_column)):
        file.notes.append(f"Rows that say that a class is absent give no annotation, and it has {absent:,}.")

    def load(numbers: list[int], size: Size | None, notes: list[str]) -> list[Annotation]:
        items = []
        for row in (table.rows[number] for number in numbers):
            attributes = {name: value for name, value in row.items() if name not in (key, score_column)}
            label, confidence = row.get(label_column), row.get(score_column)
            if confidence != 0:
                score = None if confidence == 1 else confidence
                items.append({"label": names.get(str(label), label), "confidence": score, "attributes": attributes})
        return clean_annotations(items, notes)

    records = [Record(name, partial(load, numbers)) for name, numbers in group_rows(table, key).items()]
    return ParsedFile(table.format, records, key=key, label_sources=[IMAGE_LABELS])


def _find_class_names(file: InputFile, table: Table, label_column: str) -> dict[str, str]:
    """Return the name of each class id in the table, and add a note about those that have none."""
    ids = set(filter(_CLASS_ID.fullmatch, set(table.get_names(label_column))))
    if not ids:
        return {}
    descriptions = file.find_neighbour(*_DESCRIPTIONS)
    if descriptions is None:
        file.notes.append(f"No class-descriptions.csv comes with it, so labels are ids such as {min(ids)}.")
        return {}
    names = _parse_descriptions(descriptions)
    file.notes += [f"{descriptions.path}: {note}" for note in descriptions.notes]
    if unnamed := sorted(ids - names.keys()):
        file.notes.append(
            f"{descriptions.path} does not name these classes, which keep their ids: {name_some(unnamed)}."
        )
    return names


@functools.lru_cache(maxsize=2)
def _parse_descriptions(file: InputFile) -> dict[str, str]:
    rows = csv.reader(file.text.splitlines())
    return {cells[0].strip(): normalize_label(cells[1]) for cells in rows if len(cells) > 1 and cells[1].strip()}
