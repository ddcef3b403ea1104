"""The grid of frames and sequences: its tiles, its counts, and what a selection of them holds."""

import pytest

from curation.browse import services
from curation.query.services import matching_ids
from scenebox.errors import InvalidInput
from tests.support.callers import signed_in, user
from tests.support.drive_assets import place_assets
from tests.support.outcomes import run_jobs
from tests.support.queries import add_records

GRID = "/projects/local/"
ODD = 'b/ "1": ü'
ODD_KEY = "b%2F%20%221%22%3A%20%C3%BC"
CAR = {"annotations": [{"label": "car", "cuboid": {"center": [9, 0, 0], "size": [4, 2, 2]}}]}
HAS_CAR = 'object(label = "car")'


@pytest.fixture
def ids(project):
    """Add two sequences, in one of which a frame lacks its front camera, and an asset that is in no frame."""
    places = [("a", "lidar", 10, CAR), ("a", "lidar", 2, CAR), ("a", "lidar", 1), (ODD, "lidar", 0)]
    places += [("a", "back", step) for step in (1, 2, 10)] + [("a", "front", 10), ("a", "front", 1), (ODD, "front", 0)]
    found = dict(zip((place[:3] for place in places), place_assets(project, *places), strict=True))
    return found | {"loose": add_records(project, [("loose", CAR)])[0]}


@pytest.fixture
def browser_client(project):
    return signed_in(user(project, "curator"))


def list_tiles(response):
    return [(tile.key, int(tile.facts["id"]), tile.warning) for tile in response.context["tiles"]]


def test_only_a_project_with_sequences_offers_their_tiles(project, browser_client):
    assert b">Frames<" not in browser_client.get(GRID).content
    place_assets(project, ("a", "front", 0))
    assert b">Frames<" in browser_client.get(GRID).content


def test_each_frame_has_one_tile_in_the_order_of_its_steps_even_without_the_sensor(browser_client, ids):
    response = browser_client.get(GRID, {"mode": "frames"})
    assert list_tiles(response) == [
        ("frame/a/1", ids["a", "front", 1], ""),
        ("frame/a/2", ids["a", "lidar", 2], "No front"),
        ("frame/a/10", ids["a", "front", 10], ""),
        (f"frame/{ODD_KEY}/0", ids[ODD, "front", 0], ""),
    ]
    text = response.content.decode()
    assert "1 frame lacks front, and shows another sensor." in text
    assert "1 matching asset is in no frame." in text
    assert 'data-matches="10" data-count="4"' in text
    assert response.context["sensors"] == ["back", "front", "lidar"]


def test_a_match_on_one_sensor_gives_the_tile_of_another(project, browser_client, ids):
    response = browser_client.get(GRID, {"mode": "frames", "sensor": "back", "q": HAS_CAR})
    assert [id_ for _, id_, _ in list_tiles(response)] == [ids["a", "back", 2], ids["a", "back", 10]]
    whole_frames = sorted(id_ for place, id_ in ids.items() if place[0] == "a" and place[2] > 1)
    assert matching_ids(project, response.context["shown"]).tolist() == whole_frames


def test_the_sidebar_counts_only_what_has_a_tile(browser_client, ids):
    for mode, cars in (("", 3), ("frames", 2), ("sequences", 2)):
        asked = {"mode": mode, "f": ["object.label", "asset.sequence"], "field": "object.label"}
        labels, sequences = browser_client.get(f"{GRID}facets/", asked).context["panels"]
        listed = browser_client.get(f"{GRID}facet/", asked).context["panel"]
        assert [row["count"] for row in [*labels.rows, *listed.rows]] == [cars, cars]
        assert not sequences.is_filtered


@pytest.mark.parametrize("most_named", [20, 0])
def test_a_sequences_tile_stands_for_all_of_it(project, browser_client, ids, monkeypatch, most_named):
    monkeypatch.setattr("curation.browse.frames._MAX_SEQUENCES_NAMED", most_named)
    response = browser_client.get(GRID, {"mode": "sequences", "q": HAS_CAR})
    [tile] = response.context["tiles"]
    assert (tile.key, tile.detail) == ("sequence/a", "2 of 3 frames match · 3 sensors")
    assert tile.link.startswith(f"{GRID}drive/?sequence=a&step=10&q=")
    assert set(matching_ids(project, response.context["shown"])) == {ids[place] for place in ids if place[0] == "a"}


