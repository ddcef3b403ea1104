"""KITTI's object benchmark: `image_2`, `image_3`, `velodyne`, `calib` and `label_2`, with one name for each frame."""

import functools
import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from django.db.models import QuerySet

from curation.assets.label_sources import PREDICTIONS, claim_label_source
from curation.core.batching import in_batches
from curation.core.sql import fetch_all
from curation.formats.media import without_media_suffix
from curation.formats.readers import kitti
from curation.formats.readers.base import Record, suggests_predictions
from curation.formats.readers.splits import split_from_folder
from curation.formats.text import decode_text
from curation.indexing.folders import get_folder, get_uri_range
from curation.indexing.index_run import IndexRun, ReadResult
from curation.indexing.layouts.base import RANK, DriveAsset, FileRecord, Layout, Listing, Member
from curation.indexing.layouts.names import Drive
from curation.indexing.links import FolderLinks
from curation.indexing.models import AuxiliaryFile, Dataset
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import InvalidInput

_SENSORS = (*kitti.CAMERAS, kitti.LIDAR)
_CALIBRATION, _LABELS = "calib", "label_2"
_TEXT_FOLDER = re.compile(r"(.*?/)(?:data_object_(calib|label_2)/([^/]+/)\2|calib|label_2)/", re.DOTALL)
_SPLITS = {"training": ("train", "val"), "testing": ("test",)}
_FRAMES_PER_CHUNK = 500
_FILES_SAMPLED = 3


@dataclass
class _Frame:
    """The assets and files that share a name."""

    assets: list[tuple[str, DriveAsset]] = field(default_factory=list)
    """Each comes after its sensor's name."""
    calibration: AuxiliaryFile | None = None
    labels: list[AuxiliaryFile] = field(default_factory=list)
    context: str = ""

    @property
    def files(self) -> list[AuxiliaryFile]:
        return [self.calibration, *self.labels] if self.calibration else self.labels

    def get_assets(self, sensor: str) -> list[DriveAsset]:
        return [asset for name, asset in self.assets if name == sensor]


