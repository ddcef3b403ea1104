"""Picks diverse assets by farthest-point sampling: each next pick is the one that is least like all before it."""

from collections.abc import Iterator

import numpy as np

MAX_PICKS = 100_000
_CANDIDATES = 1_024
_BATCH_SIZE = 8_192
# A picked row is marked with an infinite similarity. This limit lies below that mark and above any cosine.
_MAX_SIMILARITY = 2


def pick_farthest_first(vectors: np.ndarray, rows: np.ndarray, count: int) -> Iterator[list[int]]:
    """Yield `count` of the `rows` in batches, starting with the one that is nearest to their mean.

    The result is that of picking one at a time, but one pass over all vectors serves a whole batch.
    """
    batches = [rows[start : start + _BATCH_SIZE] for start in range(0, len(rows), _BATCH_SIZE)]

    def compute_max_similarity(others: np.ndarray) -> np.ndarray:
        return np.concatenate([(vectors[batch] @ others.T).max(axis=1) for batch in batches])

    centre = np.sum([vectors[batch].sum(axis=0) for batch in batches], axis=0)
    picks = [int(compute_max_similarity(centre[None]).argmax())]
    # This holds each row's similarity to the nearest of all picks so far.
    similarities = np.full(len(rows), -np.inf, np.float32)
    remaining = count
    while True:
        yield rows[picks].tolist()
        remaining -= len(picks)
        if not remaining:
            return
        similarities = np.maximum(similarities, compute_max_similarity(vectors[rows[picks]]))
        similarities[picks] = np.inf
        candidates = np.argpartition(similarities, min(_CANDIDATES, len(rows)) - 1)[:_CANDIDATES]
        chosen = _pick_among_candidates(vectors[rows[candidates]], similarities[candidates], remaining)
        picks = candidates[chosen].tolist()


def _pick_among_candidates(vectors: np.ndarray, similarities: np.ndarray, max_count: int) -> list[int]:
    """Pick among the farthest rows, for as long as no row outside them can be farther.

    Every other row is at least as similar to the picks as the nearest candidate was, and similarities only grow.
    """
    bound = min(similarities.max(), _MAX_SIMILARITY)
    picks: list[int] = []
    while len(picks) < max_count:
        farthest = int(similarities.argmin())
        if similarities[farthest] > bound:
            break
        picks.append(farthest)
        similarities = np.maximum(similarities, vectors @ vectors[farthest])
        similarities[farthest] = np.inf
    return picks
