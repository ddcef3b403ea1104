"""Reads the tables of the nuScenes schema, which Lyft's and TIER IV's datasets have too.

Their quaternions are w, x, y, z, their sizes are width, length and height, their times are microseconds, and their
cuboids are in the world's coordinates. The large tables wait in a temporary database, and are joined scene by scene.
"""

import base64
import json
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from typing import IO, Any

import numpy as np

from curation.formats import calibration, shapes
from curation.formats.annotations import clean_annotations, clean_name, normalize_label
from curation.formats.readers.base import AnnotationLoader, Size, convert_parse_errors
from curation.formats.readers.drive_files import MAX_INTEGER
from curation.formats.readers.json_rows import iter_rows
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation

REQUIRED_TABLES = ("scene", "sample", "sample_data", "sensor", "calibrated_sensor")
LABEL_TABLES = ("sample_annotation", "object_ann", "surface_ann")
_LOOKUP_KEYS = {
    "sample_data": "sample_token",
    "ego_pose": "token",
    "sample_annotation": "sample_token",
    "object_ann": "sample_data_token",
    "surface_ann": "sample_data_token",
}
"""These are the large tables, each with the key by which its rows are looked up."""
TABLES = (*REQUIRED_TABLES, "ego_pose", "log", "instance", "category", "attribute", "visibility", *LABEL_TABLES)
UNREAD_LABEL_TABLES = ("lidarseg", "panoptic", "keypoint")
OTHER_TABLES = ("map", "vehicle_state")
MAX_TABLE_BYTES = 16 * 2**30

_MAIN_LIDARS = ("LIDAR_TOP", "LIDAR_CONCAT")
_NO_ATTRIBUTES = {"token", "prev", "next", "translation", "size", "rotation", "bbox", "mask"} | {
    f"{table}_token" for table in ("sample", "sample_data", "category", "visibility")
}
_MAX_DISTINCT_FAULTS = 200
_Row = dict[str, Any]


@dataclass
class Recording:
    """One sensor's file, with its fields and labels."""

    filename: str
    fields: dict[str, Any]
    is_lidar: bool
    size: Size | None = None
    labels: AnnotationLoader | None = None
    label_table: str = ""
    weight: int = 0


@dataclass
class Scene:
    """Holds all the files of one drive."""

    name: str
    metadata: dict[str, str]
    recordings: list[Recording] = field(default_factory=list)


