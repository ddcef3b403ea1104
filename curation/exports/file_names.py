"""Gives each asset of an export a path that no other has, and that is safe on every operating system."""

import posixpath
import re
import unicodedata
from typing import Any, NamedTuple

from curation.formats.media import has_media_suffix, without_media_suffix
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
    """Hands out the paths of one export. Where each image has a label file, paths must differ in their stems."""

    def __init__(self, has_file_per_image: bool) -> None:
        self._by_stem = has_file_per_image
        self._taken: set[str] = set()

    def assign(self, facts: dict[str, Any]) -> FileName:
        """Reserve a path for an asset, as close to the asset's own as possible."""
        *folders, name = facts["path"].split("/")
        if self._by_stem:  # Trainers find labels by swapping `images` for `labels` in a path.
            folders = [folder for folder in folders if not is_role(folder)]
        stem = without_media_suffix(name)
        suffix = name[len(stem) :] if has_media_suffix(name) else f".{facts['format']}"
        if facts["type"] == "file":
            stem, suffix = posixpath.splitext(name)
            suffix = suffix and f".{_make_safe(suffix[1:])}"
        wanted = "/".join([*folders, name])
        base = "/".join(map(_make_safe, [*folders[-_MAX_FOLDERS:], stem]))
        while self._get_clash_key(base, suffix) in self._taken:
            base += f"_{facts['id']}"
        self._taken.add(self._get_clash_key(base, suffix))
        return FileName(base + suffix, was_changed=base + suffix != wanted)

    def _get_clash_key(self, base: str, suffix: str) -> str:
        """Return what two paths share if a file system that ignores case and Unicode form confuses them."""
        return unicodedata.normalize("NFC", base if self._by_stem else base + suffix).casefold()


def _make_safe(part: str) -> str:
    part = _UNSAFE.sub("_", part.encode()[:_MAX_PART_BYTES].decode(errors="ignore"))
    return f"_{part}" if not part or _RESERVED_ON_WINDOWS.fullmatch(part) else part
