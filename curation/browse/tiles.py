"""What the grid shows of one asset, or of one object."""

import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

from django.conf import settings
from django.core import signing
from django.urls import reverse
from django.utils.safestring import mark_safe

from curation.accounts.models import Project
from curation.assets.ledger import class_list
from curation.assets.services import describe_assets
from curation.browse.overlays import OverlayRenderer, Palette, format_caption
from curation.browse.view_state import ViewState
from curation.core.formatting import format_value
from curation.core.pages import ProjectRequest
from curation.formats.clouds import view_of
from curation.formats.crops import Crop, crop_around
from curation.query.search import Page, find_page, picked_objects
from scenebox.geometry import Annotation

TILES_PER_PAGE = 60
_SHAPES_PER_TILE = 100
_MASKS_PER_TILE, _MASK_SIDE = 12, 192
_LABELS_PER_TILE, _LARGE_DETAIL = 6, 4
Facts = dict[str, Any]


@dataclass
class Tile:
    facts: Facts
    picture_url: str
    title: str
    detail: str
    view_box: str = ""
    shapes: str = ""
    object_id: str = ""
    link: str = ""
    """Where it leads, if not to the viewer."""

    @property
    def badge(self) -> str:
        if "points" in self.facts:
            return f"{self.facts['points']:,} points"
        if "duration" in self.facts:
            return "▶ {}:{:02}".format(*divmod(round(self.facts["duration"]), 60))
        return "" if "sha256" in self.facts else "Not read yet"


def page_of_tiles(
    request: ProjectRequest, view: ViewState, cursor: str = "", limit: int = TILES_PER_PAGE
) -> tuple[Page, list[Tile]]:
    project, offset = request.project, 0 if cursor else view.offset
    page = find_page(
        project, view.query, limit, view.sort, cursor, offset=offset, count=not cursor, unit=view.unit, describe=True
    )
    maker = TileBuilder(request)
    if view.unit == "object":
        return page, [maker.of_object(found["metadata"]["asset"], found["annotation"]) for found in page.results]
    picked = picked_objects(project, view.query, page.ids)
    return page, [maker.of_asset(found, picked, view.sort.removeprefix("-")) for found in page.results]


def tiles_by_id(request: ProjectRequest, ids: list[int]) -> dict[int, Tile]:
    maker = TileBuilder(request)
    return {int(asset["id"]): maker.of_asset(asset) for asset in describe_assets(ids)}


class TileBuilder:
    def __init__(self, request: ProjectRequest, is_large: bool = False) -> None:
        self._detail = _LARGE_DETAIL if is_large else 1
        self._assets_url = request.url("explore") + "assets/"
        self._thumbnails = ThumbnailLinks(request.project)
        self.palette = Palette(class_list(request.project))

    def of_asset(self, asset: dict[str, Any], picked: set[tuple[int, str]] | None = None, sorted_by: str = "") -> Tile:
        facts, annotations = asset["metadata"]["asset"], asset["annotations"]

        def standing(annotation: Annotation) -> str:
            return "" if picked is None else "match" if (int(asset["id"]), annotation["id"]) in picked else "other"

        tile = Tile(facts, self._thumbnails.of(facts), facts["name"], _detail(asset, sorted_by))
        if "duration" not in facts:  # A video's shapes belong to other frames than its poster.
            shown = sorted(((standing(each), each) for each in annotations), key=lambda pair: pair[0])
            self._draw(tile, None, shown[: _SHAPES_PER_TILE * self._detail][::-1])
        return tile

    def of_object(self, facts: Facts, annotation: Annotation) -> Tile:
        crop = crop_around(annotation, facts)
        tile = Tile(
            facts, self._thumbnails.of(facts), format_caption(annotation), facts["name"], object_id=annotation["id"]
        )
        if crop:
            tile.picture_url = f"{self._assets_url}{facts['id']}/objects/{tile.object_id}/crop?v={facts['sha256'][:12]}"
            self._draw(tile, crop, [("", annotation)])
        return tile

    def _draw(self, tile: Tile, crop: Crop | None, annotations: list[tuple[str, Annotation]]) -> None:
        mask_side = _MASK_SIDE * (_LARGE_DETAIL if crop else self._detail)
        facts, painter = tile.facts, OverlayRenderer(self.palette, mask_side, _MASKS_PER_TILE * self._detail)
        shapes = []
        if "points" in facts:
            left, top, side = (crop.left, crop.top, crop.width) if crop else view_of(facts)
            tile.view_box = f"0 0 {side} {side}"
            shapes = [painter.footprint(each, left, top, how) for how, each in annotations if "cuboid" in each]
        elif "width" in facts:
            size = facts["width"], facts["height"]
            crop = crop or Crop(0, 0, *size)
            tile.view_box = f"{crop.left} {crop.top} {crop.width} {crop.height}"
            shapes = [painter.shape(each, size, how) for how, each in annotations if "bbox" in each]
        tile.shapes = mark_safe("".join(shapes))


def _detail(asset: dict[str, Any], sorted_by: str) -> str:
    """What the grid is sorted by, or else the labels."""
    if asset["metadata"]["asset"].get("missing"):
        return "The original is missing"
    value = asset["metadata"]
    for key in sorted_by.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    if sorted_by and value is not None:
        return f"{sorted_by}: {format_value(value)}"
    labels = Counter(annotation["label"] for annotation in asset["annotations"]).most_common(_LABELS_PER_TILE)
    return ", ".join(label + f" ×{count}" * (count > 1) for label, count in labels) or "No annotations"


THUMBNAIL_SALT = "scenebox.thumbnails"


class ThumbnailLinks:
    """A link stays the same for half of its lifetime, so that browsers can keep the picture."""

    def __init__(self, project: Project) -> None:
        half_life = settings.SCENEBOX_URL_TTL // 2 + 1
        self._start = f"{project.pk}.{int(time.time()) // half_life * half_life + settings.SCENEBOX_URL_TTL}"
        self._signer, self._address = signing.Signer(salt=THUMBNAIL_SALT), reverse("signed-thumbnail", args=["-"])[:-1]

    def of(self, facts: dict[str, Any]) -> str:
        return self._address + self._signer.sign(f"{self._start}.{facts['id']}.{facts.get('sha256', '')}")
