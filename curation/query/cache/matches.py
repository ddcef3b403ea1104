"""The assets or objects of one segment that match a query."""

from dataclasses import dataclass

import numpy as np

from curation.query.cache.cells import Cells, starts_of_runs
from curation.query.cache.dictionary import Dictionary
from curation.query.cache.segments import Segment
from curation.query.names import FieldRef
from curation.query.selection import POSITION_BITS

_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Tally:
    """How many matches have each code of one field."""

    dictionary: Dictionary
    counts: np.ndarray
    present: int
    """The matches that have any value."""


class Matches:
    def __init__(self, segment: Segment, mask: np.ndarray, of_objects: bool) -> None:
        self.segment, self.mask, self._of_objects = segment, mask, of_objects
        self.count = int(np.count_nonzero(mask))
        self._rows: np.ndarray | None = None
        self._latest_tally: dict[FieldRef, Tally] = {}

    @property
    def rows(self) -> np.ndarray:
        # Not a `cached_property`, whose lock in Python 3.11 is shared by all instances.
        if self._rows is None:
            self._rows = np.flatnonzero(self.mask)
        return self._rows

    def cells(self, field: FieldRef) -> Cells:
        """With a row for each asset or for each object, whichever is being matched."""
        column = self.segment.column(field)
        if not self._of_objects:
            return column.by_asset
        return column.cells if field.is_of_objects else column.cells.of_rows(self.segment.rows.owners)

    def chosen(self, per_row: np.ndarray) -> np.ndarray:
        return per_row if self.count == len(self.mask) else per_row.take(self.rows)

    def pairs(self, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        """The rows that match, and their codes. A code of 0 stands for none."""
        if cells.rows is None:
            return self.rows, self.chosen(cells.codes)
        places = np.flatnonzero(self.mask.take(cells.rows))
        return cells.rows.take(places), cells.codes.take(places)

    def tally(self, field: FieldRef) -> Tally:
        if field not in self._latest_tally:
            cells, dictionary = self.cells(field), self.segment.column(field).dictionary
            is_nearly_all = self.count > len(self.mask) * _NEARLY_ALL
            rows, codes = (cells.rows, cells.codes) if is_nearly_all else self.pairs(cells)
            counts, present = np.bincount(codes, minlength=len(dictionary)), _with_values(cells, rows, codes)
            if is_nearly_all:  # As with no filter after some edits. Taking a few away is faster than picking the rest.
                rows, codes = cells.pairs_in(np.flatnonzero(~self.mask))
                np.subtract.at(counts, codes, 1)
                present -= _with_values(cells, rows, codes)
            self._latest_tally = {field: Tally(dictionary, counts, present)}
        return self._latest_tally[field]

    def ids(self, rows: np.ndarray) -> np.ndarray:
        table = self.segment.rows
        if not self._of_objects:
            return table.ids.take(rows)
        owners = table.owners.take(rows)
        return table.ids.take(owners) << POSITION_BITS | rows - table.starts.take(owners)

    def rows_below(self, id_: int) -> int:
        """How many rows, matching or not, have a lower id."""
        table = self.segment.rows
        asset_id, position = divmod(id_, 2**POSITION_BITS) if self._of_objects else (id_, 0)
        row = int(np.searchsorted(table.ids, asset_id))
        if not self._of_objects:
            return row
        if row == len(table.ids) or table.ids[row] != asset_id:
            return int(table.starts[row])
        return int(min(table.starts[row] + position, table.starts[row + 1]))


def _with_values(cells: Cells, rows: np.ndarray | None, codes: np.ndarray) -> int:
    return int(np.count_nonzero(starts_of_runs(rows) if cells.has_lists and rows is not None else codes))
