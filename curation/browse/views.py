"""The grid, with its query box and sidebar."""

import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

from django.contrib.auth.decorators import login_not_required
from django.core import signing
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect
from django.utils.cache import patch_cache_control
from django.views.decorators.http import require_safe

from curation.accounts.access import Access
from curation.accounts.models import Project
from curation.assets import playback, previews
from curation.assets.catalogue import label_sources
from curation.assets.ledger import class_list
from curation.assets.models import Asset
from curation.assets.services import describe_assets, find_asset
from curation.assets.store import open_store
from curation.browse import sidebar
from curation.browse.fields import default_facets, field_choices
from curation.browse.forms import MAX_SELECTED_IDS
from curation.browse.selection import SELECTION_DIALOGS, GridSelection, selection_dialog
from curation.browse.snippets import view_snippets
from curation.browse.tiles import THUMBNAIL_SALT, page_of_tiles
from curation.browse.view_state import ViewState
from curation.browse.viewer import BOX_FIELDS, field_rows, url_signer, viewer_context
from curation.core.pages import ProjectRequest, project_page
from curation.formats.crops import crop_around
from curation.jobs.services import find_job
from curation.query.completion import complete
from curation.query.names import Catalogue
from curation.query.search import count_assets
from curation.query.selection import Unit
from scenebox.errors import Conflict, JobFailed, NotFound, PermissionDenied, QueryError

_FIELDS_OFFERED = 60


@project_page(Access.READ)
def explore(request: ProjectRequest) -> HttpResponse:
    """The whole page or, for htmx, its results, or one more page of tiles."""
    view = ViewState.from_request(request)
    if cursor := request.text("cursor"):
        page, tiles = page_of_tiles(request, view, cursor)
        return request.render("browse/grid/_tiles.html", view=view, page=page, tiles=tiles)
    context: dict[str, Any] = {"max_picked": MAX_SELECTED_IDS}
    try:
        view = _edited(request, view)
        context |= _results(request, view)
    except QueryError as error:
        context |= {"view": view, "error": error}
    return request.render(f"browse/grid/{'_refresh' if request.targets('results') else 'page'}.html", **context)


def _results(request: ProjectRequest, view: ViewState) -> dict[str, Any]:
    project, context = request.project, dict[str, Any]()
    if view.sort:
        try:
            Catalogue(project).named(view.sort.removeprefix("-"))
        except QueryError as error:
            view, context["sort_error"] = replace(view, sort=""), error
    page, tiles = page_of_tiles(request, view)
    if view.offset and not tiles:
        page, tiles = page_of_tiles(request, view := replace(view, offset=0))
    other: Unit = "object" if view.unit == "asset" else "asset"
    counts = {view.unit: page.count, other: count_assets(project, view.query, other)}
    return context | {"view": view, "counts": counts, "page": page, "tiles": tiles}


def _edited(request: ProjectRequest, view: ViewState) -> ViewState:
    return replace(view, query=sidebar.edited_query(request, view.query)) if "edit" in request.data else view


@project_page(Access.READ)
def facets(request: ProjectRequest) -> HttpResponse:
    """The sidebar. It is asked for beside the results, with the same parameters, so the grid never waits."""
    view, project = _edited(request, ViewState.from_request(request)), request.project
    fields = default_facets(project, label_sources(project)) if view.fields is None else view.fields
    return request.render("browse/grid/_facets.html", panels=sidebar.panels_of(project, view.query, fields))


@project_page(Access.READ)
def facet_values(request: ProjectRequest) -> HttpResponse:
    """More of one field's values, or those that hold a text."""
    limit = request.number("limit", sidebar.VALUES_SHOWN, 1, sidebar.MOST_VALUES_SHOWN)
    containing = request.text("containing").strip()[:1_000]
    [panel] = sidebar.panels_of(request.project, request.text("q"), (request.text("field"),), limit, containing)
    more = min(limit * 4, sidebar.MOST_VALUES_SHOWN) if limit < sidebar.MOST_VALUES_SHOWN else 0
    return request.render("browse/grid/_values.html", panel=panel, more=more, containing=containing)


@project_page(Access.READ)
def field_picker(request: ProjectRequest) -> HttpResponse:
    """To sort by a field, or to add one to the sidebar."""
    fields = field_choices(request.project, request.text("typed")[:500], _FIELDS_OFFERED)
    template = "_field_list" if request.targets("field-list") else "_field_picker"
    return request.render(f"browse/grid/{template}.html", fields=fields, is_for_sort=request.text("for") == "sort")


@project_page(Access.READ, "POST")
def completions(request: ProjectRequest) -> HttpResponse:
    return JsonResponse(complete(request.project, request.data.get("q", "")[-10_000:], limit=12))


@project_page(Access.READ, "POST")
def action_dialog(request: ProjectRequest, action: str) -> HttpResponse:
    selection = GridSelection.from_request(request)
    if (dialog := SELECTION_DIALOGS.get(action)) is None:
        raise NotFound(f"There is no action {action[:40]!r}.")
    context = dialog.build_context(request, selection)
    return request.render(dialog.template, selection=selection, count=selection.count(), **context)


@selection_dialog("python", "browse/_python_dialog.html")
def python_dialog_context(request: ProjectRequest, selection: GridSelection) -> dict[str, Any]:
    return {"snippets": view_snippets(request, selection.query, ViewState.from_request(request))}


