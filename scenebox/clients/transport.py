"""Sends requests to the REST API, and raises its errors as SceneBox's own exceptions."""

import datetime
import decimal
import enum
import inspect
import json
import logging
import os
import random
import time
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import PurePath
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import numpy as np
import orjson
import urllib3

from scenebox import jsontext
from scenebox.connections import pool_for, raise_if_untrusted
from scenebox.constants import ARROW_CONTENT_TYPE, CALL_HEADER, IDEMPOTENCY_HEADER, MAX_REQUEST_BYTES, WARNINGS_HEADER
from scenebox.errors import (
    InvalidInput,
    PermissionDenied,
    RateLimited,
    SceneBoxError,
    SceneBoxWarning,
    Unavailable,
    error_from_json,
)

logger = logging.getLogger(__name__)
_jitter = random.SystemRandom()  # The global generator belongs to the user's seeded training.
_PAUSES_BETWEEN_ATTEMPTS = (0.2, 0.5, 1.5)
_MAX_SECONDS_IN_DOUBT = 60
_ERRORS_BEFORE_SENDING = (
    urllib3.exceptions.ConnectTimeoutError,  # A refused connection and an unknown host raise subclasses of this.
    urllib3.exceptions.LocationValueError,
    urllib3.exceptions.ProxyError,
    urllib3.exceptions.SSLError,
)
_BASIC_TYPES_ONLY = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_SUBCLASS
_call_key: ContextVar[str] = ContextVar("call_key", default="")
_Body = bytes | Callable[[], Iterable[bytes]] | None


