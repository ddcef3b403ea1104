"""Says what a stream is made of: versions, with their classes and their unit, and the ways to draw from them."""

import copy
import hashlib
import itertools
import sys
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from scenebox import jsontext
from scenebox.constants import LABEL_COLUMN
from scenebox.errors import InvalidInput, SceneBoxWarning, name_some
from scenebox.loader.class_views import ClassView, LabelMap, check_class_view, map_labels
from scenebox.loader.columns import Entries, fetch_column, group_items, join_entries
from scenebox.loader.fetch import Downloader
from scenebox.loader.handle import ManifestHandle
from scenebox.loader.options import ClipOptions, FrameOptions, check_optional_int
from scenebox.loader.order import WINDOW_BYTES, EpochOrder, Interval, ShuffleConfig
from scenebox.loader.readers import get_index
from scenebox.loader.sampling import Cycle, DrawOrder, Grouped, Interleave, Sampler, WeightedDraws
from scenebox.shards.manifest import FORMAT_VERSION, PLAN_FORMAT_VERSION, Manifest, get_resize
from scenebox.shards.reader import NOT_DRAWN, WHOLE_ASSET

MAX_EPOCH_SIZE = 10**12
MAX_DEPTH = 16
_MAX_WINDOW_SAMPLES = 2**15


class SampleWindow(NamedTuple):
    """Lists samples in the order in which they are yielded. The columns after `rows` make up a `SampleRef`.

    A sample of several files, such as a frame, has an entry for each of them.
    """

    rows: np.ndarray
    versions: np.ndarray
    annotations: np.ndarray
    draw_numbers: np.ndarray
    size: int
    """The samples take about this many bytes."""


class _Placement(NamedTuple):
    """Tells a source where it lies within the whole stream, for which its sampler is built."""

    key: str
    first_item: int
    block_starts: np.ndarray
    cycle_numbers: Iterator[int]


