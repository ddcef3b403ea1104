"""Decodes pictures whose pixels stand for classes or objects, and cuts them into run-length masks."""

from typing import NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError

from curation.formats.images import MAX_PIXELS, describe_placeholder, pixel_budget
from scenebox.errors import InvalidInput
from scenebox.geometry import RunLengths
from scenebox.image_arrays import ArrayImage
from scenebox.images import get_orientation, open_image, turn_upright

MAX_SEGMENTS = 10_000
_DEEP_COLORS = "A mask must have one band, or colours of 8 bits. This one is not read."
_MAX_COLORS = 256
_MAX_VALUES_WITHOUT_DOUBT = 16


class IndexMap(NamedTuple):
    """Holds a number for each pixel. In a picture with colours, red is the number's highest byte."""

    values: np.ndarray
    is_color: bool = False
    palette: list[int] | None = None
    """This has the colour of each value, if the picture has a palette or stores grey as RGB."""


def decode_index_map(data: bytes) -> IndexMap:
    """Decode a picture without changing any value, or raise `InvalidInput`."""
    try:
        image = open_image(data)
        if image.width * image.height > MAX_PIXELS:
            raise InvalidInput(f"The mask has more than {MAX_PIXELS:,} pixels, which is the limit.")
        if getattr(image, "n_frames", 1) > 1:
            raise InvalidInput("The mask has several pages, and is not read. Save each as a PNG of its own.")
        if image.format == "PNG" and data[24] == 16 and len(image.getbands()) > 1:
            raise InvalidInput(_DEEP_COLORS)  # Pillow would keep only the high byte of each value.
        with pixel_budget.reserve(image):
            if isinstance(image, ArrayImage):
                return _get_array_values(image.read_values())
            image.load()
            return _get_values(turn_upright(image, get_orientation(image)))
    except InvalidInput:
        raise
    except Exception as error:  # Pillow's readers raise many types on damaged input.
        reason = "it is no picture of a known kind" if isinstance(error, UnidentifiedImageError) else error
        raise InvalidInput(describe_placeholder(data) or f"The mask cannot be read: {reason}.") from None


def _get_values(image: Image.Image) -> IndexMap:
    if image.mode == "P":
        return _get_palette_values(image)
    if len(image.getbands()) == 1:
        return _get_array_values(np.asarray(image)[..., None])
    red, green, blue, alpha = map(np.asarray, image.convert("RGBA").split())
    colors = (red.astype(np.int32) << 16) | (green.astype(np.int32) << 8) | blue
    if colors.min() == colors.max() and alpha.min() < alpha.max():
        return IndexMap(alpha)
    if alpha.any():
        colors[alpha == 0] = 0
    if np.array_equal(red, green) and np.array_equal(red, blue):
        return IndexMap(colors.astype(np.uint8), palette=[0x010101 * grey for grey in range(256)])
    return IndexMap(colors, is_color=True)


def _get_array_values(bands: np.ndarray) -> IndexMap:
    values = bands[..., 0]
    if bands.shape[2] > 1:
        raise InvalidInput(_DEEP_COLORS)
    if values.dtype.kind == "f" and not (np.isfinite(values).all() and np.array_equal(values, values.round())):
        raise InvalidInput("The mask holds fractions, which stand for no class.")
    if values.dtype in (bool, np.uint8):
        return IndexMap(values.astype(np.uint8))
    return IndexMap(values.astype(np.int32 if values.itemsize < 4 else np.int64))


def _get_palette_values(image: Image.Image) -> IndexMap:
    values = np.asarray(image)
    entries = np.array(image.getpalette() or [], np.uint8).reshape(-1, 3)
    entries = np.pad(entries, ((0, 256 - len(entries)), (0, 0)))
    greys = entries[np.unique(values), 0]
    # Programs that shrink PNG files give a grey picture a palette, in any order. The greys are then its values.
    if entries.any() and (entries == entries[:, :1]).all() and len(set(greys)) == len(greys):
        return IndexMap(entries[:, 0][values], palette=[0x010101 * grey for grey in range(256)])
    return IndexMap(values, palette=[int.from_bytes(entry.tobytes()) for entry in entries])


def has_continuous_tones(picture: IndexMap) -> bool:
    """Return whether a picture has shades, as a photo or a blurred edge does, in place of flat areas."""
    values = picture.values
    count = len(np.unique(values))
    if count <= _MAX_VALUES_WITHOUT_DOUBT or (picture.is_color and count > _MAX_COLORS):
        return count > _MAX_VALUES_WITHOUT_DOUBT
    inner = values[1:, 1:]
    is_edge = (inner != values[:-1, 1:]) | (inner != values[1:, :-1])
    is_shade = (inner != 0) & (inner != values.max())  # Many photos have a plain black or white background.
    return bool(2 * np.count_nonzero(is_edge & is_shade) > np.count_nonzero(is_shade))


def harden_edges(picture: IndexMap) -> IndexMap | None:
    """Return a black and white mask without the greys at its edges, or None if the picture is not such a mask."""
    values = picture.values
    if values.dtype != np.uint8:
        return None
    white, black = int(np.count_nonzero(values > 247)), int(np.count_nonzero(values < 8))
    if values.size - white - black > min(values.size // 5, 2 * white, 2 * black):
        return None
    return IndexMap((values > 127).astype(np.uint8) * 255)


def cut_into_masks(values: np.ndarray) -> dict[int, RunLengths]:
    """Return a mask for each value, in ascending order. It passes over the pixels once, for all values."""
    flat = values.T.reshape(-1)
    starts = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1])
    order = np.argsort(flat[starts], kind="stable")
    distinct, firsts = np.unique(flat[starts][order], return_index=True)
    if len(distinct) > MAX_SEGMENTS:
        raise InvalidInput(f"The mask has more than {MAX_SEGMENTS:,} values, which is the limit.")
    runs = np.column_stack([starts, np.append(starts[1:], flat.size)])[order]
    masks = {}
    for value, edges in zip(distinct.tolist(), np.split(runs, firsts[1:]), strict=True):
        counts = np.diff(edges.reshape(-1), prepend=0, append=flat.size).tolist()
        masks[value] = {"size": list(values.shape), "counts": counts if counts[-1] else counts[:-1]}
    return masks
