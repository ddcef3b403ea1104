"""The queue in the database, as processes that fork use it."""

import billiard
import psycopg
import pytest
from celery import Celery

from scenebox_web import celery
from scenebox_web.database import get_connection_options
from tests.support.waiting import wait_until

# This is all that the transport needs to connect.
QUEUE_LIST = """
    CREATE SCHEMA pgmq;
    CREATE FUNCTION pgmq.list_queues()
    RETURNS TABLE (queue_name text, is_partitioned bool, is_unlogged bool, created_at timestamptz)
    AS 'SELECT NULL, false, false, now() WHERE false' LANGUAGE sql
"""


@pytest.fixture
def session(database, monkeypatch):
    """Return a connection to the database that the queue is in."""
    options = get_connection_options()
    monkeypatch.delenv("CELERY_BROKER_URL")
    monkeypatch.setattr(celery, "get_connection_options", lambda: options | {"application_name": "queue"})
    with psycopg.connect(**options, autocommit=True) as connection:
        connection.execute(QUEUE_LIST)
        yield connection
        connection.execute("DROP SCHEMA pgmq CASCADE")


def test_a_forked_process_leaves_its_parents_connections_open(session):
    def list_sessions():
        return set(session.execute("SELECT pid FROM pg_stat_activity WHERE application_name = 'queue'"))

    with Celery(set_as_current=False, fixups=[]) as app:
        app.conf.update(celery._build_broker_settings())
        pool = app.connection_for_write().Pool(1)
    with pool.acquire() as broker:
        broker.connect()
        before = list_sessions()
        child = billiard.get_context("fork").Process(target=int)
        child.start()
        child.join()
        assert child.exitcode == 0 and broker.connected and before and before <= list_sessions()
    pool.force_close_all()
    wait_until(lambda: not list_sessions(), "the parent to close its connections")
