"""Dictionary encoding: a column's distinct values in sorted order, and the codes that its rows have.

A value's code is its rank, counted from 1, so comparing codes compares values. Code 0 stands for no value.
"""

import bisect
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation.query.columnar.arrays import concatenate_ranges, indices_to_mask, mark_run_starts
from curation.query.language.values import INSTANT_DIGITS, Key, Kind

PAYLOAD_TYPES = dict.fromkeys(Kind, pa.string()) | {
    Kind.BOOLEAN: pa.int8(),
    Kind.NUMBER: pa.float64(),
    Kind.OBJECT: pa.int8(),
}
CodeTest = Callable[[np.ndarray], np.ndarray]
"""Such a function takes an array of codes, and returns a mask of those that pass."""


class Dictionary:
    """The distinct keys of one column, as a sorted array of payloads for each kind of value."""

    def __init__(self, payloads: dict[Kind, pa.Array]) -> None:
        self.payloads = payloads
        self._first_codes = list(itertools.accumulate((len(payloads.get(kind, ())) for kind in Kind), initial=1))

    def __len__(self) -> int:
        """Return the number of codes, including 0."""
        return self._first_codes[-1]

    @property
    def first_unsortable_code(self) -> int:
        """A JSON object has the highest code, and is the only value that a match cannot be sorted by."""
        return self._first_codes[Kind.OBJECT]

    def get_span(self, *kinds: Kind) -> slice:
        """Return the codes of these kinds, which must be adjacent in the sort order."""
        if not kinds:
            return slice(1, 1)
        return slice(self._first_codes[kinds[0]], self._first_codes[kinds[-1] + 1])

    def get_key(self, code: int) -> Key:
        kind = Kind(bisect.bisect_right(self._first_codes, code) - 1)
        return kind, self.payloads[kind][code - self._first_codes[kind]].as_py()

    def count_codes_below(self, key: Key, inclusive: bool = False) -> int:
        """Return the number of codes, including 0, that sort before the key, or up to it if `inclusive` is set."""
        kind, payload = key
        search = bisect.bisect_right if inclusive else bisect.bisect_left
        return self._first_codes[kind] + search(self.payloads.get(kind, ()), payload, key=lambda item: item.as_py())

    def find_key(self, key: Key) -> slice:
        """Return the key's one code. If the key is absent, return an empty slice at the code that it would have."""
        code = self.count_codes_below(key)
        is_present = code < len(self) and self.get_key(code) == key
        return slice(code, code + 1 if is_present else code)

    def find_equal_keys(self, key: Key) -> slice:
        """Return the codes that `=` would match. For a date, they include other spellings of the same instant."""
        kind, payload = key
        if kind != Kind.DATE:
            return self.find_key(key)
        instant = payload[:INSTANT_DIGITS]
        # A date is spelt with a digit first, and "~" sorts after every digit.
        return slice(self.count_codes_below((kind, instant)), self.count_codes_below((kind, instant + "~")))

    def match_texts(self, test: Callable[[pa.Array], pa.Array], prefix: str = "") -> np.ndarray:
        """Return a mask of the codes whose strings pass the test, with dates taken as they were written.

        If only texts that start with `prefix` can pass, naming it spares testing the others.
        """
        passes = np.zeros(len(self), bool)
        if Kind.DATE in self.payloads:
            as_written = pc.binary_replace_slice(self.payloads[Kind.DATE], 0, INSTANT_DIGITS, "")
            passes[self.get_span(Kind.DATE)] = to_numpy_mask(test(as_written))
        if Kind.TEXT in self.payloads:
            texts = self.payloads[Kind.TEXT]
            start = bisect.bisect_left(texts, prefix, key=lambda text: text.as_py()[: len(prefix)])
            stop = bisect.bisect_right(texts, prefix, key=lambda text: text.as_py()[: len(prefix)])
            passes[self.get_span(Kind.TEXT)][start:stop] = to_numpy_mask(test(texts[start:stop]))
        return passes


def to_numpy_mask(booleans: pa.Array) -> np.ndarray:
    return booleans.to_numpy(zero_copy_only=False)


def build_span_test(span: slice) -> CodeTest:
    """Return a test for the codes that lie in a span."""
    if span.stop - span.start == 1:
        return lambda codes: codes == span.start
    # Codes are unsigned, so those below the span wrap round to beyond it, and one comparison is enough.
    return lambda codes: codes - codes.dtype.type(span.start) < span.stop - span.start


def build_dictionary(chunks: Sequence[tuple[Kind, pa.Array]]) -> tuple[Dictionary, list[np.ndarray]]:
    """Return one dictionary for several arrays of payloads, and the codes that each array has in it."""
    payloads = {}
    codes = [np.zeros(0, np.uint32)] * len(chunks)
    first_code = 1
    for kind in sorted({kind for kind, chunk in chunks if len(chunk)}):
        arrays = {index: chunk for index, (chunk_kind, chunk) in enumerate(chunks) if chunk_kind == kind}
        payloads[kind], ranks = _sort_unique(pa.concat_arrays(arrays.values()))
        ends = np.cumsum([len(array) for array in arrays.values()])
        for index, chunk_codes in zip(arrays, np.split((ranks + first_code).astype(np.uint32), ends[:-1]), strict=True):
            codes[index] = chunk_codes
        first_code += len(payloads[kind])
    return Dictionary(payloads), codes


