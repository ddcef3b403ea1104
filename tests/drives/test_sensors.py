"""The geometry of sensors agrees with scipy and OpenCV, and refuses what it cannot use."""

import itertools
import math

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import Delaunay
from scipy.spatial.transform import Rotation

from scenebox import InvalidInput, sensors
from scenebox_web.demo.drive import make_transform

INTRINSICS = np.array([[500, 0, 322.5], [0, 510, 236.0], [0, 0, 1]])
CUBOID = {"center": [1, 2, 3], "size": [4, 2, 1], "rotation": [0.3, -0.4, 2]}
POINTS = np.random.default_rng(0).uniform((-4, -3, 5), (4, 3, 30), (200, 3))

degrees = st.tuples(*[st.sampled_from([0, 90, -90, 180]) | st.floats(-180, 180)] * 3)
transforms = st.builds(make_transform, st.tuples(*[st.floats(-100, 100)] * 3), degrees)


def make_sample(step=0, pose=None, sequence="drive", **calibration):
    asset = {"name": "a.jpg", "sequence": sequence, "calibration": calibration}
    asset |= {} if step is None else {"step": step}
    return {"asset": asset | ({} if pose is None else {"pose": {"world_from_ego": pose}})}


def make_camera(model=None, coefficients=(), intrinsics=INTRINSICS):
    distortion = {"distortion": {"model": model, "coefficients": list(coefficients)}} if model else {}
    return make_sample(intrinsics=intrinsics, **distortion)


@settings(max_examples=100)
@given(transforms, degrees)
def test_a_cuboid_turns_about_the_fixed_axes_and_moves_with_its_corners(matrix, angles):
    cuboid = CUBOID | {"rotation": np.radians(angles).tolist()}
    rotation = Rotation.from_euler("xyz", angles, degrees=True)
    assert np.allclose(sensors.rotation_matrix(cuboid["rotation"]), rotation.as_matrix())
    local = [(x, y, z) for z, y, x in itertools.product((-0.5, 0.5), (-1, 1), (-2, 2))]
    corners = rotation.apply(local) + cuboid["center"]
    assert np.allclose(sensors.cuboid_corners(cuboid), corners)
    moved = Rotation.from_matrix(matrix[:3, :3]).apply(corners) + matrix[:3, 3]
    assert np.allclose(sensors.transform_points(matrix, corners), moved)
    assert np.allclose(sensors.cuboid_corners(sensors.transform_cuboid(matrix, cuboid)), moved, atol=1e-5)


def test_a_cuboid_holds_the_points_within_its_corners():
    points = np.random.default_rng(0).uniform(-2, 2, (2_000, 3)) + CUBOID["center"]
    expected = Delaunay(sensors.cuboid_corners(CUBOID)).find_simplex(points) >= 0
    cloud = torch.from_numpy(np.column_stack([points, np.ones(len(points))]))
    assert np.array_equal(sensors.is_inside(cloud, CUBOID), expected) and 100 < expected.sum() < 400
    assert sensors.is_inside([[math.nan] * 3], CUBOID).tolist() == [False]
    assert sensors.is_inside([], CUBOID).shape == (0,)


@settings(max_examples=30)
@given(transforms, transforms, transforms, transforms)
def test_a_point_of_the_world_goes_from_one_sensor_to_another(lidar, camera, early, late):
    def see(world_from_sensor):
        return Rotation.from_matrix(world_from_sensor[:3, :3]).inv().apply(POINTS - world_from_sensor[:3, 3])

    moving = sensors.transform_between(
        make_sample(0, early, ego_from_sensor=lidar), make_sample(None, late, ego_from_sensor=camera)
    )
    assert np.allclose(sensors.transform_points(moving, see(early @ lidar)), see(late @ camera))
    standing = sensors.transform_between(make_sample(ego_from_sensor=lidar), make_sample(ego_from_sensor=camera))
    assert np.allclose(sensors.transform_points(standing, see(lidar)), see(camera))


