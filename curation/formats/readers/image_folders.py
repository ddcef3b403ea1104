"""Reads the labels in Hugging Face's tables: `objects`, `label` and `labels`."""

import ast
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as parquet

from curation.formats.annotations import MAX_NAME_CHARACTERS, clean_annotations, normalize_label
from curation.formats.readers.base import AnnotationLoader, InputFile, ParsedFile, ReadOptions, Size
from curation.formats.readers.box_numbers import choose_units, convert_box, find_coordinates, parse_box
from curation.formats.readers.label_maps import find_label_map
from curation.formats.readers.splits import split_from_folder
from curation.formats.readers.table_records import read_metadata_rows
from curation.formats.readers.tables import Table
from curation.formats.text import parse_json
from scenebox.errors import InvalidInput, name_some
from scenebox.geometry import Annotation

ClassLabels = Mapping[str, list[str] | dict[str, str]]
"""This names the numbered classes of each column, such as `label` or `objects.category`."""

_OBJECTS = "objects"
_CLASS_COLUMNS = ("label", "labels")
_BOX_KEYS = ("bbox", "bboxes", "boxes", "box")
_CLASS_KEYS = (
    *("label", "labels", "category", "categories", "class", "classes", "name", "names", "category_name", "class_name"),
    *("category_id", "category_ids", "class_id", "class_ids", "label_id", "class_labels"),
)
_SCORE_KEYS = ("score", "scores", "confidence")
_METADATA_FILE = re.compile(r"metadata\.(?:csv|jsonl|parquet)", re.IGNORECASE)
_CLASS_NUMBER = re.compile("0|[1-9][0-9]{0,8}")
_MAX_LITERAL_CHARACTERS = 2**20
_MIN_ROWS_TO_JUDGE = 100


def read_image_folder(file: InputFile, table: Table, key: str) -> ParsedFile | None:
    """Return the table's fields and labels, or None if it has no labels in Hugging Face's form."""
    columns = [_OBJECTS] if has_objects(table) else []
    if not columns and file.options.box_format and has_box_lists(table):
        columns = [name for name in table.columns if name in (*_BOX_KEYS, *_CLASS_KEYS, *_SCORE_KEYS)]
    elif key.lower().replace(" ", "_") == "file_name" and _METADATA_FILE.fullmatch(file.name):
        columns += [name for name in _CLASS_COLUMNS if name in table.columns and _holds_classes(table, name)]
    if not columns:
        return None
    class_labels = _find_class_labels(file, table, columns)
    parsed = read_metadata_rows(file.path, table, key, file.notes)
    split = split_from_folder(file.path)
    for record in parsed.records:
        record.labels = partial(_load_row, record.metadata, columns, class_labels, file.options, file.notes)
        record.metadata = partial(_get_fields, record.metadata, columns, class_labels)
        record.split = split
    used = [names for path, names in class_labels.items() if path.partition(".")[0] in columns]
    names = (each.values() if isinstance(each, dict) else each for each in used)
    parsed.classes = list(dict.fromkeys(name for each in names for name in each))
    return parsed


def read_row(
    row: dict[str, Any], class_labels: ClassLabels, options: ReadOptions
) -> tuple[dict[str, Any], AnnotationLoader | None]:
    """Return the fields of one row of a dataset, and its labels if it has any."""
    columns = [name for name in _CLASS_COLUMNS if name in row and _is_class_cell(row[name])]
    if row.get(_OBJECTS) == [] or _is_objects_cell(row.get(_OBJECTS)):
        columns.append(_OBJECTS)
    labels = partial(_load_row, row.copy, columns, class_labels, options, None) if columns else None
    return _get_fields(row.copy, columns, class_labels), labels


def read_class_labels(schema_metadata: Mapping[bytes, bytes] | None) -> dict[str, list[str]]:
    """Return the class names that `datasets` keeps in the schema of a Parquet file."""
    document = parse_json((schema_metadata or {}).get(b"huggingface", b"{}").decode(errors="replace"))
    return dict(_find_names(document, ()))


def has_objects(table: Table) -> bool:
    return _OBJECTS in table.columns and any(map(_is_objects_cell, table.get_values(_OBJECTS)))


def has_box_lists(table: Table) -> bool:
    """Return whether a column has a list of boxes for each image, with their classes in another column."""
    cells = (_parse_cell(cell) for name in _BOX_KEYS if name in table.columns for cell in table.get_values(name))
    first = next(filter(None, cells), None)
    return isinstance(first, list) and isinstance(first[0], list)


