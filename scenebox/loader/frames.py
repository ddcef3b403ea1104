"""Groups a version's rows into the frames of drives, and frames into windows of neighbouring steps.

A frame's files lie scattered in the version's hash order, so each is read by itself from where it is stored anyway.
No order is cheaper than another then, and a shuffled epoch is a permutation of all its frames.
"""

import itertools
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from scenebox.errors import InvalidInput, name_some
from scenebox.loader.columns import Entries, fetch_column
from scenebox.loader.handle import ManifestHandle
from scenebox.loader.options import FrameOptions
from scenebox.loader.order import ShuffleConfig
from scenebox.loader.sources import VersionSource
from scenebox.shards.reader import PADDING, WHOLE_ASSET

FRAME_COLUMNS = ("asset.sequence", "asset.step", "asset.sensor")


class LeftOut(NamedTuple):
    """Counts what a stream of frames or clips does not yield.

    Attributes:
        frames: The frames that lack one of the sensors.
        assets: The assets that are in no frame, because they have no sequence, step or sensor, or that give
            no clip, because they are no videos or are too short.
        edges: The frames whose windows would reach past a gap or an end of their sequence.
    """

    frames: int = 0
    assets: int = 0
    edges: int = 0


class FrameTable(NamedTuple):
    """Lists the rows that are in a frame, by the sequence's name, the step and the sensor's name."""

    sensors: list[str]
    rows: np.ndarray
    sensor_codes: np.ndarray
    """This has each row's index in `sensors`."""
    frame_numbers: np.ndarray
    """This has each row's index in `sequence_codes` and `steps`."""
    sequence_codes: np.ndarray
    steps: np.ndarray
    """These are numbered anew, since a step may be too large for NumPy. Only neighbours still differ by 1."""


def build_frame_table(sequences: Entries, steps: Entries, sensors: Entries) -> FrameTable:
    """Group rows by the values of the three `FRAME_COLUMNS`.

    Raises:
        InvalidInput: Two rows have the same three values.
    """
    sequence_names, sequence_codes = _rank_values(sequences)
    step_numbers, step_codes = _rank_values(steps)
    sensor_names, sensor_codes = _rank_values(sensors)
    rows = np.flatnonzero((sequence_codes >= 0) & (step_codes >= 0) & (sensor_codes >= 0))
    rows = rows[np.lexsort((sensor_codes[rows], step_codes[rows], sequence_codes[rows]))]
    sequence_codes, step_codes, sensor_codes = sequence_codes[rows], step_codes[rows], sensor_codes[rows]
    begins_frame = (np.diff(sequence_codes, prepend=-1) != 0) | (np.diff(step_codes, prepend=-1) != 0)
    if len(doubles := np.flatnonzero(~begins_frame & (np.diff(sensor_codes, prepend=-1) == 0))):
        first = doubles[0]
        raise InvalidInput(
            f"Two assets are both step {step_numbers[step_codes[first]]} of the sensor "
            f"{sensor_names[sensor_codes[first]]!r} in the sequence {sequence_names[sequence_codes[first]]!r}, and a "
            f"frame has only one for each sensor. The stream has {len(doubles):,} too many in all. Leave them out "
            "with a query, or index each drive under a name of its own."
        )
    used, sensor_codes = np.unique(sensor_codes, return_inverse=True)
    return FrameTable(
        sensors=[sensor_names[code] for code in used.tolist()],
        rows=rows,
        sensor_codes=sensor_codes.astype(np.int32),
        frame_numbers=np.cumsum(begins_frame, dtype=np.int32) - 1,
        sequence_codes=sequence_codes[begins_frame],
        steps=np.cumsum([0, *(min(2, b - a) for a, b in itertools.pairwise(step_numbers))])[step_codes[begins_frame]],
    )


def _fetch_frame_table(handle: ManifestHandle) -> FrameTable:
    with ThreadPoolExecutor(len(FRAME_COLUMNS)) as pool:
        return build_frame_table(*pool.map(partial(fetch_column, handle), FRAME_COLUMNS))


def _rank_values(entries: Entries) -> tuple[list[Any], np.ndarray]:
    """Return a column's sorted values, and each row's index in them, which is -1 if it has none."""
    order = sorted(range(len(entries.values)), key=entries.values.__getitem__)
    codes = np.full(entries.item_count, -1, np.int32)
    codes[entries.items] = np.argsort(order)[entries.codes]
    return [entries.values[index] for index in order], codes


