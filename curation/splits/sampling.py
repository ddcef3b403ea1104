"""Chooses the assets of a seeded random sample, or of one that is balanced over the values of a field."""

import heapq

import numpy as np

from curation.query.field_values import FieldValues
from curation.splits.hash_keys import compute_hash_keys

_BINS = 10


def shuffle_rows(ids: np.ndarray, seed: int) -> np.ndarray:
    """Return the indices of `ids` in the seed's order. A sample is a prefix, so a larger one holds a smaller one."""
    return np.argsort(compute_hash_keys(ids, seed), kind="stable")


def pick_balanced_rows(column: FieldValues, shuffled_rows: np.ndarray, count: int) -> np.ndarray:
    """Return up to `count` rows. Each next one has the value that is rarest so far, until that value has run out.

    Continuous values count in bins of equal width. A row without a value is never picked.
    """
    if not column.has_classes:
        column = column.binned(_BINS, equal_width=True)
    value_count = max(1, len(column.values))

    # A rank is a position in `shuffled_rows`. These are the distinct pairs of rank and value, sorted by rank.
    rank_of_row = np.argsort(shuffled_rows)
    ranks, codes = np.divmod(np.unique(rank_of_row[column.rows] * value_count + column.codes), value_count)
    rank_starts = np.searchsorted(ranks, np.arange(len(shuffled_rows) + 1))

    by_code = np.argsort(codes, kind="stable")
    code_starts = np.searchsorted(codes[by_code], range(1, value_count))
    candidates = [iter(code_ranks) for code_ranks in np.split(ranks[by_code], code_starts)]

    # The heap orders the values by how often they have been picked, and then by how rare they are in the whole set.
    totals = np.bincount(codes, minlength=value_count).tolist()
    heap = sorted((0, total, code) for code, total in enumerate(totals))
    times_picked = [0] * value_count
    picked_ranks: set[int] = set()
    while heap and len(picked_ranks) < count:
        times_when_pushed, total, code = heapq.heappop(heap)
        # An asset can have several values, so an entry may be out of date. It is then only pushed again.
        if times_when_pushed == times_picked[code]:
            rank = next((int(rank) for rank in candidates[code] if rank not in picked_ranks), None)
            if rank is None:
                continue
            picked_ranks.add(rank)
            for picked_code in codes[rank_starts[rank] : rank_starts[rank + 1]].tolist():
                times_picked[picked_code] += 1
        heapq.heappush(heap, (times_picked[code], total, code))
    return shuffled_rows[sorted(picked_ranks)]
