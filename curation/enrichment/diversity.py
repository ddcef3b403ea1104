"""Picks the most diverse assets: each next one is the farthest from all that have been picked."""

from collections.abc import Iterator

import numpy as np
from django.contrib.auth.models import User

from curation.enrichment.embedding import space_of_job
from curation.enrichment.matrix import matching_rows
from curation.enrichment.models import Space
from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.sets.services import finish_with_set, start_set_job
from scenebox.errors import InvalidInput

MAX_PICKS = 100_000
_CANDIDATES, _ROWS_AT_ONCE = 1_024, 8_192


def start_picking(space: Space, user: User, name: str, query: str, count: int) -> Job:
    if not 1 <= count <= MAX_PICKS:
        raise InvalidInput(f"Pick from 1 to {MAX_PICKS:,} assets.")
    title, params = f"Pick the {count:,} most diverse assets", {"space": space.pk, "count": count}
    return start_set_job(PICK_DIVERSE, space.project, user, name, query, title, params)


@job_step("pick_diverse")
def pick_diverse(lease: Lease) -> None:
    space = space_of_job(lease)
    matrix, rows, without_vector = matching_rows(space, lease.params["query"])
    if not len(rows):
        raise InvalidInput(f"No asset that matches has a vector in “{space}”.")
    if without_vector:
        lease.problem(space.name, f"{without_vector:,} of the matching assets have no vector, and were passed over.")
    picked: list[int] = []
    lease.report(0, count := min(lease.params["count"], len(rows)))
    for more in farthest_first(matrix.vectors, rows, count):
        picked += more
        lease.report(len(picked), count)
    finish_with_set(lease, matrix.ids[picked])


def farthest_first(vectors: np.ndarray, rows: np.ndarray, count: int) -> Iterator[list[int]]:
    """Starts with the most typical. Until the farthest few have come as near as the others, the next pick is among
    them, so one pass over all vectors serves many picks."""
    parts = [slice(start, start + _ROWS_AT_ONCE) for start in range(0, len(rows), _ROWS_AT_ONCE)]

    def likeness_to(others: np.ndarray) -> np.ndarray:
        return np.concatenate([(vectors[rows[part]] @ others.T).max(axis=1) for part in parts])

    centre = np.sum([vectors[rows[part]].sum(axis=0) for part in parts], axis=0)
    picks, likeness = [int(likeness_to(centre[None]).argmax())], np.full(len(rows), -np.inf, np.float32)
    while True:
        yield rows[picks].tolist()
        if not (count := count - len(picks)):
            return
        likeness = np.maximum(likeness, likeness_to(vectors[rows[picks]]))
        likeness[picks] = np.inf
        pool = np.argpartition(likeness, min(_CANDIDATES, len(rows)) - 1)[:_CANDIDATES]
        candidates, in_pool, picks = vectors[rows[pool]], likeness[pool], []
        bound = min(in_pool.max(), 2)  # Above any cosine, and below what marks a pick.
        while len(picks) < count and in_pool[best := int(in_pool.argmin())] <= bound:
            picks.append(int(pool[best]))
            in_pool = np.maximum(in_pool, candidates @ candidates[best])
            in_pool[best] = np.inf


PICK_DIVERSE = JobKind("pick_diverse", phases=(pick_diverse,), result_template="sets/results/new_set.html")
