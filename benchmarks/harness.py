"""What the benchmark scripts share: options, a real server, and tables."""

import argparse
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.workloads import DEFAULT_PHOTOS
from scenebox.clients import SceneEngineClient


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--photos", type=Path, default=DEFAULT_PHOTOS, help="a folder of JPEGs to cut images from")
    parser.add_argument(
        "--work",
        type=Path,
        default=Path(tempfile.gettempdir()) / "scenebox-benchmarks",
        help="keeps generated data between runs",
    )
    parser.add_argument("--runs", type=int, default=3)
    return parser


@dataclass
class RunningServer:
    process: subprocess.Popen[str]
    url: str
    data_dir: Path

    @property
    def token(self) -> str:
        return (self.data_dir / "admin-token").read_text()

    def new_project(self, name: str) -> SceneEngineClient:
        SceneEngineClient(self.token, self.url).create_project(name)
        return SceneEngineClient(self.token, self.url, name)


@contextmanager
def running_server(data_dir: Path, keep: bool = False, **settings: str) -> Iterator[RunningServer]:
    """A fresh `scenebox serve`, unless it is to `keep` what the directory has."""
    if not keep:
        shutil.rmtree(data_dir, ignore_errors=True)
    command = [sys.executable, "-m", "scenebox_web", "serve", "--data-dir", str(data_dir), "--port", "0"]
    with subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            url = re.search(r"http://[\d.]+:\d+", process.stdout.readline())
            if not url:
                raise SystemExit("The server did not start.")
            yield RunningServer(process, url[0], data_dir)
        finally:
            process.terminate()


@contextmanager
def watching_memory(
    server: RunningServer, readings: list[int], roles: Sequence[str] = ("web", "worker")
) -> Iterator[None]:
    """Of the processes that have these roles. PostgreSQL's own buffers are bounded by its settings."""
    done = threading.Event()

    def watch() -> None:
        while not done.wait(1):
            with suppress(psutil.Error):
                children = psutil.Process(server.process.pid).children()
                readings.append(sum(memory_of_family(child.pid) for child in children if {*roles} & {*child.cmdline()}))

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def memory_of_family(pid: int) -> int:
    """Proportional set size, so that pages which forked processes share are counted once."""
    total = 0
    with suppress(psutil.Error):
        for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores ({model[1] if model else platform.machine()}), Python {platform.python_version()}"


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)
