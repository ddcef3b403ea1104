"""The grid with its sidebar, the viewer, and the pictures, points and videos that they load."""

import time
from contextlib import suppress
from dataclasses import replace
from typing import Any, get_args

from django.contrib.auth.decorators import login_not_required
from django.http import FileResponse, HttpRequest, HttpResponse, JsonResponse
from django.http.response import HttpResponseBase
from django.shortcuts import redirect
from django.utils.cache import patch_cache_control
from django.views.decorators.http import require_safe

from curation.accounts.access import Access
from curation.accounts.models import Project
from curation.assets import jobs, previews
from curation.assets.label_sources import PREDICTIONS, list_sources_of_kind
from curation.assets.models import Asset
from curation.assets.previews import FrozenAsset, find_playable_copy
from curation.assets.services import find_asset
from curation.assets.store import open_store
from curation.browse import frames, sidebar
from curation.browse.fields import default_facets, default_outcome_facets, field_choices, outcome_choices, rank_choices
from curation.browse.forms import (
    MAX_SELECTED_IDS,
    CursorForm,
    EvaluationForm,
    FacetValuesForm,
    FieldPickerForm,
    FilterEditForm,
    ListingsForm,
    NeighbourForm,
    PlaybackForm,
    PreviewForm,
    QueryForm,
    VersionForm,
)
from curation.browse.hidden_sets import replaces_hidden_sets
from curation.browse.hints import list_searches
from curation.browse.orders import arrange_results, continue_order, find_arranged_neighbour, find_order
from curation.browse.outcomes import list_outcome_objects, tally_matches
from curation.browse.palette import Palette
from curation.browse.panels import PANELS
from curation.browse.selection import SELECTION_DIALOGS, GridSelection, selection_dialog, to_members
from curation.browse.services import narrow_to_lasso
from curation.browse.tiles import Tile, page_of_tiles, read_thumbnail_grant
from curation.browse.timeline import MAX_TRACKS_SHOWN, find_tracks
from curation.browse.versions import (
    describe_asset,
    find_shown_asset,
    find_unchanged_asset,
    get_shown_sources,
    waits_for_versions,
)
from curation.browse.view_state import PER_BY_MODE, ViewState, view_snippets
from curation.browse.viewer import (
    annotation_context,
    list_shown_annotations,
    outcome_context,
    url_signer,
    viewer_context,
)
from curation.core.pages import ProjectRequest, project_page
from curation.formats.crops import crop_around
from curation.jobs.services import find_job
from curation.query.completion import complete_query
from curation.query.engine import Unit
from curation.query.language.resolver import find_outcomes
from curation.query.language.type_warnings import collect_warnings
from curation.query.selections import select_assets
from curation.query.services import Page, count_assets, find_neighbour
from curation.query.versions import get_catalogue
from scenebox.errors import InvalidInput, JobFailed, NotFound, PermissionDenied, QueryError

_FIELDS_OFFERED = 60
_COMPLETIONS_OFFERED = 12
_COMPLETION_CONTEXT_CHARACTERS = 10_000
_PREVIEW_MAX_AGE = 86_400
_OUTCOME_SORTS = {
    "-evaluation.misses": "Most misses",
    "-evaluation.false_alarms": "Most false alarms",
    "-object.confidence": "Most confident",
}


@project_page(Access.READ)
@waits_for_versions
@replaces_hidden_sets
def explore(request: ProjectRequest) -> HttpResponse:
    """Show the grid's whole page or, for scripts, its results alone or one more page of tiles."""
    view = ViewState.from_request(request)
    if cursor := request.validate(CursorForm)["cursor"]:
        if order := find_order(view):
            page, tiles = continue_order(request, view, order, cursor)
        else:
            page, tiles = _page_of_tiles(request, view, cursor)
        return request.render("browse/grid/_tiles.html", view=view, page=page, tiles=tiles)
    try:
        view = _apply_sidebar_click(request, view)
        with collect_warnings() as warnings:
            context = _shown_context(request, view) | {"query_warnings": warnings}
    except QueryError as error:
        context = {"view": view, "error": error, "shown": view.query}
    if request.targets("results"):
        return request.render("browse/grid/_refresh.html", **context)
    context["panels"] = {} if view.version else PANELS
    has_predictions = not view.version and bool(list_sources_of_kind(request.project, PREDICTIONS))
    context["has_sequences"] = view.per or frames.has_sequences(request.project, view.version)
    return request.render(
        "browse/grid/page.html", max_selected=MAX_SELECTED_IDS, has_predictions=has_predictions, **context
    )


