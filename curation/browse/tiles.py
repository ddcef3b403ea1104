"""Builds the tiles that show assets and objects in grids, and the signed links to their thumbnails."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import quote

from django.conf import settings
from django.core import signing
from django.template.defaultfilters import filesizeformat
from django.urls import reverse
from django.utils.safestring import mark_safe

from curation.accounts.models import Project
from curation.assets.services import describe_assets
from curation.browse.outcomes import Tally, explain_outcome, tally_objects
from curation.browse.overlays import (
    OverlayRenderer,
    format_caption,
    format_label,
    highlight_class,
    without_hidden,
)
from curation.browse.palette import Palette
from curation.browse.view_state import ViewState
from curation.core.formatting import format_count, format_duration, format_value
from curation.core.pages import ProjectRequest
from curation.formats.crops import Crop, crop_around
from curation.formats.point_clouds import get_top_view
from curation.query.evaluations import find_outcome_objects
from curation.query.services import Page, find_matching_objects, find_page, get_hidden_sources
from scenebox.errors import PermissionDenied
from scenebox.geometry import Annotation

TILES_PER_PAGE = 60
NO_ANNOTATIONS = "No annotations"
_SHAPES_PER_TILE = 100
_MASKS_PER_TILE = 12
_MASK_SIDE = 192
_LABELS_PER_TILE = 6
_LARGE_DETAIL = 4
"""A large tile may have this many times the shapes, masks and mask resolution of a small one."""
_THUMBNAIL_SALT = "scenebox.thumbnails"
Facts = dict[str, Any]


@dataclass
class Tile:
    """What a grid shows of one asset or one object."""

    facts: Facts
    picture_url: str
    title: str
    detail: str
    view_box: str = ""
    shapes: str = ""
    object_id: str = ""
    link: str = ""
    """The tile leads here. If it is empty, the tile opens the viewer."""
    tallies: Sequence[Tally] = ()
    """If it shows an evaluation's objects, these count them by outcome."""
    tags: Sequence[Any] = ()
    group: str = ""
    """Neighbouring tiles that share this belong together, as duplicates do."""
    key: str = ""
    """If the tile stands for a frame or a sequence, this names it in a selection."""
    warning: str = ""

    @property
    def badge(self) -> str:
        if "points" in self.facts:
            return f"{self.facts['points']:,} points"
        if "topics" in self.facts:
            return f"Log · {format_duration(self.facts['duration'])}" if "duration" in self.facts else "Empty log"
        if "duration" in self.facts:
            return "▶ {}:{:02}".format(*divmod(round(self.facts["duration"]), 60))
        if self.facts["type"] == "file" and "bytes" in self.facts:
            return filesizeformat(self.facts["bytes"])
        return "" if "sha256" in self.facts else "Not read yet"


def page_of_tiles(
    request: ProjectRequest, view: ViewState, cursor: str = "", limit: int = TILES_PER_PAGE
) -> tuple[Page, list[Tile]]:
    """Return one page of the view's results, from its position or from a cursor, and their tiles."""
    project = request.project
    offset = 0 if cursor else view.offset
    page = find_page(
        project,
        view.query,
        limit,
        view.sort,
        cursor,
        offset=offset,
        count=not cursor,
        unit=view.unit,
        describe=True,
        version=view.version,
        grouping=view.grouping,
    )
    return page, tiles_for(request, view, page.results)


def tiles_for(request: ProjectRequest, view: ViewState, results: list[dict[str, Any]]) -> list[Tile]:
    """Return the view's tiles for assets or objects, which are described as in `Page.results`."""
    project = request.project
    builder = TileBuilder(request, version=view.version, evaluation=view.evaluation)
    if view.unit == "object":
        return [builder.object_tile(result["metadata"]["asset"], result["annotation"]) for result in results]
    ids = [int(result["id"]) for result in results]
    if (objects := find_outcome_objects(project, view.query, ids)) is not None:
        picked, assets = None, [result | {"annotations": objects[int(result["id"])]} for result in results]
    else:
        picked = find_matching_objects(project, view.query, ids, view.version)
        hidden = get_hidden_sources(project, view.query, view.version)
        assets = [without_hidden(result, hidden, picked) for result in results]
    return [builder.asset_tile(asset, picked, view.sort) for asset in assets]


def tiles_by_id(request: ProjectRequest, ids: list[int]) -> dict[int, Tile]:
    builder, hidden = TileBuilder(request), get_hidden_sources(request.project)
    return {int(asset["id"]): builder.asset_tile(without_hidden(asset, hidden)) for asset in describe_assets(ids)}


