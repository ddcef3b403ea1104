"""Starts the jobs that pack versions."""

from collections.abc import Sequence

from django.contrib.auth.models import User

from curation.accounts.models import Project
from curation.assets import catalogue
from curation.assets.label_sources import get_prediction_sources
from curation.core.formatting import format_count
from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.jobs.services import start_job
from curation.query.services import count_matches_owed_to
from curation.sets.jobs import COMMIT
from curation.sets.lookup import get_job_version, is_version_reference, members_query
from curation.sets.models import AssetSet, Version
from curation.sets.services import start_commit
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import QueryError, name_some
from streaming import packing
from streaming.models import Pack


def get_or_start_pack(
    version: Version, user: User | None, compression: str = "auto", force: bool = False
) -> Pack | Job:
    """Return the version's pack if it exists, or else the one job that all callers share to build it."""
    if not force and (pack := version.snapshot.packs.filter(requested=compression, evicted=False).first()):
        return pack
    params = {"version": version.pk, "compression": compression, "force": force}
    key = f"{pack_job_key_prefix(version)}{compression}:{force}"
    return start_job(PACK, version.project, user, f"Pack {version}", params, key)


def pack_job_key_prefix(version: Version) -> str:
    """Return what the keys of all jobs that pack this version start with."""
    return f"pack:{version.snapshot_id}:"


def start_commit_and_pack(
    asset_set: AssetSet, user: User, message: str = "", label_sources: Sequence[str] = (GROUND_TRUTH,)
) -> Job:
    """Commit a set and then pack it. Pages use this, since no client is there to ask for the pack afterwards."""
    return start_commit(asset_set, user, message, label_sources, COMMIT_AND_PACK)


def warn_about_other_sources(
    project: Project, set_id: str | None, query: str | None, streamed: Sequence[str]
) -> list[str]:
    """Return a warning if a query or a live set matches some assets only by annotations that are not streamed."""
    if set_id is not None and is_version_reference(set_id):
        return []
    others = [name for name in catalogue.label_sources(project) if name not in streamed]
    try:
        count = count_matches_owed_to(project, members_query(set_id) if set_id else query or "", frozenset(others))
    except QueryError:
        return []  # A commit has no time limit, so the limit of a query must not stop it.
    if not count:
        return []
    predictions = get_prediction_sources(project)
    names = name_some([name for name in others if name not in predictions] or others)
    return [
        f"The query matches {format_count(count, 'asset')} only by annotations that are not streamed, from {names}. "
        "Name a source inside object(…), change label_sources, or mark predictions with set_label_source_kind."
    ]


@job_step("start_packing")
def start_packing(lease: Lease) -> None:
    get_or_start_pack(get_job_version(lease), lease.job.created_by)


PACK = JobKind("pack", phases=(packing.plan_shards, packing.publish_pack), spawned=(packing.build_shard,))
COMMIT_AND_PACK = JobKind("commit_and_pack", phases=(*COMMIT.phases, start_packing), spawned=COMMIT.spawned)
