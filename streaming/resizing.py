"""Makes the smaller, upright copy of an image, and the annotations and the document that match it.

A copy keeps its original's bands and depth. Only photos become JPEGs, and masks and depth maps are never filtered.
"""

import hashlib
import io
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from PIL.ExifTags import Base
from PIL.JpegImagePlugin import JpegImageFile
from PIL.TiffImagePlugin import TiffImageFile

from curation.formats.images import has_further_pages, pixel_budget
from scenebox import jsontext
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation, resize_nearest, scale_annotation
from scenebox.image_arrays import BLACK_IS_ZERO, RGB, WHITE_IS_ZERO, ArrayImage, open_tiff
from scenebox.images import is_deep_photo, open_image, turn_upright
from scenebox.sensors import map_intrinsics
from scenebox.shards.documents import AssetInfo, encode_document
from scenebox.shards.resize import Resize

_FILTERED_MODES = ("L", "LA", "RGB", "RGBA", "CMYK")
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_MAX_JPEG_SIDE = 65_500
_MIN_QUALITY_WITH_FULL_CHROMA = 95
_DRAFT_MARGIN = 2
"""A JPEG is decoded at no less than this many times the copy's size, which leaves the filter enough to work with."""
_MAX_MASK_COLOURS = 256
_FEW_COLOURS = 32
_PNG_DEPTH_OFFSET = 24
_TIFF_UNSIGNED = 1
_TIFF_PREMULTIPLIED_ALPHA = 1
_OUTLINE_DECIMALS = 2


class Resized(NamedTuple):
    """The facts of a smaller copy. A document has them under `asset`, each with `resized_` before its name."""

    width: int
    height: int
    format: str
    mode: str
    bytes: int
    sha256: str


def needs_copy(asset: AssetInfo, resize: Resize) -> bool:
    """Return whether the asset is an image that is too large, or is not stored upright. Others stream as they are."""
    if asset["type"] != "image":
        return False
    size = (asset["width"], asset["height"])
    return resize.fit(*size) != size or asset["orientation"] != 1


def resize_image(data: bytes, asset: AssetInfo, resize: Resize) -> tuple[bytes, Resized | None]:
    """Return the copy's bytes and facts, or the original's bytes and None if a copy could not keep its values.

    Raises:
        InvalidInput: The image cannot be decoded.
    """
    try:
        image = open_image(data)
        width, height = resize.fit(asset["width"], asset["height"])
        if "bands" in asset or isinstance(image, ArrayImage):
            return _resize_array(image if isinstance(image, ArrayImage) else open_tiff(data), data, width, height)
        if not _is_read_exactly(image, data):
            return data, None
        size = (height, width) if asset["orientation"] >= 5 else (width, height)
        copy, is_photo = (_shrink_jpeg(image, size), True) if isinstance(image, JpegImageFile) else _shrink(image, size)
        is_photo = is_photo and max(size) <= _MAX_JPEG_SIDE
        content, format = _encode(turn_upright(copy, asset["orientation"]), is_photo, resize.quality)
    except Exception as error:  # Pillow's readers raise many types on damaged input.
        raise InvalidInput(f"The image cannot be resized: {error}.") from None
    return content, Resized(width, height, format, copy.mode, len(content), hashlib.sha256(content).hexdigest())


def _resize_array(image: ArrayImage, data: bytes, width: int, height: int) -> tuple[bytes, Resized | None]:
    """Make a TIFF of the nearest values in all bands, unless it would stream in other colours or lack pages."""
    import tifffile

    has_full_range = image.peak is None or image.peak == np.iinfo(image.dtype).max
    if not has_full_range or image.photometric not in (BLACK_IS_ZERO, RGB) or has_further_pages(image, data):
        return data, None
    with pixel_budget.reserve(image):
        values = resize_nearest(image.read_values(), (height, width), row_axis=0)
    output = io.BytesIO()
    tifffile.imwrite(
        output,
        values if image.bands > 1 else values[..., 0],
        photometric=RGB if image.bands >= 3 else BLACK_IS_ZERO,
        planarconfig="contig" if image.bands > 1 else None,
        extrasamples=["unspecified"] * (image.bands - image.shown_bands) or None,
        compression="zlib",
        metadata=None,
    )
    content = output.getvalue()
    return content, Resized(width, height, "tiff", image.mode, len(content), hashlib.sha256(content).hexdigest())


def _is_read_exactly(image: Image.Image, data: bytes) -> bool:
    """Return whether Pillow gives the file's own values. It cuts 16-bit colours to 8 bits, and stretches 4-bit grey."""
    if image.format == "PNG":
        return _holds_bits(image.mode, data[_PNG_DEPTH_OFFSET])
    if not isinstance(image, TiffImageFile):
        return not is_deep_photo(image, data)
    tags = image.tag_v2
    has_wide_numbers = image.mode in ("I", "F")
    return (
        _holds_bits(image.mode, max(tags.get(Base.BitsPerSample, (1,))))
        and image.mode not in ("YCbCr", "LAB")
        and not image.is_animated
        and tags.get(Base.SamplesPerPixel, 1) == len(image.getbands())
        and tags.get(Base.PhotometricInterpretation) != WHITE_IS_ZERO
        and tags.get(Base.ExtraSamples) != (_TIFF_PREMULTIPLIED_ALPHA,)
        and (tags.get(Base.SampleFormat, (_TIFF_UNSIGNED,))[0] != _TIFF_UNSIGNED) == has_wide_numbers
        and not (has_wide_numbers and tags.prefix == b"MM")
    )


