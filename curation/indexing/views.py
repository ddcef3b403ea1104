"""The Data page, with its sources, schedules and uploads, and what the pages of this app's jobs show."""

import glob
from dataclasses import asdict
from typing import Any

from django.contrib import messages
from django.db.models import BigIntegerField
from django.db.models.functions import Cast
from django.http import HttpResponse

from curation.accounts.access import Access
from curation.assets.catalogue import label_sources
from curation.assets.label_sources import PREDICTIONS, get_prediction_sources, set_kind
from curation.assets.sources import register_source
from curation.core.formatting import format_value
from curation.core.pages import ProjectRequest, project_page
from curation.formats.readers.base import ReadOptions
from curation.indexing import predictions, schedules, services
from curation.indexing.conflicts import get_open_conflicts
from curation.indexing.file_counts import count_outcomes
from curation.indexing.forms import INTERVALS, FolderForm, IndexForm, LabelSourceKindForm, ReplaceLoginForm, UploadForm
from curation.indexing.index_run import get_indexed_folders
from curation.indexing.jobs import IMPORT_ANNOTATIONS, IMPORT_METADATA, INDEX
from curation.indexing.uploads import save_upload
from curation.jobs.models import Job
from curation.jobs.registry import JOB_KINDS
from curation.jobs.results import job_context, job_counts
from curation.jobs.services import find_job
from curation.query.language.filters import QueryText
from curation.query.language.parser import literal
from scenebox.constants import GROUND_TRUTH, IMPORT_FORMATS, MAX_UPLOAD_BYTES
from scenebox.errors import InvalidInput, NotFound

_SOURCES_PER_PAGE = 20
_LABEL_SOURCES_PER_PAGE = 100
_PREVIEWED_FIELDS = 30
_FORMAT_TITLES = {
    "auto": "Automatic",
    "labelme": "LabelMe",
    "createml": "Create ML",
    "label_studio": "Label Studio",
    "class_list": "List of classes",
    "masks": "Masks",
}


@project_page(Access.READ)
def data_page(request: ProjectRequest) -> HttpResponse:
    project = request.project
    page = request.paginate(project.sources.order_by("-pk"), _SOURCES_PER_PAGE)
    runs = project.jobs.filter(kind=INDEX.name).annotate(source=Cast("params__source", BigIntegerField()))
    newest = runs.filter(source__in=[source.pk for source in page]).order_by("source", "-pk").distinct("source")
    last_runs = {job.source: job for job in newest}
    totals = {source_id: count_outcomes(job.result.get("files", [])) for source_id, job in last_runs.items()}
    return request.render(
        "indexing/page.html",
        page=page,
        sources=[(source, last_runs.get(source.pk), totals.get(source.pk)) for source in page],
        schedules=project.schedules.order_by("folder"),
        conflict_count=get_open_conflicts(project).count(),
        intervals=INTERVALS,
        formats=[(name, _FORMAT_TITLES.get(name, name.upper())) for name in IMPORT_FORMATS],
        label_sources=label_sources(project),
        max_upload=MAX_UPLOAD_BYTES,
    )


@project_page(Access.WRITE)
def test_source(request: ProjectRequest) -> HttpResponse:
    """Show whether a folder can be read, and what it holds."""
    data = _validate_folder(request, FolderForm)
    survey = services.survey_folder(request.project, request.caller, data["source"], data["login"], data["include"])
    return request.render("indexing/_survey.html", survey=survey, totals=count_outcomes(survey.files))


@project_page(Access.WRITE)
def index_source(request: ProjectRequest) -> HttpResponse:
    """Index a folder now, and save its login and its schedule if the form gives them."""
    data = _validate_folder(request, IndexForm)
    project, caller, folder = request.project, request.caller, data["source"]
    if data["login"]:
        register_source(project, folder, caller.user, data["login"])
    include, options = data["include"], data["options"]
    if data["like_job"]:
        params = find_job(project, data["like_job"]).params
        include, options = params.get("include", []), asdict(ReadOptions.from_params(params))
    job = services.start_index(project, caller, folder, data["set"], data["path_pattern"], include, **options)
    if data["minutes"]:
        set_id, path_pattern = data["set"] or "", data["path_pattern"] or ""
        schedules.save_schedule(
            project, caller, folder, data["minutes"], set_id, path_pattern, include, has_just_run=True, **options
        )
    return request.redirect("job", job.pk)


def _validate_folder(request: ProjectRequest, form_class: type[FolderForm]) -> dict[str, Any]:
    """Return the form's data. Only an administrator may give a login."""
    data = request.validate(form_class)
    if data["login"]:
        request.caller.require(Access.ADMINISTER, request.project)
    return data


@project_page(Access.ADMINISTER, "GET")
def login_dialog(request: ProjectRequest, source_id: int) -> HttpResponse:
    source = request.project.sources.filter(pk=source_id).first()
    if source is None:
        raise NotFound(f"The project has no source {source_id}.")
    return request.render("indexing/_login_dialog.html", source=source)


