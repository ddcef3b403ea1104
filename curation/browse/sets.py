"""The list of sets, and a set's page."""

from typing import Any

from django.core.paginator import Paginator
from django.db.models import Max, Q
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django_htmx.http import HttpResponseClientRedirect

from curation.accounts.access import Access
from curation.browse.explore import tiles_of
from curation.browse.pages import Visit, project_page
from curation.browse.snippets import stream_snippet
from curation.sets import services
from curation.sets.lookup import find_set, query_for
from curation.sets.models import AssetSet
from scenebox.errors import Conflict, InvalidInput, QueryError
from streaming.services import start_commit_and_pack

_SETS_PER_PAGE = 50
_VERSIONS_SHOWN = 100


@project_page(Access.READ)
def set_list(visit: Visit) -> HttpResponse:
    sets = visit.project.sets.filter(hidden=False).annotate(newest=Max("versions__number")).order_by("-pk")
    return visit.render(
        "browse/sets.html", page=Paginator(sets, _SETS_PER_PAGE).get_page(visit.request.GET.get("page"))
    )


@project_page(Access.WRITE)
def save_set(visit: Visit) -> HttpResponse:
    form = visit.request.POST
    name, query = form.get("name", ""), form.get("q", "")
    try:
        asset_set = services.create_set(visit.project, visit.caller.user, name, query, live=form.get("kind") == "live")
    except (InvalidInput, Conflict) as error:
        return visit.render("browse/_form_error.html", error=error)
    return HttpResponseClientRedirect(reverse("set", args=[visit.project.name, asset_set.slug]))


@project_page(Access.READ)
def set_page(visit: Visit, set_id: str) -> HttpResponse:
    """The whole page or, for htmx, the part that changes while the set is being packed."""
    asset_set = find_set(visit.project, set_id)
    context = {"set": asset_set, "query": query_for(asset_set), **_versions(visit, asset_set)}
    if visit.request.headers.get("HX-Target") == "versions":
        return visit.render("browse/_versions.html", **context)
    try:
        first = tiles_of(visit, query_for(asset_set), limit=12)
        context |= {"tiles": first["tiles"], "count": first["count"]}
    except QueryError as error:
        context["error"] = error
    return visit.render("browse/set.html", **context)


@project_page(Access.WRITE)
def pack_set(visit: Visit, set_id: str) -> HttpResponse:
    asset_set = find_set(visit.project, set_id)
    start_commit_and_pack(asset_set, visit.caller.user)
    return redirect("set", visit.project.name, asset_set.slug)


def _versions(visit: Visit, asset_set: AssetSet) -> dict[str, Any]:
    newest_first = asset_set.versions.order_by("-number").select_related("snapshot", "created_by")
    versions = list(newest_first.prefetch_related("snapshot__packs")[:_VERSIONS_SHOWN])
    about_set = Q(params__set=asset_set.pk) | Q(kind="pack", params__version__in=[version.pk for version in versions])
    return {
        "versions": [(version, query_for(version)) for version in versions],
        "job": visit.project.jobs.filter(about_set).order_by("pk").last(),
        "snippet": stream_snippet(visit, str(versions[0] if versions else asset_set)),
    }
