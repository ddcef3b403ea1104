"""What the readers of label and metadata files return, whatever the format."""

import csv
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation

logger = logging.getLogger(__name__)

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
    is_all_scored: bool = False
    """This is true if every annotation has a score, as a model's predictions do."""
    label_sources: list[str] = field(default_factory=list)
    """If the file is one of our exports, these are the label sources that it was made from."""
    key: str | None = None
    """This is the column that names the assets, if the file is a table."""
    columns: list[str] = field(default_factory=list)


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
