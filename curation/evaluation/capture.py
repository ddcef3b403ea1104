"""Copies both sides of an evaluation, and the assets' metadata, as they are at one instant."""

import tempfile
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from typing import IO, Any

import numpy as np
import pyarrow as pa

from curation.core.batching import in_batches_of_bytes
from curation.core.sql import fetch_all, id_array, id_arrays, stream_rows
from curation.evaluation import engine
from curation.evaluation.files import ASSETS_SCHEMA
from curation.query.sql.compiler import compile_query
from curation.query.sql.statements import fetch_matching_ids, sql
from curation.sets.capture import repeatable_read
from curation.sets.lookup import members_query
from curation.sets.models import AssetSet, Version
from curation.sets.snapshots import read_row_groups
from scenebox import jsontext

Row = tuple[Any, ...]
"""A row has an asset's id, the label sources that have looked at it, and the JSON of its metadata and annotations."""
_BYTES_PER_BATCH = 2**20
_SELECT_MEMBERS = """
    SELECT member.id, array_remove(ARRAY[truth.source, model.source], NULL), asset.metadata::text,
        (coalesce(truth.annotations, '[]') || coalesce(model.annotations, '[]'))::text
    FROM unnest(%s::bigint[]) AS member (id)
        CROSS JOIN LATERAL (SELECT metadata FROM assets_asset WHERE id = member.id OFFSET 0) AS asset
        LEFT JOIN LATERAL (SELECT * FROM assets_labels WHERE asset_id = member.id AND source = %s OFFSET 0) AS truth
            ON true
        LEFT JOIN LATERAL (SELECT * FROM assets_labels WHERE asset_id = member.id AND source = %s OFFSET 0) AS model
            ON true
"""
_SELECT_PREDICTIONS = """
    SELECT asset_id, annotations::text FROM assets_labels WHERE asset_id = ANY(%s::bigint[]) AND source = %s
"""
_SELECT_REPLACED = """
    SELECT id FROM unnest(%s::bigint[], %s::text[]) AS frozen (id, digest) JOIN assets_asset USING (id)
    WHERE metadata #>> '{asset,sha256}' <> digest
"""


class Capture:
    """The copied rows. They lie in a temporary file, so that reading them several times takes little memory."""

    def __init__(self, file: IO[bytes], ground_truth: str, predictions: str) -> None:
        self._reader = pa.ipc.open_file(file)
        self._sources = (ground_truth, predictions)

    def list_assets(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the assets' ids, and whether each is a video."""
        ids, is_video = [], []
        for batch in self._iterate_batches():
            ids += batch["asset_id"].to_pylist()
            is_video += [jsontext.loads(text)["asset"]["type"] == "video" for text in batch["metadata"].to_pylist()]
        return np.array(ids, np.int64), np.array(is_video, bool)

    def read_batches(self, ids: np.ndarray) -> Iterator[pa.RecordBatch]:
        """Yield the rows of the assets with these ascending ids."""
        for batch in self._iterate_batches():
            own = batch["asset_id"].to_numpy()
            yield batch.filter(ids.take(ids.searchsorted(own), mode="clip") == own)

    def read_images(self, ids: np.ndarray) -> Iterator[engine.Image]:
        """Yield those rows as the engine takes them."""
        for batch in self.read_batches(ids):
            yield from to_images(batch, self._sources)

    def _iterate_batches(self) -> Iterator[pa.RecordBatch]:
        return map(self._reader.get_batch, range(self._reader.num_record_batches))


def to_images(rows: pa.RecordBatch | pa.Table, sources: tuple[str, str]) -> Iterator[engine.Image]:
    """Yield frozen rows as the engine takes them. `sources` names that of the labels, and that of the predictions."""
    for asset_id, labelled, metadata, text in zip(*rows.to_pydict().values(), strict=True):
        facts, annotations = jsontext.loads(metadata)["asset"], jsontext.loads(text)
        labels, predictions = (
            [each for each in annotations if each["source"] == source] if source in labelled else None
            for source in sources
        )
        yield engine.Image(asset_id, labels, predictions, facts.get("width"), facts.get("height"))


@contextmanager
def capture(subject: AssetSet | Version, ground_truth: str, predictions: str) -> Iterator[Capture]:
    """Copy a set's members, or a version's. Predictions that a version does not hold are today's."""
    with tempfile.TemporaryFile() as file:
        if isinstance(subject, Version):
            rows = _read_version(subject, ground_truth, predictions)
        else:
            rows = _read_set(subject, ground_truth, predictions)
        with repeatable_read(), closing(rows), pa.ipc.new_file(file, ASSETS_SCHEMA) as writer:
            for batch, _ in in_batches_of_bytes(rows, _BYTES_PER_BATCH):
                writer.write_batch(pa.record_batch(list(zip(*batch, strict=True)), ASSETS_SCHEMA))
        yield Capture(file, ground_truth, predictions)


def _read_set(asset_set: AssetSet, ground_truth: str, predictions: str) -> Generator[Row, None, None]:
    condition = compile_query(asset_set.project, members_query(asset_set))
    members = sql("SELECT id FROM assets_asset AS asset WHERE {}", condition)
    for ids in id_arrays(fetch_matching_ids(members)):
        yield from stream_rows(_SELECT_MEMBERS, [ids, ground_truth, predictions], ["int8", "text[]", "bytea", "bytea"])


def _read_version(version: Version, ground_truth: str, predictions: str) -> Generator[Row, None, None]:
    sources = (ground_truth, predictions)
    for group in read_row_groups(version.snapshot, ASSETS_SCHEMA.names):
        todays: dict[int, bytes] = {}
        if predictions not in version.label_sources:
            ids = id_array(group["asset_id"].to_pylist())
            todays.update(stream_rows(_SELECT_PREDICTIONS, [ids, predictions], ["int8", "bytea"]))
        for asset_id, labelled, metadata, text in zip(*group.to_pydict().values(), strict=True):
            annotations = [each for each in jsontext.loads(text) if each["source"] in sources]
            if asset_id in todays:
                labelled.append(predictions)
                annotations += jsontext.loads(todays[asset_id])
            yield asset_id, [name for name in sources if name in labelled], metadata, jsontext.dumps(annotations)


def find_replaced_assets(version: Version) -> np.ndarray:
    """Return the ids of the version's assets whose files have other content today."""
    ids = []
    for group in read_row_groups(version.snapshot, ["asset_id", "sha256"]):
        ids += fetch_all(_SELECT_REPLACED, [id_array(group["asset_id"].to_pylist()), group["sha256"].to_pylist()])
    return np.array(ids, np.int64).ravel()
