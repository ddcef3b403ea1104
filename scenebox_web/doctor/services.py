"""Checks the database, the broker, the workers and the web server."""

import os
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple

from django.conf import settings
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.db.models.functions import Now
from django.template.defaultfilters import filesizeformat

from curation.core.sql import fetch_all
from curation.jobs.models import Chunk
from curation.storage.credentials import clean_url
from curation.storage.url_check import fetch_start
from scenebox.errors import InvalidInput, SceneBoxError
from scenebox_web import startup
from scenebox_web.celery import app, uses_database_queue
from scenebox_web.doctor.findings import Finding, Status
from scenebox_web.maintenance import dumps
from scenebox_web.monitoring import workers
from streaming.models import SigningKey

_OLDEST_TESTED_VERSION = 16
_BUSY_SHARE_OF_CONNECTIONS = 0.9
_SWEEP_WAIT_SECONDS = 5
_PING_SECONDS = 10
_LONG_WAIT_MINUTES = 10
_START_ADVICE = "Start `scenebox serve`."


class WebServer(NamedTuple):
    """A web server's address, and the headers with which requests get past its checks of the host and of HTTPS."""

    url: str
    headers: dict[str, str]

    @classmethod
    def choose(cls, given_url: str | None, own_url: str | None) -> "WebServer | None":
        if given_url:
            return cls((given_url if "://" in given_url else f"http://{given_url}").rstrip("/"), {})
        if not own_url:
            return None
        # Its own port lies behind any proxy, so these stand in for the proxy's.
        host = settings.ALLOWED_HOSTS[0].lstrip(".")
        return cls(own_url, {"X-Forwarded-Proto": "https"} | ({} if host == "*" else {"Host": host}))


def skip_without_database(check: str) -> Finding:
    return Finding(check, Status.SKIPPED, "This check needs the database and its tables.", "Mend the database first.")


def check_database() -> Iterator[Finding]:
    """Yield the state of the connection first, and then whatever else is wrong."""
    try:
        startup.connect()
    except SceneBoxError as error:
        advice = "Start PostgreSQL, and check the host, port, user, password and name in DATABASE_URL."
        if isinstance(error, InvalidInput):
            advice = f"Upgrade PostgreSQL to version {_OLDEST_TESTED_VERSION} or later."
        yield Finding("database", Status.FAILED, str(error), advice)
        return
    [(version, size, is_read_only, used, allowed)] = fetch_all(
        """
        SELECT split_part(current_setting('server_version'), ' ', 1), pg_database_size(current_database()),
            current_setting('transaction_read_only')::bool, (SELECT sum(numbackends) FROM pg_stat_database),
            current_setting('max_connections')::int
        """
    )
    summary = f"PostgreSQL {version} holds {format_size(size)}, with {used} of {allowed} connections in use."
    yield Finding("database", Status.OK, summary)
    if is_read_only:
        advice = "Name the primary server in DATABASE_URL. A managed service also does this when its disk is full."
        yield Finding("database", Status.FAILED, "It takes no writes.", advice)
    if used >= allowed * _BUSY_SHARE_OF_CONNECTIONS:
        advice = "Raise max_connections, or run fewer web and worker processes."
        yield Finding("database", Status.WARNING, "It has few connections left.", advice)
    yield from _check_version()
    yield from _check_tables()


def _check_version() -> Iterator[Finding]:
    if dumps.get_server_version() < _OLDEST_TESTED_VERSION:
        advice = f"Upgrade PostgreSQL to version {_OLDEST_TESTED_VERSION} or later."
        yield Finding("database", Status.WARNING, "SceneBox is not tested on a version as old as this.", advice)
    try:
        dumps.check_can_dump()
    except InvalidInput as error:
        yield Finding("database", Status.WARNING, "`scenebox backup` would fail.", str(error))


def _check_tables() -> Iterator[Finding]:
    if not has_current_tables():
        advice = "Stop any older release, and start this one, which migrates the database."
        yield Finding("database", Status.FAILED, "It lacks some of this release's tables or columns.", advice)
    elif SigningKey.objects.exists():  # Otherwise the check would make a key, perhaps under a wrong secret.
        try:
            startup.check_secret_key()
        except InvalidInput as error:
            message, _, advice = str(error).partition(". ")
            yield Finding("database", Status.FAILED, f"{message}.", advice)


