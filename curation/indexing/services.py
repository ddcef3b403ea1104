"""What the API, the pages, the admin site and commands call to bring data in."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from django.contrib.auth.models import User
from django.db import transaction

from curation import storage
from curation.accounts import audit
from curation.accounts.access import Access, Caller
from curation.accounts.models import Project
from curation.assets.changes import changes_from_records
from curation.assets.label_sources import check_kind
from curation.assets.models import Change, Source
from curation.assets.revisions import current_revision, record_revision
from curation.assets.sources import (
    LoginInput,
    SourceFinder,
    open_candidate_source,
    open_source,
    refuse_if_in_store,
    register_source,
)
from curation.assets.store import open_store
from curation.assets.writes import write_assets
from curation.core.batching import in_batches
from curation.core.causes import current_cause, name_change
from curation.core.formatting import format_count
from curation.core.sql import execute, fetch_all
from curation.formats.annotations import clean_name
from curation.formats.media import get_media_type
from curation.formats.readers.base import ReadOptions
from curation.indexing import outcomes
from curation.indexing.deleted_files import describe_trashed
from curation.indexing.extraction.survey import MEDIA_KINDS
from curation.indexing.file_counts import FileCounts, Row
from curation.indexing.jobs import (
    ADD_ASSETS,
    ADD_FILES,
    EXTRACT_FRAMES,
    IMPORT_ANNOTATIONS,
    IMPORT_METADATA,
    INDEX,
    INDEXING_KINDS,
    NUMBER_FRAMES,
    PREVIEW_IMPORT,
)
from curation.indexing.path_patterns import check_patterns
from curation.indexing.predictions import find_unintended_writes, warn_about_lost_labels
from curation.indexing.uploads import find_upload
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.jobs.services import start_job, start_shared_job
from curation.jobs.transitions import lock_job
from curation.query.services import matching_ids
from curation.query.sql.compiler import compile_query
from curation.sets.services import get_or_create_static_set
from scenebox.errors import InvalidInput

MAX_FILES_SURVEYED = 1_000
_ADD_ASSETS_TITLE = "Add or update assets"
"""It has no count, because one call may send many batches, which the history shows as one change."""
_SURVEY_EXAMPLES = 3
_MAX_HIDDEN_FILES_SURVEYED = 20_000
_MAX_TOLERANCE = 60
_MAX_LOGS_ASKED = 1_000
_MAX_FPS = 1_000
_IDS_PER_REVISION = 10_000


def start_index(
    project: Project,
    caller: Caller,
    source: str,
    set_id: str | None = None,
    path_pattern: str | None = None,
    include: Sequence[str] = (),
    **options: Any,
) -> Job:
    """Check that the caller may index the folder or prefix `source`, and start the job.

    The options are the `ReadOptions` and `sensors`.
    """
    check_patterns(path_pattern, options.get("sensors"))  # This comes before a source is registered.
    registered, folder = authorize_folder(project, caller, source)
    return queue_index(project, caller, registered, folder, set_id, path_pattern, include, options)


def authorize_folder(project: Project, caller: Caller, uri: str) -> tuple[Source, str]:
    """Return the folder's source and its canonical address.

    An administrator's call registers the folder as a source. Anyone else's folder must lie in a registered one.
    """
    if caller.access_to(project) == Access.ADMINISTER:
        source = register_source(project, uri, caller.user)
        return source, source.uri
    source, folder = SourceFinder(project).find_for_folder(uri)
    refuse_if_in_store(folder)
    open_source(project.pk, folder).check()
    return source, folder


def queue_index(
    project: Project,
    caller: Caller,
    source: Source,
    folder: str,
    set_id: str | None,
    path_pattern: str | None,
    include: Sequence[str],
    options: dict[str, Any],
    key: str = "",
) -> Job:
    """Start indexing a folder that has been authorized. An active job with the same `key` is returned instead."""
    params: dict[str, Any] = {
        "source": source.pk,
        "root": source.uri,
        "prefix": _get_prefix(source, folder),
        "set": str(get_or_create_static_set(project, caller.user, set_id)) if set_id else None,
        "path_pattern": path_pattern,
        "include": list(include),
        **options,
    }
    return start_job(INDEX, project, caller.user, f"Index {folder}", params, key)


def start_adding_files(
    project: Project,
    user: User,
    upload: Any,
    files: Sequence[dict[str, Any]] | None = None,
    set_id: str | None = None,
    path_pattern: str | None = None,
    include: Sequence[str] = (),
    **options: Any,
) -> Job:
    """Start the job that keeps an upload's files in the store, and indexes them there with these `ReadOptions`.

    `files` has the `path` and the `bytes` of the files that follow one another in the upload. By default it is one.
    """
    check_patterns(path_pattern, options.get("sensors"))
    found = find_upload(project, upload)
    size = open_store().stat(found.key).size
    parts = [(file["path"], file["bytes"]) for file in files] if files else [(found.name.rpartition("/")[2], size)]
    if (listed := sum(length for _, length in parts)) != size:
        raise InvalidInput(f"The upload has {size:,} bytes, and its files should have {listed:,}. Send them again.")
    (first, slash, _), *others = {path.partition("/")[0]: path.partition("/") for path, _ in parts}.values()
    is_archive = first.lower().endswith(".zip")
    params = {
        "upload": str(upload),
        "name": "files" if others or not (slash or is_archive) else first[:-4] if is_archive else first,
        "target_set": str(get_or_create_static_set(project, user, set_id)) if set_id else None,
        "path_pattern": path_pattern,
        "include": list(include),
        **options,
    }
    title = f"Add {format_count(len(parts), 'file') if others else first}"
    return start_job(ADD_FILES, project, user, title, params, f"add_files:{upload}", bulk=parts)


def warn_about_indexing(project: Project) -> list[str]:
    """Return a warning for each index job that is under way, for callers who are about to freeze a set."""
    return [
        f"The job “{title}” has not finished, so the samples may lack assets or labels that it brings."
        for title in project.jobs.filter(kind__in=INDEXING_KINDS, state__in=Job.ACTIVE).values_list("title", flat=True)
    ]


def _get_prefix(source: Source, folder: str) -> str:
    return storage.relative_to(source.uri, storage.join(folder, ""))


@dataclass
class Survey:
    """Summarizes the first files of a folder, so that a user can tell whether it is the right one."""

    folder: str
    files: list[Row]
    """This says what would become of them, as far as their names tell."""
    types: dict[str, int]
    """This counts the assets that they would make, by type."""
    examples: list[str]
    is_complete: bool


def survey_folder(
    project: Project, caller: Caller, uri: str, login: LoginInput | None = None, include: Sequence[str] = ()
) -> Survey:
    """Look into a folder with the rights that an index job would have, and change nothing."""
    if caller.access_to(project) == Access.ADMINISTER:
        files, prefix = open_candidate_source(project, uri, caller.user, login), ""
    else:
        source, folder = authorize_folder(project, caller, uri)
        files, prefix = open_source(project.pk, source.uri), _get_prefix(source, folder)
    sorter, counts = outcomes.NameSorter(files, prefix, include), FileCounts()
    assets: list[str] = []
    seen = hidden = 0
    for item in files.list(prefix, everything=True):
        if isinstance(item, storage.Skipped):
            outcome = outcomes.HIDDEN if item.is_hidden else outcomes.UNREADABLE
        else:
            outcome = outcomes.LOOP if outcomes.is_loop(files, item) else sorter.sort(item)
        counts.add_file(item.key, outcome)
        if outcome == outcomes.IS_ASSET:
            assets.append(item.key)
        # Hidden files come first, and a folder such as .git must not crowd out the data.
        seen, hidden = seen + 1, hidden + (outcome == outcomes.HIDDEN)
        if seen - hidden >= MAX_FILES_SURVEYED or hidden >= _MAX_HIDDEN_FILES_SURVEYED:
            break
    if assets:
        with files.open(assets[0]) as file:  # A bucket's policy may allow listing but not reading.
            file.read(1)
    audit.record(project, "looked into the folder {}", files.uri(prefix))
    is_complete = seen - hidden < MAX_FILES_SURVEYED and hidden < _MAX_HIDDEN_FILES_SURVEYED
    types = dict(Counter(map(get_media_type, assets)))
    return Survey(files.uri(prefix), counts.get_rows(), types, assets[:_SURVEY_EXAMPLES], is_complete)


def add_unprobed(project: Project, records: list[Any], first_number: int = 0) -> dict[str, Any]:
    """Write the records of `add_assets` without reading their files. Return their `ids` and the `problems`."""
    changes, problems = changes_from_records(SourceFinder(project), records, first_number)
    name_change(_ADD_ASSETS_TITLE)
    with transaction.atomic():
        written = write_assets(project, changes)
        counts = {"added": written.added, "updated": written.updated}
        if done := [f"{verb} {format_count(count)}" for verb, count in counts.items() if count]:
            audit.record(project, "{}", " and ".join(done))
    losses = warn_about_lost_labels(find_unintended_writes(records, changes), changes, written)
    return {"ids": list(map(str, written.ids)), "problems": losses + problems + describe_trashed(written.in_trash)}


def start_add_assets(project: Project, user: User, records: list[Any], first_number: int = 0) -> Job:
    """Start a job that reads the records' files and then writes the records.

    The job's result is what `add_unprobed` returns, with None for the id of a file that cannot be read.
    """
    changes, problems = changes_from_records(SourceFinder(project), records, first_number)
    bulk = {
        "changes": [change.to_payload() for change in changes],
        "problems": problems,
        "unintended": find_unintended_writes(records, changes),
    }
    return start_job(ADD_ASSETS, project, user, _ADD_ASSETS_TITLE, {}, bulk=bulk)


def start_import(job_kind: JobKind, project: Project, user: User, upload: Any, **options: Any) -> Job:
    """Start importing the upload with this id. The options become the job's parameters."""
    if "label_source" in options:
        clean_name(options["label_source"], "label source")
    if options.get("kind"):
        check_kind(project, options["label_source"], options["kind"])
    name = find_upload(project, upload).name.rpartition("/")[2]
    title = f"{'Preview' if options['dry_run'] else 'Import'} {name}"
    return start_job(job_kind, project, user, title, {"upload": str(upload), **options})


