"""Removes the packed files that no pack uses, and erases media that no version and no asset has any more.

A shard stays for as long as it is the last copy of something that a version holds, whether or not that version is
packed. Smaller copies never stand in for their original, and stay if they could not be made again. Eviction, deletion,
the storage page and `scenebox clean-up` all remove files through this module.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, TypedDict

import numpy as np
from django.db import transaction
from django.db.models import Min, QuerySet

from curation.accounts.models import Project
from curation.assets.store import lock_store_for_deletion, open_store
from curation.core.batching import in_batches
from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job
from curation.sets.models import Snapshot
from curation.sets.originals import FILE_COLUMNS
from curation.sets.snapshots import read_rows
from scenebox.errors import IntegrityError
from streaming import media, needs
from streaming.models import PackedShard, PackFile, Plan, Shard, get_oldest_valid_signature

_PACKING_JOBS = ("pack", "pack_media", "write_column")
_FILES_PER_CHUNK = 50
Committing = Callable[[], AbstractContextManager[Any]]
"""This opens the transaction in which a sweep deletes."""


class ShardSweep(TypedDict):
    """Says what is known about one media shard that may go. It is the payload of a chunk."""

    shard: int
    needs: list[tuple[int, list[int]]]
    """Each entry has a snapshot's id, and the rows of it whose media are in the shard and have not been verified."""
    orphans: list[int]
    """These are the digest prefixes of the members that no version and no asset has."""
    newest_snapshot: int
    removes_idle_copy: bool


@dataclass
class Outcome:
    """What a sweep has removed, and what it had to leave."""

    removed: list[tuple[str, int]] = field(default_factory=list)
    """Each file has its key in the store, and the bytes that were freed."""
    last_copies: list[PackFile] = field(default_factory=list)


def get_unused_files(project: Project) -> QuerySet[PackFile]:
    """Return the files that no plan has, except those that a running job may be about to publish."""
    files = project.pack_files.filter(plans=None)
    since = _get_packing_jobs(project).aggregate(since=Min("created_at"))["since"]
    return files.filter(created_at__lt=since) if since else files


def get_unused_shards(project: Project) -> QuerySet[Shard]:
    """Return the self-contained shards that no pack lists, unless a job that builds some is running."""
    if _get_packing_jobs(project).filter(kind="pack").exists():
        return project.shards.none()
    listed = PackedShard.objects.filter(shard__project=project, pack__evicted=False).values("shard__name")
    return project.shards.exclude(name__in=listed).defer("block_table")


def get_idle_copies(project: Project) -> QuerySet[PackFile]:
    """Return the compact copies to which nobody has a URL that is still valid."""
    since = get_oldest_valid_signature()
    copies = project.pack_files.filter(kind=PackFile.Kind.COPY, created_at__lt=since)
    return copies.exclude(pk__in=Plan.files.through.objects.filter(plan__used_at__gte=since).values("packfile"))


def _get_packing_jobs(project: Project) -> QuerySet[Job]:
    return project.jobs.filter(kind__in=_PACKING_JOBS, state__in=Job.ACTIVE)


def spawn_sweeps(
    lease: Lease,
    inspected: Iterable[PackFile] = (),
    verified: Snapshot | None = None,
    removes_idle_copies: bool = False,
) -> None:
    """Spawn the chunks that remove all unused files, and that erase orphans from the `inspected` shards.

    The originals of the `verified` snapshot are known to be sound, and are not read again.
    """
    unused = list(get_unused_files(lease.project).defer("details"))
    others = [file.pk for file in unused if file.kind not in PackFile.SHARD_KINDS]
    lease.spawn(remove_plan_files, in_batches(others, _FILES_PER_CHUNK))
    shards = {*inspected, *(file for file in unused if file.kind in PackFile.SHARD_KINDS)}
    if removes_idle_copies:
        shards.update(get_idle_copies(lease.project))
    spawn_shard_sweeps(lease, shards, verified, removes_idle_copies)
    lease.spawn(sweep_self_contained_shard, list(get_unused_shards(lease.project).values_list("pk", flat=True)))


def spawn_shard_sweeps(
    lease: Lease, shards: Collection[PackFile], verified: Snapshot | None = None, removes_idle_copies: bool = False
) -> None:
    lease.count(shards_evicted=0, shards_shared=0, bytes_freed=0)
    try:
        lease.spawn(sweep_media_shard, plan_shard_sweeps(lease.project, shards, verified, removes_idle_copies))
    except IntegrityError as error:
        lease.problem("", f"No media shard was removed, because it is not known which media are needed. {error}")


