"""Reads and writes snapshots: Parquet files with one row for each asset, in a fixed, shuffled order.

A snapshot is cut into parts by the first bits of that order's hash. Each part is a file that is named by its
content, so versions share the parts in which they are equal. A snapshot of format 1 is one file.
"""

import hashlib
from bisect import bisect_left
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as parquet

from curation.assets.probing import map_in_threads
from curation.assets.store import open_store
from curation.sets.external_sort import sort_batches
from curation.sets.models import Snapshot
from scenebox import jsontext
from scenebox.errors import IntegrityError, NotFound
from scenebox.geometry import Annotation
from scenebox.shards.documents import SORT_KEY_BITS

Rows = range | list[int] | np.ndarray
FORMAT_VERSION = 2
_VERSION_KEY = b"scenebox.snapshot"
_COMMON_FIELDS = [
    ("asset_id", pa.int64()),
    ("place", pa.int64()),
    ("digest", pa.binary(32)),
    ("source", pa.string()),
    ("uri", pa.string()),
    ("version_id", pa.string()),
    ("sha256", pa.string()),
    ("bytes", pa.int64()),
    ("format", pa.string()),
    ("labelled", pa.list_(pa.string())),
    ("metadata", pa.large_string()),
    ("annotations", pa.large_string()),
]
# With these, a commit sums a part up without parsing the JSON of the rows that it copies. Format 1 lacks them.
_SUMMARY_FIELDS = [
    ("image_height", pa.int64()),
    ("image_width", pa.int64()),
    ("labels", pa.list_(pa.string())),
    ("label_sources", pa.list_(pa.string())),
]
SCHEMA = pa.schema(_COMMON_FIELDS + _SUMMARY_FIELDS, metadata={_VERSION_KEY: str(FORMAT_VERSION)})
SORT_KEY_SQL = "('x' || left(encode(sha256(asset.id::text::bytea), 'hex'), 15))::bit(60)::bigint"
"""This is `sort_key` of an asset's id, which is stored in the column `place`."""

_ROWS_PER_GROUP = 2_000
_BYTES_PER_GROUP = 16 * 2**20
_STAT_THREADS = 16


def build_record_batch(columns: dict[str, Sequence[Any]]) -> pa.RecordBatch:
    """Return snapshot rows with their `digest` added. The metadata and annotations must be given as JSON bytes."""
    # The metadata holds the asset's id and the media's digest.
    contents = zip(columns["metadata"], columns["annotations"], columns["labelled"], strict=True)
    digests = [
        hashlib.sha256(b"\0".join([metadata, annotations, *map(str.encode, labelled)])).digest()
        for metadata, annotations, labelled in contents
    ]
    return pa.RecordBatch.from_pydict(columns | {"digest": digests}, SCHEMA)


def write_rows(
    file: IO[bytes], batches: Iterable[pa.RecordBatch], on_table: Callable[[pa.Table], None], depth: int = 0
) -> str:
    """Sort and write rows whose places have the same first `depth` bits, and return the digest of their content.

    That covers members, media, metadata and labels. `on_table` sees all the rows, in order.
    """
    digest = hashlib.sha256(b"scenebox snapshot %d" % FORMAT_VERSION)
    repetitive = ["source", "format", "labels.list.element", "label_sources.list.element"]
    options = {"use_dictionary": repetitive, "write_statistics": False, "write_page_checksum": True}
    with parquet.ParquetWriter(file, SCHEMA, compression="zstd", **options) as writer:
        for table in filter(len, sort_batches("place", SORT_KEY_BITS - depth, batches)):
            on_table(table)
            digest.update(b"".join(table["digest"].to_pylist()))
            writer.write_table(table, min(_ROWS_PER_GROUP, 1 + len(table) * _BYTES_PER_GROUP // table.nbytes))
    return digest.hexdigest()


def join_digests(part_digests: Iterable[str]) -> str:
    """Return the digest of a snapshot that has these parts."""
    return hashlib.sha256(b"scenebox snapshot parts " + "".join(part_digests).encode()).hexdigest()


def compute_format_1_digest(keys: Iterable[str]) -> str:
    """Return the digest that the content of these parts would have as a snapshot of format 1."""
    digest = hashlib.sha256(b"scenebox snapshot 1")
    for key in keys:
        for table in read_file(key, ["digest"]):
            digest.update(b"".join(table["digest"].to_pylist()))
    return digest.hexdigest()


def are_stored(keys: Sequence[str]) -> bool:
    """Return whether the store has all these files."""
    store = open_store()
    try:
        return all(map_in_threads(lambda key: store.stat(key).size > 0, keys, _STAT_THREADS))
    except NotFound:
        return False


def read_row_groups(
    snapshot: Snapshot, columns: Sequence[str] | None = None, rows: Rows | None = None
) -> Generator[pa.Table, None, None]:
    """Yield the ascending `rows` one row group at a time. Only the groups that hold those rows are fetched."""
    rows = range(snapshot.asset_count) if rows is None else rows
    for file in snapshot.files:
        if len(wanted := _select_between(rows, file.rows.start, file.rows.stop)):
            yield from read_file(file.key, columns or [name for name, _ in _COMMON_FIELDS], wanted, file.rows.start)


def read_file(
    key: str, columns: Sequence[str] | None = None, rows: Rows = range(2**62), start: int = 0
) -> Iterator[pa.Table]:
    """Yield the ascending `rows` of one file of the store, whose first row has the number `start`."""
    try:
        with open_store().open(key) as file:
            reader = parquet.ParquetFile(file, page_checksum_verification=True, pre_buffer=False)
            if (version := int(reader.schema_arrow.metadata[_VERSION_KEY])) > FORMAT_VERSION:
                raise IntegrityError(f"The snapshot {key} has format {version}. Upgrade SceneBox.")
            for group in range(reader.num_row_groups):
                stop = start + reader.metadata.row_group(group).num_rows
                if len(wanted := _select_between(rows, start, stop)):
                    table = reader.read_row_group(group, columns, use_threads=False)
                    if wanted[-1] - wanted[0] == len(wanted) - 1:
                        yield table.slice(wanted[0] - start, len(wanted))
                    else:
                        yield table.take(np.subtract(wanted, start))
                start = stop
    except (NotFound, pa.ArrowInvalid, OSError) as error:
        raise IntegrityError(f"The snapshot {key} is missing or damaged: {error}") from None


def _select_between(rows: Rows, start: int, stop: int) -> Rows:
    return rows[bisect_left(rows, start) : bisect_left(rows, stop)]


def read_rows(
    snapshot: Snapshot, rows: Rows | None = None, columns: Sequence[str] | None = None
) -> Iterator[dict[str, Any]]:
    for group in read_row_groups(snapshot, columns, rows):
        yield from group.to_pylist()


def parse_annotations(row: dict[str, Any], label_indexes: dict[str, int]) -> list[Annotation]:
    """Return a row's annotations with their `label_index`, which belongs to the version and not to the snapshot."""
    annotations = jsontext.loads(row["annotations"])
    for annotation in annotations:
        annotation["label_index"] = label_indexes[annotation["label"]]
    return annotations
