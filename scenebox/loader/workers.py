"""Starts and stops the workers that fetch windows and build batches: processes, or threads of this process."""

import copy
import itertools
import os
import pickle
import signal
import sys
import types
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np

from scenebox.errors import InvalidInput, LoaderError, SceneBoxWarning
from scenebox.loader.batching import WHOLE_BATCH, BatchBuilder, BatchResult, UnparsedBatch, describe_asset
from scenebox.loader.buffers import BufferPool
from scenebox.loader.channel import Channel, RemoteError
from scenebox.loader.handle import ManifestHandle
from scenebox.loader.options import ExecutionOptions
from scenebox.loader.prefetch import WindowFetcher, WindowSlice, list_samples
from scenebox.loader.shared_memory import Borrower, Region, SharedFile, SharedValue, view_region
from scenebox.loader.sources import SampleWindow
from scenebox.loader.stats import LoaderStats
from scenebox.loader.threads import LoaderClosed, ThreadPool
from scenebox.loader.worker_process import BATCH_NUMBER, SAMPLE_INDEX, WorkerSetup, run_worker
from scenebox.shards.documents import decode_asset_info

# A `for` loop still refers to its previous batch while it gets the next one.
_BATCHES_HELD_BY_A_LOOP = 2
# Receiving a window holds a worker up for as long as several plain batches take. These keep the other workers busy.
_SPARE_BATCHES = 4
_MAX_RENEWAL_THREADS = 16
_MAIN_SCRIPT_HINT = (
    " Workers that are not forked import the main script, so its work must be under"
    " `if __name__ == '__main__':`. The worker has printed its error."
)


class ThreadWorkers:
    """Fetches and decodes on threads, for one epoch. `finish` runs the user's code, on the training loop's thread."""

    fetchers = 1

    def __init__(
        self, builder: BatchBuilder, handles: list[ManifestHandle], execution: ExecutionOptions, stats: LoaderStats
    ) -> None:
        self._builder = builder
        self._pin = execution.pin
        self._buffers = BufferPool()
        self._fetcher = WindowFetcher(handles, builder.options, stats, self._buffers.allocate)
        self._threads = ThreadPool("decode", execution.num_threads)
        self.max_prefetched = execution.max_prefetched_batches(execution.num_threads)

    def fetch(self, window: SampleWindow) -> Future[np.ndarray]:
        return self._fetcher.fetch(window)

    def build(self, slices: list[WindowSlice], seed_and_epoch: tuple[int, int]) -> Future[BatchResult]:
        return self._threads.submit(partial(self._decode, slices))

    def finish(self, batch: Any, seed_and_epoch: tuple[int, int]) -> Any:
        if not self._builder.has_user_code:
            return batch
        with self._builder.seeder.fork_rng():
            return self._pin(self._builder.transform(batch, seed_and_epoch))

    def stop(self) -> None:
        self._threads.close()
        self._fetcher.close()
        self._threads.join()

    def _decode(self, slices: list[WindowSlice]) -> BatchResult:
        samples = list_samples(slices)
        decoded = self._builder.decode(samples, self._buffers.allocate)
        batch = decoded if self._builder.has_user_code else self._pin(decoded.columns)
        return BatchResult(batch, len(samples), 0, decoded.first_size)


class _SharedWindow:
    """A fetched window in a worker's file, which that worker gets back once nothing refers to this."""

    def __init__(self, region: Region, borrower: Borrower) -> None:
        self.region = region
        weakref.finalize(self, borrower.give_back, region).atexit = False


