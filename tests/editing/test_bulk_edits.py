"""One call sets a field or tags on any number of assets, as one change."""

import numpy as np
import pytest

from scenebox import InvalidInput, NotFound, SceneBoxWarning
from tests.support.pages import add_scenes


def test_values_that_take_several_requests_are_one_change(sec, tmp_path, monkeypatch):
    monkeypatch.setattr("scenebox.clients.editing.MAX_RECORDS_PER_REQUEST", 2)
    ids = add_scenes(sec, tmp_path, 5)
    before = list(sec.search())
    with pytest.warns(SceneBoxWarning, match="model.loss: nan was replaced"):
        report = sec.set_values("model.loss", dict(zip(ids, np.array([0.5, 1, 2, 3, np.nan]), strict=True)))
    assert report.updated == 5
    assert [asset["metadata"]["model"]["loss"] for asset in sec.search()] == [0.5, 1, 2, 3, None]
    [change] = sec.history(limit=1)
    assert (change["action"], change["assets"]) == ("Set model.loss", 5)
    sec.undo(change["id"])
    assert list(sec.search()) == before

    with pytest.warns(SceneBoxWarning, match="speed holds a value"):
        assert sec.set_values("speed.top", {ids[0]: 1}).unchanged == 1
    with pytest.raises(InvalidInput, match="SceneBox's own"):
        sec.set_values("asset.width", {ids[0]: 1})
    with pytest.raises(NotFound, match="The first 2 values were written"):
        sec.set_values("a", dict.fromkeys([*ids[:3], "0"], 1))
    assert sec.count("a = 1") == 2


def test_tags_are_added_and_removed_by_query_or_by_ids(sec, tmp_path):
    ids = add_scenes(sec, tmp_path, 4)
    assert sec.tag("dark, wet", query="speed < 2").updated == 2
    assert sec.tag(["new", "dark, wet"], ids=ids[1:3]).updated == 2
    assert sec.untag("dark, wet", query='asset.tags = "new" and speed < 2').updated == 1
    assert [asset["metadata"]["asset"]["tags"] for asset in sec.search()] == [
        ["dark, wet"],
        ["new"],
        ["new", "dark, wet"],
        [],
    ]
    assert next(sec.history())["action"] == "Untag “dark, wet” on 1 asset"
    for tags, selection in (("a", {}), ("a", {"query": "", "ids": ids}), ([], {"query": ""}), (" ", {"query": ""})):
        with pytest.raises(InvalidInput):
            sec.tag(tags, **selection)


def test_an_edit_that_add_assets_overwrote_with_what_it_had_read_is_in_the_history_and_comes_back(sec, tmp_path):
    [asset_id] = add_scenes(sec, tmp_path, 1)
    [read] = sec.search()
    sec.update_annotation(asset_id, read["annotations"][0]["id"], label="van")
    sec.add_annotation(asset_id, {"label": "night"})
    sec.set_values("speed", {asset_id: 9})
    [edited] = sec.search()
    sec.add_assets([{"uri": tmp_path / "0000.jpg", "metadata": read["metadata"], "annotations": read["annotations"]}])
    assert list(sec.search()) == [read]
    [change] = sec.history(asset_id, limit=1)
    assert ("van", "car") in [(each.get("before"), each.get("after")) for each in change["differences"]]
    assert sec.undo(change["id"]).problems == []
    assert list(sec.search()) == [edited]
