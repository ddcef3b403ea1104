"""Holds and checks the arguments that all kinds of loader share."""

import itertools
import multiprocessing
import operator
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, NamedTuple

from scenebox.errors import InvalidInput

OBJECT_TARGETS = ("detection", "instances", "keypoints")
"""These targets are a dict of arrays that have a row for each object."""
TARGETS = ("class", "multilabel", *OBJECT_TARGETS, "semantic")

MAX_WINDOW_LENGTH = 1_000
MAX_WINDOW_OFFSET = 10**9

_MAX_CLIP_FRAMES = 10**9
_DEFAULT_THREADS = 4
_DEFAULT_PREFETCH_FACTOR = 2
_BYTE_SIZE = re.compile(r"([0-9]+(?:\.[0-9]+)?)\s*(?:([kmgt])(i?))?b?", re.IGNORECASE)
_PREFIX_EXPONENTS = {"k": 1, "m": 2, "g": 3, "t": 4}


@dataclass
class StreamOptions:
    """Says which samples a loader yields, and in what form. docs/streaming.md has the details.

    Attributes:
        shuffle: Whether each epoch has a new random order.
        seed: The seed of that order and of random transforms. All ranks must use the same one.
        shuffle_buffer: The number of samples that are shuffled together. The default is about 16 MB of them.
        asset_transform: A function of a sample's image.
        metadata_transform: A function of a sample's metadata.
        annotation_transform: A function of a sample's list of annotations.
        transform: A function from `(image, metadata, annotations)` to the same three. It gets them after
            `image_size` has applied, and runs before the three transforms above.
        image_size: The `(height, width)` to which images are stretched, after `augment` and before any transform.
            Annotations and targets are scaled with them.
        decode: `"tensor"`, `"pil"`, `"raw"` for the file's own depth and bands, or `"bytes"` for the file itself. With
            `"auto"`, `transform` and `asset_transform` get a Pillow image, and images are otherwise tensors.
        rank: This process's rank. It defaults to that of `torch.distributed`, and then to the variable `RANK`.
        world_size: The number of ranks, with the same defaults as `rank`.
        uneven: With `"pad"`, a few samples are repeated so that all ranks take equal steps. With `"exact"`, none are.
        cache_dir: A folder in which to keep fetched blocks for later epochs.
        cache_limit: The cache's maximum size, in bytes or as text such as `"50GB"`.
        retry_seconds: How long one block may keep failing before the loader raises.
        video_frames: The number of evenly spaced frames to decode from each video.
        point_fields: The fields to return for each point of a point cloud.
        target: What a batch has in place of annotations: `"class"`, `"multilabel"`, `"detection"`, `"instances"`,
            `"keypoints"` or `"semantic"`.
        augment: A function from `(image, target)` at the stored size to the same two, such as a pipeline of
            `torchvision.transforms.v2`. It runs first. Without a `target`, it gets the annotations.
        run: What `start_run` returned, or a run's name. The run records which data the loader streams.
        sensors: With `unit="frame"`, the sensors that a sample has. By default they are all those of the stream.
        window: With `unit="frame"`, the steps around each frame that a sample has, such as `[-2, -1, 0]`.
        edges: With `"drop"`, a frame gives no sample if its window would reach past a gap or an end of its sequence.
            With `"pad"`, the nearest frame is repeated there, and marked with `asset.is_padding`.
    """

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
    target: str | None = None
    augment: Callable[[Any, Any], tuple[Any, Any]] | None = None
    run: Any = None
    sensors: Sequence[str] | None = None
    window: Sequence[int] | None = None
    edges: str = "drop"

    def __post_init__(self) -> None:
        self.shuffle = bool(self.shuffle)
        self.seed = check_int("seed", self.seed)
        self.shuffle_buffer = check_optional_int("shuffle_buffer", self.shuffle_buffer, minimum=1)
        self.rank = check_optional_int("rank", self.rank, minimum=0)
        self.world_size = check_optional_int("world_size", self.world_size, minimum=1)
        self.video_frames = check_optional_int("video_frames", self.video_frames, minimum=1)
        _check_choice("decode", self.decode, ("auto", "pil", "tensor", "raw", "bytes"))
        _check_choice("uneven", self.uneven, ("pad", "exact"))
        _check_choice("edges", self.edges, ("drop", "pad"))
        if self.sensors is not None:
            self.sensors = _parse_sensors(self.sensors)
        if self.window is not None:
            self.window = _parse_window(self.window)
        elif self.edges == "pad":
            raise InvalidInput('edges="pad" fills the ends of a window, so it needs one, such as window=[-1, 0].')
        if not all(map(callable, self.transforms)):
            raise InvalidInput("A transform must be a function or another callable.")
        if self.target is not None:
            _check_choice("target", self.target, TARGETS)
            if self.transform is not None or self.annotation_transform is not None:
                raise InvalidInput(
                    f'target="{self.target}" takes the place of the annotations, so it cannot go with transform or '
                    "annotation_transform. To change the image and its target, give a function of both as augment."
                )
        if self.decode == "bytes" and self.augment is not None:
            raise InvalidInput('decode="bytes" keeps the original file, so it has no pixels for augment.')
        if self.image_size is not None:
            self.image_size = _parse_image_size(self.image_size)
            if self.decode == "bytes":
                raise InvalidInput('decode="bytes" keeps the original file, so it cannot have an image_size.')
        if self.decode == "bytes" and (self.video_frames or self.point_fields):
            raise InvalidInput('decode="bytes" keeps the original file, so it takes no video_frames or point_fields.')
        if isinstance(self.point_fields, str):
            raise InvalidInput('point_fields must be a list of names, such as ["x", "y", "z"].')
        if self.cache_limit is not None:
            self.cache_limit = _parse_cache_limit(self.cache_limit)
            if self.cache_dir is None:
                raise InvalidInput("cache_limit needs a cache_dir.")

    @property
    def transforms(self) -> list[Any]:
        """Return the transforms that are set, in the order in which they run."""
        candidates = [self.transform, self.asset_transform, self.metadata_transform, self.annotation_transform]
        return [transform for transform in (self.augment, *candidates) if transform is not None]

    @property
    def target_has_geometry(self) -> bool:
        return self.target == "semantic" or self.target in OBJECT_TARGETS

    @property
    def decoded_size(self) -> tuple[int, int] | None:
        """Return the size to which images are stretched as they are decoded. `augment` must get them before that."""
        return self.image_size if self.augment is None else None

    @property
    def transforms_images(self) -> bool:
        """Return whether a transform gets the images after `augment` and `image_size`."""
        return self.transform is not None or self.asset_transform is not None

    @property
    def image_form(self) -> str:
        """Return what images are decoded to: `"tensor"`, `"pil"`, `"raw"` or `"bytes"`."""
        if self.decode == "auto":
            return "pil" if self.transforms_images and self.augment is None else "tensor"
        return self.decode


