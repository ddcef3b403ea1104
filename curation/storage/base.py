from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import IO, NamedTuple

from curation.storage.uris import contains_or_equals, join
from scenebox.errors import InvalidInput, NotFound, PermissionDenied


class OutOfBounds(PermissionDenied):
    """The key leads somewhere that this storage must not read."""


class Entry(NamedTuple):
    key: str
    size: int
    fingerprint: str
    """Changes whenever the content does, and costs no read."""
    version_id: str = ""
    modified: float = 0
    """In Unix seconds. Only a listing gives it."""


class Skipped(NamedTuple):
    """Something that a listing met and could not enter or use."""

    key: str
    reason: str


class Storage(ABC):
    """Files under one root, named by keys with slashes.

    Methods raise `NotFound`, `PermissionDenied`, `InvalidInput` or, when trying again may help, `Unavailable`.
    """

    def __init__(self, root: str, excluded: Sequence[str]) -> None:
        self.root = root
        self._excluded = excluded

    @abstractmethod
    def check(self) -> None:
        """Raises unless the root can be listed."""

    @abstractmethod
    def list(self, prefix: str = "", after: str = "") -> Iterator[Entry | Skipped]:
        """Streams the files in the folder `prefix` ("" or ending in "/"), in the byte order of their keys."""

    @abstractmethod
    def stat(self, key: str) -> Entry: ...

    @abstractmethod
    def read(self, key: str, max_bytes: int | None = None) -> tuple[bytes, Entry]:
        """The content, and the entry that describes exactly this content."""

    @abstractmethod
    def open(self, key: str) -> IO[bytes]:
        """A seekable file that fetches only what is read."""

    @abstractmethod
    def fetch(self, key: str, max_bytes: int | None = None) -> tuple[IO[bytes], Entry]:
        """Like `read`, for large files: a local file that the caller closes."""

    @abstractmethod
    def delete(self, key: str) -> None:
        """Does nothing if the file is not there."""

    @abstractmethod
    def write(self, key: str, content: IO[bytes]) -> None:
        """Readers see the old file or the whole new one, never a part."""

    @abstractmethod
    def discard_unfinished(self, prefix: str, before: float) -> None:
        """Removes what is left of writes that began before that time, and were cut off."""

    def presigned_url(self, key: str, seconds: int) -> str | None:
        """An expiring URL, if this storage serves files itself."""
        return None

    def at_version(self, version_id: str) -> "Storage":
        """Reads an object as it was then. Only a storage whose entries have a `version_id` can."""
        raise NotFound(f"{self.root} keeps no earlier versions of files.")

    def list_if_exists(self, prefix: str) -> Iterator[Entry | Skipped]:
        """A folder that was never made is then like a prefix without objects."""
        with suppress(NotFound):
            yield from self.list(prefix)

    def uri(self, key: str) -> str:
        return join(self.root, key)

    def _is_excluded(self, uri: str) -> bool:
        return any(contains_or_equals(root, uri) for root in self._excluded)


def is_hidden(name: str) -> bool:
    """Dot files, macOS resource forks and NAS thumbnails often carry an image's name but are not data."""
    return (name.startswith(".") and name not in (".", "..")) or name in ("__MACOSX", "@eaDir")


def check_size_limit(size: int, max_bytes: int | None) -> None:
    if max_bytes is not None and size > max_bytes:
        raise InvalidInput(f"The file has {size:,} bytes; the limit is {max_bytes:,}.")
