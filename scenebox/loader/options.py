"""The arguments that all faces of the loader share, checked once."""

import operator
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from scenebox.errors import InvalidInput

_SIZE = re.compile(r"([0-9]+(?:\.[0-9]+)?)\s*(?:([kmgt])(i?))?b?", re.IGNORECASE)


def whole_number(name: str, value: Any, least: int | None = None) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise InvalidInput(f"{name} must be a whole number, not {value!r}.") from None
    if least is not None and number < least:
        raise InvalidInput(f"{name} must be at least {least}, not {number}.")
    return number


@dataclass
class StreamOptions:
    """docs/streaming.md describes each."""

    shuffle: bool = False
    seed: int = 0
    shuffle_buffer: int | None = None
    asset_transform: Callable[[Any], Any] | None = None
    metadata_transform: Callable[[Any], Any] | None = None
    annotation_transform: Callable[[Any], Any] | None = None
    transform: Callable[[Any, Any, Any], tuple[Any, Any, Any]] | None = None
    image_size: tuple[int, int] | None = None
    decode: str = "auto"
    rank: int | None = None
    world_size: int | None = None
    uneven: str = "pad"
    cache_dir: str | os.PathLike[str] | None = None
    cache_limit: Any = None
    retry_seconds: float = 45
    video_frames: int | None = None
    point_fields: Sequence[str] | None = None

    def __post_init__(self) -> None:
        self.shuffle, self.seed = bool(self.shuffle), whole_number("seed", self.seed)
        for name, least in (("shuffle_buffer", 1), ("rank", 0), ("world_size", 1), ("video_frames", 1)):
            if getattr(self, name) is not None:
                setattr(self, name, whole_number(name, getattr(self, name), least))
        for name, choices in (("decode", ("auto", "pil", "tensor", "bytes")), ("uneven", ("pad", "exact"))):
            if getattr(self, name) not in choices:
                raise InvalidInput(f"{name} must be one of {choices}, not {getattr(self, name)!r}.")
        if not all(map(callable, self.transforms)):
            raise InvalidInput("A transform must be a function or another callable.")
        if self.image_size is not None:
            self.image_size = _height_and_width(self.image_size)
            if self.decode == "bytes":
                raise InvalidInput('decode="bytes" keeps the original file, so it cannot have an image_size.')
        if self.decode == "bytes" and (self.video_frames or self.point_fields):
            raise InvalidInput('decode="bytes" keeps the original file, so it takes no video_frames or point_fields.')
        if isinstance(self.point_fields, str):
            raise InvalidInput('point_fields must be a list of names, such as ["x", "y", "z"].')
        if self.cache_limit is not None:
            self.cache_limit = _byte_count(self.cache_limit)
            if self.cache_dir is None:
                raise InvalidInput("cache_limit needs a cache_dir.")

    @property
    def transforms(self) -> list[Any]:
        given = [self.transform, self.asset_transform, self.metadata_transform, self.annotation_transform]
        return [transform for transform in given if transform is not None]

    @property
    def transforms_images(self) -> bool:
        return self.transform is not None or self.asset_transform is not None

    @property
    def image_form(self) -> str:
        if self.decode == "auto":
            return "pil" if self.transforms_images else "tensor"
        return self.decode


def _height_and_width(size: Any) -> tuple[int, int]:
    try:
        height, width = size if hasattr(size, "__len__") else (size, size)
    except ValueError:
        raise InvalidInput(f"image_size must be (height, width), not {size!r}.") from None
    return whole_number("image_size", height, 1), whole_number("image_size", width, 1)


def _byte_count(size: Any) -> int:
    found = _SIZE.fullmatch(f"{size:.0f}" if isinstance(size, float) else str(size).strip())
    if not found:
        raise InvalidInput(f'cache_limit must be a number of bytes, or a size such as "50GB", not {size!r}.')
    number, prefix, binary = found.groups()
    return int(float(number) * (1024 if binary else 1000) ** (" kmgt".index(prefix.lower()) if prefix else 0))
