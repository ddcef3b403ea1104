"""Builds messages of ROS, and writes them as logs with the libraries' own writers. Times are in nanoseconds."""

import functools
import shutil
import tempfile
from pathlib import Path

import numpy as np
from mcap.writer import CompressionType, Writer
from mcap_protobuf.schema import register_schema
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from tests.support.images import encoded, picture

START = 1_700_000_000_123_456_789
TICK = 100_000_000
OPTICAL_TURN = (-0.5, 0.5, -0.5, 0.5)
"""This turns the optical frame of a camera that looks ahead into the vehicle's."""
_POINT_TYPES = {"i1": 1, "u1": 2, "i2": 3, "u2": 4, "i4": 5, "u4": 6, "f4": 7, "f8": 8}


@functools.cache
def _store():
    return get_typestore(Stores.ROS2_HUMBLE)


def ros(type_name, /, *values):
    """Return a message of a type such as "std_msgs/String"."""
    return _store().types[type_name.replace("/", "/msg/")](*values)


def header(time=START, frame_id="camera"):
    return ros("std_msgs/Header", ros("builtin_interfaces/Time", *divmod(time, 10**9)), frame_id)


def image(pixels, encoding, time=START, frame_id="camera", padding=0, size=None):
    """Return an Image of an array in its own byte order. `size` is needed where the array's shape does not give it."""
    rows = np.frombuffer(pixels.tobytes(), np.uint8).reshape(len(pixels), -1)
    rows = np.pad(rows, [(0, 0), (0, padding)], constant_values=0xEE)
    width, height = size or pixels.shape[1::-1]
    layout = int(pixels.dtype.byteorder == ">"), rows.shape[1], rows.ravel()
    return ros("sensor_msgs/Image", header(time, frame_id), height, width, encoding, *layout)


def compressed_image(data, time=START, frame_id="camera", format="jpeg"):
    return ros("sensor_msgs/CompressedImage", header(time, frame_id), format, np.frombuffer(data, np.uint8))


def cloud(points, time=START, frame_id="lidar", padding=0):
    """Return a PointCloud2 of a structured array with one or two axes."""
    points = np.atleast_2d(points)
    fields = [
        ros(
            "sensor_msgs/PointField", name, offset, _POINT_TYPES[kind.base.str[1:]], kind.itemsize // kind.base.itemsize
        )
        for name, (kind, offset) in points.dtype.fields.items()
    ]
    rows = np.pad(np.frombuffer(points.tobytes(), np.uint8).reshape(len(points), -1), [(0, 0), (0, padding)])
    layout = points.dtype[0].byteorder == ">", points.itemsize, rows.shape[1], rows.ravel()
    return ros("sensor_msgs/PointCloud2", header(time, frame_id), *points.shape, fields, *layout, True)


def camera_info(k, size, time=START, frame_id="camera", d=(), model="plumb_bob", binning=0, region=(0, 0, 0, 0)):
    """Return a CameraInfo. `region` has the left, top, height and width."""
    k = np.array(k, float).reshape(3, 3)
    arrays = np.array(d, float), k.ravel(), np.eye(3).ravel(), np.c_[k, np.zeros(3)].ravel()
    roi = ros("sensor_msgs/RegionOfInterest", *region, False)
    return ros("sensor_msgs/CameraInfo", header(time, frame_id), *size[::-1], model, *arrays, binning, binning, roi)


def transform(parent, child, shift=(0, 0, 0), turn=(0, 0, 0, 1), time=START):
    parts = ros("geometry_msgs/Vector3", *shift), ros("geometry_msgs/Quaternion", *turn)
    return ros("geometry_msgs/TransformStamped", header(time, parent), child, ros("geometry_msgs/Transform", *parts))


def transforms(*items):
    return ros("tf2_msgs/TFMessage", list(items))


def pose(parent, shift, turn=(0, 0, 0, 1), time=START):
    parts = ros("geometry_msgs/Point", *shift), ros("geometry_msgs/Quaternion", *turn)
    return ros("geometry_msgs/PoseStamped", header(time, parent), ros("geometry_msgs/Pose", *parts))


