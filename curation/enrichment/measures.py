"""Brightness, contrast, blur and the perceptual hash of a picture."""

from typing import Any

import numpy as np
from PIL import Image

SIDE = 512
"""Pictures are measured at no more than this size, so that figures compare across resolutions."""
HASH_BITS = 256
_HASH_SIDE, _FREQUENCIES = 64, 16
_COSINES = np.cos(np.pi * np.arange(1, _FREQUENCIES + 1)[:, None] * (np.arange(_HASH_SIDE) + 0.5) / _HASH_SIDE)
_SMEAR = 9


def measure(picture: Image.Image) -> dict[str, Any]:
    grey = picture.convert("L")
    grey.thumbnail((SIDE, SIDE))
    levels = np.asarray(grey, np.float32) / 255
    figures = {"brightness": levels.mean(), "contrast": levels.std(), "blur": _blur(levels)}
    return {name: round(float(figure), 4) for name, figure in figures.items()} | {"phash": perceptual_hash(grey)}


def perceptual_hash(grey: Image.Image) -> str:
    """A bit for each low frequency: whether it is above their median. Those that are flat along an axis are left out,
    since any two pictures with a horizon share them."""
    small = np.asarray(grey.convert("F").resize((_HASH_SIDE, _HASH_SIDE), Image.Resampling.LANCZOS), np.float64)
    frequencies = np.round(_COSINES @ small @ _COSINES.T, 3)  # Or rounding errors would decide on a flat picture.
    return np.packbits(frequencies > np.median(frequencies)).tobytes().hex()


def _blur(levels: np.ndarray) -> float:
    """The share of the steps between neighbouring pixels that survives smearing, along the more blurred axis."""
    shares = []
    for rows in (levels, levels.T):
        if len(rows) > _SMEAR:
            smeared = np.abs(rows[_SMEAR:] - rows[:-_SMEAR]) / _SMEAR
            steps = np.abs(np.diff(rows, axis=0))[_SMEAR // 2 :][: len(smeared)]
            if total := steps.sum():
                shares.append(float(np.minimum(steps, smeared).sum() / total))
    return max(shares, default=1.0)
