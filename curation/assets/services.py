"""Looks up, describes and edits assets by id."""

from collections import defaultdict
from collections.abc import Generator, Iterable, Sequence
from typing import Any

from curation.accounts.models import Project
from curation.assets.changes import AssetChange, clean_metadata
from curation.assets.fields import OWN_KEY, RENAMED_OWN_KEY
from curation.assets.models import Asset
from curation.assets.writes import write_assets
from curation.core.sql import fetch_all, id_array, stream_rows
from scenebox import jsontext
from scenebox.errors import InvalidInput, NotFound, name_some


def is_valid_id(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 19


def check_asset_ids(project: Project, ids: Iterable[Any]) -> list[int]:
    """Return the ids as numbers. Raise `NotFound` unless each one is an asset of this project."""
    texts = list(map(str, ids))
    unknown = [text for text in texts if not is_valid_id(text)]
    if not unknown:
        rows = fetch_all(
            """
            SELECT wanted FROM unnest(%s::bigint[]) AS wanted
            WHERE NOT EXISTS (SELECT FROM assets_asset WHERE id = wanted AND project_id = %s)
            """,
            ["{" + ",".join(texts) + "}", project.pk],
        )
        unknown = [str(asset_id) for (asset_id,) in rows]
    if unknown:
        raise _build_not_found_error(unknown)
    return list(map(int, texts))


def find_asset(project: Project, asset_id: str) -> Asset:
    if is_valid_id(asset_id) and (asset := project.assets.select_related("source").filter(pk=asset_id).first()):
        return asset
    raise _build_not_found_error([asset_id])


def _build_not_found_error(ids: list[str]) -> NotFound:
    return NotFound(f"The project has no asset {name_some([repr(text[:40]) for text in ids])}.")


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
    """Yield each asset's id, its metadata as JSON, and its annotations by label source as JSON, in the ids' order."""
    statement = """
        SELECT id, metadata::text, (
            SELECT coalesce(json_object_agg(source, annotations ORDER BY source)::text, '{}')
            FROM assets_labels WHERE asset_id = id
        )
        FROM unnest(%s::bigint[]) WITH ORDINALITY AS wanted (id, number),
            LATERAL (SELECT metadata FROM assets_asset WHERE id = wanted.id OFFSET 0) AS asset
        ORDER BY number
    """
    return stream_rows(statement, [id_array(ids)], ["int8", "bytea", "bytea"])


def update_metadata(asset: Asset, values: Any, remove: Sequence[str] = ()) -> list[str]:
    """Merge top-level keys, as `dict.update` does. Return a sentence for each value that could not be stored as is."""
    if OWN_KEY in remove:
        raise InvalidInput(f"{OWN_KEY!r} holds SceneBox's own fields. Yours is kept as {RENAMED_OWN_KEY!r}.")
    notes: list[str] = []
    change = AssetChange(asset.uri, metadata=clean_metadata(values, notes, asset.uri), remove=list(remove))
    write_assets(asset.project, [change])
    return list(dict.fromkeys(notes))
