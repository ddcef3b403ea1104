"""Files that are in the store only for a while: uploads and exports."""

from datetime import timedelta
from typing import IO

from django.db import transaction
from django.db.models.functions import Now
from django.utils import timezone

from curation.accounts.models import Project
from curation.assets.models import TemporaryFile
from curation.assets.store import may_delete, open_store

LIFETIME = timedelta(days=1)
_REMOVALS_PER_SWEEP = 5


def keep_for_a_while(project: Project, name: str, content: IO[bytes]) -> TemporaryFile:
    """The row comes first, so that no failure leaves a file that nothing knows of."""
    file = project.temporary_files.create(name=name, expires_at=timezone.now() + LIFETIME)
    open_store().write(file.key, content)
    return file


def expire(project: Project, ids: list[str]) -> None:
    project.temporary_files.filter(pk__in=ids).update(expires_at=Now())


@transaction.atomic
def remove_expired() -> None:
    expired = TemporaryFile.objects.filter(expires_at__lte=Now()).select_for_update(skip_locked=True)
    for file in expired[:_REMOVALS_PER_SWEEP] if may_delete() else ():
        open_store().delete(file.key)
        file.delete()
