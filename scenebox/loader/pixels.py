"""Decodes stored files to upright RGB, by the fastest route that gives Pillow's pixels."""

from typing import Any

import numpy as np
import simplejpeg
from PIL import Image

from scenebox.images import open_image, upright_rgb

Facts = dict[str, Any]


def decode_rgbx(media: bytes | memoryview, facts: Facts, into: np.ndarray | None = None) -> np.ndarray:
    """`[height, width, 4]`, with a fourth byte to spare: whole 32-bit pixels resize and split much faster.

    The result is a view of `into` where the decoder can write there.
    """
    if facts["format"] == "jpg" and facts["orientation"] == 1 and facts["mode"] in ("RGB", "L"):
        try:
            return simplejpeg.decode_jpeg(media, "RGBX", buffer=into)
        except ValueError:
            pass  # Pillow forgives flaws that this decoder does not.
    return np.array(upright_rgb(open_image(media)).convert("RGBX"))


def decode_pil(media: bytes | memoryview, facts: Facts, size: tuple[int, int] | None) -> Image.Image:
    pixels = decode_rgbx(media, facts)
    image = Image.frombytes("RGB", (pixels.shape[1], pixels.shape[0]), pixels.data, "raw", "RGBX")
    return image.resize(size[::-1], Image.Resampling.BILINEAR) if size else image


def resize_with_pillow(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    image = Image.frombuffer("RGBX", (pixels.shape[1], pixels.shape[0]), pixels, "raw", "RGBX", 0, 1)
    return np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR))


def split_planes(pixels: np.ndarray, planes: np.ndarray) -> None:
    """Copies `[…, height, width, 4]` into `[…, 3, height, width]`, three times as fast as a transposed copy.

    Read as 32-bit words from byte 0, 1 and 2, the buffer has red, green and blue as each word's lowest byte,
    and NumPy narrows words to bytes with vector instructions. The last pixel has no whole word of green or blue.
    """
    count = pixels.shape[-3] * pixels.shape[-2]
    flat = planes.reshape(-1, 3, count)
    words = np.ndarray((len(flat), 3, count - 1), "<u4", pixels, 0, (4 * count, 1, 4))
    np.copyto(flat[..., :-1], words, casting="unsafe")
    flat[..., -1] = pixels[..., -1, -1, :3]
