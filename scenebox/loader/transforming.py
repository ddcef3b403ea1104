"""Runs the user's functions on one sample, in the order that docs/streaming.md gives, and collates what they return."""

from collections.abc import Callable, Sequence
from typing import Any

from scenebox.errors import InvalidInput
from scenebox.loader import alignment
from scenebox.loader.augmenting import Augmenter
from scenebox.loader.backend import NumpyBackend
from scenebox.loader.options import StreamOptions
from scenebox.loader.targets import TargetBuilder

Sample = tuple[Any, Any, Any]


class SampleTransformer:
    """Applies `augment` and the transforms, and notices where they part an image from its shapes."""

    def __init__(
        self, options: StreamOptions, backend: NumpyBackend, targets: TargetBuilder | None, warn: Callable[[str], None]
    ) -> None:
        self._options = options
        self._backend = backend
        self._targets = targets
        self._warn = warn
        self._augmenter = Augmenter(options, backend)
        self._check = alignment.AlignmentCheck(options, backend.makes_tensors)

    def apply(self, sample: Sample, is_crop: bool) -> tuple[Sample, alignment.Misalignment | None]:
        """Return the transformed sample, and what has left its shapes behind, if anything has."""
        options = self._options
        image, metadata, annotations = sample
        findings = []
        if options.augment is not None:
            if (asset_type := metadata["asset"]["type"]) != "image":
                raise InvalidInput(f"augment takes only images, not the type {asset_type!r}. Use asset_transform.")
            judge = self._check.watch("augment", image, annotations)
            image, annotations = self._augmenter.augment(image, annotations)
            findings.append(judge(image, annotations))
            image, annotations = self._augmenter.finish(image, annotations, is_crop)
        if options.transform is not None:
            judge = self._check.watch("transform", image, annotations)
            image, metadata, annotations = options.transform(image, metadata, annotations)
            findings.append(judge(image, annotations))
        if options.asset_transform is not None:
            judge = self._check.watch("asset_transform", image, annotations)
            image = options.asset_transform(image)
            findings.append(judge(image, annotations))
        if options.metadata_transform is not None:
            metadata = options.metadata_transform(metadata)
        if options.annotation_transform is not None:
            annotations = options.annotation_transform(annotations)
        misalignment = next(filter(None, findings), None)
        # A crop's annotation has the whole image's coordinates, so it never matched the crop's pixels.
        if misalignment and (is_crop or alignment.holds_only_labels(annotations)):
            misalignment = None
        return (image, metadata, annotations), misalignment

    def report(self, misalignment: alignment.Misalignment, batch: Any) -> None:
        """Refuse a batch that surely delivers shapes which were left behind, and warn of one that may."""
        if misalignment.is_certain and alignment.holds_boxes(batch):
            raise InvalidInput(misalignment.message)
        self._warn(misalignment.message)

    def collate(self, columns: Sequence[Any], samples: list[Sample]) -> tuple[Any, ...]:
        """Stack each of the batch's three columns that a function has touched, and keep the others as decoded."""
        options = self._options
        images, metadata, annotations = columns
        new_images, new_metadata, new_annotations = map(list, zip(*samples, strict=True))
        if options.transforms_images or options.augment is not None:
            stack = self._backend.stack_alike if options.decode == "raw" else self._backend.stack
            images = stack(new_images)
        if options.transform is not None or options.metadata_transform is not None:
            metadata = self._backend.stack(new_metadata)
        if self._targets:
            annotations = self._targets.collate(new_annotations)
        elif any(each is not None for each in (options.augment, options.transform, options.annotation_transform)):
            annotations = self._backend.stack(new_annotations)
        return images, metadata, annotations
