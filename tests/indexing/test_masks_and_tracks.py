"""Masks, trackers' rows and the labeling tools' files, in a source and given to `import_annotations`."""

import json

import numpy as np
import pytest
from PIL import Image

from curation.indexing import multi_asset_files
from curation.indexing.coco_results import get_category_details
from curation.indexing.index_run import IndexRun
from scenebox.geometry import decode_mask
from tests.support.images import by_path, reasons, voc_text, write_coco, write_image, write_text
from tests.support.media import write_video

OPEN_IMAGE = "a123456789abcdef"


def write_mask(path, *values):
    """Write a mask with a stripe for each value."""
    pixels = np.zeros((24, 32), np.uint8)
    pixels[:, : len(values)] = values
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return path


def write_panoptic(path):
    write_mask(path.with_suffix("") / "a.png", 5)
    write_coco(path, {"a.jpg": [{"file_name": "a.png", "segments_info": [{"id": 5, "category_id": 2}]}]})
    path.write_text(path.read_text().replace('"category_id": 1, ', ""))
    return path


def paths(index):
    return sorted(asset.uri.removeprefix(f"{index.source}/") for asset in index.project.assets.all())


def sources(annotations):
    return sorted((a["source"], a["label"], a["type"]) for a in annotations)


@pytest.mark.slow
def test_masks_become_annotations_and_merge_with_edits(index):
    write_image(index.source / "images" / "a.png")
    write_mask(index.source / "masks" / "a.png", 1, 2)
    index()
    assert (paths(index), index.labels("images/a.png")) == (["images/a.png"], ["1", "2"])

    write_text(index.source / "labelmap.txt", "background\ncat\ndog\nbird")
    index()
    assert (index.labels("images/a.png"), index.problems, index()) == (["cat", "dog"], [], [])

    index.relabel("images/a.png", "cat", "lion")
    write_mask(index.source / "masks" / "a.png", 1, 2, 3)
    index()
    assert (index.labels("images/a.png"), index.conflicts()) == (["bird", "dog", "lion"], [])


def test_a_mask_that_is_an_asset_already_stays_one(index):
    write_image(index.source / "images" / "a.png")
    write_mask(index.source / "masks" / "a.png", 1)
    index("masks")
    index()
    assert (paths(index), index.labels("images/a.png")) == (["images/a.png", "masks/a.png"], ["1"])
    assert (index.labels("masks/a.png"), index.counts("missing")) == ([], (0,))
    index.edit("masks/a.png", trashed=True)
    write_mask(index.source / "masks" / "a.png", 2)
    index()
    assert (paths(index), index.labels("images/a.png")) == (["images/a.png"], ["2"])


def test_a_photo_is_never_taken_for_a_mask_without_a_word(index):
    photos = ["shop/hats/a.png", "shop/masks/a.png", "x/images/a.png", "x/masks/a.png", "x/masks/b.png"]
    for seed, path in enumerate(photos):
        write_image(index.source / path, seed)
    index()
    assert (paths(index), index.labels("x/images/a.png")) == (photos[:3], [])
    assert [path for path, _ in index.problems] == ["x/masks/a.png", "x/masks/b.png"]
    index(include=["x/masks/*.png"])
    assert paths(index) == photos


def test_masks_that_are_indexed_as_photos_are_reported(index):
    pairs = {"x/scans/a.png": "x/masks/a.png", "y/in/b.jpg": "y/targets/b.png", "z/c.jpg": "z/c.png"}
    for seed, (photo, mask) in enumerate((pairs | {"rig/left/d.jpg": "rig/infrared/d.png"}).items()):
        write_image(index.source / photo, seed)
        write_mask(index.source / mask, seed + 1)
    index()
    assert [path.rstrip("/") for path, _ in index.problems] == ["x/masks", "y/targets", "z"]
    assert (all("may be masks" in reason for _, reason in index.problems), len(paths(index))) == (True, 8)


def test_masks_stand_beside_boxes_and_cityscapes_finds_its_images(index):
    write_image(index.source / "voc" / "JPEGImages" / "a.jpg")
    write_mask(index.source / "voc" / "SegmentationClass" / "a.png", 1)
    write_text(index.source / "voc" / "labelmap.txt", "background\ncat")
    photo = "leftImg8bit_trainvaltest/leftImg8bit/val/ulm/ulm_1_leftImg8bit.png"
    write_image(index.source / photo)
    for kind in ("labelIds", "color"):
        write_mask(index.source / f"gtFine_trainvaltest/gtFine/val/ulm/ulm_1_gtFine_{kind}.png", 7)
    index()
    write_text(index.source / "voc" / "Annotations" / "a.xml", voc_text(("cat", 1, 2, 3, 4)))
    index()
    both = [("SegmentationClass", "cat", "mask"), ("ground_truth", "cat", "box")]
    assert sources(index.annotations("voc/JPEGImages/a.jpg")) == both
    assert (index.labels(photo), index.fields(photo), len(paths(index))) == (["road"], {"split": "val"}, 2)
    assert ([path for path, _ in index.problems], index()) == (["voc/SegmentationClass/a.png"], [])


