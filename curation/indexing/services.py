"""The index job."""

from typing import Any

from curation import storage
from curation.accounts.access import Access, Caller
from curation.accounts.models import Project
from curation.assets.models import Source
from curation.assets.sources import (
    LoginInput,
    SourceFinder,
    open_candidate_source,
    open_source,
    refuse_if_in_store,
    register_source,
)
from curation.indexing import listings, scan, sidecars
from curation.indexing.patterns import PathPattern
from curation.indexing.survey import Survey, survey
from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.jobs.services import start_job
from curation.query.sql.statements import sql
from curation.sets.members import add_matching
from curation.sets.services import get_or_create_static_set


def start_index(
    project: Project, caller: Caller, source: str, set_id: str | None = None, path_pattern: str | None = None
) -> Job:
    if path_pattern:
        PathPattern(path_pattern)
    registered, folder = admit_folder(project, caller, source)
    return queue_index(project, caller, registered, folder, set_id, path_pattern)


def admit_folder(project: Project, caller: Caller, source: str) -> tuple[Source, str]:
    """An administrator's call registers the source. A curator's must stay inside a registered one."""
    if caller.access_to(project) == Access.ADMINISTER:
        registered = register_source(project, source, caller.user)
        return registered, registered.uri
    registered, folder = SourceFinder(project).find_for_folder(source)
    refuse_if_in_store(folder)
    open_source(project.pk, folder).check()
    return registered, folder


def survey_folder(project: Project, caller: Caller, source: str, typed: LoginInput | None = None) -> Survey:
    """Looks where an index job would, with the same rights, and changes nothing."""
    if caller.access_to(project) == Access.ADMINISTER:
        return survey(open_candidate_source(project, source, caller.user, typed), "")
    registered, folder = admit_folder(project, caller, source)
    return survey(open_source(project.pk, registered.uri), _prefix_of(registered, folder))


def _prefix_of(registered: Source, folder: str) -> str:
    return storage.relative_to(registered.uri, storage.join(folder, ""))


def queue_index(
    project: Project,
    caller: Caller,
    registered: Source,
    folder: str,
    set_id: str | None,
    path_pattern: str | None,
    key: str = "",
) -> Job:
    params: dict[str, Any] = {
        "source": registered.pk,
        "root": registered.uri,
        "prefix": _prefix_of(registered, folder),
        "set": str(get_or_create_static_set(project, caller.user, set_id)) if set_id else None,
        "path_pattern": path_pattern,
    }
    return start_job(INDEX, project, caller.user, f"Index {folder}", params, key)


@job_step("fill_set")
def fill_set(lease: Lease) -> None:
    if lease.params["set"]:
        found = sql(
            "asset.project_id = {} AND starts_with(asset.uri, {}) AND NOT asset.metadata -> 'asset' ? 'missing'",
            lease.project.pk,
            storage.join(lease.params["root"], lease.params["prefix"]),
        )
        add_matching(get_or_create_static_set(lease.project, lease.job.created_by, lease.params["set"]), found)


INDEX = JobKind(
    "index",
    phases=(
        scan.list_source,
        sidecars.plan_pairing,
        listings.read_label_listings,
        sidecars.plan_sidecars,
        listings.read_other_listings,
        fill_set,
    ),
    spawned=(scan.read_files, sidecars.pair_companions, sidecars.read_sidecars),
    retry_from_start=False,
    actions_template="indexing/results/explore_link.html",
)
