"""The benchmark's tuned peers borrow the loader's decoder, so they must follow its changes."""

import torch

from benchmarks.streaming.peers import collate_tuned
from benchmarks.streaming.task import Task
from tests.support.store import numbered_samples


def test_tuned_peers_deliver_the_loaders_pixels(store):
    samples = list(numbered_samples(3, size=(40, 30)))
    [(expected, _, _)] = store.pack(samples).pytorch_dataloader(3, image_size=(16, 16))
    task = Task(folder="", url="", scratch="", workers=0, stored_size=(30, 40), size=(16, 16), augment=False)
    images, _ = collate_tuned(task, [(media, b"{}") for media, _, _ in samples])
    assert torch.equal(images, expected)
