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
from scenebox.loader import other_media, pixels
from scenebox.loader.arrays import Arrays
from scenebox.loader.buffers import Buffers
from scenebox.loader.options import StreamOptions
from scenebox.loader.randomness import Seeder
from scenebox.shards.blocks import PackedSample
from scenebox.shards.documents import decode_document

Facts = dict[str, Any]
MediaFile = tuple[memoryview, Facts]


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
        return (count, *self._image_shape(self.common_size))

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
        """`filled` has the images, if a worker has decoded them."""
        documents = [decode_document(text) for _, text in samples]
        metadata = [document["metadata"] for document in documents]
        files = [(media, entry["asset"]) for (media, _), entry in zip(samples, metadata, strict=True)]
        if filled is not None:
            images = self.arrays.wrap(filled)
        elif self.common_size and all(facts["type"] == "image" for _, facts in files):
            images = self.arrays.wrap(self.images(files, buffers))
        else:
            images = [self._alone(media, facts) for media, facts in files]
            if self.common_size and all("sampled_frames" in facts for _, facts in files):
                images = self.arrays.stack(images)
        return Decoded(images, metadata, [self._annotations(document) for document in documents])

    def images(self, files: list[MediaFile], buffers: Buffers | None = None) -> np.ndarray:
        shape = self.batch_shape(len(files))
        if buffers is None:
            batch = np.empty(shape, np.uint8)
        else:
            batch = np.frombuffer(buffers.take(math.prod(shape)), np.uint8).reshape(shape)
        self.fill(batch, files)
        return batch

    def fill(self, batch: np.ndarray, files: list[MediaFile], on_sample: Callable[[int], Any] = int) -> None:
        for number, (media, facts) in enumerate(files):
            on_sample(number)
            try:
                pixels.decode_into(batch[number], media, facts, self.arrays.resize, self.arrays.channels_last)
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

    def _alone(self, media: memoryview, facts: Facts) -> Any:
        try:
            return self._image(media, facts) if facts["type"] == "image" else self._other(media, facts)
        except Exception as error:
            raise _undecodable(facts, error) from error

    def _image(self, media: memoryview, facts: Facts) -> Any:
        if self.options.image_form == "bytes":
            return bytes(media)
        if self.options.image_form == "pil":
            return pixels.decode_pil(media, facts, self.options.image_size)
        image = np.empty(self._image_shape(self.common_size or (facts["height"], facts["width"])), np.uint8)
        pixels.decode_into(image, media, facts, self.arrays.resize, self.arrays.channels_last)
        return self.arrays.wrap(image)

    def _other(self, media: memoryview, facts: Facts) -> Any:
        if self.options.decode == "bytes":
            return bytes(media)
        decode = other_media.decode_video if facts["type"] == "video" else other_media.decode_cloud
        return decode(media, facts, self.options, self.arrays)

    def _annotations(self, document: dict[str, Any]) -> list[Any]:
        size, facts = self.options.image_size, document["metadata"]["asset"]
        if not size or not (facts["type"] == "image" or "sampled_frames" in facts):
            return document["annotations"]
        scales = size[1] / facts["width"], size[0] / facts["height"]
        return [scale_annotation(annotation, *scales) for annotation in document["annotations"]]

    def _image_shape(self, size: Sequence[int]) -> tuple[int, ...]:
        return (*size, 3) if self.arrays.channels_last else (3, *size)


def _undecodable(facts: Facts, error: Exception) -> LoaderError:
    return LoaderError(f"Cannot decode {name_asset(facts)}: {_described(error)}")


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
