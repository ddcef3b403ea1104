"""Numbers the frames of drives across segments, since the assets of one frame may lie in several."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation.query.columnar.arrays import indices_to_mask, isin_sorted, mark_run_starts
from curation.query.columnar.encoding import Dictionary, build_dictionary, build_span_test
from curation.query.columnar.segments import Column, Segment
from curation.query.engine import NO_TIME, DriveRows, Grouping
from curation.query.language.fields import SENSOR, SEQUENCE, STEP, TIMESTAMP
from curation.query.language.values import LENGTH_DIGITS, Kind, from_key, to_key

_MAX_TABLE_ENTRIES_PER_ROW = 8
_OTHER_SENSOR = 2**62
"""Adding this to an id puts it after the ids of all assets of the chosen sensor."""


class Frames:
    """Gives each row of some segments a number, which is that of its frame, or 0 if it has no sequence.

    The frames of a sequence ascend by their steps, and its rows without a step share one further number. Each list
    of masks that the methods take has an entry for each of the segments.
    """

    def __init__(self, segments: Sequence[Segment]) -> None:
        self._segments = segments
        sequence_count, sequences = _read_shared_codes([segment.get_column(SEQUENCE) for segment in segments])
        step_count, steps = _read_shared_codes([segment.get_column(STEP) for segment in segments])
        pairs = [
            (sequence * step_count + step) * (sequence > 0) for sequence, step in zip(sequences, steps, strict=True)
        ]
        distinct, ranks = _rank(np.concatenate([[0], *pairs]), sequence_count * step_count)
        self._sequence_by_frame = distinct // step_count
        self._is_frame = distinct % step_count > 0
        ends = np.cumsum([1, *map(len, pairs)])
        self._numbers = dict(zip(segments, np.split(ranks.astype(np.uint32), ends)[1:-1], strict=True))

    def find_holding(self, masks: Sequence[np.ndarray]) -> np.ndarray:
        """Return a mask of the frames that hold any of the masked rows."""
        return self._mark_numbers(masks) & self._is_frame

    def _mark_numbers(self, masks: Sequence[np.ndarray]) -> np.ndarray:
        is_used = np.zeros(len(self._is_frame), bool)
        for segment, mask in zip(self._segments, masks, strict=True):
            is_used[self._numbers[segment].compress(mask)] = True
        return is_used

    def find_rows(self, frames: np.ndarray, segment: Segment) -> np.ndarray:
        """Turn a mask of frames into a mask of a segment's rows."""
        return frames.take(self._numbers[segment])

    def pick(
        self, matches: Sequence[np.ndarray], current: Sequence[np.ndarray], grouping: Grouping
    ) -> list[np.ndarray]:
        """Return masks of the rows that stand for the matches. Only `current` rows can."""
        is_grouped = self._is_frame if grouping.per == "frame" else self._sequence_by_frame > 0
        holds = self._mark_numbers(matches) & is_grouped
        best = np.full(len(holds), np.iinfo(np.int64).max)
        for segment, is_match, is_current in zip(self._segments, matches, current, strict=True):
            column = segment.get_column(SENSOR)
            is_sensor = column.cells.match_rows(build_span_test(column.dictionary.find_key(to_key(grouping.sensor))))
            rows = np.flatnonzero(is_match | (is_sensor & is_current))
            ranks = segment.rows.ids.take(rows) + ~is_sensor.take(rows) * _OTHER_SENSOR
            np.minimum.at(best, self._numbers[segment].take(rows), ranks)
        best = best[holds]
        if grouping.per == "sequence":
            sequences = self._sequence_by_frame[holds]
            order = np.argsort(4 * sequences + 2 * ~self._is_frame[holds] + (best >= _OTHER_SENSOR), kind="stable")
            best = best.take(order[mark_run_starts(sequences.take(order))])
        ids = np.sort(best % _OTHER_SENSOR)
        return [
            isin_sorted(segment.rows.ids, ids) & is_current | is_match & ~self.find_rows(is_grouped, segment)
            for segment, is_match, is_current in zip(self._segments, matches, current, strict=True)
        ]


