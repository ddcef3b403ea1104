"""The order's arithmetic loses and repeats no sample, whatever the shape of the set and of the cluster."""

import itertools
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from scenebox.loader.order import WINDOW_BYTES, EpochOrder, RankPartition, ShuffleConfig
from scenebox.loader.sampling import Cycle, DrawOrder, Interleave, WeightedDraws
from scenebox.loader.sources import MixedSource
from tests.support.columns import make_clip_source
from tests.support.frames import list_places, make_frame_source

kinds = st.sampled_from(
    ["plain", "plain", "balanced", "weighted", "mixed", "frames", "windows", "clips", "mixed clips"]
)
block_lists = st.lists(st.integers(1, 12), max_size=40)
sample_sizes = st.sampled_from([1_000, 300_000, 5_000_000])
shuffle_configs = st.builds(ShuffleConfig, st.booleans(), st.integers(-5, 5), st.none() | st.integers(1, 100))
world_sizes = st.integers(1, 9)
batch_sizes = st.integers(1, 7)


def make_order(blocks, sample_size=10_000, config=ShuffleConfig(True), epoch=0, world_size=1, snapshot="x"):  # noqa: B008
    blocks = np.array(blocks, np.uint32)
    return EpochOrder(blocks, blocks.astype(np.uint64) * sample_size, snapshot, config, epoch, world_size)


