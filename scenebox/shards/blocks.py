"""Reads the samples out of one block whose digest has been checked."""

from zlib_ng import zlib_ng

from scenebox.shards.deflate import LAST_DEFLATE_BLOCK
from scenebox.shards.writer import TAR_UNIT

PackedSample = tuple[memoryview, memoryview]
"""The original file and its JSON document."""

_SIZE_START, _SIZE_STOP = 124, 135


def inflate(stored: bytes, tar_length: int) -> bytes:
    """Closed off as a whole stream, it inflates in one call. zlib-ng takes half the time of zlib."""
    return zlib_ng.decompress(stored + LAST_DEFLATE_BLOCK, -zlib_ng.MAX_WBITS, tar_length + 1)


class Block:
    """Keeps only offsets: an object for each waiting sample would keep the garbage collector busy."""

    def __init__(self, tar: bytes) -> None:
        """Reads only the size from each header: `tarfile` would cost half as much as decoding a small JPEG."""
        self._tar, offset = memoryview(tar), 0
        self._edges: list[int] = []
        while offset < len(tar):
            size = int(tar[offset + _SIZE_START : offset + _SIZE_STOP], 8)
            offset += TAR_UNIT
            self._edges += (offset, offset + size)
            offset += size + -size % TAR_UNIT

    def sample(self, number: int) -> PackedSample:
        media_start, media_stop, start, stop = self._edges[4 * number : 4 * number + 4]
        return self._tar[media_start:media_stop], self._tar[start:stop]
