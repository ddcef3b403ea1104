"""A small project with a version to train on."""

import pytest

from tests.support.pages import add_scenes


@pytest.fixture
def ids(sec, tmp_path):
    """Add the scenes 0 to 7, commit the first six as train@v1, and return all their ids."""
    added = add_scenes(sec, tmp_path, 8)
    sec.commit_set(sec.create_set("train", ids=added[:6]))
    return added


@pytest.fixture
def train(sec, ids):
    return sec.get_streamable_set("train@v1")
