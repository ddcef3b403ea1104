"""What the small messages of a log hold, whichever way they were serialized."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from curation.formats.values import storable_text
from scenebox.errors import InvalidInput
from scenebox.sensors import map_intrinsics

Matrix = list[list[float]]

MAX_TIME = 2**63 - 1
_MAX_NAME_CHARACTERS = 500
_MAX_COEFFICIENTS = 32
_PINHOLE_MODELS = ("plumb_bob", "rational_polynomial", "")
"""Only in these models do coefficients of zero mean that there is no distortion."""
_MODEL_ALIASES = {"kannala_brandt": "equidistant", "fisheye": "equidistant"}


class Stamp(NamedTuple):
    """Tells when a sensor took a reading, in nanoseconds of its own clock, and in which coordinates."""

    header_time: int | None
    frame_id: str


class MediaFile(NamedTuple):
    data: bytes
    suffix: str


@dataclass(slots=True)
class Transform:
    """Takes points from the child's coordinates to the parent's."""

    header_time: int | None
    parent: str
    child: str
    translation: tuple[float, float, float]
    rotation: tuple[float, float, float, float]
    """This is a quaternion of length 1, in the order x, y, z, w."""
    is_static: bool = False

    @classmethod
    def build(cls, stamp: Stamp, child: str, translation: Any, rotation: Any, is_static: bool = False) -> Self:
        """Take a vector and a quaternion with named parts. Raise `InvalidInput` unless they are a rigid motion."""
        shift, (x, y, z, w) = (translation.x, translation.y, translation.z), (getattr(rotation, n) for n in "xyzw")
        length = math.hypot(x, y, z, w)
        if not (0.9 < length < 1.1 and math.hypot(*shift) < 1e30):
            raise InvalidInput("Its position is not finite, or its rotation is no quaternion of length 1.")
        turn = x / length, y / length, z / length, w / length
        return cls(stamp.header_time, stamp.frame_id, clean_frame_id(child), shift, turn, is_static)

    def to_matrix(self) -> np.ndarray:
        (x, y, z, w), shift = self.rotation, self.translation
        return np.array(
            [
                [1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w), shift[0]],
                [2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w), shift[1]],
                [2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y), shift[2]],
                [0, 0, 0, 1],
            ]
        )


@dataclass(slots=True)
class Pose(Transform):
    """Places the vehicle in the parent's coordinates. The child is empty unless the message names it."""


@dataclass(slots=True)
class Transforms:
    items: list[Transform]
    invalid: list[str]
    """This names the children whose numbers are no rigid motion."""

    @classmethod
    def build(cls, parts: Iterable[tuple[Stamp, str, Any, Any]], topic: str) -> Self:
        """Take the stamp, child, translation and rotation of each transform of a message."""
        transforms = cls([], [])
        for part in parts:
            try:
                transforms.items.append(Transform.build(*part, is_static=topic.endswith("tf_static")))
            except InvalidInput:
                transforms.invalid.append(clean_frame_id(part[1]))
        return transforms


@dataclass(slots=True)
class Fix:
    """A position from a satellite receiver, in degrees and metres. What the receiver did not know is None."""

    stamp: Stamp
    latitude: float | None
    longitude: float | None
    altitude: float | None

    @classmethod
    def build(cls, stamp: Stamp, message: Any, has_fix: bool = True) -> Self:
        latitude, longitude, altitude = message.latitude, message.longitude, message.altitude
        # Receivers that have no fix often send zeros.
        if not (has_fix and abs(latitude) <= 90 and abs(longitude) <= 180 and (latitude or longitude)):
            return cls(stamp, None, None, None)
        return cls(stamp, latitude, longitude, altitude if math.isfinite(altitude) else None)


@dataclass(slots=True)
class Calibration:
    """Describes a camera's pictures as they were published."""

    stamp: Stamp
    width: int
    height: int
    intrinsics: Matrix | None
    """This is None for a camera that has not been calibrated."""
    distortion: dict[str, Any] | None
    rectified_intrinsics: Matrix | None
    rectified_from_camera: Matrix | None
    """This is the turn of a stereo camera's rectified picture, or None if there is none."""
    baseline: float = 0.0
    """The second camera of a stereo pair lies this many metres to the right of the first, once both are rectified."""

    @classmethod
    def build(cls, stamp: Stamp, message: Any, arrays: Sequence[Sequence[float]]) -> Self:
        """Take a message with a size and a model of distortion, and its arrays D, K, R and P."""
        d, k, r, p = (np.array(values, np.float64) + 0.0 for values in arrays)
        if len(d) > _MAX_COEFFICIENTS or not np.isfinite(np.concatenate([d, k, r, p])).all():
            raise InvalidInput("Its calibration has numbers that are not finite, or too many.")
        model = clean_name(message.distortion_model)
        distortion = {"model": _MODEL_ALIASES.get(model, model), "coefficients": d.tolist()}
        is_turned = r.size == 9 and r.any() and not np.array_equal(r, np.eye(3).ravel())
        return cls(
            stamp,
            message.width,
            message.height,
            k.reshape(3, 3).tolist() if k.size == 9 and k[0] else None,
            distortion if d.any() or (d.size and model not in _PINHOLE_MODELS) else None,
            p.reshape(3, 4)[:, :3].tolist() if p.size == 12 and p[0] else None,
            r.reshape(3, 3).tolist() if is_turned else None,
            float(-p[3] / p[0]) + 0.0 if p.size == 12 and abs(p[0]) > 1e-6 else 0.0,
        )

    def crop_and_bin(self, left: int, top: int, width: int, height: int, bins: tuple[int, int]) -> None:
        """Describe a region of the sensor whose pixels are joined in bins. A region without a size is all of it."""
        self.width, self.height = (width or self.width) // bins[0], (height or self.height) // bins[1]
        scale, shift = (1 / bins[0], 1 / bins[1]), (-left / bins[0], -top / bins[1])
        if self.intrinsics:
            self.intrinsics = map_intrinsics(self.intrinsics, scale, shift)
        if self.rectified_intrinsics:
            self.rectified_intrinsics = map_intrinsics(self.rectified_intrinsics, scale, shift)


def make_stamp(seconds: int, nanoseconds: int, frame_id: str) -> Stamp:
    """Return a header's stamp. A time of zero has not been set."""
    time = seconds * 10**9 + nanoseconds
    return Stamp(time if 0 < time <= MAX_TIME else None, clean_frame_id(frame_id))


def clean_frame_id(frame_id: str) -> str:
    """Return the name without a leading slash, which ROS ignores too."""
    return clean_name(frame_id).lstrip("/")


def clean_name(name: str) -> str:
    return storable_text(name[:_MAX_NAME_CHARACTERS])
