"""Watches a running chunk: it extends the lease, limits the SQL statements, and stops them when the lease ends."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import connection
from psycopg.pq import TransactionStatus

from curation.core.sql import execute
from curation.jobs.lease import Lease
from curation.jobs.transitions import seconds_from_now

logger = logging.getLogger(__name__)
_LOOK_SECONDS = 1
_STATEMENT_LIMIT_IN_QUERIES = 10


def get_statement_seconds() -> float:
    """Return the limit of any statement in a job. One that holds a user's query has the shorter limit of queries."""
    return settings.SCENEBOX_QUERY_SECONDS * _STATEMENT_LIMIT_IN_QUERIES


@contextmanager
def watching(lease: Lease, calls_vendor: bool) -> Iterator[None]:
    """Run a step's block. A step that calls a vendor may still record what it has sent after its lease has ended."""

    def check_lease(run: Callable[..., Any], statement: str, *arguments: Any) -> Any:
        if not str(statement).startswith(("ROLLBACK", "RELEASE")):
            lease.check()
        return run(statement, *arguments)

    with ExitStack() as cleanup:
        if not connection.in_atomic_block:  # Otherwise no other connection can see the lease.
            cleanup.enter_context(_limited_session(lease))
            cleanup.enter_context(_heartbeat(lease))
        if not calls_vendor:
            cleanup.enter_context(connection.execute_wrapper(check_lease))
        yield


def cancel_statement(chunk_id: int, attempt: int) -> None:
    """Cancel what PostgreSQL is doing for this attempt at a chunk, unless it has only just begun."""
    statement = """
        SELECT pg_cancel_backend(pid) FROM pg_stat_activity
        WHERE application_name = %s AND datname = current_database() AND usename = session_user AND state = 'active'
            AND query_start < clock_timestamp() - interval '0.25 seconds'
    """
    execute(statement, [_get_session_name(chunk_id, attempt)])


def _get_session_name(chunk_id: int, attempt: int) -> str:
    return f"scenebox chunk {chunk_id} attempt {attempt}"


@contextmanager
def _limited_session(lease: Lease) -> Iterator[None]:
    name = _get_session_name(lease.chunk.pk, lease.chunk.attempt)
    limits = [int(seconds * 1000) for seconds in (get_statement_seconds(), settings.SCENEBOX_QUERY_SECONDS)]
    execute("SET application_name = %s; SET statement_timeout = %s; SET lock_timeout = %s", [name, *limits])
    try:
        yield
    finally:
        if connection.connection and connection.connection.info.transaction_status != TransactionStatus.IDLE:
            connection.close()  # It is broken, or the step has left in the middle of reading a statement's rows.
        with suppress(DatabaseError):  # The settings have then ended with the connection.
            execute("RESET application_name; RESET statement_timeout; RESET lock_timeout")


@contextmanager
def _heartbeat(lease: Lease) -> Iterator[None]:
    """Extend the lease from a thread. Once that is no longer possible, mark it lost and cancel the step's SQL."""
    stopped = threading.Event()
    seconds = settings.SCENEBOX_LEASE_SECONDS

    def beat() -> None:
        extended_at = time.monotonic()
        while not stopped.wait(min(_LOOK_SECONDS, seconds / 6)):
            try:
                if time.monotonic() - extended_at < seconds / 6:
                    holds = lease.own_row().exists()
                else:
                    holds = bool(lease.own_row().update(due_at=seconds_from_now(seconds)))
                    extended_at = time.monotonic()
                if not holds and not lease.is_ending:
                    lease.lost = True
                    cancel_statement(lease.chunk.pk, lease.chunk.attempt)
            except DatabaseError as error:
                logger.warning("Could not extend the lease on %s: %s", lease.chunk, error)
                connection.close()
        connection.close()

    thread = threading.Thread(target=beat, name="heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()
