"""Reads from the database what a commit needs: which of a set's members have changed, and the rows of those."""

import hashlib
import itertools
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from django.db import transaction

from curation.accounts.models import Project
from curation.assets.revisions import changed_asset_ids, changed_member_ids, current_revision
from curation.core.batching import in_batches_of_bytes
from curation.core.sql import execute, id_arrays, stream_rows
from curation.jobs.lease import MAX_PROBLEMS_IN_ERROR
from curation.query.language import tree
from curation.query.language.fields import Catalogue
from curation.query.language.resolver import resolve_query
from curation.query.sql.compiler import compile_tree
from curation.query.sql.statements import Sql, fetch_matching_ids, sql
from curation.sets.logs import members_to_commit_query
from curation.sets.models import AssetSet
from curation.sets.snapshots import SORT_KEY_SQL, build_record_batch
from scenebox import jsontext

_BYTES_PER_BATCH = 2**17
"""This is less than a socket's buffer, so PostgreSQL goes on sending while a batch is processed."""
_SPARE_LOG_ENTRIES = 2_000_000
_IMAGE_SIDE = "CASE WHEN facts ->> 'type' = 'image' THEN (facts -> '{}')::bigint END"
_COLUMNS = {
    "asset_id": ("asset.id", "int8"),
    "place": (SORT_KEY_SQL, "int8"),
    "source": ("source_id", "int8"),
    **{name: (name, "text") for name in ("uri", "version_id")},
    **{name: (f"facts ->> '{name}'", "text") for name in ("sha256", "format")},
    "bytes": ("(facts -> 'bytes')::bigint", "int8"),
    **{f"image_{side}": (_IMAGE_SIDE.format(side), "int8") for side in ("height", "width")},
    "missing": ("facts @> '{\"missing\": true}'", "bool"),
    "labelled": ("coalesce(sources, '{}')", "text[]"),
    "metadata": ("metadata::text", "bytea"),
    "annotations": ("coalesce(lists, '[]')", "bytea"),
}
"""These are the columns that a commit reads, each with its SQL expression and its PostgreSQL type."""


class Membership(NamedTuple):
    """The ascending ids of a set's members at one revision."""

    ids: np.ndarray
    revision: int
    condition: str
    """This is a digest of the SQL that chose them. It changes with the query, and with what the query's names mean."""


NO_MEMBERS = Membership(np.empty(0, np.int64), revision=0, condition="")


class Changes(NamedTuple):
    """Says how to get from a set's earlier rows to its present ones."""

    members: Membership
    dropped: np.ndarray
    """The earlier rows of these assets go, because the assets have left the set or have been written."""
    fresh: np.ndarray
    """The rows of these assets must be read."""


@dataclass
class Unusable:
    """Collects what keeps rows out of a snapshot."""

    missing: list[str] = field(default_factory=list)
    """These are the first URIs of the originals that are missing."""
    missing_count: int = 0
    has_unprobed: bool = False


@contextmanager
def repeatable_read() -> Iterator[None]:
    """Run the block in a transaction that sees the database at one instant."""
    with transaction.atomic(durable=True):
        execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SET LOCAL jit = off")
        yield


def find_changes(asset_set: AssetSet, earlier: Membership) -> Changes:
    """Compare a set with its earlier state. Where that is enough, only written assets are tested again."""
    project = asset_set.project
    catalogue = Catalogue(project)
    node = resolve_query(catalogue, members_to_commit_query(asset_set))
    condition = compile_tree(catalogue, node)
    digest = hashlib.sha256(repr(condition).encode()).hexdigest()
    written = _find_written(project, earlier)
    if written is None:
        written, doubtful = earlier.ids, None
    else:
        doubtful = _find_doubtful(project, node, written, earlier.revision) if digest == earlier.condition else None
    select = sql("SELECT id FROM assets_asset AS asset WHERE {}", condition)
    if doubtful is None:
        ids = fetch_matching_ids(select)
    else:
        among = (sql("{} AND id = ANY({}::bigint[])", select, batch) for batch in id_arrays(doubtful))
        matches = [fetch_matching_ids(statement) for statement in among]
        ids = np.sort(np.concatenate([_without(earlier.ids, doubtful), *matches]))
    kept = _without(earlier.ids[np.isin(earlier.ids, ids)], written)
    return Changes(Membership(ids, current_revision(project), digest), _without(earlier.ids, kept), _without(ids, kept))


