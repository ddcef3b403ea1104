"""Queries on frames and cuboids, and the calls for sequences and frames. The oracle's tests are in tests/query."""

import pytest

from curation.browse.fields import default_facets, field_choices
from curation.browse.sidebar import FilterEdit, build_panels, edit_query
from curation.core.sql import execute, fetch_all
from curation.drives.services import get_frame, list_sequences
from curation.evaluation.analysis import get_slice, list_fields
from curation.query.columnar.compaction import refresh_cache
from curation.query.columnar.state import get_fresh_state
from curation.query.completion import complete_query
from curation.query.engine import Grouping
from curation.query.facets import get_facets, get_histogram
from curation.query.hints import find_hints
from curation.query.services import count_assets, find_neighbour, matching_ids, matching_rows
from curation.query.sql.compiler import compile_query
from curation.sets.references import Redirect
from curation.sets.services import create_set
from curation.trash.assets import move_assets
from scenebox import Conflict, NotFound, QueryError
from tests.support import outcomes
from tests.support.callers import call, user, with_token
from tests.support.queries import add_records, only_cache, only_sql, place_in_drives
from tests.versions.helpers import add_files, committed

START = 1_532_402_927_612_460_001
MATRIX = [[1.0, 0.0, 0.0, 0.5], [0.0, 1.0, 0.0, 0.25], [0.0, 0.0, 1.0, 0.0], [0.0, 0.0, 0.0, 1.0]]
NEAR = 'frame(object(label = "car" and cuboid.distance < 20))'


def car(metres, **attributes):
    return {"label": "car", "cuboid": {"center": [0, metres, 0], "size": [4, 2, 1.5]}, "attributes": attributes}


