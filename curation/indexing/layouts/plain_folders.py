"""Plain folders of sensors' files, which the option `sensors` groups by a pattern."""

import bisect
import functools
import itertools
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from curation.formats.readers import drive_files
from curation.formats.readers.drive_files import MAX_INTEGER, DriveFile, FrameKey
from curation.indexing.folders import get_folder, iter_parent_folders
from curation.indexing.index_run import IndexRun
from curation.indexing.layouts.base import DriveAsset, Layout, Listing, Member
from curation.indexing.layouts.names import Drive
from curation.indexing.models import AuxiliaryFile, Dataset
from curation.indexing.path_patterns import SensorPattern
from scenebox.errors import name_some

_SECONDS_SINCE_1970 = (10**8, 41 * 10**8)
"""A number that lies between these, in some unit, is taken for a time from 1973 to 2099."""
_LONE_TOLERANCE = 50_000_000
"""With one frame there is no rate to go by, so files join it that are at most this many nanoseconds away."""
_ASSETS_SAMPLED = 100
_MISFIT = "The path does not fit the pattern of sensors, so the file is in no drive."
_NO_TIME = "Its number is no time, as the others of its drive are, so it is in no frame."


@dataclass(slots=True)
class _File:
    """An asset that fits the pattern, with the number in its name."""

    member: Member
    number: Decimal

    @property
    def fields(self) -> dict[str, Any]:
        return self.member.fields


_Drives = dict[tuple[str, str], list[_File]]
"""This has each drive's files, by the folder around it and its own name."""


