"""Reads CSV, TSV, JSON, JSON Lines, Parquet and the sheets of workbooks as one kind of table."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from curation.formats.annotations import normalize_label
from curation.formats.media import has_media_suffix
from curation.formats.readers.base import InputFile, ParsedFile, ReadOptions, describe_dropped
from curation.formats.readers.cell_types import (
    detect_decimal_commas,
    note_untyped_text,
    parse_as,
    parse_cell,
    parse_column,
)
from curation.formats.readers.delimited import Row, check_size, read_delimited, simplify_column_name
from curation.formats.readers.parquet import read_columns
from curation.formats.readers.splits import split_from_folder
from curation.formats.text import decode_text, parse_json
from scenebox.errors import InvalidInput

OWN_PREFIX = "asset."
"""This starts the names of the columns that an export adds to the user's."""
ANNOTATIONS_COLUMN = "asset.annotations"
LABELLED_COLUMN = "asset.labelled"
FILE_COLUMN = "asset.file"
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", "'", "＝", "＋", "－", "＠")
_NO_OPTIONS = ReadOptions()
_MAX_MISFITS_NAMED = 100
_SAMPLE_ROWS = 100


@dataclass
class Table:
    """Holds the rows of a table, whatever format they came from."""

    format: str
    columns: list[str]
    rows: Sequence[dict[str, Any]]
    """A row has no keys for its empty cells."""
    row_numbers: Sequence[int]
    row_label: str = "Line"
    """Messages name a row by this word and its entry in `row_numbers`."""
    raw_cells: dict[str, Sequence[str]] | None = None
    """This holds the cells as they were written, if the format has no types."""

    @property
    def is_export(self) -> bool:
        """Return whether SceneBox wrote the table, so that columns which start with `asset.` are not the user's."""
        return FILE_COLUMN in self.columns or "asset.uri" in self.columns

    def get_values(self, column: str) -> Iterator[Any]:
        """Yield a column's values, with None for each empty cell."""
        if isinstance(self.rows, _TypedRows):
            return self.rows.get_values(column)
        return (row.get(column) for row in self.rows)

    def locate(self, number: int) -> str:
        return f"{self.row_label} {self.row_numbers[number]}"

    def get_names(self, column: str) -> list[str]:
        """Return a column's cells as text that could name assets, with "" for each cell that could not."""
        if self.raw_cells:
            return list(self.raw_cells[column])
        return [str(cell) if type(cell) in (str, int) else "" for cell in self.get_values(column)]


class _TypedRows(Sequence[dict[str, Any]]):
    """Makes each row when it is asked for, since dicts would take many times the memory of the columns."""

    def __init__(self, columns: dict[str, Sequence[Any]], values: dict[str, dict[str, Any]], empty: Any) -> None:
        self._columns = {name: (cells, values.get(name)) for name, cells in columns.items()}
        self._empty = empty

    def __len__(self) -> int:
        return next((len(cells) for cells, _ in self._columns.values()), 0)

    def __getitem__(self, number: Any) -> Any:
        return {
            name: values.get(cell, cell) if values else cell
            for name, (cells, values) in self._columns.items()
            if (cell := cells[number]) != self._empty
        }

    def get_values(self, column: str) -> Iterator[Any]:
        cells, values = self._columns[column]
        return (None if cell == self._empty else values.get(cell, cell) if values else cell for cell in cells)


def read_table(
    name: str, data: bytes, notes: list[str], options: ReadOptions = _NO_OPTIONS, is_explicit: bool = False
) -> Table:
    """Read a table that is no workbook. Its first bytes and its name decide the format.

    `is_explicit` says that the user has given this very file, and so has given the encoding for it.
    """
    if data.startswith(b"PAR1"):
        return _read_parquet(data, notes, options)
    if name.lower().endswith(".parquet"):
        raise InvalidInput("This is not a Parquet file, or its start is damaged.")
    text = decode_text(data, notes, options.encoding, is_certain=is_explicit)
    if name.lower().endswith((".json", ".jsonl", ".ndjson")):
        return _read_json(name, text, notes, options)
    header, rows, delimiter = read_delimited(text, notes, options.delimiter, options.header_row)
    return build_text_table("csv", header, rows, notes, options, delimiter)


