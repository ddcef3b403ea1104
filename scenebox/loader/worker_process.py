"""Runs inside a worker process: fetches windows on threads, and builds batches on the main thread."""

import gc
import operator
import os
import pickle
import queue
import signal
import threading
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np

from scenebox.errors import InvalidInput, SceneBoxWarning
from scenebox.loader import warn_once
from scenebox.loader.batching import WHOLE_BATCH, BatchBuilder
from scenebox.loader.channel import Channel, RemoteError
from scenebox.loader.handle import ManifestHandle
from scenebox.loader.prefetch import WindowFetcher, WindowSlice, is_large_window, list_samples
from scenebox.loader.shared_memory import Region, SharedFile, SharedPool, SharedValue, view_region
from scenebox.loader.sources import SampleWindow
from scenebox.loader.stats import LoaderStats
from scenebox.loader.threads import run_into

# The header of a worker's file has the number of the batch that it is on, or 0, and the index of the sample.
BATCH_NUMBER = 0
SAMPLE_INDEX = 1
_FETCH_COUNTERS = ("bytes_fetched", "bytes_from_cache", "retries")


class WorkerSetup(NamedTuple):
    """All that a worker needs to know. Its handles cannot reach the server, and `can_renew` says which could."""

    builder: BatchBuilder
    handles: list[ManifestHandle]
    can_renew: list[bool]
    init_fn: Callable[[int, int, int], None] | None
    base_seed: int


def run_worker(connection: Connection, files: list[SharedFile], worker_id: int, inherited: Any) -> None:
    """Serve the training process until it kills this one, or dies. Only a forked worker inherits its setup."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C, and then stops its workers.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    channel = Channel(connection)
    try:
        setup = inherited.setup if inherited else _load_setup(connection.recv_bytes())
        gc.freeze()  # A collection would write to every inherited object, and so copy the parent's heap.
        _Worker(channel, files, worker_id, setup).run()
    except Exception as error:
        channel.notify("report_failure", RemoteError.describe(error))


def _load_setup(pickled: bytes) -> WorkerSetup:
    try:
        return pickle.loads(pickled)
    except Exception as error:
        raise InvalidInput(
            f"A transform cannot be loaded in a worker process: {error}. Workers that are not forked must import it, "
            "so define it in a module and not in a notebook or under `if __name__ == '__main__'`. "
            'Or pass multiprocessing_context="fork" or num_workers=0.'
        ) from error


class _Worker:
    """The training process calls the public methods, except for `run`."""

    def __init__(self, channel: Channel, files: list[SharedFile], worker_id: int, setup: WorkerSetup) -> None:
        self._channel = channel
        self._files = files
        self._worker_id = worker_id
        self._setup = setup
        self._pool = SharedPool(files[worker_id], worker_id, setup.builder.backend.reduce)
        self._progress = files[worker_id].header
        for number, (handle, can_renew) in enumerate(zip(setup.handles, setup.can_renew, strict=True)):
            handle.set_renewal(_RenewalByParent(channel, number, handle) if can_renew else None)
        self._batches: queue.SimpleQueue[tuple[Future[SharedValue], Callable[[], SharedValue]]] = queue.SimpleQueue()
        self._fetcher: WindowFetcher | None = None
        self._stats = LoaderStats()
        self._stats_lock = threading.Lock()

    def run(self) -> None:
        _forward_warnings(self._channel)
        self._setup.builder.backend.init_worker()
        threading.Thread(target=self._serve, args=[os.getppid()], daemon=True).start()
        if self._setup.init_fn:
            self._setup.init_fn(self._worker_id, len(self._files), self._setup.base_seed + self._worker_id)
        while True:
            run_into(*self._batches.get())

    def fetch(self, returned: list[int], window: SampleWindow) -> Future[tuple[Region, dict[str, int]]]:
        """Fetch a window, and return its region together with what the stats have counted since the last one."""
        self._pool.take_back(returned)
        if self._fetcher is None:
            options = self._setup.builder.options
            self._fetcher = WindowFetcher(self._setup.handles, options, self._stats, self._pool.allocate)
        result: Future[tuple[Region, dict[str, int]]] = Future()
        self._fetcher.fetch(window).add_done_callback(lambda done: run_into(result, partial(self._lend_window, done)))
        return result

    def build(
        self, returned: list[int], number: int, slices: list[tuple[Any, ...]], seed_and_epoch: tuple[int, int]
    ) -> Future[SharedValue]:
        self._pool.take_back(returned)
        result: Future[SharedValue] = Future()
        self._batches.put((result, partial(self._build, number, slices, seed_and_epoch)))
        return result

    def end_epoch(self) -> None:
        """Cancel what is being fetched, and close the connections."""
        if self._fetcher:
            # Its threads may be waiting for the very thread that runs this to receive their URLs.
            threading.Thread(target=self._fetcher.close, daemon=True).start()
        self._fetcher, self._stats = None, LoaderStats()

    def _serve(self, parent_pid: int) -> None:
        try:
            self._channel.serve(self, lambda: os.getppid() == parent_pid, operator.call)
        finally:
            os._exit(1)

    def _lend_window(self, fetched: Future[np.ndarray]) -> tuple[Region, dict[str, int]]:
        with self._stats_lock:
            counts = {name: getattr(self._stats, name) for name in _FETCH_COUNTERS}
            self._stats.add(**{name: -count for name, count in counts.items()})
        window = fetched.result()
        return self._pool.lend(window, frees_pages=is_large_window(window)), counts

    def _build(self, number: int, slices: list[tuple[Any, ...]], seed_and_epoch: tuple[int, int]) -> SharedValue:
        on_sample = partial(self._progress.__setitem__, SAMPLE_INDEX)
        on_sample(WHOLE_BATCH)
        self._progress[BATCH_NUMBER] = number
        samples = list_samples(WindowSlice(view_region(self._files, region), *bounds) for region, *bounds in slices)
        result = self._setup.builder.build(samples, seed_and_epoch, self._pool.allocate, on_sample)
        on_sample(WHOLE_BATCH)
        shared = self._pool.share(result)
        self._progress[BATCH_NUMBER] = 0
        return shared


class _RenewalByParent:
    """Gets a handle's URLs from the training process, which asks the server once for all workers and epochs."""

    def __init__(self, channel: Channel, number: int, handle: ManifestHandle) -> None:
        self._channel = channel
        self._number = number
        self._handle = handle

    def __call__(self) -> str:
        return self._channel.call("renew", self._number, self._handle.signed).result()

    def sign_urls(self, names: Sequence[str]) -> dict[str, str]:
        return self._channel.call("sign_urls", self._number, names).result()


def _forward_warnings(channel: Channel) -> None:
    """Send the loader's own warnings to the training process, where the user's filters are."""
    show_warning = warnings.showwarning

    def forward(message: Any, category: type[Warning], filename: str, lineno: int, *rest: Any, **more: Any) -> None:
        if issubclass(category, SceneBoxWarning):
            # One line of `warn_once` gives many warnings, which only their text tells apart.
            channel.notify("warn", str(message), str(message) if filename == warn_once.__file__ else (filename, lineno))
        else:
            show_warning(message, category, filename, lineno, *rest, **more)

    warnings.simplefilter("always", SceneBoxWarning)
    warnings.showwarning = forward
