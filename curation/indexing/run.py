"""What the steps of one index job share."""

from collections.abc import Sequence

from django.db.models import QuerySet

from curation import storage
from curation.assets.changes import AssetChange
from curation.assets.models import Asset
from curation.assets.probing import FILE_ERRORS, map_in_threads, reader_thread_count
from curation.assets.sources import StorageResolver
from curation.core.sql import fetch_all, id_array
from curation.formats.readers.auxiliary_files import get_size_limit
from curation.formats.values import storable_text
from curation.indexing.finder import uri_range
from curation.indexing.models import Companion
from curation.indexing.statements import shortened, write_what_fits
from curation.jobs.lease import Lease

Owner = tuple[int, str, int]
"""The rank, URI and id of the file that an asset's labels came from."""

SMALL_FILE_BYTES = 2**20


class IndexRun:
    def __init__(self, lease: Lease) -> None:
        self.lease, self.project = lease, lease.project
        self.place = StorageResolver(self.project.pk).open_recorded(lease.params["root"])
        self.folder = self.place.uri(lease.params["prefix"])

    def key_of(self, uri: str) -> str:
        return storage.relative_to(self.place.root, uri)

    def assets(self, folder: str | None = None) -> QuerySet[Asset]:
        low, high = uri_range(folder or self.folder)
        return self.project.assets.filter(uri__gte=low, uri__lt=high)

    def companions(self, folder: str | None = None) -> QuerySet[Companion]:
        low, high = uri_range(folder or self.folder)
        return self.project.companions.filter(uri__gte=low, uri__lt=high).defer("name_keys", "said")

    def read(self, file: Companion) -> bytes | Exception:
        try:
            return self.place.read(self.key_of(file.uri), get_size_limit(file.uri))[0]
        except FILE_ERRORS as error:
            return error

    def read_small(self, files: Sequence[Companion]) -> dict[int, bytes | Exception]:
        """Together, by id. Large ones are left to be read one at a time."""
        small = [file for file in files if file.size <= SMALL_FILE_BYTES]
        contents = map_in_threads(self.read, small, reader_thread_count([self.place.root], SMALL_FILE_BYTES))
        return {file.pk: content for file, content in zip(small, contents, strict=True)}

    def owners(self, asset_ids: Sequence[int], label_source: str) -> dict[int, Owner]:
        rows = fetch_all(
            """
            SELECT labels.asset_id, file.rank, file.uri, file.id
            FROM assets_labels AS labels JOIN indexing_companion AS file ON file.id = labels.imported_from
            WHERE labels.asset_id = ANY(%s::bigint[]) AND labels.source = %s AND file.rank IS NOT NULL
            """,
            [id_array(asset_ids), label_source],
        )
        return {asset_id: (rank, uri, file_id) for asset_id, rank, uri, file_id in rows}

    def write(self, changes: Sequence[AssetChange]) -> dict[str, str]:
        """Returns the reason for each change that was refused, by URI."""
        refused: dict[str, str] = {}
        for written in write_what_fits(self.project, changes, self.lease.job.pk, refused):
            again = written.updated_first_time
            self.lease.count(annotations=written.annotations, updated=again, unchanged=-again)
        return refused

    def mark_read(self, file: Companion, format: str, notes: list[str]) -> None:
        file.format, file.read_by_job = format, self.lease.job.pk
        file.problems = list(map(storable_text, shortened(notes)))