class Transport:
    """Calls the API of one server with one token, for one project.

    It can be pickled and forked, because each process opens connections of its own.
    """

    def __init__(self, url: str, token: str, project: str, timeout: float = 600) -> None:
        self.url = (url if "://" in url else f"http://{url}").rstrip("/")
        self.project = project
        self._timeout = timeout
        self._token = token.strip().lstrip("\ufeff")  # A token read from a file may start with a byte order mark.
        # The pool is kept together with the id of the process that opened it.
        self._pool: tuple[int, urllib3.PoolManager] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pool": None}

    def with_timeout(self, seconds: float) -> "Transport":
        """Return a transport with connections of its own, which waits this long for a response."""
        return Transport(self.url, self._token, self.project, timeout=seconds)

    def build_page_url(self, path: str = "", **parameters: Any) -> str:
        """Return the address of one of the project's pages, without empty parameters or a proxy's password."""
        server = urlsplit(self.url)
        start = server._replace(netloc=server.netloc.rpartition("@")[2]).geturl()
        query = urlencode({name: value for name, value in parameters.items() if value}, errors="replace")
        return f"{start}/projects/{quote_segment(self.project)}/{path}{'?' if query else ''}{query}"

    @contextmanager
    def one_change(self, key: str = "") -> Iterator[None]:
        """Make all that this thread's requests write inside the block, or in any with this `key`, one change."""
        token = _call_key.set(key or _call_key.get() or uuid.uuid4().hex)
        try:
            yield
        finally:
            _call_key.reset(token)

    def call(self, method: str, path: str, body: Any = None, repeatable: bool = True) -> Any:
        """Send a request, and return the JSON of its response, or the bytes of a table.

        Args:
            method: The HTTP method.
            path: A path within the project's API, or within the whole API if it starts with a slash.
            body: A value to send as JSON, or bytes that are JSON already.
            repeatable: Whether sending it twice does no harm. Any other request is sent again only if its outcome is
                unknown. Its idempotency key then keeps the server from carrying it out twice.
        """
        return self._send_with_retries(method, self._build_url(path), _encode_body(body), {}, repeatable)

    def call_once(self, method: str, path: str, body: Any = None) -> Any:
        """Send a request as `call` does, but leave it to the caller to try again."""
        return self._send_until_ready(method, self._build_url(path), _encode_body(body), {})

    def send_file(self, path: str, read: Callable[[], Iterable[bytes]], size: int) -> Any:
        """Post a file as a repeatable request. Each attempt calls `read`, which must start at the first byte."""
        headers = {"Content-Type": "application/octet-stream", "Content-Length": str(size)}
        return self._send_with_retries("POST", self._build_url(path), read, headers, repeatable=True)

    def pages(self, path: str, **filters: str) -> Iterator[Any]:
        """Yield the results of a paginated list, fetching each page when it is needed."""
        query = urlencode({"limit": 1_000, **filters})
        while query:
            page = self.call("GET", f"{path}?{query}")
            yield from page["results"]
            query = urlsplit(page["next"] or "").query

    def close(self) -> None:
        """Close this process's connections. A later call opens new ones."""
        if self._pool and self._pool[0] == os.getpid():
            self._pool[1].clear()
        self._pool = None

    def _build_url(self, path: str) -> str:
        if path.startswith("/"):
            return f"{self.url}/api/v1{path}"
        return f"{self.url}/api/v1/projects/{quote_segment(self.project)}/{path}"

    def _send_with_retries(self, method: str, url: str, data: _Body, headers: dict[str, str], repeatable: bool) -> Any:
        if method != "GET":
            headers = headers | {IDEMPOTENCY_HEADER: uuid.uuid4().hex}
        pauses = list(_PAUSES_BETWEEN_ATTEMPTS) if repeatable else []
        while True:
            try:
                return self._send_until_ready(method, url, data, headers)
            except RateLimited:
                raise  # It has been waited out for as long as the timeout allows.
            except Unavailable as error:
                if error.details.get("repeat") or (error.details.get("unanswered") and not repeatable):
                    return self._learn_outcome(method, url, data, headers)
                if not pauses:
                    raise
            time.sleep(pauses.pop(0))

    def _learn_outcome(self, method: str, url: str, data: _Body, headers: dict[str, str]) -> Any:
        """Repeat a write that may have been carried out, for as long as a restart of the server may take."""
        deadline = time.monotonic() + _MAX_SECONDS_IN_DOUBT
        pauses = iter(_PAUSES_BETWEEN_ATTEMPTS)
        while True:
            time.sleep(next(pauses, _PAUSES_BETWEEN_ATTEMPTS[-1]))
            try:
                return self._send_until_ready(method, url, data, headers)
            except Unavailable as error:
                if time.monotonic() > deadline:
                    advice = "The request may have been carried out, so look at the project before you repeat it."
                    raise Unavailable(f"{str(error).rstrip('.')}. {advice}") from None

    def _send_until_ready(self, method: str, url: str, data: _Body, headers: dict[str, str]) -> Any:
        """Repeat a request for as long as the server reports progress. It prepares a large version in this way.

        A request that a rate limit has refused is repeated too, until the timeout is over.
        """
        deadline, has_waited = time.monotonic() + self._timeout, False
        while True:
            try:
                return self._send(method, url, data() if callable(data) else data, headers)
            except RateLimited as error:
                # Without jitter, all who were refused together would come back together.
                pause = error.details.get("retry_after", 1) * (1 + _jitter.random() / 4)
                if time.monotonic() + pause > deadline:
                    raise
                if not has_waited:
                    logger.warning("Waiting for the server: %s", error)
                time.sleep(pause)
                has_waited = True
            except Unavailable as error:
                if "progress" not in error.details:
                    raise

    def _send(
        self, method: str, url: str, data: bytes | Iterable[bytes] | None, headers: dict[str, str] | None = None
    ) -> Any:
        if not (self._token and self._token.isascii() and self._token.isprintable()):
            raise PermissionDenied(
                f"There is no usable API token for {self.url}. Run `scenebox login`, pass auth_token or set "
                "SCENEBOX_TOKEN; the server wrote one to admin-token in its data directory."
            )
        if self._pool is None or self._pool[0] != os.getpid():
            timeout = urllib3.Timeout(connect=10, read=self._timeout)
            self._pool = os.getpid(), pool_for(self.url, maxsize=8, timeout=timeout, retries=False)
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json", **(headers or {})}
        if call_key := _call_key.get():
            headers[CALL_HEADER] = call_key
        try:
            response = self._pool[1].request(method, url, body=data, headers=headers, redirect=False)
        except urllib3.exceptions.HTTPError as error:
            raise_if_untrusted(error, url)
            details = {} if isinstance(error, _ERRORS_BEFORE_SENDING) else {"unanswered": True}
            raise Unavailable(f"Cannot reach SceneBox at {self.url}: {error.__cause__ or error}", details) from None
        for message in json.loads(response.headers.get(WARNINGS_HEADER, "[]")):
            _warn_at_caller(message)
        return self._parse_response(response)

    def _parse_response(self, response: urllib3.BaseHTTPResponse) -> Any:
        """Return the JSON of a successful response, or raise the error that it describes."""
        if response.status == 204:
            return None
        if response.status == 200 and response.headers.get("Content-Type") == ARROW_CONTENT_TYPE:
            return response.data
        try:
            body = jsontext.loads(response.data)
            if response.status < 300:
                return body
            error = error_from_json(body["error"])
        except (ValueError, KeyError, TypeError):
            error_class = Unavailable if response.status in (429, 502, 503, 504) else SceneBoxError
            details = {"unanswered": True} if response.status in (502, 504) else {}  # A proxy has lost the server.
            error = error_class(f"{self.url} answered {response.status}, and not as a SceneBox server does.", details)
        raise error


