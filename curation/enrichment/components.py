"""Finds connected components with a union-find on NumPy arrays.

An array of `groups` holds, for each row, the lowest row of its group. `np.arange(n)` puts each row in its own.
"""

import numpy as np


def merge_pairs(groups: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the groups after joining row `first[i]` with row `second[i]` for each `i`."""
    while True:
        are_apart = groups[first] != groups[second]
        if not are_apart.any():
            return groups
        first, second = first[are_apart], second[are_apart]
        lower, higher = np.sort([groups[first], groups[second]], axis=0)
        groups = groups.copy()
        np.minimum.at(groups, higher, lower)
        groups = _compress_paths(groups)


def merge_by_code(groups: np.ndarray, rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return the groups after joining all rows that have the same code. Row `rows[i]` has `codes[i]`."""
    _, first_entries, code_indices = np.unique(codes, return_index=True, return_inverse=True)
    return merge_pairs(groups, rows, rows[first_entries][code_indices])


def _compress_paths(parents: np.ndarray) -> np.ndarray:
    """Return the root of each row, where a root is its own parent."""
    while True:
        grandparents = parents[parents]
        if np.array_equal(grandparents, parents):
            return parents
        parents = grandparents
