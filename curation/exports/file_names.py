"""Gives each asset of an export a path that no other has, and that is safe on every operating system."""

import posixpath
import re
import unicodedata
from typing import Any, NamedTuple

from curation.formats.media import has_media_suffix, without_media_suffix
from curation.formats.writers import Format
from curation.indexing.folders import is_role

_UNSAFE = re.compile(r'[\x00-\x1f\x7f\x85\u2028\u2029\\:*?"<>|]|^[. ]|[. ]$')
_RESERVED_ON_WINDOWS = re.compile(r"(?:con|prn|aux|nul|com[0-9]|lpt[0-9])(?:\..*)?", re.IGNORECASE)
_MAX_PART_BYTES = 200
_MAX_FOLDERS = 12


class FileName(NamedTuple):
    path: str
    was_changed: bool
    """This is true if the asset's own path was taken or was not safe."""


class FileNamer:
    """Hands out the paths of one export. No image or label file gets the path of another, or of a folder."""

    def __init__(self, format: Format) -> None:
        self._format = format
        self._files: set[str] = set()
        self._folders: set[str] = set()

    def get_suffix(self, facts: dict[str, Any]) -> str:
        """Return the asset's own suffix, or that of its format if it has none that fits."""
        name = facts["path"].rpartition("/")[2]
        if facts["type"] == "file":
            suffix = posixpath.splitext(name)[1]
            return suffix and f".{make_safe(suffix[1:])}"
        return name[len(without_media_suffix(name)) :] if has_media_suffix(name) else f".{facts['format']}"

    def assign(self, facts: dict[str, Any], split: str | None, suffix: str) -> FileName:
        """Reserve a path with this suffix for an asset, as close to the asset's own as possible."""
        *folders, name = facts["path"].split("/")
        if self._format.label_suffix:  # Trainers find labels by swapping `images` for `labels` in a path.
            folders = [folder for folder in folders if not is_role(folder)]
        is_too_deep, kept_folders = len(folders) > _MAX_FOLDERS, folders[-_MAX_FOLDERS:]
        if self._format.choose_folders:
            kept_folders = self._format.choose_folders(split, kept_folders)
        stem = posixpath.splitext(name)[0] if facts["type"] == "file" else without_media_suffix(name)
        base = self._reserve_folders(kept_folders) + make_safe(stem)
        suffixes = {suffix, self._format.label_suffix or suffix}
        while any(_fold(base + each) in taken for each in suffixes for taken in (self._files, self._folders)):
            base += f"_{facts['id']}"
        self._files.update(_fold(base + each) for each in suffixes)
        is_same_name = base == "/".join([*kept_folders, stem]) and name == stem + self.get_suffix(facts)
        return FileName(base + suffix, was_changed=is_too_deep or not is_same_name)

    def _reserve_folders(self, folders: list[str]) -> str:
        path = ""
        for folder in folders:
            path += make_safe(folder)
            while _fold(path) in self._files:
                path += "_"
            self._folders.add(_fold(path))
            path += "/"
        return path


def _fold(path: str) -> str:
    """Return what two paths share if a file system that ignores case and Unicode form confuses them."""
    return unicodedata.normalize("NFC", path).casefold()


def make_safe(part: str) -> str:
    part = _UNSAFE.sub("_", part.encode()[:_MAX_PART_BYTES].decode(errors="ignore"))
    return f"_{part}" if not part or _RESERVED_ON_WINDOWS.fullmatch(part) else part
