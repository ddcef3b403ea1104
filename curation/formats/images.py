"""Checks an image and reads its facts; makes its thumbnail."""

import io
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from PIL import Image, UnidentifiedImageError

from scenebox.errors import InvalidInput
from scenebox.images import open_image, orientation_of, upright_rgb

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif")
MAX_IMAGE_BYTES = 512 * 2**20
MAX_PIXELS = 175_000_000
THUMBNAIL_SIDE = 384

CONTENT_TYPES = {
    "jpg": "image/jpeg",
    "png": "image/png",
    "webp": "image/webp",
    "tiff": "image/tiff",
    "bmp": "image/bmp",
    "gif": "image/gif",
}
_EXTENSIONS = {"JPEG": "jpg", "MPO": "jpg"}
_TOO_MANY_PIXELS = f"The image has more than {MAX_PIXELS:,} pixels, which is the limit."


class _PixelBudget:
    """A small file can hold a huge image, so threads take turns by decoded size."""

    def __init__(self) -> None:
        self._in_use = 0
        self._freed = threading.Condition()

    @contextmanager
    def room_for(self, image: Image.Image) -> Iterator[None]:
        pixels = min(image.width * image.height, MAX_PIXELS)
        with self._freed:
            self._freed.wait_for(lambda: self._in_use + pixels <= MAX_PIXELS)
            self._in_use += pixels
        try:
            yield
        finally:
            with self._freed:
                self._in_use -= pixels
                self._freed.notify_all()


_decoding = _PixelBudget()


def read_image_facts(data: bytes) -> dict[str, Any]:
    """The format and upright size. The pixels are decoded too, so a cut-off file is found now, not in training."""
    if not data:
        raise InvalidInput("The file is empty.")
    try:
        return _facts(data)
    except InvalidInput:
        raise
    except UnidentifiedImageError:
        raise InvalidInput(_why_unreadable(data)) from None
    except Image.DecompressionBombError:
        raise InvalidInput(_TOO_MANY_PIXELS) from None
    except Exception as error:  # Pillow's readers raise many types on damaged input.
        raise InvalidInput(f"The image is damaged: {error}.") from None


def make_thumbnail(data: bytes) -> bytes:
    image = open_image(data)
    image.draft("RGB", (THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    with _decoding.room_for(image):
        image = upright_rgb(image)
        image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    output = io.BytesIO()
    image.save(output, "JPEG", quality=85)
    return output.getvalue()


def _facts(data: bytes) -> dict[str, Any]:
    image = open_image(data)
    pillow_format, mode = image.format or "", image.mode
    width, height = image.size
    if width * height > MAX_PIXELS:
        raise InvalidInput(_TOO_MANY_PIXELS)
    if pillow_format == "PNG":
        open_image(data).verify()  # Decoding alone passes over bad checksums.
    image.draft("L", (1, 1))  # A JPEG is then decoded at an eighth of its size, which still reads every byte.
    with _decoding.room_for(image), closing(image):
        image.load()
        if pillow_format == "TIFF":
            width, height = image.size
        orientation = orientation_of(image)
    if orientation >= 5:
        width, height = height, width
    return {
        "format": _EXTENSIONS.get(pillow_format, pillow_format.lower()),
        "mode": mode,
        "width": width,
        "height": height,
        "orientation": orientation,
    }


def _why_unreadable(data: bytes) -> str:
    start = data[:200].lstrip().lower()
    if start.startswith((b"<!doctype", b"<html", b"<?xml")):
        return "The file is a web page or XML, not an image. A download may have failed."
    if start.startswith(b"version https://git-lfs"):
        return "The file is a Git LFS pointer, not an image. Run `git lfs pull`."
    return "The file is not a JPEG, PNG, WebP, TIFF, BMP or GIF image, or its header is damaged."
