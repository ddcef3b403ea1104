"""Brings a project's stored segments up to date, and merges the small ones."""

import fcntl
import os
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from curation.assets.revisions import changed_asset_ids, is_in_history, latest_revision_ref
from curation.core.sql import fetch_ids
from curation.query.columnar.arrays import mask_of_rows
from curation.query.columnar.encoding import rank_keys
from curation.query.columnar.files import DamagedFile, project_folder
from curation.query.columnar.segment_builder import AssetGone, read_segments
from curation.query.columnar.segments import Column, Rows, Segment, is_of_objects
from curation.query.columnar.set_members import MEMBERS
from curation.query.columnar.state import STATE_FILE, CacheState, Layer, load_state, save_state

# Together these bound the memory of a merge, and of each step of a query.
_MOST_ASSETS = 2**20
_MOST_COLUMN_BYTES = 192 * 2**20
_FEW_CHANGES = 2_000
_MEMBERS_KEPT_SECONDS = 7 * 86_400


def refresh_cache(project_id: int, is_quiet: bool = True) -> CacheState:
    """Unless the project `is_quiet`, a few changes are left to readers, and merging waits for more to merge."""
    folder = project_folder(project_id)
    with lock_folder(folder):
        try:
            view = _stored_view(project_id, folder)
            while True:
                _remove_unused(folder, view)
                view = _caught_up(project_id, folder, view, is_quiet)
                if not (chosen := _to_merge(view.layers, 8 if is_quiet else 1 / 3)):
                    _remove_unused(folder, view)
                    return view
                others = [part for part in view.layers if not any(part is one for one in chosen)]
                view = save_state(folder, replace(view, layers=(*others, Layer(merged(chosen).saved_in(folder)))))
        except (DamagedFile, AssetGone):
            (folder / STATE_FILE).unlink(missing_ok=True)
            raise


@contextmanager
def lock_folder(folder: Path) -> Iterator[None]:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / MEMBERS).mkdir(exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _stored_view(project_id: int, folder: Path) -> CacheState | None:
    try:
        view = load_state(folder)
    except DamagedFile:
        return None
    return view if is_in_history(project_id, view.newest) else None


def _caught_up(project_id: int, folder: Path, view: CacheState | None, is_quiet: bool) -> CacheState:
    """Needs no snapshot: what changes while it reads is logged under a later revision, and is read again."""
    newest = latest_revision_ref(project_id)
    if view is None:
        view = CacheState((), 0, newest)
        ids = fetch_ids("SELECT id FROM assets_asset WHERE project_id = %s", [project_id])
    else:
        ids = changed_asset_ids(project_id, view.revision)
        if view.revision == newest.number or (len(ids) < _FEW_CHANGES and not is_quiet):
            return view
    view = view.with_segments(segment.saved_in(folder) for segment in read_segments(ids))
    return save_state(folder, replace(view, revision=newest.number, newest=latest_revision_ref(project_id)))


def _to_merge(parts: Sequence[Layer], most_imbalance: float) -> list[Layer]:
    """The smallest parts, as long as the largest of them is not rewritten for the sake of too little."""
    chosen: list[Layer] = []
    assets = column_bytes = 0
    ascending = sorted(parts, key=lambda part: part.size)
    for count, part in enumerate(ascending, 1):
        assert part.segment.file
        column_bytes += max(length for _, length, _ in part.segment.file.groups.values())
        if assets + part.size > _MOST_ASSETS or column_bytes > _MOST_COLUMN_BYTES:
            break
        if part.size <= most_imbalance * assets:
            chosen = ascending[:count]
        assets += part.size
    return chosen or [part for part in parts if part.size < len(part.segment.rows.ids) / 2][:1]


def _remove_unused(folder: Path, view: CacheState | None) -> None:
    """A reader that has mapped a file keeps it until it lets go."""
    used = {MEMBERS, *(file.path.name for file in (view.files if view else ()))}
    for path in folder.iterdir():
        if path.name not in used:
            path.unlink(missing_ok=True)
    for path in (folder / MEMBERS).iterdir():
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - _MEMBERS_KEPT_SECONDS:
                path.unlink()


# FROM merging: Makes one segment out of the current rows of several, without asking the database.


def merged(parts: Sequence[Layer]) -> Segment:
    tables = [part.segment.rows for part in parts]
    kept = [np.flatnonzero(part.current_rows()) for part in parts]
    ids = np.concatenate([table.ids[of] for table, of in zip(tables, kept, strict=True)])
    object_counts = np.concatenate([np.diff(table.starts)[of] for table, of in zip(tables, kept, strict=True)])
    order = np.argsort(ids, kind="stable")
    rows = Rows.of(ids[order], object_counts[order])
    moves = [_new_places(table, of, rows) for table, of in zip(tables, kept, strict=True)]
    holders = defaultdict(list)
    for part, move in zip(parts, moves, strict=True):
        for name in part.segment.names:
            holders[name].append((part.segment, move[is_of_objects(name)]))
    return Segment(rows, holders, lambda name: _merged_column(rows, name, holders[name]))


def _new_places(old: Rows, kept: np.ndarray, new: Rows) -> tuple[np.ndarray, np.ndarray]:
    """For each asset and for each object its new row, or -1."""
    assets = np.full(len(old.ids), -1)
    assets[kept] = np.searchsorted(new.ids, old.ids[kept])
    owners = assets.take(old.owners)
    positions = np.arange(len(owners)) - old.starts.take(old.owners)
    return assets, np.where(owners < 0, -1, new.starts.take(owners) + positions)


def _merged_column(table: Rows, name: str, holders: list[tuple[Segment, np.ndarray]]) -> Column:
    all_rows, all_places, pieces, key_count = [], [], [], 0
    for segment, new_places in holders:
        column = segment.column(name)
        rows, codes = column.cells.pairs()
        rows = new_places.take(rows)
        rows, codes = rows[rows >= 0], codes[rows >= 0]
        is_used = mask_of_rows(len(column.dictionary), codes)
        pieces += [
            (kind, keys.filter(is_used[column.dictionary.span(kind)])) for kind, keys in column.dictionary.keys.items()
        ]
        all_rows.append(rows)
        all_places.append((np.cumsum(is_used) + key_count - 1).take(codes))
        key_count += int(is_used.sum())
    dictionary, new_codes = rank_keys(pieces)
    codes = np.concatenate(new_codes).take(np.concatenate(all_places))
    return table.column(name, dictionary, np.concatenate(all_rows), codes)
