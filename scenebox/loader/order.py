"""Works out an epoch's order and each rank's share of it, as pure arithmetic on version, seed, epoch and world size.

The blocks are permuted, and that sequence of samples is cut into one span for each rank. A span is cut into windows
of a few dozen blocks, and samples are shuffled inside each window. A rank thus needs only its own blocks, and only
one window of them at a time.

A sample's *position* is its index in the resulting order. Saved loader states refer to positions, so any change to
this order needs a new state format.
"""

import hashlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

Interval = tuple[int, int]
"""An interval holds the positions from its start up to, but not including, its stop."""
_WindowT = TypeVar("_WindowT")

WINDOW_BYTES = 16 * 2**20
# A span's first window is this many times smaller, so that the first batch comes early. Each next one doubles.
FIRST_WINDOW_DIVISOR = 8
# A set of this size has too few blocks to divide well, so all ranks shuffle it as one window.
_TINY_SET_BYTES = 4 * 2**20


@dataclass(frozen=True)
class ShuffleConfig:
    """The options that decide the order. Their names are keys of the saved state."""

    shuffle: bool = False
    seed: int = 0
    shuffle_buffer: int | None = None


class Window(NamedTuple):
    """Lists samples in the order in which they are yielded, by the block of each and its index within that block."""

    blocks: np.ndarray
    indices: np.ndarray


class WindowedOrder(ABC, Generic[_WindowT]):
    """An order that gives each rank one span of positions, and that is worked out one window at a time."""

    _span_bounds: list[int]

    def windows(self, intervals: Iterable[Interval]) -> Iterator[_WindowT]:
        """Yield the samples at these positions. Consecutive intervals that lie in one window come as one."""
        current: Interval | None = None
        positions: list[np.ndarray] = []
        for start, stop in intervals:
            for window in self._windows_overlapping(start, stop):
                if current and window != current:
                    yield self._locate_samples(current, np.concatenate(positions))
                    positions = []
                current = window
                window_start, window_stop = window
                positions.append(np.arange(max(start, window_start), min(stop, window_stop)))
        if current:
            yield self._locate_samples(current, np.concatenate(positions))

    def _windows_overlapping(self, start: int, stop: int) -> Iterator[Interval]:
        for span_start, span_stop in itertools.pairwise(self._span_bounds):
            if span_start < stop and start < span_stop:
                for window_start, window_stop in self._cut_into_windows(span_start, span_stop, start):
                    if window_start >= stop:
                        return
                    if window_stop > start:
                        yield window_start, window_stop

    @abstractmethod
    def _cut_into_windows(self, start: int, span_stop: int, skip_to: int) -> Iterator[Interval]:
        """Yield a span's windows. Those that end before the position `skip_to` may be left out."""

    @abstractmethod
    def _locate_samples(self, window: Interval, positions: np.ndarray) -> _WindowT:
        """Return the samples at these positions, which all lie in this window."""


