"""Inflates the parts of a log, without letting a small file grow into a huge one."""

import bz2
from collections.abc import Iterator
from typing import IO

import lz4.frame
import zstandard

from scenebox.errors import InvalidInput

MAX_LOG_BYTES = 2**40
MAX_RECORD_BYTES = 512 * 2**20
"""A chunk or a message is held in memory, and may have this size."""
MAX_INFLATION = 1_000
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_PIECE_BYTES = 4 * 2**20


class Damaged(Exception):
    """A part of a log cannot be read. Its text, if it has one, completes "… is left out, because"."""


class Inflater:
    """Inflates the parts of one file, which together may outgrow it only so far."""

    def __init__(self, file_size: int) -> None:
        self._allowance = min(MAX_LOG_BYTES, MAX_RECORD_BYTES + MAX_INFLATION * file_size)
        self._zstd = zstandard.ZstdDecompressor()

    def inflate(self, method: str, data: bytes | memoryview, limit: int = MAX_RECORD_BYTES) -> bytes:
        """Return the inflated bytes. Data that is cut off gives as many as it can, and more than `limit` raise."""
        if limit > MAX_RECORD_BYTES:
            raise Damaged(f"it claims to hold {limit:,} bytes, and the limit is {MAX_RECORD_BYTES:,}")
        try:
            if method == "zstd":
                inflated = b"".join(self.iter_zstd(data, limit + 1))
            elif method in ("bz2", "lz4"):
                decompressor = bz2.BZ2Decompressor() if method == "bz2" else lz4.frame.LZ4FrameDecompressor()
                inflated = decompressor.decompress(data, limit + 1)
                self.charge(len(inflated))
            else:
                raise Damaged(f"its compression {method[:20]!r} is not read")
        except (OSError, RuntimeError):
            self.charge(limit)  # The work was done all the same.
            raise Damaged(f"its {method} data is damaged") from None
        if len(inflated) > limit:
            raise Damaged(f"it inflates to more than {limit:,} bytes")
        return inflated

    def iter_zstd(self, source: bytes | memoryview | IO[bytes], limit: int = MAX_LOG_BYTES) -> Iterator[bytes]:
        """Yield up to `limit` inflated bytes in pieces."""
        reader = self._zstd.stream_reader(source, read_across_frames=True, closefd=False)
        try:
            while limit and (piece := reader.read(min(limit, _PIECE_BYTES))):
                self.charge(len(piece))
                limit -= len(piece)
                yield piece
        except zstandard.ZstdError:
            raise Damaged("its zstd data is damaged") from None

    def charge(self, size: int) -> None:
        self._allowance -= size
        if self._allowance < 0:
            raise InvalidInput(f"The log inflates to more than {MAX_INFLATION:,} times its size, which is the limit.")
