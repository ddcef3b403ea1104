"""Programs that were written for a release still work: with the released client, and with today's."""

import itertools

import pytest

from tests.released.annotators import PromptVendor
from tests.released.scripts import documented_calls

pytestmark = pytest.mark.slow

SECTIONS = documented_calls.DocumentedCalls.SECTIONS
_numbers = itertools.count()


@pytest.fixture(scope="module")
def released_client_failures(release, server, tmp_path_factory):
    with PromptVendor() as vendor:
        arguments = f"released-client-{next(_numbers)}", tmp_path_factory.mktemp("calls"), vendor.login
        return release.run_script("documented_calls", *arguments, SCENEBOX_URL=server.url, SCENEBOX_TOKEN=server.token)


@pytest.fixture(scope="module")
def todays_client_failures(server, tmp_path_factory):
    with PromptVendor() as vendor, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SCENEBOX_URL", server.url)
        patch.setenv("SCENEBOX_TOKEN", server.token)
        return documented_calls.main("todays-client", tmp_path_factory.mktemp("calls"), vendor.login)


@pytest.mark.parametrize("section", SECTIONS)
def test_the_released_client_works_with_todays_server(released_client_failures, section):
    assert not released_client_failures[section], released_client_failures[section]


@pytest.mark.parametrize("section", SECTIONS)
def test_the_same_calls_work_with_todays_client(todays_client_failures, section):
    assert not todays_client_failures[section], todays_client_failures[section]
