"""The arithmetic that assigns groups to parts."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from curation.enrichment.components import merge_by_code
from curation.splits.assignment import UNASSIGNED, AssetTable, assign_parts
from curation.splits.hash_keys import compute_hash_keys

asset_strategy = st.tuples(st.integers(0, 25), st.lists(st.integers(0, 3), max_size=3))
ratios_strategy = st.lists(st.integers(1, 9), min_size=2, max_size=4).map(lambda each: [n / sum(each) for n in each])


def assign(assets, ratios, seed=0, previous=(), removed=()):
    """Return the part of each asset, which is given as its drive and its labels."""
    rows = np.arange(len(assets))
    groups = merge_by_code(rows, rows, np.array([drive for drive, _ in assets], int))
    pairs = np.array([(row, label) for row, (_, labels) in enumerate(assets) for label in labels], int).reshape(-1, 2)
    before = np.array([*previous, *[UNASSIGNED] * (len(assets) - len(previous))], int)
    return assign_parts(
        AssetTable(groups, before, ~np.isin(rows, removed), compute_hash_keys(rows, seed), *pairs.T),
        ratios,
        [False] * len(ratios),
    ).tolist()


@pytest.mark.slow
@given(
    st.lists(st.lists(asset_strategy, max_size=25), max_size=4),
    ratios_strategy,
    st.integers(),
    st.lists(st.integers(0, 30)),
)
def test_no_group_lies_on_two_sides_and_none_moves_as_the_set_grows(additions, ratios, seed, removed):
    assets, parts = [], []
    for more in additions:
        assets += more
        previous, parts = parts, assign(assets, ratios, seed, parts, [row for row in removed if row < len(parts)])
        assert parts[: len(previous)] == previous
        assert set(parts) <= set(range(len(ratios)))
        assert len({(drive, part) for (drive, _), part in zip(assets, parts, strict=True)}) == len(dict(assets))


@given(st.lists(asset_strategy, min_size=1, max_size=40), ratios_strategy, st.integers())
def test_every_part_gets_a_group_if_there_are_enough(assets, ratios, seed):
    assert len(set(assign(assets, ratios, seed))) == min(len(ratios), len(dict(assets)))


@given(st.lists(st.integers(1, 60), min_size=1, max_size=5), ratios_strategy, st.integers())
def test_without_groups_each_stratum_is_split_to_within_two_assets(sizes, ratios, seed):
    labels = [label for label, size in enumerate(sizes) for _ in range(size)]
    counts = Counter(zip(labels, assign([(n, [label]) for n, label in enumerate(labels)], ratios, seed), strict=True))
    for label, size in enumerate(sizes):
        assert all(abs(counts[label, part] - size * ratio) <= 2 for part, ratio in enumerate(ratios))
