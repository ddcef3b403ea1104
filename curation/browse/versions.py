"""What the grid and the viewer need to show a version as it was frozen."""

import functools
from collections.abc import Callable
from typing import IO, Any

from django.http.response import HttpResponseBase

from curation.accounts.models import Project
from curation.assets.models import Asset
from curation.assets.previews import FrozenAsset
from curation.assets.services import describe_assets, find_asset, is_valid_id
from curation.core.pages import ProjectRequest, View
from curation.query.columnar.versions import CachedSnapshot, VersionNotReady
from curation.query.services import get_hidden_sources
from curation.query.versions import get_label_sources, read_version
from scenebox.errors import NotFound

OriginalOpener = Callable[[Project, str, int], IO[bytes]]
_open_original: OriginalOpener


def register_original_opener(open_original: OriginalOpener) -> None:
    """Say how to open the original in a version's row. Streaming does so, as a shard may hold the last copy."""
    global _open_original
    _open_original = open_original


def _find_frozen_asset(project: Project, version: str, asset_id: str) -> FrozenAsset:
    if not is_valid_id(asset_id):
        raise NotFound(f"The version has no asset {asset_id[:40]!r}.")
    pk = int(asset_id)

    def read(snapshot: CachedSnapshot) -> FrozenAsset:
        [described] = snapshot.describe_assets([pk])
        open_file = functools.partial(_open_original, project, version, snapshot.get_row_number(pk))
        return FrozenAsset(pk, project.pk, version, described["metadata"], described["annotations"], open_file)

    return read_version(project, version, read)


def find_shown_asset(project: Project, asset_id: str, version: str, or_trashed: bool = False) -> Asset | FrozenAsset:
    """Return the asset as it is in a version or, without one, as it is now."""
    return _find_frozen_asset(project, version, asset_id) if version else find_asset(project, asset_id, or_trashed)


def find_unchanged_asset(frozen: FrozenAsset) -> Asset | None:
    """Return today's asset if it has the same file, so that its links and playable copy serve for the version."""
    asset = Asset.objects.select_related("source").filter(pk=frozen.pk, project_id=frozen.project_id).first()
    is_same = asset and asset.properties.get("sha256") == frozen.properties["sha256"]
    return asset if asset and is_same and not asset.properties.get("missing") else None


def describe_asset(asset: Asset | FrozenAsset) -> dict[str, Any]:
    """Return the `id`, `metadata` and `annotations` of either kind of asset. The caller may change the top level."""
    if isinstance(asset, FrozenAsset):
        return {"id": str(asset.pk), "metadata": dict(asset.metadata), "annotations": asset.annotations}
    return describe_assets([asset.pk])[0]


def get_shown_sources(project: Project, query: str, version: str = "") -> list[str]:
    """Return the label sources that a view of this query shows."""
    hidden = get_hidden_sources(project, query, version)
    return [name for name in get_label_sources(project, version) if name not in hidden]


def waits_for_versions(view: View) -> View:
    """Decorate a page so that, while a version is being prepared, it shows the progress and reloads itself."""

    @functools.wraps(view)
    def waiting(request: ProjectRequest, **arguments: Any) -> HttpResponseBase:
        try:
            return view(request, **arguments)
        except VersionNotReady as error:
            if request.is_htmx:
                raise
            return request.render("browse/preparing.html", percent=int(100 * error.details["progress"]))

    return waiting
