"""Turns the counts of codes in several segments into statistics, most common values, and counts of buckets."""

import itertools
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation.query.columnar.arrays import argsort_smallest, mark_run_starts
from curation.query.columnar.encoding import Dictionary
from curation.query.columnar.matches import CodeCounts, SegmentMatches
from curation.query.engine import MAX_DISCRETE_VALUES, Axis, Deadline, FieldStats, TopValues
from curation.query.language.fields import FieldRef
from curation.query.language.values import Key, Kind, from_key, to_key, to_microseconds


class SegmentStats(NamedTuple):
    """One segment's part of a field's statistics."""

    present: int
    extreme_keys: set[Key]
    """These are the greatest key in use, and enough of the least ones to tell whether the field is continuous."""


class _PayloadCounts(NamedTuple):
    """The values of one kind that one segment's matches have, and how many matches have each."""

    payloads: pa.Array
    counts: np.ndarray


def get_segment_stats(matches: SegmentMatches, field: FieldRef) -> SegmentStats:
    code_counts = matches.count_codes(field)
    span = code_counts.dictionary.get_span(*field.histogram_kinds)
    counts = code_counts.counts[span]
    least = _find_first_nonzero(counts, MAX_DISCRETE_VALUES + 1)
    greatest = len(counts) - 1 - _find_first_nonzero(counts[::-1], 1)
    keys = {code_counts.dictionary.get_key(span.start + int(index)) for index in (*least, *greatest)}
    return SegmentStats(code_counts.present, keys)


def _find_first_nonzero(counts: np.ndarray, limit: int) -> np.ndarray:
    """Return the first `limit` indices that are not zero. It stops early, since a field may have a million values."""
    length = 1_024
    while True:
        indices = np.flatnonzero(counts[:length])
        if len(indices) >= limit or length >= len(counts):
            return indices[:limit]
        length *= 8


def combine_stats(segments: Sequence[SegmentStats]) -> FieldStats:
    present = sum(stats.present for stats in segments)
    keys = {key for stats in segments for key in stats.extreme_keys}
    extent = (_to_fraction(min(keys)), _to_fraction(max(keys))) if keys else None
    has_fractions = any(kind == Kind.NUMBER and not payload.is_integer() for kind, payload in keys)
    return FieldStats(present, extent, is_continuous=has_fractions or len(keys) > MAX_DISCRETE_VALUES)


def _to_fraction(key: Key) -> Fraction:
    """Return a number exactly as it prints, or a date as its seconds since 1970."""
    value = from_key(key)
    return Fraction(to_microseconds(value), 10**6) if isinstance(value, str) else Fraction(repr(value))


def find_top_values(segments: Sequence[CodeCounts], kinds: tuple[Kind, ...], limit: int, containing: str) -> TopValues:
    """Return the most common values over all segments. Values with equal counts come in their sort order."""
    parts_by_kind: dict[Kind, list[_PayloadCounts]] = {kind: [] for kind in kinds}
    substring = pc.ascii_lower(containing).as_py()
    for segment in segments:
        dictionary = segment.dictionary
        is_used = segment.counts > 0
        if containing:
            is_used &= dictionary.match_texts(lambda texts: pc.match_substring(pc.ascii_lower(texts), substring))
        for kind in parts_by_kind.keys() & dictionary.payloads.keys():
            span = dictionary.get_span(kind)
            used = np.flatnonzero(is_used[span])
            if len(used):
                payloads = dictionary.payloads[kind]
                used_payloads = payloads if len(used) == len(payloads) else payloads.take(used)
                parts_by_kind[kind].append(_PayloadCounts(used_payloads, segment.counts[span].take(used)))

    candidates: list[tuple[Key, int]] = []
    distinct = 0
    for kind, parts in parts_by_kind.items():
        if parts:
            totals, distinct_in_kind = _sum_counts(parts, limit)
            candidates += [((kind, payload), count) for payload, count in totals]
            distinct += distinct_in_kind
    candidates.sort(key=lambda candidate: (-candidate[1], candidate[0]))
    return TopValues([(from_key(key), count) for key, count in candidates[:limit]], distinct)


