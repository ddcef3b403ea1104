"""The Activity page, the page of one change, an asset's history in the viewer, and undoing in the browser."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db.models import F, QuerySet
from django.http import HttpResponse, JsonResponse
from django.utils import timezone
from django_htmx.http import trigger_client_event

from curation.accounts.access import Access
from curation.assets.models import Asset, Change
from curation.assets.services import find_asset
from curation.core.pages import ProjectRequest, by_choice, project_page
from curation.history import services
from curation.history.descriptions import EffectTable, describe_effect, describe_outcome
from curation.history.forms import ActivityFilterForm, RestoreLabelsForm, ShortcutForm, UndoForm
from curation.history.restore import start_restore
from curation.history.undo import UNDO, check_undoable, get_undo_title, start_undo
from curation.jobs.models import Job
from curation.jobs.results import job_context, job_counts
from curation.query.selections import select_assets
from curation.sets.lookup import find_version

_CHANGES_PER_PAGE = 30
_CHANGES_IN_VIEWER = 10
_ASSETS_PER_PAGE = 25
_MAX_PROBLEMS_LISTED = 25
_MAX_ASSETS_WITHOUT_ASKING = 100
_MAX_AGE_WITHOUT_ASKING = timedelta(minutes=10)
_JOB_KINDS_WITHOUT_ASKING = ("edit", "edit_objects", UNDO.name)
"""Any other job, such as a scheduled index, may have run under the user's name without their noticing."""


@project_page(Access.READ)
def activity(request: ProjectRequest) -> HttpResponse:
    """List the project's changes, newest first."""
    data = request.validate(ActivityFilterForm)
    asset = find_asset(request.project, data["asset"], or_trashed=True) if data["asset"] else None
    changes = services.get_asset_changes(asset) if asset else services.get_changes(request.project)
    authors = changes.exclude(author="").order_by("author").values_list("author", flat=True).distinct()
    if data["author"]:
        changes = changes.filter(author=data["author"])
    page = request.paginate(_with_job_state(changes), _CHANGES_PER_PAGE)
    return request.render(
        "history/activity.html",
        page=page,
        rows=_pair_with_effects(page, asset),
        asset=asset,
        author=data["author"],
        authors=authors,
        days=settings.SCENEBOX_HISTORY_DAYS,
    )


@project_page(Access.READ)
def asset_history(request: ProjectRequest, asset_id: str) -> HttpResponse:
    """Show an asset's latest changes, for the viewer."""
    asset = find_asset(request.project, asset_id, or_trashed=True)
    changes = list(_with_job_state(services.get_asset_changes(asset))[: _CHANGES_IN_VIEWER + 1])
    rows = _pair_with_effects(changes[:_CHANGES_IN_VIEWER], asset)
    return request.render("history/_asset.html", asset=asset, rows=rows, has_more=len(changes) > len(rows))


def _with_job_state(changes: QuerySet[Change]) -> QuerySet[Change]:
    return changes.annotate(job_state=F("job__state"))


def _pair_with_effects(changes: Iterable[Change], asset: Asset | None) -> list[tuple[Change, EffectTable | None]]:
    if asset is None:
        return [(change, None) for change in changes]
    effects = services.get_effects(changes, [asset])
    return [(change, describe_effect(effects[change.key, asset.pk])) for change in changes]


@project_page(Access.READ)
def change_page(request: ProjectRequest, change_id: int) -> HttpResponse:
    """Show a change's assets before and after it, and what it left alone if it is an undo."""
    change = services.find_change(request.project, change_id)
    page = request.paginate(services.fetch_touched_ids(change), _ASSETS_PER_PAGE)
    assets = list(Asset.including_trash.filter(pk__in=list(map(int, page))).order_by("pk"))
    effects = services.get_effects([change], assets)
    problems = change.job.problems.order_by("path", "pk") if change.job and change.undoes_id else None
    return request.render(
        "history/change.html",
        change=change,
        page=page,
        rows=[(asset, describe_effect(effects[change.key, asset.pk])) for asset in assets],
        undo=change.undos.order_by("pk").last(),
        problems=problems[:_MAX_PROBLEMS_LISTED] if problems is not None else [],
        problem_count=problems.count() if problems is not None else 0,
    )


