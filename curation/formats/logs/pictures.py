"""Turns the pixels of a log's image messages into image files."""

import io
import struct
from abc import ABC, abstractmethod

import numpy as np
from PIL import Image

from curation.formats.images import MAX_PIXELS, read_image_info
from curation.formats.logs.contents import MediaFile, Stamp, clean_name
from scenebox.errors import InvalidInput
from scenebox.images import detect_format, open_image

_COLOUR_ORDERS = ("rgb", "bgr", "rgba", "bgra")
_BAYER_PATTERNS = ("rggb", "bggr", "gbrg", "grbg")
_LAYOUTS = {
    **{f"{order}{bits}": (order, f"u{bits // 8}", len(order)) for order in _COLOUR_ORDERS for bits in (8, 16)},
    **{f"bayer_{tile}{bits}": (tile, f"u{bits // 8}", 1) for tile in _BAYER_PATTERNS for bits in (8, 16)},
    **dict.fromkeys(["mono8", "8uc1"], ("grey", "u1", 1)),
    **dict.fromkeys(["yuv422", "uyvy"], ("uyvy", "u1", 2)),
    **dict.fromkeys(["yuv422_yuy2", "yuyv"], ("yuyv", "u1", 2)),
    **{name: (name, "u1", 1) for name in ("nv12", "nv21")},
    "mono16": ("grey", "u2", 1),
    "16uc1": ("depth", "u2", 1),
    "32fc1": ("depth", "f4", 1),
    "8uc3": ("bgr", "u1", 3),
    "8uc4": ("bgra", "u1", 4),
}
"""This has the order of the channels, the type of a value and the values of a pixel, by encoding in lower case."""
_PLANAR = ("nv12", "nv21")
_PAIRED = ("uyvy", "yuyv")
_DEPTH_HEADER = struct.Struct("<iff")
_JPEG_QUALITY = 95
_PNG_LEVEL = 3


class Picture(ABC):
    """The image of one message. Its pixels are not touched until `to_file`."""

    stamp: Stamp
    encoding: str
    is_depth: bool
    is_compressed = False
    """This is true if `to_file` passes the message's own bytes on."""
    jpeg: memoryview | None = None
    """These are those bytes, without a copy, if they are a JPEG."""

    @abstractmethod
    def to_file(self, format: str = "jpg") -> MediaFile:
        """Return an image file. `format` is "jpg" or "png", and applies only to raw pixels that a JPEG can hold."""


class RawPicture(Picture):
    def __init__(
        self, stamp: Stamp, encoding: str, size: tuple[int, int], step: int, data: memoryview, is_big_endian: bool
    ) -> None:
        self.stamp, self.encoding = stamp, clean_name(encoding)
        if encoding.lower() not in _LAYOUTS:
            raise InvalidInput(f"The encoding {self.encoding[:60]!r} is not read.")
        self._order, value, channels = _LAYOUTS[encoding.lower()]
        self.is_depth = self._order == "depth"
        dtype, (width, height) = np.dtype((">" if is_big_endian else "<") + value), size
        is_odd = (self._order in (*_PLANAR, *_PAIRED) and width % 2) or (self._order in _PLANAR and height % 2)
        if not 0 < width * height <= MAX_PIXELS or is_odd or (self._order in _BAYER_PATTERNS and min(size) < 2):
            raise InvalidInput(f"A {encoding} image cannot have {width:,} × {height:,} pixels.")
        rows, pixel_bytes = height * 3 // 2 if self._order in _PLANAR else height, channels * dtype.itemsize
        # The last row may lack its padding.
        if step < width * pixel_bytes or not step * (rows - 1) + width * pixel_bytes <= len(data) <= step * rows:
            raise InvalidInput(
                f"{len(data):,} bytes in rows of {step:,} do not fit a {encoding} image of {width:,} × {height:,}."
            )
        self._values = np.ndarray((rows, width, channels), dtype, data, strides=(step, pixel_bytes, dtype.itemsize))

    def to_file(self, format: str = "jpg") -> MediaFile:
        values, order = self._values.astype(self._values.dtype.newbyteorder("="), copy=False), self._order
        if order in _COLOUR_ORDERS:
            # Cameras fill the fourth channel with any one value, and zero would make the picture invisible.
            has_alpha = len(order) == 4 and values[..., 3].min() != values[..., 3].max()
            pixels = np.stack([values[..., order.index(name)] for name in ("rgba" if has_alpha else "rgb")], axis=-1)
        elif order in _BAYER_PATTERNS:
            pixels = _demosaic(values[..., 0], order)
        elif order in (*_PLANAR, *_PAIRED):
            pixels = _convert_yuv(values, order)
        else:
            pixels = values[..., 0]
        return _encode(pixels, format)


