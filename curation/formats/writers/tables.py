"""A row for each asset, with all its metadata and annotations. Importing the table gives them back."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as parquet

from curation.formats.cells import is_plain_text
from curation.formats.parquet import JSON_COLUMNS_KEY
from curation.formats.readers import tables
from curation.formats.writers.base import Export, Sample
from scenebox import jsontext
from scenebox.errors import InvalidInput

_LONGEST_SPREADSHEET_CELL = 32_767
_CELLS_PER_GROUP = 200_000
_ARROW_TYPES = {str: pa.large_string(), bool: pa.bool_(), int: pa.int64(), float: pa.float64()}


def write_json_lines(export: Export) -> None:
    with export.create("assets.jsonl") as file:
        for sample in export.samples():
            export.annotations += len(sample.annotations)
            file.write(jsontext.dumps({"id": sample.facts["id"], **sample._asdict()}) + b"\n")


def write_csv(export: Export) -> None:
    types = _column_types(export)
    # With a byte-order mark, Excel takes the file for UTF-8.
    with io.TextIOWrapper(export.create("assets.csv"), "utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(f"'{name}" if name.lstrip().startswith(tables.FORMULA_STARTS) else name for name in types)
        for sample, row in _rows(export):
            cells = [_cell(row.get(name), name) for name in types]
            if max(map(len, cells)) > _LONGEST_SPREADSHEET_CELL:
                export.lose(sample, "A cell is longer than a spreadsheet keeps. The file itself has all of it.")
            writer.writerow(cells)


def write_parquet(export: Export) -> None:
    """A column whose values are not all of one plain type holds JSON text, and the schema says which do."""
    types = {
        name: _ARROW_TYPES.get(next(iter(found))) if len(found) == 1 else None
        for name, found in _column_types(export).items()
    }
    as_json = [name for name, arrow_type in types.items() if arrow_type is None]
    fields = [(name, arrow_type or pa.large_string()) for name, arrow_type in types.items()]
    schema = pa.schema(fields, {JSON_COLUMNS_KEY: jsontext.dumps(as_json)})
    with (
        export.create("assets.parquet") as file,
        parquet.ParquetWriter(_Counted(file), schema, compression="zstd") as writer,
    ):
        group: list[dict[str, Any]] = []
        for _, row in _rows(export):
            group.append(row | {name: jsontext.dumps(row[name]).decode() for name in as_json if name in row})
            if len(group) * max(100, len(types)) >= _CELLS_PER_GROUP:
                writer.write_table(pa.Table.from_pylist(group, schema))
                group = []
        writer.write_table(pa.Table.from_pylist(group, schema))


class _Counted(io.RawIOBase):
    """Arrow asks for its position, which a member of an archive does not tell."""

    def __init__(self, file: Any) -> None:
        self._file, self._position = file, 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def write(self, data: Any) -> int:
        self._position += (written := self._file.write(data))
        return written


def _row(sample: Sample) -> dict[str, Any]:
    row = {tables.FILE_COLUMN: sample.file}
    row |= {name: value for name, value in sample.fields.items() if not name.startswith(tables.OWN_PREFIX)}
    row |= {tables.OWN_PREFIX + name: value for name, value in sample.facts.items()}
    own = {tables.LABELLED_COLUMN: sample.labelled, tables.ANNOTATIONS_COLUMN: sample.annotations}
    return {name: value for name, value in (row | own).items() if value is not None}


def _rows(export: Export) -> Iterator[tuple[Sample, dict[str, Any]]]:
    for sample in export.samples():
        export.annotations += len(sample.annotations)
        if None in sample.fields.values():
            export.lose(sample, "A table cannot tell null from a missing field. JSON Lines can.")
        if any(name.startswith(tables.OWN_PREFIX) for name in sample.fields):
            export.lose(sample, f"A field whose name starts with {tables.OWN_PREFIX!r} is left out. JSON Lines has it.")
        yield sample, _row(sample)


def _column_types(export: Export) -> dict[str, set[type]]:
    types: dict[str, set[type]] = defaultdict(set, {tables.FILE_COLUMN: {str}})
    for sample in export.samples():
        for name, value in _row(sample).items():
            types[name].add(object if type(value) is int and abs(value) >= 2**63 else type(value))
        if len(types) > tables.MAX_COLUMNS:
            raise InvalidInput(f"The set has more than {tables.MAX_COLUMNS:,} fields. Export it as JSON Lines.")
    return dict(
        sorted(
            types.items(),
            key=lambda item: (item[0] != tables.FILE_COLUMN, item[0].startswith(tables.OWN_PREFIX), item[0]),
        )
    )


def _cell(value: Any, column: str) -> str:
    """Text gets an apostrophe where a spreadsheet would run it, or a reader would take it for something else."""
    if not isinstance(value, str):
        return "" if value is None else repr(value) if type(value) is float else jsontext.dumps(value).decode()
    if value != value.strip() or value.startswith((*tables.FORMULA_STARTS, "[", "{")) or not value:
        return f"'{value}'" if value != value.rstrip() or value.endswith("'") else f"'{value}"
    return value if column.startswith(tables.OWN_PREFIX) or is_plain_text(value) else f"'{value}"
