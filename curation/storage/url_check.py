"""Fetches a signed URL as a browser or a loader would, to find out whether it works."""

import html
import re
from urllib.parse import urlsplit

import urllib3

from curation.storage.base import Storage
from scenebox.connections import pool_for, raise_if_untrusted
from scenebox.errors import IntegrityError, PermissionDenied, Unavailable

SAMPLE_BYTES = 64
_MAX_ANSWER_BYTES = 4_000
_TIMEOUT_SECONDS = 10
_REDIRECTS_ONLY = urllib3.Retry(total=None, connect=0, read=0, other=0, redirect=3, respect_retry_after_header=False)
# S3 and Azure explain a refusal in XML, and SceneBox in JSON.
_REASON = re.compile(r'<Code>([^<]+)|<Message>([^<\n]+)|"message": ?"([^"]+)')


def check_url(url: str, storage: Storage, key: str, headers: dict[str, str] | None = None) -> None:
    """Raise unless the URL serves the first bytes of this file, which must not be empty. No error quotes the URL."""
    expected = storage.read_range(key, 0, SAMPLE_BYTES)
    status, body = fetch_start(url, {"Range": f"bytes=0-{len(expected) - 1}"} | (headers or {}))
    host = urlsplit(url).netloc
    if status not in (200, 206):
        reasons = [html.unescape("".join(groups)) for groups in _REASON.findall(body.decode(errors="replace"))]
        error_class = Unavailable if status in (408, 429) or status >= 500 else PermissionDenied
        raise error_class(": ".join([f"{host} answered a signed URL with {status}", *reasons[:2]]).rstrip(".") + ".")
    if not body.startswith(expected):
        raise IntegrityError(f"{host} answered a signed URL with something else than the file.")
    if body != expected:
        raise IntegrityError(f"{host}, or a proxy before it, ignores Range requests, which loaders need.")


def fetch_start(url: str, headers: dict[str, str]) -> tuple[int, bytes]:
    """Return the status of a GET and the start of its body, or raise `Unavailable`."""
    try:
        with pool_for(url, timeout=_TIMEOUT_SECONDS) as pool:
            response = pool.request("GET", url, headers=headers, preload_content=False, retries=_REDIRECTS_ONLY)
            with response:
                return response.status, response.read(_MAX_ANSWER_BYTES, decode_content=False)
    except urllib3.exceptions.HTTPError as error:
        raise_if_untrusted(error, url)
        cause = type(getattr(error, "reason", None) or error).__name__
        raise Unavailable(f"Cannot reach {urlsplit(url).netloc} ({cause}).") from None
