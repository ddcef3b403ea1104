"""Storage in a bucket of S3, or of a service that speaks its protocol, as Google Cloud Storage does."""

import heapq
import itertools
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import IO, Any

import urllib3
from boto3.exceptions import S3UploadFailedError
from boto3.s3.transfer import TransferConfig
from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    IncompleteReadError,
    ParamValidationError,
    ResponseStreamingError,
)

from curation.storage.base import Entry, Storage, check_size_limit
from curation.storage.buckets import BrokenTransfer, Bucket, get_start_in_folder, make_fingerprint
from curation.storage.credentials import Credentials
from curation.storage.s3_clients import Service, get_header, get_service
from curation.storage.s3_errors import REQUESTER_PAYS_VARIABLE, convert_error
from curation.storage.uris import GOOGLE_SCHEME, has_dot_parts
from scenebox.errors import InvalidInput, NotFound, Unavailable

GOOGLE_ENDPOINT = "https://storage.googleapis.com"
_UPLOAD_CONFIG = TransferConfig(multipart_threshold=32 * 2**20, multipart_chunksize=16 * 2**20, max_concurrency=4)
# A directory bucket's name has the first of these endings, and its access point's has the second.
_DIRECTORY_BUCKET_SUFFIXES = ("--x-s3", "--xa-s3")


