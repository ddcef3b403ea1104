"""Runs one rank's share of one epoch: hands its windows and batches to workers, and takes the batches back in order."""

import atexit
import hashlib
import multiprocessing
import os
import queue
import threading
import time
import weakref
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from scenebox.errors import LoaderError
from scenebox.geometry import Size
from scenebox.loader.batching import BatchBuilder, BatchResult
from scenebox.loader.fetch import Downloader
from scenebox.loader.options import ExecutionOptions
from scenebox.loader.order import Interval, ShuffleConfig
from scenebox.loader.prefetch import iter_batches
from scenebox.loader.readers import get_index
from scenebox.loader.size_advice import ShortSideAdvisor, find_image_size
from scenebox.loader.sources import Source
from scenebox.loader.stats import LoaderStats
from scenebox.loader.threads import ThreadPool
from scenebox.loader.workers import ProcessWorkers, ThreadWorkers
from scenebox.shards.manifest import FORMAT_VERSION

_BATCHES_FOR_ADVICE = 32

_open_runners: "weakref.WeakSet[EpochRunner]" = weakref.WeakSet()


@dataclass(frozen=True)
class EpochPlan:
    """Says which samples to yield: those at `positions` in the order that the first three fields fix."""

    shuffle_config: ShuffleConfig
    epoch: int
    order_world_size: int
    positions: list[Interval]
    batch_size: int


class WorkerKeeper:
    """Starts a loader's workers, and keeps persistent ones between its epochs."""

    def __init__(self) -> None:
        self._idle: list[ProcessWorkers] = []
        self._warned: set[Any] = set()
        weakref.finalize(self, _stop_all, self._idle)

    def __reduce__(self) -> tuple[Any, ...]:
        return WorkerKeeper, ()

    def take(
        self, source: Source, builder: BatchBuilder, plan: EpochPlan, execution: ExecutionOptions, stats: LoaderStats
    ) -> ProcessWorkers | ThreadWorkers:
        handles = [version.handle for version in source.versions]
        for handle in handles:
            if handle.format == FORMAT_VERSION:  # The order needs the block index, and so does every worker.
                with closing(Downloader(handle, builder.options, stats)) as downloader:
                    get_index(handle, downloader)
        # A daemon process, such as another loader's worker, may not have children.
        if not execution.num_workers or multiprocessing.current_process().daemon:
            return ThreadWorkers(builder, handles, execution, stats)
        if self._idle and self._idle[0].can_serve(builder, handles):
            self._idle[0].stats = stats
            return self._idle.pop()
        _stop_all(self._idle)
        key = repr((plan.shuffle_config.seed, plan.epoch, plan.positions[:1]))  # Positions differ from rank to rank.
        base_seed = int.from_bytes(hashlib.sha256(key.encode()).digest()[:7])
        return ProcessWorkers(builder, handles, execution, stats, self._warned, base_seed)

    def keep(self, workers: ProcessWorkers) -> None:
        _stop_all(self._idle)
        self._idle.append(workers)


