"""Tests that read two columns of each row: the comparison of two fields, and the distance of a position."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation.query.columnar.arrays import indices_to_mask
from curation.query.columnar.encoding import Dictionary, build_dictionary
from curation.query.columnar.segments import Column
from curation.query.language.positions import LATITUDE_RANGE, LONGITUDE_RANGE, measure_distances
from curation.query.language.tree import Operator
from curation.query.language.values import INSTANT_DIGITS, NUMBERS, Kind


def compare_columns(left: Column, operator: Operator, right: Column) -> np.ndarray:
    """Return a mask of the rows in which some value on the left compares in this way with some value on the right."""
    starts, stops = _find_passing_spans(left.dictionary, operator, right.dictionary)
    if not (left.cells.has_lists or right.cells.has_lists):
        codes, others = left.cells.to_dense(), right.cells.to_dense()
        return (starts.take(codes) <= others) & (others < stops.take(codes))
    # The pairs are sorted by row and then by code, so two searches tell whether a row has a code in a span.
    rows, codes = left.cells.get_pairs()
    other_rows, others = right.cells.get_pairs()
    pairs, row_starts = other_rows.astype(np.int64) << 32 | others, rows.astype(np.int64) << 32
    passes = pairs.searchsorted(row_starts | starts.take(codes)) < pairs.searchsorted(row_starts | stops.take(codes))
    return indices_to_mask(left.cells.size, rows[passes])


def _find_passing_spans(left: Dictionary, operator: Operator, right: Dictionary) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each code on the left, the start and the stop of the codes on the right with which it passes."""
    starts, stops = np.zeros((2, len(left)), np.uint32)
    for kind, payloads in left.payloads.items():
        comparable = right.get_span(*NUMBERS) if kind in NUMBERS else right.get_span(kind)
        if kind == Kind.OBJECT or comparable.start == comparable.stop:
            continue
        own, others = _to_sortable(kind, payloads, right.payloads.get(kind, payloads[:0]))
        first_code, span = right.get_span(kind).start, left.get_span(kind)
        starts[span], stops[span] = comparable.start, comparable.stop
        if ">" not in operator:
            starts[span] = first_code + others.searchsorted(own, "right" if operator == "<" else "left")
        if "<" not in operator:
            stops[span] = first_code + others.searchsorted(own, "left" if operator == ">" else "right")
    return starts, stops


def _to_sortable(kind: Kind, *payloads: pa.Array) -> list[np.ndarray]:
    """Turn each array of payloads into numbers that compare as the values do."""
    if kind in (Kind.BOOLEAN, Kind.NUMBER):
        return [each.to_numpy() for each in payloads]
    if kind == Kind.DATE:
        return [pc.utf8_slice_codeunits(each, 0, INSTANT_DIGITS).cast(pa.int64()).to_numpy() for each in payloads]
    _, codes = build_dictionary([(kind, each) for each in payloads])
    return codes


def measure_column_distances(latitude: Column, longitude: Column, centre: tuple[float, float]) -> np.ndarray:
    """Return each row's metres from the centre. A row without a position has NaN, which fails every comparison."""
    return measure_distances(_read_degrees(latitude, LATITUDE_RANGE), _read_degrees(longitude, LONGITUDE_RANGE), centre)


def _read_degrees(column: Column, allowed: tuple[int, int]) -> np.ndarray:
    """Return each row's only number. It is NaN if the row has none or several, or if the number is out of range."""
    dictionary, cells = column.dictionary, column.cells
    by_code = np.full(len(dictionary), np.nan)
    if Kind.NUMBER in dictionary.payloads:
        numbers = dictionary.payloads[Kind.NUMBER].to_numpy()
        is_allowed = (allowed[0] <= numbers) & (numbers <= allowed[1])
        by_code[dictionary.get_span(Kind.NUMBER)] = np.where(is_allowed, numbers, np.nan)
    if not cells.has_lists:
        return by_code.take(cells.to_dense())
    rows, codes = cells.get_pairs()
    span = dictionary.get_span(*NUMBERS)
    is_number = (span.start <= codes) & (codes < span.stop)
    degrees = np.full(cells.size, np.nan)
    degrees[rows[is_number]] = by_code.take(codes[is_number])
    degrees[np.bincount(rows[is_number], minlength=cells.size) > 1] = np.nan
    return degrees
