"""A prefix in an S3 bucket, through boto3 and its usual `AWS_*` settings."""

import functools
import io
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import IO, Any

import boto3
from boto3.exceptions import S3UploadFailedError
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, ParamValidationError

from curation.storage.base import Entry, OutOfBounds, Skipped, Storage, is_hidden, refuse_if_larger
from curation.storage.uris import S3_SCHEME, contains, has_dot_parts, resolved, unusable_because
from scenebox.errors import InvalidInput, NotFound, PermissionDenied, Unavailable

_CONFIG = Config(
    signature_version="s3v4",
    max_pool_connections=64,
    connect_timeout=10,
    read_timeout=30,
    retries={"mode": "standard", "max_attempts": 3},
    # Many S3-compatible services refuse the newer checksum headers, and we keep digests of our own.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)
_UPLOADS = TransferConfig(multipart_threshold=32 * 2**20, multipart_chunksize=16 * 2**20, max_concurrency=4)
_client_lock = threading.Lock()


def _client(endpoint: str | None = None) -> Any:
    with _client_lock:
        return _client_of_process(os.getpid(), endpoint)


@functools.cache
def _client_of_process(pid: int, endpoint: str | None) -> Any:
    """Keyed by process, because a forked worker must not share its parent's connections."""
    try:
        return boto3.session.Session().client("s3", endpoint_url=endpoint, config=_CONFIG)
    except ValueError as error:
        raise InvalidInput(
            f"The server's S3 settings are wrong. {error}. An endpoint starts with http(s)://."
        ) from None


class Bucket(Storage):
    def __init__(self, root: str, excluded: Sequence[str], version_id: str = "") -> None:
        super().__init__(root, excluded)
        self._version = {"VersionId": version_id} if version_id else {}
        self._bucket, _, prefix = root.removeprefix(S3_SCHEME).partition("/")
        self._prefix = f"{prefix}/" if prefix else ""

    def check(self) -> None:
        with _explained(self.root):
            _client().list_objects_v2(Bucket=self._bucket, Prefix=self._prefix, MaxKeys=1)

    def list(self, prefix: str = "", after: str = "") -> Iterator[Entry | Skipped]:
        start = {"StartAfter": self._prefix + after} if after else {}
        with _explained(self.uri(prefix)):
            paginator = _client().get_paginator("list_objects_v2")
            for page in paginator.paginate(Bucket=self._bucket, Prefix=self._prefix + prefix, **start):
                for item in page.get("Contents", []):
                    key = item["Key"][len(self._prefix) :]
                    if reason := self._unusable_because(key):
                        yield Skipped(key, f"Cannot use this object: {reason}.")
                    elif self._is_data(key, prefix):
                        yield Entry(key, item["Size"], _fingerprint(item["Size"], item))

    def stat(self, key: str) -> Entry:
        with _explained(self.uri(key)):
            return _entry(key, _client().head_object(**self._address(key)))

    def read(self, key: str, max_bytes: int | None = None) -> tuple[bytes, Entry]:
        with _explained(self.uri(key)):
            response = _client().get_object(**self._address(key))
            try:
                refuse_if_larger(response["ContentLength"], max_bytes)
                return response["Body"].read(), _entry(key, response)
            finally:
                response["Body"].close()

    def fetch(self, key: str, max_bytes: int | None = None) -> tuple[IO[bytes], Entry]:
        with _explained(self.uri(key)), ExitStack() as on_failure:
            response = _client().get_object(**self._address(key))
            with closing(response["Body"]) as body:
                refuse_if_larger(response["ContentLength"], max_bytes)
                file = on_failure.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(body, file, 2**20)
            file.seek(0)
            on_failure.pop_all()
            return file, _entry(key, response)

    def delete(self, key: str) -> None:
        with _explained(self.uri(key)):
            _client().delete_object(**self._address(key))

    def open(self, key: str) -> IO[bytes]:
        return io.BufferedReader(_RangeReader(self._address(key), self.uri(key), self.stat(key).size), 2**20)

    def write(self, key: str, content: IO[bytes]) -> None:
        with _explained(self.uri(key)):
            _client().upload_fileobj(content, **self._address(key), Config=_UPLOADS)

    def presigned_url(self, key: str, seconds: int, endpoint: str | None = None) -> str | None:
        if has_dot_parts(key):
            return None  # A browser would ask for another key.
        with _explained(self.uri(key)):
            return _client(endpoint).generate_presigned_url("get_object", self._address(key), seconds)

    def at_version(self, version_id: str) -> Storage:
        return Bucket(self.root, self._excluded, version_id)

    def _unusable_because(self, key: str) -> str | None:
        """A key with `..` is read only if it stays in the source even where a server or proxy resolves it."""
        if has_dot_parts(key):
            readings = [resolved(self.uri(key)), resolved(self.uri(key.replace("//", "/_/")))]
            if not all(contains(self.root, uri) and not self._is_excluded(uri) for uri in readings):
                return "its key has a '..' part that leads out of the source"
        return unusable_because(self.uri(key))

    def _is_data(self, key: str, prefix: str) -> bool:
        parts = key[len(prefix) :].split("/")
        return parts[-1] != "" and not any(map(is_hidden, parts)) and not self._is_excluded(self.uri(key))

    def _address(self, key: str) -> dict[str, str]:
        if reason := self._unusable_because(key):
            raise OutOfBounds(f"{self.uri(key)} is not read: {reason}.")
        if self._is_excluded(self.uri(key)):
            raise OutOfBounds(f"{self.uri(key)} is among SceneBox's own files, so it is not read.")
        return {"Bucket": self._bucket, "Key": self._prefix + key, **self._version}


class _RangeReader(io.RawIOBase):
    def __init__(self, address: dict[str, str], uri: str, size: int) -> None:
        self._address, self._uri, self._size = address, uri, size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        last = min(self._position + len(buffer), self._size) - 1
        if last < self._position:
            return 0
        with _explained(self._uri):
            data = _client().get_object(**self._address, Range=f"bytes={self._position}-{last}")["Body"].read()
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def _fingerprint(size: int, item: dict[str, Any]) -> str:
    return f"{size}-" + item.get("ETag", "").strip('"')


def _entry(key: str, response: dict[str, Any]) -> Entry:
    size, version_id = response["ContentLength"], response.get("VersionId", "")
    return Entry(key, size, _fingerprint(size, response), "" if version_id == "null" else version_id)


@contextmanager
def _explained(uri: str) -> Iterator[None]:
    try:
        yield
    except NoCredentialsError:
        raise PermissionDenied(
            f"The server has no credentials for {uri}. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY there."
        ) from None
    except ParamValidationError as error:
        raise InvalidInput(f"{uri} is not a valid S3 address: {error}") from None
    except ClientError as error:
        status, code = (
            error.response["ResponseMetadata"]["HTTPStatusCode"],
            error.response["Error"].get("Code"),
        )
        if status == 404:
            bucket = "The bucket of " if code == "NoSuchBucket" else ""
            raise NotFound(f"{bucket}{uri} does not exist.") from None
        if status in (401, 403):
            raise PermissionDenied(f"S3 refused access to {uri} ({code}). Check the server's keys.") from None
        raise Unavailable(f"S3 answered {status} ({code}) for {uri}.") from None
    except (BotoCoreError, S3UploadFailedError) as error:
        raise Unavailable(f"Cannot reach {uri}: {error}") from None