def build_text_table(
    format: str,
    header: list[str],
    rows: Iterable[Row],
    notes: list[str],
    options: ReadOptions = _NO_OPTIONS,
    delimiter: str | None = " ",
    row_label: str = "Line",
    has_sure_points: bool = True,
) -> Table:
    """Build a table from cells of text, and give each column its type. A sheet has None for a delimiter."""
    names = _clean_column_names(header, notes)
    lines: list[int] = []
    cells: list[list[str]] = [[] for _ in names]
    interned: dict[str, str] = {}
    for line, row in rows:
        lines.append(line)
        check_size(len(lines), len(names))
        for column, cell in zip(cells, row, strict=True):
            column.append(interned.setdefault(cell, cell) if len(cell) < 4 else cell)
    columns: dict[str, Sequence[str]] = dict(zip(names, cells, strict=True))
    if not header[0] and all(map(str.isdigit, cells[0])):  # pandas and R write such a column of row numbers.
        del columns[names[0]]
    if FILE_COLUMN in columns:
        columns = {name.removeprefix("'"): column for name, column in columns.items()}
        typed, decimal_commas = {}, None
        values = {name: {cell: _parse_exported_cell(cell) for cell in set(column)} for name, column in columns.items()}
    else:
        typed, values = _drop_summary_rows(columns), {}
        # A sheet's own numbers have points, whatever the numbers in its cells of text have.
        in_sheet = False if has_sure_points else None
        decimal_commas = detect_decimal_commas(typed.values(), delimiter) if delimiter else in_sheet
    if decimal_commas and delimiter == ",":
        notes.append('Quoted cells such as "1,5" are read as numbers with a decimal comma, not as lists.')
    types = find_column_types(columns, options)
    for name in typed:
        if name not in types:
            values[name] = parse_column(name, typed[name], decimal_commas, options.date_order, notes)
    for name, type_ in types.items():
        found = parse_as(type_, name, set(columns[name]) - {""}, decimal_commas, options.date_order, notes)
        if found is not None:
            misfits = [
                (line, cell) for line, cell in zip(lines, columns[name], strict=True) if cell and cell not in found
            ]
            _note_misfits(name, type_, row_label, misfits, notes)
            # Null, unlike an empty cell, replaces the text that an earlier import has left.
            values[name] = found | {cell: None for _, cell in misfits}
    return Table(format, list(columns), _TypedRows(dict(columns), values, ""), lines, row_label, columns)


def find_column_types(columns: Iterable[str], options: ReadOptions) -> dict[str, str]:
    """Return the types that the user has set for these columns. Case and punctuation in the names do not matter."""
    types = options.column_types or {}
    by_simple_name = {simplify_column_name(name) or name: type_ for name, type_ in types.items()}
    found = {name: types.get(name) or by_simple_name.get(simplify_column_name(name)) for name in columns}
    return {name: type_ for name, type_ in found.items() if type_}


def _note_misfits(name: str, type_: str, row_label: str, misfits: list[tuple[int, str]], notes: list[str]) -> None:
    for number, text in misfits[:_MAX_MISFITS_NAMED]:
        notes.append(f"{row_label} {number}: {text[:60]!r} does not fit the type {type_}, so {name!r} gets no value.")
    if len(misfits) > _MAX_MISFITS_NAMED:
        notes.append(f"{len(misfits) - _MAX_MISFITS_NAMED:,} more cells of {name!r} do not fit the type {type_}.")


def _convert_columns(table: Table, notes: list[str], options: ReadOptions) -> dict[str, list[Any]]:
    """Return the new values of the columns whose types the user has set, in a format that has types of its own."""
    converted = {}
    types = find_column_types(table.columns, options)
    for name, type_ in types.items():
        values = list(table.get_values(name))
        texts = [_to_text(value) for value in values]
        # The file's own numbers are not parsed again, since the mark in 1.234 leaves no doubt there.
        is_numeric = type_ in ("int", "number")
        own = {
            text: value for text, value in zip(texts, values, strict=True) if is_numeric and type(value) in (int, float)
        }
        found = parse_as(type_, name, set(texts) - {"", *own}, False, options.date_order, notes)
        if found is not None:
            found |= own if type_ == "number" else {text: int(value) for text, value in own.items() if value % 1 == 0}
            misfits = [
                (n, text) for n, text in zip(table.row_numbers, texts, strict=True) if text and text not in found
            ]
            _note_misfits(name, type_, table.row_label, misfits, notes)
            converted[name] = list(map(found.get, texts))
    # An object with a key for each file has the export's column of files too, and none of its others.
    is_export = table.is_export and sum(name.startswith(OWN_PREFIX) for name in table.columns) > 1
    sample = [] if is_export else [table.rows[number] for number in range(min(len(table.rows), _SAMPLE_ROWS))]
    for name in table.columns:
        cells = [row[name] for row in sample if row.get(name)]
        if name not in types and all(isinstance(cell, str) for cell in cells):
            note_untyped_text(name, cells, notes)
    return converted


