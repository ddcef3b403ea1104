"""An undo puts back exactly what its change did, and never overwrites later work."""

import pytest

from curation.accounts.services import create_project
from curation.history import undo
from curation.jobs.runner import run_chunk
from curation.jobs.scheduling import claim_chunk
from curation.jobs.services import cancel_job
from tests.support.callers import call, user, with_token

API = "/api/v1/projects/local"


def boxes(*labels):
    return [{"label": label, "bbox": [ord(label[0]), 1, 2, 3]} for label in labels]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("tag/", {"all": 1, "tags": "new, b"}),
        ("tag/", {"all": 1, "tags": "a", "remove": 1}),
        ("set-field/", {"all": 1, "field": "camera.lens", "value": "tele"}),
        ("set-field/", {"all": 1, "field": "camera", "remove": 1, "confirmed": 1}),
        ("assets/{asset}/objects/{annotation}/edit/", {"label": "van", "x": 5, "y": 5, "width": 5, "height": 5}),
        ("assets/{asset}/objects/{annotation}/edit/", {"remove": 1}),
    ],
)
def test_an_edit_is_undone_and_redone_exactly(curator, path, fields):
    record = {"metadata": {"camera": {"lens": "wide", "iso": None}}, "annotations": boxes("ant", "bus", "car")}
    ids = curator.write(record, {})
    curator.post("tag/", all=1, tags="a, b")
    before = curator.read(ids)
    curator.post(path.format(asset=ids[0], annotation=before[0]["annotations"][1]["id"]), **fields)
    after = curator.read(ids)
    assert after != before
    for expected, prefix in [(before, "Undo: "), (after, "Redo: "), (before, "Undo: ")]:
        assert curator.undo(curator.latest) == {}
        assert curator.read(ids) == expected
        assert curator.latest.action.startswith(prefix)
        assert curator.latest.action.count("do: ") == 1


@pytest.mark.slow
@pytest.mark.parametrize("labels", [("eel", "bus", "fox"), ("dog", "eel", "bus"), ("dog", "car", "bus", "ant")])
def test_replaced_labels_come_back_in_their_order_and_a_new_source_goes(curator, labels):
    ids = curator.write({"annotations": boxes("ant", "bus", "car", "dog")}, {})
    before = curator.read(ids)
    curator.write({"annotations": boxes(*labels)}, {"annotations": []})
    after = curator.read(ids)
    assert curator.undo(curator.latest) == {}
    assert curator.read(ids) == before
    assert curator.call("count/", {"query": 'labelled("ground_truth")'})["count"] == 1
    curator.undo(curator.latest)
    assert curator.read(ids) == after
    assert curator.get(f"activity/{curator.latest.pk}/").status_code == 200


def test_later_work_is_left_alone_and_named_even_if_it_set_the_same_value(curator, colleague):
    ids = curator.write({}, {}, {}, {})
    curator.write(*[{"metadata": {"speed": 1, "city": "Oslo"}}] * 4)
    change = curator.latest
    colleague.set_fields(ids[0], speed=2)
    colleague.set_fields(ids[1], speed=2)
    colleague.set_fields(ids[1], speed=1)
    colleague.set_fields(ids[2], weather="rain")
    reason = "Edited since, and left as it is: the field speed."
    assert curator.undo(change) == {"0.jpg": reason, "1.jpg": reason}
    assert curator.values(ids, "speed") == [2, 1, None, None]
    assert curator.values(ids, "city") == [None] * 4
    assert curator.values(ids, "weather") == [None, None, "rain", None]


def test_the_number_of_a_class_does_not_come_back_without_its_name(curator):
    ids = curator.write({"annotations": [{"label": "car", "category_id": 3}]})
    path = f"assets/{ids[0]}/objects/{curator.read(ids)[0]['annotations'][0]['id']}/edit/"
    curator.post(path, label="van")
    change = curator.latest
    curator.post(path, label="bus")
    curator.undo(change)
    [annotation] = curator.read(ids)[0]["annotations"]
    assert (annotation["label"], annotation["attributes"]) == ("bus", {})


def test_a_corrected_annotation_outlasts_the_undo_of_its_import(curator, colleague):
    ids = curator.write({"annotations": boxes("ant")})
    curator.write({"annotations": boxes("ant", "bus", "car")})
    change = curator.latest
    colleague.post(f"assets/{ids[0]}/objects/{curator.read(ids)[0]['annotations'][1]['id']}/edit/", label="van")
    assert "“bus” annotation of ground_truth" in curator.undo(change)["0.jpg"]
    assert [annotation["label"] for annotation in curator.read(ids)[0]["annotations"]] == ["ant", "van"]


def test_replaced_labels_do_not_come_back_beside_their_successors(curator):
    for label in ("ant", "bus", "car"):
        ids = curator.write({"annotations": boxes(label)})
    assert list(curator.undo(curator.project.changes.order_by("pk")[1])) == ["0.jpg"]
    assert [annotation["label"] for annotation in curator.read(ids)[0]["annotations"]] == ["car"]


