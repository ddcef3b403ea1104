"""What each writer makes of awkward labels and paths. These tests need no server."""

import io
import json
from xml.etree.ElementTree import fromstring

import numpy as np
import pyarrow.parquet as parquet
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from pycocotools.coco import COCO

from curation.exports.file_names import FileNamer
from curation.formats.annotations import clean_annotation
from curation.formats.writers import FORMATS, Export, Losses, Sample
from curation.formats.writers.outlines import clip_outline, join_outlines, trace_outlines
from scenebox import InvalidInput
from scenebox.geometry import draw_polygons

CLASSES = ["cup", "arm"]
BOX = {"label": "cup", "bbox": [4, 2, 8, 4]}
SQUARE = {"label": "cup", "polygons": [[[0, 0], [10, 0], [10, 10], [0, 10]]]}
POSE = {"label": "arm", "bbox": [0, 0, 20, 10], "keypoints": [[4, 2, 2], [8, 4, 1], [20, 10, 2]]}
ARM = {"supercategory": "robot", "keypoints": ["base", "left_tip", "right_tip"], "skeleton": [[1, 2], [1, 3]]}


def make_sample(*annotations, name="a", split=None, classes=CLASSES, **fields):
    cleaned = [clean_annotation(raw, []) | {"label_index": classes.index(raw["label"])} for raw in annotations]
    facts = {"id": "1", "path": f"{name}.jpg", "width": 40, "height": 20, "orientation": 1}
    return Sample(f"{name}.jpg", {"asset": facts, **fields}, cleaned, ["ground_truth"], split, is_repeat=False)


def write(format, *samples, details=None, classes=CLASSES):
    """Return the files that a writer makes, and the reasons of its problems."""
    files, losses = {}, Losses()

    def create(name):
        assert name not in files
        file = io.BytesIO()
        file.close = lambda: files.setdefault(name, file.getvalue())
        return file

    def read(splits=None):
        return (sample for sample in samples if splits is None or sample.split in splits)

    splits = list(dict.fromkeys(sample.split for sample in samples))
    FORMATS[format].write(Export("all", read, splits, False, classes, details or {}, create, losses))
    return files, " | ".join(loss.reason for loss in losses)


def read_rows(files):
    return [list(map(float, row.split())) for row in files["labels/a.txt"].splitlines()]


@pytest.mark.parametrize(
    ("splits", "train", "val", "problem"),
    [
        ([None], "images", "images", "train and val are one folder"),
        (["train"], "train.txt", "train.txt", "val names train.txt too"),
        (["train", "test"], "train.txt", "test.txt", "val names test.txt too"),
        (["val"], [], "val.txt", "cannot train"),
        (["train", "valid", "traffic"], "train.txt", "valid.txt", "does not name traffic.txt"),
        (["val", None], "unassigned.txt", "val.txt", "used for training"),
    ],
)
def test_yolo_always_has_a_val_and_says_what_stands_in(splits, train, val, problem):
    files, problems = write("yolo", *(make_sample(BOX, name=str(split), split=split) for split in splits))
    config = yaml.safe_load(files["data.yaml"])
    assert (config["train"], config["val"]) == (train, val)
    assert problem in problems


def test_yolo_cuts_shapes_at_the_edge_and_leaves_out_those_beyond_it():
    boxes = [[36, 2, 12, 4], [40, 2, 5, 4], [9, 9, -2, 2], [4, 2, 8, 4]]
    files, problems = write("yolo-boxes", make_sample(*(BOX | {"bbox": box} for box in boxes)))
    assert read_rows(files) == [[0, 0.95, 0.2, 0.1, 0.2], [0, 0.2, 0.2, 0.2, 0.2]]
    assert "is cut at the edge" in problems
    assert "is left out" in problems
    files, problems = write("yolo", make_sample(BOX | {"bbox": [-0.000007, 2, 4, 2]}))
    assert "edge" not in problems


