"""Runs functions on threads, and requests a second time if they are late."""

import queue
import statistics
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

from scenebox.loader.stats import LoaderStats

_T = TypeVar("_T")

_JOIN_SECONDS = 5
# A request is late once it has taken this many times as long as the usual one of its size, and at least this long.
_LATE_FACTOR = 5
_MIN_LATE_SECONDS = 1.0
# Up to this size, a request's time is mostly latency.
_SMALL_REQUEST_BYTES = 2**20
# Second requests are rationed, since they would only add to the load of a store that is slow for everyone.
_REQUESTS_PER_SECOND_REQUEST = 20


class LoaderClosed(Exception):
    """The loader was closed, so nobody wants the result any more."""


class ThreadPool:
    """A thread pool that grows on demand, and starts tasks in the order in which they come.

    Unlike those of `ThreadPoolExecutor`, its threads are daemons, so a stalled request cannot hold up the exit.
    """

    def __init__(self, name: str, max_threads: int) -> None:
        self._name = f"scenebox-{name}"
        self._max_threads = max_threads
        self._tasks: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = queue.SimpleQueue()
        self._idle_threads = threading.Semaphore(0)
        self._lock = threading.RLock()  # The garbage collector may close the pool on a thread that holds this.
        self._threads: list[threading.Thread] = []
        self.closed = threading.Event()

    def submit(self, function: Callable[[], _T]) -> Future[_T]:
        future: Future[_T] = Future()
        with self._lock:
            if self.closed.is_set():
                raise LoaderClosed
            self._tasks.put((future, function))
            if not self._idle_threads.acquire(blocking=False) and len(self._threads) < self._max_threads:
                self._threads.append(threading.Thread(target=self._run, name=self._name, daemon=True))
                self._threads[-1].start()
        return future

    def close(self) -> None:
        """Refuse new tasks, and fail those that have not begun."""
        with self._lock:
            self.closed.set()
            for _ in self._threads:
                self._tasks.put(None)

    def join(self) -> None:
        """Wait a few seconds at most for the threads of a closed pool to end."""
        deadline = time.monotonic() + _JOIN_SECONDS
        for thread in self._threads:
            if thread.is_alive() and thread is not threading.current_thread():
                thread.join(max(0, deadline - time.monotonic()))

    def _run(self) -> None:
        while task := self._tasks.get():
            run_into(task[0], _refuse if self.closed.is_set() else task[1])
            del task  # An idle thread must not keep its last result alive.
            if self._tasks.empty():
                self._idle_threads.release()


class _Request(NamedTuple):
    function: Callable[[], Any]
    weight: float
    future: Future[Any]


class RequestPool(ThreadPool):
    """Runs requests that are safe to repeat. If one is late, it sends a second, and takes whichever ends first."""

    def __init__(self, max_threads: int, stats: LoaderStats) -> None:
        super().__init__("fetch", max_threads + 1)
        self._stats = stats
        # These may yet be sent again. Each has the time at which it began, under the id of its thread.
        self._watched: dict[int, tuple[_Request, float]] = {}
        self._durations: deque[float] = deque(maxlen=64)
        self._ration = 2.0

    def request(self, function: Callable[[], _T], size: int) -> Future[_T]:
        """Start a function that fetches about `size` bytes."""
        if not self._threads:
            self.submit(self._watch)
        request = _Request(function, max(1, size / _SMALL_REQUEST_BYTES), Future())
        self.submit(partial(self._send_first, request)).add_done_callback(partial(_pass_on, request.future))
        return request.future

    def stop_watching(self) -> None:
        """Send no second request for this thread's. One that has failed must keep to its pauses."""
        self._watched.pop(threading.get_ident(), None)

    def _send_first(self, request: _Request) -> Any:
        started_at = time.monotonic()
        self._watched[threading.get_ident()] = request, started_at
        try:
            result = request.function()
        finally:
            self.stop_watching()
        self._durations.append((time.monotonic() - started_at) / request.weight)
        self._ration += 1 / _REQUESTS_PER_SECOND_REQUEST
        return result

    def _watch(self) -> None:
        while not self.closed.wait(_MIN_LATE_SECONDS / 4):
            if self._durations:
                self._repeat_late_requests(usual_seconds=statistics.median(self._durations.copy()))

    def _repeat_late_requests(self, usual_seconds: float) -> None:
        for thread_id, (request, started_at) in self._watched.copy().items():
            allowed = max(_MIN_LATE_SECONDS, _LATE_FACTOR * usual_seconds * request.weight)
            if time.monotonic() - started_at > allowed and self._ration >= 1:
                self._watched.pop(thread_id, None)
                self._ration -= 1
                self._stats.add(retries=1)
                # If this one fails, the first still has its own attempts.
                self.submit(partial(_succeed_with, request.future, request.function))


def run_into(future: Future[_T], function: Callable[[], _T]) -> None:
    """Put the function's result or exception into the future."""
    try:
        future.set_result(function())
    except BaseException as error:
        future.set_exception(error)
        del future, function  # The traceback refers to this frame, so these would form a cycle.


def _succeed_with(future: Future[_T], function: Callable[[], _T]) -> None:
    future.set_result(function())


def _pass_on(future: Future[_T], finished: Future[_T]) -> None:
    with suppress(InvalidStateError):
        run_into(future, finished.result)


def _refuse() -> None:
    raise LoaderClosed
