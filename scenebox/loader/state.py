"""Tracks which epoch comes next and how far the current one has got, and saves and restores both."""

import dataclasses
import warnings
from dataclasses import dataclass
from typing import Any

from scenebox.errors import InvalidInput, SceneBoxWarning
from scenebox.loader.options import check_int
from scenebox.loader.order import Interval, RankPartition, ShuffleConfig
from scenebox.loader.sources import Source, VersionSource
from scenebox.shards.manifest import FORMAT_VERSION, PLAN_FORMAT_VERSION
from scenebox.shards.resize import Resize, check_resize, describe_resize


@dataclass(frozen=True)
class EpochStart:
    """Says where an iteration over the loader starts: at the beginning of an epoch, or in the middle of one."""

    epoch: int
    remaining: list[Interval] | None = None
    """These positions are still to be yielded. It is None for an epoch that has not begun."""
    order_world_size: int | None = None
    """The epoch began with this world size. Its order stays the same, however many ranks finish it."""


@dataclass(eq=False)
class Progress:
    """Says how many steps one iteration over the loader has yielded."""

    start: EpochStart
    partition: RankPartition
    steps: int = 0


class LoaderState:
    """The position of a loader, which is the same on all ranks."""

    def __init__(self, source: Source, shuffle_config: ShuffleConfig) -> None:
        self.source = source
        self.shuffle_config = shuffle_config
        self.next_start = EpochStart(0)
        self._loaded_start: EpochStart | None = None
        self._latest: Progress | None = None
        # These iterations may yet yield more. The one that did so last comes last.
        self._open: list[Progress] = []

    def set_epoch(self, epoch: int) -> None:
        """Choose the next epoch. Naming the epoch of a state that was just loaded keeps its position."""
        if check_int("epoch", epoch, minimum=0) != self.next_start.epoch:
            if self.next_start is self._loaded_start and epoch < self.next_start.epoch:
                message = f"set_epoch({epoch}) discards the state that was loaded for epoch {self.next_start.epoch}."
                warnings.warn(message, SceneBoxWarning, stacklevel=3)
            self.next_start = EpochStart(int(epoch))
        self._latest, self._open = None, []

    def record_step(self, progress: Progress, is_last: bool) -> None:
        """Note that a batch has been yielded. After the first, the next iteration is the next epoch."""
        progress.steps += 1
        self._latest = progress
        self._open = [other for other in self._open if other is not progress]
        if not is_last:
            self._open.append(progress)
        if progress.steps == 1:
            self.next_start = EpochStart(progress.start.epoch + 1)

    def record_end(self, progress: Progress, is_complete: bool) -> None:
        """Note that an iteration has run to its end, or was left. A complete epoch is over even if it had no batch."""
        self._open = [other for other in self._open if other is not progress]
        if is_complete:
            self._latest = None
            if self.next_start == progress.start:
                self.next_start = EpochStart(progress.start.epoch + 1)
        elif self._latest is progress and self._open and progress.steps <= self._open[-1].steps:
            self._latest = self._open[-1]  # This was a peek inside another iteration.

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the last batch that was yielded, in the form that docs/formats.md describes."""
        resume_at = self.next_start
        if progress := self._choose_iteration():
            start, partition, steps = progress.start, progress.partition, progress.steps
            order_world_size = start.order_world_size or partition.world_size
            resume_at = EpochStart(start.epoch, partition.remaining_after(steps), order_world_size)
        resizes = [version.resize and version.resize.arguments for version in self.source.versions]
        return {
            "format": self.source.state_format,
            "version": self.source.name,
            "snapshot": self.source.fingerprint,
            **({"resize": resizes} if any(resizes) else {}),
            **({"frames": frames.arguments} if (frames := self.source.frame_options) else {}),
            **dataclasses.asdict(self.shuffle_config),
            "epoch": resume_at.epoch,
            "order_world_size": resume_at.order_world_size,
            "remaining": None if resume_at.remaining is None else [list(interval) for interval in resume_at.remaining],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore a position. Its seed and shuffling replace the loader's, as positions mean nothing under others."""
        try:
            self._check_compatible(state)
            state_format = state["format"]
            shuffle_buffer = state["shuffle_buffer"]
            if shuffle_buffer:
                shuffle_buffer = check_int("shuffle_buffer", shuffle_buffer, minimum=1)
            shuffle_config = ShuffleConfig(bool(state["shuffle"]), check_int("seed", state["seed"]), shuffle_buffer)
            start = EpochStart(check_int("epoch", state["epoch"], minimum=0))
            if state["remaining"] is not None:
                world_size = check_int("order_world_size", state["order_world_size"], minimum=1)
                start = EpochStart(start.epoch, self._parse_intervals(state["remaining"]), world_size)
        except InvalidInput:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise InvalidInput(f"This is not a SceneBox loader state ({type(error).__name__}: {error}).") from None
        self.source = self._get_source_of_format(state_format)
        self.shuffle_config = shuffle_config
        self.next_start = self._loaded_start = start
        self._latest, self._open = None, []

    def _choose_iteration(self) -> Progress | None:
        """Return the iteration whose position counts. One that has yielded a single batch is taken for a peek."""
        latest = self._latest
        others = [other for other in self._open if other is not latest and other.steps > 1]
        if not others:
            return latest
        chosen = others[-1] if latest and latest.steps == 1 else latest
        epoch = chosen.start.epoch if chosen else self.next_start.epoch
        message = (
            f"This loader was iterated again while its pass over epoch {others[-1].start.epoch} was still open, and "
            f"the state is that of epoch {epoch}. Use a second loader inside a loop, or `del` an unwanted iterator."
        )
        warnings.warn(message, SceneBoxWarning, stacklevel=4)
        return chosen

    def _check_compatible(self, state: dict[str, Any]) -> None:
        if state["format"] not in (FORMAT_VERSION, PLAN_FORMAT_VERSION):
            raise InvalidInput(f"The loader state has format {state['format']}. Upgrade the SceneBox client.")
        name, fingerprint = self.source.name, self.source.fingerprint
        saved = [entry and check_resize(**entry) for entry in state.get("resize") or [None]]
        own = [version.resize for version in self.source.versions]
        call = f"get_streamable_set(set_id={state['version']!r}{f', {saved[0]}' if saved[0] else ''})"
        if state["version"] != name and " + " not in state["version"]:
            raise InvalidInput(
                f"The loader state belongs to the version {state['version']} (snapshot {state['snapshot'][:12]}), "
                f"but this loader streams {name} (snapshot {fingerprint[:12]}). "
                f"To resume, use {call}."
            )
        if set(saved) != set(own):
            is_one_call = len(set(saved)) == 1 and " + " not in state["version"]
            raise InvalidInput(
                f"The loader state is of {_describe_resizes(saved)}, but this loader streams {_describe_resizes(own)}. "
                f"To resume, use {call if is_one_call else 'get_streamable_set with those sizes'}."
            )
        frames = self.source.frame_options and self.source.frame_options.arguments
        if state.get("frames") != frames:
            raise InvalidInput(
                f"The loader state is of {_describe_frames(state.get('frames'))}, but this loader streams "
                f"{_describe_frames(frames)}. To resume, make the loader as it was made then."
            )
        if (state["version"], state["snapshot"]) != (name, fingerprint):
            raise InvalidInput(
                f"The loader state belongs to another stream of {state['version']}. To resume, make the stream as it "
                "was made then: in the same project, and with the same filters, classes, unit, sizes, weights and "
                "epoch_size."
            )

    def _get_source_of_format(self, state_format: int) -> Source:
        """Return the source in whose order the state counts. An older client may have streamed format 1."""
        source = self.source
        if state_format == source.state_format:
            return source
        if not isinstance(source, VersionSource) or not source.is_whole or source.resize:
            raise InvalidInput(f"The loader state is damaged: this stream has no order of format {state_format}.")
        if state_format == FORMAT_VERSION:
            return VersionSource(source.handle.open_self_contained(), source.class_view)
        raise InvalidInput(f"The loader state has format {state_format}, and {source.name} streams in format 1 here.")

    def _parse_intervals(self, saved: list[list[int]]) -> list[Interval]:
        intervals = [(int(start), int(stop)) for start, stop in saved]
        bounds = [0, *(bound for interval in intervals for bound in interval), self.source.size]
        if bounds != sorted(bounds):
            raise InvalidInput("The loader state is damaged: its intervals overlap or lie outside the set.")
        return intervals


def _describe_frames(arguments: Any) -> str:
    if arguments is None:
        return "samples that are no frames"
    return "frames with " + ", ".join(f"{name}={value!r}" for name, value in dict(arguments).items())


def _describe_resizes(resizes: list[Resize | None]) -> str:
    return " and ".join(map(describe_resize, dict.fromkeys(resizes)))
