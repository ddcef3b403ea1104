"""Decides where a snapshot is cut into self-contained shards and their blocks, and whether those are compressed.

No boundary depends on labels, so editing one label rebuilds one shard.
"""

import hashlib
import io
from collections.abc import Iterator
from typing import TypedDict

import numpy as np

from curation.assets.catalogue import class_list
from curation.sets.models import Version
from curation.sets.originals import SnapshotRow
from curation.sets.snapshots import parse_annotations, read_row_groups
from scenebox import jsontext
from scenebox.shards import writer
from scenebox.shards.documents import SORT_KEY_BITS, encode_document
from streaming.models import Pack
from streaming.originals import read_media

MAX_SHARD_BYTES = 128 * 2**20
MAX_SHARD_SAMPLES = 20_000
# Even a small set is halved three times, so that readers which split by shard can keep eight workers busy.
_MIN_HALVINGS = 3
_MIN_SAMPLES_TO_HALVE = 16
_SAMPLE_OVERHEAD_BYTES = 2_500
_BLOCKS_PER_SHARD = 8
_MIN_BLOCK_BYTES = 32 * 2**10
_MAX_BLOCK_BYTES = 768 * 2**10
_DIGEST_BYTES = 32
_MIN_COMPRESSION_SAVING = 0.15
_TRIAL_SAMPLES = 64
_TRIAL_BYTES = 8 * 2**20


class ShardPlan(TypedDict):
    """Says how to build the shard for the rows from `start` to `stop`. It is stored as the payload of a chunk."""

    recipe: str
    start: int
    stop: int
    block_bytes: int
    compression: str


def plan_version(version: Version, compression: str) -> list[ShardPlan]:
    """Return the plans of a version's shards in order. Plans with equal recipes give equal bytes."""
    snapshot, own_indexes = version.snapshot, _encode_own_indexes(version)
    hash_keys = np.empty(snapshot.asset_count, np.int64)
    media_bytes = np.empty(snapshot.asset_count, np.int64)
    digests = bytearray()
    start = 0
    for group in read_row_groups(snapshot, ["place", "bytes", "digest"]):
        stop = start + len(group)
        hash_keys[start:stop] = group["place"].to_numpy()
        media_bytes[start:stop] = group["bytes"].to_numpy()
        digests += b"".join(group["digest"].to_pylist())
        start = stop

    plans = []
    for rows in cut_shards(hash_keys, media_bytes):
        block_bytes = block_size(media_bytes[rows.start : rows.stop])
        # The recipe leaves the project's label indexes out, because a project never changes one.
        settings = f"{writer.FORMAT_VERSION} {compression} {block_bytes} ".encode()
        row_digests = digests[_DIGEST_BYTES * rows.start : _DIGEST_BYTES * rows.stop]
        recipe = hashlib.sha256(settings + own_indexes + row_digests).hexdigest()
        plans.append(
            ShardPlan(recipe=recipe, start=rows.start, stop=rows.stop, block_bytes=block_bytes, compression=compression)
        )
    return plans


def _encode_own_indexes(version: Version) -> bytes:
    """Return the label indexes that are not the project's. Only a version that has held predictions has any."""
    shared = set(enumerate(class_list(version.project)))
    own = [entry for entry in enumerate(version.classes) if entry not in shared]
    return jsontext.dumps(own) if own else b""


def cut_shards(hash_keys: np.ndarray, media_bytes: np.ndarray) -> list[range]:
    """Return the rows of each shard.

    The hash space is halved until each part is small enough, so a new asset affects only its own part.
    """
    offsets = np.concatenate([[0], np.cumsum(media_bytes + _SAMPLE_OVERHEAD_BYTES)])

    def cut(rows: range, low: int, halvings: int) -> Iterator[range]:
        too_large = offsets[rows.stop] - offsets[rows.start] > MAX_SHARD_BYTES or len(rows) > MAX_SHARD_SAMPLES
        too_few_shards = halvings < _MIN_HALVINGS and len(rows) >= _MIN_SAMPLES_TO_HALVE
        if len(rows) > 1 and halvings < SORT_KEY_BITS and (too_large or too_few_shards):
            middle = low + 2 ** (SORT_KEY_BITS - halvings - 1)
            split = int(np.searchsorted(hash_keys, middle))
            yield from cut(range(rows.start, split), low, halvings + 1)
            yield from cut(range(split, rows.stop), middle, halvings + 1)
        elif rows:
            yield rows

    return list(cut(range(len(hash_keys)), 0, 0))


def block_size(media_bytes: np.ndarray) -> int:
    """Return a shard's block size. Small shards get small blocks, so that many ranks can share a small set."""
    shard_bytes = int(media_bytes.sum()) + _SAMPLE_OVERHEAD_BYTES * len(media_bytes)
    return min(max(shard_bytes // _BLOCKS_PER_SHARD, _MIN_BLOCK_BYTES), _MAX_BLOCK_BYTES)


def choose_compression(version: Version) -> str:
    """Return "gzip" if it shrinks the first samples enough, and "none" otherwise.

    A set keeps the choice made for its earlier versions, or a borderline set would lose all its shards.
    """
    earlier = Pack.objects.filter(requested="auto", snapshot__versions__asset_set=version.asset_set)
    if pack := earlier.filter(snapshot=version.snapshot).first() or earlier.order_by("created_at").last():
        return pack.compression
    label_indexes = dict.fromkeys(version.classes, 0)
    trials = [writer.ShardWriter(io.BytesIO(), gzip, _TRIAL_BYTES) for gzip in (False, True)]
    tried_bytes = 0
    for row, media in read_media(version.snapshot, range(_TRIAL_SAMPLES)):
        if isinstance(media, bytes):
            for trial in trials:
                trial.add("trial", row["format"], media[:_TRIAL_BYTES], sample_document(row, label_indexes))
        tried_bytes += row["bytes"]
        if tried_bytes > _TRIAL_BYTES:
            break
    plain, compressed = (trial.finish().size for trial in trials)
    return "gzip" if compressed < plain * (1 - _MIN_COMPRESSION_SAVING) else "none"


def sample_document(row: SnapshotRow, label_indexes: dict[str, int]) -> bytes:
    """Return the JSON that lies beside a sample's media in a shard."""
    return encode_document(jsontext.loads(row["metadata"]), parse_annotations(row, label_indexes))
