"""Fetches the blocks of the coming windows on many threads before they are needed, within a budget of bytes."""

import itertools
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from scenebox.loader.fetch import BlockFetcher, FetchCancelled
from scenebox.loader.order import WINDOW_BYTES, Window
from scenebox.loader.range_requests import MAX_CONNECTIONS
from scenebox.shards.reader import Block, RawSample, inflate_into

# This is a little less than a window, so that one window ahead is enough even if its blocks do not fill it.
_LOOKAHEAD_BYTES = WINDOW_BYTES * 0.9
# Requests go out this many times as fast as samples, so the next window is requested within a third of this one.
_REQUEST_PACE = 3


class _PlannedWindow(NamedTuple):
    """A window with a future for each of its blocks, which may not have been requested yet."""

    window: Window
    futures: dict[int, Future[Block]]
    tar_bytes: int


class Prefetcher:
    """Turns windows into samples. It holds the current window's blocks, and at most as much again on its way."""

    def __init__(self, fetcher: BlockFetcher, inflate_threads: int) -> None:
        self._fetcher = fetcher
        self._unrequested: deque[tuple[int, Future[Block]]] = deque()
        self._fetch_pool = _DaemonThreadPool("scenebox-fetch", MAX_CONNECTIONS)
        self._inflate_pool = _DaemonThreadPool("scenebox-inflate", inflate_threads)

    @property
    def threads(self) -> list[threading.Thread]:
        return [*self._fetch_pool.threads, *self._inflate_pool.threads]

    def iter_samples(self, windows: Iterable[Window]) -> Iterator[RawSample]:
        """Yield the windows' samples in order."""
        block_bytes = self._fetcher.get_index()["tar_length"]
        upcoming = iter(windows)
        planned: deque[_PlannedWindow] = deque()
        consumed_bytes = 0
        while True:
            # The budget starts small, or the first batch would wait on the work for later ones.
            budget = min(_LOOKAHEAD_BYTES, consumed_bytes + 1)
            while sum(later.tar_bytes for later in itertools.islice(planned, 1, None)) < budget:
                window = next(upcoming, None)
                if window is None:
                    break
                planned.append(self._plan(window, block_bytes))
            if not planned:
                return
            consumed_bytes += planned[0].tar_bytes
            yield from self._iter_window(planned.popleft())

    def close(self) -> None:
        """Cancel all downloads, and let the threads end."""
        self._fetch_pool.close()
        self._inflate_pool.close()
        self._fetcher.close()

    def _plan(self, window: Window, block_bytes: np.ndarray) -> _PlannedWindow:
        block_ids = np.unique(window.blocks)
        futures: dict[int, Future[Block]] = {block_id: Future() for block_id in block_ids.tolist()}
        self._unrequested.extend(futures.items())
        return _PlannedWindow(window, futures, int(block_bytes[block_ids].sum()))

    def _iter_window(self, planned: _PlannedWindow) -> Iterator[RawSample]:
        """Yield one window's samples, and meanwhile request the blocks of later windows.

        If the network is behind, they are all requested at once. Otherwise the requests are spread over the start of
        this window, because a burst of them would hold up decoding.
        """
        window, futures, _ = planned
        if not all(future.done() for future in futures.values()):
            self._request(len(self._unrequested))
        blocks = {block_id: future.result() for block_id, future in futures.items()}
        requests_per_sample = _REQUEST_PACE * len(self._unrequested) / len(window.blocks)
        requests_due = 0.0
        for block_id, index in zip(window.blocks.tolist(), window.indices.tolist(), strict=True):
            requests_due += requests_per_sample
            if requests_due >= 1:
                self._request(int(requests_due))
                requests_due %= 1
            yield blocks[block_id].sample(index)

    def _request(self, count: int) -> None:
        for _ in range(min(count, len(self._unrequested))):
            block_id, future = self._unrequested.popleft()
            self._fetch_pool.submit(future, partial(self._fetch, block_id))

    def _fetch(self, block_id: int) -> Block:
        return Block(self._fetcher.get_block(block_id, self._inflate))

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
