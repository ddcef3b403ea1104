"""Deletes the hidden sets that nobody uses and that nothing saved names, with their versions."""

from collections.abc import Iterator

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet

from curation.accounts.models import Project
from curation.assets.store import lock_store, may_delete
from curation.core.last_use import UNUSED_DAYS
from curation.core.sql import execute
from curation.jobs.lease import Lease
from curation.sets.lookup import UNUSED_VERSION_DAYS
from curation.sets.models import AssetSet, Version
from curation.trash.versions import remove_version
from scenebox_web.retention.records import days_ago
from scenebox_web.retention.saved_names import HIDDEN_SLUG, find_named_sets

_EXPIRED_PREFIX = "_expired-"
"""No query can name a set with such an id, so none sees it while its members are being deleted."""
_MEMBERS_PER_BATCH = 20_000
_DELETE_MEMBERS = """
    DELETE FROM sets_setmember WHERE asset_set_id = %s
        AND asset_id IN (SELECT asset_id FROM sets_setmember WHERE asset_set_id = %s LIMIT %s)
"""


def delete_hidden_sets(lease: Lease) -> Iterator[int]:
    """Yield after each batch, with the number of sets that it has finished."""
    project = lease.project
    if slugs := dict(_get_unused(project).values_list("pk", "slug")):
        named = find_named_sets(project)
        for pk in (pk for pk, slug in slugs.items() if slug not in named):
            if _withdraw(lease, pk):
                yield 0
    for asset_set in project.sets.filter(hidden=True, slug__startswith=_EXPIRED_PREFIX):
        while execute(_DELETE_MEMBERS, [asset_set.pk, asset_set.pk, _MEMBERS_PER_BATCH]):
            yield 0
        asset_set.delete()
        yield 1


def _get_unused(project: Project) -> QuerySet[AssetSet]:
    """Return the old sets, except those with a split, or with a version that has a run, a message or a recent use."""
    start = days_ago(UNUSED_VERSION_DAYS)
    versions = Version.objects.filter(asset_set=OuterRef("pk"))
    is_recent = Q(created_at__gte=start) | Q(snapshot__plans__used_at__gte=start)
    needed = versions.filter(is_recent | Q(run_inputs__isnull=False) | Q(message__gt=""))
    is_old = Q(used_at__lt=start) | Q(~Exists(versions), used_at__lt=days_ago(UNUSED_DAYS))
    return project.sets.filter(is_old, ~Exists(needed), hidden=True, slug__regex=f"^{HIDDEN_SLUG}$", splits=None)


@transaction.atomic
def _withdraw(lease: Lease, set_id: int) -> bool:
    """Delete the set's versions and take its id away, unless it has been used meanwhile or a backup is being made."""
    if not may_delete():
        return False
    lock_store(lease.project.pk)
    # Whoever uses the set or records a run locks these rows, so the second look is the last word.
    list(AssetSet.objects.filter(pk=set_id).select_for_update(no_key=True).values_list("pk"))
    versions = list(Version.objects.filter(asset_set=set_id).select_for_update())
    if not _get_unused(lease.project).filter(pk=set_id).exists():
        return False
    for version in versions:
        remove_version(lease, version)
    AssetSet.objects.filter(pk=set_id).update(slug=f"{_EXPIRED_PREFIX}{set_id}")
    lease.checkpoint(None)  # The chunks that delete the versions' files are queued with the deletion of the rows.
    return True