class ProcessWorkers:
    """Fetches, decodes and transforms in worker processes, which may serve one epoch after another.

    The workers take turns at fetching a window. Its batches then go to whichever has the least to do.

    Attributes:
        stats: The stats of the current epoch.
    """

    def __init__(
        self,
        builder: BatchBuilder,
        handles: list[ManifestHandle],
        execution: ExecutionOptions,
        stats: LoaderStats,
        warned: set[Any],
        base_seed: int,
    ) -> None:
        self.fetchers = execution.num_workers if builder.has_user_code else execution.num_threads
        spare = 0 if builder.has_user_code else _SPARE_BATCHES
        self.max_prefetched = execution.max_prefetched_batches(self.fetchers) + spare
        self.stats = stats
        self._purpose = (builder.collate_fn, handles)
        self._pin = execution.pin
        self._owner_pid = os.getpid()
        self._files = [SharedFile() for _ in range(self.fetchers)]
        self._borrower = Borrower(self._files, 2 * (self.max_prefetched + _BATCHES_HELD_BY_A_LOOP))
        self._warnings: deque[str] = deque()
        self._threads = ThreadPool("worker", self.fetchers + _MAX_RENEWAL_THREADS)
        self._batch_numbers = itertools.count(1)
        self._workers: list[_Process] = []
        copies = [copy.copy(handle).set_renewal(None) for handle in handles]
        can_renew = [handle.can_renew for handle in handles]
        setup = WorkerSetup(builder, copies, can_renew, execution.worker_init_fn, base_seed)
        runs_user_code = builder.has_user_code or execution.has_user_init_fn
        needs_script = runs_user_code or execution.context.get_start_method() == "fork"
        try:
            # All are started before any thread is, because forking is only safe without threads.
            with nullcontext() if needs_script else _hiding_main_script():
                for worker_id in range(self.fetchers):
                    services = _Services(handles, self._warnings, warned)
                    self._workers.append(_Process(worker_id, self._files, setup, services, execution.context))
            for worker in self._workers:
                worker.serve_on(self._threads)
        except BaseException:
            self.stop()
            raise
        self._next_fetcher = itertools.cycle(self._workers)

    def can_serve(self, builder: BatchBuilder, handles: list[ManifestHandle]) -> bool:
        """Return whether the workers are all alive, and were started for this work."""
        is_owner = self._owner_pid == os.getpid()
        return is_owner and self._purpose == (builder.collate_fn, handles) and all(w.is_alive() for w in self._workers)

    def fetch(self, window: SampleWindow) -> Future[_SharedWindow]:
        return self._call(next(self._next_fetcher), "fetch", window, convert=partial(self._take_window, self.stats))

    def build(self, slices: list[WindowSlice], seed_and_epoch: tuple[int, int]) -> Future[BatchResult]:
        number = next(self._batch_numbers)
        first = number % self.fetchers  # Workers with equal loads take turns.
        worker = min(self._workers[first:] + self._workers[:first], key=lambda worker: len(worker.batches))
        worker.batches[number] = slices
        regions = [(window.region, start, stop) for window, start, stop in slices]
        future = self._call(worker, "build", number, regions, seed_and_epoch, convert=self._take_batch)
        future.add_done_callback(lambda _: worker.batches.pop(number))
        return future

    def finish(self, batch: Any, seed_and_epoch: tuple[int, int]) -> Any:
        while self._warnings:
            warnings.warn(self._warnings.popleft(), SceneBoxWarning, stacklevel=4)
        # This is parsed last, so that it is still in the processor's cache when the loop reads it.
        return batch.parse() if type(batch) is UnparsedBatch else batch

    def end_epoch(self) -> None:
        for worker in self._workers:
            worker.channel.notify("end_epoch")

    def stop(self) -> None:
        """Kill the workers. A forked copy of their parent does nothing."""
        if self._owner_pid != os.getpid():
            return
        self._threads.close()
        # All are killed before any is waited for, because a large process takes tens of milliseconds to go.
        for worker in self._workers:
            worker.kill()
        self._threads.join()
        while self._workers:
            self._workers.pop().close()
        self._borrower.close()

    def _call(self, worker: "_Process", method: str, *arguments: Any, convert: Any = None) -> Future[Any]:
        return worker.channel.call(method, self._borrower.take_returned(worker.id), *arguments, convert=convert)

    def _take_window(self, stats: LoaderStats, result: tuple[Region, dict[str, int]]) -> _SharedWindow:
        region, counts = result
        stats.add(**counts)
        return _SharedWindow(region, self._borrower)

    def _take_batch(self, shared: SharedValue) -> BatchResult:
        result = self._borrower.load(shared)
        return result._replace(batch=self._pin(result.batch))


@contextmanager
def _hiding_main_script() -> Iterator[None]:
    """Keep new processes from importing the user's script, which may be slow or lack a `__main__` guard."""
    script = sys.modules["__main__"]
    sys.modules["__main__"] = types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = script