def plan_shard_sweeps(
    project: Project, shards: Collection[PackFile], verified: Snapshot | None = None, removes_idle_copies: bool = False
) -> list[ShardSweep]:
    """Find out who needs the members of these shards. This reads two columns of every snapshot."""
    if not shards:
        return []
    members = needs.read_member_prefixes([shard.pk for shard in shards])
    prefixes = np.unique(np.concatenate(list(members.values())))
    snapshots = sorted(project.snapshots.all(), key=lambda snapshot: snapshot != verified)
    found = needs.find_needs(snapshots, prefixes)
    orphans = prefixes[~np.isin(prefixes, found.prefixes)]
    if len(orphans):
        orphans = orphans[~np.isin(orphans, needs.read_asset_prefixes(project))]
    newest = max((snapshot.pk for snapshot in snapshots), default=0)
    in_use = _find_in_use(project, members, removes_idle_copies)
    sweeps = []
    for shard_id, own in members.items():
        own_orphans = own[needs.is_among(own, orphans)].tolist()
        if own_orphans or shard_id not in in_use:
            rows = [entry for entry in needs.select_rows(found, own) if not verified or entry[0] != verified.pk]
            sweeps.append(
                ShardSweep(
                    shard=shard_id,
                    needs=rows,
                    orphans=own_orphans,
                    newest_snapshot=newest,
                    removes_idle_copy=removes_idle_copies,
                )
            )
    return sweeps


def _find_in_use(project: Project, shard_ids: Collection[int], except_idle_copies: bool) -> set[int]:
    """Return those of the shards that a plan reads, or that a running job may be about to publish."""
    shards = project.pack_files.filter(pk__in=shard_ids).exclude(
        pk__in=get_unused_files(project).filter(pk__in=shard_ids)
    )
    if except_idle_copies:
        shards = shards.exclude(pk__in=get_idle_copies(project).filter(pk__in=shard_ids))
    return set(shards.values_list("pk", flat=True))


def sweep_shard(
    project: Project,
    sweep: ShardSweep,
    outcome: Outcome,
    committing: Committing = transaction.atomic,
    dry_run: bool = False,
) -> None:
    """Remove a media shard if nobody needs it. If it must stay, but holds orphans, replace it with one that does not.

    The rows and the file are deleted inside `committing()`.
    """
    while shard := project.pack_files.filter(pk=sweep["shard"]).first():
        with suppress(_Outdated):
            _try_sweep(shard, sweep, outcome, committing, dry_run)
            return
    if sweep["orphans"]:
        # Another job has replaced the shard, and may have taken these orphans along.
        later = project.pack_files.filter(kind__in=PackFile.SHARD_KINDS, pk__gt=sweep["shard"])
        for other in plan_shard_sweeps(project, later):
            sweep_shard(project, other, outcome, dry_run=dry_run)


class _Outdated(Exception):
    """A version has been committed or packed, or the shard has gone, while it was being examined."""


def _try_sweep(shard: PackFile, sweep: ShardSweep, outcome: Outcome, committing: Committing, dry_run: bool) -> None:
    project = shard.project
    was_in_use = bool(_find_in_use(project, [shard.pk], sweep["removes_idle_copy"]))
    if was_in_use and not sweep["orphans"]:
        return
    members = media.list_members(shard)
    prefixes = needs.to_prefixes(member.digest for member in members)
    later = list(project.snapshots.filter(pk__gt=sweep["newest_snapshot"]))
    later_needs = needs.find_needs(later, np.sort(prefixes))
    is_wanted = ~np.isin(prefixes, sweep["orphans"]) | np.isin(prefixes, later_needs.prefixes)
    stays = was_in_use or _is_last_copy(shard, [*sweep["needs"], *needs.select_rows(later_needs, prefixes)])
    if stays and not was_in_use:
        outcome.last_copies.append(shard)
    if stays and is_wanted.all():
        return
    wanted = [member for member, flag in zip(members, is_wanted, strict=True) if stays and flag]
    if dry_run:
        outcome.removed.append((shard.key, shard.size - sum(member.length for member in wanted)))
        return
    replacement = media.copy_members(project.pk, shard.kind, wanted, replaces=True)
    newest_seen = max([sweep["newest_snapshot"], *(snapshot.pk for snapshot in later)])

    def lock_and_withdraw_plans() -> None:
        lock_store_for_deletion(project.pk)
        has_new_version = project.snapshots.filter(pk__gt=newest_seen).exists()
        has_new_use = not was_in_use and _find_in_use(project, [shard.pk], sweep["removes_idle_copy"])
        if has_new_version or has_new_use or not project.pack_files.filter(pk=shard.pk).exists():
            raise _Outdated
        media.withdraw_plans(shard)

    # A crash brings back rows and no file, so all that takes the shard's place is committed before it is deleted.
    with transaction.atomic():
        lock_and_withdraw_plans()
        if replacement:
            replacement.save()[0].shard.plans.add(*shard.plans.all())
    with committing():
        lock_and_withdraw_plans()
        outcome.removed.append((shard.key, shard.size - (replacement.file.size if replacement else 0)))
        open_store().delete(shard.key)
        project.pack_files.filter(pk=shard.pk).delete()


