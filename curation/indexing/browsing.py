"""Shows one folder at a time, with the rights that indexing it would have, so that a user can choose what to index."""

from dataclasses import dataclass

from django.conf import settings

from curation import storage
from curation.accounts import audit
from curation.accounts.access import Access, Caller
from curation.accounts.models import Project
from curation.assets.sources import LoginInput, open_candidate_source, open_source
from curation.formats.media import get_media_type, has_media_suffix
from curation.formats.values import storable_text
from curation.indexing.services import authorize_folder

ENTRIES_PER_PAGE = 200
FOLDER = "folder"
ENTRY_TYPES = (FOLDER, "image", "video", "lidar", "log", "file")


@dataclass(frozen=True)
class FolderEntry:
    name: str
    uri: str
    type: str
    """This is one of `ENTRY_TYPES`. A file's goes by its name."""
    bytes: int | None = None
    problem: str | None = None
    """This says why it cannot be used."""


@dataclass(frozen=True)
class FolderPage:
    folder: str
    parents: list[FolderEntry]
    """These are the folders around it that the caller may look into, outermost first."""
    entries: list[FolderEntry]
    cursor: str | None


def list_starting_points(project: Project, caller: Caller) -> list[FolderEntry]:
    """Return the sources that can be indexed and, for an administrator of the whole server, its root folder."""
    uris = [uri for uri in project.sources.order_by("uri").values_list("uri", flat=True) if not is_in_store(uri)]
    if caller.is_administrator and "/" not in uris:
        uris.append("/")
    return [FolderEntry(uri, uri, FOLDER) for uri in uris]


def is_in_store(uri: str) -> bool:
    return storage.contains_or_equals(settings.SCENEBOX_STORE, uri)


def browse_folder(
    project: Project, caller: Caller, uri: str, cursor: str | None = None, login: LoginInput | None = None
) -> FolderPage:
    """Return one page of what lies directly in a folder, without hidden files. Nothing is registered or changed."""
    if caller.access_to(project) == Access.ADMINISTER:
        files = open_candidate_source(project, uri, caller.user, login)
        folder, roots = files.root, [storage.get_outermost_root(files.root)]
    else:
        source, folder = authorize_folder(project, caller, uri)
        files, roots = open_source(project.pk, source.uri), list(project.sources.values_list("uri", flat=True))
    prefix = storage.relative_to(files.root, storage.join(folder, ""))
    items, cursor = files.list_folder(prefix, cursor or "", ENTRIES_PER_PAGE)
    audit.record(project, "looked into the folder {}", folder)
    entries = sorted((_describe(files, item) for item in items), key=lambda entry: entry.type != FOLDER)
    outermost = min((root for root in roots if storage.contains_or_equals(root, folder)), key=len)
    return FolderPage(folder, _list_parents(outermost, folder), entries, cursor or None)


def _describe(files: storage.Storage, item: storage.Entry | storage.Skipped) -> FolderEntry:
    key = storable_text(item.key.rstrip("/"))
    name, uri = key.rpartition("/")[2], files.uri(key)
    if isinstance(item, storage.Skipped):
        return FolderEntry(name, uri, "file", problem=storable_text(item.reason))
    if item.key.endswith("/") or item.link_target.endswith("/"):
        return FolderEntry(name, uri, FOLDER)
    return FolderEntry(name, uri, get_media_type(name) if has_media_suffix(name) else "file", item.size)


def _list_parents(outermost: str, folder: str) -> list[FolderEntry]:
    if folder == outermost:
        return []
    parents = [FolderEntry(outermost, outermost, FOLDER)]
    for name in storage.relative_to(outermost, folder).split("/")[:-1]:
        parents.append(FolderEntry(name, storage.join(parents[-1].uri, name), FOLDER))
    return parents