@dataclass(frozen=True)
class FrameOptions:
    """Says which files make up one sample of a stream of frames."""

    sensors: tuple[str, ...]
    window: tuple[int, ...] | None = None
    edges: str = "drop"

    @property
    def offsets(self) -> tuple[int, ...]:
        return self.window or (0,)

    @property
    def arguments(self) -> dict[str, Any]:
        """Return the loader's options that ask for this, as JSON."""
        return {"sensors": list(self.sensors), "window": self.window and list(self.window), "edges": self.edges}


class ClipOptions(NamedTuple):
    """Says how many frames a clip has, and how many lie between the starts of two."""

    frames: int
    stride: int

    @property
    def arguments(self) -> dict[str, int]:
        return {"clip_frames": self.frames, "clip_stride": self.stride}

    @classmethod
    def check(cls, clip_frames: Any, clip_stride: Any) -> "ClipOptions":
        frames = check_int("clip_frames", clip_frames, minimum=1)
        stride = check_optional_int("clip_stride", clip_stride, minimum=1) or frames
        if max(frames, stride) > _MAX_CLIP_FRAMES:
            raise InvalidInput(f"clip_frames and clip_stride may be at most {_MAX_CLIP_FRAMES:,}.")
        return cls(frames, stride)


@dataclass(frozen=True)
class ExecutionOptions:
    """Says which threads and processes build the batches, in `DataLoader`'s terms. It never affects their content."""

    num_workers: int = 0
    prefetch_factor: int | None = None
    timeout: float = 0
    persistent_workers: bool = False
    multiprocessing_context: Any = None
    worker_init_fn: Callable[[int, int, int], None] | None = None
    """Each worker process calls this with its id, the number of workers, and a seed of its own."""
    has_user_init_fn: bool = False
    pin_memory_fn: Callable[[Any], Any] | None = None
    """This is applied to each finished batch, off the training loop's thread where that is possible."""

    @property
    def num_threads(self) -> int:
        """Return how many threads or processes to use for work that keeps a core busy."""
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return min(self.num_workers or _DEFAULT_THREADS, cores or 1)

    @property
    def context(self) -> Any:
        """Return the multiprocessing context in which workers are started."""
        if hasattr(self.multiprocessing_context, "Process"):
            return self.multiprocessing_context
        # Asking for the default context would fix it, and the user's later `set_start_method` would fail.
        method = self.multiprocessing_context or multiprocessing.get_start_method(allow_none=True)
        return multiprocessing.get_context(method or multiprocessing.get_all_start_methods()[0])

    def pin(self, batch: Any) -> Any:
        return self.pin_memory_fn(batch) if self.pin_memory_fn else batch

    def max_prefetched_batches(self, num_workers: int) -> int:
        """Return how many batches this many threads or processes may begin before the loop has taken any of them."""
        return num_workers * (self.prefetch_factor or _DEFAULT_PREFETCH_FACTOR)


