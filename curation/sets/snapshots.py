"""Reads and writes snapshots: Parquet files with one row for each asset, in the order that shards keep."""

import hashlib
from bisect import bisect_left
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as parquet

from curation.assets.store import open_store
from curation.sets.external_sort import sort_batches
from curation.sets.models import Snapshot
from scenebox import jsontext
from scenebox.errors import IntegrityError, NotFound
from scenebox.geometry import Annotation

Rows = range | list[int] | np.ndarray
FORMAT_VERSION = 1
_VERSION_KEY = b"scenebox.snapshot"
SCHEMA = pa.schema(
    [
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
    ],
    metadata={_VERSION_KEY: str(FORMAT_VERSION)},
)
SORT_KEY_BITS = 60
SORT_KEY_SQL = "('x' || left(encode(sha256(asset.id::text::bytea), 'hex'), 15))::bit(60)::bigint"
"""This hash of an asset's id is stored in the column `place`. Sorting by it gives a set a fixed, shuffled order."""

_ROWS_PER_GROUP = 2_000
_BYTES_PER_GROUP = 16 * 2**20


def build_record_batch(columns: dict[str, Sequence[Any]]) -> pa.RecordBatch:
    """Return snapshot rows with their `digest` added. The metadata and annotations must be given as JSON bytes."""
    # The metadata holds the asset's id and the media's digest.
    contents = zip(columns["metadata"], columns["annotations"], columns["labelled"], strict=True)
    digests = [
        hashlib.sha256(b"\0".join([metadata, annotations, *map(str.encode, labelled)])).digest()
        for metadata, annotations, labelled in contents
    ]
    return pa.RecordBatch.from_pydict(columns | {"digest": digests}, SCHEMA)


def write_snapshot(file: IO[bytes], batches: Iterable[pa.RecordBatch], check: Callable[[], None]) -> str:
    """Sort and write the rows, and return the snapshot's digest.

    The digest covers members, media, metadata and labels, so equal content always gets the same one.
    """
    digest = hashlib.sha256(b"scenebox snapshot %d" % FORMAT_VERSION)
    options = {"use_dictionary": ["source", "format"], "write_statistics": False, "write_page_checksum": True}
    with parquet.ParquetWriter(file, SCHEMA, compression="zstd", **options) as writer:
        for table in sort_batches("place", SORT_KEY_BITS, batches):
            check()
            digest.update(b"".join(table["digest"].to_pylist()))
            writer.write_table(table, min(_ROWS_PER_GROUP, 1 + len(table) * _BYTES_PER_GROUP // table.nbytes))
    return digest.hexdigest()


def read_row_groups(
    snapshot: Snapshot, columns: Sequence[str] | None = None, rows: Rows | None = None
) -> Generator[pa.Table, None, None]:
    """Yield the ascending `rows` one row group at a time. Only the groups that hold those rows are fetched."""
    rows = range(snapshot.asset_count) if rows is None else rows
    try:
        with open_store().open(snapshot.key) as file:
            reader = parquet.ParquetFile(file, page_checksum_verification=True, pre_buffer=False)
            if (version := int(reader.schema_arrow.metadata[_VERSION_KEY])) != FORMAT_VERSION:
                raise IntegrityError(f"The snapshot {snapshot.key} has format {version}. Upgrade SceneBox.")
            start = 0
            for group in range(reader.num_row_groups):
                stop = start + reader.metadata.row_group(group).num_rows
                if len(wanted := rows[bisect_left(rows, start) : bisect_left(rows, stop)]):
                    table = reader.read_row_group(group, columns, use_threads=False)
                    is_contiguous = wanted[-1] - wanted[0] == len(wanted) - 1
                    offsets = np.subtract(wanted, start)
                    yield table.slice(offsets[0], len(wanted)) if is_contiguous else table.take(offsets)
                start = stop
    except (NotFound, pa.ArrowInvalid, OSError) as error:
        raise IntegrityError(f"The snapshot {snapshot.key} is missing or damaged: {error}") from None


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
