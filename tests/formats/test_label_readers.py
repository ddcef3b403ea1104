"""The readers of LabelMe, Create ML, Label Studio, trackers' rows, class lists and COCO, without a database."""

import base64
import json
import tracemalloc

import numpy as np
import pytest
from PIL import Image

from curation.formats.label_studio_regions import encode_brush
from curation.formats.readers.base import ReadOptions
from curation.formats.readers.yolo import YoloConfig, read_config
from scenebox import InvalidInput
from scenebox.geometry import decode_mask
from tests.support.images import encoded
from tests.support.readers import read

BOX = [10, 5, 30, 20]


def shape(kind, points, **rest):
    return {"label": kind, "shape_type": kind, "points": points, "group_id": None, "flags": {}, **rest}


def test_labelme_has_every_shape_and_its_image_is_no_metadata():
    patch = base64.b64encode(encoded(Image.fromarray(np.eye(2, dtype=bool)), "PNG")).decode()
    shapes = [
        shape("rectangle", [[40, 25], [10, 5]], flags={"occluded": True}, description="red"),
        shape("polygon", [[0, 0], [4, 0], [4, 3]], group_id=0),
        shape("polygon", [[6, 0], [9, 0], [9, 3]], group_id=0),
        shape("circle", [[20, 20], [23, 24]]),
        shape("line", [[1, 2], [3, 4]]),
        shape("linestrip", [[1, 2], [3, 4], [5, 2]]),
        shape("point", [[7, 8]]),
        shape("mask", [[3, 4], [4, 5]], mask=patch),
        shape("star", [[1, 1]]),
    ]
    flags = {"night": True, "day": False}
    document = {"imageData": "x" * 70_000, "imagePath": "..\\a.jpg", "shapes": shapes, "flags": flags, "site": "x"}
    result = read("a.json", document)
    found = result.labels["..\\a.jpg"]
    assert [(a["label"], a["type"], a.get("bbox")) for a in found] == [
        ("rectangle", "box", BOX),
        ("polygon", "polygon", [0, 0, 9, 3]),
        ("circle", "polygon", [15, 15, 10, 10]),
        ("line", "polyline", [1, 2, 2, 2]),
        ("linestrip", "polyline", [1, 2, 4, 2]),
        ("point", "keypoints", [7, 8, 0, 0]),
        ("mask", "mask", [3, 4, 2, 2]),
        ("night", "classification", None),
    ]
    assert found[0]["attributes"] == {"occluded": True, "description": "red"}
    assert np.argwhere(decode_mask(found[6]["mask"])).tolist() == [[4, 3], [5, 4]]
    assert result.fields == {"..\\a.jpg": {"site": "x"}}
    assert result.notes == ["Shape 9 is left out: A 'star' of 1 points is none of LabelMe's shapes."]


@pytest.mark.parametrize(
    "document", [{"shapes": ["round"], "points": 3}, {"annotation_id": 7, "lead_time": 2}, {"imageData": "abc"}]
)
def test_a_sidecar_with_some_of_their_keys_stays_a_sidecar(document):
    assert read("a.json", document, is_paired=True).fields == {"": document}


@pytest.mark.parametrize(("name", "boxes"), [("image", "annotations"), ("imagefilename", "annotation")])
def test_createml_gives_boxes_by_their_centres(name, boxes):
    box = {"label": "cup", "coordinates": {"x": 25, "y": 15, "width": 30, "height": 20}, "full": True}
    result = read("all.json", [{name: "b.jpg", boxes: []}, {name: "a.jpg", boxes: [box], "site": "x"}, {boxes: []}])
    assert result.boxes == {"b.jpg": [], "a.jpg": [("cup", BOX)]}
    assert (result.labels["a.jpg"][0]["attributes"], result.fields["a.jpg"]) == ({"full": True}, {"site": "x"})
    assert result.notes == ["Entry 3 is left out: it names no image."]


def test_createml_in_fractions_is_not_taken_for_pixels():
    box = {"label": "cup", "coordinates": {"x": 0.5, "y": 0.5, "width": 0.2, "height": 0.2}}
    with pytest.raises(InvalidInput, match="fractions"):
        read("all.json", [{"image": "a.jpg", "annotations": [box]}])


def region(id_, type, control="label", **value):
    size = {"original_width": 100, "original_height": 50}
    return {"id": id_, "from_name": control, "to_name": "image", "type": type, "value": value, **size}


def task(image, *results, **rest):
    annotations = [{"was_cancelled": False, "updated_at": str(n), "result": each} for n, each in enumerate(results)]
    return {"data": {"image": image}, "annotations": annotations, **rest}


PERCENT = {"x": 10, "y": 10, "width": 30, "height": 40}
CUP = region("a", "rectanglelabels", rectanglelabels=["cup"], **PERCENT)


