"""The viewer's edits stay on the picture, count once however often they are sent, and overwrite nothing unseen."""

import json
import uuid

from PIL import Image

from curation.assets.catalogue import extend_classes
from curation.assets.changes import AssetChange
from curation.assets.label_sources import PREDICTIONS, set_kind
from curation.assets.services import describe_assets
from curation.assets.writes import write_assets
from curation.browse.palette import COLOURS, Palette
from curation.core.pages import REFUSAL_HEADER
from curation.enrichment.legend import build_legend
from curation.query.services import find_members
from tests.support.callers import signed_in, user
from tests.support.queries import add_records

BOX = {"bbox": [10, 20, 30, 40]}


class Viewer:
    """Posts a curator's edits of one image of 640 by 480 pixels, as the viewer's scripts do."""

    def __init__(self, project, folder, *annotations):
        Image.new("RGB", (640, 480)).save(folder / "source" / "0.jpg")
        [self.asset_id] = add_records(project, [(0, {"annotations": list(annotations)})])
        self.client = signed_in(user(project, "curator"))

    def read(self):
        return describe_assets([self.asset_id])[0]["annotations"]

    def post(self, action, annotation=None, **form):
        """Return the refusal, or an empty text."""
        route = f"objects/{annotation['id']}/{action}" if annotation else action
        form = {name: json.dumps(value) if isinstance(value, dict) else value for name, value in form.items()}
        url = f"/projects/local/assets/{self.asset_id}/{route}/"
        response = self.client.post(url, {"key": uuid.uuid4().hex} | form, headers={"HX-Request": "true"})
        assert response.status_code in (200, 204)
        return response.text if REFUSAL_HEADER in response else ""


def test_an_edit_that_is_sent_again_changes_nothing_even_after_later_work(project, tmp_path):
    viewer, key = Viewer(project, tmp_path), uuid.uuid4().hex
    for _ in range(2):
        assert not viewer.post("add-object", key=key, label=" big  car ", geometry=BOX)
        [added] = viewer.read()
    assert (added["id"], added["label"], added["type"]) == (key[:20], "big car", "box")
    assert "already" in viewer.post("add-object", label="big car", geometry=BOX)
    assert not viewer.post("delete", added)
    assert not viewer.post("delete", added)
    assert not viewer.post("add-object", key=key, label="big car", geometry=BOX)
    assert viewer.read() == []


def test_an_edit_that_has_waited_for_longer_than_the_history_is_refused(project, tmp_path):
    viewer = Viewer(project, tmp_path)
    assert "may have been saved already" in viewer.post("add-object", label="car", geometry=BOX, age=90 * 86_400)
    assert viewer.read() == []
    assert not viewer.post("add-object", label="car", geometry=BOX, age=89 * 86_400)


def test_two_people_may_change_different_parts_but_not_the_same_one(project, tmp_path):
    viewer = Viewer(project, tmp_path, BOX | {"label": "car", "speed": 1})
    [car], seen = viewer.read(), {"label": "car", "geometry": BOX, "attributes": {"speed": "1"}}
    changes = {
        "changed the class of the “car” to “van”": ({"label": "van"}, {"label": "bus"}),
        "moved or redrawn": ({"geometry": {"bbox": [1, 1, 5, 5]}}, {"geometry": {"bbox": [2, 2, 5, 5]}}),
        "set the speed of the “van” to 1.5": ({"field": "speed", "value": "1.50"}, {"field": "speed", "remove": 1}),
        "set the parked of": ({"field": "parked", "value": "true"}, {"field": "parked", "value": "false"}),
    }
    for message, (first, second) in changes.items():
        assert not viewer.post("change", car, seen=seen, **first)
        assert not viewer.post("change", car, seen=seen, **first)
        assert message in viewer.post("change", car, seen=seen, **second)
    assert viewer.read() == [car | {"label": "van", "bbox": [1, 1, 5, 5], "attributes": {"speed": 1.5, "parked": True}}]

    now = {"label": "van", "geometry": {"bbox": [1, 1, 5, 5]}, "attributes": {"speed": "1.50", "parked": "true"}}
    for part in seen:
        assert "meanwhile" in viewer.post("delete", car, seen=now | {part: seen[part]})
    assert not viewer.post("delete", car, seen=now)
    assert "deleted meanwhile" in viewer.post("change", car, label="bus")


