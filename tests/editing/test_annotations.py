"""Single annotations are edited by their ids, which last."""

import pytest

from curation.assets.services import describe_assets, find_asset
from curation.editing import annotations
from scenebox import InvalidInput, NotFound, SceneBoxWarning
from tests.support.pages import add_scenes
from tests.support.queries import add_records

BOX = {"label": "car", "bbox": [1, 2, 3, 4]}
TRIANGLE = [[10, 10], [20, 10], [20, 30]]
POLYGON = {"label": "car", "polygons": [[[0, 0], [4, 0], [4, 4]]]}
MASK = {"size": [2, 2], "counts": [3, 1]}


def add_asset(project, *given):
    """Return a new asset, and its annotations as they are stored."""
    [asset_id] = add_records(project, [(0, {"annotations": list(given)})])
    asset = find_asset(project, str(asset_id))
    return asset, read(asset)


def read(asset):
    return describe_assets([asset.pk])[0]["annotations"]


def test_one_annotation_is_added_changed_and_deleted_and_each_step_is_named(sec, tmp_path):
    [asset_id] = add_scenes(sec, tmp_path, 1)
    others = next(sec.search())["annotations"]
    added = sec.add_annotation(asset_id, others[0])
    assert added["id"] != others[0]["id"] and added | {"id": ""} == others[0] | {"id": ""}
    changed = sec.update_annotation(asset_id, added["id"], attributes={"occluded": True})
    assert changed == added | {"attributes": {"occluded": True}}
    sec.update_annotation(asset_id, added["id"], label="van")
    with pytest.warns(SceneBoxWarning, match="no area"):
        changed = sec.update_annotation(asset_id, added["id"], bbox=[1, 1, 0, 5])
    assert next(sec.search())["annotations"] == [*others, changed]
    sec.delete_annotation(asset_id, added["id"])
    with pytest.raises(NotFound, match="no annotation"):
        sec.delete_annotation(asset_id, added["id"])
    history = list(sec.history(limit=5))
    assert [change["action"] for change in history] == [
        "Delete the “van” on 0000.jpg",
        "Move or resize the “van” on 0000.jpg",
        "Relabel the “car” on 0000.jpg as “van”",
        "Edit the “car” on 0000.jpg",
        "Add the “car” on 0000.jpg",
    ]
    sec.undo(history[0]["id"])
    assert next(sec.search())["annotations"] == [*others, changed]


@pytest.mark.parametrize(
    ("old", "changes", "expected"),
    [
        (POLYGON, {"polygons": [TRIANGLE]}, {"type": "polygon", "polygons": [TRIANGLE], "bbox": [10, 10, 10, 20]}),
        (POLYGON, {"points": TRIANGLE}, {"type": "polygon", "polygons": [TRIANGLE], "bbox": [10, 10, 10, 20]}),
        (POLYGON, {"polygons": [TRIANGLE], "bbox": [0, 0, 4, 4]}, {"bbox": [10, 10, 10, 20]}),
        (POLYGON, {"polygons": [TRIANGLE], "bbox": [9, 9, 12, 22]}, {"bbox": [9, 9, 12, 22]}),
        (POLYGON, {"mask": MASK}, {"type": "mask", "polygons": None, "bbox": [1, 1, 1, 1]}),
        (POLYGON, {"polygons": None}, {"type": "box", "polygons": None, "bbox": [0, 0, 4, 4]}),
        (POLYGON | BOX, {"confidence": 0.5}, {"type": "polygon", "bbox": [1, 2, 3, 4], "confidence": 0.5}),
        (BOX, {"polygons": [TRIANGLE]}, {"type": "polygon", "bbox": [10, 10, 10, 20]}),
        (BOX, {"bbox": None}, {"type": "classification", "bbox": None}),
        ({"label": "car"}, {"bbox": [1, 2, 3, 4]}, {"type": "box"}),
        (BOX | {"a": 1, "b": 2}, {"attributes": {"a": None, "c": 3}, "d": 4}, {"attributes": {"b": 2, "c": 3, "d": 4}}),
        (BOX | {"category_id": 3, "a": 1}, {"label": "van"}, {"attributes": {"a": 1}}),
        (BOX | {"category_id": 3}, {"label": "van", "category_id": 8}, {"attributes": {"category_id": 8}}),
    ],
)
def test_changes_merge_into_the_annotation(project, old, changes, expected):
    asset, [before] = add_asset(project, old)
    changed = annotations.update_annotation(asset, before["id"], changes, [])
    assert read(asset) == [changed]
    assert {key: changed.get(key) for key in ("id", *expected)} == {"id": before["id"], **expected}


def test_sending_back_what_was_read_and_bad_changes_alter_nothing(project):
    asset, [before] = add_asset(project, POLYGON | BOX | {"unknown": None})
    assert annotations.update_annotation(asset, before["id"], before, []) == before
    for changes in ({"label": ""}, {"bbox": [1]}, {"source": "m"}, {"id": "x"}, {"attributes": 1}, {"type": "mask"}):
        with pytest.raises(InvalidInput):
            annotations.update_annotation(asset, before["id"], changes, [])
    assert read(asset) == [before]


def test_an_edited_annotation_is_put_back_once_and_with_its_id(project):
    asset, [first, _] = add_asset(project, BOX, POLYGON)
    annotations.update_annotation(asset, first["id"], {"label": "van"}, [])
    before = read(asset)
    annotations.delete_annotation(asset, first["id"])
    for _ in range(2):
        annotations.restore_annotation(asset, before[0], 0)
        assert read(asset) == before
