"""What the steps of an index job share: the folder that is indexed, and the files that own labels."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from django.db.models import Q, QuerySet

from curation import storage
from curation.assets.changes import AssetChange
from curation.assets.models import Asset
from curation.assets.probing import FILE_ERRORS, map_in_threads, reader_thread_count
from curation.assets.sources import StorageResolver
from curation.core.sql import execute, fetch_all, id_array
from curation.formats.readers.base import ReadOptions
from curation.formats.readers.registry import build_stamp, get_size_limit
from curation.formats.values import storable_text
from curation.indexing.asset_records import limit_notes, write_valid_changes
from curation.indexing.folders import get_uri_range
from curation.indexing.models import AuxiliaryFile
from curation.jobs.lease import Lease
from curation.jobs.models import Job
from scenebox import jsontext

NAME_TAKEN_NOTE = "Its image has been replaced by another asset's, which keeps its own labels and fields."
_SMALL_FILE_BYTES = 2**20

ReadResult = bytes | Exception
"""A file's content, or the error that reading it raised, so that one bad file does not fail its whole batch."""


class LabelOwner(NamedTuple):
    """The file that an asset's labels came from. Of two owners, the one that sorts first wins."""

    rank: int
    uri: str
    file_id: int

    @property
    def suffix(self) -> str:
        return self.uri.rpartition(".")[2]


def get_indexed_folders(job: Job) -> list[str]:
    """Return the address of the job's folder, and those of the other folders in its source that links have led to."""
    prefixes = [job.params["prefix"], *(prefix for _, prefix in job.result.get("links", []))]
    return [storage.join(job.params["root"], prefix) for prefix in prefixes]


def has_auxiliary_files(job: Job, **conditions: Any) -> bool:
    return job.project.auxiliary_files.filter(_lies_in(get_indexed_folders(job)), **conditions).exists()


def _lies_in(folders: Sequence[str]) -> Q:
    return functools.reduce(operator.or_, (Q(uri__gte=low, uri__lt=high) for low, high in map(get_uri_range, folders)))


def get_index_options(params: dict[str, Any]) -> dict[str, Any]:
    """Return the options of a job that the next run of its folder takes over."""
    return asdict(ReadOptions.from_params(params)) | {"sensors": params.get("sensors")}


class IndexRun:
    """Gives one step of an index job its folder's files and rows."""

    READ_FIELDS = ("format", "problems", "read_by_job", "has_base", "read_with")
    """`mark_read` changes these fields of a row."""

    def __init__(self, lease: Lease) -> None:
        self.lease, self.project = lease, lease.project
        self.storage = StorageResolver(self.project.pk).open_recorded(lease.params["root"])
        self.source_root = self.storage.uri("")
        self.folder = self.storage.uri(lease.params["prefix"])
        self.folders = get_indexed_folders(lease.job)
        self.options = ReadOptions.from_params(lease.params)
        self.stamp = build_stamp(self.options)
        self.is_gone = functools.cache(self._check_if_gone)

    def get_key(self, uri: str) -> str:
        """Return the part of the URI inside the source, by which reports name a file."""
        return storage.relative_to(self.storage.root, uri)

    def shorten(self, uri: str) -> str:
        """Return the key of a URI inside the source, and any other URI whole."""
        return uri.removeprefix(self.source_root)

    def get_assets(self, folder: str | None = None) -> QuerySet[Asset]:
        return self.project.assets.filter(_lies_in([folder] if folder else self.folders))

    def get_auxiliary_files(self, folder: str | None = None) -> QuerySet[AuxiliaryFile]:
        files = self.project.auxiliary_files.filter(_lies_in([folder] if folder else self.folders))
        return files.defer("name_keys", "packed_asset_ids", "metadata_hashes")

    def read(self, file: AuxiliaryFile) -> ReadResult:
        try:
            return self.storage.read(self.get_key(file.uri), get_size_limit(file.uri))[0]
        except FILE_ERRORS as error:
            return error

    def read_small_files(self, files: Sequence[AuxiliaryFile]) -> dict[int, ReadResult]:
        """Read the small files in parallel, and return them by id. The caller reads large ones one at a time."""
        small = [file for file in files if file.size <= _SMALL_FILE_BYTES]
        contents = map_in_threads(self.read, small, reader_thread_count([self.storage.root], _SMALL_FILE_BYTES))
        return {file.pk: content for file, content in zip(small, contents, strict=True)}

    def fetch_label_owners(self, asset_ids: Sequence[int], label_source: str) -> dict[int, LabelOwner]:
        """Return, by asset id, the file that the asset's labels came from, where they came from one."""
        rows = fetch_all(
            """
            SELECT labels.asset_id, file.rank, file.uri, file.id
            FROM assets_labels AS labels JOIN indexing_companion AS file ON file.id = labels.imported_from
            WHERE labels.asset_id = ANY(%s::bigint[]) AND labels.source = %s AND file.rank IS NOT NULL
            """,
            [id_array(asset_ids), label_source],
        )
        return {asset_id: LabelOwner(rank, uri, file_id) for asset_id, rank, uri, file_id in rows}

    def fetch_name_takers(self, asset_ids: Sequence[int]) -> set[int]:
        """Return those of the assets that this job has moved to an address which another asset had.

        A file that has not changed was written for that other asset, so what it says is not applied to these.
        """
        if not self.lease.job.result.get("moved"):
            return set()
        held = self.lease.job.held_files.filter(asset_id__in=asset_ids, replaces=True)
        return {asset_id for asset_id in held.values_list("asset_id", flat=True) if asset_id}

    def write(self, changes: Sequence[AssetChange]) -> dict[str, str]:
        """Write and count the changes. Return the reason for each one that was refused, by URI."""
        refused: dict[str, str] = {}
        for written in write_valid_changes(self.project, changes, self.lease.job.pk, refused, self.is_gone):
            # The scan has counted these assets as unchanged.
            updated = written.updated_first_time
            self.lease.count(annotations=written.annotations, updated=updated, unchanged=-updated)
        return refused

    def is_unread(self, file: AuxiliaryFile) -> bool:
        """Return whether the file's content has yet to be read by these readers, with these options."""
        return not file.format or not file.has_base or file.read_with != self.stamp

    def mark_read(self, file: AuxiliaryFile, format: str, notes: list[str]) -> None:
        """Note on the row that this job has read the file. The caller saves the row."""
        file.format, file.read_by_job, file.has_base, file.read_with = format, self.lease.job.pk, True, self.stamp
        file.problems = list(map(storable_text, limit_notes(notes)))

    def _check_if_gone(self, file_id: int | None) -> bool:
        return file_id is not None and not self.project.auxiliary_files.filter(pk=file_id).exists()


def save_files(files: Sequence[AuxiliaryFile]) -> None:
    """Save the rows in one statement. The ORM's `bulk_update` would take longer than reading the files."""
    columns = (
        "id",
        "asset_id",
        "format",
        "rank",
        "problems",
        "context",
        "read_by_job",
        "has_base",
        "lists_many",
        "read_with",
        "neighbours",
    )
    if files:
        execute(
            f"""
            UPDATE indexing_companion AS file SET {", ".join(f"{name} = new.{name}" for name in columns[1:])}
            FROM jsonb_populate_recordset(NULL::indexing_companion, %s::jsonb) AS new WHERE file.id = new.id
            """,
            [jsontext.dumps([{name: getattr(file, name) for name in columns} for file in files]).decode()],
        )
