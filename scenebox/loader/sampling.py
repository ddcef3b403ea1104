"""Draws the samples of balanced, weighted and mixed streams, as pure arithmetic on the seed.

A sampler is an endless sequence of draws, of which any stretch can be worked out without those before it. Epoch after
epoch takes the next stretch, so a class or a stream is used up before any of its samples comes again, even across
epochs. Neighbouring draws come from the same blocks, and are shuffled inside windows as those of a plain set are.

An *item* is the number of a sample among those of all the versions in a stream. Saved loader states refer to
positions in these sequences, so any change to them needs a new state format.
"""

import hashlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from scenebox.loader.order import FIRST_WINDOW_DIVISOR, Interval, ShuffleConfig, WindowedOrder, even_bounds, permutation

_GOLDEN_RATIO = 0.6180339887498949


class Draws(NamedTuple):
    """A stretch of a sampler's sequence."""

    items: np.ndarray
    cycles: np.ndarray
    """This has the number of the `Cycle` that each item comes from."""
    passes: np.ndarray
    """This says how often that cycle had been used up before."""

    def take(self, indexes: np.ndarray) -> "Draws":
        return Draws(*(column[indexes] for column in self))


class Sampler(Protocol):
    def draw(self, start: int, stop: int, config: ShuffleConfig) -> Draws:
        """Return the draws from `start` up to `stop`, of which there is at least one."""


class Cycle:
    """Yields its items again and again, block by block, with the blocks in a new order for each pass.

    Cycles that have the same `key` visit the blocks in the same order, so that one request can serve them all.
    """

    def __init__(self, number: int, key: str, items: np.ndarray | range, block_starts: np.ndarray) -> None:
        self._number = number
        self._key = key
        self._items = items
        if isinstance(items, range):
            starts = block_starts[(block_starts >= items.start) & (block_starts < items.stop)]
            self._blocks, self._starts = starts, starts - items.start
        else:
            self._blocks, self._starts = np.unique(_find_blocks(block_starts, items), return_index=True)
        self._counts = np.diff(self._starts, append=len(items))
        self._latest_pass: tuple[object, np.ndarray, np.ndarray] | None = None

    def draw(self, start: int, stop: int, config: ShuffleConfig) -> Draws:
        passes, positions = np.divmod(np.arange(start, stop), len(self._items))
        if config.shuffle and len(self._blocks) > 1:
            for number, part in zip(*_split_runs(passes), strict=True):
                starts, offsets = self._order_blocks(config.seed, number)
                blocks = np.searchsorted(offsets, positions[part], side="right") - 1
                positions[part] += starts[blocks] - offsets[blocks]
        items = positions + self._items.start if isinstance(self._items, range) else self._items[positions]
        return Draws(items, np.full(len(items), self._number), passes)

    def _order_blocks(self, seed: int, number: int) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each block in this pass's order, its first index in the items and its first position."""
        latest = self._latest_pass
        if latest is None or latest[0] != (seed, number):
            order = np.argsort(_scramble(self._blocks, (self._key, seed, number)), kind="stable")
            counts = self._counts[order]
            latest = self._latest_pass = (seed, number), self._starts[order], np.cumsum(counts) - counts
        return latest[1:]


class Schedule:
    """Takes turns among choices in proportion to their weights, as evenly as whole numbers allow.

    A choice's turns are due at even intervals that follow from its weight, and they are taken as they fall due.
    """

    def __init__(self, weights: np.ndarray, key: tuple[object, ...]) -> None:
        scaled = weights / weights.max()  # The sum of the weights themselves could overflow.
        self._rates = scaled / math.fsum(scaled)
        # Steps of the golden ratio spread the first turns evenly.
        [shift] = _to_unit_interval(_scramble(np.zeros(1, np.int64), key))
        self._phases = (shift + _GOLDEN_RATIO * np.arange(len(weights))) % 1

    def count_turns(self, total: int) -> np.ndarray:
        """Return how many of the first `total` turns each choice gets."""
        early, late = float(max(0, total - len(self._rates) - 1)), float(total + len(self._rates) + 1)
        time = float(total)
        while early < time < late:
            counts = self._count_due(time)
            if counts.sum() == total:
                return counts
            early, late = (time, late) if counts.sum() < total else (early, time)
            time = (early + late) / 2
        # Several turns are due at the same moment, and the first choices get theirs first.
        counts = self._count_due(early)
        tied = self._count_due(late) - counts
        return counts + np.clip(total - counts.sum() - (np.cumsum(tied) - tied), 0, tied)

    def get_due_times(self, choice: int, start: int, stop: int) -> np.ndarray:
        return (np.arange(start, stop) + self._phases[choice]) / self._rates[choice]

    def _count_due(self, time: float) -> np.ndarray:
        return np.ceil(self._rates * time - self._phases).astype(np.int64)


