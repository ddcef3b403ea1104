"""What every writer is given, and the helpers that writers share."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

from scenebox.geometry import Annotation

_IMPORT_ATTRIBUTES = ("coco_id", "category_id", "area", "num_keypoints")


class Sample(NamedTuple):
    """Holds one asset of the version that is being exported."""

    file: str
    """This is the path of the original under the export's folder for media."""
    metadata: dict[str, Any]
    annotations: list[Annotation]
    labelled: list[str]
    """These label sources have looked at the asset, even if they found nothing."""

    @property
    def facts(self) -> dict[str, Any]:
        """Return what SceneBox itself records about the asset, such as its path and size."""
        return self.metadata["asset"]

    @property
    def fields(self) -> dict[str, Any]:
        """Return the user's own metadata."""
        return {name: value for name, value in self.metadata.items() if name != "asset"}

    @property
    def split(self) -> str | None:
        """Return the asset's split, or None if it has none that is safe as a file name."""
        split = self.metadata.get("split")
        return split if isinstance(split, str) and re.fullmatch(r"\w[\w-]{0,39}", split) else None


@dataclass
class Loss:
    """Counts one kind of thing that a format could not hold."""

    reason: str
    first_path: str
    """This is the path of the first asset that it happened to."""
    cases: int = 0


class Losses:
    """Collects what an export could not hold, with one `Loss` for each reason."""

    def __init__(self) -> None:
        self._by_reason: dict[str, Loss] = {}

    def __iter__(self) -> Iterator[Loss]:
        return iter(self._by_reason.values())

    def add(self, asset_path: str, reason: str) -> None:
        if reason not in self._by_reason:
            self._by_reason[reason] = Loss(reason, asset_path)
        self._by_reason[reason].cases += 1


@dataclass
class Export:
    """Gives a writer its samples and its files, and collects what the writer reports."""

    samples: Callable[[], Iterator[Sample]]
    """Each call starts a new pass over the samples, so that a writer need not hold them in memory."""
    classes: list[str]
    create: Callable[[str], IO[bytes]]
    """This opens a new file by its name. Only one may be open at a time."""
    losses: Losses
    annotation_count: int = 0

    def report_loss(self, sample: Sample, reason: str) -> None:
        self.losses.add(sample.facts["path"], reason)

    def write(self, name: str, content: str | bytes) -> None:
        with self.create(name) as file:
            file.write(content.encode() if isinstance(content, str) else content)

    def take_shapes(self, sample: Sample, format: str) -> list[Annotation]:
        """Return and count the sample's 2D shapes, and report what a format for shapes alone cannot hold."""
        for annotation in sample.annotations:
            if "bbox" not in annotation:
                self.report_loss(sample, f"{format} cannot hold a {annotation['type']}, which is left out.")
        if sample.fields.keys() - ({"split"} if sample.split else set()):
            self.report_loss(sample, f"{format} cannot hold an asset's metadata. CSV, JSON Lines and Parquet can.")
        if len({annotation["source"] for annotation in sample.annotations}) > 1:
            self.report_loss(sample, f"{format} cannot tell label sources apart, so their annotations are mixed.")
        if sample.facts["orientation"] != 1 and sample.annotations:
            self.report_loss(
                sample, "Coordinates are of the upright image, so its reader must apply the EXIF orientation."
            )
        shapes = [annotation for annotation in sample.annotations if "bbox" in annotation]
        self.annotation_count += len(shapes)
        return shapes


class Format(NamedTuple):
    """Describes an export format: its writer, and how it lays out the original files."""

    write: Callable[[Export], None]
    media_folder: str
    only_images: bool = False
    has_file_per_image: bool = False


def get_user_attributes(annotation: Annotation) -> dict[str, Any]:
    """Return the attributes, except those that only repeat the bookkeeping of an imported file."""
    return {
        name: value
        for name, value in annotation["attributes"].items()
        if name not in _IMPORT_ATTRIBUTES or isinstance(value, str)
    }


def format_number(value: float, decimals: int) -> str:
    """Write a number without an exponent and without trailing zeros."""
    return f"{value:.{decimals}f}".rstrip("0").rstrip(".")
