"""Reads and writes the cache's one file format: named groups of Arrow arrays, each checked when it is read.

A file holds an Arrow stream for each group, then a JSON directory of the groups, and then a footer of fixed size.
"""

import logging
import os
import struct
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson
import pyarrow as pa
from django.conf import settings
from zlib_ng import zlib_ng

logger = logging.getLogger(__name__)
FORMAT_VERSION = 3
"""Files of any other version are thrown away and built again."""
STATE_FILE = "state"
MEMBERS_FOLDER = "members"
_FOOTER = struct.Struct("<QII")
"""The footer holds the directory's length, its checksum, and the format's version."""
Arrays = dict[str, pa.Array]


class DamagedFileError(Exception):
    """A file of the cache is missing, or is not as it was written."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is missing or damaged.")
        self.path = path

    def discard_file(self) -> None:
        """Delete the file, which tells the refresher to build the cache again."""
        with suppress(OSError):
            self.path.unlink()
            logger.warning("%s was damaged. The query cache will be built again.", self.path)


def get_project_folder(project_id: int) -> Path:
    return Path(settings.SCENEBOX_CACHE_DIR, f"project-{project_id}")


class ArrayFile:
    """A memory-mapped file of the cache. Opening or reading it raises `DamagedFileError` if a check fails."""

    metadata: dict[str, Any]
    groups: dict[str, tuple[int, int, int]]
    """This gives the offset, length and checksum of each group."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._fingerprint = _get_fingerprint(path)
        try:
            with pa.memory_map(str(path)) as mapped:
                self._buffer = mapped.read_buffer()
            footer_offset = len(self._buffer) - _FOOTER.size
            length, checksum, version = _FOOTER.unpack_from(self._buffer, footer_offset)
        except (OSError, struct.error):
            raise DamagedFileError(path) from None
        if version != FORMAT_VERSION or length > footer_offset:
            raise DamagedFileError(path)
        directory = orjson.loads(self._read_verified(footer_offset - length, length, checksum).to_pybytes())
        if directory["name"] != path.name:
            raise DamagedFileError(path)
        self.metadata = directory["facts"]
        self.groups = directory["groups"]

    def read(self, group: str) -> Arrays:
        """Return a group's arrays. They are views of the mapped file, so nothing is copied."""
        batch = pa.ipc.open_stream(self._read_verified(*self.groups[group])).read_next_batch()
        return {name: column.values for name, column in zip(batch.schema.names, batch.columns, strict=True)}

    def is_unchanged(self) -> bool:
        """Return whether the path still names the file that was opened, and nothing has written to it since."""
        return _get_fingerprint(self.path) == self._fingerprint

    def _read_verified(self, offset: int, length: int, checksum: int) -> pa.Buffer:
        content = self._buffer.slice(offset, length)
        if zlib_ng.crc32(content) != checksum:
            raise DamagedFileError(self.path)
        return content


def write_file(path: Path, groups: Iterable[tuple[str, dict[str, Any]]], **metadata: Any) -> None:
    """Write a file and move it into place. It is not synced to disk, because the checksums reveal a torn write."""
    partial = path.with_name(f"{uuid.uuid4().hex}.partial")
    locations = {}
    try:
        with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o400), "wb") as file:
            for name, arrays in groups:
                stream = _serialize_arrays(arrays)
                locations[name] = (file.tell(), len(stream), zlib_ng.crc32(stream))
                file.write(stream)
            directory = orjson.dumps({"name": path.name, "facts": metadata, "groups": locations})
            file.write(directory + _FOOTER.pack(len(directory), zlib_ng.crc32(directory), FORMAT_VERSION))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _serialize_arrays(arrays: dict[str, Any]) -> pa.Buffer:
    """Return an Arrow stream of one row with a list in each column, which lets the arrays differ in length."""
    lists = {name: pa.LargeListArray.from_arrays([0, len(array)], array) for name, array in arrays.items()}
    batch = pa.record_batch(lists)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


def _get_fingerprint(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns
