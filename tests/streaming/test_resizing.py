"""A smaller copy shows what its original shows, where it shows it, and loses no depth, band or class."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from curation.formats.images import read_image_info
from scenebox import InvalidInput
from scenebox.images import ORIENTATION_TAG, open_image, upright_rgb
from scenebox.shards.resize import Resize, check_resize
from streaming.resizing import resize_image
from tests.support.images import encoded, picture

SIZE = (120, 90)


def resize(data, short_side=30, quality=90):
    content, facts = resize_image(data, read_image_info(data), Resize(short_side, None, quality))
    if facts:
        found = read_image_info(content)
        assert [found[name] for name in ("width", "height", "format", "mode", "orientation")] == [*facts[:4], 1]
    return content, facts


def make_regions(count, dtype=np.uint8, step=2):
    """Return flat areas whose values are all multiples of `step`, so that an average of two shows."""
    values = (np.random.default_rng(0).permutation(108) % count * step).astype(dtype)
    return values.reshape(9, 12).repeat(10, axis=0).repeat(10, axis=1)


def make_png(rows, bits, colour_type):
    """Return a PNG of a kind that Pillow cannot write."""

    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    pixels = b"".join(b"\0" + row.tobytes() for row in rows)
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", *SIZE, bits, colour_type, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(pixels)) + chunk(b"IEND", b"")


@pytest.mark.parametrize(
    ("sides", "size", "fitted"),
    [
        ((256, None), (1920, 1080), (455, 256)),
        ((256, None), (1080, 1920), (256, 455)),
        ((None, 256), (1920, 1080), (256, 144)),
        ((256, None), (5000, 256), (5000, 256)),
        ((None, 256), (100, 50), (100, 50)),
        ((None, 10), (5000, 2), (10, 1)),
    ],
)
def test_a_copy_keeps_its_shape_and_is_never_larger(sides, size, fitted):
    setting = check_resize(*sides)
    assert setting.fit(*size) == fitted
    assert Resize.parse(str(setting)) == setting


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_copy_is_upright_and_lies_on_its_original(format, orientation):
    exif = Image.Exif()
    exif[ORIENTATION_TAG] = orientation
    # These sides are no multiples of 8, so a JPEG that is decoded at a smaller size has a partial last row.
    data = encoded(picture(0, (401, 297)), format, exif=exif.tobytes())
    content, facts = resize(data, short_side=33, quality=100)
    expected = upright_rgb(open_image(data)).resize((facts.width, facts.height), Image.Resampling.LANCZOS)
    assert (facts.format, sorted(facts[:2])) == ("jpg", [33, 45])
    assert np.abs(np.asarray(open_image(content), float) - np.asarray(expected)).mean() < 1.5


def test_fine_detail_is_averaged_and_the_jpeg_is_plain():
    stripes = Image.fromarray(np.tile(np.uint8([0, 255]), (90, 60))).convert("RGB")
    copy = open_image(resize(encoded(stripes, quality=100, progressive=True))[0])
    assert np.abs(np.asarray(copy, int)[:, 3:-3] - 128).max() < 6
    assert not {"progressive", "exif"} & copy.info.keys()


@pytest.mark.parametrize(
    ("values", "format", "mode"),
    [
        (make_regions(3), "PNG", "L"),
        (make_regions(100), "PNG", "L"),
        (np.random.default_rng(0).choice(np.uint8([0, 10, 20]), SIZE[::-1]), "BMP", "L"),
        (np.dstack([make_regions(100)] * 3), "PNG", "RGB"),
        (make_regions(2) > 0, "PNG", "1"),
        (make_regions(100, np.uint16, 600), "PNG", "I;16"),
        (make_regions(100, ">u2", 600), "TIFF", "I;16"),
        (make_regions(100, np.int32, -70_000), "TIFF", "I"),
        (make_regions(100, np.float32, 0.25), "TIFF", "F"),
    ],
)
def test_masks_and_depth_maps_keep_their_values(values, format, mode):
    content, facts = resize(encoded(Image.fromarray(values), format))
    assert facts.mode == mode
    assert np.array_equal(np.asarray(open_image(content)), values[1::3, 1::3])


@pytest.mark.parametrize("format", ["PNG", "GIF"])
def test_a_palette_keeps_its_indexes_and_its_transparency(format):
    image = picture(0, SIZE).quantize(40)
    data = encoded(image, format, transparency=3)
    copy, original = open_image(resize(data)[0]), open_image(data)
    assert np.array_equal(np.asarray(copy), np.asarray(original)[1::3, 1::3])
    assert np.array_equal(np.asarray(copy.convert("RGBA")), np.asarray(original.convert("RGBA"))[1::3, 1::3])


@pytest.mark.parametrize(
    ("mode", "format", "stored_as"),
    [("L", "JPEG", "jpg"), ("CMYK", "JPEG", "jpg"), ("L", "PNG", "png"), ("LA", "PNG", "png"), ("RGBA", "PNG", "png")],
)
def test_a_picture_keeps_its_bands_and_the_colours_behind_its_alpha(mode, format, stored_as):
    image = picture(0, SIZE).convert(mode)
    if "A" in mode:
        image.putalpha(Image.fromarray(make_regions(2, step=255)))
    data = encoded(image, format)
    content, facts = resize(data, quality=100)
    assert (facts.mode, facts.format) == (mode, stored_as)
    expected = upright_rgb(open_image(data)).resize((40, 30), Image.Resampling.LANCZOS)
    assert np.abs(np.asarray(upright_rgb(open_image(content)), float) - np.asarray(expected)).mean() < 1


def test_a_file_whose_values_pillow_changes_is_kept():
    pages = io.BytesIO()
    picture(0, SIZE).save(pages, "TIFF", save_all=True, append_images=[picture(1, SIZE)])
    deep_colour = make_png(np.dstack([make_regions(50, np.uint16, 300)] * 3).astype(">u2"), 16, 2)
    four_bit_grey = make_png(make_regions(8)[:, ::2], 4, 0)
    white_is_zero = encoded(Image.fromarray(make_regions(8)), "TIFF", tiffinfo={262: 0})
    for data in (deep_colour, four_bit_grey, white_is_zero, pages.getvalue()):
        assert resize(data) == (data, None)


def test_a_damaged_image_is_refused():
    data = encoded(picture(0, SIZE))
    with pytest.raises(InvalidInput, match="cannot be resized: image file is truncated"):
        resize_image(data[:1_000], read_image_info(data), Resize(30, None, 90))
