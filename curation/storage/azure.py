"""Storage in a container of Azure Blob Storage."""

import base64
import functools
import heapq
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import IO, Any
from urllib.parse import quote

import requests
import urllib3
from azure.core.exceptions import AzureError, HttpResponseError
from azure.storage.blob import BlobPrefix, ContainerClient, LinearRetry, generate_blob_sas

from curation.storage.base import Entry, Storage, check_size_limit
from curation.storage.buckets import BrokenTransfer, Bucket, get_start_in_folder, make_fingerprint
from curation.storage.credentials import Credentials, clean_credentials, get_account_name
from curation.storage.uris import AZURE_SCHEME, has_dot_parts
from scenebox.errors import InvalidInput, NotFound, PermissionDenied, Unavailable

_BLOCK_BYTES = 16 * 2**20


class AzureContainer(Bucket):
    def __init__(self, root: str, excluded: Sequence[str], credentials: Credentials, version_id: str = "") -> None:
        self._account, self._container, *prefix = root.removeprefix(AZURE_SCHEME).split("/", 2)
        connection_string = os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "")
        if credentials.uses_server_keys and get_account_name(connection_string) == self._account:
            credentials = clean_credentials(root, secret=connection_string) or credentials
        super().__init__(root, excluded, credentials, version_id)
        self._prefix = f"{prefix[0]}/" if prefix else ""
        self._endpoint = credentials.endpoint or f"https://{self._account}.blob.core.windows.net"

    def check(self) -> None:
        with self._use_client("") as client:
            next(client.list_blobs(self._prefix, results_per_page=1), None)

    def stat(self, key: str) -> Entry:
        with self._use_client(key) as client:
            blob = client.get_blob_client(self._get_object_name(key), version_id=self._version_id or None)
            return _build_entry(key, blob.get_blob_properties())

    def delete(self, key: str) -> None:
        with suppress(NotFound), self._use_client(key) as client:
            client.delete_blob(self._get_object_name(key), delete_snapshots="include")

    def write(self, key: str, content: IO[bytes]) -> None:
        with self._use_client(key) as client:
            client.upload_blob(self._get_object_name(key), content, overwrite=True, max_concurrency=4)

    def discard_unfinished(self, prefix: str, before: float) -> None:
        """Do nothing, because Azure drops uncommitted blocks itself after a week."""

    def presigned_url(self, key: str, seconds: int) -> str | None:
        """Sign a URL with the account's key, or return None if there is no such key.

        A shared access signature is never handed out instead, because it opens the whole container.
        """
        if not self._credentials.secret or _is_signature(self._credentials.secret):
            return None
        name, expiry = self._get_object_name(key), datetime.now(UTC) + timedelta(seconds=seconds)
        signature = generate_blob_sas(
            self._account, self._container, name, account_key=self._credentials.secret, permission="r", expiry=expiry
        )
        return f"{self._credentials.public_endpoint or self._endpoint}/{self._container}/{quote(name)}?{signature}"

    def at_version(self, version_id: str) -> Storage:
        if version_id == "null":
            raise NotFound(f"No version of the file in {self.root} is known.")
        return super().at_version(version_id)

    def _list_objects(self, prefix: str, after: str) -> Iterator[Entry]:
        with self._use_client(prefix[len(self._prefix) :]) as client:
            if _has_hierarchical_namespace(client):
                blobs = _walk_folders(client, prefix, after)
            else:
                blobs = _sort_in_byte_order(client.list_blobs(prefix, start_from=_get_start(prefix, after)))
            for blob in blobs:
                yield _build_entry(blob.name, blob)._replace(modified=blob.last_modified.timestamp())

    def _list_page(self, prefix: str, cursor: str, limit: int) -> tuple[Sequence[Entry], str]:
        with self._use_client(prefix[len(self._prefix) :]) as client:
            pages = client.walk_blobs(prefix, results_per_page=limit).by_page(cursor or None)
            entries = [
                Entry(item.name, 0, "") if isinstance(item, BlobPrefix) else _build_entry(item.name, item)
                for item in next(pages, ())
            ]
            return entries, pages.continuation_token or ""

    def _download(self, key: str, max_bytes: int | None, write: Callable[[bytes], object]) -> Entry:
        with self._use_client(key) as client:
            download = self._start_download(client, key)
            check_size_limit(download.size, max_bytes)
            for part in download.chunks():
                write(part)
            return _build_entry(key, download.properties)

    def _read_range(self, key: str, start: int, length: int) -> bytes:
        with self._use_client(key) as client:
            return self._start_download(client, key, offset=start, length=length).readall()

    def _start_download(self, client: Any, key: str, **part: int) -> Any:
        return client.download_blob(
            self._get_object_name(key), version_id=self._version_id or None, decompress=False, **part
        )

    def _get_unusable_reason(self, key: str) -> str | None:
        if has_dot_parts(key) or "\\" in key:
            return "its name has a backslash, or a '.' or '..' part, which Azure would take for another name"
        return super()._get_unusable_reason(key)

    @contextmanager
    def _use_client(self, key: str) -> Iterator[Any]:
        """Yield the SDK's client, and turn its errors about this key into SceneBox's."""
        uri = self.uri(key) if key else self.root
        try:
            yield _get_client(os.getpid(), self._endpoint, self._account, self._container, self._credentials.secret)
        except AzureError as error:
            status, code = getattr(error, "status_code", None), getattr(error, "error_code", None)
            code = getattr(code, "value", code)
            if status == 404:
                missing = f"The container of {uri}" if code == "ContainerNotFound" else uri
                raise NotFound(f"{missing} does not exist.") from None
            if status in (401, 403):
                raise PermissionDenied(f"Azure refused access to {uri} ({code}). Check its secret.") from None
            if status == 409 and code == "BlobArchived":
                raise PermissionDenied(f"{uri} is in the archive tier, and must be rehydrated first.") from None
            if (status == 400 or code == "BlobUsesCustomerSpecifiedEncryption") and code:
                reason = str(error.message).partition("\n")[0]
                raise PermissionDenied(f"Azure refused access to {uri} ({code}): {reason}") from None
            if status and status >= 300:
                raise Unavailable(f"Azure answered {status} ({code}) for {uri}.") from None
            # The error's own text is left out, because it may quote a URL with its signature.
            raise Unavailable(f"Cannot reach {uri} at {self._endpoint} ({type(error).__name__}).") from None
        except urllib3.exceptions.HTTPError as error:  # The SDK lets a TLS fault in a body through.
            raise BrokenTransfer(f"The transfer of {uri} broke off ({type(error).__name__}).") from None


