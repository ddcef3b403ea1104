"""The steps in which a commit writes the parts of its snapshot, starting from the set's newest version.

If few rows have changed, they are read in one transaction, and the first draft is final. If many have, each worker
reads the rows of its own part, at its own time. A second draft then takes in, in one transaction, whatever has been
written since the first was planned. Either way, the snapshot shows the set at one instant.
"""

import base64
import dataclasses
import tempfile
from collections.abc import Iterable
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from curation.assets.models import TemporaryFile
from curation.assets.store import store_temporary_file
from curation.core import bitmaps
from curation.jobs.lease import MAX_PROBLEMS_IN_ERROR, Lease, job_step
from curation.sets.capture import NO_MEMBERS, Changes, Membership, Unusable, find_changes, read_assets, repeatable_read
from curation.sets.lookup import get_job_set, get_newest_version
from curation.sets.models import Version
from curation.sets.parts import Part, PartTask, choose_depth, find_overlapping, split_by_part, write_part
from curation.sets.snapshots import are_stored, read_file, write_rows
from scenebox.errors import IntegrityError, name_some

MAX_ROWS_IN_ONE_READ = 12_000
READS_EVERYTHING = "reads_everything"
"""A job has this in its parameters if it is forced, and in its result once an earlier snapshot proves damaged."""


class Draft(NamedTuple):
    """The parts that a commit has written or has taken over, and the members that they hold."""

    members: Membership
    parts: list[Part]
    query: str = ""
    is_final: bool = True
    format_1_digest: str = ""
    """If the draft is an unchanged snapshot of format 1, it has this digest and no parts."""


@job_step("plan_first_draft")
def plan_first_draft(lease: Lease) -> None:
    lease.fail_on_problems(IntegrityError, "The set cannot be committed, because originals cannot be read")
    newest = get_newest_version(get_job_set(lease), lease.params["label_sources"])
    if newest and not _reads_everything(lease) and are_stored(newest.snapshot.keys):
        _plan_draft(lease, _to_draft(newest), must_be_final=False)
    else:
        _plan_draft(lease, Draft(NO_MEMBERS, []), must_be_final=False)


@job_step("plan_second_draft")
def plan_second_draft(lease: Lease) -> None:
    if (first := collect_draft(lease)) is None:
        lease.start_over()
    elif not first.is_final:
        _plan_draft(lease, first, must_be_final=True)


def _to_draft(version: Version) -> Draft:
    snapshot = version.snapshot
    members = Membership(snapshot.get_member_ids(), version.checked_revision, version.checked_condition)
    parts = list(snapshot.parts.order_by("position").values(*Part.__annotations__))
    return Draft(members, parts, format_1_digest="" if parts else snapshot.digest)


def _plan_draft(lease: Lease, earlier: Draft, must_be_final: bool) -> None:
    """Find what has changed since the earlier draft, and see to it that the parts which hold it are written."""
    asset_set = get_job_set(lease)
    staged_id, unusable = None, Unusable()
    with tempfile.TemporaryFile() as staged:
        with repeatable_read():
            asset_set.refresh_from_db()
            changes = find_changes(asset_set, earlier.members)
            unchanged_digest = "" if len(changes.dropped) + len(changes.fresh) else earlier.format_1_digest
            if earlier.format_1_digest and not unchanged_digest:
                changes = changes._replace(dropped=NO_MEMBERS.ids, fresh=changes.members.ids)
            parts, tasks = ([], []) if unchanged_digest else _plan_parts(earlier.parts, changes)
            is_final = must_be_final or len(changes.fresh) <= MAX_ROWS_IN_ONE_READ
            if is_final and len(tasks) == 1:
                # One part is not worth a further chunk.
                task = tasks.pop()
                parts[task["position"]] = _write_from_database(lease, task, unusable)
            elif is_final and len(changes.fresh):
                with closing(read_assets(lease.project, changes.fresh, _get_sources(lease), unusable)) as batches:
                    write_rows(staged, batches, on_table=lambda _: lease.check())
        if unusable != Unusable():
            tasks = []
        elif staged.tell():
            staged.seek(0)
            staged_id = str(store_temporary_file(lease.project, "changes.parquet", staged).pk)
    lease.spawn(write_draft_part, (task | {"draft": lease.chunk.turn, "staged": staged_id} for task in tasks))
    lease.progress(total=sum(len(task["fresh"]) for task in tasks))
    members = changes.members
    output = {
        "turn": lease.chunk.turn,
        "blocks": [[block, base64.b64encode(bits).decode()] for block, bits in bitmaps.to_blocks(members.ids)],
        "revision": members.revision,
        "condition": members.condition,
        "parts": parts,
        "query": asset_set.query,
        "is_final": is_final,
        "format_1_digest": unchanged_digest,
        "staged": staged_id,
        "unusable": dataclasses.asdict(unusable),
    }
    with lease.finishing(output):
        pass