def convert_fields(file: InputFile, parsed: ParsedFile) -> None:
    """Treat the fields of a file that is no table, such as a sidecar, as the columns of a JSON table."""
    has_types = bool(file.options.column_types)
    records = parsed.records if has_types else parsed.records[:_SAMPLE_ROWS]
    rows = [dict(record.metadata()) for record in records]
    if any(rows):
        _convert_rows(rows, range(1, len(rows) + 1), "Record", file.notes, file.options)
        for record, row in zip(records, rows, strict=True) if has_types else ():
            record.metadata = row.copy


def _convert_rows(
    rows: list[dict[str, Any]], numbers: Sequence[int], row_label: str, notes: list[str], options: ReadOptions
) -> Table:
    """Make a table of JSON objects, and give their values the types that the user has set."""
    table = Table("json", list(dict.fromkeys(key for row in rows for key in row)), rows, numbers, row_label)
    for column, values in _convert_columns(table, notes, options).items():
        for row, value in zip(rows, values, strict=True):
            if column in row:
                row[column] = value
    return table


def _to_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def _drop_summary_rows(columns: dict[str, Sequence[str]]) -> dict[str, Sequence[str]]:
    """Leave out rows of totals or units, which name no file and must have no say in the columns' types."""
    for column in columns.values():
        if not any(map(has_media_suffix, column[:20])):
            continue
        names_a_file = list(map(has_media_suffix, column))
        if all(names_a_file):
            break
        if names_a_file.count(False) <= max(3, len(column) / 2):
            return {
                name: [cell for cell, named in zip(cells, names_a_file, strict=True) if named]
                for name, cells in columns.items()
            }
    return columns


def _clean_column_names(header: list[str], notes: list[str]) -> list[str]:
    """Give each column a name of its own. A header that is all in capitals is put in lower case."""
    check_size(0, len(header))
    names = list(map(normalize_label, header))
    if "".join(names).isupper():
        names = [name.lower() for name in names]
    distinct: dict[str, None] = {}
    for number, name in enumerate(names, 1):
        if name in distinct or not name:
            other = f"{name or 'column'}_{number}"
            while other in distinct or other in names:
                other += "_"
            if name:
                notes.append(f"Two columns are called {name!r}. The later one is kept as {other!r}.")
            name = other
        distinct[name] = None
    return list(distinct)


def _parse_exported_cell(cell: str) -> Any:
    """Read a cell of one of our CSV exports.

    An export writes lists and objects as JSON. It puts an apostrophe before text that could be taken for something
    else, and one after text that ends in white space.
    """
    if cell.startswith("'"):
        return cell[1:].removesuffix("'")
    try:
        return parse_json(cell) if cell.startswith(("[", "{")) else parse_cell(cell)
    except InvalidInput:
        return cell


def _read_json(name: str, text: str, notes: list[str], options: ReadOptions) -> Table:
    check_size(text.count('":'), 1)  # This counts the keys, without parsing.
    lines = [(number, line) for number, line in enumerate(re.split("\r\n?|\n", text), 1) if line.strip()]
    if _is_json_lines(name, [line for _, line in lines[:5]]):
        numbered, row_label = list(_parse_json_lines(lines, notes)), "Line"
    else:
        field = name.rpartition("/")[2].rpartition(".")[0]
        numbered, row_label = list(enumerate(_find_records(parse_json(text), field, notes), 1)), "Record"
    notes += [f"{row_label} {number} is not an object." for number, record in numbered if not isinstance(record, dict)]
    numbered = [(number, _flatten_own_record(record)) for number, record in numbered if isinstance(record, dict)]
    check_size(0, len({key for _, record in numbered for key in record}))
    return _convert_rows([row for _, row in numbered], [number for number, _ in numbered], row_label, notes, options)


