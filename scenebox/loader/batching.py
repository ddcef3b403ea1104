"""Turns stored samples into a batch: first decoding, then the caller's transforms and collation."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from scenebox.errors import LoaderError
from scenebox.geometry import scale_annotation
from scenebox.loader import decoding, other_media
from scenebox.loader.backend import Arrays
from scenebox.loader.buffers import Buffers
from scenebox.loader.options import StreamOptions
from scenebox.loader.seeding import Seeder
from scenebox.shards.documents import decode_document
from scenebox.shards.reader import PackedSample

Facts = dict[str, Any]


class Decoded(NamedTuple):
    images: Any
    metadata: list[Any]
    annotations: list[Any]


class Made(NamedTuple):
    batch: Any
    samples: int
    transform_share: float
    """The part of the work that was the caller's code."""


def name_asset(facts: Facts) -> str:
    return f"asset {facts['id']} ({facts['uri']})"


@dataclass
class BatchMaker:
    """Travels to worker processes, so it holds nothing but the caller's choices."""

    options: StreamOptions
    arrays: Arrays
    version_image_size: list[int] | None
    collate_fn: Callable[[list[Any]], Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "seeder"}

    @property
    def runs_callers_code(self) -> bool:
        return bool(self.options.transforms) or self.collate_fn is not None

    @property
    def common_size(self) -> Sequence[int]:
        """Empty unless images come as one array."""
        size = self.options.image_size or self.version_image_size
        return size if size and self.options.image_form == "tensor" else ()

    def batch_shape(self, count: int) -> tuple[int, ...]:
        return self._shape(count, self.common_size)

    @cached_property
    def seeder(self) -> Seeder:
        return Seeder([*self.options.transforms, self.collate_fn])

    def make(self, samples: list[PackedSample], key: tuple[int, int], on_sample: Callable[[int], Any]) -> Made:
        started = time.perf_counter()
        decoded = self.decode(samples)
        halfway = time.perf_counter()
        batch = self.transform(decoded, key, on_sample)
        return Made(batch, len(samples), 1 - (halfway - started) / (time.perf_counter() - started))

    def decode(
        self, samples: list[PackedSample], buffers: Buffers | None = None, filled: np.ndarray | None = None
    ) -> Decoded:
        """Sample by sample: parsing all the JSON at once would hold the GIL so long that other threads ran dry.

        `filled` has the images, if a worker has decoded them.
        """
        size, batch = self.options.image_size, filled
        if batch is None and self.common_size:
            batch = self._empty(len(samples), self.common_size, buffers)
        decoded, others = Decoded([], [], []), {}
        for number, (media, text) in enumerate(samples):
            document = decode_document(text)
            facts, annotations = document["metadata"]["asset"], document["annotations"]
            try:
                if facts["type"] != "image":
                    others[number] = self._other(media, facts)
                    decoded.images.append(others[number])
                elif batch is None:
                    decoded.images.append(self._image(media, facts))
                elif filled is None:
                    decoding.decode_into(batch[number], media, facts, self.arrays.resize, self.arrays.channels_last)
            except Exception as error:
                raise _undecodable(facts, error) from error
            if size and (facts["type"] == "image" or "sampled_frames" in facts):
                scales = size[1] / facts["width"], size[0] / facts["height"]
                annotations = [scale_annotation(annotation, *scales) for annotation in annotations]
            decoded.metadata.append(document["metadata"])
            decoded.annotations.append(annotations)
        if batch is None:
            return decoded
        if not others:
            return decoded._replace(images=self.arrays.wrap(batch))
        mixed = [others[number] if number in others else self.arrays.wrap(image) for number, image in enumerate(batch)]
        are_clips = all("sampled_frames" in entry["asset"] for entry in decoded.metadata)
        return decoded._replace(images=self.arrays.stack(mixed) if are_clips else mixed)

    def fill(self, batch: np.ndarray, files: list[tuple[memoryview, Facts]], on_sample: Callable[[int], Any]) -> None:
        for number, (media, facts) in enumerate(files):
            on_sample(number)
            try:
                decoding.decode_into(batch[number], media, facts, self.arrays.resize, self.arrays.channels_last)
            except Exception as error:
                raise _undecodable(facts, error) from error

    def transform(self, decoded: Decoded, key: tuple[int, int], on_sample: Callable[[int], Any] = int) -> Any:
        """`key` is the seed and the epoch. `on_sample` hears which sample is next, or -1 for `collate_fn`."""
        options = self.options
        if not self.runs_callers_code:
            return tuple(decoded)
        all_facts = [dict(entry["asset"]) for entry in decoded.metadata]
        samples = []
        for number, (facts, sample) in enumerate(zip(all_facts, zip(*decoded, strict=True), strict=True)):
            on_sample(number)
            self.seeder.seed(*key, facts["id"])
            try:
                samples.append(self._transformed(*sample))
            except Exception as error:
                raise LoaderError(f"A transform failed on {name_asset(facts)}: {_described(error)}") from error
        if self.collate_fn is not None:
            on_sample(-1)
            try:
                return self.collate_fn(samples)
            except Exception as error:
                ids = ", ".join(facts["id"] for facts in all_facts)
                raise LoaderError(f"collate_fn failed on the assets {ids}: {_described(error)}") from error
        own_transforms = (options.asset_transform, options.metadata_transform, options.annotation_transform)
        return tuple(
            untouched if own is None and options.transform is None else self.arrays.stack(list(column))
            for untouched, own, column in zip(decoded, own_transforms, zip(*samples, strict=True), strict=True)
        )

    def _transformed(self, image: Any, metadata: Any, annotations: Any) -> tuple[Any, Any, Any]:
        options = self.options
        if options.transform is not None:
            image, metadata, annotations = options.transform(image, metadata, annotations)
        return (
            image if options.asset_transform is None else options.asset_transform(image),
            metadata if options.metadata_transform is None else options.metadata_transform(metadata),
            annotations if options.annotation_transform is None else options.annotation_transform(annotations),
        )

    def _image(self, media: memoryview, facts: Facts) -> Any:
        if self.options.image_form == "bytes":
            return bytes(media)
        if self.options.image_form == "pil":
            return decoding.decode_pil(media, facts, self.options.image_size)
        [image] = self._empty(1, (facts["height"], facts["width"]))
        decoding.decode_into(image, media, facts, self.arrays.resize, self.arrays.channels_last)
        return self.arrays.wrap(image)

    def _other(self, media: memoryview, facts: Facts) -> Any:
        if self.options.decode == "bytes":
            return bytes(media)
        decode = other_media.decode_video if facts["type"] == "video" else other_media.decode_cloud
        return decode(media, facts, self.options, self.arrays)

    def _empty(self, count: int, size: Sequence[int], buffers: Buffers | None = None) -> np.ndarray:
        shape = self._shape(count, size)
        if buffers is None:
            return np.empty(shape, np.uint8)
        return np.frombuffer(buffers.take(math.prod(shape)), np.uint8).reshape(shape)

    def _shape(self, count: int, size: Sequence[int]) -> tuple[int, ...]:
        return (count, *size, 3) if self.arrays.channels_last else (count, 3, *size)


def _undecodable(facts: Facts, error: Exception) -> LoaderError:
    return LoaderError(f"Cannot decode {name_asset(facts)}: {_described(error)}")


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
