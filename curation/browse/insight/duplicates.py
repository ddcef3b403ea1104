"""Measuring images, and reviewing their duplicate groups."""

from django.core.paginator import Paginator
from django.http import HttpResponse

from curation.accounts.access import Access
from curation.browse.insight.scope import Context, filtered_page
from curation.browse.pages import Visit, project_page
from curation.browse.tiles import Tile, tiles_by_id
from curation.enrichment.duplicates import is_grouping_unfinished
from curation.enrichment.enrichers import installed_names
from curation.enrichment.enriching import start_enriching
from curation.enrichment.keeping import groups_in, start_keeping_best
from curation.enrichment.pictures import images_matching

_GROUPS_PER_PAGE, _TILES_PER_GROUP = 20, 24


@project_page(Access.READ)
def duplicates(visit: Visit) -> HttpResponse:
    def fill(query: str) -> Context:
        groups = groups_in(visit.project, query)
        page = Paginator(groups, _GROUPS_PER_PAGE).get_page(visit.given.get("page"))
        tiles = tiles_by_id(visit, [id_ for ids in page for id_ in ids[:_TILES_PER_GROUP]])
        return {
            "page": page,
            "groups": [(len(ids), [_described(tiles[id_]) for id_ in ids[:_TILES_PER_GROUP]]) for ids in page],
            "is_unfinished": is_grouping_unfinished(visit.project),
            "spare": sum(map(len, groups)) - len(groups),
            "unmeasured": len(images_matching(visit.project, query, "not exists(asset.phash)")),
        }

    return filtered_page(visit, "duplicates", fill, enrichers=installed_names())


@project_page(Access.WRITE)
def enrich(visit: Visit) -> HttpResponse:
    asked = visit.text("q"), visit.given.getlist("enricher"), "force" in visit.given
    return visit.go_to("job", start_enriching(visit.project, visit.caller.user, *asked).pk)


@project_page(Access.WRITE)
def keep_best(visit: Visit) -> HttpResponse:
    asked = visit.text("name"), visit.text("q"), visit.text("keep").split()
    return visit.go_to("job", start_keeping_best(visit.project, visit.caller.user, *asked).pk)


def _described(tile: Tile) -> Tile:
    if "width" in (facts := tile.facts):
        tile.detail = f"{facts['width']} × {facts['height']}" + (
            f" · blur {facts['blur']:.2f}" if "blur" in facts else ""
        )
    return tile
