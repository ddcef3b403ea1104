"""What all layouts share: a dataset's assets and files, and writing what those say of its sequences."""

import hashlib
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from django.db import transaction
from django.db.models import QuerySet

from curation.assets.changes import AssetChange
from curation.assets.fields import DRIVE_FIELDS
from curation.core.batching import in_weighed_batches
from curation.core.formatting import format_count
from curation.core.sql import fetch_all
from curation.formats.readers.base import SINGLE_ASSET_RANK, TABLE_RANK, ParsedFile, Record
from curation.formats.text import decode_text
from curation.indexing.asset_records import ASSETS_PER_WRITE, BOXES_PER_WRITE, AssetRecords
from curation.indexing.file_counts import group_problems
from curation.indexing.folders import get_folder, get_uri_range
from curation.indexing.index_run import NAME_TAKEN_NOTE, IndexRun, LabelOwner, ReadResult, save_files
from curation.indexing.layouts.names import Drive, SequenceNamer
from curation.indexing.matching import Candidate
from curation.indexing.models import AuxiliaryFile, Dataset
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import InvalidInput

VERSION = 1
"""Raising this makes the next run read every dataset again."""
RANK = TABLE_RANK + 10
"""Any other label file wins, because a conversion that lies in a dataset's folder is the one that its team uses."""
Listing = dict[str, set[str]]
"""This has, by folder, the names of the files that may show a layout."""
_ROWS_PER_QUERY = 20_000


class DriveAsset(NamedTuple):
    """An asset in a dataset's folders. Those that are missing or in the trash count, since they may come back."""

    id: int
    uri: str
    type: str
    format: str
    width: int | None
    height: int | None
    is_absent: bool
    has_sequence: bool

    @property
    def candidate(self) -> Candidate:
        size = (self.width, self.height) if self.width and self.height else None
        return Candidate(self.uri, id=self.id, size=size, type=self.type)


class FileRecord(NamedTuple):
    """What one of a dataset's files says of an asset besides its place in the drive."""

    file: AuxiliaryFile
    record: Record
    label_source: str | None = GROUND_TRUTH


@dataclass(slots=True)
class Member:
    """One asset of a drive."""

    asset: DriveAsset
    fields: dict[str, Any]
    """These are all its `DRIVE_FIELDS` but `sequence`. It loses those that are left out or None."""
    records: list[FileRecord] = field(default_factory=list)


