"""A data directory that a release made opens with today's code, which carries on where the release stopped."""

from dataclasses import dataclass

import psutil
import pytest
import requests

from tests.released.annotators import PromptVendor
from tests.released.releases import TODAY
from tests.released.scripts.fill_workspace import QUERIES
from tests.released.workspace import PASSWORD, Workspace, WorkspaceChecks, fill, submit
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow


@dataclass
class UpgradedWorkspace(Workspace):
    """Also has what the release handed out, and what no backup holds."""

    vendor: PromptVendor
    browser: requests.Session
    signed_url: str


@pytest.fixture(scope="module")
def workspace(release, tmp_path_factory):
    data_dir = tmp_path_factory.mktemp("upgraded")
    with PromptVendor() as vendor:
        with release.server(data_dir) as old_server:
            expected = fill(release, old_server, vendor)
            browser = requests.Session()
            browser.get(f"{old_server.url}/sign-in/")
            submit(browser, f"{old_server.url}/sign-in/", username="curator", password=PASSWORD)
            urls = old_server.api("POST", "projects/default/asset-urls/", json={"ids": ["1"]}).json()["urls"]
            wait_until(lambda: any(data_dir.glob("cache/*/*.segment")), "the query cache")
        server = TODAY.server(data_dir)
        server.port, server.url = old_server.port, old_server.url
        with server:
            yield UpgradedWorkspace(server, expected, vendor, browser, urls["1"])
    assert "Traceback" not in server.output


def web_server_maps_query_cache(server):
    for process in server.descendants():
        try:
            is_listening = any(connection.status == psutil.CONN_LISTEN for connection in process.net_connections("tcp"))
            if is_listening and any(entry.path.endswith(".segment") for entry in process.memory_maps()):
                return True
        except psutil.Error:
            continue  # A database backend may end while it is being looked at.
    return False


def test_the_query_cache_answers(workspace):
    def is_answered_from_cache():
        assert [workspace.server.client().count(query) for query in QUERIES] == workspace.expected["contents"]["counts"]
        return web_server_maps_query_cache(workspace.server)

    wait_until(is_answered_from_cache, "an answer from the query cache", 30)
    assert "damaged" not in workspace.server.output


class TestUpgrade(WorkspaceChecks):
    def test_the_unfinished_index_job_reads_the_files_that_the_release_listed(self, workspace, finished_jobs):
        assert finished_jobs["index"]["result"]["added"] == 3
        assert workspace.server.client().count('in_set("more") and asset.width = 16') == 3

    def test_sessions_and_links_that_the_release_handed_out_still_work(self, workspace):
        page = workspace.browser.get(f"{workspace.server.url}/projects/default/sets/", allow_redirects=False)
        assert page.status_code == 200
        assert requests.get(workspace.signed_url).content[:2] == b"\xff\xd8"
        assert workspace.vendor.image(workspace.expected["ids"][3]).size == (32, 24)

    def test_the_round_takes_back_what_the_vendor_finishes_later(self, workspace, finished_jobs):
        workspace.vendor.capacity = None
        labeling_round = workspace.server.client().labeling_round(1).poll()
        assert labeling_round.counts["unfinished"] == 0
        assert workspace.expected["ids"][3] in [item["asset_id"] for item in labeling_round.items("to_review")]
