"""Chooses the source and the batch builder for a stream's unit, which says what one sample is."""

import warnings
from collections.abc import Callable
from typing import Any

from scenebox.errors import InvalidInput, SceneBoxWarning, name_some
from scenebox.loader.backend import NumpyBackend
from scenebox.loader.batching import BatchBuilder
from scenebox.loader.frame_batching import FrameBatchBuilder
from scenebox.loader.frames import FrameSource, LeftOut
from scenebox.loader.handle import ManifestHandle
from scenebox.loader.options import FrameOptions, StreamOptions
from scenebox.loader.sources import Source, VersionSource, rebuild_source

UNITS = ("asset", "object", "frame")


def check_unit(unit: str) -> None:
    if unit not in UNITS:
        raise InvalidInput(f"unit must be one of {UNITS}, not {unit!r}.")


def open_version(handle: ManifestHandle, class_view: Any = None, unit: str = "asset") -> VersionSource:
    check_unit(unit)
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
    if source.frame_options is None:
        return BatchBuilder.for_source(source, options, backend, collate_fn)
    return FrameBatchBuilder(
        options, backend, None, source.label_maps, collate_fn, len(source.classes), frame_options=source.frame_options
    )


def list_sensors(source: Source) -> list[str]:
    return sorted({name for version in _list_frame_sources(source) for name in version.sensors})


def count_left_out(source: Source) -> LeftOut:
    return LeftOut(*map(sum, zip(*(version.left_out for version in _list_frame_sources(source)), strict=True)))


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
