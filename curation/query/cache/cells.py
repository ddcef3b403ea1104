"""Which rows of a table have which codes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Cells:
    """Without `rows`, a code for every row. With them, distinct pairs of row and code, sorted by both."""

    size: int
    codes: np.ndarray
    rows: np.ndarray | None = None
    has_lists: bool = False
    """Some row has several codes."""
    _known: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """What is the same for every query is worked out once."""

    @classmethod
    def from_pairs(cls, size: int, rows: np.ndarray, codes: np.ndarray, code_count: int) -> "Cells":
        """The pairs may repeat, in any order."""
        if not (rows[1:] > rows[:-1]).all():
            pairs = np.sort(rows.astype(np.int64) << 32 | codes)
            pairs = pairs[starts_of_runs(pairs)]
            rows, codes = pairs >> 32, pairs & 2**32 - 1
        # One more than the highest code fits too, which sorting needs for the rows without a value.
        sparse = cls(
            size, codes.astype(np.min_scalar_type(code_count)), rows.astype(np.uint32), not starts_of_runs(rows).all()
        )
        return sparse if sparse.has_lists or len(rows) < size / 4 else cls(size, sparse.one_per_row())

    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        if self.rows is not None:
            return self.rows, self.codes
        rows = np.flatnonzero(self.codes != 0)
        return rows, self.codes.take(rows)

    def pairs_in(self, few_rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.rows is None:
            return few_rows, self.codes.take(few_rows)
        wanted = few_rows.astype(np.uint32)
        starts, stops = self.rows.searchsorted(wanted), self.rows.searchsorted(wanted, "right")
        places = ranges(starts, stops - starts)
        return self.rows.take(places), self.codes.take(places)

    def totals(self, code_count: int) -> tuple[np.ndarray, int]:
        """A new array of the rows with each code, and the number of rows with any."""
        if "totals" not in self._known:
            counts = np.bincount(self.codes, minlength=code_count)
            small = counts.astype(np.min_scalar_type(counts[1:].max(initial=0)))
            self._known["totals"] = small, self.rows_with_values(self.rows, self.codes)
        small, present = self._known["totals"]
        return small.astype(np.int64), present

    def has_value(self) -> np.ndarray:
        if "has_value" not in self._known:
            self._known["has_value"] = self.rows_where(lambda codes: codes > 0)
        return self._known["has_value"]

    def rows_with_values(self, rows: np.ndarray | None, codes: np.ndarray) -> int:
        """Among these of its pairs."""
        return int(np.count_nonzero(starts_of_runs(rows) if self.has_lists and rows is not None else codes))

    def codes_of(self, row: int) -> list[int]:
        return self.pairs_in(np.array([row]))[1].tolist()

    def rows_where(self, test: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """A mask of the rows with any code that passes."""
        if self.rows is None:
            return test(self.codes)
        return mask_of_rows(self.size, self.rows.take(np.flatnonzero(test(self.codes))))

    def one_per_row(self, highest: bool = False, below: int | None = None) -> np.ndarray:
        """Each row's lowest or highest code among those `below`, or 0."""
        rows, codes = self.rows, self.codes
        if rows is None:
            return codes if below is None else codes * (codes < below)
        if below is not None:
            rows, codes = rows[codes < below], codes[codes < below]
        if self.has_lists:
            chosen = np.flatnonzero(starts_of_runs(rows[::-1])[::-1] if highest else starts_of_runs(rows))
            rows, codes = rows.take(chosen), codes.take(chosen)
        dense = np.zeros(self.size, codes.dtype)
        dense[rows] = codes
        return dense

    def of_rows(self, wanted: np.ndarray) -> "Cells":
        """The cells of a table whose rows are these, which may repeat."""
        if not self.has_lists:
            return Cells(len(wanted), self.one_per_row().take(wanted))
        lengths = np.bincount(self.pairs()[0], minlength=self.size)
        firsts, lengths = (np.cumsum(lengths) - lengths).take(wanted), lengths.take(wanted)
        rows = np.repeat(np.arange(len(wanted), dtype=np.uint32), lengths)
        return Cells(len(wanted), self.codes.take(ranges(firsts, lengths)), rows, has_lists=True)


def starts_of_runs(values: np.ndarray) -> np.ndarray:
    starts = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=starts[1:])
    return starts


def mask_of_rows(size: int, rows: np.ndarray) -> np.ndarray:
    mask = np.zeros(size, bool)
    mask[rows.astype(np.intp, copy=False)] = True  # NumPy's own conversion of an index is several times slower.
    return mask


def mask_of_ids(ids: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Both ascend."""
    mask = np.zeros(len(ids), bool)
    if len(ids):
        wanted = wanted[np.searchsorted(wanted, ids[0]) : np.searchsorted(wanted, ids[-1], "right")]
        if len(wanted) > (ids[-1] - ids[0]) / 32:
            table = np.zeros(ids[-1] - ids[0] + 1, bool)
            table[wanted - ids[0]] = True
            return table.take(ids - ids[0])
        rows = np.searchsorted(ids, wanted)
        mask[rows[ids[rows] == wanted]] = True
    return mask


def ranges(firsts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`lengths[0]` numbers from `firsts[0]` on, then `lengths[1]` from `firsts[1]`, and so on."""
    return np.arange(lengths.sum()) + np.repeat(firsts - (np.cumsum(lengths) - lengths), lengths)


def smallest(ranks: np.ndarray, count: int) -> np.ndarray:
    """The places of the `count` smallest, in order; among equals, the first ones."""
    if len(ranks) <= 4 * count:
        return np.argsort(ranks, kind="stable")[:count]
    # A sample's `count` smallest bound the whole's, which spares partitioning the whole.
    sample = ranks[:: int((len(ranks) / count) ** 0.5)]
    bound = np.partition(sample, count)[count]
    places = np.concatenate([np.flatnonzero(ranks < bound), np.flatnonzero(ranks == bound)[:count]])
    return places.take(np.argsort(ranks.take(places), kind="stable")[:count])