@project_page(Access.READ)
def facets(request: ProjectRequest) -> HttpResponse:
    """Show the sidebar. It is requested beside the results, with the same parameters, so the grid never waits."""
    project = request.project
    view = _apply_sidebar_click(request, ViewState.from_request(request))
    fields = view.fields
    if fields is None and view.evaluation:
        fields = default_outcome_facets(project, view.version)
    elif fields is None:
        fields = default_facets(project, get_shown_sources(project, view.query, view.version), view.version)
    panels = sidebar.build_panels(
        project, _narrow(view).query, fields, request.validate(ListingsForm)["lists"], view.version
    )
    if view.fields is None:
        panels = sidebar.tidy_default_panels(panels)
    return request.render("browse/grid/_facets.html", panels=panels, order=find_order(view), lasso=view.lasso)


@project_page(Access.READ)
def facet_values(request: ProjectRequest) -> HttpResponse:
    """Show more of one field's values, or those that contain a text."""
    data = request.validate(FacetValuesForm)
    listings = {data["field"]: sidebar.Listing(data["limit"], data["containing"])}
    query = narrow_to_lasso(data["q"], data["lasso"])
    if data["mode"] in PER_BY_MODE:
        query = frames.only_in_frames(query)
    [panel] = sidebar.build_panels(request.project, query, (data["field"],), listings, data["version"])
    return request.render("browse/grid/_values.html", panel=panel)


@project_page(Access.READ, "POST")
def panel_content(request: ProjectRequest) -> HttpResponse:
    """Show the content of the panel beside the grid. The apps register theirs in `PANELS`."""
    view = ViewState.from_request(request)
    if view.panel not in PANELS or view.version:
        raise NotFound(f"This grid has no panel {view.panel!r}.")
    panel = PANELS[view.panel]
    return request.render(panel.template, view=view, **panel.build_context(request, view))


@project_page(Access.READ)
def field_picker(request: ProjectRequest) -> HttpResponse:
    """Offer fields to sort by, or to add to the sidebar."""
    data = request.validate(FieldPickerForm)
    fields = field_choices(request.project, data["typed"], _FIELDS_OFFERED, data["version"])
    template = "browse/grid/_field_list.html" if request.targets("field-list") else "browse/grid/_field_picker.html"
    is_for_sort = data["for"] == "sort"
    if data["evaluation"]:
        fields = outcome_choices(data["typed"], is_for_sort) + fields
    fields = rank_choices(fields, data["typed"])
    return request.render(
        template, fields=fields, search=data["typed"], is_for_sort=is_for_sort, version=data["version"]
    )


@project_page(Access.READ, "POST")
def completions(request: ProjectRequest) -> HttpResponse:
    """Offer ways to go on with a query. Only the end of the text decides them."""
    data = request.validate(QueryForm)
    text = data["q"][-_COMPLETION_CONTEXT_CHARACTERS:]
    completion = complete_query(request.project, text, limit=_COMPLETIONS_OFFERED, version=data["version"])
    return JsonResponse(completion | {"searches": list_searches(request.project, text, completion, data["version"])})


@project_page(Access.READ, "POST")
def action_dialog(request: ProjectRequest, action: str) -> HttpResponse:
    """Show the dialog of an action on the selection. The apps register theirs with `selection_dialog`."""
    if (dialog := SELECTION_DIALOGS.get(action)) is None:
        raise NotFound(f"There is no action {action[:40]!r}.")
    selection = GridSelection.from_request(request, dialog.allows_version)
    context = dialog.build_context(request, selection)
    return request.render(dialog.template, selection=selection, count=selection.count(), **context)


