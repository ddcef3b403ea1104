"""Label Studio's masks: the bytes of a whole RGBA image, as runs packed into bits.

A header gives the number of bytes, the bits of a value, and four widths that a run's length may have. Each run then
says whether it repeats one value or lists several, which width its length has, and that length less one.
"""

import numpy as np

from scenebox.errors import InvalidInput

_WIDTHS = (3, 4, 8, 16)
_CHANNELS = 4


def encode(pixels: np.ndarray) -> list[int]:
    flat = pixels.reshape(-1)
    starts = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1])
    fields = [f"{flat.size * _CHANNELS:032b}", f"{8 - 1:05b}", *(f"{width - 1:04b}" for width in _WIDTHS)]
    for is_set, length in zip(flat[starts].tolist(), np.diff(starts, append=flat.size).tolist(), strict=True):
        left = length * _CHANNELS
        while left:
            run = min(left, 2 ** _WIDTHS[-1])
            choice = next(place for place, width in enumerate(_WIDTHS) if run <= 2**width)
            fields.append(f"1{choice:02b}{run - 1:0{_WIDTHS[choice]}b}{255 * is_set:08b}")
            left -= run
    return np.packbits(np.frombuffer("".join(fields).encode(), np.uint8) - ord("0")).tolist()


def decode(packed: list[int], width: int, height: int) -> np.ndarray:
    """A brush has soft edges. What is more than half as opaque as its middle belongs to the mask."""
    bits, place = (np.unpackbits(np.frombuffer(bytes(packed), np.uint8)) + ord("0")).tobytes(), 0

    def take(count: int) -> int:
        nonlocal place
        place += count
        if place > len(bits):
            raise InvalidInput("A mask is cut short.")
        return int(bits[place - count : place], 2)

    size, value_bits, widths = take(32), take(5) + 1, [take(4) + 1 for _ in _WIDTHS]
    if size != width * height * _CHANNELS or value_bits != 8:
        raise InvalidInput(f"A mask is not of the image's size, {width}x{height}.")
    values = bytearray()
    while len(values) < size:
        repeats, length = take(1), take(widths[take(2)]) + 1
        values += bytes([take(8)]) * length if repeats else take(8 * length).to_bytes(length)
    opacity = np.frombuffer(values, np.uint8, size)[3::_CHANNELS].reshape(height, width)
    return opacity > opacity.max() // 2
