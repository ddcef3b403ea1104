"""Thumbnails are made on first view, and kept under the digest of the original."""

import io
from contextlib import suppress

from curation import storage
from curation.assets.models import Asset
from curation.assets.probing import digest_of
from curation.assets.sources import open_source
from curation.assets.store import open_store
from curation.formats import media
from scenebox.errors import IntegrityError, NotFound


def thumbnail(asset: Asset) -> bytes:
    digest = asset.facts.get("sha256")
    key = f"projects/{asset.project_id}/thumbnails/{str(digest)[:2]}/{digest}.jpg"
    with suppress(NotFound):
        return open_store().read(key)[0]
    small = _make(asset, digest)
    if digest:
        open_store().write(key, io.BytesIO(small))
    return small


def _make(asset: Asset, digest: str | None) -> bytes:
    place = open_source(asset.source.uri)
    key = storage.relative_to(place.root, asset.uri)
    if digest and asset.facts["type"] == "video" and place.stat(key).fingerprint == asset.fingerprint:
        with place.open(key) as file:  # A poster needs only a small part of a large file.
            return media.make_thumbnail(asset.facts, file)
    file, _ = place.fetch(key, media.MAX_BYTES[asset.facts["type"]])
    with file:
        if digest and digest_of(file) != digest:
            raise IntegrityError(f"{asset.uri} has changed since it was indexed. Index its source again.")
        facts = asset.facts if digest else asset.facts | media.read_facts(key, file)
        file.seek(0)
        return media.make_thumbnail(facts, file)