def test_a_change_that_later_work_blocked_can_be_undone_once_that_is(curator):
    ids = curator.write({"metadata": {"speed": 0}})
    first, second = (curator.set_fields(ids[0], speed=speed) for speed in (1, 2))
    assert list(curator.undo(first)) == ["0.jpg"]
    assert curator.undo(second) == curator.undo(first) == {}
    assert curator.values(ids, "speed") == [0]


def test_a_change_is_undone_only_once_until_it_is_redone(curator):
    ids = curator.write({})
    change = curator.set_fields(ids[0], speed=1)
    curator.undo(change)
    status, error = call(curator.api, "post", f"{API}/history/{change.pk}/undo/")
    assert (status, "undone already" in error["message"]) == (409, True)
    curator.undo(curator.latest)
    redo = curator.latest
    curator.undo(change)
    assert curator.values(ids, "speed") == [None]
    assert call(curator.api, "post", f"{API}/history/{redo.pk}/undo/")[0] == 409


def test_added_assets_go_to_the_trash_unless_they_have_been_used(curator, colleague, project):
    ids = curator.write({}, {}, {})
    change = curator.latest
    colleague.set_fields(ids[0], speed=1)
    colleague.call("sets/", {"name": "kept", "ids": [ids[1]]})
    assert list(curator.undo(change)) == ["0.jpg", "1.jpg"]
    assert project.assets.count() == 2
    curator.undo(curator.latest)
    redo = curator.latest
    assert project.assets.count() == 3
    colleague.set_fields(ids[2], speed=1)
    assert list(curator.undo(redo)) == ["2.jpg"]
    assert project.assets.count() == 3


def test_set_members_come_back_except_those_moved_since(curator, colleague):
    ids = curator.write({}, {}, {}, {})
    curator.call("sets/", {"name": "Cars", "ids": ids[:1]})
    curator.call("sets/cars/add/", {"ids": ids})
    change = curator.latest
    assert (change.action, change.touched_count) == ("Add 3 assets to “Cars”", 3)
    colleague.call("sets/cars/remove/", {"ids": ids[1:2]})
    colleague.call("sets/cars/add/", {"ids": ids[1:2]})
    assert list(curator.undo(change)) == ["1.jpg"]
    assert curator.members("cars") == ids[:2]
    curator.undo(curator.latest)
    assert curator.members("cars") == ids


def test_a_locked_set_keeps_its_members_until_it_is_unlocked(curator, project):
    ids = curator.write({})
    curator.call("sets/", {"name": "cars", "ids": ids})
    change = curator.latest
    project.sets.update(locked=True)
    assert curator.undo(change) == {"cars": "The set is locked, so its members stay."}
    project.sets.update(locked=False)
    assert curator.undo(change) == {}
    assert curator.members("cars") == []


def test_a_cancelled_undo_carries_on_as_the_same_change(curator, project, monkeypatch):
    monkeypatch.setattr(undo, "_ASSETS_PER_CHUNK", 1)
    ids = curator.write({}, {})
    curator.write(*[{"metadata": {"speed": 1}}] * 2)
    change = curator.latest
    job = undo.start_undo(change, curator.user)
    for _ in range(2):
        run_chunk(claim_chunk())
    cancel_job(job)
    assert curator.values(ids, "speed") == [None, 1]
    assert curator.undo(change) == {}
    assert curator.values(ids, "speed") == [None, None]
    curator.undo(curator.latest)
    assert curator.values(ids, "speed") == [1, 1]


def test_viewers_cannot_undo_and_other_projects_cannot_reach_a_change(curator, viewer):
    ids = curator.write({})
    change = curator.set_fields(ids[0], speed=1)
    assert call(viewer.api, "post", f"{API}/history/{change.pk}/undo/")[0] == 403
    stranger = with_token(user(create_project("other"), "administrator"))
    assert call(stranger, "post", f"/api/v1/projects/other/history/{change.pk}/undo/")[0] == 404
    assert stranger.get(f"/api/v1/projects/other/history/?asset_id={ids[0]}").status_code == 404
    assert stranger.get("/api/v1/projects/other/history/").json()["results"] == []
    assert curator.values(ids, "speed") == [1]


def test_undos_and_deletions_are_changes_of_their_own_under_a_shared_call_header(curator, project):
    ids = curator.write({"annotations": [{"label": "car", "source": source} for source in ("a", "b")]})
    curator.api.defaults["HTTP_SCENEBOX_CALL"] = "one-for-the-whole-session"
    change = curator.set_fields(ids[0], speed=1)
    job = project.jobs.get(pk=curator.api.post(f"{API}/history/{change.pk}/undo/").json()["id"])
    assert job.change_key != change.key  # A change that undid itself would keep its job from ever ending.
    curator.run_jobs()
    assert curator.values(ids, "speed") == [None]

    for name in ("a", "b"):
        curator.call("delete-label-source/", {"name": name})
    curator.call("restore-label-source/", {"name": "b"})
    assert [annotation["source"] for annotation in curator.read(ids)[0]["annotations"]] == ["b"]
