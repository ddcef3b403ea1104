"""Cuboids and points are projected where a camera sees them, and nowhere else."""

import re

import numpy as np
import pytest

from curation.drives.projection import project_cloud, project_cuboids
from scenebox import sensors
from tests.support.drive_assets import CAMERA, CLOUD, IDENTITY, INTRINSICS

LIDAR = {"asset": CLOUD | {"name": "sweep", "step": 0, "calibration": {"ego_from_sensor": IDENTITY}}}


def make_camera(**calibration):
    calibration |= {"ego_from_sensor": IDENTITY, "intrinsics": INTRINSICS}
    return {"asset": CAMERA | {"name": "picture", "step": 0, "calibration": calibration}}


def make_cuboid(center, size=(2, 2, 2)):
    return {"center": center, "size": size, "rotation": (0, 0, 0)}


def list_pieces(path):
    lines = [np.array(re.findall(r"-?[\d.]+", line), float).reshape(-1, 2) for line in path.split("M")[1:]]
    return np.concatenate([np.stack([line[:-1], line[1:]], axis=1) for line in lines])


def test_only_cuboids_in_the_picture_are_drawn():
    cuboids = [make_cuboid(center) for center in [(0, 0, -5), (50, 0, 5), (0, 0, 11)]]
    [seen] = project_cuboids(cuboids, LIDAR, make_camera())
    assert (seen.number, seen.distance, len(list_pieces(seen.path))) == (2, 11, 14)
    assert seen.bounds == pytest.approx((90, 40, 110, 60))
    bent = make_camera(distortion={"model": "equidistant", "coefficients": [0.1]})
    assert list(project_cuboids(cuboids[:1], LIDAR, bent)) == []


def test_a_cuboid_that_reaches_behind_the_camera_is_cut_and_not_mirrored():
    [seen] = project_cuboids([make_cuboid((3, 0, 0), (2, 1, 20))], LIDAR, make_camera())
    assert list_pieces(seen.path)[..., 0].min() == pytest.approx(120)
    assert seen.bounds[2] == 200


@pytest.mark.parametrize(("model", "coefficients"), [("plumb_bob", [-0.2, 0.02, 0.01, 0]), ("equidistant", [0.05] * 4)])
def test_a_lens_bends_the_edges(model, coefficients):
    camera = make_camera(distortion={"model": model, "coefficients": coefficients})
    [seen] = project_cuboids([make_cuboid((0, 0, 5), (6, 3, 2))], LIDAR, camera)
    pixels = sensors.project_points(np.linspace((-3, 1.5, 4), (3, 1.5, 4), 25), camera)
    assert np.ptp(pixels[:, 1]) > 2
    starts, ends = list_pieces(seen.path).transpose(1, 0, 2)
    drawn = np.linspace(starts, ends, 30).reshape(-1, 2)
    assert np.linalg.norm(pixels[:, None] - drawn, axis=2).min(axis=1).max() < 0.1


def test_points_keep_their_distance_and_those_out_of_sight_are_left_out():
    cloud = {"asset": LIDAR["asset"] | {"view": [0, 20, 20]}}
    points = np.array([(3, 0, 4), (0, 0, -4), (9, 0, 4), (0, 0, 0)]) - (10, 10, 0)
    rows = project_cloud(points.astype("<f4").tobytes(), cloud, make_camera())
    assert rows.tolist() == [[175, 50, 5]]
