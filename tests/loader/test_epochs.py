"""The real loader counts epochs, divides them among ranks, and resumes in the middle of one."""

import itertools
import json

import pytest

from scenebox import InvalidInput, SceneBoxWarning
from tests.support.images import write_images
from tests.support.store import numbered_samples, numbers_in


def saved_state(loader):
    """Return the loader's state after a trip through JSON."""
    return json.loads(json.dumps(loader.state_dict()))


@pytest.mark.slow
@pytest.mark.parametrize(("samples", "ranks", "workers"), [(8, 4, 0), (8, 4, 2), (2, 1, 8), (10, 2, 4), (2, 5, 1)])
def test_tiny_sets_are_shared_exactly_among_many_ranks_and_workers(store, samples, ranks, workers):
    streamable_set = store.pack(numbered_samples(samples))
    options = {"shuffle": True, "num_workers": workers, "world_size": ranks, "asset_transform": id}
    exact = [numbers_in(streamable_set.pytorch_dataloader(rank=r, uneven="exact", **options)) for r in range(ranks)]
    assert sorted(itertools.chain(*exact)) == list(range(samples))
    for rank in range(ranks):
        loader = streamable_set.pytorch_dataloader(rank=rank, **options)
        assert len(list(loader)) == len(loader) == -(-samples // ranks)
        assert loader.stats.padded == -samples % ranks


def test_each_iteration_is_a_new_epoch_whatever_the_workers_and_batch_size(store):
    streamable_set = store.pack(numbered_samples(60))
    loader = streamable_set.pytorch_dataloader(7, shuffle=True)
    iter(loader)  # This takes no batch, so it does not count as an epoch.
    epochs = [numbers_in(loader) for _ in range(3)]
    assert len({tuple(order) for order in epochs}) == 3

    other = streamable_set.pytorch_dataloader(4, True, 2, persistent_workers=True, asset_transform=id)
    assert numbers_in([next(iter(other))]) == epochs[0][:4]
    assert numbers_in(other) == epochs[1]
    late = iter(other)
    other.sampler.set_epoch(0)
    assert numbers_in(late) == epochs[0]


def test_rank_and_world_size_come_from_the_environment_when_iterating(store, monkeypatch):
    loader = store.pack(numbered_samples(10)).pytorch_dataloader(2, drop_last=True)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert (len(loader), numbers_in(loader), loader.stats.dropped) == (2, [5, 6, 7, 8], 2)


@pytest.mark.slow
def test_a_state_saved_after_any_batch_resumes_exactly(store):
    streamable_set = store.pack(numbered_samples(50), per_shard=10)
    loader = streamable_set.pytorch_dataloader(4, shuffle=True, seed=3)
    stream = []
    states = [(0, saved_state(loader))]
    for _ in range(3):
        for batch in loader:
            stream += numbers_in([batch])
            states.append((len(stream), saved_state(loader)))
    for consumed, state in states[:28]:
        resumed = streamable_set.pytorch_dataloader(4, shuffle=True, num_workers=consumed % 3)
        resumed.load_state_dict(state)
        assert saved_state(resumed) == state
        resumed.set_epoch(state["epoch"])
        end_of_epoch = 50 * (state["epoch"] + 1)
        assert numbers_in(resumed) == stream[consumed:end_of_epoch]
        if end_of_epoch < 150:
            assert numbers_in(resumed) == stream[end_of_epoch : end_of_epoch + 50]


def test_a_state_saved_after_the_loop_starts_the_next_epoch(store):
    streamable_set = store.pack(numbered_samples(20))
    first, second = (streamable_set.pytorch_dataloader(4, shuffle=True) for _ in range(2))
    list(first)
    second.load_state_dict(saved_state(first))
    assert numbers_in(second) == numbers_in(first)


@pytest.mark.parametrize("peeked_batches", [1, 2])
def test_a_peek_inside_the_loop_leaves_the_loops_state_and_stats(store, peeked_batches):
    streamable_set = store.pack(numbered_samples(20))
    loader, undisturbed = (streamable_set.pytorch_dataloader(4, shuffle=True) for _ in range(2))
    for step, _ in enumerate(zip(loader, undisturbed, strict=True), 1):
        if peeked_batches <= step < 5:
            list(itertools.islice(loader, peeked_batches))
        assert saved_state(loader) == saved_state(undisturbed)
    assert loader.stats.samples == 20


def test_an_iterator_that_was_kept_from_an_earlier_peek_does_not_count(store):
    loader = store.pack(numbered_samples(20)).pytorch_dataloader(4)
    next(kept := iter(loader))
    assert [saved_state(loader)["remaining"] for _ in loader] == [[[4, 20]], [[8, 20]], [[12, 20]], [[16, 20]], []]
    assert (saved_state(loader)["epoch"], saved_state(loader)["remaining"]) == (2, None)
    del kept


def test_a_state_says_which_of_two_open_passes_it_is_for(store):
    loader = store.pack(numbered_samples(20)).pytorch_dataloader(4)
    outer, inner = iter(loader), iter(loader)
    next(outer), next(outer), next(inner)
    with pytest.warns(SceneBoxWarning, match="the state is that of epoch 0"):
        assert saved_state(loader)["remaining"] == [[8, 20]]
    list(inner)
    with pytest.warns(SceneBoxWarning, match="pass over epoch 0 was still open, and the state is that of epoch 2"):
        saved_state(loader)


@pytest.mark.slow
def test_ranks_fetch_their_share_and_a_resumed_epoch_skips_what_was_consumed(store):
    streamable_set = store.pack(numbered_samples(2_400, padding=100_000), block_bytes=768_000)
    size = sum(map(len, store.files.values()))
    options = {"batch_size": 20, "shuffle": True, "decode": "bytes"}
    for rank in range(7):
        store.served.clear()
        list(streamable_set.pytorch_dataloader(rank=rank, world_size=7, **options))
        assert store.bytes_served <= 1.2 * size / 7

    loader = streamable_set.pytorch_dataloader(**options)
    consumed = numbers_in(itertools.islice(loader, 96))
    store.served.clear()
    resumed = streamable_set.pytorch_dataloader(**options)
    resumed.load_state_dict(saved_state(loader))
    assert sorted(consumed + numbers_in(resumed)) == list(range(2_400))
    assert store.bytes_served <= 0.3 * size


def test_nothing_discards_a_loaded_state_in_silence(store):
    batches = store.pack(numbered_samples(6)).batches(2)
    batches.set_epoch(3)
    next(batches)
    state = saved_state(batches)
    next(batches)
    batches.load_state_dict(state)
    assert numbers_in(batches) == [2, 3, 4, 5]
    batches.load_state_dict(state)
    with pytest.warns(SceneBoxWarning, match="discards the state"):
        batches.set_epoch(0)


def test_a_state_of_something_else_is_refused(store):
    loader = store.pack(numbered_samples(5)).pytorch_dataloader()
    state = saved_state(store.pack(numbered_samples(5), version="s@v2").pytorch_dataloader())
    with pytest.raises(InvalidInput, match=r"belongs to the version s@v2.*streams s@v1"):
        loader.load_state_dict(state)
    own = saved_state(loader) | {"order_world_size": 1}
    for damaged in (
        {},
        None,
        own | {"format": 3},
        own | {"remaining": [[0, 3], [2, 5]]},
        own | {"remaining": [[0, 6]]},
    ):
        with pytest.raises(InvalidInput, match="loader state"):
            loader.load_state_dict(damaged)


@pytest.mark.slow
def test_class_sorted_data_comes_out_mixed(sec, tmp_path):
    sec.add_source(tmp_path)
    files = enumerate(write_images(tmp_path, 2_000, (8, 8)))
    sec.add_assets([{"uri": path, "metadata": {"n": n // 20}} for n, path in files])
    for shuffle in (True, False):
        loader = sec.get_streamable_set(query="").pytorch_dataloader(32, shuffle, drop_last=True)
        classes_per_batch = [len(set(numbers_in([batch]))) for batch in loader]
        assert sum(classes_per_batch) / len(classes_per_batch) > 26.5  # A perfect shuffle gives 27.7.
