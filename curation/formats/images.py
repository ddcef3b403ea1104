"""Checks an image and reads its facts, including EXIF, and makes the pictures that browsers show of it."""

import datetime
import io
import itertools
import math
import re
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from PIL import Image, UnidentifiedImageError
from PIL.ExifTags import GPS, IFD, Base

from curation.formats.values import storable_text
from scenebox.errors import InvalidInput
from scenebox.image_arrays import ArrayImage, UnreadableImage, open_tiff
from scenebox.images import detect_format, get_orientation, open_image, turn_upright, upright_rgb

MAX_IMAGE_BYTES = 512 * 2**20
MAX_PIXELS = 175_000_000
THUMBNAIL_SIDE = 384
MAX_DISPLAY_SIDE = 8_192
_MAX_LOSSLESS_PIXELS = 4_200_000
_MAX_PIXELS_AT_ONCE = 30_000_000
_PIXELS_PER_STRIP = 2_000_000
_MAX_BYTES_SHOWN = 32 * 2**20
_EXTENSIONS = {"JPEG": "jpg", "MPO": "jpg", "HEIF": "heic", "JPEG2000": "jp2"}
_UNKNOWN_FORMAT = "The file is not a JPEG, PNG, WebP, TIFF, BMP, GIF, HEIC, AVIF, JPEG 2000 or PPM image."
# Only these words of a decoder show that the file is at fault, and not of a kind that the decoder lacks.
_SIGNS_OF_DAMAGE = re.compile(
    "truncated|broken PNG|end of file|file size too small|not enough image data", re.IGNORECASE
)
_MAX_PAGES_COUNTED = 1_000
_MPO_ENTRIES = 0xB002
_TOO_MANY_PIXELS = f"The image has more than {MAX_PIXELS:,} pixels, which is the limit."


