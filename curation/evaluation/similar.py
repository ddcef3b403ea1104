"""Finds unlabelled assets that look like the members of a slice, as the next ones to label."""

from dataclasses import dataclass

import numpy as np

from curation.enrichment.matrix import load_matrix
from curation.enrichment.models import Space
from curation.enrichment.similarity import find_nearest
from curation.enrichment.spaces import fetch_embedded_ids, find_space
from curation.evaluation.models import Evaluation
from curation.query.columnar.arrays import isin_sorted
from curation.query.language.parser import literal
from curation.sets.lookup import members_query
from curation.sets.members import get_or_create_picked_set
from scenebox.errors import InvalidInput, NotFound
from scenebox.outcomes import in_evaluation

_HOW_TO_EMBED = "Compute them under Explore, Analyse, Search by likeness, or bring your own with add_embeddings."
_VECTORS_PER_BATCH = 10_000


@dataclass(frozen=True)
class Similar:
    """The nearest unlabelled assets, best first, with their cosine similarities to the slice's mean vector."""

    query: str
    ids: list[int]
    scores: list[float]
    without_vector: int
    """This many unlabelled assets have no vector, and so could not be ranked."""


def find_similar_unlabelled(
    evaluation: Evaluation, ids: np.ndarray, limit: int = 200, embeddings: str | None = None
) -> Similar:
    """Rank the assets that the evaluation's source of labels has not looked at, by likeness to these assets."""
    if not len(ids):
        raise InvalidInput("The slice has no assets, so nothing can be like it.")
    ids = np.unique(ids)
    space = find_space(evaluation.project, embeddings) if embeddings else _choose_space(evaluation, ids)
    unlabelled = f"not labelled({literal(evaluation.ground_truth)}) and not {in_evaluation(evaluation.name)}"
    ranking = find_nearest(space, unlabelled, _compute_mean_vector(space, ids), limit)
    if not ranking.ids and ranking.without_vector:
        raise NotFound(f"None of the unlabelled assets has a vector in the embeddings “{space}”. {_HOW_TO_EMBED}")
    if not ranking.ids:
        raise NotFound(f"{evaluation.ground_truth} has looked at every asset. Index further data, and embed it.")
    picked = get_or_create_picked_set(evaluation.project, np.array(ranking.ids))
    return Similar(members_query(picked), ranking.ids, ranking.scores, ranking.without_vector)


def _choose_space(evaluation: Evaluation, ids: np.ndarray) -> Space:
    """Return the embeddings that cover most of the slice or, of several that do, the largest."""
    spaces = list(evaluation.project.spaces.filter(unit="asset", count__gt=0).order_by("-count", "name"))
    if not spaces:
        raise NotFound(f"Finding similar assets needs embeddings, and the project has none yet. {_HOW_TO_EMBED}")
    if len(spaces) == 1:
        return spaces[0]
    return max(spaces, key=lambda space: int(np.count_nonzero(isin_sorted(ids, fetch_embedded_ids(space)))))


def _compute_mean_vector(space: Space, ids: np.ndarray) -> np.ndarray:
    matrix = load_matrix(space, may_lag=True)
    rows = np.flatnonzero(isin_sorted(matrix.ids, ids))
    if not len(rows):
        raise NotFound(f"None of the slice's assets has a vector in the embeddings “{space}”. {_HOW_TO_EMBED}")
    batches = np.array_split(rows, len(rows) // _VECTORS_PER_BATCH + 1)
    total = np.sum([matrix.vectors[batch].sum(axis=0, dtype=np.float64) for batch in batches], axis=0)
    return (total / (np.linalg.norm(total) or 1)).astype(np.float32)
