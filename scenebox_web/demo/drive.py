"""Makes up a short drive: a vehicle with cameras and a lidar follows a bend, among cars and pedestrians.

It records which points and pixels belong to each object, and uses none of SceneBox's own geometry. Tests can therefore
check that geometry against it.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from scipy.spatial.transform import Rotation

from scenebox_web.demo.ray_casting import ROAD_RADIUS, Solid, render_picture, scan_sweep

LIDAR = "LIDAR_TOP"
PERIOD = 250_000_000
"""This many nanoseconds lie between two sweeps."""
# Each camera's yaw, pitch and roll in degrees, and the milliseconds by which it fires after the lidar. The first is
# level, because KITTI's labels can only turn about their camera's vertical axis.
_MOUNTS = {
    "CAM_FRONT": (3, 0, 0, 45),
    "CAM_FRONT_LEFT": (50, 4, -2, -24),
    "CAM_BACK": (178, 3, 2, 96),
    "CAM_FRONT_RIGHT": (-52, 5, 1.5, 60),
    "CAM_BACK_LEFT": (112, 2, -1, -70),
    "CAM_BACK_RIGHT": (-110, 3, 2.5, -90),
}
CAMERAS = tuple(_MOUNTS)
# Each object's label, its metres along the road and to the left of the vehicle's lane, its speed and its colour.
_CAST = (
    ("car", 13, 0, 7.5, (214, 69, 61)),
    ("car", 34, 3.5, -6, (53, 105, 201)),
    ("car", 19, -3.2, 0, (240, 198, 52)),
    ("car", -11, 0, 6.5, (236, 236, 232)),
    ("car", 17, 6.7, 0, (64, 160, 120)),
    ("person", 15, -5.6, 1.3, (226, 110, 50)),
    ("person", 12, 9.2, 0, (150, 80, 190)),
    ("person", 38, -6.4, -1.1, (40, 170, 200)),
)
_SIZES = {"car": (4.4, 1.9, 1.5), "person": (0.5, 0.7, 1.75)}
_CLEARANCE = 0.05
_START = 1_750_000_000_123_456_000
_OPTICAL_AXES = np.array([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
_METRES_PER_DEGREE = 111_320


@dataclass(frozen=True)
class Sensor:
    ego_from_sensor: np.ndarray
    intrinsics: np.ndarray | None = None


@dataclass(frozen=True)
class TrackedObject:
    track: int
    label: str
    is_moving: bool
    size: tuple[float, ...]
    """These are its length, width and height."""
    world_from_object: np.ndarray
    cuboid: dict[str, list[float]]
    """This is in the lidar's coordinates."""
    points: np.ndarray
    """These are the indexes of the sweep's points that were put in it."""


@dataclass(frozen=True)
class Frame:
    """What the sensors recorded at one step. The vehicle moves between their times, while the objects wait."""

    step: int
    timestamps: dict[str, int]
    points: np.ndarray
    """The columns are x, y, z, intensity and ring."""
    pictures: dict[str, np.ndarray]
    pixel_owners: dict[str, np.ndarray]
    """For each pixel, this has the track that was drawn there, or `NOTHING` or `BUILDING`."""
    objects: list[TrackedObject]


@dataclass(frozen=True)
class Drive:
    name: str
    start: int
    world_from_road: np.ndarray
    sensors: dict[str, Sensor]
    frames: list[Frame] = field(default_factory=list)

    def road_from_ego(self, timestamp: int) -> np.ndarray:
        seconds = (timestamp - self.start) / 1e9
        return _place_on_road(7 * seconds + math.sin(seconds), 0, 0)

    def world_from_ego(self, timestamp: int) -> np.ndarray:
        return self.world_from_road @ self.road_from_ego(timestamp)

    def locate(self, timestamp: int) -> tuple[float, float, float]:
        """Return the vehicle's latitude, longitude and altitude."""
        east, north, up = self.world_from_ego(timestamp)[:3, 3].tolist()
        latitude = 49.25 + north / _METRES_PER_DEGREE
        return latitude, -123.1 + east / _METRES_PER_DEGREE / math.cos(math.radians(latitude)), up


