"""The viewer of all sensors: which frame it shows, its timeline, and what it says when it cannot show something."""

import numpy as np
import pytest

from curation.drives.panels import format_time
from curation.drives.timeline import MAX_CELLS, Timeline, seek
from curation.indexing.predictions import add_predictions
from tests.support.callers import signed_in, user
from tests.support.drive_assets import IDENTITY, INTRINSICS, place_assets

DRIVE = "/projects/local/drive/"
MOUNTED = {"calibration": {"ego_from_sensor": IDENTITY}}
CALIBRATED = {"calibration": {"ego_from_sensor": IDENTITY, "intrinsics": INTRINSICS}}
CUBOID = {"label": "car", "cuboid": {"center": [0, 0, 9], "size": [2, 2, 2]}}


@pytest.fixture
def get(project):
    client = signed_in(user(project, "viewer"))
    return lambda part, **parameters: client.get(DRIVE + part, {"sequence": "a"} | parameters)


def with_box(track_id, label="car"):
    return {"annotations": [{"label": label, "bbox": [1, 1, 9, 9], "track_id": track_id}]}


@pytest.mark.parametrize(
    ("step", "by", "found"),
    [(4, 0, 4), (6, 0, 4), (7, 0, 9), (-9, 0, 3), (99, 0, 9), (4, 1, 9), (6, 1, 9), (6, -1, 4), (9, -2, 3), (3, 7, 9)],
)
def test_seeking_passes_over_gaps_and_stops_at_the_ends(step, by, found):
    assert seek(np.array([3, 4, 9]), step, by) == found


def test_times_and_steps_keep_every_digit(project, get):
    time, step = 1_750_000_000_123_456_789, 2**60 + 1
    place_assets(project, ("a", "front", step, {"timestamp": time + 45_000_001, "time_offset": 45_000_001}))
    text = get("frame/").content.decode()
    assert f'data-step="{step}" data-time="{time}"' in text
    assert "2025-06-15 15:06:40.123456789 UTC" in text
    assert "+45.0 ms" in text
    assert (format_time(1_000_000_001), format_time(-5)) == ("1.000000001 s", "−0.000000005 s")


def test_the_timeline_shows_gaps_and_the_sensors_that_some_frames_lack(project, get):
    place_assets(project, *[("a", "front", step) for step in (1, 2, 5)], ("a", "lidar", 2), ("b", "front", 3))
    lanes = get("timeline/").context
    assert (lanes["frames"].count, lanes["frames"].gap_count) == (3, 1)
    assert lanes["frames"].gap_path == "M1.5 0H3.5V1H1.5Z"
    assert [(sensor, lane.count) for sensor, lane in lanes["sensors"]] == [("lidar", 1)]
    frame = get("frame/", step=2, by=1)
    assert b"after a gap of 2" in frame.content
    panels = [(panel.sensor, panel.is_cloud, panel.message) for panel in frame.context["panels"]]
    assert panels == [("front", False, ""), ("lidar", True, "Not in this frame")]
    assert get("", sequence="c").status_code == 404


def test_the_neighbouring_sequences_are_those_that_match(project, get):
    place_assets(project, ("a", "front", 0), ("b", "front", 0), ("c", "front", 0), ("c", "front", 4, with_box(1)))
    page = get("", q="object()").context
    assert (page["previous_url"], page["next_url"]) == (None, f"{DRIVE}?sequence=c&step=4&q=object%28%29")
    assert get("", sequence="c").context["previous_url"] == f"{DRIVE}?sequence=b&step=0"


def test_a_long_drives_timeline_is_bounded_and_keeps_a_single_gap(project):
    place_assets(project, ("a", "front", 0), ("a", "front", 99_999))
    timeline = Timeline(project, "a")
    lane = timeline.draw_lane(np.delete(np.arange(100_000), 50_000))
    assert (lane.gap_count, lane.gap_path) == (1, "M499.5 0H500.5V1H499.5Z")
    lane = timeline.draw_lane(np.arange(0, 100_000, 2))
    assert lane.path.count("M") + lane.gap_path.count("M") <= MAX_CELLS


def test_a_track_is_followed_across_sensors_but_not_into_other_classes_or_sequences(project, get):
    places = [("a", "front", 0, with_box(7)), ("a", "front", 1, with_box(7, "dog")), ("a", "front", 2, with_box(8))]
    place_assets(project, *places, ("a", "back", 3, with_box("7")), ("b", "front", 2, with_box(7)))
    track = {"track": "7", "label": "car", "source": "ground_truth"}
    assert get("timeline/", **track).context["track_lane"].path == "M-0.5 0H0.5V1H-0.5ZM2.5 0H3.5V1H2.5Z"
    assert get("frame/", step=0, by=1, **track).context["step"] == 3
    assert get("frame/", step=2, by=-1, **track).context["step"] == 0
    assert get("timeline/", q='object(label = "dog")').context["matches"].count == 1
    assert get("frame/", **track | {"track": "9"}).status_code == 404


@pytest.mark.parametrize(
    ("camera", "cloud", "note"),
    [
        (CALIBRATED, None, "Nothing is projected, because this frame shows no point cloud."),
        ({}, MOUNTED, "Nothing is projected into front, for lack of a calibration."),
        (MOUNTED, MOUNTED, "Nothing is projected into front, for lack of intrinsics."),
        (CALIBRATED, {}, "Nothing is projected from lidar, for lack of a calibration."),
        (
            {"calibration": CALIBRATED["calibration"] | {"distortion": {"model": "odd", "coefficients": [1]}}},
            MOUNTED,
            "Nothing is projected into front. The distortion 'odd'",
        ),
    ],
)
def test_the_viewer_says_why_nothing_is_projected(project, get, camera, cloud, note):
    clouds = [] if cloud is None else [("a", "lidar", 0, cloud | {"annotations": [CUBOID]})]
    place_assets(project, ("a", "front", 0, camera), *clouds)
    frame = get("frame/").context
    [said] = frame["notes"]
    assert said.startswith(note)
    assert (frame["panels"][0].shapes, frame["panels"][0].points_url) == ("", "")


def test_predictions_are_projected_only_when_they_are_switched_on(project, get):
    _, cloud = place_assets(project, ("a", "front", 0, CALIBRATED | {"time_offset": 5}), ("a", "lidar", 0, MOUNTED))
    add_predictions(project, "model", {str(cloud): [CUBOID | {"confidence": 0.5}]})
    assert get("frame/").context["panels"][0].shapes == ""
    frame = get("frame/", q=get("").context["switched_query"]).context
    assert "projected predicted" in frame["panels"][0].shapes
    assert frame["notes"][0].startswith("Without poses")


def test_two_assets_in_one_place_are_reported_and_hidden_sensors_left_out(project, get):
    place_assets(project, ("a", "front", 0), ("a", "front", 0), ("a", "back", 0))
    frame = get("frame/", without="back", q="a mistake (").context
    assert frame["notes"][0].startswith("2 assets of front have this step")
    assert [panel.sensor for panel in frame["panels"]] == ["front"]
    assert get("frame/", without=["back", "front"]).context["panels"] == []
