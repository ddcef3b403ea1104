"""Reads CSV, TSV, JSON, JSON Lines and Parquet files as one kind of table."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from curation.formats.annotations import normalize_label
from curation.formats.cells import column_values, decimal_commas_in, typed_cell
from curation.formats.delimited import Row, read_delimited
from curation.formats.media import has_media_suffix
from curation.formats.parquet import read_columns
from curation.formats.readers.splits import split_from_folder
from curation.formats.text import decode_json_text, decode_text, parse_json
from scenebox.errors import InvalidInput

MAX_COLUMNS = 10_000
MAX_CELLS = 100_000_000
OWN_PREFIX = "asset."
"""Starts the columns that an export adds to the user's."""
ANNOTATIONS_COLUMN, LABELLED_COLUMN, FILE_COLUMN = "asset.annotations", "asset.labelled", "asset.file"
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", "'", "＝", "＋", "－", "＠")


@dataclass
class Table:
    format: str
    columns: list[str]
    rows: Sequence[dict[str, Any]]
    """Without the cells that are empty."""
    places: Sequence[int]
    place_word: str = "Line"
    written: dict[str, Sequence[str]] | None = None
    """The cells as text, where the format has no types."""

    @property
    def is_ours(self) -> bool:
        """Its columns that start with `asset.` are SceneBox's fields, and not the user's."""
        return FILE_COLUMN in self.columns or "asset.uri" in self.columns

    def names_in(self, column: str) -> list[str]:
        if self.written:
            return list(self.written[column])
        cells = (self.rows[number].get(column) for number in range(len(self.rows)))
        return [str(cell) if type(cell) in (str, int) else "" for cell in cells]


class _TypedRows(Sequence[dict[str, Any]]):
    """Makes each row when it is asked for: dicts would take many times the memory of the columns."""

    def __init__(self, columns: dict[str, Sequence[Any]], values: dict[str, dict[str, Any]], empty: Any) -> None:
        self._columns = [(name, cells, values.get(name)) for name, cells in columns.items()]
        self._empty = empty

    def __len__(self) -> int:
        return len(self._columns[0][1]) if self._columns else 0

    def __getitem__(self, number: Any) -> Any:
        return {
            name: values.get(cell, cell) if values else cell
            for name, cells, values in self._columns
            if (cell := cells[number]) != self._empty
        }


def read_table(name: str, data: bytes, notes: list[str], encoding: str | None = None) -> Table:
    if data.startswith(b"PAR1"):
        return _from_parquet(data, notes)
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InvalidInput("This is a workbook or an archive. Save the sheet as CSV.")
    if name.lower().endswith(".parquet"):
        raise InvalidInput("This is not a Parquet file, or its start is damaged.")
    if name.lower().endswith((".json", ".jsonl", ".ndjson")):
        return _from_json(name, decode_text(data, notes, encoding) if encoding else decode_json_text(data), notes)
    header, rows, delimiter = read_delimited(decode_text(data, notes, encoding), notes)
    return table_of_text("csv", header, rows, notes, delimiter)


def table_of_text(format: str, header: list[str], rows: Iterable[Row], notes: list[str], delimiter: str = " ") -> Table:
    names = _column_names(header, notes)
    lines: list[int] = []
    cells: list[list[str]] = [[] for _ in names]
    shared: dict[str, str] = {}
    for line, row in rows:
        lines.append(line)
        _refuse_if_huge(len(lines), len(names))
        for column, cell in zip(cells, row, strict=True):
            column.append(shared.setdefault(cell, cell) if len(cell) < 4 else cell)
    columns: dict[str, Sequence[str]] = dict(zip(names, cells, strict=True))
    if not header[0] and all(map(str.isdigit, cells[0])):  # The row numbers that pandas and R write.
        del columns[names[0]]
    if FILE_COLUMN in columns:
        columns = {name.removeprefix("'"): column for name, column in columns.items()}
        exact = {name: {cell: _from_export(cell) for cell in set(column)} for name, column in columns.items()}
        return Table(format, list(columns), _TypedRows(dict(columns), exact, ""), lines, written=columns)
    typed = _without_summary_rows(columns)
    decimal_commas = decimal_commas_in(typed.values(), delimiter)
    if decimal_commas and delimiter == ",":
        notes.append('Quoted cells such as "1,5" are read as numbers with a decimal comma, not as lists.')
    values = {name: column_values(name, column, decimal_commas, notes) for name, column in typed.items()}
    return Table(format, list(columns), _TypedRows(dict(columns), values, ""), lines, written=columns)


def _without_summary_rows(columns: dict[str, Sequence[str]]) -> dict[str, Sequence[str]]:
    """A row of totals or units names no file, and must have no say in the types."""
    for column in columns.values():
        is_named = list(map(has_media_suffix, column)) if any(map(has_media_suffix, column[:20])) else []
        if any(is_named) and 0 < is_named.count(False) <= max(3, len(column) / 2):
            return {
                name: [cell for cell, named in zip(cells, is_named, strict=True) if named]
                for name, cells in columns.items()
            }
        if is_named and all(is_named):
            break
    return columns


