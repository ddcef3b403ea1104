"""Writes a row for each asset, with all its metadata and annotations. Importing the table gives them back."""

import csv
import io
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as parquet

from curation.formats.readers import tables
from curation.formats.readers.cell_types import is_plain_text
from curation.formats.readers.delimited import MAX_COLUMNS
from curation.formats.readers.parquet import ANNOTATION_LIST_COLUMN, JSON_COLUMNS_KEY
from curation.formats.writers.base import Export, Sample
from scenebox import jsontext
from scenebox.annotation_lists import ANNOTATION_LIST, to_annotation_list
from scenebox.errors import InvalidInput

_MAX_SPREADSHEET_CELL_CHARACTERS = 32_767
_CELLS_PER_ROW_GROUP = 200_000
_ARROW_TYPES = {str: pa.large_string(), bool: pa.bool_(), int: pa.int64(), float: pa.float64()}


def write_json_lines(export: Export) -> None:
    with export.create("assets.jsonl") as file:
        for sample in export.samples():
            export.annotation_count += len(sample.annotations)
            row = {name: getattr(sample, name) for name in ("file", "metadata", "annotations", "labelled")}
            file.write(jsontext.dumps({"id": sample.facts["id"], **row}) + b"\n")


def write_csv(export: Export) -> None:
    types = _find_table_columns(export)
    # With a byte-order mark, Excel takes the file for UTF-8.
    with io.TextIOWrapper(export.create("assets.csv"), "utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(f"'{name}" if name.lstrip().startswith(tables.FORMULA_STARTS) else name for name in types)
        for sample, row in _build_rows(export):
            cells = [format_cell(row.get(name), name) for name in types]
            if max(map(len, cells)) > _MAX_SPREADSHEET_CELL_CHARACTERS:
                export.report_loss(sample, "A cell is longer than a spreadsheet keeps. The file itself has all of it.")
            writer.writerow(cells)


def write_parquet(export: Export) -> None:
    """Write the annotations twice: as JSON, which importing reads, and as typed lists for other programs."""
    fields, metadata = choose_arrow_fields(_find_table_columns(export))
    schema = pa.schema([*fields, (ANNOTATION_LIST_COLUMN, ANNOTATION_LIST)], metadata)
    rows = (row | {ANNOTATION_LIST_COLUMN: to_annotation_list(each.annotations)} for each, row in _build_rows(export))
    write_parquet_rows(export, "assets.parquet", schema, rows)


def choose_arrow_fields(types: dict[str, set[type]]) -> tuple[list[tuple[str, pa.DataType]], dict[bytes, bytes]]:
    """Return a schema's fields, and metadata that lists the columns of mixed or nested values, which are JSON."""
    arrow_types = {
        name: _ARROW_TYPES.get(next(iter(found))) if len(found) == 1 else None for name, found in types.items()
    }
    json_columns = [name for name, arrow_type in arrow_types.items() if arrow_type is None]
    fields = [(name, arrow_type or pa.large_string()) for name, arrow_type in arrow_types.items()]
    return fields, {JSON_COLUMNS_KEY: jsontext.dumps(json_columns)}


def write_parquet_rows(export: Export, name: str, schema: pa.Schema, rows: Iterable[dict[str, Any]]) -> None:
    """Write the values that the schema has columns for."""
    json_columns = jsontext.loads(schema.metadata[JSON_COLUMNS_KEY])
    with (
        export.create(name) as file,
        parquet.ParquetWriter(_PositionTrackingFile(file), schema, compression="zstd") as writer,
    ):
        encoded = (row | {key: jsontext.dumps(row[key]).decode() for key in json_columns if key in row} for row in rows)
        while group := list(itertools.islice(encoded, _CELLS_PER_ROW_GROUP // max(100, len(schema)))):
            writer.write_table(pa.Table.from_pylist(group, schema))


class _PositionTrackingFile(io.RawIOBase):
    """Adds `tell` to a member of a ZIP archive, which lacks it, because Arrow calls it."""

    def __init__(self, file: Any) -> None:
        self._file, self._position = file, 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def write(self, data: Any) -> int:
        written = self._file.write(data)
        self._position += written
        return written


def _build_row(sample: Sample) -> dict[str, Any]:
    row = {tables.FILE_COLUMN: sample.file}
    row |= {name: value for name, value in sample.fields.items() if not name.startswith(tables.OWN_PREFIX)}
    row |= {tables.OWN_PREFIX + name: value for name, value in sample.facts.items()}
    own = {tables.LABELLED_COLUMN: sample.labelled, tables.ANNOTATIONS_COLUMN: sample.annotations}
    return {name: value for name, value in (row | own).items() if value is not None}


def _build_rows(export: Export) -> Iterator[tuple[Sample, dict[str, Any]]]:
    for sample in export.samples():
        export.annotation_count += len(sample.annotations)
        if None in sample.fields.values():
            export.report_loss(sample, "A table cannot tell null from a missing field. JSON Lines can.")
        if any(name.startswith(tables.OWN_PREFIX) for name in sample.fields):
            export.report_loss(
                sample, f"A field whose name starts with {tables.OWN_PREFIX!r} is left out. JSON Lines has it."
            )
        yield sample, _build_row(sample)


def find_column_types(rows: Iterable[dict[str, Any]]) -> dict[str, set[type]]:
    """Return the types of each column's values. An integer too large for 64 bits counts as `object`, and so is JSON."""
    types: dict[str, set[type]] = defaultdict(set)
    for row in rows:
        for name, value in row.items():
            types[name].add(object if type(value) is int and abs(value) >= 2**63 else type(value))
        if len(types) > MAX_COLUMNS:
            raise InvalidInput(f"The set has more than {MAX_COLUMNS:,} fields. Export it as JSON Lines.")
    return types


def _find_table_columns(export: Export) -> dict[str, set[type]]:
    """Return the types of the columns in their order: the file, then the user's fields, then ours."""
    types = find_column_types(map(_build_row, export.samples()))
    types[tables.FILE_COLUMN] = {str}
    names = sorted(types, key=lambda name: (name != tables.FILE_COLUMN, name.startswith(tables.OWN_PREFIX), name))
    return {name: types[name] for name in names}


def format_cell(value: Any, column: str) -> str:
    """Write a value for CSV. Text gets an apostrophe if it could be taken for a formula or for another type."""
    if value is None:
        return ""
    if not isinstance(value, str):
        return repr(value) if type(value) is float else jsontext.dumps(value).decode()
    if value != value.strip() or value.startswith((*tables.FORMULA_STARTS, "[", "{")) or not value:
        # A closing apostrophe protects white space, or another apostrophe, at the end.
        return f"'{value}'" if value != value.rstrip() or value.endswith("'") else f"'{value}"
    return value if column.startswith(tables.OWN_PREFIX) or is_plain_text(value) else f"'{value}"
