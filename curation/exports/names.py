"""Gives each asset a path in an export that is safe on any system, and its own."""

import re
import unicodedata
from typing import Any

from curation.formats.media import has_media_suffix, without_media_suffix
from curation.indexing.folders import is_role

_UNSAFE = re.compile(r'[\x00-\x1f\x7f\x85\u2028\u2029\\:*?"<>|]|^[. ]|[. ]$')
_RESERVED_ON_WINDOWS = re.compile(r"(?:con|prn|aux|nul|com[0-9]|lpt[0-9])(?:\..*)?", re.IGNORECASE)
_LONGEST_PART, _MOST_FOLDERS = 200, 12


class FileNames:
    def __init__(self, has_file_per_image: bool) -> None:
        self._by_stem = has_file_per_image
        self._taken: set[str] = set()

    def give(self, facts: dict[str, Any]) -> tuple[str, bool]:
        """The asset's own path as far as possible, and whether it had to be changed."""
        *folders, name = facts["path"].split("/")
        if self._by_stem:  # Trainers find labels by swapping `images` for `labels` in a path.
            folders = [folder for folder in folders if not is_role(folder)]
        stem = without_media_suffix(name)
        suffix = name[len(stem) :] if has_media_suffix(name) else f".{facts['format']}"
        wanted = "/".join([*folders, name])
        start = "/".join(map(_safe, [*folders[-_MOST_FOLDERS:], stem]))
        while self._key(start, suffix) in self._taken:
            start += f"_{facts['id']}"
        self._taken.add(self._key(start, suffix))
        return start + suffix, start + suffix != wanted

    def _key(self, start: str, suffix: str) -> str:
        return unicodedata.normalize("NFC", start if self._by_stem else start + suffix).casefold()


def _safe(part: str) -> str:
    part = _UNSAFE.sub("_", part.encode()[:_LONGEST_PART].decode(errors="ignore"))
    return f"_{part}" if not part or _RESERVED_ON_WINDOWS.fullmatch(part) else part
