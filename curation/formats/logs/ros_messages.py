"""Decodes the standard messages of ROS 1 and ROS 2.

A log's own definitions are never used, because rosbags would run the code that it generates from them.
"""

import functools
import struct
from collections.abc import Callable
from typing import Any

from curation.formats.logs.clouds import Cloud, Field
from curation.formats.logs.contents import Calibration, Fix, Pose, Stamp, Transforms, make_stamp
from curation.formats.logs.messages import Content, Decoder, Kind
from curation.formats.logs.pictures import CompressedPicture, RawPicture
from scenebox.errors import InvalidInput

_TRANSFORMS = "tf2_msgs/msg/TFMessage"
_FIELD_TYPES = dict(enumerate(["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8", "u1"], start=1))
_LITTLE_HEADER, _BIG_HEADER = struct.Struct("<4xiII"), struct.Struct(">4xiII")
"""A header's time follows four bytes, which are a counter in ROS 1 and the byte order in ROS 2."""


def find_ros_decoder(topic: str, type_name: str, encoding: str) -> Decoder | None:
    package, name = type_name.partition("/")[0], type_name.rpartition("/")[2]
    full_name = _TRANSFORMS if (package, name) == ("tf", "tfMessage") else f"{package}/msg/{name}"
    return _RosDecoder(topic, full_name, encoding == "ros1") if full_name in _CONVERTERS else None


class _RosDecoder(Decoder):
    def __init__(self, topic: str, type_name: str, is_ros1: bool) -> None:
        self._topic, self._type, self._is_ros1 = topic, type_name, is_ros1
        self.kind, self._convert = _CONVERTERS[type_name]

    def read_stamp(self, data: memoryview) -> Stamp:
        if self._type == _TRANSFORMS:
            return Stamp(None, "")
        try:
            header = _LITTLE_HEADER if self._is_ros1 or data[1] else _BIG_HEADER
            seconds, nanoseconds, length = header.unpack_from(data)
            if header.size + length > len(data):
                raise self._build_error()
            frame_id = data[header.size : header.size + length - (not self._is_ros1)]
            return make_stamp(seconds, nanoseconds, str(frame_id, "utf-8"))
        except (struct.error, IndexError, UnicodeDecodeError):
            raise self._build_error() from None

    def decode(self, data: memoryview) -> Content:
        deserialize = _load_deserializer(self._is_ros1)
        try:
            message = deserialize(data, self._type)
        except Exception:  # The generated code raises many types on damaged input.
            raise self._build_error() from None
        return self._convert(message, self._topic)

    def _build_error(self) -> InvalidInput:
        return InvalidInput(f"The message is damaged, or is not the standard {self._type.replace('/msg/', '/')}.")


@functools.cache
def _load_deserializer(is_ros1: bool) -> Callable[[memoryview, str], Any]:
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    if not is_ros1:
        return get_typestore(Stores.ROS2_HUMBLE).deserialize_cdr
    store = get_typestore(Stores.ROS1_NOETIC)
    store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", _TRANSFORMS))
    return store.deserialize_ros1


def _get_stamp(message: Any) -> Stamp:
    header = message.header
    return make_stamp(header.stamp.sec, header.stamp.nanosec, header.frame_id)


def _convert_image(message: Any, topic: str) -> Content:
    size, is_big_endian = (message.width, message.height), bool(message.is_bigendian)
    return RawPicture(_get_stamp(message), message.encoding, size, message.step, message.data.data, is_big_endian)


def _convert_compressed_image(message: Any, topic: str) -> Content:
    return CompressedPicture(_get_stamp(message), message.format, message.data.data)


def _convert_cloud(message: Any, topic: str) -> Content:
    types = {code: (">" if message.is_bigendian else "<") + name for code, name in _FIELD_TYPES.items()}
    fields = [Field(each.name, each.offset, types.get(each.datatype, ""), each.count) for each in message.fields]
    shape, steps = (message.height, message.width), (message.row_step, message.point_step)
    return Cloud(_get_stamp(message), fields, shape, steps, message.data.data)


def _convert_camera_info(message: Any, topic: str) -> Content:
    arrays = [getattr(message, name) for name in ("DKRP" if hasattr(message, "K") else "dkrp")]
    calibration = Calibration.build(_get_stamp(message), message, arrays)
    region, bins = message.roi, (message.binning_x or 1, message.binning_y or 1)
    calibration.crop_and_bin(region.x_offset, region.y_offset, region.width, region.height, bins)
    return calibration


def _convert_transforms(message: Any, topic: str) -> Content:
    parts = (
        (_get_stamp(each), each.child_frame_id, each.transform.translation, each.transform.rotation)
        for each in getattr(message, "transforms", [message])
    )
    return Transforms.build(parts, topic)


def _convert_pose(message: Any, topic: str) -> Content:
    pose = getattr(message.pose, "pose", message.pose)
    return Pose.build(_get_stamp(message), getattr(message, "child_frame_id", ""), pose.position, pose.orientation)


def _convert_fix(message: Any, topic: str) -> Content:
    # A status of -2 is the default of later releases, which says nothing about the fix.
    return Fix.build(_get_stamp(message), message, has_fix=message.status.status != -1)


_CONVERTERS: dict[str, tuple[Kind, Callable[[Any, str], Content]]] = {
    "sensor_msgs/msg/Image": ("image", _convert_image),
    "sensor_msgs/msg/CompressedImage": ("image", _convert_compressed_image),
    "sensor_msgs/msg/PointCloud2": ("cloud", _convert_cloud),
    "sensor_msgs/msg/CameraInfo": ("calibration", _convert_camera_info),
    _TRANSFORMS: ("transforms", _convert_transforms),
    "geometry_msgs/msg/TransformStamped": ("transforms", _convert_transforms),
    "nav_msgs/msg/Odometry": ("pose", _convert_pose),
    "geometry_msgs/msg/PoseStamped": ("pose", _convert_pose),
    "geometry_msgs/msg/PoseWithCovarianceStamped": ("pose", _convert_pose),
    "sensor_msgs/msg/NavSatFix": ("gps", _convert_fix),
}