def is_import_preview(job: Job) -> bool:
    return job.kind in (IMPORT_METADATA.name, IMPORT_ANNOTATIONS.name, PREVIEW_IMPORT.name) and job.params["dry_run"]


def previews_metadata(preview: Job) -> bool:
    return preview.kind == IMPORT_METADATA.name or preview.result.get("holds") == "metadata"


def find_import_of(preview: Job) -> Job | None:
    """Return the last job that imported a preview's upload for real."""
    jobs = preview.project.jobs.filter(pk__gt=preview.pk, kind__in=[IMPORT_METADATA.name, IMPORT_ANNOTATIONS.name])
    return jobs.filter(params__upload=preview.params["upload"], params__dry_run=False).order_by("pk").last()


@transaction.atomic
def confirm_preview(preview: Job, user: User) -> Job:
    """Start the import that a dry run has previewed. If it has been started already, return that job."""
    if not is_import_preview(preview) or (preview.kind == PREVIEW_IMPORT.name and "holds" not in preview.result):
        raise InvalidInput("This job is not the preview of an import.")
    lock_job(preview.pk)
    if (started := find_import_of(preview)) and started.state not in (Job.State.FAILED, Job.State.CANCELLED):
        return started
    if previews_metadata(preview):
        return import_as_metadata(preview, user, dry_run=False)
    return start_import(IMPORT_ANNOTATIONS, preview.project, user, **preview.params | {"dry_run": False})