def _sum_counts(parts: list[_PayloadCounts], limit: int) -> tuple[list[tuple[Any, int]], int]:
    """Return payloads with their total counts, among them the `limit` most common, and the number of distinct ones.

    The longest part is only looked up in the others, which spares building a hash table of a million strings.
    """
    longest, *others = sorted(parts, key=lambda part: -len(part.payloads))
    totals = []
    distinct = len(longest.payloads)
    if others:
        encoded = pa.concat_arrays([_widen_strings(part.payloads) for part in others]).dictionary_encode()
        weights = np.concatenate([part.counts for part in others])
        sums = np.bincount(encoded.indices.to_numpy(), weights).astype(np.int64)
        # The longest part hands over its counts of the payloads that the others have too.
        indices = pc.index_in(longest.payloads, encoded.dictionary).fill_null(-1).to_numpy()
        shared = np.flatnonzero(indices >= 0)
        sums[indices[shared]] += longest.counts[shared]
        longest.counts[shared] = 0
        distinct += len(sums) - len(shared)
        table = pa.table({"payload": encoded.dictionary, "count": sums})
        top = table.take(pc.select_k_unstable(table, limit, [("count", "descending"), ("payload", "ascending")]))
        totals = list(zip(top["payload"].to_pylist(), top["count"].to_pylist(), strict=True))
    top_indices = argsort_smallest(-longest.counts, limit)
    top_payloads = longest.payloads.take(top_indices).to_pylist()
    top_counts = longest.counts.take(top_indices).tolist()
    totals += [(payload, count) for payload, count in zip(top_payloads, top_counts, strict=True) if count]
    return totals, distinct


def _widen_strings(payloads: pa.Array) -> pa.Array:
    """Give strings 64-bit offsets, because those of many segments together may exceed 2 GB."""
    return payloads.cast(pa.large_string()) if payloads.type == pa.string() else payloads


def count_buckets(matches: SegmentMatches, axis: Axis) -> np.ndarray:
    if matches.get_cells(axis.field).has_lists:  # A row with several values in one bucket must count only once.
        _, buckets = _assign_buckets(matches, axis)
        return np.bincount(buckets, minlength=len(axis) + 1)[:-1]
    code_counts = matches.count_codes(axis.field)
    return np.array([code_counts.counts[span].sum() for span in _get_bucket_spans(code_counts.dictionary, axis)])


def count_bucket_pairs(matches: SegmentMatches, first: Axis, second: Axis, deadline: Deadline) -> np.ndarray:
    """Return a table with the number of matches in each bucket of `first` and each bucket of `second`."""
    first_rows, first_buckets = _assign_buckets(matches, first)
    second_rows, second_buckets = _assign_buckets(matches, second)
    height, width = len(first) + 1, len(second) + 1
    counts = np.zeros(height * width, np.int64)
    # The lookup array below holds one bucket for each row, so a column with lists needs a pass for each bucket.
    has_lists = matches.get_cells(second.field).has_lists
    passes = (second_buckets == bucket for bucket in range(len(second))) if has_lists else [slice(None)]
    for selected in passes:
        deadline.check()
        second_bucket_by_row = np.full(len(matches.mask), len(second), np.int32)
        second_bucket_by_row[second_rows[selected]] = second_buckets[selected]
        counts += np.bincount(first_buckets * width + second_bucket_by_row.take(first_rows), minlength=len(counts))
    return counts.reshape(height, width)[:-1, :-1]


def _get_bucket_spans(dictionary: Dictionary, axis: Axis) -> list[slice]:
    """Return the codes that fall into each bucket."""
    keys = list(map(to_key, axis.values))
    if not axis.is_binned:
        return list(map(dictionary.find_key, keys))
    whole = dictionary.get_span(*axis.field.histogram_kinds)
    edges = [whole.start, *(dictionary.find_equal_keys(key).start for key in keys), whole.stop]
    return [slice(start, stop) for start, stop in itertools.pairwise(edges)]


def _assign_buckets(matches: SegmentMatches, axis: Axis) -> tuple[np.ndarray, np.ndarray]:
    """Return the matches' pairs of row and bucket, each once. Values that fit no bucket get the number `len(axis)`."""
    cells = matches.get_cells(axis.field)
    dictionary = matches.segment.get_column(axis.field).dictionary
    bucket_by_code = np.full(len(dictionary), len(axis), np.int32)
    for bucket, span in enumerate(_get_bucket_spans(dictionary, axis)):
        bucket_by_code[span] = bucket
    rows, codes = matches.get_pairs(cells)
    buckets = bucket_by_code.take(codes)
    if not cells.has_lists:
        return rows, buckets
    distinct = np.flatnonzero(mark_run_starts(rows) | mark_run_starts(buckets))
    return rows.take(distinct), buckets.take(distinct)
