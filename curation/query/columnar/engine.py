"""Answers from the cache, segment by segment."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from curation.query.columnar import aggregation, sorting
from curation.query.columnar.matches import Matches
from curation.query.columnar.predicates import Masks
from curation.query.columnar.state import CacheState, Layer
from curation.query.engine import POSITION_BITS, Axis, Cursor, Deadline, FieldStats, SortOrder, TopValues, Unit
from curation.query.language import tree
from curation.query.language.fields import Catalogue, FieldRef
from curation.query.language.resolver import object_condition
from curation.query.language.tree import Value
from curation.query.language.values import Kind, from_key

Item = TypeVar("Item")
Result = TypeVar("Result")
_ROWS_WORTH_A_THREAD = 200_000
_THREADS = min(os.cpu_count() or 1, 8)


class ColumnarResultSet:
    def __init__(self, view: CacheState, catalogue: Catalogue, node: tree.Node, unit: Unit) -> None:
        self._parts, self._of_objects, self._deadline = view.layers, unit == "object", Deadline()
        self._has_threads = sum(part.size >= _ROWS_WORTH_A_THREAD for part in view.layers) > 1
        masks, on_objects = Masks(catalogue, node, self._deadline), object_condition(node)

        def matches_in(part: Layer) -> Matches:
            mask = masks.of(node, part.segment, False)
            if part.current is not None:
                mask &= part.current
            if self._of_objects:
                mask = part.segment.rows.of_objects(mask)
                if on_objects != tree.EVERYTHING:
                    mask &= masks.of(on_objects, part.segment, True)
            return Matches(part.segment, mask, self._of_objects)

        self._matches = [matches for matches in self._map(matches_in, view.layers) if matches.count]

    def count(self) -> int:
        return sum(matches.count for matches in self._matches)

    def ids(self) -> np.ndarray:
        return np.sort(np.concatenate([np.zeros(0, np.int64), *self._each(lambda matches: matches.ids(matches.rows))]))

    def page(self, order: SortOrder, start: Cursor | int, limit: int) -> list[int]:
        place = start if isinstance(start, Cursor) else None
        offset = 0 if isinstance(start, Cursor) else start
        if offset >= self.count():
            return []
        sortables = self._each(lambda matches: sorting.Sortable.of(matches, order)) if order.field or offset else []
        if offset:
            place = sorting.place_of(offset - 1, sortables, order.descending)
        if order.field:
            offers = self._map(lambda each: each.nearest(order.descending, place, limit), sortables)
            ids = sorting.in_order([entry for offer in offers for entry in offer], order.descending)
        else:
            ids = np.sort(
                np.concatenate(self._each(lambda matches: sorting.nearest_ids(matches, place, limit)))
            ).tolist()
        return ids[-limit:] if place and place.backward else ids[:limit]

    def sort_value(self, order: SortOrder, id_: int) -> Value | None:
        asset_id = id_ >> POSITION_BITS if self._of_objects else id_
        for part in self._parts if order.field else ():
            table = part.segment.rows
            row = int(np.searchsorted(table.ids, asset_id))
            if row < len(table.ids) and table.ids[row] == asset_id and (part.current is None or part.current[row]):
                return _sort_value(part, row, id_ % 2**POSITION_BITS if self._of_objects else None, order)
        return None

    def spread(self, field: FieldRef) -> FieldStats:
        def look(matches: Matches) -> tuple[int, set]:
            tally = matches.tally(field)
            return tally.present, aggregation.telling_keys(tally, field.histogram_kinds)

        found = self._each(look)
        return aggregation.spread_of(sum(present for present, _ in found), set().union(*(keys for _, keys in found)))

    def commonest(self, field: FieldRef, kinds: tuple[Kind, ...], limit: int, containing: str) -> TopValues:
        return aggregation.commonest(self._each(lambda matches: matches.tally(field)), kinds, limit, containing)

    def bin_counts(self, axis: Axis) -> list[int]:
        counts = self._each(lambda matches: aggregation.bin_counts(matches, axis))
        return sum(counts, np.zeros(len(axis), np.int64)).tolist()

    def cross_counts(self, rows: Axis, columns: Axis) -> list[list[int]]:
        counts = self._each(lambda matches: aggregation.cross_counts(matches, rows, columns, self._deadline))
        return sum(counts, np.zeros((len(rows), len(columns)), np.int64)).tolist()

    def _each(self, work: Callable[[Matches], Result]) -> list[Result]:
        return self._map(work, self._matches)

    def _map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """The threads are this request's own, so that a slow query holds up no other."""
        self._deadline.check()
        if not self._has_threads:
            return list(map(work, items))
        with ThreadPoolExecutor(_THREADS) as pool:
            return list(pool.map(work, items))


def _sort_value(part: Layer, asset_row: int, position: int | None, order: SortOrder) -> Value | None:
    assert order.field
    column = part.segment.column(order.field)
    if position is not None and order.field.is_object_field:
        codes = column.cells.codes_of(int(part.segment.rows.starts[asset_row]) + position)
    else:
        codes = column.by_asset.codes_of(asset_row)
    sortable = [code for code in codes if 0 < code < column.dictionary.span(Kind.OBJECT).start]
    return from_key(column.dictionary.key_at(sortable[-1 if order.descending else 0])) if sortable else None