@selection_dialog("python", "browse/_python_dialog.html", allows_version=True)
def python_dialog_context(request: ProjectRequest, selection: GridSelection) -> dict[str, Any]:
    return {"snippets": view_snippets(request, selection.unit_query, ViewState.from_request(request))}


@project_page(Access.READ)
def viewer_page(request: ProjectRequest, asset_id: str) -> HttpResponse:
    """Show the viewer's content. A plain visit is sent to the grid, which opens the viewer over it."""
    asset = _find_shown_asset(request, asset_id)
    if not request.is_htmx:
        return request.redirect(
            "explore", q=f'asset.id = "{asset.pk}"', asset=asset.pk, **request.validate(VersionForm)
        )
    context = viewer_context(request, asset)
    if request.targets("details"):  # After an undo the picture is left alone, so that its zoom and time stay.
        return request.render("browse/viewer/_edited.html", **context)
    if asset.properties["type"] == "video" and "failure" not in context:
        context |= _video_context(request, asset)
    return request.render("browse/viewer/_viewer.html", **context)


@project_page(Access.READ)
def neighbour(request: ProjectRequest) -> HttpResponse:
    """Name the result next to one whose tile is not loaded. `is_shown` is false if the view lacks that one."""
    data = request.validate(NeighbourForm)
    view = replace(ViewState.from_request(request), unit=data["unit"])
    key, backward = int(to_members(data["tile"], view.unit).keys[0]), data["backward"]
    if order := find_order(view):
        found = find_arranged_neighbour(request, view, order, key, backward)
    else:
        found = find_neighbour(request.project, view.candidates, key, backward, view.sort, view.unit, view.version)
    if not found:
        return JsonResponse({"is_shown": found is not None})
    if view.unit == "object":
        return JsonResponse({"is_shown": True, "id": found[0]["asset_id"], "object": found[0]["annotation"]["id"]})
    return JsonResponse({"is_shown": True, "id": found[0]["id"]})


@project_page(Access.READ)
def annotation_details(request: ProjectRequest, asset_id: str, annotation_id: str) -> HttpResponse:
    asset = _find_shown_asset(request, asset_id)
    if evaluation := request.validate(EvaluationForm)["evaluation"]:
        context = outcome_context(request.project, evaluation, asset.pk, annotation_id)
        return request.render("browse/viewer/_outcome.html", **context)
    return request.render("browse/viewer/_annotation.html", **annotation_context(request, asset, annotation_id))


@project_page(Access.READ)
def thumbnail(request: ProjectRequest, asset_id: str) -> HttpResponse:
    asset = _find_shown_asset(request, asset_id, or_trashed=True)
    return _preview_response(request, previews.get_thumbnail(asset), "image/jpeg")


@project_page(Access.READ)
def crop(request: ProjectRequest, asset_id: str, annotation_id: str) -> HttpResponse:
    asset = _find_shown_asset(request, asset_id)
    if evaluation := request.validate(EvaluationForm)["evaluation"]:
        annotations = list_outcome_objects(request.project, evaluation, asset.pk)
    else:
        annotations = describe_asset(asset)["annotations"]
    for annotation in annotations:
        if annotation["id"] == annotation_id and (region := crop_around(annotation, asset.properties)):
            return _preview_response(request, previews.get_crop(asset, region), "image/jpeg")
    raise NotFound("The asset has no such object.")


@project_page(Access.READ)
def picture(request: ProjectRequest, asset_id: str) -> HttpResponse:
    return _preview_response(request, *previews.get_full_image(_asset_of_type(request, asset_id, "image")))


@project_page(Access.READ)
def points(request: ProjectRequest, asset_id: str) -> HttpResponse:
    return _preview_response(
        request, previews.get_sampled_points(_asset_of_type(request, asset_id, "lidar")), "application/octet-stream"
    )


@project_page(Access.READ)
def original(request: ProjectRequest, asset_id: str) -> HttpResponseBase:
    asset = _find_shown_asset(request, asset_id)
    if isinstance(asset, FrozenAsset):
        return FileResponse(asset.open_file(), as_attachment=True, filename=asset.properties["name"])
    return redirect(url_signer(request).original(asset))


