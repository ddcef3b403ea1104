"""Lists what is in a project's trash, and empties it."""

from dataclasses import dataclass

from django.contrib.auth.models import User
from django.db.models import Exists, OuterRef, QuerySet

from curation.accounts.models import Project
from curation.assets.models import Asset, ExpiredRemoval, MemberChange
from curation.assets.services import fetch_trashed_ids
from curation.core.batching import in_batches
from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.jobs.services import start_job
from curation.labeling.models import DeletedSchema
from curation.sets.models import AssetSet, Version
from curation.trash import purge
from curation.trash.assets import ASSETS_PER_CHUNK, get_trashed_assets
from curation.trash.label_sources import get_trashed_label_sources, purge_label_source
from curation.trash.models import DeletedLabelSource


@dataclass(frozen=True)
class Trash:
    """Holds a query for each kind of thing in a project's trash, with the latest deletion first."""

    assets: QuerySet[Asset]
    sets: QuerySet[AssetSet]
    """Each has `has_versions`. Emptying the trash leaves those that do."""
    label_sources: QuerySet[DeletedLabelSource]
    schemas: QuerySet[DeletedSchema]

    @property
    def sets_to_purge(self) -> QuerySet[AssetSet]:
        return self.sets.filter(versions=None)


def get_trash(project: Project) -> Trash:
    sets = project.sets.filter(hidden=False, deleted_at__isnull=False).order_by("-deleted_at")
    return Trash(
        assets=get_trashed_assets(project).order_by("-deleted_at", "pk"),
        sets=sets.annotate(has_versions=Exists(Version.objects.filter(asset_set=OuterRef("pk")))),
        label_sources=get_trashed_label_sources(project),
        schemas=project.deleted_schemas.order_by("-pk"),
    )


def start_emptying(project: Project, user: User | None) -> Job:
    """Start the job that removes for good what is in the trash now. Whatever is deleted later stays there."""
    trash = get_trash(project)
    contents = {
        "assets": fetch_trashed_ids(project).tolist(),
        "sets": list(trash.sets_to_purge.values_list("pk", flat=True)),
        "label_sources": list(trash.label_sources.values_list("pk", flat=True)),
        "schemas": list(trash.schemas.values_list("pk", flat=True)),
    }
    return start_job(EMPTY_TRASH, project, user, "Empty the trash", {}, bulk=contents)


@job_step("plan_emptying")
def plan_emptying(lease: Lease) -> None:
    contents = lease.bulk_input()
    lease.spawn(purge_assets, in_batches(contents["assets"], ASSETS_PER_CHUNK))
    lease.spawn(purge_set, contents["sets"])
    lease.spawn(purge_label_source, contents["label_sources"])
    with lease.finishing():
        schema_count, _ = lease.project.deleted_schemas.filter(pk__in=contents["schemas"]).delete()
        lease.count(assets=0, sets=0, label_sources=0, label_schemas=schema_count)
        lease.progress(total=len(contents["assets"]))


@job_step("purge_assets")
def purge_assets(lease: Lease) -> None:
    with lease.finishing():
        lease.count(assets=purge.purge_rows(lease.project, lease.payload))
        lease.progress(done=len(lease.payload))


@job_step("purge_set")
def purge_set(lease: Lease) -> None:
    with lease.finishing():
        trashed = lease.project.sets.filter(pk=lease.payload, deleted_at__isnull=False)
        asset_set = trashed.select_for_update().first()
        if asset_set and not asset_set.versions.exists():
            MemberChange.objects.filter(set_id=asset_set.pk).delete()
            ExpiredRemoval.objects.filter(set_id=asset_set.pk).delete()
            asset_set.delete()
            lease.count(sets=1)


EMPTY_TRASH = JobKind(
    "empty_trash",
    phases=(plan_emptying, purge.plan_media_erasure, *purge.FILE_PHASES, purge.report_remaining_copies),
    spawned=(purge_assets, purge_set, purge_label_source, *purge.FILE_STEPS),
    retry_from_start=False,
    needs_administrator=True,
    result_template="trash/results/purge.html",
)
