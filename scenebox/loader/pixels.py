"""Decodes stored files to upright RGB, by the fastest route that gives Pillow's pixels."""

from typing import Any

import numpy as np
import simplejpeg
from PIL import Image

from scenebox.images import open_image, upright_rgb

Facts = dict[str, Any]


def decode_rgbx(media: bytes, facts: Facts) -> np.ndarray:
    """`[height, width, 4]`, with a fourth byte to spare: whole 32-bit pixels resize and split much faster."""
    if facts["format"] == "jpg" and facts["orientation"] == 1 and facts["mode"] in ("RGB", "L"):
        try:
            return simplejpeg.decode_jpeg(media, "RGBX")
        except ValueError:
            pass  # Pillow forgives flaws that this decoder does not.
    return np.array(upright_rgb(open_image(media)).convert("RGBX"))


def decode_pil(media: bytes, facts: Facts, size: tuple[int, int] | None) -> Image.Image:
    pixels = decode_rgbx(media, facts)
    image = Image.frombytes("RGB", (pixels.shape[1], pixels.shape[0]), pixels.data, "raw", "RGBX")
    return image.resize(size[::-1], Image.Resampling.BILINEAR) if size else image


def resize_with_pillow(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    image = Image.frombuffer("RGBX", (pixels.shape[1], pixels.shape[0]), pixels, "raw", "RGBX", 0, 1)
    return np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR))


def split_planes(pixels: np.ndarray, planes: np.ndarray) -> None:
    """Copies RGBX pixels into `[3, height, width]`, three times as fast as a transposed copy.

    Read as 32-bit words from byte 0, 1 and 2, the buffer has red, green and blue as each word's lowest byte,
    and NumPy narrows words to bytes with vector instructions. The last pixel has no whole word of green or blue.
    """
    count = pixels.shape[0] * pixels.shape[1]
    flat = planes.reshape(3, count)
    np.copyto(flat[:, :-1], np.ndarray((3, count - 1), "<u4", pixels, 0, (1, 4)), casting="unsafe")
    flat[:, -1] = pixels[-1, -1, :3]
