"""Reports a digest of an epoch's batches for each way to start workers, with and without a random transform."""

import hashlib
import json
import multiprocessing
import random

import numpy as np
import torch
from harness import OPTIONS, open_set, report


def add_noise(image):
    noise = random.random() + np.random.rand() + torch.rand(1)
    return torch.from_numpy(np.array(image)) + noise


def digest_epoch(**options):
    digest = hashlib.sha256()
    for images, *labels in open_set().pytorch_dataloader(8, shuffle=True, image_size=(64, 64), **options):
        digest.update(images.numpy().tobytes() + json.dumps(labels).encode())
    return digest.hexdigest()


if __name__ == "__main__":
    digests = [
        [digest_epoch(**options, asset_transform=transform) for transform in (None, add_noise)]
        for options in OPTIONS["loaders"]
    ]
    report({"digests": digests, "default": multiprocessing.get_start_method()})
