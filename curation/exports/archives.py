"""Stores exports' archives, and removes them before their day is over if they are of no use or in the way."""

from collections.abc import Collection
from typing import IO

from django.db import transaction
from django.db.models import BigIntegerField, Exists, Func, OuterRef, QuerySet, Value
from django.db.models.functions import Cast, Now

from curation.accounts import audit
from curation.accounts.models import Project
from curation.assets.models import TemporaryFile
from curation.assets.store import lock_store_for_deletion, open_store, store_temporary_file
from curation.core.formatting import format_count
from curation.jobs.models import Job

_KINDS = ("export", "commit_and_export")
_ENDED = (Job.State.SUCCEEDED, Job.State.FAILED, Job.State.CANCELLED)


def store_archive(job: Job, file: IO[bytes]) -> str:
    """Copy a finished archive into the store, and return the id of its `TemporaryFile`."""
    file.seek(0)
    return str(store_temporary_file(job.project, f"export-{job.pk}.zip", file).pk)


def get_finished_archives(project: Project) -> QuerySet[TemporaryFile]:
    return _get_archives(_ENDED).filter(project=project)


@transaction.atomic
def delete_exports(project: Project) -> int:
    """Delete the archives of the project's finished exports, and return how many there were."""
    lock_store_for_deletion(project.pk)
    archives = list(get_finished_archives(project).select_for_update())
    TemporaryFile.objects.filter(pk__in=[archive.pk for archive in archives]).update(expires_at=Now())
    audit.record(project, "deleted {} of finished exports", format_count(len(archives), "archive"))
    # They expire first, so that a failure of the store leaves no export on offer that lacks a part.
    transaction.on_commit(lambda: _delete_files(project, archives))
    return len(archives)


def _delete_files(project: Project, archives: list[TemporaryFile]) -> None:
    with transaction.atomic():
        lock_store_for_deletion(project.pk)
        for archive in archives:
            open_store().delete(archive.key)
        TemporaryFile.objects.filter(pk__in=[archive.pk for archive in archives]).delete()


def expire_incomplete_exports() -> None:
    """Let the archives of failed and cancelled exports go. Nobody can fetch them, and a retry starts afresh."""
    _get_archives([Job.State.FAILED, Job.State.CANCELLED]).filter(expires_at__gt=Now()).update(expires_at=Now())


def _get_archives(states: Collection[str]) -> QuerySet[TemporaryFile]:
    """Return the archives of the exports in these states. Each is found from its name, since jobs are many."""
    job_id = Cast(Func("name", Value(r"^export-([0-9]{1,18})\.zip$"), function="substring"), BigIntegerField())
    jobs = Job.objects.filter(pk=OuterRef("job_id"), project=OuterRef("project"), kind__in=_KINDS, state__in=states)
    return TemporaryFile.objects.alias(job_id=job_id).filter(Exists(jobs))
