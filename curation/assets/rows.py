"""An asset's rows in memory, and the statements with which the write path locks, reads and saves them."""

import uuid
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from curation.accounts.models import Project
from curation.assets.differences import Document, annotations_to_document
from curation.assets.fields import OWN_KEY
from curation.assets.filenames import name_key
from curation.core.sql import copy_rows, execute, fetch_all, id_array, jsonb_text
from scenebox import jsontext
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation

MAX_METADATA_CHARACTERS = 2**20


@dataclass
class LabelsRow:
    """A row of `Labels` in memory. A change replaces the object and never modifies it."""

    annotations: list[Annotation]
    imported_digest: str = ""
    imported_from: int | None = None


@dataclass
class MergeBase:
    """What the source's files last said of one asset. A change replaces the dicts and never modifies them."""

    metadata: dict[str, list[list[Any]]] = field(default_factory=dict)
    """Each top-level key has a pair of file id and value for each file that gives it. The last pair counts."""
    labels: dict[str, list[Annotation]] = field(default_factory=dict)
    """A label source is left out while its stored annotations are exactly those of the file."""
    defaults: dict[str, list[Any]] = field(default_factory=dict)
    """Each key has one pair of file id and value, which counts if `metadata` has none."""

    def __bool__(self) -> bool:
        return bool(self.metadata or self.labels or self.defaults)


@dataclass
class AssetRow:
    """A row of `Asset` in memory, with the labels of the label sources that the write touches."""

    id: int
    source_id: int
    uri: str
    metadata: dict[str, Any]
    fingerprint: str = ""
    version_id: str = ""
    written_by_job: int | None = None
    created_by_change: uuid.UUID | None = None
    is_trashed: bool = False
    labels: dict[str, LabelsRow] = field(default_factory=dict)
    base: MergeBase = field(default_factory=MergeBase)

    @property
    def digest(self) -> str | None:
        return self.metadata[OWN_KEY].get("sha256")

    def copy(self) -> "AssetRow":
        return replace(self, metadata=dict(self.metadata), labels=dict(self.labels), base=replace(self.base))

    def to_document(self, label_sources: Collection[str]) -> Document:
        """Return what people can change about the asset, with the labels of these label sources."""
        return {
            "metadata": {key: value for key, value in self.metadata.items() if key != OWN_KEY},
            "tags": dict.fromkeys(self.metadata[OWN_KEY]["tags"], True),
            "labels": {
                source: annotations_to_document(labels.annotations)
                for source, labels in self.labels.items()
                if source in label_sources
            },
            "trashed": self.is_trashed,
        }


def lock_rows(project: Project, uris: Sequence[str]) -> dict[int, AssetRow]:
    """Lock the assets that have these URIs, in the order of their ids, and return them by id."""
    stored = fetch_all(
        """
        SELECT id, source_id, uri, metadata::text, fingerprint, version_id, written_by_job, created_by_change,
            deleted_at IS NOT NULL
        FROM assets_asset WHERE project_id = %s AND uri = ANY(%s::text[]) ORDER BY id FOR NO KEY UPDATE
        """,
        [project.pk, uris],
    )
    return {
        asset_id: AssetRow(asset_id, source_id, uri, jsontext.loads(metadata), *rest)
        for asset_id, source_id, uri, metadata, *rest in stored
    }


def load_labels(rows: dict[int, AssetRow], sources: Collection[str] | None) -> None:
    """Read the rows' labels of these label sources, or of all if `sources` is None."""
    for asset_id, source, annotations, imported_digest, imported_from in fetch_all(
        """
        SELECT asset_id, source, annotations::text, imported_digest, imported_from FROM assets_labels
        WHERE asset_id = ANY(%s::bigint[]) AND (%s OR source = ANY(%s::text[]))
        """,
        [id_array(rows), sources is None, list(sources or ())],
    ):
        rows[asset_id].labels[source] = LabelsRow(jsontext.loads(annotations), imported_digest, imported_from)


def load_bases(rows: dict[int, AssetRow]) -> None:
    statement = "SELECT asset_id, content FROM assets_importedvalues WHERE asset_id = ANY(%s::bigint[])"
    for asset_id, content in fetch_all(statement, [id_array(rows)]):
        rows[asset_id].base = MergeBase(**jsontext.loads(content))


