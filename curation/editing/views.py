"""The pages that edit the grid's selection, and those that edit the asset in the viewer."""

from typing import Any

from django.http import HttpResponse

from curation.accounts.access import Access
from curation.assets.services import find_asset
from curation.browse.fields import MAX_CHOICES, field_choices
from curation.browse.selection import GridSelection, clear_selection, selection_dialog
from curation.browse.viewer import render_edited
from curation.core.causes import name_change
from curation.core.pages import ProjectRequest, project_page
from curation.core.parsing import VALUE_KINDS
from curation.editing import annotations
from curation.editing.forms import AnnotationForm, FieldForm, RestoreAnnotationForm, TagAssetForm, TagSelectionForm
from curation.editing.jobs import start_edit
from curation.editing.services import Edit, apply_edit
from curation.query.facets import get_facets

_TAGS_SUGGESTED = 30


@selection_dialog("tag", "editing/_tag_dialog.html")
def tag_dialog_context(request: ProjectRequest, selection: GridSelection) -> dict[str, Any]:
    facet = get_facets(request.project, ["asset.tags"], "", _TAGS_SUGGESTED)["asset.tags"]
    return {"tags": facet.get("values", [])}


@project_page(Access.WRITE)
def tag(request: ProjectRequest) -> HttpResponse:
    return _edit_selection(request, **request.validate(TagSelectionForm))


@selection_dialog("set-field", "editing/_set_field_dialog.html")
def set_field_dialog_context(request: ProjectRequest, selection: GridSelection) -> dict[str, Any]:
    fields = field_choices(request.project, limit=MAX_CHOICES)
    return {"kinds": VALUE_KINDS, "fields": [field for field in fields if field.is_user_metadata]}


@project_page(Access.WRITE)
def set_field(request: ProjectRequest) -> HttpResponse:
    return _edit_selection(request, **request.validate(FieldForm, project=request.project))


@project_page(Access.WRITE)
def edit_tags(request: ProjectRequest, asset_id: str) -> HttpResponse:
    return _edit_asset(request, asset_id, **request.validate(TagAssetForm))


@project_page(Access.WRITE)
def edit_field(request: ProjectRequest, asset_id: str) -> HttpResponse:
    return _edit_asset(request, asset_id, **request.validate(FieldForm, project=request.project))


@project_page(Access.WRITE)
def edit_annotation(request: ProjectRequest, asset_id: str, annotation_id: str) -> HttpResponse:
    """Correct or delete an annotation."""
    asset = find_asset(request.project, asset_id)
    data = request.validate(AnnotationForm)
    name_change(f"{'Delete' if data['remove'] else 'Edit'} an annotation of {asset.properties['name']}")
    if data["remove"]:
        annotations.delete_annotation(asset, annotation_id)
    else:
        annotations.fix_annotation(asset, annotation_id, data["label"], data["bbox"])
    return render_edited(request, asset)


@project_page(Access.WRITE)
def restore_annotation(request: ProjectRequest, asset_id: str) -> HttpResponse:
    asset = find_asset(request.project, asset_id)
    data = request.validate(RestoreAnnotationForm)
    name_change(f"Restore an annotation of {asset.properties['name']}")
    annotations.restore_annotation(asset, data["annotation"], data["place"])
    return render_edited(request, asset)


def _edit_selection(request: ProjectRequest, edit: Edit) -> HttpResponse:
    ids = GridSelection.from_request(request).confirmed_ids()
    job = start_edit(request.project, request.caller.user, ids, edit)
    return clear_selection(request.render("jobs/_dialog.html", job=job))


def _edit_asset(request: ProjectRequest, asset_id: str, edit: Edit) -> HttpResponse:
    asset = find_asset(request.project, asset_id)
    name_change(f"{edit} on {asset.properties['name']}")
    apply_edit(request.project, [asset.pk], edit)
    return render_edited(request, asset)
