"""Finds the frames of a sequence, moves between them, and draws where its sensors and tracks are."""

import bisect
import itertools
import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from curation.accounts.models import Project
from curation.browse.frames import in_sequences
from curation.browse.timeline import draw_spans, find_spans
from curation.query.language.filters import all_of
from curation.query.language.parser import literal
from curation.query.services import find_drive_rows
from scenebox.errors import NotFound, QueryError

MAX_CELLS = 1_000
"""A lane of the timeline is cut into at most this many parts, however long the drive is."""
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,19})(\.[0-9]{1,20})?")


class FollowedTrack(NamedTuple):
    """The annotations of one class and label source that share a `track_id`, which is given as text."""

    source: str
    label: str
    id: str

    @property
    def query(self) -> str:
        values = literal(self.id) + (f", {self.id}" if _NUMBER.fullmatch(self.id) else "")
        return f"object(source = {literal(self.source)} and label = {literal(self.label)} and track_id in ({values}))"


@dataclass(frozen=True)
class Lane:
    """Some frames of a sequence, as SVG paths in which the timeline is `Timeline.width` wide."""

    count: int
    path: str
    gap_count: int
    gap_path: str


class Timeline:
    """Holds the step and the sensor of each asset of a sequence, and no more, so that a long one is cheap."""

    def __init__(self, project: Project, sequence: str, version: str = "") -> None:
        self.project, self.sequence, self.version = project, sequence, version
        self._rows = find_drive_rows(project, in_sequences([sequence]), version)
        self.steps = np.unique(self._rows.steps)
        if not len(self.steps):
            raise NotFound(f"The {'version' if version else 'project'} has no frame of a sequence {sequence[:200]!r}.")
        self.first, self.last = int(self.steps[0]), int(self.steps[-1])
        self.width = max(1, min(self.last - self.first, MAX_CELLS))
        self._sensor_codes = {sensor: code for code, sensor in enumerate(self._rows.sensors)}
        self.sensors = list(self._sensor_codes)

    def get_assets(self, step: int) -> dict[str, list[int]]:
        """Return the ids of a frame's assets, by sensor. A sensor should have only one."""
        rows, found = self._rows, dict[str, list[int]]()
        for row in np.flatnonzero(rows.steps == step).tolist():
            found.setdefault(rows.sensors[rows.sensor_codes[row]], []).append(int(rows.ids[row]))
        return found

    def get_steps_of(self, sensor: str) -> np.ndarray:
        return np.unique(self._rows.steps[self._rows.sensor_codes == self._sensor_codes[sensor]])

    def find_steps(self, query: str) -> np.ndarray:
        """Return the steps at which some asset matches. A query with a mistake matches none."""
        try:
            rows = find_drive_rows(self.project, all_of(in_sequences([self.sequence]), query), self.version)
        except QueryError:
            return self.steps[:0]
        return np.intersect1d(rows.steps, self.steps)

    def find_cloud_sensors(self) -> set[str]:
        query = f'{in_sequences([self.sequence])} and asset.type = "lidar"'
        return set(find_drive_rows(self.project, query, self.version).sensors)

    def draw_lane(self, steps: np.ndarray) -> Lane:
        """Draw these ascending steps. A gap keeps a mark of its own, even where many frames share a part."""
        pairs = itertools.pairwise([self.first - 1, *steps.tolist(), self.last + 1])
        gaps = [(before + 1, after - 1) for before, after in pairs if after - before > 1]
        gap_cells = {cell for ends in gaps for cell in range(self._get_cell(ends[0]), self._get_cell(ends[1]) + 1)}
        cells = set(map(self._get_cell, steps.tolist()))
        return Lane(len(steps), draw_spans(find_spans(cells)), len(gaps), draw_spans(find_spans(gap_cells)))

    def _get_cell(self, step: int) -> int:
        return round((step - self.first) * self.width / max(1, self.last - self.first))


def find_neighbours(project: Project, sequence: str, query: str, version: str) -> list[tuple[str, int] | None]:
    """Return the sequences before and after this one in which the query matches, each with its first such step."""
    try:
        rows = find_drive_rows(project, query, version)
    except QueryError:
        return [None, None]
    codes = bisect.bisect_left(rows.sequences, sequence) - 1, bisect.bisect_right(rows.sequences, sequence)
    return [
        (rows.sequences[code], int(rows.steps[rows.sequence_codes == code].min()))
        if 0 <= code < len(rows.sequences)
        else None
        for code in codes
    ]


def seek(steps: np.ndarray, step: int, by: int = 0) -> int:
    """Return the one of the ascending steps that lies `by` after a step, or nearest to it. It stops at both ends."""
    before, after = int(np.searchsorted(steps, step, "left")), int(np.searchsorted(steps, step, "right"))
    if by:
        return int(steps[min(max(after + by - 1 if by > 0 else before + by, 0), len(steps) - 1)])
    return min(steps[max(before - 1, 0) : after + 1].tolist(), key=lambda other: abs(other - step))
