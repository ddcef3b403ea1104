"""The list of sets, a set's page, and what changes a set as a whole."""

from typing import Any

from django.contrib import messages
from django.core.paginator import Paginator
from django.db.models import Max, Q
from django.http import HttpResponse

from curation.accounts.access import Access
from curation.browse.pages import Visit, project_page
from curation.browse.tiles import tiles_of
from curation.browse.versions import versions_context
from curation.browse.view_state import ViewState
from curation.query.search import count_assets
from curation.sets import services
from curation.sets.lookup import find_set, query_for
from scenebox.errors import QueryError

_SETS_PER_PAGE = 50
_MEMBERS_SHOWN = 12


@project_page(Access.READ)
def set_list(visit: Visit) -> HttpResponse:
    typed, shows_deleted = visit.text("name").strip(), "deleted" in visit.given
    deleted = visit.project.sets.filter(hidden=False, deleted_at__isnull=False)
    sets = (deleted if shows_deleted else visit.project.sets.listed()).select_related("created_by")
    sets = sets.filter(Q(name__icontains=typed) | Q(slug__icontains=typed))
    newest_first = sets.annotate(newest=Max("versions__number")).order_by("-pk")
    page = Paginator(newest_first, _SETS_PER_PAGE).get_page(visit.given.get("page"))
    context = {"page": page, "typed": typed, "shows_deleted": shows_deleted, "deleted_count": deleted.count()}
    return visit.render("browse/sets/list.html", **context)


@project_page(Access.READ)
def set_size(visit: Visit, set_id: str) -> HttpResponse:
    """The list loads these one by one, since each live set is a query."""
    try:
        size = f"{count_assets(visit.project, query_for(find_set(visit.project, set_id))):,}"
    except QueryError:
        size = "Its query is broken"
    return HttpResponse(size, content_type="text/plain")


@project_page(Access.READ)
def set_page(visit: Visit, set_id: str) -> HttpResponse:
    """The whole page or, for htmx, the part that changes while the set is being packed."""
    asset_set = find_set(visit.project, set_id, or_deleted=True)
    context: dict[str, Any] = {"set": asset_set, **versions_context(visit, asset_set)}
    if visit.wants("versions"):
        return visit.render("browse/sets/_versions.html", **context)
    if not asset_set.deleted_at:
        view = ViewState(query_for(asset_set))
        try:
            members, tiles = tiles_of(visit, view, limit=_MEMBERS_SHOWN)
            context |= {"view": view, "tiles": tiles, "count": members.count}
        except QueryError as error:
            context["error"] = error
    return visit.render("browse/sets/set.html", **context, dependants=services.live_sets_using(asset_set))


@project_page(Access.WRITE)
def rename_set(visit: Visit, set_id: str) -> HttpResponse:
    asset_set = find_set(visit.project, set_id)
    services.rename_set(asset_set, visit.text("name"))
    return visit.go_to("set", asset_set.slug)


@project_page(Access.WRITE)
def change_query(visit: Visit, set_id: str) -> HttpResponse:
    asset_set = find_set(visit.project, set_id)
    services.change_query(asset_set, visit.text("q"))
    return visit.go_to("set", asset_set.slug)


@project_page(Access.WRITE)
def lock_set(visit: Visit, set_id: str) -> HttpResponse:
    asset_set = find_set(visit.project, set_id)
    services.set_locked(asset_set, visit.text("locked") == "true")
    return visit.go_to("set", asset_set.slug)


@project_page(Access.WRITE)
def delete_set(visit: Visit, set_id: str) -> HttpResponse:
    asset_set = find_set(visit.project, set_id)
    services.delete_set(asset_set)
    kept = "Its assets and versions stay." if asset_set.deleted_at else "Its assets stay."
    messages.success(visit.request, f"Deleted the set “{asset_set.name}”. {kept}")
    return visit.go_to("sets")


@project_page(Access.WRITE)
def restore_set(visit: Visit, set_id: str) -> HttpResponse:
    asset_set = find_set(visit.project, set_id, or_deleted=True)
    services.restore_set(asset_set)
    return visit.go_to("set", asset_set.slug)