def generate_drive(
    seed: int = 0, steps: int = 6, cameras: int = 3, size: tuple[int, int] = (160, 96), name: str | None = None
) -> Drive:
    """Return a drive with a lidar and the first few of `CAMERAS`, whose pictures have this width and height."""
    rng = np.random.default_rng(seed)
    # The road lies on a slope, so that the poses have roll and pitch too.
    world_from_road = make_transform((412, 1_180, 31), (2, -3, rng.uniform(-180, 180)))
    sensors = {LIDAR: Sensor(make_transform((0.9, 0.05, 1.85), (1.5, -2, -88)))}
    sensors |= {camera: _mount_camera(camera, size) for camera in CAMERAS[:cameras]}
    drive = Drive(name or f"drive-{seed:04}", _START + seed * 3_600 * 10**9, world_from_road, sensors)
    variations, buildings = rng.uniform(-1, 1, (len(_CAST), 3)), _place_buildings(rng)
    for step in range(steps):
        timestamps = {LIDAR: drive.start + step * PERIOD}
        for camera in CAMERAS[:cameras]:
            jitter = int(rng.integers(-3_000, 3_000)) * 1_000
            timestamps[camera] = timestamps[LIDAR] + _MOUNTS[camera][3] * 10**6 + jitter
        solids = _place_objects(step * PERIOD / 1e9, variations)
        drive.frames.append(_record_frame(drive, timestamps, solids, buildings, size))
    return drive


def make_transform(translation: tuple[float, float, float], degrees: tuple[float, float, float]) -> np.ndarray:
    """Return the transform that turns about the fixed x, y and z, and then moves."""
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix(), translation
    return matrix


def _mount_camera(name: str, size: tuple[int, int]) -> Sensor:
    (yaw, pitch, roll, _), (width, height) = _MOUNTS[name], size
    position = (1 + 0.7 * math.cos(math.radians(yaw)), 0.5 * math.sin(math.radians(yaw)), 1.6)
    intrinsics = np.array([[0.72 * width, 0, 0.51 * width], [0, 0.73 * width, 0.48 * height], [0, 0, 1]])
    return Sensor(make_transform(position, (roll, pitch, yaw)) @ _OPTICAL_AXES, intrinsics)


def _place_on_road(along: float, left: float, up: float, turn: float = 0) -> np.ndarray:
    """Return the pose of something that is turned by some degrees from the direction of the road."""
    angle, radius = along / ROAD_RADIUS, ROAD_RADIUS - left
    position = (radius * math.sin(angle), -radius * math.cos(angle), up)
    return make_transform(position, (0, 0, math.degrees(angle) + turn))


def _place_objects(seconds: float, variations: np.ndarray) -> list[Solid]:
    solids = []
    for track, (label, along, left, speed, colour) in enumerate(_CAST):
        shift, growth, turn = variations[track]
        size = np.round(np.multiply(_SIZES[label], 1 + 0.08 * growth), 2)
        heading = (180 if speed < 0 else 0) + (0 if speed else 8 * turn)
        pose = _place_on_road(along + shift + speed * seconds, left, _CLEARANCE + size[2] / 2, heading)
        solids.append(Solid(label, pose, size, colour, track))
    return solids


def _place_buildings(rng: np.random.Generator) -> list[Solid]:
    buildings = []
    for along in range(-30, 100, 17):
        for left in (-15, 19):
            size = rng.uniform((9, 7, 5), (12, 9, 13))
            red, green, blue = (rng.uniform(150, 215) + rng.uniform(0, 1) * np.array([25, 0, -25])).tolist()
            buildings.append(Solid("building", _place_on_road(along, left, size[2] / 2), size, (red, green, blue)))
    return buildings


def _record_frame(
    drive: Drive, timestamps: dict[str, int], solids: list[Solid], buildings: list[Solid], size: tuple[int, int]
) -> Frame:
    poses = {name: drive.road_from_ego(time) @ drive.sensors[name].ego_from_sensor for name, time in timestamps.items()}
    points, point_owners = scan_sweep(poses[LIDAR], solids + buildings)
    pictures, pixel_owners = {}, {}
    for name, sensor in drive.sensors.items():
        if sensor.intrinsics is not None:
            pictures[name], pixel_owners[name] = render_picture(
                poses[name], sensor.intrinsics, size, solids + buildings
            )
    objects = []
    for solid in solids:
        in_lidar = np.linalg.inv(poses[LIDAR]) @ solid.road_from_solid
        angles = Rotation.from_matrix(in_lidar[:3, :3]).as_euler("xyz")
        tracked = TrackedObject(
            track=solid.owner,
            label=solid.label,
            is_moving=bool(_CAST[solid.owner][3]),
            size=tuple(solid.size.tolist()),
            world_from_object=drive.world_from_road @ solid.road_from_solid,
            cuboid={"center": in_lidar[:3, 3].tolist(), "size": solid.size.tolist(), "rotation": angles.tolist()},
            points=np.flatnonzero(point_owners == solid.owner),
        )
        objects.append(tracked)
    return Frame(len(drive.frames), timestamps, points, pictures, pixel_owners, objects)
