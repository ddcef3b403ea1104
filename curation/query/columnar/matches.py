"""The assets or objects of one segment that match a query."""

from dataclasses import dataclass

import numpy as np

from curation.query.columnar.encoding import Cells, Dictionary
from curation.query.columnar.segments import Segment
from curation.query.engine import POSITION_BITS
from curation.query.language.fields import FieldRef

_NEARLY_ALL, _MANY = 0.9, 0.15
_FEW_CODES, _PIECE = 16, 2**18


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
        return column.cells if field.is_object_field else column.cells.of_rows(self.segment.rows.owners)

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
            self._latest_tally = {field: Tally(dictionary, *self._counted(cells, len(dictionary)))}
        return self._latest_tally[field]

    def _counted(self, cells: Cells, code_count: int) -> tuple[np.ndarray, int]:
        """In the way that is fastest for this share of the rows. The count of code 0 means nothing."""
        if self.count > len(self.mask) * _NEARLY_ALL:  # As with no filter, after some edits.
            counts, present = cells.totals(code_count)
            rows, codes = cells.pairs_in(np.flatnonzero(~self.mask))
            np.subtract.at(counts, codes, 1)
            return counts, present - cells.rows_with_values(rows, codes)
        if code_count <= _FEW_CODES and self.count > len(self.mask) * _MANY:
            counts = _count_by_comparing(cells.codes, self.mask if cells.rows is None else self.mask.take(cells.rows))
            found = np.count_nonzero(self.mask & cells.has_value()) if cells.has_lists else counts[1:].sum()
            return counts[:code_count], int(found)
        rows, codes = self.pairs(cells)
        return np.bincount(codes, minlength=code_count), cells.rows_with_values(rows, codes)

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


def _count_by_comparing(codes: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """A pass for each code, over a piece that stays in the processor's cache, beats picking the rows out."""
    counts = np.zeros(_FEW_CODES, np.int64)
    for start in range(0, len(codes), _PIECE):
        piece = codes[start : start + _PIECE] * wanted[start : start + _PIECE].view(np.uint8)
        for code in range(1, piece.max() + 1):
            counts[code] += np.count_nonzero(piece == code)
    return counts