class Tables:
    """The tables of one dataset. Add them all, iterate the scenes, ask for the faults, and then close it."""

    def __init__(self) -> None:
        self._small: dict[str, dict[str, _Row]] = defaultdict(dict)
        self._database = sqlite3.connect("")  # SQLite keeps a nameless database in a temporary file.
        self._row_counts: Counter[str] = Counter()
        self._used_counts: Counter[str] = Counter()
        self._calibrations: dict[str, tuple[_Row, dict[str, Any] | None]] = {}
        self._faults: dict[tuple[str, str], tuple[int, str]] = {}
        self._added: set[str] = set()

    def close(self) -> None:
        self._database.close()

    @convert_parse_errors()
    def add(self, table: str, file: IO[bytes]) -> None:
        """Read one table, or raise `InvalidInput`."""
        self._added.add(table)
        if table not in _LOOKUP_KEYS:
            for row, _ in iter_rows(file):
                if self._small[table].setdefault(str(row.get("token")), row) != row:
                    self._note(table, row, "An earlier row has its token, and is used.")
            return
        key = _LOOKUP_KEYS[table]
        self._database.execute(f"CREATE TABLE {table} (key TEXT, content TEXT)")
        rows = ((str(row.get(key) or ""), text) for row, text in iter_rows(file))
        self._row_counts[table] = self._database.executemany(f"INSERT INTO {table} VALUES (?, ?)", rows).rowcount
        self._database.execute(f"CREATE INDEX {table}_by_key ON {table} (key)")

    def list_classes(self) -> list[str]:
        """Return the categories' names in their order, if the dataset has labels."""
        names = []
        for row in self._small["category"].values() if any(self._row_counts[name] > 0 for name in LABEL_TABLES) else ():
            with self._noting("category", row):
                names.append(clean_name(normalize_label(row.get("name")), "name"))
        return names

    def iter_scenes(self) -> Iterator[Scene]:
        samples: dict[str, list[tuple[int, str, _Row]]] = defaultdict(list)
        for token, sample in self._small["sample"].items():
            with self._noting("sample", sample):
                row = self._find("scene", sample.get("scene_token"))
                samples[str(row.get("token"))].append((_parse_time(sample), token, sample))
        for token, row in self._small["scene"].items():
            log = self._small["log"].get(str(row.get("log_token")), {})
            metadata = {"scene_description": row.get("description"), "location": log.get("location")}
            scene = Scene(str(row.get("name") or token), {name: value for name, value in metadata.items() if value})
            self._fill_scene(scene, sorted(samples[token], key=lambda sample: sample[:2]))
            yield scene

    def describe_faults(self) -> Iterator[tuple[str, str]]:
        """Yield a table's name and a sentence for each kind of fault that the scenes have had."""
        for (table, reason), (count, token) in self._faults.items():
            rows = f"{count:,} rows, such as {token}" if count > 1 else f"The row {token}"
            yield table, f"{rows}: {reason}"
        for table in ("sample_data", *LABEL_TABLES):
            if (unused := self._row_counts[table] - self._used_counts[table]) > 0:
                yield table, f"{unused:,} rows are left out, since they belong to no usable sample or file."
        if "ego_pose" not in self._added:
            yield "sample_data", "There is no ego_pose.json beside it, so its files have no poses."

    def _fill_scene(self, scene: Scene, samples: list[tuple[int, str, _Row]]) -> None:
        tracks: dict[str, int] = {}
        key_images: list[Recording] = []
        step, expected = -1, None
        for time, token, sample in samples:
            # A sample that has been taken out of the table leaves a gap.
            step += 2 if expected and expected != token else 1
            expected = sample.get("next")
            recordings = self._read_recordings(token, step)
            in_frame = [recording for recording, _ in recordings if "step" in recording.fields]
            lidar = min((each for each in in_frame if each.is_lidar), key=_rank_lidar, default=None)
            for recording in in_frame:
                reference_time = lidar.fields["timestamp"] if lidar else time
                recording.fields["time_offset"] = recording.fields["timestamp"] - reference_time
            if lidar and self._row_counts["sample_annotation"] > 0:
                rows = self._take_labels("sample_annotation", token, tracks)
                lidar.labels = partial(self._load_cuboids, rows, lidar.fields, tracks)
                lidar.label_table, lidar.weight = "sample_annotation", len(rows)
            for recording, row in recordings:
                self._add_shapes(recording, str(row.get("token")), tracks)
                scene.recordings.append(recording)
            key_images += [recording for recording in in_frame if recording.size]
        if len(self._small["scene"]) == 1:  # TIER IV's files between the key frames name no sample.
            scene.recordings += [recording for recording, _ in self._read_recordings("", None)]
        # A camera that has labels has been looked at in every key frame.
        tables = {each.fields["sensor"]: each.label_table for each in key_images if each.labels}
        for image in key_images:
            if not image.labels and image.fields["sensor"] in tables:
                image.labels, image.label_table = (lambda size, notes: []), tables[image.fields["sensor"]]

    def _read_recordings(self, sample_token: str, step: int | None) -> list[tuple[Recording, _Row]]:
        recordings = []
        for row in self._take("sample_data", sample_token):
            with self._noting("sample_data", row):
                sensor, placement = self._get_calibration(row.get("calibrated_sensor_token"))
                fields = {"sensor": clean_name(sensor.get("channel"), "channel"), "timestamp": _parse_time(row)}
                if not isinstance(row.get("filename"), str):
                    raise InvalidInput("It has no filename.")
                if step is not None and _is_true(row.get("is_key_frame")) and _is_true(row.get("is_valid", True)):
                    fields["step"] = step
                fields |= {"calibration": placement, "pose": self._get_pose(row)}
                size = None
                if sensor.get("modality") == "camera":
                    size = int(row.get("width") or 0), int(row.get("height") or 0)
                recordings.append((Recording(row["filename"], fields, sensor.get("modality") == "lidar", size), row))
        return recordings

    def _get_calibration(self, token: Any) -> tuple[_Row, dict[str, Any] | None]:
        """Return a calibrated sensor's row in `sensor`, and its calibration unless that is faulty."""
        if str(token) not in self._calibrations:
            row = self._find("calibrated_sensor", token)
            sensor, parsed = self._find("sensor", row.get("sensor_token")), None
            with self._noting("calibrated_sensor", row):
                parsed = _parse_calibration(row)
            self._calibrations[str(token)] = sensor, parsed
        return self._calibrations[str(token)]

    def _get_pose(self, recording: _Row) -> dict[str, Any] | None:
        for row in self._take("ego_pose", str(recording.get("ego_pose_token"))):
            with self._noting("ego_pose", row):
                return {"world_from_ego": calibration.parse_pose(row.get("translation"), row.get("rotation"))}
            return None
        if "ego_pose" in self._added:
            self._note("sample_data", recording, "Its ego_pose_token is not in ego_pose.json, so it has no pose.")
        return None

    def _add_shapes(self, image: Recording, token: str, tracks: dict[str, int]) -> None:
        objects, surfaces = (self._take_labels(table, token, tracks) for table in ("object_ann", "surface_ann"))
        if objects or surfaces:
            image.labels = partial(self._load_shapes, objects + surfaces, tracks)
            image.label_table = "object_ann" if objects else "surface_ann"
            image.weight = 20 * len(objects + surfaces)  # Most have a mask.

    def _take_labels(self, table: str, key: str, tracks: dict[str, int]) -> list[_Row]:
        """Return a table's rows for one sample or file, and number their new instances in `tracks`."""
        rows = self._take(table, key)
        for instance in sorted({str(row["instance_token"]) for row in rows if row.get("instance_token")}):
            tracks.setdefault(instance, len(tracks) + 1)
        return rows

    def _load_cuboids(
        self, rows: list[_Row], lidar: dict[str, Any], tracks: dict[str, int], size: Size | None, notes: list[str]
    ) -> list[Annotation]:
        if not rows:
            return []
        if not (lidar["pose"] and lidar["calibration"]):
            raise InvalidInput("The sweep has no pose or no calibration, so its cuboids cannot be placed.")
        world_from_lidar = np.array(lidar["pose"]["world_from_ego"]) @ lidar["calibration"]["ego_from_sensor"]
        lidar_from_world = np.linalg.inv(world_from_lidar)

        def convert(row: _Row) -> dict[str, Any]:
            width, length, height = shapes.parse_numbers(row.get("size"), "size", 3)
            lidar_from_box = lidar_from_world @ calibration.parse_pose(row.get("translation"), row.get("rotation"))
            cuboid = {"center": [0.0] * 3, "size": [length, width, height], "rotation": [0.0] * 3}
            return self._describe(row, tracks) | {"cuboid": calibration.place_cuboid(lidar_from_box, cuboid)}

        return clean_annotations(rows, notes, convert)

    def _load_shapes(
        self, rows: list[_Row], tracks: dict[str, int], size: Size | None, notes: list[str]
    ) -> list[Annotation]:
        def convert(row: _Row) -> dict[str, Any]:
            geometry: dict[str, Any] = {"bbox": shapes.box_from_corners(row["bbox"])} if row.get("bbox") else {}
            try:
                geometry |= {"mask": _parse_mask(row["mask"], size)} if row.get("mask") else {}
            except InvalidInput as error:
                if not geometry:
                    raise
                notes.append(f"A mask is left out, and its box is kept: {error}")
            if not geometry:
                raise InvalidInput("It has neither a box nor a mask.")
            return self._describe(row, tracks) | geometry

        return clean_annotations(rows, notes, convert)

    def _describe(self, row: _Row, tracks: dict[str, int]) -> dict[str, Any]:
        """Return an annotation's class and attributes."""
        category = row.get("category_token") or self._find("instance", row.get("instance_token")).get("category_token")
        attributes = {name: value for name, value in row.items() if name not in _NO_ATTRIBUTES and value is not None}
        if states := attributes.pop("attribute_tokens", None):
            attributes["states"] = [self._find("attribute", token).get("name") for token in states]
        if row.get("instance_token"):
            attributes["track_id"] = tracks[str(row["instance_token"])]
        if visibility := self._small["visibility"].get(str(row.get("visibility_token"))):
            attributes["visibility"] = visibility.get("level")
        for name in ("num_lidar_pts", "num_radar_pts"):
            if attributes.get(name) == -1:  # Lyft has not counted them.
                del attributes[name]
        return {"label": normalize_label(self._find("category", category).get("name")), "attributes": attributes}

    def _find(self, table: str, token: Any) -> _Row:
        if (row := self._small[table].get(str(token))) is None:
            raise InvalidInput(f"Its {table} is not in {table}.json.")
        return row

    def _take(self, table: str, key: str) -> list[_Row]:
        if self._row_counts[table] <= 0:
            return []
        found = self._database.execute(f"SELECT content FROM {table} WHERE key = ? ORDER BY rowid", [key]).fetchall()
        self._used_counts[table] += len(found)
        return [json.loads(text, strict=False) for (text,) in found]

    @contextmanager
    def _noting(self, table: str, row: _Row) -> Iterator[None]:
        """End the block with a note if the row is faulty."""
        try:
            yield
        except (InvalidInput, ValueError, TypeError, OverflowError) as error:
            self._note(table, row, f"It is left out. {str(error)[:200]}")

    def _note(self, table: str, row: _Row, reason: str) -> None:
        if (table, reason) not in self._faults and len(self._faults) >= _MAX_DISTINCT_FAULTS:
            reason = "It is left out for a further reason."
        count, token = self._faults.get((table, reason), (0, str(row.get("token"))[:80]))
        self._faults[table, reason] = count + 1, token


