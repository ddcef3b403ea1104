"""The page of the trash, and the dialogs that say what depends on a thing before it is deleted."""

from contextlib import suppress
from typing import Any, TypeVar

from django.contrib import messages
from django.db.models import Model, QuerySet
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django_htmx.http import HttpResponseClientRedirect, HttpResponseClientRefresh, trigger_client_event

from curation.accounts.access import Access
from curation.assets.services import describe_assets, fetch_trashed_ids, find_asset
from curation.browse.selection import GridSelection, clear_selection, selection_dialog
from curation.browse.tiles import TileBuilder
from curation.core.causes import name_change
from curation.core.formatting import format_count
from curation.core.pages import ProjectRequest, project_page
from curation.evaluation.services import list_evaluations
from curation.history.undo import start_undo
from curation.indexing.browsing import is_in_store
from curation.jobs.models import Job
from curation.labeling import services as labeling
from curation.query.services import count_assets, matching_ids
from curation.runs.services import get_outside_users_of, get_users_of
from curation.sets.lookup import find_set, find_version
from curation.sets.services import restore_set
from curation.trash import dependants, label_sources, projects
from curation.trash.assets import ASSETS_PER_CHUNK, describe_move, move_assets, start_move
from curation.trash.forms import ForceForm, LabelSourceForm, ProjectNameForm, SchemaForm
from curation.trash.purge import find_holders
from curation.trash.services import get_trash, start_emptying
from curation.trash.sources import fetch_asset_ids, start_source_deletion
from curation.trash.versions import start_version_deletion
from scenebox.errors import Conflict, NotFound

Row = TypeVar("Row", bound=Model)
_ASSETS_PER_PAGE = 48
_ROWS_SHOWN = 100


@project_page(Access.READ)
def trash_page(request: ProjectRequest) -> HttpResponse:
    trash = get_trash(request.project)
    page = request.paginate(trash.assets.values_list("pk", flat=True), _ASSETS_PER_PAGE)
    builder = TileBuilder(request)
    return request.render(
        "trash/page.html",
        page=page,
        tiles=[builder.asset_tile(asset) for asset in describe_assets(list(page))],
        sets=trash.sets[:_ROWS_SHOWN],
        label_sources=trash.label_sources[:_ROWS_SHOWN],
        schemas=trash.schemas[:_ROWS_SHOWN],
        holders=find_holders(request.project),
        holding_evaluations=list_evaluations(request.project).filter(purged_count__gt=0),
    )


@selection_dialog("delete", "trash/_delete_assets.html")
def delete_assets_dialog_context(request: ProjectRequest, selection: GridSelection) -> dict[str, Any]:
    ids = matching_ids(request.project, selection.query)
    return {"dependants": dependants.find_asset_dependants(request.project, ids)}


@project_page(Access.WRITE)
def delete_assets(request: ProjectRequest) -> HttpResponse:
    """Move the grid's selection to the trash: a small one at once, and a large one in a job."""
    ids = GridSelection.from_request(request).confirmed_ids()
    if len(ids) > ASSETS_PER_CHUNK:
        job = start_move(request.project, request.caller.user, ids, trashed=True)
        return clear_selection(request.render("jobs/_dialog.html", job=job))
    name_change(describe_move(len(ids), trashed=True))
    message = f"Moved {format_count(move_assets(request.project, ids, trashed=True))} to the trash."
    response = trigger_client_event(HttpResponse(status=204), "assets-deleted")
    response = trigger_client_event(response, "done", {"message": message})
    # The selection is left alone, since the viewer's asset may be none of it. The grid drops one that has become empty.
    return trigger_client_event(response, "data-changed")


@project_page(Access.WRITE)
def restore_asset(request: ProjectRequest, asset_id: str) -> HttpResponse:
    asset = find_asset(request.project, asset_id, or_trashed=True)
    name_change(describe_move(1, trashed=False))
    move_assets(request.project, [asset.pk], trashed=False)
    messages.success(request.http, f"Restored {asset.properties['name']}.")
    return HttpResponseClientRefresh() if request.is_htmx else request.redirect("trash")


@project_page(Access.WRITE)
def restore_all(request: ProjectRequest) -> HttpResponse:
    """Restore everything. Of two deleted things with one name, the later one gets the name."""
    trash, user = get_trash(request.project), request.caller.user
    for asset_set in trash.sets:
        restore_set(asset_set)
    for schema in trash.schemas:
        labeling.restore_schema(schema)
    jobs = []
    for deleted in {deleted.name: deleted for deleted in trash.label_sources.reverse()}.values():
        with suppress(Conflict):  # One that is still being deleted stays in the trash.
            jobs.append(start_undo(deleted.change, user))
    if len(ids := fetch_trashed_ids(request.project)):
        jobs.append(start_move(request.project, user, ids.tolist(), trashed=False))
    return _show_job(request, jobs[-1]) if jobs else request.redirect("trash")


