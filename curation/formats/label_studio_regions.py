"""Converts Label Studio's shapes, which it calls regions, for its connector and for the reader of its exports."""

import itertools
import math
from typing import Any

import numpy as np

from curation.formats import shapes
from scenebox.errors import InvalidInput
from scenebox.geometry import encode_mask

_RLE_LENGTH_BITS = (3, 4, 8, 16)
_RLE_CHANNELS = 4


def parse_region(kind: str, value: dict[str, Any], width: int, height: int) -> dict[str, Any]:
    """Return the geometry of a region, whose coordinates are percentages. `kind` is one of our types, or "ellipse"."""

    def to_pixels(x: float, y: float) -> list[float]:
        return [x * width / 100, y * height / 100]

    degrees = value.get("rotation") or 0
    if kind == "box":
        corner = to_pixels(value["x"], value["y"])
        opposite = to_pixels(value["x"] + value["width"], value["y"] + value["height"])
        return shapes.build_rotated_box([corner, opposite], degrees, corner)
    if kind == "ellipse":
        (x, y), (radius_x, radius_y) = to_pixels(value["x"], value["y"]), to_pixels(value["radiusX"], value["radiusY"])
        return shapes.build_geometry("polygon", shapes.trace_ellipse(x, y, radius_x, radius_y, math.radians(degrees)))
    if kind == "mask":
        return {"type": kind, "mask": encode_mask(decode_brush(value["rle"], width, height))}
    points = _parse_polyline(value) if kind == "polyline" else value.get("points") or [(value["x"], value["y"])]
    return shapes.build_geometry(kind, [to_pixels(*point) for point in points])


def _parse_polyline(value: dict[str, Any]) -> list[tuple[float, float]]:
    """Return a polyline's points in order. Each vertex names its predecessor, and they may be listed in any order."""
    vertices = value["vertices"]
    if any(vertex.get("isBezier") for vertex in vertices):
        raise InvalidInput("A polyline has a curve.")
    ids = {vertex.get("id") for vertex in vertices}
    following = {
        vertex["prevPointId"]: vertex
        for vertex in vertices
        if vertex.get("prevPointId") and vertex["prevPointId"] in ids
    }
    if following:
        line = [next((vertex for vertex in vertices if vertex.get("prevPointId") not in following), vertices[0])]
        while vertex := following.pop(line[-1]["id"], None):
            line.append(vertex)
        if len({vertex["id"] for vertex in line}) < len(vertices):
            raise InvalidInput("A polyline branches, or is in several pieces.")
        vertices = line[: len(vertices)]
    if value.get("closed"):
        vertices = vertices + vertices[:1]
    points = ((vertex["x"], vertex["y"]) for vertex in vertices)
    return [point for point, _ in itertools.groupby(points)]  # The editor doubles the first one.


def encode_brush(pixels: np.ndarray) -> list[int]:
    """Encode a mask in Label Studio's format: the bytes of a whole RGBA image, as runs that are packed into bits.

    A header gives the number of bytes, the bits of a value, and four widths that a run's length may have. Each run then
    says whether it repeats one value or lists several, which width its length has, and that length less one.
    """
    flat = pixels.reshape(-1)
    starts = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1])
    fields = [f"{flat.size * _RLE_CHANNELS:032b}", f"{8 - 1:05b}", *(f"{width - 1:04b}" for width in _RLE_LENGTH_BITS)]
    for is_set, length in zip(flat[starts].tolist(), np.diff(starts, append=flat.size).tolist(), strict=True):
        left = length * _RLE_CHANNELS
        while left:
            run = min(left, 2 ** _RLE_LENGTH_BITS[-1])
            choice = next(position for position, width in enumerate(_RLE_LENGTH_BITS) if run <= 2**width)
            fields.append(f"1{choice:02b}{run - 1:0{_RLE_LENGTH_BITS[choice]}b}{255 * is_set:08b}")
            left -= run
    return np.packbits(np.frombuffer("".join(fields).encode(), np.uint8) - ord("0")).tolist()


def decode_brush(packed: list[int], width: int, height: int) -> np.ndarray:
    """Decode a mask. A brush has soft edges, so a pixel counts if it is more than half as opaque as the most opaque."""
    bits = (np.unpackbits(np.frombuffer(bytes(packed), np.uint8)) + ord("0")).tobytes()
    position = 0

    def read_bits(count: int) -> int:
        nonlocal position
        position += count
        if position > len(bits):
            raise InvalidInput("A mask is cut short.")
        return int(bits[position - count : position], 2)

    size = read_bits(32)
    value_bits = read_bits(5) + 1
    widths = [read_bits(4) + 1 for _ in _RLE_LENGTH_BITS]
    if size != width * height * _RLE_CHANNELS or value_bits != 8:
        raise InvalidInput(f"A mask is not of the image's size, {width}x{height}.")
    values = bytearray()
    while len(values) < size:
        repeats = read_bits(1)
        length = read_bits(widths[read_bits(2)]) + 1
        values += bytes([read_bits(8)]) * length if repeats else read_bits(8 * length).to_bytes(length)
    opacity = np.frombuffer(values, np.uint8, size)[3::_RLE_CHANNELS].reshape(height, width)
    return opacity > opacity.max() // 2
