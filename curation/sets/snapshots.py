"""The snapshot file: one Parquet row per asset, in the order that shards keep."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as parquet

from curation.assets.store import open_store
from curation.sets.models import Snapshot
from scenebox import jsontext
from scenebox.errors import IntegrityError, NotFound
from scenebox.geometry import Annotation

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
PLACE_BITS = 60
PLACE_SQL = "('x' || left(encode(sha256(asset.id::text::bytea), 'hex'), 15))::bit(60)::bigint"
"""An asset's place in the hash space. Sorting by it shuffles a set once and for all."""

_ROWS_PER_GROUP = 2_000
_CHARACTERS_PER_GROUP = 16 * 2**20


class SnapshotWriter:
    """The digest covers members, media, metadata and labels, and nothing about when they were written."""

    def __init__(self, file: IO[bytes]) -> None:
        self._writer = parquet.ParquetWriter(
            file, SCHEMA, compression="zstd", use_dictionary=["source", "format"], write_page_checksum=True
        )
        self._digest = hashlib.sha256(b"scenebox snapshot %d" % FORMAT_VERSION)
        self._rows: list[dict[str, Any]] = []
        self._characters = 0

    def add(self, row: dict[str, Any]) -> None:
        # The metadata holds the asset's id and the media's digest. Annotation ids follow from their content.
        content = "\0".join([row["metadata"], row["annotations"], *row["labelled"]])
        row["digest"] = hashlib.sha256(content.encode()).digest()
        self._digest.update(row["digest"])
        self._rows.append(row)
        self._characters += len(content)
        if len(self._rows) >= _ROWS_PER_GROUP or self._characters >= _CHARACTERS_PER_GROUP:
            self._end_group()

    def finish(self) -> str:
        self._end_group()
        self._writer.close()
        return self._digest.hexdigest()

    def _end_group(self) -> None:
        if self._rows:
            self._writer.write_table(pa.Table.from_pylist(self._rows, SCHEMA))
        self._rows, self._characters = [], 0


def read_groups(
    snapshot: Snapshot, columns: Sequence[str] | None = None, rows: range | None = None
) -> Iterator[pa.Table]:
    """One row group at a time, cut to `rows`. Only the groups that hold those rows are fetched."""
    rows = range(snapshot.asset_count) if rows is None else rows
    try:
        with open_store().open(snapshot.key) as file:
            reader = parquet.ParquetFile(file, page_checksum_verification=True, pre_buffer=False)
            if (version := int(reader.schema_arrow.metadata[_VERSION_KEY])) != FORMAT_VERSION:
                raise IntegrityError(f"The snapshot {snapshot.key} has format {version}. Upgrade SceneBox.")
            start = 0
            for group in range(reader.num_row_groups):
                stop = start + reader.metadata.row_group(group).num_rows
                first, last = max(start, rows.start), min(stop, rows.stop)
                if first < last:
                    yield reader.read_row_group(group, columns, use_threads=False).slice(first - start, last - first)
                start = stop
    except (NotFound, pa.ArrowInvalid, OSError) as error:
        raise IntegrityError(f"The snapshot {snapshot.key} is missing or damaged: {error}") from None


def read_rows(snapshot: Snapshot, rows: range | None = None) -> Iterator[dict[str, Any]]:
    for group in read_groups(snapshot, rows=rows):
        yield from group.to_pylist()


def annotations_of(row: dict[str, Any], label_indexes: dict[str, int]) -> list[Annotation]:
    """A snapshot leaves `label_index` out, since the class list is the version's."""
    annotations = jsontext.loads(row["annotations"])
    for annotation in annotations:
        annotation["label_index"] = label_indexes[annotation["label"]]
    return annotations
