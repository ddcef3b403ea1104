"""The Celery app. Without `CELERY_BROKER_URL`, its queue is a table in our own database."""

import logging
import os
from typing import Any

from celery import Celery, bootsteps
from django.conf import settings
from django.db import Error as DatabaseError
from django.db import close_old_connections
from psycopg.conninfo import make_conninfo

logger = logging.getLogger(__name__)
_SWEEP_SECONDS = 2.0


def uses_database_queue() -> bool:
    return not os.environ.get("CELERY_BROKER_URL")


def _broker() -> dict[str, Any]:
    if not uses_database_queue():
        return {"broker_url": os.environ["CELERY_BROKER_URL"], "worker_prefetch_multiplier": 1}
    database: dict[str, Any] = settings.DATABASES["default"]
    names = {"HOST": "host", "PORT": "port", "NAME": "dbname", "USER": "user", "PASSWORD": "password"}
    given: dict[str, Any] = {name: database.get(key) or None for key, name in names.items()}
    given["host"] = given["host"] or database.get("OPTIONS", {}).get("host")
    options = {
        "conn_string": make_conninfo(**given),
        "init_extension": False,
        "use_notify": True,
        "notify_throttle_interval_ms": 0,
        "wait_time_seconds": 0,
        "visibility_timeout": 60,
        "pool_size": 2,
        "pool_timeout": 5,
    }
    # With this transport, a worker whose prefetch is full looks for messages again only seconds later.
    return {"broker_url": "pgmq://database", "broker_transport_options": options, "worker_prefetch_multiplier": 64}


class Sweeper(bootsteps.StartStopStep):
    """Runs in each worker's main process, so it never waits behind a long chunk."""

    requires = ("celery.worker.components:Timer",)

    def start(self, worker: Any) -> None:
        self._timer = worker.timer.call_repeatedly(_SWEEP_SECONDS, self._sweep)

    def stop(self, worker: Any) -> None:
        self._timer.cancel()

    def _sweep(self) -> None:
        from curation.jobs.runner import sweep

        try:
            close_old_connections()
            sweep()
        except DatabaseError as error:
            logger.warning("The sweep for lost work failed: %s", error)


app = Celery("scenebox", include=["curation.jobs.tasks"])
app.conf.update(
    **_broker(),
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
    task_ignore_result=True,
    worker_enable_remote_control=False,
    worker_hijack_root_logger=False,
    worker_redirect_stdouts=False,
)
app.steps["worker"].add(Sweeper)
app.set_default()
