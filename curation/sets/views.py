"""The list of sets, a set's page, and the dialogs that put the grid's selection into a set."""

from typing import Any

import numpy as np
from django.contrib import messages
from django.db.models import Max, Q
from django.http import HttpResponse
from django_htmx.http import trigger_client_event

from curation.accounts.access import Access
from curation.assets.catalogue import label_sources
from curation.assets.revisions import current_revision
from curation.browse.fields import MAX_CHOICES
from curation.browse.selection import GridSelection, clear_selection, keep_selection, selection_dialog
from curation.browse.tiles import page_of_tiles
from curation.browse.view_state import ViewState
from curation.core.formatting import format_count
from curation.core.pages import ProjectRequest, by_flag, project_page
from curation.query.language.parser import parse_query
from curation.query.language.tree import InSet, walk
from curation.query.services import count_assets, matching_ids
from curation.sets import services
from curation.sets.forms import (
    LockForm,
    NewSetForm,
    RenameForm,
    SetListForm,
    SetPageForm,
    SetQueryForm,
    TargetSetForm,
    get_origin,
)
from curation.sets.lookup import find_set, make_slug, members_query
from curation.sets.members import add_members, remove_members
from curation.sets.models import AssetSet
from curation.sets.snippets import build_set_snippets
from scenebox.errors import QueryError

_SETS_PER_PAGE = 50
_VERSIONS_PER_PAGE = 20
_MEMBERS_SHOWN = 12


@project_page(Access.READ)
def set_list(request: ProjectRequest) -> HttpResponse:
    data = request.validate(SetListForm)
    search, shows_deleted = data["name"], data["deleted"]
    deleted = request.project.sets.filter(hidden=False, deleted_at__isnull=False)
    sets = (deleted if shows_deleted else request.project.sets.listed()).select_related("created_by")
    sets = sets.filter(Q(name__icontains=search) | Q(slug__icontains=search))
    newest_first = sets.annotate(newest=Max("versions__number")).order_by("-pk")
    page = request.paginate(newest_first, _SETS_PER_PAGE)
    context = {"page": page, "search": search, "shows_deleted": shows_deleted, "deleted_count": deleted.count()}
    return request.render("sets/list.html", **context)


@project_page(Access.READ)
def set_size(request: ProjectRequest, set_id: str) -> HttpResponse:
    """Return a set's size as text. The list loads these one by one, since each live set is a query."""
    try:
        size = f"{count_assets(request.project, members_query(find_set(request.project, set_id))):,}"
    except QueryError:
        size = "Its query is broken"
    return HttpResponse(size, content_type="text/plain")


@project_page(Access.READ)
def set_page(request: ProjectRequest, set_id: str) -> HttpResponse:
    """Show the whole page or, for htmx, the part that changes while the set is being packed."""
    asset_set = find_set(request.project, set_id, or_deleted=True)
    context: dict[str, Any] = {"set": asset_set, **_versions_context(request, asset_set)}
    if request.targets("versions"):
        return request.render("sets/_versions.html", **context, is_fragment=True)
    if not asset_set.deleted_at:
        view = ViewState(members_query(asset_set))
        try:
            members, tiles = page_of_tiles(request, view, limit=_MEMBERS_SHOWN)
            context |= {"view": view, "tiles": tiles, "count": members.count}
        except QueryError as error:
            context["error"] = error
    return request.render("sets/set.html", **context)


@project_page(Access.WRITE)
def rename_set(request: ProjectRequest, set_id: str) -> HttpResponse:
    asset_set = find_set(request.project, set_id)
    services.rename_set(asset_set, request.validate(RenameForm)["name"])
    return request.redirect("set", asset_set.slug)


@project_page(Access.WRITE)
def change_query(request: ProjectRequest, set_id: str) -> HttpResponse:
    asset_set = find_set(request.project, set_id)
    services.change_query(asset_set, request.validate(SetQueryForm)["q"])
    return request.redirect("set", asset_set.slug)


@project_page(Access.WRITE, purpose=by_flag("locked", "Lock a set", "Unlock a set"))
def lock_set(request: ProjectRequest, set_id: str) -> HttpResponse:
    asset_set = find_set(request.project, set_id)
    services.set_locked(asset_set, request.validate(LockForm)["locked"])
    return request.redirect("set", asset_set.slug)


@project_page(Access.WRITE)
def delete_set(request: ProjectRequest, set_id: str) -> HttpResponse:
    asset_set = find_set(request.project, set_id)
    services.delete_set(asset_set)
    messages.success(request.http, f"Moved the set “{asset_set.name}” to the trash. Its assets and versions stay.")
    return request.redirect("sets")


@project_page(Access.WRITE)
def restore_set(request: ProjectRequest, set_id: str) -> HttpResponse:
    asset_set = services.restore_set(find_set(request.project, set_id, or_deleted=True))
    return request.redirect("set", asset_set.slug)


