"""Decodes stored files to upright RGB, by the fastest route that gives Pillow's pixels."""

from collections.abc import Callable
from typing import Any

import numpy as np
import simplejpeg
from PIL import Image

from scenebox.images import open_image, upright_rgb

# Used if it is there, and never required: its several packages overwrite each other, and users have chosen one.
split_with_opencv: Any
try:
    import cv2

    split_with_opencv = cv2.split
except (ImportError, AttributeError):
    split_with_opencv = None

Facts = dict[str, Any]
Size = tuple[int, int]
Resize = Callable[[np.ndarray, Size], np.ndarray]


def decode_array(media: bytes | memoryview, facts: Facts, layout: str) -> np.ndarray:
    """`[height, width, channels]`. "RGBX" has a byte to spare: whole 32-bit pixels resize and split much faster."""
    if facts["format"] == "jpg" and facts["orientation"] == 1 and facts["mode"] in ("RGB", "L"):
        try:
            return simplejpeg.decode_jpeg(media, layout)
        except ValueError:
            pass  # Pillow forgives flaws that this decoder does not.
    return np.array(upright_rgb(open_image(media)).convert(layout))


def decode_pil(media: bytes | memoryview, facts: Facts, size: Size | None) -> Image.Image:
    pixels = decode_array(media, facts, "RGBX")
    image = Image.frombytes("RGB", (pixels.shape[1], pixels.shape[0]), pixels.data, "raw", "RGBX")
    return image.resize(size[::-1], Image.Resampling.BILINEAR) if size else image


def decode_into(
    image: np.ndarray, media: bytes | memoryview, facts: Facts, resize: Resize, channels_last: bool
) -> None:
    """Fills `[3, height, width]` or `[height, width, 3]`. An image of another size is stretched to fit."""
    size = (image.shape[0], image.shape[1]) if channels_last else (image.shape[1], image.shape[2])
    indexed_size = (facts["height"], facts["width"])
    is_packed = indexed_size == size and (channels_last or split_with_opencv is not None)
    pixels = decode_array(media, facts, "RGB" if is_packed else "RGBX")
    if pixels.shape[:2] != indexed_size:
        raise ValueError(f"it decodes to {pixels.shape[1]}x{pixels.shape[0]}, not to the size that was indexed")
    if indexed_size != size:
        pixels = resize(pixels, size)
    if channels_last:
        image[...] = pixels[..., :3]
    elif is_packed:
        split_with_opencv(pixels, list(image))
    else:
        _split_words(pixels, image)


def resize_with_pillow(pixels: np.ndarray, size: Size) -> np.ndarray:
    image = Image.frombuffer("RGBX", (pixels.shape[1], pixels.shape[0]), pixels, "raw", "RGBX", 0, 1)
    return np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR))


def _split_words(pixels: np.ndarray, planes: np.ndarray) -> None:
    """Copies RGBX pixels into planes, three times as fast as a transposed copy.

    Read as 32-bit words from byte 0, 1 and 2, the buffer has red, green and blue as each word's lowest byte,
    and NumPy narrows words to bytes with vector instructions. The last pixel has no whole word of green or blue.
    """
    count = pixels.shape[0] * pixels.shape[1]
    flat = planes.reshape(3, count)
    np.copyto(flat[:, :-1], np.ndarray((3, count - 1), "<u4", pixels, 0, (1, 4)), casting="unsafe")
    flat[:, -1] = pixels[-1, -1, :3]
