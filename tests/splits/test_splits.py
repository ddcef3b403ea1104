import shutil
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from curation.enrichment.components import merge_by_code
from curation.splits.assignment import UNASSIGNED, Assets, assign
from curation.splits.chance import lots_of
from curation.splits.views import read_ratios
from scenebox import Conflict, InvalidInput, QueryError, SceneBoxWarning
from tests.support.images import write_image

pytestmark = pytest.mark.filterwarnings("ignore:.*have not been measured")
RATIOS = {"train": 0.8, "val": 0.2}
an_asset = st.tuples(st.integers(0, 25), st.lists(st.integers(0, 3), max_size=3))
some_ratios = st.lists(st.integers(1, 9), min_size=2, max_size=4).map(lambda each: [n / sum(each) for n in each])


def assigned(assets, ratios, seed=0, earlier=(), gone=()):
    """Each asset is its drive and its labels."""
    rows = np.arange(len(assets))
    groups = merge_by_code(rows, rows, np.array([drive for drive, _ in assets], int))
    pairs = np.array([(row, label) for row, (_, labels) in enumerate(assets) for label in labels], int).reshape(-1, 2)
    before = np.array([*earlier, *[UNASSIGNED] * (len(assets) - len(earlier))], int)
    return assign(
        Assets(groups, before, ~np.isin(rows, gone), lots_of(rows, seed), *pairs.T), ratios, [False] * len(ratios)
    ).tolist()


@given(st.lists(st.lists(an_asset, max_size=25), max_size=4), some_ratios, st.integers(), st.lists(st.integers(0, 30)))
def test_no_group_lies_on_two_sides_and_none_moves_as_the_set_grows(additions, ratios, seed, gone):
    assets, parts = [], []
    for more in additions:
        assets += more
        earlier, parts = parts, assigned(assets, ratios, seed, parts, [row for row in gone if row < len(parts)])
        assert parts[: len(earlier)] == earlier
        assert set(parts) <= set(range(len(ratios)))
        assert len({(drive, part) for (drive, _), part in zip(assets, parts, strict=True)}) == len(dict(assets))


@given(st.lists(an_asset, min_size=1, max_size=40), some_ratios, st.integers())
def test_every_part_gets_a_group_if_there_are_enough(assets, ratios, seed):
    assert len(set(assigned(assets, ratios, seed))) == min(len(ratios), len(dict(assets)))


@given(st.lists(st.integers(1, 60), min_size=1, max_size=5), some_ratios, st.integers())
def test_without_groups_each_stratum_is_split_to_within_two_assets(sizes, ratios, seed):
    labels = [label for label, size in enumerate(sizes) for _ in range(size)]
    counts = Counter(zip(labels, assigned([(n, [label]) for n, label in enumerate(labels)], ratios, seed), strict=True))
    for label, size in enumerate(sizes):
        assert all(abs(counts[label, part] - size * ratio) <= 2 for part, ratio in enumerate(ratios))


