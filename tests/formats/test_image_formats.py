"""Images beyond JPEG and PNG give the right facts, pixels and values, and a valid one is never called damaged.

The files in `heic/` were made from `QUARTERS` with pillow-heif, because our decoder of HEIC has no encoder.
"""

import io
import itertools
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from curation.formats import images
from scenebox import InvalidInput
from scenebox.images import ORIENTATION_TAG, open_image, turn_upright, upright_rgb
from scenebox.loader.raw_pixels import read_raw_pixels
from scenebox.shards.resize import Resize
from streaming.resizing import resize_image
from tests.support.images import encoded, picture

QUARTERS = np.uint8([[(200, 30, 30), (30, 200, 30)], [(30, 30, 200), (220, 220, 220)]]).repeat(16, 0).repeat(24, 1)
TURNED = np.rot90(QUARTERS, -1)


def heic(name):
    return (Path(__file__).parent / "heic" / f"{name}.heic").read_bytes()


def avif(orientation):
    exif = Image.Exif()
    exif[ORIENTATION_TAG] = orientation
    return encoded(Image.fromarray(QUARTERS), "AVIF", exif=exif.tobytes(), quality=100, speed=10, subsampling="4:4:4")


def jp2(values, **options):
    return imagecodecs.jpeg2k_encode(values, level=0, **options)


def ppm(values, peak):
    return b"P6 48 32 %d\n" % peak + values.astype(">u2" if peak > 255 else "u1").tobytes()


def tiff(values, planes=False, orientation=1, **options):
    """Write `[height, width, bands]` values."""
    output, bands = io.BytesIO(), values.shape[2]
    layout = {"planarconfig": "separate" if planes else "contig"} if bands > 1 else {}
    stored = values[..., 0] if bands == 1 else values.transpose(2, 0, 1) if planes else values
    tags = [(ORIENTATION_TAG, 3, 1, orientation)]
    tifffile.imwrite(output, stored, extratags=tags, **{"photometric": "minisblack"} | layout | options)
    return output.getvalue()


def deep(bits=16):
    return QUARTERS.astype(np.uint16) << (bits - 8)


def with_more_bands(values):
    return np.dstack([values, values[..., :2]])


def rgb(data):
    return np.asarray(upright_rgb(open_image(data)), int)


@pytest.mark.parametrize(
    ("data", "format", "expected"),
    [
        (heic("turned"), "heic", TURNED),
        (heic("deep"), "heic", QUARTERS),
        (avif(6), "avif", TURNED),
        (imagecodecs.avif_encode(deep(10), 100, speed=10, bitspersample=10), "avif", QUARTERS),
        (jp2(QUARTERS), "jp2", QUARTERS),
        (jp2(QUARTERS, codecformat="j2k"), "jp2", QUARTERS),
        (jp2(with_more_bands(deep(12)), bitspersample=12), "jp2", QUARTERS),
        (ppm(QUARTERS, 255), "ppm", QUARTERS),
        (ppm(deep(), 65_535), "ppm", QUARTERS),
        (ppm(deep(10), 1_023), "ppm", QUARTERS),
        (tiff(deep(), planes=True, photometric="rgb"), "tiff", QUARTERS),
        (tiff(with_more_bands(deep()), orientation=6, compression="lzw"), "tiff", TURNED),
        (tiff(QUARTERS, photometric="rgb", compression="webp"), "tiff", QUARTERS),
        (tiff(QUARTERS, photometric="rgb", bigtiff=True, byteorder=">"), "tiff", QUARTERS),
        (tiff(QUARTERS / 7, photometric="rgb"), "tiff", (QUARTERS - 30) / 190 * 255),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_facts_pixels_previews_and_copies_show_the_upright_picture(data, format, expected):
    facts = images.read_image_info(data)
    assert (facts["format"], facts["height"], facts["width"]) == (format, *expected.shape[:2])
    copy, _ = resize_image(data, facts, Resize(16, None, 100))
    shown = [images.encode_for_browser(data, facts)[0], images.encode_thumbnail(images.decode_downscaled(data))]
    for pixels in map(rgb, (data, copy, *shown)):
        assert (pixels.shape[0] > pixels.shape[1]) == (expected.shape[0] > expected.shape[1])
        assert np.abs(pixels[[2, 2, -3, -3], [2, -3] * 2] - expected[[2, 2, -3, -3], [2, -3] * 2]).max() < 8


@pytest.mark.parametrize(
    ("data", "values", "tolerance"),
    [
        (heic("turned"), TURNED, 2),
        (heic("deep"), deep(10), 6),
        (avif(6), TURNED, 2),
        (imagecodecs.avif_encode(deep(10), 100, speed=10, bitspersample=10), deep(10), 0),
        (jp2(deep(12), bitspersample=12), deep(12), 0),
        (jp2(-deep(12)[..., 0].astype(np.int16)), -deep(12)[..., :1].astype(np.int16), 0),
        (ppm(deep(12), 4_095), deep(12), 0),
        (b"P2 2 1 100\n1 # a comment\n100\n", np.uint8([[[1], [100]]]), 0),
    ],
    ids=range(8),
)
def test_raw_values_are_not_scaled(data, values, tolerance):
    found = read_raw_pixels(memoryview(data))
    assert (found.dtype, found.shape) == (values.dtype, values.shape)
    assert np.median(np.abs(found.astype(int) - values)) <= tolerance


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "f2", "f4", "f8"])
def test_a_tiff_has_the_same_values_and_pixels_however_it_is_stored(dtype):
    for bands, photometric in [(1, 1), (2, 1), (4, 1), (3, 2), (5, 2)]:
        values = np.random.default_rng(0).uniform(-1, 1, (6, 8, bands)) * (9 if "f" in dtype else np.iinfo(dtype).max)
        values = (np.abs(values) if "u" in dtype else values).astype(dtype)
        options = {"photometric": photometric, "extrasamples": [0] * (bands - (3 if photometric == 2 else 1)) or None}
        shown = values[..., : 3 if bands >= 3 else 1].astype(float)
        low, high = (0, np.iinfo(dtype).max) if dtype in ("u1", "u2") else (shown.min(), shown.max())
        for planes, compression, order in itertools.product([False, True], [None, "zlib"], "<>"):
            data = tiff(values, planes, compression=compression, byteorder=order, **options)
            case, found = (bands, planes, compression, order), read_raw_pixels(data)
            assert found.dtype == dtype and np.array_equal(found, values), case
            assert np.abs(rgb(data) - (shown - low) / (high - low) * 255).max() <= 1, case


