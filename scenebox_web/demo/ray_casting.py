"""Shows what a camera or a lidar sees of boxes on a road, by casting a ray for each pixel or beam.

The road is a ring about the origin of the plane z = 0. Rays are arrays whose first axis has x, y and z.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np

ROAD_RADIUS = 70
NOTHING, BUILDING = -1, -2
"""These own the pixels and points that belong to no tracked object."""
_CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))
_NEAR, _RANGE = 0.05, 45
_RINGS, _BEAMS = 24, 360
_DEPTH_IN_SOLID = 0.03
_SUN = np.array([-0.45, -0.35, 0.82])
_HAZE, _ZENITH = np.array([214, 226, 236], np.float32), np.array([96, 152, 220], np.float32)
_GROUND_COLOURS = np.array([(112, 148, 92), (172, 170, 164), (78, 80, 86), (232, 232, 224)], np.float32)
_GROUND_INTENSITIES = np.array([35, 60, 15, 220])
_GLASS, _TYRE, _SKIN, _TROUSERS = (58, 76, 96), (30, 30, 34), (224, 178, 146), (48, 56, 84)


@dataclass(frozen=True)
class Solid:
    label: str
    road_from_solid: np.ndarray
    size: np.ndarray
    colour: tuple[float, float, float]
    owner: int = BUILDING


def render_picture(
    road_from_camera: np.ndarray, intrinsics: np.ndarray, size: tuple[int, int], solids: list[Solid]
) -> tuple[np.ndarray, np.ndarray]:
    """Return an RGB picture and each pixel's owner. A pixel shows what the ray through its centre meets first."""
    columns, rows = np.meshgrid(np.arange(size[0], dtype=np.float32), np.arange(size[1], dtype=np.float32))
    rays = _turn(road_from_camera[:3, :3] @ np.linalg.inv(intrinsics), np.stack([columns, rows, np.ones_like(rows)]))
    origin = road_from_camera[:3, 3]
    depths, surfaces = _meet_ground(origin, rays)
    picture, owners = _GROUND_COLOURS[surfaces], np.full(depths.shape, NOTHING, np.int8)
    for solid in solids:
        region = _find_region(np.linalg.inv(road_from_camera) @ solid.road_from_solid, solid.size, intrinsics, size)
        if region is None:
            continue
        hits, distances, local = _meet_solid(origin, rays[:, region[0], region[1]], depths[region], solid)
        depths[region][hits], owners[region][hits], picture[region][hits] = distances, solid.owner, _paint(solid, local)
    is_sky = np.isinf(depths)
    picture[is_sky] = _ZENITH
    haze = np.where(is_sky, 1 - 2.2 * rays[2], depths / 260).clip(0, 1)[..., None]
    return (picture + (_HAZE - picture) * haze).astype(np.uint8), owners


def scan_sweep(road_from_lidar: np.ndarray, solids: list[Solid]) -> tuple[np.ndarray, np.ndarray]:
    """Return a sweep as rows of x, y, z, intensity and ring in the lidar's coordinates, and each point's owner.

    A solid's points lie a little below its surface, so that rounding cannot take them out of it. A tracked one also
    gets a point in each corner, however far away or hidden it is.
    """
    rings, beams = (grid.ravel() for grid in np.mgrid[:_RINGS, :_BEAMS])
    up, around = np.radians(np.linspace(-22, 6, _RINGS))[rings], beams * math.tau / _BEAMS
    directions = np.stack([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)])
    origin, rays = road_from_lidar[:3, 3], _turn(road_from_lidar[:3, :3], directions)
    depths, surfaces = _meet_ground(origin, rays)
    points = origin + (rays * np.minimum(depths, _RANGE)).T
    rows = np.column_stack([points, _GROUND_INTENSITIES[surfaces], rings, np.full(len(rings), NOTHING)])
    corners = []
    for solid in solids:
        hits, distances, local = _meet_solid(origin, rays, depths, solid)
        inner = solid.size - 2 * _DEPTH_IN_SOLID
        depths[hits], rows[hits, 3], rows[hits, 5] = distances, 90 if solid.owner == BUILDING else 160, solid.owner
        rows[hits, :3] = _move(solid.road_from_solid, local.T.clip(-inner / 2, inner / 2))
        if solid.owner != BUILDING:
            corners += [[*corner, 160, 0, solid.owner] for corner in _move(solid.road_from_solid, _CORNERS * inner)]
    rows = np.vstack([rows[depths < _RANGE], *corners])
    rows[:, :3] = _move(np.linalg.inv(road_from_lidar), rows[:, :3])
    return rows[:, :5].astype("<f4"), rows[:, 5].astype(np.int8)


