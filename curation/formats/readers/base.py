"""What the readers of label and metadata files hand back, whatever the format."""

import csv
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation

Size = tuple[int, int]
"""Width and height."""
AnnotationLoader = Callable[[Size | None, list[str]], list[Annotation] | None]
"""Given the asset's size, and a list for sentences about what is odd. Called late, so that few exist at once."""


@dataclass(slots=True)
class Record:
    """What a file says of one asset."""

    name: str
    labels: AnnotationLoader | None = None
    """None where the file has not looked at the asset."""
    metadata: Callable[[], dict[str, Any]] = dict
    split: str | None = None
    """A split that is only implied, and so replaces none that the asset has."""
    size: Size | None = None
    """As the file declares it."""
    location: str = ""
    """Where the file says it, such as "Row 7"."""
    is_optional: bool = False
    """Nothing is lost if there is no such asset."""

    def __str__(self) -> str:
        return f"{self.location} ({self.name[:200]})" if self.location else self.name[:200]


@dataclass
class ParsedFile:
    format: str
    records: list[Record]
    classes: list[str] = field(default_factory=list)
    video_variant: "ParsedFile | None" = None
    """The same labels for a whole video, which are used instead if that video is there."""
    describes_video: bool = False
    coco_ids: dict[str, str] = field(default_factory=dict)
    """Image names by id. Result files name images only by id."""
    coco_categories: dict[str, str] = field(default_factory=dict)
    is_all_scored: bool = False
    label_sources: list[str] = field(default_factory=list)
    """Those that an export was made of."""
    key: str | None = None
    """The column that names the assets."""
    columns: list[str] = field(default_factory=list)


def parse_size(width: Any, height: Any) -> Size | None:
    try:
        size = int(float(width)), int(float(height))
    except (TypeError, ValueError, OverflowError):
        return None
    return size if min(size) > 0 else None


# FROM faults: Keeps one odd file from stopping a job.


logger = logging.getLogger(__name__)


@contextmanager
def convert_parse_errors() -> Iterator[None]:
    """For code that only parses. Content that no reader has foreseen becomes that file's problem."""
    try:
        yield
    except InvalidInput:
        raise
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RecursionError, csv.Error) as error:
        logger.exception("A file could not be read.")
        raise InvalidInput(f"It could not be read ({type(error).__name__}: {str(error)[:200]}).") from None