def odometry(parent, child, shift, turn=(0, 0, 0, 1), time=START):
    still = ros("geometry_msgs/Twist", *[ros("geometry_msgs/Vector3", 0, 0, 0)] * 2)
    place = ros("geometry_msgs/PoseWithCovariance", pose(parent, shift, turn).pose, np.zeros(36))
    twist = ros("geometry_msgs/TwistWithCovariance", still, np.zeros(36))
    return ros("nav_msgs/Odometry", header(time, parent), child, place, twist)


def fix(latitude, longitude, altitude, time=START, status=0):
    state = ros("sensor_msgs/NavSatStatus", status, 1)
    return ros("sensor_msgs/NavSatFix", header(time, "gps"), state, latitude, longitude, altitude, np.zeros(9), 0)


def short_recording(count=3, start=START, camera="/camera"):
    """Return the messages of a camera, which takes a JPEG each tick, and of a topic of text."""
    messages = []
    for number in range(count):
        time = start + number * TICK
        messages.append((camera, time, compressed_image(encoded(picture(number)), time - 5)))
        messages.append(("/chatter", time + 1, ros("std_msgs/String", f"Hello {number}")))
    return messages


def write_log(path, messages, **options):
    """Write `(topic, log time, message)` triples as the path's suffix says, and return the path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    {".bag": _write_ros1_bag, ".db3": _write_db3, ".mcap": _write_mcap}[path.suffix](path, messages, **options)
    return path


def write_ros2_bag(folder, messages, storage="SQLITE3", compression=None):
    """Write a folder with a `metadata.yaml`, and return its log. `compression` is "FILE" or "MESSAGE"."""
    writer = rosbag2.Writer(folder, version=9, storage_plugin=rosbag2.StoragePlugin[storage])
    if compression:
        writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    with writer:
        connect = functools.cache(functools.partial(writer.add_connection, typestore=_store()))
        for topic, time, message in messages:
            writer.write(connect(topic, message.__msgtype__), time, _serialize(message))
    return next(path for path in folder.iterdir() if path.suffix != ".yaml")


def _serialize(message, is_ros1=False, little_endian=True):
    data = _store().serialize_cdr(message, message.__msgtype__, little_endian=little_endian)
    return bytes(_store().cdr_to_ros1(data, message.__msgtype__) if is_ros1 else data)


def _write_db3(path, messages):
    with tempfile.TemporaryDirectory() as folder:
        shutil.move(write_ros2_bag(Path(folder, "bag"), messages), path)


def _write_ros1_bag(path, messages, compression=None, chunk_bytes=2**20):
    path.unlink(missing_ok=True)
    writer = rosbag1.Writer(path)
    writer.chunk_threshold = chunk_bytes
    if compression:
        writer.set_compression(writer.CompressionFormat[compression.upper()])
    with writer:
        connect = functools.cache(functools.partial(writer.add_connection, msgdef="unused", md5sum="0" * 32))
        for topic, time, message in messages:
            writer.write(connect(topic, message.__msgtype__), time, _serialize(message, is_ros1=True))


def _write_mcap(path, messages, compression="zstd", chunk_bytes=2**20, encoding="cdr", little_endian=True):
    """Protobuf messages may be among those of ROS. With `chunk_bytes=0` there are no chunks."""
    with path.open("wb") as file:
        method = CompressionType[(compression or "none").upper()]
        writer = Writer(file, chunk_bytes, method, use_chunking=bool(chunk_bytes), enable_data_crcs=True)
        writer.start()

        @functools.cache
        def connect(topic, kind):
            if hasattr(kind, "DESCRIPTOR"):
                return writer.register_channel(topic, "protobuf", register_schema(writer, kind))
            name = kind.__msgtype__ if encoding == "cdr" else kind.__msgtype__.replace("/msg/", "/")
            schema = writer.register_schema(name, "ros1msg" if encoding == "ros1" else "ros2msg", b"")
            return writer.register_channel(topic, encoding, schema)

        for topic, time, message in messages:
            is_protobuf = hasattr(message, "DESCRIPTOR")
            data = (
                message.SerializeToString() if is_protobuf else _serialize(message, encoding == "ros1", little_endian)
            )
            writer.add_message(connect(topic, type(message)), time, data, time)
        writer.finish()
