"""Starts the jobs that pack versions."""

import hashlib
import zlib
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from django.contrib.auth.models import User

from curation.accounts.models import Project
from curation.assets import catalogue
from curation.assets.label_sources import get_prediction_sources
from curation.core.formatting import format_count
from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.jobs.services import start_job
from curation.query.language.fields import Catalogue
from curation.query.services import count_matches_owed_to, matching_rows
from curation.sets.jobs import COMMIT
from curation.sets.lookup import get_job_version, is_version_reference, members_query
from curation.sets.models import AssetSet, Snapshot, Version
from curation.sets.services import start_commit
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import InvalidInput, NotFound, QueryError, name_some
from scenebox.shards.manifest import FORMAT_VERSION, PLAN_FORMAT_VERSION
from scenebox.shards.resize import Resize
from streaming.columns import BUILT_IN_COLUMNS, WRITE_COLUMN
from streaming.models import Pack, Plan
from streaming.packing import PACK_MEDIA
from streaming.planning import make_recipe
from streaming.shard_packing import PACK_SHARDS

FORMATS = (FORMAT_VERSION, PLAN_FORMAT_VERSION)


def choose_format(version: Version, readable: Collection[int] = FORMATS) -> int:
    """Return the format to stream a version in. The first choice stays, because it decides the order."""
    snapshots = Snapshot.objects.filter(pk=version.snapshot_id)
    if version.snapshot.stream_format is None:
        first = FORMAT_VERSION if version.snapshot.packs.exists() else max(readable)
        snapshots.filter(stream_format=None).update(stream_format=first)
        version.snapshot.refresh_from_db(fields=["stream_format"])
    chosen = version.snapshot.stream_format
    return chosen if chosen and chosen in readable else max(readable)


def get_or_start_pack(version: Version, user: User | None) -> Pack | Plan | Job:
    """Return what a loader streams the version from if that exists, or else the job that builds it."""
    if choose_format(version) == FORMAT_VERSION:
        return get_or_start_shards(version, user)
    return get_or_start_plan(version, find_plan(version), user)


def get_or_start_shards(
    version: Version, user: User | None, compression: str = "auto", force: bool = False
) -> Pack | Job:
    """Return the version's self-contained shards if they exist, or else the one job that all callers share."""
    if not force and (pack := version.snapshot.packs.filter(requested=compression, evicted=False).first()):
        return pack
    params = {"version": version.pk, "compression": compression, "force": force}
    key = f"pack:{version.snapshot_id}:{compression}:{force}"
    title = f"Pack {version.title} into self-contained shards"
    return start_job(PACK_SHARDS, version.project, user, title, params, key)


def find_plan(version: Version, selection: str = "", query: str | None = None, resize: Resize | None = None) -> Plan:
    """Return the plan, which may not be built yet, of the version or of a selection, narrowed by a query."""
    plans, setting = version.snapshot.plans, str(resize or "")
    if selection:
        plan = plans.filter(selection=selection, resize=setting).first()
    else:
        plan = plans.get_or_create(selection="", resize=setting)[0]
    if plan is None:
        raise NotFound(f"{version} has no such selection. Filter it again.")
    if query is None:
        return plan
    flags = np.zeros(version.snapshot.asset_count, bool)
    rows = matching_rows(version.project, query, str(version))
    flags[np.intersect1d(plan.rows, rows) if plan.selection else rows] = True
    if flags.sum() == len(plan.rows):
        return plan
    # The rows name the selection, and not the query, since `in_set(...)` may mean other rows tomorrow.
    packed = np.packbits(flags).tobytes()
    text = f"({plan.query}) and ({query})" if plan.selection else query
    defaults = {"row_flags": zlib.compress(packed), "query": text}
    return plans.get_or_create(selection=hashlib.sha256(packed).hexdigest(), resize=setting, defaults=defaults)[0]


def get_or_start_plan(
    version: Version, plan: Plan, user: User | None, force: bool = False, columns: Sequence[str] = ()
) -> Plan | Job:
    """Return the plan if it is built and has these columns, or else the next job, which all callers share."""
    params: dict[str, Any] = {"version": version.pk, "plan": plan.pk}
    title = f"a filter of {version.title}" if plan.selection else version.title
    if plan.resize:
        title += f" with {plan.resize}"
    if force or plan.evicted:
        key = f"pack_media:{plan.pk}:{force}"
        return start_job(PACK_MEDIA, version.project, user, f"Pack {title}", params | {"force": force}, key)
    for name in columns:
        if name not in plan.columns:
            _check_column(version, name)
            key = f"write_column:{plan.pk}:{make_recipe(name)}"
            return start_job(
                WRITE_COLUMN, version.project, user, f"List {name} for {title}", params | {"column": name}, key
            )
    return plan


def _check_column(version: Version, name: str) -> None:
    """Refuse a misspelt field, with suggestions. The project's catalogue keeps the fields that it has ever had."""
    if name not in BUILT_IN_COLUMNS and Catalogue(version.project).get_field(name).is_object_field:
        raise InvalidInput(f'{name} belongs to annotations. Use "label", or a field of the assets\' metadata.')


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


COMMIT_AND_PACK = JobKind("commit_and_pack", phases=(*COMMIT.phases, start_packing), spawned=COMMIT.spawned)
