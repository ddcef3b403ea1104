"""The processes that `scenebox serve` and `scenebox web` start, keep running, and stop again."""

import errno
import ipaddress
import os
import signal
import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NoReturn

import psutil
import urllib3

from scenebox.constants import ADDRESS_FILE
from scenebox.errors import Conflict, InvalidInput
from scenebox.local_server import SCENEBOX_COMMAND
from scenebox_web import startup
from scenebox_web.data_dir import VARIABLE, DataDir
from scenebox_web.embedded.postgres import rotate_log, running_postgres
from scenebox_web.embedded.processes import ChildProcess, Service, Supervisor, stop_orphans

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_GUNICORN_SIGNALS = (*_STOP_SIGNALS, signal.SIGQUIT, signal.SIGTTIN, signal.SIGTTOU, signal.SIGUSR1)


class Stopped(BaseException):
    """A signal asked the stack to stop."""


@dataclass
class Stack:
    """A running `scenebox serve`. Each method restarts the processes that stop while it waits."""

    data: DataDir
    url: str
    supervisor: Supervisor

    def wait_until_healthy(self) -> None:
        while not self._is_healthy():
            self.supervisor.poll()

    def run_client(self, arguments: Sequence[str]) -> int:
        """Run a `scenebox` subcommand as the administrator, and return its exit code."""
        login = {"SCENEBOX_URL": self.url, "SCENEBOX_TOKEN": self.data.admin_token.read_text().strip()}
        command = [*SCENEBOX_COMMAND, *arguments]
        with ChildProcess(self.data, "client", command, signal.SIGKILL, env=os.environ | login) as client:
            while client.exit_code is None:
                self.supervisor.poll()
            return client.exit_code

    def supervise(self) -> NoReturn:
        while True:
            self.supervisor.poll()
            rotate_log(self.data)

    def _is_healthy(self) -> bool:
        try:
            return urllib3.request("GET", f"{self.url}/healthz", retries=False, timeout=1).status < 500
        except urllib3.exceptions.HTTPError:
            return False


@contextmanager
def running_stack(data: DataDir, host: str, port: int) -> Iterator[Stack]:
    """Run the database, a worker, the web server and the query cache's refresher until the block ends."""
    with ExitStack() as cleanup:
        cleanup.enter_context(data.locked())
        stop_orphans(data)
        listener = cleanup.enter_context(listen(host, port))
        _configure(data, host, listener)
        record_address(data, listener)
        required: list[Service] = []
        is_embedded = not os.environ.get("DATABASE_URL")
        if is_embedded:
            required.append(cleanup.enter_context(running_postgres(data)))
        _prepare(data, is_embedded)

        required.append(cleanup.enter_context(_build_worker(data)))
        required.append(cleanup.enter_context(_build_web_server(data, listener)))
        refresher = cleanup.enter_context(_build_refresher(data))
        cleanup.callback(_ignore_stop_signals)
        stack = Stack(data, _get_url(listener), Supervisor(required, optional=[refresher]))
        stack.wait_until_healthy()
        yield stack


def run_web_with_refresher(listener: socket.socket) -> int:
    """Run gunicorn, and keep a refresher running beside it. Pass signals on to gunicorn, and return its exit code."""
    # Several web servers may share a data directory without locking it, so these children are not recorded there.
    with _build_web_server(None, listener) as web_server, _build_refresher(None) as refresher:
        listener.close()  # The port must be free as soon as gunicorn stops accepting connections.
        for number in _GUNICORN_SIGNALS:
            signal.signal(number, lambda received, _: web_server.send_signal(received))
        supervisor = Supervisor(optional=[refresher])
        while web_server.exit_code is None:
            supervisor.poll()
        # Python reports death by a signal as a negative number, and shells as 128 plus the signal's number.
        return web_server.exit_code if web_server.exit_code >= 0 else 128 - web_server.exit_code


def listen(host: str, port: int) -> socket.socket:
    """Bind the web server's socket. Doing this first reports a taken port before anything has started."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise Conflict(f"Port {port} on {host} is already in use. Choose another with --port.") from None
        raise InvalidInput(f"Cannot listen on {host} port {port}: {error}") from None


def record_address(data: DataDir, listener: socket.socket) -> None:
    """Note where this process serves, for `launch` and the doctor. The server starts even if that fails."""
    with suppress(OSError, InvalidInput):
        data.create()
        data.write_state(ADDRESS_FILE, [_get_url(listener), os.getpid(), psutil.Process().create_time()])


def raise_on_stop_signals() -> None:
    """Make the first SIGINT, SIGTERM or SIGHUP raise `Stopped`."""

    def stop(*_: Any) -> None:
        _ignore_stop_signals()
        raise Stopped

    for number in _STOP_SIGNALS:
        is_under_nohup = number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN
        if not is_under_nohup:
            signal.signal(number, stop)


def _ignore_stop_signals() -> None:
    """Keep a second Ctrl-C from interrupting the shutdown."""
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _build_worker(data: DataDir) -> ChildProcess:
    # Killing it is safe, because a chunk commits whole or not at all, and the next start runs it again.
    return ChildProcess(data, "worker", [*SCENEBOX_COMMAND, "worker", "--prepared"], signal.SIGKILL)


def _build_web_server(data: DataDir | None, listener: socket.socket) -> ChildProcess:
    command = [*SCENEBOX_COMMAND, "web", "--inherit-socket", str(listener.fileno())]
    return ChildProcess(data, "web server", command, signal.SIGQUIT, pass_fds=[listener.fileno()])


def _build_refresher(data: DataDir | None) -> ChildProcess:
    # Killing it is safe, because it replaces the cache's files atomically.
    return ChildProcess(data, "refresher", [*SCENEBOX_COMMAND, "refresher"], signal.SIGKILL)


def _get_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _configure(data: DataDir, host: str, listener: socket.socket) -> None:
    os.environ[VARIABLE] = str(data.path)
    data.refuse_if_half_restored()
    data.ensure_secret_key()
    # A person reads this command's output, so it is plain text and quiet.
    os.environ.setdefault("SCENEBOX_LOG_FORMAT", "text")
    os.environ.setdefault("SCENEBOX_LOG_LEVEL", "warning")
    address = listener.getsockname()[0]
    if ipaddress.ip_address(address).is_loopback:
        # Refusing other names keeps a web page from reaching this server through a DNS name of its own.
        os.environ.setdefault("SCENEBOX_ALLOWED_HOSTS", f".localhost,127.0.0.1,[::1],{address},{host}")


def _prepare(data: DataDir, is_embedded: bool) -> None:
    startup.start_django()
    startup.prepare()
    if is_embedded:
        from curation.jobs.runner import release_all_leases

        # No other worker can reach an embedded database, so every lease is left over from the last run.
        release_all_leases()
    startup.ensure_administrator(data, replace_lost_token=True)
