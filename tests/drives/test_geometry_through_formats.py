"""From KITTI, nuScenes and MCAP, a generated drive's cuboids hold their points and project onto their pixels."""

from typing import Any, NamedTuple

import numpy as np
import pytest
from PIL import Image
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from scenebox.sensors import cuboid_corners, is_inside, project_points, transform_between, transform_points
from scenebox_web.demo.drive import LIDAR, Drive
from scenebox_web.demo.nuscenes import write_nuscenes
from scenebox_web.demo.ray_casting import NOTHING
from tests.support.drives import KITTI_CAMERA, get_drive, get_topic, write_kitti, write_mcap

pytestmark = pytest.mark.filterwarnings("ignore:The loader of .* leaves out")

FORMATS = ("kitti", "nuscenes", "cdr", "protobuf")
# This is far less than a pixel, so that mistaking a pixel's corner for its centre fails too.
TOLERANCE = 0.1
SHIFTS = ((0, 0), (0, 1), (0, -1), (1, 0), (-1, 0))


class Recording(NamedTuple):
    drive: Drive
    names: dict[str, str]
    """This has the name in SceneBox of each of the drive's sensors that the format holds."""

    def find_frame(self, points):
        """Return the frame that has this sweep, or None if it is of another drive."""
        return next((each for each in self.drive.frames if np.array_equal(each.points[:, :3], points[:, :3])), None)


class Sample(NamedTuple):
    media: Any
    metadata: dict
    annotations: list


@pytest.fixture(scope="module")
def recordings():
    drives = {name: get_drive(seed, steps=3) for seed, name in enumerate(FORMATS)}
    channels = list(drives["nuscenes"].sensors)
    topics = {channel: get_topic(channel) for channel in channels}
    names = [{LIDAR: "velodyne", KITTI_CAMERA: "image_2"}, {name: name for name in channels}, topics, topics]
    return {name: Recording(drives[name], own) for name, own in zip(FORMATS, names, strict=True)}


@pytest.fixture(scope="module")
def sec(server, recordings, tmp_path_factory):
    """Return a project that has all the recordings in the set `all`."""
    folder = tmp_path_factory.mktemp("formats")
    write_kitti(folder / "kitti", recordings["kitti"].drive)
    write_nuscenes(folder / "nuscenes", recordings["nuscenes"].drive)
    for encoding in ("cdr", "protobuf"):
        write_mcap(folder / "logs" / f"{encoding}.mcap", recordings[encoding].drive, encoding)
    sec = server.new_project("geometry")
    sec.add_source(folder)
    sec.index(folder)
    sec.extract_frames('asset.type = "log"', fps=None)
    frames = {frame.timestamps[LIDAR]: frame for each in recordings.values() for frame in each.drive.frames}
    for cloud in list(sec.search(f'asset.sensor = "{get_topic(LIDAR)}"')):
        label_from_the_world(sec, cloud, frames[cloud["metadata"]["asset"]["timestamp"]])
    sec.create_set("all", 'asset.type != "log"')
    return sec


def label_from_the_world(sec, cloud, frame):
    """Logs have no labels, so bring the objects to a cloud through its extracted pose and calibration."""
    asset = cloud["metadata"]["asset"]
    world_from_lidar = np.array(asset["pose"]["world_from_ego"]) @ asset["calibration"]["ego_from_sensor"]
    for tracked in frame.objects:
        pose = np.linalg.inv(world_from_lidar) @ tracked.world_from_object
        angles = Rotation.from_matrix(pose[:3, :3]).as_euler("xyz")
        cuboid = {"center": pose[:3, 3].tolist(), "size": list(tracked.size), "rotation": angles.tolist()}
        sec.add_annotation(cloud["id"], {"label": tracked.label, "cuboid": cuboid})


def match_cuboids(cloud, frame, is_kitti=False):
    """Return each object with the cuboid that holds its points and no others. KITTI labels only what it sees."""
    objects = [each for each in frame.objects if not is_kitti or each.track in frame.pixel_owners[KITTI_CAMERA]]
    cuboids = [annotation["cuboid"] for annotation in cloud.annotations if "cuboid" in annotation]
    by_points = {tuple(np.flatnonzero(is_inside(cloud.media, cuboid))): cuboid for cuboid in cuboids}
    assert by_points.keys() == {tuple(tracked.points) for tracked in objects}
    assert len(cuboids) == len(objects) >= 4
    return [(tracked, by_points[tuple(tracked.points)]) for tracked in objects]


