"""Chooses the source and the batch builder for a stream's unit, which says what one sample is."""

import warnings
from collections.abc import Callable
from typing import Any

from scenebox.constants import DEFAULT_CLIP_FRAMES
from scenebox.errors import InvalidInput, SceneBoxWarning, name_some
from scenebox.loader.backend import NumpyBackend
from scenebox.loader.batching import BatchBuilder
from scenebox.loader.clip_batching import ClipBatchBuilder
from scenebox.loader.clips import ClipSource
from scenebox.loader.frame_batching import FrameBatchBuilder
from scenebox.loader.frames import FrameSource, LeftOut
from scenebox.loader.handle import ManifestHandle
from scenebox.loader.options import ClipOptions, FrameOptions, StreamOptions
from scenebox.loader.sources import Source, VersionSource, rebuild_source

UNITS = ("asset", "object", "frame", "clip")


def check_unit(unit: str) -> None:
    if unit not in UNITS:
        raise InvalidInput(f"unit must be one of {UNITS}, not {unit!r}.")


def check_clip_options(unit: str, clip_frames: Any, clip_stride: Any, is_resized: bool) -> ClipOptions | None:
    """Return how to cut clips, or None for another unit."""
    options = ClipOptions.check(clip_frames, clip_stride)
    if unit != "clip":
        if options.frames != DEFAULT_CLIP_FRAMES or clip_stride is not None:
            raise InvalidInput(f'clip_frames and clip_stride need unit="clip", and the unit is "{unit}".')
        return None
    if is_resized:
        raise InvalidInput('short_side and long_side make smaller copies of images. For unit="clip", use image_size.')
    return options


def open_version(
    handle: ManifestHandle, class_view: Any = None, unit: str = "asset", clip_options: ClipOptions | None = None
) -> VersionSource:
    check_unit(unit)
    if clip_options:
        return ClipSource(handle, class_view, clip_options)
    if unit != "frame":
        return VersionSource(handle, class_view, unit)
    source = FrameSource(handle, class_view)
    if source.left_out.assets and not source.sensors:
        raise InvalidInput(
            f'unit="frame" needs assets with a sequence, a step and a sensor, and {source.name} has none. '
            "They come from index(sensors=…), from KITTI, nuScenes and MOT folders, and from extract_frames."
        )
    return source


def create_builder(
    source: Source, options: StreamOptions, backend: NumpyBackend, collate_fn: Callable[[list[Any]], Any] | None
) -> BatchBuilder:
    if tables := [version.table for version in source.versions if isinstance(version, ClipSource)]:
        return ClipBatchBuilder(
            options, backend, None, source.label_maps, collate_fn, len(source.classes), tables=tables
        )
    if source.frame_options is None:
        return BatchBuilder.for_source(source, options, backend, collate_fn)
    return FrameBatchBuilder(
        options, backend, None, source.label_maps, collate_fn, len(source.classes), frame_options=source.frame_options
    )


def list_sensors(source: Source) -> list[str]:
    return sorted({name for version in _list_frame_sources(source) for name in version.sensors})


def count_left_out(source: Source) -> LeftOut:
    counts = [version.left_out for version in source.versions if isinstance(version, FrameSource | ClipSource)]
    return LeftOut(*map(sum, zip(*counts, strict=True)))


def apply_frame_options(source: Source, options: StreamOptions) -> Source:
    """Return the source with a loader's sensors and window, and warn of the frames and assets that it leaves out."""
    versions = _list_frame_sources(source)
    if not versions:
        if options.sensors is not None or options.window is not None:
            name = "window" if options.sensors is None else "sensors"
            raise InvalidInput(f'{name} applies to frames. Get the set with unit="frame".')
        return source
    window = None if options.window is None else tuple(options.window)
    chosen = FrameOptions(tuple(options.sensors or list_sensors(source)), window, options.edges)
    if any(version.frame_options != chosen for version in versions):
        source = rebuild_source(source.describe(iter(versions)), lambda version: version.select(chosen))
    left_out, sensors = count_left_out(source), name_some(list(map(repr, chosen.sensors)))
    if not source.size and left_out.edges:
        raise InvalidInput(
            f'No run of steps in {source.name} is long enough for window={options.window}. Use edges="pad", or a '
            "shorter window."
        )
    if not source.size and left_out.frames:
        raise InvalidInput(f"No frame of {source.name} has all of {sensors}. Choose some with sensors=[…].")
    parts = []
    if left_out.frames:
        subject = "frame that lacks" if left_out.frames == 1 else "frames that lack"
        parts.append(f"{left_out.frames:,} {subject} one of {sensors}")
    if left_out.assets:
        subject = "asset that is" if left_out.assets == 1 else "assets that are"
        parts.append(f"{left_out.assets:,} {subject} in no frame")
    if parts:
        warnings.warn(f"The loader of {source.name} leaves out {', and '.join(parts)}.", SceneBoxWarning, stacklevel=3)
    return source


def _list_frame_sources(source: Source) -> list[FrameSource]:
    return [version for version in source.versions if isinstance(version, FrameSource)]
