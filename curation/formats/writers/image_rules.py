"""Says which images the usual reader of each format opens, and converts the others."""

import io
from typing import Any, NamedTuple

from curation.formats.images import pixel_budget
from scenebox.images import detect_format, open_image, upright_rgb

_COMMON_FORMATS = frozenset(["jpg", "png", "bmp", "webp", "tiff"])
_COMMON_SUFFIXES = frozenset([".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"])
_PILLOW_FORMATS = _COMMON_FORMATS | {"gif", "ppm", "jp2"}
_PHOTO_FORMATS = ("jpg", "heic", "avif")
_PILLOW_MAX_CHUNK_BYTES = 2**20


class ImageRules(NamedTuple):
    """Describes what one reader takes."""

    reader: str
    formats: frozenset[str]
    suffixes: frozenset[str] | None = None
    """The reader finds only files with these suffixes. With None, any will do."""
    opens_deep_images: bool = True
    """Whether more than eight bits a channel come out right."""
    may_convert: bool = True

    def opens(self, facts: dict[str, Any]) -> bool:
        """Return whether the reader gets the right pixels from this image's bytes."""
        is_deep = facts.get("mode", "").startswith(("I", "F"))
        # An image has the fact `bands` only where Pillow fails on it or misreads it.
        is_plain = facts["format"] in self.formats and "bands" not in facts
        return is_plain and (self.opens_deep_images or not is_deep)

    def choose_suffix(self, facts: dict[str, Any], suffix: str) -> str:
        """Return the suffix under which the reader finds the image, or its converted copy."""
        if self.suffixes and len(self.suffixes) == 1:
            return next(iter(self.suffixes))  # The reader appends it to a stem, so even its case counts.
        if not self.opens(facts):
            return ".jpg" if facts["format"] in _PHOTO_FORMATS else ".png"
        return suffix if self.suffixes is None or suffix.lower() in self.suffixes else f".{facts['format']}"


# Ultralytics has opened AVIF and JPEG 2000 only lately, and downloads a decoder for HEIC.
ULTRALYTICS = ImageRules("Ultralytics", _COMMON_FORMATS, _COMMON_SUFFIXES, opens_deep_images=False)
VOC = ImageRules("torchvision", _PILLOW_FORMATS, frozenset([".jpg"]), opens_deep_images=False)
DATASETS = ImageRules("Hugging Face datasets", _PILLOW_FORMATS, _COMMON_SUFFIXES | {".gif", ".ppm", ".pgm", ".jp2"})
# pycocotools opens no images, and people who bring unusual ones to COCO have their own code for them.
COCO = ImageRules("Pillow", _PILLOW_FORMATS | {"avif"}, may_convert=False)


def has_oversized_chunk(data: bytes) -> bool:
    """Return whether a PNG has a colour profile or text for which Pillow, by default, refuses the whole file."""
    if detect_format(data) != "png":
        return False
    values = open_image(data).info.values()
    return any(isinstance(value, bytes | str) and len(value) > _PILLOW_MAX_CHUNK_BYTES for value in values)


def convert_image(data: bytes, name: str) -> bytes:
    """Return the upright RGB pixels that the viewer shows, as a JPEG or a PNG according to the name."""
    image, output = open_image(data), io.BytesIO()
    with pixel_budget.reserve(image):
        image = upright_rgb(image, for_display=True)
        if name.lower().endswith((".jpg", ".jpeg")):
            image.save(output, "JPEG", quality=95, subsampling=0)
        else:
            image.save(output, "PNG", compress_level=3)
    return output.getvalue()