@project_page(Access.READ)
def timeline(request: ProjectRequest, asset_id: str) -> HttpResponse:
    """Show a video's tracks. Unlike its shapes, they come from all its annotations, however many there are."""
    asset = _asset_of_type(request, asset_id, "video")
    annotations = list_shown_annotations(request, asset)
    frame_count = previews.get_properties(asset)["frames"]
    tracks, palette = find_tracks(annotations, frame_count), Palette(request.project)
    return request.render(
        "browse/viewer/_tracks.html",
        tracks=[(track, palette[track.label]) for track in tracks[:MAX_TRACKS_SHOWN]],
        unlisted=max(0, len(tracks) - MAX_TRACKS_SHOWN),
        names_sources=len({track.source for track in tracks}) > 1,
        width=max(1, frame_count - 1),
    )


@project_page(Access.READ, "POST")
def playable(request: ProjectRequest, asset_id: str) -> HttpResponse:
    """Return the `url` of a copy that browsers can play, or else the `job` that makes it, to ask again with."""
    asset = _asset_of_type(request, asset_id, "video")
    if key := find_playable_copy(asset):
        return JsonResponse({"url": url_signer(request).stored(key)})
    if isinstance(asset, FrozenAsset):
        raise NotFound("No playable copy of this file has been made. Only today's videos can be converted.")
    job_id = request.validate(PlaybackForm)["job"]
    job = find_job(request.project, job_id) if job_id else jobs.start_video_conversion(asset, request.caller.user)
    if job.error:
        raise JobFailed(job.error["message"])
    return JsonResponse({"job": job.pk, "share": job.done / (job.total or 1)})


@login_not_required
@require_safe
def signed_thumbnail(request: HttpRequest, grant: str) -> HttpResponse:
    """Serve a thumbnail to whoever has its signed link. One that has been made before takes no SQL."""
    project_id, expires_at, asset_id, digest = read_thumbnail_grant(grant)
    project = Project(pk=project_id)
    if time.time() > expires_at:
        return _redirect_to_session_route(request, project, asset_id)
    max_age = _PREVIEW_MAX_AGE if digest else 0
    headers = {"Cache-Control": f"private, max-age={max_age}", "Content-Type": "image/jpeg"}
    with suppress(NotFound):
        return HttpResponse(open_store().read(previews.preview_key(project.pk, digest))[0], headers=headers)
    return HttpResponse(previews.get_thumbnail(find_asset(project, asset_id, or_trashed=True)), headers=headers)


def _redirect_to_session_route(request: HttpRequest, project: Project, asset_id: str) -> HttpResponse:
    """Let a page that has been open for long still get its pictures, by the route that checks the session."""
    name = Project.objects.filter(pk=project.pk).values_list("name", flat=True).first()
    if name is None or not request.user.is_authenticated:
        raise PermissionDenied("This link has expired.")
    return redirect("thumbnail", name, asset_id)


def _apply_sidebar_click(request: ProjectRequest, view: ViewState) -> ViewState:
    edit = request.validate(FilterEditForm)["edit"]
    return replace(view, query=sidebar.edit_query(request.project, view.query, edit, view.version)) if edit else view


def _shown_context(request: ProjectRequest, view: ViewState) -> dict[str, Any]:
    """Return the tiles and counts, and as `shown` the query that matches exactly what the grid shows.

    A lasso or an order that cannot be applied shows nothing, so that all matches are never taken for its results.
    """
    project, order = request.project, find_order(view)
    if not (order or view.lasso or view.per):
        return _results_context(request, view) | {"shown": view.query}
    count_assets(project, view.query, version=view.version)  # A mistake in the text is marked where it was typed.
    try:
        if order:
            context = arrange_results(request, view, order)
            counts = {unit: count_assets(project, context["shown"], unit) for unit in get_args(Unit)}
            context |= _evaluation_context(project, replace(view, query=context["shown"]))
            return context | {"order": order, "counts": counts}
        if view.per:
            return _frames_context(request, view)
        return _results_context(request, view) | {"shown": view.candidates}
    except (InvalidInput, NotFound, QueryError) as error:
        return {"view": view, "order_error": error, "shown": select_assets(project, [])}


