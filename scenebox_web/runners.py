"""The two kinds of server process. Django is set up before either starts."""

import gc
import logging
import os
import shutil
import socket
import warnings
from typing import Any

from celery.exceptions import SecurityWarning
from django.conf import settings
from gunicorn.app.base import BaseApplication

from scenebox_web.arbiter import ArbiterWithKeeper
from scenebox_web.data_dir import DataDir

_THREADS_PER_WEB_PROCESS = 16


class _WebServer(BaseApplication):
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        super().__init__()

    def load_config(self) -> None:
        options = {
            "bind": f"fd://{self._descriptor}",
            "workers": settings.SCENEBOX_WEB_PROCESSES,
            "worker_class": "gthread",
            "threads": _THREADS_PER_WEB_PROCESS,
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

        from scenebox_web.wsgi import application

        own_log = logging.getLogger("gunicorn.error")
        own_log.handlers, own_log.propagate = [], True
        get_resolver().check()  # Imports every view now, once, and not in each process's first request.
        _calm_garbage_collector()
        return application


def _calm_garbage_collector() -> None:
    """Bulk writes make many objects and no cycles. Looking through them and all of Django took a fifth of the time."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000, 2, 2)


def share_metrics(data: DataDir, descriptor: int) -> None:
    """Gives this server's processes a folder to count in. It must be named before prometheus_client is imported."""
    with socket.socket(fileno=os.dup(descriptor)) as listener:
        name = "-".join(map(str, [socket.gethostname(), *listener.getsockname()[:2]]))
    folder = data.metrics / name
    shutil.rmtree(folder, ignore_errors=True)
    data.create()
    folder.mkdir(mode=0o700, parents=True)
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(folder)


def run_web(descriptor: int) -> None:
    ArbiterWithKeeper(_WebServer(descriptor)).run()


def run_worker() -> None:
    from scenebox_web.celery import app

    # Celery warns root about pickled messages. Ours are JSON, and carry no arguments at all.
    os.environ["C_FORCE_ROOT"] = "1"
    warnings.filterwarnings("ignore", category=SecurityWarning)
    options = ["--without-mingle", "--without-gossip", "--without-heartbeat"]
    name = f"--hostname=scenebox-{os.getpid()}@{socket.gethostname()}"
    _calm_garbage_collector()
    app.start(["--quiet", "worker", f"--concurrency={settings.SCENEBOX_WORKER_PROCESSES}", name, *options])