class FrameWindows:
    """The samples that a table has for some sensors and a window.

    A window lies within one run of consecutive steps that all have these sensors, which also holds its own frame.

    Attributes:
        size: The number of samples.
        incomplete: The number of frames that lack a sensor.
        dropped: The number of other frames that give no sample.
    """

    def __init__(self, table: FrameTable, options: FrameOptions) -> None:
        self._offsets = np.array(options.offsets)
        codes_by_name = {name: code for code, name in enumerate(table.sensors)}
        codes = [codes_by_name.get(name, -1) for name in options.sensors]
        is_chosen = np.isin(table.sensor_codes, codes)
        is_complete = np.bincount(table.frame_numbers[is_chosen], minlength=len(table.steps)) == len(codes)
        count = int(is_complete.sum())
        rows = table.rows[is_chosen & is_complete[table.frame_numbers]].reshape(count, len(codes))
        self._rows = rows[:, np.searchsorted(np.sort(codes), codes)]

        begins_run = np.ones(count, bool)
        begins_run[1:] = (np.diff(table.sequence_codes[is_complete]) != 0) | (np.diff(table.steps[is_complete]) != 1)
        self._run_bounds = np.append(np.flatnonzero(begins_run), count)
        self._frames = np.arange(count)
        if options.edges == "drop":
            first, last = self._find_runs(self._frames)
            fits = (self._frames + self._offsets.min() >= first) & (self._frames + self._offsets.max() <= last)
            self._frames = self._frames[fits]
        self.size = len(self._frames)
        self.incomplete = len(table.steps) - count
        self.dropped = count - self.size

    @property
    def own_rows(self) -> np.ndarray:
        """Return the rows of the frame around which each sample's window lies, as `[samples, sensors]`."""
        return self._rows[self._frames]

    def locate(self, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the samples' rows and whether each is padding, both as `[samples, sensors, offsets]`."""
        frames = self._frames[items, None]
        wanted = frames + self._offsets
        nearest = wanted.clip(*self._find_runs(frames))
        rows = self._rows[nearest].transpose(0, 2, 1)
        return rows, np.broadcast_to((nearest != wanted)[:, None], rows.shape)

    def _find_runs(self, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the first and the last frame of each frame's run."""
        ends = np.searchsorted(self._run_bounds, frames, side="right")
        return self._run_bounds[ends - 1], self._run_bounds[ends] - 1


class FrameSource(VersionSource):
    """The frames of one version, or of a filter of it, each once. By default they have all of its sensors."""

    frame_options: FrameOptions

    def __init__(
        self,
        handle: ManifestHandle,
        class_view: Any = None,
        options: FrameOptions | None = None,
        table: FrameTable | None = None,
    ) -> None:
        if not set(FRAME_COLUMNS) <= set(getattr(handle.manifest, "columns", ())):
            handle = handle.derive('unit="frame"', columns=FRAME_COLUMNS)
        super().__init__(handle, class_view, "frame")
        self._table = table or _fetch_frame_table(handle)
        self.sensors = self._table.sensors
        self.frame_options = options or FrameOptions(tuple(self.sensors))
        self._windows = FrameWindows(self._table, self.frame_options)
        self.size = self._windows.size
        without_frame = handle.manifest.samples - len(self._table.rows)
        self.left_out = LeftOut(self._windows.incomplete, without_frame, self._windows.dropped)

    def select(self, options: FrameOptions) -> "FrameSource":
        """Return the stream of these sensors and this window."""
        if self.sensors and (missing := [name for name in options.sensors if name not in self.sensors]):
            raise InvalidInput(
                f"{self.name} has no sensor {missing[0]!r} in this stream. "
                f"Choose sensors=[…] among {name_some(list(map(repr, self.sensors)))}."
            )
        selected = FrameSource(self.handle, self.class_view, options, self._table)
        selected.filters = self.filters
        return selected

    def filter(self, query: str) -> "FrameSource":
        filtered = FrameSource(self.handle.derive("filter()", query, FRAME_COLUMNS), self.class_view)
        filtered.filters = (*self.filters, query)
        return filtered

    @cached_property
    def blocks(self) -> tuple[np.ndarray, np.ndarray]:
        return self._cut_into_blocks(1)

    def get_blocks(self, config: ShuffleConfig) -> tuple[np.ndarray, np.ndarray]:
        """Keep neighbours together if the order allows it, so that the files which their windows share come once."""
        length = len(self.frame_options.offsets)
        if length == 1 or (config.shuffle and not config.shuffle_buffer):
            return self.blocks
        return self._cut_into_blocks(math.isqrt(config.shuffle_buffer) if config.shuffle_buffer else 2 * length)

    def identify(self, with_classes: bool) -> Any:
        return [*super().identify(with_classes), self.frame_options.arguments]

    def locate(self, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, is_padding = self._windows.locate(items)
        return rows.ravel(), np.where(is_padding, PADDING, WHOLE_ASSET).ravel()

    def find_position(self, row: int) -> int | None:
        """Return the position of the frame that holds this row, if that is a sample."""
        positions = np.flatnonzero((self._windows.own_rows == row).any(axis=1))
        return int(positions[0]) if len(positions) else None

    def get_entries(self, name: str) -> Entries:
        """Return the distinct values that the chosen sensors of each sample's own frame have."""
        entries = self._fetch_column(name).repeat_for(self._windows.own_rows.ravel())
        items = entries.items // max(1, len(self.frame_options.sensors))
        _, distinct = np.unique(items * len(entries.values) + entries.codes, return_index=True)
        return entries._replace(item_count=self.size, items=items).select(distinct)

    def _cut_into_blocks(self, length: int) -> tuple[np.ndarray, np.ndarray]:
        samples = np.diff(np.arange(0, self.size, length), append=self.size)
        manifest, options = self.handle.manifest, self.frame_options
        file_bytes = sum(part.bytes for part in getattr(manifest, "parts", ())) // max(1, manifest.samples)
        frames = _count_frames(options.offsets, length)
        return samples, np.full(len(samples), frames * len(options.sensors) * file_bytes, np.int64)


def _count_frames(offsets: Sequence[int], length: int) -> int:
    """Return how many distinct frames the windows of so many consecutive ones hold."""
    return length + int(np.minimum(np.diff(np.sort(offsets)), length).sum())