class S3Bucket(Bucket):
    def __init__(self, root: str, excluded: Sequence[str], credentials: Credentials, version_id: str = "") -> None:
        self._is_google = root.startswith(GOOGLE_SCHEME) or credentials.endpoint == GOOGLE_ENDPOINT
        if self._is_google:
            credentials = replace(
                credentials, endpoint=credentials.endpoint or GOOGLE_ENDPOINT, region=credentials.region or "auto"
            )
        super().__init__(root, excluded, credentials, version_id)
        self._bucket, _, prefix = root.partition("://")[2].partition("/")
        self._prefix = f"{prefix}/" if prefix else ""
        paid_buckets = os.environ.get(REQUESTER_PAYS_VARIABLE, "").replace(",", " ").split()
        self._payer = {"RequestPayer": "requester"} if self._bucket in paid_buckets else {}

    def check(self) -> None:
        params = self._get_listing_params(self._prefix)
        with self._use_service("") as service:
            service.client.list_objects_v2(**params, MaxKeys=1)

    def stat(self, key: str) -> Entry:
        with self._use_service(key) as service:
            try:
                return self._build_entry(key, service.client.head_object(**self._get_object_params(key)))
            except ClientError as error:
                if error.response["ResponseMetadata"]["HTTPStatusCode"] in (400, 403):
                    # The answer to a HEAD has no body, so only a GET is told the reason.
                    service.client.get_object(**self._get_object_params(key), Range="bytes=0-0")["Body"].close()
                raise

    def delete(self, key: str) -> None:
        with suppress(NotFound), self._use_service(key) as service:  # Unlike S3, Google answers 404 here.
            service.client.delete_object(**self._get_object_params(key))

    def write(self, key: str, content: IO[bytes]) -> None:
        with self._use_service(key) as service:
            service.client.upload_fileobj(content, self._bucket, self._get_object_name(key), Config=_UPLOAD_CONFIG)

    def discard_unfinished(self, prefix: str, before: float) -> None:
        with self._use_service(prefix) as service:
            paginator = service.client.get_paginator("list_multipart_uploads")
            for page in paginator.paginate(Bucket=self._bucket, Prefix=self._prefix + prefix):
                for upload in page.get("Uploads", []):
                    if "Initiated" in upload and upload["Initiated"].timestamp() < before:
                        service.client.abort_multipart_upload(
                            Bucket=self._bucket, Key=upload["Key"], UploadId=upload["UploadId"]
                        )

    def presigned_url(self, key: str, seconds: int) -> str | None:
        if has_dot_parts(key):
            return None  # A browser would resolve the dots, and ask for another key.
        if self._payer:
            return None  # A browser would not send the header that agrees to pay.
        with self._use_service(key) as service:
            signer, expiry = service.get_signer(self._bucket), service.get_expiry()
            if expiry and expiry > time.time():
                seconds = min(seconds, expiry - int(time.time()))
            return signer.generate_presigned_url("get_object", self._get_object_params(key), seconds)

    def get_url_expiry(self, wanted: int) -> int:
        with self._use_service("") as service:
            return min(wanted, service.estimate_expiry() or wanted)

    def at_version(self, version_id: str) -> Storage:
        if self._is_google and version_id == "null":
            raise NotFound(f"No version of the file in {self.root} is known.")
        return super().at_version(version_id)

    def _list_objects(self, prefix: str, after: str) -> Iterator[Entry]:
        params = self._get_listing_params(prefix)
        with self._use_service(prefix[len(self._prefix) :]) as service:
            pages = _get_pages(service, params, after)
            first = next(pages)
            if not get_header(first, "server").startswith("SeaweedFS"):
                for page in itertools.chain([first], pages):
                    yield from _describe_files(page)
            elif after or first.get("IsTruncated"):
                yield from self._walk_folders(service, prefix, after)
            else:
                yield from sorted(_describe_files(first))

    def _walk_folders(self, service: Service, folder: str, after: str) -> Iterator[Entry]:
        """List SeaweedFS in byte order, folder by folder. Its own listing puts `a/b` before `a.jpg`."""
        start = get_start_in_folder(folder, after)[:-1]  # `StartAfter` leaves out the name that it is given.
        params = self._get_listing_params(folder) | {"Delimiter": "/"}
        for entry in _hold_folders_back(_get_pages(service, params, start if start > folder else "")):
            if not entry.key.endswith("/"):
                yield entry
            elif entry.key != folder and (entry.key > after or after.startswith(entry.key)):
                yield from self._walk_folders(service, entry.key, after)

    def _list_page(self, prefix: str, cursor: str, limit: int) -> tuple[Sequence[Entry], str]:
        params = self._get_listing_params(prefix) | ({"ContinuationToken": cursor} if cursor else {})
        with self._use_service(prefix[len(self._prefix) :]) as service:
            page = service.client.list_objects_v2(**params, Delimiter="/", MaxKeys=limit)
        return [*_describe_folders(page), *_describe_files(page)], page.get("NextContinuationToken", "")

    def _download(self, key: str, max_bytes: int | None, write: Callable[[bytes], object]) -> Entry:
        with self._use_service(key) as service:
            response = service.client.get_object(**self._get_object_params(key))
            with closing(response["Body"]) as body:
                entry = self._build_entry(key, response)
                check_size_limit(entry.size, max_bytes)
                while part := body.read(2**20):
                    write(part)
                return entry

    def _read_range(self, key: str, start: int, length: int) -> bytes:
        wanted = f"bytes={start}-{start + length - 1}"
        with self._use_service(key) as service:
            return service.client.get_object(**self._get_object_params(key), Range=wanted)["Body"].read()

    def _get_listing_params(self, prefix: str) -> dict[str, str]:
        if self._bucket.endswith(_DIRECTORY_BUCKET_SUFFIXES):
            raise InvalidInput(
                f"{self._bucket} is a directory bucket (S3 Express One Zone), which lists its keys in no order. "
                "Use a general purpose bucket."
            )
        return {"Bucket": self._bucket, "Prefix": prefix, **self._payer}

    def _get_object_params(self, key: str) -> dict[str, str]:
        version = {"VersionId": self._version_id} if self._version_id else {}
        return {"Bucket": self._bucket, "Key": self._get_object_name(key), **version, **self._payer}

    def _build_entry(self, key: str, response: dict[str, Any]) -> Entry:
        if "ContentLength" not in response:  # Google omits it when it unpacks an object that is stored with gzip.
            raise InvalidInput(f"{self.uri(key)} is sent without its size. Store it without a Content-Encoding.")
        size = response["ContentLength"]
        version_id = (self._is_google and get_header(response, "x-goog-generation")) or response.get("VersionId", "")
        return Entry(
            key, size, make_fingerprint(size, response.get("ETag", "")), "" if version_id == "null" else version_id
        )

    @contextmanager
    def _use_service(self, key: str) -> Iterator[Service]:
        """Yield the service, and turn boto3's errors about this key into SceneBox's."""
        uri = self.uri(key) if key else self.root
        about_keys = "Check the server's keys." if self._credentials.uses_server_keys else "Check its keys."
        service = None
        try:
            service = get_service(self._credentials, self._is_google)
            yield service
        except ParamValidationError as error:
            raise InvalidInput(f"{uri} is not a valid S3 address: {error}") from None
        except ClientError as error:
            if "Role" in error.operation_name:  # This came from the service that gives out keys, and not from S3.
                raise Unavailable(f"The server cannot get its role's keys for {uri}: {error}") from None
            if service and service.lacks_keys:
                service.look_for_keys_again()
                about_keys = (
                    "It is not public, and there are no credentials for it. "
                    "Give it keys, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY on the server."
                )
            raise convert_error(error.response, uri, about_keys) from None
        # botocore lets urllib3's error for a TLS fault in a body through.
        except (urllib3.exceptions.HTTPError, ResponseStreamingError, IncompleteReadError) as error:
            raise BrokenTransfer(f"The transfer of {uri} broke off: {error}") from None
        except (BotoCoreError, S3UploadFailedError) as error:
            raise Unavailable(f"Cannot reach {uri}: {error}") from None


def _get_pages(service: Service, params: dict[str, str], after: str) -> Iterator[dict[str, Any]]:
    start = {"StartAfter": after} if after else {}
    return iter(service.client.get_paginator("list_objects_v2").paginate(**params, **start))


def _hold_folders_back(pages: Iterable[dict[str, Any]]) -> Iterator[Entry]:
    """Put one folder's entries into byte order, if its subfolders are sorted by their names without the slash."""
    early: list[Entry] = []
    for page in pages:
        entries = [*_describe_folders(page), *_describe_files(page)]
        for entry in sorted(entries, key=lambda entry: entry.key.removesuffix("/")):
            heapq.heappush(early, entry)
            while early and early[0].key <= entry.key.removesuffix("/"):
                yield heapq.heappop(early)
    yield from sorted(early)


def _describe_folders(page: dict[str, Any]) -> list[Entry]:
    return [Entry(item["Prefix"], 0, "") for item in page.get("CommonPrefixes", [])]


def _describe_files(page: dict[str, Any]) -> Iterator[Entry]:
    for item in page.get("Contents", []):
        fingerprint = make_fingerprint(item["Size"], item.get("ETag", ""))
        yield Entry(item["Key"], item["Size"], fingerprint, modified=item["LastModified"].timestamp())
