"""What can be asked about the matches of a query. SQL and the cache each answer all of it, alike."""

import time
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, NamedTuple, Protocol

import numpy as np
from django.conf import settings

from curation.query.language.fields import FieldRef
from curation.query.language.tree import Value
from curation.query.language.values import Kind
from scenebox.errors import QueryError

Unit = Literal["asset", "object"]
"""What is selected and counted."""
POSITION_BITS = 24
"""An object's id is its asset's, followed by this many bits for its position among that asset's annotations."""
MAX_DISCRETE_VALUES = 32


@dataclass(frozen=True)
class SortOrder:
    """Matches without a value come last, and equal ones in the order of their ids, in both directions."""

    field: FieldRef | None = None
    descending: bool = False


class Cursor(NamedTuple):
    """A place in an order, and the side of it that a page lies on."""

    value: Value | None
    id: int
    backward: bool = False


class FieldStats(NamedTuple):
    present: int
    """The matches that have a value of any kind."""
    ends: tuple[Fraction, Fraction] | None
    """The least and the greatest of the field's measured kinds; for dates, in seconds since 1970."""
    is_continuous: bool
    """One of those is a fraction, or there are more than `MAX_DISCRETE_VALUES`."""


class TopValues(NamedTuple):
    counts: list[tuple[Value, int]]
    distinct: int


@dataclass(frozen=True)
class Axis:
    """A bucket for each of the `marks` or, if `is_binned`, one below the first and one from each on."""

    field: FieldRef
    marks: tuple[Value, ...]
    is_binned: bool

    def __len__(self) -> int:
        return len(self.marks) + self.is_binned


class ResultSet(Protocol):
    """A match counts once for a value or a bucket, however often it has it."""

    def count(self) -> int: ...

    def ids(self) -> np.ndarray:
        """All of them, ascending."""

    def page(self, order: SortOrder, start: Cursor | int, limit: int) -> list[int]:
        """The ids beside a place or after so many others, in order."""

    def sort_value(self, order: SortOrder, id_: int) -> Value | None:
        """What an asset or object sorts by, whether it matches or not."""

    def spread(self, field: FieldRef) -> FieldStats: ...

    def commonest(self, field: FieldRef, kinds: tuple[Kind, ...], limit: int, containing: str) -> TopValues:
        """`containing`, if given, keeps the texts that hold it, in either case of ASCII letters."""

    def bin_counts(self, axis: Axis) -> list[int]: ...

    def cross_counts(self, rows: Axis, columns: Axis) -> list[list[int]]: ...


# FROM limits: The limits on running a query, which hold for the cache as for SQL.


class Deadline:
    def __init__(self) -> None:
        self._due = time.monotonic() + settings.SCENEBOX_QUERY_SECONDS

    def check(self) -> None:
        if time.monotonic() > self._due:
            raise too_slow()


def too_slow() -> QueryError:
    return QueryError(f"The query ran for more than {settings.SCENEBOX_QUERY_SECONDS:g} seconds, which is the limit.")


def too_complex() -> QueryError:
    return QueryError("A pattern after matches is too complex.")
