"""Turns a table's rows into statements: of metadata, of one box each, or of an export's annotations."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from curation.formats import shapes
from curation.formats.annotations import clean_annotation, clean_annotations, clean_name
from curation.formats.delimited import bare_name, may_head_files
from curation.formats.media import has_media_suffix
from curation.formats.readers.base import ParsedFile, Record, Size
from curation.formats.readers.celeba import as_celeba, is_celeba
from curation.formats.readers.tables import ANNOTATIONS_COLUMN, FILE_COLUMN, LABELLED_COLUMN, OWN_PREFIX, Table
from scenebox.errors import InvalidInput, name_some
from scenebox.geometry import Annotation

CountMatches = Callable[[Sequence[str]], int]
"""How many of these names are those of assets."""

_OWN_KEYS = ("asset.uri", FILE_COLUMN, "asset.path", "asset.name")
_LABEL_COLUMNS = ("label", "class", "classname", "category", "name", "type")
_ROWS_TO_TRY = 1_000


def choose_key(table: Table, wanted: str | None, count_found: CountMatches, was_given: bool = True) -> str:
    """The column that names the assets. Bare numbers count only under a name like `image_id`: others are positions.

    In a table that was merely found, a plain `id` may as well be that of a category.
    """
    if wanted is not None:
        same = [name for name in table.columns if name == wanted] or [
            name for name in table.columns if bare_name(name) == bare_name(wanted)
        ]
        if len(same) != 1:
            raise InvalidInput(f"There is no column {wanted!r}. The columns are: {name_some(table.columns, most=30)}.")
        return same[0]
    scores = {}
    for column in [name for name in _OWN_KEYS if name in table.columns and table.is_ours] or table.columns:
        everything = [name for name in table.names_in(column) if name]
        names = everything[:: len(everything) // _ROWS_TO_TRY + 1]
        are_files, are_numbers = any(map(has_media_suffix, names)), all(map(_is_number, names))
        is_usual = may_head_files(column) and (was_given or not are_numbers or bare_name(column) != "id")
        if names and (are_files or is_usual or (len(set(names)) == len(names) and not are_numbers)):
            found = count_found(names) or (
                is_usual and len(names) < len(everything) and min(1, count_found(everything))
            )
            if found or are_files:
                has_folders = any("/" in name or "\\" in name for name in names)
                scores[column] = (found > 0, is_usual and not are_numbers, are_files, found / len(names), has_folders)
    highest = max(scores.values(), default=None)
    best = [column for column, score in scores.items() if score == highest]
    if not best:
        columns = [name for name in table.columns if name != FILE_COLUMN]
        raise NoKeyColumn(
            f"No column names indexed files. The columns are: {name_some(columns, most=30)}. "
            "Index the files first, or name the column with key=."
        )
    if best[0] not in _OWN_KEYS and any(table.names_in(other) != table.names_in(best[0]) for other in best[1:]):
        raise InvalidInput(f"The columns {name_some(best)} all name files. Choose one with key=.")
    return best[0]


class NoKeyColumn(InvalidInput):
    """The table may be about something else altogether."""


def metadata_listing(path: str, table: Table, key: str, notes: list[str]) -> ParsedFile:
    statements = []
    has_labels = ANNOTATIONS_COLUMN in table.columns or LABELLED_COLUMN in table.columns
    for number, name in enumerate(_names(table, key)):
        place = f"{table.place_word} {table.places[number]}"
        if not name:
            notes.append(f"{place} is left out: it has no {key!r}.")
            continue
        labels = partial(_exported_labels, table, number) if has_labels else None
        statements.append(Record(name, labels, partial(_fields, table, number, key), location=place))
    listing = ParsedFile(table.format, statements, key=key, columns=table.columns)
    if LABELLED_COLUMN in table.columns:
        cells = (table.rows[number].get(LABELLED_COLUMN) for number in range(len(table.rows)))
        listing.label_sources = sorted(
            {clean_name(n, "label source") for cell in cells if isinstance(cell, list) for n in cell}
        )
    return as_celeba(table, listing) if is_celeba(path, table) else listing


def box_columns(table: Table, key: str) -> list[str] | None:
    """The label's column and the corners', in a table that has a row for each box."""
    by_name = {bare_name(column): column for column in table.columns if column != key}
    if not by_name.keys() >= set(shapes.CORNERS):
        return None
    labels = [by_name[name] for name in _LABEL_COLUMNS if name in by_name]
    labels += [column for name, column in by_name.items() if name.endswith(_LABEL_COLUMNS)]
    return [labels[0], *(by_name[name] for name in shapes.CORNERS)] if labels else None


def box_listing(table: Table, key: str, columns: list[str]) -> ParsedFile:
    rows: dict[str, list[int]] = {}
    for number, name in enumerate(_names(table, key)):
        rows.setdefault(name, []).append(number)
    statements = [Record(name, partial(_boxes, table, numbers, key, columns)) for name, numbers in rows.items()]
    return ParsedFile(table.format, statements, key=key)


def _names(table: Table, key: str) -> list[str]:
    names = table.names_in(key)
    return [name.removeprefix("'") for name in names] if key in _OWN_KEYS and table.written else names


def _is_number(text: str) -> bool:
    return text.isdigit() and not text.startswith("00")


def _fields(table: Table, number: int, key: str) -> dict[str, Any]:
    return {
        name: value
        for name, value in table.rows[number].items()
        if name != key and not (table.is_ours and name.startswith(OWN_PREFIX))
    }


def _exported_labels(table: Table, number: int, size: Size | None, notes: list[str]) -> list[Annotation] | None:
    row = table.rows[number]
    given = row.get(ANNOTATIONS_COLUMN) or []
    if not isinstance(given, list):
        raise InvalidInput("Its annotations are not a list. A spreadsheet may have cut the cell short.")
    return clean_annotations(given, notes) if given or row.get(LABELLED_COLUMN) else None


def _boxes(
    table: Table, numbers: list[int], key: str, columns: list[str], size: Size | None, notes: list[str]
) -> list[Annotation]:
    boxes = []
    for number in numbers:
        row = {name: value for name, value in table.rows[number].items() if name not in (key, "width", "height")}
        label, *corners = (row.pop(column, None) for column in columns)
        if label is None and corners == [None] * 4:
            continue  # The image is listed as having no objects.
        try:
            confidence = row.pop("confidence", None) or row.pop("score", None)
            given = {
                "label": label,
                "bbox": shapes.box_from_corners(corners),
                "confidence": confidence,
                "attributes": row,
            }
            boxes.append(clean_annotation(given, notes))
        except InvalidInput as error:
            notes.append(f"{table.place_word} {table.places[number]} is left out: {error}")
    return boxes
