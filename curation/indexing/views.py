"""Bringing data in: sources, indexing, schedules and uploads."""

import glob
from typing import Any

from django.contrib import messages
from django.core.paginator import Paginator
from django.db.models import BigIntegerField
from django.db.models.functions import Cast
from django.http import HttpResponse

from curation import storage
from curation.accounts.access import Access
from curation.assets.catalogue import label_sources
from curation.assets.models import Source
from curation.assets.sources import LoginInput, register_source
from curation.core.formatting import format_value
from curation.core.pages import ProjectRequest, project_page
from curation.indexing import imports, schedules
from curation.indexing.services import INDEX, start_index, survey_folder
from curation.indexing.survey import FILES_SURVEYED
from curation.indexing.uploads import save_upload
from curation.jobs.models import Job
from curation.jobs.registry import JOB_KINDS
from curation.jobs.results import job_context, job_counts
from curation.jobs.services import find_job
from curation.query.language.parser import literal
from curation.storage import CREDENTIAL_FIELDS, LOCATION_HINT
from scenebox.constants import GROUND_TRUTH, IMPORT_FORMATS, MAX_UPLOAD_BYTES
from scenebox.errors import InvalidInput, NotFound

_SOURCES_PER_PAGE = 20
_PREVIEWED_FIELDS = 30
_REPEATS = {0: "Only now", 15: "Every 15 minutes", 60: "Every hour", 1_440: "Every day"}
_QUOTES = "\"'“”"


@project_page(Access.READ)
def data_page(request: ProjectRequest) -> HttpResponse:
    project = request.project
    page = Paginator(project.sources.order_by("-pk"), _SOURCES_PER_PAGE).get_page(request.data.get("page"))
    runs = project.jobs.filter(kind="index").annotate(source=Cast("params__source", BigIntegerField()))
    newest = runs.filter(source__in=[source.pk for source in page]).order_by("source", "-pk").distinct("source")
    last_runs = {job.source: job for job in newest}
    return request.render(
        "indexing/page.html",
        page=page,
        sources=[(source, last_runs.get(source.pk)) for source in page],
        schedules=project.schedules.order_by("folder"),
        repeats=_REPEATS,
        formats=IMPORT_FORMATS,
        label_sources=label_sources(project),
        max_upload=MAX_UPLOAD_BYTES,
    )


@project_page(Access.WRITE)
def test_source(request: ProjectRequest) -> HttpResponse:
    survey = survey_folder(request.project, request.caller, _typed_place(request), _typed_login(request))
    return request.render("indexing/_survey.html", survey=survey, counts=dict(survey.counts), surveyed=FILES_SURVEYED)


@project_page(Access.WRITE)
def index_source(request: ProjectRequest) -> HttpResponse:
    place, set_id, pattern = (
        _typed_place(request),
        request.text("set").strip(),
        request.text("path_pattern").strip()[:1_000],
    )
    minutes = request.number("minutes")
    if minutes not in _REPEATS:
        raise InvalidInput("Choose how often to index.")
    if login := _typed_login(request):
        register_source(request.project, place, request.caller.user, login)
    job = start_index(request.project, request.caller, place, set_id or None, pattern or None)
    if minutes:
        schedules.save_schedule(request.project, request.caller, place, minutes, set_id, pattern, has_just_run=True)
    return request.redirect("job", job.pk)


@project_page(Access.ADMINISTER, "GET")
def login_dialog(request: ProjectRequest, source_id: int) -> HttpResponse:
    return request.render("indexing/_login_dialog.html", source=_source(request, source_id))


@project_page(Access.ADMINISTER)
def save_login(request: ProjectRequest) -> HttpResponse:
    if not (login := _typed_login(request)):
        raise InvalidInput("Give an endpoint, keys, or both.")
    source = register_source(request.project, request.text("source"), request.caller.user, login)
    messages.success(request.http, f"Connected to {source}.")
    return request.redirect("data")


