"""Removes assets for good: first their rows, and then their files in the store.

The transaction that deletes an asset's rows also leaves a `PurgedAsset`. Later phases go by those rows, so a job
finishes whatever an earlier one left undone.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from django.conf import settings
from django.db.models import QuerySet

from curation import storage
from curation.accounts.models import Project
from curation.assets.models import Asset
from curation.assets.previews import find_preview_keys, preview_key
from curation.assets.revisions import record_revision
from curation.assets.store import lock_store_for_deletion, open_store
from curation.core import bitmaps
from curation.core.batching import in_batches
from curation.core.sql import execute, fetch_all, fetch_ids, id_array
from curation.enrichment.matrix import remove_stale_files
from curation.enrichment.spaces import delete_all_vectors
from curation.evaluation.services import update_purged_counts
from curation.indexing.deleted_files import remember_purged
from curation.indexing.extraction.sequences import get_frames_folder
from curation.indexing.stored_files import forget_files, get_uploads_prefix
from curation.jobs.lease import Lease, job_step
from curation.labeling.models import Item, Round
from curation.labeling.progress import lock_round, update_round_state
from curation.sets.members import count_in_snapshots
from curation.sets.models import Snapshot, Version
from curation.sets.snapshots import read_row_groups
from curation.trash.models import PurgedAsset
from scenebox.errors import IntegrityError
from streaming import sweeping
from streaming.models import PackFile

_FRAMES_PER_CHUNK = 500
_PURGED_DIGESTS = """
    SELECT digest FROM trash_purgedasset WHERE project_id = %s AND digest <> ''
    EXCEPT SELECT metadata #>> '{asset,sha256}' FROM assets_asset WHERE project_id = %s
"""
_IS_IN_A_SNAPSHOT = f"""EXISTS (
    SELECT FROM sets_memberblock WHERE {bitmaps.holds_sql("purged.asset_id")}
        AND snapshot_id = ANY(ARRAY(SELECT id FROM sets_snapshot WHERE project_id = %s))
)"""


def lock_for_purge(project: Project, ids: Sequence[int]) -> list[Round]:
    """Lock the assets' rounds, the assets and the spaces, in the order that all writers keep. Return the rounds."""
    round_ids = sorted(set(Item.objects.filter(asset__in=ids).values_list("round_id", flat=True)))
    rounds = list(map(lock_round, round_ids))
    execute("SELECT FROM assets_asset WHERE id = ANY(%s::bigint[]) ORDER BY id FOR UPDATE", [id_array(ids)])
    execute("SELECT FROM enrichment_space WHERE project_id = %s ORDER BY id FOR NO KEY UPDATE", [project.pk])
    return rounds


def purge_rows(project: Project, ids: Sequence[int]) -> int:
    """Delete all rows of those assets that are in the trash, and return how many assets that was.

    Call this in a transaction. The rows that say which snapshots hold an asset stay, since versions never change.
    """
    rounds = lock_for_purge(project, ids)
    rows = fetch_all(
        """
        SELECT id, uri, version_id, coalesce(metadata #>> '{asset,sha256}', '') FROM assets_asset
        WHERE project_id = %s AND id = ANY(%s::bigint[]) AND deleted_at IS NOT NULL ORDER BY id
        """,
        [project.pk, id_array(ids)],
    )
    if not rows:
        return 0
    purged_ids = [asset_id for asset_id, *_ in rows]
    PurgedAsset.objects.bulk_create(
        PurgedAsset(
            asset_id=asset_id, project=project, digest=digest, frame_key=_get_store_key(project, uri, version_id)
        )
        for asset_id, uri, version_id, digest in rows
    )
    remember_purged(purged_ids)
    delete_all_vectors(project, purged_ids)
    execute(
        """
        DELETE FROM sets_setmember WHERE asset_id = ANY(%s::bigint[])
            AND asset_set_id = ANY(ARRAY(SELECT id FROM sets_assetset WHERE project_id = %s))
        """,
        [id_array(purged_ids), project.pk],
    )
    Asset.including_trash.filter(pk__in=purged_ids).only("pk").delete()
    for round_ in rounds:
        update_round_state(round_)
    record_revision(project, purged_ids)
    return len(purged_ids)


