"""The job that commits a set as a version."""

import hashlib
import tempfile
from collections.abc import Sequence
from typing import Any

from django.contrib.auth.models import User
from django.db.models import Max

from curation.accounts.models import Project
from curation.assets.changes import AssetChange
from curation.assets.ledger import current_revision, extend_classes
from curation.assets.models import Field
from curation.assets.probing import probe_assets
from curation.assets.store import open_store, take_turn_with_store
from curation.assets.writes import write_assets
from curation.core.batching import in_batches
from curation.core.sql import execute, id_arrays
from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.jobs.services import start_job
from curation.query.names import nearest
from curation.query.sql import matching, sql
from curation.sets.capture import Capture, UnprobedMembers, capture_set
from curation.sets.lookup import find_set, find_version, names_a_version, query_for
from curation.sets.members import lock_set
from curation.sets.models import AssetSet, Snapshot, Version
from curation.sets.services import hidden_set_for
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import IntegrityError, InvalidInput, NotFound, name_some

_PROBES_PER_CHUNK = 500


def checked_label_sources(project: Project, label_sources: Sequence[str]) -> list[str]:
    """A misspelt source is refused, or training would quietly get no labels."""
    known = {
        GROUND_TRUTH,
        *project.fields.filter(scope=Field.Scope.LABEL_SOURCE).values_list("path", flat=True),
    }
    for name in label_sources:
        if name not in known:
            others = nearest(name, known) or sorted(known)
            raise InvalidInput(f"The project has no label source {name!r}. It has: {name_some(others)}.")
    return sorted(set(label_sources))


def current_version(asset_set: AssetSet, label_sources: list[str]) -> Version | None:
    """The version that equals the set now, if that is known without reading the set."""
    version = _newest(asset_set, label_sources)
    return version if version and version.checked_revision == current_revision(asset_set.project) else None


def start_commit(
    asset_set: AssetSet,
    user: User | None,
    message: str = "",
    label_sources: Sequence[str] = (GROUND_TRUTH,),
    kind: JobKind | None = None,
    title: str = "",
    **more_params: Any,
) -> Job:
    """The job's result names the version. A set that has not changed keeps the one that it has.

    Another `kind` of job may be given, which starts with the phases of `COMMIT` and then does more.
    """
    project, kind = asset_set.project, kind or COMMIT
    matching(project, query_for(asset_set))  # A broken live set is refused now, not in a job.
    params = {
        "set": asset_set.pk,
        "label_sources": checked_label_sources(project, label_sources),
        "message": message,
        **more_params,
    }
    # With the revision in the key, nobody joins a job that read the set before their last edit.
    key = f"{kind.name}:{current_revision(project)}:{hashlib.sha256(repr(params).encode()).hexdigest()}"
    return start_job(kind, project, user, title or f"Commit {asset_set}", params, key)


def version_or_commit(
    project: Project,
    user: User,
    set_id: str | None,
    query: str | None,
    label_sources: Sequence[str],
    force: bool = False,
) -> Version | Job:
    """The version that a caller means, or the job whose result will name it."""
    sources = checked_label_sources(project, label_sources)
    if set_id is not None and query is None and names_a_version(set_id):
        version = find_version(project, set_id)
        if sources not in ([GROUND_TRUTH], version.label_sources):
            raise InvalidInput(f"{version} holds the label sources {version.label_sources}, not {sources}.")
        return version
    if set_id is not None and query is None:
        asset_set = find_set(project, set_id)
    elif query is not None and set_id is None:
        asset_set = hidden_set_for(project, query)
    else:
        raise InvalidInput("Give either set_id or query.")
    # A forced commit makes no new version of an unchanged set, but puts back a snapshot that the store has lost.
    known = None if force else current_version(asset_set, sources)
    return known or start_commit(asset_set, user, label_sources=sources)


@job_step("find_unprobed")
def find_unprobed(lease: Lease) -> None:
    members = matching(lease.project, query_for(_set_of(lease)))
    statement = sql("SELECT id FROM assets_asset AS asset WHERE fingerprint = '' AND {} ORDER BY id", members)
    ids = [asset_id for (asset_id,) in statement.fetch()]
    lease.spawn(probe_members, in_batches(ids, _PROBES_PER_CHUNK))
    lease.progress(total=len(ids))


