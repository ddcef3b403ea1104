"""Boxes, masks and keypoints get the same metrics and matches as from pycocotools."""

import contextlib
import io
import json

import numpy as np
import pytest
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from curation.evaluation import engine
from curation.formats.shapes import get_area
from scenebox.geometry import encode_mask
from tests.evaluation.engine.synthetic import annotate, box, field, get_notes
from tests.support import needs

SHAPE_KEYS = {"detection": "bbox", "instances": "segmentation", "keypoints": "keypoints"}
IOU_TYPES = {"detection": "bbox", "instances": "segm", "keypoints": "keypoints"}


def to_record(image, annotation, classes):
    record = {"image_id": image.id, "category_id": classes.index(annotation["label"]), "bbox": annotation["bbox"]}
    if "mask" in annotation:
        record["segmentation"] = coco_masks.frPyObjects(annotation["mask"], image.height, image.width)
    elif "polygons" in annotation:
        outlines = [np.ravel(outline).tolist() for outline in annotation["polygons"]]
        record["segmentation"] = coco_masks.merge(coco_masks.frPyObjects(outlines, image.height, image.width))
    if "keypoints" in annotation:
        record["keypoints"] = np.ravel(annotation["keypoints"]).tolist()
        record["num_keypoints"] = sum(point[2] > 0 for point in annotation["keypoints"])
    return record


