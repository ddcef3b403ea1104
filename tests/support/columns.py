"""Versions that have columns and no files, from which a source can work out its samples and their order."""

import warnings
from types import SimpleNamespace
from unittest import mock

import numpy as np

from scenebox import SceneBoxWarning
from scenebox.constants import VIDEO_COLUMN
from scenebox.loader import clips
from scenebox.loader.columns import Entries
from scenebox.loader.options import ClipOptions
from scenebox.shards.manifest import PartEntry, PlanManifest


def make_entries(rows):
    """Return the column in which each row has these values."""
    values = list(dict.fromkeys(value for row in rows for value in row))
    entries = [(item, values.index(value), index) for item, row in enumerate(rows) for index, value in enumerate(row)]
    return Entries(len(rows), values, *np.array(entries, int).reshape(-1, 3).T, np.zeros(len(entries), bool))


def make_handle(row_count, file_bytes, columns):
    part = PartEntry("", 0, row_count, row_count * file_bytes, 1)
    manifest = PlanManifest("p", "s@v1", "x", [], [], row_count, None, "", [part], dict.fromkeys(columns), 0)
    return SimpleNamespace(manifest=manifest, format=2)


def make_clip_source(lengths, clip_frames, clip_stride, frame_bytes=1_000):
    """Return the source of videos that have so many frames. A length of None is an asset of another type."""
    videos = make_entries([[] if length is None else [length, length * frame_bytes] for length in lengths])
    with (
        mock.patch.object(clips, "fetch_column", return_value=videos),
        warnings.catch_warnings(action="ignore", category=SceneBoxWarning),
    ):
        return clips.ClipSource(
            make_handle(len(lengths), 1, [VIDEO_COLUMN]), None, ClipOptions(clip_frames, clip_stride)
        )
