"""Groups of rows that pairs connect."""

import numpy as np


def merge_pairs(groups: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """`groups` names the least row of each row's group. So does the result, in which each pair shares a group."""
    while (are_apart := groups[first] != groups[second]).any():
        first, second = first[are_apart], second[are_apart]
        lower, higher = np.sort([groups[first], groups[second]], axis=0)
        groups = groups.copy()
        np.minimum.at(groups, higher, lower)
        while not np.array_equal(further := groups[groups], groups):
            groups = further
    return groups


def merge_by_code(groups: np.ndarray, rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Joins the rows that have the same code. A row may have several."""
    _, firsts, of_row = np.unique(codes, return_index=True, return_inverse=True)
    return merge_pairs(groups, rows, rows[firsts][of_row])
