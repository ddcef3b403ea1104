"""A prefix in a bucket of S3, or of a service that speaks its protocol, as Google Cloud Storage does."""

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
from curation.storage.buckets import Bucket, fingerprint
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
_UPLOADS = TransferConfig(multipart_threshold=32 * 2**20, multipart_chunksize=16 * 2**20, max_concurrency=4)
_client_lock = threading.Lock()


class S3Bucket(Bucket):
    def __init__(self, root: str, excluded: Sequence[str], login: Credentials, version_id: str = "") -> None:
        if root.startswith(GOOGLE_SCHEME):
            login = replace(login, endpoint=login.endpoint or GOOGLE_ENDPOINT, region=login.region or "auto")
        super().__init__(root, excluded, login, version_id)
        self._bucket, _, prefix = root.partition("://")[2].partition("/")
        self._prefix = f"{prefix}/" if prefix else ""

    def check(self) -> None:
        with self._calling("") as client:
            client.list_objects_v2(Bucket=self._bucket, Prefix=self._prefix, MaxKeys=1)

    def stat(self, key: str) -> Entry:
        with self._calling(key) as client:
            return self._entry(key, client.head_object(**self._address(key)))

    def delete(self, key: str) -> None:
        with suppress(NotFound), self._calling(key) as client:  # Google answers 404 where S3 says nothing.
            client.delete_object(**self._address(key))

    def write(self, key: str, content: IO[bytes]) -> None:
        with self._calling(key) as client:
            client.upload_fileobj(content, **self._address(key), Config=_UPLOADS)

    def discard_unfinished(self, prefix: str, before: float) -> None:
        with self._calling(prefix) as client:
            paginator = client.get_paginator("list_multipart_uploads")
            for page in paginator.paginate(Bucket=self._bucket, Prefix=self._prefix + prefix):
                for upload in page.get("Uploads", []):
                    if "Initiated" in upload and upload["Initiated"].timestamp() < before:
                        client.abort_multipart_upload(
                            Bucket=self._bucket, Key=upload["Key"], UploadId=upload["UploadId"]
                        )

    def presigned_url(self, key: str, seconds: int) -> str | None:
        if has_dot_parts(key):
            return None  # A browser would ask for another key.
        with self._calling(key) as client:
            region = self._login.region or _region_of(client, self._bucket)
        signing = replace(self._login, region=region, endpoint=self._login.public_endpoint or self._login.endpoint)
        with self._calling(key, signing) as client:
            return client.generate_presigned_url("get_object", self._address(key), seconds)

    def _objects(self, prefix: str, after: str) -> Iterator[Entry]:
        start = {"StartAfter": after} if after else {}
        with self._calling(prefix[len(self._prefix) :]) as client:
            for page in client.get_paginator("list_objects_v2").paginate(Bucket=self._bucket, Prefix=prefix, **start):
                for item in page.get("Contents", []):
                    mark = fingerprint(item["Size"], item.get("ETag", ""))
                    yield Entry(item["Key"], item["Size"], mark, modified=item["LastModified"].timestamp())

    def _download(self, key: str, max_bytes: int | None, write: Callable[[bytes], object]) -> Entry:
        with self._calling(key) as client:
            response = client.get_object(**self._address(key))
            with closing(response["Body"]) as body:
                entry = self._entry(key, response)
                check_size_limit(entry.size, max_bytes)
                while part := body.read(2**20):
                    write(part)
                return entry

    def _read_range(self, key: str, start: int, length: int) -> bytes:
        with self._calling(key) as client:
            return client.get_object(**self._address(key), Range=f"bytes={start}-{start + length - 1}")["Body"].read()

    def _address(self, key: str) -> dict[str, str]:
        version = {"VersionId": self._version_id} if self._version_id else {}
        return {"Bucket": self._bucket, "Key": self._name_of(key), **version}

    def _entry(self, key: str, response: dict[str, Any]) -> Entry:
        if "ContentLength" not in response:  # As when Google unpacks an object whose Content-Encoding is gzip.
            raise InvalidInput(f"{self.uri(key)} is sent without its size. Store it without a Content-Encoding.")
        size, version_id = response["ContentLength"], response.get("VersionId", "")
        return Entry(key, size, fingerprint(size, response.get("ETag", "")), "" if version_id == "null" else version_id)

    @contextmanager
    def _calling(self, key: str, changed: Credentials | None = None) -> Iterator[Any]:
        uri = self.uri(key) if key else self.root
        try:
            with _client_lock:
                client = _client(os.getpid(), changed or self._login, self._login.uses_server_keys)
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
                raise NotFound(f"{'The bucket of ' * (code == 'NoSuchBucket')}{uri} does not exist.") from None
            if status in (401, 403):
                whose = "the server's" if self._login.uses_server_keys else "its"
                raise PermissionDenied(f"S3 refused access to {uri} ({code}). Check {whose} keys.") from None
            raise Unavailable(f"S3 answered {status} ({code}) for {uri}.") from None
        except (BotoCoreError, S3UploadFailedError) as error:
            raise Unavailable(f"Cannot reach {uri}: {error}") from None


@functools.lru_cache(maxsize=64)
def _client(pid: int, login: Credentials, with_servers_keys: bool) -> Any:
    """Keyed by process, because a forked worker must not share its parent's connections."""
    options = {"endpoint_url": login.endpoint or None, "region_name": login.region or None, "config": _CONFIG}
    if login.secret:
        options |= {"aws_access_key_id": login.key_id, "aws_secret_access_key": login.secret}
    elif not with_servers_keys:
        options["config"] = _CONFIG.merge(Config(signature_version=UNSIGNED))
    session = botocore.session.get_session()
    session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=parse_time)
    try:
        return boto3.session.Session(botocore_session=session).client("s3", **options)
    except ValueError as error:
        raise InvalidInput(f"The S3 settings are wrong. {error}. An endpoint starts with http(s)://.") from None


def parse_time(given: str | float) -> datetime:
    """botocore's own parser guesses each time's format, which is most of the work of a listing."""
    if isinstance(given, str):
        with suppress(ValueError):
            time = parsedate_to_datetime(given) if given.endswith(" GMT") else datetime.fromisoformat(given)
            if time.tzinfo:
                return time
    return parse_timestamp(given)


@functools.lru_cache(maxsize=256)
def _region_of(client: Any, bucket: str) -> str:
    """AWS redirects a request that went to the wrong region, but refuses a URL that was signed for it."""
    if not client.meta.endpoint_url.endswith(".amazonaws.com"):
        return ""
    try:
        answer = client.head_bucket(Bucket=bucket)
    except ClientError as error:  # A refusal names the region too.
        answer = error.response
    return answer["ResponseMetadata"].get("HTTPHeaders", {}).get("x-amz-bucket-region", "")
