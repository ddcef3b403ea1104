"""Reads a Parquet file's columns as JSON values."""

import datetime
import decimal
import re
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as parquet

from curation.formats.text import parse_json
from scenebox.errors import InvalidInput

MAX_CONTENT_BYTES = 2 * 2**30
JSON_COLUMNS_KEY = b"scenebox.json_columns"
ANNOTATION_LIST_COLUMN = "asset.annotation_list"
"""An export repeats its annotations in this column. It is not read, and does not count towards the limits."""


def read_columns(data: bytes, notes: list[str], check_size: Callable[[int, int], None]) -> dict[str, list[Any]]:
    """Return the cells of each column. `check_size` gets the numbers of rows and columns before any is read."""
    try:
        metadata = parquet.read_metadata(pa.BufferReader(data))
        leaves = list(map(metadata.schema.column, range(metadata.num_columns)))
        is_export = JSON_COLUMNS_KEY in (metadata.metadata or {})
        repeated = [
            number
            for number, leaf in enumerate(leaves)
            if is_export and leaf.path.startswith(f"{ANNOTATION_LIST_COLUMN}.")
        ]
        check_size(metadata.num_rows, len(leaves) - len(repeated))
        size = 0
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            size += group.total_byte_size - sum(group.column(number).total_uncompressed_size for number in repeated)
        if size > MAX_CONTENT_BYTES:
            raise InvalidInput(f"A Parquet file may unpack to at most {MAX_CONTENT_BYTES:,} bytes.")
        # Text that repeats is kept once, or a tiny file could fill the memory.
        text_columns = [leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY" and leaf.path == leaf.name]
        file = parquet.ParquetFile(pa.BufferReader(data), read_dictionary=text_columns)
        json_columns = parse_json((file.schema_arrow.metadata or {}).get(JSON_COLUMNS_KEY, b"[]").decode())
        columns: dict[str, list[Any]] = {}
        for field in file.schema_arrow:
            is_pandas_row_number = field.name.startswith("__index_level_") and pa.types.is_integer(field.type)
            if not is_pandas_row_number and not (repeated and field.name == ANNOTATION_LIST_COLUMN):
                columns |= dict(convert_columns(file.read([field.name], use_threads=False), notes))
    except (pa.ArrowException, OSError, OverflowError, UnicodeDecodeError) as error:
        raise InvalidInput(f"The Parquet file is damaged: {error}") from None
    return columns | {
        name: [cell and parse_json(cell) for cell in columns[name]] for name in json_columns if name in columns
    }


def convert_columns(table: pa.Table, notes: list[str]) -> Iterator[tuple[str, list[Any]]]:
    for name, column in zip(table.column_names, table.columns, strict=True):
        if not _holds_bytes(column.type):
            yield name, [cell for chunk in column.chunks for cell in _convert_array(chunk)]
        elif pa.types.is_struct(column.type):  # Hugging Face keeps an image as its bytes and its path.
            yield from convert_columns(table.select([name]).flatten(), notes)
        else:
            notes.append(f"The column {name!r} is left out: it holds bytes, which JSON cannot.")


def _holds_bytes(type: pa.DataType) -> bool:
    if pa.types.is_dictionary(type):
        return _holds_bytes(type.value_type)
    inner = [type.field(number).type for number in range(type.num_fields)]
    return any(map(_holds_bytes, inner)) if inner else "binary" in str(type)


def _convert_array(array: pa.Array) -> list[Any]:
    type = array.type
    if pa.types.is_dictionary(type):
        values = _convert_array(array.dictionary)
        return [None if index is None else values[index] for index in array.indices.to_pylist()]
    if pa.types.is_struct(type):
        rows = zip(array.is_valid().to_pylist(), *map(_convert_array, array.flatten()), strict=True)
        return [dict(zip(type.names, values, strict=True)) if is_valid else None for is_valid, *values in rows]
    if pa.types.is_list(type) or pa.types.is_large_list(type) or pa.types.is_fixed_size_list(type):
        items = iter(_convert_array(array.flatten()))
        return [None if n is None else [next(items) for _ in range(n)] for n in array.value_lengths().to_pylist()]
    if pa.types.is_float32(type):  # Going through text means that 0.1 stays 0.1.
        return array.cast(pa.string()).cast(pa.float64()).to_pylist()
    if pa.types.is_duration(type):
        per_second = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}[type.unit]
        return [count and count / per_second for count in array.cast(pa.int64()).to_pylist()]
    if getattr(type, "unit", None) == "ns":  # Python's times stop at microseconds.
        in_utc = array.cast(pa.timestamp("ns", "UTC")) if getattr(type, "tz", None) else array
        return [text and re.sub(r"\.0+\b", "", text).replace(" ", "T") for text in in_utc.cast(pa.string()).to_pylist()]
    return list(map(_convert_value, array.to_pylist(maps_as_pydicts="lossy")))


def _convert_value(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return list(map(_convert_value, value))
    if isinstance(value, dict):
        return {str(key): _convert_value(inner) for key, inner in value.items()}
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, decimal.Decimal):
        if value == int(value):
            return int(value)
        return float(value) if decimal.Decimal(repr(float(value))) == value else str(value)
    return str(value)
