"""The public robot logs give the figures of their README through `extract_frames`."""

import tarfile

import numpy as np
import pytest
from PIL import Image

from tests.support.images import reasons


@pytest.fixture
def extract(sec, shared_data):
    """Return a function that extracts all frames of a folder's logs, and returns the report and the new assets."""

    def run(folder, query="", **options):
        sec.index(shared_data / "robot-logs" / folder)
        report = sec.extract_frames(query, None, **options)
        found = sec.search("exists(asset.log)", sort="asset.timestamp") if report.added else []
        return report, [asset["metadata"]["asset"] for asset in found]

    return run


@pytest.mark.slow
@pytest.mark.parametrize("name", ["raw.bag", pytest.param("compressed.bag", marks=pytest.mark.long)])
def test_spots_four_images_keep_their_values_and_both_clocks(extract, name):
    report, assets = extract("ctu-spot-images", f'asset.name = "{name}"', format="png")
    assert [(facts["width"], facts["height"]) for facts in assets] == [(424, 240), (224, 171), (640, 480), (640, 480)]
    depth, _, grey, colour = (np.asarray(Image.open(facts["uri"])) for facts in assets)
    assert (depth.dtype, depth.max(), grey.ndim) == (np.uint16, 4_820, 2)
    assert colour.mean(axis=(0, 1)) == pytest.approx([122.76, 123.28, 119.18], abs=0.01 if name == "raw.bag" else 1)
    assert assets[0]["timestamp"] == assets[0]["header_time"] == 1648052478022095060
    assert {round((facts["log_time"] - facts["header_time"]) / 86_400e9) for facts in assets} == {287}
    # They were taken up to 1.6 seconds apart, so they are one frame only if the tolerance says so.
    assert reasons(report).count("belong to no frame") == 3
    report, _ = extract("ctu-spot-images", f'asset.name = "{name}"', tolerance=2)
    assert (report.unchanged, report.renumbered, report.problems) == (4, 3, [])


@pytest.mark.long
def test_compressed_depth_is_the_png_after_its_header(extract):
    _, [facts] = extract("ctu-spot-images", 'asset.name = "compressedDepth.bag"')
    assert (facts["format"], facts["bytes"], np.asarray(Image.open(facts["uri"])).max()) == ("png", 72_417 - 12, 4_820)


@pytest.mark.slow
def test_a_calibration_that_starts_after_the_image_applies(extract):
    report, [facts] = extract("ubiquity-camera")
    assert (facts["width"], facts["height"], facts["bytes"], report.problems) == (1_280, 960, 593_883, [])
    assert facts["calibration"]["intrinsics"][0] == pytest.approx([1014.343, 0, 637.246], abs=0.001)
    assert "ego_from_sensor" not in facts["calibration"] and "pose" not in facts


def test_padded_clouds_have_their_points(extract):
    _, assets = extract("embark-lidar")
    assert [(facts["step"], facts["points"]) for facts in assets] == [*enumerate([35707, 36055, 36267, 36457, 36336])]
    assert assets[0]["bounds"]["min"] == pytest.approx([-200.435, 4.552, -17.019], abs=0.001)


@pytest.mark.long
def test_the_depth_cameras_263_clouds(extract, shared_data, tmp_path):
    [archive] = (shared_data / "robot-logs" / "ros2-pointcloud-mcap").glob("*.tar.xz")
    with tarfile.open(archive) as packed:
        packed.extractall(tmp_path, filter="data")
    _, assets = extract(tmp_path)
    assert (len(assets), assets[0]["points"], sum(facts["points"] for facts in assets)) == (263, 41_098, 10_271_656)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "words"),
    [
        ("nebula-packets-db3", ["velodyne_packets (5)", "cannot be read", "velodyne_msgs/msg/VelodyneScan"]),
        ("rosbag2-talker", ["/rosout (10); /topic (10)"]),
        pytest.param(
            "husky-gps", ["/fix has 989 positions, the first at 42.375812, -71.147395"], marks=pytest.mark.long
        ),
        pytest.param("turtlesim-tf", ["/tf (2,688)", "It has no messages."], marks=pytest.mark.long),
    ],
)
def test_a_log_without_media_says_what_it_has(extract, folder, words):
    report, _ = extract(folder)
    assert report.added == 0
    for each in ["It has no images or point clouds", *words]:
        assert each in reasons(report)
