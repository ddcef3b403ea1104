"""The Data page, with its sources, schedules and uploads, and what the pages of this app's jobs show."""

import glob
from typing import Any

from django.contrib import messages
from django.db.models import BigIntegerField
from django.db.models.functions import Cast
from django.http import HttpResponse
from django.utils import timezone

from curation.accounts.access import Access
from curation.assets.catalogue import label_sources
from curation.assets.label_sources import PREDICTIONS, get_prediction_sources, set_kind
from curation.assets.models import Source
from curation.assets.sources import register_source
from curation.core.formatting import format_value
from curation.core.pages import ProjectRequest, by_flag, project_page
from curation.indexing import browsing, predictions, schedules, services
from curation.indexing.conflicts import get_open_conflicts
from curation.indexing.extraction.sequences import get_frames_folder
from curation.indexing.file_counts import count_outcomes
from curation.indexing.forms import (
    INTERVALS,
    AddFilesForm,
    AddressForm,
    BrowseForm,
    FolderForm,
    IndexForm,
    LabelSourceKindForm,
    ReplaceLoginForm,
    UploadForm,
)
from curation.indexing.import_kinds import METADATA_SUFFIXES
from curation.indexing.index_run import get_index_options, get_indexed_folders
from curation.indexing.jobs import ADD_FILES, IMPORT_ANNOTATIONS, IMPORT_METADATA, INDEX, INDEXING_KINDS, PREVIEW_IMPORT
from curation.indexing.path_patterns import check_patterns
from curation.indexing.stored_files import get_folder_name
from curation.indexing.uploads import MAX_UNPACKED_BYTES, save_upload
from curation.jobs.models import Job
from curation.jobs.results import job_context, job_counts
from curation.jobs.services import find_job
from curation.query.language.filters import QueryText
from curation.query.language.parser import literal
from scenebox.constants import GROUND_TRUTH, IMPORT_FORMATS, MAX_ADDED_FILES, MAX_UPLOAD_BYTES
from scenebox.errors import InvalidInput, NotFound

_SOURCES_PER_PAGE = 20
_LABEL_SOURCES_PER_PAGE = 100
_PREVIEWED_FIELDS = 30
_TABLE_FORMATS = {suffix.lstrip(".") for suffix in METADATA_SUFFIXES}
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
    runs = project.jobs.filter(kind__in=INDEXING_KINDS).annotate(source=Cast("params__source", BigIntegerField()))
    newest = runs.filter(source__in=[source.pk for source in page]).order_by("source", "-pk").distinct("source")
    last_runs = {job.source: job for job in newest}
    totals = {source_id: count_outcomes(job.result.get("files", [])) for source_id, job in last_runs.items()}
    return request.render(
        "indexing/page.html",
        page=page,
        sources=[
            (source, _name_stored_source(request, source), last_runs.get(source.pk), totals.get(source.pk))
            for source in page
        ],
        schedules=project.schedules.order_by("folder"),
        conflict_count=get_open_conflicts(project).count(),
        intervals=INTERVALS,
        formats=[(name, _FORMAT_TITLES.get(name, name.upper())) for name in IMPORT_FORMATS],
        label_sources=label_sources(project),
        max_upload=MAX_UPLOAD_BYTES,
        max_unpacked=MAX_UNPACKED_BYTES,
        max_files=MAX_ADDED_FILES,
    )


def _name_stored_source(request: ProjectRequest, source: Source) -> str | None:
    """Return what to call a source that lies in the store, whose address would mean nothing to people."""
    return "Extracted frames" if source.uri == get_frames_folder(request.project) else get_folder_name(source)


@project_page(Access.WRITE)
def browse_folder(request: ProjectRequest) -> HttpResponse:
    """Show a folder in the dialog or, with a cursor, more of its entries. Without an address, show where to start."""
    data = _validate_folder(request, BrowseForm)
    context = {"from_form": data["from_form"]}
    if not data["source"]:
        context["entries"] = browsing.list_starting_points(request.project, request.caller)
        return request.render("indexing/_browse_dialog.html", **context)
    page = browsing.browse_folder(request.project, request.caller, data["source"], data["cursor"], data["login"])
    template = "indexing/_folder_entries.html" if data["cursor"] else "indexing/_browse_dialog.html"
    name = page.folder.rpartition("/")[2] if page.parents else page.folder
    return request.render(template, page=page, entries=page.entries, name=name, cursor=data["cursor"], **context)


@project_page(Access.WRITE)
def add_files(request: ProjectRequest) -> HttpResponse:
    """Take the files that were dropped or chosen, and start the job that keeps and indexes them."""
    data = request.validate(AddFilesForm)
    check_patterns(data["path_pattern"], data["sensors"])  # This comes before the files are stored.
    saved = save_upload(request.project, data["file"].name, data["file"].file, data["file"].size)
    arguments = [data[name] for name in ("listing", "set", "path_pattern", "include")]
    job = services.start_adding_files(request.project, request.caller.user, saved.pk, *arguments, **data["options"])
    return request.redirect("job", job.pk)


