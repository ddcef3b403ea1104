"""The files of format 2, in which a version's documents lie apart from its media. docs/formats.md specifies them.

A version is cut into parts. A part's plan says where each sample's media lies in the project's media shards, and lists
the blocks of the part's documents with their digests. Each document block holds the digests of its samples' media.
"""

import dataclasses
import io
import itertools
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from zlib_ng import zlib_ng

from scenebox import jsontext

DIGEST_BYTES = 32
_COUNT = struct.Struct("<I")
_DOCUMENT_ENTRY = np.dtype([("asset_id", "<i8"), ("media_digest", f"V{DIGEST_BYTES}"), ("length", "<u4")])
_COMPRESSION_LEVEL = 3
# Skipping this many bytes costs less than a further request.
_MAX_GAP_BYTES = 32 * 2**10
_MAX_RANGE_BYTES = 1_280 * 2**10


class FileRef(NamedTuple):
    """Names a file in the store. The name starts with the SHA-256 of the file's bytes, in hex."""

    name: str
    size: int

    @property
    def digest(self) -> bytes:
        return bytes.fromhex(self.name[: 2 * DIGEST_BYTES])


@dataclass(frozen=True)
class PartPlan:
    """Says where the samples of one part lie."""

    files: list[FileRef]
    """The first holds the part's documents, and the others are media shards."""
    block_rows: np.ndarray
    """This has the first row of each document block, and ends with the number of rows."""
    block_offsets: np.ndarray
    """This has the first byte of each document block, and ends with the size of their file."""
    block_digests: np.ndarray
    shards: np.ndarray
    """This has, for each row, the index in `files` of the shard with its media."""
    offsets: np.ndarray
    lengths: np.ndarray

    def encode(self) -> bytes:
        return _encode_arrays(self)

    @classmethod
    def decode(cls, data: bytes | memoryview) -> "PartPlan":
        fields = _decode_arrays(data, json_field="files")
        return cls([FileRef(*file) for file in fields.pop("files")], **fields)


@dataclass(frozen=True)
class Column:
    """Holds the values of one field for each row, or the labels of each row's annotations."""

    values: list[Any]
    """These are the distinct values."""
    counts: np.ndarray
    """This has the number of each row's entries."""
    codes: np.ndarray
    """This has each entry's index in `values`, row after row."""
    has_crop: np.ndarray
    """This says of each entry whether it is an annotation that can be cut out of its image."""

    def encode(self) -> bytes:
        return _encode_arrays(self)

    @classmethod
    def decode(cls, data: bytes | memoryview) -> "Column":
        return cls(**_decode_arrays(data, json_field="values"))


def _encode_arrays(record: PartPlan | Column) -> bytes:
    """Return the record as a NumPy `.npz` file, in which a list becomes the bytes of its JSON."""
    arrays = {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    for name, value in arrays.items():
        if isinstance(value, list):
            plain = [list(item) if isinstance(item, tuple) else item for item in value]
            arrays[name] = np.frombuffer(jsontext.dumps(plain), np.uint8)
    file = io.BytesIO()
    np.savez_compressed(file, **arrays)
    return file.getvalue()


def _decode_arrays(data: bytes | memoryview, json_field: str) -> dict[str, Any]:
    with np.load(io.BytesIO(data), allow_pickle=False) as file:
        arrays = dict(file)
    return arrays | {json_field: jsontext.loads(arrays[json_field].tobytes())}


def encode_document_block(samples: Sequence[tuple[int, bytes, bytes]]) -> bytes:
    """Compress the asset id, the media's digest and the JSON document of each sample into one block."""
    entries = np.array([(id_, digest, len(document)) for id_, digest, document in samples], _DOCUMENT_ENTRY)
    parts = [_COUNT.pack(len(samples)), entries.tobytes(), *(document for _, _, document in samples)]
    return zlib_ng.compress(b"".join(parts), _COMPRESSION_LEVEL)


class DocumentBlock:
    """Gives access to the samples of one document block by their index, after its digest has been checked."""

    def __init__(self, compressed: bytes | memoryview) -> None:
        self._data = memoryview(zlib_ng.decompress(compressed, bufsize=8 * len(compressed)))
        [count] = _COUNT.unpack_from(self._data)
        entries = np.frombuffer(self._data, _DOCUMENT_ENTRY, count, _COUNT.size)
        self.asset_ids: list[int] = entries["asset_id"].tolist()
        self.media_digests: list[bytes] = entries["media_digest"].tolist()
        self._bounds = list(itertools.accumulate(entries["length"].tolist(), initial=_COUNT.size + entries.nbytes))

    def document(self, index: int) -> memoryview:
        return self._data[self._bounds[index] : self._bounds[index + 1]]


def group_into_ranges(shards: np.ndarray, offsets: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Group media that lie close together in one shard, so that one request can fetch each group.

    Return the indexes of the media in the order of their places, and the bounds of the groups in that list.
    """
    order = np.lexsort((offsets, shards))
    shards, starts = shards[order], offsets[order].astype(np.int64)
    gaps = starts[1:] - (starts + lengths[order])[:-1]
    begins_run = np.concatenate([[True], (shards[1:] != shards[:-1]) | (gaps > _MAX_GAP_BYTES)])
    pieces = (starts - starts[begins_run][np.cumsum(begins_run) - 1]) // _MAX_RANGE_BYTES
    begins_range = begins_run | (np.diff(pieces, prepend=0) != 0)
    return order, np.append(np.flatnonzero(begins_range), len(order))
