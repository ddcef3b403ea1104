"""Turns a field's values into groups of images, each with the condition that a query needs to find exactly those."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from curation.core.dates import is_date
from curation.query.language.values import to_microseconds

Condition = dict[str, Any]
"""This is `{"value": v}`, `{"missing": True}`, or `{"start": a, "end": b}` where either end may be None."""
_BINS = 10
_MAX_LISTED_NUMBERS = 32


class Field(Protocol):
    """Has an entry for each value that an asset has: the asset's index in `asset_ids`, and the value's in `values`."""

    @property
    def rows(self) -> np.ndarray: ...
    @property
    def codes(self) -> np.ndarray: ...
    @property
    def values(self) -> Sequence[Any]: ...


class Grouping(NamedTuple):
    """Puts images into numbered bins. A group is a run of bins, and holds no image twice."""

    images: np.ndarray
    bins: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    conditions: list[Condition]

    def add_up(self, weights: np.ndarray) -> np.ndarray:
        """Return for each group the sum of its images' weights."""
        totals = np.append(0, np.bincount(self.bins, weights[self.images], self.stops.max(initial=0)).cumsum())
        return totals[self.stops] - totals[self.starts]

    def get_images(self, group: int) -> np.ndarray:
        return self.images[(self.starts[group] <= self.bins) & (self.bins < self.stops[group])]


