"""The jobs that take packs out of the store, after checking that they can be built again."""

from django.contrib.auth.models import User
from django.db.models import QuerySet

from curation.accounts.models import Project
from curation.assets.models import Asset
from curation.assets.store import lock_store_for_deletion
from curation.core.batching import in_batches
from curation.jobs.lease import MAX_PROBLEMS_IN_ERROR, Lease, job_step
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.jobs.services import start_job
from curation.sets.lookup import get_job_version
from curation.sets.models import Snapshot, Version
from curation.sets.snapshots import read_row_groups
from curation.versions.verification import check_originals, collect_findings, plan_checks
from scenebox.errors import IntegrityError, name_some
from scenebox.shards.manifest import PLAN_FORMAT_VERSION
from streaming import needs, sweeping
from streaming.media import find_stored
from streaming.models import Pack, PackedShard, PackFile, Plan, Shard, get_oldest_valid_signature

SHARDS_PER_CHUNK = 50


def start_eviction(version: Version, user: User | None) -> Job:
    params, key = {"version": version.pk}, f"evict:{version.snapshot_id}"
    return start_job(EVICT, version.project, user, f"Evict the shards of {version.title}", params, key)


@job_step("withdraw_packs")
def withdraw_packs(lease: Lease) -> None:
    """Mark the version's packs as evicted, unless their shards are the only copy of something."""
    version = get_job_version(lease)
    if lost := collect_findings(lease)["lost"]:
        named = Asset.including_trash.filter(pk__in=lost[:MAX_PROBLEMS_IN_ERROR])
        uris = list(named.order_by("uri").values_list("uri", flat=True))
        reason = f"The shards of {version} are kept, because they are the only copy of"
        built = version.snapshot.plans.filter(evicted=False)
        if built and all(plan.resize for plan in built) and not version.snapshot.stored_pack:
            reason = f"The smaller copies of {version} are kept, because they were made from"
        raise IntegrityError(f"{reason} originals that have been overwritten or removed: {name_some(uris, len(lost))}.")
    # Reading the snapshot proves that it is whole. Otherwise the shards would be the only copy of its labels.
    for _ in read_row_groups(version.snapshot):
        lease.check()
    with lease.finishing():
        lock_store_for_deletion(lease.project.pk)
        _withdraw_self_contained(lease, version.snapshot.packs.all())
        lease.count(shards_shared=count_shared_shards(version.snapshot))
        release_plans(version.snapshot.plans.all())


def count_shared_shards(snapshot: Snapshot) -> int:
    """Return how many of the media shards that a snapshot's plans read are read by those of others too."""
    own = PackFile.objects.filter(plans__snapshot=snapshot, kind__in=PackFile.SHARD_KINDS)
    links = Plan.files.through.objects.filter(packfile__in=own).exclude(plan__snapshot=snapshot)
    return links.values("packfile").distinct().count()


def _withdraw_self_contained(lease: Lease, packs: QuerySet[Pack]) -> None:
    shard_ids = set(PackedShard.objects.filter(pack__in=packs).values_list("shard_id", flat=True))
    lease.spawn(delete_shards, in_batches(sorted(shard_ids), SHARDS_PER_CHUNK))
    packs.update(evicted=True)
    lease.count(shards_evicted=0, shards_shared=0, bytes_freed=0)


def release_plans(plans: QuerySet[Plan]) -> None:
    ids = list(plans.values_list("pk", flat=True))
    Plan.files.through.objects.filter(plan__in=ids).delete()
    Plan.objects.filter(pk__in=ids).update(evicted=True, parts=[], columns={})


@job_step("sweep_evicted")
def sweep_evicted(lease: Lease) -> None:
    sweeping.spawn_sweeps(lease, verified=get_job_version(lease).snapshot)


def start_freeing(project: Project, user: User | None) -> Job:
    return start_job(FREE, project, user, "Free what can be rebuilt", {}, key="free_storage")


def get_spare_packs(project: Project) -> QuerySet[Pack]:
    """Return the self-contained packs of versions that stream from media shards. `shard_urls()` builds them again."""
    planned = Plan.objects.filter(snapshot__project=project, selection="", resize="", evicted=False).values("snapshot")
    return Pack.objects.filter(snapshot__in=planned, snapshot__stream_format=PLAN_FORMAT_VERSION, evicted=False)


def get_idle_resized_plans(project: Project) -> QuerySet[Plan]:
    """Return the plans with smaller copies of which nobody has a manifest that is still valid."""
    return Plan.objects.filter(snapshot__project=project, used_at__lt=get_oldest_valid_signature()).exclude(resize="")


@job_step("withdraw_spare_packs")
def withdraw_spare_packs(lease: Lease) -> None:
    """Evict the self-contained packs whose media and documents the store has in format 2 as well.

    Smaller copies that are idle go too.
    """
    spare = []
    for pack in get_spare_packs(lease.project):
        whole = pack.snapshot.plans.filter(selection="", resize="")
        files = list(PackFile.objects.filter(plans__in=whole).defer("details"))
        if len(find_stored(files)) == len(files):
            spare.append(pack.pk)
    with lease.finishing():
        lock_store_for_deletion(lease.project.pk)
        still_spare = list(get_spare_packs(lease.project).filter(pk__in=spare).values_list("pk", flat=True))
        _withdraw_self_contained(lease, Pack.objects.filter(pk__in=still_spare))
        release_plans(get_idle_resized_plans(lease.project))


@job_step("sweep_spare_files")
def sweep_spare_files(lease: Lease) -> None:
    sweeping.spawn_sweeps(lease, removes_idle_copies=True)


@job_step("delete_shards")
def delete_shards(lease: Lease) -> None:
    """Delete self-contained shards, except those that another version's pack still uses."""
    if lease.job.kind != EVICT.name:  # An eviction has just read the originals.
        for shard in lease.project.shards.filter(pk__in=lease.payload).defer("block_table"):
            if not _is_listed(shard):
                needs.rescue_last_copies(lease.project, shard)
    with lease.finishing():
        lock_store_for_deletion(lease.project.pk)
        for shard in lease.project.shards.filter(pk__in=lease.payload).defer("block_table"):
            if _is_listed(shard):
                lease.count(shards_shared=1)
            else:
                sweeping.delete_self_contained_shard(shard)
                lease.count(shards_evicted=1, bytes_freed=shard.size)


def _is_listed(shard: Shard) -> bool:
    entries = PackedShard.objects.filter(shard__project=shard.project_id, shard__name=shard.name)
    return entries.filter(pack__evicted=False).exists()


EVICT = JobKind(
    "evict",
    phases=(plan_checks, withdraw_packs, sweep_evicted),
    spawned=(check_originals, delete_shards, *sweeping.STEPS),
    needs_administrator=True,
    result_template="streaming/results/evict.html",
)
FREE = JobKind(
    "free_storage",
    phases=(withdraw_spare_packs, sweep_spare_files),
    spawned=(delete_shards, *sweeping.STEPS),
    needs_administrator=True,
    result_template="streaming/results/free.html",
)
