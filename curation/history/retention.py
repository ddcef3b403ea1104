"""Deletes the changes whose time is up.

An undo tells later work by its entries. So before an entry goes, any older change that outlives it is told to leave
those values alone. Such a change is one that the trash keeps, or one that ran at the same time.
"""

import time

import numpy as np
from django.db import transaction

from curation.assets.models import Asset, Change, ChangeEntry, ExpiredRemoval, MemberChange
from curation.history.services import is_expired
from curation.history.undo import TouchedPaths
from scenebox import jsontext

_ENTRIES_PER_BATCH = 2_000
_SECONDS_PER_RUN = 0.25


def expire_changes() -> None:
    """Delete expired changes for a moment. This runs as a periodic task, and takes one query if none is due."""
    end = time.monotonic() + _SECONDS_PER_RUN
    due = Change.objects.filter(is_expired()).order_by("at")
    while due.exists():
        with transaction.atomic():
            change = due.select_for_update(of=["self"], skip_locked=True).first()
            if change and not (_delete_entries(change) or _delete_member_change(change)):
                change.delete()
        if change is None or time.monotonic() > end:
            return


def _delete_entries(change: Change) -> bool:
    """Delete a batch of the change's entries, and return whether there were any."""
    entries = list(change.entries.order_by("asset_id")[:_ENTRIES_PER_BATCH])
    if entries and _is_in_effect(change):
        _mark_overwritten(change, entries)
        _forget_creation([entry.asset_id for entry in entries], change)
    ChangeEntry.objects.filter(pk__in=[entry.pk for entry in entries]).delete()
    return bool(entries)


def _mark_overwritten(change: Change, entries: list[ChangeEntry]) -> None:
    """Mark the differences of older entries that these entries touched."""
    touched = TouchedPaths((entry.pk, entry.asset_id, entry.differences) for entry in entries)
    others = ChangeEntry.objects.filter(
        asset__in={entry.asset_id for entry in entries}, pk__lt=max(entry.pk for entry in entries)
    )
    older = list(others.exclude(change=change).order_by("-pk").select_for_update())
    for entry in older:
        differences = jsontext.loads(entry.differences)
        for difference in touched.select_overwritten(entry.pk, entry.asset_id, differences):
            difference["is_overwritten"] = True
        entry.differences = jsontext.dumps(differences).decode()
    ChangeEntry.objects.bulk_update(older, ["differences"], batch_size=200)


def _delete_member_change(change: Change) -> bool:
    """Delete one part of what the change did to sets, and return whether there was one."""
    part = change.member_changes.first()
    if part is None:
        return False
    if _is_in_effect(change):
        overlapping = MemberChange.objects.filter(
            set_id=part.set_id, pk__lt=part.pk, first_id__lte=part.last_id, last_id__gte=part.first_id
        )
        for older in overlapping.order_by("pk").select_for_update():
            older.packed_ids = np.setdiff1d(older.asset_ids, part.asset_ids).astype("<i8").tobytes()
            older.save(update_fields=["packed_ids"])
        if part.were_added:
            _forget_creation(part.asset_ids.tolist(), change)
    if not part.were_added:
        ExpiredRemoval.objects.create(project_id=change.project_id, set_id=part.set_id, packed_ids=part.packed_ids)
    part.delete()
    return True


def _forget_creation(asset_ids: list[int], change: Change) -> None:
    """Keep assets that this change has used from going to the trash when the change that added them is undone."""
    others = Change.objects.filter(project=change.project_id).exclude(pk=change.pk)
    Asset.including_trash.filter(pk__in=asset_ids, created_by_change__in=others.values("key")).update(
        created_by_change=None
    )


def _is_in_effect(change: Change) -> bool:
    return change.undoes_id is None and not change.is_undone
