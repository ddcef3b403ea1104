"""Cuts a version's videos into clips, as arithmetic on their numbers of frames.

A video is one block of the order. Its clips therefore lie in one window, for which it is fetched once.
"""

import warnings
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from scenebox.constants import LABEL_COLUMN, LABEL_FRAME_COLUMN, VIDEO_COLUMN
from scenebox.errors import SceneBoxWarning
from scenebox.loader.columns import Entries, fetch_column
from scenebox.loader.frames import LeftOut
from scenebox.loader.handle import ManifestHandle
from scenebox.loader.options import ClipOptions
from scenebox.loader.sources import VersionSource, add_column
from scenebox.videos import WHOLE_VIDEO


class ClipTable(NamedTuple):
    """Numbers a version's clips through, video after video."""

    options: ClipOptions
    rows: np.ndarray
    """This has the rows of the videos that are long enough."""
    bounds: np.ndarray
    """This has the first clip of each of those, and ends with the number of clips."""

    def find_videos(self, items: np.ndarray | int) -> np.ndarray:
        """Return the index in `rows` of each clip's video."""
        return np.asarray(np.searchsorted(self.bounds, items, side="right") - 1)


class ClipSource(VersionSource):
    """The clips of one version's videos, or of a filter of them, each once."""

    clip_options: ClipOptions

    def __init__(self, handle: ManifestHandle, class_view: Any, options: ClipOptions) -> None:
        super().__init__(add_column(handle, VIDEO_COLUMN, 'unit="clip"'), class_view, "clip")
        self.clip_options = options
        videos = fetch_column(self.handle, VIDEO_COLUMN)
        frames, sizes = np.array(videos.values, np.int64)[videos.codes].reshape(-1, 2).T
        is_long = frames >= options.frames
        counts = (frames[is_long] - options.frames) // options.stride + 1
        self.table = ClipTable(options, videos.items[::2][is_long], np.append(0, np.cumsum(counts)))
        self._video_bytes = sizes[is_long]
        self.size = int(self.table.bounds[-1])
        self.left_out = LeftOut(assets=videos.item_count - len(counts))
        reasons = {
            f"videos with fewer than {options.frames:,} frames": len(frames) - len(counts),
            "assets that are no videos": videos.item_count - len(frames),
        }
        if parts := [f"{reason} ({count:,})" for reason, count in reasons.items() if count]:
            message = f'unit="clip" leaves out part of {self.name}: {" and ".join(parts)}.'
            warnings.warn(message, SceneBoxWarning, stacklevel=4)

    @cached_property
    def blocks(self) -> tuple[np.ndarray, np.ndarray]:
        return np.diff(self.table.bounds), self._video_bytes

    def identify(self, with_classes: bool) -> Any:
        return [*super().identify(with_classes), self.clip_options.arguments]

    def locate(self, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the row of each clip's video, and the clip's number in the table."""
        return self.table.rows[self.table.find_videos(items)], items

    def filter(self, query: str) -> "ClipSource":
        filtered = ClipSource(self.handle.derive("filter()", query, [VIDEO_COLUMN]), self.class_view, self.clip_options)
        filtered.filters = (*self.filters, query)
        return filtered

    def with_column(self, name: str, purpose: str) -> VersionSource:
        extended = super().with_column(name, purpose)
        return extended.with_column(LABEL_FRAME_COLUMN, purpose) if name == LABEL_COLUMN else extended

    def get_entries(self, name: str) -> Entries:
        """Return the field of each clip's video, or the distinct labels of the clip's own annotations."""
        if name != LABEL_COLUMN:
            return self._fetch_column(name).repeat_for(self.table.rows.repeat(self.blocks[0]))
        labels, places = self._fetch_column(name), fetch_column(self.handle, LABEL_FRAME_COLUMN)
        labels = labels.select(np.isin(labels.items, self.table.rows))
        codes = places.codes[np.searchsorted(places.items, labels.items) + labels.indexes]
        frames = np.array(places.values, np.int64)[codes]
        videos = np.searchsorted(self.table.rows, labels.items)
        (length, stride), counts = self.clip_options, self.blocks[0][videos]
        starts = np.maximum(0, (frames - length) // stride + 1)
        stops = np.where(frames == WHOLE_VIDEO, counts, np.minimum(counts, frames // stride + 1))
        repeats = np.maximum(0, stops - starts)
        offsets = self.table.bounds[videos] + starts - (np.cumsum(repeats) - repeats)
        items = np.arange(repeats.sum()) + offsets.repeat(repeats)
        entries = labels.select(np.arange(len(repeats)).repeat(repeats))._replace(item_count=self.size, items=items)
        return entries.select(np.unique(items * len(labels.values) + entries.codes, return_index=True)[1])
