"""Reads originals to learn their digest and other facts."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any, TypeVar

from curation import storage
from curation.accounts.models import Project
from curation.assets.changes import AssetChange
from curation.assets.fields import PROBED_FIELDS
from curation.assets.sources import StorageResolver
from curation.formats import media
from curation.formats.images import read_image_info
from scenebox.errors import InvalidInput, NotFound, PermissionDenied, SceneBoxError

Item = TypeVar("Item")
Result = TypeVar("Result")

FILE_ERRORS = (InvalidInput, NotFound, PermissionDenied)
"""Errors that are the fault of one file. Any other is the storage's, and makes the chunk run again."""

_BYTES_IN_FLIGHT = 256 * 2**20


def reader_thread_count(roots: Iterable[str], largest_file: int) -> int:
    """Enough threads to hide the latency of a bucket, and few enough to bound memory."""
    wanted = 32 if any(map(storage.is_bucket, roots)) else 4
    return max(1, min(wanted, _BYTES_IN_FLIGHT // max(1, largest_file)))


def map_in_threads(function: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))


def probe_assets(
    project: Project, changes: Sequence[AssetChange], largest_file: int = 16 * 2**20
) -> dict[str, SceneBoxError]:
    """Fills in the facts of each change. Returns, by URI, why a file could not be used."""
    used = project.sources.filter(pk__in={change.source_id for change in changes})
    opened = StorageResolver(project.pk)
    places = {source.pk: opened.open(source.uri) for source in used}
    failures: dict[str, SceneBoxError] = {}

    def probe(change: AssetChange) -> None:
        place = places[change.source_id or 0]
        try:
            facts, entry = _read_facts(place, storage.relative_to(place.root, change.uri))
        except FILE_ERRORS as error:
            failures[change.uri] = type(error)(str(error))  # The original's frames hold the file's bytes.
            return
        change.properties |= dict.fromkeys(PROBED_FIELDS) | facts
        change.fingerprint, change.version_id = entry.fingerprint, entry.version_id

    map_in_threads(probe, changes, reader_thread_count((place.root for place in places.values()), largest_file))
    return failures


def _read_facts(place: storage.Storage, key: str) -> tuple[dict[str, Any], storage.Entry]:
    kind = media.get_media_type(key)
    if kind == "image":
        data, entry = place.read(key, media.MAX_BYTES[kind])
        return read_image_info(data) | {"bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}, entry
    file, entry = place.fetch(key, media.MAX_BYTES[kind])
    with file:
        facts = media.read_media_info(key, file)
        return facts | {"bytes": entry.size, "sha256": file_digest(file)}, entry


def file_digest(file: IO[bytes]) -> str:
    """Leaves the file at its start."""
    digest = hashlib.sha256()
    file.seek(0)
    while part := file.read(2**20):
        digest.update(part)
    file.seek(0)
    return digest.hexdigest()
