"""Fast NumPy operations on sorted arrays and masks."""

import numpy as np


def mark_run_starts(values: np.ndarray) -> np.ndarray:
    """Return a mask of the elements that differ from the element before them. The first one is always marked."""
    starts = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=starts[1:])
    return starts


def indices_to_mask(size: int, indices: np.ndarray) -> np.ndarray:
    mask = np.zeros(size, bool)
    mask[indices.astype(np.intp, copy=False)] = True  # NumPy's own conversion of an index is several times slower.
    return mask


def isin_sorted(ids: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return a mask of the `ids` that are in `wanted`, as `np.isin` does. Both arrays must be in ascending order."""
    mask = np.zeros(len(ids), bool)
    if len(ids) == 0:
        return mask
    lowest, highest = ids[0], ids[-1]
    wanted = wanted[np.searchsorted(wanted, lowest) : np.searchsorted(wanted, highest, "right")]
    if len(wanted) > (highest - lowest) / 32:  # For so many ids, a lookup table is faster than a search for each.
        table = np.zeros(highest - lowest + 1, bool)
        table[wanted - lowest] = True
        return table.take(ids - lowest)
    indices = np.searchsorted(ids, wanted)
    mask[indices[ids[indices] == wanted]] = True
    return mask


def concatenate_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return `lengths[0]` numbers counting up from `starts[0]`, then `lengths[1]` from `starts[1]`, and so on."""
    output_starts = np.cumsum(lengths) - lengths
    return np.arange(lengths.sum()) + np.repeat(starts - output_starts, lengths)


def argsort_smallest(values: np.ndarray, count: int) -> np.ndarray:
    """Return the first `count` indices of a stable `argsort`, without sorting the whole array."""
    if len(values) <= 4 * count:
        return np.argsort(values, kind="stable")[:count]
    # The smallest values of a sample are an upper bound for those of the whole, so only the sample is partitioned.
    sample = values[:: int((len(values) / count) ** 0.5)]
    bound = np.partition(sample, count)[count]
    candidates = np.concatenate([np.flatnonzero(values < bound), np.flatnonzero(values == bound)[:count]])
    return candidates.take(np.argsort(values.take(candidates), kind="stable")[:count])