def test_only_the_plain_yolo_format_has_scores():
    sample = make_sample(BOX | {"confidence": 0.5})
    for format, length, problem in (("yolo", 6, "skips the image"), ("yolo-boxes", 5, "confidence is left out")):
        files, problems = write(format, sample)
        assert (len(read_rows(files)[0]), problem in problems) == (length, True)


@pytest.mark.parametrize("format", ["yolo", "yolo-poses"])
def test_poses_have_their_shape_names_and_mirror_images(format):
    files, _ = write(format, make_sample(POSE), details={"arm": ARM})
    config = yaml.safe_load(files["data.yaml"])
    assert (config["kpt_shape"], config["flip_idx"], config["kpt_names"]) == ([3, 3], [0, 2, 1], {1: ARM["keypoints"]})
    assert read_rows(files) == [[1, 0.25, 0.25, 0.5, 0.5, 0.1, 0.1, 2, 0.2, 0.2, 1, 0.5, 0.5, 2]]


def test_all_poses_are_as_long_as_the_longest_and_lie_in_the_image():
    files, problems = write(
        "yolo-poses", make_sample(POSE, BOX, POSE | {"keypoints": [[50, 2, 2]]}), details={"arm": ARM}
    )
    assert [row[5:] for row in read_rows(files)[1:]] == [[0] * 9] * 2
    assert "kpt_names" not in yaml.safe_load(files["data.yaml"])
    for problem in ("needs 3 keypoints", "keypoint outside its image", "names of 'arm' are left out"):
        assert problem in problems
    assert "yolo-poses has them" in write("yolo", make_sample(POSE, BOX))[1]
    with pytest.raises(InvalidInput, match="No annotation has keypoints"):
        write("yolo-poses", make_sample(BOX))


@settings(max_examples=60)
@given(arrays(bool, (6, 7)).filter(np.any))
def test_a_traced_mask_fills_exactly_its_pixels(pixels):
    drawn = np.zeros_like(pixels)
    draw_polygons(drawn, [join_outlines(trace_outlines(pixels))])
    assert (drawn == pixels).all()


def test_a_mask_becomes_its_outline_and_a_cut_polygon_keeps_its_slope():
    files, _ = write("yolo-polygons", make_sample({"label": "cup", "mask": {"size": [20, 40], "counts": [0, 10, 790]}}))
    assert read_rows(files) == [[0, 0, 0, 0.025, 0, 0.025, 0.5, 0, 0.5]]
    assert clip_outline([[0, 0], [20, 0], [0, 10]], 10, 10) == [[0, 0], [10, 0], [10, 5], [0, 10]]


def test_voc_has_whole_corners_and_flags_where_it_can():
    noisy = BOX | {"bbox": [-0.000007, 2, 4.000005, 2], "difficult": True, "truncated": 0.3, "occluded": "false"}
    files, problems = write("voc", make_sample(noisy))
    element = fromstring(files["Annotations/a.xml"]).find("object")
    assert [corner.text for corner in element.find("bndbox")] == ["0", "2", "4", "4"]
    assert [element.findtext(tag) for tag in ("difficult", "truncated", "occluded")] == ["1", "0", "0"]
    assert (element.findtext("attributes/attribute/value"), problems) == ("0.3", "")
    assert "not int()" in write("voc", make_sample(BOX | {"bbox": [0.5, 2, 4, 2]}))[1]


def test_voc_lists_only_images_that_have_an_xml_file():
    files, _ = write("voc", make_sample(split="val"), make_sample(name="b", split="val")._replace(labelled=[]))
    lists = {name.removeprefix("ImageSets/Main/"): text for name, text in files.items() if "ImageSets" in name}
    assert lists == {"val.txt": b"a\n", "trainval.txt": b"a\n", "val_unlabelled.txt": b"b\n"}


