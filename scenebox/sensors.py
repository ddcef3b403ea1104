"""The geometry of drives: transforms between sensors, cuboids in space, and projection into cameras.

A transform is a 4x4 matrix that is named `a_from_b`, and takes a point in b's coordinates to a's. A camera looks along
z, with x to the right and y down. Intrinsics follow OpenCV and ROS, where the first pixel's centre is at (0, 0).
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from scenebox.errors import InvalidInput

Metadata = Mapping[str, Any]
"""This is a sample's metadata, with SceneBox's own fields under `asset`."""
Cuboid = Mapping[str, Sequence[float]]

DISTORTION_MODELS = ("plumb_bob", "rational_polynomial", "equidistant")
_RIGID_TOLERANCE = 0.01


def transform_between(source: Metadata, target: Metadata) -> np.ndarray:
    """Return the 4x4 matrix that takes points from one sample's sensor to another's.

    It goes through each sample's own pose, so it allows for the vehicle's motion between their times. Without poses,
    the two must belong to one frame.

    Args:
        source: The metadata of the sample whose coordinates the points are in.
        target: The metadata of another sample of the same sequence.

    Raises:
        InvalidInput: A calibration or a needed pose is missing, or the sequences differ.
    """
    first, second = _get_asset(source), _get_asset(target)
    if first.get("sequence") != second.get("sequence"):
        raise InvalidInput(f"{_name(first)} and {_name(second)} are of different sequences, which share no map.")
    from_source, from_target = (_get_matrix(asset, "calibration", "ego_from_sensor") for asset in (first, second))
    if "pose" in first and "pose" in second:
        from_source = _get_matrix(first, "pose", "world_from_ego") @ from_source
        from_target = _get_matrix(second, "pose", "world_from_ego") @ from_target
    elif first.get("step") is None or first["step"] != second.get("step"):
        without_pose = second if "pose" in first else first
        raise InvalidInput(f"{_name(without_pose)} has no pose, which is needed unless both are of one frame.")
    try:
        return np.linalg.solve(from_target, from_source)
    except np.linalg.LinAlgError:
        raise InvalidInput(f"The calibration or the pose of {_name(second)} cannot be inverted.") from None


def transform_points(matrix: ArrayLike, points: ArrayLike) -> np.ndarray:
    """Return `[N, 3]` points after a 4x4 transform. Columns after the third, such as intensity, are ignored."""
    matrix = _check_numbers("A transform", matrix, (4, 4))
    return _check_points(points) @ matrix[:3, :3].T + matrix[:3, 3]


def project_points(points: ArrayLike, camera: Metadata) -> np.ndarray:
    """Return where `[N, 3]` points in a camera's coordinates lie in its picture, as `[N, 2]`.

    The result is in the coordinates of annotations, where the first pixel's centre is at (0.5, 0.5). A point that is
    behind the camera, or beyond the angle that its distortion describes, gives NaN.

    Raises:
        InvalidInput: The camera has no intrinsics, or a model of distortion that is not known.
    """
    asset, points = _get_asset(camera), _check_points(points)
    intrinsics = _get_matrix(asset, "calibration", "intrinsics", side=3)
    rays = points[..., :2] / np.where(points[..., 2:3] > 0, points[..., 2:3], np.nan)
    if distortion := asset["calibration"].get("distortion"):
        rays = _distort(rays, distortion["model"], distortion["coefficients"])
    return rays @ intrinsics[:2, :2].T + intrinsics[:2, 2] + 0.5


def map_intrinsics(intrinsics: ArrayLike, scale: Sequence[float], shift: Sequence[float] = (0, 0)) -> list[list[float]]:
    """Return the intrinsics of a picture whose annotations' coordinates have been scaled and then shifted."""
    (x, y), (right, down) = scale, shift
    # Resizing keeps the picture's corner in place, which is half a pixel from the intrinsics' origin.
    mapping = np.array([[x, 0, (x - 1) / 2 + right], [0, y, (y - 1) / 2 + down], [0, 0, 1]])
    return (mapping @ _check_numbers("The intrinsics", intrinsics, (3, 3))).tolist()


def rotation_matrix(angles: Sequence[float]) -> np.ndarray:
    """Return the 3x3 matrix of a cuboid's rotation, which turns about the fixed x, then y, then z."""
    (cos_x, cos_y, cos_z), (sin_x, sin_y, sin_z) = np.cos(angles), np.sin(angles)
    about_x = np.array([[1, 0, 0], [0, cos_x, -sin_x], [0, sin_x, cos_x]])
    about_y = np.array([[cos_y, 0, sin_y], [0, 1, 0], [-sin_y, 0, cos_y]])
    about_z = np.array([[cos_z, -sin_z, 0], [sin_z, cos_z, 0], [0, 0, 1]])
    return about_z @ about_y @ about_x


