"""Cuts a snapshot into parts, and writes one part from an earlier snapshot's rows and from fresh ones."""

import itertools
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation.assets.store import write_to_store
from curation.sets.models import get_snapshot_key
from curation.sets.snapshots import are_stored, read_file, write_rows
from scenebox.shards.documents import SORT_KEY_BITS, sort_key

MAX_MEAN_ROWS = 12_000


class Part(TypedDict):
    """Describes the file of one part. It has the fields of a `SnapshotPart`."""

    digest: str
    asset_count: int
    media_bytes: int
    size: int
    label_counts: dict[str, dict[str, int]]
    image_sizes: list[list[int | None]]


class PartTask(TypedDict):
    """Says which part to write, and which of its rows can be copied."""

    position: int
    depth: int
    """The snapshot has two to the power of this many parts."""
    earlier: list[str]
    """These are the digests of the earlier parts that hold rows of this one."""
    dropped: list[int]
    """The rows of these assets are not copied."""


def choose_depth(asset_count: int) -> int:
    """Return how often a snapshot of this size is halved. Equal snapshots are thus cut alike."""
    return max(0, (asset_count - 1) // MAX_MEAN_ROWS).bit_length()


def split_by_part(ids: np.ndarray, depth: int) -> list[np.ndarray]:
    """Return the ascending ids that fall into each part."""
    if not depth:
        return [ids]
    positions = np.fromiter(map(sort_key, map(int, ids)), np.int64, len(ids)) >> (SORT_KEY_BITS - depth)
    order = np.argsort(positions, kind="stable")
    return np.split(ids[order], np.searchsorted(positions[order], range(1, 2**depth)))


def find_overlapping(earlier: list[Part], position: int, depth: int) -> list[Part]:
    """Return those parts of an earlier snapshot, which may have fewer or more, that share places with this part."""
    first = position * len(earlier) >> depth
    return earlier[first : first + max(1, len(earlier) >> depth)]


def write_part(
    project_id: int, task: PartTask, fresh: Iterable[pa.RecordBatch], check: Callable[[], None], overwrite: bool
) -> Part:
    """Write a part into the store, unless it is there. `check` is called often, so that a cancelled job stops soon."""
    summary = _Summary()

    def checked(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            check()
            yield batch

    with tempfile.TemporaryFile() as file:
        batches = checked(itertools.chain(fresh, _copy_rows(project_id, task)))
        digest = write_rows(file, batches, summary.add, task["depth"])
        size, key = file.tell(), get_snapshot_key(project_id, digest)
        if overwrite or not are_stored([key]):
            write_to_store(project_id, key, file)
    return summary.describe(digest, size)


def _copy_rows(project_id: int, task: PartTask) -> Iterator[pa.RecordBatch]:
    for digest in task["earlier"]:
        for table in read_file(get_snapshot_key(project_id, digest)):
            belongs = table["place"].to_numpy() >> (SORT_KEY_BITS - task["depth"]) == task["position"]
            is_kept = belongs & ~np.isin(table["asset_id"].to_numpy(), task["dropped"])
            yield from table.filter(is_kept).to_batches()


class _Summary:
    """Adds up what a version must know about a part's rows."""

    def __init__(self) -> None:
        self._asset_count = 0
        self._media_bytes = 0
        self._label_counts: dict[str, Counter[str]] = defaultdict(Counter)
        self._image_sizes: set[tuple[int | None, int | None]] = set()

    def add(self, table: pa.Table) -> None:
        self._asset_count += len(table)
        self._media_bytes += pc.sum(table["bytes"]).as_py()
        labels = pa.table({name: pc.list_flatten(table[name]) for name in ("label_sources", "labels")})
        for group in labels.group_by(labels.column_names, use_threads=False).aggregate([([], "count_all")]).to_pylist():
            self._label_counts[group["label_sources"]][group["labels"]] += group["count_all"]
        self._image_sizes.update(zip(table["image_height"].to_pylist(), table["image_width"].to_pylist(), strict=True))

    def describe(self, digest: str, size: int) -> Part:
        return Part(
            digest=digest,
            asset_count=self._asset_count,
            media_bytes=self._media_bytes,
            size=size,
            label_counts={source: dict(counts) for source, counts in self._label_counts.items()},
            image_sizes=[list(size) for size in itertools.islice(self._image_sizes, 2)],
        )
