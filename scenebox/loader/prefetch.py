"""Fetches the blocks of the coming windows ahead of need, within a budget of bytes."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from functools import partial

import numpy as np

from scenebox.loader.fetch import Fetcher
from scenebox.loader.order import WINDOW_BYTES, Window
from scenebox.loader.range_requests import CONNECTIONS
from scenebox.loader.threads import DaemonPool
from scenebox.shards.reader import Block, PackedSample, inflate_into

_Block = Future[Block]
_PACE = 3
"""The next window has been asked for once a third of this one is given out."""


class Prefetcher:
    def __init__(self, fetcher: Fetcher, inflating_threads: int) -> None:
        self._fetcher = fetcher
        self._planned: deque[tuple[int, _Block]] = deque()
        self._fetching = DaemonPool("scenebox-fetch", CONNECTIONS)
        self._inflating = DaemonPool("scenebox-inflate", inflating_threads)

    @property
    def threads(self) -> list[threading.Thread]:
        return [*self._fetching.threads, *self._inflating.threads]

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
        self._fetching.close()
        self._inflating.close()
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
        for _ in range(min(count, len(self._planned))):
            number, block = self._planned.popleft()
            self._fetching.fulfil(block, partial(self._fetch, number))

    def _fetch(self, number: int) -> Block:
        return Block(self._fetcher.block(number, self._inflate))

    def _inflate(self, tar: memoryview, stored: memoryview) -> None:
        """On a few threads only: zlib makes its own output, and malloc keeps that much for each thread that asked."""
        done: Future[None] = Future()
        self._inflating.fulfil(done, partial(inflate_into, tar, stored))
        done.result()
