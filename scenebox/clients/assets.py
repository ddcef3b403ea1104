"""The client's calls that register sources, read and edit one asset, and get the URLs of originals."""

import os
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Any

from scenebox.clients.jobs import warn_about_problems
from scenebox.clients.results import Asset, Source
from scenebox.clients.transport import Transport, as_list, quote_segment
from scenebox.constants import MAX_URLS_PER_REQUEST, AssetsConstants
from scenebox.errors import InvalidInput

_ASSET_TYPES = (AssetsConstants.IMAGES_ASSET_ID, AssetsConstants.VIDEOS_ASSET_ID, AssetsConstants.LIDARS_ASSET_ID)


class AssetManager:
    """Gives access to assets' original files. Get one from `SceneEngineClient.get_asset_manager`."""

    def __init__(self, transport: Transport, asset_type: str) -> None:
        if asset_type not in _ASSET_TYPES:
            raise InvalidInput(f"{asset_type!r} is not an asset type. Use one of AssetsConstants.")
        self.asset_type = asset_type
        self._transport = transport

    def get_url_in_batch(self, ids: Iterable[str]) -> dict[str, str]:
        """Return a URL of each asset's original, by asset id. The URLs need no token, and they expire.

        Args:
            ids: The assets' ids.
        """
        asset_ids = as_list(ids)
        urls: dict[str, str] = {}
        for start in range(0, len(asset_ids), MAX_URLS_PER_REQUEST):
            batch = asset_ids[start : start + MAX_URLS_PER_REQUEST]
            urls |= self._transport.call("POST", "asset-urls/", {"ids": batch})["urls"]
        return urls


class AssetCalls:
    """The methods of `SceneEngineClient` for sources and single assets."""

    _transport: Transport

    def sources(self) -> list[Source]:
        """Return the folders and prefixes that the project may read. Each has its `id`, `uri` and `created_at`."""
        return list(self._transport.pages("sources/"))

    def add_source(
        self,
        source: str | os.PathLike[str],
        *,
        endpoint: str = "",
        key_id: str = "",
        secret: str = "",
        region: str = "",
        public_endpoint: str = "",
    ) -> None:
        """Let the project read a folder or a prefix in a bucket, without indexing it. This needs an administrator.

        An endpoint and keys apply to everything under the prefix, and replace those that it had.

        Args:
            source: The folder or prefix, as the server sees it.
            endpoint: The address at which the server reaches the storage service.
            key_id: The id of the access key.
            secret: The secret of the access key. The server stores it encrypted.
            region: The bucket's region.
            public_endpoint: The address at which clients reach the storage service, if that is another.
        """
        request = {
            "uri": source_uri(source),
            "secret": secret,
            "endpoint": endpoint,
            "public_endpoint": public_endpoint,
            "region": region,
            "key_id": key_id,
        }
        self._transport.call("POST", "sources/", request)

    def asset(self, asset_id: str) -> Asset:
        """Return one asset, with the annotations of every label source.

        Args:
            asset_id: The asset's id.
        """
        return self._transport.call("GET", f"assets/{quote_segment(asset_id)}/")

    def update_metadata(self, asset_id: str, values: Mapping[str, Any], remove: Iterable[str] = ()) -> None:
        """Change one asset's metadata. A value that cannot be stored as it is, such as NaN, is replaced with a warning.

        Args:
            asset_id: The asset to change.
            values: The top-level keys to set, as `dict.update` would.
            remove: The top-level keys to delete.
        """
        request = {"values": values, "remove": as_list(remove)}
        response = self._transport.call("PATCH", f"assets/{quote_segment(asset_id)}/metadata/", request)
        warn_about_problems(response["problems"], stacklevel=3)

    def get_asset_manager(self, asset_type: str = AssetsConstants.IMAGES_ASSET_ID) -> AssetManager:
        """Return an `AssetManager`. `asset_type` must be one of `scenebox.constants.AssetsConstants`.

        Args:
            asset_type: `"images"`, `"videos"` or `"lidars"`.
        """
        return AssetManager(self._transport, asset_type)


def source_uri(source: str | os.PathLike[str]) -> str:
    """Return a source as it is sent to the server.

    A relative path that exists on this machine is made absolute, or it would mean one beside the server's process.
    """
    uri = source.as_posix() if isinstance(source, PurePath) else os.fspath(source)
    if os.path.isdir(uri) and not uri.startswith("/"):
        return os.path.abspath(uri)
    return uri