@pytest.mark.parametrize(
    ("model", "coefficients"),
    [
        (None, []),
        ("plumb_bob", [-0.2, 0.08, 0.004, -0.007]),
        ("plumb_bob", [-0.2, 0.08, 0.004, -0.007, 0.01]),
        ("rational_polynomial", [0.6, 0.1, 0.004, -0.007, 0.01, 0.9, 0.2, 0.03]),
        ("rational_polynomial", [0.6, 0.1, 0.004, -0.007, 0.01, 0.9, 0.2, 0.03, *[0] * 6]),
        ("equidistant", [-0.03, 0.02, -0.01, 0.002]),
    ],
)
def test_points_project_as_in_opencv_and_half_a_pixel_further(model, coefficients):
    points = np.vstack([POINTS, (0, 0, 1)])
    project = cv2.fisheye.projectPoints if model == "equidistant" else cv2.projectPoints
    expected, _ = project(points[:, None], np.zeros(3), np.zeros(3), INTRINSICS, np.array(coefficients or [0.0] * 4))
    assert np.allclose(sensors.project_points(points, make_camera(model, coefficients)), expected[:, 0] + 0.5)


def test_points_behind_the_camera_or_beyond_its_distortion_have_no_pixel():
    assert np.isnan(sensors.project_points([(1, 1, -5), (1, 1, 0), (math.nan, 0, 1)], make_camera())[:, 0]).all()
    # This polynomial brings a ray that is 61 degrees off the axis back to the middle of the picture.
    pixels = sensors.project_points([(1.8, 0, 1), (0.5, 0, 1)], make_camera("plumb_bob", [-0.3, 0, 0, 0, 0]))
    assert np.isnan(pixels).tolist() == [[True, True], [False, False]]


def test_mapped_intrinsics_follow_the_pixels_of_opencvs_resize():
    camera = make_camera()
    mapped = make_camera(intrinsics=sensors.map_intrinsics(INTRINSICS, (0.25, 0.5), (-8, -4)))
    # Each pixel of this picture holds its own column and row, and so tells where a resized one has come from.
    origins = cv2.resize(np.stack(np.meshgrid(np.arange(640.0), np.arange(480.0)), -1), (160, 240))[4:, 8:]
    point = np.linalg.solve(INTRINSICS, [*origins[50, 30], 1])
    assert np.allclose(sensors.project_points(point, mapped), (30.5, 50.5))
    assert np.allclose(
        sensors.project_points(POINTS, mapped), sensors.project_points(POINTS, camera) * (0.25, 0.5) - (8, 4)
    )


def test_what_cannot_be_used_is_refused_with_the_reason():
    eye = np.eye(4)

    def between(**changes):
        return sensors.transform_between(
            make_sample(ego_from_sensor=eye), make_sample(**{"ego_from_sensor": eye} | changes)
        )

    outside_frames = make_sample(None, ego_from_sensor=eye)
    calls = [
        ("different sequences", lambda: between(sequence="other")),
        ("has no pose", lambda: between(step=1, pose=eye)),
        ("has no pose", lambda: sensors.transform_between(outside_frames, outside_frames)),
        ("no calibration with ego_from_sensor", lambda: between(ego_from_sensor=None)),
        ("4 rows of 4", lambda: between(ego_from_sensor=eye[:3])),
        ("cannot be inverted", lambda: between(ego_from_sensor=eye * 0)),
        ("metadata of one sample", lambda: sensors.transform_between([outside_frames], outside_frames)),
        ("metadata of one sample", lambda: sensors.project_points(POINTS, {"metadata": make_camera()})),
        ("no calibration with intrinsics", lambda: sensors.project_points(POINTS, outside_frames)),
        ("'omni' is not one of", lambda: sensors.project_points(POINTS, make_camera("omni"))),
        ("4 coefficients at most", lambda: sensors.project_points(POINTS, make_camera("equidistant", [0.1] * 5))),
        ("Points must be", lambda: sensors.project_points(POINTS[:, :2], make_camera())),
        ("Points must be", lambda: sensors.transform_points(eye, [POINTS, POINTS[:5]])),
        ("finite numbers", lambda: sensors.transform_points(eye * math.nan, POINTS)),
        ("3 rows of 3", lambda: sensors.map_intrinsics(eye, (1, 1))),
        ("give annotation", lambda: sensors.cuboid_corners({"cuboid": CUBOID})),
        ("3 rows of 3", lambda: sensors.is_inside(POINTS, CUBOID | {"rotation": [1, 0, 0, 0]})),
        ("stretches or mirrors", lambda: sensors.transform_cuboid(np.diag([1, -1, 1, 1]), CUBOID)),
        ("stretches or mirrors", lambda: sensors.transform_cuboid(np.diag([2, 2, 2, 1]), CUBOID)),
    ]
    for message, call in calls:
        with pytest.raises(InvalidInput, match=message):
            call()
