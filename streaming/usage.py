"""Measures what takes the space in a project's store."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from django.db.models import Exists, OuterRef, Prefetch, Q, QuerySet, Sum

from curation import storage
from curation.accounts.models import Project
from curation.assets.store import open_store
from curation.core.sql import fetch_all, id_array
from curation.limits.quotas import Usage
from curation.sets.models import Snapshot, Version
from streaming import sweeping
from streaming.eviction import get_idle_resized_plans, get_spare_packs
from streaming.models import Pack, PackedShard, PackFile, Plan

_MAX_THUMBNAILS_LISTED = 20_000
_THUMBNAIL_FOLDERS = 256


class Kind(NamedTuple):
    title: str
    description: str


KINDS = {
    "media": Kind("Media", "Each packed original, once for the whole project."),
    "resized": Kind("Smaller copies", "Images at each size that was streamed with short_side or long_side."),
    "copies": Kind("Compact copies", "Small files that a subset would otherwise fetch one by one."),
    "documents": Kind("Documents", "The metadata and labels that versions stream, and where their media lie."),
    "shards": Kind("Self-contained shards", "WebDataset tars, for shard_urls() and for older clients."),
    "snapshots": Kind("Snapshots", "The frozen content of versions. They go only with their versions."),
    "evaluations": Kind("Evaluations", "Their frozen labels and predictions. They go only with their evaluations."),
    "frames": Kind("Frames", "Extracted from videos and robot logs. They are the originals of their assets."),
    "uploads": Kind("Uploaded files", "Added from people's machines. They go with their assets, or with their source."),
    "thumbnails": Kind("Thumbnails", "Made when an asset is first shown. Above 20,000 files, this is an estimate."),
    "temporary": Kind("Temporary files", "Exports, and files on their way in. They go after a day."),
}
_REMEDIES = {
    **dict.fromkeys(["media", "resized", "copies", "documents", "shards"], "free or evict packed versions"),
    **dict.fromkeys(["frames", "uploads"], "delete uploaded files or frames and empty the trash"),
    "snapshots": "delete versions",
    "evaluations": "delete evaluations",
    "temporary": "delete finished exports",
}
_KINDS_OF_PACK_FILES = {PackFile.Kind.MEDIA: "media", PackFile.Kind.RESIZED: "resized", PackFile.Kind.COPY: "copies"}


@dataclass(frozen=True)
class PackedSnapshot:
    """Says what the packs of one snapshot take."""

    versions: list[Version]
    asset_count: int
    filters: list[str]
    resizes: list[str]
    """These are the settings at which it has smaller copies."""
    size: int
    """This counts every file that the packs read."""
    own_size: int
    """This counts the files that no other snapshot's pack reads, which an eviction would free."""


def measure_storage(project: Project) -> dict[str, int]:
    """Return the bytes that the project has in the store, for each of `KINDS`."""
    sizes = Counter({name: _sum_folder(project, name) for name in ("shards", "snapshots", "evaluations", "temporary")})
    for kind, size in project.pack_files.values_list("kind").annotate(Sum("size")):
        sizes[_KINDS_OF_PACK_FILES.get(kind, "documents")] += size
    sizes.update(frames=_measure_frames(project), thumbnails=_measure_thumbnails(project))
    sizes["uploads"] = project.stored_files.aggregate(total=Sum("size", default=0))["total"]
    return {name: sizes[name] for name in KINDS}


def list_usage(project: Project) -> list[Usage]:
    """Return the project's bytes in the store, by the way in which they can be freed."""
    sizes: Counter[str] = Counter()
    for kind, size in measure_storage(project).items():
        sizes[_REMEDIES.get(kind, "")] += size
    return [Usage(size, remedy) for remedy, size in sizes.items()]


def _list_sizes(project: Project, folder: str) -> Iterable[int]:
    entries = open_store().list_if_exists(f"projects/{project.pk}/{folder}/")
    return (entry.size for entry in entries if isinstance(entry, storage.Entry))


def _sum_folder(project: Project, folder: str) -> int:
    return sum(_list_sizes(project, folder))


def _measure_frames(project: Project) -> int:
    """Add up the frames' sizes from their assets, since there may be too many to list."""
    folder = open_store().uri(f"projects/{project.pk}/frames")
    statement = """
        SELECT coalesce(sum((metadata #> '{asset,bytes}')::bigint), 0)::bigint FROM assets_asset
        WHERE project_id = %s AND uri > %s AND uri < %s
    """
    return fetch_all(statement, [project.pk, f"{folder}/", f"{folder}0"])[0][0]


