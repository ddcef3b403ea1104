import json

import numpy as np
import pytest
from pycocotools import mask as coco_masks

from curation.indexing.matching import Candidate, PathMatcher
from scenebox import InvalidInput
from scenebox.geometry import decode_mask
from tests.support.images import by_path, fields_by_path, labels_by_path, reasons, write_coco, write_image, write_text

BOX = {"bbox": [1, 2, 3, 4]}


def test_large_ids_are_kept_and_classes_follow_their_order(sec, tmp_path):
    write_image(tmp_path / "a.jpg")
    records = [BOX | {"category_id": 2_000_000_000, "id": 908400553664}, BOX | {"category_id": 0, "score": 0.5}]
    write_coco(tmp_path / "labels.json", {"a.jpg": records}, {2_000_000_000: "huge", 0: "zero", 7: "seven"})
    sec.index(tmp_path, set_id="all")
    assert sec.count('object(label = "huge" and coco_id = 908400553664 and category_id = 2000000000)') == 1
    assert sec.count('object(label = "zero" and confidence = 0.5)') == 1
    assert sec.get_streamable_set("all").classes == ["zero", "seven", "huge"]


def test_every_form_of_segmentation_keeps_its_box(sec, tmp_path):
    write_image(tmp_path / "a.jpg", size=(5, 4))
    triangle = [0, 0, 4, 0, 4, 3]
    forms = [[], triangle, [triangle, triangle], {"size": [4, 5], "counts": [5, 2, 2, 2, 9]}]
    forms += [{"size": [4, 5], "counts": "52207"}, {"size": [4, 5], "counts": [5, 99]}]
    write_coco(tmp_path / "labels.json", {"a.jpg": [BOX | {"segmentation": form} for form in forms]})
    report = sec.index(tmp_path)
    found = by_path(sec)["a.jpg"]["annotations"]
    assert [a["type"] for a in found] == ["box", "polygon", "polygon", "mask", "mask", "box"]
    assert all(a["bbox"] == BOX["bbox"] for a in found)
    assert found[1]["polygons"] == [[[0, 0], [4, 0], [4, 3]]]
    assert found[3]["mask"] == found[4]["mask"]
    assert "runs cover 104 pixels" in reasons(report)


def test_an_image_without_objects_differs_from_one_that_nobody_looked_at(sec, tmp_path):
    for name in ("empty.jpg", "unseen.jpg", "full.jpg"):
        write_image(tmp_path / name)
    write_coco(tmp_path / "labels.json", {"empty.jpg": [], "full.jpg": [BOX]})
    sec.index(tmp_path)
    assert by_path(sec, 'labelled("ground_truth") and not object()').keys() == {"empty.jpg"}
    assert by_path(sec, 'not labelled("ground_truth")').keys() == {"unseen.jpg"}


@pytest.mark.parametrize("layout", ["annotations/instances_{}.json", "{}/_annotations.coco.json"])
def test_splits_that_share_names_get_their_own_labels(sec, tmp_path, layout):
    for path in ("train/1.jpg", "train/2.jpg", "val/1.jpg", "val/2.jpg", "val/3.jpg"):
        write_image(tmp_path / path)
    # The train file also lists an image that only val has.
    write_coco(tmp_path / layout.format("train"), {name: [BOX] for name in ("1.jpg", "2.jpg", "3.jpg")})
    write_coco(tmp_path / layout.format("val"), {name: [BOX | {"category_id": 2}] for name in ("1.jpg", "2.jpg")})
    report = sec.index(tmp_path)
    expected = {"train/1.jpg": ["cat"], "train/2.jpg": ["cat"], "val/1.jpg": ["dog"], "val/2.jpg": ["dog"]}
    assert labels_by_path(sec) == expected | {"val/3.jpg": []}
    assert [problem["reason"][:5] for problem in report.problems] == ["3.jpg"]


def test_labels_of_an_absent_folder_do_not_land_on_another(sec, tmp_path):
    for path in ("drives/a/1.jpg", "drives/a/2.jpg", "split/val/1.jpg"):
        write_image(tmp_path / path)
    write_coco(tmp_path / "drives" / "labels.json", {"a/1.jpg": [BOX], "b/2.jpg": [BOX]})
    write_coco(tmp_path / "split" / "instances_train.json", {"1.jpg": [BOX]})
    write_coco(tmp_path / "split" / "instances_val.json", {"1.jpg": [BOX | {"category_id": 2}]})
    assert len(sec.index(tmp_path).problems) == 3
    assert labels_by_path(sec) == {"drives/a/1.jpg": ["cat"], "drives/a/2.jpg": [], "split/val/1.jpg": ["dog"]}


def test_many_folders_with_the_same_names_are_matched_without_comparing_all_pairs():
    keys = [f"scene_{number}/rgb.jpg" for number in range(50_000)]
    found = PathMatcher(map(Candidate, keys)).match("labels.json", keys)
    assert [candidate.uri for candidate in found] == keys


