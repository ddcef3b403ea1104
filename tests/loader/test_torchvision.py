"""Targets follow real torchvision transforms, which only the Python 3.14 environment has."""

from tests.support import needs
from tests.support.scenes import empty_scene, scenes


def test_targets_and_transforms_with_torchvision(store, run_script):
    stream = store.pack([*scenes(6), empty_scene(6)])
    [failures] = run_script("with_torchvision.py", stream, python=needs.python314())
    assert len(failures) == 9 and not any(failures.values()), "\n".join(filter(None, failures.values()))
