"""The job that packs a version in format 2: store the media that the project lacks, plan each part, and publish."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from django.db import transaction
from django.utils import timezone

from curation.assets.store import lock_store
from curation.jobs.lease import Lease, job_step
from curation.jobs.registry import JobKind
from curation.sets.lookup import get_job_version
from curation.sets.originals import ReadFailure
from curation.sets.snapshots import Rows, read_row_groups
from scenebox.errors import IntegrityError, NotFound
from streaming import copies, media
from streaming.models import PackedMedia, PackFile, Plan
from streaming.originals import FILE_COLUMNS, read_media
from streaming.planning import Slice, choose_locations, cut_slices, is_scattered, save_part_plan, write_part_plan


def get_job_plan(lease: Lease) -> Plan:
    if plan := Plan.objects.select_related("snapshot").filter(pk=lease.params["plan"]).first():
        return plan
    raise NotFound("The version has been deleted.")


@job_step("plan_parts")
def plan_parts(lease: Lease) -> None:
    """Spawn a chunk for each part, except those that an earlier version has in common with this one."""
    slices = cut_slices(get_job_plan(lease))
    reusable = {} if lease.params["force"] else _find_reusable(lease, slices)
    missing = [part for part in slices if part["recipe"] not in reusable]
    lease.spawn(pack_part, (part | {"verify": lease.params["force"]} for part in missing))
    with lease.finishing({"turn": lease.chunk.turn, "slices": slices, "reused": reusable}):
        lease.count(media_packed=0, parts_planned=0, parts_reused=len(slices) - len(missing))


def _find_reusable(lease: Lease, slices: Sequence[Slice]) -> dict[str, str]:
    """Return, by their recipes, the names of the part plans that are in the store with all the files they name."""
    recipes = [part["recipe"] for part in slices]
    plans = list(lease.project.pack_files.filter(kind=PackFile.Kind.PLAN, recipe__in=recipes).order_by("pk"))
    stored = media.find_stored(_get_files(lease, plans))
    return {plan.recipe: plan.name for plan in plans if stored.issuperset(_get_names([plan]))}


def _get_names(part_plans: Iterable[PackFile]) -> set[str]:
    return {name for plan in part_plans for name in (plan.name, *plan.details["files"])}


def _get_files(lease: Lease, part_plans: Iterable[PackFile]) -> list[PackFile]:
    return list(lease.project.pack_files.filter(name__in=_get_names(part_plans)).defer("details"))


@job_step("pack_part")
def pack_part(lease: Lease) -> None:
    """Plan one part if all its media are packed. Otherwise spawn the chunks that pack the others."""
    plan, part = get_job_plan(lease), lease.payload
    rows = plan.rows[part["start"] : part["stop"]]
    digests, sizes = _read_digests(plan, rows)
    if part["verify"]:
        _forget_damaged_media(lease, digests)
    candidates = media.find_locations(lease.project.pk, digests)
    known = {location.digest for location in candidates}
    new = []
    for index, digest in enumerate(digests):
        if digest not in known:
            known.add(digest)
            new.append(index)
    if new:
        shards = media.cut_into_shards(sizes[index] for index in new)
        lease.spawn(write_media_shard, ([int(rows[index]) for index in new[shard]] for shard in shards))
        lease.progress(total=len(new))
        return
    locations = choose_locations(digests, candidates)
    if is_scattered(locations):
        locations = copies.copy_compactly(lease.project, locations, lease.check)
    files = write_part_plan(plan.snapshot, rows, part["recipe"], locations)
    with lease.finishing({"turn": lease.chunk.turn, "recipe": part["recipe"], "name": files[-1].name}):
        save_part_plan(files)
        lease.count(parts_planned=1)


def _read_digests(plan: Plan, rows: Rows) -> tuple[list[bytes], list[int]]:
    digests: list[bytes] = []
    sizes: list[int] = []
    for group in read_row_groups(plan.snapshot, ["sha256", "bytes"], rows):
        digests += map(bytes.fromhex, group["sha256"].to_pylist())
        sizes += group["bytes"].to_pylist()
    return digests, sizes


def _forget_damaged_media(lease: Lease, digests: Sequence[bytes]) -> None:
    """Read all that is packed of these media, and delete the rows of what is not as it should be."""
    locations = media.list_locations(lease.project.pk, digests)
    if damaged := list(media.find_damaged(locations)):
        with transaction.atomic():
            lock_store(lease.project.pk)
            for shard in {location.shard for location in damaged}:
                media.withdraw_plans(shard)
                in_shard = [location.digest for location in damaged if location.shard == shard]
                PackedMedia.objects.filter(shard=shard, digest__in=in_shard).delete()


@job_step("write_media_shard")
def write_media_shard(lease: Lease) -> None:
    """Write the originals of some rows into one media shard, and report each that has changed."""
    plan = get_job_plan(lease)
    digests, _ = _read_digests(plan, lease.payload)
    # The job of an overlapping set may have packed some of them while this chunk waited.
    known = {location.digest for location in media.find_locations(lease.project.pk, digests)}
    rows = [number for number, digest in zip(lease.payload, digests, strict=True) if digest not in known]

    def read_members() -> Iterator[tuple[bytes, bytes]]:
        for row, content in read_media(plan.snapshot, rows, FILE_COLUMNS):
            lease.check()
            if isinstance(content, ReadFailure):
                lease.problem(row["uri"], f"Asset {row['asset_id']}: {content.reason}")
            else:
                yield bytes.fromhex(row["sha256"]), content

    shard = media.write_shard(lease.project.pk, PackFile.Kind.MEDIA, read_members())
    with lease.finishing():
        lease.count(media_packed=len(shard.save()) if shard else 0)
        lease.progress(done=len(lease.payload))


def _collect_parts(lease: Lease) -> list[tuple[Slice, str | None]]:
    """Return each slice with the name of its plan's file, if it has one by now."""
    lease.fail_on_problems(IntegrityError, f"{get_job_version(lease)} cannot be packed, because of these originals")
    *_, outline = lease.outputs(plan_parts)
    # What was planned before the job last started over may name files that are gone.
    planned = {part["recipe"]: part["name"] for part in lease.outputs(pack_part) if part["turn"] > outline["turn"]}
    names = outline["reused"] | planned
    return [(part, names.get(part["recipe"])) for part in outline["slices"]]


