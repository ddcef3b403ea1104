"""Builds a batch from raw samples: first by decoding them, then with the user's transforms and `collate_fn`."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import orjson

from scenebox.errors import InvalidInput, LoaderError, SceneBoxWarning
from scenebox.geometry import Box, Size, get_crop_box, scale_annotation
from scenebox.loader import decoding
from scenebox.loader.backend import NumpyBackend
from scenebox.loader.buffers import Allocate
from scenebox.loader.class_views import LabelMap, relabel
from scenebox.loader.intrinsics import fit_intrinsics
from scenebox.loader.options import StreamOptions
from scenebox.loader.seeding import TransformSeeder
from scenebox.loader.sources import Source
from scenebox.loader.targets import TargetBuilder
from scenebox.loader.transforming import SampleTransformer
from scenebox.loader.warn_once import WarnOnce
from scenebox.shards.documents import AssetInfo, SkimmedMetadata, as_stored, decode_document, skim_document
from scenebox.shards.reader import NOT_DRAWN, WHOLE_ASSET, RawSample, SampleRef

ProgressFn = Callable[[int], Any]
"""This is called with a sample's index before work on it begins, so that a crash can be traced to its asset."""
WHOLE_BATCH = -1
"""A `ProgressFn` gets this in place of an index when the work is on no single sample."""


class DecodedBatch(NamedTuple):
    """A batch before the user's transforms. `images` is one array if they have one size, and otherwise a list."""

    images: Any
    metadata: list[Any]
    annotations: Any
    """With a `target`, these are the targets. They are collated already, unless there is user code to run."""
    refs: list[SampleRef]

    @property
    def columns(self) -> tuple[Any, Any, Any]:
        """Return the three parts that the user gets."""
        return self.images, self.metadata, self.annotations

    @property
    def first_size(self) -> Size | None:
        """Return the size of the first sample's original, if that is an image."""
        asset = self.metadata[0]["asset"]
        return (asset["height"], asset["width"]) if asset["type"] == "image" else None


class UnparsedBatch(NamedTuple):
    """A batch that has JSON in place of metadata and annotations, as both processes take less time for that."""

    images: Any
    metadata: list[Any]
    annotations: Any

    @classmethod
    def of(cls, decoded: DecodedBatch, has_targets: bool) -> "UnparsedBatch":
        annotations = decoded.annotations
        with suppress(orjson.JSONEncodeError):  # An integer may have more than 64 bits.
            annotations = annotations if has_targets else orjson.dumps(annotations)
        return cls(decoded.images, [getattr(entry, "text", entry) for entry in decoded.metadata], annotations)

    def parse(self) -> tuple[Any, Any, Any]:
        parts = [*self.metadata, self.annotations]
        *metadata, annotations = [orjson.loads(part) if type(part) is bytes else part for part in parts]
        return self.images, metadata, annotations


class Labels(NamedTuple):
    """What a sample's document says. `asset` has the facts of the stored media, and `box` is a crop's."""

    metadata: dict[str, Any]
    annotations: list[Any]
    asset: AssetInfo
    box: Box | None


class BatchResult(NamedTuple):
    """A batch, together with what `LoaderStats` needs to know about it."""

    batch: Any
    sample_count: int
    transform_fraction: float
    """This fraction of the time for the batch was spent in the user's code."""
    first_size: Size | None = None


