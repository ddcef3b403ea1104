"""The job that packs a version in format 2: store the media that the project lacks, plan each part, and publish.

Those media are originals, or smaller copies if the plan has a size.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from django.db import transaction
from django.utils import timezone

from curation.assets.store import lock_store
from curation.jobs.lease import Lease, job_step
from curation.jobs.registry import JobKind
from curation.limits.quotas import check_space, holding_reservations
from curation.sets.lookup import get_job_version
from curation.sets.models import Snapshot
from curation.sets.originals import FILE_COLUMNS, ReadFailure
from curation.sets.snapshots import Rows, read_rows
from scenebox import jsontext
from scenebox.errors import IntegrityError, InvalidInput, NotFound
from scenebox.shards.resize import Resize
from streaming import copies, media
from streaming.media import Location, Member
from streaming.models import PackedMedia, PackFile, Plan
from streaming.originals import read_media
from streaming.planning import Slice, choose_locations, cut_slices, is_scattered, save_part_plan, write_part_plan
from streaming.resizing import needs_copy, resize_image

# One chunk resizes a few seconds' worth of images. A power of two lines its shard up with the loader's blocks.
_MAX_IMAGES_PER_CHUNK = 512
_MAX_ORIGINAL_BYTES_PER_CHUNK = 512 * 2**20


class _Wanted(NamedTuple):
    """Says which media one row of a plan streams."""

    row: int
    digest: bytes
    resize: str
    """This is the setting of the smaller copy, and is empty for the original."""
    cost: int
    """This is the original's size in bytes, or that of the copy's pixels if that is more."""
    image_size: tuple[int, int] | None
    """In a plan with smaller copies, this is the original image's height and width."""


def get_job_plan(lease: Lease) -> Plan:
    if plan := Plan.objects.select_related("snapshot").filter(pk=lease.params["plan"]).first():
        return plan
    raise NotFound("The version has been deleted.")


@job_step("plan_parts")
def plan_parts(lease: Lease) -> None:
    """Spawn a chunk for each part, except those that an earlier version has in common with this one."""
    plan = get_job_plan(lease)
    slices = cut_slices(plan)
    reusable = {} if lease.params["force"] else _find_reusable(lease, slices)
    missing = [part for part in slices if part["recipe"] not in reusable]
    lease.spawn(pack_part, (part | {"verify": lease.params["force"]} for part in missing))
    with lease.finishing({"turn": lease.chunk.turn, "slices": slices, "reused": reusable}):
        lease.count(media_packed=0, parts_planned=0, parts_reused=len(slices) - len(missing))
        if plan.resize:
            lease.count(images_resized=0)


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
    wanted = _list_wanted(plan, rows)
    by_setting = {resize: [each for each in wanted if each.resize == resize] for resize in {"", plan.resize}}
    candidates, new_count = {}, 0
    for resize, group in by_setting.items():
        digests = [each.digest for each in group]
        if part["verify"]:
            _forget_damaged_media(lease, digests, resize)
        candidates[resize] = media.find_locations(lease.project.pk, digests, resize)
        new = _select_new(group, candidates[resize])
        if not resize:  # The size of smaller copies is not known beforehand.
            check_space(lease.project.pk, sum(each.cost for each in new))
        chunks = _cut_into_chunks([each.cost for each in new], resize)
        lease.spawn(write_media_shard, [[each.row for each in new[chunk]] for chunk in chunks])
        new_count += len(new)
    if new_count:
        lease.progress(total=new_count)
        return
    by_row: dict[int, Location] = {}
    for resize, group in by_setting.items():
        if group:
            chosen = choose_locations([each.digest for each in group], candidates[resize])
            if is_scattered(chosen):
                chosen = copies.copy_compactly(lease.project, chosen, lease.check)
            by_row.update(zip((each.row for each in group), chosen, strict=True))
    locations = [by_row[each.row] for each in wanted]
    with holding_reservations():
        files = write_part_plan(plan.snapshot, rows, part["recipe"], locations)
        if plan.resize:
            files[-1].details["image_size"] = _find_common_size(map(_get_streamed_size, wanted, locations))
        with lease.finishing({"turn": lease.chunk.turn, "recipe": part["recipe"], "name": files[-1].name}):
            save_part_plan(files)
            lease.count(parts_planned=1)