def _find_names(node: Any, path: tuple[str, ...]) -> Iterator[tuple[str, list[str]]]:
    """Yield the path and the names of each ClassLabel under a document's `features`."""
    if isinstance(node, list):
        node = {"feature": node[0]} if node else {}
    if not isinstance(node, dict):
        return
    if node.get("_type") == "ClassLabel" and isinstance(node.get("names"), list) and "features" in path:
        column = ".".join(key for key in path[path.index("features") + 1 :] if key != "feature")
        yield column, [normalize_label(str(name)) for name in node["names"]]
    else:
        for key, inner in node.items():
            yield from _find_names(inner, (*path, key))


def _find_class_labels(file: InputFile, table: Table, columns: list[str]) -> ClassLabels:
    """Return the names of the table's numbered classes, and add a note about those that have none."""
    numbers: dict[str, set[int]] = {}
    words: dict[str, set[str]] = {}
    for number in range(len(table.rows)):
        with suppress(InvalidInput):  # Loading the row reports it.
            for column, item in _iter_items(table.rows[number], columns):
                key = _choose_class_key(item)
                if key and type(value := _to_number(item[key])) is int:
                    numbers.setdefault(_join(column, key), set()).add(value)
                elif key:
                    words.setdefault(_join(column, key), set()).add(str(value)[:80])
    for path in numbers.keys() & words.keys():
        file.notes.append(f"Among the numbers of {path!r}, these become classes too: {name_some(sorted(words[path]))}.")
    if file.class_names:  # The import renames the numbers.
        return {}
    declared: dict[str, list[str]] = {}
    if table.format == "parquet":
        declared = read_class_labels(parquet.read_schema(pa.BufferReader(file.data)).metadata)
    if numbers.keys() - declared.keys() and (info := file.find_neighbour("dataset_info.json", "dataset_infos.json")):
        declared = dict(_find_names(parse_json(info.text), ())) | declared
    class_labels: dict[str, list[str] | dict[str, str]] = dict(declared)
    for path, used in numbers.items():
        names = class_labels[path] = declared.get(path) or find_label_map(file).names
        if unnamed := [str(number) for number in sorted(used) if _get_name(number, names) == number]:
            file.notes.append(
                f"No id2label.json, classes.txt or dataset_info.json names these classes of {path!r}, so labels are "
                f"their numbers: {name_some(unnamed)}."
            )
    return class_labels


def _parse_cell(cell: Any) -> Any:
    """Return the list or dict that a cell of a CSV file spells, in JSON or as pandas writes it."""
    if isinstance(cell, str) and cell.startswith(("[", "{")):
        with suppress(InvalidInput):
            return parse_json(cell)
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(cell[:_MAX_LITERAL_CHARACTERS])
    return cell


def _is_objects_cell(cell: Any) -> bool:
    cell = _parse_cell(cell)
    first = cell[0] if cell and isinstance(cell, list) else cell
    return isinstance(first, dict) and bool(first.keys() & _BOX_KEYS or find_coordinates(map(str, first)))


def _is_class_cell(cell: Any) -> bool:
    cell = _parse_cell(cell)
    items = map(_to_number, cell if isinstance(cell, list) else [cell])
    return all(type(item) is int or (isinstance(item, str) and 0 < len(item) <= MAX_NAME_CHARACTERS) for item in items)


def _holds_classes(table: Table, column: str) -> bool:
    """Return whether a column holds classes, and not a measure or each image's own text."""
    cells = [cell for cell in table.get_values(column) if cell not in (None, "")]
    is_own_text = len({cell for cell in cells if isinstance(cell, str)}) == len(cells) >= _MIN_ROWS_TO_JUDGE
    return bool(cells) and not is_own_text and all(map(_is_class_cell, cells))