@project_page(Access.READ)
def viewer_page(request: ProjectRequest, asset_id: str) -> HttpResponse:
    asset = find_asset(request.project, asset_id)
    if not request.http.headers.get("HX-Request"):
        return request.redirect("explore", q=f'asset.id = "{asset.pk}"', asset=asset.pk)
    context = viewer_context(request, asset)
    if asset.facts["type"] == "video" and "failure" not in context:
        key, signer = playback.playable_key(asset), url_signer(request)
        context |= {"video_url": signer.stored(key) if key else signer.original(asset), "is_copy": bool(key)}
    return request.render("browse/viewer/_viewer.html", **context)


@project_page(Access.READ)
def annotation_details(request: ProjectRequest, asset_id: str, annotation_id: str) -> HttpResponse:
    asset = find_asset(request.project, asset_id)
    annotations = describe_assets([asset.pk])[0]["annotations"]
    annotation = next((each for each in annotations if each["id"] == annotation_id), None)
    if annotation is None:
        raise Conflict("This annotation has been changed or deleted meanwhile.")
    return request.render(
        "browse/viewer/_annotation.html",
        asset=asset,
        annotation=annotation,
        box=dict(zip(BOX_FIELDS, (repr(n).removesuffix(".0") for n in annotation.get("bbox", [])), strict=False)),
        attributes=field_rows(annotation["attributes"] | annotation.get("cuboid", {})),
        classes=dict.fromkeys([*class_list(request.project)[:2_000], *(each["label"] for each in annotations[:2_000])]),
    )


@project_page(Access.READ)
def thumbnail(request: ProjectRequest, asset_id: str) -> HttpResponse:
    return _cached(request, previews.thumbnail(find_asset(request.project, asset_id)), "image/jpeg")


@project_page(Access.READ)
def crop(request: ProjectRequest, asset_id: str, annotation_id: str) -> HttpResponse:
    asset = find_asset(request.project, asset_id)
    for annotation in describe_assets([asset.pk])[0]["annotations"]:
        if annotation["id"] == annotation_id and (part := crop_around(annotation, asset.facts)):
            return _cached(request, previews.cropped(asset, part), "image/jpeg")
    raise NotFound("The asset has no such object.")


@project_page(Access.READ)
def picture(request: ProjectRequest, asset_id: str) -> HttpResponse:
    return _cached(request, *previews.picture(_asset_of_type(request, asset_id, "image")))


@project_page(Access.READ)
def points(request: ProjectRequest, asset_id: str) -> HttpResponse:
    return _cached(request, previews.points(_asset_of_type(request, asset_id, "lidar")), "application/octet-stream")


@project_page(Access.READ)
def original(request: ProjectRequest, asset_id: str) -> HttpResponse:
    return redirect(url_signer(request).original(find_asset(request.project, asset_id)))


@project_page(Access.READ, "POST")
def playable(request: ProjectRequest, asset_id: str) -> HttpResponse:
    """The `url` of a copy that browsers play, or the `job` that makes it, with which to ask again."""
    asset = _asset_of_type(request, asset_id, "video")
    if key := playback.playable_key(asset):
        return JsonResponse({"url": url_signer(request).stored(key)})
    job_id = request.number("job")
    job = find_job(request.project, job_id) if job_id else playback.start_converting(asset, request.caller.user)
    if job.error:
        raise JobFailed(job.error["message"])
    return JsonResponse({"job": job.pk, "share": job.done / (job.total or 1)})


def _asset_of_type(request: ProjectRequest, asset_id: str, wanted: str) -> Asset:
    asset = find_asset(request.project, asset_id)
    if asset.facts["type"] != wanted:
        raise NotFound(f"The asset {asset_id} is of type {asset.facts['type']}, not {wanted}.")
    return asset


def _cached(request: ProjectRequest, content: bytes, content_type: str) -> HttpResponse:
    """`v` holds the original's digest, so another file has another URL."""
    response = HttpResponse(content, content_type=content_type)
    patch_cache_control(response, private=True, max_age=86_400 if request.data.get("v") else 0)
    return response


def _by_session(request: HttpRequest, project: Project, asset_id: str) -> HttpResponse:
    """A page that has been open for long still gets its pictures, by the route that checks the session."""
    name = Project.objects.filter(pk=project.pk).values_list("name", flat=True).first()
    if name is None or not request.user.is_authenticated:
        raise PermissionDenied("This link has expired.")
    return redirect("thumbnail", name, asset_id)


@login_not_required
@require_safe
def signed_thumbnail(request: HttpRequest, grant: str) -> HttpResponse:
    try:
        project_id, until, asset_id, digest = signing.Signer(salt=THUMBNAIL_SALT).unsign(grant).split(".")
    except signing.BadSignature:
        raise PermissionDenied("This link is not valid.") from None
    project = Project(pk=int(project_id))
    if time.time() > int(until):
        return _by_session(request, project, asset_id)
    headers = {"Cache-Control": f"private, max-age={86_400 if digest else 0}", "Content-Type": "image/jpeg"}
    with suppress(NotFound):
        return HttpResponse(open_store().read(previews.preview_key(project.pk, digest))[0], headers=headers)
    return HttpResponse(previews.thumbnail(find_asset(project, asset_id)), headers=headers)
