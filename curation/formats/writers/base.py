"""What every writer is given, and the helpers that writers share."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import IO, Any, NamedTuple, Protocol

from curation.formats.writers.image_rules import ImageRules
from scenebox.geometry import Annotation

NOISE_PIXELS = 0.02
"""A coordinate may be this far off only because it has passed through a fraction of six decimals."""
_IMPORT_ATTRIBUTES = ("coco_id", "category_id", "area", "num_keypoints")


class Sample(NamedTuple):
    """Holds one asset of the version that is being exported."""

    file: str
    """This is the path of the original under the export's folder for media."""
    metadata: dict[str, Any]
    annotations: list[Annotation]
    labelled: list[str]
    """These label sources have looked at the asset, even if they found nothing."""
    split: str | None
    """This is safe as a file name."""
    is_repeat: bool
    """Whether an earlier split has the same sample under the same path, so that its own files are written already."""

    @property
    def facts(self) -> dict[str, Any]:
        """Return what SceneBox itself records about the asset, such as its path and size."""
        return self.metadata["asset"]

    @property
    def fields(self) -> dict[str, Any]:
        """Return the user's own metadata."""
        return {name: value for name, value in self.metadata.items() if name != "asset"}


@dataclass
class Loss:
    """Counts one kind of thing that a format could not hold."""

    reason: str
    first_path: str
    """This is the path of the first asset that it happened to, or the name of what is exported."""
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

    def add_general(self, name: str, reason: str) -> None:
        """Add what concerns the export as a whole, and so has no cases to count."""
        self._by_reason.setdefault(reason, Loss(reason, name))


class SampleReader(Protocol):
    def __call__(self, splits: Collection[str | None] | None = None) -> Iterator[Sample]:
        """Start a new pass over all the samples, or over those of some splits."""


@dataclass
class Export:
    """Gives a writer its samples and its files, and collects what the writer reports."""

    name: str
    samples: SampleReader
    """A writer passes over the samples as often as it needs, and never holds them in memory."""
    splits: list[str | None]
    """These are the splits that have samples."""
    has_set_per_split: bool
    """Whether several sets were named as splits. Otherwise the splits come from the assets' field `split`."""
    classes: list[str]
    class_details: dict[str, dict[str, Any]]
    """This has the further keys of COCO's categories, by class."""
    create: Callable[[str], IO[bytes]]
    """This opens a new file by its name. Only one may be open at a time."""
    losses: Losses
    annotation_count: int = 0

    def report_loss(self, sample: Sample, reason: str) -> None:
        self.losses.add(sample.facts["path"], reason)

    def report(self, reason: str) -> None:
        self.losses.add_general(self.name, reason)

    def report_mixed_sources(self, sample: Sample, format: str) -> None:
        if len({annotation["source"] for annotation in sample.annotations}) > 1:
            self.report_loss(sample, f"{format} cannot tell label sources apart, so their annotations are mixed.")

    def get_class_details(self, label: str, keypoint_counts: set[int]) -> dict[str, Any]:
        """Return what is known of a class, without keypoint names and skeleton if its annotations do not fit them."""
        details = self.class_details.get(label, {})
        names = details.get("keypoints")
        if not keypoint_counts or (isinstance(names, list) and keypoint_counts == {len(names)}):
            return details
        if names:
            self.report(f"The keypoint names of {label!r} are left out, as its annotations have another number.")
        else:
            self.report(f"The keypoints of {label!r} have no names or skeleton. Those come from a COCO file.")
        return {key: value for key, value in details.items() if key not in ("keypoints", "skeleton")}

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
        self.report_mixed_sources(sample, format)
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
    image_rules: ImageRules | None = None
    """A format that has these holds only images."""
    label_suffix: str = ""
    """This is the suffix of the label file that each image has, if it has one."""
    choose_folders: Callable[[str | None, list[str]], list[str]] | None = None
    """Where each split has its own folder, this turns an asset's split and folders into those of the export."""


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
