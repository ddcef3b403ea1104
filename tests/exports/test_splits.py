"""Exporting several sets as the splits of one dataset, and sets whose originals are missing or unusual."""

import json
import shutil
import warnings

import pytest
import yaml
from PIL import Image
from pycocotools.coco import COCO

from scenebox import IntegrityError, InvalidInput
from scenebox.errors import Conflict
from tests.support.images import by_path, labels_by_path, picture, reasons, write_image, write_images, write_text
from tests.support.needs import CHECKOUT

SQUARE = {"label": "cup", "polygons": [[[2, 2], [12, 2], [12, 12], [2, 12]]]}


@pytest.fixture
def ids(sec, tmp_path):
    """Create the set "all" of six labelled images, whose own field says that all are for training."""
    sec.add_source(tmp_path)
    images = write_images(tmp_path / "source", 6)
    ids = sec.add_assets({"uri": image, "annotations": [SQUARE], "metadata": {"split": "train"}} for image in images)
    sec.create_set("all", ids=ids)
    return ids


def get_names(sec, set_id):
    return {path.rpartition("/")[2] for path in by_path(sec, f'in_set("{set_id}")')}


@pytest.mark.slow
def test_the_parts_of_a_split_export_as_one_dataset(sec, ids, tmp_path):
    with warnings.catch_warnings(action="ignore"):
        parts = sec.split_set("all", {"train": 4 / 6, "Val (night)": 2 / 6})
    out, expected = tmp_path / "out", [get_names(sec, set_id) for set_id in parts.values()]
    report = sec.export_set(parts, "yolo", out)
    assert (report.version, report.splits) == (None, {"train": "all-train@v1", "val-night": "all-val-night@v1"})
    config = yaml.safe_load((out / "data.yaml").read_text())
    listed = [[out / line for line in (out / config[key]).read_text().split()] for key in ("train", "val")]
    assert [{file.name for file in files if file.exists()} for files in listed] == expected
    assert "leak" not in reasons(report)

    sec.export_set(parts, "coco", out)
    files = [COCO(out / f"annotations/instances_{split}.json") for split in report.splits]
    assert [{image["file_name"][-8:] for image in coco.imgs.values()} for coco in files] == expected
    with pytest.raises(Conflict, match="another set"):
        sec.export_set("all", "yolo", out)
    assert "does not follow the split into all-train" in reasons(sec.export_set("all", "yolo", out, overwrite=True))


@pytest.mark.slow
def test_a_shared_asset_is_reported_and_keeps_the_labels_of_each_version(sec, ids, tmp_path):
    sec.create_set("first", ids=ids[:3])
    sec.commit_set("first")
    sec.add_annotation(ids[0], {"label": "new", "polygons": SQUARE["polygons"]})
    copy = tmp_path / "copy.jpg"
    copy.write_bytes((tmp_path / "source/0002.jpg").read_bytes())
    sec.create_set("second", ids=[*ids[:2], *sec.add_assets([{"uri": copy, "annotations": []}])])
    report = sec.export_set({"train": "first@v1", "val": "second"}, "yolo", out := tmp_path / "out")
    assert "An asset is shared by the splits train and val, which is a leak. Cases: 2." in reasons(report)
    assert "Copies of one file are shared" in reasons(report)
    assert report.added == len(list(out.glob("images/**/*.jpg"))) == 5
    assert yaml.safe_load((out / "data.yaml").read_text())["names"] == {0: "cup", 1: "new"}
    for split, counts in (("train", [1, 1, 1]), ("val", [0, 1, 2])):
        files = (out / f"{split}.txt").read_text().replace("images", "labels").replace(".jpg", ".txt").split()
        assert sorted(len((out / file).read_text().splitlines()) for file in files) == counts

    sec.export_set({"train": "first@v1", "val": "second"}, "jsonl", table := tmp_path / "table.jsonl")
    splits = [json.loads(line)["metadata"]["split"] for line in table.read_text().splitlines()]
    assert splits == ["train"] * 3 + ["val"] * 3


def test_faulty_splits_are_refused(sec, ids, tmp_path):
    for splits, message in [
        ({}, "Give 1 to 100"),
        ({"..": "all"}, "needs a letter"),
        ({"a": "all", "A": "all"}, "Two"),
    ]:
        with pytest.raises(InvalidInput, match=message):
            sec.export_set(splits, "yolo", tmp_path / "out")
    with pytest.raises(InvalidInput, match="a file for each split"):
        sec.export_set({"train": "all"}, "coco", tmp_path / "out.json")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