def _encode_body(body: Any) -> bytes | None:
    data = body if body is None or isinstance(body, bytes) else encode_json(body)
    if data and len(data) > MAX_REQUEST_BYTES:
        raise InvalidInput(f"A request may have at most {MAX_REQUEST_BYTES:,} bytes; this has {len(data):,}.")
    return data


def _warn_at_caller(message: str) -> None:
    """Issue a warning that points at the user's line, however deep in the client the request was sent."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("scenebox."):
        frame, level = frame.f_back, level + 1
    warnings.warn(SceneBoxWarning(message), stacklevel=level)


def encode_json(value: Any) -> bytes:
    """Encode a request's body. NaN is let through, so that the server can replace and report it."""
    with suppress(orjson.JSONEncodeError):
        text = orjson.dumps(value, option=_BASIC_TYPES_ONLY)
        if b"null" not in text:  # orjson writes NaN as null, so any null may have been one.
            return text
    try:
        return json.dumps(value, separators=(",", ":"), default=_to_json_type).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"This cannot be sent as JSON: {error}") from None


def _to_json_type(value: Any) -> Any:
    """Convert a value that `json` cannot encode, such as a date or an array, or raise `TypeError`."""
    if isinstance(value, np.datetime64):
        return None if np.isnat(value) else str(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, enum.Enum):
        return value.value
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, PurePath):
        return value.as_posix()  # The server reads paths, and a backslash is a letter there.
    if isinstance(value, os.PathLike | uuid.UUID):
        return str(value)
    if isinstance(value, decimal.Decimal):
        return float(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"JSON has no {type(value).__name__}, as in {str(value)[:60]}")


def as_list(names: Iterable[str] | str) -> list[str]:
    """Return the names as a list. A single string counts as one name, and not as its letters."""
    return [names] if isinstance(names, str) else list(names)


def as_object_ids(objects: Iterable[Any]) -> list[str]:
    """Return objects' ids as the API writes them, from pairs of ids or from dicts such as `search_objects` yields."""
    ids = []
    for each in objects:
        match each:
            case {"asset_id": asset_id, "annotation": {"id": annotation_id}}:
                pass
            case {"asset_id": asset_id, "annotation_id": annotation_id} | (asset_id, annotation_id):
                pass
            case _:
                raise InvalidInput(f"Give a list of (asset_id, annotation_id) pairs, and not of {str(each)[:60]!r}.")
        ids.append(f"{asset_id}:{annotation_id}")
    return ids


def quote_segment(name: str) -> str:
    """Escape a name so that it is exactly one segment of a URL's path, even if it is empty or `..`."""
    # Servers decode an escaped slash. No id has a slash, so it can be replaced.
    quoted = quote(str(name).replace("/", " "), safe="@", errors="replace")
    return quoted.replace(".", "%2E") or "%20"
