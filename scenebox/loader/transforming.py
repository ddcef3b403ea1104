"""Runs the user's functions on one sample, in the order that docs/streaming.md gives, and collates what they return."""

from collections.abc import Callable, Sequence
from typing import Any

from scenebox.errors import InvalidInput
from scenebox.loader import alignment
from scenebox.loader.augmenting import Augmenter
from scenebox.loader.backend import NumpyBackend
from scenebox.loader.intrinsics import IntrinsicsCheck
from scenebox.loader.options import StreamOptions
from scenebox.loader.targets import TargetBuilder

Sample = tuple[Any, Any, Any]


class SampleTransformer:
    """Applies `augment` and the transforms, and notices where they part an image from its shapes or intrinsics."""

    def __init__(
        self,
        options: StreamOptions,
        backend: NumpyBackend,
        targets: TargetBuilder | None,
        warn: Callable[[str], None],
        has_clips: bool,
    ) -> None:
        self._options = options
        self._backend = backend
        self._targets = targets
        self._warn = warn
        self._augmenter = Augmenter(options, backend)
        self._check = alignment.AlignmentCheck(options, backend.makes_tensors, has_clips)
        self._intrinsics = IntrinsicsCheck(options, backend.channels_last, warn)

    def apply(self, sample: Sample, is_crop: bool) -> tuple[Sample, alignment.Misalignment | None]:
        """Return the transformed sample, and what has left its shapes behind, if anything has."""
        options = self._options
        image, metadata, annotations = sample
        findings = []
        is_calibrated = "calibration" in metadata["asset"]
        if options.augment is not None:
            if (asset_type := metadata["asset"]["type"]) != "image":
                raise InvalidInput(f"augment takes only images, not the type {asset_type!r}. Use asset_transform.")
            judge = self._check.watch("augment", image, annotations)
            mend = is_calibrated and self._intrinsics.watch("augment", image, metadata)
            image, annotations = self._augmenter.augment(image, annotations)
            findings.append(judge(image, annotations))
            image, annotations = self._augmenter.finish(image, annotations, is_crop)
            if mend:
                mend(image, metadata)
        if options.transform is not None:
            check = self.watch_transform((image, metadata, annotations))
            image, metadata, annotations = options.transform(image, metadata, annotations)
            findings.append(check((image, metadata, annotations)))
        if options.asset_transform is not None:
            judge = self._check.watch("asset_transform", image, annotations)
            mend = is_calibrated and self._intrinsics.watch("asset_transform", image, metadata)
            image = options.asset_transform(image)
            findings.append(judge(image, annotations))
            if mend:
                mend(image, metadata)
        if options.metadata_transform is not None:
            metadata = options.metadata_transform(metadata)
        if options.annotation_transform is not None:
            annotations = options.annotation_transform(annotations)
        misalignment = next(filter(None, findings), None)
        # A crop's annotation has the whole image's coordinates, so it never matched the crop's pixels.
        if misalignment and (is_crop or alignment.holds_only_labels(annotations)):
            misalignment = None
        return (image, metadata, annotations), misalignment

    def watch_transform(self, sample: Sample) -> Callable[[Sample], alignment.Misalignment | None]:
        """Return a function that mends the intrinsics, and judges the shapes, of what `transform` makes of this."""
        image, metadata, annotations = sample
        judge = self._check.watch("transform", image, annotations)
        mend = "calibration" in metadata["asset"] and self._intrinsics.watch("transform", image, metadata)

        def check(changed: Sample) -> alignment.Misalignment | None:
            if mend:
                mend(changed[0], changed[1])
            return judge(changed[0], changed[2])

        return check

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
