"""Reads CSV, TSV, JSON, JSON Lines and Parquet files as one kind of table."""

import datetime
import decimal
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as parquet

from curation.formats.cells import column_values, has_decimal_commas, typed_cell
from curation.formats.delimited import Row, read_delimited
from curation.formats.media import has_media_suffix
from curation.formats.text import decode_json_text, decode_text, parse_json
from scenebox.errors import InvalidInput

MAX_COLUMNS = 10_000
MAX_CELLS = 100_000_000
MAX_PARQUET_CONTENT_BYTES = 2 * 2**30
OWN_PREFIX = "asset."
"""Starts the columns that an export adds to the user's."""
ANNOTATIONS_COLUMN, LABELLED_COLUMN, FILE_COLUMN = "asset.annotations", "asset.labelled", "asset.file"
JSON_COLUMNS_KEY = b"scenebox.json_columns"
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

    def names_in(self, column: str, most: int | None = None) -> list[str]:
        if self.written:
            return list(self.written[column][:most])
        cells = (self.rows[number].get(column) for number in range(len(self.rows))[:most])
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
    return table_of_text("csv", *read_delimited(decode_text(data, notes, encoding), notes), notes)


def table_of_text(format: str, header: list[str], rows: Iterable[Row], notes: list[str]) -> Table:
    names = _column_names(header, notes)
    lines: list[int] = []
    cells: list[list[str]] = [[] for _ in names]
    shared: dict[str, str] = {}
    for line, row in rows:
        lines.append(line)
        _refuse_if_huge(len(lines), len(names))
        for column, cell in zip(cells, row, strict=True):
            column.append(shared.setdefault(cell, cell) if len(cell) < 4 else cell)
    columns: dict[str, Sequence[str]] = {name: column for name, column in zip(names, cells, strict=True) if name}
    if FILE_COLUMN in columns:
        columns = {name.removeprefix("'"): column for name, column in columns.items()}
        exact = {name: {cell: _from_export(cell) for cell in set(column)} for name, column in columns.items()}
        return Table(format, list(columns), _TypedRows(dict(columns), exact, ""), lines, written=columns)
    typed = _without_summary_rows(columns)
    decimal_commas = has_decimal_commas(typed.values())
    values = {name: column_values(name, column, decimal_commas, notes) for name, column in typed.items()}
    return Table(format, list(columns), _TypedRows(dict(columns), values, ""), lines, written=columns)


def _without_summary_rows(columns: dict[str, Sequence[str]]) -> dict[str, Sequence[str]]:
    """A row of totals or units names no file, and must have no say in the types."""
    for column in columns.values():
        is_named = list(map(has_media_suffix, column)) if any(map(has_media_suffix, column[:20])) else []
        if len(column) / 2 <= sum(is_named) < len(column):
            return {
                name: [cell for cell, named in zip(cells, is_named, strict=True) if named]
                for name, cells in columns.items()
            }
        if is_named and all(is_named):
            break
    return columns


def _column_names(header: list[str], notes: list[str]) -> list[str]:
    """The first is "" if it is the unnamed row number that pandas and R write."""
    _refuse_if_huge(0, len(header))
    names = [unicodedata.normalize("NFC", " ".join(name.split())) for name in header]
    if "".join(names).isupper():
        names = [name.lower() for name in names]
    distinct: dict[str, None] = {}
    for number, name in enumerate(names, 1):
        if name in distinct or (not name and number > 1):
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
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    first = lines[0][1].strip() if lines else ""
    if first.startswith("{") and first.endswith("}") and (len(lines) > 1 or not name.lower().endswith(".json")):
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
        lists = [value for value in document.values() if isinstance(value, list) and value]
        if len(of_records := [value for value in lists if isinstance(value[0], dict)]) == 1:
            return of_records[0]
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
    try:
        file = parquet.ParquetFile(pa.BufferReader(data))
        _refuse_if_huge(file.metadata.num_rows, file.metadata.num_columns)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        if sum(group.total_byte_size for group in groups) > MAX_PARQUET_CONTENT_BYTES:
            raise InvalidInput(f"A Parquet file may unpack to at most {MAX_PARQUET_CONTENT_BYTES:,} bytes.")
        as_json = parse_json((file.schema_arrow.metadata or {}).get(JSON_COLUMNS_KEY, b"[]").decode())
        columns: dict[str, Sequence[Any]] = {}
        for field in file.schema_arrow:
            if "binary" in str(field.type):
                notes.append(f"The column {field.name!r} is left out: it holds bytes, which JSON cannot.")
            elif not field.name.startswith("__index_level_") or pa.types.is_string(field.type):
                cells = _cells_of(file.read([field.name], use_threads=False).column(0))
                columns[field.name] = [cell and parse_json(cell) for cell in cells] if field.name in as_json else cells
    except (pa.ArrowException, OSError, OverflowError, UnicodeDecodeError) as error:
        raise InvalidInput(f"The Parquet file is damaged: {error}") from None
    places = range(1, file.metadata.num_rows + 1)
    return Table("parquet", list(columns), _TypedRows(columns, {}, None), places, "Row")


def _cells_of(column: pa.ChunkedArray) -> list[Any]:
    if pa.types.is_timestamp(column.type) and column.type.unit == "ns":  # Python's times stop at microseconds.
        texts = column.cast(pa.timestamp("ns", column.type.tz and "UTC")).cast(pa.string()).to_pylist()
        return [text and text.replace(" ", "T").replace(".000000000", "") for text in texts]
    return list(map(_plain, column.to_pylist(maps_as_pydicts="lossy")))


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {str(key): _plain(inner) for key, inner in value.items()}
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, decimal.Decimal):
        if value == int(value):
            return int(value)
        return float(value) if decimal.Decimal(repr(float(value))) == value else str(value)
    return str(value)