def has_current_tables() -> bool:
    executor = MigrationExecutor(connection)
    return not executor.migration_plan(executor.loader.graph.leaf_nodes())


def check_broker(has_tables: bool) -> Iterator[Finding]:
    if uses_database_queue() and not has_tables:
        yield skip_without_database("broker")
    elif uses_database_queue():
        if fetch_all("SELECT to_regclass(%s)", [f"pgmq.q_{app.conf.task_default_queue}"])[0][0]:
            yield Finding("broker", Status.OK, "The queue is a table in the database.")
        else:
            advice = "If the server has CELERY_BROKER_URL, set that here too. Otherwise restart it, which makes one."
            yield Finding("broker", Status.FAILED, "The database has no queue.", advice)
    else:
        advice = "Start Redis, and check the host, port and password in CELERY_BROKER_URL."
        try:
            with app.connection_for_write() as broker:
                broker.ensure_connection(max_retries=0)
                yield Finding("broker", Status.OK, f"{broker.as_uri()} answers.")
        except Exception as error:  # Each transport has errors of its own.
            yield Finding("broker", Status.FAILED, f"Cannot use the broker: {error}", advice)


def check_workers(is_stopped: bool, has_broker: bool) -> Iterator[Finding]:
    """Look for workers, and send them a message. `is_stopped` says that the embedded server is known to be down."""
    deadline = time.monotonic() + (0 if is_stopped else _SWEEP_WAIT_SECONDS)
    while not (names := workers.list_workers()) and time.monotonic() < deadline:
        time.sleep(0.1)  # A worker that has just started, or has just reconnected, shows at its next sweep.
    if not names:
        advice = _START_ADVICE if is_stopped else "Start `scenebox worker`. If one runs, its log says what it lacks."
        yield Finding("workers", Status.FAILED, "No worker is running, so no job will start.", advice)
        return
    running = f"{len(names)} running ({', '.join(names)})."
    at_work = Chunk.objects.filter(state=Chunk.State.RUNNING, due_at__gt=Now())
    if not has_broker:
        yield Finding("workers", Status.FAILED, f"{running} No message can reach them.", "Mend the broker first.")
    elif workers.ping(_PING_SECONDS):
        yield Finding("workers", Status.OK, f"{running} A message through the broker was answered.")
    elif count := at_work.count():
        yield Finding("workers", Status.OK, f"{running} All are busy, with {count} chunks of jobs.")
    else:
        advice = "Give every process the same CELERY_BROKER_URL, and restart the workers."
        yield Finding("workers", Status.FAILED, f"{running} None has answered a message, and none is busy.", advice)
    waiting = Chunk.objects.filter(state=Chunk.State.PENDING, due_at__lt=Now() - timedelta(minutes=_LONG_WAIT_MINUTES))
    if waiting.exists():
        message = f"Some work has waited for over {_LONG_WAIT_MINUTES} minutes."
        yield Finding("workers", Status.WARNING, message, "Add workers, or raise SCENEBOX_WORKER_PROCESSES.")


def check_web_server(web: WebServer | None, is_stopped: bool) -> Iterator[Finding]:
    if web is None:
        if is_stopped:
            yield Finding("web server", Status.FAILED, "No server runs on this data directory.", _START_ADVICE)
        else:
            yield Finding("web server", Status.SKIPPED, "None runs here.", "Give its address with --url.")
        return
    advice = "Start `scenebox web`" if os.environ.get("DATABASE_URL") else "Start `scenebox serve`"
    try:
        status, body = fetch_start(f"{clean_url(web.url, '--url')}/healthz", web.headers)
    except SceneBoxError as error:
        yield Finding("web server", Status.FAILED, str(error), f"{advice}, or give its address with --url.")
        return
    if (status, body.strip()) == (200, b"ok"):
        yield Finding("web server", Status.OK, f"{web.url} answers.")
        return
    advice = "Check the address and any proxy, and read the server's log."
    if status == 400:
        advice = "Give --url with a name that is in the server's SCENEBOX_ALLOWED_HOSTS."
    yield Finding("web server", Status.FAILED, f"{web.url}/healthz answers with {status}, and not with ok.", advice)


def format_size(size: int) -> str:
    return filesizeformat(size).replace("\xa0", " ")
