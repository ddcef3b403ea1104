"""A query that has a mistake, is only words or matches nothing comes back with the query that was meant."""

import html
import re
import warnings
from unittest import mock

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from curation.query.columnar.compaction import refresh_cache
from curation.query.hints import find_hints
from curation.query.services import count_assets
from scenebox import QueryError
from scenebox.errors import SceneBoxWarning
from tests.support.callers import signed_in, user
from tests.support.pages import add_scenes
from tests.support.queries import add_records, only_cache, only_sql

CAR = 'object(label = "car")'
MEANT = {
    'object.label = "car"': [CAR],
    "label = Car": [CAR],
    "object(object.label = 'car')": ["object(label = 'car')"],
    'object(label = "CAR")': [CAR],
    'object(label = "cars")': [CAR],
    'object(label in ("été", "Teddy Bear"))': ['object(label in ("Été", "teddy bear"))'],
    'object.label = "car" and pose = "up" and speed > 1': ['object(label = "car" and pose = "up") and speed > 1'],
    'label = "car" and label = "Été"': [f'{CAR} and object(label = "Été")'],
    "exists(object.pose)": ["object(exists(pose))"],
    "object.width > object.height": ["object(width > height)"],
    "wether = light rain or speed > 9": ['weather = "light rain" or speed > 9'],
    "weather in (Fog, sun)": ['weather in ("fog", "sun")'],
    "weather = “fog”": ['weather = "fog"'],
    "weather contains RAIN": ['weather contains "rain"'],
    "taken >= 2024-06-01": ['taken >= "2024-06-01"'],
    "speed > limt": ["speed > limit"],
    "asset.name = 0.jpg": ['asset.name = "0.jpg"'],
    "img_7 (2).jpg": ['asset.name = "IMG_7 (2).JPG"'],
    '"img_"': ['asset.name contains "IMG_"'],
    "trip/IMG": ['asset.path contains "trip/IMG"'],
    "*.JPG": ['asset.name matches "*.JPG"'],
    "Bear": ['object(label = "teddy bear")'],
    "car and été": [f'{CAR} and object(label = "Été")'],
}


@pytest.fixture
def assets(project):
    car = {"label": "car", "pose": "up", "bbox": [0, 0, 9, 3]}
    metadata = {"weather": "light rain", "speed": 5, "limit": 3, "taken": "2024-06-02"}
    photo = {"uri": f"{project.sources.get().uri}/trip/IMG_7 (2).JPG", "metadata": {"weather": "fog"}}
    records = [{"metadata": metadata, "annotations": [car, {"label": "Été"}]}]
    add_records(project, enumerate([*records, photo | {"annotations": [{"label": "teddy bear"}]}]))
    refresh_cache(project.pk)


@pytest.mark.parametrize("engine", [only_cache, only_sql])
def test_the_query_that_was_meant_is_found(project, assets, engine):
    with engine():
        found = {typed: [hint.query for hint in find_hints(project, typed) if hint.count] for typed in MEANT}
        assert found == MEANT
        for nothing_to_mend in (f'{CAR} and weather = "fog"', 'weather = "snow"', "speed > fast", "speed >", "()"):
            assert [hint for hint in find_hints(project, nothing_to_mend) if not hint.searches] == []


def test_whatever_is_typed_every_hint_runs_and_has_its_count(project, assets):
    fragments = [*"()[]\"'`\\.,=>“*\0", " ", "speed", "label", "object.", "object(", " and ", "not ", " in ", "Car"]

    @settings(max_examples=80, suppress_health_check=list(HealthCheck))
    @given(st.lists(st.sampled_from(fragments), max_size=8).map("".join))
    def check(typed):
        for hint in find_hints(project, typed):
            assert count_assets(project, hint.query) == hint.count

    check()


def test_pages_offer_it_and_look_for_it_only_without_matches(project, assets):
    client = signed_in(user(project, "viewer"))

    def offered(query, path=""):
        page = client.get(f"/projects/local/{path}", {"q": query}).text
        return list(map(html.unescape, re.findall(r'data-runs-query value="([^"]*)"', page)))

    assert offered('object.label = "car"') == offered('object(label = "Car")') == [CAR]
    for typed in ("label = car", 'object(label = "Car")'):
        assert offered(typed, "dashboards/default/") == [CAR]
    assert offered("car") == [CAR, 'asset.name contains "car"']
    with mock.patch("curation.query.hints._HintFinder") as finder:
        assert offered(CAR) == []
    finder.assert_not_called()


@pytest.mark.slow
def test_the_api_gives_it_in_the_error_or_as_a_warning(sec, tmp_path):
    add_scenes(sec, tmp_path, 2)
    version = sec.commit_set(sec.create_set("all", ""))
    with mock.patch("curation.query.hints._HintFinder") as finder, warnings.catch_warnings(action="error"):
        assert sec.count(CAR) == len(list(sec.search(CAR))) == 2
    finder.assert_not_called()

    for typed, meant in {'object.label = "car"': CAR, "0001.jpg": 'asset.name = "0001.jpg"'}.items():
        for call in (sec.count, lambda query: sec.create_set("new", query)):
            with pytest.raises(QueryError, match=re.escape(f"Try: {meant}")) as raised:
                call(typed)
            assert raised.value.queries == [meant]
    with pytest.raises(QueryError, match=r"Did you mean speed\?$"):
        list(sec.search('object(label = "Car")', sort="sped"))

    calls = [
        sec.count,
        lambda query: sec.count(query, predictions=True),
        lambda query: list(sec.search_objects(query)),
        lambda query: sec.facets(["weather"], query),
        lambda query: sec.create_set("cars", query),
    ]
    for call in calls:
        with pytest.warns(SceneBoxWarning, match=re.escape(CAR)):
            call('object(label = "Car")')
    sec.rename_labels({"car": "vehicle"})
    with pytest.warns(SceneBoxWarning, match=re.escape(CAR)):
        sec.count('object(label = "Car")', version=version)