def test_shapes_must_stay_on_the_picture_or_as_far_outside_as_they_were(project, tmp_path):
    viewer = Viewer(project, tmp_path, BOX | {"label": "car"}, {"label": "cut off", "bbox": [600, -9, 50, 20]})
    before = car, cut_off = viewer.read()
    refused = [
        ({"bbox": [5000, 1, 5, 5]}, "x = 5000 is outside the picture, which is 640 × 480"),
        ({"bbox": [1, 470, 5, 11]}, "y = 481 is outside"),
        ({"bbox": [1, 1, 0, 5]}, "above zero"),
        ({"bbox": [1, 1, 5, 5], "points": [[1, 1], [-3, 4]]}, "x = -3 is outside"),
        ({"mask": {"size": [2, 2], "counts": [3, 1]}}, "the picture's size"),
        ({"bbox": [1, 1, float("nan"), 5]}, "finite"),
        ({"bbox": 5}, "must be an object"),
        ({"source": []}, "must be an object"),
    ]
    for geometry, message in refused:
        assert message in viewer.post("add-object", label="a", geometry=geometry)
        assert message in viewer.post("change", car, geometry=geometry)
    assert "x = 5000 is outside" in viewer.post("edit", car, label="car", x=5000, y=1, width=5, height=5)
    assert "outside" in viewer.post("change", cut_off, geometry={"bbox": [601, -9, 50, 20]})
    assert viewer.read() == before
    assert not viewer.post("change", cut_off, geometry={"bbox": [599, -9, 50, 20]})


def test_the_api_still_keeps_a_box_that_lies_outside(sec, tmp_path):
    Image.new("RGB", (640, 480)).save(tmp_path / "a.jpg")
    sec.add_source(tmp_path)
    [asset_id] = sec.add_assets([{"uri": tmp_path / "a.jpg"}])
    assert sec.add_annotation(asset_id, {"label": "a", "bbox": [5000, 1, 5, 5]})["bbox"][0] == 5000


def test_attributes_keep_their_types_and_those_that_measured_the_old_shape_follow_it(project, tmp_path):
    keypoints = {"keypoints": [[12, 22, 2], [20, 30, 1]], "bbox": BOX["bbox"]}
    viewer = Viewer(project, tmp_path, keypoints | {"label": "a", "code": "7", "n": 1, "area": 9, "num_keypoints": 2})
    [person] = viewer.read()
    assert "not a number" in viewer.post("change", person, field="n", value="many")
    assert "cannot be stored" in viewer.post("change", person, field="n", value="NaN", kind="json")
    assert not viewer.post("change", person, field="code", value="8")
    assert not viewer.post("change", person, field="n", value="many", kind="text")
    moved = keypoints | {"keypoints": [[13, 22, 2], [0, 0, 0]]}
    assert not viewer.post("change", person, geometry=moved)
    assert viewer.read() == [person | moved | {"attributes": {"code": "8", "n": "many", "num_keypoints": 1}}]


def test_a_prediction_is_copied_once_and_only_into_labels(project, tmp_path):
    viewer = Viewer(project, tmp_path, BOX | {"label": "cat", "source": "model", "confidence": 0.8, "frame": 3})
    set_kind(project, "model", PREDICTIONS)
    [prediction] = viewer.read()
    assert "changed the class" in viewer.post("accept", prediction, seen={"label": "dog"})
    assert "of the kind" in viewer.post("add-object", label="a", label_source="model")
    assert not viewer.post("accept", prediction, seen={"label": "cat", "geometry": BOX})
    assert "already" in viewer.post("accept", prediction)
    label, kept = viewer.read()
    assert kept == prediction and label["id"] != prediction["id"]
    assert label == prediction | {"id": label["id"], "source": "ground_truth", "confidence": None}


def test_an_edit_of_a_picture_that_has_been_replaced_is_refused(project, tmp_path):
    viewer, facts = Viewer(project, tmp_path), {"sha256": "new", "width": 640, "height": 480}
    write_assets(project, [AssetChange(f"{project.sources.get().uri}/0.jpg", properties=facts)])
    assert "has been replaced" in viewer.post("add-object", label="a", geometry=BOX, digest="old")
    assert not viewer.post("add-object", label="a", geometry=BOX, digest="new")


def test_only_those_who_may_write_get_the_tools(project, tmp_path):
    asset_id = Viewer(project, tmp_path, BOX | {"label": "car"}).asset_id
    for role, has_tools in (("viewer", False), ("curator", True)):
        client = signed_in(user(project, role))
        page = client.get(f"/projects/local/assets/{asset_id}/", headers={"HX-Request": "true"}).text
        assert ('id="toolbar"' in page, 'id="records"' in page, 'id="lighting"' in page) == (has_tools, has_tools, True)


def test_a_class_keeps_its_colour_and_the_first_ones_all_differ(project):
    add_records(project, [(0, {})])
    names = [f"class {number}" for number in range(len(COLOURS) + 5)]
    first, second = Palette(project), Palette(project)
    colours = {name: (first, second)[number % 2][name] for number, name in enumerate(names)}
    assert list(colours.values())[: len(COLOURS)] == list(COLOURS)
    extend_classes(project, sorted(names, reverse=True))
    assert {name: Palette(project)[name] for name in reversed(names)} == colours


def test_the_map_gives_a_class_the_colour_of_its_shapes(project):
    add_records(project, [(0, {"annotations": [{"label": "cat"}, {"label": "dog"}, {"label": "dog"}]})])
    colours = {label: Palette(project)[label] for label in ("cat", "dog")}
    legend = build_legend(project, "object.label", find_members(project, "", "object"), "object")
    assert {entry.name: entry.colour for entry in legend.entries[:2]} == colours