class _PixelBudget:
    """Limits how many pixels all threads decode at once, because a small file can hold a huge image."""

    def __init__(self) -> None:
        self._in_use = 0
        self._freed = threading.Condition()

    @contextmanager
    def reserve(self, image: Image.Image) -> Iterator[None]:
        pixels = min(
            max(image.width * image.height, image.nbytes // 4 if isinstance(image, ArrayImage) else 0), MAX_PIXELS
        )
        with self._freed:
            self._freed.wait_for(lambda: self._in_use + pixels <= MAX_PIXELS)
            self._in_use += pixels
        try:
            yield
        finally:
            with self._freed:
                self._in_use -= pixels
                self._freed.notify_all()


pixel_budget = _PixelBudget()


def read_image_info(data: bytes) -> dict[str, Any]:
    """Return an image's format, upright size and EXIF facts, or raise `InvalidInput`.

    The pixels are decoded too, so that a cut-off file is found now and not in training.
    """
    try:
        return _inspect_image(data)
    except InvalidInput:
        raise
    except UnidentifiedImageError:
        raise InvalidInput(describe_placeholder(data) or _describe_unidentified(data)) from None
    except UnreadableImage as error:
        raise InvalidInput(str(error)) from None
    except Image.DecompressionBombError:
        raise InvalidInput(_TOO_MANY_PIXELS) from None
    except Exception as error:  # Pillow's readers raise many types on damaged input.
        verdict = "is damaged" if _SIGNS_OF_DAMAGE.search(str(error)) else "cannot be decoded"
        raise InvalidInput(f"The image {verdict}: {str(error).strip().rstrip('.')}.") from None


def _describe_unidentified(data: bytes) -> str:
    if format := detect_format(data):
        return f"The file begins like a .{format} image, but is cut off or of a kind that is not read."
    return _UNKNOWN_FORMAT


def decode_downscaled(data: bytes, side: int = THUMBNAIL_SIDE) -> Image.Image:
    """Return the upright RGB image, shrunk to fit a square with this side."""
    image = open_image(data)
    image.draft("RGB", (side, side))
    with pixel_budget.reserve(image):
        return _shrink_upright(image, side)


def _shrink_upright(image: Image.Image, side: int) -> Image.Image:
    """Return the upright RGB image within a square. A large one is converted in strips, to spare copies of it all."""
    if _is_deep(image) or max(image.size) <= side or image.width * image.height <= _MAX_PIXELS_AT_ONCE:
        image = upright_rgb(image, for_display=True)
        image.thumbnail((side, side))
        return image
    with closing(image):
        image.load()
        orientation, (width, height) = get_orientation(image), image.size
        share = side / max(width, height)
        shrunk = Image.new("RGB", (max(1, round(width * share)), max(1, round(height * share))))
        scale = height / shrunk.height
        margin, step = math.ceil(2 * scale) + 1, max(1, int(_PIXELS_PER_STRIP / width / scale))
        for first in range(0, shrunk.height, step):
            last = min(first + step, shrunk.height)
            # The filter reads some rows beyond the strip's own.
            top, bottom = max(0, int(first * scale) - margin), min(height, int(last * scale) + margin)
            strip = _crop(image, (0, top, width, bottom))
            box = (0, first * scale - top, width, min(last * scale, height) - top)
            shrunk.paste(upright_rgb(strip, for_display=True).resize((shrunk.width, last - first), box=box), (0, first))
    return turn_upright(shrunk, orientation)


def decode_region(data: bytes, upright_width: int, box: tuple[float, float, float, float]) -> Image.Image:
    """Return a box of the upright image as a thumbnail, decoded at no higher resolution than that needs."""
    image = open_image(data)
    shrink = max(1, max(box[2] - box[0], box[3] - box[1]) / THUMBNAIL_SIDE)
    image.draft("RGB", (math.ceil(image.width / shrink), math.ceil(image.height / shrink)))
    with pixel_budget.reserve(image):
        if _is_deep(image):
            image = upright_rgb(image, for_display=True)
        image.load()
        image = turn_upright(image, get_orientation(image))
        left, top, right, bottom = (round(edge * image.width / upright_width) for edge in box)
        image = _crop(image, (left, top, max(right, left + 1), max(bottom, top + 1)))
        return _shrink_upright(image, THUMBNAIL_SIDE)


def _is_deep(image: Image.Image) -> bool:
    """Return whether the image is scaled to 8 bits by its own range, which a part of it does not know."""
    return isinstance(image, ArrayImage) or image.mode.startswith("I") or image.mode == "F"


def _crop(image: Image.Image, box: tuple[int, int, int, int]) -> Image.Image:
    """Return a part of the image without its tags, which would have it turned."""
    part = image.crop(box)
    part.info = {name: value for name, value in image.info.items() if name == "transparency"}
    return part


def encode_thumbnail(picture: Image.Image) -> bytes:
    picture.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    return _encode(picture, "JPEG", quality=85)


def encode_for_browser(data: bytes, facts: dict[str, Any]) -> tuple[bytes, str]:
    """Return the image as a browser should get it, and the name of its format.

    Browsers differ on EXIF, bit depth and colour modes, so only a plain JPEG is passed on unchanged.
    """
    if is_shown_unchanged(facts, len(data)):
        return data, "jpg"
    image = open_image(data)
    if image.width * image.height > MAX_DISPLAY_SIDE**2:
        image.draft("RGB", (max(1, image.width // 2), max(1, image.height // 2)))  # Only a JPEG can be decoded so.
    with pixel_budget.reserve(image):
        image = _shrink_upright(image, MAX_DISPLAY_SIDE)
        if get_display_format(facts) == "png":
            return _encode(image, "PNG", compress_level=1), "png"
        return _encode(image, "JPEG", quality=95, subsampling=0), "jpg"


def is_shown_unchanged(facts: dict[str, Any], size: int) -> bool:
    """Return whether browsers get the image's own file, which has `size` bytes."""
    is_plain = (facts["format"], facts["orientation"]) == ("jpg", 1) and facts["mode"] in ("RGB", "L")
    return is_plain and size <= _MAX_BYTES_SHOWN and max(facts["width"], facts["height"]) <= MAX_DISPLAY_SIDE


def get_display_format(facts: dict[str, Any]) -> str:
    """Return the format in which browsers get an image: PNG, unless it is a JPEG or is large."""
    return "png" if facts["format"] != "jpg" and facts["width"] * facts["height"] <= _MAX_LOSSLESS_PIXELS else "jpg"


def _encode(picture: Image.Image, format: str, **options: Any) -> bytes:
    output = io.BytesIO()
    picture.save(output, format, **options)
    return output.getvalue()


def _inspect_image(data: bytes) -> dict[str, Any]:
    image = open_image(data)
    pillow_format, mode = image.format or "", image.mode
    format = _EXTENSIONS.get(pillow_format, pillow_format.lower())
    width, height = image.size
    if width * height > MAX_PIXELS:
        raise InvalidInput(_TOO_MANY_PIXELS)
    content = _describe_content(image, data)
    if isinstance(image, ArrayImage):
        with pixel_budget.reserve(image):
            if image.read_values().shape != (height, width, image.bands):
                raise UnreadableImage("The image's bands do not have the size or number that its header gives.")
        return {"format": format, "mode": mode, "width": width, "height": height, "orientation": 1, **content}
    if pillow_format == "PNG":
        open_image(data).verify()  # Decoding alone passes over bad checksums.
    exif = _read_exif(image) if pillow_format == "TIFF" else None  # Loading a TIFF closes its tags.
    image.draft("L", (1, 1))  # A JPEG is then decoded at an eighth of its size, which still reads every byte.
    with pixel_budget.reserve(image), closing(image):
        image.load()
        if pillow_format in ("TIFF", "HEIF"):  # These are turned upright as they load.
            width, height = image.size
        orientation = get_orientation(image)
        exif = exif or _read_exif(image)
    if orientation >= 5:  # These orientations turn the image by a quarter.
        width, height = height, width
    return {
        "format": format,
        "mode": mode,
        "width": width,
        "height": height,
        "orientation": orientation,
        **exif,
        **content,
    }


def _describe_content(image: Any, data: bytes) -> dict[str, Any]:
    """Return the facts about bands that Pillow cannot hold, and about all that the image's pixels leave out."""
    facts: dict[str, Any] = {}
    dropped = []
    array = image if isinstance(image, ArrayImage) else None
    if array is None and image.format == "TIFF" and image.tag_v2.get(Base.SamplesPerPixel, 1) > len(image.getbands()):
        array = open_tiff(data)
    if array:
        facts = {"bands": array.bands, "dtype": array.dtype.name}
        if array.bands > array.shown_bands:
            shown = "first" if array.shown_bands == 1 else f"first {array.shown_bands}"
            dropped.append(f"Of its {array.bands} bands, previews and RGB have the {shown}. decode='raw' gives all.")
    if has_further_pages(image, data):
        dropped.append("It has further pages or frames, and only one is read. decode='bytes' gives the whole file.")
    return facts | {"dropped": dropped} if dropped else facts


def has_further_pages(image: Any, data: bytes) -> bool:
    """Return whether the file holds other pictures than its first, besides previews and masks of that one."""
    if image.format == "MPO":
        return any("Multi-Frame" in entry["Attribute"]["MPType"] for entry in image.mpinfo[_MPO_ENTRIES][1:])
    if image.format != "TIFF":
        return getattr(image, "is_animated", False)
    import tifffile  # Most processes never meet a TIFF, and need not wait for the import.

    with suppress(Exception), tifffile.TiffFile(io.BytesIO(data)) as tiff:  # Pillow forgives more in a header.
        # Volumes and ImageJ's large stacks have one page for all their slices.
        if tiff.pages.first.imagedepth > 1 or (tiff.imagej_metadata or {}).get("images", 1) > 1:
            return True
        others = (page.aspage() for page in itertools.islice(tiff.pages, 1, _MAX_PAGES_COUNTED))
        return any(not (page.is_reduced or page.is_mask) for page in others)
    return False


def describe_placeholder(data: bytes) -> str | None:
    """Return a message if the data is a usual stand-in for a file that did not arrive, or else None."""
    start = data[:200].lstrip().lower()
    if start.startswith((b"<!doctype", b"<html", b"<?xml")):
        return "The file is a web page or XML. A download may have failed."
    if start.startswith(b"version https://git-lfs"):
        return "The file is a Git LFS pointer. Run `git lfs pull`."
    return None if data else "The file is empty."


def _read_exif(image: Image.Image) -> dict[str, Any]:
    """Return the camera, time and position that a photo records. Damaged tags are common, and are ignored."""
    try:
        exif = image.getexif()
        if not exif:
            return {}
        details, position = exif.get_ifd(IFD.Exif), exif.get_ifd(IFD.GPSInfo)
    except Exception:
        return {}
    facts = {
        "camera_make": _clean_exif_text(exif.get(Base.Make)),
        "camera_model": _clean_exif_text(exif.get(Base.Model)),
        "taken_at": _parse_exif_time(
            details.get(Base.DateTimeOriginal) or details.get(Base.DateTimeDigitized),
            details.get(Base.OffsetTimeOriginal),
        ),
        **_parse_gps_position(position),
    }
    return {name: value for name, value in facts.items() if value not in (None, "")}


def _clean_exif_text(value: Any) -> str:
    return storable_text(value.partition("\0")[0].strip()[:200]) if isinstance(value, str) else ""


def _parse_exif_time(value: Any, offset: Any) -> str | None:
    try:
        year, month, day, hour, minute, second = map(int, re.findall("[0-9]+", _clean_exif_text(value))[:6])
        moment = datetime.datetime(year, month, day, hour, minute, second)
    except (ValueError, OverflowError):
        return None
    zone = _clean_exif_text(offset)
    return moment.isoformat() + (zone if re.fullmatch(r"[+-](?:0[0-9]|1[0-4]):[0-5][0-9]", zone) else "")


def _parse_gps_position(tags: dict[int, Any]) -> dict[str, float]:
    try:
        latitude = _parse_degrees(tags[GPS.GPSLatitude])
        longitude = _parse_degrees(tags[GPS.GPSLongitude])
        altitude = float(tags.get(GPS.GPSAltitude, math.nan))
    except (KeyError, TypeError, ValueError):
        return {}
    if _clean_exif_text(tags.get(GPS.GPSLatitudeRef))[:1].upper() == "S":
        latitude = -latitude
    if _clean_exif_text(tags.get(GPS.GPSLongitudeRef))[:1].upper() == "W":
        longitude = -longitude
    if tags.get(GPS.GPSAltitudeRef) in (1, b"\x01"):
        altitude = -altitude
    # A camera without a fix writes zeros.
    if not (abs(latitude) <= 90 and abs(longitude) <= 180) or latitude == longitude == 0:
        return {}
    # Adding 0.0 removes a negative zero, which JSONB cannot hold.
    position = {"latitude": round(latitude, 7) + 0.0, "longitude": round(longitude, 7) + 0.0}
    if math.isfinite(altitude):
        position["altitude"] = round(altitude, 3) + 0.0
    return position


def _parse_degrees(parts: Any) -> float:
    """Add up degrees, minutes and seconds. Some cameras write unused minutes or seconds as 0/0."""
    degrees, minutes, seconds = map(float, parts)
    return degrees + sum(part for part in (minutes / 60, seconds / 3600) if math.isfinite(part))