class PlainLayout(Layout):
    """Its folder is the one that was indexed with the pattern."""

    name = AuxiliaryFile.DRIVE

    def __init__(self, run: IndexRun, dataset: Dataset) -> None:
        super().__init__(run, dataset)
        self._pattern = SensorPattern(run.lease.params["sensors"])
        self._entries: dict[str, tuple[AuxiliaryFile, DriveFile]] = {}
        self._used: dict[int, set[str | FrameKey]] = defaultdict(set)
        self._find_entries = functools.lru_cache(maxsize=4_096)(self._list_entries)

    @classmethod
    def find(cls, run: IndexRun, listing: Listing) -> Iterator[str]:
        if run.lease.params.get("sensors"):
            uris = [folder + drive_files.NAME for folder, names in listing.items() if drive_files.NAME in names]
            cls.claim(run.project.auxiliary_files.filter(uri__in=uris))
            yield cls(run, Dataset(uri=run.folder))._widen_folder()

    def get_folders(self) -> list[str]:
        return [self.folder, *(folder for folder in self.run.folders if not folder.startswith(self.folder))]

    def summarize(self) -> str:
        around = [(file.pk, file.fingerprint) for file in self._fetch_files() if not self._is_inside(file)]
        return f"{super().summarize()} {around} {self.run.lease.params['sensors']}"

    def read(self, part: Any) -> None:
        """Group the assets, except those with the ids in `part`, which a known layout has grouped."""
        files = self._fetch_files()
        for file in files:
            with self.noting(file) as notes:
                parsed = drive_files.read_drive_file(self.decode(file, self.run.read(file)), notes)
                self._entries[get_folder(file.uri)] = file, parsed
        drives, misfits = self._group_assets(part, self.run.source_root)
        if not drives:  # The source may itself be one drive's folder.
            drives, misfits = self._group_assets(part, get_folder(self.run.source_root[:-1]))
        self.report((uri, _MISFIT) for uri in misfits)
        self._drop_ambiguous_frames(drives)
        self.write(
            (Drive(name, folder), self._build_members(name, found)) for (folder, name), found in sorted(drives.items())
        )
        for file, parsed in self._entries.values():
            self._note_unused(file, parsed)
        used = [file_id for file_id, keys in self._used.items() if keys]
        self.save_outcome(list(filter(self._is_inside, files)), used)

    def _widen_folder(self) -> str:
        """Return the run's folder or, if that holds only one sensor's files, the one around all the drive's sensors."""
        for asset in itertools.islice(self.iter_assets(self.folder), _ASSETS_SAMPLED):
            if place := self._pattern.parse(self.run.get_key(asset.uri)):
                return min(self.folder, self.run.source_root + place.common_folder, key=len)
        return self.folder

    def _is_inside(self, file: AuxiliaryFile) -> bool:
        return file.uri.startswith(tuple(self.get_folders()))

    def _fetch_files(self) -> list[AuxiliaryFile]:
        around = [folder + drive_files.NAME for folder in iter_parent_folders(self.folder, self.run.source_root)]
        files = self.run.project.auxiliary_files.filter(uri__in=around, format=self.name)
        inside = [file for folder in self.get_folders() for file in self.get_files(folder)]
        return list({file.pk: file for file in [*files, *inside]}.values())

    def _group_assets(self, taken: set[int], root: str) -> tuple[_Drives, list[str]]:
        """Return the drives, and the addresses of the assets whose paths from `root` do not fit."""
        drives: _Drives = defaultdict(list)
        misfits = []
        for asset in (asset for folder in self.get_folders() for asset in self.iter_assets(folder)):
            if asset.id in taken:
                continue
            if not (place := self._pattern.parse(asset.uri[len(root) :])):
                misfits += [] if asset.is_absent else [asset.uri]
                continue
            folder, name = root + place.folder, place.sequence
            if name is None:
                folder, name = get_folder(folder[:-1]), folder[:-1].rpartition("/")[2]
            drives[folder, name].append(
                _File(Member(asset, {"sensor": place.sensor or _name_sensor(asset)}), place.number)
            )
        return drives, misfits

    def _list_entries(self, folder: str) -> list[tuple[AuxiliaryFile, DriveFile]]:
        """Return the files that speak of a folder's assets, the outermost first."""
        parents = list(iter_parent_folders(folder, self.run.source_root))
        return [self._entries[parent] for parent in reversed(parents) if parent in self._entries]

    def _drop_ambiguous_frames(self, drives: _Drives) -> None:
        """Every drive has a step 1, so in a file that lies around several, an entry must name its sequence."""
        names: dict[int, list[str]] = defaultdict(list)
        for (_, name), found in drives.items() if self._entries else ():
            folders = {get_folder(each.member.asset.uri) for each in found}
            for file_id in {file.pk for folder in folders for file, _ in self._find_entries(folder)}:
                names[file_id].append(name)
        for file, parsed in self._entries.values():
            is_shared = len(names[file.pk]) > 1 or not self._is_inside(file)
            unique = {name for name, count in Counter(names[file.pk]).items() if count == 1}
            if is_shared and (vague := [key for key in parsed.frames if key[0] not in unique]):
                reason = (
                    f"{len(vague):,} of its frames are left out. It lies around several drives, so each frame must "
                    "name one of them as its sequence. Or give each drive a file of its own."
                )
                self.report([(file.uri, reason)])
                for key in vague:
                    del parsed.frames[key]

    def _build_members(self, sequence: str, files: list[_File]) -> list[Member]:
        by_sensor: dict[str, list[_File]] = defaultdict(list)
        for file in files:
            by_sensor[file.fields["sensor"]].append(file)
        times = [_to_nanoseconds(file.number) for file in files]
        if 2 * times.count(None) < len(files):
            self.report((file.member.asset.uri, _NO_TIME) for file, time in zip(files, times, strict=True) if not time)
            for file, time in zip(files, times, strict=True):
                file.fields["timestamp"] = time
            reference = self._synchronize(by_sensor, lambda file: file.fields["timestamp"], _LONE_TOLERANCE)
        elif self._pattern.has_times or any(file.number % 1 or file.number > MAX_INTEGER for file in files):
            reference = self._synchronize(by_sensor, lambda file: file.number, 0)
        else:
            reference = self._take_steps(by_sensor)
        for file in files if self._entries else ():
            self._add_entries(sequence, file)
        starts = {file.fields.get("step"): file.fields.get("timestamp") for file in by_sensor[reference]}
        for fields in (file.fields for file in files):
            if None not in (fields.get("step"), fields.get("timestamp"), starts.get(fields.get("step"))):
                fields["time_offset"] = fields["timestamp"] - starts[fields["step"]]
        return [file.member for file in files]

    def _take_steps(self, by_sensor: dict[str, list[_File]]) -> str:
        """Make each file's number its step, and return the reference sensor."""
        for file in itertools.chain.from_iterable(by_sensor.values()):
            file.fields["step"] = int(file.number)
        reference = min(by_sensor, key=lambda sensor: (not _is_lidar(by_sensor[sensor]), sensor))
        steps = {file.fields["step"] for file in by_sensor[reference]}
        hint = "If the numbers are times, or only give the order, write {timestamp} in place of {step}."
        for sensor, files in by_sensor.items():
            folder = get_folder(files[0].member.asset.uri)
            if steps.isdisjoint(file.fields["step"] for file in files):
                self.report([(folder, f"The sensors {sensor} and {reference} have no step in common. {hint}")])
            elif sensor == reference and len(steps) > 2 and steps.isdisjoint(step + 1 for step in steps):
                self.report([(folder, f"No two of its steps are neighbours, so gaps lie between all frames. {hint}")])
        return reference

    def _synchronize(
        self, by_sensor: dict[str, list[_File]], get_time: Callable[[_File], Any], lone_tolerance: int
    ) -> str:
        """Make a frame of each file of the reference sensor, which is returned, and of the others' nearest files."""
        timed = {sensor: [file for file in files if get_time(file) is not None] for sensor, files in by_sensor.items()}
        times = {sensor: sorted(set(map(get_time, files))) for sensor, files in timed.items() if files}
        periods = {sensor: _measure_period(some) for sensor, some in times.items()}
        reference = min(times, key=lambda sensor: (not _is_lidar(timed[sensor]), -periods[sensor], sensor))
        starts, period = times[reference], periods[reference]
        # A dropped frame leaves a gap in the steps too.
        strides = (max(1, round((later - earlier) / period)) for earlier, later in itertools.pairwise(starts))
        steps = list(itertools.accumulate(strides, initial=0))
        for sensor in times:
            chosen = _choose_nearest(starts, times[sensor], period / 2 if period else lone_tolerance)
            for file in timed[sensor]:
                if (index := chosen.get(get_time(file))) is not None:
                    file.fields["step"] = steps[index]
            misses, unused = len(starts) - len(chosen), len(times[sensor]) - len(chosen)
            if misses or unused:
                reason = (
                    f"Frames follow the times of {reference}. Of the {len(starts):,}, {misses:,} have no file of "
                    f"{sensor} near enough. Of its {len(times[sensor]):,} files, {unused:,} are in no frame."
                )
                self.report([(get_folder(timed[sensor][0].member.asset.uri), reason)])
        return reference

    def _add_entries(self, sequence: str, file: _File) -> None:
        """Add what each `drive.json` says of the file. A nearer file wins, and so does an entry that names more."""
        sensor = file.fields["sensor"]
        for row, parsed in self._find_entries(get_folder(file.member.asset.uri)):
            if sensor in parsed.calibration:
                file.fields["calibration"] = parsed.calibration[sensor] or None
                self._used[row.pk].add(sensor)
            for of_sensor, of_sequence in itertools.product((None, sensor), (None, sequence)):
                if (key := (of_sequence, of_sensor, file.number)) in parsed.frames:
                    file.fields.update(parsed.frames[key])
                    self._used[row.pk].add(key)

    def _note_unused(self, file: AuxiliaryFile, parsed: DriveFile) -> None:
        if sensors := [sensor[:100] for sensor in parsed.calibration if sensor not in self._used[file.pk]]:
            self.notes[file.pk].append(f"No indexed file is of these sensors: {name_some(sensors)}.")
        if steps := [str(key[2]) for key in parsed.frames if key not in self._used[file.pk]]:
            self.notes[file.pk].append(f"No indexed file fits its frames with these steps: {name_some(steps)}.")


