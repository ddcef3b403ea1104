"""Facets from the tallies of several segments."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation.query.columnar.arrays import smallest, starts_of_runs
from curation.query.columnar.encoding import Dictionary
from curation.query.columnar.matches import Matches, Tally
from curation.query.columnar.predicates import equal_values
from curation.query.engine import MAX_DISCRETE_VALUES, Axis, Deadline, FieldStats, TopValues
from curation.query.language.values import Key, Kind, from_key, to_key, to_microseconds


def telling_keys(tally: Tally, kinds: tuple[Kind, ...]) -> set[Key]:
    """The greatest key in use, and enough of the least to tell whether the field is continuous."""
    span = tally.dictionary.span(*kinds)
    counts = tally.counts[span]
    used = [*_first_used(counts, MAX_DISCRETE_VALUES + 1), *(len(counts) - 1 - _first_used(counts[::-1], 1))]
    return {tally.dictionary.key_at(span.start + int(place)) for place in used}


def _first_used(counts: np.ndarray, most: int) -> np.ndarray:
    """Looks no further than it must, since a field may have a million values."""
    reach = 1_024
    while len(used := np.flatnonzero(counts[:reach])) < most and reach < len(counts):
        reach *= 8
    return used[:most]


def spread_of(present: int, keys: set[Key]) -> FieldStats:
    has_fractions = any(kind == Kind.NUMBER and not inner.is_integer() for kind, inner in keys)
    ends = (_measure(min(keys)), _measure(max(keys))) if keys else None
    return FieldStats(present, ends, has_fractions or len(keys) > MAX_DISCRETE_VALUES)


def _measure(key: Key) -> Fraction:
    value = from_key(key)
    return Fraction(to_microseconds(value), 10**6) if isinstance(value, str) else Fraction(repr(value))


def commonest(tallies: Sequence[Tally], kinds: tuple[Kind, ...], limit: int, containing: str) -> TopValues:
    pieces: dict[Kind, list[tuple[pa.Array, np.ndarray]]] = {kind: [] for kind in kinds}
    wanted = pc.ascii_lower(containing).as_py()
    for tally in tallies:
        is_used = tally.counts > 0
        if containing:
            is_used &= tally.dictionary.texts_where(lambda texts: pc.match_substring(pc.ascii_lower(texts), wanted))
        for kind in pieces.keys() & tally.dictionary.keys.keys():
            span, keys = tally.dictionary.span(kind), tally.dictionary.keys[kind]
            if len(used := np.flatnonzero(is_used[span])):
                pieces[kind].append(
                    (keys if len(used) == len(keys) else keys.take(used), tally.counts[span].take(used))
                )
    best, distinct = [], 0
    for kind in filter(pieces.get, kinds):
        entries, count = _summed(pieces[kind], limit)
        best += [(-matches, (kind, inner)) for inner, matches in entries]
        distinct += count
    return TopValues([(from_key(key), -matches) for matches, key in sorted(best)[:limit]], distinct)


def _summed(pieces: list[tuple[pa.Array, np.ndarray]], limit: int) -> tuple[list[tuple[object, int]], int]:
    """Candidates for the commonest keys, and how many keys there are.

    The longest piece is only looked up in the others, which spares a hash table of a million strings.
    """
    (keys, counts), *others = sorted(pieces, key=lambda piece: -len(piece[0]))
    entries, distinct = [], len(keys)
    if others:
        encoded = pa.concat_arrays([piece.cast(_wide(piece.type)) for piece, _ in others]).dictionary_encode()
        sums = np.bincount(encoded.indices.to_numpy(), np.concatenate([of for _, of in others])).astype(np.int64)
        places = pc.index_in(keys, encoded.dictionary).fill_null(-1).to_numpy()
        shared = np.flatnonzero(places >= 0)
        sums[places[shared]] += counts[shared]
        counts[shared] = 0
        distinct += len(sums) - len(shared)
        table = pa.table({"key": encoded.dictionary, "count": sums})
        top = table.take(pc.select_k_unstable(table, limit, [("count", "descending"), ("key", "ascending")]))
        entries = list(zip(top["key"].to_pylist(), top["count"].to_pylist(), strict=True))
    top = smallest(-counts, limit)
    own = zip(keys.take(top).to_pylist(), counts.take(top).tolist(), strict=True)
    return entries + [(key, count) for key, count in own if count], distinct


def _wide(key_type: pa.DataType) -> pa.DataType:
    """Many segments' strings together may pass 2 GB."""
    return pa.large_string() if key_type == pa.string() else key_type


def bin_counts(matches: Matches, axis: Axis) -> np.ndarray:
    if matches.cells(axis.field).has_lists:
        return np.bincount(_in_buckets(matches, axis)[1], minlength=len(axis) + 1)[:-1]
    tally = matches.tally(axis.field)
    return np.array([tally.counts[span].sum() for span in _spans(tally.dictionary, axis)])


def cross_counts(matches: Matches, first: Axis, second: Axis, deadline: Deadline) -> np.ndarray:
    (rows, buckets), (other_rows, other_buckets) = _in_buckets(matches, first), _in_buckets(matches, second)
    has_lists = matches.cells(second.field).has_lists
    height, width = len(first) + 1, len(second) + 1
    counts = np.zeros(height * width, np.int64)
    # A row can look up only one bucket, so with lists each bucket takes a turn.
    for turn in (other_buckets == n for n in range(len(second))) if has_lists else [slice(None)]:
        deadline.check()
        of_row = np.full(len(matches.mask), len(second), np.int32)
        of_row[other_rows[turn]] = other_buckets[turn]
        counts += np.bincount(buckets * width + of_row.take(rows), minlength=len(counts))
    return counts.reshape(height, width)[:-1, :-1]


def _spans(dictionary: Dictionary, axis: Axis) -> list[slice]:
    keys = list(map(to_key, axis.marks))
    if not axis.is_binned:
        return list(map(dictionary.equal_to, keys))
    whole = dictionary.span(*axis.field.histogram_kinds)
    cuts = [whole.start, *(equal_values(dictionary, key).start for key in keys), whole.stop]
    return list(map(slice, cuts, cuts[1:]))


def _in_buckets(matches: Matches, axis: Axis) -> tuple[np.ndarray, np.ndarray]:
    """Distinct pairs of row and bucket. What is in none is in the one after the last."""
    cells, dictionary = matches.cells(axis.field), matches.segment.column(axis.field).dictionary
    of_code = np.full(len(dictionary), len(axis), np.int32)
    for bucket, span in enumerate(_spans(dictionary, axis)):
        of_code[span] = bucket
    rows, codes = matches.pairs(cells)
    buckets = of_code.take(codes)
    if not cells.has_lists:
        return rows, buckets
    distinct = np.flatnonzero(starts_of_runs(rows) | starts_of_runs(buckets))
    return rows.take(distinct), buckets.take(distinct)