def get_place(number):
    """Even numbers are pictures, and odd ones are the sweeps of the same steps."""
    sensor = ("front", "lidar")[number % 2]
    calibration = {"ego_from_sensor": MATRIX} | ({"intrinsics": MATRIX[:3]} if sensor == "front" else {})
    place = {"sequence": "a", "sensor": sensor, "step": number // 2, "timestamp": START + number}
    return place | {"calibration": calibration, "pose": {"world_from_ego": MATRIX}}


@pytest.fixture
def ids(project):
    """Add three frames, whose sweeps have a car at 10, 30 and 50 m, and then an asset that is in none."""
    records = [{"annotations": [car(10 * n)]} if n % 2 else {"metadata": {"frame": n}} for n in range(7)]
    added = add_records(project, enumerate(records))
    place_in_drives(project, {id_: get_place(number) for number, id_ in enumerate(added[:6])})
    refresh_cache(project.pk)
    return added


@pytest.fixture(params=[only_cache, only_sql])
def engine(request):
    with request.param():
        yield


def test_frame_is_a_function_only_before_its_bracket_and_picks_no_objects(project, ids, engine):
    place_in_drives(project, {ids[6]: {"frame": 3}})
    answers = {
        f'asset.sensor = "front" and {NEAR}': [0],
        f"not {NEAR}": [2, 3, 4, 5, 6],
        "frame = 2 or asset.frame = 3": [2, 6],
        "FRAME (frame in (2, 6)) and not exists(frame)": [3],
        "not frame()": [6],
    }
    assert {query: list(map(ids.index, matching_ids(project, query))) for query in answers} == answers
    add_records(project, [(0, {"annotations": [{"label": "tree"}]})])
    assert count_assets(project, NEAR, "object") == 2
    with pytest.raises(QueryError, match="cannot stand inside object"):
        count_assets(project, "object(frame(frame = 1))")


def test_cuboids_leave_attributes_their_names_and_survive_tiny_numbers(project, engine):
    tiny = {"label": "dust", "cuboid": {"center": [1e-200, 0, 0], "size": [1e-200] * 3}}
    add_records(project, [(0, {"annotations": [car(5, distance=7, length=8, cuboid={"length": 9}), tiny]})])
    refresh_cache(project.pk)
    for condition in (
        "distance = 7 and length = 8 and attributes.cuboid.length = 9",
        "cuboid.length = 4 and cuboid.width = 2 and cuboid.height = 1.5 and cuboid.volume = 12 and cuboid.distance = 5",
        "cuboid.volume = 0 and cuboid.distance = 0 and not exists(width)",
    ):
        assert count_assets(project, f"object({condition})", "object") == 1
    names = [choice.name for choice in field_choices(project, "cuboid.len")]
    assert names == ["object.attributes.cuboid.length", "object.cuboid.length"]


def test_nanoseconds_stay_exact_in_facets_and_the_sidebar(project, ids, engine):
    times = [START + number for number in range(6)]
    assert [
        each["value"] for each in get_facets(project, ["asset.timestamp"], "", 9)["asset.timestamp"]["values"]
    ] == times
    assert get_histogram(project, "asset.timestamp", "")["bins"] == [
        {"start": time, "end": time + 1, "count": 1} for time in times
    ]
    [panel] = build_panels(project, "", ("asset.timestamp",))
    assert [row["text"] for row in panel.rows] == list(map(str, times))
    query = edit_query(project, "", FilterEdit("range", "asset.timestamp", "", str(times[1]), str(times[2])))
    assert matching_ids(project, query).tolist() == ids[1:3]


def test_matrices_can_only_be_tested_for_being_there(project, ids, engine):
    assert matching_ids(project, "exists(asset.calibration.intrinsics)").tolist() == ids[:6:2]
    with pytest.raises(QueryError, match="only exists"):
        count_assets(project, "asset.pose.world_from_ego > 0")
    [layer] = get_fresh_state(project.pk).layers
    assert len(layer.segment.get_column("metadata asset.pose.world_from_ego").dictionary) == 2
    assert field_choices(project, "_from_") == complete_query(project, "_from_")["suggestions"] == []
    assert len(complete_query(project, "exists(_from_")["suggestions"]) == 2
    assert {"asset.sequence", "asset.sensor"} <= set(default_facets(project, []))


def test_hints_and_renames_reach_into_a_frame(project, ids):
    meant = {
        'frame(label = "Car")': 'frame(object(label = "car"))',
        "frame(asset.sensor = Lidar)": 'frame(asset.sensor = "lidar")',
        "frame(object(distance < 20))": "frame(object(cuboid.distance < 20))",
    }
    assert {typed: find_hints(project, typed)[0].query for typed in meant} == meant
    assert Redirect("old", "new").rewrite_query("frame(not in_set('old'))") == 'frame(not in_set("new"))'


def test_neighbouring_tiles_go_by_step_and_not_by_id(project, ids, engine):
    place_in_drives(project, {ids[0]: {"step": 9}, ids[1]: {"step": 9}})
    [following] = find_neighbour(project, "", ids[4], backward=False, grouping=Grouping("frame", "front"))
    assert following["id"] == str(ids[0])


@pytest.mark.slow
def test_a_commit_notices_that_an_edit_of_one_asset_moves_its_neighbours(transactional_db, project, tmp_path):
    ids = add_files(project, tmp_path, range(6))
    place_in_drives(project, {id_: get_place(number) for number, id_ in enumerate(ids)})
    create_set(project, None, "near", NEAR, live=True)
    pictures = create_set(project, None, "pictures", 'asset.sensor = "front" and in_set("near")', live=True)

    def commit():
        return [ids.index(id_) for id_ in committed(project, pictures).snapshot.get_member_ids()]

    add_records(project, [(1, {"annotations": [car(5)]})])
    assert commit() == [0]
    add_records(project, [(3, {"annotations": [car(5)]})])
    assert commit() == [0, 2]
    place_in_drives(project, {ids[1]: {"step": 2}})
    assert commit() == [2, 4]
    move_assets(project, [ids[3]], trashed=True)
    assert commit() == [4]

    # A version's frames have only its own assets, but a live set answers from today's.
    whole = committed(project, create_set(project, None, "all", ""))
    assert count_assets(project, NEAR, version="pictures@v4") == 0
    assert len(matching_rows(project, NEAR, str(whole))) == 3
    add_records(project, [(0, {"metadata": {"seen": True}})])
    create_set(project, None, "seen", "seen = true or asset.step = 1", live=True)
    assert matching_ids(project, 'frame(in_set("seen"))', str(whole)).tolist() == [ids[0], ids[2]]
    assert list_sequences(project, version="pictures@v2")[0]["frames"] == 2


def test_a_slice_sees_the_frames_as_they_were_scored(project):
    ids = outcomes.add_random_scenes(project, 6)
    place_in_drives(project, {id_: get_place(number) for number, id_ in enumerate(ids)})
    evaluation = outcomes.evaluate(project, "old")
    place_in_drives(project, {ids[0]: {"step": 9}})
    assert get_slice(evaluation, f"frame(asset.timestamp = {START})") == get_slice(evaluation, "asset.step = 0")
    assert get_slice(evaluation, "asset.step = 0")["assets"] == 2
    assert not [name for name in list_fields(evaluation) if "_from_" in name]
    refresh_cache(project.pk)
    missed = 'object(in_evaluation("old") and outcome = "fn")'
    for engine in (only_cache, only_sql):
        with engine():
            own = matching_ids(project, missed).tolist()
            expected = matching_ids(project, f"frame(asset.id in {[str(id_) for id_ in own]})").tolist()
            assert matching_ids(project, f"frame({missed})").tolist() == expected != []


def test_the_api_lists_sequences_and_frames(project, ids):
    client, root = with_token(user(project, "viewer")), "/api/v1/projects/local"
    [sequence] = client.post(f"{root}/sequences/", {"query": f"not {NEAR}"}, "application/json").json()["sequences"]
    assert sequence == {"name": "a", "sensors": ["front", "lidar"], "frames": 2, "assets": 4} | {
        "first_step": 1,
        "last_step": 2,
        "first_time": START + 2,
        "last_time": START + 5,
    }
    frame = client.get(f"{root}/assets/{ids[3]}/frame/").json()["assets"]
    assert {sensor: int(asset["id"]) for sensor, asset in frame.items()} == {"front": ids[2], "lidar": ids[3]}
    assert frame["lidar"]["annotations"][0]["label"] == "car"
    status, error = call(client, "get", f"{root}/assets/{ids[6]}/frame/")
    assert (status, "6.jpg is in no frame" in error["message"]) == (404, True)


def test_a_frame_leaves_out_the_trash_and_names_a_sensor_that_it_has_twice(project, ids):
    place_in_drives(project, {ids[6]: get_place(0)})
    with pytest.raises(Conflict, match=r"two assets of the sensor 'front': .*0\.jpg and .*6\.jpg"):
        get_frame(project, str(ids[1]))
    move_assets(project, [ids[0]], trashed=True)
    assert get_frame(project, str(ids[1]))["front"]["id"] == str(ids[6])
    with pytest.raises(NotFound, match="in the trash"):
        get_frame(project, str(ids[0]))


def test_one_frame_is_found_through_the_index_and_a_query_passes_over_the_assets_once(project):
    ids = add_records(project, enumerate([{}] * 400))
    place_in_drives(project, {id_: {"sequence": "a", "step": number // 2} for number, id_ in enumerate(ids)})
    execute("ANALYZE assets_asset; SET LOCAL work_mem = '64kB'")

    def explain(query):
        condition = compile_query(project, query)
        statement = f"EXPLAIN (ANALYZE) SELECT id FROM assets_asset AS asset WHERE {condition.text}"
        return "\n".join(line for (line,) in fetch_all(statement, condition.params))

    assert "assets_by_frame" in explain('asset.sequence = "a" and asset.step = 7')
    assert "assets_by_frame" in project.assets.filter(metadata__asset__sequence="a", metadata__asset__step=7).explain()
    plan = explain("not frame(asset.step = 3 or not frame(asset.step > 9)) or asset.step = 1")
    assert [line.endswith("loops=1)") for line in plan.splitlines() if " on assets_asset" in line] == [True] * 3
