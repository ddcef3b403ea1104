"""Samplers draw in the promised proportions, use a cycle up before they repeat it, and never change."""

from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from scenebox.loader.order import ShuffleConfig
from scenebox.loader.sampling import Cycle, DrawOrder, Grouped, Interleave, Schedule, WeightedDraws

weight_lists = st.lists(st.sampled_from([0, 1, 1, 0.3, 7, 1e-9, 1e300]), min_size=1, max_size=12).filter(any)
configs = st.builds(ShuffleConfig, st.booleans(), st.integers(-5, 5), st.none() | st.integers(1, 50))
BLOCK_STARTS = np.arange(0, 1_000, 4)


def list_epoch(sampler, size, config, epoch=0, window_size=16):
    order = DrawOrder(sampler, "x", size, window_size, config, epoch, world_size=1)
    return [item for window in order.windows([(0, size)]) for item in window.items.tolist()]


def interleave(sizes, weights):
    """Return a sampler over cycles of these sizes, in which item `100 * n + i` belongs to cycle `n`."""
    cycles = [Cycle(n, "key", range(100 * n, 100 * n + size), BLOCK_STARTS) for n, size in enumerate(sizes)]
    return Interleave("key", cycles, weights)


@given(weight_lists, st.integers(0, 200) | st.integers(0, 10**12))
def test_a_schedule_gives_each_turn_to_one_choice_and_each_choice_its_share(weights, total):
    schedule = Schedule(np.array(weights, float), ("key",))
    counts, following = schedule.count_turns(total), schedule.count_turns(total + 1)
    assert counts.sum() == total and sorted(following - counts) == [0] * (len(weights) - 1) + [1]
    shares = np.array(weights) / sum(weights)
    assert (np.abs(counts - total * shares) < 1 + len(weights) * shares).all()
    assert not counts[shares == 0].any()


@given(st.lists(st.tuples(st.integers(1, 30), st.integers(1, 5)), min_size=1, max_size=5), st.integers(1, 90), configs)
def test_no_item_repeats_until_its_cycle_is_used_up_even_across_epochs(cycles, epoch_size, config):
    sizes, weights = zip(*cycles, strict=True)
    drawn = [item for epoch in range(3) for item in list_epoch(interleave(sizes, weights), epoch_size, config, epoch)]
    for number, size in enumerate(sizes):
        own = [item % 100 for item in drawn if item // 100 == number]
        for one_pass in (own[start : start + size] for start in range(0, len(own), size)):
            assert len(set(one_pass)) == len(one_pass) and max(one_pass) < size


@given(st.lists(st.integers(1, 30), min_size=1, max_size=5), configs, st.integers(0, 3))
def test_weights_that_follow_the_sizes_give_each_item_once_in_every_epoch(sizes, config, epoch):
    expected = [100 * number + index for number, size in enumerate(sizes) for index in range(size)]
    assert sorted(list_epoch(interleave(sizes, sizes), sum(sizes), config, epoch)) == expected


@given(st.lists(st.integers(0, 6), min_size=1, max_size=10).filter(any), configs, st.integers(0, 3))
def test_whole_weights_are_the_numbers_of_draws(weights, config, epoch):
    sampler = WeightedDraws(0, "key", 0, np.array(weights, float), BLOCK_STARTS)
    drawn = Counter(list_epoch(sampler, len(weights) * sum(weights), config, epoch))
    assert drawn == {item: len(weights) * weight for item, weight in enumerate(weights) if weight}


@given(st.lists(st.integers(1, 30), min_size=1, max_size=5), st.integers(1, 90), st.integers(1, 40), configs)
def test_grouping_keeps_each_epochs_draws_and_puts_a_cycles_together(sizes, epoch_size, length, config):
    plain = interleave(sizes, sizes)
    grouped = Grouped(plain, "key", epoch_size, length)
    assert sorted(list_epoch(grouped, epoch_size, config, 2)) == sorted(list_epoch(plain, epoch_size, config, 2))
    draws = grouped.draw(0, 2 * epoch_size, config)
    assert np.count_nonzero(np.diff(draws.cycles[: min(length, epoch_size)])) < len(sizes)
    start = epoch_size // 2
    assert np.array_equal(grouped.draw(start, start + epoch_size, config).items, draws.items[start:][:epoch_size])


def test_a_window_needs_few_blocks_and_each_epoch_has_other_neighbours():
    sampler, config = Cycle(0, "key", range(1_000), BLOCK_STARTS), ShuffleConfig(True)
    epochs = [list_epoch(sampler, 1_000, config, epoch, window_size=40) for epoch in range(2)]
    windows = [{item // 4 for item in items[35:75]} for items in epochs]
    assert max(map(len, windows)) <= 11 and len(windows[0] & windows[1]) < 5


def test_any_two_of_many_equal_choices_can_meet_in_a_window():
    drawn = np.array(list_epoch(interleave([1] * 9, [1] * 9), 900, ShuffleConfig(True, shuffle_buffer=3))) // 100
    assert (np.sort(drawn.reshape(-1, 9)) == np.arange(9)).all()
    assert len({frozenset(window[:2]) for window in drawn.reshape(-1, 3).tolist()}) == 9 * 8 // 2


def test_the_draws_are_the_same_in_every_release():
    weighted = WeightedDraws(2, "key", 200, np.arange(50.0), BLOCK_STARTS)
    sampler = Interleave("outer", [interleave([30, 7], [1, 1]), weighted], [0.7, 0.3])
    assert list_epoch(sampler, 100, ShuffleConfig(True, seed=1), epoch=2)[:10] == [
        6,
        217,
        218,
        7,
        105,
        104,
        101,
        240,
        16,
        106,
    ]
