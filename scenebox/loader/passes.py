"""One pass over a rank's share: the threads and processes that it needs, and their end."""

import atexit
import functools
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from scenebox.loader.batching import BatchMaker, Made
from scenebox.loader.buffers import Buffers
from scenebox.loader.fetch import Fetcher
from scenebox.loader.links import Links
from scenebox.loader.order import EpochOrder, Shuffling
from scenebox.loader.pipeline import Pipeline, Stage
from scenebox.loader.prefetch import Prefetcher
from scenebox.loader.shares import Interval
from scenebox.loader.stats import LoaderStats
from scenebox.loader.workers import Worker
from scenebox.shards.blocks import PackedSample

_DEFAULT_THREADS = 4
_JOIN_SECONDS = 5


@dataclass(frozen=True)
class Execution:
    """How batches are made. None of it affects what is in them."""

    num_workers: int = 0
    prefetch_factor: int | None = None
    timeout: float = 0
    persistent_workers: bool = False
    multiprocessing_context: Any = None
    worker_init_fn: Callable[[int], None] | None = None
    last_step: Callable[[Any], Any] | None = None
    """Applied to each finished batch, off the caller's thread where possible."""

    @property
    def threads(self) -> int:
        """For work that keeps a core busy."""
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return min(self.num_workers or _DEFAULT_THREADS, cores)


@dataclass(frozen=True)
class Assignment:
    shuffling: Shuffling
    epoch: int
    order_world_size: int
    places: list[Interval]
    batch_size: int


class Pass:
    """Takes the worker processes that it needs from `spare_workers`, and may leave them there for the next pass."""

    def __init__(
        self,
        links: Links,
        maker: BatchMaker,
        assignment: Assignment,
        execution: Execution,
        stats: LoaderStats,
        spare_workers: list[Worker],
    ) -> None:
        self._maker, self._assignment, self._execution, self._stats = maker, assignment, execution, stats
        self._key = (assignment.shuffling.seed, assignment.epoch)
        self._snapshot = links.manifest.snapshot
        self._spare_workers = spare_workers
        self._workers: list[Worker] = []
        self._uses_processes = maker.runs_callers_code and execution.num_workers > 0
        self._fetcher = Fetcher(links, maker.options, stats)
        self._prefetcher = Prefetcher(self._fetcher, execution.threads)
        self._batch_buffers = Buffers(smallest=2**20, most_idle=2 * execution.threads)
        self._pipeline: Pipeline | None = None
        self._owner: int | None = os.getpid()
        _open_passes.add(self)

    def batch(self, number: int) -> Any:
        asked_at = time.perf_counter()
        if self._pipeline is None:
            stages = self._start_stages()
            ahead = len(stages) * (self._execution.prefetch_factor or 2)
            self._pipeline = Pipeline(self._samples(), self._assignment.batch_size, stages, ahead)
            self._pipeline.start()
        made, arrived_at = self._pipeline.take(number, self._execution.timeout or None)
        ready_at = time.perf_counter()
        working = ready_at - max(asked_at, arrived_at)
        batch = made.batch
        if self._maker.runs_callers_code and not self._uses_processes:
            with self._maker.seeder.sparing_the_caller():
                batch = self._finished(self._maker.transform(batch, self._key))
        self._stats.add(
            samples=made.samples,
            batches=1,
            network_seconds=max(0, arrived_at - asked_at),
            decode_seconds=working * (1 - made.transform_share),
            transform_seconds=working * made.transform_share + time.perf_counter() - ready_at,
        )
        return batch

    def close(self) -> None:
        # A forked child inherits this object, and must not cut its parent's connections.
        if self._owner != os.getpid():
            return
        self._owner = None
        if self._pipeline:
            self._pipeline.close()
        self._prefetcher.close()
        keeps_workers = self._execution.persistent_workers
        if not keeps_workers:
            stop_workers(self._workers)
        deadline = time.monotonic() + _JOIN_SECONDS
        for thread in [*(self._pipeline.threads if self._pipeline else []), *self._prefetcher.threads]:
            if thread.is_alive() and thread is not threading.current_thread():
                thread.join(max(0, deadline - time.monotonic()))
        if all(worker.is_idle for worker in self._workers) and not self._spare_workers:
            self._spare_workers += self._workers
        else:
            stop_workers(self._workers)

    def _start_stages(self) -> list[Stage]:
        execution = self._execution
        if not self._uses_processes:
            return [self._decode] * execution.threads
        self._workers, self._spare_workers[:] = list(self._spare_workers), []
        # Before this pass has any thread: forking is only safe without them.
        for number in range(len(self._workers), execution.num_workers):
            self._workers.append(
                Worker(number, self._maker, execution.multiprocessing_context, execution.worker_init_fn)
            )
        return [functools.partial(self._in_process, worker) for worker in self._workers]

    def _samples(self) -> Iterator[PackedSample]:
        index, work = self._fetcher.index(), self._assignment
        order = EpochOrder(
            index["samples"],
            index["tar_length"],
            self._snapshot,
            work.shuffling,
            work.epoch,
            work.order_world_size,
        )
        yield from self._prefetcher.samples(order.windows(work.places))

    def _decode(self, samples: list[PackedSample]) -> Made:
        decoded = self._maker.decode(samples, self._batch_buffers)
        return Made(decoded if self._maker.runs_callers_code else self._finished(tuple(decoded)), len(samples), 0)

    def _in_process(self, worker: Worker, samples: list[PackedSample]) -> Made:
        made = worker.make(samples, self._key)
        return made._replace(batch=self._finished(made.batch))

    def _finished(self, batch: Any) -> Any:
        return self._execution.last_step(batch) if self._execution.last_step else batch


def stop_workers(workers: list[Worker], owner: int | None = None) -> None:
    while workers and owner in (None, os.getpid()):
        workers.pop().stop()


_open_passes: weakref.WeakSet[Pass] = weakref.WeakSet()


@atexit.register
def _close_open_passes() -> None:
    """A thread that is still inside torch when the interpreter goes would abort the process."""
    for open_pass in list(_open_passes):
        open_pass.close()