def _versions_context(request: ProjectRequest, asset_set: AssetSet) -> dict[str, Any]:
    newest_first = asset_set.versions.order_by("-number").select_related("snapshot", "created_by")
    versions = request.paginate(newest_first.prefetch_related("snapshot__packs", "snapshot__plans"), _VERSIONS_PER_PAGE)
    newest = newest_first.first()
    commits = Q(kind__in=["commit", "commit_and_pack"], params__set=asset_set.pk)
    packs = Q(kind__in=["pack", "pack_media"], params__version__in=[version.pk for version in versions])
    return {
        "versions": versions,
        "newest": newest,
        "may_have_changed": newest and newest.checked_revision != current_revision(request.project),
        "job": request.project.jobs.filter(commits | packs).order_by("pk").last(),
        "unchanged": _describe_unchanged_commit(request, commits),
        "snippets": build_set_snippets(request, str(newest or asset_set), newest),
        "label_sources": label_sources(request.project),
    }


def _describe_unchanged_commit(request: ProjectRequest, commits: Q) -> dict[str, Any] | None:
    """Return the job of the user's commit and the version that it found, if it has found nothing new."""
    job_id = request.validate(SetPageForm)["commit"]
    job = request.project.jobs.filter(commits, pk=job_id, result__is_new_version=False).first() if job_id else None
    return {"version": job.result["version"].rpartition("@")[2], "job": job} if job else None


@project_page(Access.WRITE)
def save_set(request: ProjectRequest) -> HttpResponse:
    data = request.validate(NewSetForm)
    is_live = data["kind"] == "live"
    selection = GridSelection.from_request(request, allows_version=not is_live)
    selected = 0 if is_live else selection.confirm()
    choice = _choose_assets(selection)
    choice |= {"live": is_live, "origin": get_origin(selection)}
    asset_set = services.create_set(request.project, request.caller.user, data["name"], **choice)
    if selection.version and (deleted := selected - len(choice["ids"])):
        messages.warning(request.http, f"Left out {format_count(deleted)} that the project no longer has.")
    return clear_selection(request.redirect("set", asset_set.slug))


@project_page(Access.WRITE)
def add_to_set(request: ProjectRequest) -> HttpResponse:
    selection = GridSelection.from_request(request, allows_version=True)
    selected = selection.confirm()
    asset_set = find_set(request.project, request.validate(TargetSetForm)["set"])
    response = keep_selection(HttpResponse(status=204), selection)
    added = add_members(asset_set, **_choose_assets(selection))
    reason = "already in it, or deleted" if selection.version else "already in it"
    return _members_changed(response, f"Added {format_count(added)} to “{asset_set.name}”.", selected - added, reason)


@project_page(Access.WRITE)
def remove_from_set(request: ProjectRequest) -> HttpResponse:
    selection = GridSelection.from_request(request, allows_version=True)
    selected = selection.confirm()
    asset_set = find_set(request.project, request.validate(TargetSetForm)["set"])
    response = keep_selection(HttpResponse(status=204), selection)
    removed = remove_members(asset_set, **_choose_assets(selection))
    message = f"Removed {format_count(removed)} from “{asset_set.name}”."
    return _members_changed(response, message, selected - removed, "not in it")


def _choose_assets(selection: GridSelection) -> dict[str, Any]:
    """Return the `query` or the `ids` of the selection. Those of a version leave out the deleted assets."""
    if not selection.version:
        return {"query": selection.query}
    existing = matching_ids(selection.project, members_query(selection.version))
    return {"ids": list(map(str, np.intersect1d(selection.confirmed_ids(), existing)))}


def _members_changed(response: HttpResponse, message: str, unchanged: int, reason: str) -> HttpResponse:
    """Tell the grid what was done, and why the rest of the selection needed no change."""
    if unchanged > 0:
        message += f" {unchanged:,} {'was' if unchanged == 1 else 'were'} {reason}."
    return trigger_client_event(trigger_client_event(response, "done", {"message": message}), "data-changed")


@selection_dialog("save-set", "sets/_save_dialog.html", allows_version=True)
def save_dialog_context(request: ProjectRequest, selection: GridSelection) -> dict[str, Any]:
    return {}


@selection_dialog("add-to-set", "sets/_add_dialog.html", allows_version=True)
def add_dialog_context(request: ProjectRequest, selection: GridSelection) -> dict[str, Any]:
    return {"sets": _static_sets(request, selection, named_first=False)}


@selection_dialog("remove-from-set", "sets/_remove_dialog.html", allows_version=True)
def remove_dialog_context(request: ProjectRequest, selection: GridSelection) -> dict[str, Any]:
    return {"sets": _static_sets(request, selection, named_first=True)}


def _static_sets(request: ProjectRequest, selection: GridSelection, named_first: bool) -> list[AssetSet]:
    """Return the static sets, with those that the grid's query names either first or last."""
    named = {make_slug(node.reference) for node in walk(parse_query(selection.grid_query)) if isinstance(node, InSet)}
    sets = request.project.sets.listed().filter(live=False).order_by("locked", "-pk")[:MAX_CHOICES]
    return sorted(sets, key=lambda asset_set: (asset_set.slug in named) != named_first)