class EpochOrder(WindowedOrder[Window]):
    """Maps the positions of one epoch to samples, given each block's number of samples and of bytes."""

    def __init__(
        self,
        block_samples: np.ndarray,
        block_bytes: np.ndarray,
        snapshot: str,
        config: ShuffleConfig,
        epoch: int,
        world_size: int,
    ) -> None:
        self._config = config
        self._key = (snapshot, config.seed, epoch)
        block_count = len(block_samples)
        self._block_order = permutation(block_count, self._key) if config.shuffle else np.arange(block_count)
        # These have the samples and the bytes before each block in that order, and end with the totals.
        self._sample_offsets = _offsets(block_samples[self._block_order])
        self._byte_offsets = _offsets(block_bytes[self._block_order])
        is_one_window = config.shuffle and self._byte_offsets[-1] <= _TINY_SET_BYTES
        self._span_bounds = even_bounds(int(self._sample_offsets[-1]), 1 if is_one_window else world_size)

    def _cut_into_windows(self, start: int, span_stop: int, skip_to: int) -> Iterator[Interval]:
        """Cut a span at the ends of blocks. A window's size is in samples with `shuffle_buffer`, else in bytes."""
        shuffle_buffer = self._config.shuffle_buffer
        offsets = self._sample_offsets if shuffle_buffer else self._byte_offsets
        window_size = shuffle_buffer or WINDOW_BYTES
        span_size = offsets[self._block_at(span_stop - 1) + 1] - offsets[self._block_at(start)]
        starts_at_full_size = self._config.shuffle and (span_size <= window_size or shuffle_buffer)
        divisor = 1 if starts_at_full_size else FIRST_WINDOW_DIVISOR
        while start < span_stop:
            next_block = np.searchsorted(offsets, offsets[self._block_at(start)] + max(1, window_size // divisor))
            stop = min(span_stop, int(self._sample_offsets[min(next_block, len(self._block_order))]))
            yield start, stop
            start = stop
            divisor = max(1, divisor // 2)

    def _block_at(self, position: int) -> int:
        """Return the index in `_block_order` of the block that holds this position before windows are shuffled."""
        return int(np.searchsorted(self._sample_offsets, position, side="right")) - 1

    def _locate_samples(self, window: Interval, positions: np.ndarray) -> Window:
        start, stop = window
        if self._config.shuffle:
            positions = start + permutation(stop - start, (*self._key, start))[positions - start]
        order_indices = np.searchsorted(self._sample_offsets, positions, side="right") - 1
        return Window(self._block_order[order_indices], positions - self._sample_offsets[order_indices])


@dataclass(frozen=True)
class RankPartition:
    """Divides the `remaining` positions of an epoch of `samples` among the ranks. Every rank works out the same one."""

    samples: int
    remaining: Sequence[Interval]
    world_size: int
    batch_size: int
    drop_last: bool = False
    pad: bool = True

    def positions(self, rank: int) -> list[Interval]:
        """Return the positions that this rank yields, after padding or dropping."""
        bounds = self._bounds()
        own = slice_intervals(self.remaining, bounds[rank], bounds[rank + 1])
        count = self._sample_count(rank)
        if count <= count_positions(own):
            return slice_intervals(own, 0, count)
        # The rank pads with the last sample of its span: it has that block anyway, and a resumed epoch agrees.
        span_stop = even_bounds(self.samples, self.world_size)[rank + 1]
        return [*own, (span_stop - 1, span_stop)]

    def steps(self, rank: int) -> int:
        """Return the number of batches that this rank yields."""
        return count_batches(self._sample_count(rank), self.batch_size)

    def remaining_after(self, steps: int) -> list[Interval]:
        """Return the positions that no rank has yielded once each has taken this many steps."""
        return [
            interval
            for start, stop in itertools.pairwise(self._bounds())
            for interval in slice_intervals(self.remaining, start + steps * self.batch_size, stop)
        ]

    @property
    def surplus(self) -> int:
        """Return how many samples all ranks together repeat. If they drop samples, the number is negative."""
        return sum(self._sample_count(rank) for rank in range(self.world_size)) - count_positions(self.remaining)

    def _bounds(self) -> list[int]:
        return even_bounds(count_positions(self.remaining), self.world_size)

    def _sample_count(self, rank: int) -> int:
        per_rank, remainder = divmod(count_positions(self.remaining), self.world_size)
        if self.drop_last:
            return per_rank - per_rank % self.batch_size
        gets_one_more = remainder > 0 if self.pad else rank < remainder
        return per_rank + 1 if gets_one_more else per_rank


def even_bounds(total: int, parts: int) -> list[int]:
    """Return the `parts + 1` bounds that cut `total` items evenly. The first `total % parts` parts get one more."""
    size, remainder = divmod(total, parts)
    return [part * size + min(part, remainder) for part in range(parts + 1)]


def count_positions(intervals: Sequence[Interval]) -> int:
    return sum(stop - start for start, stop in intervals)


def count_batches(samples: int, batch_size: int) -> int:
    """Return how many batches the samples make, counting a short last one."""
    return (samples + batch_size - 1) // batch_size


def slice_intervals(intervals: Sequence[Interval], start: int, stop: int) -> list[Interval]:
    """Return the intervals that hold `positions[start:stop]`, where `positions` lists all that these hold."""
    sliced = []
    offset = 0
    for interval_start, interval_stop in intervals:
        low = max(interval_start, interval_start + start - offset)
        high = min(interval_stop, interval_start + stop - offset)
        if low < high:
            sliced.append((low, high))
        offset += interval_stop - interval_start
    return sliced


def permutation(length: int, key: tuple[object, ...]) -> np.ndarray:
    """Return the permutation for this key. It comes from a hash, as NumPy's generators may change between releases."""
    noise = hashlib.shake_128(repr(key).encode()).digest(8 * length)
    return np.argsort(np.frombuffer(noise, "<u8"), kind="stable")


def _offsets(sizes: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
