"""Public logs give the figures that were read from them by other means."""

import io
import json
import tarfile
from collections import defaultdict

import numpy as np
import pytest
from PIL import Image

from curation.formats import logs
from scenebox.point_clouds import read_points

LARGE = "ros2-pointcloud-mcap/rosbag2_2023_08_05-16_08_51.tar.xz"
SMALL = [
    *(f"ctu-spot-images/{name}.bag" for name in ("raw", "compressed", "compressedDepth")),
    *(f"turtlesim-tf/{name}.bag" for name in ("example-bz2", "example-lz4", "no-messages")),
    "embark-lidar/test.bag",
    "husky-gps/test1.bag",
    "nebula-packets-db3/bag/1713492677464078412_0.db3",
    "rosbag2-talker/mcap/talker.mcap",
    "rosbag2-talker/sqlite3/talker.db3",
    "ubiquity-camera/aruco_images.bag",
]
READ_TYPES = {
    "Image",
    "CompressedImage",
    "PointCloud2",
    "CameraInfo",
    "Odometry",
    "NavSatFix",
    "TFMessage",
    "tfMessage",
}


@pytest.fixture(scope="module")
def truth(shared_data):
    found = json.loads((shared_data / "robot-logs" / "ground-truth.json").read_text())
    assert found.keys() == {LARGE, *SMALL}
    return found


@pytest.mark.parametrize("name", [*SMALL, pytest.param(LARGE, marks=pytest.mark.long)])
def test_a_public_log_gives_its_figures(shared_data, truth, tmp_path, name):
    path, expected = shared_data / "robot-logs" / name, truth[name]
    if name == LARGE:
        with tarfile.open(path) as archive:
            archive.extractall(tmp_path, filter="data")
        [path] = tmp_path.rglob("*.mcap")
    with path.open("rb") as file:
        facts = logs.read_log_info(file)
        assert "damage" not in facts
        assert {topic["name"]: (topic["type"], topic["count"], topic["readable"]) for topic in facts["topics"]} == {
            topic: (each["type"], each["count"], each["type"].rpartition("/")[2] in READ_TYPES)
            for topic, each in expected.items()
        }
        for topic in facts["topics"]:
            assert topic["readable"] or f"{topic['name']} ({topic['type']})" in facts["dropped"][-1]
        points = defaultdict(list)
        with logs.open_log(file) as log:
            for message in log.read({topic["name"] for topic in facts["topics"] if topic["readable"]}):
                content, topic = message.decode(), message.topic.name
                if topic not in points and "first" in expected[topic]:
                    check_first_message(message, content, expected[topic]["first"])
                points[topic].append(len(columns_of(content)["x"]) if isinstance(content, logs.Cloud) else 0)
    for topic, counts in points.items():
        assert sum(counts) == expected[topic].get("total_points", 0)
        assert expected[topic].get("points", counts) in (counts, {"min": min(counts), "max": max(counts)})


def columns_of(cloud):
    [columns] = read_points(io.BytesIO(cloud.to_file().data), "pcd")
    return columns


def check_first_message(message, content, first):
    assert message.read_stamp() == (first["stamp_ns"], first["frame_id"].lstrip("/"))
    assert (message.log_time - first["stamp_ns"]) / 1e9 == pytest.approx(first["log_minus_stamp_s"], abs=1e-4)
    match content:
        case logs.Picture():
            data = content.to_file("png").data
            image = Image.open(io.BytesIO(data))
            pixels = np.asarray(image)
            assert (image.size, pixels.max()) == ((first["width"], first["height"]), first["max"])
            assert content.encoding == first.get("encoding", first.get("format"))
            assert content.is_depth == (pixels.dtype == np.uint16) == content.encoding.startswith("16UC1")
            if content.is_compressed:
                assert (len(data), image.format) == (first["bytes"] - first["prefix_bytes"], first["container"])
            else:
                assert pixels.mean(axis=(0, 1)).round(2).tolist() == first["mean"]
        case logs.Cloud():
            columns = columns_of(content)
            assert list(columns) == [name for name, *_ in first["fields"]]
            positions = np.c_[columns["x"], columns["y"], columns["z"]]
            assert np.isfinite(positions).all(axis=1).sum() == first["finite"]
            bounds = positions.min(axis=0), positions.max(axis=0)
            np.testing.assert_allclose(bounds, [first["min"], first["max"]], rtol=0, atol=6e-4)
        case logs.Calibration():
            assert (content.width, content.height) == (first["width"], first["height"])
            assert np.ravel(content.intrinsics).tolist() == first["K"]
            assert content.distortion == {"model": first["model"], "coefficients": first["D"]}
        case logs.Fix():
            assert [content.latitude, content.longitude, content.altitude] == first["lat_lon_alt"]
        case _:
            assert (content.header_time, content.parent) == (first["stamp_ns"], first["frame_id"])