def insert_assets(project: Project, rows: list[AssetRow], change_key: uuid.UUID) -> None:
    if not rows:
        return
    # All writers insert in one order, so that two who add the same URIs wait for each other and do not deadlock.
    ordered = sorted(rows, key=lambda row: row.uri)
    key = str(change_key)
    copy_rows(
        "assets_asset (id, metadata, fingerprint, version_id, written_by_job, project_id, source_id, uri, name_key, "
        "created_by_change)",
        ((*_updatable_values(row), project.pk, row.source_id, row.uri, name_key(row.uri), key) for row in ordered),
    )


def update_assets(rows: list[AssetRow]) -> None:
    if not rows:
        return
    columns = zip(*((*_updatable_values(row), row.is_trashed) for row in rows), strict=True)
    execute(
        """
        UPDATE assets_asset AS asset SET metadata = new.metadata::jsonb, fingerprint = new.fingerprint,
            version_id = new.version_id, written_by_job = new.job,
            deleted_at = CASE WHEN new.is_trashed THEN coalesce(asset.deleted_at, now()) END
        FROM unnest(%s::bigint[], %s::text[], %s::text[], %s::text[], %s::bigint[], %s::boolean[])
            AS new (id, metadata, fingerprint, version_id, job, is_trashed)
        WHERE asset.id = new.id
        """,
        [list(column) for column in columns],
    )


def update_addresses(rows: list[AssetRow]) -> None:
    """Save the URIs and sources of assets that have moved. No other asset may have one of these URIs."""
    if rows:
        columns = zip(*((row.id, row.source_id, row.uri, name_key(row.uri)) for row in rows), strict=True)
        execute(
            """
            UPDATE assets_asset AS asset SET source_id = new.source_id, uri = new.uri, name_key = new.name_key
            FROM unnest(%s::bigint[], %s::bigint[], %s::text[], %s::bigint[]) AS new (id, source_id, uri, name_key)
            WHERE asset.id = new.id
            """,
            [list(column) for column in columns],
        )


def _updatable_values(row: AssetRow) -> tuple[Any, ...]:
    """Return the id and the columns that an update can change. Metadata that is too long raises `InvalidInput`."""
    metadata = jsonb_text(row.metadata)
    if len(metadata) > MAX_METADATA_CHARACTERS:
        raise InvalidInput(f"The metadata of {row.uri} would be over {MAX_METADATA_CHARACTERS:,} characters.")
    return row.id, metadata, row.fingerprint, row.version_id, row.written_by_job


def save_labels(before: dict[str, AssetRow], after: dict[str, AssetRow]) -> None:
    """Replace the `Labels` rows that differ."""
    removed = [
        (old.id, source)
        for uri, old in before.items()
        for source, labels in old.labels.items()
        if after[uri].labels.get(source) is not labels
    ]
    added = [
        (row.id, source, labels)
        for uri, row in after.items()
        for source, labels in row.labels.items()
        if uri not in before or before[uri].labels.get(source) is not labels
    ]
    if removed:
        execute(
            "DELETE FROM assets_labels WHERE (asset_id, source) IN (SELECT * FROM unnest(%s::bigint[], %s::text[]))",
            [id_array(asset_id for asset_id, _ in removed), [source for _, source in removed]],
        )
    if added:
        copy_rows(
            "assets_labels (asset_id, source, annotations, imported_digest, imported_from)",
            (
                (asset_id, source, jsonb_text(labels.annotations), labels.imported_digest, labels.imported_from)
                for asset_id, source, labels in added
            ),
        )


def save_bases(before: dict[str, AssetRow], after: dict[str, AssetRow]) -> None:
    """Replace the `ImportedValues` rows that differ."""
    removed, added = [], []
    for uri, row in after.items():
        old = before[uri].base if uri in before else None
        if old and all(part is getattr(row.base, name) for name, part in vars(old).items()):
            continue
        if old:
            removed.append(row.id)
        if row.base:
            added.append((row.id, jsontext.dumps(vars(row.base)).decode()))
    if removed:
        execute("DELETE FROM assets_importedvalues WHERE asset_id = ANY(%s::bigint[])", [id_array(removed)])
    if added:
        copy_rows("assets_importedvalues (asset_id, content)", added)