def test_a_panoptic_file_follows_its_pictures(index):
    write_image(index.source / "images" / "a.jpg")
    write_panoptic(index.source / "panoptic_things.json")
    index()
    assert (paths(index), index.asset("images/a.jpg")[1]) == (["images/a.jpg"], [("dog", [0, 0, 1, 24])])
    assert index.problems == []
    write_mask(index.source / "panoptic_things" / "a.png", 5, 5)
    index()
    assert index.asset("images/a.jpg")[1] == [("dog", [0, 0, 2, 24])]


def test_panoptic_pictures_say_why_they_are_unused_where_instances_win(index):
    write_image(index.source / "images" / "a.jpg")
    write_panoptic(index.source / "annotations" / "panoptic_all.json")
    write_coco(index.source / "annotations" / "instances_all.json", {"a.jpg": [{"bbox": [1, 2, 3, 4]}]})
    for _ in range(2):
        index()
        assert (index.labels("images/a.jpg"), paths(index)) == (["cat"], ["images/a.jpg"])
        assert [path for path, _ in index.problems] == [f"annotations/panoptic_all{end}" for end in (".json", "/a.png")]
        assert all("import_annotations" in reason and "no indexed" not in reason for _, reason in index.problems)


def write_open_images(folder, masks):
    """Write a table with two masks of one image. Only the first has its picture, at twice the image's size."""
    names = [f"{OPEN_IMAGE}_m01_0000000{n}.png" for n in "ab"]
    rows = "".join(f"{name},{OPEN_IMAGE},/m/01,0,0.25,0,0.5\n" for name in names)
    write_text(folder / "labels/class-descriptions.csv", "/m/01,Cup")
    write_text(
        folder / "labels/segmentations.csv", f"MaskPath,ImageID,LabelName,BoxXMin,BoxXMax,BoxYMin,BoxYMax\n{rows}"
    )
    (folder / masks).mkdir(parents=True)
    Image.fromarray(np.pad(np.ones((24, 16), bool), ((0, 24), (0, 48)))).save(folder / masks / names[0])
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("masks", ["labels/masks/A", "train-masks-a"])
def test_open_images_masks_are_read_at_their_images_size_and_stand_beside_its_boxes(index, masks):
    image = f"data/{OPEN_IMAGE}.jpg"
    write_image(index.source / image)
    write_open_images(index.source, masks)
    index()
    mask, box = index.annotations(image)
    assert (paths(index), mask["label"], mask["type"], box["type"]) == ([image], "Cup", "mask", "box")
    assert np.array_equal(decode_mask(mask["mask"]), np.pad(np.ones((12, 8)), ((0, 12), (0, 24))))
    assert [(path, "0000000b.png" in reason) for path, reason in index.problems] == [("labels/segmentations.csv", True)]
    write_text(index.source / "labels/z.csv", f"ImageID,LabelName,XMin,XMax,YMin,YMax\n{OPEN_IMAGE},/m/01,0,1,0,1")
    index()
    found = [("ground_truth", "Cup", "box"), ("segmentations", "Cup", "box"), ("segmentations", "Cup", "mask")]
    assert (sources(index.annotations(image)), index()) == (found, [])


def test_labelme_follows_its_path_out_of_its_folder(index):
    write_image(index.source / "images" / "a.jpg")
    shapes = [{"label": "cat", "points": [[1, 2], [3, 4]], "shape_type": "rectangle"}]
    write_text(index.source / "done" / "a.json", json.dumps({"shapes": shapes, "imagePath": "..\\images\\a.jpg"}))
    index()
    assert (index.labels("images/a.jpg"), index.problems) == (["cat"], [])


def test_fractions_in_a_format_of_pixels_are_reported(index):
    write_image(index.source / "a.jpg")
    write_text(index.source / "a.xml", voc_text(("cat", 0.1, 0.1, 0.4, 0.5)))
    index()
    assert [(path, "fractions" in reason) for path, reason in index.problems] == [("a.xml", True)]


