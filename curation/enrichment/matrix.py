"""A space's vectors as one mapped file in the cache, which whoever first needs it brings up to date."""

import fcntl
import os
import shutil
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from django.conf import settings

from curation.core.sql import fetch_all, id_array, stream_rows
from curation.enrichment.models import Space
from curation.query.columnar.arrays import isin_sorted
from curation.query.services import matching_ids
from scenebox.errors import Unavailable

_ROWS_AT_ONCE = 20_000
_MOST_LAG_SECONDS = 60


@dataclass(frozen=True)
class Matrix:
    ids: np.ndarray
    """Ascending."""
    checksums: np.ndarray
    vectors: np.ndarray

    def rows_among(self, ids: np.ndarray) -> np.ndarray:
        return np.flatnonzero(isin_sorted(self.ids, ids))


def matrix_of(space: Space, may_lag: bool = False) -> Matrix:
    folder = Path(settings.SCENEBOX_CACHE_DIR, "vectors", str(space.pk))
    path = folder / f"{space.stamp}.npy"
    if (records := _mapped(path)) is None and may_lag and space.is_being_computed:
        records = _recent(folder)
    if records is None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with open(folder / "lock", "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                records = _build(space, path) if (records := _mapped(path)) is None else records
        except OSError as error:
            raise Unavailable(f"The vectors cannot be kept in the cache: {error.strerror}.") from None
    return Matrix(np.array(records["id"]), records["checksum"], records["vector"])


def matching_rows(space: Space, query: str, may_lag: bool = False) -> tuple[Matrix, np.ndarray, int]:
    """With the number of matches that have no vector."""
    ids, matrix = matching_ids(space.project, query), matrix_of(space, may_lag)
    rows = matrix.rows_among(ids)
    return matrix, rows, len(ids) - len(rows)


def _mapped(path: Path) -> np.ndarray | None:
    with suppress(OSError, ValueError, EOFError):
        return np.asarray(np.load(path, mmap_mode="r"))
    return None


def _recent(folder: Path) -> np.ndarray | None:
    with suppress(OSError):
        for path in folder.glob("*.npy"):
            if time.time() - path.stat().st_mtime < _MOST_LAG_SECONDS:
                return _mapped(path)
    return None


def _remove_orphans(root: Path) -> None:
    folders = list(root.iterdir())  # First, or a space that is made just now would lose its folder.
    known = set(map(str, Space.objects.values_list("pk", flat=True)))
    for folder in folders:
        if folder.name not in known:
            shutil.rmtree(folder, ignore_errors=True)


def _build(space: Space, path: Path) -> np.ndarray:
    """Rows whose checksum an earlier file has are copied from there."""
    kind = np.dtype([("id", "<i8"), ("checksum", "<i8"), ("vector", "<f4", (space.dimensions,))])
    listing = (
        "SELECT string_agg(int8send(asset_id) || int8send(checksum), '') FROM enrichment_vector WHERE space_id = %s"
    )
    listed = np.frombuffer(fetch_all(listing, [space.pk])[0][0] or b"", ">i8").reshape(-1, 2).astype(np.int64)
    listed = listed[np.argsort(listed[:, 0])]
    earlier = list(path.parent.glob("*.npy"))
    old = next((each for each in map(_mapped, earlier) if each is not None and each.dtype == kind and len(each)), None)
    old_ids, partial = None if old is None else np.array(old["id"]), path.with_name("partial")
    with open(partial, "wb") as file:
        header = {"descr": np.lib.format.dtype_to_descr(kind), "fortran_order": False, "shape": (len(listed),)}
        np.lib.format.write_array_header_1_0(file, header)
        for start in range(0, len(listed), _ROWS_AT_ONCE):
            ids, checksums = listed[start : start + _ROWS_AT_ONCE].T
            records = np.zeros(len(ids), kind)
            if old is not None and old_ids is not None:
                records = old[np.searchsorted(old_ids, ids).clip(max=len(old) - 1)]
            if len(stale := np.flatnonzero((records["id"] != ids) | (records["checksum"] != checksums))):
                records[stale] = np.frombuffer(_read(space, ids[stale]), kind)
            file.write(records.data)
        file.flush()
        os.fsync(file.fileno())
    for each in earlier:
        each.unlink()
    records = np.asarray(np.load(partial.rename(path), mmap_mode="r"))
    _remove_orphans(path.parents[1])
    return records


def _read(space: Space, ids: np.ndarray) -> bytes:
    """One that was deleted a moment ago reads as zeros. The space then has a new stamp, and gets a new file."""
    statement = """
        SELECT id, checksum, numbers FROM unnest(%s::bigint[]) WITH ORDINALITY AS wanted (id, place)
        LEFT JOIN LATERAL (SELECT * FROM enrichment_vector WHERE space_id = %s AND asset_id = id OFFSET 0) AS found
        ON true ORDER BY place
    """
    nothing = bytes(4 * space.dimensions)
    with closing(stream_rows(statement, [id_array(ids.tolist()), space.pk], ["int8", "int8", "bytea"])) as rows:
        return b"".join(
            np.array([id_, checksum or 0], "<i8").tobytes() + (row or nothing) for id_, checksum, row in rows
        )