@job_step("probe_members")
def probe_members(lease: Lease) -> None:
    probe_unread(lease, lease.payload)
    lease.progress(done=len(lease.payload))


def probe_unread(lease: Lease, ids: Sequence[int]) -> None:
    """Reads those of these assets that were added without that. A file that cannot be used becomes a problem."""
    unprobed = lease.project.assets.filter(pk__in=ids, fingerprint="")
    changes = [AssetChange(uri, source_id) for uri, source_id in unprobed.values_list("uri", "source_id")]
    failures = probe_assets(lease.project, changes)
    write_assets(lease.project, [change for change in changes if change.uri not in failures])
    for uri, error in failures.items():
        lease.problem(uri, str(error))


@job_step("write_version")
def write_version(lease: Lease) -> None:
    lease.fail_on_problems(IntegrityError, "The set cannot be committed, because originals cannot be read")
    asset_set, label_sources = _set_of(lease), lease.params["label_sources"]
    if (version := current_version(asset_set, label_sources)) and _is_stored(version.snapshot):
        lease.conclude(version=str(version))
        return
    with tempfile.TemporaryFile() as file:
        try:
            capture = capture_set(asset_set, label_sources, file, lease.check)
        except UnprobedMembers:
            lease.start_over()  # They were added since this job began.
            return
        snapshot = Snapshot(project=lease.project, digest=capture.digest)
        if not _is_stored(snapshot):
            file.seek(0)
            open_store().write(snapshot.key, file)
    with lease.finishing():
        take_turn_with_store(lease.project.pk)
        if _is_stored(snapshot):
            lease.conclude(version=str(_save_version(lease, lock_set(asset_set), capture)))
        else:
            lease.start_over()  # It was left from an earlier attempt, and has been cleaned up meanwhile.


def _set_of(lease: Lease) -> AssetSet:
    asset_set = lease.project.sets.filter(pk=lease.params["set"]).first()
    if asset_set is None:
        raise NotFound("The set has been deleted.")
    return asset_set


def _newest(asset_set: AssetSet, label_sources: list[str]) -> Version | None:
    return asset_set.versions.filter(label_sources=label_sources).order_by("number").last()


def _is_stored(snapshot: Snapshot) -> bool:
    try:
        return open_store().stat(snapshot.key).size > 0
    except NotFound:
        return False


def _save_version(lease: Lease, asset_set: AssetSet, capture: Capture) -> Version:
    label_sources = lease.params["label_sources"]
    newest = _newest(asset_set, label_sources)
    # A commit that read the set later may have finished first. History must not step back behind it.
    if newest and (newest.snapshot.digest == capture.digest or newest.checked_revision > capture.revision):
        newest.checked_revision = max(newest.checked_revision, capture.revision)
        newest.save(update_fields=["checked_revision"])
        return newest
    return asset_set.versions.create(
        project=lease.project,
        number=(asset_set.versions.aggregate(last=Max("number"))["last"] or 0) + 1,
        snapshot=_save_snapshot(lease.project, capture),
        label_sources=label_sources,
        classes=extend_classes(lease.project, sorted(capture.labels)),
        query=capture.query,
        message=lease.params["message"],
        checked_revision=capture.revision,
        created_by=lease.job.created_by,
    )


def _save_snapshot(project: Project, capture: Capture) -> Snapshot:
    sizes = list(capture.image_sizes)
    facts = {
        "asset_count": len(capture.asset_ids),
        "media_bytes": capture.media_bytes,
        "class_counts": capture.labels,
        "image_size": list(sizes[0]) if len(sizes) == 1 and sizes[0] else None,
    }
    snapshot, is_new = project.snapshots.get_or_create(digest=capture.digest, defaults=facts)
    statement = "INSERT INTO sets_snapshotmember (snapshot_id, asset_id) SELECT %s, unnest(%s::bigint[])"
    for batch in id_arrays(capture.asset_ids) if is_new else ():
        execute(statement, [snapshot.pk, batch])
    return snapshot


COMMIT = JobKind("commit", phases=(find_unprobed, write_version), spawned=(probe_members,))