def test_a_crowded_file_is_written_in_parts_and_its_categories_are_kept(index, monkeypatch):
    boxes = {f"{n}.jpg": [{"bbox": [1, 2, 3, 4], "id": n} for n in range(20)] for n in range(3)}
    for name in boxes:
        write_image(index.source / name)
    path = write_coco(index.source / "all.json", boxes)
    path.write_text(path.read_text().replace('"name": "cat"', '"name": "cat", "skeleton": [[1, 2]]'))
    write_text(index.source / "data.yaml", "names: [dog]\nkpt_names:\n  0: [nose, tail]")
    sizes, write = [], IndexRun.write
    monkeypatch.setattr(multi_asset_files, "BOXES_PER_WRITE", 5)
    monkeypatch.setattr(IndexRun, "write", lambda run, changes: sizes.append(len(changes)) or write(run, changes))
    index()
    assert sizes == [1, 1, 1]
    assert get_category_details(index.project) == {
        "cat": {"skeleton": [[1, 2]]},
        "dog": {"keypoints": ["nose", "tail"]},
    }


def test_mot_labels_its_own_sequence_or_video(index):
    for sequence in ("MOT17-02", "MOT17-04"):
        write_image(index.source / sequence / "img1" / "000001.jpg")
    write_text(index.source / "MOT17-02" / "gt" / "gt.txt", "1,4,1,2,3,4,1,3,1")
    write_text(index.source / "MOT17-04" / "det" / "det.txt", "1,-1,1,2,3,4,0.5")
    write_video(index.source / "clip.mp4")
    write_text(index.source / "clip.txt", "2,4,1,2,3,4,0.5,-1,-1,-1")
    index()
    assert sources(index.annotations("MOT17-02/img1/000001.jpg")) == [("ground_truth", "car", "box")]
    assert sources(index.annotations("MOT17-04/img1/000001.jpg")) == [("det", "pedestrian", "box")]
    [tracked] = index.annotations("clip.mp4")
    assert (tracked["source"], tracked["attributes"], index.problems) == ("clip", {"frame": 1, "track_id": 4}, [])


@pytest.mark.slow
def test_uploads_of_each_kind(sec, tmp_path):
    write_image(tmp_path / "data" / "a.jpg")
    write_mask(tmp_path / "data" / "a_mask.png", 1)
    assert sec.index(tmp_path / "data", mask_classes=["background", "road"]).problems == []
    up = tmp_path / "up"
    write_text(up / "voc" / "labelmap.txt", "background\ncat")
    write_text(up / "list" / "synsets.txt", "cat\ndog")
    shapes = [{"label": "cat", "points": [[1, 2], [3, 4]], "shape_type": "rectangle"}]
    box = {"label": "cat", "coordinates": {"x": 5, "y": 5, "width": 2, "height": 2}}
    uploads = {
        "voc": (write_mask(up / "voc" / "SegmentationClass" / "a.png", 1).parent, {}),
        "named": (write_mask(up / "out" / "a.png", 3).parent, {"format": "masks", "mask_classes": {3: "cat"}}),
        "one": (write_mask(up / "one" / "a.png", 0, 1), {"classes": ["background", "cat"]}),
        "panoptic": (write_panoptic(up / "coco" / "panoptic_all.json"), {}),
        "labelme": (write_text(up / "b.json", json.dumps({"shapes": shapes, "imagePath": "a.jpg"})), {}),
        "createml": (write_text(up / "c.json", json.dumps([{"image": "a.jpg", "annotations": [box]}])), {}),
        "list": (write_text(up / "list" / "val.txt", "a.jpg 1"), {"format": "class_list"}),
        "tracker": (write_text(up / "run" / "a.txt", "0 .5 .5 .2 .2 .9 2"), {"classes": ["cat"]}),
    }
    for name, (path, options) in uploads.items():
        assert sec.import_annotations(path, label_source=name, **options).problems == []
    assert sources(by_path(sec)["a.jpg"]["annotations"]) == [
        ("createml", "cat", "box"),
        ("ground_truth", "road", "mask"),
        ("labelme", "cat", "box"),
        ("list", "dog", "classification"),
        ("named", "cat", "mask"),
        ("one", "cat", "mask"),
        ("panoptic", "dog", "mask"),
        ("tracker", "cat", "box"),
        ("voc", "cat", "mask"),
    ]

    assert "import_annotations reads classes" in reasons(sec.import_metadata(up / "list" / "val.txt"))
    write_image(tmp_path / "data" / f"{OPEN_IMAGE}.jpg", 1)
    sec.index(tmp_path / "data")
    report = sec.import_annotations(write_open_images(up / "open", "labels/masks/A"))
    assert (len(report.problems), sec.count('object(type = "mask" and label = "Cup")')) == (1, 1)
    captions = write_coco(up / "captions.json", {"a.jpg": [{"caption": "A cat"}]})
    assert "not these fields: captions" in reasons(sec.import_annotations(captions))
    sec.import_metadata(captions)
    assert sec.count('captions = "A cat"') == 1
