"""Deletes the changes whose time is up.

An undo tells later work by its entries. So before an entry goes, any older change that outlives it is told to leave
those values alone. Such a change is one that the trash keeps, or one that ran at the same time.
"""

import time
import uuid

import numpy as np
from django.db import transaction
from django.db.models import QuerySet

from curation.assets.models import Asset, Change, ChangeEntry, ExpiredRemoval, MemberChange
from curation.core.batching import in_weighed_batches
from curation.history.services import is_expired
from curation.history.undo import TouchedPaths
from scenebox import jsontext

_CHANGES_PER_BATCH = 500
_ENTRIES_PER_BATCH = 2_000
_MEMBER_CHANGES_PER_BATCH = 10
_MAX_JOINED_REMOVAL_BYTES = 80_000
_SECONDS_PER_RUN = 0.25


def expire_changes() -> None:
    """Delete expired changes for a moment. This runs as a periodic task, and takes one query if none is due."""
    end = time.monotonic() + _SECONDS_PER_RUN
    due = Change.objects.filter(is_expired()).order_by("at")
    while due.exists():
        with transaction.atomic():
            batch = _lock_batch(due)
            if batch and not (_delete_entries(batch) or _delete_member_changes(batch)):
                Change.objects.filter(key__in=batch).only("pk", "key").delete()
        if not batch or time.monotonic() > end:
            return


def _lock_batch(due: QuerySet[Change]) -> dict[uuid.UUID, Change]:
    """Return the oldest changes by their keys: many small ones, or up to the first large one."""
    changes = due.select_for_update(of=["self"], skip_locked=True)[:_CHANGES_PER_BATCH]
    batches = in_weighed_batches(changes, _CHANGES_PER_BATCH, lambda change: change.asset_count, _ENTRIES_PER_BATCH)
    return {change.key: change for change in next(batches, [])}


def _delete_entries(batch: dict[uuid.UUID, Change]) -> bool:
    """Delete some of the changes' entries, and return whether there were any."""
    # In this order, an index gives the first entries of a large change without a look at the rest.
    entries = list(
        ChangeEntry.objects.filter(change__in=batch.values()).order_by("change_id", "asset_id")[:_ENTRIES_PER_BATCH]
    )
    if in_effect := [entry for entry in entries if _is_in_effect(batch[entry.change_id])]:
        _mark_overwritten(in_effect, batch)
        _forget_creation([entry.asset_id for entry in in_effect], batch)
    ChangeEntry.objects.filter(pk__in=[entry.pk for entry in entries]).delete()
    return bool(entries)


def _mark_overwritten(entries: list[ChangeEntry], batch: dict[uuid.UUID, Change]) -> None:
    """Mark the differences of older entries that these entries touched, unless those go with the same batch."""
    touched = TouchedPaths((entry.pk, entry.asset_id, entry.differences) for entry in entries)
    others = ChangeEntry.objects.filter(
        asset__in={entry.asset_id for entry in entries}, pk__lt=max(entry.pk for entry in entries)
    )
    older = list(others.exclude(change__in=batch.values()).order_by("-pk").select_for_update())
    for entry in older:
        differences = jsontext.loads(entry.differences)
        for difference in touched.select_overwritten(entry.pk, entry.asset_id, differences):
            difference["is_overwritten"] = True
        entry.differences = jsontext.dumps(differences).decode()
    ChangeEntry.objects.bulk_update(older, ["differences"], batch_size=200)


def _delete_member_changes(batch: dict[uuid.UUID, Change]) -> bool:
    """Delete some parts of what the changes did to sets, and return whether there were any."""
    parts = list(MemberChange.objects.filter(change__in=batch.values()).order_by("pk")[:_MEMBER_CHANGES_PER_BATCH])
    for part in next(in_weighed_batches(parts, len(parts), lambda part: len(part.asset_ids), _ENTRIES_PER_BATCH), []):
        if _is_in_effect(batch[part.change_id]):
            overlapping = MemberChange.objects.filter(
                set_id=part.set_id, pk__lt=part.pk, first_id__lte=part.last_id, last_id__gte=part.first_id
            )
            for older in overlapping.exclude(change__in=batch.values()).order_by("pk").select_for_update():
                older.packed_ids = np.setdiff1d(older.asset_ids, part.asset_ids).astype("<i8").tobytes()
                older.save(update_fields=["packed_ids"])
            if part.were_added:
                _forget_creation(part.asset_ids.tolist(), batch)
        if not part.were_added:
            _remember_removal(batch[part.change_id].project_id, part)
        part.delete()
    return bool(parts)


def _remember_removal(project_id: int, part: MemberChange) -> None:
    """Add the assets to the set's newest row while that is small, so that the rows do not grow with the removals."""
    newest = ExpiredRemoval.objects.filter(set_id=part.set_id).select_for_update().last()
    if newest is None or len(newest.packed_ids) >= _MAX_JOINED_REMOVAL_BYTES:
        newest = ExpiredRemoval(project_id=project_id, set_id=part.set_id, packed_ids=b"")
    newest.packed_ids = np.union1d(np.frombuffer(newest.packed_ids, "<i8"), part.asset_ids).astype("<i8").tobytes()
    newest.save()


def _forget_creation(asset_ids: list[int], batch: dict[uuid.UUID, Change]) -> None:
    """Keep assets that these changes have used from going to the trash when the change that added them is undone."""
    others = Change.objects.exclude(key__in=batch)
    Asset.including_trash.filter(pk__in=asset_ids, created_by_change__in=others.values("key")).update(
        created_by_change=None
    )


def _is_in_effect(change: Change) -> bool:
    return change.undoes_id is None and not change.is_undone