def _get_store_key(project: Project, uri: str, version_id: str) -> str:
    """Return the store's key of an extracted frame or an uploaded file. No other file is ours to delete."""
    folders = get_frames_folder(project), storage.join(settings.SCENEBOX_STORE, get_uploads_prefix(project.pk))
    if any(storage.contains(folder, uri) for folder in folders):
        return storage.relative_to(settings.SCENEBOX_STORE, storage.get_file_uri(uri, version_id))
    return ""


@job_step("plan_media_erasure")
def plan_media_erasure(lease: Lease) -> None:
    """Spawn the chunks that take the purged assets which no version holds out of the media shards."""
    if lease.project.purged_assets.exists():
        sweeping.spawn_sweeps(lease, inspected=lease.project.pack_files.filter(kind__in=PackFile.SHARD_KINDS))


@job_step("plan_preview_removal")
def plan_preview_removal(lease: Lease) -> None:
    """Spawn a chunk for each folder of previews. Those of a digest that another asset has are kept."""
    for space in lease.project.spaces.all():
        remove_stale_files(space)
    if not lease.project.purged_assets.exists():
        return
    rows = fetch_all(_PURGED_DIGESTS, [lease.project.pk, lease.project.pk])
    by_folder = defaultdict(list)
    for (digest,) in rows:
        by_folder[preview_key(lease.project.pk, digest).rpartition("/")[0]].append(digest)
    lease.spawn(remove_previews, ({"folder": folder, "digests": digests} for folder, digests in by_folder.items()))


@job_step("remove_previews")
def remove_previews(lease: Lease) -> None:
    store, keys = open_store(), find_preview_keys(lease.payload["folder"], set(lease.payload["digests"]))
    with lease.finishing():
        lock_store_for_deletion(lease.project.pk)
        for key in keys:
            store.delete(key)


@job_step("plan_forgetting")
def plan_forgetting(lease: Lease) -> None:
    spawn_forgetting(lease, fetch_unheld_ids(lease.project))


def fetch_unheld_ids(project: Project) -> list[int]:
    """Return the purged assets that no version holds."""
    statement = f"SELECT asset_id FROM trash_purgedasset AS purged WHERE project_id = %s AND NOT {_IS_IN_A_SNAPSHOT}"
    return fetch_ids(statement, [project.pk, project.pk]).tolist()


def spawn_forgetting(lease: Lease, ids: list[int]) -> None:
    lease.spawn(forget_assets, in_batches(ids, _FRAMES_PER_CHUNK))


@job_step("forget_assets")
def forget_assets(lease: Lease) -> None:
    """Delete the last traces of assets that no version holds. A file in the store stays until then, for packing."""
    with lease.finishing():
        lock_store_for_deletion(lease.project.pk)
        purged = lease.project.purged_assets.filter(pk__in=lease.payload)
        keys = set(purged.exclude(frame_key="").values_list("frame_key", flat=True))
        _delete_unused_files(lease, keys)
        purged.delete()


@job_step("remove_uploaded_files")
def remove_uploaded_files(lease: Lease) -> None:
    """Delete files of a source that is being deleted. Those that an asset still has go with that asset."""
    with lease.finishing():
        lock_store_for_deletion(lease.project.pk)
        _delete_unused_files(lease, set(lease.payload))


def _delete_unused_files(lease: Lease, keys: set[str]) -> None:
    store, unused = open_store(), keys - _find_files_in_use(lease, keys)
    for key in unused:
        store.delete(key)
    forget_files(lease.project, unused)