def transform_cuboid(matrix: ArrayLike, cuboid: Cuboid) -> dict[str, list[float]]:
    """Return a cuboid in other coordinates, given the 4x4 transform into them.

    Raises:
        InvalidInput: The transform stretches or mirrors, which a cuboid's angles cannot describe.
    """
    matrix, (center, size, rotation) = _check_numbers("A transform", matrix, (4, 4)), _read_cuboid(cuboid)
    turn = matrix[:3, :3]
    if np.abs(turn @ turn.T - np.eye(3)).max() > _RIGID_TOLERANCE or np.linalg.det(turn) < 0:
        raise InvalidInput("A cuboid can only be turned and moved, and this transform also stretches or mirrors.")
    turned = turn @ rotation
    level = math.hypot(turned[0, 0], turned[1, 0])
    pitch = math.atan2(-turned[2, 0], level)
    if level > 1e-9:
        roll, yaw = math.atan2(turned[2, 1], turned[2, 2]), math.atan2(turned[1, 0], turned[0, 0])
    else:
        # An upright length leaves one angle free, because the turns about x and z then have one axis.
        roll, yaw = 0.0, math.atan2(-turned[0, 1], turned[1, 1])
    return {"center": (turn @ center + matrix[:3, 3]).tolist(), "size": size.tolist(), "rotation": [roll, pitch, yaw]}


def cuboid_corners(cuboid: Cuboid) -> np.ndarray:
    """Return a cuboid's corners as an `[8, 3]` array.

    Bits 0, 1 and 2 of a corner's number say on which side of the length, width and height it lies.
    """
    center, size, rotation = _read_cuboid(cuboid)
    return (np.array([[n & 1, n >> 1 & 1, n >> 2] for n in range(8)]) - 0.5) * size @ rotation.T + center


def is_inside(points: ArrayLike, cuboid: Cuboid) -> np.ndarray:
    """Return for each of `[N, 3]` points whether it lies in the cuboid."""
    center, size, rotation = _read_cuboid(cuboid)
    return np.all(np.abs((_check_points(points) - center) @ rotation) <= size / 2, axis=-1)


def _get_asset(sample: Metadata) -> Mapping[str, Any]:
    if not isinstance(sample, Mapping) or not isinstance(sample.get("asset"), Mapping):
        raise InvalidInput(
            'Give the metadata of one sample, which has the key "asset", such as metadata["front"][0] of a batch, or '
            'frame["front"]["metadata"] from the client.'
        )
    return sample["asset"]


def _name(asset: Mapping[str, Any]) -> str:
    return asset.get("name", "The sample")


def _get_matrix(asset: Mapping[str, Any], field: str, part: str, side: int = 4) -> np.ndarray:
    if (matrix := asset.get(field, {}).get(part)) is None:
        raise InvalidInput(f"{_name(asset)} has no {field} with {part}.")
    return _check_numbers(f"The {part} of {_name(asset)}", matrix, (side, side))


def _read_cuboid(cuboid: Cuboid) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a cuboid's centre, its size and the matrix of its rotation."""
    parts = ("center", "size", "rotation")
    if not isinstance(cuboid, Mapping) or not all(part in cuboid for part in parts):
        raise InvalidInput('A cuboid has a center, a size and a rotation. Of an annotation, give annotation["cuboid"].')
    numbers = _check_numbers("A cuboid's center, size and rotation", [cuboid[part] for part in parts], (3, 3))
    return numbers[0], numbers[1], rotation_matrix(numbers[2].tolist())


def _check_numbers(subject: str, values: ArrayLike, shape: tuple[int, int]) -> np.ndarray:
    with suppress(TypeError, ValueError):
        array = np.asarray(values, np.float64)
        if array.shape == shape and np.isfinite(array).all():
            return array
    raise InvalidInput(f"{subject} must be {shape[0]} rows of {shape[1]} finite numbers.")


def _check_points(points: ArrayLike) -> np.ndarray:
    """Return the points' x, y and z. They may be NaN, as a cloud has that where a beam met nothing."""
    with suppress(TypeError, ValueError):
        array = np.asarray(points, np.float64)
        if array.shape == (0,):
            return array.reshape(0, 3)
        if array.ndim and array.shape[-1] >= 3:
            return array[..., :3]
    raise InvalidInput("Points must be one array of numbers, with a row for each that begins with x, y and z.")


def _distort(rays: np.ndarray, model: str, coefficients: Sequence[float]) -> np.ndarray:
    if model not in DISTORTION_MODELS:
        raise InvalidInput(f"The distortion {model!r} is not one of {', '.join(DISTORTION_MODELS)}.")
    if any(coefficients[(most := 4 if model == "equidistant" else 8) :]):
        raise InvalidInput(f"The distortion {model!r} has {most} coefficients at most, not {len(coefficients)}.")
    radius = np.linalg.norm(rays, axis=-1, keepdims=True)
    # Far from the axis the polynomials turn back, and would bring points from outside into the picture.
    samples = np.tan(np.linspace(0, math.pi / 2, 1_000, endpoint=False))
    turns = np.flatnonzero(np.diff(samples * _get_radial_factor(samples, model, coefficients)) <= 0)
    if turns.size:
        radius = np.where(radius < samples[turns[0]], radius, np.nan)
    distorted = rays * _get_radial_factor(radius, model, coefficients)
    if model != "equidistant":
        p1, p2 = [*coefficients, 0, 0, 0, 0][2:4]
        distorted += 2 * rays * (rays @ (p2, p1))[..., None] + radius**2 * (p2, p1)
    return distorted


def _get_radial_factor(radius: np.ndarray, model: str, coefficients: Sequence[float]) -> np.ndarray:
    k = [*coefficients, *[0.0] * 8]
    if model == "equidistant":
        radius = np.maximum(radius, 1e-12)
        angle = np.arctan(radius)
        return np.polyval([k[3], k[2], k[1], k[0], 1], angle**2) * angle / radius
    return np.polyval([k[4], k[1], k[0], 1], radius**2) / np.polyval([k[7], k[6], k[5], 1], radius**2)
