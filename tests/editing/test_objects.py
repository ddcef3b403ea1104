"""Any number of objects are relabelled, deleted, tagged or given an attribute, as one change."""

import pytest

from curation.accounts.services import create_project
from curation.assets.services import describe_assets, find_asset
from curation.editing.annotations import delete_annotation, update_annotation
from curation.editing.objects import build_relabel_edit, resolve_objects, start_object_edit
from curation.jobs.runner import run_chunk
from curation.jobs.scheduling import claim_chunk
from scenebox import InvalidInput, NotFound
from tests.support.callers import signed_in, user
from tests.support.images import reasons
from tests.support.pages import add_scenes
from tests.support.queries import add_records

CARS, BEARS = 'object(label = "car")', 'object(label = "bear")'


def list_labels(sec):
    return [[each["label"] for each in asset["annotations"]] for asset in sec.search()]


def test_all_that_match_but_some_are_edited_in_many_chunks_and_undone_as_one(sec, tmp_path, monkeypatch):
    monkeypatch.setattr("curation.editing.objects._OBJECTS_PER_CHUNK", 2)
    ids = add_scenes(sec, tmp_path, 5)
    sec.add_predictions("model", {ids[0]: [{"label": "car", "bbox": [2, 2, 10, 8], "confidence": 0.5}]})
    before, cars = list(sec.search()), list(sec.search_objects(CARS))

    report = sec.relabel_objects("van", query=CARS, exclude=cars[1:2])
    assert (report.annotations, report.updated) == (4, 4)
    assert list_labels(sec) == [["van", "bear", "car"], ["car"], ["van"], ["van", "bear"], ["van"]]
    assert sec.delete_objects(query='object(label = "van") and speed < 4').annotations == 3
    assert list_labels(sec) == [["bear", "car"], ["car"], [], ["bear"], ["van"]]
    assert sec.count('labelled("ground_truth")') == 5

    changes = list(sec.history(limit=2))
    assert [(each["action"], each["assets"]) for each in changes] == [
        ("Delete 3 objects", 3),
        ("Relabel 4 objects as “van”", 4),
    ]
    for change in changes:
        assert sec.undo(change["id"]).problems == []
    assert list(sec.search()) == before


@pytest.mark.slow
def test_objects_get_and_lose_tags_and_attributes(sec, tmp_path):
    ids = add_scenes(sec, tmp_path, 4)
    first, second = ((each["asset_id"], each["annotation"]["id"]) for each in sec.search_objects(BEARS))
    odd = sec.add_annotation(ids[1], {"label": "bear", "tags": 7})
    report = sec.tag_objects(["loose", "dark"], query=BEARS)
    assert report.annotations == 2 and "neither a text nor a list" in reasons(report)
    sec.delete_objects(ids=[(ids[1], odd["id"])])
    assert sec.untag_objects("loose", ids=[first]).annotations == 1
    assert sec.set_attribute("size.real", 2.5, ids=[second, second]).annotations == 1
    assert sec.set_attribute("pose", None, query='object(tags = "loose")').annotations == 1
    assert sec.set_attribute("attributes.type", "brown", ids=[first]).annotations == 1
    assert [each["annotation"]["attributes"] for each in sec.search_objects(BEARS)] == [
        {"pose": "sitting", "tags": ["dark"], "type": "brown"},
        {"tags": ["loose", "dark"], "size": {"real": 2.5}},
    ]
    assert sec.relabel_objects("bear", query=BEARS).annotations == 0

    before = list(sec.search())
    for error, call in (
        (InvalidInput, sec.delete_objects),
        (InvalidInput, lambda: sec.delete_objects(query="", ids=[first])),
        (InvalidInput, lambda: sec.delete_objects(ids=ids)),
        (InvalidInput, lambda: sec.relabel_objects(" ", query="")),
        (InvalidInput, lambda: sec.set_attribute("confidence", 1, query="")),
        (NotFound, lambda: sec.delete_objects(ids=[first, (ids[1], odd["id"])])),
        (NotFound, lambda: sec.delete_objects(query="", exclude=[(ids[1], first[1])])),
    ):
        with pytest.raises(error):
            call()
    assert list(sec.search()) == before


def add_cars(project, count):
    annotations = [{"label": "car", "bbox": [n, 0, 5, 5], "category_id": 3} for n in range(count)]
    [asset] = describe_assets(add_records(project, [(0, {"annotations": annotations})]))
    return find_asset(project, asset["id"]), [each["id"] for each in asset["annotations"]]


def test_the_job_keeps_what_others_did_after_it_was_started(project):
    asset, ids = add_cars(project, 3)
    job = start_object_edit(project, None, resolve_objects(project, CARS, None, []), build_relabel_edit("van"))
    delete_annotation(asset, ids[0])
    update_annotation(asset, ids[2], {"bbox": [9, 9, 5, 5]}, [])
    while chunk := claim_chunk():
        run_chunk(chunk)
    assert [
        (each["id"], each["label"], each["bbox"][0], each["attributes"])
        for each in describe_assets([asset.pk])[0]["annotations"]
    ] == [(ids[1], "van", 1, {}), (ids[2], "van", 9, {})]
    assert [(each.path, each.reason) for each in job.problems.all()] == [
        ("1 object", "Deleted meanwhile, and so not edited.")
    ]
    with pytest.raises(NotFound):
        resolve_objects(create_project("other"), None, [f"{asset.pk}:{ids[1]}"], [])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"objects": 3}, "now has 2 objects, not 3"),
        ({"unit": "asset"}, "Switch to Crops"),
        ({"version": "all@v1"}, "cannot be done in all@v1"),
        ({"q": 'in_evaluation("old")'}, "are frozen"),
        ({"ids": "12"}, "Name an object"),
    ],
)
def test_the_page_edits_nothing_but_the_objects_that_it_stated(project, fields, message):
    add_cars(project, 2)
    response = signed_in(user(project, "curator")).post(
        "/projects/local/objects/delete/", {"all": 1, "unit": "object"} | fields, headers={"HX-Request": "true"}
    )
    assert message in response.text
    assert not project.jobs.exists()
