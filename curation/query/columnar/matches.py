"""The assets or objects of one segment that match a query, and the counts of their codes."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from curation.query.columnar.encoding import Cells, Dictionary
from curation.query.columnar.segments import ObjectSubset, Segment
from curation.query.engine import POSITION_BITS
from curation.query.language.fields import FieldRef

# The share of the rows that match decides which way of counting is fastest.
_MIN_SHARE_FOR_SUBTRACTING = 0.9
_MIN_SHARE_FOR_COMPARING = 0.15
_MAX_CODES_FOR_COMPARING = 16
_CHUNK_ROWS = 2**18


@dataclass(frozen=True)
class CodeCounts:
    """Says how many matches have each code of one column. The count of code 0 means nothing."""

    dictionary: Dictionary
    counts: np.ndarray
    present: int
    """This many matches have any value."""


class SegmentMatches:
    """The matches in one segment, as a mask of its assets or, if `are_objects` is set, of its objects.

    `find_visible` returns the objects that are not hidden, or None if none is. Matching objects are always among them.
    """

    def __init__(
        self, segment: Segment, mask: np.ndarray, are_objects: bool, find_visible: Callable[[], ObjectSubset | None]
    ) -> None:
        self._find_visible = functools.cache(find_visible)
        self.segment = segment
        self.mask = mask
        self.count = int(np.count_nonzero(mask))
        self._are_objects = are_objects
        self._rows: np.ndarray | None = None
        self._last_counts: dict[FieldRef, CodeCounts] = {}

    @property
    def rows(self) -> np.ndarray:
        # This is no `cached_property`, because in Python 3.11 all instances would share its lock.
        if self._rows is None:
            self._rows = np.flatnonzero(self.mask)
        return self._rows

    def get_cells(self, field: FieldRef) -> Cells:
        """Return the field's cells with a row for each asset or for each object, whichever is being matched."""
        column = self.segment.get_column(field)
        if not self._are_objects:
            visible = self._find_visible() if field.is_object_field else None
            return visible.get_asset_cells(field, column) if visible else column.asset_cells
        return column.cells if field.is_object_field else column.cells.take_rows(self.segment.rows.owners)

    def select(self, per_row: np.ndarray) -> np.ndarray:
        """Return the matches' elements of an array that has an element for every row."""
        return per_row if self.count == len(self.mask) else per_row.take(self.rows)

    def get_pairs(self, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows that match, and their codes. A code of 0 stands for no value."""
        if cells.rows is None:
            return self.rows, self.select(cells.codes)
        indices = np.flatnonzero(self.mask.take(cells.rows))
        return cells.rows.take(indices), cells.codes.take(indices)

    def count_codes(self, field: FieldRef) -> CodeCounts:
        """Count the matches with each code. The last result is kept, since a facet asks for it several times."""
        if field not in self._last_counts:
            dictionary = self.segment.get_column(field).dictionary
            visible = self._find_visible() if self._are_objects else None
            if visible and self.count > visible.count * _MIN_SHARE_FOR_SUBTRACTING:
                counts, present = self._count_by_subtracting(visible, field, len(dictionary))
            else:
                counts, present = self._count_cells(self.get_cells(field), len(dictionary))
            self._last_counts = {field: CodeCounts(dictionary, counts, present)}
        return self._last_counts[field]

    def _count_by_subtracting(self, visible: ObjectSubset, field: FieldRef, code_count: int) -> tuple[np.ndarray, int]:
        """Count as `_count_cells` does, from the kept counts of all visible objects, when nearly all of those match."""
        cells = self.get_cells(field)
        if field not in visible.code_counts:
            everything = SegmentMatches(self.segment, visible.mask, True, lambda: None)
            counts, present = everything._count_cells(cells, code_count)
            visible.code_counts[field] = counts.astype(np.min_scalar_type(counts[1:].max(initial=0))), present
        compact_counts, present = visible.code_counts[field]
        counts = compact_counts.astype(np.int64)
        rows, codes = cells.get_pairs_in_rows(np.flatnonzero(visible.mask != self.mask))
        np.subtract.at(counts, codes, 1)
        return counts, present - cells.count_rows_with_values(rows, codes)

    def _count_cells(self, cells: Cells, code_count: int) -> tuple[np.ndarray, int]:
        """Return the number of matches with each code, and the number with any value."""
        if self.count > len(self.mask) * _MIN_SHARE_FOR_SUBTRACTING:
            # This is the usual case without a filter, where only the rows that edits have replaced are left out.
            counts, present = cells.count_all(code_count)
            rows, codes = cells.get_pairs_in_rows(np.flatnonzero(~self.mask))
            np.subtract.at(counts, codes, 1)
            return counts, present - cells.count_rows_with_values(rows, codes)
        if code_count <= _MAX_CODES_FOR_COMPARING and self.count > len(self.mask) * _MIN_SHARE_FOR_COMPARING:
            is_match = self.mask if cells.rows is None else self.mask.take(cells.rows)
            counts = _count_by_comparing(cells.codes, is_match)[:code_count]
            if cells.has_lists:
                return counts, int(np.count_nonzero(self.mask & cells.get_presence_mask()))
            return counts, int(counts[1:].sum())
        rows, codes = self.get_pairs(cells)
        return np.bincount(codes, minlength=code_count), cells.count_rows_with_values(rows, codes)

    def get_ids(self, rows: np.ndarray) -> np.ndarray:
        """Return the ids of the assets or objects in these rows."""
        table = self.segment.rows
        if not self._are_objects:
            return table.ids.take(rows)
        owners = table.owners.take(rows)
        return (table.ids.take(owners) << POSITION_BITS) | (rows - table.starts.take(owners))

    def count_rows_below(self, id_: int) -> int:
        """Return how many rows, matching or not, have a lower id."""
        table = self.segment.rows
        if not self._are_objects:
            return int(np.searchsorted(table.ids, id_))
        asset_id, position = divmod(id_, 2**POSITION_BITS)
        row = int(np.searchsorted(table.ids, asset_id))
        if row == len(table.ids) or table.ids[row] != asset_id:
            return int(table.starts[row])
        return int(min(table.starts[row] + position, table.starts[row + 1]))


def _count_by_comparing(codes: np.ndarray, is_match: np.ndarray) -> np.ndarray:
    """Count a few codes with a pass for each. On chunks that fit the processor's cache, that beats picking rows out."""
    counts = np.zeros(_MAX_CODES_FOR_COMPARING, np.int64)
    for start in range(0, len(codes), _CHUNK_ROWS):
        stop = start + _CHUNK_ROWS
        chunk = codes[start:stop] * is_match[start:stop].view(np.uint8)  # Rows that do not match get code 0.
        for code in range(1, chunk.max() + 1):
            counts[code] += np.count_nonzero(chunk == code)
    return counts
