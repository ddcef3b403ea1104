"""`decode="raw"` gives the values that a file holds, and other decoding warns when it would lose nearly all of them."""

import struct
import sys
import warnings
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from scenebox import LoaderError, SceneBoxWarning
from tests.support.images import encoded, picture

DEPTHS = np.random.default_rng(0).integers(0, 4_096, (6, 8), np.uint16)


def pack(store, *files):
    return store.pack([(data, {}, []) for data in files])


def read_raw(store, *files):
    return [images[0] for images, _, _ in pack(store, *files).batches(decode="raw", channels_last=True)]


def png(values):
    return cv2.imencode(".png", values)[1].tobytes()


def tiff(values, order="<", is_compressed=False, more_tags=()):
    """Write `[height, width, bands]` values as a TIFF, of kinds that Pillow cannot write too."""
    height, width, bands = values.shape
    tags = {256: [width], 257: [height], 258: [8 * values.itemsize] * bands, 259: [8 if is_compressed else 1]}
    tags |= {262: [1 if bands < 3 else 2], 277: [bands], 278: [height], 339: ["uif".index(values.dtype.kind) + 1]}
    tags |= dict(more_tags)
    planes = values.transpose(2, 0, 1) if tags.get(284) == [2] else [values]
    strips = [plane.astype(values.dtype.newbyteorder(order)).tobytes() for plane in planes]
    strips = [zlib.compress(strip) if is_compressed else strip for strip in strips]
    tags |= {273: np.cumsum([8, *map(len, strips[:-1])]).tolist(), 279: list(map(len, strips))}
    body, entries = b"".join(strips), b""
    for tag, numbers in sorted(tags.items()):
        field = struct.pack(f"{order}{len(numbers)}H", *numbers).ljust(4, b"\0")
        if len(field) > 4:
            body, field = body + field, struct.pack(f"{order}I", 8 + len(body))
        entries += struct.pack(f"{order}HHI", tag, 3, len(numbers)) + field
    header = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(body))
    return header + body + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


def random_values(dtype, bands):
    noise = np.random.default_rng(1)
    if dtype == "f4":
        return noise.normal(size=(6, 8, bands)).astype(dtype)
    return noise.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (6, 8, bands), dtype)


