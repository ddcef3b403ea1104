"""Finds the Arrow type that holds all of a column's values exactly. Where there is none, the column is JSON."""

import itertools
from types import NoneType
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from curation.core.dates import is_date
from curation.query.language.fields import FieldRef
from curation.query.language.values import HUGE
from scenebox import jsontext

JSON = pa.json_()
_TYPE_NAMES = {bool: "boolean", int: "integer", float: "float", str: "string", dict: "object"}
_DAY_CHARACTERS = len("2024-01-01")
_ZONE = r"[Z+]|:.*-"
_NANOSECONDS = r"\.[0-9]{7}"
_FIRST_NANOSECOND_YEAR, _LAST_NANOSECOND_YEAR = "1678", "2261"


class ColumnProfile:
    """Gathers what a column's values are like, a batch at a time. Types have the names that the catalogue uses."""

    def __init__(self, field: FieldRef) -> None:
        self._field = field
        self._types: set[str] = set()
        self._value_depths: set[int] = set()
        self._list_depth = 0
        self._largest_integer = 0
        self._has_times = self._has_zones = self._has_nanoseconds = self._has_distant_years = False

    def add_type(self, name: str, depth: int = 0) -> None:
        """Note that there are values of this type, inside `depth` lists."""
        self._types.add(name)
        self._value_depths.add(depth)

    def add_integer(self, number: int) -> None:
        self._largest_integer = max(self._largest_integer, abs(number))

    def add_dates(self, texts: pa.Array) -> None:
        """Note dates as they were written. There must be at least one, and no null."""
        self.add_type("date")
        first, last = (text[:4] for text in pc.min_max(texts).as_py().values())
        self._has_distant_years |= first < _FIRST_NANOSECOND_YEAR or last > _LAST_NANOSECOND_YEAR
        if pc.max(pc.binary_length(texts)).as_py() > _DAY_CHARACTERS:
            self._has_times = True
            self._has_zones = self._has_zones or _any_matches(texts, _ZONE)
            self._has_nanoseconds = self._has_nanoseconds or _any_matches(texts, _NANOSECONDS)

    def add_values(self, values: list[Any], depth: int = 0) -> None:
        found = set(map(type, values))
        for type_ in found - {NoneType}:
            own: list[Any] = values if len(found) == 1 else [value for value in values if type(value) is type_]
            if type_ is list:
                self._list_depth = max(self._list_depth, depth + 1)
                self.add_values(list(itertools.chain.from_iterable(own)), depth + 1)
            elif type_ is str and not depth and all(map(is_date, own)):
                self.add_dates(pa.array(own, pa.string()))
            else:
                self.add_type(_TYPE_NAMES[type_], depth)
                if type_ is int:
                    self.add_integer(max(map(abs, own)))

    def choose_type(self) -> pa.DataType:
        """Return the column's type. If the matches have no value, the rest of the project decides."""
        depth = self._list_depth if self._types or self._list_depth else self._field.list_depth
        arrow_type = self._choose_value_type(depth)
        if arrow_type is None or self._value_depths - {depth}:
            return JSON
        for _ in range(depth):
            arrow_type = pa.list_(arrow_type)
        return arrow_type

    def _choose_value_type(self, depth: int) -> pa.DataType | None:
        types = self._types or self._field.types - {"null"}
        if not types:
            return pa.null()
        if types == {"boolean"}:
            return pa.bool_()
        if types <= {"integer", "float"}:
            # The cache cannot tell 1.0 from 1, so the catalogue says whether whole numbers are floats.
            if "float" in types | self._field.types and self._largest_integer <= HUGE:
                return pa.float64()
            return pa.int64() if types == {"integer"} and self._largest_integer < 2**63 else None
        if types == {"date"} and not depth and "string" not in self._field.types:
            return self._choose_date_type()
        return pa.string() if types <= {"date", "string"} else None

    def _choose_date_type(self) -> pa.DataType:
        if not self._has_times:
            return pa.date32()
        if self._has_nanoseconds and self._has_distant_years:
            return pa.string()
        return pa.timestamp("ns" if self._has_nanoseconds else "us", "UTC" if self._has_zones else None)


def build_array(values: list[Any], arrow_type: pa.DataType) -> pa.Array:
    """Return JSON values as an array of the type that their profile has chosen."""
    if arrow_type == JSON:
        texts = [None if value is None else jsontext.dumps(value, sort_keys=True) for value in values]
        return pa.ExtensionArray.from_storage(JSON, pa.array(texts, pa.string()))
    if pa.types.is_temporal(arrow_type):
        return convert_array(pa.array(values, pa.string()), arrow_type)
    return pa.array(values, arrow_type)


def convert_array(array: pa.Array, arrow_type: pa.DataType) -> pa.Array:
    """Cast an array, or raise if that would change a value. Beside times with a zone, the others are in UTC."""
    if not getattr(arrow_type, "tz", None):
        return array.cast(arrow_type)
    has_zone = pc.match_substring_regex(array, _ZONE)
    nothing = pa.scalar(None, pa.string())
    without_zone = pc.if_else(has_zone, nothing, array).cast(pa.timestamp(arrow_type.unit))
    return pc.coalesce(pc.if_else(has_zone, array, nothing).cast(arrow_type), without_zone.cast(arrow_type))


def _any_matches(texts: pa.Array, pattern: str) -> bool:
    return pc.any(pc.match_substring_regex(texts, pattern)).as_py()
