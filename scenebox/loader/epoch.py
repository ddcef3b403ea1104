"""One pass over a rank's share: the threads and processes that it needs, and their end."""

import atexit
import functools
import math
import multiprocessing
import os
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from scenebox.loader.batching import BatchMaker, Made
from scenebox.loader.buffers import Buffers
from scenebox.loader.execution import Execution
from scenebox.loader.fetch import Fetcher
from scenebox.loader.links import Links
from scenebox.loader.order import EpochOrder, Interval, ShuffleConfig
from scenebox.loader.pipeline import Pipeline, Stage
from scenebox.loader.prefetch import Prefetcher
from scenebox.loader.shared_decoding import SharedDecoding
from scenebox.loader.stats import LoaderStats
from scenebox.loader.workers import LANES, Init, Job, Worker, stop_workers
from scenebox.shards.reader import PackedSample

_Job = TypeVar("_Job", bound=Job)
_LARGE_BATCH = 2**20
_KEPT_BY_A_LOOP = 2
_JOIN_SECONDS = 5


@dataclass(frozen=True)
class Assignment:
    shuffling: ShuffleConfig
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
        self._transforms_in_workers = maker.runs_callers_code and execution.num_workers > 0
        self._fetcher = Fetcher(links, maker.options, stats)
        self._prefetcher = Prefetcher(self._fetcher, execution.threads)
        self._largest_batch = min(assignment.batch_size, links.manifest.samples)
        self._buffers = Buffers(_LARGE_BATCH, most_idle=2 * execution.threads)
        self._pipeline: Pipeline | None = None
        self._owner: int | None = os.getpid()
        _open_passes.add(self)

    def batch(self, number: int) -> Any:
        asked_at = time.perf_counter()
        if self._pipeline is None:
            stages, ahead = self._start_stages()
            self._pipeline = Pipeline(self._samples(), self._assignment.batch_size, stages, ahead)
            self._pipeline.start()
        made, arrived_at = self._pipeline.take(number, self._execution.timeout or None)
        ready_at = time.perf_counter()
        working = ready_at - max(asked_at, arrived_at)
        batch = made.batch
        if self._maker.runs_callers_code and not self._transforms_in_workers:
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

    def _start_stages(self) -> tuple[Sequence[Stage], int]:
        """Also says how many batches may be begun and not yet taken."""
        execution, count = self._execution, self._execution.threads
        if self._transforms_in_workers:
            self._start_workers(self._maker.make, execution.num_workers, execution.worker_init_fn)
            ahead = execution.ahead(execution.num_workers)
            return [functools.partial(self._make_in, worker) for worker in self._workers] * LANES, ahead
        if self._decodes_in_workers():
            ahead = execution.ahead(count) + count  # Lanes stay full while a finished batch waits for its turn.
            job = SharedDecoding(self._maker, self._largest_batch, count * LANES, ahead + _KEPT_BY_A_LOOP)
            decoding = self._start_workers(job, count)
            return [functools.partial(self._decode_in, decoding, worker) for worker in self._workers] * LANES, ahead
        return [self._decode] * count, execution.ahead(count)

    def _decodes_in_workers(self) -> bool:
        """Only where it pays: a process that is not forked takes seconds to start, and each batch costs a message."""
        if not (self._execution.num_workers and self._maker.common_size) or multiprocessing.current_process().daemon:
            return False
        return self._execution.forks and math.prod(self._maker.batch_shape(self._largest_batch)) >= _LARGE_BATCH

    def _start_workers(self, job: _Job, count: int, init: Init = None) -> _Job:
        """Before this pass has any thread: forking is only safe without them. Spare workers keep the job they have."""
        spare = self._spare_workers
        if spare and type(spare[0].job) is type(job):
            job, self._workers, spare[:] = spare[0].job, list(spare), []
        stop_workers(spare)
        for number in range(len(self._workers), count):
            self._workers.append(Worker(number, job, self._maker.arrays, self._execution.context, init))
        return job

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

    def _decode_in(self, decoding: SharedDecoding, worker: Worker, samples: list[PackedSample]) -> Made:
        return self._decode(samples, decoding.images(worker, samples))

    def _decode(self, samples: list[PackedSample], images: np.ndarray | None = None) -> Made:
        decoded = self._maker.decode(samples, self._buffers, images)
        return Made(decoded if self._maker.runs_callers_code else self._finished(tuple(decoded)), len(samples), 0)

    def _make_in(self, worker: Worker, samples: list[PackedSample]) -> Made:
        made = worker.run(samples, self._key)
        return made._replace(batch=self._finished(made.batch))

    def _finished(self, batch: Any) -> Any:
        return self._execution.last_step(batch) if self._execution.last_step else batch


_open_passes: weakref.WeakSet[Pass] = weakref.WeakSet()


@atexit.register
def _close_open_passes() -> None:
    """A thread that is still inside torch when the interpreter goes would abort the process."""
    for open_pass in list(_open_passes):
        open_pass.close()
