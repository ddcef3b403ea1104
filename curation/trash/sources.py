"""The job that deletes a source and its assets for good. Its files stay, unless they lie in the store."""

from contextlib import suppress
from typing import Any

import numpy as np
from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Q, QuerySet

from curation import storage
from curation.accounts.models import Project
from curation.assets.models import Source
from curation.core.batching import in_batches
from curation.core.sql import fetch_ids
from curation.formats.values import storable_text
from curation.indexing.folders import get_uri_range
from curation.indexing.jobs import INDEXING_KINDS
from curation.indexing.models import Schedule
from curation.indexing.stored_files import get_folder_name, get_stored_files, get_uploads_prefix
from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.jobs.services import cancel_active_jobs, start_job
from curation.trash import purge
from curation.trash.assets import ASSETS_PER_CHUNK, move_assets
from scenebox.errors import NotFound, SceneBoxError, name_some


def find_source(project: Project, uri: str) -> Source:
    """Return the source with exactly this address. Its folder need not exist any longer."""
    spellings = [storable_text(uri), storable_text(uri).rstrip("/")]
    with suppress(SceneBoxError):
        spellings.append(storage.canonical_root(uri))
    if source := project.sources.filter(uri__in=spellings).first():
        return source
    known = name_some(list(project.sources.order_by("uri").values_list("uri", flat=True))) or "none"
    raise NotFound(f"The project has no source {uri[:300]!r}. It has: {known}.")


def fetch_asset_ids(source: Source) -> np.ndarray:
    """Return the ids of the source's assets, including those in the trash."""
    statement = "SELECT id FROM assets_asset WHERE project_id = %s AND source_id = %s"
    return fetch_ids(statement, [source.project_id, source.pk])


def find_schedules(source: Source) -> list[Schedule]:
    """Return the schedules that index this source, and not another one inside it."""
    inner_uris = _list_inner_uris(source)
    return [
        schedule
        for schedule in source.project.schedules.order_by("folder")
        if storage.contains_or_equals(source.uri, schedule.folder)
        and not any(storage.contains_or_equals(uri, schedule.folder) for uri in inner_uris)
    ]


def _list_inner_uris(source: Source) -> list[str]:
    return [other.uri for other in source.project.sources.all() if storage.contains(source.uri, other.uri)]


@transaction.atomic
def start_source_deletion(source: Source, user: User | None) -> Job:
    """End the source's schedules and index jobs, which would add assets again, and start the job."""
    project = source.project
    project.schedules.filter(pk__in=[schedule.pk for schedule in find_schedules(source)]).delete()
    cancel_active_jobs(project.jobs.filter(kind__in=INDEXING_KINDS, params__source=source.pk))
    title, key = f"Delete the source {source.uri}", f"delete_source:{source.pk}"
    return start_job(DELETE_SOURCE, project, user, title, {"deleted_source": source.pk}, key)


def _get_source(lease: Lease) -> QuerySet[Source]:
    return lease.project.sources.filter(pk=lease.params["deleted_source"])


@job_step("plan_source_deletion")
def plan_deletion(lease: Lease) -> None:
    ids = [asset_id for source in _get_source(lease) for asset_id in fetch_asset_ids(source).tolist()]
    lease.spawn(purge_source_assets, in_batches(ids, ASSETS_PER_CHUNK))
    for folder in filter(None, map(get_folder_name, _get_source(lease))):
        paths = get_stored_files(lease.project, folder).values_list("path", flat=True)
        keys = [get_uploads_prefix(lease.project.pk) + path for path in paths]
        lease.spawn(purge.remove_uploaded_files, in_batches(keys, ASSETS_PER_CHUNK))
    lease.count(assets=0)
    lease.progress(total=len(ids))


@job_step("purge_source_assets")
def purge_source_assets(lease: Lease) -> None:
    with lease.finishing():
        purge.lock_for_purge(lease.project, lease.payload)
        move_assets(lease.project, lease.payload, trashed=True)  # The write path keeps the catalogue's counts right.
        lease.count(assets=purge.purge_rows(lease.project, lease.payload))
        lease.progress(done=len(lease.payload))


@job_step("delete_source_row")
def delete_source_row(lease: Lease) -> None:
    """Delete the source with all that indexing remembers of it, so that indexing it again starts afresh."""
    with lease.finishing():
        source = _get_source(lease).select_for_update().first()
        if source is None:
            return
        if len(fetch_asset_ids(source)):
            lease.start_over()  # Assets were added while the others were being deleted.
            return
        for rows in (source.project.auxiliary_files.all(), source.project.datasets.all()):
            _filter_to_source(rows, source).delete()
        for coco_ids in source.project.coco_ids.iterator(1):
            if all(storage.contains(source.uri, uri) for uri in coco_ids.images.values()):
                coco_ids.delete()
        source.delete()
        # The assets went through the trash as a change, which can no longer be undone.
        lease.project.changes.filter(key=lease.job.change_key).delete()


def _filter_to_source(rows: QuerySet[Any], source: Source) -> QuerySet[Any]:
    def is_under(folder: str) -> Q:
        low, high = get_uri_range(storage.join(folder, ""))
        return Q(uri__gte=low, uri__lt=high)

    rows = rows.filter(is_under(source.uri))
    for uri in _list_inner_uris(source):
        rows = rows.exclude(is_under(uri))
    return rows


DELETE_SOURCE = JobKind(
    "delete_source",
    phases=(
        plan_deletion,
        delete_source_row,
        purge.plan_media_erasure,
        *purge.FILE_PHASES,
        purge.report_remaining_copies,
    ),
    spawned=(purge_source_assets, purge.remove_uploaded_files, *purge.FILE_STEPS),
    retry_from_start=False,
    is_own_change=True,
    needs_administrator=True,
    result_template="trash/results/purge.html",
)
