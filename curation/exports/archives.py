"""Removes exports' archives before their day is over if they are of no use or in the way."""

import re
from collections.abc import Collection

from django.db import transaction
from django.db.models import BigIntegerField, Exists, Func, OuterRef, QuerySet, Value
from django.db.models.functions import Cast, Now

from curation.accounts import audit
from curation.accounts.models import Project
from curation.assets.models import TemporaryFile
from curation.assets.store import lock_store_for_deletion, open_store
from curation.core.formatting import format_count
from curation.exports.jobs import ARCHIVE_NAME, COMMIT_AND_EXPORT, EXPORT
from curation.jobs.models import Job

_KINDS = (EXPORT.name, COMMIT_AND_EXPORT.name)
_ARCHIVE_PATTERN = "^{}([0-9]{{1,18}}){}$".format(*map(re.escape, ARCHIVE_NAME.split("{}")))
_ENDED = (Job.State.SUCCEEDED, Job.State.FAILED, Job.State.CANCELLED)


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
    job_id = Cast(Func("name", Value(_ARCHIVE_PATTERN), function="substring"), BigIntegerField())
    jobs = Job.objects.filter(pk=OuterRef("job_id"), project=OuterRef("project"), kind__in=_KINDS, state__in=states)
    return TemporaryFile.objects.alias(job_id=job_id).filter(Exists(jobs))
