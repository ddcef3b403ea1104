"""Makes and keeps boto3's clients: with which keys they sign, for which host, and until when."""

import functools
import os
import re
import threading
import time
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any

import boto3
import botocore.session
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import ClientError
from botocore.utils import parse_timestamp

from curation.storage.credentials import Credentials
from scenebox.errors import InvalidInput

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
# Without this style, boto3 signs URLs for S3's global host, which newer regions refuse.
_AWS_CONFIG = Config(s3={"addressing_style": "virtual"}, ignore_configured_endpoint_urls=True)
_AWS_ENDPOINT = re.compile(r"https://s3(?:[.-](?P<region>[a-z]{2}(?:-[a-z]+)+-\d+))?\.amazonaws\.com/?")
_SHORTEST_SESSION_SECONDS = 900
_KEYLESS_SECONDS = 60
_lock = threading.RLock()  # A session of boto3 is not safe for threads, though its clients are.


class Service:
    """The clients of one endpoint and one set of keys.

    Attributes:
        client: It makes the server's own requests.
        lacks_keys: Whether the server's keys were wanted and it has none, so that requests are not signed.
    """

    def __init__(self, credentials: Credentials, is_google: bool) -> None:
        self._credentials, self._is_google = credentials, is_google
        core = botocore.session.get_session()
        core.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=parse_time)
        if credentials.secret:
            core.set_credentials(credentials.key_id, credentials.secret)
        self._session = boto3.session.Session(botocore_session=core)
        self._keys = self._session.get_credentials() if credentials.secret or credentials.uses_server_keys else None
        self._created_at = time.monotonic()
        self._signers: dict[str, Any] = {}
        self.lacks_keys = credentials.uses_server_keys and self._keys is None
        self.client = self._create_client(credentials.endpoint, credentials.region)

    def get_signer(self, bucket: str) -> Any:
        """Return the client that signs this bucket's URLs.

        AWS redirects a request that went to the wrong region, but refuses a URL that was signed for one.
        """
        if signer := self._signers.get(bucket):
            return signer
        region = self._credentials.region or self._find_region(bucket)
        endpoint = self._credentials.public_endpoint or self._credentials.endpoint
        if region in ("", self.client.meta.region_name) and not self._credentials.public_endpoint:
            return self._signers.setdefault(bucket, self.client)
        return self._signers.setdefault(bucket, self._create_client(endpoint, region))

    def get_expiry(self) -> int | None:
        """Return the Unix time at which the keys expire, if they say so. Keys that soon would are replaced first."""
        if self._keys is None:
            return None
        self._keys.get_frozen_credentials()
        expiry = getattr(self._keys, "_expiry_time", None)  # botocore has no public way to read it.
        return int(expiry.timestamp()) if expiry else None

    def estimate_expiry(self) -> int | None:
        """Do the same, but take a session of unknown length for the shortest that AWS grants."""
        expiry = self.get_expiry()
        is_unknown = expiry is None and self._keys is not None and self._keys.token
        return int(time.time()) + _SHORTEST_SESSION_SECONDS if is_unknown else expiry

    def look_for_keys_again(self) -> None:
        """Have a later request look for the server's keys, since a role's may have been out of reach for a moment."""
        if self.lacks_keys and time.monotonic() - self._created_at > _KEYLESS_SECONDS:
            _create_service.cache_clear()

    def _find_region(self, bucket: str) -> str:
        """Return the region of a bucket at AWS, or "" at another service. Raise if AWS could not tell just now."""
        if ".amazonaws.com" not in self.client.meta.endpoint_url:
            return ""
        try:
            return _get_region(self.client.head_bucket(Bucket=bucket))
        except ClientError as error:  # A refusal names the region too.
            if (region := _get_region(error.response)) or error.response["ResponseMetadata"]["HTTPStatusCode"] == 403:
                return region
            raise

    def _create_client(self, endpoint: str, region: str) -> Any:
        config = _CONFIG if self._keys else _CONFIG.merge(Config(signature_version=UNSIGNED))
        with _lock:
            try:
                client = self._session.client("s3", region or None, endpoint_url=endpoint or None, config=config)
            except ValueError as error:
                raise InvalidInput(f"The S3 settings are wrong. {error}. An endpoint starts with http(s)://.") from None
            if ".amazonaws.com" in (url := client.meta.endpoint_url):
                # AWS's own address counts as none, even if it was typed, so that each bucket gets its region's host.
                usual = _AWS_ENDPOINT.fullmatch(url)
                region = region or (usual and usual["region"]) or client.meta.region_name
                regional = self._session.client("s3", region, config=config.merge(_AWS_CONFIG))
                client = regional if usual or regional.meta.endpoint_url == url else client
        if self._is_google:
            client.meta.events.register("before-sign.s3", _ask_for_generation)
        return client


def get_service(credentials: Credentials, is_google: bool) -> Service:
    with _lock:
        return _create_service(os.getpid(), credentials, is_google)


@functools.lru_cache(maxsize=64)
def _create_service(pid: int, credentials: Credentials, is_google: bool) -> Service:
    """`pid` is in the cache key, so that a fork does not share its parent's connections."""
    return Service(credentials, is_google)


def get_header(response: dict[str, Any], name: str) -> str:
    return response["ResponseMetadata"].get("HTTPHeaders", {}).get(name, "")


def _get_region(response: dict[str, Any]) -> str:
    return get_header(response, "x-amz-bucket-region")


def _ask_for_generation(request: Any, **_: Any) -> None:
    """Name an object version as Google does."""
    request.url = request.url.replace("?versionId=", "?generation=")


def parse_time(value: str | float) -> datetime:
    """Parse a time in a response. botocore's parser guesses each format, which is most of a listing's work."""
    if isinstance(value, str):
        with suppress(ValueError):
            time = parsedate_to_datetime(value) if value.endswith(" GMT") else datetime.fromisoformat(value)
            if time.tzinfo:
                return time
    return parse_timestamp(value)