def _list_wanted(plan: Plan, rows: Rows) -> list[_Wanted]:
    resize = plan.resize_setting
    columns = ["sha256", "bytes", "metadata"] if resize else ["sha256", "bytes"]
    wanted = []
    for number, row in zip(rows, read_rows(plan.snapshot, rows, columns), strict=True):
        setting, cost, image_size = "", row["bytes"], None
        if resize and (asset := jsontext.loads(row["metadata"])["asset"])["type"] == "image":
            image_size = (asset["height"], asset["width"])
            if needs_copy(asset, resize):
                setting, cost = plan.resize, max(cost, math.prod(resize.fit(asset["width"], asset["height"])))
        wanted.append(_Wanted(int(number), bytes.fromhex(row["sha256"]), setting, cost, image_size))
    return wanted


def _select_new(wanted: Sequence[_Wanted], locations: Sequence[Location]) -> list[_Wanted]:
    """Return the first row for each digest that has none of these locations."""
    known = {location.digest for location in locations}
    new: dict[bytes, _Wanted] = {}
    for each in wanted:
        if each.digest not in known:
            new.setdefault(each.digest, each)
    return list(new.values())


def _cut_into_chunks(costs: Sequence[int], resize: str) -> Iterator[slice]:
    if resize:
        return media.cut_by_size(costs, _MAX_ORIGINAL_BYTES_PER_CHUNK, _MAX_IMAGES_PER_CHUNK)
    return media.cut_into_shards(costs)


def _get_streamed_size(wanted: _Wanted, location: Location) -> tuple[int, int] | None:
    return (location.resized.height, location.resized.width) if location.resized else wanted.image_size


def _find_common_size(sizes: Iterable[Sequence[int] | None]) -> list[int] | None:
    distinct = {tuple(size or ()) for size in sizes}
    return list(distinct.pop()) or None if len(distinct) == 1 else None


def _forget_damaged_media(lease: Lease, digests: Sequence[bytes], resize: str) -> None:
    """Read all that is packed of these media, and delete the rows of what is not as it should be."""
    locations = media.list_locations(lease.project.pk, digests, resize)
    if damaged := list(media.find_damaged(locations)):
        with transaction.atomic():
            lock_store(lease.project.pk)
            for shard in {location.shard for location in damaged}:
                media.withdraw_plans(shard)
                in_shard = [location.digest for location in damaged if location.shard == shard]
                PackedMedia.objects.filter(shard=shard, digest__in=in_shard).delete()


@job_step("write_media_shard")
@holding_reservations()
def write_media_shard(lease: Lease) -> None:
    """Write the originals of some rows, or their smaller copies, into one shard. Report each that cannot be had."""
    plan = get_job_plan(lease)
    wanted = _list_wanted(plan, lease.payload)
    resize = wanted[0].resize
    # The job of an overlapping set may have packed some of them while this chunk waited.
    new = _select_new(wanted, media.find_locations(lease.project.pk, [each.digest for each in wanted], resize))
    members = _read_members(lease, plan.snapshot, [each.row for each in new], plan.resize_setting if resize else None)
    kind = PackFile.Kind.RESIZED if resize else PackFile.Kind.MEDIA
    shard = media.write_shard(lease.project.pk, kind, members, resize)
    with lease.finishing():
        lease.count(**{"images_resized" if resize else "media_packed": len(shard.save()) if shard else 0})
        lease.progress(done=len(lease.payload))


def _read_members(lease: Lease, snapshot: Snapshot, rows: Rows, resize: Resize | None) -> Iterator[Member]:
    for row, content in read_media(snapshot, rows, [*FILE_COLUMNS, "metadata"] if resize else FILE_COLUMNS):
        lease.check()
        digest = bytes.fromhex(row["sha256"])
        if isinstance(content, ReadFailure):
            lease.problem(row["uri"], f"Asset {row['asset_id']}: {content.reason}")
        elif resize is None:
            yield Member(digest, content)
        else:
            try:
                yield Member(digest, *resize_image(content, jsontext.loads(row["metadata"])["asset"], resize))
            except InvalidInput as error:
                lease.problem(row["uri"], f"Asset {row['asset_id']}: {error}")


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
    if plan.resize:
        # Another Pillow may give copies of other lengths, and the order must not follow those.
        plan.first_layout = plan.first_layout or [[entry["bytes"], entry["block_samples"]] for entry in plan.parts]
        for entry, layout in zip(plan.parts, plan.first_layout, strict=True):
            entry["bytes"], entry["block_samples"] = layout
        plan.image_size = _find_common_size(part["image_size"] for part in parts)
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
