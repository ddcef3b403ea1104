"""Tells indexing which files to pass over, because their assets are in the trash or were deleted for good."""

from collections.abc import Iterable, Sequence

from curation.accounts.models import Project
from curation.assets.models import Asset
from curation.core.sql import execute, fetch_all, id_array

_URI_HASH = "encode(substr(sha256(convert_to({}, 'UTF8')), 1, 16), 'hex')::uuid"


def find_deleted_uris(project: Project, uris: Iterable[str]) -> set[str]:
    """Return the URIs whose assets were deleted. One that `add_assets` has added again since does not count."""
    rows = fetch_all(
        f"""
        SELECT wanted FROM unnest(%s::text[]) AS wanted WHERE coalesce(
            (SELECT deleted_at IS NOT NULL FROM assets_asset WHERE project_id = %s AND uri = wanted),
            EXISTS (
                SELECT FROM indexing_purgedfile WHERE uri_hash = {_URI_HASH.format("wanted")}
                    AND source_id = ANY(ARRAY(SELECT id FROM assets_source WHERE project_id = %s))
            )
        )
        """,
        [list(uris), project.pk, project.pk],
    )
    return {uri for (uri,) in rows}


def remember_purged(asset_ids: Sequence[int]) -> None:
    """Note the addresses of assets whose rows are about to be deleted."""
    execute(
        f"""
        INSERT INTO indexing_purgedfile (source_id, uri_hash)
        SELECT source_id, {_URI_HASH.format("uri")} FROM assets_asset WHERE id = ANY(%s::bigint[])
        ON CONFLICT DO NOTHING
        """,
        [id_array(asset_ids)],
    )


def describe_trashed(asset_ids: Sequence[int]) -> list[dict[str, str]]:
    """Return a problem for each asset that `add_assets` wrote to while it was in the trash."""
    reason = "The asset is in the trash, so no query finds what was written. restore_assets(['{}']) brings it back."
    rows = Asset.including_trash.filter(pk__in=asset_ids).order_by("pk").values_list("pk", "uri") if asset_ids else []
    return [{"path": uri, "reason": reason.format(asset_id)} for asset_id, uri in rows]
