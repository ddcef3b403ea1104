import json
import subprocess
import sys

import pytest

from tests.support.needs import CHECKOUT
from tests.support.server import server_environment
from tests.support.store import PUBLIC_KEY, FakeStore
from tests.support.waiting import free_port


@pytest.fixture
def store():
    with FakeStore() as running:
        yield running


@pytest.fixture
def run_script(tmp_path):
    """Runs one of `scripts/` on a saved manifest, as a node without a token would. Returns what each rank wrote."""

    def run(name, streamable_sets, ranks=None, python=sys.executable, wait=True, prefix=(), **options):
        folder = tmp_path / f"run-{len(list(tmp_path.glob('run-*')))}"
        folder.mkdir()
        (folder / "key.pem").write_bytes(PUBLIC_KEY)
        (folder / "options.json").write_text(json.dumps(options))
        for number, each in enumerate(streamable_sets if isinstance(streamable_sets, list) else [streamable_sets]):
            each.save_manifest(folder / f"{number}.manifest")
        torchrun = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1"]
        torchrun += [f"--master-port={free_port()}"]
        command = [*prefix, python, *(torchrun if ranks else []), CHECKOUT / "tests" / "loader" / "scripts" / name]
        settings = {"GLOO_SOCKET_IFNAME": "lo", "MASTER_PORT": str(free_port()), "HF_HUB_OFFLINE": "1"}
        environment = server_environment(**settings, PYTHONPATH=str(CHECKOUT), HF_HUB_DISABLE_TELEMETRY="1")
        if not wait:
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            return subprocess.Popen(command, cwd=folder, env=environment, start_new_session=True, **pipes)
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=200)
        assert done.returncode == 0, done.stderr[-6_000:]
        return [json.loads(path.read_text()) for path in sorted(folder.glob("result-*.json"))]

    return run
