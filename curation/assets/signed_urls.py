"""Makes and checks expiring URLs for originals and for files in the store."""

import functools
import time
from collections.abc import Collection
from typing import Any

from django.conf import settings
from django.core import signing
from django.urls import reverse

from curation.assets.models import Asset
from curation.assets.sources import StorageResolver, locate_original
from curation.assets.store import open_store
from scenebox.errors import PermissionDenied

_SALT = "scenebox.files"


class UrlSigner:
    """Makes expiring URLs. A bucket serves its own files, and those in a folder go through the server at `base_url`."""

    def __init__(self, base_url: str) -> None:
        self._base_url = base_url.rstrip("/")
        self._get_resolver = functools.cache(StorageResolver)
        self._until = int(time.time()) + settings.SCENEBOX_URL_TTL
        self._store_expiry: int | None = None

    @property
    def expires_at(self) -> int:
        """Return the Unix time until which all URLs of the store last. A role's keys may end before the setting."""
        return self._note_store_expiry()

    def stored(self, key: str) -> str:
        """Return a URL for a file in the store."""
        self._note_store_expiry()
        presigned = open_store().presigned_url(key, settings.SCENEBOX_URL_TTL)
        return presigned or self._sign_server_url({"key": key}, key.rpartition("/")[2])

    def redirecting(self, key: str) -> str:
        """Do as `stored` does, but sooner: a bucket's URL is signed only when the server is asked for the file."""
        return self._sign_server_url({"key": key, "redirects": True}, key.rpartition("/")[2])

    def grant(self, route: str, target: dict[str, Any], name: str) -> str:
        """Return a URL of a route that takes a grant and a name, and passes both to `read_grant`."""
        grant = signing.Signer(salt=_SALT).sign_object(target | {"until": self._until, "name": name})
        return self._base_url + reverse(route, args=[grant, name])

    def original(self, asset: Asset) -> str:
        """Return a URL for the asset's own file."""
        source, key = locate_original(asset, self._get_resolver(asset.project_id))
        presigned = source.presigned_url(key, settings.SCENEBOX_URL_TTL)
        name = f"{asset.pk}.{asset.properties.get('format', 'bin')}"
        return presigned or self._sign_server_url({"asset": asset.pk}, name)

    def _note_store_expiry(self) -> int:
        # This is asked before the first URL is signed, since later ones may be signed with newer keys.
        if self._store_expiry is None:
            self._store_expiry = open_store().get_url_expiry(self._until)
        return self._store_expiry

    def _sign_server_url(self, target: dict[str, Any], name: str) -> str:
        return self.grant("file", target, name)


def read_grant(grant: str, name: str, kinds: Collection[str] = ("key", "asset")) -> dict[str, Any]:
    """Return what a URL's signed part grants, unless it is forged or expired, or has none of the keys in `kinds`."""
    try:
        target = signing.Signer(salt=_SALT).unsign_object(grant)
    except signing.BadSignature:
        target = None
    if target is None or target["name"] != name or target.keys().isdisjoint(kinds):
        raise PermissionDenied("This link is not valid.")
    # The expiry was rounded down to a whole second.
    if time.time() >= target["until"] + 1:
        raise PermissionDenied("This link has expired.")
    return target
