"""Runs one rank's share of one epoch: starts the threads and processes that build its batches, and stops them.

Blocks are always fetched in the training process. Batches are then built in one of three ways:

- With user code and `num_workers`, worker processes decode and transform.
- With `num_workers`, large batches and no user code, forked workers decode into shared memory.
- Otherwise threads decode, and any user code runs on the training loop's own thread.
"""

import atexit
import functools
import itertools
import math
import multiprocessing
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from scenebox.errors import LoaderError
from scenebox.loader.batching import BatchBuilder, BatchResult
from scenebox.loader.buffers import BufferPool
from scenebox.loader.options import ExecutionOptions
from scenebox.loader.order import Interval, ShuffleConfig
from scenebox.loader.prefetch import Prefetcher
from scenebox.loader.shared_decoding import SharedMemoryDecoder
from scenebox.loader.sources import Source
from scenebox.loader.stats import LoaderStats
from scenebox.loader.workers import CHANNELS_PER_WORKER, Worker, WorkerFn, WorkerInitFn, stop_workers
from scenebox.shards.reader import RawSample

_BuildFn = Callable[[list[RawSample]], BatchResult]
_WorkerFnT = TypeVar("_WorkerFnT", bound=WorkerFn)

_LARGE_BATCH_BYTES = 2**20
# A `for` loop still refers to its previous batch while it gets the next one.
_BATCHES_HELD_BY_A_LOOP = 2
_JOIN_SECONDS = 5

_open_runners: "weakref.WeakSet[EpochRunner]" = weakref.WeakSet()


@dataclass(frozen=True)
class EpochPlan:
    """Says which samples to yield: those at `positions` in the order that the first three fields fix."""

    shuffle_config: ShuffleConfig
    epoch: int
    order_world_size: int
    positions: list[Interval]
    batch_size: int


