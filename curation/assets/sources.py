"""The places that a project may read. Nothing opens users' storage except through here."""

import functools
import os

from django.conf import settings
from django.contrib.auth.models import User

from curation import storage
from curation.accounts.models import Project
from curation.assets.models import Source
from scenebox.errors import InvalidInput, PermissionDenied


def open_source(root: str) -> storage.Storage:
    # A source may surround the store or the data directory, which hold other projects' files and our secrets.
    return storage.open_storage(root, excluded=[settings.SCENEBOX_STORE, str(settings.SCENEBOX_DATA_DIR)])


def check_source(uri: str) -> str:
    """The canonical form of a place that can be a source and can be listed now."""
    root = storage.canonical_root(uri)
    if root == settings.SCENEBOX_STORE or storage.contains(settings.SCENEBOX_STORE, root):
        raise InvalidInput(f"{root} is in SceneBox's own store. Give the store a folder or prefix of its own.")
    open_source(root).check()
    return root


def register_source(project: Project, uri: str, user: User | None) -> Source:
    """The caller has checked that the user is an administrator."""
    return project.sources.get_or_create(uri=check_new_place(project, uri, user), defaults={"created_by": user})[0]


def check_new_place(project: Project, uri: str, user: User | None) -> str:
    """A project's administrator must not reach, through a new source, the files of a project that they are not in."""
    root = storage.canonical_root(uri)
    if user and not user.is_superuser and not any(_holds(own.uri, root) for own in project.sources.all()):
        foreign = Source.objects.exclude(project__memberships__user=user).values_list("uri", flat=True)
        if any(_holds(other, root) or _holds(root, other) for other in foreign):
            raise PermissionDenied(f"Only an administrator of the whole server can add {root} to this project.")
    return check_source(root)


def _holds(outer: str, inner: str) -> bool:
    return outer == inner or storage.contains(outer, inner)


class SourceFinder:
    """Finds the registered source of many addresses with one query."""

    def __init__(self, project: Project) -> None:
        self._innermost_first = sorted(project.sources.all(), key=lambda source: -len(source.uri))
        self._real_folder = functools.cache(os.path.realpath)

    def of_file(self, uri: str) -> tuple[Source, str]:
        """The source and the canonical address."""
        canonical = storage.canonical_file(uri, self._real_folder)
        return self._around(canonical, uri), canonical

    def of_folder(self, uri: str) -> tuple[Source, str]:
        canonical = storage.canonical_root(uri)
        return self._around(storage.join(canonical, "any file"), uri), canonical

    def _around(self, canonical: str, given: str) -> Source:
        for source in self._innermost_first:
            if storage.contains(source.uri, canonical):
                return source
        raise PermissionDenied(
            f"{given} is outside the project's sources. "
            "An administrator can register its folder or prefix with add_source() or index()."
        )
