"""The cache's one kind of file: named groups of Arrow arrays, mapped, and checked when first read."""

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
FORMAT_VERSION = 1
"""Files of any other version are thrown away and built again."""
_FOOTER = struct.Struct("<QII")
"""The directory's length and checksum, and the format's version."""
Arrays = dict[str, pa.Array]


class DamagedFile(Exception):
    """A file is missing, or is not as it was written."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is missing or damaged.")
        self.path = path

    def discard(self) -> None:
        """The keeper takes a missing file as the sign to build again."""
        with suppress(OSError):
            self.path.unlink()
            logger.warning("%s was damaged. The query cache will be built again.", self.path)


def project_folder(project_id: int) -> Path:
    return Path(settings.SCENEBOX_CACHE_DIR, f"project-{project_id}")


class ArrayFile:
    def __init__(self, path: Path) -> None:
        self.path, self._identity = path, _identity_of(path)
        try:
            with pa.memory_map(str(path)) as mapped:
                self._buffer = mapped.read_buffer()
            end = len(self._buffer) - _FOOTER.size
            length, checksum, version = _FOOTER.unpack_from(self._buffer, end)
        except (OSError, struct.error):
            raise DamagedFile(path) from None
        if version != FORMAT_VERSION or length > end:
            raise DamagedFile(path)
        directory = orjson.loads(self._checked(end - length, length, checksum).to_pybytes())
        if directory["name"] != path.name:
            raise DamagedFile(path)
        self.facts: dict[str, Any] = directory["facts"]
        self.groups: dict[str, tuple[int, int, int]] = directory["groups"]

    def read(self, group: str) -> Arrays:
        """Copies nothing: the arrays are views of the mapped file."""
        batch = pa.ipc.open_stream(self._checked(*self.groups[group])).read_next_batch()
        return {name: column.values for name, column in zip(batch.schema.names, batch.columns, strict=True)}

    def is_unchanged(self) -> bool:
        return _identity_of(self.path) == self._identity

    def _checked(self, offset: int, length: int, checksum: int) -> pa.Buffer:
        part = self._buffer.slice(offset, length)
        if zlib_ng.crc32(part) != checksum:
            raise DamagedFile(self.path)
        return part


def write_file(path: Path, groups: Iterable[tuple[str, dict[str, Any]]], **facts: Any) -> None:
    """Not synced to disk: the checksums tell if a crash has cut it short."""
    partial = path.with_name(f"{uuid.uuid4().hex}.partial")
    places = {}
    try:
        with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o400), "wb") as file:
            for name, arrays in groups:
                stream = _as_stream(arrays)
                places[name] = (file.tell(), len(stream), zlib_ng.crc32(stream))
                file.write(stream)
            directory = orjson.dumps({"name": path.name, "facts": facts, "groups": places})
            file.write(directory + _FOOTER.pack(len(directory), zlib_ng.crc32(directory), FORMAT_VERSION))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _as_stream(arrays: dict[str, Any]) -> pa.Buffer:
    """One row with a list in each column, since the arrays differ in length."""
    lists = {name: pa.LargeListArray.from_arrays([0, len(array)], array) for name, array in arrays.items()}
    batch, sink = pa.record_batch(lists), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


def _identity_of(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns
