import numpy as np


def starts_of_runs(values: np.ndarray) -> np.ndarray:
    starts = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=starts[1:])
    return starts


def mask_of_rows(size: int, rows: np.ndarray) -> np.ndarray:
    mask = np.zeros(size, bool)
    mask[rows.astype(np.intp, copy=False)] = True  # NumPy's own conversion of an index is several times slower.
    return mask


def isin_sorted(ids: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Both ascend."""
    mask = np.zeros(len(ids), bool)
    if len(ids):
        wanted = wanted[np.searchsorted(wanted, ids[0]) : np.searchsorted(wanted, ids[-1], "right")]
        if len(wanted) > (ids[-1] - ids[0]) / 32:
            table = np.zeros(ids[-1] - ids[0] + 1, bool)
            table[wanted - ids[0]] = True
            return table.take(ids - ids[0])
        rows = np.searchsorted(ids, wanted)
        mask[rows[ids[rows] == wanted]] = True
    return mask


def ranges(firsts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`lengths[0]` numbers from `firsts[0]` on, then `lengths[1]` from `firsts[1]`, and so on."""
    return np.arange(lengths.sum()) + np.repeat(firsts - (np.cumsum(lengths) - lengths), lengths)


def smallest(ranks: np.ndarray, count: int) -> np.ndarray:
    """The places of the `count` smallest, in order; among equals, the first ones."""
    if len(ranks) <= 4 * count:
        return np.argsort(ranks, kind="stable")[:count]
    # A sample's `count` smallest bound the whole's, which spares partitioning the whole.
    sample = ranks[:: int((len(ranks) / count) ** 0.5)]
    bound = np.partition(sample, count)[count]
    places = np.concatenate([np.flatnonzero(ranks < bound), np.flatnonzero(ranks == bound)[:count]])
    return places.take(np.argsort(ranks.take(places), kind="stable")[:count])
