"""Each folder of the public sample data gives the figures that its README states."""

import io
import json
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from curation.formats import media
from tests.support.images import by_path, fields_by_path, labels_by_path, reasons, streamed

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def truth(shared_data):
    return json.loads((shared_data / "ground-truth.json").read_text())


def count_annotations(sec, query="", key="label"):
    return Counter(annotation[key] for asset in sec.search(query) for annotation in asset["annotations"])


def test_bccd(sec, shared_data, truth):
    report = sec.index(shared_data / "bccd-voc")
    assert (report.added, report.annotations) == (364, 4_888)
    assert count_annotations(sec) == truth["bccd-voc"]["boxes_per_label"]
    assert {label: sec.count(f'object(label = "{label}")') for label in count_annotations(sec)} == truth["bccd-voc"][
        "images_per_label"
    ]
    attributes = [a["attributes"] for asset in sec.search() for a in asset["annotations"]]
    assert Counter(f"{k}={v}" for found in attributes for k, v in found.items()) == truth["bccd-voc"]["attributes"]
    assert [sec.count(f'split = "{split}"') for split in ("train", "val", "test")] == [205, 87, 72]
    assert sec.count("asset.width = 640 and asset.height = 480 and object(area = 0)") == 2
    assert [problem["path"][-9:] for problem in report.problems] == ["00338.xml", "00343.xml", "test.csv"]

    sec.import_annotations(shared_data / "bccd-voc" / "test.csv", label_source="table")
    for asset in sec.search():
        boxes = [(a["source"], a["label"], a["bbox"]) for a in asset["annotations"]]
        assert sorted(box[1:] for box in boxes if box[0] == "table") == sorted(
            box[1:] for box in boxes if box[0] != "table"
        )
    assert "ambiguous" in reasons(sec.import_metadata(shared_data / "bccd-voc" / "test.csv", dry_run=True))


def test_coco_subset(sec, shared_data, truth):
    assert sec.index(shared_data / "coco-subset").problems == []
    for split, expected in truth["coco-subset"].items():
        chosen = f'split = "{split}"'
        assert (sec.count(chosen), count_annotations(sec, chosen)) == (expected["images"], expected["per_label"])
        assert count_annotations(sec, chosen, "type")["mask"] == len(expected["crowd"])
        empty = sec.search(f'{chosen} and labelled("ground_truth") and not object()')
        assert {asset["metadata"]["coco_image_id"] for asset in empty} == set(expected["no_annotations"])
    assert sec.count("object(coco_id = 908400553664 and iscrowd = 1)") == 1


@pytest.mark.parametrize(("folder", "type"), [("yolo-coco", "box"), ("yolo-coco-seg", "polygon")])
def test_yolo(sec, shared_data, truth, folder, type):
    report = sec.index(shared_data / folder)
    for split, expected in truth[folder].items():
        chosen = f'split = "{split}"'
        assert (sec.count(chosen), count_annotations(sec, chosen)) == (expected["images"], expected["per_label"])
        assert count_annotations(sec, chosen, "type") == {type: expected["rows"]}
        unlabelled = sec.search(f'{chosen} and not labelled("ground_truth")')
        assert [asset["metadata"]["asset"]["name"] for asset in unlabelled] == expected["no_label_file"]
    assert reasons(report) == (
        "" if type == "box" else "Its train split, images/train2017, has no images in this source."
    )


def test_camera_gps(sec, shared_data, truth):
    assert sec.index(shared_data / "camera-gps").problems == []
    found = by_path(sec)
    assert found.keys() == truth["camera-gps"].keys()
    for path, expected in truth["camera-gps"].items():
        properties = found[path]["metadata"]["asset"]
        assert properties["taken_at"] == expected["taken"].replace(":", "-", 2).replace(" ", "T")
        assert [properties["latitude"], properties["longitude"]] == pytest.approx(
            [expected["lat"], expected["lon"]], abs=1e-6
        )
        assert properties.get("altitude") == pytest.approx(expected["alt"], abs=0.01)
        assert [properties["camera_make"], properties["camera_model"]] == [
            expected[k].strip("\0") for k in ("make", "model")
        ]
        assert [properties["width"], properties["height"]] == expected["stored"]
    assert sec.count('asset.taken_at >= "2011-01-01" and asset.longitude > 0') == 3


def test_videos(sec, shared_data, truth):
    assert sec.index(shared_data / "videos", set_id="all").problems == []
    samples = streamed(sec.get_streamable_set("all"))
    assert samples.keys() == truth["videos"].keys()
    for path, expected in truth["videos"].items():
        data, metadata, _ = samples[path]
        properties = metadata["asset"]
        assert data == (shared_data / "videos" / path).read_bytes()
        assert (properties["type"], properties["codec"], properties["frames"]) == (
            "video",
            expected["codec"],
            expected["frames_decoded"],
        )
        assert ([properties["width"], properties["height"]], properties["rotation"]) == (
            expected["displayed"],
            -expected["rotation"],
        )
        assert [properties["frame_rate"], properties["duration"]] == pytest.approx(
            [expected["fps"], expected["seconds"]], abs=1e-3
        )
        poster = Image.open(io.BytesIO(media.make_thumbnail(properties, io.BytesIO(data))))
        assert poster.width / poster.height == pytest.approx(properties["width"] / properties["height"], rel=0.01)
    assert sec.extract_frames('asset.name = "ftyp3gp5.mp4"', fps=2).added == 3
    assert sec.count('asset.type = "image" and asset.width = 720 and asset.height = 1280') == 3


