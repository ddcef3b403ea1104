"""The stored backup of a team's server, made in mid-work, is restored and carried on with."""

import json
from pathlib import Path

import pytest

from tests.released.releases import TODAY
from tests.released.workspace import Workspace, WorkspaceChecks

pytestmark = pytest.mark.long


@pytest.fixture(scope="module", params=sorted(Path(__file__).parent.glob("v*")), ids=lambda folder: folder.name)
def workspace(request, tmp_path_factory):
    data_dir = tmp_path_factory.mktemp("restored-workspace")
    TODAY.run_command("restore", request.param / "workspace.zip", "--data-dir", data_dir)
    # The backup grows older with every run of this test, and what it holds must not expire.
    with TODAY.server(data_dir, SCENEBOX_HISTORY_DAYS="36500", SCENEBOX_AUDIT_DAYS="36500") as server:
        yield Workspace(server, json.loads((request.param / "workspace.json").read_text()))


class TestRestoredWorkspace(WorkspaceChecks):
    """Runs the checks that tests/released runs on a data directory."""