def test_a_name_that_fits_two_images_labels_neither(sec, tmp_path):
    for path in ("a/1.jpg", "b/1.jpg"):
        write_image(tmp_path / path)
    write_coco(tmp_path / "labels.json", {"1.jpg": [BOX]})
    assert "ambiguous" in reasons(sec.index(tmp_path))
    assert sec.count("object()") == 0


def test_names_from_another_machine_are_matched_by_their_ends(sec, tmp_path):
    for path in ("a/1.jpg", "b/1.jpg", "b/e\u0301.jpg"):
        write_image(tmp_path / path)
    labels = {"C:\\data\\a\\1.jpg": [BOX], "/home/x/b/1.jpg": [BOX | {"category_id": 2}], "./b/é.jpg": [BOX]}
    write_coco(tmp_path / "labels.json", labels)
    assert sec.index(tmp_path).problems == []
    assert labels_by_path(sec) == {"a/1.jpg": ["cat"], "b/1.jpg": ["dog"], "b/e\u0301.jpg": ["cat"]}


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_other_encodings_read_the_same(sec, tmp_path, encoding):
    write_image(tmp_path / "a.jpg")
    path = write_coco(tmp_path / "labels.JSON", {"a.jpg": [BOX]}, {1: "Bär"})
    path.write_text(json.dumps(json.loads(path.read_text()), ensure_ascii=False, indent=1), encoding, newline="\r\n")
    sec.index(tmp_path)
    assert labels_by_path(sec) == {"a.jpg": ["Bär"]}


def test_numbers_and_names_as_spreadsheets_write_them_read_the_same(sec, tmp_path):
    write_image(tmp_path / "a b.jpg")
    record = {"image_id": "0", "category_id": 1.0, "iscrowd": "1", "bbox": ["1", "2.5", 3, 4]}
    write_coco(tmp_path / "labels.json", {" a\xa0b.jpg": [record]}, {1: "Ba\u0308r "})
    assert sec.index(tmp_path).problems == []
    assert sec.count('object(label = "Bär" and iscrowd = 1 and category_id = 1 and area = 12)') == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "end", "cause"), [("```json\n", "}", "code fence"), ("// mine\n", "}", "comments"), ("", ",}", "comma")]
)
def test_json_as_people_type_it_is_refused_with_the_cause(sec, tmp_path, start, end, cause):
    path = write_coco(tmp_path / "labels.json", {"a.jpg": [BOX]})
    path.write_text(start + path.read_text()[:-1] + end)
    assert cause in reasons(sec.index(tmp_path))


def test_faults_in_a_file_are_named_and_the_rest_is_kept(sec, tmp_path):
    write_image(tmp_path / "a.jpg")
    records = [BOX, BOX | {"category_id": 99}, {"bbox": [1, 2, float("nan"), 4]}, BOX | {"image_id": 55}]
    path = write_coco(tmp_path / "labels.json", {"a.jpg": records, "gone.jpg": [BOX]}, width=24, height=32)
    (tmp_path / "cut.json").write_text(path.read_text()[:-30])
    (tmp_path / "settings.json").write_text('{"theme": "dark"}')
    report = sec.index(tmp_path)
    assert labels_by_path(sec) == {"a.jpg": ["cat", "99"]}
    for words in ("category_id 99", "holds nan", "the id 55", "gone.jpg", "declared as 24x32", "Not valid JSON"):
        assert words in reasons(report)
    assert len(report.problems) == 6


@pytest.mark.slow
def test_a_correction_without_an_id_survives_until_the_file_is_chosen(sec, tmp_path):
    image = write_image(tmp_path / "a.jpg")
    write_coco(tmp_path / "labels.json", {"a.jpg": [BOX]})
    sec.index(tmp_path)
    sec.add_assets([{"uri": image, "annotations": [BOX | {"label": "corrected"}]}])
    assert sec.index(tmp_path).unchanged == 1
    assert labels_by_path(sec) == {"a.jpg": ["corrected"]}

    write_coco(tmp_path / "labels.json", {"a.jpg": [BOX | {"category_id": 2}]})
    report = sec.index(tmp_path)
    assert (report.updated, report.unchanged, report.annotations, report.conflicts) == (0, 1, 0, 1)
    assert labels_by_path(sec) == {"a.jpg": ["corrected"]}
    sec.settle_conflicts("file")
    assert labels_by_path(sec) == {"a.jpg": ["dog"]}


def test_instances_win_over_the_other_files_of_a_coco_download(sec, shared_data):
    report = sec.index(shared_data / "format-samples" / "coco_dataset" / "coco")
    assert report.annotations == 3
    assert labels_by_path(sec)["images/val/b.jpg"] == ["a", "b"]
    assert "labelled by annotations/instances_val.json too" in reasons(report)


