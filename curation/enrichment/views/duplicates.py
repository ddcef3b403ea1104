"""Measuring images, and reviewing their duplicate groups."""

from django.core.paginator import Paginator
from django.http import HttpResponse

from curation.accounts.access import Access
from curation.browse.tiles import Tile, tiles_by_id
from curation.core.pages import ProjectRequest, project_page
from curation.enrichment.duplicates import is_grouping_unfinished
from curation.enrichment.enrichers import installed_names
from curation.enrichment.enriching import start_enriching
from curation.enrichment.keeping import groups_in, start_keeping_best
from curation.enrichment.pictures import images_matching
from curation.enrichment.views.scope import Context, filtered_page

_GROUPS_PER_PAGE, _TILES_PER_GROUP = 20, 24


@project_page(Access.READ)
def duplicates(request: ProjectRequest) -> HttpResponse:
    def fill(query: str) -> Context:
        groups = groups_in(request.project, query)
        page = Paginator(groups, _GROUPS_PER_PAGE).get_page(request.data.get("page"))
        tiles = tiles_by_id(request, [id_ for ids in page for id_ in ids[:_TILES_PER_GROUP]])
        return {
            "page": page,
            "groups": [(len(ids), [_described(tiles[id_]) for id_ in ids[:_TILES_PER_GROUP]]) for ids in page],
            "is_unfinished": is_grouping_unfinished(request.project),
            "spare": sum(map(len, groups)) - len(groups),
            "unmeasured": len(images_matching(request.project, query, "not exists(asset.phash)")),
        }

    return filtered_page(request, "duplicates", fill, enrichers=installed_names())


@project_page(Access.WRITE)
def enrich(request: ProjectRequest) -> HttpResponse:
    asked = request.text("q"), request.data.getlist("enricher"), "force" in request.data
    return request.redirect("job", start_enriching(request.project, request.caller.user, *asked).pk)


@project_page(Access.WRITE)
def keep_best(request: ProjectRequest) -> HttpResponse:
    asked = request.text("name"), request.text("q"), request.text("keep").split()
    return request.redirect("job", start_keeping_best(request.project, request.caller.user, *asked).pk)


def _described(tile: Tile) -> Tile:
    if "width" in (facts := tile.facts):
        tile.detail = f"{facts['width']} × {facts['height']}" + (
            f" · blur {facts['blur']:.2f}" if "blur" in facts else ""
        )
    return tile
