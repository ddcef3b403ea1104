"""Brings a project's stored segments up to date, and merges the small ones."""

import fcntl
import os
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from curation.assets.revisions import changed_asset_ids, is_in_history, latest_revision_ref
from curation.core.sql import fetch_ids, id_arrays
from curation.query.columnar.arrays import indices_to_mask, isin_sorted
from curation.query.columnar.encoding import build_dictionary
from curation.query.columnar.files import MEMBERS_FOLDER, STATE_FILE, DamagedFileError, get_project_folder
from curation.query.columnar.segment_builder import read_segments
from curation.query.columnar.segments import Column, Rows, Segment, is_object_column
from curation.query.columnar.state import CacheState, Layer, load_state, save_state

# These two limits bound the memory of a merge, and of each step of a query.
_MAX_SEGMENT_ASSETS = 2**20
_MAX_COLUMN_BYTES = 192 * 2**20
_MIN_CHANGES_WHILE_BUSY = 2_000
_MAX_SIZE_RATIO_WHEN_QUIET = 8
_MAX_SIZE_RATIO_WHILE_BUSY = 1 / 3
_MEMBERS_KEPT_SECONDS = 7 * 86_400


def refresh_cache(project_id: int, is_quiet: bool = True) -> CacheState:
    """Store the project's changes as segments, merge small segments, and return the stored state.

    While the project is being written to, pass `is_quiet=False`. A few changes are then left to the readers' overlays,
    and merging waits until there is more to merge.
    """
    folder = get_project_folder(project_id)
    max_size_ratio = _MAX_SIZE_RATIO_WHEN_QUIET if is_quiet else _MAX_SIZE_RATIO_WHILE_BUSY
    with lock_folder(folder):
        try:
            state = _load_usable_state(project_id, folder)
            while True:
                _remove_unused_files(folder, state)
                state = _store_changes(project_id, folder, state, is_quiet)
                chosen = _choose_layers_to_merge(state.layers, max_size_ratio)
                if is_quiet and not chosen:
                    chosen = [layer for layer in state.layers if layer.holds_purged][:1]
                if not chosen:
                    _remove_unused_files(folder, state)
                    return state
                others = [layer for layer in state.layers if all(layer is not merged for merged in chosen)]
                new_layer = Layer(_merge_layers(chosen).save(folder))
                state = save_state(folder, replace(state, layers=(*others, new_layer)))
        except DamagedFileError:
            (folder / STATE_FILE).unlink(missing_ok=True)
            raise


