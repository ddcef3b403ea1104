"""The interface that the SQL engine and the columnar engine both implement, and the limits that hold for both."""

import time
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, NamedTuple, Protocol

import numpy as np
from django.conf import settings

from curation.query.keys import Members
from curation.query.language.fields import FieldRef
from curation.query.language.tree import Value
from curation.query.language.values import Kind
from scenebox.errors import QueryError

Unit = Literal["asset", "object"]
"""A query selects and counts either assets or objects, which are their annotations."""
POSITION_BITS = 24
"""An object's id is its asset's, followed by this many bits for its position among that asset's annotations."""
MAX_DISCRETE_VALUES = 32
NO_TIME = -(2**63)
"""This stands for a missing timestamp or step in an array of them."""


@dataclass(frozen=True)
class SortOrder:
    """In both directions, matches without a value come last, and equal values keep the order of their ids.

    With a field of annotations, an asset sorts by the objects that the query picks on it.
    """

    field: FieldRef | None = None
    descending: bool = False


@dataclass(frozen=True)
class Grouping:
    """Lets one asset stand for all the matches in a frame or a sequence. Any other match stands for itself.

    For a frame, that is the asset of `sensor`, whether it matches or not, or else the match with the lowest id. For a
    sequence, it is the earliest of its frames' assets, and one of `sensor` if there is any. The sequence's assets
    without a step count as one more frame, which is taken only if no other has a match.
    """

    per: Literal["frame", "sequence"]
    sensor: str = ""


class DriveRows(NamedTuple):
    """Says where in their drives some assets lie. The arrays have a row for each, in the order of the ids."""

    ids: np.ndarray
    steps: np.ndarray
    sequence_codes: np.ndarray
    sensor_codes: np.ndarray
    sequences: list[str]
    """These are the names that `sequence_codes` index. They are sorted, and all are in use."""
    sensors: list[str]
    times: np.ndarray | None
    """If they were asked for, these are the timestamps, with `NO_TIME` where there is none."""


class Cursor(NamedTuple):
    """A position in a sort order. The page lies after it, or before it if `backward` is set."""

    value: Value | None
    id: int
    backward: bool = False


class FieldStats(NamedTuple):
    """Summarizes one field over the matches of a query."""

    present: int
    """This many matches have a value of any kind."""
    extent: tuple[Fraction, Fraction] | None
    """These are the least and the greatest value of the field's `histogram_kinds`. Dates are in seconds since 1970."""
    is_continuous: bool
    """This is true if a number has a fractional part, or if those kinds have over `MAX_DISCRETE_VALUES` values."""


class TopValues(NamedTuple):
    """The most common values with their counts, and the number of distinct values before the list was cut."""

    counts: list[tuple[Value, int]]
    distinct: int


@dataclass(frozen=True)
class Axis:
    """The buckets in which a field's values are counted.

    Each of the `values` has its own bucket. If `is_binned`, they are instead the edges between buckets, and the first
    and last buckets are open-ended.
    """

    field: FieldRef
    values: tuple[Value, ...]
    is_binned: bool

    def __len__(self) -> int:
        return len(self.values) + 1 if self.is_binned else len(self.values)


class ResultSet(Protocol):
    """The matches of a query. A match counts once for a value or a bucket, however often it has that value."""

    def count(self) -> int: ...

    def get_ids(self) -> np.ndarray:
        """Return the ids of all matches in ascending order."""

    def get_object_ids(self) -> np.ndarray:
        """Return the ascending ids of the objects that the query picks, whichever unit is being matched."""

    def get_members(self) -> Members:
        """Return the keys of all matches, in the order of their ids."""

    def get_drive_rows(self, with_times: bool = False, needs_step: bool = True) -> DriveRows:
        """Return those of the matching assets that are in a frame or, unless it `needs_step`, in a sequence."""

    def get_page(self, order: SortOrder, start: Cursor | int, limit: int) -> list[int]:
        """Return up to `limit` ids in the given order. They lie next to a cursor, or start at an offset."""

    def get_sort_value(self, order: SortOrder, id_: int) -> Value | None:
        """Return the value that an asset or object sorts by, whether it matches or not."""

    def get_stats(self, field: FieldRef) -> FieldStats: ...

    def get_top_values(self, field: FieldRef, kinds: tuple[Kind, ...], limit: int, containing: str = "") -> TopValues:
        """Return the most common values of these kinds. `containing` keeps texts that hold it, ignoring ASCII case."""

    def bin_counts(self, axis: Axis) -> list[int]:
        """Return the number of matches in each bucket."""

    def cross_counts(self, rows: Axis, columns: Axis) -> list[list[int]]:
        """Return the number of matches in each pair of buckets, as `counts[row][column]`."""


class Deadline:
    """Enforces the time limit of a query between the steps that run in Python."""

    def __init__(self) -> None:
        self._expires_at = time.monotonic() + settings.SCENEBOX_QUERY_SECONDS

    def check(self) -> None:
        if time.monotonic() > self._expires_at:
            raise timeout_error()


def timeout_error() -> QueryError:
    return QueryError(f"The query ran for more than {settings.SCENEBOX_QUERY_SECONDS:g} seconds, which is the limit.")


def complex_pattern_error() -> QueryError:
    return QueryError("A pattern after matches is too complex.")