def test_label_studio_has_every_region_with_its_answers():
    pixels = np.zeros((50, 100), bool)
    pixels[2:4, 5:9] = True
    results = [
        CUP,
        region("a", "choices", "state", choices=["full"], **PERCENT),
        region("b", "rectangle", **PERCENT, rotation=90),
        region("b", "labels", labels=["turned"], **PERCENT),
        region("c", "polygonlabels", polygonlabels=["roof"], points=[[0, 0], [10, 0], [10, 10]]),
        region("d", "ellipselabels", ellipselabels=["egg"], x=50, y=50, radiusX=10, radiusY=10),
        region("e", "keypointlabels", keypointlabels=["tip"], x=50, y=50, width=1),
        region("f", "brushlabels", brushlabels=["stain"], rle=encode_brush(pixels)),
        region("g", "choices", "weather", choices=["rain"]),
        region("h", "textarea", "remark", text=["blurred"]),
        {"type": "relation", "from_id": "a", "to_id": "b"},
    ]
    result = read("export.json", [task("a.jpg", [], results, predictions=[1]), task("b.jpg", []), task("c.jpg")])
    assert result.boxes == {
        "a.jpg": [
            ("cup", BOX),
            ("turned", [-10, 5, 20, 30]),
            ("roof", [0, 0, 10, 5]),
            ("egg", [40, 20, 20, 10]),
            ("tip", [50, 25, 0, 0]),
            ("stain", [5, 2, 4, 2]),
            ("rain", None),
        ],
        "b.jpg": [],
    }
    assert result.labels["a.jpg"][0]["attributes"] == {"state": "full"}
    assert result.fields["a.jpg"] == {"remark": "blurred"}
    assert all(words in " ".join(result.notes) for words in ("2 annotations", "'relation'", "predictions of 1 tasks"))


@pytest.mark.parametrize(
    ("address", "name"),
    [
        ("/data/upload/3/0a1b2c3d-a%20b.jpg", "a b.jpg"),
        ("/data/upload/3/1a1b2c3d-kept.jpg", "1a1b2c3d-kept.jpg"),
        ("/data/local-files/?d=day1/a%2Bb.jpg", "day1/a+b.jpg"),
        ("https://example.org/day1/a.jpg?signature=1", "/day1/a.jpg"),
        ("s3://bucket/a.jpg", "s3://bucket/a.jpg"),
    ],
)
def test_label_studio_names_the_file_that_is_there(address, name):
    result = read("export.json", [task(address, [CUP])], count_matches=lambda names: names.count(name))
    assert result.boxes == {name: [("cup", BOX)]}


def test_label_studios_short_form_and_its_projects_without_labels():
    short = CUP["value"] | {"original_width": 100, "original_height": 50}
    result = read("min.json", [{"image": "a.jpg", "id": 1, "label": [short], "annotator": 1, "annotation_id": 2}])
    assert (result.boxes, result.fields) == ({"a.jpg": [("cup", BOX)]}, {"a.jpg": {}})
    result = read("export.json", [task("a.jpg", [region("a", "textarea", "caption", text=["A cup"])])])
    assert (result.labels, result.fields) == ({}, {"a.jpg": {"caption": "A cup"}})


@pytest.mark.parametrize(
    ("endings", "expected", "note"),
    [
        (["0.9 1", "0.8 2"], [("box", 0.9, 1), ("box", 0.8, 2)], ""),
        (["1", "17"], [("box", None, 1), ("box", None, 17)], ""),
        (["0.9 1"], [("box", 0.9, 1)], "not as a triangle"),
        (["1"], [("box", 1, None)], "could also be a track id"),
        (["1", "1"], [("box", 1, None)] * 2, ""),
        (["0.9 0.8"], [("polygon", None, None)], ""),
        (["0.9 0.8 0.7 5"], [("polygon", 0.7, 5)], ""),
    ],
)
def test_a_yolo_trackers_rows(endings, expected, note):
    rows = "".join(f"0 0.25 0.3 0.3 0.4 {ending}\n" for ending in endings)
    result = read("a.txt", rows, is_paired=True, yolo_config=YoloConfig({"0": "cup"}))
    assert [(a["type"], a["confidence"], a["attributes"].get("track_id")) for a in result.labels[""]] == expected
    assert [note in each for each in result.notes] == [True] * bool(note)


def test_a_tracked_pose_keeps_its_keypoints():
    config = YoloConfig({"0": "arm"}, keypoint_shape=[1, 3])
    rows = "0 0.25 0.3 0.3 0.4 0.5 0.5 2\n0 0.25 0.3 0.3 0.4 0.5 0.5 2 0.9 4"
    plain, tracked = read("a.txt", rows, is_paired=True, yolo_config=config).labels[""]
    assert plain["keypoints"] == tracked["keypoints"] == [[50, 25, 2]]
    assert (plain["attributes"].get("track_id"), tracked["attributes"]["track_id"]) == (None, 4)


