"""Storage in a bucket of S3, or of a service that speaks its protocol, as Google Cloud Storage does."""

import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import IO, Any

import boto3
import botocore.session
from boto3.exceptions import S3UploadFailedError
from boto3.s3.transfer import TransferConfig
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, ParamValidationError
from botocore.utils import parse_timestamp

from curation.storage.base import Entry, check_size_limit
from curation.storage.buckets import Bucket, make_fingerprint
from curation.storage.credentials import Credentials
from curation.storage.uris import GOOGLE_SCHEME, has_dot_parts
from scenebox.errors import InvalidInput, NotFound, PermissionDenied, Unavailable

GOOGLE_ENDPOINT = "https://storage.googleapis.com"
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
_UPLOAD_CONFIG = TransferConfig(multipart_threshold=32 * 2**20, multipart_chunksize=16 * 2**20, max_concurrency=4)
_client_lock = threading.Lock()


class S3Bucket(Bucket):
    def __init__(self, root: str, excluded: Sequence[str], credentials: Credentials, version_id: str = "") -> None:
        if root.startswith(GOOGLE_SCHEME):
            credentials = replace(
                credentials, endpoint=credentials.endpoint or GOOGLE_ENDPOINT, region=credentials.region or "auto"
            )
        super().__init__(root, excluded, credentials, version_id)
        self._bucket, _, prefix = root.partition("://")[2].partition("/")
        self._prefix = f"{prefix}/" if prefix else ""

    def check(self) -> None:
        with self._use_client("") as client:
            client.list_objects_v2(Bucket=self._bucket, Prefix=self._prefix, MaxKeys=1)

    def stat(self, key: str) -> Entry:
        with self._use_client(key) as client:
            return self._build_entry(key, client.head_object(**self._get_object_params(key)))

    def delete(self, key: str) -> None:
        with suppress(NotFound), self._use_client(key) as client:  # Unlike S3, Google answers 404 here.
            client.delete_object(**self._get_object_params(key))

    def write(self, key: str, content: IO[bytes]) -> None:
        with self._use_client(key) as client:
            client.upload_fileobj(content, **self._get_object_params(key), Config=_UPLOAD_CONFIG)

    def discard_unfinished(self, prefix: str, before: float) -> None:
        with self._use_client(prefix) as client:
            paginator = client.get_paginator("list_multipart_uploads")
            for page in paginator.paginate(Bucket=self._bucket, Prefix=self._prefix + prefix):
                for upload in page.get("Uploads", []):
                    if "Initiated" in upload and upload["Initiated"].timestamp() < before:
                        client.abort_multipart_upload(
                            Bucket=self._bucket, Key=upload["Key"], UploadId=upload["UploadId"]
                        )

    def presigned_url(self, key: str, seconds: int) -> str | None:
        if has_dot_parts(key):
            return None  # A browser would resolve the dots, and ask for another key.
        with self._use_client(key) as client:
            region = self._credentials.region or _find_region(client, self._bucket)
        signing = replace(
            self._credentials, region=region, endpoint=self._credentials.public_endpoint or self._credentials.endpoint
        )
        with self._use_client(key, signing) as client:
            return client.generate_presigned_url("get_object", self._get_object_params(key), seconds)

    def _list_objects(self, prefix: str, after: str) -> Iterator[Entry]:
        start = {"StartAfter": after} if after else {}
        with self._use_client(prefix[len(self._prefix) :]) as client:
            for page in client.get_paginator("list_objects_v2").paginate(Bucket=self._bucket, Prefix=prefix, **start):
                yield from map(_describe_listed, page.get("Contents", []))

    def _list_page(self, prefix: str, cursor: str, limit: int) -> tuple[Sequence[Entry], str]:
        start = {"ContinuationToken": cursor} if cursor else {}
        with self._use_client(prefix[len(self._prefix) :]) as client:
            page = client.list_objects_v2(Bucket=self._bucket, Prefix=prefix, Delimiter="/", MaxKeys=limit, **start)
        folders = [Entry(item["Prefix"], 0, "") for item in page.get("CommonPrefixes", [])]
        return [*folders, *map(_describe_listed, page.get("Contents", []))], page.get("NextContinuationToken", "")

    def _download(self, key: str, max_bytes: int | None, write: Callable[[bytes], object]) -> Entry:
        with self._use_client(key) as client:
            response = client.get_object(**self._get_object_params(key))
            with closing(response["Body"]) as body:
                entry = self._build_entry(key, response)
                check_size_limit(entry.size, max_bytes)
                while part := body.read(2**20):
                    write(part)
                return entry

    def _read_range(self, key: str, start: int, length: int) -> bytes:
        with self._use_client(key) as client:
            return client.get_object(**self._get_object_params(key), Range=f"bytes={start}-{start + length - 1}")[
                "Body"
            ].read()

    def _get_object_params(self, key: str) -> dict[str, str]:
        version = {"VersionId": self._version_id} if self._version_id else {}
        return {"Bucket": self._bucket, "Key": self._get_object_name(key), **version}

    def _build_entry(self, key: str, response: dict[str, Any]) -> Entry:
        if "ContentLength" not in response:  # Google omits it when it unpacks an object that is stored with gzip.
            raise InvalidInput(f"{self.uri(key)} is sent without its size. Store it without a Content-Encoding.")
        size, version_id = response["ContentLength"], response.get("VersionId", "")
        return Entry(
            key, size, make_fingerprint(size, response.get("ETag", "")), "" if version_id == "null" else version_id
        )

    @contextmanager
    def _use_client(self, key: str, credentials: Credentials | None = None) -> Iterator[Any]:
        """Yield boto3's client, and turn its errors about this key into SceneBox's."""
        uri = self.uri(key) if key else self.root
        try:
            with _client_lock:
                client = _get_client(os.getpid(), credentials or self._credentials, self._credentials.uses_server_keys)
            yield client
        except NoCredentialsError:
            raise PermissionDenied(
                f"There are no credentials for {uri}. Give it keys, "
                "or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY on the server."
            ) from None
        except ParamValidationError as error:
            raise InvalidInput(f"{uri} is not a valid S3 address: {error}") from None
        except ClientError as error:
            status, code = error.response["ResponseMetadata"]["HTTPStatusCode"], error.response["Error"].get("Code")
            if status == 404:
                missing = f"The bucket of {uri}" if code == "NoSuchBucket" else uri
                raise NotFound(f"{missing} does not exist.") from None
            if status in (401, 403):
                whose = "the server's" if self._credentials.uses_server_keys else "its"
                raise PermissionDenied(f"S3 refused access to {uri} ({code}). Check {whose} keys.") from None
            raise Unavailable(f"S3 answered {status} ({code}) for {uri}.") from None
        except (BotoCoreError, S3UploadFailedError) as error:
            raise Unavailable(f"Cannot reach {uri}: {error}") from None