class _Services:
    """What workers may ask of the training process."""

    def __init__(self, handles: list[ManifestHandle], unshown: deque[str], warned: set[Any]) -> None:
        self._handles = handles
        self._unshown = unshown
        self._warned = warned
        self.failure: Exception | None = None

    def renew(self, number: int, refused: str) -> str:
        """Return a newer signed manifest than the one whose URLs were refused. Another worker may have caused it."""
        handle = self._handles[number]
        manifest = handle.manifest
        if handle.signed == refused:
            handle.renew(manifest)
        return handle.signed

    def sign_urls(self, number: int, names: Sequence[str]) -> dict[str, str]:
        return self._handles[number].get_urls(names)

    def report_failure(self, error: RemoteError) -> None:
        self.failure = error.rebuild()

    def warn(self, message: str, place: Any) -> None:
        if place not in self._warned:
            self._warned.add(place)
            self._unshown.append(message)


class _Inheritance:
    """Gives a forked worker its setup. For any other worker, it keeps the pickled setup to be sent later.

    `Process.start` would hang if its child died before reading a large setup, and the child could not say why it died.
    The setup is still pickled within that call, as only then can it hold locks and queues.
    """

    def __init__(self, setup: WorkerSetup) -> None:
        self.setup = setup
        self.pickled: bytes | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            self.pickled = bytes(ForkingPickler.dumps(self.setup))
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise InvalidInput(
                f"A transform cannot be sent to a worker process: {error}. "
                "Define it at the top level of a module, or use num_workers=0."
            ) from error
        return bool, (False,)


class _Process:
    """The training process's handle on one worker. `batches` has those that the worker has yet to return."""

    def __init__(
        self, worker_id: int, files: list[SharedFile], setup: WorkerSetup, services: _Services, context: Any
    ) -> None:
        self.id = worker_id
        self.batches: dict[int, list[WindowSlice]] = {}
        self._services = services
        self._files = files
        self._inheritance = _Inheritance(setup)
        self._connection, other_end = context.Pipe()
        self.channel = Channel(self._connection)
        arguments = (other_end, files, worker_id, self._inheritance)
        self._process = context.Process(target=run_worker, args=arguments, name=f"scenebox-worker-{worker_id}")
        self._process.daemon = True
        try:
            with other_end:
                self._process.start()
        except (ConnectionError, EOFError) as error:  # The fork server has died while it imported the main script.
            raise LoaderError(f"A worker process could not start.{_MAIN_SCRIPT_HINT}") from error
        self.is_alive: Callable[[], bool] = self._process.is_alive

    def serve_on(self, threads: ThreadPool) -> None:
        if self._inheritance.pickled:
            with suppress(OSError):  # If the worker has died already, `_serve` says why.
                self._connection.send_bytes(self._inheritance.pickled)
        threads.submit(partial(self._serve, threads))

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        self._process.join()
        self.channel.close()
        self._process.close()

    def _serve(self, threads: ThreadPool) -> None:
        failure: Exception = LoaderClosed()
        try:
            self.channel.serve(self._services, self.is_alive, threads.submit)
            if not threads.closed.is_set():
                failure = self._services.failure or LoaderError(self._describe_death())
        except Exception as error:
            failure = error
        self.channel.fail(failure)

    def _describe_death(self) -> str:
        """Say how the process died, and on which asset."""
        self._process.join(1)
        code = self._process.exitcode
        cause = f"exit code {code}" if code is None or code >= 0 else f"signal {signal.Signals(-code).name}"
        death = f"Worker process {self._process.pid} died ({cause})"
        hint = " The system may have run out of memory." if cause.endswith("SIGKILL") else ""
        progress = self._files[self.id].header
        if slices := self.batches.get(progress[BATCH_NUMBER]):
            samples = list_samples(WindowSlice(view_region(self._files, w.region), *rest) for w, *rest in slices)
            index = progress[SAMPLE_INDEX]
            culprit = describe_asset(decode_asset_info(samples[max(0, index)][1]))
            subject = f"the batch that starts with {culprit}" if index == WHOLE_BATCH else culprit
            return f"{death} while it worked on {subject}.{hint}"
        if self._inheritance.pickled and code == 1:
            hint = _MAIN_SCRIPT_HINT
        return f"{death}.{hint}"
