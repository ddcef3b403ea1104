"""Checks a camera's JPEGs as `read_image_info` does, in a small part of the time."""

import functools
from typing import Any

import numpy as np

from curation.formats.images import read_image_info

_BASELINE, _START_OF_SCAN = 0xC0, 0xDA
_END = b"\xff\xd9"
_LONGEST_HEADER = 2**17
_IS_MARKER = ~np.isin(np.arange(256), [0, *range(0xD0, 0xD8)])
"""In a scan, 0xFF is followed by a zero or by the number of a restart. Any other byte makes a marker that ends it."""


def read_jpeg_info(data: memoryview) -> dict[str, Any]:
    """Return the facts that `read_image_info` gives, or raise the error that it raises.

    The facts are in the header. The decoder takes any bits in a baseline scan, so if one runs up to the end marker,
    only the header can be at fault. That is decoded once for all the pictures that share it.
    """
    if start := _find_baseline_scan(data):
        scan = np.frombuffer(data, np.uint8, offset=start)
        following = scan[1:][(scan[:-1] == 0xFF).nonzero()]
        if following[_IS_MARKER[following]].tobytes() == _END[1:]:
            return dict(_read_header(bytes(data[:start])))
    return read_image_info(bytes(data))


def _find_baseline_scan(data: memoryview) -> int | None:
    """Return where the first scan's bits begin, or None for any other kind of JPEG."""
    position, is_baseline = 2, False
    while position + 4 <= len(data) and data[position] == 0xFF and 0xC0 <= (marker := data[position + 1]) < 0xFF:
        position += 2 + (data[position + 2] << 8 | data[position + 3])
        if position >= min(len(data), _LONGEST_HEADER):
            break
        if marker == _START_OF_SCAN:
            return position if is_baseline else None
        is_baseline |= marker == _BASELINE
    return None


@functools.lru_cache(64)
def _read_header(header: bytes) -> dict[str, Any]:
    return read_image_info(header + _END)
