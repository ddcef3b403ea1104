"""Builds the grid's first tiles with their pictures inside, for a notebook."""

import base64
from typing import Any

from curation.assets import previews
from curation.browse.tiles import Tile, page_of_tiles
from curation.browse.versions import find_shown_asset
from curation.browse.view_state import ViewState
from curation.core.pages import ProjectRequest
from curation.formats.crops import crop_around
from scenebox.errors import SceneBoxError


def build_contact_sheet(request: ProjectRequest, view: ViewState, limit: int) -> dict[str, Any]:
    """Return the `count` of the view's matches, and its first `tiles`."""
    page, tiles = page_of_tiles(request, view, limit=limit)
    pairs = zip(tiles, page.results, strict=True)
    return {"count": page.count, "tiles": [_describe(request, view, tile, result) for tile, result in pairs]}


def _describe(request: ProjectRequest, view: ViewState, tile: Tile, result: dict[str, Any]) -> dict[str, Any]:
    described = {name: getattr(tile, name) for name in ("title", "detail", "badge", "view_box", "shapes")}
    described |= {"asset_id": tile.facts["id"], "annotation_id": tile.object_id or None}
    crop = crop_around(result["annotation"], tile.facts) if view.unit == "object" else None
    try:
        asset = find_shown_asset(request.project, tile.facts["id"], view.version)
        picture = previews.get_crop(asset, crop) if crop else previews.get_thumbnail(asset)
    except SceneBoxError as error:
        return described | {"picture": None, "detail": f"No picture: {error}"}
    return described | {"picture": base64.b64encode(picture).decode()}
