"""Runs the checks in order. One that fails stops only those that cannot do without it."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack

from django.db import connections

from scenebox.errors import SceneBoxError
from scenebox.local_server import find_server
from scenebox_web import startup
from scenebox_web.data_dir import DataDir
from scenebox_web.doctor.findings import Finding, Status
from scenebox_web.embedded.postgres import ensure_database_running

_CONNECT_SECONDS = 10


def examine(data: DataDir, url: str | None) -> Iterator[Finding]:
    """Check the server with this process's settings. If the embedded database is down, it runs meanwhile."""
    os.environ.setdefault("PGCONNECT_TIMEOUT", str(_CONNECT_SECONDS))
    os.environ |= {"SCENEBOX_LOG_FORMAT": "text", "SCENEBOX_LOG_LEVEL": "error"}
    with ExitStack() as cleanup:
        has_database = True
        try:
            data.refuse_if_half_restored()
            cleanup.enter_context(ensure_database_running(data))
        except (SceneBoxError, OSError) as error:
            has_database = False
            advice = "Give the server's --data-dir or DATABASE_URL, as the server's user, and mend what this names."
            yield Finding("database", Status.FAILED, str(error), advice)
        try:
            startup.start_django()
        except SceneBoxError as error:
            if has_database or data.database.exists():
                advice = "Mend that, and run this command with the same environment as the server."
                yield Finding("settings", Status.FAILED, str(error), advice)
            return
        cleanup.callback(connections.close_all)
        yield from run_checks(data, url, has_database)


def run_checks(data: DataDir, url: str | None, has_database: bool = True) -> Iterator[Finding]:
    """Do the same in a process whose Django is set up."""
    from scenebox_web.doctor import disks, files, services

    found = _run("database", services.check_database) if has_database else []
    yield from found
    has_tables = bool(found) and found[0].status != Status.FAILED and services.has_current_tables()
    own_server = find_server(data.path)
    own_url = own_server.url if own_server else None
    is_stopped = not (own_url or os.environ.get("DATABASE_URL"))

    broker = _run("broker", services.check_broker, has_tables)
    yield from broker
    if has_tables:
        yield from _run("workers", services.check_workers, is_stopped, broker[0].status == Status.OK)
    else:
        yield services.skip_without_database("workers")

    web = services.WebServer.choose(url, own_url)
    found = _run("web server", services.check_web_server, web, is_stopped)
    yield from found
    web = web if found[0].status == Status.OK else None

    yield from _run("disk", disks.check_disks, data)
    yield from _run("store", files.check_store, web, has_tables)
    yield from _run("source", files.check_sources, web) if has_tables else [services.skip_without_database("source")]


def _run(name: str, check: Callable[..., Iterable[Finding]], *arguments: object) -> list[Finding]:
    """Return a check's findings. An error that it does not expect becomes one too, so that the others still run."""
    findings = []
    try:
        for finding in check(*arguments):
            findings.append(finding)
    except Exception as error:
        reason = str(error).partition("\n")[0]
        advice = "Mend that and any failure above, and run this command again."
        findings.append(
            Finding(name, Status.FAILED, f"The check stopped with {type(error).__name__}: {reason}", advice)
        )
    return findings
