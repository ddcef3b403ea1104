"""The job that reads a version's originals, and lists those that are no longer as they were."""

import enum
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from django.contrib.auth.models import User

from curation.assets.probing import map_in_threads, reader_thread_count
from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.jobs.services import start_shared_job
from curation.sets.lookup import get_job_version
from curation.sets.members import get_or_create_picked_set
from curation.sets.models import Version
from curation.sets.originals import (
    FILE_COLUMNS,
    Location,
    OriginalStatus,
    SnapshotRow,
    check_original,
    locate_originals,
)
from curation.sets.snapshots import read_rows

FINDINGS = ("overwritten", "removed", "lost")
"""An overwritten or removed file also counts as lost if its bucket has kept no earlier object version."""
PACKED_FINDINGS = ("only_packed", "damaged")
_FILES_PER_CHUNK = 2_000
_BYTES_PER_CHUNK = 2**30


class PackedState(enum.Enum):
    """What the project's media shards have of one original."""

    ABSENT = enum.auto()
    SOUND = enum.auto()
    DAMAGED = enum.auto()


_check_packed_media: Callable[[int, Sequence[SnapshotRow]], list[PackedState]]


def register_packed_media_check(check: Callable[[int, Sequence[SnapshotRow]], list[PackedState]]) -> None:
    """Say how to check the packed media of a project's rows. The streaming app calls this at start-up."""
    global _check_packed_media
    _check_packed_media = check


def start_verification(version: Version, user: User | None) -> Job:
    title, params = f"Verify {version.title}", {"version": version.pk}
    return start_shared_job(VERIFY, version.project, user, title, params, revision=None)


@job_step("plan_checks")
def plan_checks(lease: Lease) -> None:
    snapshot = get_job_version(lease).snapshot
    rows_per_chunk = min(_FILES_PER_CHUNK, 1 + _BYTES_PER_CHUNK * snapshot.asset_count // (1 + snapshot.media_bytes))
    lease.spawn(
        check_originals, ((start, start + rows_per_chunk) for start in range(0, snapshot.asset_count, rows_per_chunk))
    )
    lease.progress(total=snapshot.asset_count)


@job_step("check_originals")
def check_originals(lease: Lease) -> None:
    """Check one range of rows. Every byte is read, because a file can be overwritten and keep its size and time."""

    def check(locations: list[Location]) -> OriginalStatus:
        lease.check()
        return check_original(locations)

    rows = list(read_rows(get_job_version(lease).snapshot, range(*lease.payload), FILE_COLUMNS))
    located = [locations for _, locations in locate_originals(lease.project.pk, rows)]
    threads = reader_thread_count(
        {locations[0].source.root for locations in located}, max(row["bytes"] for row in rows)
    )
    found: dict[str, list[int]] = {name: [] for name in FINDINGS + PACKED_FINDINGS}
    statuses = map_in_threads(check, located, threads)
    # An eviction is about to delete the packed media, and need not read them.
    is_verification = lease.job.kind == VERIFY.name
    states = _check_packed_media(lease.project.pk, rows) if is_verification else [PackedState.ABSENT] * len(rows)
    for row, (failure, has_object_version), state in zip(rows, statuses, states, strict=True):
        if state is PackedState.DAMAGED:
            found["damaged"].append(row["asset_id"])
            lease.problem(row["uri"], "Its copy in a media shard is damaged. force_recreate=True packs it again.")
        if failure:
            found["overwritten" if failure.is_overwritten else "removed"].append(row["asset_id"])
            reason = "It has been overwritten." if failure.is_overwritten else failure.reason
            if has_object_version:
                reason += " The bucket has kept the earlier object."
            else:
                found["lost"].append(row["asset_id"])
                if state is PackedState.SOUND:
                    found["only_packed"].append(row["asset_id"])
                    reason += " A media shard has the last copy."
            lease.problem(row["uri"], reason)
    with lease.finishing(found):
        lease.progress(done=len(rows))


def collect_findings(lease: Lease) -> dict[str, list[int]]:
    """Return the asset ids that all chunks found, for each kind of finding."""
    outputs = list(lease.outputs(check_originals))
    return {name: [id_ for output in outputs for id_ in output.get(name, ())] for name in FINDINGS + PACKED_FINDINGS}


@job_step("report_findings")
def report_findings(lease: Lease) -> None:
    with lease.finishing():
        findings: dict[str, Any] = {
            name: {"count": len(ids), "set": get_or_create_picked_set(lease.project, np.array(ids, np.int64)).slug}
            for name, ids in collect_findings(lease).items()
        }
        # These lie apart, because released clients take every entry of `findings` for a field of their result.
        packed = {name: findings.pop(name) for name in PACKED_FINDINGS}
        lease.conclude(findings=findings, packed=packed, version=str(get_job_version(lease)))


VERIFY = JobKind(
    "verify",
    phases=(plan_checks, report_findings),
    spawned=(check_originals,),
    retry_from_start=False,
    result_template="versions/results/verify.html",
)