@project_page(Access.ADMINISTER, "GET")
def empty_dialog(request: ProjectRequest) -> HttpResponse:
    trash, ids = get_trash(request.project), fetch_trashed_ids(request.project)
    counts = {
        "asset": len(ids),
        "set": trash.sets_to_purge.count(),
        "label source": trash.label_sources.count(),
        "label schema": trash.schemas.count(),
    }
    return request.render(
        "trash/_empty.html",
        contents=[format_count(count, noun) for noun, count in counts.items() if count],
        dependants=dependants.find_purge_dependants(request.project, ids),
    )


@project_page(Access.ADMINISTER)
def empty_trash(request: ProjectRequest) -> HttpResponse:
    return _show_job(request, start_emptying(request.project, request.caller.user))


@project_page(Access.WRITE, "GET")
def set_dialog(request: ProjectRequest, set_id: str) -> HttpResponse:
    asset_set = find_set(request.project, set_id)
    return request.render("trash/_delete_set.html", set=asset_set, dependants=dependants.find_set_dependants(asset_set))


@project_page(Access.WRITE, "GET")
def label_source_dialog(request: ProjectRequest) -> HttpResponse:
    name = request.validate(LabelSourceForm)["name"]
    label_sources.check_label_source(request.project, name)
    found = dependants.find_label_source_dependants(request.project, name)
    return request.render("trash/_delete_label_source.html", name=name, dependants=found)


@project_page(Access.WRITE)
def delete_label_source(request: ProjectRequest) -> HttpResponse:
    name = request.validate(LabelSourceForm)["name"]
    return _show_job(request, label_sources.start_label_source_deletion(request.project, request.caller.user, name))


@project_page(Access.WRITE)
def restore_label_source(request: ProjectRequest, deletion_id: int) -> HttpResponse:
    deleted = _get_or_refuse(get_trash(request.project).label_sources, deletion_id, "label source in the trash")
    return _show_job(request, start_undo(deleted.change, request.caller.user))


@project_page(Access.WRITE, "GET")
def schema_dialog(request: ProjectRequest) -> HttpResponse:
    schema = labeling.find_schema(request.project, request.validate(SchemaForm)["schema"])
    found = dependants.find_schema_dependants(schema)
    return request.render("trash/_delete_schema.html", schema=schema, dependants=found)


@project_page(Access.WRITE)
def restore_schema(request: ProjectRequest, deletion_id: int) -> HttpResponse:
    deleted = _get_or_refuse(get_trash(request.project).schemas, deletion_id, "label schema in the trash")
    messages.success(request.http, f"Restored the label schema “{labeling.restore_schema(deleted)}”.")
    return request.redirect("labeling")


@project_page(Access.ADMINISTER, "GET")
def version_dialog(request: ProjectRequest, set_id: str) -> HttpResponse:
    version = find_version(request.project, set_id)
    found, run_count = dependants.find_version_dependants(version), get_users_of(version).count()
    return request.render("trash/_delete_version.html", version=version, dependants=found, run_count=run_count)


@project_page(Access.ADMINISTER)
def delete_version(request: ProjectRequest, set_id: str) -> HttpResponse:
    version, force = find_version(request.project, set_id), request.validate(ForceForm)["force"]
    return _show_job(request, start_version_deletion(version, request.caller.user, force))


@project_page(Access.ADMINISTER, "GET")
def source_dialog(request: ProjectRequest, source_id: int) -> HttpResponse:
    source = _get_or_refuse(request.project.sources.all(), source_id, "source")
    ids = fetch_asset_ids(source)
    found = dependants.find_source_dependants(source, ids)
    return request.render(
        "trash/_delete_source.html",
        source=source,
        is_in_store=is_in_store(source.uri),
        count=len(ids),
        dependants=found,
    )


@project_page(Access.ADMINISTER)
def delete_source(request: ProjectRequest, source_id: int) -> HttpResponse:
    source = _get_or_refuse(request.project.sources.all(), source_id, "source")
    return _show_job(request, start_source_deletion(source, request.caller.user))


@project_page(Access.ADMINISTER, "GET")
def project_dialog(request: ProjectRequest) -> HttpResponse:
    found = dependants.find_project_dependants(request.project)
    counts = {"count": count_assets(request.project, ""), "run_count": get_outside_users_of(request.project).count()}
    return request.render("trash/_delete_project.html", dependants=found, **counts)


@project_page(Access.ADMINISTER)
def delete_project(request: ProjectRequest) -> HttpResponse:
    data = request.validate(ProjectNameForm, expected=request.project.name)
    projects.delete_project(request.project, force=data["force"])
    messages.success(request.http, f"Deleted the project “{data['name']}”.")
    return HttpResponseClientRedirect(reverse("home")) if request.is_htmx else redirect("home")


def _get_or_refuse(rows: QuerySet[Row], pk: int, noun: str) -> Row:
    if row := rows.filter(pk=pk).first():
        return row
    raise NotFound(f"The project has no such {noun}. Reload the page.")


def _show_job(request: ProjectRequest, job: Job) -> HttpResponse:
    return request.redirect("job", job.pk)
