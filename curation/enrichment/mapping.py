"""Lays a space out in the plane. t-SNE places a sample, and every other vector goes beside its nearest in it."""

import numpy as np
from django.contrib.auth.models import User
from threadpoolctl import threadpool_limits

from curation.enrichment.embedding import space_of_job
from curation.enrichment.matrix import Matrix, matrix_of
from curation.enrichment.models import Layout, Space
from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.jobs.services import start_job
from curation.query.columnar.arrays import isin_sorted
from curation.query.services import matching_ids

POINT = np.dtype([("id", "<i8"), ("checksum", "<i8"), ("place", "<f4", (2,)), ("is_landmark", "?")])
_MOST_LANDMARKS, _NEIGHBOURS, _ROWS_AT_ONCE = 3_000, 4, 4_096
_FEWEST_FOR_TSNE, _PRINCIPAL_AXES = 8, 50


def points_or_job(space: Space, user: User | None, query: str) -> np.ndarray | Job:
    """Of the matches that have a vector. Places lie between 0 and 1."""
    ids = matching_ids(space.project, query)
    layout = Layout.objects.filter(space=space).first()
    if layout and (layout.stamp == space.stamp or space.is_being_computed):
        points = np.frombuffer(layout.points, POINT)
        return points[isin_sorted(np.array(points["id"]), ids)]
    return start_job(MAP, space.project, user, f"Map the embeddings “{space}”", {"space": space.pk}, f"map:{space.pk}")


def layout_stamp(space: Space) -> str:
    return str(Layout.objects.filter(space=space).values_list("stamp", flat=True).first())


def inside(places: np.ndarray, outline: np.ndarray) -> np.ndarray:
    """Where an outline crosses itself, what it goes around twice is still inside."""
    near = np.flatnonzero(((places >= outline.min(axis=0)) & (places <= outline.max(axis=0))).all(axis=1))
    (x, y), turns = places[near].T, np.zeros(len(near), int)
    for (x0, y0), (x1, y1) in zip(outline, np.roll(outline, -1, axis=0), strict=True):
        side = (x1 - x0) * (y - y0) - (y1 - y0) * (x - x0)
        turns += ((y0 <= y) & (y < y1) & (side > 0)).astype(int) - ((y1 <= y) & (y < y0) & (side < 0))
    return near[turns != 0]


@job_step("lay_out")
def lay_out(lease: Lease) -> None:
    """Points stay where they are, until most of them are new or have changed since t-SNE ran."""
    space = space_of_job(lease)
    matrix = matrix_of(space)
    points, is_placed = _carried_over(space, matrix)
    landmarks = np.flatnonzero(points["is_landmark"])
    lease.report(0, len(points))
    if 2 * is_placed.sum() <= len(points) or 2 * len(landmarks) <= min(len(points), _MOST_LANDMARKS):
        landmarks = np.sort(np.random.default_rng(0).permutation(len(points))[:_MOST_LANDMARKS])
        points["is_landmark"] = is_placed = isin_sorted(np.arange(len(points)), landmarks)
        points["place"][landmarks] = _fitted(matrix.vectors[landmarks])
    others, known = np.flatnonzero(~is_placed), matrix.vectors[landmarks]
    for start in range(0, len(others), _ROWS_AT_ONCE):
        rows = others[start : start + _ROWS_AT_ONCE]
        points["place"][rows] = _beside(matrix.vectors[rows], known, points["place"][landmarks])
        lease.report(len(points) - len(others) + start, len(points))
    with lease.finishing():
        Layout.objects.update_or_create(space=space, defaults={"stamp": space.stamp, "points": points.tobytes()})


def _carried_over(space: Space, matrix: Matrix) -> tuple[np.ndarray, np.ndarray]:
    points, layout = np.zeros(len(matrix.ids), POINT), Layout.objects.filter(space=space).first()
    if layout and len(old := np.frombuffer(layout.points, POINT)):
        points = old[np.searchsorted(old["id"], matrix.ids).clip(max=len(old) - 1)]
    is_placed = (points["id"] == matrix.ids) & (points["checksum"] == matrix.checksums)
    points["id"], points["checksum"] = matrix.ids, matrix.checksums
    points["is_landmark"] &= is_placed
    return points, is_placed


def _fitted(vectors: np.ndarray) -> np.ndarray:
    from sklearn.decomposition import PCA  # It takes a second to load, and only this job needs it.
    from sklearn.manifold import TSNE

    if len(np.unique(vectors, axis=0)) < 2:
        return np.full((len(vectors), 2), 0.5)
    places = PCA(min(_PRINCIPAL_AXES, *vectors.shape), random_state=0).fit_transform(vectors)
    if len(vectors) >= _FEWEST_FOR_TSNE:
        with threadpool_limits(1):  # Its threads wait for one another by spinning, which crawls beside other work.
            places = TSNE(perplexity=min(30, len(vectors) / 4), max_iter=500, random_state=0).fit_transform(places)
    low, high = places[:, :2].min(axis=0), places[:, :2].max(axis=0)
    return 0.5 + (places[:, :2] - (low + high) / 2) / (high - low).max()


def _beside(vectors: np.ndarray, known: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Neighbours that lie far from the nearest one count little, or points would fall between the clusters."""
    distances = np.maximum(1 - vectors @ known.T, 1e-6)
    near = np.argpartition(distances, min(_NEIGHBOURS, len(known)) - 1, axis=1)[:, :_NEIGHBOURS]
    apart = np.linalg.norm(places[near] - places[distances.argmin(axis=1), None], axis=2)
    weights = np.exp(-apart * np.sqrt(len(known)) / 4) / np.take_along_axis(distances, near, axis=1) ** 2
    return (places[near] * weights[..., None]).sum(axis=1) / weights.sum(axis=1, keepdims=True)


MAP = JobKind("map_embeddings", phases=(lay_out,))