def _describe_listed(item: dict[str, Any]) -> Entry:
    fingerprint = make_fingerprint(item["Size"], item.get("ETag", ""))
    return Entry(item["Key"], item["Size"], fingerprint, modified=item["LastModified"].timestamp())


@functools.lru_cache(maxsize=64)
def _get_client(pid: int, credentials: Credentials, uses_server_keys: bool) -> Any:
    """Return a cached client. `pid` is in the cache key, so that a fork does not share its parent's connections."""
    options = {
        "endpoint_url": credentials.endpoint or None,
        "region_name": credentials.region or None,
        "config": _CONFIG,
    }
    if credentials.secret:
        options |= {"aws_access_key_id": credentials.key_id, "aws_secret_access_key": credentials.secret}
    elif not uses_server_keys:
        options["config"] = _CONFIG.merge(Config(signature_version=UNSIGNED))
    session = botocore.session.get_session()
    session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=parse_time)
    try:
        return boto3.session.Session(botocore_session=session).client("s3", **options)
    except ValueError as error:
        raise InvalidInput(f"The S3 settings are wrong. {error}. An endpoint starts with http(s)://.") from None


def parse_time(value: str | float) -> datetime:
    """Parse a time in a response. botocore's parser guesses each format, which is most of a listing's work."""
    if isinstance(value, str):
        with suppress(ValueError):
            time = parsedate_to_datetime(value) if value.endswith(" GMT") else datetime.fromisoformat(value)
            if time.tzinfo:
                return time
    return parse_timestamp(value)


@functools.lru_cache(maxsize=256)
def _find_region(client: Any, bucket: str) -> str:
    """Return the region of a bucket at AWS, or "" at another service.

    AWS redirects a request that went to the wrong region, but refuses a URL that was signed for one.
    """
    if not client.meta.endpoint_url.endswith(".amazonaws.com"):
        return ""
    try:
        response = client.head_bucket(Bucket=bucket)
    except ClientError as error:  # A refusal names the region too.
        response = error.response
    return response["ResponseMetadata"].get("HTTPHeaders", {}).get("x-amz-bucket-region", "")