def frames(*names):
    return lambda wanted: sum(name in names for name in wanted)


@pytest.mark.parametrize("row", ["1,7,10,5,30,20,0,2,0.5", '"1";"7";10,0;5;30;20;0;2;0,5', "1 7 10 5 30 20 0 2 0.5"])
def test_mot_ground_truth(row):
    files = {"run/gt/labels.txt": "cat\ndog"}
    result = read("run/gt/gt.txt", f"{row}\n3,7,10,5,30,20,1,1,1", files, count_matches=frames("00000001"))
    assert result.boxes == {"00000001": [("dog", BOX)], "00000002": [], "00000003": [("cat", BOX)]}
    expected = {"frame": 0, "track_id": 7, "ignored": True, "visibility": 0.5, "category_id": 2}
    assert result.labels["00000001"][0]["attributes"] == expected
    assert (result.parsed.holds_predictions, result.notes) == (False, [])


def test_a_mot_trackers_results_are_predictions_and_follow_images_that_count_from_zero():
    result = read("out/MOT17-02.txt", "1,3,10,5,30,20,0.9,-1,-1,-1", count_matches=frames("000000", "000001"))
    [found] = result.labels["000000"]
    assert (found["label"], found["confidence"], result.parsed.holds_predictions) == ("pedestrian", 0.9, True)
    assert "images from 0" in result.notes[0]


@pytest.mark.parametrize(
    ("text", "files", "expected", "note"),
    [
        ("a b.jpg\t0\nc.JPEG 1\nd.jpg -1", {"synsets.txt": "n01\nn02"}, ["n01", "n02"], ""),
        ("a b.jpg,0\nc.JPEG,1", {}, ["0", "1"], "labels are their numbers"),
        ("a.jpg 1\nb.jpg 2", {"classes.txt": "cat\ndog"}, ["cat", "dog"], "count from 1"),
        ("a.jpg 1\nb.jpg 5", {"classes.txt": "1 cat\n5 dog"}, ["cat", "dog"], ""),
        ("cat/a.jpg 1\ndog/b.jpg 0", {}, ["cat", "dog"], ""),
        ("a.jpg n01 0 0 9 9\nb.jpg n02 0 0 9 9", {}, ["n01", "n02"], "columns after"),
        ('"a.jpg","cafe\u0301"\n"b.jpg","dog"', {}, ["caf\xe9", "dog"], ""),
        ("a.jpg 0\nb.jpg NaN", {"classes.txt": "cat"}, ["cat", "NaN"], "classes too: NaN"),
        ("a.jpg a.png\nb.jpg b.png", {}, [], "is not read"),
        ("a.jpg 1,2,3,4,0\nb.jpg 1,2,3,4,1", {}, [], "is not read"),
    ],
)
def test_lists_of_classes(text, files, expected, note):
    result = read("train.txt", text, files)
    assert [label for found in result.boxes.values() for label, _ in found] == expected
    assert list(result.fields.values()) == [{"split": "train"}] * len(text.splitlines())
    assert [note in each for each in result.notes] == [True] * bool(note)


def test_a_list_of_predicted_classes_is_no_ground_truth():
    assert read("predictions.txt", "a.jpg cat\nb.jpg dog").parsed.holds_predictions
    assert not read("labels.txt", "a.jpg cat\nb.jpg dog").parsed.holds_predictions


