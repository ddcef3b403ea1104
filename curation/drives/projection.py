"""Projects a cloud's cuboids and points into a camera's picture, for the viewer."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from curation.formats.point_clouds import get_view_center
from scenebox import sensors
from scenebox.sensors import Cuboid, Metadata

# These pairs of corners make a cuboid's edges. The last two draw a cross on its front.
_EDGES = [
    (0, 1),
    (2, 3),
    (4, 5),
    (6, 7),
    (0, 2),
    (1, 3),
    (4, 6),
    (5, 7),
    (0, 4),
    (1, 5),
    (2, 6),
    (3, 7),
    (1, 7),
    (3, 5),
]
_SLOPE = 30
_PLANES = np.array([(0, 0, 1), (1, 0, _SLOPE), (-1, 0, _SLOPE), (0, 1, _SLOPE), (0, -1, _SLOPE)])
"""Edges are cut at the camera's plane, and at 88° from its axis, beyond which their pixels would grow without end."""
_NEAREST = 1e-3
_ANGLE_PER_PIECE = math.radians(1)


class ProjectedCuboid(NamedTuple):
    """What a camera sees of a cuboid. `number` is its place among those that were given."""

    number: int
    distance: float
    path: str
    """The edges, as an SVG path in the picture's coordinates."""
    bounds: tuple[float, float, float, float]
    """The left, top, right and bottom of the part that is in the picture."""


def project_cuboids(cuboids: Sequence[Cuboid], cloud: Metadata, camera: Metadata) -> Iterator[ProjectedCuboid]:
    """Yield the cuboids of a cloud that reach into a camera's picture."""
    if not cuboids:
        return
    matrix = sensors.transform_between(cloud, camera)
    corners = sensors.transform_points(matrix, np.array(list(map(sensors.cuboid_corners, cuboids))))
    edges, kept = _clip_edges(corners[:, _EDGES].reshape(-1, 2, 3))
    pieces, of_edge = _divide_edges(edges, is_curved="distortion" in camera["asset"]["calibration"])
    pixels = sensors.project_points(pieces.reshape(-1, 3), camera).reshape(-1, 2, 2)
    size = np.array([camera["asset"]["width"], camera["asset"]["height"]])
    is_seen = ((pixels.max(axis=1) >= 0) & (pixels.min(axis=1) <= size)).all(axis=1)  # It is false for NaN.
    pixels, numbers = pixels[is_seen], kept[of_edge[is_seen]] // len(_EDGES)
    for number in np.unique(numbers).tolist():
        own = pixels[numbers == number]
        inside = own.reshape(-1, 2).clip(0, size)
        bounds = (*inside.min(axis=0).tolist(), *inside.max(axis=0).tolist())
        yield ProjectedCuboid(number, float(np.linalg.norm(corners[number].mean(axis=0))), _draw_pieces(own), bounds)


def project_cloud(sampled: bytes, cloud: Metadata, camera: Metadata) -> np.ndarray:
    """Return the x, y and distance from the camera of each point that falls into its picture.

    `sampled` holds the points as the viewer gets them.
    """
    points = np.frombuffer(sampled, "<f4").reshape(-1, 3) + np.array(get_view_center(dict(cloud["asset"])))
    points = sensors.transform_points(sensors.transform_between(cloud, camera), points)
    points = points[points[:, 2] > _NEAREST]
    pixels = sensors.project_points(points, camera)
    is_seen = ((pixels >= 0) & (pixels < (camera["asset"]["width"], camera["asset"]["height"]))).all(axis=1)
    return np.column_stack([pixels[is_seen], np.linalg.norm(points[is_seen], axis=1)])


def _clip_edges(edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the parts of `[N, 2, 3]` edges that lie before the camera, and the rows that they come from."""
    heights = edges @ _PLANES.T - _NEAREST
    first, second = heights[:, 0], heights[:, 1]
    crossings = first / np.where(first == second, 1, first - second)
    starts = np.where(first < 0, crossings, 0).max(axis=1)
    stops = np.where(second < 0, crossings, 1).min(axis=1)
    kept = np.flatnonzero((starts < stops) & ~((first < 0) & (second < 0)).any(axis=1))
    shares = np.stack([starts, stops], axis=1)[kept, :, None]
    return edges[kept, :1] * (1 - shares) + edges[kept, 1:] * shares, kept


def _divide_edges(edges: np.ndarray, is_curved: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return pieces of the edges that look straight, and the row of each one's edge.

    A lens with distortion bends an edge, which is therefore cut into equal angles.
    """
    if not is_curved:
        return edges, np.arange(len(edges))
    rays = edges / np.linalg.norm(edges, axis=2, keepdims=True)
    angles = np.arccos((rays[:, 0] * rays[:, 1]).sum(axis=1).clip(-1, 1)).clip(1e-6)
    counts = np.ceil(angles / _ANGLE_PER_PIECE).astype(np.int64)
    rows = np.repeat(np.arange(len(edges)), counts)
    places = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    turns = (np.stack([places, places + 1], axis=1) * (angles / counts)[rows, None])[..., None]
    return np.sin(angles[rows, None, None] - turns) * rays[rows, :1] + np.sin(turns) * rays[rows, 1:], rows


def _draw_pieces(pieces: np.ndarray) -> str:
    commands, pen = [], None
    for start, end in pieces.round(2).tolist():
        if start != pen:
            commands.append(f"M{start[0]} {start[1]}")
        commands.append(f"L{end[0]} {end[1]}")
        pen = end
    return "".join(commands)