def _is_last_copy(shard: PackFile, rows_by_snapshot: Sequence[tuple[int, list[int]]]) -> bool:
    """Return whether one of these rows has media that can be had, or made again, from nowhere but this shard."""
    for snapshot_id, numbers in rows_by_snapshot:
        # Of the snapshots that have the same asset and media, only one is named. If that has gone, others may be left.
        if (snapshot := Snapshot.objects.filter(pk=snapshot_id).first()) is None:
            sweeps = plan_shard_sweeps(shard.project, [shard], removes_idle_copies=True)
            return not sweeps or _is_last_copy(shard, sweeps[0]["needs"])
        rows = list(read_rows(snapshot, numbers, FILE_COLUMNS))
        # A media shard never relies on another, or two could each go because of the other.
        if shard.kind == PackFile.Kind.COPY:
            rows = needs.find_unpacked(shard.project_id, rows, shard.resize)
        if shard.resize:
            rows = needs.find_unpacked(shard.project_id, rows)
        if needs.find_lost(shard.project_id, rows):
            return True
    return False


def remove_files(project: Project, ids: Sequence[int], outcome: Outcome, dry_run: bool = False) -> None:
    """Delete those of the documents, plans and columns that are still unused. Call this in a transaction."""
    lock_store_for_deletion(project.pk)
    for file in project.pack_files.filter(pk__in=ids, plans=None):
        outcome.removed.append((file.key, file.size))
        if not dry_run:
            open_store().delete(file.key)
            file.delete()


def remove_self_contained_shard(
    shard: Shard,
    outcome: Outcome,
    committing: Committing = transaction.atomic,
    dry_run: bool = False,
) -> None:
    """Delete a self-contained shard that no pack lists, after packing any last copies that it holds."""
    project = shard.project
    if not dry_run:
        needs.rescue_last_copies(project, shard)
    with committing():
        lock_store_for_deletion(project.pk)
        if get_unused_shards(project).filter(pk=shard.pk).exists():
            outcome.removed.append((shard.key, shard.size))
            if not dry_run:
                delete_self_contained_shard(shard)


def delete_self_contained_shard(shard: Shard) -> None:
    """Delete the shard's file, and all rows that have its name. Call this with the store's lock."""
    open_store().delete(shard.key)
    PackedShard.objects.filter(shard__project=shard.project_id, shard__name=shard.name).delete()
    Shard.objects.filter(project=shard.project_id, name=shard.name).delete()


def _run(lease: Lease, sweep: Callable[[Outcome, Committing], None]) -> None:
    """Run a sweep as a chunk. Its counts commit with its deletions."""
    outcome = Outcome()

    def report() -> None:
        shards = [key for key, _ in outcome.removed if ".tar" in key]
        lease.count(shards_evicted=len(shards), bytes_freed=sum(size for _, size in outcome.removed))
        for shard in set(outcome.last_copies):
            reason = "because it has a smaller copy" if shard.resize else "as the last copy"
            lease.problem(shard.key, f"It is kept, {reason} of an original that has been overwritten or removed.")

    @contextmanager
    def committing() -> Iterator[None]:
        with lease.finishing():
            yield
            report()

    sweep(outcome, committing)
    if not lease.finished:
        report()


@job_step("sweep_media_shard")
def sweep_media_shard(lease: Lease) -> None:
    _run(lease, lambda outcome, committing: sweep_shard(lease.project, lease.payload, outcome, committing))


@job_step("remove_plan_files")
def remove_plan_files(lease: Lease) -> None:
    def remove(outcome: Outcome, committing: Committing) -> None:
        with committing():
            remove_files(lease.project, lease.payload, outcome)

    _run(lease, remove)


@job_step("sweep_self_contained_shard")
def sweep_self_contained_shard(lease: Lease) -> None:
    if shard := lease.project.shards.filter(pk=lease.payload).first():
        _run(lease, lambda outcome, committing: remove_self_contained_shard(shard, outcome, committing))


STEPS = (sweep_media_shard, remove_plan_files, sweep_self_contained_shard)
