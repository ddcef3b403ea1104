"""The job that reverses a change, as a new change.

A value is put back only if the asset still holds what the change left, and no later change has touched it. Later
changes that have been undone themselves do not count, so changes can be undone one after another.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import QuerySet
from django.dispatch import Signal

from curation.assets.changes import AssetChange
from curation.assets.differences import Difference, describe_path, get_label_sources, reverse_difference
from curation.assets.history import save_change
from curation.assets.models import Asset, Change, ChangeEntry, MemberChange
from curation.assets.writes import write_assets
from curation.core.batching import in_batches
from curation.core.causes import Cause, current_cause
from curation.core.sql import execute, fetch_all, fetch_ids, id_array, id_arrays
from curation.history.services import fetch_written_ids, find_change
from curation.jobs.lease import MAX_PROBLEMS_IN_ERROR, Lease, job_step
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.jobs.services import retry_job, start_job
from curation.sets.members import change_members
from scenebox import jsontext
from scenebox.errors import Conflict, name_some

_ASSETS_PER_CHUNK = 1_000
_STILL_IN_EFFECT = {"change__undoes": None, "change__is_undone": False}
Path = tuple[str, ...]

undo_finished = Signal()
"""This is sent inside the last transaction of an undo or redo, with the original `change` as it stands then."""
undo_found_nothing = Signal()
"""This is sent before that if no asset was put back. A receiver returns True if it has something to put back itself."""


class TouchedPaths:
    """Knows which values some entries have written. Each entry is given as its id, asset id and differences."""

    def __init__(self, entries: Iterable[tuple[int, int, str]]) -> None:
        self._entries: dict[int, list[tuple[int, str]]] = defaultdict(list)
        for entry_id, asset_id, text in entries:
            self._entries[asset_id].append((entry_id, text))

    def select_overwritten(self, entry_id: int, asset_id: int, differences: list[Difference]) -> list[Difference]:
        """Return those of an entry's differences that a later entry wrote over, into or around."""
        touched = {
            tuple(difference["path"])
            for later_id, text in self._entries.get(asset_id, ())
            if later_id > entry_id
            for difference in jsontext.loads(text)
        }
        if not touched:
            return []
        around_touched = {prefix for path in touched for prefix in _prefixes(path)}

        def is_overwritten(difference: Difference) -> bool:
            path = tuple(difference["path"])
            if path == ("trashed",) and difference["before"]:
                return True  # Putting the asset back into the trash would take any later work along.
            if path[0] == "labels" and path[3:] == ("attributes", "category_id") and (*path[:3], "label") in touched:
                return True  # The class stays as it is, and the number of the old one would be wrong for it.
            return path in around_touched or not touched.isdisjoint(_prefixes(path))

        # If the entry replaced annotations and a replacement has been edited, the old ones would come back beside it.
        annotations = [each for each in differences if each["path"][0] == "labels" and len(each["path"]) == 3]
        with_removals = {each["path"][1] for each in annotations if "before" in each}
        with_edits = {each["path"][1] for each in annotations if "after" in each and is_overwritten(each)}
        whole_sources = with_removals & with_edits
        return [each for each in differences if is_overwritten(each) or get_label_sources([each]) & whole_sources]


def _prefixes(path: Path) -> Iterator[Path]:
    return (path[:length] for length in range(1, len(path) + 1))


@transaction.atomic
def start_undo(change: Change, user: User | None, title: str = "") -> Job:
    """Start the job, or return the one that is undoing this change already. One that stopped halfway carries on."""
    project = change.project
    # The lock keeps the change from expiring until its undo exists.
    project.changes.select_for_update(no_key=True).filter(pk=change.pk).first()
    change = find_change(project, change.pk)
    check_undoable(change)
    stopped = change.undos.filter(is_undone=False, job__state__in=[Job.State.FAILED, Job.State.CANCELLED]).first()
    if stopped and stopped.job:
        return retry_job(stopped.job)
    job = start_job(UNDO, project, user, title or get_undo_title(change), {"change": change.pk}, f"undo:{change.pk}")
    # The new change is linked before anything is written, so that a half-finished undo never counts as later work.
    undo_id = save_change(project, Cause(job.title, user, job.change_key, job.pk))
    project.changes.filter(pk=undo_id).update(undoes=change)
    return job