@job_step("plan_remaining_parts")
def plan_remaining_parts(lease: Lease) -> None:
    """Spawn a chunk for each part that had to wait for its media."""
    lease.spawn(pack_part, [part | {"verify": False} for part, name in _collect_parts(lease) if name is None])


@job_step("publish_plan")
def publish_plan(lease: Lease) -> None:
    """Make the plan visible, once all its files have been seen in the store."""
    names = [name for _, name in _collect_parts(lease)]
    with lease.finishing():
        lock_store(lease.project.pk)
        # A part's plan loses its recipe when a shard that it names turns out to be damaged.
        by_name = {file.name: file for file in lease.project.pack_files.filter(name__in=names).exclude(recipe="")}
        files = _get_files(lease, by_name.values())
        if by_name.keys() == set(names) and media.find_stored(files) == _get_names(by_name.values()):
            _publish(get_job_plan(lease), [by_name[str(name)].details for name in names], files, lease.params["force"])
            copies.start_trimming(lease.project)
        else:
            lease.start_over()  # A file that this plan was going to share has been removed meanwhile.


def _publish(plan: Plan, parts: list[dict[str, Any]], files: list[PackFile], drops_columns: bool) -> None:
    own_files = [file for file in files if file.kind not in PackFile.SHARD_KINDS]
    plan.parts = [part["entry"] for part in parts]
    plan.size = sum(part["media_bytes"] for part in parts) + sum(file.size for file in own_files)
    plan.shard_count = len(files) - len(own_files)
    plan.evicted, plan.used_at = False, timezone.now()
    if drops_columns:
        plan.files.filter(kind=PackFile.Kind.COLUMN).update(recipe="")
        plan.columns = {}
    plan.save()
    columns = [] if drops_columns else plan.files.filter(kind=PackFile.Kind.COLUMN)
    plan.files.set([*files, *columns])


PACK_MEDIA = JobKind(
    "pack_media", phases=(plan_parts, plan_remaining_parts, publish_plan), spawned=(pack_part, write_media_shard)
)
