"""Samples one by one, for a plain DataLoader."""

import dataclasses
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from torch.utils.data import IterableDataset, get_worker_info

from scenebox.loader.batching import BatchMaker
from scenebox.loader.distributed import process_group, rank_and_world_size
from scenebox.loader.epoch import Assignment, Pass
from scenebox.loader.execution import Execution
from scenebox.loader.links import Links
from scenebox.loader.options import StreamOptions, whole_number
from scenebox.loader.order import cut, even_bounds, length_of
from scenebox.loader.pytorch.backend import TorchBackend
from scenebox.loader.pytorch.pass_counter import PassCounter
from scenebox.loader.stats import LoaderStats
from scenebox.loader.stream import BatchStream

_SAMPLES_DECODED_TOGETHER = 16


class StreamingDataset(IterableDataset):
    """Yields `(image, metadata, annotations)`. Each pass is a new epoch, also in worker processes."""

    def __init__(self, links: Links, options: StreamOptions, batch_size: int = 1) -> None:
        self._links, self._options = links, options
        self._batch_size = whole_number("batch_size", batch_size, 1)
        maker = BatchMaker(options, TorchBackend(), links.manifest.image_size, collate_fn=list)
        self._stream = BatchStream(links, maker, batch_size=1, drop_last=False)
        self._passes = PassCounter()
        self._stream.check_ranks_agree()  # At each chance, because a DataLoader's workers cannot reach other ranks.

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker has no process group to ask, so it is told its rank."""
        if not process_group():
            return vars(self)
        self._stream.check_ranks_agree()
        rank, world_size = rank_and_world_size(self._options)
        return vars(self) | {"_options": dataclasses.replace(self._options, rank=rank, world_size=world_size)}

    def __len__(self) -> int:
        if get_worker_info() is None:
            self._stream.check_ranks_agree()
        return len(self._stream)

    def set_epoch(self, epoch: int) -> None:
        self._passes.set_epoch(rank_and_world_size(self._options)[0], whole_number("epoch", epoch, 0))

    def __iter__(self) -> Iterator[tuple[Any, Any, Any]]:
        worker = get_worker_info()
        if worker is None:
            return self._in_own_process()
        # Not put off until the first sample: a worker that is never asked for one must still be counted.
        return self._samples(self._join(worker.seed - worker.id, worker.id), worker.id, worker.num_workers)

    def _in_own_process(self) -> Iterator[tuple[Any, Any, Any]]:
        self._stream.check_ranks_agree()
        yield from self._samples(self._join(0, 0), 0, 1)

    def _join(self, pass_mark: int, worker: int) -> int:
        return self._passes.join(rank_and_world_size(self._options)[0], pass_mark, worker)

    def _samples(self, epoch: int, worker: int, workers: int) -> Iterator[tuple[Any, Any, Any]]:
        rank, world_size = rank_and_world_size(self._options)
        share = self._stream.deal(world_size).share(rank)
        first, last = even_bounds(-(-length_of(share) // self._batch_size), workers)[worker : worker + 2]
        places = cut(share, first * self._batch_size, last * self._batch_size)
        assignment = Assignment(self._stream.cursor.shuffling, epoch, world_size, places, _SAMPLES_DECODED_TOGETHER)
        with closing(Pass(self._links, self._stream.maker, assignment, Execution(), LoaderStats(), [])) as running:
            for number in range(-(-length_of(places) // _SAMPLES_DECODED_TOGETHER)):
                yield from running.batch(number)
