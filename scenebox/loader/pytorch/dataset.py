"""Defines the `IterableDataset` that yields single samples for a plain DataLoader."""

import dataclasses
import json
import os
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from torch.utils.data import IterableDataset, get_worker_info

from scenebox.loader.distributed import get_rank_and_world_size, get_torch_distributed
from scenebox.loader.epoch import EpochPlan, EpochRunner, WorkerKeeper
from scenebox.loader.file_locks import open_locked
from scenebox.loader.options import ExecutionOptions, StreamOptions, check_int
from scenebox.loader.order import count_batches, count_positions, even_bounds, slice_intervals
from scenebox.loader.pytorch.backend import TorchBackend
from scenebox.loader.sources import Source
from scenebox.loader.stats import LoaderStats
from scenebox.loader.stream import BatchStream
from scenebox.loader.units import create_builder

_Sample = tuple[Any, Any, Any]
_DECODE_BATCH_SIZE = 16


class StreamingDataset(IterableDataset):
    """Yields `(image, metadata, annotations)`. Get one from `StreamableSet.pytorch_dataset`.

    Each iteration is a new epoch, also in a DataLoader's worker processes, and each worker yields its own share.
    """

    def __init__(self, links: Source, options: StreamOptions, batch_size: int = 1) -> None:
        self._source = links
        self._options = options
        self._batch_size = check_int("batch_size", batch_size, minimum=1)
        builder = create_builder(links, options, TorchBackend(), collate_fn=list)
        self._stream = BatchStream(links, builder, batch_size=1, drop_last=False)
        self._epoch_counter = _EpochCounter()
        # A DataLoader's workers cannot reach other ranks, so the main process checks at every chance that it gets.
        self._stream.check_ranks_agree()

    def __getstate__(self) -> dict[str, Any]:
        """Fix the rank in the pickled copy, because a spawned worker has no process group to ask."""
        if not get_torch_distributed():
            return vars(self)
        self._stream.check_ranks_agree()
        rank, world_size = get_rank_and_world_size(self._options)
        return vars(self) | {"_options": dataclasses.replace(self._options, rank=rank, world_size=world_size)}

    def __len__(self) -> int:
        """Return the number of samples that this rank gets in an epoch."""
        if get_worker_info() is None:
            self._stream.check_ranks_agree()
        return len(self._stream)

    def __iter__(self) -> Iterator[_Sample]:
        worker = get_worker_info()
        if worker is None:
            return self._iter_in_main_process()
        # A worker registers now and not at its first sample, since one that is never asked must still be counted.
        # All workers of one iteration share a base seed, which tells it from the next.
        epoch = self._register(iteration_id=worker.seed - worker.id, worker_id=worker.id)
        return self._iter_samples(epoch, worker.id, worker.num_workers)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next iteration. This reaches persistent workers too."""
        rank, _ = get_rank_and_world_size(self._options)
        self._epoch_counter.set_epoch(rank, check_int("epoch", epoch, minimum=0))

    def _iter_in_main_process(self) -> Iterator[_Sample]:
        self._stream.check_ranks_agree()
        epoch = self._register(iteration_id=0, worker_id=0)
        yield from self._iter_samples(epoch, worker_id=0, num_workers=1)

    def _register(self, iteration_id: int, worker_id: int) -> int:
        rank, _ = get_rank_and_world_size(self._options)
        return self._epoch_counter.register(rank, iteration_id, worker_id)

    def _iter_samples(self, epoch: int, worker_id: int, num_workers: int) -> Iterator[_Sample]:
        """Yield this worker's part of the rank's share, which is cut between whole batches of the DataLoader."""
        rank, world_size = get_rank_and_world_size(self._options)
        rank_positions = self._stream.partition(world_size).positions(rank)
        batch_bounds = even_bounds(count_batches(count_positions(rank_positions), self._batch_size), num_workers)
        start = batch_bounds[worker_id] * self._batch_size
        stop = batch_bounds[worker_id + 1] * self._batch_size
        positions = slice_intervals(rank_positions, start, stop)
        plan = EpochPlan(self._stream.state.shuffle_config, epoch, world_size, positions, _DECODE_BATCH_SIZE)
        runner = EpochRunner(
            self._source, self._stream.builder, plan, ExecutionOptions(), LoaderStats(), WorkerKeeper()
        )
        with closing(runner):
            for index in range(count_batches(count_positions(positions), _DECODE_BATCH_SIZE)):
                yield from runner.get_batch(index)


class _EpochCounter:
    """Counts the epochs of a dataset that a DataLoader has copied into its worker processes.

    The count lies in a small file, because workers that are made anew for each epoch can tell their parent nothing.
    For each rank, the file has the current epoch and the workers that have begun it.
    """

    def __init__(self) -> None:
        descriptor, self._path = tempfile.mkstemp(prefix="scenebox-epoch-")
        os.close(descriptor)
        weakref.finalize(self, _remove_file, self._path, os.getpid())

    def set_epoch(self, rank: int, epoch: int) -> None:
        """Set this rank's next epoch, and the first epoch of ranks that have yet to be forked from this process."""
        with self._edit_state() as state:
            state["start"] = state[str(rank)] = {"epoch": epoch, "workers": []}

    def register(self, rank: int, iteration_id: int, worker_id: int) -> int:
        """Return the epoch that this worker is beginning. All workers of one iteration pass the same id."""
        with self._edit_state() as state:
            current = state.setdefault(str(rank), dict(state["start"]))
            has_begun = bool(current["workers"])
            if has_begun and (current["iteration_id"] != iteration_id or worker_id in current["workers"]):
                current.update(epoch=current["epoch"] + 1, workers=[])
            current.update(iteration_id=iteration_id, workers=[*current["workers"], worker_id])
            return current["epoch"]

    @contextmanager
    def _edit_state(self) -> Iterator[dict[str, Any]]:
        with open_locked(self._path) as file:
            text = file.read()
            state = json.loads(text) if text else {"start": {"epoch": 0, "workers": []}}
            yield state
            file.seek(0)
            file.write(json.dumps(state).encode())
            file.truncate()


def _remove_file(path: str, owner_pid: int) -> None:
    if os.getpid() == owner_pid:
        with suppress(OSError):  # Windows deletes no file that a worker has open.
            os.unlink(path)
