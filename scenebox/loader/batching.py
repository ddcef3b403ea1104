"""Turns stored samples into a batch: first decoding, then the caller's transforms and collation."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from scenebox import jsontext
from scenebox.errors import LoaderError
from scenebox.geometry import scale_annotation
from scenebox.loader import pixels
from scenebox.loader.arrays import Arrays
from scenebox.loader.options import StreamOptions
from scenebox.loader.randomness import Seeder
from scenebox.shards.blocks import PackedSample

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

    @property
    def runs_callers_code(self) -> bool:
        return bool(self.options.transforms) or self.collate_fn is not None

    @cached_property
    def seeder(self) -> Seeder:
        return Seeder([*self.options.transforms, self.collate_fn])

    def make(self, samples: list[PackedSample], key: tuple[int, int], on_sample: Callable[[int], Any]) -> Made:
        started = time.perf_counter()
        decoded = self.decode(samples)
        halfway = time.perf_counter()
        batch = self.transform(decoded, key, on_sample)
        return Made(batch, len(samples), 1 - (halfway - started) / (time.perf_counter() - started))

    def decode(self, samples: list[PackedSample]) -> Decoded:
        documents = [jsontext.loads(sample.document) for sample in samples]
        metadata = [document["metadata"] for document in documents]
        annotations = [document["annotations"] for document in documents]
        facts = [entry["asset"] for entry in metadata]
        if size := self.options.image_size:
            annotations = [
                [scale_annotation(annotation, size[1] / of["width"], size[0] / of["height"]) for annotation in each]
                for each, of in zip(annotations, facts, strict=True)
            ]
        return Decoded(self._images([sample.media for sample in samples], facts), metadata, annotations)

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

    def _images(self, files: list[bytes], all_facts: list[Facts]) -> Any:
        form, size = self.options.image_form, self.options.image_size
        if form == "bytes":
            return files
        common_size = size or self.version_image_size
        batch = (
            np.empty((len(files), *self._shape(*common_size)), np.uint8) if form == "tensor" and common_size else None
        )
        images = []
        for number, (media, facts) in enumerate(zip(files, all_facts, strict=True)):
            try:
                if form == "pil":
                    images.append(pixels.decode_pil(media, facts, size))
                elif batch is not None:
                    self._decode_into(batch[number], media, facts)
                else:
                    image = np.empty(self._shape(facts["height"], facts["width"]), np.uint8)
                    self._decode_into(image, media, facts)
                    images.append(self.arrays.wrap(image))
            except Exception as error:
                raise LoaderError(f"Cannot decode {name_asset(facts)}: {_described(error)}") from error
        return images if batch is None else self.arrays.wrap(batch)

    def _shape(self, height: int, width: int) -> tuple[int, int, int]:
        return (height, width, 3) if self.arrays.channels_last else (3, height, width)

    def _decode_into(self, image: np.ndarray, media: bytes, facts: Facts) -> None:
        rgbx = pixels.decode_rgbx(media, facts)
        if rgbx.shape[:2] != (facts["height"], facts["width"]):
            raise ValueError(f"it decodes to {rgbx.shape[1]}x{rgbx.shape[0]}, not to the size that was indexed")
        if (size := self.options.image_size) and rgbx.shape[:2] != size:
            rgbx = self.arrays.resize(rgbx, size)
        if self.arrays.channels_last:
            image[...] = rgbx[..., :3]
        else:
            pixels.split_planes(rgbx, image)


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