@project_page(Access.ADMINISTER)
def save_login(request: ProjectRequest) -> HttpResponse:
    data = request.validate(ReplaceLoginForm)
    source = register_source(request.project, data["source"], request.caller.user, data["login"])
    messages.success(request.http, f"Connected to {source}.")
    return request.redirect("data")


@project_page(Access.WRITE)
def end_schedule(request: ProjectRequest, schedule_id: int) -> HttpResponse:
    schedules.end_schedule(request.project, schedule_id)
    return request.redirect("data")


@project_page(Access.WRITE)
def upload(request: ProjectRequest) -> HttpResponse:
    """Store the file and start a dry run of its import. That job's page is the preview."""
    data = request.validate(UploadForm)
    file = data["file"]
    if data["holds"] == "metadata":
        kind, options = IMPORT_METADATA, {"key": data["key"]}
    else:
        are_results = predictions.holds_only_results(file.name, file.file)
        target = predictions.choose_upload_target(
            request.project, file.name, are_results, data["label_source"], data["kind"]
        )
        kind, options = IMPORT_ANNOTATIONS, {"format": data["format"], **target}
    options |= data["options"]
    saved = save_upload(request.project, file.name, file.file, file.size)
    job = services.start_import(kind, request.project, request.caller.user, saved.pk, dry_run=True, **options)
    return request.redirect("job", job.pk)


@project_page(Access.WRITE)
def confirm_import(request: ProjectRequest, job_id: int) -> HttpResponse:
    """Run for real the import that a dry run has previewed."""
    preview = find_job(request.project, job_id)
    if not services.is_import_preview(preview):
        raise InvalidInput("This job is not the preview of an import.")
    options = preview.params | {"dry_run": False}
    job = services.start_import(JOB_KINDS[preview.kind], request.project, request.caller.user, **options)
    return request.redirect("job", job.pk)


@project_page(Access.READ)
def label_source_list(request: ProjectRequest) -> HttpResponse:
    page = request.paginate(predictions.describe_label_sources(request.project), _LABEL_SOURCES_PER_PAGE)
    rows = [(source, _build_source_query(source.name, source.kind == PREDICTIONS)) for source in page]
    return request.render("indexing/label_sources.html", page=page, rows=rows, ground_truth=GROUND_TRUTH)


@project_page(Access.WRITE)
def change_label_source_kind(request: ProjectRequest) -> HttpResponse:
    data = request.validate(LabelSourceKindForm)
    set_kind(request.project, data["name"], data["kind"])
    effect = "are hidden until they are asked for" if data["kind"] == PREDICTIONS else "count everywhere"
    messages.success(request.http, f"“{data['name']}” now holds {data['kind']}, which {effect}.")
    return request.redirect("label-sources")


def _build_source_query(label_source: str, is_hidden: bool) -> str:
    """Return the query that shows a source's assets with its annotations."""
    return QueryText(f"labelled({literal(label_source)})").with_predictions(is_hidden)


@job_context(INDEX)
def build_index_context(request: ProjectRequest, job: Job) -> dict[str, Any]:
    in_folders = (f"asset.uri matches {literal(glob.escape(folder) + '*')}" for folder in get_indexed_folders(job))
    return {
        "assets_query": " or ".join(in_folders),
        "counts": job_counts(job) | {name: job.result[name] for name in ("moved", "conflicts") if name in job.result},
        "totals": count_outcomes(job.result.get("files", [])),
        "reports_no_problems": True,
    }


@job_context(IMPORT_METADATA, IMPORT_ANNOTATIONS)
def build_import_context(request: ProjectRequest, job: Job) -> dict[str, Any]:
    context: dict[str, Any] = {"reports_no_problems": True, "assets_query": None}
    if not services.is_import_preview(job):
        label_source = job.params.get("label_source")
        is_hidden = label_source in get_prediction_sources(request.project)
        context["assets_query"] = _build_source_query(label_source, is_hidden) if label_source else ""
    elif job.state == Job.State.SUCCEEDED:
        context |= {"preview": _build_preview_table(job), "counts": job_counts(job, updated="would change")}
    return context


def _build_preview_table(job: Job) -> dict[str, Any]:
    fields = job.result["fields"][:_PREVIEWED_FIELDS]
    rows = [
        {
            "uri": entry["uri"],
            "name": entry["uri"].rpartition("/")[2],
            "cells": [format_value(entry["metadata"][name]) if name in entry["metadata"] else "" for name in fields],
            "annotations": list(map(_summarize_annotation, entry["annotations"])),
        }
        for entry in job.result["preview"]
    ]
    return {"fields": fields, "unlisted": len(job.result["fields"]) - len(fields), "rows": rows}


def _summarize_annotation(annotation: dict[str, Any]) -> dict[str, Any]:
    box = [round(number) for number in annotation.get("bbox", [])]
    return {"label": annotation["label"], "type": annotation["type"], "box": box}
