"""Uploads a table, or labels together with the files that explain them, for an import."""

import codecs
import fnmatch
import functools
import os
import re
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO
from urllib.parse import quote

from scenebox import mask_paths
from scenebox.clients.transport import Transport
from scenebox.constants import (
    LABEL_MAP_PATTERNS,
    MASK_SUFFIXES,
    MAX_UPLOAD_BYTES,
)
from scenebox.errors import InvalidInput, NotFound

_CLASS_LIST_PATTERNS = ("*.yaml", "*.yml", "*.names", "*.labels", "classes.txt")
_MAX_CLASS_LIST_BYTES = 2**20
_MAX_PARENT_FOLDERS_SEARCHED = 3


def upload_file(transport: Transport, path: str | os.PathLike[str]) -> str:
    """Upload one file, and return the upload's id."""
    file = resolve_local_path(path)
    if file.is_dir():
        raise InvalidInput(f"{path} is a folder. Give one file.")
    try:
        content = file.open("rb")
    except OSError as error:
        raise InvalidInput(f"Cannot read {file}: {error.strerror}.") from None
    with content:
        return _upload(transport, str(file), content)


def upload_labels(transport: Transport, path: str | os.PathLike[str], format: str) -> tuple[str, str]:
    """Upload a label file, or a folder's label files as one archive. Return the upload's id, and the format to ask for.

    Text files and masks go together with the nearest files that may name their classes.
    """
    local_path = resolve_local_path(path)
    if local_path.is_dir():
        # Readers that were added to the server may take further suffixes.
        readable = tuple(transport.call("GET", "label-suffixes/")["suffixes"])
        root, files = local_path, list(_find_files(local_path, readable))
        pictures = list(_find_files(root, MASK_SUFFIXES)) if format in ("auto", "coco", "masks") else []
        exists = functools.cache(os.path.exists)
        masks = [file for file in pictures if mask_paths.is_mask(file.as_posix(), exists)]
        has_only_pictures = all(_has_name(file, LABEL_MAP_PATTERNS) for file in files) and "mask" in root.name.lower()
        if pictures and not masks and (format == "masks" or (format == "auto" and has_only_pictures)):
            masks, format = pictures, "masks"
        files += masks
        if not files:
            raise InvalidInput(
                f"{path} has no files that could hold annotations: {', '.join(readable)}. "
                'If its pictures are masks, give format="masks".'
            )
    elif local_path.suffix.lower() in (".txt", *MASK_SUFFIXES):
        root, files = local_path.parent, [local_path]
        format = "masks" if format == "auto" and local_path.suffix.lower() != ".txt" else format
    elif mask_paths.is_panoptic(f"{local_path.stem}/") and local_path.with_suffix("").is_dir():
        root, files = local_path.parent, [local_path, *_find_files(local_path.with_suffix(""), MASK_SUFFIXES)]
    else:
        return upload_file(transport, local_path), format
    # The folder around MOT's `gt` or `det` names the sequence.
    roots, class_lists = [root.parent if root.name in ("gt", "det") else root], []
    suffixes = {file.suffix.lower() for file in files}
    for patterns, needed_by in ((_CLASS_LIST_PATTERNS, {".txt"}), (LABEL_MAP_PATTERNS, {".txt", *MASK_SUFFIXES})):
        if suffixes & needed_by:
            folder, found = _find_class_lists(root, patterns)
            roots.append(folder)
            class_lists += found
    root = min(roots, key=lambda folder: len(folder.parts))
    with tempfile.TemporaryFile() as content:
        _write_archive(content, root, list(dict.fromkeys(files + class_lists)))
        return _upload(transport, f"{root}.zip", content), format


def _upload(transport: Transport, name: str, content: IO[bytes]) -> str:
    size = content.seek(0, os.SEEK_END)
    if not size:
        raise InvalidInput(f"{name} is empty.")
    if size > MAX_UPLOAD_BYTES:
        raise InvalidInput(f"An upload may have at most {MAX_UPLOAD_BYTES:,} bytes.")

    def rewind() -> IO[bytes]:
        content.seek(0)
        return content

    return transport.send_file(f"uploads/?name={quote(name, errors='replace')}", rewind, size)["upload"]


def resolve_local_path(path: str | os.PathLike[str]) -> Path:
    """Return the real path of a file or folder that exists. A link to a file keeps its own name."""
    absolute = Path(os.path.abspath(os.path.expanduser(path)))
    if absolute.is_dir():
        return absolute.resolve()
    if absolute.is_file():
        return absolute.parent.resolve() / absolute.name
    raise NotFound(f"There is no {path} on this machine. Files on the server or in a bucket are found by index().")


def _find_files(root: Path, suffixes: tuple[str, ...]) -> Iterator[Path]:
    """Yield the files under a folder that have one of the suffixes, leaving out hidden files and folders."""
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        for name in names:
            path = Path(folder, name)
            if name.lower().endswith(suffixes) and not name.startswith(".") and path.is_file():
                yield path


def _has_name(file: Path, patterns: Sequence[str]) -> bool:
    return any(fnmatch.fnmatchcase(file.name.lower(), pattern) for pattern in patterns)


def _find_class_lists(start: Path, patterns: Sequence[str]) -> tuple[Path, list[Path]]:
    """Return the nearest folder at or above `start` that has class lists, and those lists. The default is `start`."""
    for folder in [start, *start.parents[:_MAX_PARENT_FOLDERS_SEARCHED]]:
        class_lists = [file for file in sorted(folder.glob("*")) if _has_name(file, patterns) and _is_class_list(file)]
        if class_lists:
            return folder, class_lists
    return start, []


def _is_class_list(file: Path) -> bool:
    # The user did not name this file, so it leaves the machine only if it looks like what is needed.
    if file.name.startswith(".") or not file.is_file() or not os.access(file, os.R_OK):
        return False
    if file.stat().st_size > _MAX_CLASS_LIST_BYTES:
        return False
    text = file.read_bytes().removeprefix(codecs.BOM_UTF8)
    if file.suffix.lower() not in (".yaml", ".yml"):
        return not re.search(rb"(?i)\.(?:jpe?g|png)\b", text)  # One that names images would be imported as labels.
    return text.startswith(b"names:") or b"\nnames:" in text


def _write_archive(content: IO[bytes], root: Path, files: list[Path]) -> None:
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
        for file in files:
            name = str(file.relative_to(root)).encode(errors="replace").decode()
            try:
                archive.write(file, name)
            except OSError as error:
                raise InvalidInput(f"Cannot read {file}: {error.strerror}.") from None