def test_masks_equal_those_of_pycocotools_and_keypoints_keep_their_visibility(sec, tmp_path):
    write_image(tmp_path / "a.jpg")
    pixels = np.asfortranarray(np.random.default_rng(0).random((24, 32)) > 0.7, np.uint8)
    runs = {"size": [24, 32], "counts": coco_masks.encode(pixels)["counts"].decode()}
    write_coco(tmp_path / "val2017.json", {"a.jpg": [{"segmentation": runs}, BOX | {"keypoints": [1, 2, 2, 0, 0, 0]}]})
    assert sec.index(tmp_path).problems == []
    mask, pose = by_path(sec)["a.jpg"]["annotations"]
    assert (decode_mask(mask["mask"]) == pixels).all()
    assert (pose["type"], pose["keypoints"]) == ("keypoints", [[1, 2, 2], [0, 0, 0]])
    assert fields_by_path(sec) == {"a.jpg": {"split": "val"}}


def test_results_in_a_source_get_a_label_source_of_their_own(sec, tmp_path):
    for name in ("a.jpg", "b.jpg"):
        write_image(tmp_path / name)
    write_coco(tmp_path / "truth.json", {"a.jpg": [BOX], "b.jpg": []})
    (tmp_path / "detr.json").write_text(json.dumps([BOX | {"image_id": 1, "category_id": 2, "score": 0.25}]))
    assert sec.index(tmp_path).problems == []
    assert by_path(sec, 'object(source = "detr" and label = "dog" and confidence = 0.25)').keys() == {"b.jpg"}
    assert sec.count('object(source = "ground_truth")') == 1


def test_results_whose_ids_fit_two_files_need_the_right_one_beside_them(sec, tmp_path):
    for split in ("train", "val"):
        write_image(tmp_path / "data" / split / f"{split}.jpg")
        write_coco(tmp_path / "data" / split / "labels.json", {f"{split}.jpg": [BOX]})
    sec.index(tmp_path / "data")
    results = tmp_path / "run" / "found.json"
    write_coco(results.with_name("reference.json"), {"val.jpg": [BOX]})
    results.write_text(json.dumps([BOX | {"image_id": 0, "category_id": 2, "score": 0.5}]))
    with pytest.raises(InvalidInput, match="fit several COCO files"):
        sec.import_annotations(results, label_source="model")
    assert sec.import_annotations(results.parent, label_source="model").annotations == 1
    assert labels_by_path(sec) == {"train/train.jpg": ["cat"], "val/val.jpg": ["cat", "dog"]}


@pytest.mark.parametrize(
    ("file", "image"), [("cats/annotations.json", "dogs/images/1.jpg"), ("test/all.json", "train/1.jpg")]
)
def test_a_file_whose_images_are_absent_does_not_label_a_neighbours(sec, tmp_path, file, image):
    write_image(tmp_path / image)
    write_coco(tmp_path / file, {"1.jpg": [BOX]})
    assert "outside this file's folder" in reasons(sec.index(tmp_path))
    assert sec.count("object()") == 0


def test_labels_that_went_to_a_namesake_are_taken_back_when_their_own_image_arrives(sec, tmp_path):
    write_image(tmp_path / "val" / "1.jpg")
    write_coco(tmp_path / "annotations" / "instances_train.json", {"1.jpg": [BOX]})
    assert "Check that it is right" in reasons(sec.index(tmp_path))
    write_image(tmp_path / "train" / "1.jpg")
    assert sec.index(tmp_path).problems == []
    assert by_path(sec, 'labelled("ground_truth") or exists(split)').keys() == {"train/1.jpg"}


def test_predictions_never_pass_for_ground_truth(sec, tmp_path):
    write_image(tmp_path / "a.jpg")
    write_coco(tmp_path / "instances.json", {"a.jpg": [BOX]})
    write_coco(tmp_path / "predicted.json", {"a.jpg": [BOX | {"score": 0.5}]})
    for run in ("run1", "run2"):
        write_text(tmp_path / run / "results.json", json.dumps([BOX | {"image_id": 0, "category_id": 2, "score": 0.5}]))
    sec.index(tmp_path)
    sources = ["ground_truth", "predicted", "run1/results", "run2/results"]
    assert [a["source"] for a in by_path(sec)["a.jpg"]["annotations"]] == sources
    assert "a model's results" in reasons(sec.import_annotations(tmp_path))
    assert sec.count('object(source = "ground_truth" and confidence > 0)') == 0


def test_results_go_by_their_file_names_and_tell_of_older_ones(sec, tmp_path):
    for name in ("0.jpg", "1.jpg"):
        write_image(tmp_path / "data" / name)
    write_coco(tmp_path / "data" / "labels.json", {"1.jpg": [], "0.jpg": []})
    sec.index(tmp_path / "data")
    for name, older in (("0.jpg", False), ("1.jpg", True)):
        record = BOX | {"image_id": int(name[0]), "file_name": name, "category_id": 1}
        report = sec.import_annotations(write_text(tmp_path / "r.json", json.dumps([record])), label_source="m")
        assert (labels_by_path(sec)[name], "keep their earlier" in reasons(report)) == (["cat"], older)
