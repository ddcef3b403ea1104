"""Lets another process see the workers through the database, which is all that it is sure to share with them."""

import os
import socket

from celery import current_app, shared_task
from django.db import connection

from curation.core.sql import execute, fetch_all

PING_TASK = "scenebox.ping"
_CHANNEL = "scenebox_pong"
_NAME_PREFIX = "scenebox worker "
_SILENT_SECONDS = 60


def announce() -> None:
    """Name this connection as a worker's. A worker calls this at each sweep, and the name ends with its process."""
    execute("SELECT set_config('application_name', %s, false)", [f"{_NAME_PREFIX}{os.getpid()}@{socket.gethostname()}"])


def list_workers() -> list[str]:
    """Return `PID@HOST` of each worker that has swept lately."""
    statement = """
        SELECT DISTINCT application_name FROM pg_stat_activity
        WHERE datname = current_database() AND starts_with(application_name, %s)
            AND (state IS DISTINCT FROM 'idle' OR state_change > now() - make_interval(secs => %s))
        ORDER BY 1
    """
    return [name.removeprefix(_NAME_PREFIX) for (name,) in fetch_all(statement, [_NAME_PREFIX, _SILENT_SECONDS])]


@shared_task(name=PING_TASK)
def answer_ping() -> None:
    execute(f"NOTIFY {_CHANNEL}")


def ping(seconds: float) -> bool:
    """Send a message through the broker, and return whether a worker of this database has taken it in time."""
    execute(f"LISTEN {_CHANNEL}")
    try:
        # Declaring the queue would subscribe us to its notifications.
        current_app.send_task(PING_TASK, retry=False, declare=[])
        return bool(list(connection.connection.notifies(timeout=seconds, stop_after=1)))
    finally:
        execute(f"UNLISTEN {_CHANNEL}")
