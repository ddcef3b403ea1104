"""Sends label and metadata files from this machine to the server."""

import os
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO
from urllib.parse import quote

from scenebox.clients.transport import Transport
from scenebox.constants import COMPANION_SUFFIXES, MAX_UPLOAD_BYTES
from scenebox.errors import InvalidInput, NotFound

_CLASS_LISTS = ("*.yaml", "*.yml", "*.names", "*.labels", "classes.txt")
_FOLDERS_TO_LOOK_UP = 3


def upload_file(transport: Transport, path: str | os.PathLike[str]) -> str:
    file = _existing(path)
    if file.is_dir():
        raise InvalidInput(f"{path} is a folder. Give one file.")
    with _opened(file) as content:
        return _send(transport, str(file), content)


def upload_labels(transport: Transport, path: str | os.PathLike[str]) -> str:
    """A folder goes as an archive of its label files. YOLO's go with the nearest files that may name their classes."""
    given = _existing(path)
    if not given.is_dir() and given.suffix.lower() != ".txt":
        return upload_file(transport, given)
    files = list(_label_files(given)) if given.is_dir() else [given]
    if not files:
        raise InvalidInput(f"{path} has no files that could hold annotations: {', '.join(COMPANION_SUFFIXES)}.")
    root = given if given.is_dir() else given.parent
    if any(file.suffix.lower() == ".txt" for file in files):
        for folder in [root, *root.parents][: _FOLDERS_TO_LOOK_UP + 1]:
            if lists := [file for pattern in _CLASS_LISTS for file in folder.glob(pattern) if _names_classes(file)]:
                files, root = list(dict.fromkeys(files + lists)), folder
                break
    with tempfile.TemporaryFile() as content:
        with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
            for file in files:
                try:
                    archive.write(file, str(file.relative_to(root)).encode(errors="replace").decode())
                except OSError as error:
                    raise InvalidInput(f"Cannot read {file}: {error.strerror}.") from None
        return _send(transport, f"{root}.zip", content)


def _existing(path: str | os.PathLike[str]) -> Path:
    found = Path(os.path.abspath(os.path.expanduser(path)))
    if not (found.is_file() or found.is_dir()):
        raise NotFound(f"There is no {path} on this machine. Files on the server or in a bucket are found by index().")
    return found.resolve() if found.is_dir() else found.parent.resolve() / found.name


def _opened(file: Path) -> IO[bytes]:
    try:
        return file.open("rb")
    except OSError as error:
        raise InvalidInput(f"Cannot read {file}: {error.strerror}.") from None


def _label_files(root: Path) -> Iterator[Path]:
    for folder, inner, names in os.walk(root):
        inner[:] = [name for name in inner if not name.startswith(".")]
        paths = (Path(folder, name) for name in names if name.lower().endswith(COMPANION_SUFFIXES) and name[0] != ".")
        yield from filter(Path.is_file, paths)


def _names_classes(file: Path) -> bool:
    """The user did not give this file, so it leaves the machine only if it looks like what is needed."""
    if file.name.startswith(".") or not file.is_file() or not os.access(file, os.R_OK) or file.stat().st_size > 2**20:
        return False
    return file.suffix not in (".yaml", ".yml") or b"\nnames:" in b"\n" + file.read_bytes().removeprefix(
        b"\xef\xbb\xbf"
    )


def _send(transport: Transport, name: str, content: IO[bytes]) -> str:
    size = content.seek(0, os.SEEK_END)
    if not 0 < size <= MAX_UPLOAD_BYTES:
        raise InvalidInput(
            f"{name} is empty." if not size else f"An upload may have at most {MAX_UPLOAD_BYTES:,} bytes."
        )
    content.seek(0)
    return transport.send_file(f"uploads/?name={quote(name, errors='replace')}", content, size)["upload"]
