"""One spelling for each place: `s3://bucket/key`, or an absolute path without links in its folders."""

import os
import posixpath
import re
from collections.abc import Callable
from urllib.parse import unquote, urlsplit

from scenebox.errors import InvalidInput

S3_SCHEME = "s3://"
MAX_URI_BYTES = 2_000
_BUCKET_NAME = re.compile(r"[A-Za-z0-9._-]{1,255}")


def is_bucket(uri: str) -> bool:
    return uri.startswith(S3_SCHEME)


def canonical_root(uri: str) -> str:
    """A folder or prefix, without a closing slash."""
    uri = _without_file_scheme(uri)
    if is_bucket(uri) and has_dot_parts(uri):
        raise InvalidInput(f"Cannot use {uri[:200]!r}: its key has a '.' or '..' part.")
    return uri.rstrip("/") if is_bucket(uri) else os.path.realpath(uri)


def canonical_file(uri: str, real_folder: Callable[[str], str] = os.path.realpath) -> str:
    """A file or object. A link keeps its own name, since two links to one file are two assets."""
    uri = _without_file_scheme(uri)
    if is_bucket(uri):
        return uri
    folder, name = os.path.split(uri)
    return os.path.realpath(uri) if name in ("", ".", "..") else os.path.join(real_folder(folder), name)


def join(root: str, key: str) -> str:
    return f"{root.rstrip('/')}/{key}"


def contains(root: str, uri: str) -> bool:
    return uri.startswith(join(root, "")) and uri != root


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


def resolved(uri: str) -> str:
    """Without `.` and `..`, by the text alone."""
    scheme = S3_SCHEME if is_bucket(uri) else "/"
    return scheme + posixpath.normpath("/" + uri.removeprefix(scheme).lstrip("/"))[1:]


def _without_file_scheme(uri: str) -> str:
    if not uri.strip():
        raise InvalidInput("The address is empty. Give a path on the server, or s3://bucket/prefix.")
    scheme, separator, rest = uri.partition("://")
    if not separator or "/" in scheme:
        uri = os.path.expanduser(uri) if uri.startswith("~/") else uri
    elif scheme.lower() == "file":
        uri = unquote(urlsplit(uri, allow_fragments=False).path)
    elif scheme.lower() == "s3" and _BUCKET_NAME.fullmatch(rest.partition("/")[0]):
        uri = S3_SCHEME + rest
    else:
        raise InvalidInput(f"Cannot read {uri[:200]!r}. Give a path on the server, or s3://bucket/prefix.")
    if reason := unusable_because(uri):
        raise InvalidInput(f"Cannot use {uri[:200]!r}: {reason}.")
    return uri
