"""The fixtures of the loader's tests, most of which need no SceneBox server."""

import itertools
import json
import subprocess
import sys

import pytest

from tests.support.needs import CHECKOUT
from tests.support.server import server_environment
from tests.support.store import PUBLIC_KEY, FakeStore
from tests.support.waiting import free_port

SCRIPTS = CHECKOUT / "tests" / "loader" / "scripts"


@pytest.fixture
def store():
    """Yield a running `FakeStore`."""
    with FakeStore() as running:
        yield running


@pytest.fixture
def run_script(tmp_path):
    """Return a function that runs a file from `scripts/` on saved manifests, as a node without a token would.

    The function returns the result that each rank wrote, or the running process with `wait=False`. With `ranks` it
    uses torchrun. `prefix` goes before the command, and further keyword arguments become the script's `OPTIONS`.
    """
    run_numbers = itertools.count()

    def run(name, *streamable_sets, ranks=None, python=sys.executable, wait=True, prefix=(), **options):
        folder = tmp_path / f"run-{next(run_numbers)}"
        folder.mkdir()
        (folder / "key.pem").write_bytes(PUBLIC_KEY)
        (folder / "options.json").write_text(json.dumps(options))
        for number, streamable_set in enumerate(streamable_sets):
            streamable_set.save_manifest(folder / f"{number}.manifest")
        launcher = _torchrun_arguments(ranks) if ranks else []
        command = [*prefix, python, *launcher, SCRIPTS / name]
        environment = server_environment(
            GLOO_SOCKET_IFNAME="lo",
            MASTER_PORT=str(free_port()),
            HF_HUB_OFFLINE="1",
            HF_HUB_DISABLE_TELEMETRY="1",
            PYTHONPATH=str(CHECKOUT),
        )
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        if not wait:
            return subprocess.Popen(command, cwd=folder, env=environment, start_new_session=True, **pipes)
        finished = subprocess.run(command, cwd=folder, env=environment, timeout=200, **pipes)
        assert finished.returncode == 0, finished.stderr[-6_000:]
        return [json.loads(path.read_text()) for path in sorted(folder.glob("result-*.json"))]

    return run


def _torchrun_arguments(ranks):
    address = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    return ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}", *address]
