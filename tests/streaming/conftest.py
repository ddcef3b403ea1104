"""The fixtures of the streaming app's tests."""

import pytest

from tests.support.images import write_images


@pytest.fixture
def files(sec, tmp_path):
    """Index 200 images as the set `s`, and return their paths."""
    paths = write_images(tmp_path / "images", 200)
    sec.index(tmp_path / "images", set_id="s")
    return paths
