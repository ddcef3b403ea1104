"""Reading the facts of images, videos and point clouds, and making their thumbnails."""

import io

import numpy as np
import pytest
from PIL import Image

from curation.formats import media
from scenebox import InvalidInput
from scenebox.point_clouds import read_point_array
from tests.support.images import encoded, picture
from tests.support.media import pcd_bomb, pcd_header, sweep, write_video


def read_facts(name, data):
    return {"type": media.get_media_type(name)} | media.read_media_info(name, io.BytesIO(data))


def make_thumbnail(data, name="a.png"):
    return np.asarray(Image.open(io.BytesIO(media.make_thumbnail(read_facts(name, data), io.BytesIO(data)))), int)


@pytest.mark.parametrize(
    ("mode", "format"),
    [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("RGBA", "WEBP"), ("P", "PNG"), ("P", "BMP"), ("LA", "PNG"), ("L", "TIFF")],
)
def test_every_mode_gives_a_thumbnail_of_the_same_picture(mode, format):
    image = picture(1, (96, 72)).convert(mode, palette=Image.Palette.ADAPTIVE)
    assert np.abs(make_thumbnail(encoded(image, format)) - np.asarray(image.convert("RGB"))).mean() < 12


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
@pytest.mark.parametrize("bits", [12, 16])
def test_a_deep_gradient_stays_a_gradient(format, bits):
    ramp = np.tile(np.linspace(0, 2**bits - 1, 256).astype(np.uint16), (16, 1))
    assert np.abs(make_thumbnail(encoded(Image.fromarray(ramp), format))[8, :, 0] - np.arange(256)).max() < 4


def test_black_on_a_transparent_ground_can_be_seen():
    logo = Image.new("RGBA", (32, 32))
    logo.paste((0, 0, 0, 255), (0, 0, 16, 32))
    small = make_thumbnail(encoded(logo, "PNG"))
    assert (small[:, :12].max() < 10, small[:, 20:].min() > 245) == (True, True)


def test_thumbnails_of_all_orientations_show_the_same_scene(shared_data):
    files = sorted((shared_data / "exif-orientation").glob("Landscape*"))
    first, *others = (make_thumbnail(file.read_bytes(), file.name) for file in files)
    assert len(others) == 8
    assert max(np.abs(first - other).mean() for other in others) < 5


@pytest.mark.parametrize("suffix", ["mp4", "mov", "mkv", "webm", "avi"])
def test_frames_are_counted_in_every_container(tmp_path, suffix):
    facts = read_facts(f"a.{suffix}", write_video(tmp_path / f"a.{suffix}").read_bytes())
    assert [facts[name] for name in ("format", "frames", "duration", "frame_rate")] == [suffix, 20, 2, 10]


@pytest.mark.parametrize("name", ["consumer/100_0306.AVI", "intel/car-detection.mp4", "udacity/solidWhiteRight.mp4"])
def test_half_a_video_is_refused(shared_data, name):
    data = (shared_data / "videos" / name).read_bytes()
    with pytest.raises(InvalidInput, match="cut off"):
        read_facts(name, data[: len(data) // 2])


def test_a_playlist_named_like_a_video_opens_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "private.mp4")
    with pytest.raises(InvalidInput, match="not a video"):
        read_facts("a.mp4", b"ffconcat version 1.0\nfile private.mp4\n")


@pytest.mark.parametrize(
    ("name", "columns", "format"), [("a.bin", 4, "bin"), ("a.bin", 5, "pcd.bin"), ("a.pcd.bin", 5, "pcd.bin")]
)
def test_kitti_and_nuscenes_are_told_apart_where_the_size_fits_both(name, columns, format):
    points = sweep(100, columns)
    facts = read_facts(name, points.tobytes())
    assert (facts["format"], facts["points"]) == (format, 100)
    assert (read_point_array(points.tobytes(), format) == points[:, :4]).all()


def test_text_clouds_as_other_programs_write_them():
    pcd = (pcd_header(2, "ascii") + b"1  2\t3 \nnan nan nan\n").replace(b"\n", b"\r\n")
    properties = "".join(f"property double {axis}\n" for axis in "xyz")
    ply = f"ply\nformat ascii 1.0\nelement vertex 2\n{properties}end_header\n1 2 3\nnan nan nan\n".encode()
    for facts in (read_facts("a.pcd", pcd), read_facts("a.ply", ply)):
        assert (facts["points"], facts["finite_points"], facts["bounds"]["max"]) == (2, 1, [1, 2, 3])
    assert make_thumbnail(pcd_header(0, "binary"), "a.pcd").shape == (384, 384, 3)


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.bin", sweep().tobytes()[:-6], "cut off"),
        ("a.bin", np.random.default_rng(0).bytes(1_600), "not a point cloud"),
        ("a.pcd", pcd_header(10, "binary") + bytes(60), "promises 10"),
        ("a.pcd", pcd_header(10**12, "binary"), "the limit"),
        ("a.pcd", pcd_bomb(), "the limit"),
        ("a.ply", b"ply\nformat ascii 1.0\n", "damaged"),
        ("a.las", b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
    ],
    ids=range(7),
)
def test_damaged_clouds_are_refused(name, data, cause):
    with pytest.raises(InvalidInput, match=cause):
        read_facts(name, data)


@pytest.mark.parametrize(
    "name", ["las/simple.las", "las/autzen_trim.laz", "pcl/room_scan1.pcd", "lidar-sweep/source.ply"]
)
def test_half_a_cloud_is_refused(shared_data, name):
    data = (shared_data / "pointclouds" / name).read_bytes()
    with pytest.raises(InvalidInput):
        read_facts(name, data[: len(data) // 2])


def test_the_number_of_values_in_a_raw_point_is_told_by_their_spread():
    points = sweep(1_200, 6) * np.float32([1, 1, 0.05, 0.01, 0.001, 0.1])
    assert [read_facts("a.bin", points[:, :width].tobytes())["points"] for width in (4, 5)] == [1_200] * 2
    for width in (3, 6):
        with pytest.raises(InvalidInput, match="values for each point"):
            read_facts("a.bin", points[:, :width].tobytes())


def test_clouds_with_what_their_readers_do_not_expect():
    points = sweep(2, 3).tobytes()
    properties = "".join(f"property float {axis}\n" for axis in "xyz")
    ply = f"ply\nformat binary_little_endian 1.0\ncomment Köln\nelement vertex 2\n{properties}end_header\n"
    assert read_facts("a.ply", ply.encode("cp1252") + points + b"\n")["points"] == 2
    assert read_facts("a.pcd", pcd_header(2, "binary").replace(b"COUNT 1 1 1\n", b"") + points)["points"] == 2


def test_a_stray_point_does_not_shrink_the_thumbnail():
    points = sweep(5_000)
    points[0, 0] = 90_000
    assert (make_thumbnail(points.tobytes(), "a.bin").max(axis=2) > 80).mean() > 0.05


def test_half_a_matroska_file_is_refused(tmp_path):
    data = write_video(tmp_path / "a.mkv", frames=25, rate=2, size=(640, 480)).read_bytes()
    with pytest.raises(InvalidInput, match="cut off"):
        read_facts("a.mkv", data[: len(data) // 2])
