"""Runs this process as the web server, a worker or the query cache's refresher. Django must be set up first."""

import gc
import logging
import os
import resource
import shutil
import socket
import warnings
from contextlib import suppress
from typing import Any, NoReturn

from celery.exceptions import SecurityWarning
from django.conf import settings
from gunicorn.app.base import BaseApplication

from scenebox_web.data_dir import DataDir

_OPEN_FILES = 65_536


class _WebServer(BaseApplication):
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        super().__init__()

    def load_config(self) -> None:
        from scenebox_web.slow_clients import THREADS, Worker

        options = {
            "bind": f"fd://{self._descriptor}",
            "workers": settings.SCENEBOX_WEB_PROCESSES,
            "worker_class": Worker,
            "threads": THREADS,
            "worker_connections": 3 * THREADS,
            "preload_app": True,
            "keepalive": 75,
            "graceful_timeout": 5,
            "limit_request_line": 8190,
            "loglevel": "warning",
            "control_socket_disable": True,
        }
        for name, value in options.items():
            self.cfg.set(name, value)

    def load(self) -> Any:
        from django.urls import get_resolver

        from scenebox_web.slow_clients import SlottedApplication
        from scenebox_web.wsgi import application

        # Gunicorn's messages go through our handler, which hides secrets.
        gunicorn_logger = logging.getLogger("gunicorn.error")
        gunicorn_logger.handlers = []
        gunicorn_logger.propagate = True
        get_resolver().check()  # This imports every view once, and not in each process's first request.
        _tune_garbage_collector()
        return SlottedApplication(application)


def _tune_garbage_collector() -> None:
    """Make collections rarer and smaller. By default they take a fifth of a bulk write's time, and free nothing."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000, 2, 2)


def create_metrics_folder(data: DataDir, descriptor: int) -> None:
    """Give the web processes a folder for their shared counters. Call this before importing prometheus_client."""
    with socket.socket(fileno=os.dup(descriptor)) as listener:
        name = "-".join(map(str, [socket.gethostname(), *listener.getsockname()[:2]]))
    folder = data.metrics / name
    shutil.rmtree(folder, ignore_errors=True)
    data.remove_idle_metrics()
    data.create()
    folder.mkdir(mode=0o700, parents=True)
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(folder)


def run_web(descriptor: int) -> None:
    _raise_open_file_limit()
    _WebServer(descriptor).run()


def _raise_open_file_limit() -> None:
    """A download holds a socket and a file, so the usual limit of 1,024 would end before the threads do."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(ValueError, OSError):  # macOS has a lower limit than it reports.
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def run_refresher() -> NoReturn:
    from curation.query.columnar import refresher

    _tune_garbage_collector()
    refresher.run_refresher()


def run_worker() -> None:
    from scenebox_web.celery import app

    # Celery warns root about pickled messages. Ours are JSON, and carry no arguments at all.
    os.environ["C_FORCE_ROOT"] = "1"
    warnings.filterwarnings("ignore", category=SecurityWarning)
    options = ["--without-mingle", "--without-gossip", "--without-heartbeat"]
    name = f"--hostname=scenebox-{os.getpid()}@{socket.gethostname()}"
    _tune_garbage_collector()
    app.start(["--quiet", "worker", f"--concurrency={settings.SCENEBOX_WORKER_PROCESSES}", name, *options])