def check_undoable(change: Change) -> None:
    if change.is_undone:
        raise Conflict(f"“{change}” has been undone already. To redo it, undo the change that undid it.")
    if change.project.jobs.filter(change_key=change.key, state__in=Job.ACTIVE).exists():
        raise Conflict(f"“{change}” is still running. Wait for it or cancel it, and then undo it.")


def get_undo_title(change: Change) -> str:
    """Return "Undo: " or "Redo: ", and the action that it is about."""
    if change.is_undo:
        return Change.REDO_PREFIX + change.action.removeprefix(Change.UNDO_PREFIX)
    return Change.UNDO_PREFIX + change.action.removeprefix(Change.REDO_PREFIX)


@job_step("plan_undo")
def plan_undo(lease: Lease) -> None:
    change = find_change(lease.project, lease.params["change"])
    ids = fetch_written_ids(change)
    lease.spawn(undo_assets, in_batches(ids.tolist(), _ASSETS_PER_CHUNK))
    lease.spawn(undo_members, list(change.member_changes.values_list("set_id", flat=True).distinct()))
    lease.progress(total=len(ids))


@job_step("undo_assets")
def undo_assets(lease: Lease) -> None:
    change = find_change(lease.project, lease.params["change"])
    with lease.finishing():
        # The assets are locked before their history is read, so that no edit can slip in between.
        locked = fetch_all(
            """
            SELECT id, uri, created_by_change = %s AND deleted_at IS NULL FROM assets_asset
            WHERE id = ANY(%s::bigint[]) ORDER BY id FOR NO KEY UPDATE
            """,
            [change.key, id_array(lease.payload)],
        )
        uris = {asset_id: uri for asset_id, uri, _ in locked}
        changes, kept = _reverse_entries(change, uris)
        added_ids = [asset_id for asset_id, _, was_added in locked if was_added]
        in_use = _find_used_since(change, added_ids)
        changes += [AssetChange(uris[asset_id], trashed=True) for asset_id in added_ids if asset_id not in in_use]
        written = write_assets(lease.project, changes)
        for uri, clashes in written.clashes.items():
            kept[uri] += clashes
        for uri, differences in kept.items():
            names = list(dict.fromkeys(map(describe_path, differences)))
            lease.problem(uri, f"Edited since, and left as it is: {name_some(names)}.")
        for asset_id in sorted(in_use):
            lease.problem(uris[asset_id], "It has been edited or put in a set since it was added, so it stays.")
        lease.count(updated=written.updated, left_alone=len(kept) + len(in_use))
        lease.progress(done=len(lease.payload))


def _reverse_entries(change: Change, uris: dict[int, str]) -> tuple[list[AssetChange], dict[str, list[Difference]]]:
    """Return the writes that reverse a change's entries, newest first, and the differences that later work touched."""
    own = change.entries.filter(asset__in=uris).order_by("-pk")
    # Expiry marks an entry as it deletes the later ones. With these locks, either the mark or they are seen.
    entries = list(own.select_for_update().values_list("pk", "asset_id", "differences"))
    if not entries:
        return [], defaultdict(list)
    later = _other_entries(change, list(uris)).filter(pk__gt=entries[-1][0])
    touched = TouchedPaths(later.values_list("pk", "asset_id", "differences"))

    changes = []
    kept: dict[str, list[Difference]] = defaultdict(list)
    for entry_id, asset_id, text in entries:
        differences = jsontext.loads(text)
        for difference in touched.select_overwritten(entry_id, asset_id, differences):
            difference["is_overwritten"] = True
        reversal = AssetChange(uris[asset_id])
        for difference in map(reverse_difference, differences):
            if difference.get("is_overwritten"):
                kept[reversal.uri].append(difference)
            else:
                reversal.differences.append(difference)
        changes.append(reversal)
    return changes, kept


def _other_entries(change: Change, asset_ids: Sequence[int]) -> QuerySet[ChangeEntry]:
    return ChangeEntry.objects.filter(asset__in=asset_ids, **_STILL_IN_EFFECT).exclude(change=change)


