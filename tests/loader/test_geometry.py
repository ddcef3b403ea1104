"""Masks are resized on their runs and polygons are filled, with the results that working on pixels gives."""

import json

import numpy as np
import pycocotools.mask
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from scenebox.geometry import decode_mask, draw_mask, draw_polygons, encode_mask, scale_annotation

SIZES = st.tuples(st.integers(1, 12), st.integers(1, 12))


def nearest(pixels, size):
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int) for old, new in zip(pixels.shape, size, strict=True)
    )
    return pixels[rows][:, columns]


@given(arrays(bool, SIZES), SIZES, st.booleans())
def test_a_scaled_mask_has_the_runs_of_its_nearest_pixels(pixels, size, has_empty_runs):
    mask = encode_mask(pixels)
    if has_empty_runs:
        mask["counts"] = [0, 0, *(part for run in mask["counts"] for part in (run // 2, 0, run - run // 2)), 0]
    scaled = scale_annotation({"mask": mask}, size[1] / pixels.shape[1], size[0] / pixels.shape[0])
    assert scaled["mask"] == encode_mask(nearest(pixels, size))


@given(arrays(bool, SIZES), SIZES, st.data())
def test_a_box_of_a_mask_is_drawn_at_any_size(pixels, size, data):
    top, left = (data.draw(st.integers(0, length - 1)) for length in pixels.shape)
    bottom, right = data.draw(st.integers(top + 1, pixels.shape[0])), data.draw(st.integers(left + 1, pixels.shape[1]))
    draw_mask(out := np.zeros(size, np.uint8), encode_mask(pixels), (left, top, right, bottom))
    assert np.array_equal(out, nearest(pixels[top:bottom, left:right], size))


def test_scaling_a_mask_never_visits_its_pixels():
    side = 10**5  # Ten billion pixels would not fit into memory.
    scaled = scale_annotation(
        {"mask": {"size": [side, side], "counts": [side * 10, side * 5, side * (side - 15)]}}, 2, 2
    )
    assert scaled["mask"]["counts"] == [side * 40, side * 20, side * (4 * side - 60)]


@pytest.mark.parametrize(
    ("outlines", "rows"),
    [
        ([[[1, 1], [3, 1], [3, 2], [1, 2]]], ["0000", "0110", "0000"]),
        ([[[-5, -5], [2, -5], [2, 1e300], [-5, 1e300]]], ["1100", "1100", "1100"]),
        ([[[0, 0], [3, 0], [3, 1], [0, 1]], [[2, 0], [9, 0], [9, 2], [2, 2]]], ["1111", "0011", "0000"]),
        ([[[1, 1]], [[0, 0], [4, 3]], [[7, 0], [9, 0], [9, 3]], []], ["0000", "0000", "0000"]),
    ],
    ids=["inside", "beyond the edges", "overlapping parts", "no area"],
)
def test_polygons_fill_the_pixels_whose_centres_they_hold(outlines, rows):
    draw_polygons(out := np.zeros((3, 4), np.uint8), outlines)
    assert ["".join(map(str, row)) for row in out] == rows


def test_real_polygons_and_masks_agree_with_pycocotools(shared_data):
    coco = json.loads(next(shared_data.glob("coco-subset/**/instances*.json")).read_text())
    sizes = {image["id"]: (image["height"], image["width"]) for image in coco["images"]}
    differing = total = 0
    for annotation in coco["annotations"][:200]:
        size, shape = sizes[annotation["image_id"]], annotation["segmentation"]
        encoded = pycocotools.mask.frPyObjects(shape, *size)
        out = np.zeros(size, np.uint8)
        if isinstance(shape, dict):
            draw_mask(out, shape)
            assert np.array_equal(out, pycocotools.mask.decode(encoded)) and np.array_equal(out, decode_mask(shape))
        else:
            draw_polygons(out, shape)
            expected = pycocotools.mask.decode(pycocotools.mask.merge(encoded))
            differing += np.count_nonzero(out != expected)
            total += np.count_nonzero(expected)
    assert total > 100_000 and differing / total < 0.005  # pycocotools rounds corners to a fifth of a pixel.
