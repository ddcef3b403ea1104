"""The job that commits a set as a version."""

import tempfile
from collections.abc import Sequence

from django.db.models import Max

from curation.accounts.models import Project
from curation.assets.catalogue import extend_classes
from curation.assets.changes import AssetChange
from curation.assets.probing import probe_assets
from curation.assets.revisions import current_revision
from curation.assets.store import lock_store, open_store
from curation.assets.writes import write_assets
from curation.core.batching import in_batches
from curation.core.sql import execute, id_arrays
from curation.jobs.lease import Lease, job_step
from curation.jobs.registry import JobKind
from curation.query.sql.compiler import compile_query
from curation.query.sql.statements import sql
from curation.sets.capture import Capture, UnprobedMembers, capture_set
from curation.sets.lookup import members_query
from curation.sets.members import lock_set_row
from curation.sets.models import AssetSet, Snapshot, Version
from scenebox.errors import IntegrityError, NotFound

_PROBES_PER_CHUNK = 500


def get_current_version(asset_set: AssetSet, label_sources: list[str]) -> Version | None:
    """Return the version that equals the set now, if that is known without reading the set."""
    version = _get_newest_version(asset_set, label_sources)
    return version if version and version.checked_revision == current_revision(asset_set.project) else None


@job_step("find_unprobed")
def find_unprobed(lease: Lease) -> None:
    """Spawn chunks for the members that were added without reading their files, since a snapshot needs digests."""
    members = compile_query(lease.project, members_query(_get_job_set(lease)))
    statement = sql("SELECT id FROM assets_asset AS asset WHERE fingerprint = '' AND {} ORDER BY id", members)
    ids = [asset_id for (asset_id,) in statement.fetch()]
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
    """Write the snapshot, and make a version of it unless the newest version is equal."""
    lease.fail_on_problems(IntegrityError, "The set cannot be committed, because originals cannot be read")
    asset_set, label_sources = _get_job_set(lease), lease.params["label_sources"]
    if (version := get_current_version(asset_set, label_sources)) and _is_stored(version.snapshot):
        lease.conclude(version=str(version))
        return
    with tempfile.TemporaryFile() as file:
        try:
            capture = capture_set(asset_set, label_sources, file, lease.check)
        except UnprobedMembers:
            lease.start_over()  # Unread assets joined the set after this job began.
            return
        snapshot = Snapshot(project=lease.project, digest=capture.digest)
        if not _is_stored(snapshot):
            file.seek(0)
            open_store().write(snapshot.key, file)
    with lease.finishing():
        lock_store(lease.project.pk)
        if _is_stored(snapshot):
            lease.conclude(version=str(_save_version(lease, lock_set_row(asset_set), capture)))
        else:
            lease.start_over()  # The file was left by an earlier attempt, and a clean-up has removed it since.


def _get_job_set(lease: Lease) -> AssetSet:
    asset_set = lease.project.sets.filter(pk=lease.params["set"]).first()
    if asset_set is None:
        raise NotFound("The set has been deleted.")
    return asset_set


def _get_newest_version(asset_set: AssetSet, label_sources: list[str]) -> Version | None:
    return asset_set.versions.filter(label_sources=label_sources).order_by("number").last()


def _is_stored(snapshot: Snapshot) -> bool:
    try:
        return open_store().stat(snapshot.key).size > 0
    except NotFound:
        return False


def _save_version(lease: Lease, asset_set: AssetSet, capture: Capture) -> Version:
    label_sources = lease.params["label_sources"]
    newest = _get_newest_version(asset_set, label_sources)
    # A commit that read the set later may have finished first. History must not step back behind it.
    if newest and (newest.snapshot.digest == capture.digest or newest.checked_revision > capture.revision):
        newest.checked_revision = max(newest.checked_revision, capture.revision)
        newest.save(update_fields=["checked_revision"])
        return newest
    return asset_set.versions.create(
        project=lease.project,
        number=_get_next_number(asset_set),
        snapshot=_save_snapshot(lease.project, capture),
        label_sources=label_sources,
        classes=_build_classes(lease.project, capture),
        query=capture.query,
        message=lease.params["message"],
        checked_revision=capture.revision,
        created_by=lease.job.created_by,
    )


def _build_classes(project: Project, capture: Capture) -> list[str]:
    """Return a new version's classes: the project's, and then those that only the version's predictions have."""
    labels = capture.project_classes if capture.prediction_sources else capture.labels
    classes = list(dict.fromkeys([*extend_classes(project, sorted(labels)), *sorted(capture.labels)]))
    # Versions of one snapshot share their shards, so they must agree on the index of each label in it.
    if twin := project.versions.filter(snapshot__digest=capture.digest).first():
        indexes = twin.class_indexes
        if any(indexes.get(label) != index for index, label in enumerate(classes) if label in capture.labels):
            return twin.classes
    return classes


def _get_next_number(asset_set: AssetSet) -> int:
    """Return a number that no version with this set's id has had, not even a deleted one."""
    deleted = asset_set.project.deleted_versions.filter(set_slug=asset_set.slug)
    return 1 + max(rows.aggregate(last=Max("number", default=0))["last"] for rows in (asset_set.versions, deleted))


def _save_snapshot(project: Project, capture: Capture) -> Snapshot:
    sizes = list(capture.image_sizes)
    summary = {
        "asset_count": len(capture.asset_ids),
        "media_bytes": capture.media_bytes,
        "class_counts": capture.labels,
        "image_size": list(sizes[0]) if len(sizes) == 1 and sizes[0] else None,
    }
    snapshot, is_new = project.snapshots.get_or_create(digest=capture.digest, defaults=summary)
    statement = "INSERT INTO sets_snapshotmember (snapshot_id, asset_id) SELECT %s, unnest(%s::bigint[])"
    for batch in id_arrays(capture.asset_ids) if is_new else ():
        execute(statement, [snapshot.pk, batch])
    return snapshot


COMMIT = JobKind("commit", phases=(find_unprobed, write_version), spawned=(probe_members,))
