"""Starts exports, and finds the archives that they have made."""

from collections.abc import Sequence

from django.contrib.auth.models import User

from curation.assets.models import TemporaryFile
from curation.exports.jobs import COMMIT_AND_EXPORT, EXPORT
from curation.jobs.models import Job
from curation.jobs.services import start_job
from curation.sets.models import AssetSet, Version
from curation.sets.services import start_commit
from scenebox.errors import NotFound


def start_export(version: Version, user: User, format: str, media: bool) -> Job:
    """Start a job that writes the version's labels in a format, and its original files too if `media` is true."""
    params = {"version": version.pk, "format": format, "media": media}
    return start_job(EXPORT, version.project, user, f"Export {version} as {format}", params)


def start_commit_and_export(
    asset_set: AssetSet, user: User, format: str, media: bool, label_sources: Sequence[str]
) -> Job:
    """Start one job that commits a set and then exports it.

    Pages need this, because no client is waiting there to ask for the export once the commit is done.
    """
    title = f"Export {'a selection' if asset_set.hidden else asset_set} as {format}"
    return start_commit(asset_set, user, "", label_sources, COMMIT_AND_EXPORT, title, format=format, media=media)


def get_part_ids(job: Job) -> list[str]:
    """Return the ids of the archives that a finished export has made. Any other job has none."""
    if job.kind not in (EXPORT.name, COMMIT_AND_EXPORT.name):
        return []
    return job.result.get("files", [])


def find_part(job: Job, number: int) -> TemporaryFile:
    """Return one archive of an export, counting from 0, or raise `NotFound`."""
    file = job.project.temporary_files.filter(pk__in=get_part_ids(job)[number : number + 1]).first()
    if file is None:
        raise NotFound(f"The job {job.pk} has no part {number} of an export, or it has expired.")
    return file