class Rounds:
    """A schedule for choices of equal weight. Each round has a new order, so that any two can meet in a batch."""

    def __init__(self, choice_count: int, key: tuple[object, ...], first_turn: int) -> None:
        self._choice_count = choice_count
        self._key = key
        self._first_round = first_turn // choice_count

    def count_turns(self, total: int) -> np.ndarray:
        rounds, rest = divmod(total, self._choice_count)
        counts = np.full(self._choice_count, rounds)
        counts[np.argsort(self._get_phases(np.arange(self._choice_count), rounds), kind="stable")[:rest]] += 1
        return counts

    def get_due_times(self, choice: int, start: int, stop: int) -> np.ndarray:
        rounds = np.arange(start, stop)
        return rounds - self._first_round + self._get_phases(choice, rounds)

    def _get_phases(self, choices: np.ndarray | int, rounds: np.ndarray | int) -> np.ndarray:
        # With 24 bits, adding the round's number is exact.
        return (_scramble(np.asarray(rounds * self._choice_count + choices), self._key) >> np.uint64(40)) / 2**24


class Interleave:
    """Takes draws from several samplers in proportion to their weights."""

    def __init__(self, key: str, samplers: Sequence[Sampler], weights: Sequence[float]) -> None:
        self._key = key
        self._samplers = samplers
        self._weights = np.array(weights, float)

    def draw(self, start: int, stop: int, config: ShuffleConfig) -> Draws:
        key = (self._key, config.seed if config.shuffle else None)
        are_equal = (self._weights == self._weights[0]).all()
        schedule = Rounds(len(self._weights), key, start) if are_equal else Schedule(self._weights, key)
        starts, stops = schedule.count_turns(start).tolist(), schedule.count_turns(stop).tolist()
        turns = [
            (choice, low, high) for choice, (low, high) in enumerate(zip(starts, stops, strict=True)) if low < high
        ]
        draws = _join([self._samplers[choice].draw(low, high, config) for choice, low, high in turns])
        due_times = np.concatenate([schedule.get_due_times(*turn) for turn in turns])
        return draws.take(np.argsort(due_times, kind="stable"))


class WeightedDraws:
    """Draws each item in proportion to its weight. It works out a stretch of as many draws as items at a time."""

    def __init__(self, number: int, key: str, first_item: int, weights: np.ndarray, block_starts: np.ndarray) -> None:
        self._number = number
        self._key = key
        self._first_item = first_item
        self._weights = weights
        self._block_starts = block_starts
        self._stretch = len(weights)
        self._latest_stretch: tuple[object, np.ndarray] | None = None

    def draw(self, start: int, stop: int, config: ShuffleConfig) -> Draws:
        numbers, positions = np.divmod(np.arange(start, stop), self._stretch)
        parts = [
            self._list_items(number, config)[positions[part]]
            for number, part in zip(*_split_runs(numbers), strict=True)
        ]
        return Draws(np.concatenate(parts), np.full(len(numbers), self._number), numbers)

    def _list_items(self, number: int, config: ShuffleConfig) -> np.ndarray:
        """Return one stretch. An item's draws are spread evenly over it, in step with those of its block's others."""
        seed = config.seed if config.shuffle else None
        latest = self._latest_stretch
        if latest is None or latest[0] != (seed, number):
            schedule = Schedule(self._weights, (self._key, seed))
            counts = schedule.count_turns((number + 1) * self._stretch) - schedule.count_turns(number * self._stretch)
            items = np.repeat(np.arange(len(counts)), counts)
            repeats = np.arange(len(items)) - np.repeat(np.cumsum(counts) - counts, counts)
            if config.shuffle:
                blocks = _find_blocks(self._block_starts, items + self._first_item)
                phases = _to_unit_interval(_scramble(blocks, (self._key, seed, number)))
            else:
                phases = items / len(counts)
            order = np.argsort((repeats + phases) / counts[items], kind="stable")
            latest = self._latest_stretch = (seed, number), items[order] + self._first_item
        return latest[1]


