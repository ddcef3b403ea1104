"""A pool of threads that grows on demand."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any


class Closed(Exception):
    """The pass has been left, and nobody wants the answer."""


class DaemonPool:
    """Its threads are daemons, unlike an executor's, so that a stalled request cannot hold up the exit."""

    def __init__(self, name: str, most_threads: int) -> None:
        self._name, self._most_threads = name, most_threads
        self._tasks: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = queue.SimpleQueue()
        self._idle_threads = threading.Semaphore(0)
        self._lock = threading.Lock()
        self._is_closed = False
        self.threads: list[threading.Thread] = []

    def fulfil(self, future: Future[Any], work: Callable[[], Any]) -> None:
        with self._lock:
            if self._is_closed:
                raise Closed
            self._tasks.put((future, work))
            if not self._idle_threads.acquire(blocking=False) and len(self.threads) < self._most_threads:
                self.threads.append(threading.Thread(target=self._serve, name=self._name, daemon=True))
                self.threads[-1].start()

    def close(self) -> None:
        """Work that was handed in is still done, so nobody waits for it in vain."""
        with self._lock:
            self._is_closed = True
            for _ in self.threads:
                self._tasks.put(None)

    def _serve(self) -> None:
        while task := self._tasks.get():
            try:
                task[0].set_result(task[1]())
            except BaseException as error:
                task[0].set_exception(error)
            del task  # An idle thread must not keep its last result alive.
            if self._tasks.empty():
                self._idle_threads.release()
