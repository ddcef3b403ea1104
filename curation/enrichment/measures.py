"""Measures the brightness, contrast and blur of an image, and computes its perceptual hash."""

from typing import Any

import numpy as np
from PIL import Image

MAX_SIDE = 512
"""Larger images are scaled down to this size first, so that measures compare across resolutions."""
HASH_BITS = 256
_HASH_SIDE = 64
_FREQUENCIES = 16
# Frequency 0 is left out of the basis, since any two images with a horizon agree in it.
_DCT_BASIS = np.cos(np.pi * np.arange(1, _FREQUENCIES + 1)[:, None] * (np.arange(_HASH_SIDE) + 0.5) / _HASH_SIDE)
_BOX_FILTER_WIDTH = 9


def measure_image(image: Image.Image) -> dict[str, Any]:
    """Return the values of the fields `brightness`, `contrast`, `blur` and `phash`."""
    grey = image.convert("L")
    grey.thumbnail((MAX_SIDE, MAX_SIDE))
    levels = np.asarray(grey, np.float32) / 255
    return {
        "brightness": round(float(levels.mean()), 4),
        "contrast": round(float(levels.std()), 4),
        "blur": round(_measure_blur(levels), 4),
        "phash": compute_perceptual_hash(grey),
    }


def compute_perceptual_hash(grey: Image.Image) -> str:
    """Return a hash in hex, with a bit for each low frequency that says whether it is above their median."""
    small = np.asarray(grey.convert("F").resize((_HASH_SIDE, _HASH_SIDE), Image.Resampling.LANCZOS), np.float64)
    # Without the rounding, floating-point noise would decide the bits of a flat image.
    frequencies = np.round(_DCT_BASIS @ small @ _DCT_BASIS.T, 3)
    return np.packbits(frequencies > np.median(frequencies)).tobytes().hex()


def _measure_blur(levels: np.ndarray) -> float:
    """Return the share of the gradient that survives a box filter, along the more blurred axis.

    Blurring an image again changes it little if it is blurred already, so the share is then near 1.
    """
    width = _BOX_FILTER_WIDTH
    shares = []
    for rows in (levels, levels.T):
        if len(rows) > width:
            filtered_gradient = np.abs(rows[width:] - rows[:-width]) / width
            gradient = np.abs(np.diff(rows, axis=0))[width // 2 :][: len(filtered_gradient)]
            if total := gradient.sum():
                shares.append(float(np.minimum(gradient, filtered_gradient).sum() / total))
    return max(shares, default=1.0)
