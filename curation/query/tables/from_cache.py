"""Reads a table's columns from the query cache, without a Python object for each value."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation.query.columnar.encoding import Dictionary
from curation.query.columnar.matches import SegmentMatches
from curation.query.columnar.segments import Segment
from curation.query.engine import Unit
from curation.query.language.fields import FieldRef
from curation.query.language.values import INSTANT_DIGITS, LENGTH_DIGITS, Kind, from_key
from curation.query.tables.column_types import JSON, ColumnProfile, convert_array

_MAX_TEXT_BYTES = 4_096
"""A column with a longer text is read from the documents, whose batches are cut by their bytes."""
_NUMBER_BYTES = 8


class CachedColumn(NamedTuple):
    field: FieldRef
    type: pa.DataType
    width: int
    """No value has more bytes than this."""


class _Rows(NamedTuple):
    """Some matches in one segment."""

    segment: Segment
    rows: np.ndarray
    ids: np.ndarray


class CacheReader:
    """Reads the values of a query's matches from the segments that hold them."""

    def __init__(self, matches: Sequence[SegmentMatches], unit: Unit) -> None:
        self._parts = [_Rows(each.segment, each.rows, each.get_ids(each.rows)) for each in matches]
        self._unit = unit

    def find_column(self, field: FieldRef) -> CachedColumn | None:
        """Describe the field's column, or return None if the cache does not have its values as they were written."""
        if field.list_depth or "object" in field.types:
            return None
        profile, width = ColumnProfile(field), _NUMBER_BYTES
        has_floats = "float" in field.types
        for part in self._parts:
            dictionary, codes = self._get_codes(part, field)
            is_used = np.zeros(len(dictionary), bool)
            is_used[codes] = True
            for kind, payloads in dictionary.payloads.items():
                used = payloads.filter(is_used[dictionary.get_span(kind)])
                if not len(used):
                    continue
                if kind == Kind.BOOLEAN:
                    profile.add_type("boolean")
                elif kind == Kind.NUMBER:
                    profile.add_type("float" if has_floats else "integer")
                elif kind == Kind.HUGE and not has_floats:
                    profile.add_type("integer")
                    profile.add_integer(int(from_key((kind, used[-1].as_py()))))
                elif kind == Kind.DATE:
                    profile.add_dates(_strip_prefix(kind, used))
                elif kind == Kind.TEXT:
                    profile.add_type("string")
                else:
                    return None
                if used.type == pa.string():
                    width = max(width, pc.max(pc.binary_length(used)).as_py())
        arrow_type = profile.choose_type()
        return None if arrow_type == JSON or width > _MAX_TEXT_BYTES else CachedColumn(field, arrow_type, width)

    def read(self, columns: Sequence[CachedColumn], ids: np.ndarray) -> list[pa.Array]:
        """Return an array for each column. `ids` are consecutive matches, in ascending order."""
        parts = []
        for part in self._parts:
            start, stop = part.ids.searchsorted([ids[0], ids[-1] + 1])
            if start < stop:
                parts.append(_Rows(part.segment, part.rows[start:stop], part.ids[start:stop]))
        order = np.argsort(np.concatenate([part.ids for part in parts]), kind="stable")
        return [pa.concat_arrays([self._decode(part, column) for part in parts]).take(order) for column in columns]

    def _decode(self, part: _Rows, column: CachedColumn) -> pa.Array:
        dictionary, codes = self._get_codes(part, column.field)
        arrays = []
        for kind, payloads in dictionary.payloads.items():
            span = dictionary.get_span(kind)
            is_other = (codes < span.start) | (codes >= span.stop)
            if not is_other.all():
                values = payloads.take(pa.array(codes - span.start, mask=is_other))
                arrays.append(convert_array(_strip_prefix(kind, values), column.type))
        return pc.coalesce(*arrays) if arrays else pa.nulls(len(codes), column.type)

    def _get_codes(self, part: _Rows, field: FieldRef) -> tuple[Dictionary, np.ndarray]:
        """Return the one code of each row, which is 0 if it has no value."""
        column, rows = part.segment.get_column(field), part.rows
        if self._unit == "object" and not field.is_object_field:
            rows = part.segment.rows.owners.take(rows)
        cells = column.cells
        if cells.rows is None:
            return column.dictionary, cells.codes.take(rows).astype(np.int64)
        if not len(cells.rows):
            return column.dictionary, np.zeros(len(rows), np.int64)
        nearest = cells.rows.searchsorted(rows.astype(cells.rows.dtype)).clip(max=len(cells.rows) - 1)
        return column.dictionary, cells.codes.take(nearest).astype(np.int64) * (cells.rows.take(nearest) == rows)


def _strip_prefix(kind: Kind, payloads: pa.Array) -> pa.Array:
    """Remove what the payloads of dates and huge numbers have only for sorting."""
    length = {Kind.DATE: INSTANT_DIGITS, Kind.HUGE: LENGTH_DIGITS}.get(kind)
    return pc.binary_replace_slice(payloads, 0, length, "") if length else payloads
