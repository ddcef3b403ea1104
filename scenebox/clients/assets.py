from collections.abc import Iterable

from scenebox.clients.transport import Transport, as_list
from scenebox.constants import MAX_URLS_PER_REQUEST
from scenebox.errors import InvalidInput


class AssetManager:
    def __init__(self, transport: Transport, asset_type: str) -> None:
        if asset_type not in ("images", "videos", "lidars"):
            raise InvalidInput(f"{asset_type!r} is not an asset type. Use one of AssetsConstants.")
        self.asset_type = asset_type
        self._transport = transport

    def get_url_in_batch(self, ids: Iterable[str]) -> dict[str, str]:
        """Expiring URLs of the originals, by asset id. They need no token."""
        wanted = as_list(ids)
        urls: dict[str, str] = {}
        for start in range(0, len(wanted), MAX_URLS_PER_REQUEST):
            batch = wanted[start : start + MAX_URLS_PER_REQUEST]
            urls |= self._transport.call("POST", "asset-urls/", {"ids": batch})["urls"]
        return urls
