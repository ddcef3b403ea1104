"""Targets follow real torchvision transforms, which only the Python 3.14 environment has."""

import numpy as np
from PIL import Image

from tests.support import needs
from tests.support.frames import make_sample
from tests.support.images import encoded
from tests.support.scenes import empty_scene, scenes


def test_targets_and_transforms_with_torchvision(store, run_script):
    stream = store.pack([*scenes(6), empty_scene(6)])
    depths = store.pack([(encoded(Image.fromarray(np.uint16([[0, 1, 2], [300, 40_000, 65_535]])), "PNG"), {}, [])])
    camera = store.pack([make_sample("a", 0, "front")])
    [failures] = run_script("with_torchvision.py", stream, depths, camera, python=needs.python314())
    assert len(failures) == 13 and not any(failures.values()), "\n".join(filter(None, failures.values()))
