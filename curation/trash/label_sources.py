"""Moves label sources to the trash and back.

A deletion is one change that never expires. Its entries hold the labels, and undoing it restores them.
"""

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import QuerySet

from curation.accounts.models import Project
from curation.assets.catalogue import label_sources
from curation.assets.changes import AssetChange
from curation.assets.history import save_change
from curation.assets.models import Change, Labels
from curation.assets.writes import write_assets
from curation.core.batching import in_batches
from curation.core.causes import Cause
from curation.core.sql import fetch_all, fetch_ids, id_array
from curation.formats.values import storable_text
from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.jobs.services import start_job
from curation.labeling.models import Round
from curation.trash.assets import ASSETS_PER_CHUNK
from curation.trash.models import DeletedLabelSource
from scenebox.errors import Conflict, NotFound, name_some


def get_trashed_label_sources(project: Project) -> QuerySet[DeletedLabelSource]:
    return project.deleted_label_sources.filter(change__is_undone=False).select_related("change").order_by("-pk")


def check_label_source(project: Project, name: str) -> None:
    if name not in (names := label_sources(project)):
        raise NotFound(f"The project has no label source {name[:100]!r}. It has: {name_some(names) or 'none'}.")


@transaction.atomic
def start_label_source_deletion(project: Project, user: User | None, name: str) -> Job:
    check_label_source(project, name)
    if open_round := project.rounds.filter(source=name, state__in=Round.UNDER_WAY).first():
        raise Conflict(f"{open_round} still writes its results to {name}. Finish or cancel the round first.")
    title = f"Delete the label source “{name}”"
    job = start_job(DELETE_LABEL_SOURCE, project, user, title, {"label_source": name}, f"drop:{name[:150]}")
    if not project.deleted_label_sources.filter(change__key=job.change_key).exists():
        change_id = save_change(project, Cause(title, user, job.change_key, job.pk))
        project.changes.filter(pk=change_id).update(keep=True)
        project.deleted_label_sources.create(name=name, change_id=change_id)
    return job


def find_trashed_label_source(project: Project, name: str) -> DeletedLabelSource:
    """Return the label source of this name that was deleted last."""
    if found := get_trashed_label_sources(project).filter(name=storable_text(name)).first():
        return found
    raise NotFound(f"The trash has no label source {name[:100]!r}.")


@job_step("plan_label_source_deletion")
def plan_deletion(lease: Lease) -> None:
    """Spawn chunks for all assets that have the source's labels, including those in the trash."""
    ids = fetch_ids(
        "SELECT id FROM assets_asset JOIN assets_labels ON asset_id = id WHERE project_id = %s AND source = %s",
        [lease.project.pk, lease.params["label_source"]],
    )
    lease.spawn(drop_labels, in_batches(ids.tolist(), ASSETS_PER_CHUNK))
    lease.count(updated=0)
    lease.progress(total=len(ids))


@job_step("drop_labels")
def drop_labels(lease: Lease) -> None:
    with lease.finishing():
        statement = "SELECT uri FROM assets_asset WHERE id = ANY(%s::bigint[]) ORDER BY id FOR NO KEY UPDATE"
        rows = fetch_all(statement, [id_array(lease.payload)])
        changes = [AssetChange(uri, drop=[lease.params["label_source"]]) for (uri,) in rows]
        lease.count(updated=write_assets(lease.project, changes).updated)
        lease.progress(done=len(lease.payload))


@job_step("purge_label_source")
def purge_label_source(lease: Lease) -> None:
    """Delete the change that holds a label source's labels, with its undos and redos.

    It is one transaction, so that nobody can restore half of it.
    """
    trashed = get_trashed_label_sources(lease.project).filter(pk=lease.payload)
    with lease.finishing():
        deleted = trashed.select_for_update(of=["change"]).first()
        if deleted is None:
            return  # It has been restored since the job began.
        keys = [change.key for change in _list_with_undos(deleted.change)]
        if lease.project.jobs.filter(change_key__in=keys, state__in=Job.ACTIVE).exists():
            lease.problem(deleted.name, "It is being deleted or restored right now, so it stays.")
            return
        lease.project.changes.filter(key__in=keys).delete()
        _forget_kind(lease.project, deleted.name)
        lease.count(label_sources=1)


def _forget_kind(project: Project, name: str) -> None:
    """Let the name start afresh, unless labels have been written under it since, or can still come back."""
    # Predictions that `restore_labels` put back from a version would otherwise pass for labels.
    if project.versions.filter(label_sources__contains=[name]).exists():
        return
    is_in_trash = get_trashed_label_sources(project).filter(name=name).exists()
    if not is_in_trash and not Labels.objects.filter(asset__project=project, source=name).exists():
        project.label_sources.filter(name=name, round_number=None).delete()


def _list_with_undos(change: Change) -> list[Change]:
    return [change, *(later for undo in change.undos.all() for later in _list_with_undos(undo))]


DELETE_LABEL_SOURCE = JobKind(
    "delete_label_source", phases=(plan_deletion,), spawned=(drop_labels,), retry_from_start=False, is_own_change=True
)
