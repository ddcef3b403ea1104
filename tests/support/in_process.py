"""SceneBox's web server and worker as threads of the test process.

The threads share Django's settings with the tests, and a test that uses the `db` fixture needs those settings to name
another database. So the server is resumed for the tests that use it, and paused for all others.
"""

import io
import logging
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, redirect_stdout

import pytest
from celery import Celery
from django.conf import settings
from django.core.handlers.wsgi import WSGIHandler
from django.core.management import call_command
from django.core.servers.basehttp import ThreadedWSGIServer, WSGIRequestHandler
from django.db import close_old_connections, connections
from django.db.models.functions import Now
from django.test import override_settings

from curation.jobs.models import Chunk
from curation.jobs.runner import run_chunk, sweep
from curation.jobs.scheduling import claim_chunk
from scenebox_web import startup
from tests.support.database import SERVER_DATABASE, use_database
from tests.support.server import BaseServer

logger = logging.getLogger(__name__)

_WORKER_THREADS = 2
_SWEEP_SECONDS = 0.5
_LONG_POLL_SECONDS = 0.5


class InProcessServer(BaseServer):
    """The WSGI application on a loopback port, with threads that run its jobs.

    It differs from `scenebox serve` in three ways: no broker carries wake-ups, a failed chunk is retried without a
    back-off, and nothing builds the query cache, so SQL answers every query.
    """

    def __init__(self, data, db_blocker, packages):
        """Prepare to serve the data directory `data`, with the folder `packages` on the import path."""
        self.data_dir = data.path
        self._data, self._db_blocker, self._packages = data, db_blocker, packages
        self._connections = _ConnectionPool()
        self._workers = _Workers(self._connections)
        self._log = logging.StreamHandler(io.StringIO())
        self._log.setFormatter(logging.getLogger().handlers[0].formatter)
        self._overrides = None

    def __enter__(self):
        self._application = WSGIHandler()
        self._http = ThreadedWSGIServer(("127.0.0.1", 0), _RequestHandler)
        self._http.socket.listen(128)
        self._http.set_app(self._respond)
        self.port = self._http.server_port
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self._http.serve_forever, args=[0.1], name="web server", daemon=True).start()
        self.resume()
        startup.prepare()
        startup.ensure_administrator(self._data, replace_lost_token=True)
        return self

    def __exit__(self, *_):
        self.pause()
        self._http.shutdown()
        self._http.server_close()
        self._connections.close()

    @property
    def output(self):
        """Everything that was logged while the server was running."""
        return self._log.stream.getvalue()

    def manage(self, *arguments):
        """Run a management command, and return what it printed."""

        def run():
            with self._connections.borrow():
                call_command(*arguments)

        # Django refuses queries in a thread that has an event loop, as the test's own has under Playwright.
        with ThreadPoolExecutor(1) as pool, redirect_stdout(io.StringIO()) as printed:
            pool.submit(run).result()
        return printed.getvalue()

    def resume(self):
        """Point Django at the server's database and folders, and start running jobs."""
        if self._overrides:
            return
        self._overrides = overrides = ExitStack()
        overrides.enter_context(self._db_blocker.unblock())
        overrides.enter_context(use_database(SERVER_DATABASE))
        overrides.enter_context(
            override_settings(
                SCENEBOX_DATA_DIR=self._data.path,
                SCENEBOX_STORE=str(self._data.store),
                SCENEBOX_CACHE_DIR=self._data.cache,
            )
        )
        patch = overrides.enter_context(pytest.MonkeyPatch.context())
        patch.setattr(Celery, "send_task", lambda *_, **__: self._workers.wake())
        patch.syspath_prepend(self._packages)
        logging.getLogger().addHandler(self._log)
        overrides.callback(logging.getLogger().removeHandler, self._log)
        overrides.enter_context(self._workers.running())

    def pause(self):
        """Wait for the chunks that are running, and undo `resume`."""
        if self._overrides:
            self._overrides.close()
            self._overrides = None

    def _respond(self, environ, start_response):
        if "wait=true" in environ["QUERY_STRING"]:
            # The view would look at the job only every 50 ms, which is longer than most jobs of a test take.
            self._workers.wait_until_idle(_LONG_POLL_SECONDS)
        with self._connections.borrow(), closing(self._application(environ, start_response)) as response:
            yield from response


class _RequestHandler(WSGIRequestHandler):
    disable_nagle_algorithm = True

    def log_message(self, *_):
        """Log nothing: the application logs each request itself, without the secrets that a path may hold."""


class _ConnectionPool:
    """Open connections to the server's database, since connecting takes longer than most requests do."""

    def __init__(self):
        self._idle = queue.LifoQueue()

    @contextmanager
    def borrow(self):
        """Make a pooled connection this thread's default one."""
        own = connections["default"]
        try:
            borrowed = self._idle.get_nowait()
        except queue.Empty:
            borrowed = type(own)(settings.DATABASES["default"] | {"NAME": SERVER_DATABASE})
            borrowed.inc_thread_sharing()
        connections["default"] = borrowed
        try:
            yield
        finally:
            connections["default"] = own
            self._idle.put(borrowed)

    def close(self):
        while not self._idle.empty():
            self._idle.get().close()


class _Workers:
    """Threads that do what Celery's worker does: run the chunks that are due, and sweep now and then."""

    def __init__(self, connection_pool):
        self._connections = connection_pool
        self._changed = threading.Condition()
        self._wake_ups = 0
        self._busy_threads = 0
        self._stopping = threading.Event()

    @contextmanager
    def running(self):
        self._stopping.clear()
        targets = [self._sweep] + [self._work] * _WORKER_THREADS
        threads = [threading.Thread(target=target, name="worker", daemon=True) for target in targets]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            with self._changed:
                self._stopping.set()
                self._changed.notify_all()
            for thread in threads:
                thread.join()

    def wake(self):
        with self._changed:
            self._wake_ups = min(self._wake_ups + 1, _WORKER_THREADS)
            self._changed.notify_all()

    def wait_until_idle(self, seconds):
        with self._changed:
            self._changed.wait_for(lambda: not self._wake_ups and not self._busy_threads, seconds)

    def _work(self):
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._wake_ups or self._stopping.is_set())
                if self._stopping.is_set():
                    return
                self._wake_ups -= 1
                self._busy_threads += 1
            self._run_logging_errors(self._drain)
            with self._changed:
                self._busy_threads -= 1
                self._changed.notify_all()

    def _sweep(self):
        while not self._stopping.wait(_SWEEP_SECONDS):
            self._run_logging_errors(sweep)

    def _drain(self):
        while not self._stopping.is_set():
            if chunk := claim_chunk():
                run_chunk(chunk)
            elif not Chunk.objects.filter(state=Chunk.State.PENDING, failures__gt=0).update(due_at=Now()):
                return

    def _run_logging_errors(self, task):
        with self._connections.borrow():
            try:
                task()
            except Exception:
                logger.exception("A worker thread failed.")
                close_old_connections()
