"""Reads a set at one instant into a snapshot file."""

from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, Any

from django.db import connection, transaction

from curation.assets.ledger import current_revision
from curation.assets.sql import execute
from curation.query.sql import Sql, matching, sql
from curation.sets.lookup import query_for
from curation.sets.models import AssetSet
from curation.sets.snapshots import PLACE_SQL, SnapshotWriter
from scenebox import jsontext
from scenebox.errors import IntegrityError, name_some

_MOST_NAMED = 1_000


class UnprobedMembers(Exception):
    """Some members have no digest yet."""


@dataclass
class Capture:
    revision: int
    query: str
    digest: str = ""
    media_bytes: int = 0
    asset_ids: array = field(default_factory=lambda: array("q"))
    labels: set[str] = field(default_factory=set)
    image_sizes: set[tuple[int, int] | None] = field(default_factory=set)
    """Two at most: all that matters is whether there is only one. None stands for videos and point clouds."""


def capture_set(asset_set: AssetSet, label_sources: list[str], file: IO[bytes], check: Callable[[], None]) -> Capture:
    with _one_instant():
        asset_set.refresh_from_db()
        capture = Capture(current_revision(asset_set.project), asset_set.query)
        roots = dict(asset_set.project.sources.values_list("pk", "uri"))
        writer = SnapshotWriter(file)
        missing: list[str] = []
        missing_count = 0
        try:
            for row in _rows(matching(asset_set.project, query_for(asset_set)), label_sources, check):
                asset_id, place, source_id, uri, version_id, metadata, facts_text, labelled, lists = row
                facts = jsontext.loads(facts_text)
                if facts.get("missing"):
                    missing_count += 1
                    missing += [uri] if missing_count <= _MOST_NAMED else []
                    continue
                if "sha256" not in facts:
                    raise UnprobedMembers
                annotations = [annotation for of_source in jsontext.loads(lists) for annotation in of_source]
                writer.add(
                    {name: facts[name] for name in ("sha256", "bytes", "format")}
                    | {"asset_id": asset_id, "place": place, "source": roots[source_id], "uri": uri}
                    | {"version_id": version_id, "labelled": labelled, "metadata": metadata}
                    | {"annotations": jsontext.dumps(annotations).decode()}
                )
                capture.asset_ids.append(asset_id)
                capture.media_bytes += facts["bytes"]
                capture.labels.update(annotation["label"] for annotation in annotations)
                if len(capture.image_sizes) < 2:
                    capture.image_sizes.add((facts["height"], facts["width"]) if facts["type"] == "image" else None)
        finally:
            capture.digest = writer.finish()
    if missing:
        raise IntegrityError(
            f"{asset_set} cannot be committed: {missing_count:,} of its originals have vanished or are broken: "
            f"{name_some(missing, missing_count)}. Restore them and index again, or take the assets with "
            "asset.missing = true out of the set.",
            {"problems": [{"path": uri, "reason": "The original is missing."} for uri in missing]},
        )
    return capture


@contextmanager
def _one_instant() -> Iterator[None]:
    with transaction.atomic(durable=True):
        execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SET LOCAL jit = off")
        yield


def _rows(condition: Sql, label_sources: list[str], check: Callable[[], None]) -> Iterator[tuple[Any, ...]]:
    statement = sql(
        """
        SELECT asset.id, {} AS place, asset.source_id, asset.uri, asset.version_id, asset.metadata::text,
            asset.metadata ->> 'asset', coalesce(chosen.sources, '{{}}'), coalesce(chosen.lists, '[]')
        FROM assets_asset AS asset, LATERAL (
            SELECT array_agg(source ORDER BY source) AS sources, json_agg(annotations ORDER BY source)::text AS lists
            FROM assets_labels WHERE asset_id = asset.id AND source = ANY({}::text[])
        ) AS chosen
        WHERE {} ORDER BY place, asset.id
        """,
        Sql(PLACE_SQL),
        label_sources,
        condition,
    )
    with connection.chunked_cursor() as cursor:
        cursor.execute(statement.text, statement.params)
        while rows := cursor.fetchmany(500):
            check()
            yield from rows
