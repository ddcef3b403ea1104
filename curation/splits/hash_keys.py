"""Seeded random numbers for splits and samples. Users rely on a seed's result, so this arithmetic never changes."""

import hashlib

import numpy as np

_MULTIPLIERS = (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)


def compute_hash_keys(ids: np.ndarray, seed: int) -> np.ndarray:
    """Return a number from 0 to 1 for each id. It depends only on that id and the seed, not on NumPy's version."""
    salt = int.from_bytes(hashlib.sha256(b"%d" % seed).digest()[:8])
    mixed = ids.astype(np.uint64) ^ np.uint64(salt)
    for multiplier in _MULTIPLIERS:
        mixed = mixed * np.uint64(multiplier)
        mixed ^= mixed >> np.uint64(31)
    # A float holds 53 bits exactly, so the lowest 11 are dropped.
    return (mixed >> np.uint64(11)) / 2**53
