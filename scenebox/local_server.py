"""Finds, starts and stops the `scenebox serve` of a data directory. It needs the extra `server`."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import urllib3

from scenebox.connections import pool_for
from scenebox.constants import ADDRESS_FILE, DEFAULT_URL, RUNNING_MESSAGE
from scenebox.errors import InvalidInput, Unavailable

# With -P, a folder called `streaming` or `scenebox` in the working directory cannot stand in for ours.
SCENEBOX_COMMAND = (sys.executable, "-P", "-m", "scenebox_web")
LOG_FILE = "server.log"
_ANY_PORT = 0
_POLL_SECONDS = 0.1
_START_SECONDS = 600
_STOP_SECONDS = 60
_MAX_LOG_BYTES = 10 * 2**20
_LINES_OF_REASON = 15
_started: list[subprocess.Popen[bytes]] = []
"""Python warns about a running child that nothing refers to."""


@dataclass(frozen=True)
class RunningServer:
    """A server that has taken its port. It may not answer yet."""

    url: str
    process: psutil.Process

    def wait_until_healthy(self) -> bool:
        """Return True once it answers, or False if it ends first."""
        deadline = time.monotonic() + _START_SECONDS
        with pool_for(self.url, retries=False, timeout=1) as pool:
            while is_alive(self.process):
                with suppress(urllib3.exceptions.HTTPError):
                    if pool.request("GET", f"{self.url}/healthz").status < 500:
                        return True
                if time.monotonic() > deadline:
                    raise Unavailable(f"The server at {self.url}, process {self.process.pid}, does not answer.")
                time.sleep(_POLL_SECONDS)
        return False

    def stop(self) -> None:
        """Ask it to stop, and wait until it has."""
        with suppress(psutil.NoSuchProcess):
            self.process.terminate()
        deadline = time.monotonic() + _STOP_SECONDS
        while is_alive(self.process):
            if time.monotonic() > deadline:
                raise Unavailable(f"The server at {self.url}, process {self.process.pid}, has not stopped.")
            time.sleep(_POLL_SECONDS)
        _started[:] = [child for child in _started if child.poll() is None]


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def find_server(data_dir: Path) -> RunningServer | None:
    """Return the server that runs on this data directory, if one does."""
    with suppress(OSError, ValueError, LookupError, psutil.Error):
        state = json.loads((data_dir / ADDRESS_FILE).read_text())
        url, pid, start_time = state["value"]
        process = psutil.Process(pid)
        # The directory may be a copy, and another process may have been given the id since.
        if state["directory"] == str(data_dir) and is_alive(process) and abs(process.create_time() - start_time) < 1:
            return RunningServer(url, process)
    return None


def start_or_find_server(data_dir: Path, port: int | None, demo: bool) -> RunningServer:
    """Return the directory's server once it answers. Without a `port`, a new one takes the usual one or any other."""
    ports = [port] if port is not None else [*filter(_is_free, [urlsplit(DEFAULT_URL).port]), _ANY_PORT]
    output = ""
    while True:
        # Of two that start at once, one gets the directory's lock, and the other ends. Its caller then finds the first.
        if (server := find_server(data_dir)) and server.wait_until_healthy():
            return server
        if output and not (ports and "already in use" in output):
            reason = "\n".join([line for line in output.splitlines() if "/sign-in/" not in line][-_LINES_OF_REASON:])
            raise Unavailable(f"The server did not start. Its log is {data_dir / LOG_FILE}, which ends:\n{reason}")
        output = _start(data_dir, ["--port", str(ports.pop(0)), *["--demo"] * demo])


def make_sign_in_link(data_dir: Path, url: str) -> str:
    """Return a link that signs the server's first user in once."""
    command = [*SCENEBOX_COMMAND, "manage", "--data-dir", str(data_dir), "sign_in_link", "--url", url]
    result = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, check=False)
    if result.returncode:
        raise Unavailable(f"No sign-in link could be made: {result.stderr.strip()}")
    return result.stdout.split()[-1]


def _start(data_dir: Path, arguments: list[str]) -> str:
    """Start a server, and return its output once it is ready or has ended."""
    try:
        if not data_dir.is_dir():
            data_dir.mkdir(parents=True, exist_ok=True)
            data_dir.chmod(0o711)  # Under root, the database's own user must be able to pass through.
        # Only its owner may read the log, since it has a sign-in link.
        descriptor = os.open(data_dir / LOG_FILE, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
    except OSError as error:
        raise InvalidInput(f"Cannot use {data_dir} as the data directory: {error.strerror}.") from None
    with os.fdopen(descriptor, "ab") as log:
        if (offset := os.fstat(descriptor).st_size) > _MAX_LOG_BYTES:
            offset = log.truncate(0)
        command = [*SCENEBOX_COMMAND, "serve", "--data-dir", str(data_dir), *arguments]
        # A notebook interrupts a cell by signalling the kernel's whole process group, so the server has its own.
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
        _started.append(child)
        while True:
            exit_code = child.poll()
            output = os.pread(descriptor, _MAX_LOG_BYTES, offset).decode(errors="replace").strip()
            if exit_code is not None or RUNNING_MESSAGE in output:
                return output or f"It ended with the code {exit_code}."
            time.sleep(_POLL_SECONDS)


def _is_free(port: int | None) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True
