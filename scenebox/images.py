"""The one definition of an image's upright RGB pixels, shared by thumbnails and the loader."""

import io

import numpy as np
from PIL import Image

# Naming the formats keeps Pillow's other readers, some of which run programs, away from users' files.
PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF")
ORIENTATION_TAG = 0x0112


def open_image(data: bytes | memoryview) -> Image.Image:
    return Image.open(io.BytesIO(data), formats=PILLOW_FORMATS)


def get_orientation(image: Image.Image) -> int:
    """The EXIF orientation, 1 to 8. Viewers take a damaged or illegal one for 1, and so do we."""
    try:
        orientation = image.getexif().get(ORIENTATION_TAG, 1)
    except (OSError, ValueError, SyntaxError):
        return 1
    return orientation if isinstance(orientation, int) and 1 <= orientation <= 8 else 1


_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def upright_rgb(image: Image.Image, for_display: bool = False) -> Image.Image:
    """Turns the image upright and brings any mode to 8-bit RGB. Alpha is dropped, as in torchvision.

    For display, what is transparent becomes white, and 12-bit data in a 16-bit file is not left nearly black.
    """
    image.load()  # Pillow turns a TIFF upright here, and takes its tag away.
    turn = _TURNS.get(get_orientation(image))
    if turn is not None:
        image = image.transpose(turn)
    if image.mode.startswith("I") or image.mode == "F":
        image = _to_eight_bits(image, for_display)
    elif for_display and image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    elif image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")
    image = image if image.mode == "RGB" else image.convert("RGB")
    image.info = {}  # A tag left behind would make later code turn the image again.
    return image


def _to_eight_bits(image: Image.Image, for_display: bool) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns most deep images white."""
    values = np.asarray(image)
    if image.mode.startswith("I;16"):
        bits = int(values.max()).bit_length()
        return Image.fromarray((values >> (max(0, bits - 8) if for_display and bits <= 14 else 8)).astype(np.uint8))
    # 32-bit and floating-point images have no agreed range, so their own range is stretched.
    finite = np.abs(values) < 1e30  # Maps mark what has no data with the largest float.
    low, high = (float(values[finite].min()), float(values[finite].max())) if finite.any() else (0.0, 0.0)
    scaled = (np.where(finite, values, low) - low) * (255 / ((high - low) or 1))
    return Image.fromarray(scaled.round().astype(np.uint8))