def _to_number(value: Any) -> Any:
    """Make 3, 3.0 and "3" one class. pandas writes the second for a column that has an empty cell."""
    if isinstance(value, str) and _CLASS_NUMBER.fullmatch(value):
        return int(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _get_name(value: Any, names: list[str] | dict[str, str] | None) -> Any:
    if isinstance(value, list):
        return [_get_name(item, names) for item in value]
    value = _to_number(value)
    if type(value) is not int or not names:
        return normalize_label(value)
    if isinstance(names, dict):
        return names.get(str(value), value)
    return names[value] if 0 <= value < len(names) else value


def _get_fields(get_row: Callable[[], dict[str, Any]], columns: list[str], class_labels: ClassLabels) -> dict[str, Any]:
    """Return the row without its boxes. A class stays a field too, under its name."""
    has_box_lists = any(name in _BOX_KEYS for name in columns)
    return {
        name: _get_name(value, class_labels[name]) if class_labels.get(name) else value
        for name, value in get_row().items()
        if name not in columns or (name in _CLASS_COLUMNS and not has_box_lists)
    }


def _join(column: str, key: str) -> str:
    return f"{column}.{key}" if column == _OBJECTS else key


def _iter_items(row: dict[str, Any], columns: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield a dict for each object and each class in a row, with the column that it is from."""
    cells = {name: _parse_cell(row[name]) for name in columns if row.get(name) not in (None, "")}
    if any(name in _BOX_KEYS for name in columns):
        yield from (("", item) for item in _split_lists(cells))
        return
    for column, cell in cells.items():
        if column != _OBJECTS:
            # `datasets` gives the class -1 to images that have none.
            yield from ((column, {column: each}) for each in (cell if isinstance(cell, list) else [cell]) if each != -1)
        elif isinstance(cell, dict):
            yield from ((column, item) for item in _split_lists(cell))
        elif isinstance(cell, list) and all(isinstance(item, dict) for item in cell):
            yield from ((column, item) for item in cell)
        else:
            raise InvalidInput(f"Its objects are neither a list of objects nor lists by name: {str(cell)[:60]}.")


def _split_lists(lists: dict[str, Any]) -> list[dict[str, Any]]:
    lists = {name: values for name, values in lists.items() if values is not None}
    if not all(isinstance(values, list) for values in lists.values()):
        return [lists]  # This is one object, and no lists.
    lengths = {name: len(values) for name, values in lists.items() if values or name in (*_BOX_KEYS, *_CLASS_KEYS)}
    if len(set(lengths.values())) > 1:
        listed = name_some([f"{name} has {length}" for name, length in lengths.items()])
        raise InvalidInput(f"The lists of its objects differ in length: {listed}.")
    return [dict(zip(lengths, values, strict=True)) for values in zip(*map(lists.__getitem__, lengths), strict=True)]


def _choose_class_key(item: dict[str, Any]) -> str | None:
    """Return the key of an item's class. A name goes before a number."""
    keys = [key for key in _CLASS_KEYS if item.get(key) is not None]
    return min(keys, key=lambda key: not isinstance(item[key], str), default=None)


def _take_box(item: dict[str, Any], options: ReadOptions) -> tuple[list[float], str]:
    """Remove the box from an object, and return its numbers and their format. A bare list is COCO's by default."""
    key = next((key for key in _BOX_KEYS if item.get(key) is not None), None)
    cell = item.pop(key) if key else item
    if key and isinstance(cell, dict):
        cell = dict(cell)  # The row's own stays whole.
    if isinstance(cell, dict) and (coordinates := find_coordinates(map(str, cell))):
        stated = coordinates.format or ("cxcywh" if options.box_format == "cxcywh" else "xywh")
        return parse_box([cell.pop(name) for name in coordinates.columns]), stated
    return parse_box(cell if key else None), options.box_format or "xywh"


def _load_row(
    get_row: Callable[[], dict[str, Any]],
    columns: list[str],
    class_labels: ClassLabels,
    options: ReadOptions,
    file_notes: list[str] | None,
    size: Size | None,
    notes: list[str],
) -> list[Annotation] | None:
    """Return a row's annotations. What holds for all rows goes into `file_notes`, so that it is reported once."""
    shared_notes = notes if file_notes is None else file_notes
    row = get_row()
    if all(row.get(name) in (None, "", -1) for name in columns):
        return None
    items = list(_iter_items(row, columns))
    boxes = []
    for column, item in items:
        with suppress(InvalidInput):
            boxes += [] if column in _CLASS_COLUMNS else [_take_box(dict(item), options)[0]]
    units = options.box_units or choose_units(boxes)

    def convert(entry: tuple[str, dict[str, Any]]) -> dict[str, Any]:
        column, item = entry[0], {str(key): value for key, value in entry[1].items() if value is not None}
        raw: dict[str, Any] = {"label": "object"}
        if key := _choose_class_key(item):
            raw["label"] = _get_name(item.pop(key), class_labels.get(_join(column, key)))
        else:
            shared_notes.append("Its objects have no class, so each is labelled 'object'.")
        if column not in _CLASS_COLUMNS:
            numbers, format = _take_box(item, options)
            raw["bbox"] = convert_box(numbers, format, units, size, is_checked=not options.box_units)
            if units == "fractions" and not options.box_format:
                shared_notes.append(f"Its boxes are read as {format}, in fractions. If they are not, give box_format=.")
            elif units == "pixels" and "segmentation" in item:
                raw["segmentation"] = item.pop("segmentation")
        raw["confidence"] = next((item.pop(name) for name in _SCORE_KEYS if name in item), None)
        return raw | {"attributes": item}

    return clean_annotations(items, notes, convert, "Object")
