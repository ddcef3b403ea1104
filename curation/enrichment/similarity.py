"""Finds the nearest vectors among the matches of a query. Every match is compared, so the answer is exact."""

from dataclasses import dataclass

import numpy as np

from curation.assets.services import find_asset
from curation.enrichment.matrix import find_matching_rows
from curation.enrichment.models import Space
from curation.formats.values import storable_text
from curation.query.services import find_listed_objects
from scenebox.errors import InvalidInput, NotFound

MAX_RESULTS = 10_000
MAX_TEXT_CHARACTERS = 500
_BATCH_SIZE = 2_000
_GATHER_COST = 4
"""Scoring a row that must first be copied out of the matrix costs about this many times as much."""


@dataclass(frozen=True)
class Ranking:
    """Lists the keys of the nearest assets or objects, best first, with their cosine similarities."""

    ids: list[int]
    scores: list[float]
    without_vector: int
    """This many matches have no vector, and so could not be ranked."""


def get_asset_vector(space: Space, asset_id: str) -> np.ndarray:
    vector = space.vectors.filter(asset=find_asset(space.project, asset_id)).first()
    if vector is None:
        raise NotFound(f"The asset {asset_id} has no vector in “{space}”.")
    return np.frombuffer(vector.numbers, "<f4")


def get_example(space: Space, example_id: str) -> tuple[int, np.ndarray]:
    """Return the key and the vector of an asset, or of an object that is named as `ASSET:ANNOTATION`."""
    if space.unit == "asset":
        vector = get_asset_vector(space, example_id)
        return int(example_id), vector
    [key] = find_listed_objects(space.project, [example_id]).keys.tolist()
    numbers = space.object_vectors.filter(key=key).values_list("numbers", flat=True).first()
    if numbers is None:
        raise NotFound(f"This object has no vector in “{space}”. If it is new or has moved, compute again.")
    return key, np.frombuffer(numbers, "<f4")


def get_text_vector(space: Space, text: str) -> np.ndarray | None:
    """Return the vector of a search text, or None if `services.start_text_embedding` must compute it first."""
    phrase = space.phrases.filter(text=normalize_search_text(space, text)).first()
    return np.frombuffer(phrase.numbers, "<f4") if phrase else None


def normalize_search_text(space: Space, text: str) -> str:
    """Return the text with single spaces, or raise `InvalidInput` if the space cannot be searched for it."""
    text = " ".join(text.split())
    if not space.takes_text:
        raise InvalidInput(f"The embeddings “{space}” do not come from a model that reads text, as SigLIP does.")
    if not text or len(text) > MAX_TEXT_CHARACTERS or storable_text(text) != text:
        raise InvalidInput(f"Search for a text of 1 to {MAX_TEXT_CHARACTERS} characters.")
    return text


def find_nearest(space: Space, query: str, vector: np.ndarray, limit: int, excluded_id: int | None = None) -> Ranking:
    """Return the `limit` matches that are nearest to a unit vector. Equal scores go by their keys."""
    matrix, rows, without_vector = find_matching_rows(space, query, may_lag=True)
    if excluded_id is not None:
        rows = rows[matrix.ids[rows] != excluded_id]
    scores = _compute_scores(matrix.vectors, rows, vector)
    best = np.arange(len(rows))
    if len(rows) > limit:
        lowest_score = np.partition(scores, -limit)[-limit]
        best = np.flatnonzero(scores >= lowest_score)
    best = best[np.argsort(-scores[best], kind="stable")[:limit]]
    return Ranking(matrix.ids[rows[best]].tolist(), scores[best].astype(float).round(6).tolist(), without_vector)


def _compute_scores(vectors: np.ndarray, rows: np.ndarray, vector: np.ndarray) -> np.ndarray:
    if len(rows) * _GATHER_COST > len(vectors):
        return (vectors @ vector)[rows]
    scores = [vectors[rows[start : start + _BATCH_SIZE]] @ vector for start in range(0, len(rows), _BATCH_SIZE)]
    return np.concatenate(scores) if scores else np.zeros(0, np.float32)
