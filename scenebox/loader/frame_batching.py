"""Builds batches of frames, whose three parts are dicts by sensor. Each sensor's files are decoded as a plain batch."""

import copy
import dataclasses
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from scenebox.errors import InvalidInput, LoaderError
from scenebox.loader.alignment import Misalignment
from scenebox.loader.backend import NumpyBackend
from scenebox.loader.batching import (
    BatchBuilder,
    BatchResult,
    DecodedBatch,
    ProgressFn,
    describe_asset,
    describe_error,
)
from scenebox.loader.buffers import Allocate
from scenebox.loader.options import FrameOptions
from scenebox.loader.transforming import Sample
from scenebox.shards.documents import AssetInfo
from scenebox.shards.reader import PADDING, WHOLE_ASSET, RawSample

_ASSET_TRANSFORMS = ("augment", "asset_transform", "metadata_transform", "annotation_transform")


class BySensor(dict[str, Any]):
    """One part of a frame, as `collate_fn` gets it. The type tells it from a single asset's metadata."""


class _SensorBatch(NamedTuple):
    """One sensor's files in a batch, window after window."""

    decoded: DecodedBatch
    has_images: bool
    indexes: list[int]
    """This has each file's index among all those of the batch."""


class DecodedFrames(NamedTuple):
    """A batch of frames before the user's code. Without any, `columns` is the finished batch."""

    sensors: dict[str, _SensorBatch]
    columns: Any = None
    first_size: None = None


