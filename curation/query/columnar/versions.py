"""Keeps the content of versions in the cache, so that the columnar engine can answer queries about them.

A snapshot is converted once, in parts. Each part is a segment, and a file with its assets' documents in the order of
their ids. A request builds parts for a few seconds and then gives up, and the next request goes on from there. So no
request takes long, and a process that is killed loses one part at most.
"""

import os
import shutil
import threading
import time
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Collection, Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from django.conf import settings

from curation.accounts.models import Project
from curation.assets.catalogue import CatalogueChange
from curation.assets.models import Field
from curation.assets.revisions import RevisionRef
from curation.query.columnar.building import build_parts
from curation.query.columnar.files import ArrayFile, DamagedFileError, write_file
from curation.query.columnar.segment_builder import SegmentBuilder
from curation.query.columnar.segments import Segment, open_segment
from curation.query.columnar.state import CacheState, Layer
from scenebox import jsontext
from scenebox.errors import NotFound, Unavailable

SNAPSHOT_COLUMNS = ("asset_id", "labelled", "metadata", "annotations")
_ASSETS_PER_PART = 50_000
_BYTES_PER_PART = 48 * 2**20
_ASSETS_PER_BLOCK = 64
"""Documents are compressed in blocks of this many, and a page of results reads only the blocks that it needs."""
_ASSETS_PER_BATCH = 8 * _ASSETS_PER_BLOCK
_IN_USE_SECONDS = 60
"""A version that was used this recently is never evicted, so two large ones cannot keep undoing each other's build."""
_MAX_OPEN_VERSIONS = 8
_ROWS_GROUP = "rows"


class VersionNotReady(Unavailable):
    """A version is still being converted. Each try adds to the share in `details["progress"]`."""


@dataclass(frozen=True)
class SnapshotSource:
    """Says which snapshot a version has, and how to read it."""

    reference: str
    project_id: int
    digest: str
    asset_count: int
    read_from: Callable[[int], Generator[pa.Table, None, None]]
    """This yields small tables of `SNAPSHOT_COLUMNS`, from the row with the given number to the end."""


class _VersionLookup(NamedTuple):
    find: Callable[[Project, str], SnapshotSource]
    snapshot_exists: Callable[[int, str], bool]


_version_lookup: _VersionLookup
_cache_checks: list[Callable[[int, str], bool]] = []


def register_version_lookup(
    find: Callable[[Project, str], SnapshotSource], snapshot_exists: Callable[[int, str], bool]
) -> None:
    """Tell queries how to find versions. The sets app calls this at start-up, since this app may not import it.

    `find` must raise `NotFound` for an unknown version. `snapshot_exists` takes a project's id and a digest.
    """
    global _version_lookup
    _version_lookup = _VersionLookup(find, snapshot_exists)


def register_cache_check(is_needed: Callable[[int, str], bool]) -> None:
    """Keep the cached files of frozen content that is no version's, for as long as `is_needed` says so."""
    _cache_checks.append(is_needed)


class _Part(NamedTuple):
    segment: Segment
    documents: ArrayFile

    @property
    def files(self) -> list[ArrayFile]:
        return [file for file in (self.segment.file, self.documents) if file]


class _Location(NamedTuple):
    part: _Part
    position: int


