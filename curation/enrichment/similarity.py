"""The nearest vectors among the matches of a query. Every one is compared, so the answer is exact."""

from dataclasses import dataclass

import numpy as np

from curation.assets.services import find_asset
from curation.enrichment.matrix import matching_rows
from curation.enrichment.models import Space
from scenebox.errors import NotFound

MAX_RESULTS = 10_000
_ROWS_AT_ONCE = 2_000
_COST_OF_GATHERING = 4


@dataclass(frozen=True)
class Ranking:
    ids: list[int]
    scores: list[float]
    """Cosines."""
    without_vector: int
    """The matches that could not be ranked."""


def vector_of_asset(space: Space, asset_id: str) -> np.ndarray:
    if found := space.vectors.filter(asset=find_asset(space.project, asset_id)).first():
        return np.frombuffer(found.numbers, "<f4")
    raise NotFound(f"The asset {asset_id} has no vector in “{space}”.")


def nearest(space: Space, query: str, vector: np.ndarray, limit: int, leaving_out: int = 0) -> Ranking:
    matrix, rows, without_vector = matching_rows(space, query, may_lag=True)
    rows = rows[matrix.ids[rows] != leaving_out]
    if len(rows) * _COST_OF_GATHERING > len(matrix.ids):
        scores = (matrix.vectors @ vector)[rows]
    else:
        parts = (rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE))
        scores = np.concatenate([np.zeros(0, np.float32), *(matrix.vectors[part] @ vector for part in parts)])
    best = np.flatnonzero(scores >= np.partition(scores, -limit)[-limit]) if len(rows) > limit else np.arange(len(rows))
    best = best[np.argsort(-scores[best], kind="stable")[:limit]]
    return Ranking(matrix.ids[rows[best]].tolist(), scores[best].astype(float).round(6).tolist(), without_vector)