def _find_used_since(change: Change, asset_ids: list[int]) -> set[int]:
    """Return those of the ascending assets that a later change has edited or added to a set."""
    if not asset_ids:
        return set()
    used = set(_other_entries(change, asset_ids).values_list("asset_id", flat=True))
    additions = MemberChange.objects.filter(
        change__project=change.project,
        set_id__in=change.project.sets.filter(deleted_at=None).values("pk"),
        were_added=True,
        first_id__lte=asset_ids[-1],
        last_id__gte=asset_ids[0],
        **_STILL_IN_EFFECT,
    )
    for part in additions.exclude(change=change).iterator(20):
        used.update(np.intersect1d(part.asset_ids, asset_ids).tolist())
    return used


@job_step("undo_members")
def undo_members(lease: Lease) -> None:
    """Give each asset of one set the membership that it had before the change."""
    change = find_change(lease.project, lease.params["change"])
    with lease.finishing():
        asset_set = lease.project.sets.select_for_update(no_key=True).filter(pk=lease.payload).first()
        if asset_set is None:
            return
        if asset_set.locked or asset_set.deleted_at:
            lease.problem(
                asset_set.slug, f"The set is {'locked' if asset_set.locked else 'in the trash'}, so its members stay."
            )
            return
        parts = list(change.member_changes.filter(set_id=asset_set.pk).order_by("pk"))
        ids, first = np.unique(np.concatenate([part.asset_ids for part in parts]), return_index=True)
        was_added = np.concatenate([np.full(len(part.asset_ids), part.were_added) for part in parts])[first]
        later = MemberChange.objects.filter(set_id=asset_set.pk, pk__gt=parts[0].pk, **_STILL_IN_EFFECT)
        later_ids = [part.asset_ids for part in later.exclude(change=change).iterator(20)]
        is_touched = np.isin(ids, np.concatenate([ids[:0], *later_ids]))
        removed = change_members(asset_set, ids[was_added & ~is_touched], add=False)
        added = change_members(asset_set, _existing(ids[~was_added & ~is_touched]), add=True)
        lease.count(members=removed + added, left_alone=int(is_touched.sum()))
        named = Asset.including_trash.filter(pk__in=ids[is_touched][:MAX_PROBLEMS_IN_ERROR].tolist())
        reason = f"It has been added to {asset_set} or removed from it since, and is left as it is."
        lease.add_problems((uri, reason) for uri in named.values_list("uri", flat=True))


def _existing(ids: np.ndarray) -> np.ndarray:
    """Leave out the assets that have been removed for good."""
    found = [fetch_ids("SELECT id FROM assets_asset WHERE id = ANY(%s::bigint[])", [part]) for part in id_arrays(ids)]
    return np.concatenate([ids[:0], *found])


@job_step("finish_undo")
def finish_undo(lease: Lease) -> None:
    """Mark the change as undone. If nothing could be put back it stays in effect, and may be undone later."""
    undo = lease.project.changes.get(key=lease.job.change_key)
    original = undo
    while original.undoes:
        original = original.undoes
    with lease.finishing():
        has_effect = bool(undo.touched_count)
        if not has_effect and (has_effect := any(said for _, said in undo_found_nothing.send(None, change=original))):
            save_change(lease.project, current_cause(), assets=original.touched_count)
        if has_effect:
            _mark_in_effect(undo)
            original.refresh_from_db()
            undo_finished.send(None, change=original)
        lease.conclude(change=undo.pk)


def _mark_in_effect(undo: Change) -> None:
    """Update a change and all its undos and redos: those that go the same way as `undo` are now in effect."""
    execute(
        """
        WITH RECURSIVE ancestors AS (
            SELECT id, undoes_id, false AS is_undone FROM assets_change WHERE id = %s
            UNION ALL
            SELECT parent.id, parent.undoes_id, NOT child.is_undone
            FROM assets_change AS parent JOIN ancestors AS child ON parent.id = child.undoes_id
        ), family AS (
            SELECT id, is_undone FROM ancestors WHERE undoes_id IS NULL
            UNION ALL
            SELECT child.id, NOT parent.is_undone
            FROM assets_change AS child JOIN family AS parent ON child.undoes_id = parent.id
        )
        UPDATE assets_change AS change SET is_undone = family.is_undone FROM family WHERE change.id = family.id
        """,
        [undo.pk],
    )


UNDO = JobKind(
    "undo",
    phases=(plan_undo, finish_undo),
    spawned=(undo_assets, undo_members),
    retry_from_start=False,
    is_own_change=True,
)
