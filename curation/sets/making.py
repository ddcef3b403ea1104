"""What the jobs share that choose among the matches of a query, and end in a new set."""

from typing import Any

import numpy as np
from django.contrib.auth.models import User

from curation.accounts.models import Project
from curation.jobs.lease import Lease
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.jobs.services import start_job
from curation.query.search import count_assets
from curation.sets.services import new_slug, set_of_ids


def start_making(
    kind: JobKind, project: Project, user: User, name: str, query: str, title: str, params: dict[str, Any]
) -> Job:
    """A taken name or a faulty query is refused now, and not after the work."""
    new_slug(project, name)
    count_assets(project, query)
    return start_job(kind, project, user, f"{title} as “{name.strip()}”", params | {"name": name, "query": query})


def finish_with_set(lease: Lease, ids: np.ndarray) -> None:
    with lease.finishing():
        made = set_of_ids(lease.project, lease.job.created_by, lease.params["name"], np.sort(ids))
        lease.conclude(set=made.slug, added=len(ids))
