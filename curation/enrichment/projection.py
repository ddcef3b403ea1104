"""Projects a space's vectors onto the 2D map, and finds the points inside a lasso.

t-SNE positions a sample of the vectors, the landmarks. Every other vector goes beside its nearest landmarks.
"""

from collections.abc import Callable

import numpy as np
from threadpoolctl import threadpool_limits

from curation.enrichment.matrix import Matrix, find_matching_keys, load_matrix
from curation.enrichment.models import Layout, Space
from curation.query.columnar.arrays import isin_sorted

POINT = np.dtype([("id", "<i8"), ("checksum", "<i8"), ("position", "<f4", (2,)), ("is_landmark", "?")])
"""`Layout.points` stores these records in ascending order of ids. Positions lie between 0 and 1."""
_MAX_LANDMARKS = 3_000
_NEIGHBOURS = 4
_BATCH_SIZE = 4_096
_MIN_VECTORS_FOR_TSNE = 8
_PCA_COMPONENTS = 50


def find_points(space: Space, query: str) -> np.ndarray | None:
    """Return the points of the matches that have a vector, or None if a job must first bring the map up to date."""
    ids = find_matching_keys(space, query)
    layout = Layout.objects.filter(space=space).first()
    if layout is None or (layout.stamp != space.stamp and not space.is_being_computed):
        return None
    points = np.frombuffer(layout.points, POINT)
    return points[isin_sorted(np.array(points["id"]), ids)]


def get_layout_stamp(space: Space) -> str:
    """Return a text that changes whenever the map does, so that a lasso on an outdated map can be refused."""
    return str(Layout.objects.filter(space=space).values_list("stamp", flat=True).first())


def find_inside_outline(positions: np.ndarray, outline: np.ndarray) -> np.ndarray:
    """Return the indices of the positions inside a polygon. An area that it circles twice is still inside."""
    is_in_bounds = ((positions >= outline.min(axis=0)) & (positions <= outline.max(axis=0))).all(axis=1)
    candidates = np.flatnonzero(is_in_bounds)
    x, y = positions[candidates].T
    winding_numbers = np.zeros(len(candidates), int)
    for (x0, y0), (x1, y1) in zip(outline, np.roll(outline, -1, axis=0), strict=True):
        side = (x1 - x0) * (y - y0) - (y1 - y0) * (x - x0)
        crosses_upwards = (y0 <= y) & (y < y1) & (side > 0)
        crosses_downwards = (y1 <= y) & (y < y0) & (side < 0)
        winding_numbers += crosses_upwards.astype(int) - crosses_downwards
    return candidates[winding_numbers != 0]


def compute_points(space: Space, report_progress: Callable[[int, int], None]) -> np.ndarray:
    """Return a point for each vector. Old points stay where they are, until most vectors are new or have changed."""
    matrix = load_matrix(space)
    points, is_positioned = _reuse_stored_points(space, matrix)
    count = len(points)
    landmarks = np.flatnonzero(points["is_landmark"])
    report_progress(0, count)

    are_most_new = 2 * is_positioned.sum() <= count
    has_few_landmarks = 2 * len(landmarks) <= min(count, _MAX_LANDMARKS)
    if are_most_new or has_few_landmarks:
        landmarks = np.sort(np.random.default_rng(0).permutation(count)[:_MAX_LANDMARKS])
        is_positioned = isin_sorted(np.arange(count), landmarks)
        points["is_landmark"] = is_positioned
        points["position"][landmarks] = _fit_positions(matrix.vectors[landmarks])

    landmark_vectors, landmark_positions = matrix.vectors[landmarks], points["position"][landmarks]
    remaining = np.flatnonzero(~is_positioned)
    for start in range(0, len(remaining), _BATCH_SIZE):
        rows = remaining[start : start + _BATCH_SIZE]
        points["position"][rows] = _interpolate_positions(matrix.vectors[rows], landmark_vectors, landmark_positions)
        report_progress(count - len(remaining) + start, count)
    return points


def _reuse_stored_points(space: Space, matrix: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """Return a point for each row of the matrix, and a mask of those whose stored position is still valid."""
    layout = Layout.objects.filter(space=space).first()
    stored = np.frombuffer(layout.points if layout else b"", POINT)
    if len(stored):
        points = stored[np.searchsorted(stored["id"], matrix.ids).clip(max=len(stored) - 1)]
    else:
        points = np.zeros(len(matrix.ids), POINT)
    is_positioned = (points["id"] == matrix.ids) & (points["checksum"] == matrix.checksums)
    points["id"], points["checksum"] = matrix.ids, matrix.checksums
    points["is_landmark"] &= is_positioned
    return points, is_positioned


def _fit_positions(vectors: np.ndarray) -> np.ndarray:
    """Return positions in the unit square from PCA and t-SNE, or from PCA alone for very few vectors."""
    # scikit-learn takes a second to import, and only this function needs it.
    from sklearn.decomposition import PCA
    from sklearn.manifold import TSNE

    if len(np.unique(vectors, axis=0)) < 2:
        return np.full((len(vectors), 2), 0.5)
    reduced = PCA(min(_PCA_COMPONENTS, *vectors.shape), random_state=0).fit_transform(vectors)
    if len(vectors) >= _MIN_VECTORS_FOR_TSNE:
        # The threads of t-SNE wait for one another by spinning, which is very slow on a busy machine.
        with threadpool_limits(1):
            reduced = TSNE(perplexity=min(30, len(vectors) / 4), max_iter=500, random_state=0).fit_transform(reduced)
    positions = reduced[:, :2]
    low, high = positions.min(axis=0), positions.max(axis=0)
    return 0.5 + (positions - (low + high) / 2) / (high - low).max()


def _interpolate_positions(
    vectors: np.ndarray, landmark_vectors: np.ndarray, landmark_positions: np.ndarray
) -> np.ndarray:
    """Return, for each vector, a weighted mean of the positions of its nearest landmarks."""
    landmark_count = len(landmark_vectors)
    distances = np.maximum(1 - vectors @ landmark_vectors.T, 1e-6)
    neighbours = np.argpartition(distances, min(_NEIGHBOURS, landmark_count) - 1, axis=1)[:, :_NEIGHBOURS]
    positions = landmark_positions[neighbours]
    # A neighbour that lies far from the nearest one on the map counts little, or points would fall between clusters.
    gaps = np.linalg.norm(positions - landmark_positions[distances.argmin(axis=1), None], axis=2)
    weights = np.exp(-gaps * np.sqrt(landmark_count) / 4) / np.take_along_axis(distances, neighbours, axis=1) ** 2
    return (positions * weights[..., None]).sum(axis=1) / weights.sum(axis=1, keepdims=True)
