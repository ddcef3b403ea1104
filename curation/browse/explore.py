"""The thumbnail grid and its query box."""

from typing import Any

from django.http import HttpResponse
from django.shortcuts import redirect
from django.utils.cache import patch_cache_control, patch_vary_headers

from curation.accounts.access import Access
from curation.assets.services import find_asset
from curation.assets.store import UrlSigner
from curation.assets.thumbnails import thumbnail
from curation.browse.pages import Visit, project_page
from curation.browse.snippets import index_snippet
from curation.browse.tiles import tile_of
from curation.query.search import find_page
from scenebox.errors import QueryError

_TILES_PER_PAGE = 60


@project_page(Access.READ)
def explore(visit: Visit) -> HttpResponse:
    """The whole page or, for htmx, its results or the next tiles."""
    request = visit.request
    query, cursor = request.GET.get("q", ""), request.GET.get("cursor")
    context: dict[str, Any] = {"query": query, "snippet": index_snippet(visit)}
    try:
        context |= tiles_of(visit, query, cursor)
        if cursor:
            return visit.render("browse/_tiles.html", **context)
    except QueryError as error:
        if cursor:
            raise
        position = len(query) if error.position is None else error.position
        context |= {"error": error, "before_error": query[:position], "from_error": query[position:]}
    is_fragment = request.headers.get("HX-Target") == "results"
    response = visit.render("browse/_results.html" if is_fragment else "browse/explore.html", **context)
    patch_vary_headers(response, ["HX-Target"])
    return response


def tiles_of(visit: Visit, query: str, cursor: str | None = None, limit: int = _TILES_PER_PAGE) -> dict[str, Any]:
    page = find_page(visit.project, query, limit, cursor=cursor, count=not cursor, describe=True)
    return {"tiles": list(map(tile_of, page.results)), "next_cursor": page.next_cursor, "count": page.count}


@project_page(Access.READ)
def asset_thumbnail(visit: Visit, asset_id: str) -> HttpResponse:
    response = HttpResponse(thumbnail(find_asset(visit.project, asset_id)), content_type="image/jpeg")
    patch_cache_control(response, private=True, max_age=86_400)  # Its URL holds the original's digest.
    return response


@project_page(Access.READ)
def asset_original(visit: Visit, asset_id: str) -> HttpResponse:
    return redirect(UrlSigner(visit.request.build_absolute_uri("/")).original(find_asset(visit.project, asset_id)))
