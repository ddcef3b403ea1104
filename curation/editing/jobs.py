"""The job that applies one edit to any number of assets."""

from dataclasses import asdict

from django.contrib.auth.models import User

from curation.accounts.models import Project
from curation.core.batching import in_batches
from curation.core.formatting import format_count
from curation.editing.services import Edit, apply_edit
from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.jobs.services import start_job

_ASSETS_PER_CHUNK = 1_000


def start_edit(project: Project, user: User, ids: list[int], edit: Edit) -> Job:
    """Start the job. It takes ids and not a query, because the edit may change what the query matches."""
    title = f"{edit} on {format_count(len(ids))}"
    return start_job(EDIT, project, user, title, asdict(edit), bulk=ids)


@job_step("plan_edit")
def plan_edit(lease: Lease) -> None:
    ids = lease.bulk_input()
    lease.spawn(edit_assets, in_batches(ids, _ASSETS_PER_CHUNK))
    lease.progress(total=len(ids))


@job_step("edit_assets")
def edit_assets(lease: Lease) -> None:
    refused: dict[str, str] = {}
    with lease.finishing():
        updated = apply_edit(lease.project, lease.payload, Edit(**lease.params), refused)
        lease.add_problems(refused.items())
        lease.count(updated=updated, unchanged=len(lease.payload) - updated)
        lease.progress(done=len(lease.payload))


EDIT = JobKind("edit", phases=(plan_edit,), spawned=(edit_assets,), retry_from_start=False)