def test_a_selected_sequence_has_its_assets_between_frames_and_a_frame_has_not(project, browser_client, ids):
    def count_selected(unit, **selection):
        return browser_client.post(f"{GRID}dialogs/tag/", {"unit": unit, **selection}).context["count"]

    def count_shown(query=""):
        shown = browser_client.get(GRID, {"mode": "sequences", "q": query}).context["shown"]
        return count_selected("sequence", all="1", q=shown)

    place_assets(project, ("a", "lidar", None))
    assert (count_selected("sequence", ids="sequence/a"), count_selected("frame", ids="frame/a/1")) == (9, 3)
    assert (count_shown(HAS_CAR), count_shown()) == (9, 11)
    place_assets(project, ("without a tile", "lidar", None))
    assert count_shown() == 11


@pytest.mark.parametrize(
    ("selection", "tiles", "assets"),
    [
        ({"unit": "frame", "ids": f"frame/a/2 frame/{ODD_KEY}/0 frame/gone/1 frame/a/3"}, 2, 4),
        ({"unit": "sequence", "ids": "sequence/a"}, 1, 8),
        ({"unit": "frame", "all": "1", "q": f"frame({HAS_CAR})", "ids": "frame/a/10"}, 1, 2),
        ({"unit": "frame", "all": "1", "q": f"frame({HAS_CAR})", "also": "frame/a/1"}, 3, 8),
    ],
)
def test_an_action_takes_every_sensor_of_the_selected_tiles(project, browser_client, ids, selection, tiles, assets):
    asked = {"shown": 'asset.sequence = "a"', "tiles": "frame/a/2 frame/a/3"}
    status = browser_client.post(f"{GRID}selection/", selection | asked).json()
    assert (status["count"], status["tiles"]) == (tiles, ["frame/a/2"])
    assert status["shown"] == tiles - (ODD_KEY in selection.get("ids", ""))
    dialog = browser_client.post(f"{GRID}dialogs/tag/", selection)
    assert f"Tag {assets} assets" in dialog.content.decode()
    assert b"from every sensor" in dialog.content
    fields = dialog.context["selection"].form_fields
    assert browser_client.post(f"{GRID}tag/", fields | {"count": assets, "tags": "seen"}).status_code < 400
    run_jobs()
    assert len(matching_ids(project, 'asset.tags = "seen"')) == assets


@pytest.mark.parametrize("key", ["12", "frame/a", "frame/a/x", "sequence/%00"])
def test_a_damaged_selection_of_frames_is_refused(browser_client, ids, key):
    response = browser_client.post(f"{GRID}selection/", {"unit": "frame", "ids": key})
    assert response.status_code == 400
    assert b"The selection is damaged" in response.content


def test_the_python_of_frames_streams_frames(browser_client, ids):
    dialog = browser_client.post(f"{GRID}dialogs/python/", {"mode": "frames", "unit": "frame", "ids": "frame/a/1"})
    assert 'get_streamable_set(query=query, unit="frame")' in dialog.context["snippets"]["PyTorch"]


def test_frames_are_sorted_only_by_a_field(project, browser_client, ids):
    response = browser_client.get(GRID, {"mode": "frames", "sort": "-asset.step"})
    assert [tile.facts["step"] for tile in response.context["tiles"]] == [10, 2, 1, 0]
    assert b"sorted only by a field" in browser_client.get(GRID, {"mode": "frames", "duplicates": "all"}).content
    with pytest.raises(InvalidInput, match="sorted only by a field"):
        services.save_view(project, None, "ranked", "", "", {"mode": "frames", "text": "a dog"})


def test_a_saved_view_keeps_the_tiles_and_the_sensor(project, browser_client, ids):
    browser_client.post(f"{GRID}views/save/", {"name": "behind", "mode": "sequences", "sensor": "back"})
    response = browser_client.get(project.saved_views.get().get_absolute_url(), follow=True)
    assert list_tiles(response) == [
        ("sequence/a", ids["a", "back", 1], ""),
        (f"sequence/{ODD_KEY}", ids[ODD, "lidar", 0], "No back"),
    ]


def test_further_pages_go_on_with_frames(project, browser_client):
    place_assets(project, *[("a", sensor, step) for step in range(62) for sensor in ("lidar", "front")])
    view = {"mode": "frames", "sensor": "front"}
    cursor = browser_client.get(GRID, view).context["page"].next_cursor
    tiles = browser_client.get(GRID, view | {"cursor": cursor}).context["tiles"]
    assert [(tile.key, tile.facts["sensor"]) for tile in tiles] == [("frame/a/60", "front"), ("frame/a/61", "front")]