def import_as_metadata(preview: Job, user: User, dry_run: bool) -> Job:
    """Start importing a preview's upload as metadata, with the same options for reading."""
    options = {name: value for name, value in asdict(ReadOptions.from_params(preview.params)).items() if value}
    upload, key = preview.params["upload"], preview.params.get("key")
    return start_import(IMPORT_METADATA, preview.project, user, upload, key=key, dry_run=dry_run, **options)


def start_frame_extraction(
    project: Project,
    user: User,
    query: str,
    fps: float | None,
    format: str,
    set_id: str | None,
    frame: int | None = None,
    topics: list[str] | None = None,
    reference: str | None = None,
    tolerance: float | None = None,
) -> Job:
    """Start extracting frames from the videos and logs that match: the one `frame`, `fps` a second, or else all.

    `topics`, `reference` and `tolerance` apply to the logs.
    """
    compile_query(project, query)
    if fps is not None and not 0 < fps <= _MAX_FPS:
        raise InvalidInput(f"fps must be more than 0 and at most {_MAX_FPS:,}, or None for every frame, and is {fps}.")
    if tolerance is not None and not 0 <= tolerance <= _MAX_TOLERANCE:
        raise InvalidInput(f"tolerance must be from 0 to {_MAX_TOLERANCE} seconds, and is {tolerance}.")
    if set_id:
        set_id = str(get_or_create_static_set(project, user, set_id))
    params: dict[str, Any] = {"query": query, "fps": fps, "format": format, "set": set_id, "frame": frame}
    params |= {"topics": sorted(set(topics)) if topics else None, "reference": reference, "tolerance": tolerance}
    return start_shared_job(EXTRACT_FRAMES, project, user, "Extract frames", params, current_revision(project))