def test_coco_keeps_or_reports_all_its_keys():
    arm = {"supercategory": "robot", "keypoints": ["base", "tip"], "skeleton": [[1, 2]]}
    document = {
        "images": [{"id": 1, "file_name": "a.jpg", "weather": "rain", "license": 3, "date_captured": 0}],
        "licenses": [{"id": 3, "name": "CC BY"}],
        "categories": [{"id": 1, "name": ""}, {"id": 2, "name": "arm", **arm}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": BOX}, {"image_id": 1, "caption": "A cup", "by": "x"}],
        "videos": [{"id": 1}],
    }
    result = read("all.json", document)
    assert result.boxes == {"a.jpg": [("1", BOX)]}
    assert result.fields == {"a.jpg": {"weather": "rain", "license": "CC BY", "captions": ["A cup"]}}
    assert result.parsed.coco_details == {"arm": arm}
    assert result.notes == [
        "These keys are not read: videos.",
        "These keys of its annotations are not read: by.",
        "The category 1 has no name, so its label is its number.",
    ]


def test_cocos_panoptic_segments_get_their_masks():
    pixels = np.zeros((50, 100, 3), np.uint8)
    pixels[5:25, 10:40], pixels[0, 0] = (1, 2, 3), (9, 0, 0)
    segments = [{"id": 1 + 2 * 256 + 3 * 256**2, "category_id": 1}, {"id": 4, "category_id": 1}]
    document = {
        "images": [{"id": 1, "file_name": "a.jpg"}],
        "categories": [{"id": 1, "name": "cup"}],
        "annotations": [{"image_id": 1, "file_name": "a.png", "segments_info": segments}],
    }
    result = read("panoptic.json", document, {"panoptic/a.png": encoded(Image.fromarray(pixels), "PNG")})
    [found] = result.labels["a.jpg"]
    assert (decode_mask(found["mask"]) == (pixels[..., 2] == 3)).all()
    assert ["segment 4 is not in" in result.notes[0], "1 segments that are not listed" in result.notes[1]] == [True] * 2
    with pytest.raises(InvalidInput, match=r"for want of panoptic/a\.png"):
        read("panoptic.json", document)


def test_a_crowded_coco_file_is_parsed_in_a_few_times_its_size():
    boxes = [{"id": n, "image_id": n % 2, "category_id": 1, "iscrowd": 0, "bbox": BOX} for n in range(10_000)]
    images = [{"id": n, "file_name": f"{n}.jpg"} for n in range(2)]
    data = json.dumps({"images": images, "categories": [{"id": 1, "name": "cup"}], "annotations": boxes}).encode()
    tracemalloc.start()
    try:
        records = read("all.json", data, load=False).parsed.records
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 3.5 * len(data)
    assert all(2_500 < record.weight < 10_000 for record in records)


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("a.json", '{"day": "13 Jun 2024", "speed": "1.5"}'),
        ("a.yaml", "day: 13 Jun 2024\nspeed: '1.5'"),
        ("a.json", '{"shapes": [], "imagePath": "", "day": "13 Jun 2024", "speed": "1.5"}'),
    ],
)
def test_dates_and_measures_as_text_are_reported_and_read_on_request_outside_tables_too(path, text):
    result = read(path, text, is_paired=True)
    assert result.fields[""] == {"day": "13 Jun 2024", "speed": "1.5"}
    assert ["{'day': 'date'}" in result.notes[0], "{'speed': 'number'}" in result.notes[1]] == [True, True]
    result = read(path, text, is_paired=True, options=ReadOptions(column_types={"day": "date", "speed": "number"}))
    assert (result.fields[""], result.notes) == ({"day": "2024-06-13", "speed": 1.5}, [])


@pytest.mark.parametrize(
    ("path", "content", "words"),
    [
        ("a.xml", "<annotation><weather>rain</weather><folder>x</folder></annotation>", "not read: weather."),
        ("a.xml", "<annotation><object><name>ship</name><robndbox/></object></annotation>", "no <bndbox>"),
        ("ImageSets/Layout/val.txt", "2007_000032 1\n2007_000033 2", "numbers after its names"),
        ("export.json", [task("a.jpg", [CUP], meta={"site": "x"})], "not read: meta."),
        ("train_labels.csv", "file,species\na.jpg,cup", "table of labels"),
        ("train.csv", "file,label\na.jpg,cup", "table of labels"),
        ("_classes.csv", "filename,cup,bowl\na.jpg,1,0", "table of labels"),
        ("via.csv", 'file,region\na.jpg,"{""x"":1,""y"":2,""width"":3,""height"":4}"', "since it has region"),
        ("dots.csv", "file,label,x,y\na.jpg,cup,1,2", "looks like labels"),
        ("keyed.json", {"a.jpg": {"day": "13 Jun 2024"}}, "To compare its dates"),
        ("vrd.csv", "ImageID,XMin1,XMax1,YMin1,YMax1\na.jpg,0,1,0,1", "looks like labels"),
    ],
)
def test_what_gives_no_labels_or_fields_is_named(path, content, words):
    assert [words in note for note in read(path, content).notes] == [True]


@pytest.mark.parametrize("text", ["cup,1,2,10,12", "1,2,10,2,10,12,1,12,Hello world"])
def test_rows_of_another_format_are_neither_a_caption_nor_yolos(text):
    with pytest.raises(InvalidInput):
        read("a.txt", text, is_paired=True)


def test_a_caption_and_a_table_in_text_files_as_people_save_them():
    assert read("a.txt", "1,000 cups. \r\nA bowl. ", is_paired=True).fields == {"": {"caption": "1,000 cups.\nA bowl."}}
    assert read("log.txt", '"file"\t"n"\n"a.jpg"\t"1"').fields == {"a.jpg": {"n": 1}}
    assert read("a.yaml", "# Nothing yet.", is_paired=True).fields == {"": {}}


@pytest.mark.parametrize(("text", "is_reported"), [("1 cat\n2 dog", True), ("0\n1", False), ("5 km\n10 km", False)])
def test_numbered_lines_in_yolos_list_of_classes_are_reported(text, is_reported):
    read_config("classes.txt", text.encode(), notes := [])
    assert len(notes) == is_reported
