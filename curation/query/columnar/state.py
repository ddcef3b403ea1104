"""The state of a project's cache: which segments make it up, the file that says so, and how a reader catches up.

The refresher stores segments some time after a write. A reader therefore reads the assets that have changed since
into segments in memory, called overlays, and lays them over the stored ones.

Each layer has a mask of the rows that still count. A changed asset is masked in every layer, and then read again. A
deleted one is not found again, so its mask is its tombstone until compaction drops the row.
"""

import functools
import threading
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from curation.assets.revisions import RevisionRef, changed_asset_ids, is_in_history, latest_revision_ref
from curation.query.columnar.arrays import isin_sorted
from curation.query.columnar.files import STATE_FILE, ArrayFile, DamagedFileError, get_project_folder, write_file
from curation.query.columnar.frames import Frames
from curation.query.columnar.segment_builder import read_segments
from curation.query.columnar.segments import Segment, open_segment

MAX_PENDING_CHANGES = 50_000
"""While more changed assets than this wait for the refresher, SQL answers instead of the cache."""
_MAX_OVERLAYS = 12


@dataclass(frozen=True)
class Layer:
    """A segment, without the assets that have been deleted or that newer segments have replaced."""

    segment: Segment
    current: np.ndarray | None = None
    """This is a mask of the assets that still count. None stands for all of them."""
    holds_purged: bool = False
    """Whether the segment has a row of an asset that was removed for good, and so has to be rewritten."""

    @functools.cached_property
    def size(self) -> int:
        return len(self.segment.rows.ids) if self.current is None else int(np.count_nonzero(self.current))

    def get_current_mask(self) -> np.ndarray:
        return np.ones(len(self.segment.rows.ids), bool) if self.current is None else self.current

    def without_assets(self, ids: np.ndarray) -> "Layer":
        is_replaced = isin_sorted(self.segment.rows.ids, ids)
        return replace(self, current=self.get_current_mask() & ~is_replaced) if is_replaced.any() else self


@dataclass(frozen=True)
class CacheState:
    """The layers of a project at one revision. Every asset outside the trash is current in exactly one of them."""

    layers: tuple[Layer, ...]
    revision: int
    """The layers hold all changes up to this revision, and may hold some later ones."""
    newest: RevisionRef
    """They hold no change after this revision. If the database lacks it, they were read from another database."""
    file: ArrayFile | None = None

    def with_changes(self, ids: np.ndarray, segments: Iterable[Segment]) -> "CacheState":
        """Return the state with these segments in place of the assets with these ascending ids.

        Layers that have no asset left are dropped.
        """
        remainders = [layer.without_assets(ids) for layer in self.layers] if len(ids) else self.layers
        return replace(self, layers=(*(layer for layer in remainders if layer.size), *map(Layer, segments)))

    @functools.cached_property
    def frames(self) -> Frames:
        return Frames([layer.segment for layer in self.layers])

    @property
    def overlays(self) -> list[Segment]:
        return [layer.segment for layer in self.layers if layer.segment.file is None]

    @property
    def files(self) -> list[ArrayFile]:
        return [file for file in (self.file, *(layer.segment.file for layer in self.layers)) if file]

    def is_unchanged(self) -> bool:
        """Return whether all of its files are still on disk as they were opened."""
        return all(file.is_unchanged() for file in self.files)


def load_state(folder: Path, previous: CacheState | None = None) -> CacheState:
    """Open the stored state. Intact segments of `previous` are reused, since their columns are already verified."""
    state_file = ArrayFile(folder / STATE_FILE)
    open_segments = {}
    for layer in previous.layers if previous else ():
        if layer.segment.file and layer.segment.file.is_unchanged():
            open_segments[layer.segment.file.path.name] = layer.segment
    layers = []
    for name in state_file.metadata["segments"]:
        segment = open_segments.get(name) or open_segment(folder / name)
        current = state_file.read(name)["current"].to_numpy(zero_copy_only=False) if name in state_file.groups else None
        layers.append(Layer(segment, current, name in state_file.metadata.get("holding_purged", ())))
    newest = RevisionRef(*state_file.metadata["newest"])
    return CacheState(tuple(layers), state_file.metadata["revision"], newest, state_file)


def save_state(folder: Path, state: CacheState) -> CacheState:
    """Store a state whose segments have all been saved. Readers switch to it in one step."""
    layers = {layer.segment.file.path.name: layer for layer in state.layers if layer.segment.file}
    masks = [(name, {"current": layer.current}) for name, layer in layers.items() if layer.current is not None]
    write_file(
        folder / STATE_FILE,
        masks,
        segments=list(layers),
        holding_purged=[name for name, layer in layers.items() if layer.holds_purged],
        revision=state.revision,
        newest=list(state.newest),
    )
    return replace(state, file=ArrayFile(folder / STATE_FILE))


def get_fresh_state(project_id: int) -> CacheState | None:
    """Return a state that holds every committed write, or None if the cache is missing or too far behind.

    Call this before the transaction's first read, so that the state cannot be newer than the transaction's snapshot.
    """
    return _get_reader(project_id, get_project_folder(project_id)).get_fresh_state()


class _Reader:
    """Keeps one project's state and overlays between requests, for all threads of this process."""

    def __init__(self, project_id: int, folder: Path) -> None:
        self._project_id = project_id
        self._folder = folder
        self._lock = threading.Lock()
        self._stored: CacheState | None = None
        self._latest: CacheState | None = None

    def get_fresh_state(self) -> CacheState | None:
        with self._lock:
            if self._stored is None or not self._stored.is_unchanged():
                self._stored = self._load()
                self._latest = None
            if self._stored is None:
                return None
            if self._latest and not is_in_history(self._project_id, self._latest.newest):
                self._latest = None  # Its overlays were read in a transaction that has not committed.
            try:
                if self._latest is None and not is_in_history(self._project_id, self._stored.newest):
                    raise DamagedFileError(self._folder / STATE_FILE)
                self._latest = self._catch_up(self._stored, self._latest or self._stored)
            except DamagedFileError:
                DamagedFileError(self._folder / STATE_FILE).discard_file()
                self._latest = None
            return self._latest

    def _load(self) -> CacheState | None:
        # This tries twice, because the refresher may remove a segment just after the state that named it was read.
        for _ in range(2):
            try:
                return load_state(self._folder, self._stored)
            except DamagedFileError as error:
                if error.path.exists() and error.path.name != STATE_FILE:
                    error.discard_file()
        return None

    def _catch_up(self, stored: CacheState, state: CacheState) -> CacheState | None:
        """Return `state` with overlays for the later changes, or None if those are too many or have expired."""
        newest = latest_revision_ref(self._project_id)
        if newest.number == state.revision:
            return state
        if len(state.overlays) >= _MAX_OVERLAYS:
            state = stored  # Reading all the changes again joins the overlays into one.
        room = MAX_PENDING_CHANGES - sum(len(overlay.rows.ids) for overlay in state.overlays)
        ids = changed_asset_ids(self._project_id, state.revision, room + 1)
        if ids is None or len(ids) > room:
            return None
        state = state.with_changes(ids, read_segments(ids))
        return replace(state, revision=newest.number, newest=latest_revision_ref(self._project_id))


_get_reader = functools.lru_cache(maxsize=64)(_Reader)
