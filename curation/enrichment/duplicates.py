"""Gives assets that are copies of one another the same `asset.duplicate_group`: the least of their ids."""

from array import array
from contextlib import closing
from dataclasses import dataclass

import numpy as np
from django.db.models import Max, Q, QuerySet

from curation.accounts.models import Project
from curation.assets.changes import AssetChange
from curation.assets.writes import write_assets
from curation.core.batching import in_batches
from curation.core.sql import stream_rows
from curation.enrichment.components import merge_by_code, merge_pairs
from curation.enrichment.grouping import near_groups
from curation.enrichment.measures import HASH_BITS
from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job

_LEAST_CONTRAST = 0.01
"""Below it a picture is blank, and its hash says nothing."""
_ASSETS_PER_CHUNK = 2_000
_NO_HASH = bytes(HASH_BITS // 8)


@dataclass(frozen=True)
class _Prints:
    """Of all assets that have been read, by ascending id."""

    ids: np.ndarray
    digests: np.ndarray
    hashes: np.ndarray
    groups: np.ndarray
    """As stored; 0 for none."""


@job_step("group_duplicates")
def group_duplicates(lease: Lease) -> None:
    """Always of the whole project, since a copy can lie anywhere."""
    prints = _read_prints(lease.project.pk)
    rows = np.arange(len(prints.ids))
    hashed = rows[prints.hashes.any(axis=1)]
    groups = merge_pairs(rows, hashed, hashed[near_groups(prints.hashes[hashed], lease.check)])
    groups = merge_by_code(groups, rows, prints.digests)
    if not lease.params["force"]:  # A pair that was found once stays found, however many others come between.
        groups = merge_by_code(groups, rows[prints.groups > 0], prints.groups[prints.groups > 0])
    sizes = np.bincount(groups, minlength=len(rows))
    names = np.where(sizes[groups] > 1, prints.ids[groups], 0)
    changed = np.flatnonzero(names != prints.groups)
    digests = (digest.tobytes().hex() for digest in prints.digests[changed])
    entries = zip(prints.ids[changed].tolist(), names[changed].tolist(), digests, strict=True)
    lease.spawn(write_groups, in_batches(entries, _ASSETS_PER_CHUNK))
    lease.progress(total=len(changed))
    lease.conclude(duplicate_groups=int((sizes > 1).sum()), duplicates=int((names > 0).sum()))


@job_step("regroup_after_others")
def regroup_after_others(lease: Lease) -> None:
    """A job that ran beside this one may have written groups that it had worked out from less."""
    if _jobs(lease.project).exclude(pk=lease.job.pk).exclude(finished_at__lt=lease.job.created_at).exists():
        group_duplicates(lease)


def is_grouping_unfinished(project: Project) -> bool:
    """Images are measured first, so a job that has stopped can leave some with a hash and without their group."""
    done = _jobs(project).filter(state=Job.State.SUCCEEDED).aggregate(newest=Max("created_at"))["newest"]
    others = _jobs(project).exclude(state=Job.State.SUCCEEDED).filter(Q(state__in=Job.ACTIVE) | Q(done__gt=0))
    return (others.exclude(finished_at__lt=done) if done else others).exists()


def _jobs(project: Project) -> QuerySet[Job]:
    return project.jobs.filter(kind="enrich")


@job_step("write_groups")
def write_groups(lease: Lease) -> None:
    uris = dict(lease.project.assets.filter(pk__in=[id_ for id_, *_ in lease.payload]).values_list("pk", "uri"))
    changes = [
        AssetChange(uris[id_], properties={"duplicate_group": str(name) if name else None}, expected_digest=digest)
        for id_, name, digest in lease.payload
    ]
    with lease.finishing():
        write_assets(lease.project, changes)
        lease.progress(done=len(changes))


def _read_prints(project_id: int) -> _Prints:
    statement = """
        SELECT id, decode(sha256, 'hex'), CASE WHEN contrast >= %s THEN decode(phash, 'hex') END, duplicate_group
        FROM assets_asset, jsonb_to_record(metadata -> 'asset')
            AS facts (sha256 text, phash text, contrast float8, duplicate_group int8)
        WHERE project_id = %s AND sha256 IS NOT NULL ORDER BY id
    """
    ids, groups, digests, hashes = array("q"), array("q"), bytearray(), bytearray()
    with closing(stream_rows(statement, [_LEAST_CONTRAST, project_id], ["int8", "bytea", "bytea", "int8"])) as rows:
        for id_, digest, phash, group in rows:
            ids.append(id_)
            groups.append(group or 0)
            digests += digest
            hashes += phash or _NO_HASH
    as_rows = np.frombuffer(hashes, np.uint8).reshape(-1, len(_NO_HASH))
    return _Prints(np.asarray(ids), np.frombuffer(digests, "V32"), as_rows, np.asarray(groups))
