"""A prefix in a container of Azure Blob Storage."""

import base64
import functools
import heapq
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import IO, Any
from urllib.parse import quote

import requests
from azure.core.exceptions import AzureError, HttpResponseError
from azure.storage.blob import BlobPrefix, ContainerClient, LinearRetry, generate_blob_sas

from curation.storage.base import Entry, Storage, check_size_limit
from curation.storage.buckets import Bucket, fingerprint
from curation.storage.credentials import Credentials, account_in, clean_credentials
from curation.storage.uris import AZURE_SCHEME, has_dot_parts
from scenebox.errors import InvalidInput, NotFound, PermissionDenied, Unavailable

_BLOCK_BYTES = 16 * 2**20


class AzureContainer(Bucket):
    def __init__(self, root: str, excluded: Sequence[str], login: Credentials, version_id: str = "") -> None:
        self._account, self._container, *prefix = root.removeprefix(AZURE_SCHEME).split("/", 2)
        named = os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "")
        if login.uses_server_keys and account_in(named) == self._account:
            login = clean_credentials(root, secret=named) or login
        super().__init__(root, excluded, login, version_id)
        self._prefix = f"{prefix[0]}/" if prefix else ""
        self._endpoint = login.endpoint or f"https://{self._account}.blob.core.windows.net"

    def check(self) -> None:
        with self._calling("") as client:
            next(client.list_blobs(self._prefix, results_per_page=1), None)

    def stat(self, key: str) -> Entry:
        with self._calling(key) as client:
            blob = client.get_blob_client(self._name_of(key), version_id=self._version_id or None)
            return _entry(key, blob.get_blob_properties())

    def delete(self, key: str) -> None:
        with suppress(NotFound), self._calling(key) as client:
            client.delete_blob(self._name_of(key), delete_snapshots="include")

    def write(self, key: str, content: IO[bytes]) -> None:
        with self._calling(key) as client:
            client.upload_blob(self._name_of(key), content, overwrite=True, max_concurrency=4)

    def discard_unfinished(self, prefix: str, before: float) -> None:
        """Azure drops uncommitted blocks itself, after a week."""

    def presigned_url(self, key: str, seconds: int) -> str | None:
        """Only the account's key can sign. A shared access signature opens the whole container, and stays here."""
        if not self._login.secret or _is_signature(self._login.secret):
            return None
        name, expiry = self._name_of(key), datetime.now(UTC) + timedelta(seconds=seconds)
        signature = generate_blob_sas(
            self._account, self._container, name, account_key=self._login.secret, permission="r", expiry=expiry
        )
        return f"{self._login.public_endpoint or self._endpoint}/{self._container}/{quote(name)}?{signature}"

    def at_version(self, version_id: str) -> Storage:
        if version_id == "null":
            raise NotFound(f"No version of the file in {self.root} is known.")
        return super().at_version(version_id)

    def _objects(self, prefix: str, after: str) -> Iterator[Entry]:
        with self._calling(prefix[len(self._prefix) :]) as client:
            blobs = _walk(client, prefix, after) if _has_folders(client) else _in_byte_order(client.list_blobs(prefix))
            for blob in blobs:
                if blob.name > after:
                    yield _entry(blob.name, blob)._replace(modified=blob.last_modified.timestamp())

    def _download(self, key: str, max_bytes: int | None, write: Callable[[bytes], object]) -> Entry:
        with self._calling(key) as client:
            download = self._start_download(client, key)
            check_size_limit(download.size, max_bytes)
            for part in download.chunks():
                write(part)
            return _entry(key, download.properties)

    def _read_range(self, key: str, start: int, length: int) -> bytes:
        with self._calling(key) as client:
            return self._start_download(client, key, offset=start, length=length).readall()

    def _start_download(self, client: Any, key: str, **part: int) -> Any:
        return client.download_blob(self._name_of(key), version_id=self._version_id or None, decompress=False, **part)

    def _unusable_because(self, key: str) -> str | None:
        if has_dot_parts(key) or "\\" in key:
            return "its name has a backslash, or a '.' or '..' part, which Azure would take for another name"
        return super()._unusable_because(key)

    @contextmanager
    def _calling(self, key: str) -> Iterator[Any]:
        uri = self.uri(key) if key else self.root
        try:
            yield _client(os.getpid(), self._endpoint, self._account, self._container, self._login.secret)
        except AzureError as error:
            status, code = getattr(error, "status_code", None), getattr(error, "error_code", None)
            code = getattr(code, "value", code)
            if status == 404:
                raise NotFound(f"{'The container of ' * (code == 'ContainerNotFound')}{uri} does not exist.") from None
            if status in (401, 403):
                raise PermissionDenied(f"Azure refused access to {uri} ({code}). Check its secret.") from None
            if status == 409 and code == "BlobArchived":
                raise PermissionDenied(f"{uri} is in the archive tier, and must be rehydrated first.") from None
            if status and status >= 300:
                raise Unavailable(f"Azure answered {status} ({code}) for {uri}.") from None
            # Not the error's own text, which may quote a URL with its signature.
            raise Unavailable(f"Cannot reach {uri} at {self._endpoint} ({type(error).__name__}).") from None


@functools.lru_cache(maxsize=64)
def _client(pid: int, endpoint: str, account: str, container: str, secret: str) -> ContainerClient:
    """Keyed by process, because a forked worker must not share its parent's connections."""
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
        # Its own would pause for a minute, and jobs try again anyway.
        retry_policy=LinearRetry(backoff=1, retry_total=2, random_jitter_range=0),
        max_single_put_size=2 * _BLOCK_BYTES,
        max_block_size=_BLOCK_BYTES,
        max_single_get_size=_BLOCK_BYTES,
        max_chunk_get_size=_BLOCK_BYTES,
    )


def _is_signature(secret: str) -> bool:
    return "&sig=" in f"&{secret}"


def _entry(key: str, blob: Any) -> Entry:
    return Entry(key, blob.size, fingerprint(blob.size, blob.etag), blob.version_id or "")


def _has_folders(client: Any) -> bool:
    """Data Lake accounts do, and list a folder before names that come first in byte order."""
    try:
        return bool(client.get_account_information()["is_hns_enabled"])
    except HttpResponseError as error:
        if (error.status_code or 500) >= 500:
            raise
        return True  # The caller may not ask. Walking is right for any account, and only slower.


def _walk(client: Any, prefix: str, after: str) -> Iterator[Any]:
    for item in sorted(client.walk_blobs(prefix), key=lambda item: item.name):
        if not isinstance(item, BlobPrefix):
            yield item
        elif item.name > after or after.startswith(item.name):
            yield from _walk(client, item.name, after)


def _in_byte_order(blobs: Iterable[Any]) -> Iterator[Any]:
    """In the order of UTF-16, a name with a character beyond U+FFFF may come too early, and never too late."""
    early: list[tuple[str, Any]] = []
    for blob in blobs:
        if max(blob.name) > "\uffff":
            heapq.heappush(early, (blob.name, blob))
            continue
        while early and early[0][0] < blob.name:
            yield heapq.heappop(early)[1]
        yield blob
    yield from (blob for _, blob in sorted(early))
