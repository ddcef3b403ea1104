"""The 2D map and its lasso."""

import numpy as np
import pytest

from curation.enrichment import services
from curation.enrichment.models import Layout
from curation.enrichment.projection import compute_points, find_inside_outline
from tests.enrichment.helpers import add_clusters
from tests.support.callers import signed_in, user
from tests.support.queries import add_records, list_matches


def test_the_map_keeps_clusters_apart_and_old_points_in_place(sec, tmp_path):
    ids, vectors = add_clusters(sec, tmp_path)
    _, before = sec.embedding_map()
    added = sec.add_assets([{"uri": tmp_path / f"new-{n}.jpg"} for n in range(8)], probe=False)
    sec.add_embeddings(added, vectors[:8] + 0.3)
    mapped, positions = sec.embedding_map()
    assert (mapped, positions[:120].tolist()) == ([*ids, *added], before.tolist())
    distances = np.linalg.norm(positions[:, None] - positions, axis=2) + 9 * np.eye(128)
    assert np.array_equal(distances.argmin(axis=1) % 4, np.arange(128) % 4)
    assert sec.embedding_map("n = 5")[1].tolist() == [before[5].tolist()]


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_map_of_very_few_has_finite_positions(sec, tmp_path, count):
    add_clusters(sec, tmp_path, count)
    assert (np.abs(sec.embedding_map()[1] - 0.5) <= 0.5).all()


def test_a_lasso_holds_what_it_goes_around_once_or_twice():
    bent = np.array([[0, 0], [4, 0], [4, 4], [3, 4], [3, 1], [0, 1]], float)
    positions = np.array([[1, 0.5], [3.5, 3], [1, 3], [5, 0.5]])
    assert [
        find_inside_outline(positions, outline).tolist() for outline in (bent, bent[::-1], np.tile(bent, (2, 1)))
    ] == [[0, 1]] * 3


def test_a_lasso_is_saved_only_while_it_holds_what_the_user_saw(project):
    ids = add_records(project, [(n, {}) for n in range(3)])
    services.add_vectors(project, "ours", ids, np.eye(3))
    space = project.spaces.get()
    Layout.objects.create(space=space, stamp=space.stamp, points=compute_points(space, lambda *_: None).tobytes())
    client = signed_in(user(project, is_superuser=True))

    def save(**changes):
        data = {"stamp": space.stamp, "outline": "-9 -9 9 -9 0 9", "count": 3, "name": "all"} | changes
        return client.post("/projects/local/map/save/", data, headers={"HX-Request": "true"})

    assert "now holds 3 assets, not 2" in save(count=2).text
    assert "have changed since this map was drawn" in save(stamp="older").text
    assert not project.sets.exists()
    save()
    assert list_matches(project, 'in_set("all")') == ids
