"""What can be done with a selection. Each action has a dialog that states the count, and a view that does it."""

from typing import Any

from django.http import HttpResponse
from django_htmx.http import trigger_client_event

from curation.accounts.access import Access
from curation.assets.catalogue import label_sources
from curation.browse import snippets
from curation.browse.fields import MOST_OFFERED, offered_fields
from curation.browse.forms import EXPORT_CHOICES, export_options, field_edit_of
from curation.browse.pages import Visit, project_page
from curation.browse.selection import Selection
from curation.browse.view_state import ViewState
from curation.browse.wording import counted
from curation.editing.bulk import start_edit
from curation.editing.edits import Edit, tag_edit
from curation.editing.typed_values import KINDS
from curation.exports.services import start_commit_and_export
from curation.query.facets import facets
from curation.query.parser import parse_query
from curation.query.tree import InSet, walk
from curation.sets import services as sets
from curation.sets.lookup import find_set, slug_of
from curation.sets.members import add_members, remove_members
from curation.sets.models import AssetSet
from scenebox.errors import NotFound


@project_page(Access.READ, "POST")
def action_dialog(visit: Visit, action: str) -> HttpResponse:
    selection = Selection.of(visit)
    context: dict[str, Any] = {"selection": selection, "count": selection.count(), "given": visit.given}
    if action in ("add-to-set", "remove-from-set"):
        in_view = {slug_of(node.reference) for node in walk(parse_query(visit.text("q"))) if isinstance(node, InSet)}
        changeable = visit.project.sets.listed().filter(live=False).order_by("locked", "-pk")[:MOST_OFFERED]
        context["sets"] = sorted(changeable, key=lambda each: (each.slug in in_view) == (action == "add-to-set"))
    elif action == "tag":
        context["tags"] = facets(visit.project, ["asset.tags"], "", 30)["asset.tags"].get("values", [])
    elif action == "set-field":
        fields = offered_fields(visit.project, limit=MOST_OFFERED)
        context |= {"kinds": KINDS, "fields": [f for f in fields if not f.name.startswith(("asset.", "object."))]}
    elif action == "export":
        context |= {"formats": EXPORT_CHOICES, "label_sources": label_sources(visit.project)}
    elif action == "python":
        context["snippets"] = snippets.of_view(visit, selection.query, ViewState.of(visit))
    elif action != "save-set":
        raise NotFound(f"There is no action {action[:40]!r}.")
    return visit.render(f"browse/actions/{action.replace('-', '_')}.html", **context)


@project_page(Access.WRITE)
def save_set(visit: Visit) -> HttpResponse:
    is_live = visit.text("kind") == "live"
    selection = Selection.of(visit)
    if not is_live:
        selection.confirm()
    asset_set = sets.create_set(visit.project, visit.caller.user, visit.text("name"), selection.query, live=is_live)
    return _clearing_selection(visit.go_to("set", asset_set.slug))


@project_page(Access.WRITE)
def add_to_set(visit: Visit) -> HttpResponse:
    selection, asset_set = _selection_and_set(visit)
    added = add_members(asset_set, selection.query)
    return _done(asset_set, f"Added {counted(added)} to", visit.number("count") - added, "already in it")


@project_page(Access.WRITE)
def remove_from_set(visit: Visit) -> HttpResponse:
    selection, asset_set = _selection_and_set(visit)
    removed = remove_members(asset_set, selection.query)
    return _done(asset_set, f"Removed {counted(removed)} from", visit.number("count") - removed, "not in it")


@project_page(Access.WRITE)
def tag(visit: Visit) -> HttpResponse:
    return _edit(visit, tag_edit(visit.text("tags"), remove="remove" in visit.given))


@project_page(Access.WRITE)
def set_field(visit: Visit) -> HttpResponse:
    return _edit(visit, field_edit_of(visit))


@project_page(Access.READ, "POST")
def export(visit: Visit) -> HttpResponse:
    selection, options = Selection.of(visit), export_options(visit)
    selection.confirm()
    job = start_commit_and_export(sets.hidden_set_for(visit.project, selection.query), visit.caller.user, *options)
    return visit.render("browse/jobs/_dialog.html", job=job)


def _selection_and_set(visit: Visit) -> tuple[Selection, AssetSet]:
    selection = Selection.of(visit)
    selection.confirm()
    return selection, find_set(visit.project, visit.text("set"))


def _edit(visit: Visit, edit: Edit) -> HttpResponse:
    job = start_edit(visit.project, visit.caller.user, Selection.of(visit).confirmed_ids(), edit)
    return _clearing_selection(visit.render("browse/jobs/_dialog.html", job=job))


def _done(asset_set: AssetSet, start: str, others: int, why: str) -> HttpResponse:
    message = f"{start} “{asset_set.name}”." + (f" {others:,} {'was' if others == 1 else 'were'} {why}." * (others > 0))
    response = trigger_client_event(HttpResponse(status=204), "done", {"message": message})
    return trigger_client_event(_clearing_selection(response), "data-changed")


def _clearing_selection(response: HttpResponse) -> HttpResponse:
    return trigger_client_event(response, "selection-used")
