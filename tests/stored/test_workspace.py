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
    with TODAY.server(data_dir) as server:
        yield Workspace(server, json.loads((request.param / "workspace.json").read_text()))


class TestRestoredWorkspace(WorkspaceChecks):
    """Runs the checks that tests/released runs on a data directory."""