class CachedSnapshot:
    """The converted content of one snapshot. Reading it raises `DamagedFileError` if a check fails."""

    def __init__(self, parts: list[_Part]) -> None:
        self._parts = parts
        self.state = CacheState(tuple(Layer(part.segment) for part in parts), revision=0, newest=RevisionRef(0, ""))
        counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        for part in parts:
            for scope, path, type_name, count in part.documents.metadata["fields"]:
                counts[scope, path][type_name] += count
        self.field_counts = dict(counts)
        """For each scope and path, this has the count of each type, as the project's field catalogue would."""

    def is_unchanged(self) -> bool:
        return all(file.is_unchanged() for part in self._parts for file in part.files)

    def describe_assets(self, ids: Sequence[int]) -> list[dict[str, Any]]:
        """Return a dictionary of `id`, `metadata` and `annotations` for each asset, in the order of the ids."""
        described = {}
        block_key, lines = None, []
        for asset_id, (part, position) in self._locate(ids).items():
            block, offset = divmod(position, _ASSETS_PER_BLOCK)
            if block_key != (part.documents.path, block):
                block_key, lines = (part.documents.path, block), _read_block(part.documents, block)
            metadata, annotations = jsontext.loads(lines[offset])
            described[asset_id] = {"id": str(asset_id), "metadata": metadata, "annotations": annotations}
        return [described[asset_id] for asset_id in ids]

    def get_row_number(self, asset_id: int) -> int:
        """Return the number of the asset's row in the snapshot."""
        part, position = self._locate([asset_id])[asset_id]
        return part.documents.read(_ROWS_GROUP)["numbers"][position].as_py()

    def get_row_numbers(self, ids: np.ndarray) -> np.ndarray:
        """Return the ascending numbers of the snapshot's rows that hold these assets."""
        found = [
            part.documents.read(_ROWS_GROUP)["numbers"].to_numpy()[np.isin(part.segment.rows.ids, ids)]
            for part in self._parts
        ]
        return np.sort(np.concatenate([np.empty(0, np.int64), *found]))

    def sample_ids(self, count: int) -> list[int]:
        """Return the ids of a few assets. A snapshot is in a shuffled order, so its first part is a fair sample."""
        ids = self._parts[0].segment.rows.ids if self._parts else np.zeros(0, np.int64)
        return ids[:: len(ids) // count + 1].tolist()

    def get_label_sources(self) -> dict[str, int]:
        """Return how many assets each label source has looked at."""
        entries = self.field_counts.items()
        return {path: types.total() for (scope, path), types in entries if scope == Field.Scope.LABEL_SOURCE}

    def describe_fields(self, scopes: Collection[str], containing: str = "") -> list[dict[str, Any]]:
        """Return the fields with values whose paths hold a text, as `describe_fields` does, the commonest first."""
        fields = [
            {
                "scope": scope,
                "path": path,
                "count": types[Field.ANY_TYPE],
                "types": {name: count for name, count in types.most_common() if name != Field.ANY_TYPE},
            }
            for (scope, path), types in self.field_counts.items()
            if scope in scopes and types[Field.ANY_TYPE] and containing.lower() in path.lower()
        ]
        return sorted(fields, key=lambda field: (-field["count"], field["path"]))

    def _locate(self, ids: Sequence[int]) -> dict[int, _Location]:
        """Return where each asset is, in the order of the files. Raise `NotFound` if the snapshot lacks one."""
        wanted = np.unique(np.array(ids, np.int64))
        locations = {}
        for part in self._parts:
            part_ids = part.segment.rows.ids
            positions = np.searchsorted(part_ids, wanted).clip(max=len(part_ids) - 1)
            for position in positions[part_ids[positions] == wanted].tolist():
                locations[int(part_ids[position])] = _Location(part, position)
        for asset_id in ids:
            if asset_id not in locations:
                raise NotFound(f"The version has no asset '{asset_id}'.")
        return locations


_open_snapshots: OrderedDict[Path, CachedSnapshot] = OrderedDict()
_open_snapshots_lock = threading.Lock()


def open_version(project: Project, version: str) -> CachedSnapshot:
    """Return a version's content, building what is missing. Raise `VersionNotReady` if that takes too long."""
    return open_snapshot(_version_lookup.find(project, version))


def open_snapshot(source: SnapshotSource) -> CachedSnapshot:
    """Do as `open_version` does, for any frozen content that has the columns of a snapshot."""
    folder = _get_folder(source.project_id, source.digest)
    with _open_snapshots_lock:
        snapshot = _open_snapshots.pop(folder, None)
    if snapshot is None or not snapshot.is_unchanged():
        parts = _load_parts(folder, source.asset_count)
        snapshot = CachedSnapshot(parts if _count_assets(parts) == source.asset_count else _build(folder, source))
    with suppress(OSError):
        os.utime(folder)
    with _open_snapshots_lock:
        _open_snapshots[folder] = snapshot
        if len(_open_snapshots) > _MAX_OPEN_VERSIONS:
            _open_snapshots.popitem(last=False)
    return snapshot


def remove_snapshot_files(project_id: int, digest: str) -> None:
    """Delete what this machine's cache holds of a snapshot. The refresher of any other machine follows by itself."""
    _remove_folder(_get_folder(project_id, digest))


def clean_version_cache() -> None:
    """Delete the files of deleted snapshots, and those that exceed the cache's limit."""
    for folder in _list_folders():
        project_id, _, digest = folder.name.partition("-")
        if not any(check(int(project_id), digest) for check in (_version_lookup.snapshot_exists, *_cache_checks)):
            _remove_folder(folder)
    _evict_snapshots()


def _evict_snapshots() -> None:
    """Delete the least recently used snapshots until the rest fit into the limit."""
    usage = []
    for folder in _list_folders():
        with suppress(OSError):  # Another process may be removing it.
            usage.append((folder.stat().st_mtime, sum(path.stat().st_size for path in folder.iterdir()), folder))
    excess = sum(size for _, size, _ in usage) - settings.SCENEBOX_VERSION_CACHE_MB * 2**20
    for used_at, size, folder in sorted(usage):
        if excess > 0 and used_at < time.time() - _IN_USE_SECONDS:
            _remove_folder(folder)
            excess -= size


def _get_folder(project_id: int, digest: str) -> Path:
    return Path(settings.SCENEBOX_CACHE_DIR, "versions", f"{project_id}-{digest}")


def _list_folders() -> list[Path]:
    return list(Path(settings.SCENEBOX_CACHE_DIR, "versions").glob("[0-9]*-*"))


def _remove_folder(folder: Path) -> None:
    with _open_snapshots_lock:
        _open_snapshots.pop(folder, None)
    shutil.rmtree(folder, ignore_errors=True)


def _count_assets(parts: list[_Part]) -> int:
    return sum(len(part.segment.rows.ids) for part in parts)


def _load_parts(folder: Path, asset_count: int) -> list[_Part]:
    """Return the parts up to the first that is missing or damaged."""
    parts: list[_Part] = []
    while (start := _count_assets(parts)) < asset_count and (part := _load_part(folder, start)):
        parts.append(part)
    return parts


def _load_part(folder: Path, start: int) -> _Part | None:
    try:
        documents = ArrayFile(folder / f"{start}.documents")
        return _Part(open_segment(folder / documents.metadata["segment"]), documents)
    except DamagedFileError:
        return None


def _build(folder: Path, source: SnapshotSource) -> list[_Part]:
    """Return all parts, or raise `VersionNotReady`."""
    parts = build_parts(
        folder, lambda: _load_parts(folder, source.asset_count), lambda parts: _build_next(folder, source, parts)
    )
    _evict_snapshots()
    if _count_assets(parts) != source.asset_count:
        progress = _count_assets(parts) / source.asset_count
        message = f"{source.reference} is being prepared for queries, and is {progress:.0%} done. Ask again to go on."
        raise VersionNotReady(message, {"progress": progress})
    return parts


def _build_next(folder: Path, source: SnapshotSource, parts: list[_Part]) -> _Part | None:
    if (start := _count_assets(parts)) >= source.asset_count:
        return None
    new = _load_part(folder, start) or _build_part(folder, source, start)
    if _count_assets([*parts, new]) == source.asset_count:
        for leftover in set(folder.iterdir()) - {file.path for part in (*parts, new) for file in part.files}:
            leftover.unlink(missing_ok=True)
    return new


def _build_part(folder: Path, source: SnapshotSource, start: int) -> _Part:
    table = _read_part(source, start)
    order = np.argsort(table["asset_id"].to_numpy())
    table = table.take(order)
    builder, fields = SegmentBuilder(), CatalogueChange()
    groups: list[tuple[str, dict[str, Any]]] = [(_ROWS_GROUP, {"numbers": order + start})]
    for offset in range(0, len(table), _ASSETS_PER_BATCH):
        ids, sources, metadata, annotations = table.slice(offset, _ASSETS_PER_BATCH).to_pydict().values()
        lines = [f"[{left},{right}]".encode() for left, right in zip(metadata, annotations, strict=True)]
        _add_assets(builder, fields, ids, sources, lines)
        for first in range(0, len(lines), _ASSETS_PER_BLOCK):
            groups.append((f"block {len(groups) - 1}", _compress(lines[first : first + _ASSETS_PER_BLOCK])))
    segment = builder.build().save(folder)
    assert segment.file
    path = folder / f"{start}.documents"
    entries = [[*key, count] for key, count in fields.get_counts().items()]
    write_file(path, groups, segment=segment.file.path.name, fields=entries)
    return _Part(segment, ArrayFile(path))


def _read_part(source: SnapshotSource, start: int) -> pa.Table:
    tables: list[pa.Table] = []
    with closing(source.read_from(start)) as remaining:
        for table in remaining:
            tables.append(table)
            if sum(map(len, tables)) >= _ASSETS_PER_PART or sum(each.nbytes for each in tables) >= _BYTES_PER_PART:
                break
    return pa.concat_tables(tables).select(SNAPSHOT_COLUMNS)


def _add_assets(
    builder: SegmentBuilder, fields: CatalogueChange, ids: list[int], sources: list[list[str]], lines: list[bytes]
) -> None:
    """Add assets to a segment and count their fields. Each line is the JSON of one's metadata and annotations."""
    metadata, annotations = zip(*map(jsontext.loads, lines), strict=True)
    builder.add_parsed(ids, metadata, annotations, sources)
    for asset_metadata, asset_annotations, asset_sources in zip(metadata, annotations, sources, strict=True):
        fields.count_metadata(asset_metadata, 1)
        for name in asset_sources:
            fields.count_labels(name, [each for each in asset_annotations if each["source"] == name], 1)


def _compress(lines: list[bytes]) -> dict[str, Any]:
    text = b"\n".join(lines)  # JSON that is not indented holds no line break.
    return {"zstd": np.frombuffer(pa.compress(text, "zstd", asbytes=True), np.uint8), "size": np.array([len(text)])}


def _read_block(documents: ArrayFile, block: int) -> list[bytes]:
    arrays = documents.read(f"block {block}")
    return pa.decompress(arrays["zstd"].to_numpy(), arrays["size"][0].as_py(), "zstd", asbytes=True).split(b"\n")