def read_drive_rows(
    segments: Sequence[Segment], rows: Sequence[np.ndarray], with_times: bool, needs_step: bool
) -> DriveRows:
    """Implement `ResultSet.get_drive_rows` for these rows of each segment."""
    ids, steps, times, sequences, sensors = [], [], [], [], []
    for segment, own in zip(segments, rows, strict=True):
        own_steps = _read_integers(segment.get_column(STEP), own)
        is_kept = segment.get_column(SEQUENCE).cells.get_presence_mask().take(own)
        if needs_step:
            is_kept &= own_steps != NO_TIME
        own = own[is_kept]
        ids.append(segment.rows.ids.take(own))
        steps.append(own_steps[is_kept])
        sequences.append(_read_names(segment.get_column(SEQUENCE), own))
        sensors.append(_read_names(segment.get_column(SENSOR), own))
        if with_times:
            times.append(_read_integers(segment.get_column(TIMESTAMP), own))
    order = np.argsort(_join(ids), kind="stable")
    sequence_names, sequence_codes = _share_names(sequences)
    sensor_names, sensor_codes = _share_names(sensors)
    codes = sequence_codes[order], sensor_codes[order]
    sorted_times = _join(times)[order] if with_times else None
    return DriveRows(_join(ids)[order], _join(steps)[order], *codes, sequence_names, sensor_names, sorted_times)


def _join(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.zeros(0, np.int64), *arrays])


def _rank(values: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct values, which lie from 0 to below `limit`, and the rank of each value among them."""
    if limit > _MAX_TABLE_ENTRIES_PER_ROW * len(values):
        return np.unique(values, return_inverse=True)
    # A table of all possible values spares the sort.
    is_used = indices_to_mask(limit, values)
    return np.flatnonzero(is_used), np.cumsum(is_used, dtype=np.int32).take(values) - 1


def _read_shared_codes(columns: list[Column]) -> tuple[int, list[np.ndarray]]:
    """Return the number of codes in one dictionary for all the columns, and each row's code in it."""
    chunks = [sorted(column.dictionary.payloads.items()) for column in columns]
    shared, codes = build_dictionary([chunk for own in chunks for chunk in own])
    remaining = iter(codes)
    tables = [_join([np.zeros(1, np.int64), *(next(remaining) for _ in own)]) for own in chunks]
    return len(shared), [table.take(column.cells.to_dense()) for table, column in zip(tables, columns, strict=True)]


def _read_names(column: Column, rows: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Return the texts that the rows have, and the index of each row's. No value counts as the empty text."""
    used, indices = _rank(column.cells.to_dense().take(rows), len(column.dictionary))
    return [str(from_key(column.dictionary.get_key(code))) if code else "" for code in used.tolist()], indices


def _share_names(parts: list[tuple[list[str], np.ndarray]]) -> tuple[list[str], np.ndarray]:
    names = sorted({name for own, _ in parts for name in own})
    codes = {name: code for code, name in enumerate(names)}
    return names, _join([np.array([codes[name] for name in own], np.int64).take(indices) for own, indices in parts])


def _read_integers(column: Column, rows: np.ndarray) -> np.ndarray:
    """Return the rows' numbers exactly, with `NO_TIME` for a row that has none of 64 bits."""
    return _list_integers(column.dictionary).take(column.cells.to_dense().take(rows))


def _list_integers(dictionary: Dictionary) -> np.ndarray:
    numbers = np.full(len(dictionary), NO_TIME)
    for code in range(dictionary.count_codes_below(to_key(NO_TIME)), dictionary.get_span(Kind.HUGE_NEGATIVE).stop):
        numbers[code] = from_key(dictionary.get_key(code))
    if Kind.NUMBER in dictionary.payloads:
        numbers[dictionary.get_span(Kind.NUMBER)] = dictionary.payloads[Kind.NUMBER].to_numpy()
    if Kind.HUGE in dictionary.payloads:
        start, stop = dictionary.get_span(Kind.HUGE).start, dictionary.count_codes_below(to_key(2**63))
        digits = pc.utf8_slice_codeunits(dictionary.payloads[Kind.HUGE][: stop - start], LENGTH_DIGITS)
        numbers[start:stop] = digits.cast(pa.int64()).to_numpy()
    return numbers
