"""The Celery app. Without `CELERY_BROKER_URL`, its queue is a table in our own database."""

import logging
import mmap
import os
from typing import Any
from urllib.parse import quote

import billiard
from billiard.process import BaseProcess
from celery import Celery, bootsteps, signals
from celery.concurrency.prefork import process_initializer
from celery.worker import state
from django.db import Error as DatabaseError
from django.db import close_old_connections, connections
from psycopg.conninfo import make_conninfo

from scenebox_web.database import get_connection_options

logger = logging.getLogger(__name__)
_SWEEP_SECONDS = 2.0
_DISPATCH_SECONDS = 0.5
_FORK = billiard.get_context("fork")


def uses_database_queue() -> bool:
    return not os.environ.get("CELERY_BROKER_URL")


def _build_broker_settings() -> dict[str, Any]:
    if not uses_database_queue():
        return {
            "broker_url": os.environ["CELERY_BROKER_URL"],
            # A request that starts a job must not hang while the broker is away.
            "broker_transport_options": {"socket_connect_timeout": 2, "socket_timeout": 10, "max_retries": 0},
            "worker_prefetch_multiplier": 1,
        }
    # pgmq keeps five parts of an address and joins them unquoted, the password last. Putting the whole address
    # after an empty password overrides the rest, and brings `sslmode` and passwords with spaces through.
    address = quote("'' " + make_conninfo(**get_connection_options()), safe="")
    options = {
        "conn_string": f"postgresql://overridden:{address}@localhost/",
        "init_extension": False,
        "use_notify": True,
        "notify_throttle_interval_ms": 0,
        "wait_time_seconds": 0,
        "visibility_timeout": 60,
        "pool_size": 2,
        "pool_timeout": 5,
    }
    return {
        "broker_url": "pgmq://database",
        "broker_transport": "scenebox_web.database_queue:Transport",
        "broker_transport_options": options,
        # With this transport, a worker whose prefetch is full looks for messages again only seconds later.
        "worker_prefetch_multiplier": 64,
    }


class Sweeper(bootsteps.StartStopStep):
    """Looks for lost work every few seconds. It runs in the worker's main process, so no long chunk delays it."""

    requires = ("celery.worker.components:Timer",)

    def start(self, worker: Any) -> None:
        self._timer = worker.timer.call_repeatedly(_SWEEP_SECONDS, self._sweep)

    def stop(self, worker: Any) -> None:
        self._timer.cancel()

    def _sweep(self) -> None:
        from curation.jobs.runner import sweep
        from scenebox_web.monitoring import workers

        try:
            close_old_connections()
            workers.announce()
            sweep()
        except DatabaseError as error:
            logger.warning("The sweep for lost work failed: %s", error)


class Dispatcher(bootsteps.StartStopStep):
    """Finds a process for chunks that are left waiting.

    A chunk cannot be interrupted, and may take minutes. While all processes are busy, a project with nothing running
    therefore gets a spare process, which ends when that is no longer so. A second one serves users in the same way.
    """

    requires = ("celery.worker.components:Timer",)

    def start(self, worker: Any) -> None:
        self._spares: dict[str, BaseProcess] = {}
        self._is_stopping = mmap.mmap(-1, 1)  # Forked processes share this byte.
        self._timer = worker.timer.call_repeatedly(_DISPATCH_SECONDS, self._dispatch, (worker,))

    def stop(self, worker: Any) -> None:
        self._timer.cancel()
        self._is_stopping[0] = 1
        for spare in self._spares.values():
            spare.join()

    def _dispatch(self, worker: Any) -> None:
        from curation.jobs.scheduling import Claim, has_work
        from curation.jobs.transitions import wake_workers

        self._spares = {claim: spare for claim, spare in self._spares.items() if spare.is_alive()}
        try:
            close_old_connections()
            if len(state.active_requests) < worker.concurrency:
                if has_work():  # No message tells of a chunk that was put off and has become due.
                    wake_workers(1)
                return
            for claim in (Claim.IDLE_PROJECT, Claim.IDLE_USER):
                if claim not in self._spares and has_work(claim, waited_seconds=_DISPATCH_SECONDS):
                    connections.close_all()  # The new process must not share a connection with this one.
                    spare = _FORK.Process(target=self._run_spare, args=(worker.hostname, claim), daemon=True)
                    spare.start()
                    self._spares[claim] = spare
                    return
        except DatabaseError:
            pass  # The sweep logs that the database is away.
        except OSError as error:
            logger.warning("Could not start a spare process: %s", error)

    def _run_spare(self, hostname: str, claim: Any) -> None:
        from curation.jobs.runner import run_chunk
        from curation.jobs.scheduling import claim_chunk

        process_initializer(app, hostname)
        try:
            while not self._is_stopping[0] and (chunk := claim_chunk(claim)):
                run_chunk(chunk)
        except DatabaseError as error:
            logger.warning("A spare process lost the database: %s", error)
        connections.close_all()


@signals.setup_logging.connect
def keep_django_logging(**_: Any) -> None:
    """Keep Celery from adding its own log handlers, which would not hide secrets. Any receiver has that effect."""


app = Celery("scenebox", include=["curation.jobs.tasks", "scenebox_web.monitoring.workers"])
app.conf.update(
    **_build_broker_settings(),
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
    task_ignore_result=True,
    worker_enable_remote_control=False,
    worker_redirect_stdouts=False,
)
app.steps["worker"].update([Sweeper, Dispatcher])
app.set_default()