class FieldOnImages:
    """A field's entries on the chosen images."""

    def __init__(self, field: Field, chosen: np.ndarray) -> None:
        is_kept = chosen[field.rows]
        self._chosen, self._images, self._values = chosen, field.rows[is_kept], field.values
        numbers: dict[int, Any] = {}
        instants: dict[int, int] = {}
        for code in np.unique(field.codes[is_kept]).tolist():
            value = field.values[code]
            if type(value) in (int, float):
                numbers[code] = value
            elif isinstance(value, str) and is_date(value):
                instants[code] = to_microseconds(value)
        # A query takes two spellings of one instant for one value.
        first_codes: dict[int, int] = {}
        new_codes = np.arange(len(field.values))
        new_codes[list(instants)] = [first_codes.setdefault(instant, code) for code, instant in instants.items()]
        self._codes = new_codes[field.codes[is_kept]]
        self._scales = [numbers, {code: instant for instant, code in first_codes.items()}]
        """These give the place of each code among the values that it can be compared with."""

    def split(self, limit: int) -> list[Grouping]:
        """Return the groups that `by` lists. Each of them is one bin."""
        scales, values = self._separate_scales()
        is_kept = values.bins < limit
        groupings = [_make_bins(values.images[is_kept], values.bins[is_kept], values.conditions[:limit])]
        for scale in scales:
            images, bins, edges = self._cut(scale)
            conditions = [_between(edges, start, start + 1) for start in range(len(edges) + 1)]
            groupings.append(_make_bins(*_drop_repeats(images, bins), conditions))
        return [*groupings, self._group_missing()]

    def count_single_values(self) -> int:
        """Return how many values `split` would list one by one, if it had no limit."""
        return len(self._separate_scales()[1].conditions)

    def _separate_scales(self) -> tuple[list[dict[int, Any]], Grouping]:
        """Return the scales that have too many values to list, and a group for each of the other values."""
        scales = [scale for scale in self._scales if len(scale) > _MAX_LISTED_NUMBERS]
        return scales, self._group_by_value(1, [code for scale in scales for code in scale])

    def propose(self, min_images: int) -> Iterator[Grouping]:
        """Yield the groups that may be weak: each common value, ranges of numbers and dates, and no value at all."""
        yield self._group_by_value(min_images, [])
        for scale in self._scales:
            if len(scale) > _BINS:
                yield from self._group_by_range(*self._cut(scale))
        yield self._group_missing()

    def _group_by_value(self, min_images: int, left_out: list[int]) -> Grouping:
        """Return a group for each value that enough images have, with the commonest first."""
        images, codes = _drop_repeats(self._images, self._codes)
        totals = np.bincount(codes, minlength=len(self._values))
        totals[left_out] = 0
        common = np.argsort(-totals, kind="stable")[: np.count_nonzero(totals >= min_images)].tolist()
        # A query cannot compare with an object.
        common = [code for code in common if not isinstance(self._values[code], dict | list)]
        bins = np.full(len(totals), -1)
        bins[common] = np.arange(len(common))
        is_kept = bins[codes] >= 0
        return _make_bins(images[is_kept], bins[codes[is_kept]], [{"value": self._values[code]} for code in common])

    def _group_missing(self) -> Grouping:
        is_missing = self._chosen.copy()
        is_missing[self._images] = False
        images = np.flatnonzero(is_missing)
        return _make_bins(images, np.zeros(len(images), np.int64), [{"missing": True}])

    def _cut(self, scale: dict[int, Any]) -> tuple[np.ndarray, np.ndarray, list[Any]]:
        """Return the entries' images and bins, and the edges between the bins, which are about equally full."""
        codes = sorted(scale, key=scale.__getitem__)
        places = np.full(len(self._values), -1)
        places[codes] = np.arange(len(codes))
        is_kept = places[self._codes] >= 0
        images, places = self._images[is_kept], places[self._codes[is_kept]]
        quantiles = np.quantile(places, np.arange(1, _BINS) / _BINS, method="higher")
        # If most entries have the least value, the next one is still an edge.
        cuts = np.unique(np.maximum(quantiles, 1)).tolist()
        ordered = [self._values[code] for code in codes]
        edges = {}
        for before, cut, after in zip([0, *cuts[:-1]], cuts, [*cuts[1:], len(codes) - 1], strict=True):
            edge = ordered[cut]
            if isinstance(edge, float):
                edge = _round_edge(ordered[before], edge, ordered[after])
                cut = bisect_left(ordered, edge)
            edges[cut] = edge
        return images, np.searchsorted(list(edges), places, "right"), list(edges.values())

    @staticmethod
    def _group_by_range(images: np.ndarray, bins: np.ndarray, edges: list[Any]) -> Iterator[Grouping]:
        end = len(edges) + 1
        lower, upper = [(0, stop) for stop in range(1, end)], [(start, end) for start in range(1, end)]
        inner = [(start, start + width) for width in (1, 2, 3) for start in range(1, end - width)]
        images, bins = _drop_repeats(images, bins)
        is_first, is_last = np.diff(images, prepend=-1) != 0, np.diff(images, append=-1) != 0
        # A list matches a comparison if any element does, so only its least or its greatest matters. It could meet the
        # two ends of an inner range with different elements, which is why lists get none.
        choices = [(is_first, lower + upper + inner)] if is_first.all() else [(is_first, lower), (is_last, upper)]
        for is_kept, ranges in choices:
            starts, stops = np.array(ranges).T
            yield Grouping(images[is_kept], bins[is_kept], starts, stops, [_between(edges, *each) for each in ranges])


def _make_bins(images: np.ndarray, bins: np.ndarray, conditions: list[Condition]) -> Grouping:
    """Return a grouping in which each bin is a group."""
    starts = np.arange(len(conditions))
    return Grouping(images, bins, starts, starts + 1, conditions)


def _drop_repeats(images: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct pairs, sorted by image and then by code."""
    base = codes.max(initial=0) + 1
    return np.divmod(np.unique(images.astype(np.int64) * base + codes), base)


def _between(edges: list[Any], start: int, stop: int) -> Condition:
    ends = [None, *edges, None]
    return {"start": ends[start], "end": ends[stop]}


def _round_edge(before: float, edge: float, after: float) -> float:
    """Drop the digits of an edge that move it by less than a twentieth of the way to its neighbours."""
    if max(abs(before), abs(after)) > 1e15 or not before < edge < after:
        return edge
    return round(edge, 1 - math.floor(math.log10(min(edge - before, after - edge))))
