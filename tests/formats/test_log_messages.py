"""The messages of robot logs become the images, clouds and geometry that were put into them."""

import importlib
import io
import math
import struct

import cv2
import imagecodecs
import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from curation.formats import logs
from curation.formats.images import read_image_info
from scenebox.errors import InvalidInput
from scenebox.point_clouds import read_points
from tests.support import robot_logs as ros
from tests.support.images import encoded, picture
from tests.support.robot_logs import START, write_log

RNG = np.random.default_rng(0)
RGB, RGBA = (RNG.integers(0, 256, (6, 8, channels), np.uint8) for channels in (3, 4))
DEEP = RNG.integers(0, 2**16, (6, 8, 3), np.uint16)
METRES = np.array([[0.25, 80.125, math.nan], [1e-4, 0, 3]], np.float32)
K = [[100.0, 0, 31.5], [0, 110.0, 23.5], [0, 0, 1]]
TURN = tuple(Rotation.from_euler("xyz", [0.1, -0.4, 2]).as_quat().tolist())
WRITERS = {
    "ROS 1": ("a.bag", {}),
    "db3": ("a.db3", {}),
    "MCAP of ROS 1": ("a.mcap", {"encoding": "ros1"}),
    "MCAP of big-endian CDR": ("a.mcap", {"little_endian": False}),
}


@pytest.fixture
def decode(tmp_path):
    """Return a function that writes a message into a log, and decodes it again."""

    def decode(message, topic="/topic", name="a.mcap", **options):
        path = write_log(tmp_path / name, [(topic, 5, message)], **options)
        with path.open("rb") as file, logs.open_log(file) as log:
            [read] = log.read()
        content = read.decode()
        assert not hasattr(content, "stamp") or content.stamp == read.read_stamp()
        return content

    return decode


def foxglove(type_name, /, **fields):
    module = importlib.import_module(f"foxglove_schemas_protobuf.{type_name}_pb2")
    stamp = {"timestamp": dict(zip(["seconds", "nanos"], divmod(START, 10**9), strict=True))}
    return getattr(module, type_name)(**fields, **({} if type_name == "FrameTransforms" else stamp))


def xyzw(values):
    return dict(zip("xyzw", values, strict=False))


def pixels_of(content, format="png"):
    data, suffix = content.to_file(format)
    assert read_image_info(data)["format"].startswith(suffix)
    return imagecodecs.png_decode(data) if suffix == "png" else np.asarray(Image.open(io.BytesIO(data)))


def points_of(content):
    data, suffix = content.to_file()
    [columns] = read_points(io.BytesIO(data), suffix)
    return columns


@pytest.mark.parametrize(
    ("encoding", "sent", "expected"),
    [
        ("rgb8", RGB, RGB),
        ("bgr8", RGB[..., ::-1], RGB),
        ("8UC3", RGB[..., ::-1], RGB),
        ("rgba8", RGBA, RGBA),
        ("bgra8", RGBA[..., [2, 1, 0, 3]], RGBA),
        ("bgra8", np.dstack([RGB[..., ::-1], np.zeros((6, 8), np.uint8)]), RGB),
        ("bgr16", DEEP[..., ::-1].astype(">u2"), DEEP),
        ("mono8", RGB[..., 0], RGB[..., 0]),
        ("mono16", DEEP[..., 0], DEEP[..., 0]),
        ("16UC1", DEEP[..., 0].astype(">u2"), DEEP[..., 0]),
        ("32FC1", METRES, METRES),
        ("32FC1", METRES.astype(">f4"), METRES),
    ],
)
def test_raw_pixels_come_out_exactly_from_padded_rows(decode, encoding, sent, expected):
    content = decode(ros.image(sent, encoding, padding=3))
    assert content.is_depth == (encoding in ("16UC1", "32FC1"))
    np.testing.assert_array_equal(pixels_of(content), expected, strict=True)
    fits_jpeg = expected.itemsize == 1 and expected.shape[-1] != 4
    assert content.to_file("jpg").suffix == ("jpg" if fits_jpeg else content.to_file("png").suffix)