def _plan_parts(earlier: list[Part], changes: Changes) -> tuple[list[Part | None], list[dict[str, Any]]]:
    """Return the parts that stay as they are, with None for the others, and a task for each of those."""
    depth = choose_depth(len(changes.members.ids))
    parts: list[Part | None] = []
    tasks = []
    first_row = 0
    changed = zip(split_by_part(changes.dropped, depth), split_by_part(changes.fresh, depth), strict=True)
    for position, (dropped, fresh) in enumerate(changed):
        if len(earlier) == 2**depth and not len(dropped) + len(fresh):
            parts.append(earlier[position])
            continue
        digests = [part["digest"] for part in find_overlapping(earlier, position, depth)]
        plan = PartTask(position=position, depth=depth, earlier=digests, dropped=dropped.tolist())
        parts.append(None)
        tasks.append({**plan, "fresh": fresh.tolist(), "first_staged_row": first_row})
        first_row += len(fresh)
    return parts, tasks


@job_step("write_draft_part")
def write_draft_part(lease: Lease) -> None:
    task, unusable = lease.payload, Unusable()
    if task["staged"]:
        key = TemporaryFile(pk=task["staged"], project=lease.project).key
        rows = range(task["first_staged_row"], task["first_staged_row"] + len(task["fresh"]))
        part = _write(lease, task, (batch for table in read_file(key, rows=rows) for batch in table.to_batches()))
    else:
        part = _write_from_database(lease, task, unusable)
    output = {"draft": task["draft"], "position": task["position"], "part": part}
    with lease.finishing(output | {"unusable": dataclasses.asdict(unusable)}):
        lease.progress(done=len(task["fresh"]))


def _write_from_database(lease: Lease, task: Any, unusable: Unusable) -> Part | None:
    ids = np.array(task["fresh"], np.int64)
    with closing(read_assets(lease.project, ids, _get_sources(lease), unusable)) as batches:
        return _write(lease, task, batches)


def _write(lease: Lease, plan: PartTask, fresh: Iterable[pa.RecordBatch]) -> Part | None:
    """Write a part. If the rows to copy cannot be read, return None, and have the job read them from the database."""
    reads_everything = _reads_everything(lease)
    try:
        return write_part(lease.project.pk, plan, fresh, lease.check, overwrite=reads_everything)
    except IntegrityError:
        if reads_everything and not plan["earlier"]:
            raise
        lease.conclude(**{READS_EVERYTHING: True})
        return None


def _reads_everything(lease: Lease) -> bool:
    return bool(lease.params.get(READS_EVERYTHING) or lease.job.result.get(READS_EVERYTHING))


def _get_sources(lease: Lease) -> list[str]:
    return lease.params["label_sources"]


def _get_plans(lease: Lease) -> list[dict[str, Any]]:
    plans = [*lease.outputs(plan_first_draft), *lease.outputs(plan_second_draft)]
    return sorted(plans, key=lambda plan: plan["turn"])


def get_staged_files(lease: Lease) -> list[str]:
    """Return the ids of the temporary files through which the job has handed rows to its workers."""
    return [plan["staged"] for plan in _get_plans(lease) if plan["staged"]]


def get_written_parts(lease: Lease) -> list[str]:
    """Return the digests of all the parts that the job's workers have written, whether or not they are final."""
    return [output["part"]["digest"] for output in lease.outputs(write_draft_part) if output["part"]]


def collect_draft(lease: Lease) -> Draft | None:
    """Return the job's latest draft, or None if the job must start over. Raise if an original is missing."""
    if not (plans := _get_plans(lease)):
        return None  # An earlier release began this job.
    plan = plans[-1]
    findings = [Unusable(**plan["unusable"])]
    for output in lease.outputs(write_draft_part):
        if output["draft"] == plan["turn"]:
            plan["parts"][output["position"]] = output["part"]
            findings.append(Unusable(**output["unusable"]))
    _refuse_missing_originals(lease, findings)
    # Unread assets may have joined the set after the job began.
    if None in plan["parts"] or any(finding.has_unprobed for finding in findings):
        return None
    ids = bitmaps.from_blocks((block, base64.b64decode(bits)) for block, bits in plan["blocks"])
    members = Membership(ids, plan["revision"], plan["condition"])
    return Draft(members, plan["parts"], plan["query"], plan["is_final"], plan["format_1_digest"])


def _refuse_missing_originals(lease: Lease, findings: list[Unusable]) -> None:
    if count := sum(finding.missing_count for finding in findings):
        missing = [uri for finding in findings for uri in finding.missing][:MAX_PROBLEMS_IN_ERROR]
        asset_set = get_job_set(lease)
        name = "The selection" if asset_set.hidden else asset_set
        raise IntegrityError(
            f"{name} cannot be committed: {count:,} of its originals have vanished or are broken: "
            f"{name_some(missing, count)}. Restore them and index again, or take the assets with "
            "asset.missing = true out of the set.",
            {"problems": [{"path": uri, "reason": "The original is missing."} for uri in missing]},
        )
