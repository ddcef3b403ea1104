"""Yields epoch after epoch of batches for one rank. The NumPy, PyTorch and TensorFlow loaders wrap this."""

import sys
import time
import warnings
from collections.abc import Iterator
from typing import Any

from scenebox.errors import InvalidInput, SceneBoxWarning
from scenebox.loader.batching import BatchBuilder
from scenebox.loader.distributed import RankConsistency, get_rank_and_world_size
from scenebox.loader.epoch import EpochPlan, EpochRunner, WorkerKeeper
from scenebox.loader.frames import LeftOut
from scenebox.loader.lineage import Lineage
from scenebox.loader.options import ExecutionOptions, check_int
from scenebox.loader.order import Interval, RankPartition, ShuffleConfig, count_positions
from scenebox.loader.sources import Source
from scenebox.loader.state import EpochStart, LoaderState, Progress
from scenebox.loader.stats import LoaderStats
from scenebox.loader.units import count_left_out


class BatchStream:
    """Holds what outlasts an epoch: the loader's state, its latest stats, and its persistent workers."""

    def __init__(self, source: Source, builder: BatchBuilder, batch_size: int, drop_last: bool) -> None:
        options = builder.options
        if drop_last and options.uneven == "exact":
            raise InvalidInput('uneven="exact" promises every sample, so it cannot go with drop_last.')
        self.builder = builder
        self.batch_size = check_int("batch_size", batch_size, minimum=1)
        self._drop_last = bool(drop_last)
        self.state = LoaderState(source, ShuffleConfig(options.shuffle, options.seed, options.shuffle_buffer))
        self.stats = LoaderStats()
        self._consistency = RankConsistency(options)
        self._worker_keeper = WorkerKeeper()
        self._lineage = Lineage(source, options)
        self._lineage.record(self.state.shuffle_config)

    def __len__(self) -> int:
        """Return the steps of a whole epoch, even after `load_state_dict`, as trainers restore their own step count."""
        rank, world_size = get_rank_and_world_size(self.builder.options)
        return self.partition(world_size).steps(rank)

    def partition(self, world_size: int, remaining: list[Interval] | None = None) -> RankPartition:
        """Divide the remaining positions among the ranks. By default, the whole epoch remains."""
        samples = self.state.source.size
        if remaining is None:
            remaining = [(0, samples)]
        pad = self.builder.options.uneven == "pad"
        return RankPartition(samples, remaining, world_size, self.batch_size, self._drop_last, pad)

    def check_ranks_agree(self) -> None:
        """Raise `IntegrityError` if another rank has another version, order or starting point."""
        source = self.state.source
        config = self.state.shuffle_config
        order = f"shuffled with seed {config.seed}, buffer {config.shuffle_buffer}" if config.shuffle else "in order"
        start = self.state.next_start
        origin = f"epoch {start.epoch}"
        if start.remaining is not None:
            origin += f" with {count_positions(start.remaining)} left"
        self._consistency.check(f"{source.name} (snapshot {source.fingerprint[:12]}, {order}, from {origin})")

    def iter_epoch(self, execution: ExecutionOptions) -> Iterator[Any]:
        """Yield this rank's batches of the next epoch, or of the rest of a restored one.

        Nothing happens until the first batch is asked for, because trainers call `set_epoch` after `iter`.
        """
        rank, world_size = get_rank_and_world_size(self.builder.options)
        self.check_ranks_agree()
        self._lineage.record(self.state.shuffle_config)
        start = self.state.next_start
        partition = self.partition(world_size, start.remaining)
        plan = EpochPlan(
            shuffle_config=self.state.shuffle_config,
            epoch=start.epoch,
            order_world_size=start.order_world_size or world_size,
            positions=partition.positions(rank),
            batch_size=self.batch_size,
        )
        stats = self.stats = LoaderStats(padded=max(0, partition.surplus), dropped=max(0, -partition.surplus))
        steps = partition.steps(rank)
        middle_step = steps // 2 + 2
        self._consistency.publish_epoch(rank, start.epoch)
        _warn_if_lightning_will_stop_early(start, world_size)
        runner = EpochRunner(self.state.source, self.builder, plan, execution, stats, self._worker_keeper)
        progress = Progress(start, partition)
        is_complete = False
        try:
            for step in range(1, steps + 1):
                # The batch is popped from a list, so that no variable here keeps it alive while the user has it.
                holder = [runner.get_batch(step - 1)]
                if step == steps:
                    runner.close()  # Trainers that know the length never ask for the batch after the last.
                elif step == middle_step and self.state.shuffle_config.shuffle:
                    self._consistency.warn_if_epochs_differ(rank, start.epoch)
                self.state.record_step(progress, is_last=step == steps)
                self.stats = stats  # A peek inside the loop has put its own there.
                yielded_at = time.perf_counter()
                yield holder.pop()
                stats.user_seconds += time.perf_counter() - yielded_at
            is_complete = True
        finally:
            runner.close()
            self.state.record_end(progress, is_complete)


