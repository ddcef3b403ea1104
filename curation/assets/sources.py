"""Decides which places a project may read."""

import functools
import os
from collections.abc import Mapping

from django.conf import settings
from django.contrib.auth.models import User

from curation import storage
from curation.accounts.encryption import encrypt
from curation.accounts.models import Project
from curation.assets.models import Source
from curation.assets.places import Places, open_place
from scenebox.errors import InvalidInput, PermissionDenied

TypedLogin = Mapping[str, str]
"""Some of `LOGIN_FIELDS`, as an administrator gave them."""


def register_source(project: Project, uri: str, user: User | None, typed: TypedLogin | None = None) -> Source:
    """The caller has checked that the user is an administrator. A login replaces the stored one, once it has worked."""
    root = storage.canonical_root(uri)
    login = storage.clean_login(root, **typed or {})
    _open_checked(project, root, user, login)
    stored = {}
    if login:
        stored = {name: getattr(login, name) for name in storage.LOGIN_FIELDS}
        stored["encrypted_secret"] = encrypt(stored.pop("secret"))
    return project.sources.update_or_create(uri=root, defaults=stored, create_defaults=stored | {"created_by": user})[0]


def open_new_place(project: Project, uri: str, user: User | None, typed: TypedLogin | None = None) -> storage.Storage:
    """A place that this administrator can make a source, and that can be listed now."""
    root = storage.canonical_root(uri)
    return _open_checked(project, root, user, storage.clean_login(root, **typed or {}))


def _open_checked(project: Project, root: str, user: User | None, login: storage.Login | None) -> storage.Storage:
    refuse_if_in_store(root)
    login = login or Places(project.pk).login_for(root)
    if login is None and user and not user.is_superuser:
        _refuse_if_foreign(project, root, user)
    place = open_place(root, login)
    place.check()
    return place


def refuse_if_in_store(root: str) -> None:
    if storage.holds(settings.SCENEBOX_STORE, root):
        raise InvalidInput(f"{root} is in SceneBox's own store. Give the store a folder or prefix of its own.")


def _refuse_if_foreign(project: Project, root: str, user: User) -> None:
    """The server's own rights must not lead a project's administrator to the files of a project they are not in."""
    if not any(storage.holds(own.uri, root) for own in project.sources.all()):
        foreign = Source.objects.exclude(project__memberships__user=user).values_list("uri", flat=True)
        if any(storage.holds(other, root) or storage.holds(root, other) for other in foreign):
            raise PermissionDenied(f"Only an administrator of the whole server can add {root} to this project.")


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