def _is_json_lines(name: str, first_lines: list[str]) -> bool:
    """Guess whether each line is a record. A file that is named `.json` must leave no doubt."""
    is_object = [line.startswith("{") and line.rstrip().endswith("}") for line in first_lines]
    if name.lower().endswith(".json"):
        return len(is_object) > 1 and all(is_object)
    return any(is_object) and first_lines[0].strip() != "["


def _parse_json_lines(lines: list[tuple[int, str]], notes: list[str]) -> Iterator[tuple[int, Any]]:
    for number, line in lines:
        try:
            yield number, parse_json(line)
        except InvalidInput as error:
            notes.append(f"Line {number} is left out. {str(error).replace('line 1, ', '')}")


def _find_records(document: Any, field: str, notes: list[str]) -> list[Any]:
    """Return the records of a JSON document. `field` names the value in an object such as `{"a.jpg": "rain"}`."""
    if isinstance(document, list):
        return document
    if not isinstance(document, dict):
        raise InvalidInput("The JSON is neither a list of records nor an object with a key for each file.")
    if not any(map(has_media_suffix, document)):
        if records := _find_listed_records(document, notes) or _find_records_in_columns(document):
            return records
        if any(isinstance(value, str) and has_media_suffix(value) for value in document.values()):
            return [document]
    # What remains is an object with a key for each file.
    return [
        (value if isinstance(value, dict) else {field: value}) | {FILE_COLUMN: name} for name, value in document.items()
    ]


def _find_listed_records(document: dict[str, Any], notes: list[str]) -> list[Any]:
    """Return records that are listed by split, under one key, or as pandas' `columns` and `data`."""
    lists = {name: value for name, value in document.items() if isinstance(value, list) and value}
    record_lists = {name: value for name, value in lists.items() if all(isinstance(item, dict) for item in value)}
    are_splits = bool(record_lists) and all(split_from_folder(f"{name}/") for name in record_lists)
    if are_splits or len(record_lists) == 1:
        notes += describe_dropped("keys", (key for key, value in document.items() if value and key not in record_lists))
    if are_splits:
        return [{"split": name} | record for name, records in record_lists.items() for record in records]
    if len(record_lists) == 1:
        return record_lists.popitem()[1]
    if lists.keys() >= {"columns", "data"} and all(isinstance(row, list) for row in lists["data"]):
        return [dict(zip(map(str, lists["columns"]), row, strict=False)) for row in lists["data"]]
    return []


def _find_records_in_columns(document: dict[str, Any]) -> list[Any]:
    """Return the rows of a document with a key for each column, as pandas writes it, if one column names files."""
    columns = {name: dict(enumerate(cells)) if isinstance(cells, list) else cells for name, cells in document.items()}
    if not all(isinstance(cells, dict) for cells in columns.values()):
        return []
    for cells in columns.values():
        if cells and all(str(row).isdigit() and has_media_suffix(str(cell)) for row, cell in cells.items()):
            return [{name: column[row] for name, column in columns.items() if row in column} for row in cells]
    return []


def _flatten_own_record(record: dict[str, Any]) -> dict[str, Any]:
    """Make a row of a record from `add_assets`, `search` or an export, whose fields lie under `metadata`."""
    own = {"id", "uri", "file", "metadata", "annotations", "labelled"}
    if not (isinstance(record.get("metadata"), dict) and record.keys() <= own):
        return record
    fields = dict(record["metadata"])
    facts = fields.pop("asset") if isinstance(fields.get("asset"), dict) and "uri" in fields["asset"] else {}
    if not facts and record.keys().isdisjoint({"uri", "file"}):
        return record
    named = facts | {name: value for name, value in record.items() if name != "metadata"}
    return fields | {OWN_PREFIX + name: named[name] for name in (*sorted(own), "path") if name in named}


def _read_parquet(data: bytes, notes: list[str], options: ReadOptions) -> Table:
    columns: dict[str, Sequence[Any]] = dict(read_columns(data, notes, check_size))
    rows = _TypedRows(columns, {}, None)
    table = Table("parquet", list(columns), rows, range(1, len(rows) + 1), "Row")
    columns.update(_convert_columns(table, notes, options))
    table.rows = _TypedRows(columns, {}, None)
    return table
