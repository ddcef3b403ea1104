"""Lists the files that `add_files` sends, and reads them one after another."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from scenebox.constants import MAX_ADDED_FILES, MAX_UPLOAD_BYTES
from scenebox.errors import InvalidInput

_READ_BYTES = 2**20
_ADVICE = "Add them in parts, or put them where the server can index them."


class LocalFile(NamedTuple):
    path: Path
    name: str
    """This is the path that the server gets."""
    size: int


def list_files(roots: Sequence[Path]) -> list[LocalFile]:
    """Return these files and those in these folders, named from the folder that holds them all.

    Hidden files in the folders stay on this machine. Raise `InvalidInput` if the files exceed a limit.
    """
    base = os.path.commonpath([root.parent for root in roots]) if roots else ""
    files: dict[Path, LocalFile] = {}
    for path in (path for root in roots for path in _walk(root, ())):
        with _reading(path):
            name = path.relative_to(base).as_posix().encode(errors="replace").decode()
            files[path] = LocalFile(path, name, path.stat().st_size)
        if len(files) > MAX_ADDED_FILES:
            raise InvalidInput(f"At most {MAX_ADDED_FILES:,} files can be added at once. {_ADVICE}")
    size = sum(file.size for file in files.values())
    if not size:
        raise InvalidInput("There is no file to add, or all are empty.")
    if size > MAX_UPLOAD_BYTES:
        raise InvalidInput(f"The files have {size:,} bytes, and the limit is {MAX_UPLOAD_BYTES:,}. {_ADVICE}")
    return list(files.values())


def read_files(files: Sequence[LocalFile]) -> Iterator[bytes]:
    """Yield the files' content. One whose size has changed is refused, since it would shift all that follow."""
    for file in files:
        with _reading(file.path), file.path.open("rb") as content:
            left = file.size
            while left and (data := content.read(min(left, _READ_BYTES))):
                left -= len(data)
                if not left and content.read(1):
                    left = -1
                    break
                yield data
        if left:
            raise InvalidInput(f"{file.path} has changed while it was being sent.")


def _walk(path: Path, around: tuple[Path, ...]) -> Iterator[Path]:
    """Yield the files at or under a path. Links are followed, unless they lead to a folder around them."""
    with _reading(path):
        if not path.is_dir():
            if path.is_file() or path.is_symlink():  # A broken link must raise an error later.
                yield path
        elif (real := path.resolve()) not in around:
            for inner in sorted(path.iterdir()):
                if not inner.name.startswith("."):
                    yield from _walk(inner, (*around, real))


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}.") from None
