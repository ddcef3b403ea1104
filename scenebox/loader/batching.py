"""Builds a batch from raw samples: first by decoding them, then with the user's transforms and `collate_fn`."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import orjson

from scenebox.errors import InvalidInput, LoaderError
from scenebox.geometry import get_crop_box, scale_annotation
from scenebox.loader import decoding
from scenebox.loader.backend import NumpyBackend
from scenebox.loader.buffers import Allocate
from scenebox.loader.class_views import LabelMap, relabel
from scenebox.loader.options import StreamOptions
from scenebox.loader.seeding import TransformSeeder
from scenebox.loader.sources import Source
from scenebox.shards.documents import AssetInfo, as_stored, decode_document
from scenebox.shards.reader import NOT_DRAWN, WHOLE_ASSET, RawSample, SampleRef

ProgressFn = Callable[[int], Any]
"""This is called with a sample's index before work on it begins, so that a crash can be traced to its asset."""
WHOLE_BATCH = -1
"""A `ProgressFn` gets this in place of an index when the work is on no single sample."""


class DecodedBatch(NamedTuple):
    """A batch before the user's transforms. `images` is one array if they have one size, and otherwise a list."""

    images: Any
    metadata: list[Any]
    annotations: list[Any]
    refs: list[SampleRef]

    @property
    def columns(self) -> tuple[Any, Any, Any]:
        """Return the three parts that the user gets."""
        return self.images, self.metadata, self.annotations


class BatchResult(NamedTuple):
    """A batch, together with what `LoaderStats` needs to know about it."""

    batch: Any
    sample_count: int
    transform_fraction: float
    """This fraction of the time for the batch was spent in the user's code."""


