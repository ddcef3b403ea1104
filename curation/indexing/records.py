"""`add_assets`: records that name their files. All that have a readable one are written together."""

from typing import Any

from django.contrib.auth.models import User

from curation.accounts.models import Project
from curation.assets.changes import AssetChange, changes_from_records
from curation.assets.probing import probe_assets
from curation.assets.sources import SourceFinder
from curation.assets.writes import write_assets
from curation.core.batching import in_batches
from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.jobs.services import start_job
from curation.storage import OutOfBounds

_FILES_PER_CHUNK = 250


def add_unprobed(project: Project, records: list[Any], first_number: int = 0) -> dict[str, Any]:
    changes, problems = changes_from_records(SourceFinder(project), records, first_number)
    return {"ids": list(map(str, write_assets(project, changes).ids)), "problems": problems}


def start_adding(project: Project, user: User, records: list[Any], first_number: int = 0) -> Job:
    """The job's result is what `add_unprobed` returns, with None for the id of an unreadable file."""
    changes, problems = changes_from_records(SourceFinder(project), records, first_number)
    bulk = {"changes": [change.to_payload() for change in changes], "problems": problems}
    return start_job(ADD_ASSETS, project, user, f"Add {len(changes):,} assets", {}, bulk=bulk)


@job_step("plan_reads")
def plan_reads(lease: Lease) -> None:
    files = {change["uri"]: change["source_id"] for change in lease.bulk_input()["changes"]}
    lease.spawn(read_originals, in_batches(files.items(), _FILES_PER_CHUNK))
    lease.progress(total=len(files))


@job_step("read_originals")
def read_originals(lease: Lease) -> None:
    probed = [AssetChange(uri, source_id) for uri, source_id in lease.payload]
    failures = probe_assets(lease.project, probed)
    for uri, error in failures.items():
        if isinstance(error, OutOfBounds):
            raise error
        lease.problem(uri, str(error))
    with lease.finishing([change.to_payload() for change in probed if change.uri not in failures]):
        lease.progress(done=len(probed))


@job_step("write_records")
def write_records(lease: Lease) -> None:
    given = lease.bulk_input()
    probed = {change["uri"]: change for output in lease.outputs(read_originals) for change in output}
    changes = [
        AssetChange.from_payload(change) for change in [*given["changes"], *probed.values()] if change["uri"] in probed
    ]
    unreadable = list(lease.job.problems.order_by("path").values("path", "reason"))
    with lease.finishing():
        written = write_assets(lease.project, changes)
        ids = {change.uri: str(asset_id) for change, asset_id in zip(changes, written.ids, strict=True)}
        lease.conclude(
            ids=[ids.get(change["uri"]) for change in given["changes"]], problems=unreadable + given["problems"]
        )


ADD_ASSETS = JobKind("add_assets", phases=(plan_reads, write_records), spawned=(read_originals,))