@project_page(Access.READ, "POST")
def explore_change(request: ProjectRequest, change_id: int) -> HttpResponse:
    """Open a change's assets in the grid."""
    ids = services.fetch_touched_ids(services.find_change(request.project, change_id))
    return request.redirect("explore", q=select_assets(request.project, ids))


@project_page(Access.WRITE)
def undo_change(request: ProjectRequest, change_id: int) -> HttpResponse:
    change = services.find_change(request.project, change_id)
    data = request.validate(UndoForm)
    if (data["always_ask"] or change.touched_count > _MAX_ASSETS_WITHOUT_ASKING) and not data["confirmed"]:
        return _ask_first(request, change)
    return _start(request, change, shows_progress=data["confirmed"])


@project_page(Access.WRITE, purpose=by_choice("direction", {"undo": "Undo a change", "redo": "Redo a change"}))
def undo_latest(request: ProjectRequest) -> HttpResponse:
    """Answer Ctrl+Z and Shift+Ctrl+Z, which concern only the user's own changes."""
    data = request.validate(ShortcutForm)
    find = services.find_next_to_redo if data["direction"] == "redo" else services.find_next_to_undo
    change = find(request.project, request.caller.user)
    if change is None:
        message = f"You have no change to {data['direction']}."
        return trigger_client_event(HttpResponse(status=204), "done", {"message": message})
    if data["always_ask"] or _could_surprise(change):
        return _ask_first(request, change)
    return _start(request, change, shows_progress=False)


def _could_surprise(change: Change) -> bool:
    return (
        change.touched_count > _MAX_ASSETS_WITHOUT_ASKING
        or timezone.now() - change.at > _MAX_AGE_WITHOUT_ASKING
        or (change.job is not None and change.job.kind not in _JOB_KINDS_WITHOUT_ASKING)
    )


def _ask_first(request: ProjectRequest, change: Change) -> HttpResponse:
    check_undoable(change)
    return request.render("history/_undo_dialog.html", change=change, title=get_undo_title(change))


def _start(request: ProjectRequest, change: Change, shows_progress: bool) -> HttpResponse:
    """Start the undo, and tell the page where to ask how it ends."""
    job = start_undo(change, request.caller.user)
    undo = request.project.changes.get(key=job.change_key)
    response = request.render("jobs/_dialog.html", job=job) if shows_progress else HttpResponse(status=204)
    return trigger_client_event(response, "undo-started", {"url": request.url("undo-outcome", undo.pk)})


@project_page(Access.READ)
def undo_outcome(request: ProjectRequest, change_id: int) -> HttpResponse:
    """Tell the page whether an undo is still running, and then what to say and to offer."""
    undo = services.find_change(request.project, change_id)
    if undo.job and undo.job.is_active:
        return JsonResponse({"isRunning": True})
    is_complete = undo.job is None or not (undo.job.error or undo.job.problems.exists())
    outcome = {"message": describe_outcome(undo), "kind": "success" if is_complete else "warning"}
    if undo.touched_count:
        outcome |= {"verb": "Redo" if undo.is_undo else "Undo", "url": request.url("undo-change", undo.pk)}
    if not is_complete:
        outcome["details"] = request.url("change", undo.pk)
    return JsonResponse(outcome)


@job_context(UNDO)
def undo_job_context(request: ProjectRequest, job: Job) -> dict[str, Any]:
    titles = {"members": "set members", "left_alone": "left alone"}
    return {
        "counts": job_counts(job) | {title: job.result[name] for name, title in titles.items() if name in job.result}
    }


@project_page(Access.WRITE)
def restore_labels(request: ProjectRequest, set_id: str) -> HttpResponse:
    version = find_version(request.project, set_id)
    job = start_restore(version, request.caller.user, request.validate(RestoreLabelsForm)["q"])
    return request.redirect("job", job.pk)
