"""The grid under a ranking, a lasso or duplicates: what it shows, how it pages, and what "all" then means."""

import html
import itertools
import json
import re

import numpy as np
import pytest

from curation.assets.changes import AssetChange
from curation.assets.writes import write_assets
from curation.browse.palette import Palette
from curation.enrichment import services
from curation.enrichment.models import Layout
from curation.enrichment.projection import POINT
from curation.query.services import describe_members, find_members
from tests.support.callers import signed_in, user
from tests.support.queries import add_records, list_matches

COUNT = 150


class Grid:
    """Reads one response of the grid."""

    def __init__(self, client, **parameters):
        self.text = client.get("/projects/local/", parameters, headers={"HX-Request": "1", "HX-Target": "results"}).text
        self.ids = list(map(int, re.findall(r'class="tile" data-id="(\d+)"', self.text)))

    def __getitem__(self, name):
        return html.unescape(re.search(rf' data-{name}="([^"]*)"', self.text)[1])

    def list_all(self, name):
        return re.findall(rf' data-{name}="([^"]*)"', self.text)


@pytest.fixture
def viewer(project):
    return signed_in(user(project, "viewer"))


@pytest.fixture
def ids(project):
    """Add assets with a car and a bear. The higher their numbers are, the more alike they are to the last one."""
    annotations = [{"label": label, "bbox": [1, 1, 2, 2]} for label in ("car", "bear")]
    ids = add_records(project, [(n, {"metadata": {"n": n}, "annotations": annotations}) for n in range(COUNT)])
    services.add_vectors(project, "ours", ids, on_a_circle(COUNT))
    return ids


def on_a_circle(count):
    angles = np.linspace(0, 3, count)
    return np.stack([np.cos(angles), np.sin(angles)], axis=1)


def test_a_result_without_a_tile_has_its_neighbours_in_the_order_that_is_shown(viewer, ids):
    def ask(number, **view):
        return viewer.get("/projects/local/neighbour/", {"tile": ids[number], **view}).json()

    for view in ({"like": ids[-1], "limit": 130}, {"sort": "-n", "q": "n >= 19 and n < 149"}):
        assert ask(50, **view) == {"is_shown": True, "id": str(ids[49])}
        assert ask(50, backward="true", **view) == {"is_shown": True, "id": str(ids[51])}
        assert ask(19, **view) == ask(148, backward="true", **view) == {"is_shown": True}
        assert ask(18, **view) == {"is_shown": False}


def test_a_ranking_pages_in_its_order_and_all_means_what_it_shows(project, viewer, ids):
    view = {"like": ids[-1], "q": "n != 140", "limit": 130}
    ranked = [id_ for id_ in ids[-2::-1] if id_ != ids[140]][:130]
    first = Grid(viewer, **view)
    assert (first.ids, first["query"], first["count"], first["objects"]) == (ranked[:60], "n != 140", "130", "260")
    assert list_matches(project, first["shown"]) == sorted(ranked)
    assert Grid(viewer, **view)["shown"] == first["shown"]

    # Neither new vectors nor a deleted asset may shift the pages that follow.
    services.add_vectors(project, "ours", ids[:1], on_a_circle(COUNT)[-1:])
    project.assets.filter(pk=ranked[70]).update(deleted_at="2020-01-01T00:00Z")
    second = Grid(viewer, **view, cursor=first["next"])
    third = Grid(viewer, **view, cursor=second["next"])
    assert second.ids + third.ids == ranked[60:70] + ranked[71:]
    assert third.list_all("next") == []
    assert Grid(viewer, **view, cursor=second["previous"]).ids == first.ids
    assert "out of date" in Grid(viewer, **view, cursor="0" * 64 + "+60").text

    view = {"like": ids[70], "limit": 9}
    later = Grid(viewer, **view, at=4)
    assert Grid(viewer, **view, cursor=later["previous"]).ids + later.ids == Grid(viewer, **view).ids


