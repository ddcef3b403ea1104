"""One spelling for each place: a bucket's scheme and key, or an absolute path without links in its folders."""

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
_AZURE_PLACE = re.compile(r"[a-z0-9]{3,24}/[a-z0-9$-]{3,63}(/.*)?", re.DOTALL)
_AZURE_HOST = r"(?P<account>\w+)\.(?:blob|dfs)\.core\.windows\.net"
# As Azure's portal shows a place, and as Hadoop and Spark write it.
_AZURE_URL = re.compile(rf"https://{_AZURE_HOST}/(?P<container>[^/]+)(?P<key>/.*)?")
_AZURE_DRIVER = re.compile(rf"(?:abfss?|wasbs?)://(?P<container>[^@/]+)@{_AZURE_HOST}(?P<key>/.*)?")


def is_bucket(uri: str) -> bool:
    return uri.startswith(_SCHEMES)


def canonical_root(uri: str) -> str:
    """A folder or prefix, without a closing slash."""
    uri = _in_own_spelling(uri)
    if is_bucket(uri) and has_dot_parts(uri):
        raise InvalidInput(f"Cannot use {uri[:200]!r}: its key has a '.' or '..' part.")
    if is_bucket(uri) and tidied(uri.rstrip("/")) != uri.rstrip("/"):
        raise InvalidInput(f"Cannot use {uri[:200]!r}: its key has a backslash, or two slashes in a row.")
    return uri.rstrip("/") if is_bucket(uri) else os.path.realpath(uri)


def canonical_file(uri: str, real_folder: Callable[[str], str] = os.path.realpath) -> str:
    """A file or object. A link keeps its own name, since two links to one file are two assets."""
    uri = _in_own_spelling(uri)
    if is_bucket(uri):
        return uri
    folder, name = os.path.split(uri)
    return os.path.realpath(uri) if name in ("", ".", "..") else os.path.join(real_folder(folder), name)


def join(root: str, key: str) -> str:
    return f"{root.rstrip('/')}/{key}"


def contains(root: str, uri: str) -> bool:
    return uri.startswith(join(root, "")) and uri != root


def contains_or_equals(root: str, uri: str) -> bool:
    """Whether it is the root or lies under it."""
    return uri == root or contains(root, uri)


def relative_to(root: str, uri: str) -> str:
    return uri[len(join(root, "")) :]


def unusable_because(uri: str) -> str | None:
    """Why this place cannot be stored or fetched safely, if so."""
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
    """S3 allows `.` and `..` in a key, but browsers, proxies and some servers resolve them."""
    return not {".", ".."}.isdisjoint(key.split("/"))


def tidied(uri: str) -> str:
    """As SeaweedFS and Azure read an address in a bucket, where S3 itself would take every character as it is."""
    return uri[: len(S3_SCHEME)] + re.sub(r"[/\\]+", "/", uri[len(S3_SCHEME) :])


def resolve_dot_parts(uri: str) -> str:
    """Without `.` and `..`, by the text alone."""
    scheme = uri[: len(S3_SCHEME)] if is_bucket(uri) else "/"
    return scheme + posixpath.normpath("/" + uri.removeprefix(scheme).lstrip("/"))[1:]


def _in_own_spelling(uri: str) -> str:
    if not uri.strip():
        raise InvalidInput(f"The address is empty. {LOCATION_HINT}")
    scheme, separator, rest = uri.partition("://")
    if not separator or "/" in scheme:
        uri = os.path.expanduser(uri) if uri.startswith("~/") else uri
    elif scheme.lower() == "file":
        uri = unquote(rest[len(rest.partition("/")[0]) :])
    else:
        uri = _in_bucket(f"{scheme.lower()}://", rest)
    if reason := unusable_because(uri):
        raise InvalidInput(f"Cannot use {uri[:200]!r}: {reason}.")
    return uri


def _in_bucket(scheme: str, rest: str) -> str:
    if re.search(r"[?&](sig|X-Amz-Signature)=", rest):
        raise InvalidInput("Give the address without what follows the '?'. A signature belongs in the source's secret.")
    if found := _AZURE_URL.fullmatch(scheme + unquote(rest)) or _AZURE_DRIVER.fullmatch(scheme + rest):
        scheme, rest = AZURE_SCHEME, f"{found['account']}/{found['container']}{found['key'] or ''}"
    named = _AZURE_PLACE.fullmatch(rest) if scheme == AZURE_SCHEME else _BUCKET_NAME.fullmatch(rest.partition("/")[0])
    if scheme not in _SCHEMES or not named:
        raise InvalidInput(f"Cannot read {(scheme + rest)[:200]!r}. {LOCATION_HINT}")
    return scheme + rest
