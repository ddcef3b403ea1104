"""Defines an image's upright RGB pixels, so that thumbnails and the loader agree on them."""

import io

import numpy as np
from PIL import Image

# Naming the formats keeps Pillow's other readers, some of which run programs, away from users' files.
PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF")
ORIENTATION_TAG = 0x0112
_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def open_image(data: bytes | memoryview) -> Image.Image:
    """Open an image in one of the supported formats, without decoding its pixels yet."""
    return Image.open(io.BytesIO(data), formats=PILLOW_FORMATS)


def get_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation, from 1 to 8. A damaged or illegal one counts as 1, as it does in viewers."""
    try:
        orientation = image.getexif().get(ORIENTATION_TAG, 1)
    except (OSError, ValueError, SyntaxError):
        return 1
    return orientation if isinstance(orientation, int) and 1 <= orientation <= 8 else 1


def turn_upright(image: Image.Image, orientation: int) -> Image.Image:
    """Return the image as it is meant to be seen, given its EXIF orientation."""
    transpose = _TRANSPOSE_BY_ORIENTATION.get(orientation)
    return image if transpose is None else image.transpose(transpose)


def upright_rgb(image: Image.Image, for_display: bool = False) -> Image.Image:
    """Turn the image upright and convert any mode to 8-bit RGB. Alpha is dropped, as in torchvision.

    With `for_display`, what is transparent becomes white, and 12-bit data in a 16-bit file is not left nearly black.
    """
    image.load()  # Pillow turns a TIFF upright here, and takes its tag away.
    image = turn_upright(image, get_orientation(image))
    if image.mode.startswith("I") or image.mode == "F":
        image = _to_eight_bits(image, for_display)
    elif for_display and image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    elif image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")
    if image.mode != "RGB":
        image = image.convert("RGB")
    image.info = {}  # A tag left behind would make later code turn the image again.
    return image


def _to_eight_bits(image: Image.Image, for_display: bool) -> Image.Image:
    """Reduce a deep image to 8 bits. Pillow's own conversion clips at 255, which turns most such images white."""
    values = np.asarray(image)
    if image.mode.startswith("I;16"):
        bits = int(values.max()).bit_length()
        shift = max(0, bits - 8) if for_display and bits <= 14 else 8
        return Image.fromarray((values >> shift).astype(np.uint8))
    # 32-bit and floating-point images have no agreed range, so their own range is stretched.
    finite = np.abs(values) < 1e30  # Maps use the largest float to mark pixels that have no data.
    low = high = 0.0
    if finite.any():
        low, high = float(values[finite].min()), float(values[finite].max())
    scaled = (np.where(finite, values, low) - low) * (255 / ((high - low) or 1))
    return Image.fromarray(scaled.round().astype(np.uint8))
