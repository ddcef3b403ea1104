"""Reads the label and calibration files of KITTI's object benchmark.

A row has a class, truncation, occlusion and viewing angle, the corners of a box, and then a cuboid: its height, width
and length, the centre of its bottom, and its turn about y, in camera 0's rectified coordinates. A score may follow.
"""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from curation.formats import calibration, shapes
from curation.formats.annotations import clean_annotations, normalize_label
from curation.formats.readers.base import InputFile, ParsedFile, Reader, Record, Size
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation

CAMERAS = {"image_2": "P2", "image_3": "P3"}
"""This has the key of each camera's projection, by the camera's folder."""
LABELLED_CAMERA, LIDAR = "image_2", "velodyne"

_NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_CALIBRATION_LINE = re.compile(r"\s*(P[0-3]|R0?_rect|Tr_\w+)\s*:?(.*)")
_OTHER_SPELLINGS = {"R_rect": "R0_rect", "Tr_velo_cam": "Tr_velo_to_cam", "Tr_imu_velo": "Tr_imu_to_velo"}
_MAX_CELLS = 20
_NO_POSITION = -1_000
_NO_ANGLE = -10


@dataclass
class Calibration:
    """Holds what one frame's calibration file says."""

    by_sensor: dict[str, dict[str, Any]]
    lidar_from_rectified: np.ndarray | None


@dataclass
class Row:
    """One line of a label file."""

    line: int
    label: str
    values: list[float]

    @property
    def score(self) -> float | None:
        return self.values[14] if len(self.values) > 14 else None

    @property
    def has_box(self) -> bool:
        return self.values[5] > self.values[3] and self.values[6] > self.values[4]

    @property
    def has_cuboid(self) -> bool:
        return self.label != "DontCare" and min(self.values[7:10]) > 0 and self.values[10] != _NO_POSITION


def looks_like_calibration(text: str) -> bool:
    return any(map(_CALIBRATION_LINE.match, text[:4_096].splitlines()))


def read_calibration(text: str, notes: list[str]) -> Calibration:
    """Return each sensor's calibration. The ego frame is the IMU's if the file places that, and else the lidar's.

    A faulty matrix raises `InvalidInput`, and one that is absent adds a sentence to `notes`.
    """
    values: dict[str, list[str]] = {}
    for found in filter(None, map(_CALIBRATION_LINE.match, text.splitlines())):
        key, cells = _OTHER_SPELLINGS.get(found[1], found[1]), found[2].replace(",", ".").split()
        if values.setdefault(key, cells) != cells:
            raise InvalidInput(f"It gives {key} twice, with different values.")
    if absent := [key for key in ("P2", "R0_rect", "Tr_velo_to_cam") if key not in values]:
        notes.append(f"It has no line for {' or '.join(absent)}, so the calibration is not complete.")

    ego_from_lidar, lidar_from_rectified = np.eye(4), None
    by_sensor: dict[str, dict[str, Any]] = {}
    if _is_given(values, "Tr_imu_to_velo"):
        ego_from_lidar = np.linalg.inv(calibration.parse_transform(values["Tr_imu_to_velo"], "Tr_imu_to_velo"))
    if "R0_rect" in values and "Tr_velo_to_cam" in values:
        rectification = np.eye(4)
        rectification[:3, :3] = calibration.parse_matrix(values["R0_rect"], "R0_rect", (3, 3))
        calibration.check_rotation(rectification[:3, :3], "R0_rect")
        camera_from_lidar = calibration.parse_transform(values["Tr_velo_to_cam"], "Tr_velo_to_cam")
        lidar_from_rectified = np.linalg.inv(rectification @ camera_from_lidar)
        by_sensor[LIDAR] = {"ego_from_sensor": calibration.store_matrix(ego_from_lidar)}
    for camera, key in CAMERAS.items():
        if not _is_given(values, key):
            continue
        projection = calibration.parse_matrix(values[key], key, (3, 4))
        intrinsics = calibration.parse_intrinsics(projection[:, :3].tolist(), f"The left part of {key}")
        by_sensor[camera] = {"intrinsics": calibration.store_matrix(intrinsics)}
        if lidar_from_rectified is not None:
            # The projection's last column is this camera's offset from camera 0, multiplied by the intrinsics.
            rectified_from_camera = np.eye(4)
            rectified_from_camera[:3, 3] = -np.linalg.solve(intrinsics, projection[:, 3])
            ego_from_camera = ego_from_lidar @ lidar_from_rectified @ rectified_from_camera
            by_sensor[camera]["ego_from_sensor"] = calibration.store_matrix(ego_from_camera)
    return Calibration(by_sensor, lidar_from_rectified)


def _is_given(values: dict[str, list[str]], key: str) -> bool:
    """Converters from other datasets fill the matrices that they do not know with zeros."""
    return any(shapes.parse_numbers(values.get(key, []), key))


