"""What a browser shows of an asset. Small previews are made on first view, and kept under the original's digest."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from curation import storage
from curation.assets.models import Asset
from curation.assets.probing import file_digest
from curation.assets.sources import open_source
from curation.assets.store import open_store
from curation.formats import images, media, point_clouds
from curation.formats.crops import Crop, make_crop
from scenebox.errors import IntegrityError, NotFound

Facts = dict[str, Any]
_THUMBNAIL = ".jpg"


def get_thumbnail(asset: Asset) -> bytes:
    return _kept(asset, _THUMBNAIL, media.make_thumbnail)


def get_crop(asset: Asset, crop: Crop) -> bytes:
    return _kept(asset, f"-{crop}.jpg", lambda facts, file: make_crop(facts, file, crop))


def get_sampled_points(asset: Asset) -> bytes:
    return _kept(asset, ".points", lambda facts, file: point_clouds.sample_points(file, facts))


def get_full_image(asset: Asset) -> tuple[bytes, str]:
    """The upright image at full size, and its content type. It is as large as the original, so it is not kept."""
    with open_original(asset) as (facts, file):
        data, format = images.encode_for_browser(file.read(), facts)
    return data, media.CONTENT_TYPES[format]


def get_properties(asset: Asset) -> Facts:
    """Reads the file if the asset was added without that."""
    if "sha256" in asset.properties:
        return asset.properties
    with open_original(asset) as (facts, _):
        return facts


def preview_key(project_id: int, digest: str, ending: str = _THUMBNAIL) -> str:
    if not digest:
        raise NotFound("Nothing is kept of an asset that has not been read.")
    return f"projects/{project_id}/thumbnails/{digest[:2]}/{digest}{ending}"


@contextmanager
def open_original(asset: Asset) -> Iterator[tuple[Facts, IO[bytes]]]:
    """Refuses a file that has changed, on which the annotations would be drawn wrongly."""
    place, digest = open_source(asset.project_id, asset.source.uri), asset.properties.get("sha256")
    key = storage.relative_to(place.root, asset.uri)
    if digest and asset.properties["type"] == "video" and place.stat(key).fingerprint == asset.fingerprint:
        with place.open(key) as file:  # A poster needs only a small part of a large file.
            yield asset.properties, file
        return
    limit = media.MAX_BYTES[asset.properties["type"]]
    # An image is read once, so that it cannot be overwritten between its check and its use.
    file = io.BytesIO(place.read(key, limit)[0]) if asset.properties["type"] == "image" else place.fetch(key, limit)[0]
    with file:
        if digest and file_digest(file) != digest:
            raise IntegrityError(f"{asset.uri} has changed since it was indexed. Index its source again.")
        facts = asset.properties if digest else asset.properties | media.read_media_info(key, file)
        file.seek(0)
        yield facts, file


def _kept(asset: Asset, ending: str, make: Callable[[Facts, IO[bytes]], bytes]) -> bytes:
    digest = asset.properties.get("sha256", "")
    with suppress(NotFound):
        return open_store().read(preview_key(asset.project_id, digest, ending))[0]
    with open_original(asset) as (facts, file):
        made = make(facts, file)
    if digest:
        open_store().write(preview_key(asset.project_id, digest, ending), io.BytesIO(made))
    return made


def playable_copy_key(asset: Asset) -> str:
    return preview_key(asset.project_id, asset.properties.get("sha256", ""), ".webm")


def find_playable_copy(asset: Asset) -> str | None:
    """In the store, if the copy has been made."""
    try:
        return open_store().stat(playable_copy_key(asset)).key
    except NotFound:
        return None