@pytest.mark.parametrize(("shapes", "is_mixed"), [([SQUARE, BOX], True), ([SQUARE, SQUARE], False)])
def test_coco_says_when_pycocotools_cannot_draw_every_mask(shapes, is_mixed, tmp_path):
    files, problems = write("coco", make_sample(*shapes))
    (tmp_path / "a.json").write_bytes(files["annotations.json"])
    coco = COCO(tmp_path / "a.json")
    assert ("annToMask fails" in problems) == is_mixed
    if is_mixed:
        with pytest.raises(IndexError):
            coco.annToMask(coco.anns[2])
    else:
        assert coco.annToMask(coco.anns[2]).sum() == 100


def test_coco_leaves_out_keypoint_names_that_do_not_fit():
    files, problems = write("coco", make_sample(POSE | {"keypoints": [[1, 1, 2]]}, BOX), details={"arm": ARM})
    assert json.loads(files["annotations.json"])["categories"][1] == {"id": 2, "name": "arm", "supercategory": "robot"}
    assert "names of 'arm' are left out" in problems
    assert "1 of 2 have no keypoints" in problems


@pytest.mark.parametrize(("classes", "mode"), [(CLASSES, "L"), ([*map(str, range(300)), *CLASSES], "I;16")])
def test_a_png_mask_has_class_numbers_and_the_smaller_shape_wins(classes, mode):
    small = {"label": "arm", "mask": {"size": [20, 40], "counts": [0, 2, 798]}}
    files, problems = write("masks", make_sample(small, SQUARE, BOX, classes=classes), classes=classes)
    mask, names = Image.open(io.BytesIO(files["masks/a.png"])), json.loads(files["id2label.json"])
    counts = {names[str(value)]: count for value, count in zip(*np.unique(mask, return_counts=True), strict=True)}
    assert (mask.mode, counts) == (mode, {"background": 700, "cup": 98, "arm": 2})
    assert "Shapes overlap" in problems
    assert "cannot hold a box" in problems
    assert "void or 255 in an imported mask" in problems
    assert "void" not in write("masks", make_sample(SQUARE))[1]


def test_all_splits_of_an_image_folder_have_the_same_columns():
    labelled = make_sample(BOX, {"label": "cup"}, {"label": "arm"}, name="train/a", split="train", label="mine", size=1)
    files, problems = write("imagefolder", labelled, make_sample(name="val/b", split="val", size="big"))
    train, val = (parquet.read_table(io.BytesIO(files[f"{split}/metadata.parquet"])) for split in ("train", "val"))
    assert train.schema.equals(val.schema)
    [row] = train.to_pylist()
    assert (row["file_name"], row["labels"], row["label_"]) == ("a.jpg", [0, 1], "mine")
    assert (row["objects"]["bbox"], row["objects"]["category"]) == ([[4, 2, 8, 4]], [0])
    assert "gets an underscore" in problems


_PATH_PARTS = st.sampled_from(["c:.jpg", "c_.jpg", "C_.JPG", "c_.txt", "c_.png", "c_.xml", "c_.jpg_", "test"])


@settings(max_examples=100)
@given(
    st.sampled_from(["coco", "yolo", "voc", "masks", "imagefolder"]),
    st.lists(st.lists(_PATH_PARTS, min_size=1, max_size=3)),
)
def test_no_file_is_in_the_way_of_another_or_of_a_folder(format, paths):
    namer, label_suffix, files = FileNamer(FORMATS[format]), FORMATS[format].label_suffix, []
    for number, parts in enumerate(paths):
        facts = {"id": number, "path": "/".join(parts), "type": "image", "format": "jpg"}
        name = namer.assign(facts, None, namer.get_suffix(facts))
        assert name.was_changed or format == "imagefolder" or name.path == facts["path"]
        files += {name.path.lower(), *([name.path.lower()[:-4] + label_suffix] if label_suffix else [])}
    assert len(set(files)) == len(files)
    assert not any(other.startswith(f"{file}/") for file in files for other in files)
