"""Sets up labeling rounds, and compares what annotators drew with what SceneBox holds."""

import numpy as np

from scenebox.geometry import decode_mask, encode_mask
from tests.support.images import by_path, write_images
from tests.support.vendors.base import KEY, Shape

CAR = Shape("box", "car", [[2, 3], [12, 11]])
OTHER_CAR = Shape("box", "car", [[15, 1], [30, 9]])


def connect(sec, vendor, name="vendor", **options):
    return sec.add_vendor_account(name, vendor.vendor, KEY, vendor.url, webhook_secret=vendor.webhook_secret, **options)


def set_up_cars(sec, vendor, folder, count, annotations=()):
    """Create `count` images, the set "all", the account "vendor" and the schema "cars". Return the assets' ids."""
    sec.add_source(folder)
    given = {"annotations": list(annotations)} if annotations else {}
    ids = sec.add_assets({"uri": path, **given} for path in write_images(folder, count))
    sec.create_set("all", "")
    connect(sec, vendor)
    sec.save_label_schema("cars", {"box": ["car", "bus"]}, instructions="Draw tight boxes.")
    return ids


def send_cars(sec, **options):
    return sec.send_for_labeling("all", "vendor", "cars", **options)


def get_states(round_):
    return {item["asset_id"]: item["state"] for item in round_.items()}


def get_labels(sec, source):
    found = {asset["id"]: asset["annotations"] for asset in by_path(sec).values()}
    return {id_: [each for each in annotations if each["source"] == source] for id_, annotations in found.items()}


def get_boxes(sec, source):
    return {id_: [each["bbox"] for each in found] for id_, found in get_labels(sec, source).items() if found}


def to_annotation(shape):
    """Convert an annotator's shape to the annotation that SceneBox would store."""
    annotation = {"type": shape.type, "label": shape.label, "attributes": shape.attributes}
    match shape.type:
        case "box":
            (left, top), (right, bottom) = shape.points
            annotation["bbox"] = [left, top, right - left, bottom - top]
        case "polygon":
            annotation["polygons"] = [shape.points]
        case "polyline":
            annotation["points"] = shape.points
        case "keypoints":
            annotation["keypoints"] = [[x, y, 2] for x, y in shape.points]
        case "mask":
            annotation["mask"] = encode_mask(shape.pixels)
    return annotation


def to_shape(annotation):
    shape = Shape(annotation["type"], annotation["label"], [], annotation["attributes"])
    match shape.type:
        case "box":
            x, y, width, height = annotation["bbox"]
            shape.points = [[x, y], [x + width, y + height]]
        case "polygon":
            [shape.points] = annotation["polygons"]
        case "polyline":
            shape.points = annotation["points"]
        case "keypoints":
            shape.points = [point[:2] for point in annotation["keypoints"]]
        case "mask":
            shape.pixels = decode_mask(annotation["mask"])
    return shape


def assert_same_shapes(found, expected):
    """Compare points to a hundredth of a pixel, masks exactly, and attributes as text, which is all that CVAT keeps."""
    found, expected = (sorted(shapes, key=lambda shape: (shape.type, shape.label)) for shapes in (found, expected))
    assert [(shape.type, shape.label) for shape in found] == [(shape.type, shape.label) for shape in expected]
    for shape, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(shape.points, wanted.points, atol=0.01)
        assert np.array_equal(shape.pixels, wanted.pixels)
        for name, value in wanted.attributes.items():
            assert str(shape.attributes[name]).lower() == str(value).lower()
