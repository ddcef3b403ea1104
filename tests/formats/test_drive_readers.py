"""The readers of KITTI's files, of `drive.json` and of long JSON lists, and the pattern of sensors."""

import io
import json
import math
from decimal import Decimal

import numpy as np
import pytest

from curation.formats import calibration
from curation.formats.readers import json_rows, kitti, registry
from curation.formats.readers.base import InputFile
from curation.formats.readers.drive_files import read_drive_file
from curation.indexing.path_patterns import SensorPattern
from scenebox.errors import InvalidInput

CALIBRATION = """P2: 100 0 50 20 0 100 40 0 0 0 1 0
R0_rect: 1 0 0 0 1 0 0 0 1
Tr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 -0.5
"""
CAR = "Car 0.25 1 -1.5 10 20 30 45 1.5 1.6 4 2 1.7 20 0"
IDENTITY = np.eye(4).tolist()


def test_a_kitti_row_worked_out_by_hand():
    frame = kitti.read_calibration(CALIBRATION, notes := [])
    [car] = kitti.load_cuboids(kitti.read_rows(CAR, notes), frame, None, notes)
    # It stands 20 m ahead of a camera that is 0.5 m before the lidar, and points to the right.
    assert (car["cuboid"]["center"], car["cuboid"]["size"]) == ([20.5, -2, -0.95], [4, 1.6, 1.5])
    assert car["cuboid"]["rotation"] == pytest.approx([0, 0, -math.pi / 2])
    assert car["attributes"] == {"track_id": 1, "truncated": 0.25, "occluded": 1, "alpha": -1.5}
    # P2's last column puts its camera 0.2 m to the left of camera 0.
    assert [row[3] for row in frame.by_sensor["image_2"]["ego_from_sensor"]] == [0.5, 0.2, 0, 1]
    assert (frame.by_sensor["velodyne"], notes) == ({"ego_from_sensor": IDENTITY}, [])


@pytest.mark.parametrize(
    ("text", "format", "labels"),
    [
        (CAR, "kitti", ["Car"]),
        (CAR.replace("Car", "3"), "kitti", ["3"]),
        (CAR.replace("Car", "traffic light").replace(".", ",") + " 0,5\r\n", "kitti", ["traffic light"]),
        ("3 0 0 .1 .1 .2 .1 .3 .2 .4 .4 .3 .5 .1 .5", "yolo", ["3"]),
    ],
)
def test_kitti_rows_are_told_from_yolo_polygons(text, format, labels):
    parsed = registry.read_file(InputFile("labels/a.txt", text.encode(), is_paired=True))
    assert (parsed.format, [each["label"] for each in parsed.records[0].labels((64, 64), [])]) == (format, labels)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("R0_rect: 1 0", "R0_rect: 2 0", "scales"),
        (" -0.5", "", "4×4 or 3×4"),
        ("P2: 100", "P2: nan", "not a finite number"),
        ("R0_rect", "P2: 1 0 0 0 0 1 0 0 0 0 1 0\nR0_rect", "P2 twice"),
    ],
)
def test_a_faulty_kitti_calibration_is_refused(old, new, message):
    with pytest.raises(InvalidInput, match=message):
        kitti.read_calibration(CALIBRATION.replace(old, new), [])


def test_a_quaternion_has_its_real_part_first():
    quarter_turn = calibration.parse_pose([1, 2, 3], [0.7071, 0, 0, 0.7071])
    assert np.allclose(quarter_turn, [[0, -1, 0, 1], [1, 0, 0, 2], [0, 0, 1, 3], [0, 0, 0, 1]])
    with pytest.raises(InvalidInput, match="length 1"):
        calibration.parse_pose([0, 0, 0], [0, 0, 0, 0])


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"sensor_from_ego": IDENTITY}, "'sensor_from_ego' is not one of"),
        ({"ego_from_sensor": [*IDENTITY[:3], [5, 0, 0, 1]]}, "transposed"),
        ({"ego_from_sensor": np.diag([1, 1, -1, 1]).tolist()}, "mirrors"),
        ({"intrinsics": [[8, 0, 0], [0, 8, 0], [4, 3, 1]]}, "fx 0 cx"),
        ({"distortion": {"model": "fisheye", "coefficients": [0] * 4}}, "equidistant with 4"),
    ],
)
def test_a_faulty_calibration_is_left_out_alone(entry, message):
    text = json.dumps({"calibration": {"front": entry, "top": {"ego_from_sensor": np.eye(3, 4).ravel().tolist()}}})
    parsed = read_drive_file(text, notes := [])
    assert parsed.calibration == {"top": {"ego_from_sensor": IDENTITY}}
    assert len(notes) == 1
    assert message in notes[0]


def test_frames_need_whole_nanoseconds_and_one_entry_each():
    frames = [{"step": "007", "timestamp": "5"}, {"step": 8, "timestamp": 1.5}, {"timestamp": 1}]
    frames += [{"step": 9, "timestamp": 1}, {"step": 9, "timestamp": 2}]
    parsed = read_drive_file(json.dumps({"frames": frames}), notes := [])
    assert parsed.frames == {(None, None, 7): {"timestamp": 5}, (None, None, 9): {}}
    assert [note[:7] for note in notes] == ["Entry 2", "Entry 3", "Entry 5"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_rows_are_read_across_blocks(monkeypatch, encoding):
    monkeypatch.setattr(json_rows, "_BLOCK_BYTES", 7)
    rows = [{"token": "é]" * number, "size": [number, 1.5]} for number in range(9)]
    data = json.dumps(rows, indent=1, ensure_ascii=False).encode(encoding)
    assert [(row, json.loads(text)) for row, text in json_rows.iter_rows(io.BytesIO(data))] == [(r, r) for r in rows]


@pytest.mark.parametrize("data", [b"", b"{}", b'[{"a": 1}', b'[{"a": 1}, {"a"', b"[1]", b"[][]", b'[{"a": "\xe9"}]'])
def test_a_damaged_list_is_refused(data):
    with pytest.raises(InvalidInput):
        list(json_rows.iter_rows(io.BytesIO(data)))


@pytest.mark.parametrize(
    ("pattern", "path", "expected"),
    [
        ("{sequence}/{sensor}/{step}.*", "d/a/top/007.pcd.bin", ("d/", "d/a/", "a", "top", 7)),
        ("{sensor}/{sequence}/{step}.*", "d/top/a/12.50.jpg", ("d/", "d/", "a", "top", Decimal("12.5"))),
        ("{sensor}_{timestamp}.*", "a/cam_left_3.3gp", ("a/", "a/", None, "cam_left", 3)),
        ("{sequence}/{sensor}/{step}.*", "a/top/cover.jpg", None),
    ],
)
def test_the_pattern_of_sensors(pattern, path, expected):
    assert SensorPattern(pattern).parse(path) == expected


@pytest.mark.parametrize("pattern", ["{sensor}/*", "{step}/{timestamp}", "{camera}/{step}.*", "{step"])
def test_a_faulty_pattern_of_sensors_is_refused(pattern):
    with pytest.raises(InvalidInput, match="pattern of sensors"):
        SensorPattern(pattern)