@dataclass
class BatchBuilder:
    """Decodes and transforms batches. It is sent to worker processes, so it holds nothing but the user's choices."""

    options: StreamOptions
    backend: NumpyBackend
    version_image_size: list[int] | None
    """This is `[height, width]` if every image of the version has that size."""
    label_maps: list[LabelMap | None]
    collate_fn: Callable[[list[Any]], Any] | None = None
    class_count: int = 0
    has_clips: ClassVar[bool] = False

    def __post_init__(self) -> None:
        options = self.options
        self._warn = WarnOnce()
        self._targets = None
        if options.target is not None:
            self._targets = TargetBuilder(options.target, self.class_count, self.backend, self._warn)
        self.transformer = SampleTransformer(options, self.backend, self._targets, self._warn, self.has_clips)
        if options.target_has_geometry or options.augment is not None:
            self.backend.prepare_targets()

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
        return cls(options, backend, source.image_size, source.label_maps, collate_fn, len(source.classes))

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
        return size if size and self.options.image_form == "tensor" and self.options.augment is None else ()

    @cached_property
    def seeder(self) -> TransformSeeder:
        return TransformSeeder([*self.options.transforms, self.collate_fn])

    def build(
        self, samples: list[RawSample], seed_and_epoch: tuple[int, int], allocate: Allocate, on_sample: ProgressFn
    ) -> BatchResult:
        """Decode and transform a batch in a worker process. The training process can read what `allocate` returns."""
        started_at = time.perf_counter()
        # Documents are read faster in a row than between images, which displace them in the processor's cache.
        parse = decode_document if self.has_user_code else skim_document
        labels = [self.read_labels(sample, parse) for sample in samples]
        decoded = self.decode_labelled(samples, labels, None if self.has_user_code else allocate, on_sample)
        first_size = decoded.first_size  # A transform may change the metadata.
        if not self.has_user_code:
            return BatchResult(UnparsedBatch.of(decoded, self._targets is not None), len(samples), 0, first_size)
        decoded_at = time.perf_counter()
        batch = self.transform(decoded, seed_and_epoch, on_sample)
        decode_fraction = (decoded_at - started_at) / (time.perf_counter() - started_at)
        return BatchResult(batch, len(samples), 1 - decode_fraction, first_size)

    def decode(self, samples: list[RawSample], allocate: Allocate | None = None) -> DecodedBatch:
        """Decode the samples' media and documents, and fit their annotations or targets to the images."""
        # Reading all documents first would hold the GIL for so long that the other decoding threads ran dry.
        return self.decode_labelled(samples, map(self.read_labels, samples), allocate, None)

    def decode_one(self, samples: list[RawSample]) -> tuple[Any, ...]:
        """Return the three parts of the one sample that these files make up."""
        return tuple(column[0] for column in self.decode(samples).columns)

    def read_labels(self, sample: RawSample, parse: Callable[[memoryview], Any] = decode_document) -> Labels:
        _, text, (version, annotation_index, _) = sample
        document = parse(text)
        asset = as_stored(document["metadata"]["asset"])
        annotations = document["annotations"]
        box = None
        if annotation_index != WHOLE_ASSET:
            annotations = [annotations[annotation_index]]
            box = get_crop_box(annotations[0], asset)
        if (label_map := self.label_maps[version]) is not None:
            annotations = relabel(annotations, label_map)
        return Labels(document["metadata"], annotations, asset, box)

    def decode_labelled(
        self,
        samples: list[RawSample],
        labels: Iterable[Labels],
        allocate: Allocate | None,
        on_sample: ProgressFn | None,
    ) -> DecodedBatch:
        size = self.options.decoded_size
        stacked = self._allocate(len(samples), self.stacked_size, allocate) if self.stacked_size else None
        decoded = DecodedBatch([], [], [], [ref for _, _, ref in samples])
        non_images = {}
        for index, (metadata, annotations, asset, box) in enumerate(labels):
            if on_sample:
                on_sample(index)
            media = samples[index][0]
            try:
                if asset["type"] != "image":
                    non_images[index] = self._decode_non_image(media, asset)
                    decoded.images.append(non_images[index])
                elif stacked is None:
                    decoded.images.append(self._decode_single_image(media, asset, box))
                else:
                    decoding.decode_into(stacked[index], media, asset, self.backend, box, self._warn)
            except SceneBoxWarning:
                raise  # The user's filters have made it an error, and the file is not at fault.
            except Exception as error:
                raise decoding_error(asset, error) from error
            if self._targets:
                annotations = self._build_target(self._targets, annotations, asset, box)
            elif size and not box and (asset["type"] == "image" or "sampled_frames" in asset):
                x_scale = size[1] / asset["width"]
                y_scale = size[0] / asset["height"]
                annotations = [scale_annotation(annotation, x_scale, y_scale) for annotation in annotations]
            if (size or box) and "calibration" in asset and (asset["type"] == "image" or "sampled_frames" in asset):
                metadata = _fit_calibration(
                    metadata, samples[index][1], box or (0, 0, asset["width"], asset["height"]), size
                )
            decoded.metadata.append(metadata)
            decoded.annotations.append(annotations)
        if self._targets and not self.has_user_code:
            decoded = decoded._replace(annotations=self._targets.collate(decoded.annotations))
        if self.options.decode == "raw" and (size or self.version_image_size) and self.options.augment is None:
            return decoded._replace(images=self.backend.stack_alike(decoded.images))
        if stacked is None:
            return decoded
        if non_images:
            return decoded._replace(images=self._merge_media(stacked, non_images, decoded.metadata))
        return decoded._replace(images=self.backend.from_numpy(stacked))

    def transform(
        self, decoded: DecodedBatch, seed_and_epoch: tuple[int, int], on_sample: ProgressFn | None = None
    ) -> Any:
        """Run the user's transforms on each sample, with random generators seeded for it, and collate the results."""
        seed, epoch = seed_and_epoch
        # These are copies, because a transform may change the metadata that an error message needs.
        assets = [dict(metadata["asset"]) for metadata in decoded.metadata]
        samples = []
        misalignment = None
        for index, (asset, image, metadata, annotations, ref) in enumerate(zip(assets, *decoded, strict=True)):
            if on_sample:
                on_sample(index)
            # Each crop or clip of an asset, and each draw of it, gets random numbers of its own.
            occurrence = () if ref[1:] == (WHOLE_ASSET, NOT_DRAWN) else ref[1:]
            self.seeder.seed(seed, epoch, asset["id"], *occurrence)
            is_crop = ref[1] != WHOLE_ASSET and asset["type"] == "image"
            try:
                sample, finding = self.transformer.apply((image, metadata, annotations), is_crop)
            except Exception as error:
                raise LoaderError(f"A transform failed on {describe_asset(asset)}: {describe_error(error)}") from error
            samples.append(sample)
            misalignment = misalignment or finding
        batch = self._collate(decoded, samples, assets, on_sample)
        if misalignment:
            self.transformer.report(misalignment, batch)
        return batch

    def _collate(
        self, decoded: DecodedBatch, samples: list[Any], assets: list[AssetInfo], on_sample: ProgressFn | None
    ) -> Any:
        if self.collate_fn is None:
            return self.transformer.collate(decoded.columns, samples)
        return self._run_collate_fn(samples, assets, on_sample)

    def _run_collate_fn(self, samples: list[Any], assets: list[AssetInfo], on_sample: ProgressFn | None) -> Any:
        assert self.collate_fn is not None
        if on_sample:
            on_sample(WHOLE_BATCH)
        try:
            return self.collate_fn(samples)
        except Exception as error:
            ids = ", ".join(asset["id"] for asset in assets)
            raise LoaderError(f"collate_fn failed on the assets {ids}: {describe_error(error)}") from error

    def _build_target(self, targets: TargetBuilder, annotations: list[Any], asset: AssetInfo, box: Box | None) -> Any:
        try:
            return targets.build(annotations, asset, box, self.options.decoded_size)
        except InvalidInput as error:
            raise InvalidInput(f'target="{targets.kind}" does not fit {describe_asset(asset)}. {error}') from None

    def _decode_single_image(self, media: memoryview, asset: AssetInfo, box: Box | None) -> Any:
        """Decode an image that goes into a list, and not into one array with the others."""
        if self.options.image_form == "bytes":
            return bytes(media)
        if self.options.image_form == "pil":
            return decoding.decode_pil(media, asset, self.options.decoded_size, box, self._warn)
        if self.options.image_form == "raw":
            return self.backend.from_pixels(decoding.decode_raw(media, asset, self.options.decoded_size, box))
        [image] = self._allocate(1, decoding.get_size(asset, box))
        decoding.decode_into(image, media, asset, self.backend, box, self._warn)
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


def _fit_calibration(metadata: dict[str, Any], document: memoryview, box: Box, size: Size | None) -> dict[str, Any]:
    """Return the metadata with the intrinsics of this box of its picture, stretched to `size` if there is one."""
    if isinstance(metadata, SkimmedMetadata):
        metadata = decode_document(document)["metadata"]
    left, top, right, bottom = box
    x_scale, y_scale = (size[1] / (right - left), size[0] / (bottom - top)) if size else (1, 1)
    fit_intrinsics(metadata, (x_scale, y_scale), (-left * x_scale, -top * y_scale))
    return metadata


def describe_asset(asset: AssetInfo) -> str:
    """Name an asset in an error message."""
    return f"asset {asset['id']} ({asset['uri']})"


def decoding_error(asset: AssetInfo, error: Exception) -> LoaderError:
    return LoaderError(f"Cannot decode {describe_asset(asset)}: {describe_error(error)}")


def describe_error(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
