"""Finds an original as it was in a version, wherever a copy of it is left."""

import hashlib
import io
import tarfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import IO

import numpy as np

from curation.accounts.models import Project
from curation.assets.store import open_store
from curation.core.batching import in_batches
from curation.sets.lookup import find_version
from curation.sets.members import count_in_snapshots
from curation.sets.models import Snapshot
from curation.sets.originals import FILE_COLUMNS, ReadFailure, SnapshotRow, open_original, read_originals
from curation.sets.snapshots import Rows, read_row_groups, read_rows
from curation.versions.verification import PackedState
from scenebox.errors import IntegrityError, NotFound
from streaming import media
from streaming.models import Pack, PackFile

_ROWS_PER_LOOKUP = 2_000


def read_media(
    snapshot: Snapshot, row_numbers: Rows, columns: Sequence[str] | None = None
) -> Iterator[tuple[SnapshotRow, bytes | ReadFailure]]:
    """Yield the snapshot's ascending rows, each with its media.

    That comes from a media shard if one has it, else from the original, and else from a self-contained shard.
    """
    project_id, shards = snapshot.project_id, _SelfContainedShards(snapshot.project)
    for rows in in_batches(read_rows(snapshot, row_numbers, columns), _ROWS_PER_LOOKUP):
        locations = defaultdict(list)
        for location in media.list_locations(project_id, list(map(_get_digest, rows))):
            locations[location.digest].append(location)
        for stretch in media.cut_into_reads(row["bytes"] for row in rows):
            batch = rows[stretch]
            packed = media.read_packed(each for digest in set(map(_get_digest, batch)) for each in locations[digest])
            originals = list(read_originals(project_id, [row for row in batch if _get_digest(row) not in packed]))
            packed |= shards.read([row for row, content in originals if isinstance(content, ReadFailure)])
            by_id = {row["asset_id"]: content for row, content in originals}
            for row in batch:
                yield row, packed[_get_digest(row)] if _get_digest(row) in packed else by_id[row["asset_id"]]


def open_version_original(snapshot: Snapshot, row_number: int, row: SnapshotRow) -> IO[bytes]:
    """Open the original from its source or an object version or, as a last resort, from a shard that holds it."""
    if not isinstance(found := open_original(snapshot.project_id, row), ReadFailure):
        return found
    [(_, content)] = read_media(snapshot, [row_number], FILE_COLUMNS)
    if isinstance(content, ReadFailure):
        raise IntegrityError(f"No copy is left of {row['uri']} as it was then. {found.reason}")
    return io.BytesIO(content)


def open_original_in_row(project: Project, version: str, row_number: int) -> IO[bytes]:
    """Open the original of one row of the version that a reference such as `train@v2` names."""
    snapshot = find_version(project, version).snapshot
    [row] = read_rows(snapshot, [row_number], FILE_COLUMNS)
    return open_version_original(snapshot, row_number, row)


def check_packed_media(project_id: int, rows: Sequence[SnapshotRow]) -> list[PackedState]:
    """Read all that the media shards hold of these rows, and return what was found for each."""
    locations = media.list_locations(project_id, [_get_digest(row) for row in rows])
    damaged = set(media.find_damaged(locations))
    states = {location.digest: PackedState.SOUND for location in locations if location not in damaged}
    # A shard that no plan uses, such as a lost one that has been replaced, harms no stream.
    in_use = PackFile.objects.filter(pk__in={location.shard.pk for location in damaged}, plans__evicted=False)
    shards_in_use = set(in_use)
    states |= {location.digest: PackedState.DAMAGED for location in damaged if location.shard in shards_in_use}
    return [states.get(_get_digest(row), PackedState.ABSENT) for row in rows]


def read_shard_members(key: str) -> Iterator[tuple[str, bytes]]:
    """Yield the name and the bytes of each member of a self-contained shard, up to any damage."""
    try:
        with open_store().open(key) as stored, tarfile.open(fileobj=stored, mode="r|*") as shard:
            for member in shard:
                if content := shard.extractfile(member):
                    yield member.name, content.read()
    except (NotFound, tarfile.TarError, EOFError):
        return


def _get_digest(row: SnapshotRow) -> bytes:
    return bytes.fromhex(row["sha256"])


class _SelfContainedShards:
    """Looks for media in the self-contained shards of all the project's versions, which takes long."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._ids_by_snapshot: dict[int, np.ndarray] = {}

    def read(self, rows: Sequence[SnapshotRow]) -> dict[bytes, bytes]:
        """Return those of the rows' media that some shard has, by their digests."""
        wanted = {row["asset_id"]: _get_digest(row) for row in rows}
        holders = count_in_snapshots(self._project, np.array(list(wanted), np.int64)) if wanted else ()
        found: dict[bytes, bytes] = {}
        tried: set[str] = set()
        for pack in Pack.objects.filter(snapshot__in=list(holders), evicted=False).order_by("-pk"):
            missing = [asset_id for asset_id, digest in wanted.items() if digest not in found]
            for key in self._find_keys(pack, missing) - tried if missing else ():
                tried.add(key)
                for name, content in read_shard_members(key):
                    digest = wanted.get(int(name.partition(".")[0]))
                    if digest and hashlib.sha256(content).digest() == digest:
                        found[digest] = content
        return found

    def _find_keys(self, pack: Pack, asset_ids: list[int]) -> set[str]:
        """Return the keys of the pack's shards that hold these assets. If its snapshot is damaged, return none."""
        if pack.snapshot_id not in self._ids_by_snapshot:
            groups = [np.empty(0, np.int64)]
            with suppress(IntegrityError):
                groups += (group["asset_id"].to_numpy() for group in read_row_groups(pack.snapshot, ["asset_id"]))
            self._ids_by_snapshot[pack.snapshot_id] = np.concatenate(groups)
        rows = np.flatnonzero(np.isin(self._ids_by_snapshot[pack.snapshot_id], asset_ids))
        entries = pack.entries.order_by("position").select_related("shard").defer("shard__block_table")
        shards = [entry.shard for entry in entries]
        stops = np.cumsum([shard.samples for shard in shards])
        return {shards[position].key for position in np.searchsorted(stops, rows, side="right")}