def _find_files_in_use(lease: Lease, keys: set[str]) -> set[str]:
    """Return the keys that another asset needs too: a frame that was extracted again, or a container's member."""
    if not keys:
        return set()
    by_uri = {storage.join(settings.SCENEBOX_STORE, key): key for key in keys}
    used = fetch_all(
        """
        SELECT file FROM unnest(%s::text[]) AS file, LATERAL (
            SELECT FROM assets_asset WHERE project_id = %s AND uri >= file COLLATE "C"
                AND uri < (file || '0') COLLATE "C" AND (uri = file OR starts_with(uri, file || '/')) LIMIT 1
        ) AS asset
        """,
        [list(by_uri), lease.project.pk],
    )
    held = fetch_all(
        f"""
        SELECT frame_key FROM trash_purgedasset AS purged
        WHERE project_id = %s AND frame_key = ANY(%s::text[]) AND {_IS_IN_A_SNAPSHOT}
        """,
        [lease.project.pk, list(keys), lease.project.pk],
    )
    return {by_uri[uri] for (uri,) in used} | {key for (key,) in held}


@job_step("report_remaining_copies")
def report_remaining_copies(lease: Lease) -> None:
    """Name the versions, shards and evaluations that still hold a purged asset."""
    versions = []
    shards = [shard.key for shard in _find_media_shards(lease.project)] if lease.project.purged_assets.exists() else []
    for snapshot, group in itertools.groupby(find_holders(lease.project), lambda holder: holder.version.snapshot):
        lease.check()
        holders = list(group)
        keys = _find_shard_keys(snapshot)
        shards += keys
        for holder in holders:
            versions.append(str(holder.version))
            reason = f"It still holds {holder.asset_count:,} of the purged assets. delete_version removes it."
            lease.problem(str(holder.version), reason)
    evaluations = update_purged_counts(lease.project)
    for evaluation in evaluations:
        reason = f"It still holds {evaluation.purged_count:,} of the purged assets. delete_evaluation removes it."
        lease.problem(evaluation.name, reason)
    lease.conclude(versions=sorted(versions), shards=sorted(set(shards)), evaluations=sorted(map(str, evaluations)))


@dataclass(frozen=True)
class Holder:
    """A version that holds assets which have been deleted for good."""

    version: Version
    asset_count: int


def find_holders(project: Project) -> list[Holder]:
    """Return the versions that hold purged assets. Those that share a snapshot follow one another."""
    counts = count_in_snapshots(project, _fetch_purged_ids(project.pk))
    versions = project.versions.filter(snapshot__in=counts).select_related("asset_set", "snapshot")
    return [Holder(version, counts[version.snapshot_id]) for version in versions.order_by("snapshot", "pk")]


def _fetch_purged_ids(project_id: int) -> np.ndarray:
    return fetch_ids("SELECT asset_id FROM trash_purgedasset WHERE project_id = %s", [project_id])


def _find_media_shards(project: Project) -> QuerySet[PackFile]:
    """Return the media shards that hold the bytes of a purged asset, unless another asset has those bytes too."""
    rows = fetch_all(
        f"SELECT DISTINCT shard_id FROM streaming_packedmedia, ({_PURGED_DIGESTS}) AS purged (hex) "
        "WHERE digest = decode(hex, 'hex')",
        [project.pk, project.pk],
    )
    return project.pack_files.filter(pk__in=[shard_id for (shard_id,) in rows])


def _find_shard_keys(snapshot: Snapshot) -> list[str]:
    """Return the store's keys of the snapshot's self-contained shards that hold a purged asset."""
    packs = list(snapshot.packs.filter(evicted=False))
    if not packs:
        return []
    purged_ids = _fetch_purged_ids(snapshot.project_id)
    try:
        ids = np.concatenate([group["asset_id"].to_numpy() for group in read_row_groups(snapshot, ["asset_id"])])
        is_purged = np.isin(ids, purged_ids)
    except IntegrityError:
        is_purged = np.ones(snapshot.asset_count, bool)  # Without the snapshot, any of its shards may hold one.
    keys = []
    for pack in packs:
        start = 0
        for entry in pack.entries.select_related("shard").defer("shard__block_table").order_by("position"):
            if is_purged[start : start + entry.shard.samples].any():
                keys.append(entry.shard.key)
            start += entry.shard.samples
    return keys


FILE_PHASES = (plan_preview_removal, plan_forgetting)
"""Every job that purges assets or deletes a version ends with these phases."""
FILE_STEPS = (*sweeping.STEPS, remove_previews, forget_assets)
