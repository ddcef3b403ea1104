"""The loader works in real trainer processes: torchrun with gloo, Lightning, Accelerate and TensorFlow."""

import io
import itertools

import numpy as np
import pytest
from PIL import Image

from tests.support import needs
from tests.support.images import encoded, pillow_pixels
from tests.support.scenes import scenes
from tests.support.store import numbered_samples


def seen_in(results):
    return [number for result in results for batch in result["batches"] for number in batch]


def test_ranks_that_all_reduce_take_equal_steps_and_resume_on_another_world_size(store, run_script):
    sets = [
        store.pack(numbered_samples(25), per_shard=10),
        store.pack(numbered_samples(2), version="t@v1"),
        store.pack(numbered_samples(900, padding=10_000), block_bytes=200_000, version="u@v1"),
    ]
    shuffled = {"batch_size": 4, "shuffle": True}
    cases = [
        {"set": 0, "loader": shuffled},
        {"set": 0, "loader": shuffled | {"drop_last": True, "num_workers": 2}},
        {"set": 1, "loader": shuffled},
        {"set": 2, "loader": shuffled, "stop_after": 31},
    ]
    ranks = run_script("all_reduce.py", *sets, ranks=3, cases=cases, then_disagree=True)
    padded, dropped, tiny, stopped, drifts, disagreements = zip(*ranks, strict=True)
    for results, steps in ((padded, 3), (dropped, 2), (tiny, 1)):
        assert {(len(result["batches"]), result["len"]) for result in results} == {(steps, steps)}
    assert (set(seen_in(padded)), len(seen_in(padded))) == (set(range(25)), 27)
    assert len(set(seen_in(dropped))) == len(seen_in(dropped)) == 24
    assert set(seen_in(tiny)) == {0, 1}
    assert "Rank 1 is in epoch 1, but rank 0 in epoch 2" in drifts[1][0]
    assert all("s@v1" in message and "t@v1" in message for message in disagreements)

    state = stopped[0]["state"]
    assert all(result["state"] == state for result in stopped)
    cases = [{"set": 2, "loader": {"batch_size": 7, "shuffle": True, "num_workers": 3}, "state": state}]
    [resumed] = zip(*run_script("all_reduce.py", *sets, ranks=2, cases=cases), strict=True)
    assert sorted(seen_in(stopped) + seen_in(resumed)) == list(range(900))


@pytest.mark.long
def test_lightning_trains_predicts_and_resumes_on_two_processes(store, run_script):
    first, second = run_script("with_lightning.py", store.pack(numbered_samples(40)), ranks=2, resume_at=[7, 10])
    for epoch in ("0", "1", "2", "predicted"):
        assert sorted(first["straight"][epoch] + second["straight"][epoch]) == list(range(40))
    assert len({tuple(first["straight"][epoch]) for epoch in "012"}) == 3
    for rank, step in itertools.product((first, second), (7, 10)):
        whole = [number for epoch in "012" for number in rank["straight"][epoch]]
        assert list(itertools.chain(*rank[str(step)].values())) == whole[4 * step :]


@pytest.mark.long
def test_accelerate_does_not_shard_it_a_second_time(store, run_script):
    first, second = run_script("with_accelerate.py", store.pack(numbered_samples(40)), ranks=2)
    assert [sorted(one + other) for one, other in zip(first, second, strict=True)] == [list(range(40))] * 2
    assert first[0] != first[1]


@pytest.mark.long
def test_keras_trains_in_an_environment_without_torch(store, run_script):
    python = needs.tensorflow_python()
    samples = list(numbered_samples(42))
    drawn = store.pack(scenes(3))
    depths = [(encoded(Image.new(mode, (4, 4)), "PNG"), {}, []) for mode in ("L", "L", "I;16", "I;16")]
    [result] = run_script("with_tensorflow.py", store.pack(samples), drawn, store.pack(depths), python=python)
    semantic = drawn.batches(2, target="semantic", image_size=(32, 48))
    assert result["classes"] == [classes.tolist() for _, _, classes in semantic]
    assert "uint16 where the first had uint8" in result["mixed_depths"]
    assert list(map(sorted, result["epochs"])) == [list(range(42))] * 2
    assert result["epochs"][0] != result["epochs"][1]
    assert (result["len"], result["has_torch"]) == (6, False)
    assert np.array_equal(result["second_image"], pillow_pixels(io.BytesIO(samples[1][0])).transpose(1, 2, 0))
    assert result["losses"][-1] < result["losses"][0] * 0.8