@contextmanager
def lock_folder(folder: Path) -> Iterator[None]:
    """Create a project's cache folder if it is missing, and keep other refreshers out of it during the block."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / MEMBERS_FOLDER).mkdir(exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _load_usable_state(project_id: int, folder: Path) -> CacheState | None:
    try:
        state = load_state(folder)
    except DamagedFileError:
        return None
    return state if is_in_history(project_id, state.newest) else None


def _store_changes(project_id: int, folder: Path, state: CacheState | None, is_quiet: bool) -> CacheState:
    """Save segments for the assets that changed after `state`, or for all assets if those are not known.

    This needs no snapshot. Whatever changes meanwhile is logged under a later revision, and will be read again.
    """
    newest = latest_revision_ref(project_id)
    ids = changed_asset_ids(project_id, state.revision) if state else None
    if state is None or ids is None:
        state = CacheState(layers=(), revision=0, newest=newest)
        ids = fetch_ids("SELECT id FROM assets_asset WHERE project_id = %s AND deleted_at IS NULL", [project_id])
    elif state.revision == newest.number or (len(ids) < _MIN_CHANGES_WHILE_BUSY and not is_quiet):
        return state
    segments = [segment.save(folder) for segment in read_segments(ids)]
    not_found = np.setdiff1d(ids, np.concatenate([ids[:0], *(segment.rows.ids for segment in segments)]))
    state = _mark_purged(state.with_changes(ids, segments), not_found)
    return save_state(folder, replace(state, revision=newest.number, newest=latest_revision_ref(project_id)))


def _mark_purged(state: CacheState, deleted_ids: np.ndarray) -> CacheState:
    """Mark the layers that have a row of a deleted asset that is no longer in the trash either."""
    statement = """
        SELECT wanted FROM unnest(%s::bigint[]) AS wanted WHERE NOT EXISTS (SELECT FROM assets_asset WHERE id = wanted)
    """
    purged = np.concatenate([deleted_ids[:0], *(fetch_ids(statement, [part]) for part in id_arrays(deleted_ids))])
    if not len(purged):
        return state
    layers = (
        replace(layer, holds_purged=True) if isin_sorted(layer.segment.rows.ids, purged).any() else layer
        for layer in state.layers
    )
    return replace(state, layers=tuple(layers))


def _choose_layers_to_merge(layers: Sequence[Layer], max_size_ratio: float) -> list[Layer]:
    """Return as many of the smallest layers as are worth rewriting together.

    The largest of them may be at most `max_size_ratio` times the size of the rest. If no layers qualify, one that has
    mostly been replaced is rewritten alone.
    """
    chosen: list[Layer] = []
    asset_count = 0
    column_bytes = 0
    ascending = sorted(layers, key=lambda layer: layer.size)
    for count, layer in enumerate(ascending, 1):
        assert layer.segment.file
        column_bytes += max(length for _, length, _ in layer.segment.file.groups.values())
        if asset_count + layer.size > _MAX_SEGMENT_ASSETS or column_bytes > _MAX_COLUMN_BYTES:
            break
        if layer.size <= max_size_ratio * asset_count:
            chosen = ascending[:count]
        asset_count += layer.size
    mostly_replaced = [layer for layer in layers if layer.size < len(layer.segment.rows.ids) / 2]
    return chosen or mostly_replaced[:1]


def _remove_unused_files(folder: Path, state: CacheState | None) -> None:
    """Delete what the state does not name, and old lists of members. A reader that has mapped a file keeps it."""
    used = {MEMBERS_FOLDER, *(file.path.name for file in (state.files if state else ()))}
    for path in folder.iterdir():
        if path.name not in used:
            path.unlink(missing_ok=True)
    for path in (folder / MEMBERS_FOLDER).iterdir():
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - _MEMBERS_KEPT_SECONDS:
                path.unlink()


class _ColumnSource(NamedTuple):
    segment: Segment
    new_rows: np.ndarray
    """This gives the merged segment's row for each of the column's rows, or -1 for a row that is dropped."""


def _merge_layers(layers: Sequence[Layer]) -> Segment:
    """Return one segment with the current rows of several layers. It does not read the database."""
    kept_rows = [np.flatnonzero(layer.get_current_mask()) for layer in layers]
    id_chunks, count_chunks = [], []
    for layer, kept in zip(layers, kept_rows, strict=True):
        id_chunks.append(layer.segment.rows.ids[kept])
        count_chunks.append(np.diff(layer.segment.rows.starts)[kept])
    ids = np.concatenate(id_chunks)
    order = np.argsort(ids, kind="stable")
    rows = Rows.from_counts(ids[order], np.concatenate(count_chunks)[order])

    sources = defaultdict(list)
    for layer, kept in zip(layers, kept_rows, strict=True):
        asset_rows, object_rows = _map_rows(layer.segment.rows, kept, rows)
        for name in layer.segment.column_names:
            sources[name].append(_ColumnSource(layer.segment, object_rows if is_object_column(name) else asset_rows))
    return Segment(rows, sources, lambda name: _merge_column(rows, name, sources[name]))


def _map_rows(old: Rows, kept: np.ndarray, new: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Return the new row of each old asset and of each old object, or -1 for those that are not kept."""
    asset_rows = np.full(len(old.ids), -1)
    asset_rows[kept] = np.searchsorted(new.ids, old.ids[kept])
    new_owners = asset_rows.take(old.owners)
    positions = np.arange(len(new_owners)) - old.starts.take(old.owners)
    return asset_rows, np.where(new_owners < 0, -1, new.starts.take(new_owners) + positions)


def _merge_column(merged_rows: Rows, name: str, sources: list[_ColumnSource]) -> Column:
    """Merge one column. Only the keys that the kept rows still use go into the new dictionary."""
    row_chunks, index_chunks, payload_chunks = [], [], []
    key_count = 0
    for segment, new_rows in sources:
        column = segment.get_column(name)
        old_rows, codes = column.cells.get_pairs()
        rows = new_rows.take(old_rows)
        is_kept = rows >= 0
        rows, codes = rows[is_kept], codes[is_kept]
        is_used = indices_to_mask(len(column.dictionary), codes)
        for kind, payloads in column.dictionary.payloads.items():
            payload_chunks.append((kind, payloads.filter(is_used[column.dictionary.get_span(kind)])))
        # This is each old code's index among the used keys of all sources, laid end to end.
        key_indices = np.cumsum(is_used) + key_count - 1
        row_chunks.append(rows)
        index_chunks.append(key_indices.take(codes))
        key_count += int(is_used.sum())
    dictionary, new_codes = build_dictionary(payload_chunks)
    codes = np.concatenate(new_codes).take(np.concatenate(index_chunks))
    return merged_rows.build_column(name, dictionary, np.concatenate(row_chunks), codes)
