"""What can be asked about the matches of a query. SQL and the cache each answer all of it, alike."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, NamedTuple, Protocol

import numpy as np

from curation.query.names import FieldRef
from curation.query.tree import Value
from curation.query.values import Kind

Unit = Literal["asset", "object"]
"""What is selected and counted."""
POSITION_BITS = 24
"""An object's id is its asset's, followed by this many bits for its position among that asset's annotations."""
MOST_DISCRETE_VALUES = 32


@dataclass(frozen=True)
class Order:
    """Matches without a value come last, and equal ones in the order of their ids, in both directions."""

    field: FieldRef | None = None
    descending: bool = False


class Place(NamedTuple):
    """A place in an order, and the side of it that a page lies on."""

    value: Value | None
    id: int
    backward: bool = False


class Spread(NamedTuple):
    present: int
    """The matches that have a value of any kind."""
    ends: tuple[Fraction, Fraction] | None
    """The least and the greatest of the field's measured kinds; for dates, in seconds since 1970."""
    is_continuous: bool
    """One of those is a fraction, or there are more than `MOST_DISCRETE_VALUES`."""


class Commonest(NamedTuple):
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


class Selection(Protocol):
    """A match counts once for a value or a bucket, however often it has it."""

    def count(self) -> int: ...

    def ids(self) -> np.ndarray:
        """All of them, ascending."""

    def page(self, order: Order, start: Place | int, limit: int) -> list[int]:
        """The ids beside a place or after so many others, in order."""

    def sort_value(self, order: Order, id_: int) -> Value | None:
        """What an asset or object sorts by, whether it matches or not."""

    def spread(self, field: FieldRef) -> Spread: ...

    def commonest(self, field: FieldRef, kinds: tuple[Kind, ...], limit: int, containing: str) -> Commonest:
        """`containing`, if given, keeps the texts that hold it, in either case of ASCII letters."""

    def bin_counts(self, axis: Axis) -> list[int]: ...

    def cross_counts(self, rows: Axis, columns: Axis) -> list[list[int]]: ...
