"""Opens the sources of a project, each with its login. Nothing opens users' storage except through here."""

import functools
from dataclasses import replace

from django.conf import settings

from curation import storage
from curation.accounts.encryption import decrypt
from curation.assets.models import Source
from curation.storage.uris import S3_SCHEME


def open_source(project_id: int, root: str) -> storage.Storage:
    return Places(project_id).open(root)


def open_place(root: str, login: storage.Login | None) -> storage.Storage:
    login = login or storage.Login()
    if root.startswith(S3_SCHEME) and not (login.endpoint or login.public_endpoint):
        login = replace(login, public_endpoint=settings.SCENEBOX_S3_PUBLIC_ENDPOINT)
    # A source may surround the store or the data directory, which hold other projects' files and our secrets.
    own = [settings.SCENEBOX_STORE, str(settings.SCENEBOX_DATA_DIR), str(settings.SCENEBOX_CACHE_DIR)]
    return storage.open_storage(root, [] if root == settings.SCENEBOX_STORE else own, login)


class Places:
    """Asks the database once at most. Open them before handing them to threads, which have no connection."""

    def __init__(self, project_id: int) -> None:
        self._project_id = project_id
        self.open = functools.cache(self._open)
        self.as_recorded = functools.cache(self._as_recorded)

    def login_for(self, root: str) -> storage.Login | None:
        if not storage.is_bucket(root):
            return None
        if storage.holds(settings.SCENEBOX_STORE, root):
            return settings.SCENEBOX_STORE_LOGIN
        for source in self._innermost_first:
            if source.has_login and storage.holds(source.uri, root):
                secret = decrypt(source.encrypted_secret)
                return storage.Login(source.endpoint, source.public_endpoint, source.region, source.key_id, secret)
        return None

    def _open(self, root: str) -> storage.Storage:
        return open_place(root, self.login_for(root))

    def _as_recorded(self, root: str) -> storage.Storage:
        """The source that a snapshot names, which a restore may have moved since."""
        return self.open(next((source.uri for source in self._innermost_first if root in source.former_uris), root))

    @functools.cached_property
    def _innermost_first(self) -> list[Source]:
        return sorted(Source.objects.filter(project_id=self._project_id), key=lambda source: -len(source.uri))
