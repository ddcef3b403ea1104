"""Splitting a set, and continuing the split."""

import shutil

import pytest

from scenebox import Conflict, InvalidInput, QueryError, SceneBoxWarning
from tests.splits.helpers import add_drives
from tests.support.images import write_image

pytestmark = pytest.mark.filterwarnings("ignore:.*have not been measured")
RATIOS = {"train": 0.8, "val": 0.2}


def get_parts_by_id(sec, split):
    return {id_: part for part, set_id in split.items() for id_ in sec.assets_in_set(set_id)}


@pytest.mark.slow
def test_a_split_keeps_drives_together_reports_its_ratios_and_continues(sec, tmp_path):
    add_drives(sec, tmp_path, range(250))
    sec.create_set("All", "n != -1 and not exists(left)", live=True)
    split = sec.split_set("All", RATIOS, group_by="drive", stratify_by="label")
    assert (split, split.ratios, split.groups) == ({"train": "all-train", "val": "all-val"}, RATIOS, 50)
    assert split.strata == [
        {"value": "car", "counts": {"train": 180, "val": 45}},
        {"value": "bear", "counts": {"train": 20, "val": 5}},
    ]
    before = get_parts_by_id(sec, split)
    assert get_parts_by_id(sec, sec.split_set("all", RATIOS, "drive", "label", seed=1)) != before

    [val_drive] = [each["metadata"]["drive"] for each in sec.search('in_set("all-val")', limit=1)]
    left = [each["id"] for each in sec.search(f"drive = {val_drive}")]
    for id_ in left:
        sec.update_metadata(id_, {"left": True})
    [latecomer] = add_drives(sec, tmp_path, [999], lambda n: {"drive": float(val_drive)})
    add_drives(sec, tmp_path, range(250, 500))
    again = sec.split_set("all", {"val": 20, "train": 80}, group_by="drive", stratify_by="label")
    after = get_parts_by_id(sec, again)
    assert (again, again.kept, again.moved, after[latecomer]) == (split, 245, 0, "val")
    assert {id_: after.get(id_) for id_ in before} == before | dict.fromkeys(left)
    assert again.ratios == pytest.approx(RATIOS, abs=0.02)
    assert sec.leak_report("all-train", "all-val", group_by="drive").ok


@pytest.mark.slow
def test_duplicates_are_one_group_and_a_late_one_pulls_its_group_into_training(sec, tmp_path):
    for number in range(20):
        write_image(tmp_path / f"{number}.png", number, (96, 72))
        write_image(tmp_path / f"{number}-small.png", number, (64, 48))
    shutil.copy(tmp_path / "0.png", tmp_path / "copy.png")
    sec.index(tmp_path, set_id="all")
    with pytest.warns(SceneBoxWarning, match="41 of the assets have not been measured"):
        unmeasured = sec.split_set("all", RATIOS)
    assert unmeasured.groups == 40
    sec.enrich()
    leaks = sec.leak_report("all-train", "all-val")
    assert (leaks.counts["asset.sha256"], leaks.counts["asset.duplicate_group"]) == (0, len(leaks.ids))
    assert sec.count(leaks.query) == len(leaks.ids) > 0

    with pytest.warns(SceneBoxWarning) as caught:
        continued = sec.split_set("all", RATIOS)
    assert f"{len(leaks.ids)} of the assets had to move" in str(caught[-1].message)
    assert (continued.groups, {get_parts_by_id(sec, continued)[id_] for id_ in leaks.ids}) == (20, {"train"})
    assert sec.leak_report("all-train", "all-val").ok


def test_what_cannot_be_reached_or_is_unknown_gives_a_warning(sec, tmp_path):
    add_drives(sec, tmp_path, range(100), lambda n: {"drive": "one"} if n > 1 else {"speed": n})
    sec.create_set("all", "")
    with pytest.warns(SceneBoxWarning) as caught:
        assert sec.split_set("all", RATIOS, group_by="drive").counts == {"train": 98, "val": 2}
    messages = " ".join(str(each.message) for each in caught)
    assert "val has 2.0% of the assets, not 20.0%" in messages
    assert "2 of the assets have no drive" in messages
    binned = sec.split_set("all", RATIOS, stratify_by="n").strata
    assert binned[0] == {"value": "0 to 9", "counts": {"train": 8, "val": 2}}
    with pytest.warns(SceneBoxWarning, match="has 0.0%"):
        assert sec.split_set(sec.create_set("empty"), RATIOS).counts == {"train": 0, "val": 0}


def test_a_faulty_split_changes_nothing(server, sec, tmp_path):
    add_drives(sec, tmp_path, range(10))
    sec.create_set("all", "", live=True)
    for ratios, words in (
        ({"train": 0.8, "val": 0.1}, "add up to 0.9"),
        ({"train": 1}, "2 to 20 parts"),
        ({"train": 1, "val": 0}, "above 0"),
        ({"train": 0.5, "val": "0.5"}, "above 0"),
        ({"Val": 0.5, "val": 0.5}, "same name"),
    ):
        with pytest.raises(InvalidInput, match=words):
            sec.split_set("all", ratios)
    with pytest.raises(QueryError, match="Did you mean drive"):
        sec.split_set("all", RATIOS, group_by="drives")
    sec.create_set("all-train")
    split = sec.split_set("all", RATIOS)
    assert (split["train"], sec.assets_in_set("all-train")) == ("all-train-2", [])
    before = get_parts_by_id(sec, split)
    server.api("PATCH", f"projects/{sec.project}/sets/all-val/", json={"locked": True})
    add_drives(sec, tmp_path, range(10, 20))
    with pytest.raises(Conflict, match="all-val is locked"):
        sec.split_set("all", RATIOS)
    assert get_parts_by_id(sec, split) == before


def test_thirds_are_one_split_however_they_are_written_and_training_wins_a_tie(sec, tmp_path):
    ids = add_drives(sec, tmp_path, range(30), lambda n: {"drive": n})
    sec.create_set("all", "")
    first = sec.split_set("all", {"test": 2 / 3, "train": 1 / 3}, "drive")
    tested = sec.assets_in_set("all-test")[0]
    for id_ in (tested, sec.assets_in_set("all-train")[0]):
        sec.update_metadata(id_, {"drive": "one"})
    with pytest.warns(SceneBoxWarning, match="1 of the assets had to move"):
        again = sec.split_set("all", {"test": 66.67, "train": 33.33}, "drive")
    assert (again, get_parts_by_id(sec, again)[tested], len(get_parts_by_id(sec, again))) == (first, "train", len(ids))
