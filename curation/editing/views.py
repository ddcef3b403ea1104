import json
from typing import Any

from django.http import HttpResponse

from curation.accounts.access import Access
from curation.assets.services import find_asset
from curation.browse.fields import MAX_CHOICES, field_choices
from curation.browse.selection import GridSelection, clear_selection, selection_dialog
from curation.browse.viewer import BOX_FIELDS, render_edited
from curation.core.pages import ProjectRequest, project_page
from curation.core.parsing import VALUE_KINDS, parse_number, parse_value
from curation.editing import labels
from curation.editing.bulk import start_edit
from curation.editing.edits import Edit, apply_edit, tag_edit
from curation.editing.forms import field_edit_of
from curation.query.facets import facets


@project_page(Access.WRITE)
def tag(request: ProjectRequest) -> HttpResponse:
    return _edit_selection(request, tag_edit(request.text("tags"), remove="remove" in request.data))


@project_page(Access.WRITE)
def set_field(request: ProjectRequest) -> HttpResponse:
    return _edit_selection(request, field_edit_of(request))


def _edit_selection(request: ProjectRequest, edit: Edit) -> HttpResponse:
    job = start_edit(request.project, request.caller.user, GridSelection.from_request(request).confirmed_ids(), edit)
    return clear_selection(request.render("jobs/_dialog.html", job=job))


@project_page(Access.WRITE)
def edit_tags(request: ProjectRequest, asset_id: str) -> HttpResponse:
    is_removal = "remove" in request.data
    return _edit_asset(
        request, asset_id, Edit("untag", [request.text("remove")]) if is_removal else tag_edit(request.text("tags"))
    )


@project_page(Access.WRITE)
def edit_field(request: ProjectRequest, asset_id: str) -> HttpResponse:
    return _edit_asset(request, asset_id, field_edit_of(request))


@project_page(Access.WRITE)
def edit_annotation(request: ProjectRequest, asset_id: str, annotation_id: str) -> HttpResponse:
    asset = find_asset(request.project, asset_id)
    if "remove" in request.data:
        deleted, place = labels.delete_annotation(asset, annotation_id)
        return render_edited(
            request, asset, deleted={"label": deleted["label"], "json": json.dumps(deleted), "place": place}
        )
    box = [parse_number(request.text(name)) for name in BOX_FIELDS] if "x" in request.data else None
    labels.fix_annotation(asset, annotation_id, request.text("label"), box)
    return render_edited(request, asset)


@project_page(Access.WRITE)
def restore_annotation(request: ProjectRequest, asset_id: str) -> HttpResponse:
    asset = find_asset(request.project, asset_id)
    labels.restore_annotation(asset, parse_value(request.text("annotation"), "json"), request.number("place"))
    return render_edited(request, asset)


def _edit_asset(request: ProjectRequest, asset_id: str, edit: Edit) -> HttpResponse:
    asset = find_asset(request.project, asset_id)
    apply_edit(request.project, [asset.pk], edit)
    return render_edited(request, asset)


@selection_dialog("tag", "editing/_tag_dialog.html")
def tag_dialog_context(request: ProjectRequest, selection: GridSelection) -> dict[str, Any]:
    return {"tags": facets(request.project, ["asset.tags"], "", 30)["asset.tags"].get("values", [])}


@selection_dialog("set-field", "editing/_set_field_dialog.html")
def set_field_dialog_context(request: ProjectRequest, selection: GridSelection) -> dict[str, Any]:
    fields = field_choices(request.project, limit=MAX_CHOICES)
    return {"kinds": VALUE_KINDS, "fields": [f for f in fields if not f.name.startswith(("asset.", "object."))]}
