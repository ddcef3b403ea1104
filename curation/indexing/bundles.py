"""Opens the files that a user adds from their own machine, and the ZIP archives among them.

They arrive as one upload, which holds them one after another, so a cut connection leaves none of them behind.
"""

import functools
import re
import stat
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import IO, NamedTuple, cast

from curation.formats.values import storable_text
from curation.indexing import outcomes
from curation.indexing.file_counts import SKIPPED, Outcome
from curation.indexing.uploads import MAX_UNPACKED_BYTES
from curation.storage.base import is_hidden
from curation.storage.buckets import RangeReader
from scenebox.constants import MAX_ADDED_FILES
from scenebox.errors import InvalidInput

_MAX_PATH_BYTES = 700
"""S3 allows 1,024 bytes in a key, and the store's own folders come first."""
_MAX_NAME_BYTES = 255
_MAX_DIRECTORY_BYTES = 32 * 2**20
_READ_BYTES = 2**20
_IS_ENCRYPTED, _HAS_UTF8_NAME = 0x1, 0x800
_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, OverflowError, OSError)
_LINK = Outcome(SKIPPED, "It is a link, and an archive's links are not followed.")
_LEADS_OUT = Outcome(SKIPPED, "Its path has a '..' part. Rename it.")
_ODD_NAME = Outcome(SKIPPED, "Its name is empty, or has a control character. Rename it.")
_LONG_NAME = Outcome(
    SKIPPED, f"A name may have {_MAX_NAME_BYTES} bytes, and a whole path {_MAX_PATH_BYTES}. Shorten it."
)


class BundledFile(NamedTuple):
    path: str
    size: int
    read: Callable[[], Iterator[bytes]]
    """This yields the content in parts, and raises `InvalidInput` if it is damaged."""


class Bundle:
    """Lists the `files` of an upload, and those that are `left_out`, each with its path and outcome.

    `parts` has the path and size of each file that was sent. An archive among them counts as what it holds, unless
    it lies in a folder.
    """

    def __init__(self, content: IO[bytes], parts: Sequence[tuple[str, int]]) -> None:
        self.files: list[BundledFile] = []
        self.left_out: list[tuple[str, Outcome]] = []
        start = 0
        for path, size in parts:
            part = _open_range(content, start, size)
            if "/" not in path and path.lower().endswith(".zip") and not is_hidden(path):
                self._add_archive(path, part, is_alone=len(parts) == 1)
            else:
                self._add(BundledFile(path, size, functools.partial(_read_part, part)))
            start += size
        if (total := sum(file.size for file in self.files)) > MAX_UNPACKED_BYTES:
            raise InvalidInput(
                f"The files unpack to {total:,} bytes, and the limit is {MAX_UNPACKED_BYTES:,}. "
                "Add them in parts, or put them where the server can index them."
            )
        if clash := find_clash([file.path for file in self.files]):
            raise InvalidInput(f"Two files, or a file and a folder, are called {clash}, apart from case. Rename one.")

    def _add(self, file: BundledFile, is_link: bool = False) -> None:
        names = [name for name in storable_text(file.path).replace("\\", "/").split("/") if name not in ("", ".")]
        path = "/".join(names)
        if outcome := _judge_names(names) or (_LINK if is_link else None):
            self.left_out.append((path[:_MAX_PATH_BYTES], outcome))
        else:
            self.files.append(file._replace(path=path))
        if len(self.files) + len(self.left_out) > MAX_ADDED_FILES:
            raise _build_count_error()

    def _add_archive(self, name: str, content: IO[bytes], is_alone: bool) -> None:
        try:
            archive = zipfile.ZipFile(content)
        except InvalidInput:
            raise
        except _ARCHIVE_ERRORS as error:
            raise InvalidInput(f"{name} is no ZIP archive, or is cut off or damaged: {error}.") from None
        members = [(path, member) for member in archive.infolist() if not (path := _decode_name(member)).endswith("/")]
        # Beside other files, an archive gets a folder of its own name, unless it brings that folder itself.
        folder = f"{name[:-4]}/"
        if is_alone or all(path.startswith(folder) or is_hidden(path.partition("/")[0]) for path, _ in members):
            folder = ""
        for path, member in members:
            if member.flag_bits & _IS_ENCRYPTED:
                raise InvalidInput(f"{name} needs a password. Unpack it, and add its files.")
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise InvalidInput(f"{name} is not compressed with plain Deflate. Unpack it, and add its files.")
            read = functools.partial(_read_member, name, archive, member)
            self._add(BundledFile(folder + path, member.file_size, read), stat.S_ISLNK(member.external_attr >> 16))


def find_clash(paths: Sequence[str]) -> str | None:
    """Return a path that two files have, or a file and a folder, as a file system that ignores case would see it."""
    files: dict[str, str] = {}
    for path in paths:
        if (folded := fold_name(path)) in files:
            return path
        files[folded] = path
    for folder in {folded.rpartition("/")[0] for folded in files}:
        while folder:
            if folder in files:
                return files[folder]
            folder = folder.rpartition("/")[0]
    return None


def fold_name(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()


def _judge_names(names: list[str]) -> Outcome | None:
    """Return why a file with this path is not kept, or None if it is."""
    if ".." in names:
        return _LEADS_OUT
    if any(map(is_hidden, names)):
        return outcomes.HIDDEN
    path = "/".join(names)
    if not path or re.search("[\x00-\x1f\x7f]", path):
        return _ODD_NAME
    if len(path.encode()) > _MAX_PATH_BYTES or max(len(name.encode()) for name in names) > _MAX_NAME_BYTES:
        return _LONG_NAME
    return None


def _decode_name(member: zipfile.ZipInfo) -> str:
    name = member.filename
    if not member.flag_bits & _HAS_UTF8_NAME:
        with suppress(UnicodeError):  # macOS writes UTF-8 without saying so.
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")


def _open_range(content: IO[bytes], start: int, size: int) -> IO[bytes]:
    def read(offset: int, length: int) -> bytes:
        if offset < 0:
            raise OSError("it points before its own start")
        # Only an archive's directory is read in so large a piece, and parsing it takes twenty times its size.
        if length > _MAX_DIRECTORY_BYTES:
            raise _build_count_error()
        content.seek(start + offset)
        return content.read(length)

    return cast(IO[bytes], RangeReader(read, size))


def _read_part(part: IO[bytes]) -> Iterator[bytes]:
    part.seek(0)
    while data := part.read(_READ_BYTES):
        yield data


def _read_member(name: str, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[bytes]:
    try:
        with archive.open(member) as content:
            size = 0
            while data := content.read(_READ_BYTES):
                size += len(data)
                yield data
        if size != member.file_size:
            raise EOFError("it is shorter than the archive says")
    except _ARCHIVE_ERRORS as error:
        raise InvalidInput(f"{name} is damaged at {storable_text(_decode_name(member))}: {error}.") from None


def _build_count_error() -> InvalidInput:
    return InvalidInput(
        f"At most {MAX_ADDED_FILES:,} files can be added at once. "
        "Add them in parts, or put them where the server can index them."
    )
