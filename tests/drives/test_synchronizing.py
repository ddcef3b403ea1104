"""Frames, calibrations and poses, as they follow from the first pass through a log."""

import math
import tracemalloc
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from curation.formats import logs
from curation.indexing.extraction.geometry import Geometry
from curation.indexing.extraction.series import Series, open_database
from curation.indexing.extraction.survey import Survey
from curation.indexing.extraction.synchronizing import choose_reference, synchronize
from tests.support import robot_logs as ros
from tests.support.images import encoded, picture
from tests.support.robot_logs import START

MS = 10**6
JPEG = encoded(picture(0))
K = [[20.0, 0, 16], [0, 20, 12], [0, 0, 1]]


@pytest.fixture
def database():
    with closing(open_database()) as opened:
        yield opened


def survey_times(database, delays=None, **milliseconds):
    """Return the survey of sensors that fire at these times. `delays` says how much later each is logged."""
    survey = Survey(database)
    for number, (name, times) in enumerate(milliseconds.items()):
        series = survey.sensors[name] = Series(database, number)
        for time in times:
            series.add(START + time * MS, START + (time + (delays or {}).get(name, 0)) * MS, name)
    survey.clouds = {name for name in milliseconds if name.startswith("lidar")}
    return survey


def list_frames(survey, name):
    """Return the time of the sensor's message in each step that has one."""
    series = survey.sensors[name]
    return {step: (time - START) // MS for time, step in series.list_frames("header_time")}


def test_a_sensor_with_jitter_loses_no_message_at_its_own_rate_and_every_other_at_half_of_it(database):
    times = [100 * n + (3, -3, 0)[n % 3] for n in range(1, 41)]
    survey = survey_times(database, lidar=times, other=times)
    synchronize(survey, "lidar", 10, {})
    synchronize(survey, "other", 5, {})
    assert list_frames(survey, "lidar") == dict(enumerate(times))
    assert list_frames(survey, "other") == dict(enumerate(times[::2]))


@pytest.mark.parametrize(
    ("fps", "steps"), [(None, [*range(11), *range(30, 41)]), (1_000, [*range(11), *range(30, 41)]), (1, [0, 1, 3, 4])]
)
def test_a_hole_becomes_a_gap(database, fps, steps):
    survey = survey_times(database, lidar=[*range(0, 1_001, 100), *range(3_000, 4_001, 100)])
    synchronize(survey, "lidar", fps, {})
    assert list(list_frames(survey, "lidar")) == steps


def test_a_message_goes_to_the_nearer_frame_and_misses_are_counted(database):
    survey = survey_times(database, lidar=[0, 100, 200, 300], camera=[20, 160, 420])
    [note] = synchronize(survey, "lidar", None, {"camera": 0.07}).notes
    assert list_frames(survey, "camera") == {0: 20, 2: 160}
    assert survey.sensors["camera"].get_message(1).time_offset == -40 * MS
    assert note.startswith("camera is missing from 2 of 4 frames") and "within 0.07 s of lidar" in note


TIMES = st.lists(st.integers(0, 3_000), min_size=1, max_size=25, unique=True).map(sorted)


@settings(max_examples=60)
@given(TIMES, TIMES, st.sampled_from([None, 1, 7, 100]), st.integers(0, 400))
def test_each_frame_has_its_nearest_message_unless_a_nearer_frame_has_it(lidar, camera, fps, tolerance):
    with closing(open_database()) as database:
        survey = survey_times(database, lidar=lidar, camera=camera)
        synchronize(survey, "lidar", fps, {"camera": tolerance / 1_000})
        frames, matched = list_frames(survey, "lidar"), list_frames(survey, "camera")
    assert matched.keys() <= frames.keys()
    for step, time in frames.items():
        nearest = min(camera, key=lambda each: abs(each - time))
        if step in matched:
            assert matched[step] == nearest and abs(nearest - time) <= tolerance
        elif abs(nearest - time) <= tolerance:
            [owner] = [frames[other] for other in matched if matched[other] == nearest]
            assert abs(nearest - owner) <= abs(nearest - time)


def test_headers_count_only_if_the_sensors_share_an_epoch(database):
    year, times = 287 * 86_400_000, list(range(0, 500, 100))
    own_clock = [time - year for time in times]
    delays = {"lidar": year, "slow": year + 300, "alien": 2 * year}
    survey = survey_times(database, delays, lidar=times, slow=times, alien=own_clock)
    assert synchronize(survey, "lidar", None, {"slow": None}).clock == "header_time"
    assert list_frames(survey, "slow") == dict(enumerate(times))
    frames = synchronize(survey, "lidar", None, {"alien": None})
    assert frames.clock == "log_time" and "headers of alien" in frames.notes[0]
    assert list_frames(survey, "alien") == dict(enumerate(own_clock))


def test_the_reference_is_the_lidar_or_the_slowest_camera_but_never_a_map(database):
    fast, slow = range(0, 3_000, 20), range(0, 3_000, 200)
    survey = survey_times(database, fast=fast, slow=slow, lidar_map=[0], lidar=range(0, 3_000, 100))
    assert choose_reference(survey, list(survey.sensors)) == "lidar"
    assert choose_reference(survey, ["fast", "slow", "lidar_map"]) == "slow"


def test_times_take_no_memory(database):
    def measure(number, count):
        survey = Survey(database)
        series = survey.sensors["lidar"] = Series(database, number)
        tracemalloc.start()
        for time in range(START, START + count * MS, MS):
            series.add(time, time, "lidar")
        synchronize(survey, "lidar", None, {})
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak

    assert measure(1, 3_000) < measure(0, 300) + 15_000


@pytest.fixture
def describe(database, tmp_path):
    """Return a function that gives the fields and notes of each of a topic's images, from a log of these messages."""

    def run(messages, topic="/cam/image", **facts):
        database.execute("DELETE FROM samples")
        survey = Survey(database)
        with ros.write_log(tmp_path / "a.mcap", messages).open("rb") as file, logs.open_log(file) as log:
            survey.add_part(0, log.read())
        geometry, series, found = Geometry(survey), survey.sensors[topic], []
        facts |= {"width": 32, "height": 24}
        for number in range(series.count):
            notes = []
            found.append(geometry.describe(topic, series.get_message(number), facts, notes) | {"notes": notes})
        return found

    return run


def at(milliseconds):
    return START + milliseconds * MS


def shots(*milliseconds, topic="/cam/image", frame_id="camera"):
    return [(topic, at(time), ros.compressed_image(JPEG, at(time), frame_id)) for time in milliseconds]


def link(time, parent, child, x=0, yaw=0, topic="/tf", sign=1):
    turn = 0, 0, sign * math.sin(yaw / 2), sign * math.cos(yaw / 2)
    return topic, at(time), ros.transforms(ros.transform(parent, child, (x, 0, 0), turn, at(time)))


def get_x_and_yaw(matrix):
    return pytest.approx((matrix[0][3], math.atan2(matrix[1][0], matrix[0][0])), abs=1e-6)


def test_poses_are_interpolated_at_each_time_and_neither_across_a_hole_nor_far_beyond_the_ends(describe):
    times = [*range(0, 501, 100), *range(2_000, 2_501, 100)]
    # A quaternion and its negative are one rotation.
    moves = [link(time, "odom", "base_link", time / 100, time / 1_000, sign=(-1) ** n) for n, time in enumerate(times)]
    mount = link(9_000, "base_link", "camera", 1.5, topic="/tf_static")
    found = describe([*shots(-200, -20, 130, 1_000, 2_500, 2_700), *moves, link(0, "map", "odom", 7), mount])
    assert [each["pose"] is None for each in found] == [True, False, False, True, False, True]
    poses = [get_x_and_yaw(each["pose"]["world_from_ego"]) for each in found if each["pose"]]
    assert poses == [(6.8, -0.02), (8.3, 0.13), (32, 2.5)]
    assert all(get_x_and_yaw(each["calibration"]["ego_from_sensor"]) == (1.5, 0) for each in found)
    assert [len(each["notes"]) for each in found] == [1, 0, 0, 1, 0, 1]


def test_a_sensor_that_turns_has_the_calibration_of_its_time_and_no_pose_is_made_up(describe):
    turns = [link(time, "mast", "camera", yaw=time / 1_000) for time in (0, 100, 200)]
    fixed = [link(0, "base_link", "mast", 2), link(0, "base_footprint", "base_link", topic="/tf_static")]
    found = describe([*shots(50, 150), *turns, *fixed])
    assert [get_x_and_yaw(each["calibration"]["ego_from_sensor"]) for each in found] == [(2, 0.05), (2, 0.15)]
    assert [(each["pose"], each["notes"]) for each in found] == [(None, [])] * 2


def test_odometry_of_another_frame_and_clock_gives_the_pose(describe):
    moves = [("/odom", at(n), ros.odometry("odom", "imu", (n / 10, 0, 0), time=(n + 1) * MS)) for n in (0, 100, 200)]
    fixed = [link(0, "base_link", child, x, topic="/tf_static") for child, x in (("imu", 1), ("camera", 2))]
    [found] = describe([*shots(150), *moves, *fixed, ("/goal", at(0), ros.pose("map", (9, 9, 9)))])
    assert get_x_and_yaw(found["pose"]["world_from_ego"]) == (14, 0)


def test_localization_that_begins_late_is_passed_over(describe):
    moves = [link(time, "odom", "base_link", time) for time in range(0, 1_001, 100)]
    [found] = describe([*shots(50), *moves, link(900, "map", "odom", 5), link(1_000, "map", "odom", 6)])
    assert get_x_and_yaw(found["pose"]["world_from_ego"]) == (50, 0)
    assert found["calibration"] is None and "from the frame 'camera' to 'base_link'" in found["notes"][0]


def test_intrinsics_come_late_change_and_belong_to_one_camera_and_size(describe):
    def info(time, fx, topic="/cam/camera_info", frame_id="camera", size=(32, 24)):
        return topic, at(time), ros.camera_info([[fx, 0, 16], *K[1:]], size, at(time), frame_id, d=[0.1, 0, 0, 0, 0])

    infos = [info(50, 20), info(200, 30), info(300, 40, size=(64, 48)), info(0, 99, "/camera_info", "other")]
    found = describe([*shots(0, 200, 300), *infos])
    assert [each["calibration"] and each["calibration"]["intrinsics"][0][0] for each in found] == [20, 30, None]
    assert found[0]["calibration"]["distortion"] == {"model": "plumb_bob", "coefficients": [0.1, 0, 0, 0, 0]}
    assert found[2]["notes"] == ["No intrinsics, because the calibration is for 64×48 pixels."]


def test_another_cameras_calibration_is_not_taken(describe):
    info = "/camera_info", START, ros.camera_info(K, (32, 24), frame_id="other")
    [found] = describe([*shots(0), *shots(0, topic="/image", frame_id="other"), info])
    assert found["calibration"] is None


def test_the_second_camera_of_a_rectified_pair_lies_beside_the_first(describe):
    left, right = (ros.camera_info(K, (32, 24), d=[0.1, 0, 0, 0, 0]) for _ in range(2))
    right.p[:4] = 25, 0, 16, -25 * 0.5
    infos = [("/left/camera_info", START, left), ("/right/camera_info", START, right)]
    mount = link(0, "base_link", "camera", 2, topic="/tf_static")
    [found] = describe([*shots(0, topic="/right/image_rect"), *infos, mount], "/right/image_rect")
    assert found["calibration"].keys() == {"intrinsics", "ego_from_sensor"}
    assert found["calibration"]["intrinsics"][0][0] == 25
    assert get_x_and_yaw(found["calibration"]["ego_from_sensor"]) == (2.5, 0)


def test_cameras_that_share_a_namespace_or_a_frame_do_not_share_intrinsics(describe):
    def read_fx(topic, *names):
        images = [*shots(0, topic=topic), *shots(0, topic="/left/image")]
        infos = [(name, START, ros.camera_info([[n, 0, 16], *K[1:]], (32, 24))) for n, name in enumerate(names, 1)]
        [found] = describe([*images, *infos], topic)
        return found["calibration"]["intrinsics"][0][0] if found["calibration"] else found["notes"]

    assert read_fx("/rig/b_image", "/rig/a_info", "/rig/b_info") == 2
    assert read_fx("/right/image", "/calibration/front") == 1
    unclear = ["No intrinsics, because none of the log's calibrations is clearly this camera's."]
    assert read_fx("/rig/image", "/rig/a_info", "/rig/b_info") == unclear
    assert read_fx("/right/image", "/left/camera_info") == unclear


def test_a_picture_that_names_its_cameras_body_gets_the_optical_frame_or_a_warning(describe):
    body = [("/cam/camera_info", START, ros.camera_info(K, (32, 24))), link(0, "base_link", "camera", 2), *shots(0)]
    optical = ros.transform("camera", "camera_optical_frame", turn=ros.OPTICAL_TURN)
    [found] = describe([*body, ("/tf_static", START, ros.transforms(optical))])
    assert found["notes"] == []
    assert found["calibration"]["ego_from_sensor"][:3] == [[0, 0, 1, 2], [-1, 0, 0, 0], [0, -1, 0, 0]]
    assert "The z axis of 'camera' points up" in describe(body)[0]["notes"][0]


def test_no_calibration_is_given_for_other_pixels_than_it_describes(describe):
    info = ros.camera_info(K, (32, 24), d=[0.1, 0, 0, 0, 0])
    info.p[:] = 0
    messages = [("/cam/camera_info", START, info), *shots(0), *shots(0, topic="/cam/image_rect")]
    [turned], [rectified] = describe(messages, orientation=3), describe(messages, "/cam/image_rect")
    assert turned["calibration"] is rectified["calibration"] is None
    assert "EXIF" in turned["notes"][0] and "no matrix P" in rectified["notes"][0]


def test_positions_are_interpolated_across_the_180th_meridian_and_only_near_a_fix(describe):
    places = [(0, 10, 179.9, 5, 0), (500, 0, 1, 0, -1), (1_000, 11, -179.7, 7, 0)]
    fixes = [("/fix", at(time), ros.fix(*place, at(time), status)) for time, *place, status in places]
    found = describe([*shots(500, 1_600, 2_100), *fixes])
    positions = [[each.get(name) for name in ("latitude", "longitude", "altitude")] for each in found]
    assert np.allclose(positions[:2], [[10.5, -179.9, 6], [11, -179.7, 7]]) and positions[2] == [None] * 3
