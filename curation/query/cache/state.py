"""Which segments make up a project at a revision, and the file that says so."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from curation.assets.history import Mark
from curation.query.cache.cells import mask_of_ids
from curation.query.cache.files import ArrayFile, write_file
from curation.query.cache.segments import Segment, open_segment

STATE = "state"


@dataclass(frozen=True)
class Part:
    segment: Segment
    current: np.ndarray | None = None
    """A mask of the assets that no newer segment has, or None for all."""

    @cached_property
    def size(self) -> int:
        return len(self.segment.rows.ids) if self.current is None else int(np.count_nonzero(self.current))

    def current_rows(self) -> np.ndarray:
        return np.ones(len(self.segment.rows.ids), bool) if self.current is None else self.current

    def without(self, ids: np.ndarray) -> "Part":
        replaced = mask_of_ids(self.segment.rows.ids, ids)
        return Part(self.segment, self.current_rows() & ~replaced) if replaced.any() else self


@dataclass(frozen=True)
class View:
    """Every asset is current in exactly one part."""

    parts: tuple[Part, ...]
    revision: int
    """It holds all changes up to this one, and may hold some later ones."""
    newest: Mark
    """It holds none after this one. If the database has no such revision, the view is of another database."""
    file: ArrayFile | None = None

    def with_segments(self, segments: Iterable[Segment]) -> "View":
        parts = list(self.parts)
        for segment in segments:
            parts = [rest for part in parts if (rest := part.without(segment.rows.ids)).size] + [Part(segment)]
        return replace(self, parts=tuple(parts))

    @property
    def files(self) -> list[ArrayFile]:
        return [file for file in (self.file, *(part.segment.file for part in self.parts)) if file]

    def is_unchanged(self) -> bool:
        return all(file.is_unchanged() for file in self.files)


def load_view(folder: Path, before: View | None = None) -> View:
    """Keeps the segments of `before` that are still good, since their columns have been checked."""
    state = ArrayFile(folder / STATE)
    is_open = {
        file.path.name: part.segment
        for part in (before.parts if before else ())
        if (file := part.segment.file) and file.is_unchanged()
    }
    parts = []
    for name in state.facts["segments"]:
        segment = is_open.get(name) or open_segment(folder / name)
        current = state.read(name)["current"].to_numpy(zero_copy_only=False) if name in state.groups else None
        parts.append(Part(segment, current))
    return View(tuple(parts), state.facts["revision"], Mark(*state.facts["newest"]), state)


def save_view(folder: Path, view: View) -> View:
    """Its segments have been saved. Readers switch to it in one step."""
    named = {part.segment.file.path.name: part for part in view.parts if part.segment.file}
    groups = [(name, {"current": part.current}) for name, part in named.items() if part.current is not None]
    write_file(folder / STATE, groups, segments=list(named), revision=view.revision, newest=list(view.newest))
    return replace(view, file=ArrayFile(folder / STATE))
