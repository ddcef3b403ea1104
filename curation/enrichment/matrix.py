"""Keeps a copy of each space's vectors as one memory-mapped file in the cache.

The file is named after the space's stamp. The first process that needs it after a write builds it anew.
"""

import fcntl
import os
import shutil
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from django.conf import settings

from curation.core.sql import fetch_all, id_array, stream_rows
from curation.enrichment.models import Space
from curation.query.columnar.arrays import isin_sorted
from curation.query.services import find_members, matching_ids
from scenebox.errors import Unavailable

_BATCH_SIZE = 20_000
_MAX_LAG_SECONDS = 60


@dataclass(frozen=True)
class Matrix:
    """Has a row for each vector of a space, in ascending order of the keys of its assets or objects."""

    ids: np.ndarray
    checksums: np.ndarray
    vectors: np.ndarray


class MatchingRows(NamedTuple):
    """Holds the rows of a matrix that match a query, and the number of matches that have no row."""

    matrix: Matrix
    rows: np.ndarray
    without_vector: int


def load_matrix(space: Space, may_lag: bool = False) -> Matrix:
    """Return the space's vectors. With `may_lag`, a copy up to a minute old will do while a job computes them."""
    folder = get_cache_folder(space)
    path = folder / f"{space.stamp}.npy"
    records = _open_file(path)
    if records is None and may_lag and space.is_being_computed:
        records = _open_recent_file(folder)
    if records is None:
        records = _open_or_build_file(space, path)
    return Matrix(np.array(records["id"]), records["checksum"], records["vector"])


def get_cache_folder(space: Space) -> Path:
    return Path(settings.SCENEBOX_CACHE_DIR, "vectors", str(space.pk))


def remove_stale_files(space: Space) -> None:
    """Delete this machine's copies of the space that may hold vectors which it no longer has."""
    folder = get_cache_folder(space)
    with suppress(FileNotFoundError), open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for path in folder.iterdir():
            if path.name not in ("lock", f"{space.stamp}.npy"):
                path.unlink()


def find_matching_keys(space: Space, query: str) -> np.ndarray:
    """Return the ascending keys of the assets or objects that match, whichever the space has vectors of."""
    if space.unit == "asset":
        return matching_ids(space.project, query)
    return np.sort(find_members(space.project, query, "object").keys)


def find_matching_rows(space: Space, query: str, may_lag: bool = False) -> MatchingRows:
    ids = find_matching_keys(space, query)
    matrix = load_matrix(space, may_lag)
    rows = np.flatnonzero(isin_sorted(matrix.ids, ids))
    return MatchingRows(matrix, rows, len(ids) - len(rows))


def _open_file(path: Path) -> np.ndarray | None:
    """Return the file's records, or None if it is missing or damaged."""
    with suppress(OSError, ValueError, EOFError):
        return np.asarray(np.load(path, mmap_mode="r"))
    return None


def _open_recent_file(folder: Path) -> np.ndarray | None:
    with suppress(OSError):
        for path in folder.glob("*.npy"):
            if time.time() - path.stat().st_mtime < _MAX_LAG_SECONDS:
                return _open_file(path)
    return None


def _open_or_build_file(space: Space, path: Path) -> np.ndarray:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path.with_name("lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            # Another process may have built the file while this one waited for the lock.
            records = _open_file(path)
            return _build_file(space, path) if records is None else records
    except OSError as error:
        raise Unavailable(f"The vectors cannot be kept in the cache: {error.strerror}.") from None


def _build_file(space: Space, path: Path) -> np.ndarray:
    """Write the file and remove older ones. Rows that have not changed are copied from an older file."""
    dtype = np.dtype([("id", "<i8"), ("checksum", "<i8"), ("vector", "<f4", (space.dimensions,))])
    listing = _fetch_ids_and_checksums(space)
    old_paths = list(path.parent.glob("*.npy"))
    old_records = _open_reusable_file(old_paths, dtype)
    old_ids = np.array(old_records["id"])
    partial_path = path.with_name("partial")
    with open(partial_path, "wb") as file:
        header = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": (len(listing),)}
        np.lib.format.write_array_header_1_0(file, header)
        for start in range(0, len(listing), _BATCH_SIZE):
            ids, checksums = listing[start : start + _BATCH_SIZE].T
            if len(old_ids):
                records = old_records[np.searchsorted(old_ids, ids).clip(max=len(old_ids) - 1)]
            else:
                records = np.zeros(len(ids), dtype)
            stale = np.flatnonzero((records["id"] != ids) | (records["checksum"] != checksums))
            if len(stale):
                records[stale] = np.frombuffer(_fetch_records(space, ids[stale]), dtype)
            file.write(records.data)
        file.flush()
        os.fsync(file.fileno())
    for old_path in old_paths:
        old_path.unlink()
    records = np.asarray(np.load(partial_path.rename(path), mmap_mode="r"))
    _remove_folders_of_deleted_spaces(path.parents[1])
    return records


def _open_reusable_file(paths: list[Path], dtype: np.dtype) -> np.ndarray:
    """Return the records of the first intact file that has some of this type, or an empty array."""
    for path in paths:
        records = _open_file(path)
        if records is not None and records.dtype == dtype and len(records):
            return records
    return np.zeros(0, dtype)


def _fetch_ids_and_checksums(space: Space) -> np.ndarray:
    """Return a row of id and checksum for each vector, sorted by id. One packed value is faster than a row each."""
    statement = f"""
        SELECT string_agg(int8send({space.key_column}) || int8send(checksum), '') FROM {space.table} WHERE space_id = %s
    """
    packed = fetch_all(statement, [space.pk])[0][0] or b""
    listing = np.frombuffer(packed, ">i8").reshape(-1, 2).astype(np.int64)
    return listing[np.argsort(listing[:, 0])]


def _fetch_records(space: Space, ids: np.ndarray) -> bytes:
    """Return the file's records for these ids.

    A vector that was deleted a moment ago reads as zeros. The space has a new stamp then, and so gets a new file.
    """
    statement = f"""
        SELECT id, checksum, numbers FROM unnest(%s::bigint[]) WITH ORDINALITY AS wanted (id, ordinal)
        LEFT JOIN LATERAL (SELECT * FROM {space.table} WHERE space_id = %s AND {space.key_column} = id OFFSET 0)
        AS found ON true ORDER BY ordinal
    """
    zeros = bytes(4 * space.dimensions)
    with closing(stream_rows(statement, [id_array(ids.tolist()), space.pk], ["int8", "int8", "bytea"])) as rows:
        return b"".join(
            np.array([id_, checksum or 0], "<i8").tobytes() + (vector or zeros) for id_, checksum, vector in rows
        )


def _remove_folders_of_deleted_spaces(root: Path) -> None:
    # The folders are listed before the spaces, or a space that is created in between would lose its folder.
    folders = list(root.iterdir())
    existing = {str(pk) for pk in Space.objects.values_list("pk", flat=True)}
    for folder in folders:
        if folder.name not in existing:
            shutil.rmtree(folder, ignore_errors=True)
