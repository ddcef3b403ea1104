"""HTTP to the REST API, with its errors raised as SceneBox's own."""

import datetime
import decimal
import enum
import json
import os
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import IO, Any
from urllib.parse import quote, urlencode, urlsplit

import numpy as np
import orjson
import urllib3

from scenebox import jsontext
from scenebox.connections import pool_for
from scenebox.constants import MAX_REQUEST_BYTES
from scenebox.errors import InvalidInput, PermissionDenied, SceneBoxError, Unavailable, error_from_json

_PAUSES_BETWEEN_ATTEMPTS = (0.2, 0.5, 1.5)
_BASIC_TYPES_ONLY = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_SUBCLASS


def encode(value: Any) -> bytes:
    """NaN is let through, so that the server can replace and report it."""
    with suppress(orjson.JSONEncodeError):
        text = orjson.dumps(value, option=_BASIC_TYPES_ONLY)
        if b"null" not in text:  # orjson writes NaN as null.
            return text
    try:
        return json.dumps(value, separators=(",", ":"), default=_plain).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"This cannot be sent as JSON: {error}") from None


def _plain(value: Any) -> Any:
    if isinstance(value, np.datetime64):
        return None if np.isnat(value) else str(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, enum.Enum):
        return value.value
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, os.PathLike | uuid.UUID):
        return str(value)
    if isinstance(value, decimal.Decimal):
        return float(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"JSON has no {type(value).__name__}, as in {str(value)[:60]}")


def as_list(names: Iterable[str] | str) -> list[str]:
    """A single name would otherwise be taken letter by letter."""
    return [names] if isinstance(names, str) else list(names)


def segment(name: str) -> str:
    """A name as one part of a path. Servers decode an escaped slash, and no id has one."""
    return quote(str(name).replace("/", " "), safe="@", errors="replace").replace(".", "%2E") or "%20"


class Transport:
    """Can be pickled and forked: each process opens connections of its own."""

    def __init__(self, url: str, token: str, project: str, seconds: float = 600) -> None:
        self.url = (url if "://" in url else f"http://{url}").rstrip("/")
        self.project = project
        self._seconds = seconds
        self._token = token.strip().lstrip("\ufeff")
        self._pool: tuple[int, urllib3.PoolManager] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pool": None}

    def impatient(self) -> "Transport":
        """For calls that a training run waits on."""
        return Transport(self.url, self._token, self.project, seconds=10)

    def call(self, method: str, path: str, body: Any = None, repeatable: bool = True) -> Any:
        """`path` is within the project, unless it starts with a slash. `body` may be encoded already."""
        data = body if body is None or isinstance(body, bytes) else encode(body)
        if data and len(data) > MAX_REQUEST_BYTES:
            raise InvalidInput(f"A request may have at most {MAX_REQUEST_BYTES:,} bytes; this has {len(data):,}.")
        prefix = "" if path.startswith("/") else f"/projects/{segment(self.project)}/"
        for pause in _PAUSES_BETWEEN_ATTEMPTS if repeatable else ():
            try:
                return self._send(method, f"{self.url}/api/v1{prefix}{path}", data)
            except Unavailable:
                time.sleep(pause)
        return self._send(method, f"{self.url}/api/v1{prefix}{path}", data)

    def send_file(self, path: str, content: IO[bytes], size: int) -> Any:
        headers = {"Content-Type": "application/octet-stream", "Content-Length": str(size)}
        return self._send("POST", f"{self.url}/api/v1/projects/{segment(self.project)}/{path}", content, headers)

    def pages(self, path: str, **filters: str) -> Iterator[Any]:
        query = urlencode({"limit": 1_000, **filters})
        while query:
            page = self.call("GET", f"{path}?{query}")
            yield from page["results"]
            query = urlsplit(page["next"] or "").query

    def close(self) -> None:
        if self._pool and self._pool[0] == os.getpid():
            self._pool[1].clear()
        self._pool = None

    def _send(
        self, method: str, url: str, data: bytes | IO[bytes] | None, headers: dict[str, str] | None = None
    ) -> Any:
        if not (self._token and self._token.isascii() and self._token.isprintable()):
            raise PermissionDenied(
                "There is no usable API token. Pass auth_token or set SCENEBOX_TOKEN; "
                "the server wrote one to admin-token in its data directory."
            )
        if self._pool is None or self._pool[0] != os.getpid():
            timeout = urllib3.Timeout(connect=10, read=self._seconds)
            self._pool = os.getpid(), pool_for(self.url, maxsize=8, timeout=timeout, retries=False)
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json", **(headers or {})}
        try:
            response = self._pool[1].request(method, url, body=data, headers=headers, redirect=False)
        except urllib3.exceptions.HTTPError as error:
            raise Unavailable(f"Cannot reach SceneBox at {self.url}: {error.__cause__ or error}") from None
        return self._answer(response)

    def _answer(self, response: urllib3.BaseHTTPResponse) -> Any:
        if response.status == 204:
            return None
        try:
            answer = jsontext.loads(response.data)
            if response.status < 300:
                return answer
            error = error_from_json(answer["error"])
        except (ValueError, KeyError, TypeError):
            error_class = Unavailable if response.status in (429, 502, 503, 504) else SceneBoxError
            error = error_class(f"{self.url} answered {response.status}, and not as a SceneBox server does.")
        raise error