def _holds_bits(mode: str, bits: int) -> bool:
    return mode in ("1", "P") or mode.startswith("I;16") or bits == (32 if mode in ("I", "F") else 8)


def _shrink_jpeg(image: JpegImageFile, size: tuple[int, int]) -> Image.Image:
    # A draft's last row and column are only partly image, which its box accounts for.
    drafted: Any = image.draft(image.mode, (_DRAFT_MARGIN * size[0], _DRAFT_MARGIN * size[1]))
    with pixel_budget.reserve(image):
        return image.resize(size, Image.Resampling.LANCZOS, drafted and drafted[1])


def _shrink(image: Image.Image, size: tuple[int, int]) -> tuple[Image.Image, bool]:
    """Return the image at this size, and whether it is a photo that JPEG can hold."""
    with pixel_budget.reserve(image):
        image.load()  # Pillow turns a TIFF upright here.
        colours = image.getcolors(_MAX_MASK_COLOURS) if image.mode in _FILTERED_MODES else None
        if image.mode not in _FILTERED_MODES or (colours and (len(colours) <= _FEW_COLOURS or _has_hard_edges(image))):
            # An average of two classes, or of two depths across an edge, is a value that is nowhere in the scene.
            if image.mode.startswith("I;16"):
                image = Image.fromarray(np.asarray(image).astype("<u2"))
            return image.resize(size, Image.Resampling.NEAREST), False
        # Given all bands at once, Pillow would blacken what is transparent, which the loader shows as it drops alpha.
        bands = [image.getchannel(band).resize(size, Image.Resampling.LANCZOS) for band in image.getbands()]
        return Image.merge(image.mode, bands), colours is None and "A" not in image.getbands()


def _has_hard_edges(image: Image.Image) -> bool:
    """Return whether the image is made of flat areas that meet without a pixel of a colour in between, as a mask is."""
    pixels = np.atleast_3d(np.asarray(image))
    changes = (pixels[:, 1:] != pixels[:, :-1]).any(axis=2)
    return bool(4 * np.count_nonzero(changes[:, 1:] & changes[:, :-1]) <= np.count_nonzero(changes))


def _encode(image: Image.Image, is_photo: bool, quality: int) -> tuple[bytes, str]:
    output = io.BytesIO()
    image.info = {name: value for name, value in image.info.items() if name == "transparency"}
    if is_photo:
        subsampling = "4:4:4" if quality >= _MIN_QUALITY_WITH_FULL_CHROMA else "4:2:0"
        image.save(output, "JPEG", quality=quality, subsampling=subsampling)
        return output.getvalue(), "jpg"
    if image.mode in _PNG_MODES:
        image.save(output, "PNG")
        return output.getvalue(), "png"
    image.save(output, "TIFF", compression="tiff_adobe_deflate")
    return output.getvalue(), "tiff"


def resize_annotation(annotation: Annotation, asset: AssetInfo, width: int, height: int) -> Annotation:
    """Return the annotation as it lies on a copy of this size."""
    x_scale, y_scale = width / asset["width"], height / asset["height"]
    scaled = scale_annotation(annotation, x_scale, y_scale)
    # Long outlines would otherwise have 17 digits a number, and take longer to parse than the copy takes to decode.
    if "polygons" in scaled:
        scaled["polygons"] = list(map(_round_points, scaled["polygons"]))
    if "points" in scaled:
        scaled["points"] = _round_points(scaled["points"])
    area = annotation["attributes"].get("area")
    if "bbox" in scaled and type(area) in (int, float) and abs(area) < 1e300:
        scaled["attributes"] = annotation["attributes"] | {"area": area * x_scale * y_scale}
    return scaled


def _round_points(points: list[list[float]]) -> list[list[float]]:
    return [[round(x, _OUTLINE_DECIMALS), round(y, _OUTLINE_DECIMALS)] for x, y in points]


def resize_document(metadata_text: bytes, annotations_text: bytes, copy: Resized) -> bytes:
    """Return the document of a sample whose media is this copy. The original's facts stay, but for its intrinsics."""
    metadata: dict[str, Any] = jsontext.loads(metadata_text)
    asset, annotations = metadata["asset"], jsontext.loads(annotations_text)
    if (copy.width, copy.height) != (asset["width"], asset["height"]):
        annotations = [resize_annotation(annotation, asset, copy.width, copy.height) for annotation in annotations]
        if "intrinsics" in (calibration := asset.get("calibration", {})):
            scale = (copy.width / asset["width"], copy.height / asset["height"])
            calibration["intrinsics"] = map_intrinsics(calibration["intrinsics"], scale)
    asset.update({f"resized_{name}": value for name, value in copy._asdict().items()})
    return encode_document(metadata, annotations)
