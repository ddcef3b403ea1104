"""Links that stay inside a source are followed, and each file still has one asset."""

import pytest
from django.contrib.auth.models import User

from curation.accounts.access import Caller
from curation.assets.sources import register_source
from tests.support.callers import user
from tests.support.images import write_image, write_text

ROW = "0 0.5 0.5 0.5 0.5\n"
BOX = [("cup", [8, 6, 16, 12])]
DATA_YAML = "train: images/train\nnames: [cup]\n"


def link(index, key, target):
    (index.source / key).parent.mkdir(parents=True, exist_ok=True)
    (index.source / key).symlink_to(target)


def paths(index):
    return sorted(uri.removeprefix(f"{index.source}/") for uri in index.project.assets.values_list("uri", flat=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("image", "labels", "links"),
    [
        ("images/train/a.jpg", "set/labels/train/a.txt", {"set/images": "../images"}),
        ("pool/a.jpg", "set/labels/train/a.txt", {"set/images/train": "../../pool"}),
        ("set/images/train/a.jpg", "round2/train/a.txt", {"set/labels": "../round2"}),
        ("pool/train/a.jpg", "round2/train/a.txt", {"set/images": "../pool", "set/labels": "../round2"}),
    ],
)
def test_labels_and_splits_reach_an_image_through_links(index, image, labels, links):
    write_image(index.source / image)
    write_text(index.source / labels, ROW)
    write_text(index.source / "set/data.yaml", DATA_YAML)
    for key, target in links.items():
        link(index, key, target)
    index()
    assert (paths(index), index.problems) == ([image], [])
    assert (index.asset(image)[1], index.fields(image)) == (BOX, {"split": "train"})
    assert (index(), index.problems) == ([], [])


def test_a_table_names_images_through_a_link(index):
    write_image(index.source / "pool/a.jpg")
    write_text(index.source / "set/meta.csv", "file,speed\na.jpg,3\n")
    link(index, "set/images", "../pool")
    index()
    assert (index.fields("pool/a.jpg"), index.problems) == ({"speed": 3}, [])


def test_a_link_out_of_the_indexed_folder_is_followed_within_the_source(index):
    write_image(index.source / "pool/train/a.jpg")
    write_image(index.source / "unrelated/b.jpg", seed=1)
    write_text(index.source / "set/labels/train/a.txt", ROW)
    write_text(index.source / "set/data.yaml", DATA_YAML)
    link(index, "set/images", "../pool")
    link(index, "set/again", "../pool/train")
    link(index, "pool/back", "../set")
    register_source(index.project, str(index.source), User.objects.get(username="admin"))
    index.caller = Caller(user(index.project, "curator"))

    index("set", set_id="found")
    assert paths(index) == ["pool/train/a.jpg"]
    assert (index.asset("pool/train/a.jpg")[1], index.problems) == (BOX, [])
    assert index.project.sets.get().members.count() == 1
    index()
    assert paths(index) == ["pool/train/a.jpg", "unrelated/b.jpg"]


def test_loops_end_and_what_is_not_followed_is_said(index, tmp_path):
    write_image(index.source / "a/1.jpg")
    write_image(index.source / ".cache/2.jpg", seed=1)
    write_image(tmp_path / "private/3.jpg", seed=2)
    links = {"a/up": "..", "a/to-b": "../b", "b/to-a": "../a", "self": "self", "cached": ".cache", "out": "../private"}
    for key, target in (links | {"b/twin.jpg": "../a/1.jpg", "b/only.jpg": "../.cache/2.jpg"}).items():
        link(index, key, target)
    index()
    assert paths(index) == ["a/1.jpg", "b/only.jpg", "b/twin.jpg"]
    expected = {"b/twin.jpg": "duplicates", "cached": "hidden", "out": "leads out", "self": "Too many levels"}
    assert [path for path, _ in index.problems] == list(expected)
    assert all(expected[path] in reason for path, reason in index.problems)


def test_assets_follow_a_folder_that_has_left_a_link_in_its_place(index):
    write_image(index.source / "images/a.jpg")
    write_text(index.source / "labels/a.txt", ROW)
    write_text(index.source / "classes.txt", "cup")
    index()
    asset_id = index.get("images/a.jpg").pk
    (index.source / "images").rename(index.source / "archive 2024")
    link(index, "images", "archive 2024")
    index()
    assert (paths(index), index.problems) == (["archive 2024/a.jpg"], [])
    assert (index.get("archive 2024/a.jpg").pk, index.asset("archive 2024/a.jpg")[1]) == (asset_id, BOX)