class KittiLayout(Layout):
    """Its folder is one such as `training`. The frames are unrelated, so each is a sequence of one step."""

    name = AuxiliaryFile.KITTI

    def __init__(self, run: IndexRun, dataset: Dataset) -> None:
        super().__init__(run, dataset)
        self._parent = get_folder(self.folder[:-1])
        self._own_name = self.folder[len(self._parent) : -1]
        self._lists_folder = f"{self._parent}ImageSets/"
        links = FolderLinks(run.project, self._parent)
        # Each of KITTI's archives may have been unpacked into a folder of its own.
        self._parts = {
            part: [
                links.resolve(f"{folder}{part}/")
                for folder in (self.folder, f"{self._parent}data_object_{part}/{self._own_name}/")
            ]
            for part in (*_SENSORS, _CALIBRATION, _LABELS)
        }
        self._holds_scores = functools.cache(self._check_for_scores)
        self._claim_source = functools.cache(self._claim_prediction_source)

    @classmethod
    def find(cls, run: IndexRun, listing: Listing) -> Iterator[str]:
        found = filter(None, map(_TEXT_FOLDER.fullmatch, listing))
        for folder in sorted({match[1] + (match[3] or "") for match in found}):
            if folder.startswith(run.source_root) and cls(run, Dataset(uri=folder))._claim_files():
                yield folder

    def get_folders(self) -> list[str]:
        outside = [
            folder for folders in self._parts.values() for folder in folders if not folder.startswith(self.folder)
        ]
        return [self.folder, *outside, self._lists_folder]

    def split(self) -> Iterable[Any]:
        text_folders = [folder for folder in self._list_text_folders() if self._get_claimed(folder).exists()]
        stems = {
            _get_stem(asset.uri) for _, folder in self._iter_sensor_folders() for asset in self.iter_assets(folder)
        }
        for folder in text_folders:
            stems.update(map(_get_stem, self._get_claimed(folder).values_list("uri", flat=True)))
        return [{"stems": batch, "folders": text_folders} for batch in in_batches(sorted(stems), _FRAMES_PER_CHUNK)]

    def read(self, part: Any) -> None:
        frames = self._fetch_frames(part["stems"], part["folders"])
        names = [f"{self._lists_folder}{split}.txt" for split in _SPLITS.get(self._own_name, ())]
        lists = list(self.get_files(self._lists_folder).filter(uri__in=names))
        stale = self._select_stale(frames, lists)
        files = [file for frame in stale.values() for file in frame.files]
        contents = self.run.read_small_files(files)
        splits = self._read_splits(lists) if stale else {}

        def iter_drives() -> Iterator[tuple[Drive, list[Member]]]:
            for stem, frame in stale.items():
                members = self._read_frame(frame, contents, used)
                for member in members if stem in splits else ():
                    # One file stands for all the lists, so that a frame can move from one to another and back.
                    member.records.append(FileRecord(lists[0], Record("", metadata={"split": splits[stem]}.copy), None))
                yield Drive(f"{self._own_name}/{stem}", self._parent), members

        used: set[int] = set()
        self.write(iter_drives())
        self.save_outcome(files, used, [frame.context for frame in stale.values() for _ in frame.files])
        if stale:
            self.save_outcome(lists, [file.pk for file in lists])
        self.asset_ids += [asset.id for stem in frames.keys() - stale.keys() for _, asset in frames[stem].assets]
        sweeps = [
            asset for frame in frames.values() if not frame.calibration for asset in frame.get_assets(kitti.LIDAR)
        ]
        self.report((asset.uri, "No file in calib is named like it.") for asset in sweeps if not asset.is_absent)

    def _iter_sensor_folders(self) -> Iterator[tuple[str, str]]:
        return ((sensor, folder) for sensor in _SENSORS for folder in dict.fromkeys(self._parts[sensor]))

    def _list_text_folders(self) -> list[str]:
        """Return the folders that may hold calibrations, labels, or a model's results."""
        inner = fetch_all(
            """
            SELECT DISTINCT substring(uri FROM '^.*/') FROM indexing_companion
            WHERE project_id = %s AND uri >= %s AND uri < %s AND uri LIKE '%%.txt'
            """,
            [self.run.project.pk, *get_uri_range(self.folder)],
        )
        results = sorted(folder for (folder,) in inner if suggests_predictions(folder[len(self.folder) :]))
        return list(dict.fromkeys([*self._parts[_CALIBRATION], *self._parts[_LABELS], *results]))

    def _get_text_files(self, folder: str) -> QuerySet[AuxiliaryFile]:
        files = self.run.get_auxiliary_files(folder).filter(uri__regex=f"^(?:{re.escape(folder)})[^/]+\\.txt$")
        return files.exclude(uri=f"{folder}classes.txt").order_by("uri")

    def _get_claimed(self, folder: str) -> QuerySet[AuxiliaryFile]:
        return self._get_text_files(folder).filter(format=self.name)

    def _claim_files(self) -> bool:
        """Claim the folders whose files are KITTI's, since some teams convert them in place. Return whether any is."""
        has_assets = any(
            self.fetch_assets(
                "uri >= %s AND uri < %s AND strpos(substr(uri, %s), '/') = 0 LIMIT 1",
                *get_uri_range(folder),
                len(folder) + 1,
            )
            for _, folder in self._iter_sensor_folders()
        )
        is_found = False
        for folder in self._list_text_folders():
            fits = kitti.looks_like_calibration if folder in self._parts[_CALIBRATION] else kitti.looks_like_labels
            if self._get_claimed(folder).exists() or (has_assets and self._may_fit(folder, fits, is_found)):
                self.claim(self._get_text_files(folder))
                is_found = True
        if is_found and self._own_name in _SPLITS and self._lists_folder.startswith(self.run.source_root):
            names = [f"{self._lists_folder}{split}.txt" for split in ("train", "val", "trainval", "test")]
            self.claim(self.run.project.auxiliary_files.filter(uri__in=names))
        return is_found

    def _may_fit(self, folder: str, fits: Callable[[str], bool], if_empty: bool) -> bool:
        texts = list(self._sample_texts(folder))
        return any(map(fits, texts)) if texts else if_empty

    def _sample_texts(self, folder: str) -> Iterator[str]:
        for file in self._get_text_files(folder).filter(size__range=(10, 2**20))[:_FILES_SAMPLED]:
            if isinstance(content := self.run.read(file), bytes):
                with suppress(InvalidInput):
                    yield decode_text(content, [], self.run.options.encoding)

    def _fetch_frames(self, stems: list[str], text_folders: list[str]) -> dict[str, _Frame]:
        frames = {stem: _Frame() for stem in stems}
        end = max(f"{stem}/" for stem in stems)  # The slash directly follows the dot before a suffix.
        for sensor, folder in self._iter_sensor_folders():
            for asset in self.fetch_assets("uri >= %s AND uri < %s ORDER BY uri", folder + stems[0], folder + end):
                is_of_sensor = asset.type == ("lidar" if sensor == kitti.LIDAR else "image")
                if is_of_sensor and get_folder(asset.uri) == folder and _get_stem(asset.uri) in frames:
                    frames[_get_stem(asset.uri)].assets.append((sensor, asset))
        for folder in text_folders:
            for file in self.get_files(folder).filter(uri__in=[f"{folder}{stem}.txt" for stem in stems]):
                if folder in self._parts[_CALIBRATION]:
                    frames[_get_stem(file.uri)].calibration = file
                else:
                    frames[_get_stem(file.uri)].labels.append(file)
        return frames

    def _select_stale(self, frames: dict[str, _Frame], lists: list[AuxiliaryFile]) -> dict[str, _Frame]:
        """Give each frame its context, and return those whose files were last read in another."""
        ids = [asset.id for frame in frames.values() for _, asset in frame.assets]
        owners = self.run.fetch_label_owners(ids, GROUND_TRUTH)
        rivals = {asset_id: owner.file_id for asset_id, owner in owners.items() if owner.rank < RANK}
        stale = {}
        for stem, frame in frames.items():
            assets = [
                (asset.id, asset.uri, asset.width, asset.height, rivals.get(asset.id)) for _, asset in frame.assets
            ]
            files = [(file.pk, file.fingerprint) for file in (*frame.files, *lists)]
            frame.context = hashlib.sha256(repr([self.stamp, assets, files]).encode()).hexdigest()[:16]
            is_current = frame.files and all(file.context == frame.context for file in frame.files)
            is_placed = all(asset.has_sequence for _, asset in frame.assets)
            if not (is_current and is_placed and len(dict(frame.assets)) == len(frame.assets)):
                stale[stem] = frame
        return stale

    def _read_splits(self, lists: list[AuxiliaryFile]) -> dict[str, str]:
        splits: dict[str, str] = {}
        for file in lists:
            with self.noting(file) as notes:
                for stem in self.decode(file, self.run.read(file)).split():
                    if splits.setdefault(stem, _get_stem(file.uri)) != _get_stem(file.uri):
                        notes.append(f"{stem[:100]} is in {splits[stem]}.txt too, which is used.")
        return splits

    def _read_frame(self, frame: _Frame, contents: dict[int, ReadResult], used: set[int]) -> list[Member]:
        """Return a frame's members, and add the ids of the files that gave them something to `used`."""

        def decode(file: AuxiliaryFile) -> str:
            if not frame.assets:
                raise InvalidInput("No indexed image or sweep is named like it.")
            return self.decode(file, contents.pop(file.pk) if file.pk in contents else self.run.read(file))

        split = split_from_folder(f"{self._own_name}/")
        records: dict[str, list[FileRecord]] = defaultdict(list)
        calibration = kitti.Calibration({}, None)
        if file := frame.calibration:
            with self.noting(file) as notes:
                calibration = kitti.read_calibration(decode(file), notes)
                used.add(file.pk)
                for sensor in _SENSORS:
                    records[sensor].append(FileRecord(file, Record("", split=split), None))
        for file in frame.labels:
            with self.noting(file) as notes:
                rows = kitti.read_rows(decode(file), notes)
                source = self._choose_label_source(file, rows)
                used.add(file.pk)
                for sensor, what, has_any, load in (
                    (kitti.LABELLED_CAMERA, "boxes", "has_box", partial(kitti.load_boxes, rows, has_tracks=True)),
                    (kitti.LIDAR, "cuboids", "has_cuboid", partial(kitti.load_cuboids, rows, calibration)),
                ):
                    records[sensor].append(FileRecord(file, Record("", load, split=split, weight=len(rows)), source))
                    if not frame.get_assets(sensor) and any(getattr(row, has_any) for row in rows):
                        notes.append(f"Its {what} are not read, since no indexed file in {sensor} is named like it.")
        return [
            Member(asset, {"sensor": name, "step": 0, "calibration": calibration.by_sensor.get(name)}, [*records[name]])
            for name, asset in frame.assets
        ]

    def _choose_label_source(self, file: AuxiliaryFile, rows: list[kitti.Row]) -> str:
        """Return ground truth, or for a model's results a label source that is named like their folder."""
        folder = get_folder(file.uri)
        if folder not in self._parts[_LABELS]:
            return self._claim_source(folder[len(self.folder) : -1].removesuffix("/data"))
        is_scored = all(row.score is not None for row in rows) if rows else self._holds_scores(folder)
        return self._claim_source(_LABELS) if is_scored else GROUND_TRUTH

    def _check_for_scores(self, folder: str) -> bool:
        for text in self._sample_texts(folder):
            with suppress(InvalidInput):
                if rows := kitti.read_rows(text, []):
                    return all(row.score is not None for row in rows)
        return False

    def _claim_prediction_source(self, folder_name: str) -> str:
        name = "_".join(folder_name.split())[-200:]
        with suppress(InvalidInput):  # A person has said that they are labels.
            claim_label_source(self.run.project, name, PREDICTIONS)
        return name


def _get_stem(uri: str) -> str:
    return without_media_suffix(uri.rpartition("/")[2]).removesuffix(".txt")
