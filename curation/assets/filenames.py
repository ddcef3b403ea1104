"""Normalizes file names, so that the name in a label file can be compared with an asset's."""

import hashlib
import unicodedata

from curation.formats.media import without_media_suffix

PathParts = tuple[str, ...]


def path_parts(path: str) -> PathParts:
    """Split a path into its normalized folder names and file name. There is always at least one part."""
    # Windows writes backslashes, macOS decomposes accents, and pasting brings stray and no-break spaces.
    parts = unicodedata.normalize("NFC", path).replace("\\", "/").replace("\xa0", " ").strip().split("/")
    return tuple(part for part in parts if part not in ("", ".", "..")) or ("",)


def name_key(path: str) -> int:
    """Return a hash of the bare name, which is the same for `a/Cat.jpg`, `b/cat.PNG` and `cat`.

    It is stored with each asset, so changing it needs a migration.
    """
    bare = path_parts(path.rstrip("/").rpartition("/")[2])[-1].lower()
    while (shorter := without_media_suffix(bare)) != bare:
        bare = shorter
    return int.from_bytes(hashlib.blake2b(bare.encode(errors="replace"), digest_size=8).digest(), signed=True)
