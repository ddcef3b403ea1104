"""Picking the most diverse assets."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from curation.enrichment import diversity
from scenebox import Conflict
from tests.enrichment.helpers import add_clusters, normalize


def test_the_most_diverse_cover_every_cluster_of_the_filter(sec, tmp_path):
    add_clusters(sec, tmp_path, clusters=8)
    picked = sec.pick_diverse("budget", 7, query="cluster != 3")
    assert sorted(each["metadata"]["cluster"] for each in sec.search(f'in_set("{picked}")')) == [0, 1, 2, 4, 5, 6, 7]
    assert len(sec.assets_in_set(sec.pick_diverse("all", 500))) == 120
    with pytest.raises(Conflict, match="is taken"):
        sec.pick_diverse("budget", 1)


@settings(max_examples=30)
@given(st.integers(0, 99), st.integers(1, 60), st.booleans())
def test_picking_in_batches_equals_picking_one_at_a_time(seed, count, with_copies):
    vectors = normalize(np.random.default_rng(seed).normal(size=(60, 5))).astype(np.float32)
    if with_copies:
        vectors[30:] = vectors[:30]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(diversity, "_CANDIDATES", 7)
        picks = [row for batch in diversity.pick_farthest_first(vectors, np.arange(60), count) for row in batch]
    assert len(set(picks)) == len(picks) == count
    for step in range(1, count):
        similarities = (vectors @ vectors[picks[:step]].T).max(axis=1)
        assert similarities[picks[step]] <= similarities.min() + 1e-5
