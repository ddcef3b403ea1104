"""The pages that lead from a run to its data and back, and the dialog that runs a model."""

from typing import Any

from django.contrib import messages
from django.db.models import QuerySet
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import reverse

from curation.accounts.access import Access
from curation.assets.services import find_asset
from curation.browse.selection import GridSelection, clear_selection, selection_dialog
from curation.core.pages import ProjectRequest, project_page
from curation.enrichment.extra import INSTALL_HINT, is_extra_installed
from curation.jobs.models import Job
from curation.jobs.results import job_context
from curation.query.language.parser import literal
from curation.runs import forms, services
from curation.runs.members import get_member_ids
from curation.runs.models import Loader, LoaderInput, Run
from curation.runs.predicting import PREDICT, start_predicting
from curation.runs.snippets import build_loader_snippet, get_input_names
from curation.runs.streams import format_stream
from curation.sets.lookup import find_version, members_query
from curation.sets.members import get_or_create_picked_set
from scenebox.errors import NotFound

Context = dict[str, Any]
_RUNS_PER_PAGE = 50
_RUNS_IN_SECTION = 5
_LOADERS_PER_PAGE = 20
_SUGGESTED_MODELS = {"facebook/detr-resnet-50": "Finds COCO's objects", "microsoft/resnet-50": "Classifies as ImageNet"}


@project_page(Access.READ)
def run_list(request: ProjectRequest) -> HttpResponse:
    """List the runs, or those of a version or an asset. A name leads to that run's page."""
    if name := request.validate(forms.RunFilterForm)["name"]:
        return request.redirect("run", services.find_run(request.project, name).pk)
    runs, _, context = _filter_runs(request)
    page = request.paginate(runs, _RUNS_PER_PAGE)
    return request.render("runs/list.html", page=page, runs=services.summarize_runs(page, request.project), **context)


@project_page(Access.READ)
def runs_section(request: ProjectRequest) -> HttpResponse:
    """Show the newest runs of a version or an asset, and what each used it for."""
    runs, inputs, context = _filter_runs(request)
    summaries = services.summarize_runs(runs[:_RUNS_IN_SECTION])
    using = set(inputs.filter(loader__run__in=[each.run for each in summaries]).values_list("loader", flat=True))
    rows = []
    for summary in summaries:
        purposes = services.get_purposes(summary.loaders)
        rows.append((summary.run, sorted({purposes[pk] for pk in using & purposes.keys()})))
    count = runs.count() if len(rows) == _RUNS_IN_SECTION else len(rows)
    return request.render("runs/_section.html", rows=rows, count=count, **context)


def _filter_runs(request: ProjectRequest) -> tuple[QuerySet[Run], QuerySet[LoaderInput], Context]:
    """Return the runs that the request asks for, their inputs that match, and its `version` and `asset`."""
    data = request.validate(forms.RunFilterForm)
    version = find_version(request.project, data["version"]) if data["version"] else None
    asset = find_asset(request.project, data["asset"], or_trashed=True) if data["asset"] else None
    inputs = services.find_inputs(version, asset)
    runs = services.list_runs_with(inputs, request.caller) if version or asset else services.list_runs(request.project)
    return runs, inputs, {"version": version, "asset": asset}


@project_page(Access.READ)
def run_page(request: ProjectRequest, run_id: int) -> HttpResponse:
    run = _find_run(request, run_id)
    purposes = services.get_purposes(list(run.loaders.only("run", "stated_purpose", "options")))
    loaders = run.loaders.select_related("recorded_by").prefetch_related(services.prefetch_inputs()).order_by("pk")
    page = request.paginate(loaders, _LOADERS_PER_PAGE)
    sources = services.get_sources_in_use().filter(project=run.project, run=run.name).values_list("name", flat=True)
    return request.render(
        "runs/run.html",
        run=run,
        page=page,
        loaders=[_describe_loader(request, loader) | {"purpose": purposes.get(loader.pk)} for loader in page],
        visible_projects=set(request.caller.projects().values_list("pk", flat=True)),
        sources=[(name, _build_predictions_query(name)) for name in sources],
    )


