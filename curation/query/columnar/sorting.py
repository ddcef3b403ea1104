"""Pages in any order. Each segment offers its best rows by their codes, and only those are compared by value."""

import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from curation.query.columnar.arrays import smallest
from curation.query.columnar.encoding import Dictionary
from curation.query.columnar.matches import Matches
from curation.query.columnar.predicates import within
from curation.query.engine import Cursor, SortOrder
from curation.query.language.values import Key, Kind, from_key, to_key

Entry = tuple[int, Key | None]


@dataclass(frozen=True)
class Sortable:
    matches: Matches
    dictionary: Dictionary
    codes: np.ndarray
    """What each match sorts by, or 0."""

    @classmethod
    def of(cls, matches: Matches, order: SortOrder) -> "Sortable":
        if order.field is None:
            return cls(matches, Dictionary({}), np.zeros(matches.count, np.uint8))
        dictionary = matches.segment.column(order.field).dictionary
        below = dictionary.span(Kind.OBJECT).start if Kind.OBJECT in dictionary.keys else None
        return cls(matches, dictionary, matches.chosen(matches.cells(order.field).one_per_row(order.descending, below)))

    def nearest(self, descending: bool, place: Cursor | None, limit: int) -> list[Entry]:
        # Either way, 0 wraps round to the highest rank.
        ranks = ~self.codes if descending else self.codes - self.codes.dtype.type(1)
        if place is None:
            best = smallest(ranks, limit)
        else:
            start, stop = self._ranks_of(place, descending)
            cut = _matches_before(self.matches, place)
            is_later = np.concatenate([ranks[:cut] >= stop, ranks[cut:] >= start])
            places = np.flatnonzero(~is_later)[::-1] if place.backward else np.flatnonzero(is_later)
            best = places[smallest(~ranks[places] if place.backward else ranks.take(places), limit)]
        keys = {code: self.dictionary.key_at(code) for code in set(self.codes.take(best).tolist()) - {0}}
        ids = self.matches.ids(self.matches.rows.take(best)).tolist()
        return list(zip(ids, map(keys.get, self.codes.take(best).tolist()), strict=True))

    def _ranks_of(self, place: Cursor, descending: bool) -> tuple[int, int]:
        past_all = np.iinfo(self.codes.dtype).max + 1
        if place.value is None:
            return past_all - 1, past_all
        equal = self.dictionary.equal_to(to_key(place.value))
        return (past_all - equal.stop, past_all - equal.start) if descending else (equal.start - 1, equal.stop - 1)


def nearest_ids(matches: Matches, place: Cursor | None, limit: int) -> np.ndarray:
    """In the order of ids."""
    cut = _matches_before(matches, place) if place else 0
    return matches.ids(matches.rows[:cut][::-1][:limit] if place and place.backward else matches.rows[cut:][:limit])


def in_order(entries: list[Entry], descending: bool) -> list[int]:
    entries.sort(key=lambda entry: entry[0])
    valued = sorted(((id_, key) for id_, key in entries if key), key=lambda entry: entry[1], reverse=descending)
    return [id_ for id_, _ in valued] + [id_ for id_, key in entries if not key]


def place_of(number: int, sortables: Sequence[Sortable], descending: bool) -> Cursor:
    """Of the match that has `number` others before it. A binary search over the values finds it."""
    # The stable sort of narrow numbers is a radix sort.
    ordered = [np.sort(each.codes, kind="stable" if each.codes.itemsize < 4 else None) for each in sortables]
    valued = sum(int(np.count_nonzero(codes)) for codes in ordered)
    without_value = sum(map(len, ordered)) - valued

    def matches_up_to(key: Key, inclusive: bool = True) -> int:
        cuts = (each.codes.dtype.type(each.dictionary.codes_below(key, inclusive)) for each in sortables)
        return sum(int(codes.searchsorted(cut)) for codes, cut in zip(ordered, cuts, strict=True)) - without_value

    key, before = None, valued
    if number < valued:
        ascending = valued - 1 - number if descending else number
        key = _least_key([each.dictionary for each in sortables], lambda key: matches_up_to(key) > ascending)
        before = valued - matches_up_to(key) if descending else matches_up_to(key, inclusive=False)
    equals = []
    for each in sortables:
        span = each.dictionary.equal_to(key) if key else slice(0, 1)
        equals.append(each.matches.ids(each.matches.rows.take(np.flatnonzero(within(span)(each.codes)))))
    id_ = np.partition(np.concatenate(equals), number - before)[number - before]
    return Cursor(from_key(key) if key else None, int(id_))


def _least_key(dictionaries: list[Dictionary], passes: Callable[[Key], bool]) -> Key:
    """Each dictionary is searched only between the bounds that those before it gave."""
    failing = passing = None
    for dictionary in dictionaries:
        start = dictionary.codes_below(failing, inclusive=True) if failing else 1
        stop = dictionary.codes_below(passing) if passing else dictionary.span(Kind.OBJECT).start
        code = bisect.bisect_left(range(stop), True, start, key=lambda code: passes(dictionary.key_at(code)))
        failing = dictionary.key_at(code - 1) if code > start else failing
        passing = dictionary.key_at(code) if code < stop else passing
    assert passing
    return passing


def _matches_before(matches: Matches, place: Cursor) -> int:
    """Those with a lower id and, going forward, the one at the place itself."""
    return int(np.searchsorted(matches.rows, matches.rows_below(place.id + (not place.backward))))