def add(sec, folder, numbers, metadata=lambda n: {"drive": n // 5}):
    """One in ten has a rare label."""
    sec.add_source(folder)
    records = (
        {
            "uri": folder / f"{n}.jpg",
            "metadata": {"n": n, **metadata(n)},
            "annotations": [{"label": "car" if n % 50 > 4 else "bear"}],
        }
        for n in numbers
    )
    return sec.add_assets(records, probe=False)


def sides_of(sec, split):
    return {id_: part for part, set_id in split.items() for id_ in sec.assets_in_set(set_id)}


def test_a_split_keeps_drives_together_reports_its_ratios_and_continues(sec, tmp_path):
    add(sec, tmp_path, range(250))
    sec.create_set("All", "n != -1 and not exists(left)", live=True)
    split = sec.split_set("All", RATIOS, group_by="drive", stratify_by="label")
    assert (split, split.ratios, split.groups) == ({"train": "all-train", "val": "all-val"}, RATIOS, 50)
    assert split.strata == [
        {"value": "car", "counts": {"train": 180, "val": 45}},
        {"value": "bear", "counts": {"train": 20, "val": 5}},
    ]
    before = sides_of(sec, split)
    assert sides_of(sec, sec.split_set("all", RATIOS, "drive", "label", seed=1)) != before

    [val_drive] = [each["metadata"]["drive"] for each in sec.search('in_set("all-val")', limit=1)]
    left = [each["id"] for each in sec.search(f"drive = {val_drive}")]
    for id_ in left:
        sec.update_metadata(id_, {"left": True})
    [latecomer] = add(sec, tmp_path, [999], lambda n: {"drive": float(val_drive)})
    add(sec, tmp_path, range(250, 500))
    again = sec.split_set("all", {"val": 20, "train": 80}, group_by="drive", stratify_by="label")
    after = sides_of(sec, again)
    assert (again, again.kept, again.moved, after[latecomer]) == (split, 245, 0, "val")
    assert {id_: after.get(id_) for id_ in before} == before | dict.fromkeys(left)
    assert again.ratios == pytest.approx(RATIOS, abs=0.02)
    assert sec.leak_report("all-train", "all-val", group_by="drive").ok


def test_duplicates_are_one_group_and_a_late_one_pulls_its_group_into_training(sec, tmp_path):
    for number in range(20):
        write_image(tmp_path / f"{number}.png", number, (96, 72))
        write_image(tmp_path / f"{number}-small.png", number, (64, 48))
    shutil.copy(tmp_path / "0.png", tmp_path / "copy.png")
    sec.index(tmp_path, set_id="all")
    with pytest.warns(SceneBoxWarning, match="41 of the assets have not been measured"):
        blind = sec.split_set("all", RATIOS)
    assert blind.groups == 40
    sec.enrich()
    leaks = sec.leak_report("all-train", "all-val")
    assert (leaks.counts["asset.sha256"], leaks.counts["asset.duplicate_group"]) == (0, len(leaks.ids))
    assert sec.count(leaks.query) == len(leaks.ids) > 0

    with pytest.warns(SceneBoxWarning) as caught:
        mended = sec.split_set("all", RATIOS)
    assert f"{len(leaks.ids)} of the assets had to move" in str(caught[-1].message)
    assert (mended.groups, {sides_of(sec, mended)[id_] for id_ in leaks.ids}) == (20, {"train"})
    assert sec.leak_report("all-train", "all-val").ok


def test_a_leak_report_names_each_assets_first_cause(sec, tmp_path):
    sec.add_source(tmp_path)
    seeds = {"shared": 0, "a": 1, "a-copy": 1, "b": 2, "b-sibling": 3, "clean": 4}
    records = [
        {"uri": write_image(tmp_path / f"{name}.jpg", seed), "metadata": {"at": [name[0], name]}}
        for name, seed in seeds.items()
    ]
    shared, a, copy, b, sibling, clean = sec.add_assets(records)
    version = sec.commit_set(sec.create_set("train", ids=[shared, a, b]))
    sec.create_set("val", ids=[shared, copy, sibling, clean])
    report = sec.leak_report(version, "val", group_by="at")
    assert report.counts == {"asset.id": 1, "asset.sha256": 1, "asset.duplicate_group": 0, "at": 1}
    assert sec.remove_assets_from_set("val", report.query) == 3
    assert sec.assets_in_set("val") == [clean]
    with pytest.raises(Conflict, match="locked"):
        sec.add_assets_to_set(report.query.split('"')[1], ids=[clean])


def test_what_cannot_be_reached_or_is_unknown_is_said(sec, tmp_path):
    add(sec, tmp_path, range(100), lambda n: {"drive": "one"} if n > 1 else {"speed": n})
    sec.create_set("all", "")
    with pytest.warns(SceneBoxWarning) as caught:
        assert sec.split_set("all", RATIOS, group_by="drive").counts == {"train": 98, "val": 2}
    said = " ".join(str(each.message) for each in caught)
    assert "val has 2.0% of the assets, not 20.0%" in said
    assert "2 of the assets have no drive" in said
    binned = sec.split_set("all", RATIOS, stratify_by="n").strata
    assert binned[0] == {"value": "0 to 9", "counts": {"train": 8, "val": 2}}
    with pytest.warns(SceneBoxWarning, match="has 0.0%"):
        assert sec.split_set(sec.create_set("empty"), RATIOS).counts == {"train": 0, "val": 0}


def test_a_faulty_split_changes_nothing(server, sec, tmp_path):
    add(sec, tmp_path, range(10))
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
    before = sides_of(sec, split)
    server.api("PATCH", f"projects/{sec.project}/sets/all-val/", json={"locked": True})
    add(sec, tmp_path, range(10, 20))
    with pytest.raises(Conflict, match="all-val is locked"):
        sec.split_set("all", RATIOS)
    assert sides_of(sec, split) == before


def test_sets_are_combined_and_sampled(sec, tmp_path):
    ids = add(sec, tmp_path, range(200))
    low, high = sec.create_set("low", "n < 120"), sec.create_set("high", "n >= 100")
    for operation, expected in {"union": ids, "intersection": ids[100:120], "difference": ids[:100]}.items():
        assert sec.assets_in_set(sec.combine_sets(operation, operation, [low, high])) == expected

    first, same, larger, other = (
        set(sec.assets_in_set(sec.sample_set(f"sample {n}", "union", count, seed)))
        for n, (count, seed) in enumerate([(30, 1), (30, 1), (60, 1), (30, 2)])
    )
    assert (len(first), first == same, first < larger, len(first & other) < 15) == (30, True, True, True)
    for count, bears in ((30, 15), (100, 20)):
        balanced = sec.sample_set(f"even {count}", "union", count, balance_by="label")
        assert [sec.count(f'in_set("{balanced}") and object(label = "{name}")') for name in ("bear", "car")] == [
            bears,
            count - bears,
        ]
    with pytest.warns(SceneBoxWarning, match="only 20 assets"):
        sec.sample_set("too many", "intersection", 21)


@pytest.mark.parametrize(
    "typed", ["train 80, val 20", "\ufefftrain: 80%; val=20 %", " train\xa080,val\t20,", "train 80,0 / val 20.0"]
)
def test_ratios_read_the_same_however_they_are_typed(typed):
    assert read_ratios(typed) == {"train": 80, "val": 20}


def test_whole_numbers_are_classes_and_fractions_are_balanced_over_their_range(sec, tmp_path):
    add(sec, tmp_path, range(400), lambda n: {"class_id": n % 80 if n < 160 else 0, "speed": (n / 40) ** 3 + 0.5})
    sec.create_set("all", "")
    strata = sec.split_set("all", {"a": 0.5, "b": 0.5}, stratify_by="class_id").strata
    assert [each["counts"] for each in strata[1:]] == [{"a": 1, "b": 1}] * 79
    even = sec.sample_set("even", "all", 100, balance_by="speed")
    assert sec.count(f'in_set("{even}") and speed > 497.2') == 50


def test_thirds_are_one_split_however_they_are_written_and_training_wins_a_tie(sec, tmp_path):
    ids = add(sec, tmp_path, range(30), lambda n: {"drive": n})
    sec.create_set("all", "")
    first = sec.split_set("all", {"test": 2 / 3, "train": 1 / 3}, "drive")
    for id_ in (tested := sec.assets_in_set("all-test")[0], sec.assets_in_set("all-train")[0]):
        sec.update_metadata(id_, {"drive": "one"})
    with pytest.warns(SceneBoxWarning, match="1 of the assets had to move"):
        again = sec.split_set("all", {"test": 66.67, "train": 33.33}, "drive")
    assert (again, sides_of(sec, again)[tested], len(sides_of(sec, again))) == (first, "train", len(ids))


def test_versions_leak_by_what_they_froze(sec, tmp_path):
    sec.add_source(tmp_path)
    track = [{"label": "car", "track": 7}]
    records = [
        {"uri": write_image(tmp_path / f"{n}.jpg", n // 2), "annotations": track * (n % 3 == 0)} for n in range(4)
    ]
    ids = sec.add_assets(records)
    train, val = (sec.commit_set(sec.create_set(name, ids=some)) for name, some in (("a", ids[:1]), ("b", ids[1:])))
    sec.add_assets([{"uri": write_image(tmp_path / "0.jpg", 9), "annotations": []}])
    with pytest.warns(SceneBoxWarning, match="have no object.track"):
        assert [sec.leak_report(*pair, "object.track").ids for pair in (("a", "b"), (train, val))] == [[], ids[1::2]]
