"""A column's distinct values, in order. A value's code is its rank, and 0 stands for none."""

import bisect
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation.query.columnar.arrays import mask_of_rows, ranges, starts_of_runs
from curation.query.language.values import INSTANT_DIGITS, Key, Kind

KEY_TYPES = dict.fromkeys(Kind, pa.string()) | {
    Kind.BOOLEAN: pa.int8(),
    Kind.NUMBER: pa.float64(),
    Kind.OBJECT: pa.int8(),
}


class Dictionary:
    def __init__(self, keys: dict[Kind, pa.Array]) -> None:
        self.keys = keys
        self._starts = list(itertools.accumulate((len(keys.get(kind, ())) for kind in Kind), initial=1))

    def __len__(self) -> int:
        """The number of codes, 0 included."""
        return self._starts[-1]

    def span(self, *kinds: Kind) -> slice:
        """The codes of kinds that follow each other."""
        return slice(self._starts[kinds[0]], self._starts[kinds[-1] + 1]) if kinds else slice(1, 1)

    def codes_below(self, key: Key, inclusive: bool = False) -> int:
        kind, inner = key
        search = bisect.bisect_right if inclusive else bisect.bisect_left
        return self._starts[kind] + search(self.keys.get(kind, ()), inner, key=lambda scalar: scalar.as_py())

    def equal_to(self, key: Key) -> slice:
        """One code or, where it would stand, none."""
        code = self.codes_below(key)
        return slice(code, code + (code < len(self) and self.key_at(code) == key))

    def key_at(self, code: int) -> Key:
        kind = Kind(bisect.bisect_right(self._starts, code) - 1)
        return kind, self.keys[kind][code - self._starts[kind]].as_py()

    def texts_where(self, test: Callable[[pa.Array], pa.Array], prefix: str = "") -> np.ndarray:
        """A mask of the codes whose strings pass, dates included. Only texts that start with `prefix` can."""
        passes = np.zeros(len(self), bool)
        if Kind.DATE in self.keys:
            as_written = pc.binary_replace_slice(self.keys[Kind.DATE], 0, INSTANT_DIGITS, "")
            passes[self.span(Kind.DATE)] = as_mask(test(as_written))
        if (texts := self.keys.get(Kind.TEXT)) is not None:
            start, stop = (
                search(texts, prefix, key=lambda text: text.as_py()[: len(prefix)])
                for search in (bisect.bisect_left, bisect.bisect_right)
            )
            passes[self.span(Kind.TEXT)][start:stop] = as_mask(test(texts[start:stop]))
        return passes


def as_mask(booleans: pa.Array) -> np.ndarray:
    return booleans.to_numpy(zero_copy_only=False)


def rank_keys(pieces: Sequence[tuple[Kind, pa.Array]]) -> tuple[Dictionary, list[np.ndarray]]:
    """The dictionary of several arrays of keys, and each array's codes in it."""
    keys, start = {}, 1
    codes = [np.zeros(0, np.uint32)] * len(pieces)
    for kind in sorted({kind for kind, piece in pieces if len(piece)}):
        arrays = {n: piece for n, (of, piece) in enumerate(pieces) if of == kind}
        keys[kind], ranks = _ranked(pa.concat_arrays(arrays.values()))
        parts = np.split((ranks + start).astype(np.uint32), np.cumsum([len(array) for array in arrays.values()]))
        for number, part in zip(arrays, parts, strict=False):
            codes[number] = part
        start += len(keys[kind])
    return Dictionary(keys), codes


def _ranked(keys: pa.Array) -> tuple[pa.Array, np.ndarray]:
    if keys.type != pa.string():
        distinct, ranks = np.unique(keys.to_numpy(), return_inverse=True)
        return pa.array(distinct), ranks
    encoded = keys.dictionary_encode()
    order = pc.array_sort_indices(encoded.dictionary).to_numpy()
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order))
    return encoded.dictionary.take(order), ranks.take(encoded.indices.to_numpy())


# FROM cells: Which rows of a table have which codes.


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