@pytest.mark.parametrize("format", ["masks", "imagefolder"])
def test_the_export_can_be_indexed_again(server, sec, ids, tmp_path_factory, format):
    splits = {"train": sec.create_set("first", ids=ids[:4]), "val": sec.create_set("second", ids=ids[4:])}
    sec.export_set(splits, format, out := tmp_path_factory.mktemp("out"))
    fresh = server.new_project(f"{sec.project}-fresh")
    assert fresh.index(out).problems == []
    assert list(labels_by_path(fresh).values()) == [["cup"]] * 6
    assert {tuple(asset["annotations"][0]["bbox"]) for asset in fresh.search()} == {(2, 2, 10, 10)}
    assert fresh.count('split = "val"') == 2


@pytest.mark.slow
def test_assets_without_an_original_can_be_left_out(sec, tmp_path):
    gone, _ = write_images(tmp_path / "source", 2)
    sec.index(gone.parent, set_id="all")
    sec.export_set("all", "csv", out := tmp_path / "out", media=False)
    gone.unlink()
    sec.index(gone.parent)
    with pytest.raises(IntegrityError, match=r"in all, 1 .*0000\.jpg.*skip_missing=True"):
        sec.export_set("all", "csv", out, media=False)
    report = sec.export_set("all", "csv", out, skip_missing=True)
    assert (report.added, [file.name for file in out.glob("media/*")]) == (1, ["0001.jpg"])
    assert reasons(report) == "An asset of all whose original is missing is left out. Cases: 1."
    assert (report.version, [each["id"] for each in sec.sets()]) == ("all-without-missing@v1", ["all"])


def test_images_that_a_trainer_would_skip_are_renamed_or_converted(sec, tmp_path):
    source = write_image(tmp_path / "source" / "a.jfif").parent
    picture(1).save(source / "b.gif")
    write_image(source / "c:.jpg", 2)
    write_image(source / "c_.jpg" / "d.jpg", 3)
    picture(4).save(source / "profile.png", icc_profile=bytes(1_500_000))
    shutil.copy(CHECKOUT / "tests/formats/heic/turned.heic", source)
    write_text(source / "sound.wav", "RIFF")
    sec.index(source, set_id="all", include=["*.wav"])
    report = sec.export_set("all", "yolo", out := tmp_path / "out")
    with Image.open(out / "images/turned.jpg") as photo, Image.open(out / "images/profile.png") as plain:
        facts = by_path(sec)["turned.heic"]["metadata"]["asset"]
        assert (photo.format, photo.size, plain.info) == ("JPEG", (facts["width"], facts["height"]), {})
    assert (out / "images/a.jpg").read_bytes() == (source / "a.jfif").read_bytes()
    with Image.open(out / "images/b.png") as converted, Image.open(source / "b.gif") as original:
        assert (converted.format, converted.tobytes()) == ("PNG", original.convert("RGB").tobytes())
    assert sum(path.is_file() for path in out.glob("images/**/*")) == 6
    for problem in (
        "is renamed to .jpg",
        "is converted to 8-bit RGB",
        "A path that is taken",
        "colour profile",
        "a file asset",
    ):
        assert problem in reasons(report)
    assert "may skip or misread a .gif file" in reasons(sec.export_set("all", "yolo", out, media=False))


def test_keypoint_names_and_skeletons_are_written_back(sec, tmp_path):
    arm = {"id": 1, "name": "arm", "supercategory": "robot", "keypoints": ["base", "tip"], "skeleton": [[1, 2]]}
    pose = {"image_id": 1, "category_id": 1, "bbox": [1, 1, 9, 9], "keypoints": [2, 2, 2, 8, 8, 1]}
    document = {"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": [pose], "categories": [arm]}
    write_text(write_image(tmp_path / "source" / "a.jpg").with_name("keypoints.json"), json.dumps(document))
    sec.index(tmp_path / "source", set_id="all")
    assert sec.export_set("all", "coco", tmp_path / "out.json").problems == []
    assert COCO(tmp_path / "out.json").cats == {1: arm}
