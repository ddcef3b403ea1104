"""The store of derived files, and expiring URLs for them and for originals."""

import time
from typing import Any

from django.conf import settings
from django.core import signing
from django.urls import reverse

from curation import storage
from curation.assets.models import Asset
from curation.assets.sources import open_source
from scenebox.errors import PermissionDenied

_SALT = "scenebox.files"


def open_store() -> storage.Storage:
    return storage.open_storage(settings.SCENEBOX_STORE)


class UrlSigner:
    """A bucket serves its own files. Those in a folder go through the server at `base_url`."""

    def __init__(self, base_url: str) -> None:
        self._base_url = base_url.rstrip("/")
        self.expires_at = int(time.time()) + settings.SCENEBOX_URL_TTL

    def stored(self, key: str) -> str:
        return self._presigned(open_store(), key) or self._own({"key": key}, key.rpartition("/")[2])

    def original(self, asset: Asset) -> str:
        place = open_source(asset.source.uri)
        name = f"{asset.pk}.{asset.facts.get('format', 'bin')}"
        key = storage.relative_to(place.root, asset.uri)
        return self._presigned(place, key) or self._own({"asset": asset.pk}, name)

    def _presigned(self, place: storage.Storage, key: str) -> str | None:
        return place.presigned_url(key, settings.SCENEBOX_URL_TTL, settings.SCENEBOX_S3_PUBLIC_ENDPOINT)

    def _own(self, target: dict[str, Any], name: str) -> str:
        grant = signing.Signer(salt=_SALT).sign_object(target | {"until": self.expires_at, "name": name})
        return self._base_url + reverse("file", args=[grant, name])


def read_grant(grant: str, name: str) -> dict[str, Any]:
    try:
        target = signing.Signer(salt=_SALT).unsign_object(grant)
    except signing.BadSignature:
        target = None
    if target is None or target["name"] != name:
        raise PermissionDenied("This link is not valid.")
    # The expiry was rounded down to a whole second.
    if time.time() >= target["until"] + 1:
        raise PermissionDenied("This link has expired.")
    return target