@pytest.mark.parametrize("tile", ["rggb", "bggr", "gbrg", "grbg"])
@pytest.mark.parametrize("bits", [8, 16])
def test_a_bayer_mosaic_gives_the_colours_that_it_sampled(decode, tile, bits):
    rows, columns = np.mgrid[:7, :9]
    ramps = np.dstack([200 + 2 * rows + 4 * columns, 100 - 4 * rows + 2 * columns, 2 * columns]) << bits - 8
    channels = np.array(list(map("rgb".index, tile)))[rows % 2 * 2 + columns % 2]
    mosaic = ramps[rows, columns, channels].astype(f"u{bits // 8}")
    found = pixels_of(decode(ros.image(mosaic, f"bayer_{tile}{bits}", padding=1)))
    assert (found[1:-1, 1:-1] == ramps[1:-1, 1:-1]).all()
    assert np.abs(found - ramps).max() <= 6 << bits - 8
    packed = ros.compressed_image(encoded(Image.fromarray(mosaic), "PNG"), format=f"bayer_{tile}{bits}; png compressed")
    assert (pixels_of(decode(packed)) == found).all()


@pytest.mark.parametrize(
    ("encoding", "code"),
    [("yuv422", "UYVY"), ("uyvy", "UYVY"), ("yuv422_yuy2", "YUY2"), ("nv12", "NV12"), ("nv21", "NV21")],
)
def test_yuv_gives_the_colours_that_opencv_does(decode, encoding, code):
    sent = np.random.default_rng(1).integers(16, 236, (9, 8) if "NV" in code else (6, 8, 2), np.uint8)
    found = pixels_of(decode(ros.image(sent, encoding, padding=4, size=(8, 6))))
    assert np.abs(found.astype(int) - cv2.cvtColor(sent, getattr(cv2, f"COLOR_YUV2RGB_{code}"))).max() <= 1


def test_compressed_depth_loses_its_header_and_gives_its_distances(decode):
    stored = np.array([[0, 101, 5_001]], np.uint16)
    png = encoded(Image.fromarray(stored), "PNG")
    data = struct.pack("<iff", 0, 1_000, 1) + png
    millimetres = decode(ros.compressed_image(data, format="16UC1; compressedDepth"))
    assert (millimetres.is_depth, millimetres.to_file()) == (True, (png, "png"))
    metres = decode(ros.compressed_image(data, format="32FC1; compressedDepth png"))
    np.testing.assert_allclose(pixels_of(metres), [[math.nan, 10, 0.2]], rtol=1e-6)


@pytest.mark.parametrize("order", "<>")
def test_a_cloud_keeps_every_field_of_padded_points_in_padded_rows(decode, order):
    names = ["x", "y", "z", "Ring", "gps time", "normal", "ring"]
    formats = [order + each for each in ("f4", "f4", "f8", "u2", "f8")] + [(order + "f4", (2,)), "i1"]
    points = np.zeros(
        (3, 4), {"names": names, "formats": formats, "offsets": [0, 4, 8, 19, 24, 36, 45], "itemsize": 48}
    )
    for name in names:
        points[name] = RNG.uniform(1, 100, points[name].shape)
    points["x"][1, 1] = math.nan
    content = decode(ros.cloud(points, padding=7))
    found = points_of(content)
    assert list(found) == ["x", "y", "z", "ring", "gps_time", "normal__0000", "normal__0001", "ring_6"]
    expected = [*(points[name] for name in names[:5]), *np.moveaxis(points["normal"], -1, 0), points["ring"]]
    for column, sent in zip(found.values(), expected, strict=True):
        np.testing.assert_array_equal(column, sent.ravel().astype(sent.dtype.newbyteorder("=")), strict=True)
    assert content.points == 12
    assert b"WIDTH 4\nHEIGHT 3\n" in content.to_file().data