def run_pycocotools(images, task, classes, ids=None, sigmas=None):
    labels = [(image, each) for image in images for each in image.labels]
    truth = COCO()
    truth.dataset = {
        "images": [{"id": image.id, "width": image.width, "height": image.height} for image in images],
        "categories": [{"id": number} for number in range(len(classes))],
        "annotations": [
            to_record(image, each, classes)
            | {
                "id": number,
                "area": get_area(each),
                "iscrowd": each["attributes"].get("iscrowd", 0),
                "name": each["id"],
            }
            for number, (image, each) in enumerate(labels, 1)
        ],
    }
    results = [
        {
            key: value
            for key, value in to_record(image, each, classes).items()
            if "_id" in key or key == SHAPE_KEYS[task]
        }
        | {"score": each["confidence"], "name": each["id"]}
        for image in images
        for each in image.predictions
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        truth.createIndex()
        oracle = COCOeval(truth, truth.loadRes(results), IOU_TYPES[task])
        if ids is not None:
            oracle.params.imgIds = ids
        if sigmas:
            oracle.params.kpt_oks_sigmas = np.array(sigmas)
        oracle.evaluate()
        oracle.accumulate()
        oracle.summarize()
    return oracle


def assert_same_metrics(metrics, oracle):
    assert list(metrics.values()) == pytest.approx([None if each == -1 else each for each in oracle.stats], abs=1e-9)


def list_accumulated(oracle, metric):
    """Return the ids of the labels that pycocotools counts for a metric, and for an AP those of the predictions too."""
    size = {"s": "small", "m": "medium", "l": "large"}.get(metric[2:], "all")
    areas = oracle.params.areaRng[oracle.params.areaRngLbl.index(size)]
    cells = [cell for cell in oracle.evalImgs if cell and cell["aRng"] == areas]
    labels = [oracle.cocoGt.anns[id_] for cell in cells for id_ in np.array(cell["gtIds"])[cell["gtIgnore"] == 0]]
    classes = {label["category_id"] for label in labels if metric.startswith("AP")}
    thresholds = {"AP50": [0], "AP75": [5]}.get(metric, slice(None))
    predictions = [
        oracle.cocoDt.anns[id_]
        for cell in cells
        if cell["category_id"] in classes
        for id_ in np.array(cell["dtIds"])[~cell["dtIgnore"][thresholds].all(axis=0)]
    ]
    return {each["name"] for each in labels + predictions}


def assert_same_as_pycocotools(images, task, rng, sigmas=None):
    """Compare the whole, each class, each prediction's outcome, the curve, and a slice."""
    classes = sorted({each["label"] for image in images for each in image.labels + image.predictions})
    stored = engine.evaluate(images, task, classes=classes, sigmas=sigmas).to_bytes()
    result = engine.Result.from_bytes(stored)
    oracle = run_pycocotools(images, task, classes, sigmas=sigmas)
    assert_same_metrics(engine.metrics(result), oracle)

    precision = oracle.eval["precision"][:, :, :, 0, -1]
    labelled = precision[0, 0] >= 0
    expected = {name: precision[:, :, index].mean() for index, name in enumerate(classes) if labelled[index]}
    assert {name: row["AP"] for name, row in engine.per_class(result).items() if row["labels"]} == pytest.approx(
        expected
    )
    curve = precision[0][:, labelled].mean(axis=1).tolist() if labelled.any() else []
    assert engine.curves(result)["precision_recall"]["precision"] == pytest.approx(curve)

    expected = {
        oracle.cocoDt.anns[id_]["name"]: "tp" if match else "fp"
        for cell in oracle.evalImgs
        if cell and cell["aRng"] == [0, 1e10]
        for id_, match, is_ignored in zip(cell["dtIds"], cell["dtMatches"][0], cell["dtIgnore"][0], strict=True)
        if not is_ignored
    }
    table = engine.outcomes(result)
    scored = table["is_prediction"] & (table["outcome"] != "ignored")
    assert dict(zip(table["annotation_id"][scored], table["outcome"][scored], strict=True)) == expected

    is_chosen = rng.permutation(len(result.asset_ids)) % 2 == 0
    ids = result.asset_ids[is_chosen].tolist()
    oracle = run_pycocotools(images, task, classes, ids, sigmas)
    assert_same_metrics(engine.metrics(result, ids), oracle)
    for metric in engine.metrics(result):
        behind = table["annotation_id"][engine.find_metric_objects(result, metric, ids)]
        assert set(behind) == list_accumulated(oracle, metric), metric
    groups = {row["condition"]["value"]: row["metrics"] for row in engine.by(result, field(is_chosen.tolist()))}
    assert groups[True] == engine.metrics(result, ids)


def make_shape(rng, task, corner, sides, point_count):
    (x, y), (width, height) = corner.tolist(), sides.tolist()
    if task == "keypoints":
        points = corner + np.linspace(0, 1, point_count)[:, None] * sides + rng.integers(-2, 3, (point_count, 2))
        visibility = rng.integers(0, 3, point_count) * (rng.random() > 0.15)
        return {"keypoints": np.column_stack([points, visibility]).tolist()}
    if task == "detection":
        return {"bbox": [x, y, width, height]}
    if rng.random() < 0.5:
        return {"polygons": [[[x, y], [x + width, y], [x + width, y + height + 0.3], [x - 0.6, y + height]]]}
    pixels = np.zeros((150, 160), bool)
    pixels[y : y + height, x : x + width] = True
    return {"mask": encode_mask(pixels)}


def make_awkward_images(rng, task, point_count=17):
    """Return images whose shapes lie on a coarse grid, so that IoUs, confidences and the ends of size ranges tie."""

    def make(count, is_prediction):
        for _ in range(count):
            corner, sides = rng.choice([0, 8, 16], 2), rng.choice([0, 24, 32, 32, 40, 96, 96, 120], 1).repeat(2)
            keys = make_shape(rng, task, corner, sides + rng.choice([0, 0, 8], 2), point_count)
            if is_prediction:
                keys["confidence"] = float(rng.choice([0, 0.2, 0.5, 0.5, 1]))
            else:
                keys["iscrowd"] = int(rng.random() < 0.2)
                keys |= {"area": int(rng.choice([100, 1024, 9216, 20000]))} if rng.random() < 0.3 else {}
                keys |= {"bbox": [*corner.tolist(), *sides.tolist()]} if task == "keypoints" else {}
            yield annotate(str(rng.choice(["a", "a", "b", "c"])), **keys)

    counts = [(6, 12), *((rng.choice([0, 2, 8]), rng.choice([0, 3, 15])) for _ in range(5))]
    if rng.random() < 0.2:
        counts.append((5, 50 if task == "keypoints" else 230))
    return [
        engine.Image(int(id_), list(make(labels, False)), list(make(predictions, True)), 160, 150)
        for id_, (labels, predictions) in zip(rng.permutation(100), counts, strict=False)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("task", IOU_TYPES)
@pytest.mark.parametrize(
    "seeds", [range(10), pytest.param(range(10, 400), marks=pytest.mark.long)], ids=["few", "many"]
)
def test_crowds_ties_and_empty_images_are_scored_as_by_pycocotools(task, seeds):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        assert_same_as_pycocotools(make_awkward_images(rng, task), task, rng)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["detection", "instances"])
def test_real_labels_are_scored_as_by_pycocotools(task):
    document = json.loads((needs.shared_data() / "coco-subset/annotations/instances_val2017.json").read_text())
    names = {category["id"]: category["name"] for category in document["categories"]}
    rng = np.random.default_rng(0)
    images = []
    for image in document["images"]:
        records = [record for record in document["annotations"] if record["image_id"] == image["id"]]
        keys = ("bbox", "segmentation", "area", "iscrowd")
        labels = [annotate(names[record["category_id"]], **{key: record[key] for key in keys}) for record in records]
        predictions = []
        for label in labels * 2:
            if "polygons" in label and rng.random() < 0.6:
                shift = rng.normal(0, 0.08, 2) * label["bbox"][2:]
                name = label["label"] if rng.random() < 0.85 else str(rng.choice(list(names.values())))
                outlines = [(outline + shift).tolist() for outline in label["polygons"]]
                predictions.append(annotate(name, round(rng.random(), 2), polygons=outlines))
        images.append(engine.Image(image["id"], labels, predictions, image["width"], image["height"]))
    assert 0.1 < engine.metrics(engine.evaluate(images, task))["AP"] < 0.9
    assert_same_as_pycocotools(images, task, rng)


def test_another_skeleton_takes_given_sigmas_or_says_which_it_assumes():
    rng = np.random.default_rng(1)
    images = make_awkward_images(rng, "keypoints", point_count=4)
    assert_same_as_pycocotools(images, "keypoints", rng, sigmas=[0.02, 0.05, 0.1, 0.2])

    result = engine.evaluate(images, "keypoints")
    assert_same_metrics(
        engine.metrics(result), run_pycocotools(images, "keypoints", result.classes, sigmas=[0.067] * 4)
    )
    assert get_notes(result)["default_sigmas"] == sum(len(image.labels) for image in images)


def test_the_limit_of_100_is_for_each_class_and_is_told():
    far = [box("cat", [200 + number, 0, 9, 9], 0.9) for number in range(100)]
    labels = [box("cat", [0, 0, 50, 50]), box("dog", [0, 0, 50, 50])]
    images = [engine.Image(1, labels, [*far, box("cat", [0, 0, 50, 50], 0.5), box("dog", [0, 0, 50, 50], 0.5)])]
    result = engine.evaluate(images)
    assert {name: row["tp"] for name, row in engine.per_class(result).items()} == {"cat": 0, "dog": 1}
    assert get_notes(result) == {"over_limit": 1}
    assert_same_metrics(engine.metrics(result), run_pycocotools(images, "detection", result.classes))
