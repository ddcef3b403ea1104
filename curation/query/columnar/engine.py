"""Answers queries from the column cache, by working on each segment alone and combining the results."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from django.conf import settings

from curation.query.columnar import aggregation, sorting
from curation.query.columnar.frames import read_drive_rows
from curation.query.columnar.matches import SegmentMatches
from curation.query.columnar.outcomes import join_outcomes
from curation.query.columnar.predicates import Evaluator
from curation.query.columnar.segments import ObjectSubset, Segment
from curation.query.columnar.state import CacheState, Layer
from curation.query.engine import (
    POSITION_BITS,
    Axis,
    Cursor,
    Deadline,
    DriveRows,
    FieldStats,
    Grouping,
    SortOrder,
    TopValues,
    Unit,
)
from curation.query.keys import Members
from curation.query.language import tree
from curation.query.language.fields import Catalogue, FieldRef
from curation.query.language.resolver import get_object_condition, get_outcomes, get_visible_condition
from curation.query.language.tree import Value
from curation.query.language.values import Kind, from_key

Item = TypeVar("Item")
Result = TypeVar("Result")
_MIN_ROWS_PER_THREAD = 200_000
_THREADS = min(settings.SCENEBOX_CORES, 8)


class ColumnarResultSet:
    """Implements `ResultSet`. It evaluates the query once, when it is created, and keeps a mask for each segment."""

    def __init__(
        self, state: CacheState, catalogue: Catalogue, node: tree.Node, unit: Unit, grouping: Grouping | None = None
    ) -> None:
        self._counts_objects = unit == "object"
        self._deadline = Deadline()
        self._uses_threads = sum(layer.size >= _MIN_ROWS_PER_THREAD for layer in state.layers) > 1
        evaluator = Evaluator(state, catalogue, node, self._deadline)
        visible = get_visible_condition(catalogue, node)
        object_condition = get_object_condition(node, visible)
        self._find_picked = functools.cache(functools.partial(evaluator.find_visible_objects, object_condition))

        def find_matches(assets: tuple[Layer, np.ndarray]) -> SegmentMatches:
            layer, mask = assets
            if self._counts_objects:
                mask = layer.segment.rows.expand_to_objects(mask)
                if object_condition != tree.EVERYTHING:
                    mask &= evaluator.evaluate(object_condition, layer.segment, in_object=True)
            find_visible = functools.partial(evaluator.find_visible_objects, visible, layer.segment)
            return SegmentMatches(layer.segment, mask, self._counts_objects, find_visible)

        masks = self._map(functools.partial(evaluator.find_assets, node), state.layers)
        if grouping:
            masks = state.frames.pick(masks, [layer.get_current_mask() for layer in state.layers], grouping)
        found = list(zip(state.layers, masks, strict=True))
        if outcomes := get_outcomes(node):
            parts = evaluator.outcome_parts[outcomes]
            find_picked = functools.partial(evaluator.evaluate, visible, in_object=True)
            found = [joined for layer, mask in found for joined in join_outcomes(layer, mask, parts, find_picked)]
        self._layers = [layer for layer, _ in found]
        found_matches = self._map(find_matches, found) if self._counts_objects else map(find_matches, found)
        self._matches = [matches for matches in found_matches if matches.count]

    @property
    def segment_matches(self) -> Sequence[SegmentMatches]:
        """Return the matches of each segment that has any."""
        return self._matches

    def count(self) -> int:
        return sum(matches.count for matches in self._matches)

    def get_ids(self) -> np.ndarray:
        ids = self._map_segments(lambda matches: matches.get_ids(matches.rows))
        return np.sort(np.concatenate([np.zeros(0, np.int64), *ids]))

    def get_object_ids(self) -> np.ndarray:
        def list_picked(matches: SegmentMatches) -> np.ndarray:
            mask = matches.segment.rows.expand_to_objects(matches.mask)
            picked = self._find_picked(matches.segment)
            objects = SegmentMatches(matches.segment, mask & picked.mask if picked else mask, True, lambda: None)
            return objects.get_ids(objects.rows)

        if self._counts_objects:
            return self.get_ids()
        return np.sort(np.concatenate([np.zeros(0, np.int64), *self._map_segments(list_picked)]))

    def get_members(self) -> Members:
        if not self._counts_objects:
            return Members.of_assets(self.get_ids())

        def list_objects(matches: SegmentMatches) -> Members:
            table = matches.segment.rows
            return Members(matches.segment.get_object_keys(matches.rows), table.ids[table.owners[matches.rows]])

        # An asset's objects are all in one segment, and in order there.
        members = Members.join(self._map_segments(list_objects))
        return members.take(np.argsort(members.asset_ids, kind="stable"))

    def get_drive_rows(self, with_times: bool = False, needs_step: bool = True) -> DriveRows:
        segments = [matches.segment for matches in self._matches]
        return read_drive_rows(segments, [matches.rows for matches in self._matches], with_times, needs_step)

    def get_page(self, order: SortOrder, start: Cursor | int, limit: int) -> list[int]:
        cursor, offset = (start, 0) if isinstance(start, Cursor) else (None, start)
        if offset >= self.count():
            return []
        columns = []
        if order.field or offset:
            columns = self._map_segments(
                lambda matches: sorting.SortColumn.build(
                    matches, order, self._find_sorted_objects(matches.segment, order)
                )
            )
        if offset:
            cursor = sorting.find_cursor_at(offset - 1, columns, order.descending)
        if order.field:
            by_segment = self._map(lambda column: column.find_candidates(order.descending, cursor, limit), columns)
            candidates = [candidate for found in by_segment for candidate in found]
            ids = sorting.sort_candidates(candidates, order.descending)
        else:
            nearest = self._map_segments(lambda matches: sorting.find_nearest_ids(matches, cursor, limit))
            ids = np.sort(np.concatenate(nearest)).tolist()
        return ids[-limit:] if cursor and cursor.backward else ids[:limit]

    def get_sort_value(self, order: SortOrder, id_: int) -> Value | None:
        if order.field is None:
            return None
        asset_id, position = divmod(id_, 2**POSITION_BITS) if self._counts_objects else (id_, None)
        for layer in self._layers:
            ids = layer.segment.rows.ids
            row = int(np.searchsorted(ids, asset_id))
            if row < len(ids) and ids[row] == asset_id and (layer.current is None or layer.current[row]):
                picked = self._find_sorted_objects(layer.segment, order)
                return _read_sort_value(layer.segment, row, position, order.field, order.descending, picked)
        return None

    def get_stats(self, field: FieldRef) -> FieldStats:
        return aggregation.combine_stats(
            self._map_segments(lambda matches: aggregation.get_segment_stats(matches, field))
        )

    def get_top_values(self, field: FieldRef, kinds: tuple[Kind, ...], limit: int, containing: str = "") -> TopValues:
        code_counts = self._map_segments(lambda matches: matches.count_codes(field))
        return aggregation.find_top_values(code_counts, kinds, limit, containing)

    def bin_counts(self, axis: Axis) -> list[int]:
        counts = self._map_segments(lambda matches: aggregation.count_buckets(matches, axis))
        return sum(counts, np.zeros(len(axis), np.int64)).tolist()

    def cross_counts(self, rows: Axis, columns: Axis) -> list[list[int]]:
        counts = self._map_segments(
            lambda matches: aggregation.count_bucket_pairs(matches, rows, columns, self._deadline)
        )
        return sum(counts, np.zeros((len(rows), len(columns)), np.int64)).tolist()

    def _find_sorted_objects(self, segment: Segment, order: SortOrder) -> ObjectSubset | None:
        """Return the objects that assets sort by. None stands for all of them, or says that they play no part."""
        sorts_by_objects = order.field and order.field.is_object_field and not self._counts_objects
        return self._find_picked(segment) if sorts_by_objects else None

    def _map_segments(self, function: Callable[[SegmentMatches], Result]) -> list[Result]:
        """Call a function with the matches of each segment that has any."""
        return self._map(function, self._matches)

    def _map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        self._deadline.check()
        if not self._uses_threads:
            return list(map(function, items))
        # Each request has threads of its own, so that a slow query holds up no other.
        with ThreadPoolExecutor(_THREADS) as pool:
            return list(pool.map(function, items))


def _read_sort_value(
    segment: Segment,
    asset_row: int,
    position: int | None,
    field: FieldRef,
    descending: bool,
    picked: ObjectSubset | None,
) -> Value | None:
    """Return the value that sorts first in an asset or, if `position` is given, in that one of its objects."""
    column = segment.get_column(field)
    if position is not None and field.is_object_field:
        codes = column.cells.get_row_codes(int(segment.rows.starts[asset_row]) + position)
    else:
        cells = picked.get_asset_cells(field, column) if picked else column.asset_cells
        codes = cells.get_row_codes(asset_row)
    sortable = [code for code in codes if 0 < code < column.dictionary.first_unsortable_code]
    if not sortable:
        return None
    return from_key(column.dictionary.get_key(sortable[-1] if descending else sortable[0]))
