"""The job that commits a set as a version."""

from collections import Counter
from collections.abc import Collection, Sequence

from django.db.models import Max

from curation.accounts import audit
from curation.accounts.models import Project
from curation.assets.catalogue import extend_classes
from curation.assets.changes import AssetChange
from curation.assets.label_sources import get_prediction_sources
from curation.assets.probing import probe_assets
from curation.assets.revisions import current_revision
from curation.assets.store import expire_temporary_files, lock_store, may_delete, open_store
from curation.assets.writes import write_assets
from curation.core import bitmaps
from curation.core.batching import in_batches
from curation.core.formatting import format_count
from curation.jobs.lease import Lease, job_step
from curation.jobs.registry import JobKind
from curation.query.sql.compiler import compile_query
from curation.query.sql.statements import fetch_matching_ids, sql
from curation.sets.drafts import (
    Draft,
    collect_draft,
    get_staged_files,
    get_written_parts,
    plan_first_draft,
    plan_second_draft,
    write_draft_part,
)
from curation.sets.logs import warn_about_logs
from curation.sets.lookup import find_used_snapshot_files, get_job_set, get_newest_version, members_query
from curation.sets.members import lock_set_row
from curation.sets.models import AssetSet, MemberBlock, Snapshot, SnapshotPart, Version, get_snapshot_key
from curation.sets.snapshots import are_stored, compute_format_1_digest, join_digests
from scenebox.errors import IntegrityError

_PROBES_PER_CHUNK = 500


def get_current_version(asset_set: AssetSet, label_sources: list[str]) -> Version | None:
    """Return the version that equals the set now, if that is known without reading the set."""
    version = get_newest_version(asset_set, label_sources)
    return version if version and version.checked_revision == current_revision(asset_set.project) else None


@job_step("find_unprobed")
def find_unprobed(lease: Lease) -> None:
    """Spawn chunks for the members that were added without reading their files, since a snapshot needs digests."""
    members = compile_query(lease.project, members_query(get_job_set(lease)))
    statement = sql("SELECT id FROM assets_asset AS asset WHERE fingerprint = '' AND {} ORDER BY id", members)
    ids = fetch_matching_ids(statement).tolist()
    lease.spawn(probe_members, in_batches(ids, _PROBES_PER_CHUNK))
    lease.progress(total=len(ids))


@job_step("probe_members")
def probe_members(lease: Lease) -> None:
    probe_unread_assets(lease, lease.payload)
    lease.progress(done=len(lease.payload))


def probe_unread_assets(lease: Lease, ids: Sequence[int]) -> None:
    """Read the files of those assets that have never been read. A file that cannot be used becomes a problem."""
    unprobed = lease.project.assets.filter(pk__in=ids, fingerprint="")
    changes = [AssetChange(uri, source_id) for uri, source_id in unprobed.values_list("uri", "source_id")]
    failures = probe_assets(lease.project, changes)
    write_assets(lease.project, [change for change in changes if change.uri not in failures])
    for uri, error in failures.items():
        lease.problem(uri, str(error))


@job_step("write_version")
def write_version(lease: Lease) -> None:
    """Make a version of the final draft, unless the newest version is equal."""
    lease.fail_on_problems(IntegrityError, "The set cannot be committed, because originals cannot be read")
    if (draft := collect_draft(lease)) is None:
        lease.start_over()
        return
    asset_set, digest = get_job_set(lease), _get_digest(lease, draft)
    digests = [part["digest"] for part in draft.parts] or [digest]
    if warnings := warn_about_logs(lease.project, members_query(asset_set)):
        lease.conclude(warnings=warnings)
    with lease.finishing():
        lock_store(lease.project.pk)
        expire_temporary_files(lease.project, get_staged_files(lease))
        if are_stored([get_snapshot_key(lease.project.pk, each) for each in digests]):
            asset_set = lock_set_row(asset_set)
            newest = get_newest_version(asset_set, lease.params["label_sources"])
            version = _save_version(lease, asset_set, newest, draft, digest)
            lease.conclude(version=str(version), is_new_version=version != newest)
            _delete_superseded_parts(lease)
        else:
            lease.start_over()  # A clean-up, or the deletion of a version, has removed a part meanwhile.


def _delete_superseded_parts(lease: Lease) -> None:
    """Delete the parts of the job's first draft that no version has. During a backup, they are left to a clean-up."""
    written = get_written_parts(lease)
    unused = set(written) - find_used_snapshot_files(lease.project.pk, written)
    if unused and may_delete():
        for digest in unused:
            open_store().delete(get_snapshot_key(lease.project.pk, digest))