class Grouped:
    """Puts the draws of each cycle together, within stretches of some length that begin anew with each epoch."""

    def __init__(self, sampler: Sampler, key: str, epoch_size: int, length: int) -> None:
        self._sampler = sampler
        self._key = key
        self._epoch_size = epoch_size
        self._length = length

    def draw(self, start: int, stop: int, config: ShuffleConfig) -> Draws:
        size, length = self._epoch_size, self._length
        low, last = (position - position % size % length for position in (start, stop - 1))
        high = last + min(length, size - last % size)
        draws, positions = self._sampler.draw(low, high, config), np.arange(low, high)
        stretches = positions - positions % size % length
        turns = _scramble(stretches + draws.cycles, (self._key, config.seed if config.shuffle else None))
        return draws.take(np.lexsort((turns, stretches))[start - low : stop - low])


class DrawnWindow(NamedTuple):
    """Lists samples in the order in which they are yielded, by the item of each and its index in the sampler."""

    items: np.ndarray
    draw_numbers: np.ndarray


class DrawOrder(WindowedOrder[DrawnWindow]):
    """Maps the positions of one epoch to a sampler's draws."""

    def __init__(
        self,
        sampler: Sampler,
        key: str,
        size: int,
        window_size: int,
        config: ShuffleConfig,
        epoch: int,
        world_size: int,
    ) -> None:
        self._sampler = sampler
        self._key = (key, config.seed, epoch)
        self._first_draw = epoch * size
        self._window_size = config.shuffle_buffer or window_size
        self._config = config
        self._span_bounds = even_bounds(size, world_size)

    def _cut_into_windows(self, start: int, span_stop: int, skip_to: int) -> Iterator[Interval]:
        size = self._window_size
        if not self._config.shuffle_buffer and span_stop - start > size:
            divisor = FIRST_WINDOW_DIVISOR
            while divisor > 1 and start < span_stop:
                stop = min(span_stop, start + max(1, size // divisor))
                yield start, stop
                start, divisor = stop, divisor // 2
        start += max(0, skip_to - start) // size * size
        yield from ((low, min(low + size, span_stop)) for low in range(start, span_stop, size))

    def _locate_samples(self, window: Interval, positions: np.ndarray) -> DrawnWindow:
        start, stop = window
        draws = self._sampler.draw(self._first_draw + start, self._first_draw + stop, self._config)
        indexes = np.arange(stop - start)
        if self._config.shuffle:
            shuffled = permutation(stop - start, (*self._key, start))
            # Each cycle keeps the places that it got, and fills them with one pass after another.
            cycles, passes = draws.cycles[shuffled], draws.passes[shuffled]
            indexes[np.argsort(cycles, kind="stable")] = shuffled[np.lexsort((passes, cycles))]
        indexes = indexes[positions - start]
        return DrawnWindow(draws.items[indexes], self._first_draw + start + indexes)


def _join(parts: Sequence[Draws]) -> Draws:
    return Draws(*map(np.concatenate, zip(*parts, strict=True)))


def _find_blocks(block_starts: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Return the first item of each item's block."""
    return block_starts[np.searchsorted(block_starts, items, side="right") - 1]


def _split_runs(ascending: np.ndarray) -> tuple[list[int], list[slice]]:
    """Return the distinct values, and the slice that each fills."""
    values, starts = np.unique(ascending, return_index=True)
    return values.tolist(), [slice(*bounds) for bounds in itertools.pairwise([*starts.tolist(), len(ascending)])]


def _scramble(numbers: np.ndarray, key: tuple[object, ...]) -> np.ndarray:
    """Return 64 random bits for each number, which depend only on it and the key. The steps are SplitMix64's."""
    salt = int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:8])
    bits = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(salt)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)


def _to_unit_interval(bits: np.ndarray) -> np.ndarray:
    return (bits >> np.uint64(11)).astype(float) / 2**53
