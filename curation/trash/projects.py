"""Deletes a project with all its rows, its files in the store and its caches.

This cannot be a job, since jobs belong to a project. The project is hidden at once and then removed in batches, each
of which can be repeated. Workers finish whatever the request had no time for.
"""

import itertools
import shutil
import time

from django.db import transaction
from django.db.models import QuerySet
from django.db.models.functions import Now

from curation.accounts import audit
from curation.accounts.models import Project
from curation.assets.models import Asset
from curation.assets.store import may_delete, open_store
from curation.enrichment.matrix import get_cache_folder
from curation.jobs.services import cancel_active_jobs
from curation.labeling.models import Round
from curation.query.columnar.files import get_project_folder
from curation.query.columnar.versions import remove_snapshot_files
from curation.runs.services import refuse_if_project_is_used
from curation.storage import Entry

_ASSETS_PER_BATCH = 5_000
_PACK_FILES_PER_BATCH = 20
_FILES_PER_BATCH = 100
_SECONDS_PER_SWEEP = 1.0


@transaction.atomic
def delete_project(project: Project, seconds: float = 0, force: bool = False) -> None:
    """Hide a project from everyone, free its name and stop its work. Then spend up to `seconds` on removing it.

    A project whose versions were used by another's runs is refused without `force`.
    """
    if not force:
        refuse_if_project_is_used(project)
    cancel_active_jobs(project.jobs.all())
    # No project can be given a name that starts with a parenthesis.
    Project.objects.filter(pk=project.pk).update(name=f"(deleted project {project.pk})", deleted_at=Now())
    project.schedules.all().delete()
    project.rounds.exclude(state=Round.State.DONE).update(state=Round.State.CANCELLED, poll_due_at=None)
    audit.record(None, "deleted the project “{}”", project)
    transaction.on_commit(lambda: _remove_for(seconds, _get_deleted().filter(pk=project.pk), wait=True), robust=True)


def remove_deleted_projects() -> None:
    """Work on the deleted projects for a moment. This runs as a periodic task, and takes one query if there is none."""
    if _get_deleted().exists():
        _remove_for(_SECONDS_PER_SWEEP, _get_deleted(), wait=False)


def _get_deleted() -> QuerySet[Project]:
    return Project.including_deleted.filter(deleted_at__isnull=False)


def _remove_for(seconds: float, projects: QuerySet[Project], wait: bool) -> None:
    """Remove batches until the time is up. Without `wait`, a project that another process is removing is left to it."""
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        with transaction.atomic():
            project = projects.select_for_update(no_key=True, skip_locked=not wait).first()
            if project is None or not may_delete():
                return
            _remove_batch(project)


def _remove_batch(project: Project) -> None:
    """Remove the next part of a project. Rows go before the files that they name, so a backup always finds those."""
    if not (_delete_assets(project) or _delete_large_rows(project) or _delete_files(project)):
        shutil.rmtree(get_project_folder(project.pk), ignore_errors=True)
        project.delete()


def _delete_assets(project: Project) -> bool:
    ids = list(Asset.including_trash.filter(project=project).values_list("pk", flat=True)[:_ASSETS_PER_BATCH])
    Asset.including_trash.filter(pk__in=ids).only("pk").delete()
    return bool(ids)


def _delete_large_rows(project: Project) -> bool:
    """Delete one of the things that may have millions of rows, such as a set. Return whether anything was left."""
    if evaluation := project.evaluations.first():
        remove_snapshot_files(project.pk, evaluation.assets_digest)
        evaluation.delete()
    elif snapshot := project.snapshots.first():
        remove_snapshot_files(project.pk, snapshot.digest)
        snapshot.versions.all().delete()
        snapshot.delete()
    elif asset_set := project.sets.first():
        asset_set.delete()
    elif file_ids := list(project.pack_files.values_list("pk", flat=True)[:_PACK_FILES_PER_BATCH]):
        project.pack_files.filter(pk__in=file_ids).delete()
    elif space := project.spaces.first():
        shutil.rmtree(get_cache_folder(space), ignore_errors=True)
        space.delete()
    else:
        return bool(project.shards.only("pk").delete()[0] + project.temporary_files.all().delete()[0])
    return True


def _delete_files(project: Project) -> bool:
    store, folder = open_store(), f"projects/{project.pk}/"
    files = (entry for entry in store.list_if_exists(folder) if isinstance(entry, Entry))
    keys = [entry.key for entry in itertools.islice(files, _FILES_PER_BATCH)]
    for key in keys:
        store.delete(key)
    if not keys:
        store.discard_unfinished(folder, time.time())
    return bool(keys)