def test_a_cloud_without_points_is_a_file_without_points(decode):
    message = ros.cloud(np.zeros(1, [(axis, "f4") for axis in "xyz"]))
    message.width, message.data = 0, message.data[:0]
    assert len(points_of(decode(message))["x"]) == 0


def changed(message, **values):
    vars(message).update(values)
    return message


XYZ = np.zeros((2, 3), [(axis, "f4") for axis in "xyz"])


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: ros.image(RGB, "hsv8"), "The encoding 'hsv8' is not read"),
        (lambda: changed(ros.image(RGB, "rgb8"), step=8), "144 bytes in rows of 8 do not fit"),
        (lambda: changed(ros.image(RGB, "rgb8"), height=7), "do not fit a rgb8 image of 8 × 7"),
        (lambda: ros.image(RGB, "rgb8", size=(2**31, 2**31)), "cannot have 2,147,483,648 ×"),
        (lambda: ros.compressed_image(b"\0\0\0\1abc", format="h264"), "The format 'h264' is not read"),
        (lambda: ros.compressed_image(bytes(40), format="16UC1; compressedDepth rvl"), "rvl' is not read"),
        (lambda: changed(ros.cloud(XYZ), width=2**31), "do not fit 2,147,483,648 × 2 points"),
        (lambda: changed(ros.cloud(XYZ), point_step=10), "The field z lies outside"),
        (lambda: ros.cloud(np.zeros(2, [("range", "f4")])), "no x, y and z, only range"),
        (lambda: ros.pose("map", (0, 0, 0), (0, 0, 0, 0)), "no quaternion"),
        (lambda: ros.camera_info(K, (64, 48), d=[math.inf]), "not finite"),
        (lambda: ros.ros("std_msgs/String", "a"), "The type std_msgs/msg/String is not read"),
        (lambda: foxglove("CompressedVideo"), "foxglove.CompressedVideo in the encoding 'protobuf' is not read"),
        (lambda: foxglove("PointCloud", point_stride=12, data=bytes(13)), "no whole number of points"),
    ],
)
def test_what_cannot_be_read_is_named(decode, build, reason):
    with pytest.raises(InvalidInput, match=reason):
        decode(build())


@pytest.mark.parametrize(("name", "options"), WRITERS.values(), ids=WRITERS)
def test_every_kind_of_message_is_read_from_every_serialization(decode, name, options):
    def read(message, topic="/topic"):
        return decode(message, topic, name, **options)

    jpeg = encoded(picture(1))
    passed = read(ros.compressed_image(jpeg, frame_id="/front"))
    assert (passed.stamp, passed.is_compressed, passed.to_file("png")) == ((START, "front"), True, (jpeg, "jpg"))
    assert (pixels_of(read(ros.image(RGB, "rgb8"))) == RGB).all()
    assert read(ros.cloud(XYZ, time=0)).stamp == (None, "lidar")

    camera = read(ros.camera_info(K, (64, 48), d=[0.1, 0, 0, 0, 0.5]))
    assert (camera.width, camera.height, camera.intrinsics, camera.rectified_intrinsics) == (64, 48, K, K)
    assert camera.distortion == {"model": "plumb_bob", "coefficients": [0.1, 0, 0, 0, 0.5]}

    links = ros.transforms(ros.transform("/base", "/eye", (1, 2, 3), TURN), ros.transform("a", "b", (math.nan, 0, 0)))
    static = read(links, "/robot/tf_static")
    [link] = static.items
    assert (link.header_time, link.parent, link.child, static.invalid) == (START, "base", "eye", ["b"])
    assert (link.is_static, read(links, "/tf").items[0].is_static) == (True, False)
    expected = np.block([[Rotation.from_quat(TURN).as_matrix(), np.c_[[1, 2, 3]]], [np.eye(4)[3:]]])
    poses = read(ros.odometry("odom", "base", (1, 2, 3), TURN)), read(ros.pose("map", (1, 2, 3), TURN))
    assert [(pose.parent, pose.child) for pose in poses] == [("odom", "base"), ("map", "")]
    np.testing.assert_allclose([each.to_matrix() for each in (link, *poses)], [expected] * 3, atol=1e-12)

    assert read(ros.fix(48.1, -11.5, math.nan)) == logs.Fix((START, "gps"), 48.1, -11.5, None)
    assert read(ros.fix(48.1, -11.5, 9, status=-1)) == logs.Fix((START, "gps"), None, None, None)


