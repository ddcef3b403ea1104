"""Reads originals to learn their digest, size and other properties."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any, TypeVar

from curation import storage
from curation.accounts.models import Project
from curation.assets.changes import AssetChange
from curation.assets.fields import PROBED_FIELDS
from curation.assets.models import Asset
from curation.assets.sources import StorageResolver
from curation.formats import media
from curation.formats.images import read_image_info
from scenebox.errors import InvalidInput, NotFound, PermissionDenied, SceneBoxError

Item = TypeVar("Item")
Result = TypeVar("Result")

FILE_ERRORS = (InvalidInput, NotFound, PermissionDenied)
"""These errors are the fault of one file. Any other is the storage's, and makes the chunk run again."""

_BYTES_IN_FLIGHT = 256 * 2**20


def reader_thread_count(roots: Iterable[str], largest_file: int) -> int:
    """Return enough threads to hide the latency of a bucket, and few enough to bound memory."""
    wanted = 32 if any(map(storage.is_bucket, roots)) else 4
    return max(1, min(wanted, _BYTES_IN_FLIGHT // max(1, largest_file)))


def map_in_threads(function: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))


def probe_assets(
    project: Project, changes: Sequence[AssetChange], largest_file: int = 16 * 2**20
) -> dict[str, SceneBoxError]:
    """Read each change's file and fill in its properties. Return the error of each unusable file, by URI.

    A file whose change has the type "file" already is only hashed, even if it holds an image. So is a log
    whose asset has that type, since versions stream it as a sample. The change of a container's member comes with its
    version id, and gets no fingerprint here.
    """
    used = project.sources.filter(pk__in={change.source_id for change in changes})
    resolver = StorageResolver(project.pk)
    storages = {source.pk: resolver.open(source.uri) for source in used}
    failures: dict[str, SceneBoxError] = {}
    logs = {change.uri: change for change in changes if change.uri.lower().endswith(media.LOG_SUFFIXES)}
    if logs:
        files = Asset.including_trash.filter(project=project, uri__in=logs, metadata__asset__type="file")
        for uri in files.values_list("uri", flat=True):
            logs[uri].properties["type"] = "file"

    def probe(change: AssetChange) -> None:
        source_storage = storage.locate(storages[change.source_id or 0], change.version_id)
        try:
            key = storage.relative_to(source_storage.root, change.uri)
            properties, entry = _read_properties(source_storage, key, change.properties.get("type") == "file")
        except FILE_ERRORS as error:
            # The error is copied, because its traceback would keep the file's bytes in memory.
            failures[change.uri] = type(error)(str(error))
            return
        change.properties |= dict.fromkeys(PROBED_FIELDS) | properties
        change.fingerprint, change.version_id = entry.fingerprint, entry.version_id

    roots = [source_storage.root for source_storage in storages.values()]
    map_in_threads(probe, changes, reader_thread_count(roots, largest_file))
    return failures


def _read_properties(
    source_storage: storage.Storage, key: str, is_other_file: bool
) -> tuple[dict[str, Any], storage.Entry]:
    media_type = media.get_media_type(key)
    if media_type == "image":
        data, entry = source_storage.read(key, media.MAX_BYTES[media_type])
        properties = {"type": media_type} | read_image_info(data)
        return properties | {"bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}, entry
    file, entry = source_storage.fetch(key, media.MAX_BYTES[media_type])
    with file:
        properties = media.describe_other_file(key) if is_other_file else media.read_media_info(key, file)
        return {"type": media_type} | properties | {"bytes": entry.size, "sha256": file_digest(file)}, entry


def file_digest(file: IO[bytes]) -> str:
    """Return the file's SHA-256 in hexadecimal, and leave the file at its start."""
    digest = hashlib.sha256()
    file.seek(0)
    while part := file.read(2**20):
        digest.update(part)
    file.seek(0)
    return digest.hexdigest()
