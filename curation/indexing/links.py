"""Lets label files reach assets through links to folders. An asset itself has only its real address."""

import bisect
import posixpath

from curation.accounts.models import Project
from curation.indexing.folders import get_folder, get_uri_range, iter_parent_folders
from curation.indexing.models import AuxiliaryFile

_MAX_LINKS_TRIED = 50


class FolderLinks:
    """The links to folders that index runs have met. Both ends of a link are addresses with a closing slash."""

    def __init__(self, project: Project, folder: str = "") -> None:
        low, high = get_uri_range(folder)
        rows = project.auxiliary_files.filter(format=AuxiliaryFile.LINK, uri__gte=low, uri__lt=high)
        self._targets = {
            f"{uri}/": posixpath.normpath(get_folder(uri) + path) + "/"
            for uri, path in rows.values_list("uri", "fingerprint")
        }
        self._links = sorted(self._targets)
        self._links_by_target: dict[str, list[str]] = {}
        for link in self._links:
            self._links_by_target.setdefault(self._targets[link], []).append(link)

    def __bool__(self) -> bool:
        return bool(self._links)

    def resolve(self, uri: str) -> str:
        """Return the real address of one that may lead through links."""
        for _ in range(_MAX_LINKS_TRIED):
            link = next((folder for folder in iter_parent_folders(uri) if folder in self._targets), None)
            if link is None:
                break
            uri = self._targets[link] + uri[len(link) :]
        return uri

    def find_aliases(self, uri: str) -> list[str]:
        """Return the other addresses that a file has through a link."""
        aliases = [
            link + uri[len(folder) :]
            for folder in iter_parent_folders(uri)
            for link in self._links_by_target.get(folder, [])[:_MAX_LINKS_TRIED]
        ]
        return aliases[:_MAX_LINKS_TRIED]

    def find_inside(self, folder: str) -> list[tuple[str, str]]:
        """Return the links in or under a folder, each with its target."""
        start = bisect.bisect_left(self._links, folder)
        links = self._links[start : start + _MAX_LINKS_TRIED]
        return [(link, self._targets[link]) for link in links if link.startswith(folder)]