def test_a_calibration_describes_the_published_pixels_and_guesses_nothing(decode):
    binned = decode(ros.camera_info(K, (64, 48), binning=2, region=(16, 8, 32, 32)))
    # The region lies around the principal point, which is then in the middle of its 16 pixels.
    assert (binned.width, binned.height, binned.intrinsics) == (16, 16, [[50, 0, 7.5], [0, 55, 7.5], [0, 0, 1]])
    blank = decode(ros.camera_info([0] * 9, (64, 48), d=[0] * 5))
    assert [blank.intrinsics, blank.rectified_intrinsics, blank.distortion, blank.rectified_from_camera] == [None] * 4
    assert decode(ros.camera_info(K, (64, 48), d=[0] * 4, model="equidistant")).distortion["model"] == "equidistant"


def test_foxgloves_messages_are_read_like_those_of_ros(decode):
    padded = np.pad(RGB[..., ::-1].reshape(6, -1), [(0, 0), (0, 2)]).tobytes()
    raw = decode(foxglove("RawImage", frame_id="eye", width=8, height=6, encoding="bgr8", step=26, data=padded))
    assert (raw.stamp, pixels_of(raw).tolist()) == ((START, "eye"), RGB.tolist())
    png = encoded(picture(2), "PNG")
    assert decode(foxglove("CompressedImage", format="png", data=png)).to_file() == (png, "png")

    camera = decode(foxglove("CameraCalibration", K=np.ravel(K), D=[0.1] * 4, distortion_model="kannala_brandt"))
    assert (camera.intrinsics, camera.distortion["model"], camera.rectified_intrinsics) == (K, "equidistant", None)
    link = foxglove("FrameTransform", parent_frame_id="a", child_frame_id="b", translation={"z": 3}, rotation={"w": 1})
    expected = logs.Transform(START, "a", "b", (0, 0, 3), (0, 0, 0, 1))
    assert decode(link).items == decode(foxglove("FrameTransforms", transforms=[link])).items == [expected]
    pose = decode(foxglove("PoseInFrame", frame_id="map", pose={"position": {"x": 4}, "orientation": xyzw(TURN)}))
    assert (pose.header_time, pose.parent, pose.translation) == (START, "map", (4, 0, 0))
    assert pose.rotation == pytest.approx(TURN)
    assert decode(foxglove("LocationFix", latitude=1.5, longitude=2.5, altitude=3)) == logs.Fix(
        (START, ""), 1.5, 2.5, 3
    )


@pytest.mark.parametrize("pose", [{}, {"position": xyzw([5e6, 2, 3]), "orientation": xyzw(TURN)}])
def test_foxgloves_cloud_is_moved_into_its_frame(decode, pose):
    points = np.array([(1, 2, 3, -7), (4, 5, 6, 8)], np.dtype([*XYZ.dtype.descr, ("ring", "i1")], align=True))
    fields = [{"name": axis, "offset": 4 * index, "type": "FLOAT32"} for index, axis in enumerate("xyz")]
    fields.append({"name": "ring", "offset": 12, "type": "INT8"})
    found = points_of(decode(foxglove("PointCloud", pose=pose, point_stride=16, fields=fields, data=points.tobytes())))
    expected = np.array([[1.0, 2, 3], [4, 5, 6]])
    expected = Rotation.from_quat(TURN).apply(expected) + np.array([5e6, 2, 3]) if pose else expected
    np.testing.assert_allclose(np.c_[found["x"], found["y"], found["z"]], expected, rtol=0, atol=1e-6)
    assert found["ring"].tolist() == [-7, 8]
