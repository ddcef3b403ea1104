"""Folders and object stores behind one interface."""

from collections.abc import Sequence

from curation.storage.base import Entry, OutOfBounds, Skipped, Storage
from curation.storage.folder import Folder
from curation.storage.s3 import Bucket
from curation.storage.uris import canonical_file, canonical_root, contains, is_bucket, join, relative_to, resolved

__all__ = [
    "Entry",
    "OutOfBounds",
    "Skipped",
    "Storage",
    "canonical_file",
    "canonical_root",
    "contains",
    "is_bucket",
    "join",
    "open_storage",
    "relative_to",
    "resolved",
]


def open_storage(root: str, excluded: Sequence[str] = ()) -> Storage:
    """The storage at a canonical root. Whatever lies under an `excluded` root is never listed or read."""
    inside = [other for other in excluded if other == root or contains(root, other)]
    return Bucket(root, inside) if is_bucket(root) else Folder(root, inside)
