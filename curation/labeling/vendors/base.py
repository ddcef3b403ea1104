"""What SceneBox asks of a vendor."""

import enum
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from curation.labeling.schemas import Schema
from curation.labeling.vendors.transport import Transport
from scenebox.geometry import Annotation


@dataclass(frozen=True)
class Credentials:
    title: str
    url: str
    secret: str = field(repr=False)
    organization: str = ""
    webhook_secret: str = field(default="", repr=False)


@dataclass(frozen=True)
class RoundSpec:
    """A round, as a vendor sees it."""

    name: str
    """No other round of any server has it, so a retry finds what an earlier attempt made."""
    description: str
    schema: Schema
    webhook_url: str
    remote: dict[str, Any]
    """What `Connector.open` returned."""


@dataclass(frozen=True)
class Task:
    asset_id: str
    width: int
    height: int
    image_url: str
    """Ends in the asset's id and a suffix."""
    masks_url: str
    """Serves `Connector.mask_picture`."""
    prelabels: list[Annotation]
    """Each lies inside the image, and has one outline or one point."""
    comment: str


class TaskStatus(enum.Enum):
    UNTOUCHED = enum.auto()
    STARTED = enum.auto()
    FINISHED = enum.auto()
    SKIPPED = enum.auto()
    FAILED = enum.auto()
    WITHDRAWN = enum.auto()


@dataclass(frozen=True)
class TaskReport:
    """What the vendor says of one task."""

    asset_id: str
    vendor_id: str
    url: str
    status: TaskStatus = TaskStatus.UNTOUCHED
    reason: str = ""
    revision: str = ""
    """Changes whenever a finished task's labels do."""
    read: Callable[[Task], list[Annotation]] | None = None
    """Fetches and converts a finished task's labels. They are checked afterwards."""


class Connector(ABC):
    """Any method may be cut off at any point and called again. It then adds nothing twice, and undoes no work."""

    batch_size: ClassVar[int] = 100

    def __init__(self, credentials: Credentials, in_background: bool = True) -> None:
        self.credentials = credentials
        self.transport = Transport(credentials.title, (credentials.secret, credentials.webhook_secret), in_background)

    @staticmethod
    @abstractmethod
    def check_schema(schema: Schema, has_prelabels: bool) -> None:
        """Raises `InvalidInput` for what the vendor cannot be asked."""

    @staticmethod
    @abstractmethod
    def verify_webhook(secret: str, headers: Mapping[str, str], body: bytes) -> bool: ...

    @staticmethod
    def render_masks(task: Task) -> bytes | None:
        """The mask pre-labels as a PNG, for vendors that take them by link."""
        return None

    @abstractmethod
    def check_credentials(self) -> str:
        """Changes nothing, and says who the key belongs to."""

    @abstractmethod
    def create_project(self, spec: RoundSpec) -> dict[str, Any]:
        """Makes the round's place at the vendor, and returns its ids and its `url`."""

    @abstractmethod
    def send_batch(self, spec: RoundSpec, batch: int, tasks: list[Task]) -> list[TaskReport]:
        """Returns a report for each task. A retry brings the same batch, or a part of it."""

    def start_labeling(self, spec: RoundSpec) -> None:  # noqa: B027 (most vendors start by themselves)
        """Called after the last batch."""

    @abstractmethod
    def list_tasks(self, spec: RoundSpec) -> Iterator[TaskReport]:
        """Of all tasks that the round has at the vendor, a page at a time."""

    @abstractmethod
    def withdraw_tasks(self, spec: RoundSpec, vendor_ids: list[str]) -> set[str]:
        """Takes back the tasks that nobody has touched, and returns the ids of the others."""

    def close(self) -> None:
        self.transport.session.close()
