"""Reads the originals of snapshot rows, checked against their digests."""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Any

from curation import storage
from curation.assets.probing import FILE_ERRORS, digest_of
from curation.assets.sources import open_source
from scenebox.errors import InvalidInput

Row = dict[str, Any]
_BYTES_AHEAD = 32 * 2**20
MAX_SAMPLE_BYTES = 2**30
_CHANGED = "The file has changed since it was indexed."


def read_originals(rows: Iterable[Row]) -> Iterator[tuple[Row, bytes | str]]:
    """Each row, in order, with its bytes or the reason why they cannot be had."""
    ahead: deque[tuple[Row, Future[bytes | str]]] = deque()
    bytes_ahead = 0
    with ThreadPoolExecutor(32) as pool:
        for row in rows:
            if not ahead and not storage.is_bucket(row["source"]):
                yield row, _read(row)  # Threads only slow reads from a folder down.
                continue
            ahead.append((row, pool.submit(_read, row)))
            bytes_ahead += row["bytes"]
            while ahead and (bytes_ahead > _BYTES_AHEAD or len(ahead) > 128):
                oldest, reading = ahead.popleft()
                bytes_ahead -= oldest["bytes"]
                yield oldest, reading.result()
        for row, reading in ahead:
            yield row, reading.result()


def open_original(row: Row) -> IO[bytes] | str:
    """For a file of any size."""
    try:
        file, _ = open_source(row["source"]).fetch(storage.relative_to(row["source"], row["uri"]), row["bytes"])
    except FILE_ERRORS as error:
        return _CHANGED if isinstance(error, InvalidInput) else str(error)
    if digest_of(file) == row["sha256"]:
        return file
    file.close()
    return _CHANGED


def _read(row: Row) -> bytes | str:
    if row["bytes"] > MAX_SAMPLE_BYTES:
        return f"A sample may have at most {MAX_SAMPLE_BYTES:,} bytes. Extract its frames, or cut it into parts."
    try:
        data, _ = open_source(row["source"]).read(storage.relative_to(row["source"], row["uri"]), row["bytes"])
    except FILE_ERRORS as error:
        return _CHANGED if isinstance(error, InvalidInput) else str(error)
    return data if hashlib.sha256(data).hexdigest() == row["sha256"] else _CHANGED