@functools.lru_cache(maxsize=64)
def _get_client(pid: int, endpoint: str, account: str, container: str, secret: str) -> ContainerClient:
    """Return a cached client. `pid` is in the cache key, so that a fork does not share its parent's connections."""
    credential: Any = secret or None
    if secret and not _is_signature(secret):
        try:
            base64.b64decode(secret, validate=True)
        except ValueError:
            raise InvalidInput("The secret is neither an account's key nor a shared access signature.") from None
        credential = {"account_name": account, "account_key": secret}
    session = requests.Session()
    session.mount(endpoint, requests.adapters.HTTPAdapter(pool_maxsize=64))
    return ContainerClient(
        endpoint,
        container,
        credential,
        session=session,
        connection_timeout=10,
        read_timeout=30,
        # The SDK's default policy would pause for a minute, and jobs try again anyway.
        retry_policy=LinearRetry(backoff=1, retry_total=2, random_jitter_range=0),
        max_single_put_size=2 * _BLOCK_BYTES,
        max_block_size=_BLOCK_BYTES,
        max_single_get_size=_BLOCK_BYTES,
        max_chunk_get_size=_BLOCK_BYTES,
    )


def _is_signature(secret: str) -> bool:
    return "&sig=" in f"&{secret}"


def _build_entry(key: str, blob: Any) -> Entry:
    return Entry(key, blob.size, make_fingerprint(blob.size, blob.etag), blob.version_id or "")


def _has_hierarchical_namespace(client: Any) -> bool:
    """Return whether this is a Data Lake account, whose flat listing is not in byte order."""
    try:
        return bool(client.get_account_information()["is_hns_enabled"])
    except HttpResponseError as error:
        if (error.status_code or 500) >= 500:
            raise
        return True  # These keys may not ask. Walking the folders is right for any account, and only slower.


def _get_start(prefix: str, after: str) -> str | None:
    """Return `after` up to the first character whose place in Azure's UTF-16 order is not that in byte order."""
    start = re.split(r"[^\0-\ud7ff]", after[len(prefix) :], maxsplit=1)[0] if after.startswith(prefix) else ""
    return prefix + start if start else None


def _walk_folders(client: Any, prefix: str, after: str) -> Iterator[Any]:
    """Yield blobs in byte order, folder by folder. Folders that lie wholly before `after` are not entered."""
    start = get_start_in_folder(prefix, after) or None
    try:
        items = list(client.walk_blobs(prefix, start_from=start))
    except HttpResponseError as error:
        if not (start and error.status_code == 400):
            raise
        items = list(client.walk_blobs(prefix))  # Azure promises `start_from` here for only one level of folders.
    for item in sorted(items, key=lambda item: item.name):
        if not isinstance(item, BlobPrefix):
            yield item
        elif item.name > after or after.startswith(item.name):
            yield from _walk_folders(client, item.name, after)


def _sort_in_byte_order(blobs: Iterable[Any]) -> Iterator[Any]:
    """Turn a listing in Azure's UTF-16 order into byte order, without holding all of it.

    A name with a character beyond U+FFFF may come too early but never too late, so only those are held back.
    """
    early: list[tuple[str, Any]] = []
    for blob in blobs:
        if max(blob.name) > "\uffff":
            heapq.heappush(early, (blob.name, blob))
            continue
        while early and early[0][0] < blob.name:
            yield heapq.heappop(early)[1]
        yield blob
    yield from (blob for _, blob in sorted(early))
