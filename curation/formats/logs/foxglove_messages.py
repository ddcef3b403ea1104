"""Decodes Foxglove's protobuf messages, by the descriptors that the log brings."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from mcap.records import Schema

from curation.formats.logs.clouds import Cloud, Field
from curation.formats.logs.contents import Calibration, Fix, Pose, Stamp, Transform, Transforms, make_stamp
from curation.formats.logs.messages import Content, Decoder, Kind
from curation.formats.logs.pictures import CompressedPicture, RawPicture
from scenebox.errors import InvalidInput

_FIELD_TYPES = dict(enumerate(["u1", "i1", "<u2", "<i2", "<u4", "<i4", "<f4", "<f8"], start=1))


def find_foxglove_decoder(topic: str, schema: Schema) -> Decoder | None:
    return _FoxgloveDecoder(topic, schema) if is_foxglove_type(schema.name) else None


def is_foxglove_type(name: str) -> bool:
    return name in _CONVERTERS


class _FoxgloveDecoder(Decoder):
    def __init__(self, topic: str, schema: Schema) -> None:
        self._topic, self._schema = topic, schema
        self.kind, self._convert = _CONVERTERS[schema.name]

    def read_stamp(self, data: memoryview) -> Stamp:
        return self._read(data, lambda message, topic: _get_stamp(message))

    def decode(self, data: memoryview) -> Content:
        return self._read(data, self._convert)

    def _read(self, data: memoryview, convert: Callable[[Any, str], Any]) -> Any:
        if self._parse is None:
            raise InvalidInput(f"The log's definition of {self._schema.name} is missing or damaged.")
        try:
            return convert(self._parse(data), self._topic)
        except InvalidInput:
            raise
        except Exception:  # The log's own definition may give any field any type.
            raise InvalidInput(f"The message is damaged, or is not the standard {self._schema.name}.") from None

    @functools.cached_property
    def _parse(self) -> Callable[[Any], Any] | None:
        from mcap_protobuf.decoder import DecoderFactory

        try:
            return DecoderFactory().decoder_for("protobuf", self._schema)
        except Exception:  # Protobuf raises many types for damaged descriptors.
            return None


def _get_stamp(message: Any, frame_field: str = "frame_id") -> Stamp:
    # Early definitions lack some of these fields.
    time = getattr(message, "timestamp", None)
    seconds, nanoseconds = (0, 0) if time is None else (time.seconds, time.nanos)
    return make_stamp(seconds, nanoseconds, getattr(message, frame_field, ""))


def _convert_raw_image(message: Any, topic: str) -> Content:
    size = message.width, message.height
    return RawPicture(_get_stamp(message), message.encoding, size, message.step, memoryview(message.data), False)


def _convert_compressed_image(message: Any, topic: str) -> Content:
    return CompressedPicture(_get_stamp(message), message.format, memoryview(message.data))


def _convert_cloud(message: Any, topic: str) -> Content:
    stamp, data, step, pose = _get_stamp(message), memoryview(message.data), message.point_stride, message.pose
    if step <= 0 or len(data) % step:
        raise InvalidInput(f"{len(data):,} bytes are no whole number of points of {step:,} bytes.")
    # Writers leave the pose out, or its rotation, where the points lie in the frame's own coordinates.
    if not pose.orientation.ListFields():
        pose.orientation.w = 1
    placement = Transform.build(stamp, "", pose.position, pose.orientation).to_matrix()
    fields = [Field(each.name, each.offset, _FIELD_TYPES.get(each.type, "")) for each in message.fields]
    is_moved = not np.array_equal(placement, np.eye(4))
    return Cloud(stamp, fields, (1, len(data) // step), (len(data), step), data, placement if is_moved else None)


def _convert_calibration(message: Any, topic: str) -> Content:
    return Calibration.build(_get_stamp(message), message, [list(getattr(message, name)) for name in "DKRP"])


def _convert_transforms(message: Any, topic: str) -> Content:
    parts = (
        (_get_stamp(each, "parent_frame_id"), each.child_frame_id, each.translation, each.rotation)
        for each in getattr(message, "transforms", [message])
    )
    return Transforms.build(parts, topic)


def _convert_pose(message: Any, topic: str) -> Content:
    return Pose.build(_get_stamp(message), "", message.pose.position, message.pose.orientation)


_CONVERTERS: dict[str, tuple[Kind, Callable[[Any, str], Content]]] = {
    "foxglove.RawImage": ("image", _convert_raw_image),
    "foxglove.CompressedImage": ("image", _convert_compressed_image),
    "foxglove.PointCloud": ("cloud", _convert_cloud),
    "foxglove.CameraCalibration": ("calibration", _convert_calibration),
    "foxglove.FrameTransform": ("transforms", _convert_transforms),
    "foxglove.FrameTransforms": ("transforms", _convert_transforms),
    "foxglove.PoseInFrame": ("pose", _convert_pose),
    "foxglove.LocationFix": ("gps", lambda message, topic: Fix.build(_get_stamp(message), message)),
}