class TileBuilder:
    """Builds the tiles of one page, which share a palette and a signer."""

    def __init__(
        self, request: ProjectRequest, is_large: bool = False, version: str = "", evaluation: str = ""
    ) -> None:
        self._evaluation_parameter = f"&evaluation={quote(evaluation, safe='')}" if evaluation else ""
        self._detail = _LARGE_DETAIL if is_large else 1
        self._assets_url = request.url("explore") + "assets/"
        self._version_parameter = f"&version={quote(version)}" if version else ""
        self._thumbnails = ThumbnailUrls(request.project)
        self.palette = Palette(request.project)

    def asset_tile(self, asset: dict[str, Any], picked: set[tuple[int, str]] | None = None, sort: str = "") -> Tile:
        """Return an asset's tile. The annotations in `picked` stand out from the others."""
        facts, annotations = asset["metadata"]["asset"], asset["annotations"]

        tile = Tile(facts, self._get_thumbnail_url(facts), facts["name"], _subtitle(asset, picked, sort))
        tile.tags = facts["tags"]
        if self._evaluation_parameter:
            tile.tallies = tally_objects(annotations)
        if "duration" not in facts:  # A video's shapes belong to other frames than its poster.
            asset_id = int(asset["id"])
            shown = [(highlight_class(picked, asset_id, annotation), annotation) for annotation in annotations]
            # Matches sort first, so they survive the cut, and are then drawn last, on top of the others.
            shown.sort(key=lambda pair: pair[0])
            self._draw(tile, None, shown[: _SHAPES_PER_TILE * self._detail][::-1])
        return tile

    def object_tile(self, facts: Facts, annotation: Annotation) -> Tile:
        """Return a tile that shows the crop around one annotation."""
        crop = crop_around(annotation, facts)
        tile = Tile(
            facts, self._get_thumbnail_url(facts), format_caption(annotation), facts["name"], object_id=annotation["id"]
        )
        if isinstance(tags := annotation["attributes"].get("tags"), list):
            tile.tags = tags
        if "outcome" in annotation:
            tile.detail = explain_outcome(annotation)
        if crop:
            # An annotation keeps its id when it is moved, so the region must be part of what browsers cache by.
            address = f"{self._assets_url}{facts['id']}/objects/{tile.object_id}/crop"
            tile.picture_url = f"{address}?v={facts['sha256'][:12]}-{quote(str(crop))}{self._version_parameter}"
            tile.picture_url += self._evaluation_parameter
            self._draw(tile, crop, [("", annotation)])
        return tile

    def _get_thumbnail_url(self, facts: Facts) -> str:
        if self._version_parameter:  # A signed link would fall back on today's file.
            return f"{self._assets_url}{facts['id']}/thumbnail?v={facts['sha256'][:12]}{self._version_parameter}"
        return self._thumbnails.url(facts)

    def _draw(self, tile: Tile, crop: Crop | None, annotations: list[tuple[str, Annotation]]) -> None:
        mask_side = _MASK_SIDE * (_LARGE_DETAIL if crop else self._detail)
        facts = tile.facts
        renderer = OverlayRenderer(self.palette, mask_side, _MASKS_PER_TILE * self._detail)
        shapes = []
        if "points" in facts:
            left, top, side = (crop.left, crop.top, crop.width) if crop else get_top_view(facts)
            tile.view_box = f"0 0 {side} {side}"
            shapes = [renderer.footprint(item, left, top, css) for css, item in annotations if "cuboid" in item]
        elif "width" in facts:
            size = facts["width"], facts["height"]
            crop = crop or Crop(0, 0, *size)
            tile.view_box = f"{crop.left} {crop.top} {crop.width} {crop.height}"
            shapes = [renderer.shape(item, size, css) for css, item in annotations if "bbox" in item]
        tile.shapes = mark_safe("".join(shapes))


def _subtitle(asset: dict[str, Any], picked: set[tuple[int, str]] | None, sort: str) -> str:
    """Return the value that the grid is sorted by, or else the asset's labels."""
    if asset["metadata"]["asset"].get("missing"):
        return "The original is missing"
    sorted_by, value = sort.removeprefix("-"), asset["metadata"]
    for key in sorted_by.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    if value is None and sorted_by == "object.confidence":
        matches = [each for each in asset["annotations"] if picked is None or (int(asset["id"]), each["id"]) in picked]
        scores = [each["confidence"] for each in matches if each["confidence"] is not None]
        value = (max if sort.startswith("-") else min)(scores, default=None)
    if sorted_by and value is not None:
        return f"{sorted_by}: {format_value(value)}"
    labels = Counter(map(format_label, asset["annotations"])).most_common(_LABELS_PER_TILE)
    if not labels and "topics" in (facts := asset["metadata"]["asset"]):
        return format_count(len(facts["topics"]), "topic") + (", damaged" if "damage" in facts else "")
    return ", ".join(f"{label} ×{count}" if count > 1 else label for label, count in labels) or NO_ANNOTATIONS


class ThumbnailUrls:
    """Signs links to thumbnails, since looking up the session for each would double the time that a grid takes.

    A link stays the same for half of its lifetime, so that browsers can keep the picture.
    """

    def __init__(self, project: Project) -> None:
        half_life = settings.SCENEBOX_URL_TTL // 2 + 1
        self._start = f"{project.pk}.{int(time.time()) // half_life * half_life + settings.SCENEBOX_URL_TTL}"
        self._signer = signing.Signer(salt=_THUMBNAIL_SALT)
        # Reversing the route once, and not for each tile, saves time.
        self._address = reverse("signed-thumbnail", args=["-"]).removesuffix("-")

    def url(self, facts: dict[str, Any]) -> str:
        return self._address + self._signer.sign(f"{self._start}.{facts['id']}.{facts.get('sha256', '')}")


class ThumbnailGrant(NamedTuple):
    """What a signed link to a thumbnail says."""

    project_id: int
    expires_at: int
    asset_id: str
    digest: str


def read_thumbnail_grant(grant: str) -> ThumbnailGrant:
    """Check the signature of a link that `ThumbnailUrls` made. The caller checks its expiry."""
    try:
        project_id, expires_at, asset_id, digest = signing.Signer(salt=_THUMBNAIL_SALT).unsign(grant).split(".")
    except signing.BadSignature:
        raise PermissionDenied("This link is not valid.") from None
    return ThumbnailGrant(int(project_id), int(expires_at), asset_id, digest)
