"""What a writer is given."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

from scenebox.geometry import Annotation


class Sample(NamedTuple):
    file: str
    """The path of the original under the export's folder for media."""
    metadata: dict[str, Any]
    annotations: list[Annotation]
    labelled: list[str]
    """The label sources that have looked at it."""

    @property
    def facts(self) -> dict[str, Any]:
        return self.metadata["asset"]

    @property
    def fields(self) -> dict[str, Any]:
        return {name: value for name, value in self.metadata.items() if name != "asset"}

    @property
    def split(self) -> str | None:
        """If it is fit to name a file."""
        split = self.metadata.get("split")
        return split if isinstance(split, str) and re.fullmatch(r"\w[\w-]{0,39}", split) else None


@dataclass
class Export:
    samples: Callable[[], Iterator[Sample]]
    """May be gone through several times, so that none need be held."""
    classes: list[str]
    create: Callable[[str], IO[bytes]]
    """Opens a new file. Only one may be open at a time."""
    annotations: int = 0
    losses: dict[str, tuple[int, str]] = field(default_factory=dict)
    """For each sentence, how often it holds, and the first asset of which it does."""

    def lose(self, sample: Sample, sentence: str) -> None:
        count, path = self.losses.get(sentence, (0, sample.facts["path"]))
        self.losses[sentence] = count + 1, path

    def write(self, name: str, content: str | bytes) -> None:
        with self.create(name) as file:
            file.write(content.encode() if isinstance(content, str) else content)

    def shapes(self, sample: Sample, format: str) -> list[Annotation]:
        """The annotations that have a place on the image."""
        for annotation in sample.annotations:
            if "bbox" not in annotation:
                self.lose(sample, f"{format} cannot hold a {annotation['type']}, which is left out.")
        if sample.fields.keys() - ({"split"} if sample.split else set()):
            self.lose(sample, f"{format} cannot hold an asset's metadata. CSV, JSON Lines and Parquet can.")
        if len({annotation["source"] for annotation in sample.annotations}) > 1:
            self.lose(sample, f"{format} cannot tell label sources apart, so their annotations are mixed.")
        if sample.facts["orientation"] != 1 and sample.annotations:
            self.lose(sample, "Coordinates are of the upright image, so its reader must apply the EXIF orientation.")
        shapes = [annotation for annotation in sample.annotations if "bbox" in annotation]
        self.annotations += len(shapes)
        return shapes


class Format(NamedTuple):
    write: Callable[[Export], None]
    media_folder: str
    only_images: bool = False
    has_file_per_image: bool = False


def user_attributes(annotation: Annotation) -> dict[str, Any]:
    """Without those that only tell where the annotation stood in an imported file."""
    return {
        name: value
        for name, value in annotation["attributes"].items()
        if name not in _OF_IMPORT or isinstance(value, str)
    }


def plain_number(value: float, decimals: int) -> str:
    return f"{value:.{decimals}f}".rstrip("0").rstrip(".")


_OF_IMPORT = ("coco_id", "category_id", "area", "num_keypoints")