class EpochRunner:
    """Builds the batches of one plan ahead of need. Nothing is started until the first one is asked for.

    It takes worker processes from the list `idle_workers`, and puts persistent ones back there when it is closed.
    """

    def __init__(
        self,
        source: Source,
        builder: BatchBuilder,
        plan: EpochPlan,
        execution: ExecutionOptions,
        stats: LoaderStats,
        idle_workers: list[Worker],
    ) -> None:
        self._builder = builder
        self._plan = plan
        self._execution = execution
        self._stats = stats
        self._seed_and_epoch = (plan.shuffle_config.seed, plan.epoch)
        self._source = source
        self._idle_workers = idle_workers
        self._workers: list[Worker] = []
        self._transforms_in_workers = builder.has_user_code and execution.num_workers > 0
        self._prefetcher = Prefetcher(source, builder.options, stats, execution.num_threads)
        self._max_batch_size = min(plan.batch_size, source.size)
        self._buffers = BufferPool(min_bytes=_LARGE_BATCH_BYTES, max_idle=2 * execution.num_threads)
        self._pipeline: _Pipeline | None = None
        self._owner_pid: int | None = os.getpid()
        _open_runners.add(self)

    def get_batch(self, index: int) -> Any:
        """Wait for a batch, and add the wait to the stats. Batches must be asked for in order."""
        requested_at = time.perf_counter()
        if self._pipeline is None:
            self._pipeline = self._create_pipeline()
            self._pipeline.start()
        result, fetched_at = self._pipeline.take(index, self._execution.timeout or None)
        built_at = time.perf_counter()
        build_seconds = built_at - max(requested_at, fetched_at)
        batch = result.batch
        if self._builder.has_user_code and not self._transforms_in_workers:
            with self._builder.seeder.fork_rng():
                batch = self._pin(self._builder.transform(batch, self._seed_and_epoch))
        self._stats.add(
            samples=result.sample_count,
            batches=1,
            network_seconds=max(0, fetched_at - requested_at),
            decode_seconds=build_seconds * (1 - result.transform_fraction),
            transform_seconds=build_seconds * result.transform_fraction + time.perf_counter() - built_at,
        )
        return batch

    def close(self) -> None:
        """Stop all threads, connections and workers, except for persistent workers. A second call does nothing."""
        # A forked child inherits this object, and must not cut its parent's connections.
        if self._owner_pid != os.getpid():
            return
        self._owner_pid = None
        if self._pipeline:
            self._pipeline.close()
        self._prefetcher.close()
        if not self._execution.persistent_workers:
            stop_workers(self._workers)
        self._join_threads()
        if all(worker.is_idle for worker in self._workers) and not self._idle_workers:
            self._idle_workers.extend(self._workers)
        else:
            stop_workers(self._workers)

    def _join_threads(self) -> None:
        deadline = time.monotonic() + _JOIN_SECONDS
        pipeline_threads = self._pipeline.threads if self._pipeline else []
        for thread in [*pipeline_threads, *self._prefetcher.threads]:
            if thread.is_alive() and thread is not threading.current_thread():
                thread.join(max(0, deadline - time.monotonic()))

    def _create_pipeline(self) -> "_Pipeline":
        """Choose where batches are built, and start any worker processes that this needs."""
        execution = self._execution
        num_threads = execution.num_threads
        build_fns: list[_BuildFn]
        if self._transforms_in_workers:
            max_prefetched = execution.max_prefetched_batches(execution.num_workers)
            self._start_workers(self._builder.build, execution.num_workers, execution.worker_init_fn)
            build_fns = [functools.partial(self._build_in_worker, worker) for worker in self._workers]
            build_fns *= CHANNELS_PER_WORKER
        elif self._should_decode_in_workers():
            # One more batch for each worker keeps its channels full while a finished batch waits for its turn.
            max_prefetched = execution.max_prefetched_batches(num_threads) + num_threads
            decoder = SharedMemoryDecoder(
                self._builder,
                self._max_batch_size,
                max_in_flight=num_threads * CHANNELS_PER_WORKER,
                max_lent=max_prefetched + _BATCHES_HELD_BY_A_LOOP,
            )
            decoder = self._start_workers(decoder, num_threads)
            build_fns = [functools.partial(self._decode_in_worker, decoder, worker) for worker in self._workers]
            build_fns *= CHANNELS_PER_WORKER
        else:
            max_prefetched = execution.max_prefetched_batches(num_threads)
            build_fns = [self._decode] * num_threads
        return _Pipeline(self._iter_samples(), self._plan.batch_size, build_fns, max_prefetched)

    def _should_decode_in_workers(self) -> bool:
        if not self._execution.num_workers or not self._builder.stacked_size:
            return False
        if multiprocessing.current_process().daemon:  # A daemon process may not have children.
            return False
        # A process that is not forked takes seconds to start, and a small batch is not worth a message.
        batch_bytes = math.prod(self._builder.batch_shape(self._max_batch_size))
        return self._execution.uses_fork and batch_bytes >= _LARGE_BATCH_BYTES

    def _start_workers(self, function: _WorkerFnT, count: int, init_fn: WorkerInitFn | None = None) -> _WorkerFnT:
        """Reuse or start `count` workers, and return the function that they run. Reused ones keep the one they have.

        This must come before the runner starts any thread, because forking is only safe without threads.
        """
        idle = self._idle_workers
        if idle and type(idle[0].function) is type(function):
            function = idle[0].function
            self._workers = list(idle)
            idle.clear()
        stop_workers(idle)
        for worker_id in range(len(self._workers), count):
            self._workers.append(Worker(worker_id, function, self._builder.backend, self._execution.context, init_fn))
        return function

    def _iter_samples(self) -> Iterator[RawSample]:
        plan = self._plan
        windows = self._source.windows(plan.shuffle_config, plan.epoch, plan.order_world_size, plan.positions)
        yield from self._prefetcher.iter_samples(windows)

    def _build_in_worker(self, worker: Worker, samples: list[RawSample]) -> BatchResult:
        result = worker.run(samples, self._seed_and_epoch)
        return result._replace(batch=self._pin(result.batch))

    def _decode_in_worker(self, decoder: SharedMemoryDecoder, worker: Worker, samples: list[RawSample]) -> BatchResult:
        return self._decode(samples, decoder.decode_in(worker, samples))

    def _decode(self, samples: list[RawSample], decoded_images: np.ndarray | None = None) -> BatchResult:
        """Decode a batch on this thread. It is finished, unless `get_batch` has user code to run on it."""
        decoded = self._builder.decode(samples, self._buffers, decoded_images)
        batch = decoded if self._builder.has_user_code else self._pin(decoded.columns)
        return BatchResult(batch, len(samples), transform_fraction=0)

    def _pin(self, batch: Any) -> Any:
        pin_memory_fn = self._execution.pin_memory_fn
        return pin_memory_fn(batch) if pin_memory_fn else batch


