"""Child processes that end with their parent, even if it is killed, and a supervisor that restarts them."""

import ctypes
import functools
import logging
import math
import os
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, Protocol

import psutil

from scenebox.errors import Unavailable
from scenebox.local_server import is_alive
from scenebox_web.data_dir import PROCESSES, DataDir

logger = logging.getLogger(__name__)
_PR_SET_PDEATHSIG = 1
_POLL_SECONDS = 0.1
_MAX_RESTARTS_PER_MINUTE = 6
_OPTIONAL_RESTART_SECONDS = 5
_libc = ctypes.CDLL(None)


class Service(Protocol):
    """Something that a supervisor can watch and restart."""

    name: str

    @property
    def exit_code(self) -> int | None: ...

    def start(self) -> None: ...

    def stop(self) -> None: ...


class ChildProcess:
    """A process in a session of its own, so that Ctrl-C reaches only the parent, which stops its children in order.

    If a data directory is given, the process is recorded there for `stop_orphans`, and the caller must hold its lock.
    """

    def __init__(
        self, data: DataDir | None, name: str, command: Sequence[str], stop_signal: signal.Signals, **options: Any
    ) -> None:
        self.name = name
        self._data = data
        self._command = command
        self._stop_signal = stop_signal
        self._options = options
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> "ChildProcess":
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def exit_code(self) -> int | None:
        return self._process.poll() if self._process else None

    def start(self) -> None:
        self._process = subprocess.Popen(
            self._command,
            stdin=subprocess.DEVNULL,
            start_new_session=True,
            preexec_fn=functools.partial(_end_with_parent, os.getpid(), self._stop_signal),
            **self._options,
        )
        if self._data:
            _record_process(self._data, self.name, self._process.pid)

    def send_signal(self, number: int) -> None:
        if self._process:
            self._process.send_signal(number)

    def stop(self, timeout: float = 5) -> None:
        """Send the stop signal, wait up to `timeout` seconds, and then kill the process and all its descendants."""
        if self._process is None:
            return
        tree = _get_process_tree(self._process.pid) if self.exit_code is None else []
        self._process.send_signal(self._stop_signal)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        kill_and_wait(tree)
        self._process = None


class Supervisor:
    """Restarts the services that have stopped, each time that `poll` is called.

    Required services restart at once, and `poll` raises if they keep stopping. The server works without an optional
    service, so that one restarts every few seconds at most, but for ever.
    """

    def __init__(self, required: Sequence[Service] = (), optional: Sequence[Service] = ()) -> None:
        self._required = required
        self._optional = optional
        self._required_restarts: deque[float] = deque(maxlen=_MAX_RESTARTS_PER_MINUTE)
        self._last_optional_restart = -math.inf

    def poll(self) -> None:
        """Wait a moment, and then restart what has stopped."""
        time.sleep(_POLL_SECONDS)
        for service in self._required:
            if service.exit_code is not None:
                self._count_restart(service)
                _restart(service)
        for service in self._optional:
            is_due = time.monotonic() - self._last_optional_restart >= _OPTIONAL_RESTART_SECONDS
            if service.exit_code is not None and is_due:
                self._last_optional_restart = time.monotonic()
                _restart(service)

    def _count_restart(self, service: Service) -> None:
        restarts = self._required_restarts
        if len(restarts) == restarts.maxlen and time.monotonic() - restarts[0] < 60:
            raise Unavailable(
                f"The {service.name} keeps stopping (last exit code {service.exit_code}); see above for why."
            )
        restarts.append(time.monotonic())


def _restart(service: Service) -> None:
    logger.error("The %s stopped with code %s; starting it again.", service.name, service.exit_code)
    service.stop()
    service.start()


def stop_orphans(data: DataDir) -> None:
    """Kill the processes that an earlier supervisor of this data directory left behind when it was killed."""
    for pid, start_time in _read_process_records(data).values():
        tree = _get_process_tree(pid)
        with suppress(psutil.Error):
            # The start time tells our process from another one that has since been given its id.
            if tree and abs(tree[0].create_time() - start_time) < 1:
                kill_and_wait(tree)
    data.write_state(PROCESSES, None)


def kill_and_wait(processes: Iterable[psutil.Process]) -> None:
    """Kill the processes, and wait up to ten seconds for them to end."""
    processes = list(processes)
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    deadline = time.monotonic() + 10
    while any(map(is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.02)


def _end_with_parent(parent_pid: int, stop_signal: signal.Signals) -> None:
    """Ask Linux to send this new child the signal when its parent dies."""
    if stop_signal != signal.SIGKILL:
        # A shell's background job ignores SIGINT and SIGQUIT, and its children would inherit that.
        signal.signal(stop_signal, signal.SIG_DFL)
    if sys.platform == "linux":
        _libc.prctl(_PR_SET_PDEATHSIG, int(stop_signal))
    if os.getppid() != parent_pid:
        os._exit(1)


def _get_process_tree(pid: int) -> list[psutil.Process]:
    """Return the process followed by its descendants, or nothing if it has ended."""
    try:
        process = psutil.Process(pid)
        return [process, *process.children(recursive=True)]
    except psutil.Error:
        return []


def _read_process_records(data: DataDir) -> dict[str, list[Any]]:
    return data.read_state(PROCESSES) or {}


def _record_process(data: DataDir, name: str, pid: int) -> None:
    with suppress(psutil.Error):
        data.write_state(PROCESSES, _read_process_records(data) | {name: [pid, psutil.Process(pid).create_time()]})
