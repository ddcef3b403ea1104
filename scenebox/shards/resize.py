"""Defines the setting by which a stream's images are stored as smaller copies."""

import numbers
from dataclasses import dataclass
from typing import Any

from scenebox.constants import DEFAULT_QUALITY, MAX_QUALITY, MAX_RESIZED_SIDE
from scenebox.errors import InvalidInput


@dataclass(frozen=True)
class Resize:
    """Says how large the smaller copies are. One of the two sides is None."""

    short_side: int | None
    long_side: int | None
    quality: int

    def __str__(self) -> str:
        """Return the arguments as a caller writes them. The database keeps this text, so it never changes."""
        return ", ".join(f"{name}={value}" for name, value in self.arguments.items())

    @classmethod
    def parse(cls, text: str) -> "Resize":
        """Return the setting that has this text."""
        values = {name: int(value) for name, value in (argument.split("=") for argument in text.split(", "))}
        return cls(values.get("short_side"), values.get("long_side"), values["quality"])

    @property
    def arguments(self) -> dict[str, int]:
        """Return the arguments of `get_streamable_set`, and of its request, that ask for these copies."""
        return {name: value for name, value in vars(self).items() if value is not None}

    def fit(self, width: int, height: int) -> tuple[int, int]:
        """Return the width and height of an image's copy, which keeps its shape and is never larger."""
        wanted = self.short_side or self.long_side or 0
        side = min(width, height) if self.short_side else max(width, height)
        if side <= wanted:
            return width, height
        return max(1, round(width * wanted / side)), max(1, round(height * wanted / side))


def check_resize(short_side: Any = None, long_side: Any = None, quality: Any = DEFAULT_QUALITY) -> Resize | None:
    """Return the setting that these arguments give, or None if they ask for the originals."""
    quality = _check_number("quality", quality, MAX_QUALITY)
    if short_side is not None and long_side is not None:
        raise InvalidInput(f"Give short_side or long_side, not both. They are {short_side!r} and {long_side!r}.")
    if short_side is not None:
        return Resize(_check_number("short_side", short_side, MAX_RESIZED_SIDE), None, quality)
    if long_side is not None:
        return Resize(None, _check_number("long_side", long_side, MAX_RESIZED_SIDE), quality)
    if quality != DEFAULT_QUALITY:
        raise InvalidInput(f"quality={quality} applies only to smaller copies. Give short_side or long_side with it.")
    return None


def describe_resize(resize: Resize | None) -> str:
    """Say in an error message which images a stream has."""
    return f"smaller copies with {resize}" if resize else "the originals"


def _check_number(name: str, value: Any, maximum: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not 1 <= int(value) <= maximum:
        raise InvalidInput(f"{name} must be a whole number from 1 to {maximum:,}, not {value!r}.")
    return int(value)
