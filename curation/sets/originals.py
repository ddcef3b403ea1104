"""Reads the original files of snapshot rows, and checks each against the digest that the snapshot recorded.

A file that indexing has seen move is read at its new address. If a file has been overwritten or removed, the object
version that its bucket may have kept is read instead.
"""

import hashlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any, NamedTuple, TypeVar

from curation import storage
from curation.assets.models import Asset
from curation.assets.probing import FILE_ERRORS, file_digest
from curation.assets.sources import StorageResolver
from curation.core.batching import in_batches
from scenebox.errors import InvalidInput, NotFound, Unavailable

SnapshotRow = dict[str, Any]
_Content = TypeVar("_Content", bytes, IO[bytes])

FILE_COLUMNS = ["asset_id", "source", "uri", "version_id", "sha256", "bytes", "format"]
"""These columns of a snapshot say where an original lies, and what it must be."""
MAX_SAMPLE_BYTES = 2**30
_READER_THREADS = 32
_MAX_BYTES_AHEAD = 32 * 2**20
_MAX_FILES_AHEAD = 128
_ROWS_PER_LOOKUP = 250


@dataclass(frozen=True)
class ReadFailure:
    """Stands in for an original that could not be read. It is returned, so that a job can report every such file."""

    reason: str
    is_overwritten: bool = False


_Loader = Callable[[storage.Storage, SnapshotRow], _Content | ReadFailure]


class OriginalStatus(NamedTuple):
    """The state of the file at a row's URI. `failure` is None if the file is still as the snapshot recorded it."""

    failure: ReadFailure | None = None
    has_object_version: bool = False
    """After a failure, this says whether the bucket has kept the recorded file as an earlier object version."""


class Location(NamedTuple):
    """A place at which a row's original may be. `row` has the address there."""

    source: storage.Storage
    row: SnapshotRow


_OVERWRITTEN = ReadFailure("The file has changed since it was indexed.", is_overwritten=True)
_TOO_LARGE = ReadFailure(
    f"A sample may have at most {MAX_SAMPLE_BYTES:,} bytes. Extract its frames, or cut it into parts."
)


def locate_originals(project_id: int, rows: Iterable[SnapshotRow]) -> Iterator[tuple[SnapshotRow, list[Location]]]:
    """Yield each row with the places to try: its asset's new address or object version, and then the recorded one."""
    resolver = StorageResolver(project_id)
    for batch in in_batches(rows, _ROWS_PER_LOOKUP):
        assets = Asset.including_trash.filter(pk__in=[row["asset_id"] for row in batch if "asset_id" in row])
        today = {
            asset_id: {"source": root, "uri": uri, "version_id": version_id}
            for asset_id, root, uri, version_id in assets.values_list("pk", "source__uri", "uri", "version_id")
        }
        for row in batch:
            address = today.get(row["asset_id"]) if "asset_id" in row else None
            has_moved = address and any(address[name] != row[name] for name in ("uri", "version_id"))
            candidates = [row | address, row] if address and has_moved else [row]
            yield row, [_locate(resolver, candidate) for candidate in candidates]


def _locate(resolver: StorageResolver, row: SnapshotRow) -> Location:
    return Location(storage.locate(resolver.open_recorded(row["source"]), row["version_id"]), row)


def read_originals(project_id: int, rows: Iterable[SnapshotRow]) -> Iterator[tuple[SnapshotRow, bytes | ReadFailure]]:
    """Yield each row with the bytes of its original, in the order of `rows`. Files in buckets are read ahead."""
    pending: deque[tuple[SnapshotRow, Future[bytes | ReadFailure]]] = deque()
    pending_bytes = 0
    with ThreadPoolExecutor(_READER_THREADS) as pool:
        for row, locations in locate_originals(project_id, rows):
            if not pending and not storage.is_bucket(locations[0].source.root):
                yield row, _read_original(locations)  # Threads only slow reads from a folder down.
                continue
            pending.append((row, pool.submit(_read_original, locations)))
            pending_bytes += row["bytes"]
            while pending and (pending_bytes > _MAX_BYTES_AHEAD or len(pending) > _MAX_FILES_AHEAD):
                oldest, future = pending.popleft()
                pending_bytes -= oldest["bytes"]
                yield oldest, future.result()
        for row, future in pending:
            yield row, future.result()


def open_original(project_id: int, row: SnapshotRow) -> IO[bytes] | ReadFailure:
    """Open a row's original, which may be too large to hold in memory. The caller closes it."""
    [(_, locations)] = locate_originals(project_id, [row])
    return _load_with_fallback(locations, _open_checked)


def check_original(locations: list[Location]) -> OriginalStatus:
    """Read every byte of a row's original, and return whether it is still there and unchanged."""
    current = _load_current(locations, _open_checked)
    if not isinstance(current, ReadFailure):
        current.close()
        return OriginalStatus()
    earlier = _load_object_version(locations, _open_checked)
    if earlier is not None:
        earlier.close()
    return OriginalStatus(current, has_object_version=earlier is not None)


def _read_original(locations: list[Location]) -> bytes | ReadFailure:
    if locations[0].row["bytes"] > MAX_SAMPLE_BYTES:
        return _TOO_LARGE
    return _load_with_fallback(locations, _read_checked)


def _load_with_fallback(locations: list[Location], load: _Loader[_Content]) -> _Content | ReadFailure:
    # The current object is tried first, because reading an object version takes a further permission.
    current = _load_current(locations, load)
    if not isinstance(current, ReadFailure):
        return current
    earlier = _load_object_version(locations, load)
    return current if earlier is None else earlier


def _load_current(locations: list[Location], load: _Loader[_Content]) -> _Content | ReadFailure:
    """Return the first content that is right, or else the failure at the first location."""
    failures = []
    for source, row in locations:
        content = load(source, row)
        if not isinstance(content, ReadFailure):
            return content
        failures.append(content)
    return failures[0]


def _load_object_version(locations: list[Location], load: _Loader[_Content]) -> _Content | None:
    for source, row in locations:
        # S3 names a version "null" if it was written before versioning began. Other services refuse that name.
        version = storage.get_object_version(row["version_id"])
        expected_errors = (NotFound,) if version else (NotFound, Unavailable)
        with suppress(*expected_errors):
            content = load(source.at_version(version or "null"), row)
            if not isinstance(content, ReadFailure):
                return content
    return None


def _open_checked(source: storage.Storage, row: SnapshotRow) -> IO[bytes] | ReadFailure:
    try:
        file, _ = source.fetch(storage.relative_to(row["source"], row["uri"]), row["bytes"])
    except FILE_ERRORS as error:
        return _to_failure(error)
    if file_digest(file) == row["sha256"]:
        return file
    file.close()
    return _OVERWRITTEN


def _read_checked(source: storage.Storage, row: SnapshotRow) -> bytes | ReadFailure:
    try:
        data, _ = source.read(storage.relative_to(row["source"], row["uri"]), row["bytes"])
    except FILE_ERRORS as error:
        return _to_failure(error)
    return data if hashlib.sha256(data).hexdigest() == row["sha256"] else _OVERWRITTEN


def _to_failure(error: Exception) -> ReadFailure:
    # Storage raises `InvalidInput` for a file that is larger than the recorded size.
    return _OVERWRITTEN if isinstance(error, InvalidInput) else ReadFailure(str(error))
