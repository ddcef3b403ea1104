"""The dialogs that edit the objects which are selected in Crops."""

from typing import Any

from django.http import HttpResponse

from curation.accounts.access import Access
from curation.assets.catalogue import class_list
from curation.assets.models import Field
from curation.browse.fields import MAX_CHOICES
from curation.browse.selection import GridSelection, clear_selection, keep_selection, selection_dialog
from curation.core.pages import ProjectRequest, by_flag, project_page
from curation.core.parsing import VALUE_KINDS
from curation.editing.forms import AttributeForm, RelabelForm, TagObjectsForm
from curation.editing.objects import EDIT_OBJECTS, TAGS_ATTRIBUTE, ObjectEdit, refuse_evaluation, start_object_edit
from curation.jobs.models import Job
from curation.jobs.results import job_context, job_counts
from curation.query.facets import get_facets
from curation.query.language.fields import OBJECT_FIELDS
from curation.query.language.filters import SHOW_PREDICTIONS
from scenebox.errors import InvalidInput

Context = dict[str, Any]
_TAGS_SUGGESTED = 30


@selection_dialog("relabel-objects", "editing/objects/_relabel_dialog.html")
def relabel_dialog_context(request: ProjectRequest, selection: GridSelection) -> Context:
    _check_editable(selection)
    labels = dict.fromkeys([*_list_values(request, "label", MAX_CHOICES), *class_list(request.project)])
    return {"labels": list(labels)[:MAX_CHOICES]}


@project_page(Access.WRITE)
def relabel_objects(request: ProjectRequest) -> HttpResponse:
    return _edit_selection(request, **request.validate(RelabelForm))


@selection_dialog("tag-objects", "editing/objects/_tag_dialog.html")
def tag_dialog_context(request: ProjectRequest, selection: GridSelection) -> Context:
    _check_editable(selection)
    has_tags = TAGS_ATTRIBUTE in _list_attributes(request)
    return {"tags": _list_values(request, TAGS_ATTRIBUTE, _TAGS_SUGGESTED) if has_tags else []}


@project_page(Access.WRITE, purpose=by_flag("remove", "Untag objects", "Tag objects"))
def tag_objects(request: ProjectRequest) -> HttpResponse:
    return _edit_selection(request, **request.validate(TagObjectsForm))


@selection_dialog("set-attribute", "editing/objects/_attribute_dialog.html")
def attribute_dialog_context(request: ProjectRequest, selection: GridSelection) -> Context:
    _check_editable(selection)
    names = [f"attributes.{path}" if path in OBJECT_FIELDS else path for path in _list_attributes(request)]
    return {"kinds": VALUE_KINDS, "attributes": names}


@project_page(Access.WRITE, purpose=by_flag("remove", "Remove an attribute of objects", "Set an attribute of objects"))
def set_attribute(request: ProjectRequest) -> HttpResponse:
    return _edit_selection(request, **request.validate(AttributeForm, project=request.project))


@selection_dialog("delete-objects", "editing/objects/_delete_dialog.html")
def delete_dialog_context(request: ProjectRequest, selection: GridSelection) -> Context:
    _check_editable(selection)
    return {}


@project_page(Access.WRITE)
def delete_objects(request: ProjectRequest) -> HttpResponse:
    return _edit_selection(request, ObjectEdit("delete"))


@job_context(EDIT_OBJECTS)
def edit_job_context(request: ProjectRequest, job: Job) -> Context:
    done = "deleted" if job.params["edit"]["action"] == "delete" else "changed"
    return {"counts": job_counts(job, updated="assets", annotations=f"objects {done}")}


def _edit_selection(request: ProjectRequest, edit: ObjectEdit) -> HttpResponse:
    selection = GridSelection.from_request(request)
    _check_editable(selection)
    job = start_object_edit(request.project, request.caller.user, selection.confirmed_members(), edit)
    response = request.render("jobs/_dialog.html", job=job)
    return clear_selection(response) if edit.action == "delete" else keep_selection(response, selection)


def _check_editable(selection: GridSelection) -> None:
    if selection.unit != "object":
        raise InvalidInput("This is done to objects. Switch to Crops, and select some.")
    refuse_evaluation(selection.grid_query)


def _list_values(request: ProjectRequest, name: str, limit: int) -> list[str]:
    [facet] = get_facets(request.project, [f"object.{name}"], SHOW_PREDICTIONS, limit, "object").values()
    return [entry["value"] for entry in facet.get("values", [])]


def _list_attributes(request: ProjectRequest) -> list[str]:
    fields = request.project.fields.filter(scope=Field.Scope.ATTRIBUTE, type=Field.ANY_TYPE, count__gt=0)
    return list(fields.order_by("-count", "path").values_list("path", flat=True)[:MAX_CHOICES])
