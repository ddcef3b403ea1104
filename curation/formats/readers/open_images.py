"""Reads Open Images' tables of boxes, masks and image-level labels, and the descriptions that name its classes."""

import csv
import functools
import posixpath
import re
from dataclasses import replace
from functools import partial

import numpy as np
from PIL import Image

from curation.formats.annotations import clean_annotations, normalize_label
from curation.formats.index_maps import decode_index_map
from curation.formats.readers.base import AnnotationLoader, InputFile, ParsedFile, Record, Size
from curation.formats.readers.box_tables import BoxColumns, find_box_columns, read_box_rows
from curation.formats.readers.delimited import simplify_column_name
from curation.formats.readers.splits import split_from_file
from curation.formats.readers.table_records import group_rows
from curation.formats.readers.tables import Table
from scenebox.errors import InvalidInput, name_some
from scenebox.geometry import Annotation, encode_mask

IMAGE_LABELS = "image_labels"
"""Image-level labels get this label source, so that they and the boxes do not compete for an image."""
_NAMES = ("ImageID", "LabelName")
_CLASS_ID = re.compile(r"/[mg]/\w+")
_DESCRIPTIONS = ("*class-descriptions*.csv", "*/*class-descriptions*.csv", "classes.csv", "metadata/classes.csv")
_MASK_FOLDERS = (
    "masks/{digit}/",
    "masks/{DIGIT}/",
    "masks/",
    "masks/{split}/",
    "{split}-masks-{digit}/",
    "{split}-masks/",
    "{split}_masks/",
    "",
)
"""Open Images has an archive for each split and first digit of the names, and FiftyOne a folder for each digit."""
_BOXES_PER_MASK = 10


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
    columns = replace(columns, class_names=_find_class_names(file, table, columns.label or ""))
    parsed = read_box_rows(table, key, columns, file.options, file.notes)
    if mask_column := next((name for name in table.columns if simplify_column_name(name) == "maskpath"), None):
        masks, rows = _Masks(file, mask_column), group_rows(table, key)
        for record in parsed.records:
            record.labels = record.labels and partial(masks.add_to_boxes, record.labels)
            record.weight = _BOXES_PER_MASK * len(rows[record.name])
        parsed.spare_label_source = posixpath.splitext(file.name)[0]
    return parsed


class _Masks:
    """Finds the picture that each row of one table names, and gives the row's box that mask."""

    def __init__(self, file: InputFile, column: str) -> None:
        self._file, self._column, self._split = file, column, split_from_file(file.path) or "train"
        self._folders = [around + folder for around in ("", "../") for folder in _MASK_FOLDERS]
        self._has_missed = False

    def add_to_boxes(self, load_boxes: AnnotationLoader, size: Size | None, notes: list[str]) -> list[Annotation]:
        annotations = load_boxes(size, notes) or []
        for annotation in annotations:
            name = str(annotation["attributes"].get(self._column, ""))
            try:
                if size and (picture := self._find(name)):
                    annotation |= {"type": "mask", "mask": encode_mask(_stretch(picture.data, size))}
            except InvalidInput as error:
                notes.append(f"{name[:200]}: {error} Only its box is kept.")
        return annotations

    def _find(self, name: str) -> InputFile | None:
        digit = name[:1] if name[:1].isalnum() else ""
        for template in self._folders if name else ():
            folder = template.format(split=self._split, digit=digit, DIGIT=digit.upper())
            if picture := self._file.read_neighbour(folder + name):
                self._folders.sort(key=lambda other: other != template)  # The next one is likely to lie there too.
                return picture
        if not self._has_missed:
            self._has_missed = True
            self._file.notes.append(
                f"Rows whose mask is not found give only a box, as for {name[:200]!r}. Put the pictures into a folder "
                "called masks, beside this file or beside its folder."
            )
        return None


def _stretch(data: bytes, size: Size) -> np.ndarray:
    """Return a mask's pixels at the size of its image. Open Images draws them at a resolution of their own."""
    picture = Image.fromarray(decode_index_map(data).values != 0)
    if abs(picture.width * size[1] / (picture.height * size[0]) - 1) > 0.02:
        raise InvalidInput(f"It is {picture.width}x{picture.height}, which does not fit a {size[0]}x{size[1]} image.")
    return np.asarray(picture.resize(size, Image.Resampling.NEAREST))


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
