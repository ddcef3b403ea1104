"""Fetches the blocks of the coming windows ahead of need, within a budget of bytes."""

import queue
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future

import numpy as np

from scenebox.loader.fetch import Closed, Fetcher
from scenebox.loader.order import WINDOW_BYTES, Window
from scenebox.loader.ranges import CONNECTIONS
from scenebox.shards.blocks import Block, PackedSample

_Block = Future[Block]
_PACE = 3
"""The next window has been asked for once a third of this one is given out."""


class Prefetcher:
    """Its threads are daemons, unlike an executor's, so that a stalled request cannot hold up the exit."""

    def __init__(self, fetcher: Fetcher) -> None:
        self._fetcher = fetcher
        self._planned: deque[tuple[int, _Block]] = deque()
        self._requests: queue.SimpleQueue[tuple[int, _Block] | None] = queue.SimpleQueue()
        self._idle_threads = threading.Semaphore(0)
        self._lock = threading.Lock()
        self._is_closed = False
        self.threads: list[threading.Thread] = []

    def samples(self, windows: Iterable[Window]) -> Iterator[PackedSample]:
        """Holds one window, and at most as much again on its way."""
        sizes = self._fetcher.index()["tar_length"]
        coming = iter(windows)
        ahead: deque[tuple[Window, dict[int, _Block], int]] = deque()
        passed = 0
        while True:
            # The budget starts small, or the first batch would wait on the work for later ones.
            while sum(size for _, _, size in list(ahead)[1:]) < min(WINDOW_BYTES * 0.9, passed + 1):
                if (window := next(coming, None)) is None:
                    break
                numbers = np.unique(window.blocks)
                ahead.append((window, {n: self._plan(n) for n in numbers.tolist()}, int(sizes[numbers].sum())))
            if not ahead:
                return
            passed += ahead[0][2]
            yield from self._in_order(*ahead.popleft()[:2])

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for _ in self.threads:
                self._requests.put(None)
        self._fetcher.close()

    def _in_order(self, window: Window, coming: dict[int, _Block]) -> Iterator[PackedSample]:
        """If the network is behind, all that is planned is asked for at once.

        Otherwise the requests are spread over the start of this window: a burst of them would hold up decoding.
        """
        if not all(block.done() for block in coming.values()):
            self._request(len(self._planned))
        blocks = {number: block.result() for number, block in coming.items()}
        per_sample, owed = _PACE * len(self._planned) / len(window.blocks), 0.0
        for block, number in zip(window.blocks.tolist(), window.numbers.tolist(), strict=True):
            if (owed := owed + per_sample) >= 1:
                self._request(int(owed))
                owed %= 1
            yield blocks[block].sample(number)

    def _plan(self, number: int) -> _Block:
        self._planned.append((number, Future()))
        return self._planned[-1][1]

    def _request(self, count: int) -> None:
        with self._lock:
            if self._is_closed:
                raise Closed
            for _ in range(min(count, len(self._planned))):
                self._requests.put(self._planned.popleft())
                if not self._idle_threads.acquire(blocking=False) and len(self.threads) < CONNECTIONS:
                    self.threads.append(threading.Thread(target=self._serve, name="scenebox-fetch", daemon=True))
                    self.threads[-1].start()

    def _serve(self) -> None:
        while request := self._requests.get():
            try:
                request[1].set_result(Block(self._fetcher.block(request[0])))
            except BaseException as error:
                request[1].set_exception(error)
            del request  # An idle thread must not keep its last block alive.
            if self._requests.empty():
                self._idle_threads.release()
