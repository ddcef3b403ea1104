"""Tells a run which data a loader streams."""

import dataclasses
import itertools
from typing import Any, Protocol, runtime_checkable

from scenebox.errors import InvalidInput
from scenebox.loader.options import StreamOptions
from scenebox.loader.order import ShuffleConfig
from scenebox.loader.sources import Source, VersionSource


@runtime_checkable
class Recorder(Protocol):
    """A run, as a loader sees it."""

    def record_loader(self, record: dict[str, Any]) -> None:
        """Have the server store this. It neither fails nor waits long, whatever the server does."""


class Lineage:
    """Records one loader with its run, if it has one, and again if a loaded state brings another seed."""

    def __init__(self, source: Source, options: StreamOptions) -> None:
        self._source = source
        self._options = {"image_size": options.image_size, "target": options.target}
        if source.frame_options:
            self._options |= source.frame_options.arguments
        self._run = find_run(source, options.run)
        self._recorded: ShuffleConfig | None = None

    def record(self, config: ShuffleConfig) -> None:
        if self._run and config != self._recorded:
            self._recorded = config
            self._run.record_loader(describe_loader(self._source, dataclasses.asdict(config) | self._options))


def find_run(source: Source, run: Any) -> Recorder | None:
    """Return the run that a loader was given. A name means a run in the stream's own project."""
    if run is None or isinstance(run, Recorder):
        return run
    if not isinstance(run, str):
        raise InvalidInput(f"run must be what start_run() returns, or a run's name, not {run!r}.")
    openers: list[Any] = [getattr(version.handle.server, "open_run", None) for version in source.versions]
    if not all(openers) or len({version.handle.manifest.project for version in source.versions}) > 1:
        raise InvalidInput(
            "This stream comes from a file or from several projects, so a name does not say where the run belongs. "
            f"Pass run=sec.start_run({run!r})."
        )
    return openers[0](run)


def describe_loader(source: Source, options: dict[str, Any]) -> dict[str, Any]:
    """Return a loader's record. It is the same on all ranks, and holds no URL."""
    return {
        "inputs": list(map(_describe_input, source.versions)),
        "stream": source.describe(itertools.count()),
        "samples": source.size,
        "options": options,
    }


def _describe_input(version: VersionSource) -> dict[str, Any]:
    manifest, view = version.handle.manifest, version.class_view
    return {
        "project": manifest.project,
        "version": manifest.version,
        "snapshot": manifest.snapshot,
        "selection": getattr(manifest, "selection", ""),
        "filters": list(version.filters),
        "classes": view and [{"name": name, "labels": labels} for name, labels in view.items()],
        "unit": version.unit,
        "resize": version.resize and version.resize.arguments,
        "samples": version.size,
        **(version.clip_options.arguments if version.clip_options else {}),
    }
