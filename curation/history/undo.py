"""The job that reverses a change, as a new change.

A value is put back only if the asset still holds what the change left, and no later change has touched it. Later
changes that have been undone themselves do not count, so changes can be undone one after another.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import QuerySet

from curation.accounts.models import Project
from curation.assets.changes import AssetChange
from curation.assets.differences import Difference, describe_path, reverse_difference
from curation.assets.history import save_change
from curation.assets.models import Asset, Change, ChangeEntry, MemberChange
from curation.assets.writes import write_assets
from curation.core.batching import in_batches
from curation.core.causes import Cause
from curation.core.sql import fetch_all, fetch_ids, id_array, id_arrays
from curation.jobs.lease import MAX_PROBLEMS_IN_ERROR, Lease, job_step
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.jobs.services import start_job
from curation.sets.members import change_members
from scenebox import jsontext
from scenebox.errors import Conflict, NotFound, name_some

_ASSETS_PER_CHUNK = 1_000
_STILL_IN_EFFECT = {"change__undoes": None, "change__is_undone": False}
Path = tuple[str, ...]


def find_change(project: Project, change_id: int) -> Change:
    if change := project.changes.filter(pk=change_id).first():
        return change
    raise NotFound(f"The project's history has no change {change_id}. It may have expired.")


@transaction.atomic
def start_undo(change: Change, user: User | None, title: str = "") -> Job:
    """Start the job, or return the one that is undoing this change already."""
    project = change.project
    if change.is_undone:
        raise Conflict(f"Change {change.pk} has been undone already. To redo it, undo the change that undid it.")
    if project.jobs.filter(change_key=change.key, state__in=Job.ACTIVE).exists():
        raise Conflict(f"“{change}” is still running. Wait for it or cancel it, and then undo it.")
    job = start_job(UNDO, project, user, title or _get_title(change), {"change": change.pk}, f"undo:{change.pk}")
    # The new change is linked before anything is written, so that a half-finished undo never counts as later work.
    undo_id = save_change(project, Cause(job.title, user, job.change_key, job.pk))
    project.changes.filter(pk=undo_id).update(undoes=change)
    return job


def _get_title(change: Change) -> str:
    is_redo = False
    while change.undoes:
        change, is_redo = change.undoes, not is_redo
    return f"{'Redo' if is_redo else 'Undo'}: {change}"


@job_step("plan_undo")
def plan_undo(lease: Lease) -> None:
    change = find_change(lease.project, lease.params["change"])
    ids = fetch_ids(
        """
        SELECT asset_id FROM assets_changeentry WHERE change_key = %s
        UNION SELECT id FROM assets_asset WHERE project_id = %s AND created_by_change = %s
        """,
        [change.key, lease.project.pk, change.key],
    )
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
    own = change.entries.filter(asset__in=uris).order_by("-pk").values_list("pk", "asset_id", "differences")
    entries = list(own)
    later: dict[int, list[tuple[int, str]]] = defaultdict(list)
    if entries:
        others = _other_entries(change, list(uris)).filter(pk__gt=entries[-1][0])
        for entry_id, asset_id, text in others.values_list("pk", "asset_id", "differences"):
            later[asset_id].append((entry_id, text))

    changes = []
    kept: dict[str, list[Difference]] = defaultdict(list)
    for entry_id, asset_id, text in entries:
        touched = {
            tuple(difference["path"])
            for later_id, later_text in later[asset_id]
            if later_id > entry_id
            for difference in jsontext.loads(later_text)
        }
        around_touched = {prefix for path in touched for prefix in _prefixes(path)}
        reversal = AssetChange(uris[asset_id])
        for difference in map(reverse_difference, jsontext.loads(text)):
            path = tuple(difference["path"])
            if path in around_touched or not touched.isdisjoint(_prefixes(path)):
                kept[reversal.uri].append(difference)
            else:
                reversal.differences.append(difference)
        changes.append(reversal)
    return changes, kept


def _prefixes(path: Path) -> Iterator[Path]:
    return (path[:length] for length in range(1, len(path) + 1))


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
    """Mark the change as undone. If it was an undo itself, what it undid is in effect again, and so on."""
    change: Change | None = find_change(lease.project, lease.params["change"])
    is_undone = True
    with lease.finishing():
        while change:
            change.is_undone = is_undone
            change.save(update_fields=["is_undone"])
            change, is_undone = change.undoes, not is_undone
        lease.conclude(change=lease.project.changes.get(key=lease.job.change_key).pk)


UNDO = JobKind("undo", phases=(plan_undo, finish_undo), spawned=(undo_assets, undo_members), retry_from_start=False)
