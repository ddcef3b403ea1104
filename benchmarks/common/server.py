"""Runs a real `scenebox serve`, and measures the memory of processes."""

import os
import re
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.common.releases import CHECKOUT, import_client
from scenebox.clients import SceneEngineClient

# A role is a word in the command line of one of the server's child processes.
WEB_ROLES = frozenset({"web", "refresher"})
WORKER_ROLES = frozenset({"worker"})


@dataclass
class RunningServer:
    process: subprocess.Popen[str]
    url: str
    data_dir: Path
    code: Path

    @property
    def token(self) -> str:
        return (self.data_dir / "admin-token").read_text()

    def new_project(self, name: str) -> SceneEngineClient:
        """Create a project, and return a client of it."""
        client_class = import_client(self.code)
        client_class(self.token, self.url).create_project(name)
        return client_class(self.token, self.url, name)


@contextmanager
def running_server(
    data_dir: Path, keep: bool = False, code: Path | None = None, **settings: str
) -> Iterator[RunningServer]:
    """Run a server with these environment variables, on the source code in the folder `code` if that is given.

    The data directory is deleted first, unless `keep` is set.
    """
    if not keep:
        shutil.rmtree(data_dir, ignore_errors=True)
    command = [sys.executable, "-m", "scenebox_web", "serve", "--data-dir", str(data_dir), "--port", "0"]
    if code:
        settings["PYTHONPATH"] = str(code)
    with subprocess.Popen(command, cwd=code, env=os.environ | settings, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            url = re.search(r"http://[\d.]+:\d+", process.stdout.readline())
            if not url:
                raise SystemExit("The server did not start.")
            yield RunningServer(process, url[0], data_dir, code or CHECKOUT)
        finally:
            process.terminate()


@contextmanager
def watching_memory(
    server: RunningServer, readings: list[int], roles: frozenset[str] = WEB_ROLES | WORKER_ROLES
) -> Iterator[None]:
    """Append the total memory of the processes with these roles to `readings`, once a second.

    PostgreSQL is left out, because its settings bound its buffers.
    """
    done = threading.Event()

    def watch() -> None:
        while not done.wait(1):
            with suppress(psutil.Error):
                children = psutil.Process(server.process.pid).children()
                watched = [child for child in children if roles.intersection(child.cmdline())]
                readings.append(sum(measure_tree_memory(child.pid) for child in watched))

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def measure_tree_memory(pid: int) -> int:
    """Return the proportional set size of a process and its descendants, which counts their shared pages once."""
    total = 0
    with suppress(psutil.Error):
        for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total
