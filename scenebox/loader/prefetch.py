"""Fetches the samples of the coming windows on many threads before they are needed, within a budget of bytes."""

import itertools
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import numpy as np

from scenebox.loader.buffers import create_block_pool
from scenebox.loader.fetch import Downloader, FetchCancelled
from scenebox.loader.options import StreamOptions
from scenebox.loader.order import WINDOW_BYTES
from scenebox.loader.range_requests import MAX_CONNECTIONS, RangeReader
from scenebox.loader.readers import Reader, Samples, Task, open_reader
from scenebox.loader.sources import SampleWindow, Source
from scenebox.loader.stats import LoaderStats
from scenebox.shards.reader import RawSample, inflate_into

# This is a little less than a window, so that one window ahead is enough even if its blocks do not fill it.
_LOOKAHEAD_BYTES = WINDOW_BYTES * 0.9
# Requests go out this many times as fast as samples, so the next window is requested within a third of this one.
_REQUEST_PACE = 3


class _PlannedWindow(NamedTuple):
    """A window with the futures of what holds its samples, which may not have been requested yet."""

    window: SampleWindow
    results: list[Future[Samples]]
    result_numbers: np.ndarray
    indexes: np.ndarray
    size: int


class Prefetcher:
    """Turns windows into samples. It holds the current window's bytes, and at most as much again on its way."""

    def __init__(self, source: Source, options: StreamOptions, stats: LoaderStats, inflate_threads: int) -> None:
        self._handles = [version.handle for version in source.versions]
        buffers = create_block_pool()
        # Versions in one store share their connections, so that a mix of many does not run out of descriptors.
        stores = {handle: urlsplit(handle.any_url)._replace(path="", query="").geturl() for handle in self._handles}
        connections = {store: RangeReader(store) for store in set(stores.values())}
        self._downloaders = {
            handle: Downloader(handle, options, stats, buffers, connections[store]) for handle, store in stores.items()
        }
        self._readers: dict[int, Reader] = {}
        self._unrequested: deque[Task] = deque()
        self._fetch_pool = _DaemonThreadPool("scenebox-fetch", MAX_CONNECTIONS)
        self._inflate_pool = _DaemonThreadPool("scenebox-inflate", inflate_threads)

    @property
    def threads(self) -> list[threading.Thread]:
        return [*self._fetch_pool.threads, *self._inflate_pool.threads]

    def iter_samples(self, windows: Iterable[SampleWindow]) -> Iterator[RawSample]:
        """Yield the windows' samples in order."""
        for version in range(len(self._handles)):
            self._get_reader(version)  # This fetches any block index now, with the loader's options.
        upcoming = iter(windows)
        planned: deque[_PlannedWindow] = deque()
        consumed_bytes = 0
        while True:
            # The budget starts small, or the first batch would wait on the work for later ones.
            budget = min(_LOOKAHEAD_BYTES, consumed_bytes + 1)
            while sum(later.size for later in itertools.islice(planned, 1, None)) < budget:
                window = next(upcoming, None)
                if window is None:
                    break
                planned.append(self._plan(window))
            if not planned:
                return
            consumed_bytes += planned[0].size
            yield from self._iter_window(planned.popleft())

    def close(self) -> None:
        """Cancel all downloads, and let the threads end."""
        self._fetch_pool.close()
        self._inflate_pool.close()
        for downloader in self._downloaders.values():
            downloader.close()

    def _get_reader(self, version: int) -> Reader:
        if version not in self._readers:
            handle = self._handles[version]
            self._readers[version] = open_reader(
                handle, self._downloaders[handle], self._fetch_pool.submit, self._inflate
            )
        return self._readers[version]

    def _plan(self, window: SampleWindow) -> _PlannedWindow:
        results: list[Future[Samples]] = []
        result_numbers, indexes = np.empty_like(window.rows), np.empty_like(window.rows)
        size = 0
        for version in np.unique(window.versions).tolist():
            own = window.versions == version
            rows, inverse = np.unique(window.rows[own], return_inverse=True)
            reads = self._get_reader(version).plan(rows)
            result_numbers[own] = len(results) + reads.result_numbers[inverse]
            indexes[own] = reads.indexes[inverse]
            results += reads.results
            self._unrequested += reads.tasks
            # A sample that is drawn again and again takes no more memory, but it does take the time of its draws.
            size += reads.size * len(inverse) // len(rows)
        return _PlannedWindow(window, results, result_numbers, indexes, size)

    def _iter_window(self, planned: _PlannedWindow) -> Iterator[RawSample]:
        """Yield one window's samples, and meanwhile request the blocks of later windows.

        If the network is behind, they are all requested at once. Otherwise the requests are spread over the start of
        this window, because a burst of them would hold up decoding.
        """
        window = planned.window
        if not all(future.done() for future in planned.results):
            self._request(len(self._unrequested))
        results = [future.result() for future in planned.results]
        requests_per_sample = _REQUEST_PACE * len(self._unrequested) / len(window.rows)
        requests_due = 0.0
        refs = zip(window.versions.tolist(), window.annotations.tolist(), window.draw_numbers.tolist(), strict=True)
        for number, index, ref in zip(planned.result_numbers.tolist(), planned.indexes.tolist(), refs, strict=True):
            requests_due += requests_per_sample
            if requests_due >= 1:
                self._request(int(requests_due))
                requests_due %= 1
            media, document = results[number].sample(index)
            yield media, document, ref

    def _request(self, count: int) -> None:
        for _ in range(min(count, len(self._unrequested))):
            self._fetch_pool.submit(*self._unrequested.popleft())

    def _inflate(self, tar: memoryview, compressed: memoryview) -> None:
        # Only a few threads inflate: zlib allocates its own output, and malloc keeps that much for each thread.
        future: Future[None] = Future()
        self._inflate_pool.submit(future, partial(inflate_into, tar, compressed))
        future.result()


class _DaemonThreadPool:
    """A thread pool that grows on demand.

    Unlike those of `ThreadPoolExecutor`, its threads are daemons, so a stalled request cannot hold up the exit.
    """

    def __init__(self, name: str, max_threads: int) -> None:
        self._name = name
        self._max_threads = max_threads
        self._tasks: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = queue.SimpleQueue()
        self._idle_threads = threading.Semaphore(0)
        self._lock = threading.Lock()
        self._is_closed = False
        self.threads: list[threading.Thread] = []

    def submit(self, future: Future[Any], function: Callable[[], Any]) -> None:
        """Run the function on a thread, and put its result or exception into the future."""
        with self._lock:
            if self._is_closed:
                raise FetchCancelled
            self._tasks.put((future, function))
            if not self._idle_threads.acquire(blocking=False) and len(self.threads) < self._max_threads:
                thread = threading.Thread(target=self._run, name=self._name, daemon=True)
                self.threads.append(thread)
                thread.start()

    def close(self) -> None:
        """Refuse new tasks. Those that were submitted still run, so that nobody waits for them in vain."""
        with self._lock:
            self._is_closed = True
            for _ in self.threads:
                self._tasks.put(None)

    def _run(self) -> None:
        while task := self._tasks.get():
            future, function = task
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)
            del task, future, function  # An idle thread must not keep its last block alive.
            if self._tasks.empty():
                self._idle_threads.release()
