"""The job that puts a version's annotations back on its assets."""

from typing import Any

import numpy as np
from django.contrib.auth.models import User
from django.db.models.fields.json import KT

from curation.assets.changes import AssetChange
from curation.assets.differences import annotations_to_document
from curation.assets.writes import write_assets
from curation.core.batching import in_batches
from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.jobs.services import start_job
from curation.query.language.filters import all_of
from curation.query.services import count_assets, matching_ids
from curation.sets.lookup import get_job_version, members_query
from curation.sets.models import Version
from curation.sets.snapshots import read_row_groups, read_rows
from scenebox import jsontext

_ASSETS_PER_CHUNK = 1_000


def start_restore(version: Version, user: User, query: str = "") -> Job:
    """Start the job, for those of the version's assets that match the query today."""
    count_assets(version.project, query)  # A faulty query is refused now, and not in the job.
    params = {"version": version.pk, "query": query}
    return start_job(RESTORE_LABELS, version.project, user, f"Restore the labels of {version.title}", params)


@job_step("plan_restore")
def plan_restore(lease: Lease) -> None:
    version = get_job_version(lease)
    wanted = matching_ids(lease.project, all_of(members_query(version), lease.params["query"]))
    groups = [group["asset_id"].to_numpy() for group in read_row_groups(version.snapshot, ["asset_id"])]
    rows = np.flatnonzero(np.isin(np.concatenate([wanted[:0], *groups]), wanted))
    lease.spawn(restore_rows, in_batches(rows.tolist(), _ASSETS_PER_CHUNK))
    lease.progress(total=len(rows))


@job_step("restore_rows")
def restore_rows(lease: Lease) -> None:
    version = get_job_version(lease)
    stored = read_rows(version.snapshot, lease.payload, ["asset_id", "sha256", "labelled", "annotations"])
    rows = {row["asset_id"]: row for row in stored}
    changes = []
    assets = lease.project.assets.filter(pk__in=rows)
    for asset_id, uri, digest in assets.values_list("pk", "uri", KT("metadata__asset__sha256")):
        changes.append(_build_change(uri, rows[asset_id], version.label_sources))
        if digest != rows[asset_id]["sha256"]:
            lease.problem(uri, f"Its file has changed since {version}. Check that the restored labels still fit it.")
    with lease.finishing():
        written = write_assets(lease.project, changes)
        lease.count(updated=written.updated, unchanged=len(changes) - written.updated, annotations=written.annotations)
        lease.progress(done=len(lease.payload))


def _build_change(uri: str, row: dict[str, Any], label_sources: list[str]) -> AssetChange:
    change = AssetChange(uri, force=True, drop=[name for name in label_sources if name not in row["labelled"]])
    annotations = jsontext.loads(row["annotations"])
    for source in row["labelled"]:
        frozen = [annotation for annotation in annotations if annotation["source"] == source]
        # With `labels`, a deleted annotation would come back under a new id.
        by_id = annotations_to_document(frozen)
        change.differences.append({"path": ["labels", source], "after": by_id})
        change.differences.append({"path": ["order", source], "after": list(by_id)})
    return change


RESTORE_LABELS = JobKind("restore_labels", phases=(plan_restore,), spawned=(restore_rows,), retry_from_start=False)
