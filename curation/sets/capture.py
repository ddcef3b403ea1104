"""Reads a set's members from the database, all at one instant, and writes them as a snapshot file."""

import itertools
from array import array
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import IO, Any

import pyarrow as pa
from django.db import transaction

from curation.assets.label_sources import get_prediction_sources
from curation.assets.revisions import current_revision
from curation.core.batching import in_batches_of_bytes
from curation.core.sql import execute, stream_rows
from curation.jobs.lease import MAX_PROBLEMS_IN_ERROR
from curation.query.sql.compiler import compile_query
from curation.query.sql.statements import Sql, sql
from curation.sets.lookup import members_query
from curation.sets.models import AssetSet
from curation.sets.snapshots import SORT_KEY_SQL, build_record_batch, write_snapshot
from scenebox import jsontext
from scenebox.errors import IntegrityError, name_some

_BYTES_PER_BATCH = 2**17
"""This is less than a socket's buffer, so PostgreSQL goes on sending while a batch is processed."""
_COLUMNS = {
    "asset_id": ("asset.id", "int8"),
    "place": (SORT_KEY_SQL, "int8"),
    "source": ("source_id", "int8"),
    **{name: (name, "text") for name in ("uri", "version_id")},
    **{name: (f"facts ->> '{name}'", "text") for name in ("sha256", "format", "type")},
    **{name: (f"(facts -> '{name}')::bigint", "int8") for name in ("bytes", "height", "width")},
    "missing": ("facts @> '{\"missing\": true}'", "bool"),
    "labelled": ("coalesce(sources, '{}')", "text[]"),
    "metadata": ("metadata::text", "bytea"),
    "annotations": ("coalesce(lists, '[]')", "bytea"),
}
"""These are the columns that a commit reads, each with its SQL expression and its PostgreSQL type."""


class UnprobedMembers(Exception):
    """Some members have no digest yet."""


@dataclass
class Capture:
    """What a commit learns about a set while it writes the snapshot."""

    revision: int
    query: str
    digest: str = ""
    media_bytes: int = 0
    asset_ids: array = field(default_factory=lambda: array("q"))
    labels: Counter[str] = field(default_factory=Counter)
    prediction_sources: frozenset[str] = frozenset()
    project_classes: set[str] = field(default_factory=set)
    """If there are `prediction_sources`, these are the labels that the other sources have."""
    image_sizes: set[tuple[int, int] | None] = field(default_factory=set)
    """Collecting stops at two sizes, since it only matters whether all agree. None stands for other media."""


def capture_set(asset_set: AssetSet, label_sources: list[str], file: IO[bytes], check: Callable[[], None]) -> Capture:
    """Write the set's snapshot into `file`. `check` is called often, so that a cancelled job stops soon."""
    with _repeatable_read():
        asset_set.refresh_from_db()
        capture = Capture(current_revision(asset_set.project), asset_set.query)
        capture.prediction_sources = get_prediction_sources(asset_set.project) & set(label_sources)
        roots = dict(asset_set.project.sources.values_list("pk", "uri"))
        with closing(
            _stream_members(compile_query(asset_set.project, members_query(asset_set)), label_sources)
        ) as rows:

            def batches() -> Iterator[pa.RecordBatch]:
                for columns in _check_missing_originals(asset_set, rows):
                    check()
                    columns["source"] = [roots[source_id] for source_id in columns["source"]]
                    _add_to_capture(capture, columns)
                    yield build_record_batch(columns)

            capture.digest = write_snapshot(file, batches(), check)
    return capture


def _check_missing_originals(
    asset_set: AssetSet, rows: Iterator[tuple[Any, ...]]
) -> Iterator[dict[str, Sequence[Any]]]:
    """Yield the rows as batches of columns, and raise at the end if any member's original is missing."""
    missing: list[str] = []
    missing_count = 0
    for batch, _ in in_batches_of_bytes(rows, _BYTES_PER_BATCH):
        columns: dict[str, Sequence[Any]] = dict(zip(_COLUMNS, zip(*batch, strict=True), strict=True))
        missing_in_batch = list(itertools.compress(columns["uri"], columns["missing"]))
        missing = (missing + missing_in_batch)[:MAX_PROBLEMS_IN_ERROR]
        missing_count += len(missing_in_batch)
        if not missing:
            yield columns
    if missing:
        raise IntegrityError(
            f"{asset_set} cannot be committed: {missing_count:,} of its originals have vanished or are broken: "
            f"{name_some(missing, missing_count)}. Restore them and index again, or take the assets with "
            "asset.missing = true out of the set.",
            {"problems": [{"path": uri, "reason": "The original is missing."} for uri in missing]},
        )


@contextmanager
def _repeatable_read() -> Iterator[None]:
    with transaction.atomic(durable=True):
        execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SET LOCAL jit = off")
        yield


def _add_to_capture(capture: Capture, columns: dict[str, Sequence[Any]]) -> None:
    """Add a batch to the totals, and join the annotations of each asset's label sources into one list."""
    if None in columns["sha256"]:
        raise UnprobedMembers
    joined = []
    for lists in columns["annotations"]:
        annotations = [annotation for source_annotations in jsontext.loads(lists) for annotation in source_annotations]
        capture.labels.update([annotation["label"] for annotation in annotations])
        if capture.prediction_sources:
            hidden = capture.prediction_sources
            capture.project_classes.update(each["label"] for each in annotations if each["source"] not in hidden)
        joined.append(jsontext.dumps(annotations))
    columns["annotations"] = joined
    capture.asset_ids.extend(columns["asset_id"])
    capture.media_bytes += sum(columns["bytes"])
    if len(capture.image_sizes) < 2:
        sizes = set(zip(columns["type"], columns["height"], columns["width"], strict=True))
        capture.image_sizes |= {(height, width) if type_name == "image" else None for type_name, height, width in sizes}


def _stream_members(condition: Sql, label_sources: list[str]) -> Generator[tuple[Any, ...], None, None]:
    """Yield the members in the order of their ids, which is their order on disk.

    `OFFSET 0` makes PostgreSQL sort the ids alone, before it fetches the large documents.
    """
    statement = sql(
        """
        SELECT {}
        FROM (SELECT id FROM assets_asset AS asset WHERE {} ORDER BY id OFFSET 0) AS member,
            LATERAL (SELECT *, metadata -> 'asset' AS facts FROM assets_asset WHERE id = member.id OFFSET 0) AS asset,
            LATERAL (
                SELECT array_agg(source) AS sources, json_agg(annotations)::text AS lists FROM (
                    SELECT * FROM assets_labels WHERE asset_id = member.id AND source = ANY({}::text[]) ORDER BY source
                ) AS in_order
            ) AS chosen
        ORDER BY member.id
        """,
        Sql(", ".join(expression for expression, _ in _COLUMNS.values())),
        condition,
        label_sources,
    )
    return stream_rows(statement.text, statement.params, [read_as for _, read_as in _COLUMNS.values()])