def looks_like_labels(text: str) -> bool:
    """Return whether the text starts with KITTI's rows. YOLO's polygons can be as long, but have only fractions."""
    rows = filter(None, (_parse_row(0, line) for line in text[:2_000].splitlines()[:5]))
    return any(row.values[1] in range(-1, 4) and max(row.values) > 2 for row in rows)


def read_rows(text: str, notes: list[str]) -> list[Row]:
    """Return a label file's rows. Other lines are left out with a note, but it is an error if all are."""
    rows, errors = [], []
    for number, line in enumerate(text.splitlines(), 1):
        if row := _parse_row(number, line):
            rows.append(row)
            if not (row.has_box or row.has_cuboid):
                notes.append(f"Line {number} is left out: neither its box nor its cuboid has a size.")
        elif line.strip() and not line.lstrip().startswith("#"):
            errors.append(f"Line {number} is left out: it is not a class and KITTI's 14 or 15 numbers.")
    if errors and not rows:
        raise InvalidInput(f"{errors[0]} No line is usable, so the labels stay as they were.")
    notes += errors
    return rows


def _parse_row(number: int, line: str) -> Row | None:
    """Return a line's row, or None if it is none. Its class may have spaces, and its numbers decimal commas."""
    words = line.replace('"', "").split(maxsplit=_MAX_CELLS)
    if not 15 <= len(words) <= _MAX_CELLS or words[0].startswith("#"):
        return None
    cells = [word.replace(",", ".").replace("\u2212", "-") for word in words]
    start = next((index for index in range(1, len(cells)) if _NUMBER.fullmatch(cells[index])), 0)
    if len(cells) - start not in (14, 15) or not all(map(_NUMBER.fullmatch, cells[start:])):
        return None
    return Row(number, normalize_label(" ".join(words[:start])), list(map(float, cells[start:])))


def load_boxes(rows: list[Row], size: Size | None, notes: list[str], has_tracks: bool = False) -> list[Annotation]:
    """Return the rows' boxes. With `has_tracks`, each gets its line's number as `track_id`, as its cuboid does."""

    def convert(row: Row) -> dict[str, Any]:
        return _describe(row, has_tracks) | {"bbox": shapes.box_from_corners(row.values[3:7])}

    rows = [row for row in rows if row.has_box]
    return clean_annotations(rows, notes, convert, "Line", [row.line for row in rows])


def load_cuboids(rows: list[Row], frame: Calibration, size: Size | None, notes: list[str]) -> list[Annotation]:
    """Return the rows' cuboids in the lidar's coordinates."""

    def convert(row: Row) -> dict[str, Any]:
        if (lidar_from_rectified := frame.lidar_from_rectified) is None:
            raise InvalidInput("Its cuboid needs R0_rect and Tr_velo_to_cam from the frame's file in calib.")
        height, width, length, x, y, z, turn = shapes.parse_numbers(row.values[7:14], "The cuboid")
        # The camera's y points down, so a quarter turn about x stands the cuboid up.
        cuboid = {"center": [x, y - height / 2, z], "size": [length, width, height], "rotation": [math.pi / 2, turn, 0]}
        return _describe(row, has_tracks=True) | {"cuboid": calibration.place_cuboid(lidar_from_rectified, cuboid)}

    rows = [row for row in rows if row.has_cuboid]
    return clean_annotations(rows, notes, convert, "Line", [row.line for row in rows])


def _describe(row: Row, has_tracks: bool) -> dict[str, Any]:
    """Return all but a row's geometry. KITTI writes -1, and -10 for an angle, where a value is not known."""
    truncated, occluded, alpha = shapes.parse_numbers(row.values[:3], "The row")
    attributes: dict[str, Any] = {}
    if row.label == "DontCare":
        attributes["ignored"] = True
    elif has_tracks:
        attributes["track_id"] = row.line
    if truncated >= 0:
        attributes["truncated"] = truncated
    if occluded >= 0:
        attributes["occluded"] = int(occluded)
    if alpha != _NO_ANGLE:
        attributes["alpha"] = alpha
    return {"label": row.label, "confidence": row.score, "attributes": attributes}


def _claims(file: InputFile) -> bool:
    if not file.is_paired:
        return False
    # Every file of YOLO's comes by here, and counting its cells is quicker than parsing them.
    has_long_rows = any(len(line.split()) >= 15 for line in file.text[:1_000].split("\n", 3)[:3])
    return has_long_rows and looks_like_labels(file.text)


def _read(file: InputFile) -> ParsedFile:
    """Read the boxes of a file that lies outside KITTI's folders, or has been uploaded."""
    rows = read_rows(file.text, file.notes)
    if any(row.has_cuboid for row in rows):
        file.notes.append("Its cuboids are not read. They are where it is indexed beside KITTI's calib and velodyne.")

    def load(size: Size | None, notes: list[str]) -> list[Annotation]:
        if size is None:
            raise InvalidInput("Its boxes need an image, and the file that is named like it is none.")
        return load_boxes(rows, size, notes)

    return ParsedFile("kitti", [Record("", load)])


READER = Reader("kitti", (".txt",), _claims, _read, for_one_asset=True, rank=41)