def make_draw_order(kind, blocks, sample_size, config, world_size):
    """Return the order of a balanced, weighted or mixed stream that has as many draws as these blocks have samples."""
    items, starts = np.arange(40), np.arange(0, 40, 6)
    balanced = Interleave(
        "b", [Cycle(n, "b", group, starts) for n, group in enumerate(np.split(items, [1, 9]))], [1] * 3
    )
    weighted = WeightedDraws(3, "w", 0, items % 5 * 1.5, starts)
    mixed = Interleave("m", [balanced, weighted, Cycle(4, "c", range(40), starts)], [0.2, 0.1, 0.7])
    sampler = {"balanced": balanced, "weighted": weighted, "mixed": mixed}[kind]
    return DrawOrder(sampler, "x", sum(blocks), WINDOW_BYTES // sample_size, config, 3, world_size)


def make_frame_order(blocks, sample_size, config, world_size, window):
    """Return the order of frames of two sensors, in which each block is a sequence that gives so many samples."""
    places = list_places({number: range(1 - len(window), count) for number, count in enumerate(blocks)}, "xy")
    source = make_frame_source(places, "xy", window, file_bytes=sample_size)
    sequences_and_steps = np.array([place[:2] for place in places])

    def windows(positions):
        for each in source.windows(config, 0, world_size, positions):
            yield sequences_and_steps[each.rows.reshape(-1, 2 * len(window))[:, -1]].T

    return SimpleNamespace(windows=windows)


def make_clip_order(blocks, sample_size, config, world_size, is_mixed):
    """Return the order of clips, in which each block is a video that gives so many, and follows one that gives none."""
    lengths = [length for count in blocks for length in (3, 4 + 3 * (count - 1) + count % 3)]
    cuts = [0, len(blocks) // 3 * 2, len(lengths)] if is_mixed and blocks else [0, len(lengths)]
    inputs = [make_clip_source(lengths[start:stop], 4, 3, sample_size) for start, stop in itertools.pairwise(cuts)]
    source = MixedSource(inputs, None, None) if len(inputs) > 1 else inputs[0]
    first_clips = np.cumsum([0, *blocks])

    def windows(positions):
        for each in source.windows(config, 0, world_size, positions):
            first_videos = np.take(cuts, each.versions) // 2
            videos = first_videos + each.rows // 2
            yield videos, first_clips[first_videos] + each.annotations - first_clips[videos]

    return SimpleNamespace(windows=windows)


def make_any_order(kind, blocks, sample_size, config, world_size):
    """Return an order, and all that its epoch must yield in ascending order."""
    samples = [(block, number) for block, count in enumerate(blocks) for number in range(count)]
    if kind in ("frames", "windows"):
        window = [0] if kind == "frames" else [-2, -1, 0]
        return make_frame_order(blocks, sample_size, config, world_size, window), samples
    if kind in ("clips", "mixed clips"):
        return make_clip_order(blocks, sample_size, config, world_size, kind != "clips"), samples
    if kind == "plain":
        return make_order(blocks, sample_size, config, world_size=world_size), samples
    # The draws of an epoch are the same whatever the windows and the ranks.
    in_one_window = make_draw_order(kind, blocks, 1, replace(config, shuffle_buffer=None), 1)
    samples = sorted(samples_at(in_one_window, [(0, sum(blocks))]))
    assert len(set(samples)) == sum(blocks)
    return make_draw_order(kind, blocks, sample_size, config, world_size), samples


def samples_at(order, positions):
    """Return the samples at these positions: each as its block and its index there, or as its item and its draw."""
    samples = []
    for first, second in order.windows(positions):
        samples += zip(first.tolist(), second.tolist(), strict=True)
    return samples


def partition_all(blocks, world_size, batch_size=1, **policy):
    return RankPartition(sum(blocks), [(0, sum(blocks))], world_size, batch_size, **policy)


@given(
    kinds,
    block_lists,
    sample_sizes,
    shuffle_configs,
    world_sizes,
    batch_sizes,
    st.sampled_from(["pad", "exact", "drop"]),
)
def test_ranks_share_every_sample(kind, blocks, sample_size, config, world_size, batch_size, policy):
    order, all_samples = make_any_order(kind, blocks, sample_size, config, world_size)
    partition = partition_all(blocks, world_size, batch_size, drop_last=policy == "drop", pad=policy != "exact")
    shares = [samples_at(order, partition.positions(rank)) for rank in range(world_size)]
    seen = Counter(sample for share in shares for sample in share)

    assert [partition.steps(rank) for rank in range(world_size)] == [-(-len(share) // batch_size) for share in shares]
    assert seen.total() - sum(blocks) == partition.surplus
    assert policy == "exact" or len(set(map(len, shares))) == 1
    if policy == "drop":
        assert set(seen.values()) <= {1} and len(shares[0]) % batch_size == 0
        assert -partition.surplus < world_size * batch_size
    else:
        assert sorted(seen) == all_samples
        assert 0 <= partition.surplus < (world_size if policy == "pad" else 1)
    pads_with_other_ranks_samples = policy == "pad" and sum(blocks) < world_size
    if not pads_with_other_ranks_samples:
        assert all(set(one).isdisjoint(other) for one, other in itertools.combinations(shares, 2))


@given(kinds, block_lists, sample_sizes, shuffle_configs, world_sizes, batch_sizes, st.booleans(), st.booleans())
def test_resuming_after_any_step_gives_the_same_rest(
    kind, blocks, sample_size, config, world_size, batch_size, drop, pad
):
    order, _ = make_any_order(kind, blocks, sample_size, config, world_size)
    partition = partition_all(blocks, world_size, batch_size, drop_last=drop, pad=pad)
    for rank in {0, world_size - 1}:
        whole = samples_at(order, partition.positions(rank))
        for steps in range(0, partition.steps(0) + 1, 1 + partition.steps(0) // 8):
            rest = RankPartition(partition.samples, partition.remaining_after(steps), world_size, batch_size, drop, pad)
            assert samples_at(order, rest.positions(rank)) == whole[steps * batch_size :]


@given(
    kinds,
    block_lists,
    sample_sizes,
    shuffle_configs,
    st.lists(st.tuples(world_sizes, batch_sizes, st.integers(0, 9)), min_size=1),
)
def test_an_epoch_that_moves_between_clusters_is_still_exact(kind, blocks, sample_size, config, legs):
    order, all_samples = make_any_order(kind, blocks, sample_size, config, legs[0][0])
    remaining, seen = [(0, sum(blocks))], []
    for world_size, batch_size, steps in legs:
        partition = RankPartition(sum(blocks), remaining, world_size, batch_size, pad=False)
        for rank in range(world_size):
            seen += samples_at(order, partition.positions(rank))[: steps * batch_size]
        remaining = partition.remaining_after(steps)
    assert sorted(seen + samples_at(order, remaining)) == all_samples
    assert len(remaining) <= sum(world_size for world_size, _, _ in legs)


def test_the_order_follows_version_seed_and_epoch_and_is_the_same_in_every_release():
    def first(**changes):
        return samples_at(make_order([80] * 200, **changes), [(0, 4)])

    assert first() == [(90, 5), (160, 43), (16, 23), (16, 22)]
    others = [first(epoch=1), first(snapshot="y"), first(config=ShuffleConfig(True, seed=1))]
    assert len({tuple(samples) for samples in [first(), *others]}) == 4
    assert first(config=ShuffleConfig(False), epoch=3) == [(0, 0), (0, 1), (0, 2), (0, 3)]


def test_a_rank_needs_little_more_than_its_share_of_blocks_and_others_each_epoch():
    blocks = [80] * 128
    earlier = set()
    for epoch in range(3):
        order = make_order(blocks, epoch=epoch, world_size=7)
        partition = partition_all(blocks, 7)
        needed = [
            [block for window in order.windows(partition.positions(rank)) for block in set(window.blocks)]
            for rank in range(7)
        ]
        assert max(map(len, needed)) <= 1.2 * 128 / 7
        assert len(set(needed[0]) - earlier) > 10
        earlier |= set(needed[0])


def test_a_small_set_mixes_fully():
    batch = samples_at(make_order([16] * 64), [(0, 64)])
    assert len({block for block, _ in batch}) > 32
    rank_0 = {frozenset(samples_at(make_order([10], epoch=epoch, world_size=2), [(0, 5)])) for epoch in range(3)}
    assert len(rank_0) == 3
