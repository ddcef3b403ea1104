"""Draws samples whose shapes can be read back from their pixels, wherever an augmentation has moved them."""

import numpy as np
from PIL import Image

from scenebox.geometry import encode_mask
from tests.support.images import encoded

SIZE = (64, 96)


def annotation(label_index, type, **fields):
    return {"label": "ab"[label_index], "label_index": label_index, "type": type, "attributes": {}} | fields


def scene(n, size=SIZE):
    """Return a sample with a red polygon of class 0 and a green mask of class 1, which is a crowd.

    Each is a rectangle with two keypoints, and each keypoint is the centre of a blue square.
    """
    pixels = np.zeros((*size, 3), np.uint8)
    annotations = []
    for index, (x, y, width, height) in enumerate([(4 + n, 6, 28, 20), (52, 30 + n, 36, 24)]):
        pixels[y : y + height, x : x + width, index] = 255
        points = [[x + 6, y + 6, 2], [x + width - 6, y + height - 6, 1 + index]]
        for point_x, point_y, _ in points:
            pixels[point_y - 3 : point_y + 3, point_x - 3 : point_x + 3, 2] = 255
        corners = [[x, y], [x + width, y], [x + width, y + height], [x, y + height]]
        outline = {"mask": encode_mask(pixels[..., 1])} if index else {"polygons": [corners]}
        fields = {"bbox": [x, y, width, height], "keypoints": points, "attributes": {"iscrowd": index}}
        annotations.append(annotation(index, "keypoints", **fields, **outline))
    return encoded(Image.fromarray(pixels), "PNG"), {"n": n}, annotations


def scenes(count):
    return [scene(n) for n in range(count)]


def empty_scene(n, size=SIZE):
    return encoded(Image.new("RGB", size[::-1]), "PNG"), {"n": n}, []
