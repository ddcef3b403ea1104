"""Makes what a browser shows of an asset. Previews are made on first view, and cached by the file's digest."""

import fcntl
import io
import logging
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import IO, Any

from django.conf import settings
from django.db import OperationalError

from curation.assets.models import Asset
from curation.assets.probing import file_digest
from curation.assets.sources import locate_original
from curation.assets.store import open_store
from curation.core.slots import without_slot
from curation.formats import images, media, point_clouds
from curation.formats.crops import Crop, make_crop
from curation.limits.quotas import reserving_space
from scenebox.errors import IntegrityError, NotFound, PermissionDenied, QuotaExceeded, Unavailable

logger = logging.getLogger(__name__)

Properties = dict[str, Any]
_THUMBNAIL = ".jpg"
_DIGEST_CHARACTERS = 64
_HUGE_PIXELS = 30_000_000
_MAX_MEASUREMENT_AGE = timedelta(minutes=1)


@dataclass(frozen=True)
class FrozenAsset:
    """An asset as a version recorded it. It may have changed since, or be gone."""

    pk: int
    project_id: int
    version: str
    metadata: dict[str, Any]
    annotations: list[dict[str, Any]]
    open_file: Callable[[], IO[bytes]]
    """This opens a copy of the original that has the recorded digest."""

    @property
    def properties(self) -> Properties:
        return self.metadata["asset"]


def get_thumbnail(asset: Asset | FrozenAsset) -> bytes:
    if asset.properties["type"] == "file":
        return media.make_placeholder()
    return _get_or_make_preview(asset, _THUMBNAIL, media.make_thumbnail)


def get_crop(asset: Asset | FrozenAsset, crop: Crop) -> bytes:
    return _get_or_make_preview(asset, f"-{crop}.jpg", lambda properties, file: make_crop(properties, file, crop))


def get_sampled_points(asset: Asset | FrozenAsset) -> bytes:
    return _get_or_make_preview(asset, ".points", lambda properties, file: point_clouds.sample_points(file, properties))


def get_full_image(asset: Asset | FrozenAsset) -> tuple[bytes, str]:
    """Return the upright image as the viewer shows it, and its content type.

    It is kept only for a huge image, which takes seconds to convert. Others are not worth their space.
    """
    if _is_huge(asset.properties) and not images.is_shown_unchanged(asset.properties, asset.properties["bytes"]):
        data = _get_or_make_preview(
            asset, "-full.jpg", lambda properties, file: images.encode_for_browser(file.read(), properties)[0]
        )
        return data, media.CONTENT_TYPES["jpg"]
    with open_original(asset) as (properties, file):
        data, format = images.encode_for_browser(file.read(), properties)
    return data, media.CONTENT_TYPES[format]


def get_properties(asset: Asset | FrozenAsset) -> Properties:
    """Return the asset's properties. If its file has never been read, it is read now."""
    if "sha256" in asset.properties or asset.properties["type"] == "file":
        return asset.properties
    with open_original(asset) as (properties, _):
        return properties


def preview_key(project_id: int, digest: str, ending: str = _THUMBNAIL) -> str:
    if not digest:
        raise NotFound("Nothing is kept of an asset that has not been read.")
    return f"projects/{project_id}/thumbnails/{digest[:2]}/{digest}{ending}"


def find_preview_keys(folder: str, digests: Collection[str]) -> list[str]:
    """Return the keys of the thumbnails, crops, points and playable copies in a folder. Each starts with its digest."""
    keys = (entry.key for entry in open_store().list_if_exists(f"{folder}/"))
    return [key for key in keys if key.rpartition("/")[2][:_DIGEST_CHARACTERS] in digests]


def delete_previews(project_id: int, digests: Collection[str]) -> None:
    """Have the previews of these files made again on their next view."""
    for folder in {preview_key(project_id, digest).rpartition("/")[0] for digest in digests}:
        for key in find_preview_keys(folder, digests):
            open_store().delete(key)


@contextmanager
def open_original(asset: Asset | FrozenAsset) -> Iterator[tuple[Properties, IO[bytes]]]:
    """Yield the asset's properties and its open file. A changed file raises, since the annotations would not fit it."""
    if isinstance(asset, FrozenAsset):
        with asset.open_file() as recorded:
            yield asset.properties, recorded
        return
    source, key = locate_original(asset)
    digest = asset.properties.get("sha256")
    if digest and asset.properties["type"] in ("video", "log") and source.stat(key).fingerprint == asset.fingerprint:
        with source.open(key) as file:  # A poster needs only a small part of a large file.
            yield asset.properties, file
        return
    limit = media.MAX_BYTES[asset.properties["type"]]
    if asset.properties["type"] == "image":
        # An image is read into memory, so that it cannot be overwritten between its check and its use.
        file = io.BytesIO(source.read(key, limit)[0])
    else:
        file, _ = source.fetch(key, limit)
    with file:
        if digest and file_digest(file) != digest:
            raise IntegrityError(f"{asset.uri} has changed since it was indexed. Index its source again.")
        properties = asset.properties if digest else asset.properties | media.read_media_info(key, file)
        file.seek(0)
        yield properties, file


def _get_or_make_preview(
    asset: Asset | FrozenAsset, ending: str, make: Callable[[Properties, IO[bytes]], bytes]
) -> bytes:
    digest = asset.properties.get("sha256", "")
    with suppress(NotFound):
        return open_store().read(preview_key(asset.project_id, digest, ending))[0]
    with ExitStack() as locks:
        if _is_huge(asset.properties):
            locks.enter_context(_lock_huge_images())
            with suppress(NotFound):  # The request that had the lock may have made it.
                return open_store().read(preview_key(asset.project_id, digest, ending))[0]
        with open_original(asset) as (properties, file):
            preview = make(properties, file)
        if digest:
            _keep_preview(asset.project_id, preview_key(asset.project_id, digest, ending), preview)
    return preview


def _keep_preview(project_id: int, key: str, preview: bytes) -> None:
    """Store a preview if there is room. It can be shown all the same, and is then made again next time."""
    try:
        with reserving_space(project_id, len(preview), max_age=_MAX_MEASUREMENT_AGE):
            open_store().write(key, io.BytesIO(preview))
    except QuotaExceeded:
        pass
    except (Unavailable, PermissionDenied, OperationalError) as error:
        logger.warning("A preview is shown without being kept: %s", error)


def _is_huge(properties: Properties) -> bool:
    return properties["type"] == "image" and properties.get("width", 0) * properties.get("height", 0) > _HUGE_PIXELS


@contextmanager
def _lock_huge_images() -> Iterator[None]:
    """Let one request of all this server's processes decode a huge image. The others wait without their slots."""
    with ExitStack() as cleanup:
        with suppress(OSError):  # Without a data directory or its locks, each process still has its pixel budget.
            folder = os.open(settings.SCENEBOX_DATA_DIR, os.O_RDONLY)
            cleanup.callback(os.close, folder)
            with without_slot():
                fcntl.flock(folder, fcntl.LOCK_EX)
        yield


def playable_copy_key(asset: Asset | FrozenAsset) -> str:
    return preview_key(asset.project_id, asset.properties.get("sha256", ""), ".webm")


def find_playable_copy(asset: Asset | FrozenAsset) -> str | None:
    """Return the store's key of the video's playable copy, or None if none has been made."""
    try:
        return open_store().stat(playable_copy_key(asset)).key
    except NotFound:
        return None
