"""Reads the images that Pillow cannot hold or misreads, such as those with many bands, as arrays of their values."""

import importlib
import io
import math
import re
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

MAX_ARRAY_BYTES = 2**30
_JPEG2000_CODESTREAM = re.compile(rb"\xff\x4f\xff\x51")
_TIFF_ORIENTATION = 274
_TIFF_JPEG = 7
WHITE_IS_ZERO, BLACK_IS_ZERO, RGB, CMYK, _YCBCR = 0, 1, 2, 5, 6
"""These are TIFF's numbers for what the bands mean."""


class UnreadableImage(ValueError):
    """The file may be valid, but is of a kind that cannot be read here. The message is a whole sentence."""


class ArrayImage(Image.Image):
    """An image whose values another library than Pillow decodes. Its first three bands, or its first, are shown.

    Only `upright_rgb` and `read_values` give its pixels. Nothing is decoded before one of them is called.
    """

    def __init__(
        self, format: str, shape: tuple[int, ...], dtype: Any, peak: int | None, read_values: Callable[[], np.ndarray]
    ) -> None:
        super().__init__()
        height, width, self.bands = shape
        self.format = format  # type: ignore[misc]
        self._size, self._mode = (width, height), "RGB" if self.bands >= 3 else "L"
        self.dtype = np.dtype(dtype)
        self.peak = peak
        """This is the value of white, or None if the type has no agreed range."""
        self.nbytes = math.prod(shape) * self.dtype.itemsize
        self.read_values = read_values
        """This returns the upright `[height, width, bands]` values, in the machine's byte order."""
        self.photometric = BLACK_IS_ZERO
        _check_size(self.nbytes)

    @property
    def shown_bands(self) -> int:
        return 4 if self.photometric == CMYK else len(self.mode)


def import_decoder(module: str, what: str) -> Any:
    """Return a library of the extra `images`, or raise an error that says how to get it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise missing_decoder(what) from None


def missing_decoder(what: str) -> UnreadableImage:
    return UnreadableImage(f'Decoding {what} needs `pip install "scenebox-platform[images]"`.')


def turn_values_upright(values: np.ndarray, orientation: int) -> np.ndarray:
    """Return `[height, width, bands]` values as they are meant to be seen, given their EXIF orientation."""
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(0, 1)
    rows, columns = (-1 if orientation in flipped else 1 for flipped in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return np.ascontiguousarray(values[::rows, ::columns])


def open_tiff(data: bytes | memoryview) -> ArrayImage:
    """Open the first page of a TIFF with tifffile."""
    import tifffile  # Most processes never meet such a file, and need not wait for the import.

    pages = tifffile.TiffFile(io.BytesIO(data)).pages
    if not pages:
        raise OSError("image file is truncated")
    page: Any = pages.first
    planes, _, height, width, samples = page.shaped
    if page.dtype is None or page.dtype.kind not in "buif" or not height * width:
        raise UnreadableImage("The TIFF's first page holds no real numbers, so it cannot be read as an image.")
    _check_size(max(page.nbytes, math.prod(page.chunks) * page.dtype.itemsize))
    if any(start + length > len(data) for start, length in zip(page.dataoffsets, page.databytecounts, strict=False)):
        raise OSError("image file is truncated")
    dtype = np.dtype(np.uint8 if page.dtype.kind == "b" else page.dtype)
    orientation = page.tags.valueof(_TIFF_ORIENTATION, 1)

    def read_values() -> np.ndarray:
        try:
            values = page.asarray(squeeze=False, maxworkers=1)
        except Exception:
            import_decoder("imagecodecs", "this TIFF")  # Without it, tifffile has only the simplest codecs.
            raise
        values = values[:, 0].transpose(1, 2, 0, 3).reshape(height, width, planes * samples)
        return turn_values_upright(values.astype(dtype, copy=False), orientation)

    size = (width, height) if orientation in (5, 6, 7, 8) else (height, width)
    has_range = dtype in (np.uint8, np.uint16) and isinstance(page.bitspersample, int)
    peak = 2**page.bitspersample - 1 if has_range else None
    image = ArrayImage("TIFF", (*size, planes * samples), dtype, peak, read_values)
    image.photometric = RGB if (page.photometric, page.compression) == (_YCBCR, _TIFF_JPEG) else page.photometric
    return image


def open_deep_jpeg2000(data: bytes | memoryview) -> ArrayImage | None:
    """Open a JPEG 2000 image, or return None if it has at most four bands of 8 bits, which Pillow reads exactly."""
    start = _JPEG2000_CODESTREAM.search(data)
    if start is None or len(data) < start.end() + 39:
        raise OSError("image file is truncated")
    right, bottom, left, top, bands, depth = struct.unpack_from(">4x4I16xHB", data, start.end())
    bits, is_signed = (depth & 0x7F) + 1, bool(depth & 0x80)
    if (bits, is_signed) == (8, False) and bands <= 4:
        return None
    shape = (bottom - top, right - left, bands)
    dtype = np.min_scalar_type(-(2 ** (bits - 1)) if is_signed else 2**bits - 1)

    def read_values() -> np.ndarray:
        codecs = import_decoder("imagecodecs", "this JPEG 2000 image")
        return np.atleast_3d(codecs.jpeg2k_decode(data, planar=False))

    return ArrayImage("JPEG2000", shape, dtype, None if is_signed or bits > 16 else 2**bits - 1, read_values)


def open_scaled_ppm(image: Any, data: bytes | memoryview) -> ArrayImage | None:
    """Open a PPM whose greatest value is not 255, which Pillow would scale. Return None for any other."""
    [(codec, _, start, arguments)] = image.tile
    if image.mode not in ("L", "I", "RGB"):
        return None
    peak = arguments[-1] if codec != "raw" else 65_535 if image.mode == "I" else 255
    if peak == 255:
        return None
    shape, dtype = (image.height, image.width, len(image.getbands())), np.dtype(">u2" if peak > 255 else "u1")

    def read_values() -> np.ndarray:
        if codec == "ppm_plain":
            values = np.fromstring(re.sub(rb"#.*", b"", data[start:]), np.uint16, sep=" ")
        else:
            values = np.frombuffer(data, dtype, (len(data) - start) // dtype.itemsize, start)
        if len(values) < math.prod(shape):
            raise OSError("image file is truncated")
        return values[: math.prod(shape)].reshape(shape).astype(dtype.newbyteorder("="))

    return ArrayImage("PPM", shape, dtype.newbyteorder("="), peak, read_values)


def _check_size(size: int) -> None:
    if size > MAX_ARRAY_BYTES:
        raise UnreadableImage(f"The image's values take {size:,} bytes; the limit is {MAX_ARRAY_BYTES:,}.")