class Source(ABC):
    """The samples of a stream, and their order. A source never changes.

    Attributes:
        versions: The versions that the samples come from. Their samples are numbered through, as items.
        classes: The class list.
        size: The number of samples in an epoch.
        depth: How many sources lie inside one another here.
        frame_options: The sensors and the window of a stream of frames.
    """

    versions: list["VersionSource"]
    classes: list[str]
    size: int
    depth = 1
    frame_options: FrameOptions | None = None

    @abstractmethod
    def filter(self, query: str) -> "Source":
        """Return the same stream, of only the samples that match."""

    @abstractmethod
    def describe(self, version_entries: Iterator[Any]) -> Any:
        """Return how the source is made as JSON, with the next of these entries for each of its versions."""

    @abstractmethod
    def build_sampler(self, placement: _Placement) -> Sampler:
        """Return the sampler that draws this source's items."""

    @property
    def name(self) -> str:
        return " + ".join(dict.fromkeys(version.handle.manifest.version for version in self.versions))

    @cached_property
    def fingerprint(self) -> str:
        """Return a digest of all that decides which samples come in which order."""
        entries = (version.identify(with_classes=not isinstance(self, VersionSource)) for version in self.versions)
        return hashlib.sha256(jsontext.dumps(self.describe(entries))).hexdigest()

    @property
    def state_format(self) -> int:
        return PLAN_FORMAT_VERSION

    @property
    def files_per_sample(self) -> int:
        return max(1, len(self.frame_options.sensors)) * len(self.frame_options.offsets) if self.frame_options else 1

    @property
    def image_size(self) -> list[int] | None:
        """Return the height and width that all samples have, if they have one."""
        sizes = [version.handle.manifest.image_size if version.unit == "asset" else None for version in self.versions]
        return sizes[0] if sizes.count(sizes[0]) == len(sizes) else None

    @property
    def label_maps(self) -> list[LabelMap | None]:
        """Return, for each version, what its labels become. None means that its documents are right as they are."""
        views = (version.class_view or {name: [name] for name in version.classes} for version in self.versions)
        return [map_labels(view, self.classes) for view in views]

    @property
    def mean_bytes(self) -> float:
        """Return about how much memory a fetched sample takes."""
        total_bytes = sum(float(version.blocks[1].sum()) for version in self.versions)
        return total_bytes / max(1, sum(version.size for version in self.versions))

    def windows(
        self, config: ShuffleConfig, epoch: int, world_size: int, positions: Iterable[Interval]
    ) -> Iterator[SampleWindow]:
        """Yield the samples at these positions of an epoch."""
        if not self.size:
            return
        (sampler, window_size), files = self._drawing, self.files_per_sample
        window_size = min(max(1, int(window_size)), _MAX_WINDOW_SAMPLES)
        order = DrawOrder(sampler, self.fingerprint, self.size, window_size, config, epoch, world_size)
        mean_bytes, has_clips = self.mean_bytes, self.versions[0].clip_options is not None
        first_items = np.cumsum([0, *(version.size for version in self.versions)])
        for items, draw_numbers in order.windows(positions):
            owners = np.searchsorted(first_items, items, side="right") - 1
            versions, draw_numbers = owners.repeat(files), draw_numbers.repeat(files)
            rows, annotations = np.empty_like(versions), np.empty_like(versions)
            for number in np.unique(owners).tolist():
                own = versions == number
                rows[own], annotations[own] = self.versions[number].locate(
                    items[owners == number] - first_items[number]
                )
            size = self._measure_blocks(items) if has_clips else int(len(items) * mean_bytes)
            yield SampleWindow(rows, versions, annotations, draw_numbers, size)

    def locate_position(self, position: int) -> tuple[int, np.ndarray, np.ndarray]:
        """Return the version's index, and what its `locate` gives, for a sample of the unshuffled first epoch."""
        [window] = self.windows(ShuffleConfig(shuffle_buffer=1), 0, 1, [(position, position + 1)])
        return int(window.versions[0]), window.rows, window.annotations

    @cached_property
    def _all_blocks(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the first item, the samples and the bytes of each block of all the versions."""
        samples, sizes = map(np.concatenate, zip(*(version.blocks for version in self.versions), strict=True))
        return np.cumsum(samples) - samples, samples, sizes

    def _measure_blocks(self, items: np.ndarray) -> int:
        starts, _, sizes = self._all_blocks
        return int(sizes[np.unique(np.searchsorted(starts, items, side="right") - 1)].sum())

    @cached_property
    def _drawing(self) -> tuple[Sampler, float]:
        """Return the stream's sampler, and about how many of its draws fill a window."""
        (starts, samples, sizes), cycle_numbers = self._all_blocks, itertools.count()
        sampler = self.build_sampler(_Placement(self.fingerprint, 0, starts, cycle_numbers))
        if self.versions[0].clip_options is None:
            return sampler, WINDOW_BYTES / self.mean_bytes
        clips, video_bytes = np.average(samples, weights=samples), np.average(sizes, weights=samples)
        cycles, videos_per_window = next(cycle_numbers), WINDOW_BYTES / video_bytes
        if cycles <= videos_per_window:
            return sampler, clips * videos_per_window
        # A window cannot hold a video for each class or stream, and would fetch them all again for a few clips of each.
        length = min(int(clips) * cycles, self.size)
        return Grouped(sampler, self.fingerprint, self.size, length), length / cycles * max(1, videos_per_window)

    def with_column(self, name: str, purpose: str) -> "Source":
        """Return the same samples, from manifests that have this column."""
        raise InvalidInput(
            f"{purpose} chooses how often each sample is drawn, and this stream has chosen already. "
            "Call it on the streams that this one is made of."
        )

    def get_entries(self, name: str) -> Entries:
        """Return the values of a column for the source's items."""
        return join_entries([version.get_entries(name) for version in self.versions])


class VersionSource(Source):
    """The samples of one version, or of a filter of it, each once."""

    filters: tuple[str, ...] = ()
    """These queries chose the samples. A stream that was read from a file no longer knows them."""
    clip_options: ClipOptions | None = None

    def __init__(self, handle: ManifestHandle, class_view: Any = None, unit: str = "asset") -> None:
        manifest = handle.manifest
        self.class_view: ClassView | None = None if class_view is None else check_class_view(class_view, manifest)
        self.classes = list(self.class_view or manifest.classes)
        self.unit = unit
        self.resize = get_resize(manifest)
        self.handle = add_column(handle, LABEL_COLUMN, 'unit="object"') if unit == "object" else handle
        self.versions = [self]
        self.size = manifest.samples
        if unit == "object":
            self._objects = self._find_objects()
            self.size = len(self._objects.items)

    @property
    def is_whole(self) -> bool:
        """Return whether the samples are all the version's assets."""
        return self.unit == "asset" and not getattr(self.handle.manifest, "selection", "")

    @cached_property
    def fingerprint(self) -> str:
        return self.handle.manifest.snapshot if self.is_whole and not self.resize else super().fingerprint

    @property
    def state_format(self) -> int:
        return self.handle.format

    @property
    def label_maps(self) -> list[LabelMap | None]:
        return [None] if self.handle.format == FORMAT_VERSION and self.class_view is None else super().label_maps

    @cached_property
    def blocks(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the number of samples in each block, and the bytes that each takes in memory."""
        manifest = self.handle.manifest
        if isinstance(manifest, Manifest):
            index = self.handle.index
            if index is None:
                with closing(Downloader(self.handle)) as downloader:
                    index = get_index(self.handle, downloader)
            return index["samples"].astype(np.int64), index["tar_length"].astype(np.int64)
        counts, sizes = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        for part in manifest.parts:
            counts.append(np.diff(np.arange(0, part.samples, part.block_samples), append=part.samples))
            sizes.append(counts[-1] * part.bytes // part.samples)
        rows, block_bytes = np.concatenate(counts), np.concatenate(sizes)
        if self.unit == "asset":
            return rows, block_bytes
        objects = np.diff(np.searchsorted(self._objects.items, np.cumsum(rows)), prepend=0)
        return objects[objects > 0], block_bytes[objects > 0]

    def get_blocks(self, config: ShuffleConfig) -> tuple[np.ndarray, np.ndarray]:
        """Return the blocks, in the form of `blocks`, that this order keeps together."""
        return self.blocks

    def identify(self, with_classes: bool) -> Any:
        """Return what decides the version's part in an order. The class view counts for crops, or on request."""
        manifest = self.handle.manifest
        class_view = self.class_view if with_classes or self.unit == "object" else None
        entry = [manifest.snapshot, self.handle.format, getattr(manifest, "selection", ""), self.unit, class_view]
        return [*entry, str(self.resize)] if self.resize else entry

    def locate(self, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the row of each item, and the index of its annotation there."""
        if self.unit == "asset":
            return items, np.full(len(items), WHOLE_ASSET)
        return self._objects.items[items], self._objects.indexes[items]

    def windows(
        self, config: ShuffleConfig, epoch: int, world_size: int, positions: Iterable[Interval]
    ) -> Iterator[SampleWindow]:
        samples, block_bytes = self.get_blocks(config)
        starts = np.cumsum(samples) - samples
        for window in EpochOrder(samples, block_bytes, self.fingerprint, config, epoch, world_size).windows(positions):
            rows, annotations = self.locate(starts[window.blocks] + window.indices)
            size = int(block_bytes[np.unique(window.blocks)].sum())
            yield SampleWindow(rows, np.zeros_like(rows), annotations, np.full(len(rows), NOT_DRAWN), size)

    def locate_position(self, position: int) -> tuple[int, np.ndarray, np.ndarray]:
        return 0, *self.locate(np.array([position]))

    def filter(self, query: str) -> "VersionSource":
        columns = [LABEL_COLUMN] if self.unit == "object" else []
        filtered = VersionSource(self.handle.derive("filter()", query, columns), self.class_view, self.unit)
        filtered.filters = (*self.filters, query)
        return filtered

    def with_column(self, name: str, purpose: str) -> "VersionSource":
        handle = add_column(self.handle, name, purpose)
        if handle is self.handle:
            return self
        if handle.format != self.handle.format:
            return VersionSource(handle, self.class_view)
        extended = copy.copy(self)
        extended.handle, extended.versions = handle, [extended]
        return extended

    def get_entries(self, name: str) -> Entries:
        if self.unit == "object" and name == LABEL_COLUMN:
            return self._objects._replace(items=np.arange(self.size), item_count=self.size)
        entries = self._fetch_column(name)
        return entries.repeat_for(self._objects.items) if self.unit == "object" else entries

    def describe(self, version_entries: Iterator[Any]) -> Any:
        return {"version": next(version_entries)}

    def build_sampler(self, placement: _Placement) -> Sampler:
        items = range(placement.first_item, placement.first_item + self.size)
        return Cycle(next(placement.cycle_numbers), placement.key, items, placement.block_starts)

    def _fetch_column(self, name: str) -> Entries:
        entries = fetch_column(self.handle, name)
        if name == LABEL_COLUMN and self.class_view:
            return entries.rename(map_labels(self.class_view, self.classes), self.classes)
        return entries

    def _find_objects(self) -> Entries:
        labels = self._fetch_column(LABEL_COLUMN)
        if left_out := int((~labels.has_crop).sum()):
            message = f'unit="object" leaves out {left_out:,} annotations of {self.name} that have no box in an image.'
            warnings.warn(message, SceneBoxWarning, stacklevel=4)
        return labels.select(labels.has_crop)


def add_column(handle: ManifestHandle, name: str, purpose: str) -> ManifestHandle:
    return handle if name in getattr(handle.manifest, "columns", ()) else handle.derive(purpose, columns=[name])


class _DrawnByColumn(Source):
    """Draws the samples of another source by their values in one column."""

    kind: str

    def __init__(self, inner: Source, column: str, epoch_size: int | None) -> None:
        if not isinstance(column, str):
            raise InvalidInput(f"{self.kind}() takes the name of a field, not {column!r}.")
        self._epoch_size = _check_epoch_size(epoch_size)
        self._inner = inner.with_column(column, f"{self.kind}()")
        self._column = column
        self.versions = self._inner.versions
        self.classes = self._inner.classes
        self.size = self._epoch_size or self._inner.size
        self.depth = inner.depth + 1
        self.frame_options = inner.frame_options

    @property
    def mean_bytes(self) -> float:
        """Count a whole image for each crop, since the crops of one image are not drawn together."""
        if self.frame_options:
            return self._inner.mean_bytes
        total_bytes = sum(float(version.blocks[1].sum()) for version in self.versions)
        return total_bytes / max(1, sum(version.handle.manifest.samples for version in self.versions))

    def filter(self, query: str) -> Source:
        return type(self)(self._inner.filter(query), self._column, self._epoch_size)

    def describe(self, version_entries: Iterator[Any]) -> Any:
        inner = self._inner.describe(version_entries)
        return {self.kind: inner, "column": self._column, "epoch_size": self._epoch_size}


class BalancedSource(_DrawnByColumn):
    """Draws each value of a column equally often. A sample with several values can be drawn for each of them."""

    kind = "balanced"

    def __init__(self, inner: Source, column: str, epoch_size: int | None) -> None:
        super().__init__(inner, column, epoch_size)
        self._groups = group_items(self._inner.get_entries(column))
        if self.size and not self._groups:
            raise InvalidInput(f"No sample of {self.name} has a {column}, so there is nothing to balance.")
        drawn = len(np.unique(np.concatenate([np.empty(0, np.int64), *self._groups])))
        self._has_overlap = drawn < sum(map(len, self._groups))
        if drawn < self._inner.size:
            message = (
                f"balanced() never draws the {self._inner.size - drawn:,} samples of {self.name} that have no {column}."
            )
            warnings.warn(message, SceneBoxWarning, stacklevel=3)

    def build_sampler(self, placement: _Placement) -> Sampler:
        key, first_item, block_starts, cycle_numbers = placement
        # In step with each other, groups that overlap would put the samples they share twice into one window.
        cycles = [
            Cycle(next(cycle_numbers), f"{key} {n}" if self._has_overlap else key, items + first_item, block_starts)
            for n, items in enumerate(self._groups)
        ]
        return Interleave(key, cycles, [1] * len(cycles))


class WeightedSource(_DrawnByColumn):
    """Draws each sample in proportion to its number in a column."""

    kind = "weighted"

    def __init__(self, inner: Source, column: str, epoch_size: int | None) -> None:
        super().__init__(inner, column, epoch_size)
        entries = self._inner.get_entries(column)
        if wrong := [value for value in entries.get_used_values() if not _is_weight(value)]:
            raise InvalidInput(
                f"A weight must be a number of at least 0, and {column} has {name_some(list(map(repr, wrong)))}."
            )
        if faulty := int((np.bincount(entries.items, minlength=entries.item_count) != 1).sum()):
            raise InvalidInput(
                f"{faulty:,} samples of {self.name} have no {column}, or several. "
                f"To leave out those without one, call filter({column + ' >= 0'!r}) first."
            )
        self._weights = np.array([value if _is_weight(value) else 0 for value in entries.values], float)[entries.codes]
        if self.size and not self._weights.any():
            raise InvalidInput(f"No sample of {self.name} has a {column} above 0, so there is nothing to draw.")

    def build_sampler(self, placement: _Placement) -> Sampler:
        key, first_item, block_starts, cycle_numbers = placement
        return WeightedDraws(next(cycle_numbers), key, first_item, self._weights, block_starts)


class MixedSource(Source):
    """Interleaves other sources in proportion to their weights, which default to their sizes."""

    def __init__(self, inputs: Sequence[Source], weights: Iterable[float] | None, epoch_size: int | None) -> None:
        if len({source.frame_options is None for source in inputs}) > 1:
            raise InvalidInput('mix() cannot join streams of unit="frame" with others, whose batches are no dicts.')
        if len({source.versions[0].clip_options is None for source in inputs}) > 1:
            raise InvalidInput('mix() cannot join streams of unit="clip" with others, whose samples have no frames.')
        self._inputs = list(inputs)
        self.frame_options = inputs[0].frame_options
        self._given_weights = None if weights is None else _check_weights(weights, inputs)
        self._weights = self._given_weights or [float(source.size) for source in inputs]
        self._epoch_size = _check_epoch_size(epoch_size)
        self.versions = [version for source in inputs for version in source.versions]
        self.classes = list(dict.fromkeys(name for source in inputs for name in source.classes))
        self.size = self._epoch_size or sum(source.size for source in inputs)
        self.depth = 1 + max(source.depth for source in inputs)
        if self.depth > MAX_DEPTH:
            raise InvalidInput(f"Streams may be nested {MAX_DEPTH} deep. Pass all of them to one mix().")
        if self.size and not any(self._weights):
            raise InvalidInput("All the streams are empty, so there is nothing to draw.")

    @property
    def mean_bytes(self) -> float:
        pairs = zip(self._inputs, self._weights, strict=True)
        drawn = [(source.mean_bytes, weight / max(self._weights)) for source, weight in pairs if weight]
        return sum(size * share for size, share in drawn) / sum(share for _, share in drawn)

    def filter(self, query: str) -> Source:
        return MixedSource([source.filter(query) for source in self._inputs], self._given_weights, self._epoch_size)

    def with_column(self, name: str, purpose: str) -> Source:
        if self._given_weights or self._epoch_size:
            return super().with_column(name, purpose)
        return MixedSource([source.with_column(name, purpose) for source in self._inputs], None, None)

    def describe(self, version_entries: Iterator[Any]) -> Any:
        inputs = [source.describe(version_entries) for source in self._inputs]
        return {"mix": inputs, "weights": self._given_weights, "epoch_size": self._epoch_size}

    def build_sampler(self, placement: _Placement) -> Sampler:
        samplers, weights = [], []
        first_item = placement.first_item
        for number, (source, weight) in enumerate(zip(self._inputs, self._weights, strict=True)):
            if weight:
                own = placement._replace(key=f"{placement.key}/{number}", first_item=first_item)
                samplers.append(source.build_sampler(own))
                weights.append(weight)
            first_item += sum(version.size for version in source.versions)
        return Interleave(placement.key, samplers, weights)


def rebuild_source(description: Any, open_version: Callable[[Any], VersionSource]) -> Source:
    """Return the source that `describe` gave this for. `open_version` turns a version's entry into its source."""
    if "version" in description:
        return open_version(description["version"])
    if "mix" in description:
        inputs = [rebuild_source(inner, open_version) for inner in description["mix"]]
        return MixedSource(inputs, description["weights"], description["epoch_size"])
    source_class = BalancedSource if BalancedSource.kind in description else WeightedSource
    inner = rebuild_source(description[source_class.kind], open_version)
    return source_class(inner, description["column"], description["epoch_size"])


def _is_weight(value: Any) -> bool:
    is_number = isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool)
    return is_number and 0 <= value <= sys.float_info.max


def _check_weights(weights: Iterable[float], inputs: Sequence[Source]) -> list[float]:
    listed = list(weights) if isinstance(weights, Iterable) else []
    if len(listed) != len(inputs) or not all(map(_is_weight, listed)) or not any(listed):
        raise InvalidInput(
            f"weights must be {len(inputs)} numbers of at least 0, not all of them 0. It is {weights!r}."
        )
    for number, (source, weight) in enumerate(zip(inputs, listed, strict=True), 1):
        if weight and not source.size:
            raise InvalidInput(f"Stream {number} ({source.name}) is empty, so it cannot have the weight {weight}.")
    return [float(weight) for weight in listed]


def _check_epoch_size(epoch_size: int | None) -> int | None:
    checked = check_optional_int("epoch_size", epoch_size, minimum=1)
    if checked and checked > MAX_EPOCH_SIZE:
        raise InvalidInput(f"epoch_size may be at most {MAX_EPOCH_SIZE:,}, not {checked:,}.")
    return checked