def check_int(name: str, value: Any, minimum: int | None = None) -> int:
    """Return the argument as an int, or raise `InvalidInput` with its name."""
    try:
        number = operator.index(value)
    except TypeError:
        raise InvalidInput(f"{name} must be a whole number, not {value!r}.") from None
    if minimum is not None and number < minimum:
        raise InvalidInput(f"{name} must be at least {minimum}, not {number}.")
    return number


def check_optional_int(name: str, value: Any, minimum: int) -> int | None:
    """Do as `check_int` does, but let None through."""
    return None if value is None else check_int(name, value, minimum)


def _check_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InvalidInput(f"{name} must be one of {choices}, not {value!r}.")


def _parse_sensors(sensors: Any) -> list[str]:
    names = list(sensors) if _is_ordered(sensors) else []
    if not names or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise InvalidInput(f'sensors must be a list of distinct names, such as ["front", "lidar"], not {sensors!r}.')
    return list(map(str, names))


def _parse_window(window: Any) -> list[int]:
    listed = itertools.islice(window, MAX_WINDOW_LENGTH + 1) if _is_ordered(window) else ()
    offsets = [check_int("Each step of window", offset) for offset in listed]
    if len(offsets) > MAX_WINDOW_LENGTH or any(abs(offset) > MAX_WINDOW_OFFSET for offset in offsets):
        raise InvalidInput(f"window may have {MAX_WINDOW_LENGTH:,} steps, each at most {MAX_WINDOW_OFFSET:,} away.")
    if not offsets or len(set(offsets)) < len(offsets):
        raise InvalidInput(f"window must be a list of distinct steps, such as [-2, -1, 0], not {window!r}.")
    return offsets


def _is_ordered(values: Any) -> bool:
    """Return whether this is a series whose order is the same in every process, and not one text."""
    return isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping | Set)


def _parse_image_size(size: Any) -> tuple[int, int]:
    """Return the height and width. A single number means a square."""
    try:
        height, width = size if hasattr(size, "__len__") else (size, size)
    except ValueError:
        raise InvalidInput(f"image_size must be (height, width), not {size!r}.") from None
    return check_int("image_size", height, minimum=1), check_int("image_size", width, minimum=1)


def _parse_cache_limit(size: Any) -> int:
    """Return the number of bytes in a number, or in text such as "50GB" or "2 GiB"."""
    text = f"{size:.0f}" if isinstance(size, float) else str(size).strip()
    match = _BYTE_SIZE.fullmatch(text)
    if not match:
        raise InvalidInput(f'cache_limit must be a number of bytes, or a size such as "50GB", not {size!r}.')
    number, prefix, is_binary = match.groups()
    base = 1024 if is_binary else 1000
    exponent = _PREFIX_EXPONENTS[prefix.lower()] if prefix else 0
    return int(float(number) * base**exponent)