@dataclass
class BatchBuilder:
    """Decodes and transforms batches. It is sent to worker processes, so it holds nothing but the user's choices."""

    options: StreamOptions
    backend: NumpyBackend
    version_image_size: list[int] | None
    """This is `[height, width]` if every image of the version has that size."""
    label_maps: list[LabelMap | None]
    collate_fn: Callable[[list[Any]], Any] | None = None

    @classmethod
    def for_source(
        cls,
        source: Source,
        options: StreamOptions,
        backend: NumpyBackend,
        collate_fn: Callable[[list[Any]], Any] | None,
    ) -> "BatchBuilder":
        if options.decode == "bytes" and any(version.unit == "object" for version in source.versions):
            raise InvalidInput('decode="bytes" keeps the original file, so it cannot cut out crops for unit="object".')
        return cls(options, backend, source.image_size, source.label_maps, collate_fn)

    def __getstate__(self) -> dict[str, Any]:
        # The seeder refers to this process's generators, so each process makes its own.
        return {name: value for name, value in vars(self).items() if name != "seeder"}

    @property
    def has_user_code(self) -> bool:
        """Return whether there is a transform or a `collate_fn` to run."""
        return bool(self.options.transforms) or self.collate_fn is not None

    @property
    def stacked_size(self) -> Sequence[int]:
        """Return the images' height and width if they are decoded into one array, and otherwise an empty tuple."""
        size = self.options.image_size or self.version_image_size
        return size if size and self.options.image_form == "tensor" else ()

    @cached_property
    def seeder(self) -> TransformSeeder:
        return TransformSeeder([*self.options.transforms, self.collate_fn])

    def build(
        self, samples: list[RawSample], seed_and_epoch: tuple[int, int], allocate: Allocate, on_sample: ProgressFn
    ) -> BatchResult:
        """Decode and transform a batch in a worker process. The training process can read what `allocate` returns."""
        if not self.has_user_code:
            images, metadata, annotations = self.decode(samples, allocate, on_sample).columns
            return BatchResult((images, _PickledAsJson(metadata), _PickledAsJson(annotations)), len(samples), 0)
        started_at = time.perf_counter()
        decoded = self.decode(samples, None, on_sample)
        decoded_at = time.perf_counter()
        batch = self.transform(decoded, seed_and_epoch, on_sample)
        decode_fraction = (decoded_at - started_at) / (time.perf_counter() - started_at)
        return BatchResult(batch, len(samples), 1 - decode_fraction)

    def decode(
        self, samples: list[RawSample], allocate: Allocate | None = None, on_sample: ProgressFn | None = None
    ) -> DecodedBatch:
        """Decode the samples' media and documents, and scale their annotations to `image_size`."""
        size = self.options.image_size
        stacked = self._allocate(len(samples), self.stacked_size, allocate) if self.stacked_size else None
        decoded = DecodedBatch([], [], [], [ref for _, _, ref in samples])
        non_images = {}
        # Parsing all the JSON first would hold the GIL for so long that the other decoding threads ran dry.
        for index, (media, text, (version, annotation_index, _)) in enumerate(samples):
            if on_sample:
                on_sample(index)
            document = decode_document(text)
            asset = as_stored(document["metadata"]["asset"])
            annotations = document["annotations"]
            box = None
            if annotation_index != WHOLE_ASSET:
                annotations = [annotations[annotation_index]]
                box = get_crop_box(annotations[0], asset)
            if (label_map := self.label_maps[version]) is not None:
                annotations = relabel(annotations, label_map)
            try:
                if asset["type"] != "image":
                    non_images[index] = self._decode_non_image(media, asset)
                    decoded.images.append(non_images[index])
                elif stacked is None:
                    decoded.images.append(self._decode_single_image(media, asset, box))
                else:
                    decoding.decode_into(stacked[index], media, asset, self.backend, box)
            except Exception as error:
                raise _decoding_error(asset, error) from error
            if size and not box and (asset["type"] == "image" or "sampled_frames" in asset):
                x_scale = size[1] / asset["width"]
                y_scale = size[0] / asset["height"]
                annotations = [scale_annotation(annotation, x_scale, y_scale) for annotation in annotations]
            decoded.metadata.append(document["metadata"])
            decoded.annotations.append(annotations)
        if stacked is None:
            return decoded
        if non_images:
            return decoded._replace(images=self._merge_media(stacked, non_images, decoded.metadata))
        return decoded._replace(images=self.backend.from_numpy(stacked))

    def transform(
        self, decoded: DecodedBatch, seed_and_epoch: tuple[int, int], on_sample: ProgressFn | None = None
    ) -> Any:
        """Run the user's transforms on each sample, with random generators seeded for it, and collate the results."""
        if not self.has_user_code:
            return decoded.columns
        seed, epoch = seed_and_epoch
        # These are copies, because a transform may change the metadata that an error message needs.
        assets = [dict(metadata["asset"]) for metadata in decoded.metadata]
        samples = []
        for index, (asset, image, metadata, annotations, ref) in enumerate(zip(assets, *decoded, strict=True)):
            if on_sample:
                on_sample(index)
            # Each crop of an asset, and each draw of it, gets random numbers of its own.
            occurrence = () if ref[1:] == (WHOLE_ASSET, NOT_DRAWN) else ref[1:]
            self.seeder.seed(seed, epoch, asset["id"], *occurrence)
            try:
                samples.append(self._transform_sample(image, metadata, annotations))
            except Exception as error:
                raise LoaderError(f"A transform failed on {describe_asset(asset)}: {_describe_error(error)}") from error
        if self.collate_fn is None:
            return self._default_collate(decoded, samples)
        if on_sample:
            on_sample(WHOLE_BATCH)
        try:
            return self.collate_fn(samples)
        except Exception as error:
            ids = ", ".join(asset["id"] for asset in assets)
            raise LoaderError(f"collate_fn failed on the assets {ids}: {_describe_error(error)}") from error

    def _transform_sample(self, image: Any, metadata: Any, annotations: Any) -> tuple[Any, Any, Any]:
        options = self.options
        if options.transform is not None:
            image, metadata, annotations = options.transform(image, metadata, annotations)
        if options.asset_transform is not None:
            image = options.asset_transform(image)
        if options.metadata_transform is not None:
            metadata = options.metadata_transform(metadata)
        if options.annotation_transform is not None:
            annotations = options.annotation_transform(annotations)
        return image, metadata, annotations

    def _default_collate(self, decoded: DecodedBatch, samples: list[tuple[Any, Any, Any]]) -> tuple[Any, ...]:
        """Stack each of the batch's three columns that a transform has touched, and keep the others as decoded."""
        options = self.options
        column_transforms = (options.asset_transform, options.metadata_transform, options.annotation_transform)
        transformed_columns = zip(*samples, strict=True)
        batch = []
        for original, transformed, column_transform in zip(
            decoded.columns, transformed_columns, column_transforms, strict=True
        ):
            if column_transform is None and options.transform is None:
                batch.append(original)
            else:
                batch.append(self.backend.stack(list(transformed)))
        return tuple(batch)

    def _decode_single_image(self, media: memoryview, asset: AssetInfo, box: decoding.Box | None) -> Any:
        """Decode an image that goes into a list, and not into one array with the others."""
        if self.options.image_form == "bytes":
            return bytes(media)
        if self.options.image_form == "pil":
            return decoding.decode_pil(media, asset, self.options.image_size, box)
        [image] = self._allocate(1, decoding.get_size(asset, box))
        decoding.decode_into(image, media, asset, self.backend, box)
        return self.backend.from_numpy(image)

    def _decode_non_image(self, media: memoryview, asset: AssetInfo) -> Any:
        if self.options.decode == "bytes" or asset["type"] == "file":
            return bytes(media)
        if asset["type"] == "video":
            return decoding.decode_video(media, asset, self.options, self.backend)
        return decoding.decode_point_cloud(media, asset, self.options, self.backend)

    def _merge_media(self, stacked: np.ndarray, non_images: dict[int, Any], metadata: list[Any]) -> Any:
        """Return images and other media in one list, or in one array if all the samples are video clips."""
        media = [
            non_images[index] if index in non_images else self.backend.from_numpy(image)
            for index, image in enumerate(stacked)
        ]
        are_clips = all("sampled_frames" in entry["asset"] for entry in metadata)
        return self.backend.stack(media) if are_clips else media

    def _allocate(self, count: int, size: Sequence[int], allocate: Allocate | None = None) -> np.ndarray:
        shape = (count, *size, 3) if self.backend.channels_last else (count, 3, *size)
        return allocate(math.prod(shape)).reshape(shape) if allocate else np.empty(shape, np.uint8)


@dataclass
class _PickledAsJson:
    """Wraps parsed JSON, and unpickles as that. Both processes take less time for JSON than for a pickle."""

    value: list[Any]

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            return orjson.loads, (orjson.dumps(self.value),)
        except orjson.JSONEncodeError:  # It has an integer of more than 64 bits.
            return list, (self.value,)


def describe_asset(asset: AssetInfo) -> str:
    """Name an asset in an error message."""
    return f"asset {asset['id']} ({asset['uri']})"


def _decoding_error(asset: AssetInfo, error: Exception) -> LoaderError:
    return LoaderError(f"Cannot decode {describe_asset(asset)}: {_describe_error(error)}")


def _describe_error(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
