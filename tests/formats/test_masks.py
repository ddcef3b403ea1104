"""Masks as pictures: where they lie, what their values are called, and how they differ from photos."""

import io

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageFilter

from curation.formats.index_maps import cut_into_masks
from curation.formats.readers.base import ReadOptions
from scenebox import InvalidInput, mask_paths
from scenebox.geometry import encode_mask
from tests.support.images import encoded, picture
from tests.support.readers import read

IDS = np.array([[0, 1, 1, 2], [0, 255, 2, 2]], np.uint8)
COLORS = np.zeros((256, 3), np.uint8)
COLORS[[1, 2, 255]] = (128, 0, 0), (0, 128, 0), (224, 224, 192)


def png(pixels, palette=None):
    image = Image.fromarray(np.asarray(pixels))
    if palette is not None:
        image.putpalette(np.asarray(palette, np.uint8).tobytes())
    return encoded(image, "PNG")


def read_mask(data, files=None, path="masks/a.png", **options):
    return read(path, data, files, (4, 2), is_paired=True, options=ReadOptions(**options))


@pytest.mark.parametrize("seed", range(5))
def test_each_value_gets_the_mask_of_its_pixels(seed):
    values = np.random.default_rng(seed).integers(0, seed + 1, (7, 5))
    assert cut_into_masks(values) == {value: encode_mask(values == value) for value in np.unique(values)}


@pytest.mark.parametrize(
    "data",
    [
        png(IDS),
        png(IDS.astype(np.uint16)),
        png(np.dstack([IDS] * 3)),
        png(IDS, COLORS),
        png(COLORS[IDS]),
        png(np.array([[3, 2, 2, 1], [3, 0, 1, 1]], np.uint8), [[grey] * 3 for grey in (255, 2, 1, 0)]),
    ],
    ids=["grey", "16 bits", "grey as RGB", "palette", "colours", "grey palette"],
)
@pytest.mark.parametrize(
    "files",
    [
        {"labelmap.txt": "# label:color_rgb:parts:actions\nbackground:0,0,0::\ncat:128,0,0::\nbig dog:0,128,0::"},
        {"classes.txt": "__ignore__\n_background_\ncat\nbig dog"},
        {"masks/_classes.csv": "Classes,\nPixel Value, Class\n2, big dog\n1, cat"},
        {"id2label.json": {"1": "cat", "2": "big dog"}, "labels.txt": "a.jpg 0"},
        {"data.yaml": "masks_dir: masks\nnames: {0: background, 1: cat, 2: big dog}"},
        {"labelmap.txt": '"2","big dog",\n"1","cat",'},
    ],
    ids=["labelmap", "list", "table", "json", "yaml", "from a spreadsheet"],
)
def test_every_kind_of_picture_reads_the_same_with_every_label_map(data, files):
    result = read_mask(data, files)
    assert (sorted(result.boxes[""]), result.notes) == ([("big dog", [2, 0, 2, 2]), ("cat", [1, 0, 2, 1])], [])
    assert result.parsed.classes == ["cat", "big dog"]


@pytest.mark.parametrize(
    ("pixels", "files", "classes", "labels", "note"),
    [
        (IDS, {}, None, ["1", "2"], "No label map"),
        (IDS, {"classes.txt": "a\nb\nc"}, {"0": "road", "1": "car"}, ["road", "car", "2"], "2 has no name"),
        (IDS, {"classes.txt": "road\ncar\nbus"}, None, ["road", "car", "bus"], "If 0 is the background"),
        (COLORS[IDS], {}, {"#800000": "cat", "#008000": "dog"}, ["dog", "cat"], ""),
        (IDS == 1, {"classes.txt": "crack"}, None, ["crack"], ""),
        ((IDS == 1) * np.uint8(255), {}, {"1": "crack"}, ["crack"], ""),
        ((IDS == 1) * np.uint8(255), {}, None, ["foreground"], "black and white"),
        ((IDS == 1) * np.uint8(255), {}, {"1": "a", "2": "b"}, [], "to be ignored"),
    ],
)
def test_names_and_what_is_said_where_they_are_in_doubt(pixels, files, classes, labels, note):
    result = read_mask(png(pixels), files, mask_classes=classes)
    assert [label for label, _ in result.boxes[""]] == labels
    assert note in " ".join(result.notes) if note else not result.notes


@pytest.mark.parametrize("text", ["Title\nbackground:0,0,0::\ncat:128,0,0::", "id name\n0 a\n1 b\nc\n3 d", "1 a\n1 b"])
def test_a_label_map_that_could_shift_the_numbers_is_refused(text):
    with pytest.raises(InvalidInput, match=r"labelmap\.txt is faulty"):
        read_mask(png(IDS), {"labelmap.txt": text})


