import hashlib

import numpy as np


def lots_of(ids: np.ndarray, seed: int) -> np.ndarray:
    """A number from 0 to 1 for each id. It depends on that id and the seed alone, and not on NumPy's version."""
    mixed = ids.astype(np.uint64) ^ np.uint64(int.from_bytes(hashlib.sha256(b"%d" % seed).digest()[:8]))
    for factor in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        mixed = mixed * np.uint64(factor)
        mixed ^= mixed >> np.uint64(31)
    return (mixed >> np.uint64(11)) / 2**53
