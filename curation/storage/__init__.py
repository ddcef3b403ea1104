"""Reads and writes files in folders and in object stores through one interface."""

from collections.abc import Sequence

from curation.storage.base import Entry, OutOfBounds, Skipped, Storage
from curation.storage.credentials import CREDENTIAL_FIELDS, Credentials, clean_credentials
from curation.storage.folder import Folder
from curation.storage.members import MEMBER_PREFIX, Member, get_file_uri, get_object_version, locate
from curation.storage.uris import (
    AZURE_SCHEME,
    LOCATION_HINT,
    canonical_file,
    canonical_root,
    contains,
    contains_or_equals,
    get_outermost_root,
    is_bucket,
    join,
    relative_to,
    resolve_dot_parts,
)

__all__ = [
    "CREDENTIAL_FIELDS",
    "LOCATION_HINT",
    "MEMBER_PREFIX",
    "Credentials",
    "Entry",
    "Member",
    "OutOfBounds",
    "Skipped",
    "Storage",
    "canonical_file",
    "canonical_root",
    "clean_credentials",
    "contains",
    "contains_or_equals",
    "get_file_uri",
    "get_object_version",
    "get_outermost_root",
    "is_bucket",
    "join",
    "locate",
    "open_storage",
    "relative_to",
    "resolve_dot_parts",
]


def open_storage(root: str, excluded: Sequence[str] = (), credentials: Credentials | None = None) -> Storage:
    """Return the storage at a canonical root. Whatever lies under an `excluded` root is never listed or read."""
    inside = [other for other in excluded if contains_or_equals(root, other)]
    if not is_bucket(root):
        return Folder(root, inside)
    # The SDKs are imported on first use, since each would add to the time and memory of every process.
    if root.startswith(AZURE_SCHEME):
        from curation.storage.azure import AzureContainer

        return AzureContainer(root, inside, credentials or Credentials())
    from curation.storage.s3 import S3Bucket

    return S3Bucket(root, inside, credentials or Credentials())
