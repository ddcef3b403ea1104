"""Child processes that end with their parent, even when it is killed."""

import ctypes
import functools
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import psutil

from scenebox_web.data_dir import PROCESSES, DataDir

_PR_SET_PDEATHSIG = 1
_libc = ctypes.CDLL(None)


class ChildProcess:
    """A process in a session of its own, so that Ctrl-C reaches only the supervisor, which stops them in order."""

    def __init__(
        self, data: DataDir, name: str, command: Sequence[str], stop_signal: signal.Signals, **options: Any
    ) -> None:
        self.name = name
        self._data, self._command, self._stop_signal, self._options = data, command, stop_signal, options
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        self._process = subprocess.Popen(
            self._command,
            stdin=subprocess.DEVNULL,
            start_new_session=True,
            preexec_fn=functools.partial(end_with_parent, os.getpid(), self._stop_signal),
            **self._options,
        )
        _record(self._data, self.name, self._process.pid)

    @property
    def exit_code(self) -> int | None:
        return self._process.poll() if self._process else None

    def stop(self, patience: float = 5) -> None:
        if self._process is None:
            return
        family = _family_of(self._process.pid) if self.exit_code is None else []
        self._process.send_signal(self._stop_signal)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(patience)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        kill_and_wait(family)
        self._process = None


def end_with_parent(parent: int, stop_signal: signal.Signals) -> None:
    """For a child to call first."""
    if sys.platform == "linux":
        _libc.prctl(_PR_SET_PDEATHSIG, int(stop_signal))
    if os.getppid() != parent:
        os._exit(1)


def stop_leftovers(data: DataDir) -> None:
    """Ends what a killed supervisor left. The start time tells our processes from others that got their ids."""
    for pid, started in _recorded(data).values():
        family = _family_of(pid)
        with suppress(psutil.Error):
            if family and abs(family[0].create_time() - started) < 1:
                kill_and_wait(family)
    data.write_state(PROCESSES, None)


def kill_and_wait(processes: Iterable[psutil.Process]) -> None:
    alive = list(processes)
    for process in alive:
        with suppress(psutil.Error):
            process.kill()
    deadline = time.monotonic() + 10
    while (alive := list(filter(is_alive, alive))) and time.monotonic() < deadline:
        time.sleep(0.02)


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _family_of(pid: int) -> list[psutil.Process]:
    try:
        process = psutil.Process(pid)
        return [process, *process.children(recursive=True)]
    except psutil.Error:
        return []


def _recorded(data: DataDir) -> dict[str, list[Any]]:
    return data.read_state(PROCESSES) or {}


def _record(data: DataDir, name: str, pid: int) -> None:
    with suppress(psutil.Error):
        data.write_state(PROCESSES, _recorded(data) | {name: [pid, psutil.Process(pid).create_time()]})