def _get_digest(lease: Lease, draft: Draft) -> str:
    """Return the digest of the draft's snapshot. That of format 1 is kept if the newest version has it."""
    if draft.format_1_digest:
        return draft.format_1_digest
    digests = [part["digest"] for part in draft.parts]
    newest = get_newest_version(get_job_set(lease), lease.params["label_sources"])
    if newest and newest.snapshot.asset_count == len(draft.members.ids) and not newest.snapshot.parts.exists():
        keys = [get_snapshot_key(lease.project.pk, digest) for digest in digests]
        if compute_format_1_digest(keys) == newest.snapshot.digest:
            return newest.snapshot.digest
    return join_digests(digests)


def _save_version(lease: Lease, asset_set: AssetSet, newest: Version | None, draft: Draft, digest: str) -> Version:
    label_sources, members = lease.params["label_sources"], draft.members
    # A commit that read the set later may have finished first. History must not step back behind it.
    if newest and newest.checked_revision > members.revision:
        return newest
    if newest and newest.snapshot.digest == digest:
        newest.checked_revision, newest.checked_condition = members.revision, members.condition
        newest.save(update_fields=["checked_revision", "checked_condition"])
        if not newest.snapshot.parts.exists() and not are_stored(newest.snapshot.keys):
            _save_parts(newest.snapshot, draft)  # They take the place of the one file, which the store has lost.
        return newest
    with_runs = lease.project.label_sources.filter(name__in=label_sources).exclude(run="")
    version = asset_set.versions.create(
        project=lease.project,
        number=_get_next_number(asset_set),
        snapshot=_save_snapshot(lease.project, draft, digest),
        label_sources=label_sources,
        runs=dict(with_runs.values_list("name", "run")),
        classes=_build_classes(lease.project, draft, digest),
        query=draft.query,
        message=lease.params["message"],
        checked_revision=members.revision,
        checked_condition=members.condition,
        created_by=lease.job.created_by,
    )
    count = format_count(len(members.ids))
    audit.record_result(lease.project, "committed {} with {}", version, count, action="Commit a version")
    return version


def _count_labels(draft: Draft, except_sources: Collection[str] = ()) -> Counter[str]:
    totals: Counter[str] = Counter()
    for part in draft.parts:
        for source, counts in part["label_counts"].items():
            if source not in except_sources:
                totals.update(counts)
    return totals


def _build_classes(project: Project, draft: Draft, digest: str) -> list[str]:
    """Return a new version's classes: the project's, and then those that only the version's predictions have."""
    labels = _count_labels(draft)
    project_classes = extend_classes(project, sorted(_count_labels(draft, get_prediction_sources(project))))
    classes = list(dict.fromkeys([*project_classes, *sorted(labels)]))
    # Versions of one snapshot share their self-contained shards, so they must agree on the index of each label in it.
    if twin := project.versions.filter(snapshot__digest=digest).first():
        indexes = twin.class_indexes
        if not draft.parts or any(indexes.get(label) != i for i, label in enumerate(classes) if label in labels):
            return twin.classes
    return classes


def _get_next_number(asset_set: AssetSet) -> int:
    """Return a number that no version with this set's id has had, not even a deleted one."""
    deleted = asset_set.project.deleted_versions.filter(set_slug=asset_set.slug)
    return 1 + max(rows.aggregate(last=Max("number", default=0))["last"] for rows in (asset_set.versions, deleted))


def _save_snapshot(project: Project, draft: Draft, digest: str) -> Snapshot:
    sizes = {tuple(size) for part in draft.parts for size in part["image_sizes"]}
    only_size = sizes.pop() if len(sizes) == 1 else (None, None)
    summary = {
        "asset_count": len(draft.members.ids),
        "media_bytes": sum(part["media_bytes"] for part in draft.parts),
        "class_counts": _count_labels(draft),
        "image_size": None if None in only_size else list(only_size),
    }
    snapshot, is_new = project.snapshots.get_or_create(digest=digest, defaults=summary)
    if is_new:
        _save_parts(snapshot, draft)
        blocks = bitmaps.to_blocks(draft.members.ids)
        MemberBlock.objects.bulk_create(MemberBlock(snapshot=snapshot, block=n, bits=bits) for n, bits in blocks)
    return snapshot


def _save_parts(snapshot: Snapshot, draft: Draft) -> None:
    parts = enumerate(draft.parts)
    SnapshotPart.objects.bulk_create(SnapshotPart(snapshot=snapshot, position=n, **part) for n, part in parts)


COMMIT = JobKind(
    "commit",
    phases=(find_unprobed, plan_first_draft, plan_second_draft, write_version),
    spawned=(probe_members, write_draft_part),
)
