"""Defines an image's upright RGB pixels, so that thumbnails and the loader agree on them."""

import io
import logging
import re
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin, UnidentifiedImageError, features
from PIL.ExifTags import Base

from scenebox import image_arrays
from scenebox.image_arrays import BLACK_IS_ZERO, CMYK, RGB, WHITE_IS_ZERO, ArrayImage, UnreadableImage

# Naming the formats keeps Pillow's other readers, some of which run programs, away from users' files.
PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF")
_SIGNATURE = re.compile(
    rb"(?P<jpg>\xff\xd8\xff)|(?P<png>\x89PNG)|(?P<gif>GIF8)|(?P<bmp>BM)|(?P<webp>RIFF....WEBP)"
    rb"|(?P<tiff>II[*+]\0|MM\0[*+])|(?P<jp2>\0\0\0\x0cjP  |\xff\x4f\xff\x51)|(?P<ppm>P[1-6]\s+[#0-9])"
    rb"|....ftyp(?:(?P<avif>avi[fs]|m[is]f1(?:....){1,6}avi[fs])|(?P<heic>he[iv][cxms]|m[is]f1))",
    re.DOTALL,
)
# The second bit of the third byte of AV1's configuration marks more than 8 bits.
_DEEP_AV1 = re.compile(rb"av1C\x81.[\x40-\x7f\xc0-\xff]", re.DOTALL)
_UNCOMPRESSED, _WEBP_COMPRESSION, _SEPARATE_PLANES = 1, 50_001, 2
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

# Printers' colour profiles and editors' histories exceed Pillow's limit of 1 MB.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, 32 * 2**20)
# Pillow would log an error for each TIFF with many bands, which is then read in another way.
logging.getLogger("PIL.TiffImagePlugin").addFilter(lambda record: "More samples per pixel" not in str(record.msg))


def detect_format(data: bytes | memoryview) -> str | None:
    """Return the usual suffix of the image format with which the data begins, or None if it is none that is read."""
    found = _SIGNATURE.match(data)
    return found and found.lastgroup


def open_image(data: bytes | memoryview) -> Image.Image:
    """Open an image in one of the supported formats, without decoding its pixels yet.

    Raises:
        UnreadableImage: The image is of a kind that is not read, or its decoder is not installed.
    """
    match detect_format(data):
        case "tiff":
            return _open_tiff(data)
        case "heic":
            return image_arrays.import_decoder("pi_heif", "HEIC").HeifImageFile(io.BytesIO(data))
        case "avif":
            if "avif" not in features.get_supported_modules():
                raise image_arrays.missing_decoder("AVIF")
            return Image.open(io.BytesIO(data), formats=["AVIF"])
        case "jp2":
            return image_arrays.open_deep_jpeg2000(data) or Image.open(io.BytesIO(data), formats=["JPEG2000"])
        case "ppm":
            image = Image.open(io.BytesIO(data), formats=["PPM"])
            return image_arrays.open_scaled_ppm(image, data) or image
    return Image.open(io.BytesIO(data), formats=PILLOW_FORMATS)


def _open_tiff(data: bytes | memoryview) -> Image.Image:
    if data[:4] != b"MM\0+":  # Pillow takes a big-endian BigTIFF for a plain one.
        with suppress(UnidentifiedImageError, ValueError):
            image = Image.open(io.BytesIO(data), formats=["TIFF"])
            if not _is_misread(image):
                return image
    array = image_arrays.open_tiff(data)
    if array.photometric not in (WHITE_IS_ZERO, BLACK_IS_ZERO, RGB) and (array.photometric != CMYK or array.bands < 4):
        colours = getattr(array.photometric, "name", array.photometric)
        raise UnreadableImage(f"A TIFF with the colours {colours} cannot be read in this depth and layout.")
    return array


def _is_misread(tiff: Any) -> bool:
    """Return whether Pillow, though it opens this TIFF, would give wrong pixels or none."""
    tags = tiff.tag_v2
    bits, compression = tags.get(Base.BitsPerSample, (1,))[0], tags.get(Base.Compression, _UNCOMPRESSED)
    is_unsigned = tags.get(Base.SampleFormat, (1,))[0] == 1
    if compression == _WEBP_COMPRESSION or is_unsigned == (tiff.mode in ("I", "F")):
        return True  # It has no mode for signed bytes, nor for unsigned 32-bit numbers.
    has_more_bands = tags.get(Base.SamplesPerPixel, 1) > len(tiff.getbands())
    if has_more_bands and tiff.mode not in ("RGB", "P"):
        return True
    if tags.get(Base.PlanarConfiguration) == _SEPARATE_PLANES and compression == _UNCOMPRESSED:
        is_plain = tiff.mode in ("L", "P", "RGB", "CMYK") and bits == 8 and not has_more_bands
        return not is_plain or tags.get(Base.PhotometricInterpretation) == WHITE_IS_ZERO
    if tags.get(Base.PlanarConfiguration) == _SEPARATE_PLANES and tiff.mode == "LA":
        return True
    # It swaps the bytes of these twice.
    return compression != _UNCOMPRESSED and tiff.mode in ("I", "F") and tags.prefix == b"MM"


def is_deep_photo(image: Image.Image, data: bytes | memoryview) -> bool:
    """Return whether the image is a HEIC or AVIF of 10 or 12 bits, which Pillow scales to 8."""
    if image.format == "AVIF":
        return _DEEP_AV1.search(data, 0, 2**16) is not None
    return image.format == "HEIF" and image.info["bit_depth"] > 8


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
    if isinstance(image, ArrayImage):
        return _show_array(image, for_display)
    image.load()  # Pillow turns a TIFF upright here, and takes its tag away.
    image = turn_upright(image, get_orientation(image))
    if image.mode.startswith("I") or image.mode == "F":
        peak = 65_535 if image.mode.startswith("I;16") else None
        image = Image.fromarray(_to_eight_bits(np.asarray(image), peak, for_display))
    elif for_display and image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    elif image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")
    if image.mode != "RGB":
        image = image.convert("RGB")
    image.info = {}  # A tag left behind would make later code turn the image again.
    return image


def _show_array(image: ArrayImage, for_display: bool) -> Image.Image:
    mode = "CMYK" if image.photometric == CMYK else image.mode
    values = _to_eight_bits(image.read_values()[..., : image.shown_bands], image.peak, for_display)
    if image.photometric == WHITE_IS_ZERO:
        values = 255 - values
    return Image.frombytes(mode, image.size, values.tobytes()).convert("RGB")


def _to_eight_bits(values: np.ndarray, peak: int | None, for_display: bool) -> np.ndarray:
    """Reduce values of which `peak` is white to 8 bits. Pillow's conversion clips, which turns most images white."""
    if peak == 65_535:
        bits = int(values.max()).bit_length()
        shift = max(0, bits - 8) if for_display and bits <= 14 else 8
        return (values >> shift).astype(np.uint8)
    if peak:
        return np.linspace(0, 255, peak + 1).round().astype(np.uint8).take(values, mode="clip")
    # Signed, 32-bit and floating-point images have no agreed range, so their own range is stretched.
    values = values.astype(np.float32) if values.dtype == np.float16 else values
    finite = np.abs(values) < 1e30  # Maps use the largest float to mark pixels that have no data.
    low = high = 0.0
    if finite.any():
        low, high = float(values[finite].min()), float(values[finite].max())
    scaled = (np.where(finite, values, low) - low) * (255 / ((high - low) or 1))
    return scaled.round().astype(np.uint8)
