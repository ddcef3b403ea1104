"""Reads the values that an image's file holds, in its own depth and bands, for `decode="raw"`.

Pillow changes some files as it unpacks them. Its changes are undone here, or another library reads the file.
"""

import io
import sys
from typing import Any

import numpy as np
from PIL import Image, TiffImagePlugin
from PIL.ExifTags import Base

from scenebox.image_arrays import WHITE_IS_ZERO, ArrayImage, import_decoder, open_tiff, turn_values_upright
from scenebox.images import get_orientation, is_deep_photo, open_image, turn_upright

_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_SEPARATE_PLANES = 2
_PREMULTIPLIED_ALPHA = 1


def read_raw_pixels(data: bytes | memoryview) -> np.ndarray:
    """Return the upright `[height, width, bands]` values, in the machine's byte order. A palette is not applied."""
    image = open_image(data)
    if isinstance(image, ArrayImage):
        return image.read_values()
    if is_deep_photo(image, data):
        return _read_deep_photo(image, data)
    bits = get_bit_depth(image)
    tags = dict(image.tag_v2) if isinstance(image, TiffImagePlugin.TiffImageFile) else {}
    if tags and _is_beyond_pillow(tags, len(image.getbands()), bits):
        return open_tiff(data).read_values()
    if bits == 16 and len(image.getbands()) > 1:
        return _read_deep_bands(data, _get_raw_mode(image))
    pixels = _unpack(image, None)
    if image.mode == "1":
        pixels = np.minimum(pixels.view(np.uint8), 1)
    elif image.mode == "L" and bits < 8:
        pixels = pixels // (255 // (2**bits - 1))
    if tags.get(Base.PhotometricInterpretation) == WHITE_IS_ZERO and image.mode in ("1", "L"):
        pixels = 2**bits - 1 - pixels
    own_type = np.int16 if (image.mode, bits) == ("I", 16) else pixels.dtype.newbyteorder("=")
    return pixels.astype(own_type, copy=False)


def get_bit_depth(image: Image.Image) -> int:
    """Return the number of bits in each band of a file whose pixels are not loaded yet."""
    if isinstance(image, ArrayImage):
        return (image.peak or 0).bit_length()
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return image.tag_v2.get(Base.BitsPerSample, (1,))[0]
    if image.format == "PNG" and (suffix := _get_raw_mode(image).partition(";")[2]):
        return int(suffix.rstrip("B"))
    return 1 if image.mode == "1" else 8


def _is_beyond_pillow(tags: dict[int, object], bands: int, bits: int) -> bool:
    """Return whether Pillow's pixels lack some of a TIFF's values."""
    return (
        tags.get(Base.SamplesPerPixel, bands) != bands
        or tags.get(Base.ExtraSamples) == (_PREMULTIPLIED_ALPHA,)
        or (bits > 8 and bands > 1 and tags.get(Base.PlanarConfiguration) == _SEPARATE_PLANES)
    )


def _read_deep_photo(image: Image.Image, data: bytes | memoryview) -> np.ndarray:
    if image.format == "AVIF":
        values = import_decoder("imagecodecs", "the values of this AVIF image").avif_decode(data, index=0)
        return turn_values_upright(np.atleast_3d(values), get_orientation(image))
    heif = import_decoder("pi_heif", "HEIC").open_heif(io.BytesIO(data), convert_hdr_to_8bit=False, hdr_to_16bit=False)
    return np.atleast_3d(np.array(heif))


def _read_deep_bands(data: bytes | memoryview, raw_mode: str) -> np.ndarray:
    """Read several 16-bit bands. Pillow keeps their high bytes, and so the low ones if it is told the other order."""
    if raw_mode == "LA;16B":  # Its four bytes fit into one RGBA pixel.
        return np.ascontiguousarray(_unpack(open_image(data), "RGBA")).view(">u2").astype(np.uint16)
    high = _unpack(open_image(data), None)
    low = _unpack(open_image(data), raw_mode[:-1] + _OTHER_BYTE_ORDER[raw_mode[-1]])
    return high.astype(np.uint16) << 8 | low


def _get_raw_mode(image: Any) -> str:
    """Return Pillow's name for the layout of the pixels in a PNG or TIFF file."""
    arguments = image.tile[0][3]
    return arguments if isinstance(arguments, str) else arguments[0]


def _unpack(image: Any, raw_mode: str | None) -> np.ndarray:
    """Return the upright pixels, which are taken to lie in the file as `raw_mode` says, if there is one."""
    if raw_mode:
        image.tile = [
            tile._replace(args=raw_mode if isinstance(tile.args, str) else (raw_mode, *tile.args[1:]))
            for tile in image.tile
        ]
    image.load()  # Pillow turns a TIFF upright here, and takes its tag away.
    return np.atleast_3d(np.asarray(turn_upright(image, get_orientation(image))))