def check_projections(matched, cloud, camera, frame, channel):
    """Check that each cuboid's outline has its drawn pixels and no ground or sky. Return how many were in view."""
    pixels, owners = np.asarray(camera.media), frame.pixel_owners[channel]
    # This is the drawn picture, and JPEG has changed it less than a shift by one pixel would.
    drawn = np.asarray(Image.fromarray(frame.pictures[channel]).resize(pixels.shape[1::-1], Image.Resampling.BILINEAR))
    errors = [np.abs(pixels.astype(int) - np.roll(drawn, shift, (0, 1))).mean() for shift in SHIFTS]
    assert errors[0] == min(errors) < 8
    rows, columns = np.indices(owners.shape)
    centres = (np.stack([columns, rows], axis=-1) + 0.5) * np.divide(pixels.shape[1::-1], owners.shape[::-1])
    camera_from_lidar, in_view = transform_between(cloud.metadata, camera.metadata), 0
    for tracked, cuboid in matched:
        corners = project_points(transform_points(camera_from_lidar, cuboid_corners(cuboid)), camera.metadata)
        is_own = owners == tracked.track
        if np.isnan(corners).any():
            assert not (np.isnan(corners).all() and is_own.any())
            continue
        edges = ConvexHull(corners).equations
        distances = (centres @ edges[:, :2].T + edges[:, 2]).max(axis=-1)
        assert distances[is_own].max(initial=0) <= TOLERANCE, (channel, tracked.track)
        assert NOTHING not in owners[distances < -TOLERANCE], (channel, tracked.track)
        in_view += is_own.any()
    return in_view


def check_frames(frames, recording):
    """Check those of the frames, each a dict of samples by sensor, that are of this recording."""
    steps = []
    for samples in frames:
        cloud = samples[recording.names[LIDAR]]
        if (frame := recording.find_frame(cloud.media)) is None:
            continue
        steps.append(frame.step)
        assert samples.keys() == set(recording.names.values())
        matched = match_cuboids(cloud, frame, is_kitti="velodyne" in samples)
        for channel in recording.names.keys() - {LIDAR}:
            assert check_projections(matched, cloud, samples[recording.names[channel]], frame, channel) >= 1
    assert sorted(steps) == [0, 1, 2]


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMATS)
def test_through_the_client(sec, recordings, name):
    files, lidar = sec.get_streamable_set("all"), recordings[name].names[LIDAR]
    frames = [
        {
            sensor: Sample(files.get(asset["id"])[0], asset["metadata"], asset["annotations"])
            for sensor, asset in sec.frame(cloud["id"]).items()
        }
        for cloud in sec.search(f'asset.sensor = "{lidar}"')
    ]
    check_frames(frames, recordings[name])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stored", "delivered", "size"),
    [
        ({}, {}, (96, 160)),
        pytest.param({}, {"image_size": (40, 200)}, (40, 200), marks=pytest.mark.long),
        pytest.param({"short_side": 50}, {}, (50, 83), marks=pytest.mark.long),
        ({"short_side": 50}, {"image_size": (40, 100)}, (40, 100)),
    ],
)
def test_through_the_loader(sec, recordings, stored, delivered, size):
    stream = sec.get_streamable_set("all", unit="frame", **stored)
    for recording in recordings.values():
        sensors, frames = list(recording.names.values()), []
        for batch in stream.batches(2, shuffle=True, channels_last=True, sensors=sensors, **delivered):
            assert batch[0][sensors[1]].shape[1:3] == size
            for index in range(len(batch[1][sensors[0]])):
                frames.append({sensor: Sample(*(part[sensor][index] for part in batch)) for sensor in sensors})
        check_frames(frames, recording)


@pytest.mark.parametrize("name", FORMATS[1:])
def test_a_standing_objects_cuboid_projects_into_the_pictures_of_a_later_step(sec, recordings, name):
    recording, stream = recordings[name], sec.get_streamable_set("all", unit="frame")
    lidar, camera = recording.names[LIDAR], recording.names["CAM_FRONT"]
    in_view = []
    for batch in stream.batches(channels_last=True, sensors=[lidar, camera], window=[-2, 0]):
        cloud, picture = (
            Sample(*(part[sensor][0][step] for part in batch)) for step, sensor in enumerate((lidar, camera))
        )
        if early := recording.find_frame(cloud.media):
            standing = [(tracked, cuboid) for tracked, cuboid in match_cuboids(cloud, early) if not tracked.is_moving]
            late = recording.drive.frames[early.step + 2]
            in_view.append(check_projections(standing, cloud, picture, late, "CAM_FRONT"))
    assert len(in_view) == 1 and in_view[0] >= 2