def test_vocs_objects_divide_its_classes():
    objects = png(np.array([[0, 1, 2, 3], [0, 255, 3, 3]], np.uint8), COLORS)
    files = {"voc/SegmentationObject/2007_000001.png": objects, "voc/SegmentationClass/2007_000001.png": png(IDS)}
    together, repeated = (read_mask(files[path], files, path) for path in sorted(files))
    found = [(a["label"], a["attributes"]["instance_id"]) for a in together.labels[""]]
    assert (found, repeated.labels) == ([("aeroplane", 1), ("aeroplane", 2), ("bicycle", 3)], {})


def test_cityscapes_is_read_from_its_fullest_picture():
    instances = np.array([[7, 26000, 26001, 24], [7, 0, 0, 24]], np.uint16)
    files = {"a_gtFine_instanceIds.png": png(instances), "a_gtFine_labelIds.png": png(IDS)}
    fullest, repeated = (read_mask(data, files, path) for path, data in files.items())
    assert [(a["label"], a["attributes"]) for a in fullest.labels[""]] == [
        ("road", {"category_id": 7}),
        ("person", {"category_id": 24, "iscrowd": 1}),
        ("car", {"category_id": 26, "instance_id": 26000}),
        ("car", {"category_id": 26, "instance_id": 26001}),
    ]
    assert repeated.labels == {}
    assert read_mask(png(IDS), path="a_gtFine_labelTrainIds.png").boxes[""][0][0] == "road"


@pytest.mark.parametrize("mode", ["RGB", "L", "P"])
def test_a_photo_is_no_mask(mode):
    with pytest.raises(InvalidInput, match=r'shades of a photo.*include=\["masks/\*\.png"\]'):
        read_mask(encoded(picture(0).convert(mode), "PNG"))


def test_finely_mixed_classes_with_names_are_no_photo():
    values = np.random.default_rng(0).integers(0, 21, (24, 32), np.uint8)
    assert len(read_mask(png(values), mask_classes={str(n): f"class {n}" for n in range(1, 21)}).labels[""]) == 20


def test_a_tiff_keeps_large_values_and_fractions_are_refused():
    file = io.BytesIO()
    tifffile.imwrite(file, np.where(IDS == 1, 70_000, 0).astype(np.uint32))
    assert read_mask(file.getvalue(), path="masks/a.tif").boxes[""] == [("70000", [1, 0, 2, 1])]
    with pytest.raises(InvalidInput, match="fractions"):
        read_mask(encoded(Image.fromarray(IDS / np.float32(2)), "TIFF"), path="masks/a.tif")


def test_soft_edges_make_no_classes():
    y, x = np.indices((120, 120))
    disc = Image.fromarray((np.hypot(x - 60, y - 60) < 40) * np.uint8(255)).filter(ImageFilter.GaussianBlur(1))
    result = read_mask(encoded(disc, "PNG"), mask_classes={"255": "disc"})
    assert ([label for label, _ in result.boxes[""]], "soft edges" in result.notes[0]) == (["disc"], True)


@pytest.mark.parametrize(
    ("path", "there", "located"),
    [
        ("masks/train/a.png", "images/", "labels/train/a.png"),
        ("train_masks/a_mask.gif", "train/", "labels_train/a.gif"),
        ("PedMasks/a_mask.png", "PNGImages/", "labels/a.png"),
        ("ann_dir/val/a.png", "img_dir/", "labels/val/a.png"),
        ("annotations/trimaps/a.png", "images/", "labels/a.png"),
        ("SegmentationClassAug/a.png", "", "labels/a.png"),
        ("gtFine/val/ulm/ulm_1_gtFine_labelIds.png", "", "labels/val/ulm/ulm_1_leftImg8bit.png"),
        ("train/a_mask.png", "train/a.jpg", "train/a.png"),
        ("3/0123456789abcdef_m01g3_89abcdef.png", "", "3/0123456789abcdef_m01g3_89abcdef.png"),
        ("a_gt.png", "a.jpg", "a.png"),
        ("labels/a.png", "data/", "labels/a.png"),
        ("masks/a.png", "hats/", None),
        ("with_mask/a.png", "images/", None),
        ("segmentation/images/a.png", "images/", None),
        (f"mask{'1' * 60}x/a.png", "images/", None),
        ("person_with_mask.png", "", None),
        ("panoptic_photos/a.png", "", None),
    ],
)
def test_masks_are_told_by_where_they_lie(path, there, located):
    assert (mask_paths.locate_image(path) if mask_paths.is_mask(path, there.__eq__) else None) == located


def test_a_row_of_totals_is_no_class_of_a_label_map():
    table = "name,r,g,b\nbackground,0,0,0\ncat,128,0,0\ndog,0,128,0\n"
    result = read_mask(png(COLORS[IDS]), {"class_dict.csv": table + "Total,128,128,0"})
    assert (result.parsed.classes, ["'Total'" in note for note in result.notes]) == (["cat", "dog"], [True])
    result = read_mask(png(COLORS[IDS]), {"class_dict.csv": table + "total,0,0,128"})
    assert (result.parsed.classes, result.notes) == (["cat", "dog", "total"], [])
