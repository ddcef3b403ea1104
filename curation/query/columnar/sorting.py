"""Finds a page of matches in any order without sorting them all.

Each segment picks its own best rows by their codes. Codes of different segments cannot be compared, so those few
candidates are then compared by value.
"""

import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from curation.query.columnar.arrays import argsort_smallest
from curation.query.columnar.encoding import Dictionary, build_span_test
from curation.query.columnar.matches import SegmentMatches
from curation.query.columnar.segments import ObjectSubset
from curation.query.engine import Cursor, SortOrder
from curation.query.language.values import Key, Kind, from_key, to_key

Candidate = tuple[int, Key | None]
"""A candidate is a match's id, and the key that it sorts by. Pages make thousands, so it is a plain tuple."""


@dataclass(frozen=True)
class SortColumn:
    """One segment's matches, and the code that each of them sorts by. That is 0 for a match without a value."""

    matches: SegmentMatches
    dictionary: Dictionary
    codes: np.ndarray

    @classmethod
    def build(cls, matches: SegmentMatches, order: SortOrder, picked: ObjectSubset | None) -> "SortColumn":
        """Return the column. Assets sort by the objects in `picked`, or by all of theirs if that is None."""
        if order.field is None:
            return cls(matches, Dictionary({}), np.zeros(matches.count, np.uint8))
        column = matches.segment.get_column(order.field)
        dictionary = column.dictionary
        below = dictionary.first_unsortable_code if Kind.OBJECT in dictionary.payloads else None
        cells = picked.get_asset_cells(order.field, column) if picked else matches.get_cells(order.field)
        codes = cells.to_dense(highest=order.descending, below=below)
        return cls(matches, dictionary, matches.select(codes))

    def find_candidates(self, descending: bool, cursor: Cursor | None, limit: int) -> list[Candidate]:
        """Return the `limit` matches that are nearest to the cursor on its side, or else the first ones."""
        # Codes are unsigned, so in both directions code 0 wraps round to the highest rank, and sorts last.
        ranks = ~self.codes if descending else self.codes - self.codes.dtype.type(1)
        if cursor is None:
            best = argsort_smallest(ranks, limit)
        else:
            start, stop = self._get_rank_range(cursor, descending)
            # A match with the cursor's own value comes later only if its id is higher.
            split = _count_matches_before(self.matches, cursor)
            is_later = np.concatenate([ranks[:split] >= stop, ranks[split:] >= start])
            if cursor.backward:
                earlier = np.flatnonzero(~is_later)[::-1]
                best = earlier[argsort_smallest(~ranks[earlier], limit)]
            else:
                later = np.flatnonzero(is_later)
                best = later[argsort_smallest(ranks.take(later), limit)]
        codes = self.codes.take(best).tolist()
        keys = {code: self.dictionary.get_key(code) for code in set(codes) - {0}}
        return list(zip(self.get_ids(best).tolist(), map(keys.get, codes), strict=True))

    def get_ids(self, indices: np.ndarray) -> np.ndarray:
        """Return the ids of the matches at these indices of `codes`."""
        return self.matches.get_ids(self.matches.rows.take(indices))

    def _get_rank_range(self, cursor: Cursor, descending: bool) -> tuple[int, int]:
        """Return the start and stop of the ranks that equal the cursor's value."""
        rank_count = np.iinfo(self.codes.dtype).max + 1
        if cursor.value is None:
            return rank_count - 1, rank_count
        equal = self.dictionary.find_key(to_key(cursor.value))
        if descending:
            return rank_count - equal.stop, rank_count - equal.start
        return equal.start - 1, equal.stop - 1


def find_nearest_ids(matches: SegmentMatches, cursor: Cursor | None, limit: int) -> np.ndarray:
    """Return the `limit` ids that are nearest to the cursor on its side, for a page that is sorted only by id."""
    split = _count_matches_before(matches, cursor) if cursor else 0
    rows = matches.rows[:split][::-1] if cursor and cursor.backward else matches.rows[split:]
    return matches.get_ids(rows[:limit])


def sort_candidates(candidates: list[Candidate], descending: bool) -> list[int]:
    """Return the candidates' ids in the order of their keys. Ties go by id, and those without a key come last."""
    by_id = sorted(candidates, key=lambda candidate: candidate[0])
    with_keys = [(id_, key) for id_, key in by_id if key]
    with_keys.sort(key=lambda candidate: candidate[1], reverse=descending)
    return [id_ for id_, _ in with_keys] + [id_ for id_, key in by_id if not key]


def find_cursor_at(offset: int, columns: Sequence[SortColumn], descending: bool) -> Cursor:
    """Return the cursor of the match that has `offset` others before it. A binary search finds its value."""
    # For narrow integers, NumPy's stable sort is a radix sort, which is the fastest.
    sorted_codes = [np.sort(column.codes, kind="stable" if column.codes.itemsize < 4 else None) for column in columns]
    with_value = sum(int(np.count_nonzero(codes)) for codes in sorted_codes)
    without_value = sum(map(len, sorted_codes)) - with_value

    def count_values_up_to(key: Key, inclusive: bool = True) -> int:
        count = 0
        for column, codes in zip(columns, sorted_codes, strict=True):
            bound = codes.dtype.type(column.dictionary.count_codes_below(key, inclusive))
            count += int(codes.searchsorted(bound))
        return count - without_value

    key = None
    count_before_key = with_value
    if offset < with_value:
        ascending_offset = with_value - 1 - offset if descending else offset
        dictionaries = [column.dictionary for column in columns]
        key = _find_least_key(dictionaries, lambda key: count_values_up_to(key) > ascending_offset)
        if descending:
            count_before_key = with_value - count_values_up_to(key)
        else:
            count_before_key = count_values_up_to(key, inclusive=False)

    # The matches that share this key are in the order of their ids.
    tied_ids = []
    for column in columns:
        has_key = build_span_test(column.dictionary.find_key(key) if key else slice(0, 1))
        tied_ids.append(column.get_ids(np.flatnonzero(has_key(column.codes))))
    index = offset - count_before_key
    id_ = np.partition(np.concatenate(tied_ids), index)[index]
    return Cursor(from_key(key) if key else None, int(id_))


def _find_least_key(dictionaries: list[Dictionary], passes: Callable[[Key], bool]) -> Key:
    """Return the least key of any dictionary that passes a test, which all greater keys must pass too."""
    greatest_failing = least_passing = None
    for dictionary in dictionaries:
        # Each dictionary is searched only between the bounds that the earlier ones gave.
        start = dictionary.count_codes_below(greatest_failing, inclusive=True) if greatest_failing else 1
        stop = dictionary.count_codes_below(least_passing) if least_passing else dictionary.first_unsortable_code
        code = bisect.bisect_left(range(stop), True, start, key=lambda code: passes(dictionary.get_key(code)))
        if code > start:
            greatest_failing = dictionary.get_key(code - 1)
        if code < stop:
            least_passing = dictionary.get_key(code)
    assert least_passing
    return least_passing


def _count_matches_before(matches: SegmentMatches, cursor: Cursor) -> int:
    """Count the matches with a lower id than the cursor's. Going forward, the cursor's own match counts too."""
    first_later_id = cursor.id if cursor.backward else cursor.id + 1
    return int(np.searchsorted(matches.rows, matches.count_rows_below(first_later_id)))
