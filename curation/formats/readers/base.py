"""What a reader of label and metadata files is, what it is given, and what it returns, whatever the format."""

import csv
import functools
import json
import logging
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from typing import Any, Protocol

from curation.formats.text import decode_text
from scenebox.errors import InvalidInput, name_some
from scenebox.geometry import Annotation

logger = logging.getLogger(__name__)

SINGLE_ASSET_RANK = 30
"""Where two files label one asset, the lower rank wins. Files that are named after their asset start at this one."""
TABLE_RANK = 60
_HEAD_BYTES = 2**16

Size = tuple[int, int]
"""This is an image's width and height."""
AnnotationLoader = Callable[[Size | None, list[str]], list[Annotation] | None]
"""This takes the asset's size and a list for notes. It is called late, so that few annotations exist at once."""


@dataclass(slots=True)
class Record:
    """Holds what a file says about one asset."""

    name: str
    labels: AnnotationLoader | None = None
    """This is None if the file does not label the asset, which differs from finding nothing in it."""
    metadata: Callable[[], dict[str, Any]] = dict
    split: str | None = None
    """This split is only implied, so it does not replace one that the asset has."""
    size: Size | None = None
    """This is the size that the file declares, which may differ from the real one."""
    location: str = ""
    """This tells where the record is in its file, as in "Row 7"."""
    is_optional: bool = False
    """If this is true, it is no problem that no asset has this name."""
    weight: int = 0
    """Its annotations take about as much memory as this many boxes, which limits how many are written at once."""

    def __str__(self) -> str:
        return f"{self.location} ({self.name[:200]})" if self.location else self.name[:200]


@dataclass
class ParsedFile:
    """Holds the records of one label or metadata file, and what the file says as a whole."""

    format: str
    records: list[Record]
    classes: list[str] = field(default_factory=list)
    video_variant: "ParsedFile | None" = None
    """This holds the same labels for a whole video, and is used instead if that video is an asset."""
    describes_video: bool = False
    coco_ids: dict[str, str] = field(default_factory=dict)
    """This maps image ids to names, because result files name images only by id."""
    coco_categories: dict[str, str] = field(default_factory=dict)
    coco_details: dict[str, dict[str, Any]] = field(default_factory=dict)
    """This has each category's other keys, such as `skeleton`, by its name."""
    holds_predictions: bool = False
    """This is true if the format itself says that a model wrote the file."""
    spare_label_source: str = ""
    """If a better file labels the asset, this file's labels go to this label source instead."""
    is_all_scored: bool = False
    """This is true if every annotation has a score, as a model's predictions do."""
    label_sources: list[str] = field(default_factory=list)
    """If the file is one of our exports, these are the label sources that it was made from."""
    key: str | None = None
    """This is the column that names the assets, if the file is a table."""
    columns: list[str] = field(default_factory=list)
    has_reported_labels: bool = False
    """This is true if the reader has said itself why fields that look like labels are kept as metadata."""
    rank: int = TABLE_RANK
    """The registry fills this in from the reader."""


@dataclass(frozen=True)
class ReadOptions:
    """Holds what the user has said about how to read files. Each is a JSON value, or None to detect it."""

    encoding: str | None = None
    delimiter: str | None = None
    header_row: int | None = None
    sheet: str | None = None
    date_order: str | None = None
    column_types: dict[str, str] | None = None
    box_format: str | None = None
    box_units: str | None = None
    mask_classes: dict[str, str] | None = None
    """This names the class of each pixel value, or of each colour such as `#ff0000`, in masks."""

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> "ReadOptions":
        return cls(**{option.name: params[option.name] for option in fields(cls) if option.name in params})


class NeighbourLookup(Protocol):
    """Finds the files around one file."""

    def read(self, path: str) -> "InputFile | None": ...

    def find(self, patterns: Sequence[str]) -> "InputFile | None": ...


