"""Reads the originals of snapshot rows, checked against their digests, from an object version where need be."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import IO, Any, TypeVar

from curation import storage
from curation.assets.places import Places
from curation.assets.probing import FILE_ERRORS, digest_of
from scenebox.errors import InvalidInput, NotFound, Unavailable

Row = dict[str, Any]
Content = TypeVar("Content", bytes, IO[bytes])
_BYTES_AHEAD = 32 * 2**20
MAX_SAMPLE_BYTES = 2**30
CHANGED = "The file has changed since it was indexed."


def read_originals(project_id: int, rows: Iterable[Row]) -> Iterator[tuple[Row, bytes | str]]:
    """Each row, in order, with its bytes or the reason why they cannot be had."""
    ahead: deque[tuple[Row, Future[bytes | str]]] = deque()
    bytes_ahead, places = 0, Places(project_id)
    with ThreadPoolExecutor(32) as pool:
        for row in rows:
            place = places.as_recorded(row["source"])
            if not ahead and not storage.is_bucket(place.root):
                yield row, _read(place, row)  # Threads only slow reads from a folder down.
                continue
            ahead.append((row, pool.submit(_read, place, row)))
            bytes_ahead += row["bytes"]
            while ahead and (bytes_ahead > _BYTES_AHEAD or len(ahead) > 128):
                oldest, reading = ahead.popleft()
                bytes_ahead -= oldest["bytes"]
                yield oldest, reading.result()
        for row, reading in ahead:
            yield row, reading.result()


def open_original(project_id: int, row: Row) -> IO[bytes] | str:
    """For a file of any size."""
    return _now_or_earlier(Places(project_id).as_recorded(row["source"]), row, _open_at)


def standing_of(place: storage.Storage, row: Row) -> tuple[str, bool]:
    """Why the file at its URI is no longer this row's, if so, and whether the bucket has kept that one."""
    now = _open_at(place, row)
    found = _earlier(place, row, _open_at) if isinstance(now, str) else now
    if found is not None:
        found.close()
    return (now, found is not None) if isinstance(now, str) else ("", False)


def _read(place: storage.Storage, row: Row) -> bytes | str:
    if row["bytes"] > MAX_SAMPLE_BYTES:
        return f"A sample may have at most {MAX_SAMPLE_BYTES:,} bytes. Extract its frames, or cut it into parts."
    return _now_or_earlier(place, row, _read_at)


def _now_or_earlier(
    place: storage.Storage, row: Row, get: Callable[[storage.Storage, Row], Content | str]
) -> Content | str:
    """The present object is tried first, since reading a version takes a further permission."""
    found = get(place, row)
    return (_earlier(place, row, get) or found) if isinstance(found, str) else found


def _earlier(place: storage.Storage, row: Row, get: Callable[[storage.Storage, Row], Content | str]) -> Content | None:
    """S3 calls an object "null" that was written before versioning began. Other services refuse that name."""
    with suppress(NotFound) if row["version_id"] else suppress(NotFound, Unavailable):
        found = get(place.at_version(row["version_id"] or "null"), row)
        return None if isinstance(found, str) else found
    return None


def _open_at(place: storage.Storage, row: Row) -> IO[bytes] | str:
    try:
        file, _ = place.fetch(storage.relative_to(row["source"], row["uri"]), row["bytes"])
    except FILE_ERRORS as error:
        return CHANGED if isinstance(error, InvalidInput) else str(error)
    if digest_of(file) == row["sha256"]:
        return file
    file.close()
    return CHANGED


def _read_at(place: storage.Storage, row: Row) -> bytes | str:
    try:
        data, _ = place.read(storage.relative_to(row["source"], row["uri"]), row["bytes"])
    except FILE_ERRORS as error:
        return CHANGED if isinstance(error, InvalidInput) else str(error)
    return data if hashlib.sha256(data).hexdigest() == row["sha256"] else CHANGED
