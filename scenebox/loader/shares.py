"""Deals the places of an epoch's order out to ranks, and works out what is left after some steps."""

from collections.abc import Sequence
from dataclasses import dataclass

Interval = tuple[int, int]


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
class Deal:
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