@dataclass
class FrameBatchBuilder(BatchBuilder):
    """Builds batches from the files of frames, which come by sample, then by sensor, and then by offset.

    `transform` and `collate_fn` get whole frames. The other functions get single assets, and `target`, `augment`,
    `image_size` and `asset_transform` pass over those that are no images.
    """

    frame_options: FrameOptions = dataclasses.field(kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        options = self.options
        others = [name for name in _ASSET_TRANSFORMS if getattr(options, name) is not None]
        if options.transform is not None and others:
            raise InvalidInput(
                f'With unit="frame", transform gets a whole frame and {others[0]} one asset, so give only one.'
            )
        # A `collate_fn` keeps these two from collating targets, which must wait for the user's code.
        self._images = BatchBuilder(options, self.backend, None, self.label_maps, list, self.class_count)
        plain = dataclasses.replace(options, target=None, augment=None, image_size=None, asset_transform=None)
        self._others = BatchBuilder(plain, self.backend, None, self.label_maps, list)
        self._window_length = len(self.frame_options.offsets)

    def build(
        self, samples: list[RawSample], seed_and_epoch: tuple[int, int], allocate: Allocate, on_sample: ProgressFn
    ) -> BatchResult:
        started_at = time.perf_counter()
        decoded = self.decode(samples, None if self.has_user_code else allocate, on_sample)
        if not self.has_user_code:
            return BatchResult(decoded.columns, len(samples), 0)
        decoded_at = time.perf_counter()
        batch = self.transform(decoded, seed_and_epoch, on_sample)
        return BatchResult(batch, len(samples), 1 - (decoded_at - started_at) / (time.perf_counter() - started_at))

    def decode(  # type: ignore[override]
        self, samples: list[RawSample], allocate: Allocate | None = None, on_sample: ProgressFn | None = None
    ) -> DecodedFrames:
        names = self.frame_options.sensors
        indexes = np.arange(len(samples)).reshape(-1, len(names), self._window_length)
        sensors = {
            name: self._decode_sensor(samples, indexes[:, number].ravel().tolist(), allocate, on_sample)
            for number, name in enumerate(names)
        }
        if self.has_user_code:
            return DecodedFrames(sensors)
        return DecodedFrames({}, self._collate_sensors(sensors, {}))

    def decode_one(self, samples: list[RawSample]) -> Sample:
        parts = self.decode(samples).columns
        data, metadata, annotations = ({name: values[0] for name, values in part.items()} for part in parts)
        return data, metadata, annotations

    def transform(  # type: ignore[override]
        self, decoded: DecodedFrames, seed_and_epoch: tuple[int, int], on_sample: ProgressFn | None = None
    ) -> Any:
        sensors = decoded.sensors
        first = next(iter(sensors.values()))
        # These are copies, because a transform may change the metadata that an error message needs.
        assets = [dict(each["asset"]) for each in first.decoded.metadata]
        findings: list[Misalignment | None] = []
        if self.options.transform is None:
            changed = {
                name: list(self._transform_assets(sensor, seed_and_epoch, on_sample, findings))
                for name, sensor in sensors.items()
            }
        else:
            changed = {name: list(zip(*sensor.decoded.columns, strict=True)) for name, sensor in sensors.items()}
        if self.options.transform is None and self.collate_fn is None:
            batch = self._collate_sensors(sensors, changed)
        else:
            frames = []
            for start in range(0, len(assets), self._window_length):
                window = slice(start, start + self._window_length)
                files = {name: samples[window] for name, samples in changed.items()}
                frame = self._join_frame(files, sensors)
                if self.options.transform is not None:
                    if on_sample:
                        on_sample(first.indexes[start])
                    self._seed(seed_and_epoch, assets[window], first.decoded.refs[start][2])
                    frame = self._transform_frame(frame, files, assets[start], findings)
                data, metadata, labels = (BySensor(part) if _is_by_sensor(part, sensors) else part for part in frame)
                frames.append((data, metadata, labels))
            if self.collate_fn is None:
                batch = collate_samples(frames, self.backend)
            else:
                batch = self._run_collate_fn(frames, assets[:: self._window_length], on_sample)
        if misalignment := next(filter(None, findings), None):
            self.transformer.report(misalignment, batch)
        return batch

    def _decode_sensor(
        self, samples: list[RawSample], indexes: list[int], allocate: Allocate | None, on_sample: ProgressFn | None
    ) -> _SensorBatch:
        files, labels = [], []
        for media, document, (version, mark, draw_number) in map(samples.__getitem__, indexes):
            files.append((media, document, (version, WHOLE_ASSET, draw_number)))
            labels.append(self.read_labels(files[-1]))
            if self.frame_options.edges == "pad":
                labels[-1].metadata["asset"]["is_padding"] = mark == PADDING
        sizes = {(each.asset["height"], each.asset["width"]) for each in labels if each.asset["type"] == "image"}
        builder = copy.copy(self._images if sizes else self._others)
        builder.version_image_size = list(*sizes) if len(sizes) == 1 else None
        progress = (lambda index: on_sample(indexes[index])) if on_sample else None
        return _SensorBatch(builder.decode_labelled(files, labels, allocate, progress), bool(sizes), indexes)

    def _seed(self, seed_and_epoch: tuple[int, int], assets: Sequence[AssetInfo], draw_number: int) -> None:
        self.seeder.seed(*seed_and_epoch, draw_number, *(asset["id"] for asset in assets))

    def _transform_assets(
        self,
        sensor: _SensorBatch,
        seed_and_epoch: tuple[int, int],
        on_sample: ProgressFn | None,
        findings: list[Misalignment | None],
    ) -> Iterator[Sample]:
        """Yield each file after the functions for single assets. A window's steps all get the same random numbers."""
        builder = self._images if sensor.has_images else self._others
        assets = [dict(each["asset"]) for each in sensor.decoded.metadata]
        for index, (image, metadata, annotations, ref) in enumerate(zip(*sensor.decoded, strict=True)):
            if on_sample:
                on_sample(sensor.indexes[index])
            if builder.options.transforms:
                start = index - index % self._window_length
                self._seed(seed_and_epoch, assets[start : start + self._window_length], ref[2])
            try:
                sample, finding = builder.transformer.apply((image, metadata, annotations), is_crop=False)
            except Exception as error:
                message = f"A transform failed on {describe_asset(assets[index])}: {describe_error(error)}"
                raise LoaderError(message) from error
            findings.append(finding)
            yield sample

    def _join_frame(self, files: dict[str, list[Sample]], sensors: dict[str, _SensorBatch]) -> Sample:
        """Return one sample, given each sensor's files in its window."""
        parts: tuple[dict[str, Any], ...] = ({}, {}, {})
        for name, samples in files.items():
            images, metadata, annotations = map(list, zip(*samples, strict=True))
            if self.frame_options.window is None:
                values = images[0], metadata[0], annotations[0]
            else:
                stacked = self.backend.stack_alike(images) if sensors[name].has_images else images
                values = stacked, metadata, self.backend.stack(annotations)
            for part, value in zip(parts, values, strict=True):
                part[name] = value
        return parts[0], parts[1], parts[2]

    def _transform_frame(
        self, frame: Sample, files: dict[str, list[Sample]], asset: AssetInfo, findings: list[Misalignment | None]
    ) -> Sample:
        """Run `transform`, and check each picture that can still be found in what it returns."""
        assert self.options.transform is not None
        judges: list[tuple[tuple[Any, ...], Callable[[Sample], Misalignment | None]]] = [
            ((name,) if self.frame_options.window is None else (name, index), self.transformer.watch_transform(sample))
            for name, samples in files.items()
            for index, sample in enumerate(samples)
            if sample[1]["asset"]["type"] == "image"
        ]
        try:
            images, metadata, annotations = self.options.transform(*frame)
        except Exception as error:
            message = f"A transform failed on the frame of {describe_asset(asset)}: {describe_error(error)}"
            raise LoaderError(message) from error
        for keys, judge in judges:
            findings.append(judge((_look_up(images, keys), _look_up(metadata, keys), _look_up(annotations, keys))))
        return images, metadata, annotations

    def _collate_sensors(self, sensors: dict[str, _SensorBatch], changed: dict[str, list[Sample]]) -> Any:
        """Return the batch's three parts, from each sensor's transformed files or else from its decoded ones."""
        parts: tuple[dict[str, Any], ...] = ({}, {}, {})
        for name, (decoded, has_images, _) in sensors.items():
            columns: Sequence[Any] = decoded.columns
            if samples := changed.get(name):
                columns = (self._images if has_images else self._others).transformer.collate(columns, samples)
            elif has_images and self._targets:
                columns = *columns[:2], self._targets.collate(decoded.annotations)
            for part, column in zip(parts, columns, strict=True):
                part[name] = column if self.frame_options.window is None else self._fold(column)
        return parts

    def _fold(self, column: Any) -> Any:
        """Give a column of files the window as its second axis."""
        length = self._window_length
        if isinstance(column, list):
            return [column[start : start + length] for start in range(0, len(column), length)]
        return column.reshape(len(column) // length, length, *column.shape[1:])


def collate_samples(samples: Sequence[Sample], backend: NumpyBackend) -> tuple[Any, ...]:
    """Stack each part of the samples if it can be, and a frame's parts sensor by sensor."""

    def stack(column: Sequence[Any]) -> Any:
        if all(isinstance(part, BySensor) and part.keys() == column[0].keys() for part in column):
            return {name: backend.stack_alike([part[name] for part in column]) for name in column[0]}
        return backend.stack(list(column))

    return tuple(map(stack, zip(*samples, strict=True)))


def _is_by_sensor(part: Any, sensors: Mapping[str, Any]) -> bool:
    return isinstance(part, dict) and not sensors.keys().isdisjoint(part)


def _look_up(part: Any, keys: Sequence[Any]) -> Any:
    """Return what a part of a frame has for a sensor and an offset's index, or None if it has another layout."""
    if not isinstance(part, Mapping):
        return None
    try:
        return part[keys[0]][keys[1]] if len(keys) > 1 else part[keys[0]]
    except (LookupError, TypeError):
        return None
