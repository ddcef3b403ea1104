"""Assets follow their originals, which are found by their digests."""

import shutil

import pytest

from curation.indexing import moves
from curation.indexing.moves import pair_by_path
from tests.support.images import by_path, streamed, voc_text, write_coco, write_image, write_images, write_text

BOX = {"bbox": [1, 2, 3, 4]}


@pytest.fixture
def ids(index):
    """Index old/a.jpg with COCO labels and old/b.jpg with VOC's, correct both, and return their ids."""
    for seed, name in enumerate("ab"):
        write_image(index.source / "old" / f"{name}.jpg", seed)
    write_coco(index.source / "old" / "labels.json", {"a.jpg": [BOX, {"bbox": [9, 9, 5, 5], "category_id": 2}]})
    write_text(index.source / "old" / "b.xml", voc_text(("fox", 1, 1, 5, 5)))
    write_text(index.source / "old" / "table.csv", "file,w\na.jpg,rain\nb.jpg,sun")
    index()
    index.relabel("old/a.jpg", "cat", "lynx")
    index.relabel("old/b.jpg", "fox", "wolf")
    index.edit("old/b.jpg", metadata={"w": "mine"})
    return [index.get(f"old/{name}.jpg").pk for name in "ab"]


def assert_kept(index, ids, first, second):
    assert [index.get(key).pk for key in (first, second)] == ids
    assert [index.labels(key) for key in (first, second)] == [["dog", "lynx"], ["wolf"]]
    assert [index.fields(key)["w"] for key in (first, second)] == ["rain", "mine"]
    assert not any("missing" in index.get(key).properties for key in (first, second))
    assert index.conflicts() == []


def move(index, old, new):
    (index.source / new).parent.mkdir(parents=True, exist_ok=True)
    (index.source / old).rename(index.source / new)


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["", "new"])
def test_a_renamed_folder_keeps_its_assets_and_their_label_files(index, ids, folder):
    move(index, "old", "new")
    index(folder)
    assert (index.counts("moved", "added", "updated", "missing"), index.problems) == ((2, 0, 0, 0), [])
    assert_kept(index, ids, "new/a.jpg", "new/b.jpg")
    assert (index.get("new/a.jpg").properties["folder"], index.job.held_files.count()) == ("new", 0)
    write_coco(index.source / "new" / "labels.json", {"a.jpg": [BOX]})
    index(folder)
    assert (index.labels("new/a.jpg"), index.counts("moved", "conflicts")) == (["lynx"], (0, 0))


def test_a_renamed_file_keeps_the_labels_of_files_that_still_have_its_old_name(index, ids):
    move(index, "old/a.jpg", "old/x.jpg")
    move(index, "old/b.jpg", "old/y.jpg")
    for _ in range(2):
        index()
        assert_kept(index, ids, "old/x.jpg", "old/y.jpg")


@pytest.mark.slow
@pytest.mark.parametrize("batch_size", [1, 500])
def test_swapped_files_keep_their_assets(index, ids, monkeypatch, batch_size):
    monkeypatch.setattr(moves, "ASSETS_PER_WRITE", batch_size)
    for old, new in (("a", "t"), ("b", "a"), ("t", "b")):
        move(index, f"old/{old}.jpg", f"old/{new}.jpg")
    index()
    assert index.counts("moved", "added", "missing") == (2, 0, 0)
    assert_kept(index, ids, "old/b.jpg", "old/a.jpg")
    for name in ("labels.json", "b.xml", "table.csv"):
        (index.source / "old" / name).touch()
    index()
    assert_kept(index, ids, "old/b.jpg", "old/a.jpg")


@pytest.mark.slow
def test_an_asset_whose_file_is_moved_over_is_missing_and_can_come_back(index, ids):
    shutil.copy(index.source / "old/b.jpg", index.source.parent / "backup.jpg")
    move(index, "old/a.jpg", "old/b.jpg")
    index()
    assert (index.get("old/b.jpg").pk, index.counts("moved", "missing")) == (ids[0], (1, 1))
    assert any("moved over it" in reason for _, reason in index.problems)
    move(index, "../backup.jpg", "old/c.jpg")
    index()
    assert_kept(index, ids, "old/b.jpg", "old/c.jpg")


@pytest.mark.slow
def test_a_move_is_noticed_a_run_later_and_in_the_trash(index, ids):
    index.edit("old/b.jpg", trashed=True)
    move(index, "old", "../away")
    index()
    move(index, "../away", "new")
    index()
    assert_kept(index, ids, "new/a.jpg", "new/b.jpg")
    assert (index.counts("added"), list(index.project.assets.values_list("pk", flat=True))) == ((0,), ids[:1])


@pytest.mark.slow
def test_a_copy_is_a_new_asset_also_after_its_original_has_gone(index, ids):
    shutil.copy(index.source / "old/a.jpg", index.source / "copy.jpg")
    index()
    assert (index.counts("added", "moved"), index.labels("copy.jpg"), index.problems) == ((1, 0), [], [])
    (index.source / "old/a.jpg").unlink()
    index()
    assert [(path, "copy.jpg" in reason) for path, reason in index.problems] == [("old/a.jpg", True)]


def test_two_copies_of_a_vanished_file_are_reported_and_nothing_is_guessed(index, ids):
    shutil.copy(index.source / "old/a.jpg", index.source / "x.jpg")
    move(index, "old/a.jpg", "y.jpg")
    index()
    assert (index.counts("added", "moved", "missing"), index.get("old/a.jpg").pk) == ((2, 0, 1), ids[0])
    [(_, reason)] = index.problems
    assert all(words in reason for words in ("ambiguous", "old/a.jpg", "x.jpg", "y.jpg"))


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (
            ["a/1/x", "a/2/x", "a/2/y"],
            ["b/2/x", "b/1/x", "b/2/y"],
            {"b/1/x": "a/1/x", "b/2/x": "a/2/x", "b/2/y": "a/2/y"},
        ),
        (["1/a/x", "2/a/x"], ["2/b/x", "1/b/x"], {"1/b/x": "1/a/x", "2/b/x": "2/a/x"}),
        (["a/x"], ["b/x", "c/x"], {}),
        (["a/x", "a/y"], ["a/z"], {}),
    ],
)
def test_identical_files_are_told_apart_only_by_their_paths(old, new, expected):
    assert pair_by_path(old, new) == expected


@pytest.mark.slow
def test_sets_and_old_versions_outlast_a_renamed_source(sec, tmp_path):
    write_images(tmp_path / "old", 3)
    write_image(tmp_path / "old" / "twin.jpg", 0)
    sec.index(tmp_path / "old", set_id="all")
    before, version = {path: asset["id"] for path, asset in by_path(sec).items()}, sec.commit_set("all")
    (tmp_path / "old").rename(tmp_path / "new")
    report = sec.index(tmp_path / "new")
    assert (report.moved, report.added, report.problems) == (4, 0, [])
    assert {path: asset["id"] for path, asset in by_path(sec, 'in_set("all")').items()} == before
    assert sec.verify(version).ok
    for reference in (version, "all"):
        samples = streamed(sec.get_streamable_set(reference), decode="bytes")
        assert all(data == (tmp_path / "new" / path).read_bytes() for path, (data, _, _) in samples.items())