class StatefulLoader:
    """The methods that the NumPy and PyTorch loaders share."""

    _stream: BatchStream

    def __len__(self) -> int:
        """Return the number of batches that this rank gets in a whole epoch."""
        return len(self._stream)

    def __repr__(self) -> str:
        source = self._stream.state.source
        order = "shuffled" if self._stream.state.shuffle_config.shuffle else "in order"
        batches = f"in batches of {self._stream.batch_size:,}"
        return f"<{type(self).__name__} of {source.name}: {source.size:,} samples {batches}, {order}>"

    @property
    def stats(self) -> LoaderStats:
        """Return where the time of the latest epoch went."""
        return self._stream.stats

    @property
    def left_out(self) -> LeftOut:
        """Return what a stream of frames does not yield with this loader's sensors and window, over all ranks."""
        return count_left_out(self._stream.state.source)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next iteration. Without this call, each iteration is the epoch after the last.

        Args:
            epoch: The epoch's number, from 0.
        """
        self._stream.state.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the last batch that was yielded. It is JSON-safe, and the same on all ranks."""
        return self._stream.state.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Make the next iteration yield the rest of the state's epoch.

        The batch size, the number of workers and the world size may differ from those of the loader that saved it.

        Args:
            state: What `state_dict` returned.

        Raises:
            InvalidInput: The state is damaged, or belongs to another version.
        """
        self._stream.state.load_state_dict(state)


class NumpyLoader(StatefulLoader):
    """Yields batches of NumPy arrays. As with a DataLoader, each `for` over it is one epoch. `next()` works too."""

    def __init__(self, stream: BatchStream, execution: ExecutionOptions) -> None:
        self._stream = stream
        self._execution = execution
        # This is the epoch that calls of `next()` are stepping through.
        self._open_epoch: Iterator[Any] | None = None

    def __iter__(self) -> Iterator[Any]:
        """Return the rest of the epoch that `next()` has begun, or else a new epoch."""
        epoch = self._open_epoch or self._stream.iter_epoch(self._execution)
        self._open_epoch = None
        return epoch

    def __next__(self) -> Any:
        self._open_epoch = iter(self)
        try:
            return next(self._open_epoch)
        except BaseException:
            self._open_epoch = None
            raise

    def set_epoch(self, epoch: int) -> None:
        self._open_epoch = None
        super().set_epoch(epoch)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._open_epoch = None
        super().load_state_dict(state)


def _warn_if_lightning_will_stop_early(start: EpochStart, world_size: int) -> None:
    has_more_ranks = start.order_world_size is not None and world_size > start.order_world_size
    if has_more_ranks and ("lightning" in sys.modules or "pytorch_lightning" in sys.modules):
        warnings.warn(
            "Lightning's Trainer ends a resumed epoch by its own count of steps, so with more ranks than before it "
            "skips part of this epoch. Resume from the end of an epoch, or with the same number of ranks.",
            SceneBoxWarning,
            stacklevel=3,
        )