@pytest.mark.parametrize("orientation", range(1, 9))
def test_many_bands_are_turned_as_a_photo_is(orientation):
    expected = turn_upright(Image.fromarray(QUARTERS), orientation)
    assert np.array_equal(rgb(tiff(with_more_bands(QUARTERS), orientation=orientation)), expected)


@pytest.mark.parametrize("values", [with_more_bands(deep()), QUARTERS[..., :2] / 3, QUARTERS[..., :1] / 3])
def test_a_smaller_copy_keeps_every_band(values):
    data = tiff(values, planes=True)
    copy, _ = resize_image(data, images.read_image_info(data), Resize(16, None, 90))
    assert np.array_equal(read_raw_pixels(copy), values[::2, ::2])


def test_further_bands_and_pages_are_named_and_overviews_are_not():
    def find_dropped(data):
        return " ".join(images.read_image_info(data).get("dropped", []))

    facts = images.read_image_info(tiff(with_more_bands(deep())))
    assert (facts["bands"], facts["dtype"]) == (5, "uint16")
    for data in (tiff(with_more_bands(deep())), tiff(with_more_bands(QUARTERS), photometric=2, extrasamples=[0, 0])):
        assert "Of its 5 bands" in find_dropped(data)
    stack, pyramid = io.BytesIO(), io.BytesIO()
    tifffile.imwrite(stack, np.zeros((5, 6, 8), np.uint8), imagej=True, truncate=True)
    with tifffile.TiffWriter(pyramid) as writer:
        writer.write(QUARTERS)
        writer.write(QUARTERS[::2, ::2], subfiletype=1)
    animations = [encoded(picture(0), kind, save_all=True, append_images=[picture(1)]) for kind in ("TIFF", "GIF")]
    for data in (*animations, stack.getvalue(), heic("two")):
        assert "further pages" in find_dropped(data)
    assert not any(map(find_dropped, [pyramid.getvalue(), tiff(QUARTERS / 2), encoded(picture(0), "GIF")]))


def test_a_satellites_bands_are_read_without_a_word_in_the_log(caplog):
    values = np.dstack([deep()] * 5)
    assert np.array_equal(read_raw_pixels(tiff(values)), values) and not caplog.records


def test_a_png_may_have_a_large_colour_profile():
    data = encoded(Image.fromarray(QUARTERS), "PNG", icc_profile=bytes(1_500_000))
    assert images.read_image_info(data)["width"] == 48 and np.array_equal(rgb(data), QUARTERS)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (imagecodecs.jpeg8_encode(deep(12), bitspersample=12), "of a kind that is not read"),
        (imagecodecs.jpegxl_encode(QUARTERS), "is not a JPEG"),
        (tiff(QUARTERS[..., :1].astype(np.complex64)), "no real numbers"),
        (tiff(deep(), photometric="cielab"), "the colours CIELAB"),
    ],
    ids=range(4),
)
def test_a_valid_file_that_is_not_read_is_not_called_damaged(data, words):
    with pytest.raises(InvalidInput, match=words) as caught:
        images.read_image_info(data)
    assert "damaged" not in str(caught.value)


@pytest.mark.parametrize(
    "data",
    [heic("turned"), avif(1), jp2(QUARTERS), jp2(deep()), ppm(QUARTERS, 255), ppm(deep(), 65_535), tiff(QUARTERS / 2)],
    ids=range(7),
)
def test_a_file_that_is_cut_off_is_refused(data):
    for length in (20, len(data) - 20):
        with pytest.raises(InvalidInput):
            images.read_image_info(data[:length])


def test_values_past_the_limit_are_refused_before_they_are_decoded():
    output = io.BytesIO(tiff(with_more_bands(QUARTERS) / 2))
    with tifffile.TiffFile(output) as opened:
        for name in ("ImageWidth", "ImageLength"):
            opened.pages.first.tags[name].overwrite(10_000)
    with pytest.raises(InvalidInput, match="the limit is"):
        images.read_image_info(output.getvalue())
