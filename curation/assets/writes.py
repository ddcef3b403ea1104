"""The path by which assets and labels are written."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from django.db import IntegrityError, OperationalError, transaction
from django.dispatch import Signal
from psycopg.errors import DeadlockDetected, UniqueViolation

from curation import storage
from curation.accounts.models import Project
from curation.assets.catalogue import CatalogueChange
from curation.assets.changes import AssetChange
from curation.assets.fields import OWN_KEY
from curation.assets.ledger import record_revision
from curation.assets.names import name_key
from curation.assets.rows import Row, StoredLabels, apply_change, ids_of
from curation.core.sql import copy_rows, execute, fetch_all, id_array, jsonb_text
from curation.formats.media import type_of
from scenebox import jsontext
from scenebox.errors import InvalidInput, NotFound

MAX_METADATA_CHARACTERS = 2**20
_ATTEMPTS = 8
media_replaced = Signal()
"""Sent inside the write, with the `project` and the `ids` of assets whose files now have other content."""


@dataclass
class WriteResult:
    ids: list[int]
    """One per change, in their order."""
    added: int = 0
    updated: int = 0
    updated_first_time: int = 0
    """Of the updated assets, those that this job had not written before."""
    annotations: int = 0


def write_assets(project: Project, changes: Sequence[AssetChange], job_id: int | None = None) -> WriteResult:
    """Applies all the changes or none. A change that alters nothing writes nothing and takes no revision."""
    attempts_left = _ATTEMPTS
    while True:
        try:
            with transaction.atomic():
                return _write(project, changes, job_id)
        except (IntegrityError, OperationalError) as error:
            # Another writer added one of our new URIs first; on the next attempt it is an existing asset.
            attempts_left -= 1
            if not attempts_left or not isinstance(error.__cause__, UniqueViolation | DeadlockDetected):
                raise


def _write(project: Project, changes: Sequence[AssetChange], job_id: int | None) -> WriteResult:
    before = _lock_rows(project, changes)
    after = {uri: row.copy() for uri, row in before.items()}
    after |= _new_rows(project, {change.uri: change for change in changes if change.uri not in before})
    for change in changes:
        apply_change(change, after[change.uri])

    result = WriteResult([after[change.uri].id for change in changes])
    catalogue = CatalogueChange()
    added, rewritten, changed_ids, labels = [], [], [], []
    dropped: list[tuple[int, str]] = []
    for uri, row in after.items():
        old = before.get(uri)
        changed = _count_differences(old, row, catalogue, result)
        labels += [
            (row.id, name, new) for name, new in row.labels.items() if not old or old.labels.get(name) is not new
        ]
        dropped += (
            [(row.id, name) for name, was in old.labels.items() if row.labels.get(name) is not was] if old else []
        )
        if changed:
            changed_ids.append(row.id)
            result.updated_first_time += old is not None and old.written_by_job != job_id
            row.written_by_job = job_id
        if old is None:
            added.append(row)
        elif changed or (old.fingerprint, old.version_id) != (row.fingerprint, row.version_id):
            rewritten.append(row)
    result.added, result.updated = len(added), len(changed_ids) - len(added)

    _save_assets(project, added, rewritten)
    _save_labels(labels, dropped)
    if replaced := [row.id for row in rewritten if before[row.uri].digest not in (None, row.digest)]:
        media_replaced.send(None, project=project, ids=replaced)
    if changed_ids:
        record_revision(project, changed_ids, catalogue=catalogue)
    return result


def _lock_rows(project: Project, changes: Sequence[AssetChange]) -> dict[str, Row]:
    found = fetch_all(
        """
        SELECT id, source_id, uri, metadata::text, fingerprint, version_id, written_by_job FROM assets_asset
        WHERE project_id = %s AND uri = ANY(%s::text[]) ORDER BY id FOR NO KEY UPDATE
        """,
        [project.pk, [change.uri for change in changes]],
    )
    rows = {id_: Row(id_, source, uri, jsontext.loads(text), *rest) for id_, source, uri, text, *rest in found}
    label_sources = {name for change in changes for name in (*change.labels, *change.withdraw, *change.drop)}
    if rows and label_sources:
        for asset_id, source, annotations, *origin in fetch_all(
            """
            SELECT asset_id, source, annotations::text, imported_digest, imported_from FROM assets_labels
            WHERE asset_id = ANY(%s::bigint[]) AND source = ANY(%s::text[])
            """,
            [id_array(rows), list(label_sources)],
        ):
            rows[asset_id].labels[source] = StoredLabels(jsontext.loads(annotations), *origin)
    return {row.uri: row for row in rows.values()}


def _new_rows(project: Project, changes: dict[str, AssetChange]) -> dict[str, Row]:
    if not changes:
        return {}
    roots = dict(project.sources.values_list("pk", "uri"))
    ids = fetch_all("SELECT nextval('assets_asset_id_seq') FROM generate_series(1, %s)", [len(changes)])
    rows = {}
    for (asset_id,), (uri, change) in zip(ids, changes.items(), strict=True):
        if change.source_id is None or change.source_id not in roots:
            raise NotFound(f"{uri} is not an asset of this project.")
        facts = {
            "id": str(asset_id),
            "type": type_of(uri),
            "uri": uri,
            "path": storage.relative_to(roots[change.source_id], uri),
            "name": uri.rpartition("/")[2],
            "folder": uri.split("/")[-2],
            "tags": [],
        }
        rows[uri] = Row(asset_id, change.source_id, uri, {OWN_KEY: facts})
    return rows


def _count_differences(old: Row | None, new: Row, catalogue: CatalogueChange, result: WriteResult) -> bool:
    """Enters the differences in the catalogue, and says whether a reader could see any."""
    # Compared as text, because Python takes True for 1.
    changed = old is None or jsontext.dumps(old.metadata, True) != jsontext.dumps(new.metadata, True)
    if changed:
        catalogue.count_metadata(new.metadata, 1)
        if old:
            catalogue.count_metadata(old.metadata, -1)
    for source, labels in new.labels.items():
        replaced = old.labels.get(source) if old else None
        if replaced is None or ids_of(replaced.annotations) != ids_of(labels.annotations):
            changed = True
            result.annotations += len(labels.annotations)
            catalogue.count_labels(source, labels.annotations, 1)
            if replaced:
                catalogue.count_labels(source, replaced.annotations, -1)
    for source, labels in old.labels.items() if old else ():
        if source not in new.labels:
            changed = True
            catalogue.count_labels(source, labels.annotations, -1)
    return changed


def _metadata_text(row: Row) -> str:
    text = jsonb_text(row.metadata)
    if len(text) > MAX_METADATA_CHARACTERS:
        raise InvalidInput(f"The metadata of {row.uri} would be over {MAX_METADATA_CHARACTERS:,} characters.")
    return text


def _save_assets(project: Project, added: list[Row], rewritten: list[Row]) -> None:
    def columns(row: Row) -> tuple[Any, ...]:
        return row.id, _metadata_text(row), row.fingerprint, row.version_id, row.written_by_job

    if added:
        copy_rows(
            "assets_asset (id, metadata, fingerprint, version_id, written_by_job, "
            "project_id, source_id, uri, name_key)",
            # In one order for all writers, so that two who add the same URIs wait and do not deadlock.
            (
                (*columns(row), project.pk, row.source_id, row.uri, name_key(row.uri))
                for row in sorted(added, key=lambda r: r.uri)
            ),
        )
    if rewritten:
        execute(
            """
            UPDATE assets_asset AS asset SET metadata = new.metadata::jsonb, fingerprint = new.fingerprint,
                version_id = new.version_id, written_by_job = new.job
            FROM unnest(%s::bigint[], %s::text[], %s::text[], %s::text[], %s::bigint[])
                AS new (id, metadata, fingerprint, version_id, job)
            WHERE asset.id = new.id
            """,
            list(map(list, zip(*map(columns, rewritten), strict=True))),
        )


def _save_labels(labels: list[tuple[int, str, StoredLabels]], dropped: list[tuple[int, str]]) -> None:
    if dropped:
        execute(
            "DELETE FROM assets_labels WHERE (asset_id, source) IN (SELECT * FROM unnest(%s::bigint[], %s::text[]))",
            [id_array(asset_id for asset_id, _ in dropped), [source for _, source in dropped]],
        )
    if not labels:
        return
    copy_rows(
        "assets_labels (asset_id, source, annotations, imported_digest, imported_from)",
        (
            (id_, source, jsonb_text(new.annotations), new.imported_digest, new.imported_from)
            for id_, source, new in labels
        ),
    )
