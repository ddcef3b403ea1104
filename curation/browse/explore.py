"""The grid, with its query box and sidebar."""

from dataclasses import replace
from typing import Any

from django.http import HttpResponse, JsonResponse

from curation.accounts.access import Access
from curation.assets.catalogue import label_sources
from curation.browse import sidebar
from curation.browse.fields import default_facets, offered_fields
from curation.browse.pages import Visit, project_page
from curation.browse.selection import MAX_PICKED
from curation.browse.tiles import tiles_of
from curation.browse.view_state import ViewState
from curation.query.completion import complete
from curation.query.names import Catalogue
from curation.query.search import count_assets
from curation.query.selection import Unit
from scenebox.errors import QueryError

_FIELDS_OFFERED = 60


@project_page(Access.READ)
def explore(visit: Visit) -> HttpResponse:
    """The whole page or, for htmx, its results, or one more page of tiles."""
    view = ViewState.of(visit)
    if cursor := visit.text("cursor"):
        page, tiles = tiles_of(visit, view, cursor)
        return visit.render("browse/explore/_tiles.html", view=view, page=page, tiles=tiles)
    context: dict[str, Any] = {"max_picked": MAX_PICKED}
    try:
        view = _edited(visit, view)
        context |= _results(visit, view)
    except QueryError as error:
        context |= {"view": view, "error": error}
    return visit.render(f"browse/explore/{'_refresh' if visit.wants('results') else 'page'}.html", **context)


def _results(visit: Visit, view: ViewState) -> dict[str, Any]:
    project, context = visit.project, dict[str, Any]()
    if view.sort:
        try:
            Catalogue(project).named(view.sort.removeprefix("-"))
        except QueryError as error:
            view, context["sort_error"] = replace(view, sort=""), error
    page, tiles = tiles_of(visit, view)
    if view.offset and not tiles:
        page, tiles = tiles_of(visit, view := replace(view, offset=0))
    other: Unit = "object" if view.unit == "asset" else "asset"
    counts = {view.unit: page.count, other: count_assets(project, view.query, other)}
    return context | {"view": view, "counts": counts, "page": page, "tiles": tiles}


def _edited(visit: Visit, view: ViewState) -> ViewState:
    return replace(view, query=sidebar.edited_query(visit, view.query)) if "edit" in visit.given else view


@project_page(Access.READ)
def facets(visit: Visit) -> HttpResponse:
    """The sidebar. It is asked for beside the results, with the same parameters, so the grid never waits."""
    view, project = _edited(visit, ViewState.of(visit)), visit.project
    fields = default_facets(project, label_sources(project)) if view.fields is None else view.fields
    return visit.render("browse/explore/_facets.html", panels=sidebar.panels_of(project, view.query, fields))


@project_page(Access.READ)
def facet_values(visit: Visit) -> HttpResponse:
    """More of one field's values, or those that hold a text."""
    limit = visit.number("limit", sidebar.VALUES_SHOWN, 1, sidebar.MOST_VALUES_SHOWN)
    containing = visit.text("containing").strip()[:1_000]
    [panel] = sidebar.panels_of(visit.project, visit.text("q"), (visit.text("field"),), limit, containing)
    more = min(limit * 4, sidebar.MOST_VALUES_SHOWN) if limit < sidebar.MOST_VALUES_SHOWN else 0
    return visit.render("browse/explore/_values.html", panel=panel, more=more, containing=containing)


@project_page(Access.READ)
def field_picker(visit: Visit) -> HttpResponse:
    """To sort by a field, or to add one to the sidebar."""
    fields = offered_fields(visit.project, visit.text("typed")[:500], _FIELDS_OFFERED)
    template = "_field_list" if visit.wants("field-list") else "_field_picker"
    return visit.render(f"browse/explore/{template}.html", fields=fields, is_for_sort=visit.text("for") == "sort")


@project_page(Access.READ, "POST")
def completions(visit: Visit) -> HttpResponse:
    return JsonResponse(complete(visit.project, visit.given.get("q", "")[-10_000:], limit=12))