def _sort_unique(payloads: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Return the distinct payloads in order, and the rank among them of each given one."""
    if payloads.type != pa.string():
        distinct, ranks = np.unique(payloads.to_numpy(), return_inverse=True)
        return pa.array(distinct), ranks
    encoded = payloads.dictionary_encode()
    order = pc.array_sort_indices(encoded.dictionary).to_numpy()
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order))
    return encoded.dictionary.take(order), ranks.take(encoded.indices.to_numpy())


@dataclass(frozen=True)
class Cells:
    """The codes that the `size` rows of a table have in one column.

    Dense cells have no `rows`, and exactly one code for every row. In sparse cells, `rows` and `codes` together list
    distinct pairs, which are sorted by row and then by code.
    """

    size: int
    codes: np.ndarray
    rows: np.ndarray | None = None
    has_lists: bool = False
    """This is true if some row has several codes."""
    _cache: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """This keeps the results that are the same for every query."""

    @classmethod
    def from_pairs(cls, size: int, rows: np.ndarray, codes: np.ndarray, code_count: int) -> "Cells":
        """Build dense or sparse cells, whichever suit, from pairs that may repeat and may come in any order."""
        if not (rows[1:] > rows[:-1]).all():
            packed = np.sort((rows.astype(np.int64) << 32) | codes)
            packed = packed[mark_run_starts(packed)]
            rows, codes = packed >> 32, packed & 0xFFFF_FFFF
        # The type also fits one more than the highest code, which sorting needs for the rows without a value.
        code_type = np.min_scalar_type(code_count)
        sparse = cls(size, codes.astype(code_type), rows.astype(np.uint32), has_lists=not mark_run_starts(rows).all())
        if sparse.has_lists or len(rows) < size / 4:
            return sparse
        return cls(size, sparse.to_dense())

    def get_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the row and the code of every value."""
        if self.rows is not None:
            return self.rows, self.codes
        rows = np.flatnonzero(self.codes != 0)
        return rows, self.codes.take(rows)

    def get_pairs_in_rows(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the pairs of a few rows. Dense cells give the code 0 for a row without a value."""
        if self.rows is None:
            return rows, self.codes.take(rows)
        wanted = rows.astype(np.uint32)
        starts = self.rows.searchsorted(wanted)
        stops = self.rows.searchsorted(wanted, "right")
        indices = concatenate_ranges(starts, stops - starts)
        return self.rows.take(indices), self.codes.take(indices)

    def get_row_codes(self, row: int) -> list[int]:
        _, codes = self.get_pairs_in_rows(np.array([row]))
        return codes.tolist()

    def count_all(self, code_count: int) -> tuple[np.ndarray, int]:
        """Return a new array with the number of rows that have each code, and the number of rows with any value."""
        if "counts" not in self._cache:
            counts = np.bincount(self.codes, minlength=code_count)
            compact_counts = counts.astype(np.min_scalar_type(counts[1:].max(initial=0)))
            self._cache["counts"] = compact_counts, self.count_rows_with_values(self.rows, self.codes)
        compact_counts, present = self._cache["counts"]
        return compact_counts.astype(np.int64), present

    def count_rows_with_values(self, rows: np.ndarray | None, codes: np.ndarray) -> int:
        """Return the number of distinct rows that have a value, among some pairs of these cells."""
        if self.has_lists and rows is not None:
            return int(np.count_nonzero(mark_run_starts(rows)))
        return int(np.count_nonzero(codes))

    def get_presence_mask(self) -> np.ndarray:
        """Return a mask of the rows that have a value. It is shared, so the caller must not change it."""
        if "presence" not in self._cache:
            self._cache["presence"] = self.match_rows(lambda codes: codes > 0)
        return self._cache["presence"]

    def match_rows(self, test: CodeTest) -> np.ndarray:
        """Return a mask of the rows that have any code that passes the test."""
        if self.rows is None:
            return test(self.codes)
        return indices_to_mask(self.size, self.rows.take(np.flatnonzero(test(self.codes))))

    def to_dense(self, highest: bool = False, below: int | None = None) -> np.ndarray:
        """Return each row's lowest or highest code, or 0 if it has none. Codes from `below` upwards are ignored."""
        rows, codes = self.rows, self.codes
        if rows is None:
            return codes if below is None else codes * (codes < below)  # Multiplying is faster than `np.where`.
        if below is not None:
            is_kept = codes < below
            rows, codes = rows[is_kept], codes[is_kept]
        if self.has_lists:
            is_chosen = mark_run_starts(rows[::-1])[::-1] if highest else mark_run_starts(rows)
            chosen = np.flatnonzero(is_chosen)
            rows, codes = rows.take(chosen), codes.take(chosen)
        dense = np.zeros(self.size, codes.dtype)
        dense[rows] = codes
        return dense

    def take_rows(self, wanted: np.ndarray) -> "Cells":
        """Return the cells of a table that consists of these rows, which may repeat."""
        if not self.has_lists:
            return Cells(len(wanted), self.to_dense().take(wanted))
        rows, _ = self.get_pairs()
        all_lengths = np.bincount(rows, minlength=self.size)
        starts = (np.cumsum(all_lengths) - all_lengths).take(wanted)
        lengths = all_lengths.take(wanted)
        new_rows = np.repeat(np.arange(len(wanted), dtype=np.uint32), lengths)
        return Cells(len(wanted), self.codes.take(concatenate_ranges(starts, lengths)), new_rows, has_lists=True)
