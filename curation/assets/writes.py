"""The write path, through which every change to assets and their labels goes.

A write locks the assets' rows, applies the changes to copies in memory, and saves only what differs. Last, it takes
the project's next revision and updates the field catalogue.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from django.db import IntegrityError, OperationalError, transaction
from django.dispatch import Signal
from psycopg.errors import DeadlockDetected, UniqueViolation

from curation import storage
from curation.accounts.models import Project
from curation.assets.catalogue import CatalogueChange
from curation.assets.changes import AssetChange
from curation.assets.fields import OWN_KEY, STABLE_FIELDS
from curation.assets.filenames import name_key
from curation.assets.revisions import record_revision
from curation.core.sql import copy_rows, execute, fetch_all, id_array, jsonb_text
from curation.formats.media import get_media_type
from scenebox import jsontext
from scenebox.errors import InvalidInput, NotFound
from scenebox.geometry import Annotation

MAX_METADATA_CHARACTERS = 2**20
_MAX_ATTEMPTS = 8

media_replaced = Signal()
"""This is sent inside the write, with the `project` and the `ids` of assets whose files now have other content."""


@dataclass
class WriteResult:
    """Counts what a write changed."""

    ids: list[int]
    """The asset id of each change, in the order of the changes."""
    added: int = 0
    updated: int = 0
    updated_first_time: int = 0
    """How many of the updated assets this job had not written before."""
    annotations: int = 0


@dataclass
class _LabelsRow:
    """A row of `Labels` in memory. A change replaces the object and never modifies it."""

    annotations: list[Annotation]
    imported_digest: str = ""
    imported_from: int | None = None


@dataclass
class _AssetRow:
    """A row of `Asset` in memory, with the labels of the label sources that the write touches."""

    id: int
    source_id: int
    uri: str
    metadata: dict[str, Any]
    fingerprint: str = ""
    version_id: str = ""
    written_by_job: int | None = None
    labels: dict[str, _LabelsRow] = field(default_factory=dict)

    @property
    def digest(self) -> str | None:
        return self.metadata[OWN_KEY].get("sha256")

    def copy(self) -> "_AssetRow":
        return replace(self, metadata=dict(self.metadata), labels=dict(self.labels))


def write_assets(project: Project, changes: Sequence[AssetChange], job_id: int | None = None) -> WriteResult:
    """Apply all the changes or none. Changes that alter nothing write nothing and take no revision."""
    attempts_left = _MAX_ATTEMPTS
    while True:
        try:
            with transaction.atomic():
                return _write(project, changes, job_id)
        except (IntegrityError, OperationalError) as error:
            # Another writer added one of our new URIs first. On the next attempt it is an existing asset.
            attempts_left -= 1
            if not attempts_left or not isinstance(error.__cause__, UniqueViolation | DeadlockDetected):
                raise


def _write(project: Project, changes: Sequence[AssetChange], job_id: int | None) -> WriteResult:
    before = _lock_rows(project, changes)
    after = {uri: row.copy() for uri, row in before.items()}
    after |= _build_new_rows(project, {change.uri: change for change in changes if change.uri not in before})
    for change in changes:
        _apply_change(change, after[change.uri])

    result = WriteResult([after[change.uri].id for change in changes])
    catalogue = CatalogueChange()
    added, rewritten, changed_ids, labels_to_insert = [], [], [], []
    labels_to_delete: list[tuple[int, str]] = []
    for uri, row in after.items():
        old = before.get(uri)
        changed = _count_differences(old, row, catalogue, result)
        for source, labels in row.labels.items():
            if old is None or old.labels.get(source) is not labels:
                labels_to_insert.append((row.id, source, labels))
        if changed:
            changed_ids.append(row.id)
            row.written_by_job = job_id
        if old is None:
            added.append(row)
            continue
        for source, labels in old.labels.items():
            if row.labels.get(source) is not labels:
                labels_to_delete.append((row.id, source))
        if changed and old.written_by_job != job_id:
            result.updated_first_time += 1
        if changed or (old.fingerprint, old.version_id) != (row.fingerprint, row.version_id):
            rewritten.append(row)
    result.added = len(added)
    result.updated = len(changed_ids) - len(added)

    _insert_assets(project, added)
    _update_assets(rewritten)
    _delete_labels(labels_to_delete)
    _insert_labels(labels_to_insert)
    if replaced_ids := [row.id for row in rewritten if before[row.uri].digest not in (None, row.digest)]:
        media_replaced.send(None, project=project, ids=replaced_ids)
    if changed_ids:
        record_revision(project, changed_ids, catalogue=catalogue)
    return result


def _lock_rows(project: Project, changes: Sequence[AssetChange]) -> dict[str, _AssetRow]:
    """Lock the assets that exist already, in the order of their ids, and return them by URI."""
    stored = fetch_all(
        """
        SELECT id, source_id, uri, metadata::text, fingerprint, version_id, written_by_job FROM assets_asset
        WHERE project_id = %s AND uri = ANY(%s::text[]) ORDER BY id FOR NO KEY UPDATE
        """,
        [project.pk, [change.uri for change in changes]],
    )
    rows = {
        asset_id: _AssetRow(asset_id, source_id, uri, jsontext.loads(metadata), fingerprint, version_id, job_id)
        for asset_id, source_id, uri, metadata, fingerprint, version_id, job_id in stored
    }
    label_sources = {name for change in changes for name in (*change.labels, *change.withdraw, *change.drop)}
    if rows and label_sources:
        for asset_id, source, annotations, imported_digest, imported_from in fetch_all(
            """
            SELECT asset_id, source, annotations::text, imported_digest, imported_from FROM assets_labels
            WHERE asset_id = ANY(%s::bigint[]) AND source = ANY(%s::text[])
            """,
            [id_array(rows), list(label_sources)],
        ):
            rows[asset_id].labels[source] = _LabelsRow(jsontext.loads(annotations), imported_digest, imported_from)
    return {row.uri: row for row in rows.values()}


def _build_new_rows(project: Project, changes: dict[str, AssetChange]) -> dict[str, _AssetRow]:
    """Return a row for each new URI, with a fresh id and the properties that follow from the address."""
    if not changes:
        return {}
    roots = dict(project.sources.values_list("pk", "uri"))
    ids = fetch_all("SELECT nextval('assets_asset_id_seq') FROM generate_series(1, %s)", [len(changes)])
    rows = {}
    for (asset_id,), (uri, change) in zip(ids, changes.items(), strict=True):
        if change.source_id is None or change.source_id not in roots:
            raise NotFound(f"{uri} is not an asset of this project.")
        properties = {
            "id": str(asset_id),
            "type": get_media_type(uri),
            "uri": uri,
            "path": storage.relative_to(roots[change.source_id], uri),
            "name": uri.rpartition("/")[2],
            "folder": uri.split("/")[-2],
            "tags": [],
        }
        rows[uri] = _AssetRow(asset_id, change.source_id, uri, {OWN_KEY: properties})
    return rows


def _apply_change(change: AssetChange, row: _AssetRow) -> None:
    row.metadata = change.defaults | row.metadata | change.metadata
    for key in change.remove:
        row.metadata.pop(key, None)
    if change.properties and change.expected_digest in ("", row.digest):
        properties = row.metadata[OWN_KEY]
        if change.properties.get("sha256", row.digest) != row.digest:
            # The file has other content now, so whatever described the old content is dropped.
            properties = {name: value for name, value in properties.items() if name in STABLE_FIELDS}
        properties = properties | change.properties
        row.metadata[OWN_KEY] = {name: value for name, value in properties.items() if value is not None}
    if change.fingerprint is not None:
        row.fingerprint, row.version_id = change.fingerprint, change.version_id
    for source, annotations in change.labels.items():
        old = row.labels.get(source)
        new = _resolve_labels(change, old, _assign_ids(row.id, annotations))
        if old is None or _labels_signature(new) != _labels_signature(old):
            row.labels[source] = new
    for source in change.withdraw:
        old = row.labels.get(source)
        if old and old.imported_digest == _labels_digest(old.annotations):
            del row.labels[source]
    for source in change.drop:
        row.labels.pop(source, None)


def _resolve_labels(change: AssetChange, old: _LabelsRow | None, annotations: list[Annotation]) -> _LabelsRow:
    """Return what a label source should hold once the change has offered it these annotations."""
    if not change.imported:
        return replace(old, annotations=annotations) if old else _LabelsRow(annotations)
    if old and change.imported_from is None and (old.imported_from is not None or not old.imported_digest):
        return old  # A folder's name replaces neither a file's labels nor a user's.
    digest = _labels_digest(annotations)
    if old and digest == old.imported_digest:
        annotations = old.annotations  # The file says what it said before, so edits made since then are kept.
    return _LabelsRow(annotations, digest, change.imported_from)


def _assign_ids(asset_id: int, annotations: list[Annotation]) -> list[Annotation]:
    """Give each annotation an id that follows from its content, so that importing it again changes nothing."""
    occurrences: dict[bytes, int] = {}
    identified = []
    for annotation in annotations:
        content = jsontext.dumps(annotation, sort_keys=True)
        occurrences[content] = occurrences.get(content, 0) + 1
        identified.append({"id": _short_digest(b"%d %d %b" % (asset_id, occurrences[content], content)), **annotation})
    return identified


def _annotation_ids(annotations: list[Annotation]) -> list[str]:
    return [annotation["id"] for annotation in annotations]


def _labels_digest(annotations: list[Annotation]) -> str:
    return _short_digest("".join(_annotation_ids(annotations)).encode())


def _labels_signature(labels: _LabelsRow) -> tuple[Any, ...]:
    return _annotation_ids(labels.annotations), labels.imported_digest, labels.imported_from


def _short_digest(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=10).hexdigest()


def _count_differences(old: _AssetRow | None, new: _AssetRow, catalogue: CatalogueChange, result: WriteResult) -> bool:
    """Count the differences in `catalogue` and `result`, and return whether a reader could see any."""
    # The metadata is compared as text, because Python takes True for 1.
    changed = old is None or (
        jsontext.dumps(old.metadata, sort_keys=True) != jsontext.dumps(new.metadata, sort_keys=True)
    )
    if changed:
        catalogue.count_metadata(new.metadata, 1)
        if old:
            catalogue.count_metadata(old.metadata, -1)
    for source, labels in new.labels.items():
        replaced = old.labels.get(source) if old else None
        if replaced is None or _annotation_ids(replaced.annotations) != _annotation_ids(labels.annotations):
            changed = True
            result.annotations += len(labels.annotations)
            catalogue.count_labels(source, labels.annotations, 1)
            if replaced:
                catalogue.count_labels(source, replaced.annotations, -1)
    if old:
        for source, labels in old.labels.items():
            if source not in new.labels:
                changed = True
                catalogue.count_labels(source, labels.annotations, -1)
    return changed


def _insert_assets(project: Project, rows: list[_AssetRow]) -> None:
    if not rows:
        return
    # All writers insert in one order, so that two who add the same URIs wait for each other and do not deadlock.
    ordered = sorted(rows, key=lambda row: row.uri)
    copy_rows(
        "assets_asset (id, metadata, fingerprint, version_id, written_by_job, project_id, source_id, uri, name_key)",
        ((*_updatable_values(row), project.pk, row.source_id, row.uri, name_key(row.uri)) for row in ordered),
    )


def _update_assets(rows: list[_AssetRow]) -> None:
    if not rows:
        return
    columns = zip(*map(_updatable_values, rows), strict=True)
    execute(
        """
        UPDATE assets_asset AS asset SET metadata = new.metadata::jsonb, fingerprint = new.fingerprint,
            version_id = new.version_id, written_by_job = new.job
        FROM unnest(%s::bigint[], %s::text[], %s::text[], %s::text[], %s::bigint[])
            AS new (id, metadata, fingerprint, version_id, job)
        WHERE asset.id = new.id
        """,
        [list(column) for column in columns],
    )


def _updatable_values(row: _AssetRow) -> tuple[Any, ...]:
    """Return the id and the columns that an update can change. Metadata that is too long raises `InvalidInput`."""
    metadata = jsonb_text(row.metadata)
    if len(metadata) > MAX_METADATA_CHARACTERS:
        raise InvalidInput(f"The metadata of {row.uri} would be over {MAX_METADATA_CHARACTERS:,} characters.")
    return row.id, metadata, row.fingerprint, row.version_id, row.written_by_job


def _delete_labels(keys: list[tuple[int, str]]) -> None:
    if not keys:
        return
    execute(
        "DELETE FROM assets_labels WHERE (asset_id, source) IN (SELECT * FROM unnest(%s::bigint[], %s::text[]))",
        [id_array(asset_id for asset_id, _ in keys), [source for _, source in keys]],
    )


def _insert_labels(rows: list[tuple[int, str, _LabelsRow]]) -> None:
    if not rows:
        return
    copy_rows(
        "assets_labels (asset_id, source, annotations, imported_digest, imported_from)",
        (
            (asset_id, source, jsonb_text(labels.annotations), labels.imported_digest, labels.imported_from)
            for asset_id, source, labels in rows
        ),
    )