def list_media_topics(project: Project, query: str) -> list[dict[str, Any]]:
    """Return the `name`, `count` and `noun` of each topic of images or clouds in the first logs that match."""
    ids = matching_ids(project, query)[:_MAX_LOGS_ASKED].tolist()
    found: dict[str, dict[str, Any]] = {}
    for topics in project.assets.filter(pk__in=ids).values_list("metadata__asset__topics", flat=True).iterator(100):
        for topic in topics or []:
            if topic.get("kind") in MEDIA_KINDS and topic["readable"]:
                noun = "depth map" if topic.get("is_depth") else topic["kind"]
                entry = found.setdefault(topic["name"], {"name": topic["name"], "noun": noun, "count": 0})
                entry["count"] += topic["count"]
    return [found[name] for name in sorted(found)]


def has_other_steps(change: Change, **_: Any) -> bool:
    """Return whether the change is an extraction, and another one of its videos or logs is in effect."""
    extractions = change.project.extractions
    ids = extractions.filter(change_key=change.key).values("original_id")
    return extractions.filter(original_id__in=ids, is_undone=False).exclude(change_key=change.key).exists()


def follow_undone_extraction(change: Change, **_: Any) -> None:
    """After an undo or a redo of an extraction, start giving its sequences the steps of the newest one in effect."""
    project = change.project
    own = project.extractions.filter(change_key=change.key)
    if own.update(is_undone=change.is_undone):
        others = project.extractions.filter(original_id__in=own.values("original_id")).exclude(change_key=change.key)
        if others.filter(is_undone=False).exists() or (others.exists() and not change.is_undone):
            author = current_cause().author
            user = author if isinstance(author, User) else None
            start_job(NUMBER_FRAMES, project, user, "Number frames again", {"change": str(change.key)})


@transaction.atomic
def move_sources(old_root: str, new_root: str) -> None:
    """Update the sources that lie among SceneBox's own files, as frames and the demo do, after a restore moved them.

    Snapshots cannot change, so each source remembers the address by which they know it.
    """
    if old_root == new_root:
        return
    for source in Source.objects.select_related("project"):
        if storage.contains_or_equals(old_root, source.uri):
            old_uri = source.uri
            source.uri = new_root + old_uri[len(old_root) :]
            source.former_uris = [*(uri for uri in source.former_uris if uri != source.uri), old_uri]
            source.save()
            _move_rows(source, old_uri)


def _move_rows(source: Source, old_uri: str) -> None:
    """Rewrite every stored address under `old_uri` so that it lies under the source's new address."""
    new_value = "%s || substr({0}, char_length(%s) + 1)"
    value_params = [source.uri, old_uri]
    is_under = "project_id = %s AND starts_with({0} || '/', %s || '/')"
    filter_params = [source.project_id, old_uri]
    for table, column in (("indexing_companion", "uri"), ("indexing_schedule", "folder")):
        statement = f"UPDATE {table} SET {column} = {new_value} WHERE {is_under}"
        execute(statement.format(column), [*value_params, *filter_params])
    for coco_ids in source.project.coco_ids.iterator(1):
        moved = {
            image_id: source.uri + uri[len(old_uri) :]
            for image_id, uri in coco_ids.images.items()
            if storage.contains_or_equals(old_uri, uri)
        }
        if moved:
            coco_ids.images |= moved
            coco_ids.save()
    statement = f"""
        UPDATE assets_asset
        SET uri = {new_value}, metadata = jsonb_set(metadata, ARRAY['asset', 'uri'], to_jsonb({new_value}))
        WHERE {is_under} RETURNING id
    """
    rows = fetch_all(statement.format("uri"), [*value_params, *value_params, *filter_params])
    for batch in in_batches((asset_id for (asset_id,) in rows), _IDS_PER_REVISION):
        record_revision(source.project, batch)