def _column_names(header: list[str], notes: list[str]) -> list[str]:
    _refuse_if_huge(0, len(header))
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


def _from_export(cell: str) -> Any:
    """An export writes lists and objects as JSON, and an apostrophe before text that would be taken for more.

    One after it keeps white space at the end.
    """
    if cell.startswith("'"):
        return cell[1:].removesuffix("'")
    try:
        return parse_json(cell) if cell.startswith(("[", "{")) else typed_cell(cell)
    except InvalidInput:
        return cell


def _refuse_if_huge(rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise InvalidInput(f"A table may have at most {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells.")


def _from_json(name: str, text: str, notes: list[str]) -> Table:
    lines = [(number, line) for number, line in enumerate(re.split("\r\n?|\n", text), 1) if line.strip()]
    whole = [line.startswith("{") and line.rstrip().endswith("}") for _, line in lines[:5]]
    if (len(whole) > 1 and all(whole)) if name.lower().endswith(".json") else any(whole) and lines[0][1].strip() != "[":
        numbered, word = list(_parsed_lines(lines, notes)), "Line"
    else:
        field = name.rpartition("/")[2].rpartition(".")[0]
        numbered, word = list(enumerate(_records_in(parse_json(text), field), 1)), "Record"
    notes += [f"{word} {number} is not an object." for number, record in numbered if not isinstance(record, dict)]
    numbered = [(number, _flattened(record)) for number, record in numbered if isinstance(record, dict)]
    columns = list(dict.fromkeys(key for _, record in numbered for key in record))
    _refuse_if_huge(0, len(columns))
    return Table("json", columns, [record for _, record in numbered], [number for number, _ in numbered], word)


def _parsed_lines(lines: list[tuple[int, str]], notes: list[str]) -> Iterator[tuple[int, Any]]:
    for number, line in lines:
        try:
            yield number, parse_json(line)
        except InvalidInput as error:
            notes.append(f"Line {number} is left out. {str(error).replace('line 1, ', '')}")


def _records_in(document: Any, field: str) -> list[Any]:
    """A list of records, perhaps under one key; columns, as pandas writes them; or values by file name."""
    if isinstance(document, list):
        return document
    if not isinstance(document, dict):
        raise InvalidInput("The JSON is neither a list of records nor an object with a key for each file.")
    if not any(map(has_media_suffix, document)):
        lists = {name: value for name, value in document.items() if isinstance(value, list) and value}
        of_records = {name: value for name, value in lists.items() if all(isinstance(item, dict) for item in value)}
        if of_records and all(split_from_folder(f"{name}/") for name in of_records):
            return [{"split": name} | record for name, records in of_records.items() for record in records]
        if len(of_records) == 1:
            return of_records.popitem()[1]
        if lists.keys() >= {"columns", "data"} and all(isinstance(row, list) for row in lists["data"]):
            return [dict(zip(map(str, lists["columns"]), row, strict=False)) for row in lists["data"]]
        columns = {name: dict(enumerate(v)) if isinstance(v, list) else v for name, v in document.items()}
        if all(isinstance(cells, dict) for cells in columns.values()):
            for cells in columns.values():
                if cells and all(str(n).isdigit() and has_media_suffix(str(cell)) for n, cell in cells.items()):
                    return [{name: other[n] for name, other in columns.items() if n in other} for n in cells]
        if any(isinstance(value, str) and has_media_suffix(value) for value in document.values()):
            return [document]
    return [
        (value if isinstance(value, dict) else {field: value}) | {FILE_COLUMN: name} for name, value in document.items()
    ]


def _flattened(record: dict[str, Any]) -> dict[str, Any]:
    """The records of `add_assets`, `search` and our exports have the user's fields under `metadata`."""
    own = {"id", "uri", "file", "metadata", "annotations", "labelled"}
    if not (isinstance(record.get("metadata"), dict) and record.keys() <= own):
        return record
    fields = dict(record["metadata"])
    facts = fields.pop("asset") if isinstance(fields.get("asset"), dict) and "uri" in fields["asset"] else {}
    if not facts and record.keys().isdisjoint({"uri", "file"}):
        return record
    named = facts | {name: value for name, value in record.items() if name != "metadata"}
    return fields | {OWN_PREFIX + name: named[name] for name in (*sorted(own), "path") if name in named}


def _from_parquet(data: bytes, notes: list[str]) -> Table:
    columns: dict[str, Sequence[Any]] = dict(read_columns(data, notes, _refuse_if_huge))
    rows = _TypedRows(columns, {}, None)
    return Table("parquet", list(columns), rows, range(1, len(rows) + 1), "Row")
