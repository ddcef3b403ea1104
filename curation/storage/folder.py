"""Storage in a folder on the server. Neither `..` nor a link can lead out of the folder."""

import errno
import heapq
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO
from urllib.parse import quote, unquote

from curation.storage.base import Entry, Listing, OutOfBounds, Skipped, Storage, check_size_limit, is_hidden
from curation.storage.uris import contains_or_equals, get_unusable_reason, join, relative_to
from scenebox.errors import InvalidInput, NotFound, PermissionDenied, SceneBoxError, Unavailable

# O_PATH opens a folder that may be entered but not listed; only Linux has it.
_ENTER_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
# Without O_NONBLOCK, opening a named pipe would wait for ever.
_READ_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_PARTIAL_PREFIX = ".partial-"


class Folder(Storage):
    def check(self) -> None:
        if os.path.isfile(self.root):
            raise InvalidInput(f"{self.root} is a file. Give the folder that holds it.")
        if not os.path.isdir(self.root):
            raise NotFound(f"The server has no folder {self.root}. Give the path as the server sees it.")
        with _convert_os_errors(self.root):
            os.scandir(self._resolve("")).close()

    def list(self, prefix: str = "", after: str = "", everything: bool = False) -> Iterator[Entry | Skipped]:
        pending = [(prefix, False)]
        while pending:
            key, hidden = pending.pop()
            is_folder = key == "" or key.endswith("/")
            if key <= after and not (is_folder and after.startswith(key)):
                continue
            try:
                if is_folder:
                    inside = ((key + name, hidden or is_hidden(name.rstrip("/"))) for name in self._list_names(key))
                    pending += sorted((item for item in inside if everything or not item[1]), reverse=True)
                elif hidden:
                    yield Skipped(key, "It is hidden.", is_hidden=True)
                elif not (entry := self._describe_listed_file(key)).link_target.endswith("/") or everything:
                    yield entry
            except SceneBoxError as error:
                if key == prefix:
                    raise
                if key > after:
                    yield Skipped(key, str(error), hidden)

    def list_folder(self, prefix: str, cursor: str, limit: int) -> Listing:
        """Folders come first, so that a great many files cannot bury them."""

        def rank(name: str) -> tuple[bool, str]:
            return not name.endswith("/"), name

        def describe(key: str) -> Entry | Skipped:
            try:
                return self._describe_listed_file(key)
            except SceneBoxError as error:
                return Skipped(key, str(error))

        after = rank(unquote(cursor, errors="surrogateescape")) if cursor else (False, "")
        later = (name for name in self._list_names(prefix) if rank(name) > after and not is_hidden(name.rstrip("/")))
        names = heapq.nsmallest(limit + 1, later, key=rank)
        cursor = quote(os.fsencode(names[limit - 1])) if len(names) > limit else ""
        return Listing([describe(prefix + name) for name in names[:limit]], cursor)

    def stat(self, key: str) -> Entry:
        with self.open(key) as file:
            return _build_entry(key, os.fstat(file.fileno()))

    def read(self, key: str, max_bytes: int | None = None) -> tuple[bytes, Entry]:
        file, entry = self.fetch(key, max_bytes)
        with file, _convert_os_errors(self.uri(key)):
            return file.read(entry.size), entry

    def read_range(self, key: str, start: int, length: int) -> bytes:
        with self.open(key) as file, _convert_os_errors(self.uri(key)):
            file.seek(start)
            return file.read(length)

    def fetch(self, key: str, max_bytes: int | None = None) -> tuple[IO[bytes], Entry]:
        file = self.open(key)
        try:
            entry = _build_entry(key, os.fstat(file.fileno()))
            check_size_limit(entry.size, max_bytes)
        except BaseException:
            file.close()
            raise
        return file, entry

    def delete(self, key: str) -> None:
        with suppress(NotFound), _convert_os_errors(self.uri(key)):
            os.unlink(self._resolve(key))

    def open(self, key: str) -> IO[bytes]:
        *folders, name = relative_to(self.root, self._resolve(key)).split("/")
        with _convert_os_errors(self.uri(key)):
            # Each step refuses links, so one that was made since `_resolve` looked cannot lead out of the root.
            folder = os.open(self.root, _ENTER_FOLDER)
            try:
                for step in folders:
                    outer, folder = folder, os.open(step, _ENTER_FOLDER, dir_fd=folder)
                    os.close(outer)
                descriptor = os.open(name, _READ_FILE, dir_fd=folder)
            finally:
                os.close(folder)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise InvalidInput(f"{self.uri(key)} is not a regular file.")
        return os.fdopen(descriptor, "rb")

    def write(self, key: str, content: IO[bytes]) -> None:
        path = self._resolve(key)
        with _convert_os_errors(path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with atomic_write(path) as file:
                shutil.copyfileobj(content, file, 2**20)

    @contextmanager
    def writing_many(self) -> Iterator[Callable[[str, bytes | memoryview], Entry]]:
        """Each folder is resolved and synced only once, which spares most of a file's system calls."""
        folders: dict[str, str] = {}

        def write(key: str, data: bytes | memoryview) -> Entry:
            folder, _, name = key.rpartition("/")
            with _convert_os_errors(self.uri(key)):
                if folder not in folders:
                    os.makedirs(resolved := self._resolve(folder), exist_ok=True)
                    folders[folder] = resolved
                descriptor, partial = tempfile.mkstemp(dir=folders[folder], prefix=_PARTIAL_PREFIX)
                try:
                    rest = memoryview(data)
                    while rest:
                        rest = rest[os.write(descriptor, rest) :]
                    os.fsync(descriptor)
                    os.replace(partial, os.path.join(folders[folder], name))
                    return _build_entry(key, os.fstat(descriptor))
                except BaseException:
                    with suppress(OSError):
                        os.unlink(partial)
                    raise
                finally:
                    os.close(descriptor)

        yield write
        for path in folders.values():
            _flush_folder(path)

    def discard_unfinished(self, prefix: str, before: float) -> None:
        for folder, _, names in os.walk(self._resolve(prefix)):
            for path in (os.path.join(folder, name) for name in names if name.startswith(_PARTIAL_PREFIX)):
                with suppress(NotFound), _convert_os_errors(path):
                    if os.lstat(path).st_mtime < before:
                        os.unlink(path)

    def _resolve(self, key: str) -> str:
        """Return a key's real path, or raise `OutOfBounds` if that is outside the root or is excluded."""
        path = os.path.realpath(self.uri(key))
        if not contains_or_equals(self.root, path):
            raise OutOfBounds(f"{self.uri(key)} leads out of the source {self.root}, so it is not read.")
        if self._is_excluded(path):
            raise OutOfBounds(f"{self.uri(key)} is among SceneBox's own files, so it is not read.")
        return path

    def _list_names(self, folder: str) -> Iterator[str]:
        """Yield the names in a folder. Subfolders get a slash, so that a sorted walk follows the keys' order."""
        with _convert_os_errors(self.uri(folder)), os.scandir(self._resolve(folder)) as entries:
            for entry in entries:
                if not self._is_excluded(entry.path):
                    yield entry.name + "/" if entry.is_dir(follow_symlinks=False) else entry.name

    def _describe_listed_file(self, key: str) -> Entry:
        path = self.uri(key)
        if reason := get_unusable_reason(path):
            raise InvalidInput(f"Cannot use this file: {reason}.")
        with _convert_os_errors(path):
            status, target = os.lstat(path), ""
            if stat.S_ISLNK(status.st_mode):
                target = self._resolve(key)
                status = os.stat(target)
        reason = target and get_unusable_reason(target)
        if stat.S_ISDIR(status.st_mode):
            if reason:
                raise InvalidInput(f"Cannot use the folder that this link leads to: {reason}.")
            target = join(target, "")
        elif reason:
            target = ""  # The link's own name is enough to read the file.
        return _build_entry(key, status)._replace(modified=status.st_mtime, link_target=target)


@contextmanager
def atomic_write(path: str) -> Iterator[IO[bytes]]:
    """Yield a file that takes the name `path` only once all of it is on the disk."""
    folder = os.path.dirname(path)
    descriptor, partial = tempfile.mkstemp(dir=folder, prefix=_PARTIAL_PREFIX)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        os.replace(partial, path)
    except BaseException:
        os.unlink(partial)
        raise
    _flush_folder(folder)


def _flush_folder(path: str) -> None:
    """Sync a folder, so that a power cut cannot undo a rename after the database has recorded the file."""
    with suppress(OSError):  # Some network file systems cannot sync a folder, and need not.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _build_entry(key: str, status: os.stat_result) -> Entry:
    # The change time catches a file that was replaced by a tool that keeps modification times.
    return Entry(key, status.st_size, f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}")


@contextmanager
def _convert_os_errors(path: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        raise NotFound(f"{path} does not exist.") from None
    except PermissionError:
        raise PermissionDenied(f"The server's user may not use {path}.") from None
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise Unavailable(
                f"The disk of {path} is full ({error.strerror}). An administrator must make room."
            ) from None
        is_permanent = error.errno in (errno.ELOOP, errno.ENAMETOOLONG, errno.ENXIO)
        error_class = InvalidInput if is_permanent else Unavailable
        raise error_class(f"Cannot use {path}: {error.strerror}.") from None
