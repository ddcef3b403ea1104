"""Which epoch comes next, how far the current one has got, and both of those as a state to save."""

import dataclasses
import warnings
from dataclasses import dataclass
from typing import Any

from scenebox.errors import InvalidInput, SceneBoxWarning
from scenebox.loader.options import whole_number
from scenebox.loader.order import Interval, RankPartition, ShuffleConfig
from scenebox.shards.manifest import Manifest

STATE_FORMAT = 1


@dataclass(frozen=True)
class Position:
    epoch: int
    remaining: list[Interval] | None = None
    """None for an epoch that has not begun."""
    order_world_size: int | None = None
    """The world size that the epoch began with. Its order stays that one, whoever finishes it."""


class Cursor:
    def __init__(self, manifest: Manifest, shuffling: ShuffleConfig) -> None:
        self._version, self._snapshot, self._samples = manifest.version, manifest.snapshot, manifest.samples
        self.shuffling = shuffling
        self.next = Position(0)
        self._loaded: Position | None = None
        self._reached: tuple[Position, RankPartition, int] | None = None

    def set_epoch(self, epoch: int) -> None:
        """Naming the epoch of a state that was just loaded keeps its position."""
        if whole_number("epoch", epoch, 0) != self.next.epoch:
            if self.next is self._loaded and epoch < self.next.epoch:
                message = f"set_epoch({epoch}) discards the state that was loaded for epoch {self.next.epoch}."
                warnings.warn(message, SceneBoxWarning, stacklevel=3)
            self.next = Position(int(epoch))
        self._reached = None

    def gave_out(self, start: Position, deal: RankPartition, steps: int) -> None:
        self._reached = (start, deal, steps)
        if steps == 1:
            self.next = Position(start.epoch + 1)

    def ended(self, start: Position) -> None:
        self._reached = None
        if self.next == start:
            self.next = Position(start.epoch + 1)

    def state_dict(self) -> dict[str, Any]:
        position = self.next
        if self._reached:
            start, deal, steps = self._reached
            position = Position(start.epoch, deal.left_after(steps), start.order_world_size or deal.world_size)
        return {
            "format": STATE_FORMAT,
            "version": self._version,
            "snapshot": self._snapshot,
            **dataclasses.asdict(self.shuffling),
            "epoch": position.epoch,
            "order_world_size": position.order_world_size,
            "remaining": None if position.remaining is None else list(map(list, position.remaining)),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The state's seed and shuffling replace the loader's, since its places mean nothing under others."""
        try:
            if state["format"] != STATE_FORMAT:
                raise InvalidInput(f"The loader state has format {state['format']}. Upgrade the SceneBox client.")
            if (state["version"], state["snapshot"]) != (self._version, self._snapshot):
                raise InvalidInput(
                    f"The loader state belongs to the version {state['version']} (snapshot {state['snapshot'][:12]}), "
                    f"but this loader streams {self._version} (snapshot {self._snapshot[:12]}). "
                    f"To resume, use get_streamable_set(set_id={state['version']!r})."
                )
            buffer = state["shuffle_buffer"] and whole_number("shuffle_buffer", state["shuffle_buffer"], 1)
            shuffling = ShuffleConfig(bool(state["shuffle"]), whole_number("seed", state["seed"]), buffer)
            position = Position(whole_number("epoch", state["epoch"], 0))
            if state["remaining"] is not None:
                world_size = whole_number("order_world_size", state["order_world_size"], 1)
                position = Position(position.epoch, self._checked(state["remaining"]), world_size)
        except InvalidInput:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise InvalidInput(f"This is not a SceneBox loader state ({type(error).__name__}: {error}).") from None
        self.shuffling, self.next, self._reached = shuffling, position, None
        self._loaded = position

    def _checked(self, given: list[list[int]]) -> list[Interval]:
        intervals = [(int(start), int(stop)) for start, stop in given]
        edges = [0, *(edge for interval in intervals for edge in interval), self._samples]
        if edges != sorted(edges):
            raise InvalidInput("The loader state is damaged: its intervals overlap or lie outside the set.")
        return intervals
