"""`scenebox serve`: starts everything, keeps it running, and stops it again."""

import ipaddress
import os
import signal
import socket
import sys
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn, Protocol

import urllib3

from scenebox.errors import Unavailable
from scenebox_web import startup
from scenebox_web.data_dir import VARIABLE, DataDir
from scenebox_web.embedded.postgres import running_postgres
from scenebox_web.embedded.processes import ChildProcess, stop_leftovers
from scenebox_web.listener import get_url, listen

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_MOST_RESTARTS_A_MINUTE = 6
# With -P, a folder called `streaming` or `scenebox` in the working directory cannot stand in for ours.
SCENEBOX_COMMAND = (sys.executable, "-P", "-m", "scenebox_web")


class Stopped(BaseException):
    """A signal asked the stack to stop."""


class Service(Protocol):
    name: str

    @property
    def exit_code(self) -> int | None: ...

    def start(self) -> None: ...

    def stop(self) -> None: ...


class Stack:
    def __init__(self, data: DataDir, url: str, services: list[Service]) -> None:
        self.data, self.url = data, url
        self._services = services
        self._restarts: deque[float] = deque(maxlen=_MOST_RESTARTS_A_MINUTE)

    def wait_until_healthy(self) -> None:
        while True:
            try:
                if urllib3.request("GET", f"{self.url}/healthz", retries=False, timeout=1).status < 500:
                    return
            except urllib3.exceptions.HTTPError:
                pass
            self._tend()

    def run_client(self, arguments: Sequence[str]) -> int:
        """Runs a `scenebox` subcommand as the administrator, and returns its exit code."""
        settings = {"SCENEBOX_URL": self.url, "SCENEBOX_TOKEN": self.data.admin_token.read_text().strip()}
        client = ChildProcess(
            self.data, "client", [*SCENEBOX_COMMAND, *arguments], signal.SIGKILL, env=os.environ | settings
        )
        try:
            client.start()
            while (code := client.exit_code) is None:
                self._tend()
            return code
        finally:
            client.stop()

    def supervise(self) -> NoReturn:
        while True:
            self._tend()

    def _tend(self) -> None:
        time.sleep(0.1)
        for service in self._services:
            if (code := service.exit_code) is None:
                continue
            if len(self._restarts) == self._restarts.maxlen and time.monotonic() - self._restarts[0] < 60:
                raise Unavailable(f"The {service.name} keeps stopping (last exit code {code}); see above for why.")
            print(
                f"The {service.name} stopped with code {code}; starting it again.",
                file=sys.stderr,
                flush=True,
            )
            self._restarts.append(time.monotonic())
            service.stop()
            service.start()


@contextmanager
def running_stack(data: DataDir, host: str, port: int) -> Iterator[Stack]:
    with ExitStack() as cleanup:
        cleanup.enter_context(data.locked())
        stop_leftovers(data)
        listener = cleanup.enter_context(listen(host, port))
        _configure(data, host, listener)
        services: list[Service] = []
        is_embedded = not os.environ.get("DATABASE_URL")
        if is_embedded:
            services.append(cleanup.enter_context(running_postgres(data)))
        _prepare(data, is_embedded)

        descriptor = listener.fileno()
        web = [*SCENEBOX_COMMAND, "web", "--inherit-socket", str(descriptor)]
        # The worker is killed outright: chunks commit whole or not at all, and the next start takes them up.
        for child in (
            ChildProcess(data, "worker", [*SCENEBOX_COMMAND, "worker", "--prepared"], signal.SIGKILL),
            ChildProcess(data, "web server", web, signal.SIGQUIT, pass_fds=[descriptor]),
        ):
            cleanup.callback(child.stop)
            child.start()
            services.append(child)
        cleanup.callback(_ignore_stop_signals)
        stack = Stack(data, get_url(listener), services)
        stack.wait_until_healthy()
        yield stack


def raise_on_stop_signals() -> None:
    def stop(*_: Any) -> None:
        _ignore_stop_signals()
        raise Stopped

    for number in _STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup keeps its meaning.
            signal.signal(number, stop)


def _ignore_stop_signals() -> None:
    """A second Ctrl-C must not interrupt the clean-up."""
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _configure(data: DataDir, host: str, listener: socket.socket) -> None:
    os.environ[VARIABLE] = str(data.path)
    data.refuse_if_half_restored()
    data.ensure_secret_key()
    # Somebody reads this terminal.
    os.environ.setdefault("SCENEBOX_LOG_FORMAT", "text")
    os.environ.setdefault("SCENEBOX_LOG_LEVEL", "warning")
    address = listener.getsockname()[0]
    if ipaddress.ip_address(address).is_loopback:
        # Refusing other names keeps a web page from reaching this server through a DNS name of its own.
        os.environ.setdefault("SCENEBOX_ALLOWED_HOSTS", f".localhost,127.0.0.1,[::1],{address},{host}")


def _prepare(data: DataDir, is_only_user_of_database: bool) -> None:
    startup.start_django()
    startup.prepare()
    if is_only_user_of_database:
        from curation.jobs.runner import release_all_leases

        release_all_leases()
    startup.ensure_administrator(data, replace_lost_token=True)
