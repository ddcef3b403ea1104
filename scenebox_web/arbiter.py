"""Gunicorn's master, which also keeps one process running that looks after the query cache."""

import os
import signal
import time
import traceback
from typing import NoReturn

import psutil
from gunicorn.arbiter import Arbiter

from scenebox_web.embedded.processes import end_with_parent, is_alive

_SECONDS_BETWEEN_STARTS = 5


class ArbiterWithKeeper(Arbiter):
    """The keeper is a process of its own, so that building holds no request's interpreter lock."""

    _keeper: psutil.Process | None = None
    _next_start = 0.0

    def manage_workers(self) -> None:
        super().manage_workers()
        if not (self._keeper and is_alive(self._keeper)) and time.monotonic() >= self._next_start:
            self._next_start = time.monotonic() + _SECONDS_BETWEEN_STARTS
            self._keeper = psutil.Process(os.fork() or self._become_keeper())

    def _become_keeper(self) -> NoReturn:
        try:
            from curation.query.columnar.refresher import run_refresher

            end_with_parent(self.pid, signal.SIGKILL)
            for number in (*self.SIGNALS, signal.SIGCHLD):
                signal.signal(number, signal.SIG_DFL)
            for listener in self.LISTENERS:
                listener.sock.close()
            run_refresher()
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(1)  # Never back into the master's loop.
