"""Bringing data in: sources, indexing, schedules and uploads."""

from django.contrib import messages
from django.core.paginator import Paginator
from django.db.models import BigIntegerField
from django.db.models.functions import Cast
from django.http import HttpResponse

from curation.accounts.access import Access
from curation.assets.catalogue import label_sources
from curation.assets.models import Source
from curation.assets.sources import TypedLogin, register_source
from curation.browse.pages import Visit, project_page
from curation.indexing import imports, schedules
from curation.indexing.services import start_index, survey_folder
from curation.indexing.survey import FILES_SURVEYED
from curation.indexing.uploads import save_upload
from curation.jobs.kinds import KINDS
from curation.jobs.services import find_job
from curation.storage import LOGIN_FIELDS, PLACE_HINT
from scenebox.constants import GROUND_TRUTH, IMPORT_FORMATS, MAX_UPLOAD_BYTES
from scenebox.errors import InvalidInput, NotFound

_SOURCES_PER_PAGE = 20
_REPEATS = {0: "Only now", 15: "Every 15 minutes", 60: "Every hour", 1_440: "Every day"}
_QUOTES = "\"'“”"


@project_page(Access.READ)
def data_page(visit: Visit) -> HttpResponse:
    project = visit.project
    page = Paginator(project.sources.order_by("-pk"), _SOURCES_PER_PAGE).get_page(visit.given.get("page"))
    runs = project.jobs.filter(kind="index").annotate(source=Cast("params__source", BigIntegerField()))
    newest = runs.filter(source__in=[source.pk for source in page]).order_by("source", "-pk").distinct("source")
    last_runs = {job.source: job for job in newest}
    return visit.render(
        "browse/data/page.html",
        page=page,
        sources=[(source, last_runs.get(source.pk)) for source in page],
        schedules=project.schedules.order_by("folder"),
        repeats=_REPEATS,
        formats=IMPORT_FORMATS,
        label_sources=label_sources(project),
        max_upload=MAX_UPLOAD_BYTES,
    )


@project_page(Access.WRITE)
def test_source(visit: Visit) -> HttpResponse:
    survey = survey_folder(visit.project, visit.caller, _typed_place(visit), _typed_login(visit))
    return visit.render("browse/data/_survey.html", survey=survey, counts=dict(survey.counts), surveyed=FILES_SURVEYED)


@project_page(Access.WRITE)
def index_source(visit: Visit) -> HttpResponse:
    place, set_id, pattern = _typed_place(visit), visit.text("set").strip(), visit.text("path_pattern").strip()[:1_000]
    minutes = visit.number("minutes")
    if minutes not in _REPEATS:
        raise InvalidInput("Choose how often to index.")
    if login := _typed_login(visit):
        register_source(visit.project, place, visit.caller.user, login)
    job = start_index(visit.project, visit.caller, place, set_id or None, pattern or None)
    if minutes:
        schedules.save_schedule(visit.project, visit.caller, place, minutes, set_id, pattern, has_just_run=True)
    return visit.go_to("job", job.pk)


@project_page(Access.ADMINISTER, "GET")
def login_dialog(visit: Visit, source_id: int) -> HttpResponse:
    return visit.render("browse/data/_login_dialog.html", source=_source(visit, source_id))


@project_page(Access.ADMINISTER)
def save_login(visit: Visit) -> HttpResponse:
    if not (login := _typed_login(visit)):
        raise InvalidInput("Give an endpoint, keys, or both.")
    source = register_source(visit.project, visit.text("source"), visit.caller.user, login)
    messages.success(visit.request, f"Connected to {source}.")
    return visit.go_to("data")


@project_page(Access.WRITE)
def end_schedule(visit: Visit, schedule_id: int) -> HttpResponse:
    schedules.end_schedule(visit.project, schedule_id)
    return visit.go_to("data")


@project_page(Access.WRITE)
def upload(visit: Visit) -> HttpResponse:
    """Starts a dry run, whose page is the preview."""
    file = visit.request.FILES.get("file")
    if file is None or not file.size:
        raise InvalidInput("Choose a file that is not empty.")
    if visit.text("holds") == "metadata":
        kind = imports.IMPORT_METADATA
        options = {name: visit.text(name).strip()[:500] or None for name in ("key", "encoding")}
    else:
        kind = imports.IMPORT_ANNOTATIONS
        options = {
            "format": visit.text("format", "auto"),
            "label_source": visit.text("label_source").strip() or GROUND_TRUTH,
        }
        if options["format"] not in IMPORT_FORMATS:
            raise InvalidInput("Choose a format.")
    saved = save_upload(visit.project, str(file.name), file.file, file.size)
    job = imports.start_import(kind, visit.project, visit.caller.user, saved.pk, dry_run=True, **options)
    return visit.go_to("job", job.pk)


@project_page(Access.WRITE)
def confirm_import(visit: Visit, job_id: int) -> HttpResponse:
    preview = find_job(visit.project, job_id)
    if not imports.is_preview(preview):
        raise InvalidInput("This job is not the preview of an import.")
    options = preview.params | {"dry_run": False}
    return visit.go_to("job", imports.start_import(KINDS[preview.kind], visit.project, visit.caller.user, **options).pk)


def _typed_place(visit: Visit) -> str:
    """Pasting brings spaces, and file managers copy a path with quotes round it."""
    place = visit.text("source").strip()
    if not (place := place[1:-1] if len(place) > 1 and {place[0], place[-1]} <= set(_QUOTES) else place):
        raise InvalidInput(PLACE_HINT)
    return place


def _typed_login(visit: Visit) -> TypedLogin:
    typed = {name: text for name in LOGIN_FIELDS if (text := visit.text(name).strip())}
    if typed:
        visit.caller.require(Access.ADMINISTER, visit.project)
    return typed


def _source(visit: Visit, source_id: int) -> Source:
    if source := visit.project.sources.filter(pk=source_id).first():
        return source
    raise NotFound(f"The project has no source {source_id}.")
