"""Reads the samples out of one block whose digest has been checked."""

from collections.abc import Iterator

from zlib_ng import zlib_ng

from scenebox.errors import IntegrityError
from scenebox.shards.writer import LAST_DEFLATE_BLOCK, TAR_UNIT

PackedSample = tuple[memoryview, memoryview]
"""The original file and its JSON document."""

_SIZE_START, _SIZE_STOP = 124, 135
_PIECE_BYTES = 2**20


def inflate_into(tar: memoryview, stored: memoryview) -> None:
    """zlib-ng takes half the time of zlib."""
    filled = 0
    for piece in _inflated(stored, len(tar)):
        tar[filled : filled + len(piece)] = piece
        filled += len(piece)
    if filled != len(tar):
        raise IntegrityError(f"A block inflates to {filled:,} bytes, and the index promises {len(tar):,}.")


def _inflated(stored: memoryview, size: int) -> Iterator[bytes]:
    """An output that has to grow waits for the GIL each time, so only a huge sample goes in pieces."""
    if len(stored) <= _PIECE_BYTES:
        yield zlib_ng.decompress(b"".join([stored, LAST_DEFLATE_BLOCK]), -zlib_ng.MAX_WBITS, size + 1)
        return
    inflater = zlib_ng.decompressobj(-zlib_ng.MAX_WBITS)
    for start in range(0, len(stored), _PIECE_BYTES):
        yield inflater.decompress(stored[start : start + _PIECE_BYTES], size + 1)


class Block:
    """Keeps only offsets: an object for each waiting sample would keep the garbage collector busy."""

    def __init__(self, tar: memoryview) -> None:
        """Reads only the size from each header: `tarfile` would cost half as much as decoding a small JPEG."""
        self._tar, offset = tar, 0
        self._edges: list[int] = []
        while offset < len(tar):
            size = int(tar[offset + _SIZE_START : offset + _SIZE_STOP].tobytes(), 8)
            offset += TAR_UNIT
            self._edges += (offset, offset + size)
            offset += size + -size % TAR_UNIT

    def sample(self, number: int) -> PackedSample:
        media_start, media_stop, start, stop = self._edges[4 * number : 4 * number + 4]
        return self._tar[media_start:media_stop], self._tar[start:stop]
