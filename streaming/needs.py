"""Finds out which versions and assets have certain media, and whether those media can be had from elsewhere."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from curation.accounts.models import Project
from curation.assets.models import Asset
from curation.assets.probing import map_in_threads
from curation.core.sql import fetch_all, id_array, stream_rows
from curation.sets.members import count_in_snapshots
from curation.sets.models import Snapshot
from curation.sets.originals import SnapshotRow, check_original, locate_originals
from curation.sets.snapshots import read_file
from streaming import media
from streaming.models import PackFile, Shard
from streaming.originals import read_shard_members

_READER_THREADS = 8
_PREFIX_BYTES = 7
"""Digests are compared by this many bytes, so that millions fit in memory. A collision only keeps a file."""


class Needs(NamedTuple):
    """The rows of snapshots that have certain media, as parallel arrays. An asset's media appear only once."""

    prefixes: np.ndarray
    snapshot_ids: np.ndarray
    rows: np.ndarray


def to_prefixes(digests: Iterable[bytes]) -> np.ndarray:
    return np.fromiter((int.from_bytes(digest[:_PREFIX_BYTES]) for digest in digests), np.int64)


def is_among(values: np.ndarray, ascending: np.ndarray) -> np.ndarray:
    return ascending.searchsorted(values, "right") > ascending.searchsorted(values)


def read_member_prefixes(shard_ids: Sequence[int]) -> dict[int, np.ndarray]:
    statement = f"""
        SELECT id, (
            SELECT string_agg('\\x00'::bytea || substring(digest FOR {_PREFIX_BYTES}), '')
            FROM streaming_packedmedia WHERE shard_id = id
        ) FROM unnest(%s::bigint[]) AS id
    """
    rows = fetch_all(statement, [id_array(shard_ids)])
    return {shard_id: np.frombuffer(packed or b"", ">i8").astype(np.int64) for shard_id, packed in rows}


def read_asset_prefixes(project: Project) -> np.ndarray:
    statement = """
        SELECT decode(digest, 'hex') FROM assets_asset, LATERAL (SELECT metadata #>> '{asset,sha256}') AS own (digest)
        WHERE project_id = %s AND digest IS NOT NULL
    """
    return to_prefixes(digest for (digest,) in stream_rows(statement, [project.pk], ["bytea"]))


def find_needs(snapshots: Iterable[Snapshot], prefixes: np.ndarray) -> Needs:
    """Return the rows that have one of the ascending prefixes, in the order of those. Earlier snapshots go first."""
    found = np.empty((0, 4), np.int64)
    seen_files = set()
    for snapshot in snapshots:
        parts = [found[:0]]
        for file in snapshot.files:
            start = file.rows.start
            for table in () if file.digest in seen_files else read_file(file.key, ["asset_id", "sha256"]):
                parts.append(_match_rows(table, prefixes, snapshot.pk, start))
                start += len(table)
            seen_files.add(file.digest)
        new = np.concatenate(parts)
        found = np.concatenate([found, new[~np.isin(new[:, 0] ^ new[:, 3], found[:, 0] ^ found[:, 3])]])
    return Needs(*found[np.argsort(found[:, 0])].T[:3].copy())


def _match_rows(table: pa.Table, prefixes: np.ndarray, snapshot_id: int, start: int) -> np.ndarray:
    """Return the prefix, the snapshot's id, the row number and the asset's id of each row that has such a prefix."""
    own = to_prefixes(map(bytes.fromhex, table["sha256"].to_pylist()))
    columns = [own, np.full(len(own), snapshot_id), start + np.arange(len(own)), table["asset_id"].to_numpy()]
    return np.column_stack(columns)[is_among(own, prefixes)]


def select_rows(needs: Needs, prefixes: np.ndarray) -> list[tuple[int, list[int]]]:
    """Return each snapshot's id with its ascending rows that have one of these prefixes."""
    starts, stops = needs.prefixes.searchsorted(prefixes), needs.prefixes.searchsorted(prefixes, "right")
    rows = defaultdict(list)
    for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
        for index in range(start, stop):
            rows[int(needs.snapshot_ids[index])].append(int(needs.rows[index]))
    return [(snapshot_id, sorted(numbers)) for snapshot_id, numbers in rows.items()]


def find_unpacked(project_id: int, rows: list[SnapshotRow], resize: str = "") -> list[SnapshotRow]:
    """Return the rows of whose originals, or smaller copies, no shard has sound bytes. Compact copies do not count."""
    locations = media.list_locations(project_id, [bytes.fromhex(row["sha256"]) for row in rows], resize)
    locations = [location for location in locations if location.shard.kind != PackFile.Kind.COPY]
    sound = {location.digest.hex() for location in set(locations).difference(media.find_damaged(locations))}
    return [row for row in rows if row["sha256"] not in sound]


def find_lost(project_id: int, rows: Sequence[SnapshotRow]) -> list[SnapshotRow]:
    """Read the rows' originals, and return the rows of those that cannot be had any more."""
    located = [locations for _, locations in locate_originals(project_id, rows)]
    statuses = zip(rows, map_in_threads(check_original, located, _READER_THREADS), strict=True)
    return [row for row, status in statuses if status.failure and not status.has_object_version]


def rescue_last_copies(project: Project, shard: Shard) -> None:
    """Pack those media of a self-contained shard that a version holds, and that can be had from nowhere else."""
    rows: list[SnapshotRow] = [
        {"asset_id": int(name.partition(".")[0]), "sha256": hashlib.sha256(content).hexdigest(), "bytes": len(content)}
        for name, content in _read_media_members(shard)
    ]
    rows = find_unpacked(project.pk, rows)
    if not count_in_snapshots(project, np.array([row["asset_id"] for row in rows], np.int64)):
        return
    assets = Asset.including_trash.filter(pk__in=[row["asset_id"] for row in rows])
    addresses = {
        asset_id: {"source": root, "uri": uri, "version_id": version_id}
        for asset_id, root, uri, version_id in assets.values_list("pk", "source__uri", "uri", "version_id")
    }
    at_risk = [row for row in rows if row["asset_id"] not in addresses]
    at_risk += find_lost(project.pk, [row | addresses[row["asset_id"]] for row in rows if row["asset_id"] in addresses])
    if not at_risk:
        return
    prefixes = np.unique(to_prefixes(bytes.fromhex(row["sha256"]) for row in at_risk))
    needed = set(find_needs(project.snapshots.all(), prefixes).prefixes.tolist())

    def read_needed() -> Iterator[media.Member]:
        for _, content in _read_media_members(shard):
            digest = hashlib.sha256(content).digest()
            if (prefix := int(to_prefixes([digest])[0])) in needed:
                needed.remove(prefix)
                yield media.Member(digest, content)

    if rescued := media.write_shard(project.pk, PackFile.Kind.MEDIA, read_needed(), replaces=True):
        rescued.save()


def _read_media_members(shard: Shard) -> Iterator[tuple[str, bytes]]:
    """Yield the first of each sample's two members."""
    return (member for index, member in enumerate(read_shard_members(shard.key)) if index % 2 == 0)
