"""Looks up, describes and edits assets by id."""

from collections import defaultdict
from collections.abc import Generator, Iterable, Sequence
from typing import Any

import numpy as np
from django.db import transaction

from curation.accounts import audit
from curation.accounts.models import Project
from curation.assets.changes import AssetChange, clean_metadata
from curation.assets.fields import OWN_KEY, RENAMED_OWN_KEY
from curation.assets.models import Asset
from curation.assets.writes import write_assets
from curation.core.causes import name_change
from curation.core.sql import fetch_all, fetch_ids, id_array, stream_rows
from scenebox import jsontext
from scenebox.errors import InvalidInput, NotFound, name_some


def is_valid_id(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 19


def check_asset_ids(project: Project, ids: Iterable[Any], or_trashed: bool = False) -> list[int]:
    """Return the ids as numbers. Raise `NotFound` unless each one is an asset of this project, outside the trash."""
    texts = list(map(str, ids))
    if malformed := [text for text in texts if not is_valid_id(text)]:
        raise _build_not_found_error(malformed)
    refused = fetch_all(
        """
        SELECT wanted::text, id IS NOT NULL
        FROM unnest(%s::bigint[]) AS wanted LEFT JOIN assets_asset ON id = wanted AND project_id = %s
        WHERE id IS NULL OR (deleted_at IS NOT NULL AND NOT %s)
        """,
        ["{" + ",".join(texts) + "}", project.pk, or_trashed],
    )
    if unknown := [text for text, is_trashed in refused if not is_trashed]:
        raise _build_not_found_error(unknown)
    if refused:
        raise _build_trashed_error([text for text, _ in refused])
    return list(map(int, texts))


def find_asset(project: Project, asset_id: str, or_trashed: bool = False) -> Asset:
    assets = Asset.including_trash.filter(project=project).select_related("source")
    asset = assets.filter(pk=asset_id).first() if is_valid_id(asset_id) else None
    if asset is None:
        raise _build_not_found_error([asset_id])
    if asset.deleted_at and not or_trashed:
        raise _build_trashed_error([asset_id])
    asset.project = project
    return asset


def _build_trashed_error(ids: list[str]) -> NotFound:
    return NotFound(f"The asset {name_some(list(map(repr, ids)))} is in the trash. Restore it first.")


def _build_not_found_error(ids: list[str]) -> NotFound:
    return NotFound(f"The project has no asset {name_some([repr(text[:40]) for text in ids])}.")


def fetch_trashed_ids(project: Project) -> np.ndarray:
    return fetch_ids("SELECT id FROM assets_asset WHERE project_id = %s AND deleted_at IS NOT NULL", [project.pk])


def describe_assets(ids: Sequence[int]) -> list[dict[str, Any]]:
    """Return a dictionary of `id`, `metadata` and `annotations` for each asset, in the order of the ids."""
    annotations: dict[int, list[Any]] = defaultdict(list)
    for asset_id, text in fetch_all(
        "SELECT asset_id, annotations::text FROM assets_labels WHERE asset_id = ANY(%s::bigint[]) ORDER BY source",
        [id_array(ids)],
    ):
        annotations[asset_id] += jsontext.loads(text)
    metadata = dict(
        fetch_all("SELECT id, metadata::text FROM assets_asset WHERE id = ANY(%s::bigint[])", [id_array(ids)])
    )
    return [{"id": str(id_), "metadata": jsontext.loads(metadata[id_]), "annotations": annotations[id_]} for id_ in ids]


def stream_documents(ids: Sequence[int]) -> Generator[tuple[Any, ...], None, None]:
    """Yield each asset's id, its metadata as JSON, and its annotations by label source as JSON, in the ids' order.

    Deleted assets are left out.
    """
    statement = """
        SELECT id, metadata::text, (
            SELECT coalesce(json_object_agg(source, annotations ORDER BY source)::text, '{}')
            FROM assets_labels WHERE asset_id = id
        )
        FROM unnest(%s::bigint[]) WITH ORDINALITY AS wanted (id, number),
            LATERAL (SELECT metadata FROM assets_asset WHERE id = wanted.id AND deleted_at IS NULL OFFSET 0) AS asset
        ORDER BY number
    """
    return stream_rows(statement, [id_array(ids)], ["int8", "bytea", "bytea"])


def update_metadata(asset: Asset, values: Any, remove: Sequence[str] = ()) -> list[str]:
    """Merge top-level keys, as `dict.update` does. Return a sentence for each value that could not be stored as is."""
    if OWN_KEY in remove:
        raise InvalidInput(f"{OWN_KEY!r} holds SceneBox's own fields. Yours is kept as {RENAMED_OWN_KEY!r}.")
    notes: list[str] = []
    change = AssetChange(asset.uri, metadata=clean_metadata(values, notes, asset.uri), remove=list(remove))
    name_change(f"Edit the metadata of {asset.properties['name']}")
    with transaction.atomic():
        if write_assets(asset.project, [change]).updated:
            names = name_some([*change.metadata, *remove])
            audit.record(asset.project, "edited the metadata of {}: {}", asset, names)
    return list(dict.fromkeys(notes))
