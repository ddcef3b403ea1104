"""Which segments make up a project at a revision, and the file that says so."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from curation.assets.revisions import RevisionRef
from curation.query.columnar.arrays import isin_sorted
from curation.query.columnar.files import ArrayFile, write_file
from curation.query.columnar.segments import Segment, open_segment

STATE_FILE = "state"


@dataclass(frozen=True)
class Layer:
    segment: Segment
    current: np.ndarray | None = None
    """A mask of the assets that no newer segment has, or None for all."""

    @cached_property
    def size(self) -> int:
        return len(self.segment.rows.ids) if self.current is None else int(np.count_nonzero(self.current))

    def current_rows(self) -> np.ndarray:
        return np.ones(len(self.segment.rows.ids), bool) if self.current is None else self.current

    def without(self, ids: np.ndarray) -> "Layer":
        replaced = isin_sorted(self.segment.rows.ids, ids)
        return Layer(self.segment, self.current_rows() & ~replaced) if replaced.any() else self


@dataclass(frozen=True)
class CacheState:
    """Every asset is current in exactly one part."""

    layers: tuple[Layer, ...]
    revision: int
    """It holds all changes up to this one, and may hold some later ones."""
    newest: RevisionRef
    """It holds none after this one. If the database has no such revision, the view is of another database."""
    file: ArrayFile | None = None

    def with_segments(self, segments: Iterable[Segment]) -> "CacheState":
        parts = list(self.layers)
        for segment in segments:
            parts = [rest for part in parts if (rest := part.without(segment.rows.ids)).size] + [Layer(segment)]
        return replace(self, layers=tuple(parts))

    @property
    def files(self) -> list[ArrayFile]:
        return [file for file in (self.file, *(part.segment.file for part in self.layers)) if file]

    def is_unchanged(self) -> bool:
        return all(file.is_unchanged() for file in self.files)


def load_state(folder: Path, before: CacheState | None = None) -> CacheState:
    """Keeps the segments of `before` that are still good, since their columns have been checked."""
    state = ArrayFile(folder / STATE_FILE)
    is_open = {
        file.path.name: part.segment
        for part in (before.layers if before else ())
        if (file := part.segment.file) and file.is_unchanged()
    }
    parts = []
    for name in state.facts["segments"]:
        segment = is_open.get(name) or open_segment(folder / name)
        current = state.read(name)["current"].to_numpy(zero_copy_only=False) if name in state.groups else None
        parts.append(Layer(segment, current))
    return CacheState(tuple(parts), state.facts["revision"], RevisionRef(*state.facts["newest"]), state)


def save_state(folder: Path, view: CacheState) -> CacheState:
    """Its segments have been saved. Readers switch to it in one step."""
    named = {part.segment.file.path.name: part for part in view.layers if part.segment.file}
    groups = [(name, {"current": part.current}) for name, part in named.items() if part.current is not None]
    write_file(folder / STATE_FILE, groups, segments=list(named), revision=view.revision, newest=list(view.newest))
    return replace(view, file=ArrayFile(folder / STATE_FILE))
