"""Finds the hashes that lie close together, without comparing all pairs.

Each pass sorts the hashes by a random choice of their bits, and compares each with the next few. Close hashes mostly
agree on the first of those bits, so some pass puts them side by side.
"""

from collections.abc import Callable

import numpy as np

from curation.enrichment.components import merge_pairs
from curation.enrichment.measures import HASH_BITS

MOST_DIFFERING_BITS = 48
PASSES = 128
_KEY_BITS = 32
_NEIGHBOURS = 6


def near_groups(hashes: np.ndarray, after_pass: Callable[[], None] = lambda: None) -> np.ndarray:
    """`hashes` is `[N, 32]` bytes. Returns for each the least row that a chain of near pairs leads to."""
    random, words = np.random.default_rng(0), np.ascontiguousarray(hashes).view(np.uint64)
    columns, groups = np.ascontiguousarray(hashes.T), np.arange(len(hashes))
    for _ in range(PASSES):
        keys = np.zeros(len(hashes), np.uint32)
        for bit in random.choice(HASH_BITS, _KEY_BITS, replace=False).tolist():
            keys = keys << 1 | columns[bit // 8] >> bit % 8 & 1
        order = np.argsort(keys, kind="stable")
        in_order = np.ascontiguousarray(words[order].T)
        for step in range(1, _NEIGHBOURS + 1):
            distances = np.bitwise_count(in_order[:, step:] ^ in_order[:, :-step]).sum(axis=0, dtype=np.uint16)
            places = np.flatnonzero(distances <= MOST_DIFFERING_BITS)
            groups = merge_pairs(groups, order[places], order[places + step])
        after_pass()
    return groups