def _describe_loader(request: ProjectRequest, loader: Loader) -> Context:
    inputs = list(loader.inputs.all())
    names = [each.get_name_in(request.project) for each in inputs]
    return {
        "record": loader,
        "inputs": list(zip(inputs, names, strict=True)),
        "sampling": "" if "version" in loader.stream else format_stream(loader.stream, get_input_names(len(inputs))),
        "snippets": {"Make it again": build_loader_snippet(request, loader)},
    }


def _build_predictions_query(label_source: str) -> str:
    """Return the query that draws this source's predictions, and no other's."""
    return f"object(source = {literal(label_source)})"


@project_page(Access.READ)
def explore_input(request: ProjectRequest, run_id: int, input_id: int) -> HttpResponse:
    """Open exactly an input's assets in its version's grid. Its filter's text might match others by now."""
    found = LoaderInput.objects.filter(loader__run=_find_run(request, run_id), pk=input_id).first()
    if found is None or found.version is None:
        raise NotFound("The run has no such version, or it has been deleted.")
    project = request.caller.project(found.current_project_name, Access.READ)
    parameters = {"version": str(found.version)}
    if found.selection:
        ids = get_member_ids(found.version.snapshot, found.selection)
        parameters["q"] = members_query(get_or_create_picked_set(project, ids))
    return redirect(reverse("explore", args=[project.name], query=parameters))


@project_page(Access.WRITE)
def set_purpose(request: ProjectRequest, run_id: int, loader_id: int) -> HttpResponse:
    loader = services.find_loader(request.project, run_id, loader_id)
    services.set_purpose(loader, request.validate(forms.PurposeForm)["purpose"])
    return request.redirect("run", run_id)


@project_page(Access.WRITE)
def delete_run(request: ProjectRequest, run_id: int) -> HttpResponse:
    services.delete_run(run := _find_run(request, run_id))
    messages.success(request.http, f"Deleted the run “{run}”.")
    return request.redirect("runs")


def _find_run(request: ProjectRequest, run_id: int) -> Run:
    if run := request.project.runs.filter(pk=run_id).first():
        return run
    raise NotFound("The project has no such run. It may have been deleted.")


@selection_dialog("predict", "runs/_predict_dialog.html")
def build_predict_dialog_context(request: ProjectRequest, selection: GridSelection) -> Context:
    return _list_models(request)


def _list_models(request: ProjectRequest) -> Context:
    models = dict.fromkeys(request.project.model_uses.order_by("-pk").values_list("model", flat=True), "In use")
    # Only an administrator may use a model for the first time, so suggestions would mislead anybody else.
    if request.caller.access_to(request.project) == Access.ADMINISTER:
        models = models | _SUGGESTED_MODELS | models
    return {"models": models, "install_hint": "" if is_extra_installed() else INSTALL_HINT}


@project_page(Access.WRITE, "GET")
def predict_dialog(request: ProjectRequest) -> HttpResponse:
    """Show the dialog with a box for a query, in place of the grid's selection."""
    query = request.validate(forms.QueryForm)["q"]
    return request.render("runs/_predict_dialog.html", query=query, **_list_models(request))


@project_page(Access.WRITE)
def predict(request: ProjectRequest) -> HttpResponse:
    options, selection = request.validate(forms.PredictForm), GridSelection.from_request(request)
    selection.confirm()
    job = start_predicting(request.project, request.caller, query=selection.query, **options)
    return clear_selection(request.redirect("job", job.pk))


@job_context(PREDICT)
def build_predict_job_context(request: ProjectRequest, job: Job) -> Context:
    return {"predictions_query": _build_predictions_query(job.params["label_source"])}
