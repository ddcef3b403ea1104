"""The interface that every kind of storage implements."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, NamedTuple

from curation.storage.uris import contains_or_equals, join
from scenebox.errors import InvalidInput, NotFound, PermissionDenied


class OutOfBounds(PermissionDenied):
    """The key leads somewhere that this storage must not read."""


class Entry(NamedTuple):
    """Describes one file of a storage."""

    key: str
    size: int
    fingerprint: str
    """This changes whenever the content does, and is known without reading the file."""
    version_id: str = ""
    modified: float = 0
    """This is a Unix time in seconds. Only a listing fills it in."""
    link_target: str = ""
    """If the file is a link, this is the real address. Only a listing fills it in. A folder's ends with a slash."""


class Skipped(NamedTuple):
    """Describes a file or folder that a listing met and could not use."""

    key: str
    reason: str
    is_hidden: bool = False


class Listing(NamedTuple):
    """One page of what lies directly in a folder."""

    items: list[Entry | Skipped]
    cursor: str
    """This asks for the next page, and is empty after the last."""


class Storage(ABC):
    """Holds files under one root, and names them by keys with slashes.

    Methods raise `NotFound`, `PermissionDenied`, `InvalidInput` or, when trying again may help, `Unavailable`.
    """

    def __init__(self, root: str, excluded: Sequence[str]) -> None:
        self.root = root
        self._excluded = excluded

    @abstractmethod
    def check(self) -> None:
        """Raise an error unless the root can be listed."""

    @abstractmethod
    def list(self, prefix: str = "", after: str = "", everything: bool = False) -> Iterator[Entry | Skipped]:
        """Yield the files under `prefix` whose keys come after `after`, in the byte order of their keys.

        The prefix is a folder, so it is empty or ends with a slash. Hidden files and links to folders are left out,
        unless `everything` is true. Such a link is then an entry, and is still not entered.
        """

    @abstractmethod
    def list_folder(self, prefix: str, cursor: str, limit: int) -> Listing:
        """Return up to `limit` of the files and folders directly under `prefix`, except hidden ones.

        A folder's key ends with a slash. A bucket's page may be short, or even empty, and still not be the last.
        """

    @abstractmethod
    def stat(self, key: str) -> Entry:
        """Describe a file without reading it."""

    @abstractmethod
    def read(self, key: str, max_bytes: int | None = None) -> tuple[bytes, Entry]:
        """Return a file's content, and the entry that describes exactly this content."""

    @abstractmethod
    def read_range(self, key: str, start: int, length: int) -> bytes:
        """Return a part of a file, which is shorter if the file ends before it does."""

    @abstractmethod
    def open(self, key: str) -> IO[bytes]:
        """Return a seekable file that fetches only the parts that are read."""

    @abstractmethod
    def fetch(self, key: str, max_bytes: int | None = None) -> tuple[IO[bytes], Entry]:
        """Do as `read` does, but return a local file, which suits large content. The caller closes it."""

    @abstractmethod
    def delete(self, key: str) -> None:
        """Delete a file. It is no error if the file does not exist."""

    @abstractmethod
    def write(self, key: str, content: IO[bytes]) -> None:
        """Create or replace a file. Readers see the old file or the whole new one, never a part."""

    @contextmanager
    def writing_many(self) -> Iterator[Callable[[str, bytes | memoryview], Entry]]:
        """Yield a function for threads, which does as `write` and `stat` do. The files are durable after the block."""

        def write(key: str, data: bytes | memoryview) -> Entry:
            self.write(key, io.BytesIO(data))
            return self.stat(key)

        yield write

    @abstractmethod
    def discard_unfinished(self, prefix: str, before: float) -> None:
        """Remove what is left of interrupted writes that began before the Unix time `before`."""

    def presigned_url(self, key: str, seconds: int) -> str | None:
        """Return an expiring URL for a file, or None if this storage cannot serve it directly."""
        return None

    def get_url_expiry(self, wanted: int) -> int:
        """Return the Unix time `wanted`, or the earlier one at which the keys that sign URLs from now on expire."""
        return wanted

    def without_public_endpoint(self) -> "Storage":
        """Return a storage that signs URLs for the address by which the server itself reaches it."""
        return self

    def at_version(self, version_id: str) -> "Storage":
        """Return a storage that reads this earlier version of an object, if the storage keeps versions."""
        raise NotFound(f"{self.root} keeps no earlier versions of files.")

    def list_if_exists(self, prefix: str) -> Iterator[Entry | Skipped]:
        """Do as `list` does, but treat a missing folder as empty, as object stores do."""
        with suppress(NotFound):
            yield from self.list(prefix)

    def uri(self, key: str) -> str:
        return join(self.root, key)

    def _is_excluded(self, uri: str) -> bool:
        return any(contains_or_equals(root, uri) for root in self._excluded)


def is_hidden(name: str) -> bool:
    """Return whether a name is that of a dot file, a macOS resource fork or a NAS's thumbnail folder.

    Such files often carry an image's name, but they are not data.
    """
    return (name.startswith(".") and name not in (".", "..")) or name in ("__MACOSX", "@eaDir")


def check_size_limit(size: int, max_bytes: int | None) -> None:
    if max_bytes is not None and size > max_bytes:
        raise InvalidInput(f"The file has {size:,} bytes; the limit is {max_bytes:,}.")
