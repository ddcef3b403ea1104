"""Checks the matrices of calibrations and poses that files give, and brings them to the stored form."""

import math
from typing import Any

import numpy as np

from curation.formats.shapes import parse_numbers
from scenebox.errors import InvalidInput
from scenebox.sensors import Cuboid, transform_cuboid

Matrix = list[list[float]]

_TOLERANCE = 0.01
"""Rotations are often written with three or four decimals, so they are only nearly orthogonal."""
_COEFFICIENT_COUNTS = {"plumb_bob": (4, 5), "rational_polynomial": (8,), "equidistant": (4,)}


def parse_matrix(values: Any, name: str, *shapes: tuple[int, int]) -> np.ndarray:
    """Return a matrix of one of these shapes, from a list of its rows or of all its numbers row by row."""
    has_rows = isinstance(values, list) and all(isinstance(row, list) for row in values)
    numbers = parse_numbers([number for row in values for number in row] if has_rows else values, name)
    for height, width in shapes:
        if len(numbers) == height * width and not (has_rows and any(len(row) != width for row in values)):
            return np.reshape(numbers, (height, width))
    raise InvalidInput(f"{name} must be a {' or '.join(f'{height}×{width}' for height, width in shapes)} matrix.")


def parse_transform(values: Any, name: str) -> np.ndarray:
    """Return a rotation and a translation as a 4x4 matrix. Its last row may be left out."""
    matrix = parse_matrix(values, name, (4, 4), (3, 4))
    if len(matrix) == 4 and not np.allclose(matrix[3], (0, 0, 0, 1)):
        raise InvalidInput(f"The last row of {name} must be 0, 0, 0, 1. It may be transposed.")
    check_rotation(matrix[:3, :3], name)
    return np.vstack([matrix[:3], (0, 0, 0, 1)])


def check_rotation(matrix: np.ndarray, name: str) -> None:
    if np.abs(matrix @ matrix.T - np.eye(3)).max() > _TOLERANCE or np.linalg.det(matrix) < 0:
        raise InvalidInput(f"{name} does not only turn and move: it scales, shears or mirrors.")


def parse_pose(translation: Any, rotation: Any) -> Matrix:
    """Return the 4x4 matrix of a translation and a quaternion in the order w, x, y, z.

    It uses plain floats, because a dataset has millions of poses, and NumPy is slow for one at a time.
    """
    position, quaternion = parse_numbers(translation, "translation", 3), parse_numbers(rotation, "rotation", 4)
    length = math.hypot(*quaternion)
    if abs(length - 1) > _TOLERANCE:
        raise InvalidInput("rotation is not a quaternion of length 1.")
    w, x, y, z = (part / length for part in quaternion)
    return [
        [1 - 2 * (y * y + z * z), 2 * (x * y - w * z) + 0.0, 2 * (x * z + w * y) + 0.0, position[0]],
        [2 * (x * y + w * z) + 0.0, 1 - 2 * (x * x + z * z), 2 * (y * z - w * x) + 0.0, position[1]],
        [2 * (x * z - w * y) + 0.0, 2 * (y * z + w * x) + 0.0, 1 - 2 * (x * x + y * y), position[2]],
        [0.0, 0.0, 0.0, 1.0],
    ]


def parse_intrinsics(values: Any, name: str) -> np.ndarray:
    matrix = parse_matrix(values, name, (3, 3))
    if min(matrix[0, 0], matrix[1, 1]) <= 0 or not np.allclose([matrix[1, 0], *matrix[2]], (0, 0, 0, 1)):
        raise InvalidInput(f"{name} must have the rows fx 0 cx, 0 fy cy and 0 0 1, with fx and fy above 0.")
    return matrix


def parse_distortion(values: Any, name: str) -> dict[str, Any]:
    """Return a `model` with its `coefficients`. A bare list has OpenCV's, and its length tells the model."""
    if isinstance(values, list):
        coefficients = parse_numbers(values, name)
        # OpenCV's last six are for thin prisms and tilted sensors, and are nearly always 0.
        coefficients = coefficients if any(coefficients[8:]) else coefficients[:8]
        model = "plumb_bob" if len(coefficients) <= 5 else "rational_polynomial"
    elif isinstance(values, dict) and values.keys() == {"model", "coefficients"}:
        model, coefficients = str(values["model"]), parse_numbers(values["coefficients"], name)
    else:
        raise InvalidInput(f"{name} must have a model and coefficients, or be a list of OpenCV's coefficients.")
    if len(coefficients) not in _COEFFICIENT_COUNTS.get(model, ()):
        raise InvalidInput(
            f"{name} must be plumb_bob with 4 or 5 coefficients, rational_polynomial with 8, or equidistant with 4."
        )
    return {"model": model, "coefficients": coefficients}


def store_matrix(matrix: np.ndarray) -> Matrix:
    """Return a matrix as lists, without the noise of arithmetic and the negative zeros that JSONB cannot hold."""
    return (matrix.round(12) + 0.0).tolist()


def place_cuboid(matrix: np.ndarray, cuboid: Cuboid) -> dict[str, list[float]]:
    """Return a cuboid in other coordinates. It is rounded, so that every machine gives it the same id."""
    return {part: [round(value, 8) for value in values] for part, values in transform_cuboid(matrix, cuboid).items()}
