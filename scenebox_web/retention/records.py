"""Deletes a project's expired revisions, jobs, selections and cached results.

Each function yields after a batch, with the number of records that it has deleted, and may be cut off there.
"""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from django.conf import settings
from django.db import transaction
from django.db.migrations.recorder import MigrationRecorder
from django.db.models import QuerySet
from django.utils import timezone

from curation.assets.revisions import delete_old_revisions
from curation.core.batching import in_batches
from curation.core.last_use import UNUSED_DAYS
from curation.indexing.models import HeldFile
from curation.jobs.lease import Lease
from curation.jobs.models import Job, Problem
from curation.versions.models import Diff
from scenebox_web.retention.needed_jobs import find_needed_jobs
from scenebox_web.retention.saved_names import find_named_selections

ROWS_PER_BATCH = 1_000
_JOBS_PER_BATCH = 100
_CACHED_DAYS = 30
_ORDER_DAYS = 2
_FIRST_MIGRATION = {"app": "jobs", "name": "0004_turns_and_sharing"}
"""Retention came with this migration."""


def days_ago(days: int) -> datetime:
    return timezone.now() - timedelta(days=days)


def find_cutoff(days: int) -> datetime:
    """Return the time before which jobs, tokens and audit entries expire, if they are kept for this many days.

    The first release kept them for ever. So their days count from the upgrade that brought retention, at the earliest.
    """
    cutoff = days_ago(days)
    is_recent_upgrade = MigrationRecorder.Migration.objects.filter(**_FIRST_MIGRATION, applied__gt=cutoff).exists()
    return datetime.fromtimestamp(0, UTC) if is_recent_upgrade else cutoff


@transaction.atomic
def delete_batch(rows: QuerySet) -> int:
    """Delete some of the rows, and return how many. It waits for nobody: a row that is in use is passed over."""
    ids = list(rows.select_for_update(skip_locked=True, of=["self"]).values_list("pk", flat=True)[:ROWS_PER_BATCH])
    if ids:
        rows.model._base_manager.filter(pk__in=ids).only("pk").delete()
    return len(ids)


def _delete_all(rows: QuerySet) -> Iterator[int]:
    while count := delete_batch(rows):
        yield count


def delete_revisions(lease: Lease) -> Iterator[int]:
    while count := delete_old_revisions(lease.project.pk, days_ago(settings.SCENEBOX_HISTORY_DAYS), ROWS_PER_BATCH):
        yield count


def delete_jobs(lease: Lease) -> Iterator[int]:
    """Delete old jobs that nothing needs. Each is hidden first, so nobody sees or retries one with half its rows."""
    old = lease.project.jobs.filter(finished_at__lt=find_cutoff(settings.SCENEBOX_HISTORY_DAYS))
    hidden = old.filter(key=Job.EXPIRED_KEY)
    ids = set(old.values_list("pk", flat=True))
    unneeded = ids - find_needed_jobs(lease.project) if ids else ids
    for batch in in_batches(sorted(unneeded | set(hidden.values_list("pk", flat=True))), _JOBS_PER_BATCH):
        old.filter(pk__in=batch).update(key=Job.EXPIRED_KEY)
        jobs = hidden.filter(pk__in=batch)
        for bulky in (Problem, HeldFile):
            yield from (0 for _ in _delete_all(bulky.objects.filter(job__in=jobs)))
        yield from _delete_all(jobs)


def delete_selections(lease: Lease) -> Iterator[int]:
    unused = lease.project.stored_selections.filter(used_at__lt=days_ago(UNUSED_DAYS))
    if ids := set(unused.values_list("pk", flat=True)):
        # Saving a query notes its use of a selection. That takes the selection out of `unused`, even from here on.
        for batch in in_batches(ids - find_named_selections(lease.project), ROWS_PER_BATCH):
            yield from _delete_all(unused.filter(pk__in=batch))


def delete_cached_results(lease: Lease) -> Iterator[int]:
    """Delete what is made again when it is asked for. A saved view keeps its search text and its image."""
    project, start = lease.project, days_ago(_CACHED_DAYS)
    views = list(project.saved_views.values_list("options", flat=True))
    texts = {" ".join(options.get("text", "").split()) for options in views}
    images = {options.get("image", "") for options in views}
    yield from _delete_all(Diff.objects.filter(old__project=project, created_at__lt=start))
    for space in project.spaces.all():
        yield from _delete_all(space.phrases.filter(created_at__lt=start).exclude(text__in=texts))
    yield from _delete_all(project.query_images.filter(given_at__lt=start).exclude(key__in=images))
    yield from _delete_all(project.stored_orders.filter(shown_at__lt=days_ago(_ORDER_DAYS)))