def _rank_lidar(lidar: Recording) -> tuple[bool, str]:
    return lidar.fields["sensor"] not in _MAIN_LIDARS, lidar.fields["sensor"]


def _is_true(value: Any) -> bool:
    return str(value).lower() in ("true", "1")


def _parse_time(row: _Row) -> int:
    """Return nanoseconds. Lyft's microseconds have a fraction, which a product of floats would round away."""
    try:
        time = int(Decimal(str(row.get("timestamp"))[:40]).min(MAX_INTEGER).max(-1) * 1_000)
    except (ArithmeticError, ValueError):
        time = -1
    if not 0 <= time <= MAX_INTEGER:
        raise InvalidInput("Its timestamp is not a time in microseconds.")
    return time


def _parse_calibration(row: _Row) -> dict[str, Any]:
    parsed: dict[str, Any] = {"ego_from_sensor": calibration.parse_pose(row.get("translation"), row.get("rotation"))}
    if row.get("camera_intrinsic"):
        intrinsics = calibration.parse_intrinsics(row["camera_intrinsic"], "camera_intrinsic")
        parsed["intrinsics"] = calibration.store_matrix(intrinsics)
    if any(shapes.parse_numbers(row.get("camera_distortion") or [], "camera_distortion")):
        parsed["distortion"] = calibration.parse_distortion(row["camera_distortion"], "camera_distortion")
    return parsed


def _parse_mask(mask: Any, size: Size | None) -> dict[str, list[int]]:
    """Return a mask whose runs are COCO's compressed text in Base64."""
    try:
        counts = base64.b64decode(mask["counts"]).decode()
    except (ValueError, TypeError, LookupError):
        raise InvalidInput("Its counts are not in Base64.") from None
    parsed = shapes.parse_mask({"size": mask.get("size"), "counts": counts})
    if size and parsed["size"] != list(size[::-1]):
        raise InvalidInput("Its size is not the image's height and width.")
    return parsed