def _find_written(project: Project, earlier: Membership) -> np.ndarray | None:
    """Return the assets that have been written since, or None if the log has expired or costs more than the set."""
    if earlier is NO_MEMBERS:
        return None
    most = len(earlier.ids) + _SPARE_LOG_ENTRIES
    logged = changed_asset_ids(project.pk, earlier.revision, most)
    return np.unique(logged) if logged is not None and len(logged) < most else None


def _find_doubtful(project: Project, node: tree.Node, written: np.ndarray, revision: int) -> np.ndarray | None:
    """Return the assets that may have begun or ceased to match, or None if the log does not name them all."""
    doubtful = written
    for members in set(tree.walk(node)):
        if isinstance(members, tree.StoredMembers) and not members.digest:
            if (moved := changed_member_ids(project.pk, members.owner_id, revision)) is None:
                return None
            doubtful = np.union1d(doubtful, moved)
    # With `frame(…)`, the other assets of a frame follow one, and the log does not say which frame that one has left.
    return None if len(doubtful) and any(isinstance(each, tree.InFrame) for each in tree.walk(node)) else doubtful


def _without(ids: np.ndarray, others: np.ndarray) -> np.ndarray:
    return ids[~np.isin(ids, others)]


def read_assets(
    project: Project, ids: np.ndarray, label_sources: list[str], unusable: Unusable
) -> Generator[pa.RecordBatch, None, None]:
    """Yield the assets as snapshot rows. No other statement can run until this is closed.

    Once `unusable` has a finding, no more rows come, but the search for missing originals goes on.
    """
    roots = dict(project.sources.values_list("pk", "uri"))
    for id_array in id_arrays(ids):
        with closing(_stream_assets(id_array, label_sources)) as rows:
            for batch, _ in in_batches_of_bytes(rows, _BYTES_PER_BATCH):
                columns: dict[str, Sequence[Any]] = dict(zip(_COLUMNS, zip(*batch, strict=True), strict=True))
                missing = list(itertools.compress(columns["uri"], columns["missing"]))
                unusable.missing = (unusable.missing + missing)[:MAX_PROBLEMS_IN_ERROR]
                unusable.missing_count += len(missing)
                unusable.has_unprobed |= None in columns["sha256"]
                if not (unusable.missing or unusable.has_unprobed):
                    columns["source"] = [roots[source_id] for source_id in columns["source"]]
                    yield build_record_batch(columns | _join_annotations(columns["annotations"]))


def _join_annotations(lists_by_asset: Sequence[bytes]) -> dict[str, Sequence[Any]]:
    """Join the annotations of each asset's label sources into one list, and return the columns that follow from it."""
    joined = [list(itertools.chain.from_iterable(jsontext.loads(lists))) for lists in lists_by_asset]
    return {
        "annotations": [jsontext.dumps(annotations) for annotations in joined],
        "labels": [[each["label"] for each in annotations] for annotations in joined],
        "label_sources": [[each["source"] for each in annotations] for annotations in joined],
    }


def _stream_assets(id_array: str, label_sources: list[str]) -> Generator[tuple[Any, ...], None, None]:
    """Yield the assets in the order of their ids, which is their order on disk."""
    statement = sql(
        """
        SELECT {}
        FROM unnest({}::bigint[]) AS member (id),
            LATERAL (
                SELECT *, metadata -> 'asset' AS facts FROM assets_asset
                WHERE id = member.id AND deleted_at IS NULL OFFSET 0
            ) AS asset,
            LATERAL (
                SELECT array_agg(source) AS sources, json_agg(annotations)::text AS lists FROM (
                    SELECT * FROM assets_labels WHERE asset_id = member.id AND source = ANY({}::text[]) ORDER BY source
                ) AS in_order
            ) AS chosen
        """,
        Sql(", ".join(expression for expression, _ in _COLUMNS.values())),
        id_array,
        label_sources,
    )
    return stream_rows(statement.text, statement.params, [read_as for _, read_as in _COLUMNS.values()])