class Layout(ABC):
    """One dataset in a run. A subclass finds those of its kind, and reads their files."""

    name: ClassVar[str]
    """This is stored, as the dataset's layout and as the format of its files."""

    def __init__(self, run: IndexRun, dataset: Dataset) -> None:
        self.run, self.dataset, self.folder = run, dataset, dataset.uri
        self.stamp = f"{VERSION} {run.stamp}"
        self.asset_ids: list[int] = []
        """These assets keep their place in a drive. The dataset's others lose it when the run ends."""
        self.problems: list[tuple[str, str]] = []
        self.is_complete = True
        """This is false if a file could not be reached, so that the next run must try again."""
        self.notes: dict[int, list[str]] = defaultdict(list)
        self._namer = SequenceNamer(run, dataset)
        self._lost: Counter[tuple[int, str]] = Counter()

    @classmethod
    @abstractmethod
    def find(cls, run: IndexRun, listing: Listing) -> Iterator[str]:
        """Yield the folder of each dataset, and `claim` its files, so that no other reader takes them."""

    @abstractmethod
    def read(self, part: Any) -> None:
        """Write the drives of one part of the dataset, and save the outcome of its files."""

    def split(self) -> Iterable[Any]:
        """Return the parts that can be read side by side, as JSON values."""
        return [None]

    def get_folders(self) -> list[str]:
        """Return the folders that hold the dataset's assets and files."""
        return [self.folder]

    @classmethod
    def claim(cls, files: QuerySet[AuxiliaryFile]) -> None:
        """Take the files that are new, have changed or had another reader. Until read, they count as skipped."""
        reset: dict[str, Any] = dict.fromkeys(["asset_id", "neighbours", "name_keys", "metadata_hashes"])
        reset |= {"lists_many": False, "context": "", "problems": [], "packed_asset_ids": b""}
        files.exclude(format=cls.name).update(format=cls.name, **reset)

    def summarize(self) -> str:
        """Return a text that changes with all that decides the outcome: files, assets, rival labels and options."""
        summary: list[Any] = [self.stamp]
        for folder in self.get_folders():
            in_folder = [self.run.project.pk, *get_uri_range(folder)]
            summary += fetch_all(
                """
                SELECT sum(hashtextextended(concat_ws(
                    ' ', asset.id, asset.uri, asset.fingerprint, asset.deleted_at IS NULL, owner.id,
                    own -> 'missing', own -> 'sequence', own -> 'sensor', own -> 'step'
                ), 0))
                FROM assets_asset AS asset
                CROSS JOIN LATERAL (SELECT asset.metadata -> 'asset' OFFSET 0) AS fields (own)
                LEFT JOIN assets_labels AS labels ON labels.asset_id = asset.id AND labels.source = %s
                LEFT JOIN indexing_companion AS owner ON owner.id = labels.imported_from
                WHERE asset.project_id = %s AND asset.uri >= %s AND asset.uri < %s
                UNION ALL
                SELECT sum(hashtextextended(concat_ws(' ', id, fingerprint, context = ''), 0)) FROM indexing_companion
                WHERE project_id = %s AND uri >= %s AND uri < %s AND format = %s
                """,
                [GROUND_TRUTH, *in_folder, *in_folder, self.name],
            )
        return hashlib.sha256(repr(summary).encode()).hexdigest()[:24]

    def get_files(self, folder: str) -> QuerySet[AuxiliaryFile]:
        return self.run.get_auxiliary_files(folder).filter(format=self.name).order_by("uri")

    def iter_assets(self, folder: str) -> Iterator[DriveAsset]:
        after, end = get_uri_range(folder)
        while assets := self.fetch_assets("uri > %s AND uri < %s ORDER BY uri LIMIT %s", after, end, _ROWS_PER_QUERY):
            self.run.lease.check()
            yield from assets
            after = assets[-1].uri

    def fetch_assets(self, condition: str, *params: Any) -> list[DriveAsset]:
        rows = fetch_all(
            f"""
            SELECT id, uri, own ->> 'type', own ->> 'format', (own ->> 'width')::int, (own ->> 'height')::int,
                deleted_at IS NOT NULL OR own ? 'missing', own ? 'sequence'
            FROM assets_asset CROSS JOIN LATERAL (SELECT metadata -> 'asset' OFFSET 0) AS fields (own)
            WHERE project_id = %s AND {condition}
            """,
            [self.run.project.pk, *params],
        )
        return [DriveAsset(*row) for row in rows]

    def decode(self, file: AuxiliaryFile, content: ReadResult) -> str:
        """Return a file's text, or raise `InvalidInput`."""
        if isinstance(content, Exception):
            self.is_complete &= isinstance(content, InvalidInput)
            raise InvalidInput(str(content))
        return decode_text(content, self.notes[file.pk], self.run.options.encoding)

    @contextmanager
    def noting(self, file: AuxiliaryFile) -> Iterator[list[str]]:
        """Give the block the file's notes. An `InvalidInput` ends only the block, and becomes one of them."""
        try:
            yield self.notes[file.pk]
        except InvalidInput as error:
            self.notes[file.pk].append(str(error))

    def keep_drives(self) -> None:
        """Leave the assets as they are, because a file that is broken says nothing about them."""
        self.asset_ids = self.dataset.asset_ids.tolist()

    def report(self, problems: Iterable[tuple[str, str]]) -> None:
        """Add problems that belong to assets, each given by its address, and not to one of the dataset's files."""
        grouped = group_problems((self.run.shorten(uri), reason) for uri, reason in problems)
        self.problems += [(path or "./", reason) for path, reason in grouped]

    def write(self, drives: Iterable[tuple[Drive, list[Member]]]) -> None:
        """Name the drives, and give their members their fields and labels."""

        def iter_members() -> Iterator[tuple[Drive, Member]]:
            for drive, members in drives:
                drive.asset_ids = {member.asset.id for member in members}
                self.asset_ids += drive.asset_ids
                self._keep_one_for_each_step(members)
                yield from ((drive, member) for member in members)

        def weigh(item: tuple[Drive, Member]) -> int:
            return sum(each.record.weight for each in item[1].records)

        for batch in in_weighed_batches(iter_members(), ASSETS_PER_WRITE, weigh, BOXES_PER_WRITE):
            changes = self._build_label_changes([member for _, member in batch])
            with transaction.atomic():
                self._namer.name_drives([drive for drive, _ in batch])
                for drive, member in batch:
                    fields = dict.fromkeys(DRIVE_FIELDS) | member.fields | {"sequence": drive.name}
                    changes.append(AssetChange(member.asset.uri, properties=fields))
                self.report(self.run.write(changes).items())
                self.run.lease.checkpoint(self.run.lease.payload)
        for (file_id, winner), count in self._lost.items():
            self.notes[file_id].append(
                f"It shares {format_count(count, 'asset')} with {winner}, whose labels are used."
            )
        self._lost.clear()
        self._namer.report_new_names()

    def save_outcome(self, files: Sequence[AuxiliaryFile], used: Collection[int], contexts: Sequence[str] = ()) -> None:
        """Store the files' problems. Those whose ids are not in `used` gave nothing, and count as skipped."""
        for number, file in enumerate(files):
            self.run.mark_read(file, self.name, self.notes.pop(file.pk, []))
            file.context = (contexts[number] if contexts else "read") if self.is_complete else ""
        rows = self.run.project.auxiliary_files.filter(pk__in=[file.pk for file in files])
        with transaction.atomic():
            save_files(files)
            rows.exclude(pk__in=used).update(packed_asset_ids=b"")
            rows.filter(pk__in=used).update(packed_asset_ids=None)

    def _keep_one_for_each_step(self, members: list[Member]) -> None:
        holders: dict[tuple[str, int], Member] = {}
        problems = []
        for member in sorted(members, key=lambda member: (member.asset.is_absent, member.asset.uri)):
            if member.fields.get("step") is None:
                continue
            if holders.setdefault((member.fields["sensor"], member.fields["step"]), member) is not member:
                member.fields |= {"step": None, "time_offset": None}
                if not member.asset.is_absent:
                    problems.append((member.asset.uri, "Another file has its sensor and step, so it is in no frame."))
        self.report(problems)

    def _build_label_changes(self, members: list[Member]) -> list[AssetChange]:
        if not (ids := [member.asset.id for member in members if member.records]):
            return []
        owners, name_takers = self.run.fetch_label_owners(ids, GROUND_TRUTH), self.run.fetch_name_takers(ids)
        changes = []
        for member in members:
            for file, record, label_source in member.records:
                notes = self.notes[file.pk]
                if label_source == GROUND_TRUTH:
                    file.rank = RANK
                    if winner := self._describe_better_file(file, owners.get(member.asset.id)):
                        self._lost[file.pk, winner] += 1
                        continue
                records = AssetRecords(member.asset.candidate, [record])
                change = records.build_change(ParsedFile(self.name, []), label_source, notes)
                change.imported, change.imported_from = True, file.pk
                if change.labels and file.context and member.asset.id in name_takers:
                    change.labels_are_old = True
                    notes.append(NAME_TAKEN_NOTE)
                changes.append(change)
        return changes

    def _describe_better_file(self, file: AuxiliaryFile, owner: LabelOwner | None) -> str | None:
        """Return words for the owner of an asset's labels, if it wins against this file."""
        if owner is None or owner.file_id == file.pk or LabelOwner(RANK, file.uri, file.pk) < owner:
            return None
        if owner.rank == RANK and get_folder(owner.uri) == get_folder(file.uri):
            return None  # The tables of one dataset do not compete.
        return (
            f"a .{owner.suffix} file" if SINGLE_ASSET_RANK <= owner.rank < TABLE_RANK else self.run.shorten(owner.uri)
        )