def test_crops_are_ranked_one_by_one(project, viewer, ids):
    objects = find_members(project, "n < 5", "object")
    described = describe_members(project, objects, "object").values()
    names = [f"{each['asset_id']}:{each['annotation']['id']}" for each in described]
    services.add_vectors(project, "crops", names, on_a_circle(10), "object")
    grid = Grid(viewer, mode="objects", like=names[-1], limit=2)
    assert grid.list_all("object") == [name.split(":")[1] for name in (names[-2], names[-3])]
    assert (grid["count"], grid["objects"]) == ("2", "2")
    assert set(find_members(project, grid["shown"], "object").keys) == set(objects.keys[-3:-1])
    assert "290 have no vector to compare" in grid.text

    space = project.spaces.get(name="crops")
    points = np.zeros(10, POINT)
    points["id"] = np.sort(objects.keys)
    Layout.objects.create(space=space, stamp=space.stamp, points=points.tobytes())
    panel = viewer.post("/projects/local/panel/", {"panel": "map", "mode": "objects", "shown": grid["shown"]}).text
    plot = json.loads(html.unescape(re.search(r'data-points="([^"]*)"', panel)[1]))
    assert set(itertools.compress(plot["ids"], plot["isShown"])) == set(names[-3:-1])
    colours = {name: plot["colours"][index] for name, index in zip(plot["ids"], plot["colourIndices"], strict=True)}
    assert [colours[name] for name in names] == [Palette(project)[each["annotation"]["label"]] for each in described]


def test_a_lasso_narrows_the_grid_its_sidebar_and_a_ranking_and_outlasts_the_map(project, viewer, ids):
    space, points = project.spaces.get(), np.zeros(COUNT, POINT)
    points["id"], points["position"][:, 0] = ids, np.arange(COUNT) / COUNT
    layout = Layout.objects.create(space=space, stamp=space.stamp, points=points.tobytes())
    outline = {"q": "n > 0", "stamp": space.stamp, "outline": "-1 -1 0.49 -1 0.49 1 -1 1"}
    lasso = viewer.post("/projects/local/map/lasso/", outline).json()["lasso"]
    layout.delete()

    first = Grid(viewer, lasso=lasso, sort="-n")
    assert first.ids + Grid(viewer, lasso=lasso, sort="-n", cursor=first["next"]).ids == ids[73:0:-1]
    assert (list_matches(project, first["shown"]), first["query"]) == (ids[1:74], "")
    assert Grid(viewer, lasso=lasso, like=ids[-1], limit=2).ids == [ids[73], ids[72]]
    for path in ("facets/?f=object.label", "facet/?field=object.label"):
        assert viewer.get(f"/projects/local/{path}&lasso={lasso}").text.count(">73<") == 2


def test_duplicates_stand_group_by_group_in_both_modes(project, viewer, ids):
    groups = {1: "a", 2: "b", 3: "a", 4: "b", 5: "b"}
    uris = dict(project.assets.values_list("pk", "uri"))
    properties = {n: {"duplicate_group": str(ord(group)), "phash": group * 64} for n, group in groups.items()}
    write_assets(project, [AssetChange(uris[ids[n]], properties=each) for n, each in properties.items()])
    grid = Grid(viewer, duplicates="all")
    assert (grid.ids, grid.list_all("group")) == ([ids[n] for n in (2, 4, 5, 1, 3)], list("11122"))
    assert list_matches(project, Grid(viewer, duplicates="spare")["shown"]) == ids[3:6]
    crops = Grid(viewer, duplicates="spare", mode="objects", q='object(label = "car")')
    assert (crops.ids, crops.list_all("group")) == ([ids[n] for n in (4, 5, 3)], list("112"))


def test_an_order_that_cannot_be_applied_says_why_and_shows_nothing(project, viewer, ids):
    for view, reason in [
        ({"text": "a dog"}, "cannot read a text"),
        ({"image": "any"}, "cannot read a new image"),
        ({"like": ids[0], "embeddings": "theirs"}, "no embeddings named"),
        ({"like": ids[-1] + 1}, "no asset"),
        ({"text": "a dog", "mode": "objects"}, "No embeddings of objects yet"),
        ({"duplicates": "all", "mode": "objects"}, "150 images to measure"),
        ({"lasso": 10**9}, "no selection"),
    ]:
        grid = Grid(viewer, **view)
        assert reason in grid.text
        assert grid.ids == list_matches(project, grid["shown"]) == []
    assert Grid(viewer, q="  nn > 1", like=ids[0])["position"] == "2"


def test_the_addresses_of_the_separate_pages_lead_to_the_panels(viewer):
    for path, parameters in {
        "similar/?q=n&text=a+dog&limit=24&embeddings=ours": "q=n&text=a+dog&limit=24&embeddings=ours&panel=similar",
        "similar/?like=7": "like=7&panel=similar",
        "map/?colour=weather": "colour=weather&panel=map",
        "duplicates/?q=n&page=2": "q=n&panel=duplicates&duplicates=all",
    }.items():
        assert viewer.get(f"/projects/local/{path}").url == f"/projects/local/?{parameters}"
