"""What can become of a listed file, and how much of that its name decides."""

import functools
import posixpath
import re
from collections.abc import Iterable, Sequence

from curation.assets.probing import FILE_ERRORS
from curation.formats.media import has_media_suffix
from curation.formats.readers import mot, registry
from curation.formats.readers.label_signs import is_named_like_labels
from curation.indexing.file_counts import ASSET, READ, SKIPPED, Outcome
from curation.indexing.path_patterns import IncludePatterns
from curation.storage import Entry, Storage

IS_ASSET = Outcome(ASSET)
TWIN = Outcome(ASSET, "It is a link to a file that is an asset too, so the two assets are duplicates.")
AUXILIARY = Outcome(READ, "It may hold labels or metadata.")
TAR = Outcome(READ, "It may hold samples, which are read where they lie.")
MASK = Outcome(READ, "It looks like a mask, which becomes annotations.")
FOLLOWED_LINK = Outcome(READ, "It is a link to a folder, whose files are counted under their real names.")

NO_READER = Outcome(SKIPPED, "No reader takes this suffix. The option include makes assets of such files.")
ARCHIVE = Outcome(SKIPPED, "It is an archive. Unpack it: only plain .tar files are read where they lie.")
ARCHIVED_LABELS = Outcome(SKIPPED, "It is an archive whose name suggests labels. Unpack it, unless that has been done.")
OTHER_IMAGE = Outcome(SKIPPED, "This image format is not read. Convert it, or index it with include.")
UNREAD_LABELS = Outcome(SKIPPED, "It looks like labels, and no reader takes this suffix. Convert it, as to COCO.")
NOTHING = Outcome(SKIPPED, "No reader found labels or metadata for indexed files in it.")
UNREAD = (NO_READER, ARCHIVE, ARCHIVED_LABELS, OTHER_IMAGE, UNREAD_LABELS, NOTHING)
"""A report's `skipped` counts the files with these outcomes."""

UNFINISHED_BAG = Outcome(
    SKIPPED,
    "It may hold the last messages of the .db3 beside it, which are not read. Once the recorder has stopped, merge "
    'them with: sqlite3 FILE.db3 "PRAGMA wal_checkpoint(TRUNCATE)"',
)
FAULTY = Outcome(SKIPPED, "It could not be used. A problem says why.")
UNPACKED = Outcome(SKIPPED, "It is an archive whose files lie unpacked beside it.")
UNREADABLE = Outcome(SKIPPED, "It may not be read, has an unusable name, or is a link that leads out of the source.")
DELETED = Outcome(SKIPPED, "Its asset has been deleted.")
HIDDEN = Outcome(SKIPPED, "It is hidden, or lies in a hidden folder.")
LOOP = Outcome(SKIPPED, "It is a link to a folder around it.")

_ARCHIVE = re.compile(r"\.(?:zip|7z|rar|tgz|tbz2?|txz|gz|bz2|xz|zst)")
_OTHER_IMAGE = re.compile(r"\.(?:dng|cr[23]|nef|arw|raf|orf|rw2|jxl|exr|hdr|psd|svg|tga|pam)")


def is_loop(storage: Storage, entry: Entry) -> bool:
    return entry.link_target.endswith("/") and storage.uri(entry.key).startswith(entry.link_target)


class NameSorter:
    """Tells by a file's name what indexing does with it. `prefix` is the folder that the user has named.

    `link` has the key of a link, with a slash, and that of the folder which it leads to. The names in that folder are
    then judged as they look through the link.
    """

    def __init__(
        self, storage: Storage, prefix: str, include: Iterable[str], link: Sequence[str] | None = None
    ) -> None:
        self._storage, self._prefix, self._include = storage, prefix, IncludePatterns(include)
        self._link, self._target = link or ("", "")
        self._exists = functools.lru_cache(maxsize=1_024)(self._check_existence)

    def may_be_read(self, key: str) -> bool:
        """Guess quickly whether a file's content will be needed."""
        return has_media_suffix(key) or key.lower().endswith(registry.get_suffixes()) or self._include.matches(key)

    def sort(self, entry: Entry) -> Outcome:
        if entry.link_target.endswith("/"):
            return FOLLOWED_LINK
        key = self._link + entry.key[len(self._target) :]
        if self._include.matches(key):
            return IS_ASSET
        if has_media_suffix(key):
            return MASK if registry.is_claimed_media(key.removeprefix(self._prefix), self._exists) else IS_ASSET
        if key.lower().endswith(registry.get_suffixes()):
            return AUXILIARY
        suffix = posixpath.splitext(key)[1].lower()
        if key.rpartition("/")[2] == mot.SEQUENCE_INFO:
            return AUXILIARY
        if suffix == ".tar":
            return TAR
        if suffix == ".db3-wal" and entry.size:
            return UNFINISHED_BAG
        if _ARCHIVE.fullmatch(suffix):
            return ARCHIVED_LABELS if is_named_like_labels(key) else ARCHIVE
        if _OTHER_IMAGE.fullmatch(suffix):
            return OTHER_IMAGE
        return UNREAD_LABELS if is_named_like_labels(key) else NO_READER

    def _check_existence(self, path: str) -> bool:
        """Return whether a file, or a folder with files, lies at this path below the folder that the user has named."""
        key = self._prefix + path
        try:
            return bool(next(self._storage.list(key), None) if key.endswith("/") else self._storage.stat(key))
        except FILE_ERRORS:
            return False
