"""The pages that edit the grid's selection or the asset in the viewer, and the page of classes."""

import json
from typing import Any

from django.db import transaction
from django.http import HttpResponse
from django_htmx.http import reswap, retarget

from curation.accounts.access import Access
from curation.assets.catalogue import label_sources
from curation.assets.differences import ABSENT, get_value, is_same
from curation.assets.fields import format_path
from curation.assets.services import find_asset
from curation.browse.fields import MAX_CHOICES, field_choices
from curation.browse.palette import Palette
from curation.browse.selection import GridSelection, keep_selection, selection_dialog
from curation.browse.viewer import format_attribute, render_edited
from curation.core.formatting import format_value
from curation.core.pages import ProjectRequest, by_flag, project_page
from curation.core.parsing import VALUE_KINDS
from curation.editing.annotations import lock_asset
from curation.editing.classes import ClassScope, start_rename
from curation.editing.forms import (
    ClassListForm,
    FieldConfirmationForm,
    FieldForm,
    RenameClassesForm,
    TagAssetForm,
    TagSelectionForm,
)
from curation.editing.jobs import start_edit
from curation.editing.services import Edit, edit_asset
from curation.query.facets import get_facets
from curation.query.language.filters import all_of
from curation.query.services import count_assets
from scenebox.errors import Conflict, QueryError

_TAGS_SUGGESTED = 30
_CLASSES_PER_PAGE = 50


@selection_dialog("tag", "editing/_tag_dialog.html")
def tag_dialog_context(request: ProjectRequest, selection: GridSelection) -> dict[str, Any]:
    facet = get_facets(request.project, ["asset.tags"], "", _TAGS_SUGGESTED)["asset.tags"]
    return {"tags": facet.get("values", [])}


@project_page(Access.WRITE, purpose=by_flag("remove", "Untag assets", "Tag assets"))
def tag(request: ProjectRequest) -> HttpResponse:
    return _edit_selection(request, **request.validate(TagSelectionForm))


@selection_dialog("set-field", "editing/_set_field_dialog.html")
def set_field_dialog_context(request: ProjectRequest, selection: GridSelection) -> dict[str, Any]:
    fields = field_choices(request.project, limit=MAX_CHOICES)
    return {"kinds": VALUE_KINDS, "fields": [field for field in fields if field.is_user_metadata]}


@project_page(Access.WRITE, purpose=by_flag("remove", "Remove a field of assets", "Set a field of assets"))
def set_field(request: ProjectRequest) -> HttpResponse:
    """Set or remove a field on the selection. Before values are removed, the user is told how many and must agree."""
    edit = request.validate(FieldForm, project=request.project)["edit"]
    if edit.action == "unset" and not request.validate(FieldConfirmationForm)["confirmed"]:
        selection, field = GridSelection.from_request(request), format_path(edit.names)
        if holder_count := count_assets(request.project, all_of(selection.query, f"exists({field})")):
            context = {"selection": selection, "count": selection.confirm(), "holder_count": holder_count}
            return request.render("editing/_remove_field_dialog.html", field=field, **context)
    return _edit_selection(request, edit)


@project_page(Access.WRITE, purpose=by_flag("remove", "Untag an asset", "Tag an asset"))
def edit_tags(request: ProjectRequest, asset_id: str) -> HttpResponse:
    edit = request.validate(TagAssetForm)["edit"]
    asset = find_asset(request.project, asset_id)
    edit_asset(asset, edit)
    return render_edited(request, asset)


@project_page(Access.WRITE, purpose=by_flag("remove", "Remove a field of an asset", "Set a field of an asset"))
def edit_field(request: ProjectRequest, asset_id: str) -> HttpResponse:
    """Set or remove a field of one asset. A value that the user has not seen is replaced only once they agree."""
    edit = request.validate(FieldForm, project=request.project)["edit"]
    intent = request.validate(FieldConfirmationForm)
    asset = find_asset(request.project, asset_id)
    with transaction.atomic():
        lock_asset(asset)
        asset.refresh_from_db(fields=["metadata"])
        value = get_value(asset.metadata, edit.names)
        is_checked = (intent["is_new"] or intent["seen"] is not None) and not intent["confirmed"]
        if is_checked and value not in (ABSENT, None) and format_attribute(value) != intent["seen"]:
            context = {"field": format_path(edit.names), "value": format_value(value)}
            if edit.action == "unset":
                raise Conflict("Somebody has set {field} to {value} meanwhile, so it stays.".format(**context))
            if not is_same(value, json.loads(edit.value_json)):
                response = request.render("editing/_replace_field.html", **context)
                return reswap(retarget(response, "#field-confirmation"), "outerHTML")
        edit_asset(asset, edit)
    return render_edited(request, asset)