def _frames_context(request: ProjectRequest, view: ViewState) -> dict[str, Any]:
    project = request.project
    shown = frames.widen_query(project, view)
    view = replace(view, sensor=view.sensor or frames.choose_sensor(project, shown, view.version))
    return _results_context(request, view) | frames.describe_frames(project, view, shown) | {"shown": shown}


def _narrow(view: ViewState) -> ViewState:
    """Return the view whose query has only the matches that get a tile."""
    return frames.narrow_to_frames(view) if view.per else replace(view, query=view.candidates)


def _page_of_tiles(request: ProjectRequest, view: ViewState, cursor: str = "") -> tuple[Page, list[Tile]]:
    page, tiles = page_of_tiles(request, _narrow(view), cursor)
    if view.per:
        frames.label_tiles(request, view, tiles)
    return page, tiles


def _results_context(request: ProjectRequest, view: ViewState) -> dict[str, Any]:
    """Return the tiles and counts. A wrong sort field or a position past the end falls back to the default."""
    sort_error = None
    if view.sort:
        try:
            get_catalogue(request.project, view.version, view.query).get_sort_field(view.sort.removeprefix("-"))
        except QueryError as error:
            sort_error = error
            view = replace(view, sort="")
    page, tiles = _page_of_tiles(request, view)
    if view.offset and not tiles:
        view = replace(view, offset=0)
        page, tiles = _page_of_tiles(request, view)
    narrow = _narrow(view)
    other_unit: Unit = "object" if view.unit == "asset" else "asset"
    counts = {view.unit: page.count, other_unit: count_assets(request.project, narrow.query, other_unit, view.version)}
    context: dict[str, Any] = {"view": view, "counts": counts, "page": page, "tiles": tiles, "sort_error": sort_error}
    return context | _evaluation_context(request.project, narrow)


def _evaluation_context(project: Project, view: ViewState) -> dict[str, Any]:
    if not view.evaluation:
        return {}
    return {
        "evaluation_id": find_outcomes(project, view.evaluation).evaluation_id,
        "tallies": tally_matches(project, view.query, view.version),
        "sorts": _OUTCOME_SORTS,
    }


def _find_shown_asset(request: ProjectRequest, asset_id: str, or_trashed: bool = False) -> Asset | FrozenAsset:
    return find_shown_asset(request.project, asset_id, request.validate(VersionForm)["version"], or_trashed)


def _video_context(request: ProjectRequest, asset: Asset | FrozenAsset) -> dict[str, Any]:
    """Return the address of a video. `is_copy` tells the browser that it cannot ask for a more playable one."""
    signer = url_signer(request)
    if key := find_playable_copy(asset):
        return {"video_url": signer.stored(key), "is_copy": True}
    if current := find_unchanged_asset(asset) if isinstance(asset, FrozenAsset) else asset:
        return {"video_url": signer.original(current), "is_copy": False}
    return {"video_url": request.url("original", asset.pk, **request.validate(VersionForm)), "is_copy": True}


def _asset_of_type(request: ProjectRequest, asset_id: str, wanted: str) -> Asset | FrozenAsset:
    asset = _find_shown_asset(request, asset_id, or_trashed=True)  # A labeling round may still be reviewing it.
    if asset.properties["type"] != wanted:
        raise NotFound(f"The asset {asset_id} is of type {asset.properties['type']}, not {wanted}.")
    return asset


def _preview_response(request: ProjectRequest, content: bytes, content_type: str) -> HttpResponse:
    """Return a preview, which the browser may keep if its address names the original's digest."""
    response = HttpResponse(content, content_type=content_type)
    max_age = _PREVIEW_MAX_AGE if request.validate(PreviewForm)["v"] else 0
    patch_cache_control(response, private=True, max_age=max_age)
    return response