class _Pipeline:
    """Runs a thread for each build function over one stream of samples, and hands the batches back in order."""

    def __init__(
        self, samples: Iterator[RawSample], batch_size: int, build_fns: Sequence[_BuildFn], max_prefetched: int
    ) -> None:
        self._samples = samples
        self._batch_size = batch_size
        self._prefetch_permits = threading.Semaphore(max_prefetched)
        self._samples_lock = threading.Lock()
        self._results_changed = threading.Condition()
        self._next_index = 0
        self._is_stopping = False
        self._is_closed = False
        self._fetched_at: dict[int, float] = {}
        self._results: dict[int, BatchResult | BaseException] = {}
        self.threads = [
            threading.Thread(target=self._run, args=[build], name="scenebox-decode", daemon=True) for build in build_fns
        ]

    def start(self) -> None:
        for thread in self.threads:
            thread.start()

    def take(self, index: int, timeout: float | None) -> tuple[BatchResult, float]:
        """Return a batch and the time at which all its samples had arrived, or raise the error that it met."""
        with self._results_changed:
            if not self._results_changed.wait_for(lambda: index in self._results or self._is_closed, timeout):
                waiting_for = "its transforms" if index in self._fetched_at else "the network"
                raise LoaderError(f"Batch {index} was not ready after timeout={timeout} s; it waits for {waiting_for}.")
            if self._is_closed:
                raise LoaderError("This pass has been closed, because the loader began another.")
            result = self._results.pop(index)
        if isinstance(result, BaseException):
            raise result
        self._prefetch_permits.release()
        return result, self._fetched_at.pop(index)

    def close(self) -> None:
        """Drop the finished batches, and wake every thread so that it ends."""
        with self._results_changed:
            self._is_closed = True
            self._is_stopping = True
            self._results.clear()
            self._results_changed.notify_all()
        self._prefetch_permits.release(len(self.threads))

    def _run(self, build: _BuildFn) -> None:
        while True:
            self._prefetch_permits.acquire()
            if not self._build_next(build):
                return

    def _build_next(self, build: _BuildFn) -> bool:
        """Build the next batch and store its result or error. Return False if there is nothing more to do."""
        result: BatchResult | BaseException
        try:
            with self._samples_lock:
                if self._is_stopping:
                    return False
                index = self._next_index
                self._next_index += 1
                samples = list(itertools.islice(self._samples, self._batch_size))
                self._fetched_at[index] = time.perf_counter()
            # The caller knows how many batches to expect, and asks for an empty one only if samples were lost.
            result = build(samples) if samples else LoaderError("The samples ended too soon.")
        except BaseException as error:
            result = error
        with self._results_changed:
            if isinstance(result, BaseException):
                self._is_stopping = True
            if not self._is_closed:
                self._results[index] = result
            self._results_changed.notify_all()
        return True


@atexit.register
def _close_open_runners() -> None:
    """Stop all threads at exit. One that is still inside torch when the interpreter ends would abort the process."""
    for runner in list(_open_runners):
        runner.close()