@project_page(Access.WRITE)
def end_schedule(request: ProjectRequest, schedule_id: int) -> HttpResponse:
    schedules.end_schedule(request.project, schedule_id)
    return request.redirect("data")


@project_page(Access.WRITE)
def upload(request: ProjectRequest) -> HttpResponse:
    """Starts a dry run, whose page is the preview."""
    file = request.http.FILES.get("file")
    if file is None or not file.size:
        raise InvalidInput("Choose a file that is not empty.")
    if request.text("holds") == "metadata":
        kind = imports.IMPORT_METADATA
        options = {name: request.text(name).strip()[:500] or None for name in ("key", "encoding")}
    else:
        kind = imports.IMPORT_ANNOTATIONS
        options = {
            "format": request.text("format", "auto"),
            "label_source": request.text("label_source").strip() or GROUND_TRUTH,
        }
        if options["format"] not in IMPORT_FORMATS:
            raise InvalidInput("Choose a format.")
    saved = save_upload(request.project, str(file.name), file.file, file.size)
    job = imports.start_import(kind, request.project, request.caller.user, saved.pk, dry_run=True, **options)
    return request.redirect("job", job.pk)


@project_page(Access.WRITE)
def confirm_import(request: ProjectRequest, job_id: int) -> HttpResponse:
    preview = find_job(request.project, job_id)
    if not imports.is_preview(preview):
        raise InvalidInput("This job is not the preview of an import.")
    options = preview.params | {"dry_run": False}
    return request.redirect(
        "job", imports.start_import(JOB_KINDS[preview.kind], request.project, request.caller.user, **options).pk
    )


def _typed_place(request: ProjectRequest) -> str:
    """Pasting brings spaces, and file managers copy a path with quotes round it."""
    place = request.text("source").strip()
    if not (place := place[1:-1] if len(place) > 1 and {place[0], place[-1]} <= set(_QUOTES) else place):
        raise InvalidInput(LOCATION_HINT)
    return place


def _typed_login(request: ProjectRequest) -> LoginInput:
    typed = {name: text for name in CREDENTIAL_FIELDS if (text := request.text(name).strip())}
    if typed:
        request.caller.require(Access.ADMINISTER, request.project)
    return typed


def _source(request: ProjectRequest, source_id: int) -> Source:
    if source := request.project.sources.filter(pk=source_id).first():
        return source
    raise NotFound(f"The project has no source {source_id}.")


@job_context(INDEX)
def index_job_context(request: ProjectRequest, job: Job) -> dict[str, Any]:
    folder = storage.join(job.params["root"], job.params["prefix"])
    return {"assets_query": f"asset.uri matches {literal(glob.escape(folder) + '*')}"}


@job_context(imports.IMPORT_METADATA, imports.IMPORT_ANNOTATIONS)
def import_job_context(request: ProjectRequest, job: Job) -> dict[str, Any]:
    context: dict[str, Any] = {"reports_no_problems": True, "assets_query": None}
    if not imports.is_preview(job):
        source = job.params.get("label_source")
        context["assets_query"] = f"labelled({literal(source)})" if source else ""
    elif job.state == Job.State.SUCCEEDED:
        context |= {"preview": _preview(job), "counts": job_counts(job, updated="would change")}
    return context


def _preview(job: Job) -> dict[str, Any]:
    fields = job.result["fields"][:_PREVIEWED_FIELDS]
    rows = [
        {
            "uri": entry["uri"],
            "name": entry["uri"].rpartition("/")[2],
            "cells": [format_value(entry["metadata"][name]) if name in entry["metadata"] else "" for name in fields],
            "annotations": [
                {"label": each["label"], "type": each["type"], "box": [round(n) for n in each.get("bbox", [])]}
                for each in entry["annotations"]
            ],
        }
        for entry in job.result["preview"]
    ]
    return {"fields": fields, "unlisted": len(job.result["fields"]) - len(fields), "rows": rows}
