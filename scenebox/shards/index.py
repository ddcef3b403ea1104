"""The block index: where each block of each shard lies, and what its bytes must hash to."""

import struct
from collections.abc import Iterable

import numpy as np

from scenebox.errors import IntegrityError

FORMAT_VERSION = 1
_MAGIC = b"SBXINDEX"
_HEADER = struct.Struct("<8sII")

BLOCK = np.dtype(
    [
        ("shard", "<u4"),
        ("samples", "<u4"),
        ("offset", "<u8"),
        ("length", "<u8"),
        ("tar_length", "<u8"),
        ("sha256", "V32"),
    ]
)


def encode_index(tables: Iterable[bytes]) -> bytes:
    """Joins the block tables of a version's shards, given in the manifest's order."""
    numbered = []
    for shard, table in enumerate(tables):
        blocks = np.frombuffer(table, BLOCK).copy()
        blocks["shard"] = shard
        numbered.append(blocks.tobytes())
    body = b"".join(numbered)
    return _HEADER.pack(_MAGIC, FORMAT_VERSION, len(body) // BLOCK.itemsize) + body


def decode_index(data: bytes) -> np.ndarray:
    if len(data) < _HEADER.size or not data.startswith(_MAGIC):
        raise IntegrityError("This is not a SceneBox block index.")
    _, version, count = _HEADER.unpack_from(data)
    if version != FORMAT_VERSION:
        raise IntegrityError(f"The block index has format {version}. Upgrade the SceneBox client to read it.")
    if len(data) != _HEADER.size + count * BLOCK.itemsize:
        raise IntegrityError(f"The block index does not hold the {count} blocks that it announces.")
    return np.frombuffer(data, BLOCK, offset=_HEADER.size)
