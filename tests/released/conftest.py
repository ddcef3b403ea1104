"""Gives each test of this folder the code of each release."""

import pytest

from tests.released.releases import RELEASED_COMMITS, unpack_release

pytest.register_assert_rewrite("tests.released.workspace")


@pytest.fixture(scope="session", params=RELEASED_COMMITS)
def release(request, tmp_path_factory):
    return unpack_release(request.param, tmp_path_factory.mktemp(f"release-{request.param}"))
