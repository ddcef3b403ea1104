"""Fetches whole windows before they are needed, and cuts them into batches.

A fetched window is one run of bytes, so that any process can read it from shared memory. It starts with a table that
has a row for each sample, and goes on with their media and documents.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import numpy as np

from scenebox.loader.buffers import Allocate, BufferPool
from scenebox.loader.fetch import Downloader, retry_if_moved
from scenebox.loader.handle import ManifestHandle
from scenebox.loader.options import StreamOptions
from scenebox.loader.order import WINDOW_BYTES
from scenebox.loader.range_requests import MAX_CONNECTIONS, RangeReader
from scenebox.loader.readers import open_reader
from scenebox.loader.sources import SampleWindow
from scenebox.loader.stats import LoaderStats
from scenebox.loader.threads import RequestPool, ThreadPool
from scenebox.shards.reader import RawSample

# A row has the starts of the media and the document, the end of the document, and the `SampleRef`.
_TABLE_ROW = np.dtype((np.int64, 6))
# A window has only a few large files, so more windows are fetched until this many samples are on their way.
_MIN_SAMPLES_AHEAD = 32
_MAX_BYTES_FOR_MORE_SAMPLES = 256 * 2**20
_MAX_WINDOWS_AT_ONCE = 32


class WindowSlice(NamedTuple):
    """Names the samples from `start` up to `stop` of a fetched window."""

    window: Any
    start: int
    stop: int


class WindowFetcher:
    """Fetches and verifies windows on threads of its own, into memory from `allocate`."""

    def __init__(
        self, handles: Sequence[ManifestHandle], options: StreamOptions, stats: LoaderStats, allocate: Allocate
    ) -> None:
        self._allocate = allocate
        self._requests = RequestPool(MAX_CONNECTIONS, stats)
        self._buffers = buffers = BufferPool()
        # Versions in one store share their connections, so that a mix of many does not run out of descriptors.
        stores = {handle: urlsplit(handle.any_url)._replace(path="", query="").geturl() for handle in handles}
        connections = {store: RangeReader(store) for store in set(stores.values())}
        self._downloaders = {
            handle: Downloader(handle, options, stats, buffers, connections[store], self._requests.stop_watching)
            for handle, store in stores.items()
        }
        self._windows = ThreadPool("window", _MAX_WINDOWS_AT_ONCE)
        self._readers = [open_reader(handle, self._downloaders[handle], self._requests.request) for handle in handles]
        self._readers_lock = threading.Lock()

    def fetch(self, window: SampleWindow) -> Future[np.ndarray]:
        return self._windows.submit(partial(retry_if_moved, self._fetch, window))

    def close(self) -> None:
        """Cancel all downloads, and wait for the threads to end."""
        self._windows.close()
        self._requests.close()
        for downloader in self._downloaders.values():
            downloader.close()
        self._requests.join()
        self._windows.join()

    def _fetch(self, window: SampleWindow) -> np.ndarray:
        reads = []
        # A row that is drawn or cropped several times is fetched once. This numbers the distinct ones.
        numbers = np.empty_like(window.rows)
        count = 0
        with self._readers_lock:
            for version in np.unique(window.versions).tolist():
                own = window.versions == version
                rows, inverse = np.unique(window.rows[own], return_inverse=True)
                numbers[own] = count + inverse
                count += len(rows)
                reads.append(self._readers[version].read(rows))
        parts = [part for read in reads for sample in read for part in sample]
        bounds = np.cumsum([len(numbers) * _TABLE_ROW.itemsize, *map(len, parts)])
        fetched = self._allocate(int(bounds[-1]))
        columns = [bounds[2 * numbers + step] for step in range(3)]
        columns += [window.versions, window.annotations, window.draw_numbers]
        np.stack(columns, axis=1, out=np.frombuffer(fetched, _TABLE_ROW, len(numbers)))
        data = fetched.data
        for part, start in zip(parts, bounds.tolist(), strict=False):
            data[start : start + len(part)] = part
        if is_large_window(fetched):
            self._buffers.forget()
        return fetched


def is_large_window(fetched: np.ndarray) -> bool:
    """Return whether a window's memory is too much to keep for reuse, as every worker would come to keep as much."""
    return len(fetched) > 2 * WINDOW_BYTES


def list_samples(slices: Iterable[WindowSlice]) -> list[RawSample]:
    """Return views of the samples in slices of fetched windows."""
    samples: list[RawSample] = []
    for window, start, stop in slices:
        data = window.data
        for media, document, end, *ref in np.frombuffer(window, _TABLE_ROW, stop)[start:].tolist():
            samples.append((data[media:document], data[document:end], tuple(ref)))
    return samples


def iter_batches(
    windows: Iterable[SampleWindow], fetch: Callable[[SampleWindow], Future[Any]], fetchers: int, batch_size: int
) -> Iterator[list[WindowSlice]]:
    """Yield each batch once its windows have arrived. `fetchers` is the number of processes that `fetch` uses."""
    slices: list[WindowSlice] = []
    missing = batch_size
    for fetched, count in _fetch_ahead(iter(windows), fetch, fetchers):
        start = 0
        while start < count:
            stop = min(count, start + missing)
            slices.append(WindowSlice(fetched, start, stop))
            missing -= stop - start
            start = stop
            if not missing:
                yield slices
                slices, missing = [], batch_size
    if slices:
        yield slices


def _fetch_ahead(
    windows: Iterator[SampleWindow], fetch: Callable[[SampleWindow], Future[Any]], fetchers: int
) -> Iterator[tuple[Any, int]]:
    """Yield each fetched window with its number of samples, and keep about a window on its way for each fetcher."""
    requested: deque[tuple[SampleWindow, Future[Any]]] = deque()

    def wants_more(consumed_bytes: int) -> bool:
        later = [window for window, _ in requested][1:]
        size = sum(window.size for window in later)
        if sum(len(window.rows) for window in later) < _MIN_SAMPLES_AHEAD:
            budget: float = _MAX_BYTES_FOR_MORE_SAMPLES
        else:
            budget = (fetchers - 0.1) * WINDOW_BYTES  # A window's blocks may not quite fill it.
        # The budget starts small, or the first batch would wait on the work for later ones.
        return size <= min(budget, 2 * consumed_bytes)

    consumed_bytes = 0
    while True:
        while wants_more(consumed_bytes) and (window := next(windows, None)):
            requested.append((window, fetch(window)))
        if not requested:
            return
        consumed_bytes += requested[0][0].size
        yield requested[0][1].result(), len(requested.popleft()[0].rows)
