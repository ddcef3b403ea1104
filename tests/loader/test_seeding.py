"""Transforms that run in the training process leave its random numbers alone."""

import random

import numpy as np
import pytest
import torch

from tests.support.store import numbered_samples


@pytest.mark.parametrize(
    ("make_generator", "draw"),
    [
        (np.random.default_rng, lambda rng: rng.random()),
        (np.random.RandomState, lambda rng: rng.normal()),
        (random.Random, lambda rng: rng.gauss()),
        (lambda seed: torch.Generator().manual_seed(seed), lambda rng: torch.rand(1, generator=rng).item()),
    ],
    ids=["Generator", "RandomState", "Random", "torch"],
)
def test_a_generator_that_a_transform_shares_with_the_loop_gives_the_loop_its_own_numbers(store, make_generator, draw):
    shared, undisturbed = make_generator(7), make_generator(7)
    loader = store.pack(numbered_samples(12)).batches(3, asset_transform=lambda _: draw(shared))
    in_transforms = []
    for values, _, _ in loader:
        assert draw(shared) == draw(undisturbed)
        in_transforms += values.tolist()
    assert len(set(in_transforms)) == 12


def test_a_transform_may_hold_a_generator_without_a_state(store):
    rng = random.SystemRandom()
    [(values, _, _)] = store.pack(numbered_samples(4)).batches(4, asset_transform=lambda _: rng.random())
    assert len(set(values.tolist())) == 4
