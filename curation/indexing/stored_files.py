"""Decides in which folder of the store uploaded files are kept. Each such folder is a source.

The store has the only copy, and versions read it, so an original is never replaced.
"""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from django.conf import settings
from django.contrib.auth.models import User
from django.db.models import QuerySet

from curation import storage
from curation.accounts.models import Project
from curation.assets.models import Asset, Source
from curation.core.batching import in_batches
from curation.core.sql import advisory_lock
from curation.formats.media import has_media_suffix
from curation.indexing.bundles import find_clash, fold_name
from curation.indexing.deleted_files import find_deleted_uris
from curation.indexing.folders import get_uri_range
from curation.indexing.models import AuxiliaryFile, StoredFile
from curation.jobs.models import Job

_CONTAINER_SUFFIXES = (".tar", ".parquet")
_MAX_FOLDER_CHARACTERS = 50
_MAX_FOLDERS_COMPARED = 10
_ROWS_PER_STATEMENT = 5_000


class Content(NamedTuple):
    size: int
    digest: str


@dataclass
class Destination:
    """The source that gets some files, and what it holds already."""

    source: Source
    originals: set[str] = field(default_factory=set)
    """The files at these paths must stay as they are."""
    purged: set[str] = field(default_factory=set)
    """The assets at these paths were deleted for good, so their files are not kept again."""


def get_uploads_prefix(project_id: int) -> str:
    return f"projects/{project_id}/uploads/"


def get_folder_name(source: Source) -> str | None:
    """Return the name of a source of uploaded files, or None for any other."""
    root = storage.join(settings.SCENEBOX_STORE, get_uploads_prefix(source.project_id))
    return source.uri.removeprefix(root) if source.uri.startswith(root) else None


def get_stored_files(project: Project, folder: str) -> QuerySet[StoredFile]:
    low, high = get_uri_range(f"{folder}/")
    return project.stored_files.filter(path__gte=low, path__lt=high)


def may_be_original(path: str) -> bool:
    return has_media_suffix(path) or path.lower().endswith(_CONTAINER_SUFFIXES)


def reserve_files(project: Project, user: User | None, name: str, files: Mapping[str, Content]) -> Destination:
    """Choose the files' source, and give each file its row. Call this in a transaction, before writing any.

    Files that were uploaded before lead to their source, if the rest fits in there. Otherwise a source is made.
    """
    advisory_lock(f"uploads {project.pk}")
    name = re.sub(r"[^\w() -]+", "_", name)[:_MAX_FOLDER_CHARACTERS].strip("_ ") or "files"
    fitting = (_try_source(source, name, files) for source in _find_related_sources(project, files))
    destination = next(filter(None, fitting), None) or Destination(_create_source(project, user, name))
    folder = get_folder_name(destination.source)
    rows = [
        StoredFile(project=project, path=f"{folder}/{path}", size=content.size, digest=content.digest)
        for path, content in files.items()
        if path not in destination.purged
    ]
    StoredFile.objects.bulk_create(
        rows,
        _ROWS_PER_STATEMENT,
        update_conflicts=True,
        update_fields=["size", "digest"],
        unique_fields=["project", "path"],
    )
    return destination


def _find_related_sources(project: Project, files: Mapping[str, Content]) -> list[Source]:
    """Return the sources that have some of these files under the same paths, starting with the one that has most."""
    counts: Counter[str] = Counter()
    for digests in in_batches({content.digest for content in files.values()}, _ROWS_PER_STATEMENT):
        for stored, digest in project.stored_files.filter(digest__in=digests).values_list("path", "digest"):
            folder, _, path = stored.partition("/")
            counts[folder] += path in files and files[path].digest == digest
    deletions = project.jobs.filter(state__in=Job.ACTIVE, params__has_key="deleted_source")
    sources = project.sources.exclude(pk__in=list(deletions.values_list("params__deleted_source", flat=True)))
    related = [
        (count, source) for source in sources.order_by("-pk") if (count := counts[get_folder_name(source) or ""])
    ]
    return [source for _, source in sorted(related, key=lambda pair: -pair[0])[:_MAX_FOLDERS_COMPARED]]


def _try_source(source: Source, name: str, files: Mapping[str, Content]) -> Destination | None:
    """Return the source as a destination, if the files continue what it holds.

    New or changed label files must come with all its media. Another dataset's could otherwise relabel those.
    """
    folder = get_folder_name(source) or ""
    rows = get_stored_files(source.project, folder).values_list("path", "digest")
    known = {path.partition("/")[2]: digest for path, digest in rows}
    destination = _inspect_source(source, known, files)
    originals = destination.originals - destination.purged
    shared = originals & files.keys()
    changed = {path for path, content in files.items() if known.get(path) != content.digest} - destination.purged
    if not shared or changed & originals or find_clash(list(known.keys() | files.keys())):
        return None
    is_same_name = re.fullmatch(rf"{re.escape(name)}(-[0-9]+)?", folder)
    adds_only_media = is_same_name and all(map(has_media_suffix, changed))
    return destination if not changed or shared == originals or adds_only_media else None


def _inspect_source(source: Source, known: Collection[str], incoming: Collection[str]) -> Destination:
    root = storage.join(source.uri, "")
    low, high = get_uri_range(root)
    in_source = {"project": source.project, "uri__gte": low, "uri__lt": high}
    assets = set(Asset.including_trash.filter(**in_source).values_list("uri", flat=True))
    others = AuxiliaryFile.objects.filter(**in_source).exclude(format=AuxiliaryFile.CONTAINER)
    replaceable = set(others.values_list("uri", flat=True))  # These are masks, tables and broken media.
    originals = {
        path for path in known if root + path in assets or (may_be_original(path) and root + path not in replaceable)
    }
    deleted = find_deleted_uris(source.project, (root + path for path in {*known, *incoming}))
    return Destination(source, originals, {uri.removeprefix(root) for uri in deleted - assets})


def _create_source(project: Project, user: User | None, name: str) -> Source:
    """Make a source in a folder that is free. A deleted source's may still have files that a version holds."""
    taken = {fold_name(get_folder_name(source) or "") for source in project.sources.all()}
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    free = (each for each in names if fold_name(each) not in taken and not get_stored_files(project, each).exists())
    uri = storage.join(settings.SCENEBOX_STORE, get_uploads_prefix(project.pk) + next(free))
    return project.sources.create(uri=uri, created_by=user)


def forget_files(project: Project, keys: Collection[str]) -> None:
    """Delete the rows of those keys of the store that are uploaded files."""
    prefix = get_uploads_prefix(project.pk)
    project.stored_files.filter(path__in=[key.removeprefix(prefix) for key in keys if key.startswith(prefix)]).delete()
