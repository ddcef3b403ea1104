"""Reads a set at one instant into a snapshot file."""

from array import array
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, Any

from django.db import transaction

from curation.assets.ledger import current_revision
from curation.assets.sql import execute, stream_rows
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
        rows = _rows(matching(asset_set.project, query_for(asset_set)), label_sources)
        try:
            for row in rows:
                check()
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
            rows.close()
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


def _rows(condition: Sql, label_sources: list[str]) -> Generator[tuple[Any, ...], None, None]:
    """Only ids are sorted. `OFFSET 0` keeps the planner from joining the documents in before that."""
    statement = sql(
        """
        SELECT member.id, place, source_id, uri, version_id, metadata::text, metadata ->> 'asset',
            coalesce(chosen.sources, '{{}}'), coalesce(chosen.lists, '[]')
        FROM (SELECT id, {} AS place FROM assets_asset AS asset WHERE {} ORDER BY place, id OFFSET 0) AS member,
            LATERAL (SELECT * FROM assets_asset WHERE id = member.id OFFSET 0) AS whole,
            LATERAL (
                SELECT array_agg(source ORDER BY source) AS sources,
                    json_agg(annotations ORDER BY source)::text AS lists
                FROM assets_labels WHERE asset_id = member.id AND source = ANY({}::text[])
            ) AS chosen
        ORDER BY place, member.id
        """,
        Sql(PLACE_SQL),
        condition,
        label_sources,
    )
    types = ["int8", "int8", "int8", "text", "text", "text", "bytea", "text[]", "bytea"]
    return stream_rows(statement.text, statement.params, types)
