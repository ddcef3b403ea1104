"""Checks an image and reads its facts; makes the pictures that browsers show of it."""

import io
import math
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from PIL import Image, UnidentifiedImageError

from curation.formats.exif import exif_facts
from scenebox.errors import InvalidInput
from scenebox.images import get_orientation, open_image, upright_rgb

MAX_IMAGE_BYTES = 512 * 2**20
MAX_PIXELS = 175_000_000
THUMBNAIL_SIDE = 384
MAX_DISPLAY_SIDE = 8_192
_MOST_LOSSLESS_PIXELS = 4_200_000
_MOST_BYTES_SHOWN = 32 * 2**20
_EXTENSIONS = {"JPEG": "jpg", "MPO": "jpg"}
_UNKNOWN_FORMAT = "The file is not a JPEG, PNG, WebP, TIFF, BMP or GIF image, or its header is damaged."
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


def read_image_info(data: bytes) -> dict[str, Any]:
    """The format and upright size. The pixels are decoded too, so a cut-off file is found now, not in training."""
    try:
        return _facts(data)
    except InvalidInput:
        raise
    except UnidentifiedImageError:
        raise InvalidInput(describe_placeholder(data) or _UNKNOWN_FORMAT) from None
    except Image.DecompressionBombError:
        raise InvalidInput(_TOO_MANY_PIXELS) from None
    except Exception as error:  # Pillow's readers raise many types on damaged input.
        raise InvalidInput(f"The image is damaged: {error}.") from None


def decode_downscaled(data: bytes, side: int = THUMBNAIL_SIDE) -> Image.Image:
    image = open_image(data)
    image.draft("RGB", (side, side))
    with _decoding.room_for(image):
        image = upright_rgb(image, for_display=True)
        image.thumbnail((side, side))
    return image


def decode_region(data: bytes, upright_width: int, box: tuple[float, float, float, float]) -> Image.Image:
    image = open_image(data)
    shrink = max(1, max(box[2] - box[0], box[3] - box[1]) / THUMBNAIL_SIDE)
    image.draft("RGB", (math.ceil(image.width / shrink), math.ceil(image.height / shrink)))
    with _decoding.room_for(image):
        image = upright_rgb(image, for_display=True)
        left, top, right, bottom = (round(edge * image.width / upright_width) for edge in box)
        return image.crop((left, top, max(right, left + 1), max(bottom, top + 1)))


def encode_thumbnail(picture: Image.Image) -> bytes:
    picture.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    return _encoded(picture, "JPEG", quality=85)


def encode_for_browser(data: bytes, facts: dict[str, Any]) -> tuple[bytes, str]:
    """The image and its format. Browsers differ on EXIF, depth and colour modes, so they get only plain originals."""
    is_plain = (facts["format"], facts["orientation"]) == ("jpg", 1) and facts["mode"] in ("RGB", "L")
    if is_plain and len(data) <= _MOST_BYTES_SHOWN and max(facts["width"], facts["height"]) <= MAX_DISPLAY_SIDE:
        return data, "jpg"
    image = open_image(data)
    with _decoding.room_for(image):
        image = upright_rgb(image, for_display=True)
        image.thumbnail((MAX_DISPLAY_SIDE, MAX_DISPLAY_SIDE))
        if get_display_format(facts) == "png":
            return _encoded(image, "PNG", compress_level=1), "png"
        return _encoded(image, "JPEG", quality=95, subsampling=0), "jpg"


def get_display_format(facts: dict[str, Any]) -> str:
    return "png" if facts["format"] != "jpg" and facts["width"] * facts["height"] <= _MOST_LOSSLESS_PIXELS else "jpg"


def _encoded(picture: Image.Image, format: str, **options: Any) -> bytes:
    output = io.BytesIO()
    picture.save(output, format, **options)
    return output.getvalue()


def _facts(data: bytes) -> dict[str, Any]:
    image = open_image(data)
    pillow_format, mode = image.format or "", image.mode
    width, height = image.size
    if width * height > MAX_PIXELS:
        raise InvalidInput(_TOO_MANY_PIXELS)
    if pillow_format == "PNG":
        open_image(data).verify()  # Decoding alone passes over bad checksums.
    recorded = exif_facts(image) if pillow_format == "TIFF" else None  # Loading a TIFF closes its tags.
    image.draft("L", (1, 1))  # A JPEG is then decoded at an eighth of its size, which still reads every byte.
    with _decoding.room_for(image), closing(image):
        image.load()
        if pillow_format == "TIFF":
            width, height = image.size
        orientation = get_orientation(image)
        recorded = recorded or exif_facts(image)
    if orientation >= 5:
        width, height = height, width
    return {
        "format": _EXTENSIONS.get(pillow_format, pillow_format.lower()),
        "mode": mode,
        "width": width,
        "height": height,
        "orientation": orientation,
        **recorded,
    }


def describe_placeholder(data: bytes) -> str | None:
    """The usual stand-ins for a file that did not arrive."""
    start = data[:200].lstrip().lower()
    if start.startswith((b"<!doctype", b"<html", b"<?xml")):
        return "The file is a web page or XML. A download may have failed."
    if start.startswith(b"version https://git-lfs"):
        return "The file is a Git LFS pointer. Run `git lfs pull`."
    return None if data else "The file is empty."