class CompressedPicture(Picture):
    """`encoding` is the message's format, such as "rgb8; jpeg compressed bgr8" or "16UC1; compressedDepth png"."""

    def __init__(self, stamp: Stamp, encoding: str, data: memoryview) -> None:
        self.stamp, self.encoding = stamp, clean_name(encoding)
        original, _, method = encoding.lower().partition(";")
        self._order, value, _ = _LAYOUTS.get(original.strip(), ("", "", 0))
        self._quantization: tuple[float, float] | None = None
        self.is_depth = self._order == "depth" or "compresseddepth" in encoding.lower()
        if self.is_depth and detect_format(data[_DEPTH_HEADER.size :]) == "png":
            self._quantization = _DEPTH_HEADER.unpack_from(data)[1:] if value == "f4" else None
            data = data[_DEPTH_HEADER.size :]
        suffix = None if "rvl" in method else detect_format(data)
        if suffix is None:
            raise InvalidInput(f"The format {self.encoding[:60]!r} is not read, or the data is no image.")
        self._data, self._suffix = data, suffix
        self.is_compressed = not (self._quantization or self._order in _BAYER_PATTERNS)
        self.jpeg = data if self.is_compressed and suffix == "jpg" else None

    def to_file(self, format: str = "jpg") -> MediaFile:
        data = self._data.tobytes()
        if self.is_compressed:
            return MediaFile(data, self._suffix)
        read_image_info(data)
        values = np.asarray(open_image(data))
        if self._quantization and values.ndim == 2:
            # The transport stores inverse depths, and zero where there is none.
            scale, offset = self._quantization
            with np.errstate(all="ignore"):
                return _encode(np.where(values, scale / (values - offset), np.nan).astype(np.float32), format)
        if values.ndim == 2 and min(values.shape) > 1 and values.dtype in (np.uint8, np.uint16):
            return _encode(_demosaic(values, self._order), format)
        return MediaFile(data, self._suffix)


def _demosaic(mosaic: np.ndarray, tile: str) -> np.ndarray:
    """Return RGB, where a colour that a pixel did not measure is the mean of the nearest ones that did."""
    # Mirroring at the edge keeps the pattern.
    padded = np.pad(mosaic, 1, mode="reflect").astype(np.uint32 if mosaic.itemsize > 1 else np.uint16)
    pixels = np.empty((*mosaic.shape, 3), mosaic.dtype)
    around = [(down, right) for down in (-1, 0, 1) for right in (-1, 0, 1)]
    for place, own in enumerate(tile):
        row, column = divmod(place, 2)
        target = pixels[row::2, column::2]
        for channel, colour in enumerate("rgb"):
            steps = [(d, r) for d, r in around if tile[(row + d) % 2 * 2 + (column + r) % 2] == colour]
            steps = [(0, 0)] if colour == own else steps
            parts = (padded[row + 1 + d :: 2, column + 1 + r :: 2][: len(target), : target.shape[1]] for d, r in steps)
            target[..., channel] = sum(parts, len(steps) // 2) // len(steps)
    return pixels


def _convert_yuv(values: np.ndarray, order: str) -> np.ndarray:
    """Return RGB by BT.601 with video's range, as ROS does."""
    if order in _PAIRED:
        luma, chroma = values[..., order.index("y")], values[..., order.index("u")]
    else:
        height = len(values) * 2 // 3
        luma, chroma = values[:height, :, 0], values[height:, :, 0].repeat(2, axis=0)
    first, second = (chroma[:, start::2].repeat(2, axis=1) - np.float32(128) for start in (0, 1))
    u, v = (second, first) if order == "nv21" else (first, second)
    y = (luma - np.float32(16)) * 1.164 + 0.5
    return np.stack([y + 1.596 * v, y - 0.392 * u - 0.813 * v, y + 2.017 * u], axis=-1).clip(0, 255).astype(np.uint8)


def _encode(pixels: np.ndarray, format: str) -> MediaFile:
    """Return the format that was asked for if it can hold the values, and otherwise one that can."""
    pixels, output = np.ascontiguousarray(pixels), io.BytesIO()
    if pixels.dtype.kind == "f":
        Image.fromarray(pixels).save(output, "TIFF")
        return MediaFile(output.getvalue(), "tif")
    if format == "jpg" and pixels.itemsize == 1 and pixels.shape[2:] != (4,) and max(pixels.shape) <= 65_500:
        Image.fromarray(pixels).save(output, "JPEG", quality=_JPEG_QUALITY)
        return MediaFile(output.getvalue(), "jpg")
    # Pillow cannot write colours of 16 bits.
    import imagecodecs

    return MediaFile(bytes(imagecodecs.png_encode(pixels.reshape(*pixels.shape[:2], -1), level=_PNG_LEVEL)), "png")