def _name_sensor(asset: DriveAsset) -> str:
    return "camera" if asset.type == "image" else asset.type


def _is_lidar(files: list[_File]) -> bool:
    return files[0].member.asset.type == "lidar" and "radar" not in files[0].fields["sensor"].lower()


def _to_nanoseconds(number: Decimal) -> int | None:
    """Return the time that a number of seconds, milliseconds, microseconds or nanoseconds since 1970 stands for."""
    low, high = _SECONDS_SINCE_1970
    digits = next((digits for digits in (0, 3, 6, 9) if low * 10**digits <= number < high * 10**digits), None)
    return None if digits is None else int(number.scaleb(9 - digits))


def _measure_period(times: Sequence[Any]) -> Any:
    """Return the usual distance between ascending times, or 0 if there is only one."""
    return statistics.median_low([later - earlier for earlier, later in itertools.pairwise(times)] or [0])


def _choose_nearest(starts: Sequence[Any], times: Sequence[Any], tolerance: Any) -> dict[Any, int]:
    """Return by time the index of its frame, for those times that are a frame's nearest and within the tolerance."""
    nearest: dict[int, Any] = {}
    for time in times:
        after = bisect.bisect_left(starts, time)
        distance, index = min((abs(starts[n] - time), n) for n in (after - 1, after) if 0 <= n < len(starts))
        if distance <= tolerance and (index not in nearest or distance < abs(starts[index] - nearest[index])):
            nearest[index] = time
    return {time: index for index, time in nearest.items()}