def test_point_clouds(sec, shared_data, truth):
    assert sec.index(shared_data / "pointclouds", set_id="all").problems == []
    samples = streamed(sec.get_streamable_set("all"))
    assert samples.keys() == truth["pointclouds"].keys()
    for path, expected in truth["pointclouds"].items():
        points, properties = samples[path][0].numpy(), samples[path][1]["asset"]
        assert (properties["type"], properties["points"], properties["finite_points"]) == (
            "lidar",
            len(points),
            expected["finite"],
        )
        assert (len(points), (points[:, :3] == 0).all(axis=1).sum()) == (expected["points"], expected["at_origin"])
        for end, of_array in (("min", np.nanmin), ("max", np.nanmax)):
            assert properties["bounds"][end] == pytest.approx(expected[end], abs=1e-3)
            assert of_array(points[:, :3], axis=0).tolist() == pytest.approx(expected[end], abs=1e-3)
        with (shared_data / "pointclouds" / path).open("rb") as file:
            assert np.asarray(Image.open(io.BytesIO(media.make_thumbnail(properties, file)))).max() > 150
    assert (samples["lidar-sweep/source.bin"][0] == samples["lidar-sweep/source.ply"][0]).all()


@pytest.mark.parametrize("name", ["celeba_dataset", "align_celeba_dataset"])
def test_celeba(sec, shared_data, name):
    report = sec.index(shared_data / "format-samples" / name)
    fields = {path[-10:]: found for path, found in fields_by_path(sec).items()}
    true = {name: [key for key, value in found.items() if value is True] for name, found in fields.items()}
    assert sorted(true["000001.jpg"]) == ["Arched_Eyebrows", "Attractive"]
    assert sorted(true["000003.jpg"]) == ["Bags_Under_Eyes", "Big_Nose"]
    assert (report.added, sec.count("Bald = false"), sec.count("not exists(Bald)")) == (5, 2, 3)
    assert (fields["000003.jpg"]["split"], fields["000003.jpg"]["identity"]) == ("val", 2)
    assert reasons(report).count("reaches outside") == report.annotations == (5 if name == "celeba_dataset" else 0)


@pytest.mark.parametrize("name", ["coco", "coco_instances", "coco_roboflow"])
def test_coco_layouts(sec, shared_data, name):
    assert sec.index(shared_data / "format-samples" / "coco_dataset" / name).added == 2
    assert count_annotations(sec, 'split = "train"', "type") == {"box": 1}
    assert count_annotations(sec, 'split = "val"', "type") == {"polygon": 1, "mask": 1}


@pytest.mark.parametrize(("name", "copies"), [("export_task", 1), ("export_project", 3)])
def test_cvat_for_images(sec, shared_data, name, copies):
    assert sec.index(shared_data / "format-samples" / "cvat_dataset" / "for_images" / name).added == 2 * copies
    assert count_annotations(sec, key="type") == dict.fromkeys(["box", "polygon", "polyline", "keypoints"], copies)
    assert sec.count('object(a1 = true and a2 = "v3" and a3 = "0003" and a4 = 2.4 and occluded = 1)') == copies
    if copies == 3:
        assert all(fields["split"] == path.split("/")[1] for path, fields in fields_by_path(sec).items())


def test_cvat_for_video(sec, shared_data):
    assert sec.index(shared_data / "format-samples" / "cvat_dataset" / "for_video").problems == []
    assert sorted(labels_by_path(sec).values()) == [[], ["II"], ["II", "klhg"]]
    assert sec.count('labelled("ground_truth")') == 3
    assert {a["attributes"]["track_id"] for asset in sec.search() for a in asset["annotations"]} == {0, 1, 2}


def test_voc_layouts(sec, shared_data):
    sec.index(shared_data / "format-samples" / "voc_dataset")
    assert labels_by_path(sec) == {
        "voc_dataset1/JPEGImages/2007_000001.jpg": ["bicycle", "cat", "person"],
        "voc_dataset1/JPEGImages/2007_000002.jpg": [],
        "voc_dataset3/JPEGImages/2007_000001.jpg": ["cat"],
    }
    assert sec.count('object(source = "SegmentationClass" and type = "mask" and instance_id = 1)') == 1
    assert sec.count('object(label = "person" and parts.label = "head" and actions.phoning = 1)') == 1
    assert (sec.count('split = "train"'), sec.count('split = "test" and not labelled("ground_truth")')) == (2, 1)


def test_yolo_layouts(sec, shared_data):
    assert sec.index(shared_data / "format-samples" / "yolo_dataset").problems == []
    assert list(labels_by_path(sec).values()) == [["label_2", "label_4"]] * 4


@pytest.mark.parametrize("name", ["coco", "voc", "yolo", "yolo_obb"])
def test_roboflow_layouts(sec, shared_data, name):
    assert sec.index(shared_data / "format-samples" / "roboflow_dataset" / name).added == 3
    assert (
        count_annotations(sec, 'split = "train"')
        == count_annotations(sec, 'split = "val"')
        == {"label_0": 1, "label_1": 1}
    )


def test_all_layouts_side_by_side_give_what_each_gives_alone(server, sec, shared_data):
    root = shared_data / "format-samples"
    sec.index(root)
    fields = fields_by_path(sec)
    together = {path: (labels, fields[path]) for path, labels in labels_by_path(sec).items()}
    alone = {}
    for number, folder in enumerate(path for path in sorted(root.iterdir()) if path.is_dir()):
        own = server.new_project(f"{sec.project}-{number}")
        own.index(folder)
        fields = fields_by_path(own)
        alone |= {f"{folder.name}/{path}": (labels, fields[path]) for path, labels in labels_by_path(own).items()}
    assert together == alone
