"""Each folder of ../shared/cases, which are inputs from bug reports, gives its right result through the client.

The readers' and writers' own tests build like inputs, so most of these run only in the long tier.
"""

import json
import re
import shutil
import warnings

import pytest
import yaml

from tests.support import needs
from tests.support.images import by_path, fields_by_path, reasons, streamed

BOX = [10, 5, 30, 20]
long = pytest.mark.long


@pytest.fixture
def load(sec, tmp_path):
    """Return a function that copies a case, indexes it into the set `all`, and returns the report."""

    def load(case, links=None):
        shutil.copytree(needs.shared_data("cases") / case / "input", tmp_path / "input")
        for key, target in (links or {}).items():
            (tmp_path / "input" / key).parent.chmod(0o755)
            (tmp_path / "input" / key).symlink_to(target)
        return sec.index(tmp_path / "input", set_id="all")

    return load


def get_annotations(sec):
    return [annotation for asset in sec.search() for annotation in asset["annotations"]]


def export(sec, format, tmp_path):
    """Return the export's problems as one text, and a function that reads the first of its files with a pattern."""
    report = sec.export_set("all", format, tmp_path / "out")
    return reasons(report), lambda pattern: min((tmp_path / "out").rglob(pattern)).read_text()


def test_yolo_linked_images_folder(sec, load):
    report = load("yolo_linked_images_folder", {"detection/images": "../images"})
    assert (list(by_path(sec)), report.problems) == (["images/train/a.jpg"], [])
    assert [annotation["bbox"] for annotation in get_annotations(sec)] == [BOX]


@long
@pytest.mark.parametrize(
    "case", ["createml_json", "csv_x1_y1_x2_y2", "hf_imagefolder_objects", "labelme_json", "open_images_fractions"]
)
def test_a_box_is_read_and_is_no_metadata(sec, load, case):
    load(case)
    assert [annotation["bbox"] for annotation in get_annotations(sec)] == [pytest.approx(BOX)]
    assert all(fields.keys() <= {"split"} for fields in fields_by_path(sec).values())


@long
@pytest.mark.parametrize(
    ("case", "assets", "labelled"),
    [
        ("imagenet_list_classes", 2, 2),
        ("masks_folder", 1, 1),
        ("panoptic_masks_beside_json", 1, 1),
        ("multiband_tiff_called_damaged", 2, 0),
        ("png_large_profile", 1, 0),
        ("webdataset_tar_unmentioned", 2, None),
    ],
)
def test_the_right_files_become_assets(sec, load, case, assets, labelled):
    report = load(case)
    assert report.added == len(streamed(sec.get_streamable_set("all"))) == assets
    assert labelled in (None, sum(bool(asset["annotations"]) for asset in sec.search()))
    assert "damaged" not in reasons(report)


@long
def test_unsupported_images_unmentioned(sec, load):
    report = load("unsupported_images_unmentioned")
    assert sorted(by_path(sec)) == ["a.jpg", "b.avif", "c.jp2", "d.ppm"]
    assert [problem["path"] for problem in report.problems] == ["e.heic"]


@long
def test_coco_category_without_name(load):
    assert "number" in reasons(load("coco_category_without_name"))


@long
def test_csv_date_with_month_name(sec, load):
    load("csv_date_with_month_name")
    assert sec.count('taken >= "2024-01-01"') == 1


@long
def test_xlsx_in_source(sec, load):
    assert load("xlsx_in_source").problems == []
    assert fields_by_path(sec)["a.jpg"]


@long
def test_yolo_track_with_confidence(sec, load, tmp_path):
    load("yolo_track_with_confidence")
    sec.import_annotations(tmp_path / "input/run", label_source="model")
    found = [annotation for annotation in get_annotations(sec) if annotation["source"] == "model"]
    assert sorted((annotation["type"], annotation["confidence"]) for annotation in found) == [
        ("box", 0.8),
        ("box", 0.9),
    ]


@long
def test_planar_tiff_scrambled(sec, load):
    load("planar_tiff_scrambled")
    [(pixels, *_)] = streamed(sec.get_streamable_set("all")).values()
    assert {tuple(pixel) for pixel in pixels.reshape(3, -1).T.tolist()} == {(39, 78, 117)}


@long
def test_twelve_bit_streams_black(sec, load):
    load("twelve_bit_streams_black")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        [(pixels, *_)] = streamed(sec.get_streamable_set("all")).values()
    assert len(pixels.unique()) > 16 or any("bit" in str(warning.message) for warning in caught)


@long
def test_coco_export_loses_skeleton(sec, load, tmp_path):
    load("coco_export_loses_skeleton")
    _, read = export(sec, "coco", tmp_path)
    [arm] = json.loads(read("annotations.json"))["categories"]
    assert (arm["supercategory"], arm["keypoints"], arm["skeleton"]) == ("robot", ["base", "tip"], [[1, 2]])


@long
def test_coco_export_mixed_shapes(sec, load, tmp_path):
    load("coco_export_mixed_shapes")
    problems, read = export(sec, "coco", tmp_path)
    assert problems or all(record["segmentation"] for record in json.loads(read("annotations.json"))["annotations"])


@long
def test_voc_export_decimals(sec, load, tmp_path):
    load("voc_export_decimals")
    _, read = export(sec, "voc", tmp_path)
    assert re.findall(r"<[xy]m(?:in|ax)>(.*?)<", read("*.xml")) == ["0", "2", "4", "4"]


@long
def test_yolo_export_empty_val(sec, load, tmp_path):
    load("yolo_export_empty_val")
    _, read = export(sec, "yolo", tmp_path)
    assert yaml.safe_load(read("data.yaml"))["val"]


@long
def test_yolo_export_outside_image(sec, load, tmp_path):
    load("yolo_export_outside_image")
    _, read = export(sec, "yolo-boxes", tmp_path)
    values = [float(cell) for cell in read("a.txt").split()]
    assert values
    assert all(0 <= value <= 1 for value in values)
