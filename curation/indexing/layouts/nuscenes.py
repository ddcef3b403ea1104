"""The nuScenes schema: a folder of tables, which name the sensors' files from the folder around it."""

import functools
import posixpath
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from django.db import transaction

from curation.assets.catalogue import extend_classes
from curation.assets.models import Labels
from curation.assets.probing import FILE_ERRORS
from curation.formats.readers import nuscenes
from curation.formats.readers.base import Record
from curation.formats.values import storable_text
from curation.indexing.folders import get_folder
from curation.indexing.index_run import IndexRun
from curation.indexing.layouts.base import FileRecord, Layout, Listing, Member
from curation.indexing.layouts.names import Drive
from curation.indexing.links import FolderLinks
from curation.indexing.models import AuxiliaryFile, Dataset
from curation.storage import resolve_dot_parts
from scenebox.errors import InvalidInput

_ALL_TABLES = (*nuscenes.TABLES, *nuscenes.UNREAD_LABEL_TABLES, *nuscenes.OTHER_TABLES)
_MIN_REQUIRED_TABLES = 3
_FOUR_VALUES = "It is read with four values for each point. If it has the schema's five, end its name in .pcd.bin."


class NuScenesLayout(Layout):
    """Its folder is that of the tables, such as `v1.0-mini`, Lyft's `train_data` or T4's `annotation`."""

    name = AuxiliaryFile.NUSCENES

    def __init__(self, run: IndexRun, dataset: Dataset) -> None:
        super().__init__(run, dataset)
        self._root = get_folder(self.folder[:-1])
        own_name = self.folder[len(self._root) : -1]
        # Lyft's tables in `train_data` say `images/`, though its archive has `train_images/`.
        self._prefixes = [own_name.removesuffix("data"), ""] if own_name.endswith("_data") else [""]
        self._links = FolderLinks(run.project, self._root)
        self._resolve = functools.lru_cache(maxsize=1_024)(self._links.resolve)
        self._absent_count, self._absent_example = 0, ""

    @classmethod
    def find(cls, run: IndexRun, listing: Listing) -> Iterator[str]:
        for folder, names in listing.items():
            required = {f"{table}.json" for table in nuscenes.REQUIRED_TABLES} & names
            if not required:
                continue
            tables = run.project.auxiliary_files.filter(uri__in=[f"{folder}{table}.json" for table in _ALL_TABLES])
            # nuImages has some of the same tables, but no scenes.
            is_new = "scene.json" in required and len(required) >= _MIN_REQUIRED_TABLES
            if is_new or tables.filter(format=cls.name).exists():
                cls.claim(tables)
                yield folder

    def get_folders(self) -> list[str]:
        targets = [target for _, target in self._links.find_inside(self._root)]
        return [self._root, *(target for target in targets if not target.startswith(self._root))]

    def read(self, part: Any) -> None:
        rows = self.get_files(self.folder).filter(uri__in=[f"{self.folder}{table}.json" for table in _ALL_TABLES])
        files = {file.uri[len(self.folder) :].removesuffix(".json"): file for file in rows}
        for table in files.keys() & nuscenes.UNREAD_LABEL_TABLES:
            self.notes[files[table].pk].append("The labels of this table are not read.")
        used = []
        if absent := [f"{table}.json" for table in nuscenes.REQUIRED_TABLES if table not in files]:
            self.report([(self.folder, f"Its tables are not read, since they need {' and '.join(absent)} too.")])
        else:
            with closing(nuscenes.Tables()) as tables:
                wanted = {table: files[table] for table in nuscenes.TABLES if table in files}
                if all(self._add_table(tables, table, file) for table, file in wanted.items()):
                    self._write_scenes(tables, files)
                    used = [file.pk for file in wanted.values()]
                else:
                    self.keep_drives()
        self.save_outcome(list(files.values()), used)

    def _add_table(self, tables: nuscenes.Tables, name: str, file: AuxiliaryFile) -> bool:
        self.run.lease.check()
        try:
            content, _ = self.run.storage.fetch(self.run.get_key(file.uri), nuscenes.MAX_TABLE_BYTES)
            with content:
                tables.add(name, content)
        except FILE_ERRORS as error:
            self.is_complete &= isinstance(error, InvalidInput)
            self.notes[file.pk].append(f"{error} No table is used until it is mended, and the assets stay as they are.")
            return False
        return True

    def _write_scenes(self, tables: nuscenes.Tables, files: dict[str, AuxiliaryFile]) -> None:
        if classes := tables.list_classes():
            with transaction.atomic():
                extend_classes(self.run.project, classes)
        self.write((Drive(scene.name, self._root), self._find_members(scene, files)) for scene in tables.iter_scenes())
        for table, note in tables.describe_faults():
            self.notes[files[table].pk].append(note)
        if self._absent_count:
            self.notes[files["sample_data"].pk].append(
                f"{self._absent_count:,} of the files that it names are not indexed, such as {self._absent_example}."
            )

    def _find_members(self, scene: nuscenes.Scene, files: dict[str, AuxiliaryFile]) -> list[Member]:
        self.run.lease.check()
        addresses = [self._list_addresses(recording.filename) for recording in scene.recordings]
        found = self.fetch_assets("uri = ANY(%s::text[])", [uri for some in addresses for uri in some])
        assets, members = {asset.uri: asset for asset in found}, {}
        about_scene = FileRecord(files["scene"], Record("", metadata=scene.metadata.copy), None)
        for recording, uris in zip(scene.recordings, addresses, strict=True):
            asset = min(filter(None, map(assets.get, uris)), key=lambda each: each.is_absent, default=None)
            if asset is None:
                self._absent_count += 1
                self._absent_example = self._absent_example or recording.filename[:200]
            elif asset.id not in members:
                members[asset.id] = Member(asset, recording.fields, [about_scene])
                self._add_labels(members[asset.id], recording, files)
        self._clear_dropped_labels(members, [files[table] for table in nuscenes.LABEL_TABLES if table in files])
        self.report((asset.uri, _FOUR_VALUES) for asset in found if asset.format == "bin")
        return list(members.values())

    def _list_addresses(self, filename: str) -> list[str]:
        path = posixpath.normpath(storable_text(filename).replace("\\", "/")).lstrip("/")
        uris = [resolve_dot_parts(self._root + prefix + path) for prefix in self._prefixes]
        return [self._resolve(get_folder(uri)) + uri.rpartition("/")[2] for uri in uris]

    def _add_labels(self, member: Member, recording: nuscenes.Recording, files: dict[str, AuxiliaryFile]) -> None:
        if recording.labels:
            size = recording.size if recording.size and min(recording.size) > 0 else None
            record = Record(recording.filename, recording.labels, size=size, weight=recording.weight)
            member.records.append(FileRecord(files[recording.label_table], record))

    def _clear_dropped_labels(self, members: dict[int, Member], tables: list[AuxiliaryFile]) -> None:
        """Empty the labels that came from a table which has none for their asset any more."""
        by_id = {table.pk: table for table in tables}
        unlabelled = [asset_id for asset_id, member in members.items() if len(member.records) == 1]
        labels = Labels.objects.filter(asset_id__in=unlabelled, imported_from__in=by_id)
        for asset_id, file_id in labels.values_list("asset_id", "imported_from") if self.dataset.packed_ids else ():
            members[asset_id].records.append(FileRecord(by_id[file_id or 0], Record("", lambda size, notes: [])))
