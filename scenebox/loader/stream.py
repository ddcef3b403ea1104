"""Epoch after epoch of batches for one rank. The NumPy, PyTorch and TensorFlow faces are thin covers over this."""

import os
import sys
import time
import warnings
import weakref
from collections.abc import Iterator
from typing import Any

from scenebox.errors import InvalidInput, SceneBoxWarning
from scenebox.loader.batching import BatchMaker
from scenebox.loader.distributed import Agreement, rank_and_world_size
from scenebox.loader.epoch import Assignment, Pass
from scenebox.loader.execution import Execution
from scenebox.loader.links import Links
from scenebox.loader.options import whole_number
from scenebox.loader.order import Interval, RankPartition, ShuffleConfig, length_of
from scenebox.loader.state import Cursor, Position
from scenebox.loader.stats import LoaderStats
from scenebox.loader.workers import Worker, stop_workers


class BatchStream:
    def __init__(self, links: Links, maker: BatchMaker, batch_size: int, drop_last: bool) -> None:
        options = maker.options
        if drop_last and options.uneven == "exact":
            raise InvalidInput('uneven="exact" promises every sample, so it cannot go with drop_last.')
        self.links, self.maker = links, maker
        self.batch_size, self._drop_last = whole_number("batch_size", batch_size, 1), bool(drop_last)
        self.cursor = Cursor(links.manifest, ShuffleConfig(options.shuffle, options.seed, options.shuffle_buffer))
        self.stats = LoaderStats()
        self._agreement = Agreement(options)
        self._spare_workers: list[Worker] = []
        weakref.finalize(self, stop_workers, self._spare_workers, os.getpid())

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_spare_workers": []}

    def __len__(self) -> int:
        """Of a whole epoch, even after `load_state_dict`: trainers restore their own count of steps."""
        rank, world_size = rank_and_world_size(self.maker.options)
        return self.deal(world_size).steps(rank)

    def deal(self, world_size: int, remaining: list[Interval] | None = None) -> RankPartition:
        samples = self.links.manifest.samples
        places = [(0, samples)] if remaining is None else remaining
        return RankPartition(
            samples, places, world_size, self.batch_size, self._drop_last, self.maker.options.uneven == "pad"
        )

    def check_ranks_agree(self) -> None:
        manifest, shuffling = self.links.manifest, self.cursor.shuffling
        order = (
            f"shuffled with seed {shuffling.seed}, buffer {shuffling.shuffle_buffer}"
            if shuffling.shuffle
            else "in order"
        )
        start = self.cursor.next
        place = f"epoch {start.epoch}" + ("" if start.remaining is None else f" with {length_of(start.remaining)} left")
        self._agreement.check(f"{manifest.version} (snapshot {manifest.snapshot[:12]}, {order}, from {place})")

    def one_pass(self, execution: Execution) -> Iterator[Any]:
        """Does nothing until its first batch is asked for, because trainers call `set_epoch` after `iter`."""
        rank, world_size = rank_and_world_size(self.maker.options)
        self.check_ranks_agree()
        start = self.cursor.next
        deal = self.deal(world_size, start.remaining)
        assignment = Assignment(
            self.cursor.shuffling,
            start.epoch,
            start.order_world_size or world_size,
            deal.share(rank),
            self.batch_size,
        )
        stats = self.stats = LoaderStats(padded=max(0, deal.surplus), dropped=max(0, -deal.surplus))
        steps = deal.steps(rank)
        self._agreement.announce_epoch(rank, start.epoch)
        _warn_if_lightning_will_stop_early(start, world_size)
        running = Pass(self.links, self.maker, assignment, execution, stats, self._spare_workers)
        try:
            for step in range(1, steps + 1):
                batch = [running.batch(step - 1)]
                if step == 2 + steps // 2 < steps and self.cursor.shuffling.shuffle:
                    self._agreement.compare_epoch(rank, start.epoch)
                if step == steps:
                    running.close()  # Trainers that know the length never ask for the batch after the last.
                self.cursor.gave_out(start, deal, step)
                handed_at = time.perf_counter()
                yield batch.pop()  # Popped, so that only the caller keeps the batch alive.
                stats.user_seconds += time.perf_counter() - handed_at
        finally:
            running.close()
        self.cursor.ended(start)


def _warn_if_lightning_will_stop_early(start: Position, world_size: int) -> None:
    if world_size > (start.order_world_size or world_size) and {"lightning", "pytorch_lightning"} & sys.modules.keys():
        warnings.warn(
            "Lightning's Trainer ends a resumed epoch by its own count of steps, so with more ranks than before it "
            "skips part of this epoch. Resume from the end of an epoch, or with the same number of ranks.",
            SceneBoxWarning,
            stacklevel=3,
        )


class Resumable:
    """The calls that loaders share."""

    _stream: BatchStream

    def __len__(self) -> int:
        return len(self._stream)

    @property
    def stats(self) -> LoaderStats:
        """Where the time of the latest pass went."""
        return self._stream.stats

    def set_epoch(self, epoch: int) -> None:
        """Picks the epoch of the next pass. Without it, each pass is the epoch after the last."""
        self._stream.cursor.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that was handed out. JSON-safe, and the same on all ranks."""
        return self._stream.cursor.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Makes the next pass the rest of the state's epoch, for any number of workers and ranks."""
        self._stream.cursor.load_state_dict(state)


class Batches(Resumable):
    """NumPy batches. Like a DataLoader, each `for` over it is one epoch."""

    def __init__(self, stream: BatchStream, execution: Execution) -> None:
        self._stream, self._execution = stream, execution
        self._stepping: Iterator[Any] | None = None

    def __iter__(self) -> Iterator[Any]:
        """Carries on with a pass that `next()` has begun."""
        stepping, self._stepping = self._stepping, None
        return stepping or self._stream.one_pass(self._execution)

    def set_epoch(self, epoch: int) -> None:
        self._stepping = None
        super().set_epoch(epoch)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._stepping = None
        super().load_state_dict(state)

    def __next__(self) -> Any:
        self._stepping = iter(self)
        try:
            return next(self._stepping)
        except BaseException:
            self._stepping = None
            raise
