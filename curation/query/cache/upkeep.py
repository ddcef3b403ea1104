"""Brings a project's stored segments up to date, and merges the small ones."""

import fcntl
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from curation.assets.history import changed_assets, is_in_history, newest_mark
from curation.core.sql import fetch_ids
from curation.query.cache.files import Damaged, project_folder
from curation.query.cache.members import MEMBERS
from curation.query.cache.merging import merged
from curation.query.cache.shredding import AssetGone, read_segments
from curation.query.cache.state import STATE, Part, View, load_view, save_view

# Together these bound the memory of a merge, and of each step of a query.
_MOST_ASSETS = 2**20
_MOST_COLUMN_BYTES = 192 * 2**20
_FEW_CHANGES = 2_000
_MEMBERS_KEPT_SECONDS = 7 * 86_400


def refresh(project_id: int, is_quiet: bool = True) -> View:
    """Unless the project `is_quiet`, a few changes are left to readers, and merging waits for more to merge."""
    folder = project_folder(project_id)
    with locked(folder):
        try:
            view = _stored_view(project_id, folder)
            while True:
                _remove_unused(folder, view)
                view = _caught_up(project_id, folder, view, is_quiet)
                if not (chosen := _to_merge(view.parts, 8 if is_quiet else 1 / 3)):
                    _remove_unused(folder, view)
                    return view
                others = [part for part in view.parts if not any(part is one for one in chosen)]
                view = save_view(folder, replace(view, parts=(*others, Part(merged(chosen).saved_in(folder)))))
        except (Damaged, AssetGone):
            (folder / STATE).unlink(missing_ok=True)
            raise


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / MEMBERS).mkdir(exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _stored_view(project_id: int, folder: Path) -> View | None:
    try:
        view = load_view(folder)
    except Damaged:
        return None
    return view if is_in_history(project_id, view.newest) else None


def _caught_up(project_id: int, folder: Path, view: View | None, is_quiet: bool) -> View:
    """Needs no snapshot: what changes while it reads is logged under a later revision, and is read again."""
    newest = newest_mark(project_id)
    if view is None:
        view = View((), 0, newest)
        ids = fetch_ids("SELECT id FROM assets_asset WHERE project_id = %s", [project_id])
    else:
        ids = changed_assets(project_id, view.revision)
        if view.revision == newest.number or (len(ids) < _FEW_CHANGES and not is_quiet):
            return view
    view = view.with_segments(segment.saved_in(folder) for segment in read_segments(ids))
    return save_view(folder, replace(view, revision=newest.number, newest=newest_mark(project_id)))


def _to_merge(parts: Sequence[Part], most_imbalance: float) -> list[Part]:
    """The smallest parts, as long as the largest of them is not rewritten for the sake of too little."""
    chosen: list[Part] = []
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


def _remove_unused(folder: Path, view: View | None) -> None:
    """A reader that has mapped a file keeps it until it lets go."""
    used = {MEMBERS, *(file.path.name for file in (view.files if view else ()))}
    for path in folder.iterdir():
        if path.name not in used:
            path.unlink(missing_ok=True)
    for path in (folder / MEMBERS).iterdir():
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - _MEMBERS_KEPT_SECONDS:
                path.unlink()
