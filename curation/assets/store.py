"""The store of derived and temporary files, and the locks that keep deletions from racing writes and backups."""

import os
from datetime import timedelta
from typing import IO

from django.conf import settings
from django.db import transaction
from django.db.models.functions import Now
from django.utils import timezone

from curation import storage
from curation.accounts.models import Project
from curation.assets.models import TemporaryFile
from curation.assets.sources import open_root
from curation.core.sql import advisory_lock, execute, fetch_all
from curation.limits.quotas import reserving_space
from scenebox.errors import Conflict

TEMPORARY_FILE_LIFETIME = timedelta(days=1)
_REMOVALS_PER_SWEEP = 5
_BACKUP_LOCK = 0x5CE_BAC4


def open_store() -> storage.Storage:
    return open_root(settings.SCENEBOX_STORE, settings.SCENEBOX_STORE_LOGIN)


def write_to_store(project_id: int, key: str, content: IO[bytes]) -> None:
    """Write the whole of a seekable file into the store, or raise `QuotaExceeded` and write nothing."""
    with reserving_space(project_id, _measure_and_rewind(content)):
        open_store().write(key, content)


def _measure_and_rewind(content: IO[bytes]) -> int:
    size = content.seek(0, os.SEEK_END)
    content.seek(0)
    return size


def lock_store(project_id: int) -> None:
    """Until the transaction ends, nobody else deletes a project's snapshots or shards, or starts to rely on one."""
    advisory_lock(f"store {project_id}")


def may_delete() -> bool:
    """Return False while a backup is being made. After True, no backup begins until the transaction ends."""
    return fetch_all("SELECT pg_try_advisory_xact_lock_shared(%s)", [_BACKUP_LOCK])[0][0]


def lock_store_for_deletion(project_id: int) -> None:
    if not may_delete():
        raise Conflict("Nothing is deleted from the store while a backup is being made. Try again afterwards.")
    lock_store(project_id)


def hold_backup_lock() -> None:
    """Keep everyone from deleting files in the store until this database connection closes."""
    execute("SELECT pg_advisory_lock(%s)", [_BACKUP_LOCK])


def build_temporary_file(project: Project, name: str) -> TemporaryFile:
    """Return the unsaved row of a file that is to be kept for a day."""
    return TemporaryFile(project=project, name=name, expires_at=timezone.now() + TEMPORARY_FILE_LIFETIME)


def store_temporary_file(project: Project, name: str, content: IO[bytes]) -> TemporaryFile:
    """Store a file for a day. Its row is made first, so that no failure leaves a file that nothing knows of."""
    with reserving_space(project.pk, _measure_and_rewind(content)):
        file = build_temporary_file(project, name)
        file.save()
        open_store().write(file.key, content)
    return file


def expire_temporary_files(project: Project, ids: list[str]) -> None:
    project.temporary_files.filter(pk__in=ids).update(expires_at=Now())


@transaction.atomic
def delete_expired_files() -> None:
    """Delete a few expired temporary files. Workers call this after each sweep."""
    if not may_delete():
        return
    expired = TemporaryFile.objects.filter(expires_at__lte=Now()).select_for_update(skip_locked=True)
    for file in expired[:_REMOVALS_PER_SWEEP]:
        open_store().delete(file.key)
        file.delete()