@project_page(Access.READ)
def class_list_page(request: ProjectRequest) -> HttpResponse:
    data = request.validate(ClassListForm)
    scope = ClassScope(request.project, data["label_source"], data["q"])
    sources = dict.fromkeys([*label_sources(request.project), scope.label_source])
    context = {"scope": scope, "search": data["name"], "label_sources": sources}
    try:
        counts = scope.count_annotations()
        listed = [label for label in counts if data["name"].casefold() in label.casefold()]
        page = request.paginate(listed, _CLASSES_PER_PAGE)
        rows = _build_class_rows(request, scope, {label: counts[label] for label in page})
    except QueryError as error:
        return request.render("editing/classes.html", query_error=error, **context)
    total = sum(counts[label] for label in listed)
    return request.render("editing/classes.html", page=page, rows=rows, annotation_count=total, **context)


def _build_class_rows(request: ProjectRequest, scope: ClassScope, counts: dict[str, int]) -> list[dict[str, Any]]:
    palette = Palette(request.project)
    asset_counts = scope.count_assets_by_class(list(counts))
    in_scope = {"label_source": scope.label_source, "q": scope.query}
    return [
        {
            "label": label,
            "colour": palette[label],
            "annotations": count,
            "assets": asset_counts[label],
            "assets_url": request.url("explore", q=scope.build_query([label])),
            "objects_url": request.url("explore", q=scope.build_query([label]), mode="objects"),
            "rename_url": request.url("rename-classes-dialog", labels=label, **in_scope),
        }
        for label, count in counts.items()
    ]


@project_page(Access.WRITE, "GET")
def rename_classes_dialog(request: ProjectRequest) -> HttpResponse:
    """Show the dialog, or while a name is typed only its sentence about what would change."""
    data = request.validate(RenameClassesForm)
    scope = ClassScope(request.project, data["label_source"], data["q"])
    counts = scope.count_annotations()
    changing = set(data["labels"]) - {data["name"]}
    return request.render(
        "editing/_rename_effect.html" if request.targets("rename-effect") else "editing/_rename_dialog.html",
        scope=scope,
        labels=data["labels"],
        name=data["name"],
        known=list(counts)[:MAX_CHOICES],
        chosen_count=sum(counts.get(label, 0) for label in set(data["labels"])),
        annotation_count=sum(counts.get(label, 0) for label in changing),
        asset_count=count_assets(request.project, scope.build_query(changing)) if changing else 0,
        joined_count=counts.get(data["name"], 0) if changing else 0,
    )


@project_page(Access.WRITE)
def rename_classes(request: ProjectRequest) -> HttpResponse:
    data = request.validate(RenameClassesForm)
    scope = ClassScope(request.project, data["label_source"], data["q"])
    names = dict.fromkeys(data["labels"], data["name"])
    counts = scope.count_annotations()
    count = sum(counts.get(label, 0) for label in names)
    if data["count"] not in (None, count):
        raise Conflict(f"There are now {count:,} annotations, not {data['count']:,}. Nothing was done; start again.")
    if len(names) > 1:
        names.pop(data["name"], None)
    return request.render("jobs/_dialog.html", job=start_rename(scope, request.caller.user, names))


def _edit_selection(request: ProjectRequest, edit: Edit) -> HttpResponse:
    selection = GridSelection.from_request(request)
    job = start_edit(request.project, request.caller.user, selection.confirmed_ids(), edit)
    return keep_selection(request.render("jobs/_dialog.html", job=job), selection)
