"""Decodes a sample's original file: an image, a video or a point cloud.

Images become upright RGB, by the fastest route that gives the same pixels as Pillow. Each function takes the
asset's facts from `as_stored`, because an image may be a smaller copy.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import simplejpeg
from PIL import Image

from scenebox.geometry import Box, Size, resize_nearest
from scenebox.images import open_image, upright_rgb
from scenebox.loader.backend import NumpyBackend
from scenebox.loader.options import StreamOptions
from scenebox.loader.raw_pixels import get_bit_depth, read_raw_pixels
from scenebox.point_clouds import read_point_array
from scenebox.shards.documents import AssetInfo
from scenebox.videos import sample_frames

# OpenCV is used if it is installed, and is never required: its several packages overwrite each other's files, so
# requiring one would break the one that a user has chosen.
split_with_opencv: Any
try:
    import cv2

    split_with_opencv = cv2.split
except (ImportError, AttributeError):
    split_with_opencv = None

WarnFn = Callable[[str], None]

_DEFAULT_VIDEO_FRAMES = 8
# The high byte of 14-bit data stays below this.
_DARK_LEVEL = 64
# So few bright pixels may be dead ones, or marks for missing data.
_STRAY_FRACTION = 0.01
_NEARLY_BLACK = (
    "Some 16-bit images stream nearly black, because only the high byte of their small values is kept. "
    'For the values themselves, as of depth maps and 12-bit cameras, use decode="raw".'
)


def get_size(asset: AssetInfo, box: Box | None) -> Size:
    """Return the size of an image, or of the box that is cut out of it."""
    return (box[3] - box[1], box[2] - box[0]) if box else (asset["height"], asset["width"])


def decode_into(
    out: np.ndarray, media: bytes | memoryview, asset: AssetInfo, backend: NumpyBackend, box: Box | None, warn: WarnFn
) -> None:
    """Decode an image, or a box of it, into `out`, and stretch it to fit. The backend says where the channels lie."""
    channels_last = backend.channels_last
    size = (out.shape[0], out.shape[1]) if channels_last else (out.shape[1], out.shape[2])
    own_size = get_size(asset, box)
    # RGBX has a byte to spare in each pixel, and whole 32-bit pixels resize and split much faster in NumPy.
    use_rgb = own_size == size and (channels_last or split_with_opencv is not None)
    pixels = _decode_pixels(media, asset, "RGB" if use_rgb else "RGBX", warn)
    _check_size(pixels, asset)
    pixels = _crop(pixels, box)
    if own_size != size:
        pixels = backend.resize(pixels, size)
    if channels_last:
        out[...] = pixels[..., :3]
    elif use_rgb:
        split_with_opencv(pixels, list(out))
    else:
        _split_rgbx(pixels, out)


def decode_pil(
    media: bytes | memoryview, asset: AssetInfo, size: Size | None, box: Box | None, warn: WarnFn
) -> Image.Image:
    """Decode an image, or a box of it, to a Pillow image in RGB, and stretch it to `size` if there is one."""
    pixels = _crop(_decode_pixels(media, asset, "RGBX", warn), box)
    image = Image.frombytes("RGB", (pixels.shape[1], pixels.shape[0]), pixels.data, "raw", "RGBX")
    return image.resize(size[::-1], Image.Resampling.BILINEAR) if size else image


def decode_raw(media: bytes | memoryview, asset: AssetInfo, size: Size | None, box: Box | None) -> np.ndarray:
    """Return the `[height, width, bands]` values of an image, or of a box of it, in the file's own type.

    They are stretched by taking the nearest pixel, because the mean of two depths or class numbers is neither.
    """
    pixels = read_raw_pixels(media)
    _check_size(pixels, asset)
    pixels = _crop(pixels, box)
    return resize_nearest(pixels, size, row_axis=0) if size else pixels


def decode_video(media: memoryview, asset: AssetInfo, options: StreamOptions, backend: NumpyBackend) -> Any:
    """Return evenly spaced frames if the options ask for frames, and otherwise the file's bytes.

    The frames' numbers are stored in `asset["sampled_frames"]`.
    """
    if options.decode in ("auto", "raw") and options.video_frames is None:
        return bytes(media)
    size = options.image_size or (asset["height"], asset["width"])
    asset["sampled_frames"] = []
    frames = []
    for number, pixels in sample_frames(media, asset["frames"], options.video_frames or _DEFAULT_VIDEO_FRAMES):
        frames.append(resize_frame(pixels, size))
        asset["sampled_frames"].append(number)
    if options.decode == "pil":
        return frames
    clip = np.stack([np.asarray(frame) for frame in frames])
    if not backend.channels_last:
        clip = np.ascontiguousarray(clip.transpose(0, 3, 1, 2))
    return backend.from_numpy(clip)


def resize_frame(pixels: np.ndarray, size: Size) -> Image.Image:
    return Image.fromarray(pixels).resize(size[::-1], Image.Resampling.BILINEAR)


def decode_point_cloud(media: memoryview, asset: AssetInfo, options: StreamOptions, backend: NumpyBackend) -> Any:
    """Return the points as a `[points, fields]` array."""
    return backend.from_numpy(read_point_array(media, asset["format"], options.point_fields))


def _decode_pixels(media: bytes | memoryview, asset: AssetInfo, mode: str, warn: WarnFn) -> np.ndarray:
    """Return upright `[height, width, channels]` pixels in the mode "RGB" or "RGBX"."""
    if asset["format"] == "jpg" and asset["orientation"] == 1 and asset["mode"] in ("RGB", "L"):
        try:
            return simplejpeg.decode_jpeg(media, mode)
        except ValueError:
            pass  # Pillow forgives flaws that this decoder does not.
    image = open_image(media)
    keeps_high_byte = image.mode not in ("I", "F") and get_bit_depth(image) > 8
    pixels = np.array(upright_rgb(image).convert(mode))
    if keeps_high_byte and np.count_nonzero(pixels[..., :3] >= _DARK_LEVEL) <= _STRAY_FRACTION * pixels[..., :3].size:
        warn(_NEARLY_BLACK)
    return pixels


def _check_size(pixels: np.ndarray, asset: AssetInfo) -> None:
    if pixels.shape[:2] != get_size(asset, None):
        raise ValueError(f"it decodes to {pixels.shape[1]}x{pixels.shape[0]}, not to the size that was indexed")


def _crop(pixels: np.ndarray, box: Box | None) -> np.ndarray:
    return np.ascontiguousarray(pixels[box[1] : box[3], box[0] : box[2]]) if box else pixels


def _split_rgbx(pixels: np.ndarray, planes: np.ndarray) -> None:
    """Copy RGBX pixels into three planes, three times as fast as a transposed copy would.

    Read as 32-bit words from byte 0, 1 and 2, the buffer has red, green and blue as each word's lowest byte,
    and NumPy narrows words to bytes with vector instructions. The last pixel has no whole word of green or blue.
    """
    count = pixels.shape[0] * pixels.shape[1]
    flat = planes.reshape(3, count)
    np.copyto(flat[:, :-1], np.ndarray((3, count - 1), "<u4", pixels, 0, (1, 4)), casting="unsafe")
    flat[:, -1] = pixels[-1, -1, :3]
