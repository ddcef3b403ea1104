"""Pages through the assets that stand for frames or sequences, in the order of their sequences and steps."""

import bisect

import numpy as np

from curation.query.engine import Cursor, ResultSet, SortOrder
from curation.query.language.fields import SEQUENCE, STEP
from curation.query.language.tree import Value

_Key = tuple[bool, str, int, int]


class FrameOrder:
    """Has the two methods of a `ResultSet` that pages need. Assets that are in no frame come last, by their ids."""

    def __init__(self, matches: ResultSet) -> None:
        self._matches = matches
        self._rows = rows = matches.get_drive_rows()
        self._order = np.lexsort((rows.steps, rows.sequence_codes))
        self._ids = rows.ids.take(self._order)
        if matches.count() > len(rows.ids):
            self._ids = np.concatenate([self._ids, np.setdiff1d(matches.get_ids(), rows.ids, assume_unique=True)])

    def get_sort_value(self, order: SortOrder, id_: int) -> Value | None:
        sequence, step = (self._matches.get_sort_value(SortOrder(field), id_) for field in (SEQUENCE, STEP))
        return None if sequence is None or step is None else f"{step} {sequence}"

    def get_page(self, order: SortOrder, start: Cursor | int, limit: int) -> list[int]:
        if not isinstance(start, Cursor):
            return self._ids[start : start + limit].tolist()
        step, _, sequence = str(start.value or "0").partition(" ")
        search = bisect.bisect_left if start.backward else bisect.bisect_right
        at = search(range(len(self._ids)), (start.value is None, sequence, int(step), start.id), key=self._get_key)
        return (self._ids[max(0, at - limit) : at] if start.backward else self._ids[at : at + limit]).tolist()

    def _get_key(self, index: int) -> _Key:
        if index >= len(self._order):
            return True, "", 0, int(self._ids[index])
        rows, row = self._rows, self._order[index]
        return False, rows.sequences[rows.sequence_codes[row]], int(rows.steps[row]), int(rows.ids[row])
