"""The routes through which the viewer saves annotations, reads them again, and learns the project's classes."""

from django.http import HttpResponse, JsonResponse

from curation.accounts.access import Access
from curation.assets.catalogue import class_list
from curation.assets.fields import format_key
from curation.assets.models import Field
from curation.assets.services import find_asset
from curation.browse.palette import Palette
from curation.browse.viewer import render_edited, viewer_context
from curation.core.pages import ProjectRequest, by_flag, project_page
from curation.editing import annotations, viewer_edits
from curation.editing.viewer_forms import (
    AddForm,
    AnnotationForm,
    ChangeForm,
    EditForm,
    NewLabelForm,
    RestoreAnnotationForm,
)
from curation.query.facets import get_facets

_MAX_SUGGESTIONS = 2_000


@project_page(Access.READ)
def annotation_list(request: ProjectRequest, asset_id: str) -> HttpResponse:
    """Show an asset's annotations and their shapes as they are now."""
    context = viewer_context(request, find_asset(request.project, asset_id))
    return request.render("browse/viewer/_annotations.html", sends_shapes=True, **context)


@project_page(Access.READ)
def suggestions(request: ProjectRequest) -> HttpResponse:
    """Return the classes in use with their colours, commonest first, the declared ones, and attributes' names."""
    project, palette = request.project, Palette(request.project)
    [facet] = get_facets(project, ["object.label"], "", _MAX_SUGGESTIONS, "object").values()
    used = [str(entry["value"]) for entry in facet.get("values", [])]
    entries = project.fields.filter(scope=Field.Scope.ATTRIBUTE, type=Field.ANY_TYPE, count__gt=0)
    paths = entries.order_by("-count", "path").values_list("path", flat=True)[:_MAX_SUGGESTIONS]
    return JsonResponse(
        {
            "used": [[label, palette[label]] for label in used],
            "declared": class_list(project)[:_MAX_SUGGESTIONS],
            "attributes": [path for path in paths if format_key(path) == path],
        }
    )


@project_page(Access.WRITE)
def add_annotation(request: ProjectRequest, asset_id: str) -> HttpResponse:
    asset, data = find_asset(request.project, asset_id), request.validate(AddForm)
    with viewer_edits.applying_once(asset, data["key"], data["digest"], data["age"]) as is_new:
        if is_new:
            geometry = data["geometry"] or {}
            viewer_edits.add(asset, data["new_id"], data["label"], data["label_source"], geometry, data["frame"])
    return HttpResponse(status=204)


@project_page(Access.WRITE)
def accept_prediction(request: ProjectRequest, asset_id: str, annotation_id: str) -> HttpResponse:
    asset, data = find_asset(request.project, asset_id), request.validate(NewLabelForm)
    with viewer_edits.applying_once(asset, data["key"], data["digest"], data["age"]) as is_new:
        if is_new:
            viewer_edits.accept(asset, annotation_id, data["new_id"], data["label_source"], data["seen"])
    return HttpResponse(status=204)


@project_page(Access.WRITE)
def change_annotation(request: ProjectRequest, asset_id: str, annotation_id: str) -> HttpResponse:
    asset, data = find_asset(request.project, asset_id), request.validate(ChangeForm)
    with viewer_edits.applying_once(asset, data["key"], data["digest"], data["age"]) as is_new:
        if is_new:
            viewer_edits.change(asset, annotation_id, data["seen"], data["label"], data["geometry"], data["attribute"])
    return HttpResponse(status=204)


@project_page(Access.WRITE)
def delete_annotation(request: ProjectRequest, asset_id: str, annotation_id: str) -> HttpResponse:
    asset, data = find_asset(request.project, asset_id), request.validate(EditForm)
    with viewer_edits.applying_once(asset, data["key"], data["digest"], data["age"]) as is_new:
        if is_new:
            viewer_edits.delete(asset, annotation_id, data["seen"])
    return HttpResponse(status=204)


@project_page(Access.WRITE, purpose=by_flag("remove", "Delete an annotation", "Change an annotation"))
def edit_annotation(request: ProjectRequest, asset_id: str, annotation_id: str) -> HttpResponse:
    """Correct or delete an annotation from a plain form, and show the viewer's details."""
    asset = find_asset(request.project, asset_id)
    data = request.validate(AnnotationForm)
    if data["remove"]:
        annotations.delete_annotation(asset, annotation_id)
    else:
        viewer_edits.correct_box(asset, annotation_id, data["label"], data["bbox"])
    return render_edited(request, asset)


@project_page(Access.WRITE)
def restore_annotation(request: ProjectRequest, asset_id: str) -> HttpResponse:
    asset = find_asset(request.project, asset_id)
    data = request.validate(RestoreAnnotationForm)
    annotations.restore_annotation(asset, data["annotation"], data["place"])
    return render_edited(request, asset)