@project_page(Access.WRITE)
def test_source(request: ProjectRequest) -> HttpResponse:
    """Show whether a folder can be read, and what it holds."""
    data = _validate_folder(request, FolderForm)
    survey = services.survey_folder(request.project, request.caller, data["source"], data["login"], data["include"])
    return request.render("indexing/_survey.html", survey=survey, totals=count_outcomes(survey.files))


@project_page(Access.WRITE, purpose=by_flag("minutes", "Index a folder on a schedule", "Index a folder"))
def index_source(request: ProjectRequest) -> HttpResponse:
    """Index a folder now, and save its login and its schedule if the form gives them."""
    data = _validate_folder(request, IndexForm)
    project, caller, folder = request.project, request.caller, data["source"]
    if data["login"]:
        register_source(project, folder, caller.user, data["login"])
    include, options = data["include"], data["options"]
    if data["like_job"]:
        params = find_job(project, data["like_job"]).params
        include, options = params.get("include", []), get_index_options(params)
    job = services.start_index(project, caller, folder, data["set"], data["path_pattern"], include, **options)
    if data["minutes"]:
        set_id, path_pattern = data["set"] or "", data["path_pattern"] or ""
        schedules.save_schedule(
            project, caller, folder, data["minutes"], set_id, path_pattern, include, has_just_run=True, **options
        )
    return request.redirect("job", job.pk)


def _validate_folder(request: ProjectRequest, form_class: type[AddressForm]) -> dict[str, Any]:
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
        is_open = data["format"] == "auto" and not (target["kind"] or data["label_source"])
        if data["holds"] == "auto" and is_open and file.name.lower().endswith(METADATA_SUFFIXES):
            kind, options = PREVIEW_IMPORT, options | {"key": None}
    options |= data["options"]
    saved = save_upload(request.project, file.name, file.file, file.size)
    job = services.start_import(kind, request.project, request.caller.user, saved.pk, dry_run=True, **options)
    return request.redirect("job", job.pk)


@project_page(Access.WRITE)
def confirm_import(request: ProjectRequest, job_id: int) -> HttpResponse:
    """Run for real the import that a dry run has previewed."""
    job = services.confirm_preview(find_job(request.project, job_id), request.caller.user)
    return request.redirect("job", job.pk)


@project_page(Access.WRITE)
def preview_as_metadata(request: ProjectRequest, job_id: int) -> HttpResponse:
    """Preview an upload again, if it was taken for annotations and is meant as metadata."""
    preview = find_job(request.project, job_id)
    if not services.is_import_preview(preview):
        raise InvalidInput("This job is not the preview of an import.")
    return request.redirect("job", services.import_as_metadata(preview, request.caller.user, dry_run=True).pk)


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


@job_context(INDEX, ADD_FILES)
def build_index_context(request: ProjectRequest, job: Job) -> dict[str, Any]:
    if "root" not in job.params:  # Uploaded files have no source until they have been checked.
        return {}
    found_media = any(job.result.get(name) for name in ("added", "updated", "unchanged", "moved", "deleted"))
    in_folders = (f"asset.uri matches {literal(glob.escape(folder) + '*')}" for folder in get_indexed_folders(job))
    return {
        "assets_query": " or ".join(in_folders) if found_media else None,
        "counts": job_counts(job) | {name: job.result[name] for name in ("moved", "conflicts") if name in job.result},
        "totals": count_outcomes(job.result.get("files", [])),
        "found_media": found_media,
        "reports_no_problems": found_media,
    }


@job_context(IMPORT_METADATA, IMPORT_ANNOTATIONS, PREVIEW_IMPORT)
def build_import_context(request: ProjectRequest, job: Job) -> dict[str, Any]:
    context: dict[str, Any] = {"reports_no_problems": True, "assets_query": None}
    if not services.is_import_preview(job):
        label_source = job.params.get("label_source")
        is_hidden = label_source in get_prediction_sources(request.project)
        context["assets_query"] = _build_source_query(label_source, is_hidden) if label_source else ""
    elif job.state == Job.State.SUCCEEDED:
        context |= {"preview": _build_preview_table(job), "counts": job_counts(job, updated="would change")}
        context["label_source"] = None if services.previews_metadata(job) else job.params["label_source"]
        context["is_table"] = not _TABLE_FORMATS.isdisjoint(job.result["formats"])
        context |= _describe_outcome(request, job)
    return context


def _describe_outcome(request: ProjectRequest, preview: Job) -> dict[str, Any]:
    """Return what has become of a previewed upload since."""
    uploads = request.project.temporary_files.filter(pk=preview.params["upload"], expires_at__gt=timezone.now())
    if (imported := services.find_import_of(preview)) is None:
        return {"can_import": uploads.exists()}
    is_undone = request.project.changes.filter(key=imported.change_key, is_undone=True).exists()
    counts = job_counts(imported) if imported.state == Job.State.SUCCEEDED else {}
    return {"imported": imported, "is_undone": is_undone, "counts": counts}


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