def _turn(matrix: np.ndarray, rays: np.ndarray) -> np.ndarray:
    # Unlike a matrix product, this starts no threads, which would cost more than they save.
    return np.einsum("ij,j...->i...", matrix.astype(rays.dtype), rays)


def _move(transform: np.ndarray, points: np.ndarray) -> np.ndarray:
    return _turn(transform[:3, :3], points.T).T + transform[:3, 3]


def _meet_ground(origin: np.ndarray, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return how far each ray goes to the ground, and whether that is grass (0), pavement, asphalt or paint (3)."""
    x, y, height = origin.tolist()
    depths = height / np.maximum(-rays[2], 1e-6)
    east, north = x + depths * rays[0], y + depths * rays[1]
    from_middle = np.abs(ROAD_RADIUS - 1.75 - np.sqrt(east**2 + north**2))
    surfaces = (from_middle < 9).astype(np.int8) + (from_middle < 6.3)
    surfaces += np.abs(from_middle - 3.6) < 0.07
    middle = from_middle < 0.08
    surfaces[middle] += np.arctan2(north[middle], east[middle]) * ROAD_RADIUS % 6 < 3
    return np.where(rays[2] < -1e-6, depths, np.inf), surfaces


def _meet_solid(
    origin: np.ndarray, rays: np.ndarray, depths: np.ndarray, solid: Solid
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return which rays meet the solid before their depth, and for those how far away and where in its coordinates."""
    solid_from_road = np.linalg.inv(solid.road_from_solid)
    start = _move(solid_from_road, origin).astype(rays.dtype)
    directions = _turn(solid_from_road[:3, :3], rays)
    enters, leaves = np.zeros_like(depths), depths
    with np.errstate(divide="ignore", invalid="ignore"):
        for position, direction, half in zip(start.tolist(), directions, (solid.size / 2).tolist(), strict=True):
            first, second = (-half - position) / direction, (half - position) / direction
            enters = np.maximum(enters, np.minimum(first, second))
            leaves = np.minimum(leaves, np.maximum(first, second))
    hits = enters < leaves
    return hits, enters[hits], start[:, None] + directions[:, hits] * enters[hits]


def _find_region(
    camera_from_solid: np.ndarray, extent: np.ndarray, intrinsics: np.ndarray, size: tuple[int, int]
) -> tuple[slice, slice] | None:
    """Return the rows and columns in which a solid may show, or None if it is out of sight."""
    corners = _move(camera_from_solid, _CORNERS * extent)
    ahead, behind = corners[corners[:, 2] > _NEAR], corners[corners[:, 2] <= _NEAR][:, None]
    if not len(ahead):
        return None
    crossings = behind + (ahead - behind) * (_NEAR - behind[..., 2:]) / (ahead - behind)[..., 2:]
    pixels = np.vstack([ahead, crossings.reshape(-1, 3)]) @ intrinsics.T
    pixels = pixels[:, :2] / pixels[:, 2:]
    (left, top), (right, bottom) = np.clip([pixels.min(axis=0) - 1, pixels.max(axis=0) + 2], 0, size).astype(int)
    return (slice(top, bottom), slice(left, right)) if left < right and top < bottom else None


def _paint(solid: Solid, local: np.ndarray) -> np.ndarray:
    """Return the colours of points on a solid's surface."""
    shares = local / (solid.size / 2).astype(local.dtype)[:, None]
    (along, across, up), faces = shares, np.abs(shares).argmax(axis=0)
    colours = np.full((len(faces), 3), solid.colour, np.float32)
    sideways = np.where(faces == 0, across, along)
    if solid.label == "car":
        colours[(up > 0.25) & (up < 0.85) & (np.abs(sideways) < np.where(faces == 0, 0.85, 0.55))] = _GLASS
        colours[(faces == 1) & (np.hypot(np.abs(local[0]) - 1.35, local[2] + 0.42) < 0.36) | (up < -0.85)] = _TYRE
        colours[(faces == 0) & (np.abs(up + 0.15) < 0.1) & (np.abs(np.abs(across) - 0.7) < 0.18)] = (255, 240, 200)
    elif solid.label == "person":
        colours[up > 0.7], colours[up < -0.05] = _SKIN, _TROUSERS
    else:
        storeys = (up + 1) * solid.size[2] / 2 / 3
        colours[(np.abs(sideways * 2 % 1 - 0.5) < 0.26) & (np.abs(storeys % 1 - 0.55) < 0.22)] = _GLASS
    sunlight = (solid.road_from_solid[:3, :3].T @ _SUN)[faces] * np.sign(shares[faces, np.arange(len(faces))])
    return colours * (0.78 + 0.26 * sunlight)[:, None]
