"""Brings addresses to their canonical form, and compares them.

A canonical address is a bucket's scheme and key, or an absolute path without links among its folders.
"""

import os
import posixpath
import re
from collections.abc import Callable
from urllib.parse import unquote

from scenebox.errors import InvalidInput

S3_SCHEME, GOOGLE_SCHEME, AZURE_SCHEME = _SCHEMES = ("s3://", "gs://", "az://")
LOCATION_HINT = "Give a path on the server, s3://bucket/prefix, gs://bucket/prefix or az://account/container/prefix."
MAX_URI_BYTES = 2_000
_BUCKET_NAME = re.compile(r"[A-Za-z0-9._-]{1,255}")
_AZURE_LOCATION = re.compile(r"[a-z0-9]{3,24}/[a-z0-9$-]{3,63}(/.*)?", re.DOTALL)
_AZURE_HOST = r"(?P<account>\w+)\.(?:blob|dfs)\.core\.windows\.net"
# Azure's portal shows the first of these forms, and Hadoop and Spark write the second.
_AZURE_URL = re.compile(rf"https://{_AZURE_HOST}/(?P<container>[^/]+)(?P<key>/.*)?")
_AZURE_DRIVER = re.compile(rf"(?:abfss?|wasbs?)://(?P<container>[^@/]+)@{_AZURE_HOST}(?P<key>/.*)?")


def is_bucket(uri: str) -> bool:
    return uri.startswith(_SCHEMES)


def canonical_root(uri: str) -> str:
    """Return the canonical address of a folder or a prefix, which has no closing slash."""
    uri = _normalize(uri)
    if is_bucket(uri) and has_dot_parts(uri):
        raise InvalidInput(f"Cannot use {uri[:200]!r}: its key has a '.' or '..' part.")
    if is_bucket(uri) and collapse_slashes(uri.rstrip("/")) != uri.rstrip("/"):
        raise InvalidInput(f"Cannot use {uri[:200]!r}: its key has a backslash, or two slashes in a row.")
    return uri.rstrip("/") if is_bucket(uri) else os.path.realpath(uri)


def canonical_file(uri: str, real_folder: Callable[[str], str] = os.path.realpath) -> str:
    """Return the canonical address of a file. A link keeps its name, since two links to a file are two assets."""
    uri = _normalize(uri)
    if is_bucket(uri):
        return uri
    folder, name = os.path.split(uri)
    return os.path.realpath(uri) if name in ("", ".", "..") else os.path.join(real_folder(folder), name)


def get_outermost_root(root: str) -> str:
    """Return the bucket, the container or the root folder that a canonical root lies in."""
    if not is_bucket(root):
        return "/"
    return "/".join(root.split("/")[: 4 if root.startswith(AZURE_SCHEME) else 3])


def join(root: str, key: str) -> str:
    return f"{root.rstrip('/')}/{key}"


def contains(root: str, uri: str) -> bool:
    """Return whether `uri` lies under `root`."""
    return uri.startswith(join(root, "")) and uri != root


def contains_or_equals(root: str, uri: str) -> bool:
    """Return whether `uri` is `root` or lies under it."""
    return uri == root or contains(root, uri)


def relative_to(root: str, uri: str) -> str:
    return uri[len(join(root, "")) :]


def get_unusable_reason(uri: str) -> str | None:
    """Return why an address cannot be stored or fetched safely, or None if it can."""
    try:
        size = len(uri.encode())
    except UnicodeEncodeError:
        return "its name is not valid UTF-8"
    if "\0" in uri:
        return "its name holds a NUL character"
    if size > MAX_URI_BYTES:
        return f"its address is longer than {MAX_URI_BYTES:,} bytes"
    return None


def has_dot_parts(key: str) -> bool:
    """Return whether a key has a `.` or `..` part, which S3 allows but browsers and proxies resolve."""
    return not {".", ".."}.isdisjoint(key.split("/"))


def collapse_slashes(uri: str) -> str:
    """Make each run of slashes and backslashes in a key one slash, as SeaweedFS and Azure do and S3 does not."""
    return uri[: len(S3_SCHEME)] + re.sub(r"[/\\]+", "/", uri[len(S3_SCHEME) :])


def resolve_dot_parts(uri: str) -> str:
    """Resolve `.` and `..` by the text alone, without looking at any file."""
    scheme = uri[: len(S3_SCHEME)] if is_bucket(uri) else "/"
    return scheme + posixpath.normpath("/" + uri.removeprefix(scheme).lstrip("/"))[1:]


def _normalize(uri: str) -> str:
    """Expand `~/` and `file://`, and rewrite a bucket's address with one of our schemes."""
    if not uri.strip():
        raise InvalidInput(f"The address is empty. {LOCATION_HINT}")
    scheme, separator, rest = uri.partition("://")
    if not separator or "/" in scheme:
        uri = os.path.expanduser(uri) if uri.startswith("~/") else uri
    elif scheme.lower() == "file":
        uri = unquote(rest[len(rest.partition("/")[0]) :])
    else:
        uri = _normalize_bucket_uri(f"{scheme.lower()}://", rest)
    if reason := get_unusable_reason(uri):
        raise InvalidInput(f"Cannot use {uri[:200]!r}: {reason}.")
    return uri


def _normalize_bucket_uri(scheme: str, rest: str) -> str:
    if re.search(r"[?&](sig|X-Amz-Signature)=", rest):
        raise InvalidInput("Give the address without what follows the '?'. A signature belongs in the source's secret.")
    if match := _AZURE_URL.fullmatch(scheme + unquote(rest)) or _AZURE_DRIVER.fullmatch(scheme + rest):
        scheme, rest = AZURE_SCHEME, f"{match['account']}/{match['container']}{match['key'] or ''}"
    if scheme == AZURE_SCHEME:
        is_valid = _AZURE_LOCATION.fullmatch(rest)
    else:
        is_valid = _BUCKET_NAME.fullmatch(rest.partition("/")[0])
    if scheme not in _SCHEMES or not is_valid:
        raise InvalidInput(f"Cannot read {(scheme + rest)[:200]!r}. {LOCATION_HINT}")
    return scheme + rest
