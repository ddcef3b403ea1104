"""Makes compact copies of small media that lie far apart, and keeps those copies within a budget."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from django.conf import settings
from django.db.models import Max, Q, QuerySet, Sum

from curation.accounts.models import Project
from curation.jobs.lease import Lease, job_step
from curation.jobs.registry import JobKind
from curation.jobs.services import start_job
from curation.limits.quotas import holding_reservations
from scenebox.errors import QuotaExceeded
from streaming import media, sweeping
from streaming.media import Location
from streaming.models import PackFile, get_oldest_valid_signature


def copy_compactly(project: Project, locations: Sequence[Location], check: Callable[[], None]) -> list[Location]:
    """Copy packed media into shards of their own, and return their new places. Without room, they stay."""
    distinct = list({location.digest: location for location in locations}.values())
    since = get_oldest_valid_signature()
    in_use = _get_copies(project).filter(Q(created_at__gte=since) | Q(plans__used_at__gte=since))
    if _sum_sizes(in_use) + sum(location.length for location in distinct) > _get_budget():
        return list(locations)

    copied: dict[bytes, Location] = {}
    with suppress(QuotaExceeded):
        for members in media.cut_into_shards(location.length for location in distinct):
            check()
            with holding_reservations():
                if shard := media.copy_members(project.pk, PackFile.Kind.COPY, distinct[members]):
                    copied |= {location.digest: location for location in shard.save()}
    return [copied.get(location.digest, location) for location in locations]


def start_trimming(project: Project) -> None:
    """Start the job that removes the copies that were used longest ago, if all together exceed the budget."""
    if _find_surplus(project):
        start_job(TRIM, project, None, "Remove old compact copies", {}, key="trim_copies")


def _find_surplus(project: Project) -> list[PackFile]:
    excess = _sum_sizes(_get_copies(project)) - _get_budget()
    idle = sweeping.get_idle_copies(project).annotate(used_at=Max("plans__used_at"))
    surplus: list[PackFile] = []
    for copy in idle.order_by("used_at") if excess > 0 else ():
        if excess > 0:
            surplus.append(copy)
            excess -= copy.size
    return surplus


@job_step("plan_trimming")
def plan_trimming(lease: Lease) -> None:
    sweeping.spawn_shard_sweeps(lease, _find_surplus(lease.project), removes_idle_copies=True)


def _get_copies(project: Project) -> QuerySet[PackFile]:
    return project.pack_files.filter(kind=PackFile.Kind.COPY)


def _sum_sizes(files: QuerySet[PackFile]) -> int:
    return PackFile.objects.filter(pk__in=files.values("pk")).aggregate(size=Sum("size", default=0))["size"]


def _get_budget() -> int:
    return settings.SCENEBOX_COMPACT_COPIES_MB * 2**20


TRIM = JobKind("trim_copies", phases=(plan_trimming,), spawned=sweeping.STEPS, needs_administrator=True)