def _measure_thumbnails(project: Project) -> int:
    """List the thumbnails. If they are many, list some of their folders, which a hash fills evenly."""
    sizes = list(itertools.islice(_list_sizes(project, "thumbnails"), _MAX_THUMBNAILS_LISTED + 1))
    if len(sizes) <= _MAX_THUMBNAILS_LISTED:
        return sum(sizes)
    sizes, folders = [], 0
    while len(sizes) < _MAX_THUMBNAILS_LISTED // 4 and folders < _THUMBNAIL_FOLDERS:
        sizes += _list_sizes(project, f"thumbnails/{folders:02x}")
        folders += 1
    return sum(sizes) * _THUMBNAIL_FOLDERS // folders


def measure_spare(project: Project) -> int:
    """Return how many bytes `start_freeing` removes at most."""
    links = Plan.files.through.objects.filter(plan__snapshot__project=project)
    idle = Q(plan__in=get_idle_resized_plans(project))
    files = project.pack_files.filter(
        Q(pk__in=sweeping.get_unused_files(project).values("pk"))
        | Q(pk__in=sweeping.get_idle_copies(project).values("pk"))
        | Q(pk__in=links.filter(idle).values("packfile").difference(links.exclude(idle).values("packfile")))
    )
    entries = PackedShard.objects.filter(shard__project=project, pack__evicted=False)
    kept = entries.exclude(pack__in=get_spare_packs(project)).values("shard")
    return sum(
        rows.aggregate(size=Sum("size", default=0))["size"] for rows in (files, project.shards.exclude(pk__in=kept))
    )


def get_packed_snapshots(project: Project) -> QuerySet[Snapshot]:
    """Return the snapshots that have files of a pack in the store, the newest first."""
    has_plan = Exists(Plan.files.through.objects.filter(plan__snapshot=OuterRef("pk")))
    has_shards = Exists(Pack.objects.filter(snapshot=OuterRef("pk"), evicted=False))
    versions = Prefetch("versions", Version.objects.select_related("asset_set").order_by("pk"))
    built = Plan.objects.filter(evicted=False).order_by("pk").only("snapshot", "selection", "query", "resize")
    plans = Prefetch("plans", built)
    return project.snapshots.filter(has_plan | has_shards).prefetch_related(versions, plans).order_by("-pk")


def describe_snapshots(snapshots: Sequence[Snapshot]) -> list[PackedSnapshot]:
    """Describe snapshots from `get_packed_snapshots`."""
    rows = fetch_all(
        """
        WITH uses AS (
            SELECT DISTINCT snapshot_id, 'file' AS kind, file.id, file.size
            FROM streaming_packfile AS file JOIN streaming_plan_files ON packfile_id = file.id
                JOIN streaming_plan AS plan ON plan.id = plan_id
            WHERE project_id = %s
            UNION SELECT snapshot_id, 'shard', shard.id, shard.size
            FROM streaming_shard AS shard JOIN streaming_packedshard ON shard_id = shard.id
                JOIN streaming_pack AS pack ON pack.id = pack_id
            WHERE project_id = %s AND NOT evicted
        )
        SELECT snapshot_id, sum(size)::bigint, coalesce(sum(size) FILTER (WHERE users = 1), 0)::bigint
        FROM (SELECT *, count(*) OVER (PARTITION BY kind, id) AS users FROM uses) AS counted GROUP BY 1
        """,
        [snapshots[0].project_id if snapshots else 0] * 2,
    )
    sizes = {snapshot_id: (size, own_size) for snapshot_id, size, own_size in rows}
    return [
        PackedSnapshot(
            list(snapshot.versions.all()),
            snapshot.asset_count,
            list(dict.fromkeys(plan.query for plan in snapshot.plans.all() if plan.selection)),
            list(dict.fromkeys(plan.resize for plan in snapshot.plans.all() if plan.resize)),
            *sizes.get(snapshot.pk, (0, 0)),
        )
        for snapshot in snapshots
    ]


def describe_plans(plans: QuerySet[Plan]) -> list[tuple[Plan, int]]:
    """Return those of the plans that are built, each with the bytes of the files that no other plan reads."""
    built = list(plans.filter(evicted=False).defer("parts", "row_flags", "columns").order_by("resize", "selection"))
    statement = """
        SELECT plan_id, sum(size)::bigint
        FROM streaming_plan_files AS own JOIN streaming_packfile AS file ON file.id = packfile_id
        WHERE plan_id = ANY(%s::bigint[]) AND NOT EXISTS (
            SELECT FROM streaming_plan_files WHERE packfile_id = own.packfile_id AND plan_id <> own.plan_id
        ) GROUP BY 1
    """
    own = dict(fetch_all(statement, [id_array(plan.pk for plan in built)]))
    return [(plan, own.get(plan.pk, 0)) for plan in built]
