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
from scenebox.shards.blocks import PackedSample, split_block

_Block = Future[list[PackedSample]]


class Prefetcher:
    """Its threads are daemons, unlike an executor's, so that a stalled request cannot hold up the exit."""

    def __init__(self, fetcher: Fetcher) -> None:
        self._fetcher = fetcher
        self._requests: queue.SimpleQueue[tuple[int, _Block] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._is_closed = False
        self.threads: list[threading.Thread] = []

    def samples(self, windows: Iterable[Window]) -> Iterator[PackedSample]:
        """Holds one window, and at most as much again on its way."""
        sizes = self._fetcher.index()["tar_length"]
        coming = iter(windows)
        requested: deque[tuple[Window, dict[int, _Block], int]] = deque()
        passed = 0
        while True:
            # The budget starts small, or the first batch would wait on the work for later ones.
            while sum(size for _, _, size in list(requested)[1:]) < min(WINDOW_BYTES * 0.9, passed + 1):
                if (window := next(coming, None)) is None:
                    break
                numbers = np.unique(window.blocks)
                blocks = {number: self._request(number) for number in numbers.tolist()}
                requested.append((window, blocks, int(sizes[numbers].sum())))
            if not requested:
                return
            passed += requested[0][2]
            ready = _in_order(*requested.popleft()[:2])
            while ready:
                yield ready.popleft()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for _ in self.threads:
                self._requests.put(None)
        self._fetcher.close()

    def _request(self, number: int) -> _Block:
        block: _Block = Future()
        with self._lock:
            if self._is_closed:
                raise Closed
            self._requests.put((number, block))
            if len(self.threads) < CONNECTIONS:
                self.threads.append(threading.Thread(target=self._serve, name="scenebox-fetch", daemon=True))
                self.threads[-1].start()
        return block

    def _serve(self) -> None:
        while request := self._requests.get():
            try:
                request[1].set_result(split_block(self._fetcher.block(request[0])))
            except BaseException as error:
                request[1].set_exception(error)
            del request  # An idle thread must not keep its last block alive.


def _in_order(window: Window, blocks: dict[int, _Block]) -> deque[PackedSample]:
    samples = {number: blocks.pop(number).result() for number in list(blocks)}
    return deque(samples[block][n] for block, n in zip(window.blocks.tolist(), window.numbers.tolist(), strict=True))
