"""Images with one red mark that no turn or flip maps onto itself, and the shapes that an annotator draws on it."""

import numpy as np
from PIL import Image

from tests.support.vendors.base import Shape

CLASSES = {"box": ["mark", "other"], "polygon": ["mark"], "polyline": ["edge"], "keypoints": ["tip"]}
ATTRIBUTES = [
    {"name": "pose", "choices": ["lying", "standing"]},
    {"name": "occluded", "type": "checkbox"},
    {"name": "age", "type": "number"},
    {"name": "plate", "type": "text"},
]
ANSWERS = {"pose": "standing", "occluded": True, "age": 3, "plate": "<é> 12"}


def write_marked(path, orientation=1):
    pixels = np.full((96, 160, 3), 200, np.uint8)
    pixels[16:48, 24:40] = pixels[40:48, 24:88] = 255, 0, 0
    exif = Image.Exif()
    exif[0x0112] = orientation
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, exif=exif, quality=100, subsampling=0)
    return path


def write_all_orientations(folder):
    for orientation in range(1, 9):
        write_marked(folder / f"turned-{orientation}.jpg", orientation)
    write_marked(folder / "turned.png", 6)


def mark_in(pixels):
    """Return the mask of the red mark in pixels of the shape `[H, W, 3]`."""
    return np.asarray(pixels)[..., 1] < 100


def corners_of(mask):
    rows, columns = np.nonzero(mask)
    return [[int(columns.min()), int(rows.min())], [int(columns.max()) + 1, int(rows.max()) + 1]]


def shapes_on(mark, kinds):
    (left, top), (right, bottom) = corners = corners_of(mark)
    points = [[left + 0.25, top], [right, top + 3.5], [left + 5, bottom - 0.75]]
    shapes = [
        Shape("box", "mark", corners, ANSWERS),
        Shape("polygon", "mark", points),
        Shape("polyline", "edge", points[::-1]),
        Shape("keypoints", "tip", points[1:2]),
        Shape("mask", "mark", [], ANSWERS, mark),
        Shape("mask", "beside", [], {}, np.roll(mark, (-12, 20), (0, 1)) & ~mark),
        Shape("classification", "day"),
    ]
    return [shape for shape in shapes if shape.type in kinds]
