"""The order of an epoch, as pure arithmetic on version, seed, epoch and world size.

Blocks are permuted, that run of samples is cut into one stretch per rank, and samples are shuffled inside
windows of a stretch. A rank thus needs its own blocks only, and a few dozen of them at a time.

Saved loader states refer to places in this order. Changing it means a new state format.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

Interval = tuple[int, int]
WINDOW_BYTES = 16 * 2**20
_FIRST_WINDOW_SHARE = 8
"""A stretch's first window is this many times smaller, so the first batch comes early. Each next one doubles."""
_TINY_SET_BYTES = 4 * 2**20
"""Such a set has too few blocks to deal out well, so all ranks shuffle it as one window."""


@dataclass(frozen=True)
class ShuffleConfig:
    shuffle: bool = False
    seed: int = 0
    shuffle_buffer: int | None = None


class Window(NamedTuple):
    """Samples in the order they are to be given out: the block of each, and its number in that block."""

    blocks: np.ndarray
    numbers: np.ndarray


def permutation(length: int, *key: object) -> np.ndarray:
    """Made from a hash function, because NumPy does not promise its generators' output across releases."""
    noise = hashlib.shake_128(repr(key).encode()).digest(8 * length)
    return np.argsort(np.frombuffer(noise, "<u8"), kind="stable")


class EpochOrder:
    def __init__(
        self,
        block_samples: np.ndarray,
        block_bytes: np.ndarray,
        snapshot: str,
        shuffling: ShuffleConfig,
        epoch: int,
        world_size: int,
    ) -> None:
        self._shuffling = shuffling
        self._key = (snapshot, shuffling.seed, epoch)
        count = len(block_samples)
        self._blocks = permutation(count, *self._key) if shuffling.shuffle else np.arange(count)
        self._starts = _running_total(block_samples[self._blocks])
        self._byte_starts = _running_total(block_bytes[self._blocks])
        is_tiny = shuffling.shuffle and self._byte_starts[-1] <= _TINY_SET_BYTES
        self._stretches = even_bounds(int(self._starts[-1]), 1 if is_tiny else world_size)

    def windows(self, intervals: Iterable[Interval]) -> Iterator[Window]:
        """The samples at these places of the order. Neighbouring places in one window come as one."""
        current: Interval | None = None
        places: list[np.ndarray] = []
        for start, stop in intervals:
            for window in self._windows_over(start, stop):
                if current and window != current:
                    yield self._samples_at(current, np.concatenate(places))
                    places = []
                current = window
                places.append(np.arange(max(start, window[0]), min(stop, window[1])))
        if current:
            yield self._samples_at(current, np.concatenate(places))

    def _windows_over(self, start: int, stop: int) -> Iterator[Interval]:
        for first, last in zip(self._stretches, self._stretches[1:], strict=False):
            if first < stop and start < last:
                for window in self._windows_of_stretch(first, last):
                    if window[0] >= stop:
                        return
                    if window[1] > start:
                        yield window

    def _windows_of_stretch(self, first: int, last: int) -> Iterator[Interval]:
        buffer = self._shuffling.shuffle_buffer
        totals, size = (self._starts, buffer) if buffer else (self._byte_starts, WINDOW_BYTES)
        is_small = totals[self._block_at(last - 1) + 1] - totals[self._block_at(first)] <= size
        share = 1 if self._shuffling.shuffle and (is_small or buffer) else _FIRST_WINDOW_SHARE
        while first < last:
            after = np.searchsorted(totals, totals[self._block_at(first)] + max(1, size // share))
            stop = min(last, int(self._starts[min(after, len(self._blocks))]))
            yield first, stop
            first, share = stop, max(1, share // 2)

    def _block_at(self, place: int) -> int:
        return int(np.searchsorted(self._starts, place, side="right")) - 1

    def _samples_at(self, window: Interval, places: np.ndarray) -> Window:
        first, stop = window
        if self._shuffling.shuffle:
            places = first + permutation(stop - first, *self._key, first)[places - first]
        slots = np.searchsorted(self._starts, places, side="right") - 1
        return Window(self._blocks[slots], places - self._starts[slots])


def _running_total(values: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(values, dtype=np.int64)])


def even_bounds(total: int, parts: int) -> list[int]:
    """The first `total % parts` parts are one longer than the others."""
    size, longer = divmod(total, parts)
    return [part * size + min(part, longer) for part in range(parts + 1)]


def length_of(intervals: Sequence[Interval]) -> int:
    return sum(stop - start for start, stop in intervals)


def cut(intervals: Sequence[Interval], start: int, stop: int) -> list[Interval]:
    """Like `[start:stop]` on the list of all places in the intervals."""
    kept = []
    passed = 0
    for first, last in intervals:
        low, high = max(first, first + start - passed), min(last, first + stop - passed)
        if low < high:
            kept.append((low, high))
        passed += last - first
    return kept


@dataclass(frozen=True)
class RankPartition:
    """How the `remaining` places of a set of `samples` are shared. Every rank works out the same deal."""

    samples: int
    remaining: Sequence[Interval]
    world_size: int
    batch_size: int
    drop_last: bool = False
    pad: bool = True

    def share(self, rank: int) -> list[Interval]:
        bounds = self._bounds()
        own = cut(self.remaining, bounds[rank], bounds[rank + 1])
        count = self._count(rank)
        if count <= length_of(own):
            return cut(own, 0, count)
        # The rank repeats the last sample of its stretch: it has that block anyway, and a resumed pass agrees.
        end = even_bounds(self.samples, self.world_size)[rank + 1]
        return [*own, (end - 1, end)]

    def steps(self, rank: int) -> int:
        return -(-self._count(rank) // self.batch_size)

    def left_after(self, steps: int) -> list[Interval]:
        """What no rank has given out once each has taken this many steps."""
        bounds = self._bounds()
        return [
            interval
            for rank in range(self.world_size)
            for interval in cut(self.remaining, bounds[rank] + steps * self.batch_size, bounds[rank + 1])
        ]

    @property
    def surplus(self) -> int:
        """Over all ranks: the samples that are repeated or, if negative, dropped."""
        return sum(map(self._count, range(self.world_size))) - length_of(self.remaining)

    def _bounds(self) -> list[int]:
        return even_bounds(length_of(self.remaining), self.world_size)

    def _count(self, rank: int) -> int:
        size, longer = divmod(length_of(self.remaining), self.world_size)
        if self.drop_last:
            return size - size % self.batch_size
        return size + (longer > 0 if self.pad else rank < longer)
