"""Registers sources, decides which addresses a project may read, and opens them with the right login."""

import functools
import os
from collections.abc import Mapping
from dataclasses import replace

from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction

from curation import storage
from curation.accounts import audit
from curation.accounts.encryption import decrypt, encrypt
from curation.accounts.models import Project
from curation.assets.models import Asset, Source
from curation.storage.uris import S3_SCHEME
from scenebox.errors import InvalidInput, PermissionDenied

LoginInput = Mapping[str, str]
"""This holds some of `storage.CREDENTIAL_FIELDS`, as an administrator typed them."""


def register_source(project: Project, uri: str, user: User | None, login_input: LoginInput | None = None) -> Source:
    """Create or update a source. A new login replaces the stored one, once it has worked.

    The caller must have checked that the user is an administrator.
    """
    root = storage.canonical_root(uri)
    login = storage.clean_credentials(root, **login_input or {})
    _open_checked(project, root, user, login)
    stored = {}
    if login:
        stored = {name: getattr(login, name) for name in storage.CREDENTIAL_FIELDS}
        stored["encrypted_secret"] = encrypt(stored.pop("secret"))
    with transaction.atomic():
        source, is_new = project.sources.update_or_create(
            uri=root, defaults=stored, create_defaults=stored | {"created_by": user}
        )
        if is_new:
            audit.record(project, "added the source {}", source)
        elif stored:
            audit.record(project, "replaced the endpoint and keys of the source {}", source)
    return source


def open_candidate_source(
    project: Project, uri: str, user: User | None, login_input: LoginInput | None = None
) -> storage.Storage:
    """Open a folder without registering it. Raise unless it can be listed and this administrator could register it."""
    root = storage.canonical_root(uri)
    return _open_checked(project, root, user, storage.clean_credentials(root, **login_input or {}))


def _open_checked(project: Project, root: str, user: User | None, login: storage.Credentials | None) -> storage.Storage:
    refuse_if_in_store(root)
    login = login or StorageResolver(project.pk).get_login(root)
    if login is None and user and not user.is_superuser:
        _refuse_if_foreign(project, root, user)
    opened = open_root(root, login)
    opened.check()
    return opened


def refuse_if_in_store(root: str) -> None:
    if storage.contains_or_equals(settings.SCENEBOX_STORE, root):
        raise InvalidInput(f"{root} is in SceneBox's own store. Give the store a folder or prefix of its own.")


def _refuse_if_foreign(project: Project, root: str, user: User) -> None:
    """Keep a project's administrator from using the server's rights to read the files of a project they are not in."""
    if not any(storage.contains_or_equals(own.uri, root) for own in project.sources.all()):
        foreign = Source.objects.exclude(project__memberships__user=user).values_list("uri", flat=True)
        if any(storage.contains_or_equals(other, root) or storage.contains_or_equals(root, other) for other in foreign):
            raise PermissionDenied(f"Only an administrator of the whole server can add {root} to this project.")


class SourceFinder:
    """Finds the registered source of many addresses with one query."""

    def __init__(self, project: Project) -> None:
        self._innermost_first = sorted(project.sources.all(), key=lambda source: -len(source.uri))
        self._real_folder = functools.cache(os.path.realpath)

    def find_for_file(self, uri: str) -> tuple[Source, str]:
        """Return the innermost source around a file, and the file's canonical address."""
        canonical = storage.canonical_file(uri, self._real_folder)
        return self._find_innermost(canonical, uri), canonical

    def find_for_folder(self, uri: str) -> tuple[Source, str]:
        """Return the innermost source that is or surrounds a folder, and the folder's canonical address."""
        canonical = storage.canonical_root(uri)
        return self._find_innermost(storage.join(canonical, "any file"), uri), canonical

    def _find_innermost(self, canonical: str, original: str) -> Source:
        for source in self._innermost_first:
            if storage.contains(source.uri, canonical):
                return source
        raise PermissionDenied(
            f"{original} is outside the project's sources. "
            "An administrator can register its folder or prefix with add_source() or index()."
        )


def open_source(project_id: int, root: str) -> storage.Storage:
    return StorageResolver(project_id).open(root)


def locate_original(asset: Asset, resolver: "StorageResolver | None" = None) -> tuple[storage.Storage, str]:
    """Return the storage and the key under which an asset's bytes are read, also if they lie inside a container."""
    source = (resolver or StorageResolver(asset.project_id)).open(asset.source.uri)
    return storage.locate(source, asset.version_id), storage.relative_to(source.root, asset.uri)


def open_root(root: str, login: storage.Credentials | None) -> storage.Storage:
    login = login or storage.Credentials()
    if root.startswith(S3_SCHEME) and not (login.endpoint or login.public_endpoint):
        login = replace(login, public_endpoint=settings.SCENEBOX_S3_PUBLIC_ENDPOINT)
    # A source may surround the store or the data directory, which hold other projects' files and our secrets.
    excluded = [settings.SCENEBOX_STORE, str(settings.SCENEBOX_DATA_DIR), str(settings.SCENEBOX_CACHE_DIR)]
    return storage.open_storage(root, [] if root == settings.SCENEBOX_STORE else excluded, login)


class StorageResolver:
    """Opens a project's sources with their logins, and asks the database once at most.

    Open the sources before handing them to threads, which have no database connection.
    """

    def __init__(self, project_id: int) -> None:
        self._project_id = project_id
        self.open = functools.cache(self._open)
        self.open_recorded = functools.cache(self._open_recorded)

    def get_login(self, root: str) -> storage.Credentials | None:
        """Return the login of the innermost source around `root` that has one. None means the server's own keys."""
        if not storage.is_bucket(root):
            return None
        if storage.contains_or_equals(settings.SCENEBOX_STORE, root):
            return settings.SCENEBOX_STORE_LOGIN
        for source in self._innermost_first:
            if source.has_login and storage.contains_or_equals(source.uri, root):
                secret = decrypt(source.encrypted_secret)
                return storage.Credentials(
                    source.endpoint, source.public_endpoint, source.region, source.key_id, secret
                )
        return None

    def _open(self, root: str) -> storage.Storage:
        return open_root(root, self.get_login(root))

    def _open_recorded(self, root: str) -> storage.Storage:
        """Open a source by the address that a snapshot or a job recorded, even if a restore has moved it since."""
        return self.open(next((source.uri for source in self._innermost_first if root in source.former_uris), root))

    @functools.cached_property
    def _innermost_first(self) -> list[Source]:
        return sorted(Source.objects.filter(project_id=self._project_id), key=lambda source: -len(source.uri))
