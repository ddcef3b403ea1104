"""Folders and object stores behind one interface."""

from collections.abc import Sequence

from curation.storage.base import Entry, OutOfBounds, Skipped, Storage
from curation.storage.folder import Folder
from curation.storage.logins import LOGIN_FIELDS, Login, clean_login
from curation.storage.uris import (
    AZURE_SCHEME,
    PLACE_HINT,
    canonical_file,
    canonical_root,
    contains,
    holds,
    is_bucket,
    join,
    relative_to,
    resolved,
)

__all__ = [
    "LOGIN_FIELDS",
    "PLACE_HINT",
    "Entry",
    "Login",
    "OutOfBounds",
    "Skipped",
    "Storage",
    "canonical_file",
    "canonical_root",
    "clean_login",
    "contains",
    "holds",
    "is_bucket",
    "join",
    "open_storage",
    "relative_to",
    "resolved",
]


def open_storage(root: str, excluded: Sequence[str] = (), login: Login | None = None) -> Storage:
    """The storage at a canonical root. Whatever lies under an `excluded` root is never listed or read."""
    inside = [other for other in excluded if holds(root, other)]
    if not is_bucket(root):
        return Folder(root, inside)
    # Imported on first use: each SDK would add to the time and memory of every process.
    if root.startswith(AZURE_SCHEME):
        from curation.storage.azure import AzureContainer

        return AzureContainer(root, inside, login or Login())
    from curation.storage.s3 import S3Bucket

    return S3Bucket(root, inside, login or Login())