def test_every_png_of_the_conformance_suite_has_the_values_that_libpng_reads(store, shared_data):
    paths = sorted(shared_data.glob("pngsuite/png/[!x]*.png"))
    assert len(paths) == 161
    for path, pixels in zip(paths, read_raw(store, *(path.read_bytes() for path in paths)), strict=True):
        bits, colour_type = path.read_bytes()[24:26]
        assert (pixels.dtype, pixels.shape[2]) == ("u2" if bits == 16 else "u1", [1, 0, 3, 1, 2, 0, 4][colour_type])
        expected = np.atleast_3d(cv2.imread(str(path), cv2.IMREAD_UNCHANGED))
        if colour_type == 3:
            pixels = np.reshape(Image.open(path).getpalette(), (-1, 3))[pixels[..., 0]]
        elif bits < 8:
            pixels = pixels * (255 // (2**bits - 1))
        bands = {0: [0], 4: [0, 3], 6: [2, 1, 0, 3]}.get(colour_type, [2, 1, 0])
        assert np.array_equal(pixels, expected[..., bands]), path.name


@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize("order", "<>")
def test_tiffs_keep_their_type_and_bands_in_either_byte_order(store, order, is_compressed):
    kinds = [("u1", 1), ("i1", 1), ("u2", 1), ("i2", 1), ("i4", 1), ("f4", 1), ("u1", 3), ("u2", 3), ("u2", 4)]
    cases = [(random_values(*kind), {}) for kind in kinds + [("u4", 1)] * (order == "<")]
    cases += [(random_values("u1", 1), {262: [0]}), (random_values("u1", 3), {284: [2]})]
    cases += [(random_values("u1", 4), {262: [5]}), (random_values("u2", 4), {262: [5]})]
    decoded = read_raw(store, *(tiff(values, order, is_compressed, tags) for values, tags in cases))
    for (values, tags), pixels in zip(cases, decoded, strict=True):
        assert pixels.dtype == values.dtype and np.array_equal(pixels, values), (values.dtype, values.shape, tags)


def test_tiffs_with_planes_extra_bands_or_doubles_keep_their_values(store):
    cases = [(random_values("u2", 3), {284: [2]}), (random_values("u1", 4), {338: [0]})]
    cases += [(random_values("u2", 4), {338: [1]}), (random_values("f4", 7).astype("f8"), {262: [1]})]
    decoded = read_raw(store, *(tiff(values, is_compressed=True, more_tags=tags) for values, tags in cases))
    for (values, _), pixels in zip(cases, decoded, strict=True):
        assert pixels.dtype == values.dtype and np.array_equal(pixels, values)


@pytest.mark.parametrize("decode", ["tensor", "raw"])
def test_a_missing_decoder_is_named_with_its_extra(store, monkeypatch, decode):
    files = [(Path(__file__).parents[1] / "formats/heic/turned.heic").read_bytes()]
    files.append(encoded(Image.fromarray(DEPTHS), "JPEG2000"))
    streams = [pack(store, data) for data in files]
    assert [next(iter(stream.batches(decode=decode)))[0].shape[2:] for stream in streams] == [(48, 32), (6, 8)]
    monkeypatch.setitem(sys.modules, "pi_heif", None)
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    for stream in streams:
        with pytest.raises(LoaderError, match=r'asset 0 .*pip install "scenebox-platform\[images\]"'):
            list(stream.batches(decode=decode))


def test_other_formats_keep_their_bands(store):
    rgb = picture(0, (8, 6))
    kinds = [("L", "JPEG"), ("RGB", "JPEG"), ("CMYK", "JPEG"), ("RGB", "WEBP"), ("P", "GIF"), ("P", "BMP")]
    files = [encoded(rgb.convert(mode), kind) for mode, kind in kinds]
    assert [pixels.shape[2] for pixels in read_raw(store, *files)] == [1, 3, 4, 3, 1, 1]
    bilevel = rgb.convert("1")
    for pixels in read_raw(store, *(encoded(bilevel, kind) for kind in ("PNG", "TIFF", "BMP"))):
        assert pixels.dtype == np.uint8 and np.array_equal(pixels[..., 0], np.asarray(bilevel.convert("L")) // 255)


@pytest.mark.parametrize("orientation", [3, 6, 7])
def test_raw_images_are_upright(store, orientation):
    depth = Image.fromarray(DEPTHS)
    depth.getexif()[0x0112] = orientation
    expected = np.asarray(ImageOps.exif_transpose(depth))[..., None]
    colour = tiff(np.dstack([DEPTHS] * 3), is_compressed=True, more_tags={274: [orientation]})
    for pixels in read_raw(store, encoded(depth, "PNG", exif=depth.getexif()), colour):
        assert pixels.shape[:2] == expected.shape[:2] and (pixels == expected).all()


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 2])
def test_images_of_one_kind_are_stacked_and_mixed_ones_are_never_cast(store, workers):
    depths = pack(store, png(DEPTHS), png(DEPTHS + 1))
    [(images, _, _)] = depths.pytorch_dataloader(2, decode="raw", num_workers=workers)
    assert images.dtype == torch.uint16 and np.array_equal(images, [[DEPTHS], [DEPTHS + 1]])
    mixed = pack(store, png(DEPTHS), png(DEPTHS.astype(np.uint8)))
    for options in ({}, {"asset_transform": torch.clone}, {"augment": lambda *sample: sample}):
        [(images, _, _)] = mixed.pytorch_dataloader(2, decode="raw", num_workers=workers, **options)
        assert [image.dtype for image in images] == [torch.uint16, torch.uint8]


@pytest.mark.parametrize("augment", [None, lambda *sample: sample])
def test_image_size_makes_no_new_values(store, augment):
    [(images, _, _)] = pack(store, png(DEPTHS)).pytorch_dataloader(decode="raw", image_size=(12, 4), augment=augment)
    assert images.dtype == torch.uint16 and np.array_equal(images[0, 0], DEPTHS[:, 1::2].repeat(2, axis=0))


@pytest.mark.parametrize(
    ("values", "options", "count"),
    [
        (DEPTHS, {}, 1),
        (DEPTHS, {"num_workers": 2}, 1),
        (DEPTHS, {"decode": "pil"}, 1),
        (np.dstack([DEPTHS] * 3), {"image_size": 4}, 1),
        (np.pad(np.uint16([[65_535]]), 10, constant_values=4_000), {}, 1),
        (DEPTHS, {"decode": "raw"}, 0),
        (DEPTHS * 16, {}, 0),
        (np.ones((6, 8), np.uint8), {}, 0),
    ],
    ids=["12 bits", "workers", "pillow", "colour", "a stray pixel", "raw", "16 bits", "8 bits"],
)
def test_a_loader_warns_once_of_deep_images_that_stream_nearly_black(store, values, options, count):
    loader = pack(store, *(png(values) + bytes(n) for n in range(5))).pytorch_dataloader(**options)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert len([*loader, *loader]) == 10
    assert sum(each.category is SceneBoxWarning and 'decode="raw"' in str(each.message) for each in caught) == count