@dataclass(eq=False)
class InputFile:
    """A file as a reader gets it."""

    path: str
    """This is the path inside the source or the upload."""
    data: bytes
    notes: list[str] = field(default_factory=list)
    """Each sentence that is added here becomes a problem that names the file."""
    options: ReadOptions = ReadOptions()
    neighbours: NeighbourLookup | None = None
    is_paired: bool = False
    """This is true if an asset is named like the file."""
    yolo_config: Any = None
    """For a paired text file, this is the `YoloConfig` that applies, if any."""
    class_names: dict[str, str] | None = None
    """For an upload, these are the user's names for numbered classes."""
    count_matches: Callable[[Sequence[str]], int] = len
    """This returns how many of the given names are those of assets."""

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.path)[1].lower()

    @functools.cached_property
    def head(self) -> str:
        """Return the start of the file as text, whatever its encoding, to tell its format by."""
        return self.data[:_HEAD_BYTES].decode(json.detect_encoding(self.data), errors="replace")

    @functools.cached_property
    def text(self) -> str:
        return decode_text(self.data, self.notes, self.options.encoding)

    @property
    def is_text(self) -> bool:
        try:
            return self.text is not None
        except InvalidInput:
            return False

    def note_dropped(self, what: str, names: Iterable[str]) -> None:
        """Report parts of the file that are not read, if there are any. `what` is a plural, such as "keys"."""
        self.notes += describe_dropped(what, names)

    def read_neighbour(self, path: str) -> "InputFile | None":
        """Return the file at a path from this one's folder, or None if there is none or it is an asset."""
        return self.neighbours.read(path) if self.neighbours else None

    def find_neighbour(self, *patterns: str) -> "InputFile | None":
        """Return the nearest file, in this one's folder or one around it, that fits a shell pattern in any case."""
        return self.neighbours.find(patterns) if self.neighbours else None


@dataclass(frozen=True)
class Reader:
    """Recognises and reads one format of labels or metadata."""

    name: str
    suffixes: tuple[str, ...]
    """Only files with these suffixes, which are in lower case and have their dot, are offered to the reader."""
    claims: Callable[[InputFile], bool]
    """This tells quickly, by name or content, whether a file is of this format."""
    read: Callable[[InputFile], ParsedFile | None]
    """This returns None to pass the file on to the next reader, and raises `InvalidInput` if it is faulty."""
    for_one_asset: bool = False
    """If this is true, a file is named after its asset and gives one record. Otherwise each record names its own."""
    rank: int = TABLE_RANK
    """Formats that can hold more rank lower, and win. Ranks are stored."""
    version: int = 1
    """Raising this makes the next run read the files again."""
    claims_media: Callable[[str, Callable[[str], bool]], bool] | None = None
    """This tells whether a file with the suffix of media holds labels, and so is no asset.

    It gets the path below the indexed folder, and a function that tells whether another file, or a folder with a
    closing slash, exists there.
    """
    locate_asset: Callable[[str], str] | None = None
    """This turns a file's address into one that pairs with its asset, as `masks/a_mask.png` into `labels/a.png`."""


def describe_dropped(what: str, names: Iterable[str]) -> list[str]:
    """Return a note that names the parts of a file which are not read, or none if there are none."""
    distinct = list(dict.fromkeys(name[:80] for name in names))
    return [f"These {what} are not read: {name_some(distinct)}."] if distinct else []


def suggests_predictions(name: str) -> bool:
    """Return whether the name of a file or folder says that a model wrote it."""
    return re.search("pred(?!ator|ef)|result|output|submission", name, re.IGNORECASE) is not None


def parse_size(width: Any, height: Any) -> Size | None:
    """Return a declared size, or None unless both values are positive numbers."""
    try:
        size = int(float(width)), int(float(height))
    except (TypeError, ValueError, OverflowError):
        return None
    return size if min(size) > 0 else None


@contextmanager
def convert_parse_errors() -> Iterator[None]:
    """Turn a reader's unforeseen error into `InvalidInput`, so that one odd file cannot stop a job.

    Use it only around code that parses, or it would hide real faults.
    """
    try:
        yield
    except InvalidInput:
        raise
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RecursionError, csv.Error) as error:
        logger.exception("A file could not be read.")
        raise InvalidInput(f"It could not be read ({type(error).__name__}: {str(error)[:200]}).") from None
