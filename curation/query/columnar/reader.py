"""Gives a reader the stored segments, with all later writes laid over them."""

import functools
import threading
from dataclasses import replace
from pathlib import Path

from curation.assets.revisions import changed_asset_ids, is_in_history, latest_revision_ref
from curation.query.columnar.files import DamagedFile, project_folder
from curation.query.columnar.segment_builder import AssetGone, read_segments
from curation.query.columnar.state import STATE_FILE, CacheState, load_state

MAX_PENDING_CHANGES = 50_000
"""With more than these waiting for the keeper, SQL answers."""
_MOST_OVERLAYS = 12


def get_fresh_state(project_id: int) -> CacheState | None:
    """To be called before a transaction's first read, so that the view cannot be newer than its snapshot."""
    return _reader(project_id, project_folder(project_id)).fresh_view()


class _Reader:
    def __init__(self, project_id: int, folder: Path) -> None:
        self._project_id, self._folder = project_id, folder
        self._lock = threading.Lock()
        self._stored: CacheState | None = None
        self._latest: CacheState | None = None

    def fresh_view(self) -> CacheState | None:
        with self._lock:
            if not (self._stored and self._stored.is_unchanged()):
                self._stored, self._latest = self._load(), None
            if self._stored is None:
                return None
            if self._latest and not is_in_history(self._project_id, self._latest.newest):
                self._latest = None  # It was read in a transaction that has not committed.
            try:
                if self._latest is None and not is_in_history(self._project_id, self._stored.newest):
                    raise DamagedFile(self._folder / STATE_FILE)
                self._latest = self._caught_up(self._stored, self._latest or self._stored)
            except (DamagedFile, AssetGone):
                DamagedFile(self._folder / STATE_FILE).discard()
                self._latest = None
            return self._latest

    def _load(self) -> CacheState | None:
        for _ in range(2):  # The keeper may remove a segment just after the state that named it was read.
            try:
                return load_state(self._folder, self._stored)
            except DamagedFile as damage:
                if damage.path.exists() and damage.path.name != STATE_FILE:
                    damage.discard()
        return None

    def _caught_up(self, stored: CacheState, view: CacheState) -> CacheState | None:
        newest = latest_revision_ref(self._project_id)
        if newest.number == view.revision:
            return view
        if sum(part.segment.file is None for part in view.layers) >= _MOST_OVERLAYS:
            view = stored
        room = MAX_PENDING_CHANGES - sum(
            len(part.segment.rows.ids) for part in view.layers if part.segment.file is None
        )
        if len(ids := changed_asset_ids(self._project_id, view.revision, room + 1)) > room:
            return None
        view = view.with_segments(read_segments(ids))
        return replace(view, revision=newest.number, newest=latest_revision_ref(self._project_id))


_reader = functools.lru_cache(maxsize=64)(_Reader)