class EpochRunner:
    """Builds the batches of one plan ahead of need. Nothing is started until the first one is asked for."""

    def __init__(
        self,
        source: Source,
        builder: BatchBuilder,
        plan: EpochPlan,
        execution: ExecutionOptions,
        stats: LoaderStats,
        keeper: WorkerKeeper,
    ) -> None:
        self._source = source
        self._builder = builder
        self._plan = plan
        self._execution = execution
        self._stats = stats
        self._keeper = keeper
        self._seed_and_epoch = (plan.shuffle_config.seed, plan.epoch)
        self._workers: ProcessWorkers | ThreadWorkers | None = None
        self._feeder = ThreadPool("feed", 1)
        self._permits = threading.Semaphore(0)
        # This has each batch that has been handed to a worker, with the time at which its samples had arrived.
        self._begun: queue.SimpleQueue[tuple[Future[BatchResult], float]] = queue.SimpleQueue()
        self._has_failed = False
        has_whole_originals = all(version.unit == "asset" and not version.resize for version in source.versions)
        self._advisor = ShortSideAdvisor() if has_whole_originals else None
        self._owner_pid: int | None = os.getpid()
        _open_runners.add(self)

    def get_batch(self, index: int) -> Any:
        """Wait for a batch, and add the wait to the stats. Batches must be asked for in order."""
        requested_at = time.perf_counter()
        if self._workers is None:
            self._workers = self._keeper.take(self._source, self._builder, self._plan, self._execution, self._stats)
            self._permits.release(self._workers.max_prefetched)
            self._feeder.submit(self._feed).add_done_callback(self._end_feeding)
        self._has_failed = True
        result, fetched_at = self._take(index)
        self._has_failed = False
        self._permits.release()
        built_at = time.perf_counter()
        build_seconds = built_at - max(requested_at, fetched_at)
        batch = self._workers.finish(result.batch, self._seed_and_epoch)
        self._stats.add(
            samples=result.sample_count // self._source.files_per_sample,
            batches=1,
            network_seconds=max(0, fetched_at - requested_at),
            decode_seconds=build_seconds * (1 - result.transform_fraction),
            transform_seconds=build_seconds * result.transform_fraction + time.perf_counter() - built_at,
        )
        if index < _BATCHES_FOR_ADVICE:
            self._advise(result.first_size, batch)
        return batch

    def close(self) -> None:
        """Stop all threads, connections and workers, except for persistent workers. A second call does nothing."""
        # A forked child inherits this object, and must not cut its parent's connections.
        if self._owner_pid != os.getpid() or self._workers is None:
            return
        self._owner_pid = None
        self._feeder.close()
        self._permits.release()
        workers = self._workers
        # After an error, a worker may be stuck in a transform.
        if isinstance(workers, ProcessWorkers) and self._execution.persistent_workers and not self._has_failed:
            workers.end_epoch()
            self._feeder.join()
            workers.end_epoch()  # The feeder may have asked for one more window meanwhile.
            self._keeper.keep(workers)
        else:
            workers.stop()
            self._feeder.join()
        while not self._begun.empty():
            self._begun.get()

    def _advise(self, original_size: Size | None, batch: Any) -> None:
        """Update the suggested `short_side` by the first image of a batch."""
        options = self._builder.options
        size = options.image_size
        if options.transforms_images or (size is None and options.augment is not None):
            size = find_image_size(batch) or size
        if self._advisor and original_size and size:
            self._advisor.add(original_size, size)
            self._stats.suggested_short_side = self._advisor.suggestion

    def _take(self, index: int) -> tuple[BatchResult, float]:
        if self._feeder.closed.is_set():
            raise LoaderError("This pass has been closed.")
        if self._owner_pid != os.getpid():  # The threads that would bring the batch do not survive a fork.
            raise LoaderError("This pass was begun by another process. After a fork, iterate over the loader anew.")
        timeout = self._execution.timeout or None
        started_at = time.monotonic()
        waiting_for = "the network"
        try:
            future, fetched_at = self._begun.get(timeout=timeout)
            waiting_for = "its transforms"
            future.exception(timeout and max(0, started_at + timeout - time.monotonic()))
        except (queue.Empty, TimeoutError):
            message = f"Batch {index} was not ready after timeout={timeout} s; it waits for {waiting_for}."
            raise LoaderError(message) from None
        return future.result(), fetched_at

    def _feed(self) -> None:
        plan, workers = self._plan, self._workers
        assert workers
        windows = self._source.windows(plan.shuffle_config, plan.epoch, plan.order_world_size, plan.positions)
        files_per_batch = plan.batch_size * self._source.files_per_sample
        for slices in iter_batches(windows, workers.fetch, workers.fetchers, files_per_batch):
            fetched_at = time.perf_counter()
            self._permits.acquire()
            if self._feeder.closed.is_set():
                break
            self._begun.put((workers.build(slices, self._seed_and_epoch), fetched_at))
        # The loop knows how many batches to expect, and meets this only if samples were lost.
        raise LoaderError("The samples ended too soon.")

    def _end_feeding(self, feeding: Future[Any]) -> None:
        """Put the feeder's error after the batches that came before it."""
        self._begun.put((feeding, 0))


def _stop_all(idle: list[ProcessWorkers]) -> None:
    while idle:
        idle.pop().stop()


@atexit.register
def _close_open_runners() -> None:
    """Stop all threads at exit. One that is still inside torch when the interpreter ends would abort the process."""
    for runner in list(_open_runners):
        runner.close()
