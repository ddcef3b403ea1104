"""The interface that each vendor's connector implements, and the values that pass through it."""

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
    """An account's address and decrypted secrets. `title` is the vendor's name for messages."""

    title: str
    url: str
    secret: str = field(repr=False)
    organization: str = ""
    webhook_secret: str = field(default="", repr=False)


@dataclass(frozen=True)
class RoundSpec:
    """What a connector needs to know about a round."""

    name: str
    """The name is unique among all servers' rounds, so that a retry can find what an earlier attempt created."""
    description: str
    schema: Schema
    webhook_url: str
    remote: dict[str, Any]
    """The round's ids at the vendor, as `Connector.create_project` returned them."""


@dataclass(frozen=True)
class Task:
    """One image to be labelled."""

    asset_id: str
    width: int
    height: int
    image_url: str
    """The URL ends in the asset's id and the file's suffix."""
    masks_url: str
    """This URL serves the result of `Connector.render_masks`."""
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
    """A task's state at the vendor."""

    asset_id: str
    vendor_id: str
    url: str
    status: TaskStatus = TaskStatus.UNTOUCHED
    reason: str = ""
    revision: str = ""
    """The revision changes whenever a finished task's labels do."""
    read: Callable[[Task], list[Annotation]] | None = None
    """For a finished task, this fetches and converts its labels. The caller validates them."""


class Connector(ABC):
    """Talks to one vendor.

    Any method may be interrupted at any point and called again. It must then create nothing twice, and must not
    overwrite an annotator's work.
    """

    batch_size: ClassVar[int] = 100

    def __init__(self, credentials: Credentials, in_background: bool = True) -> None:
        self.credentials = credentials
        self.transport = Transport(credentials.title, (credentials.secret, credentials.webhook_secret), in_background)

    @staticmethod
    @abstractmethod
    def check_schema(schema: Schema, has_prelabels: bool) -> None:
        """Raise `InvalidInput` if the vendor cannot take this schema."""

    @staticmethod
    @abstractmethod
    def verify_webhook(secret: str, headers: Mapping[str, str], body: bytes) -> bool:
        """Return whether a webhook request proves that its sender knows the secret."""

    @staticmethod
    def render_masks(task: Task) -> bytes | None:
        """Return the task's mask pre-labels as a PNG, if the vendor fetches them by a link."""
        return None

    @abstractmethod
    def check_credentials(self) -> str:
        """Call the vendor without changing anything, and return whose key it is."""

    @abstractmethod
    def create_project(self, spec: RoundSpec) -> dict[str, Any]:
        """Create the round's project at the vendor, and return its ids and its `url`."""

    @abstractmethod
    def send_batch(self, spec: RoundSpec, batch: int, tasks: list[Task]) -> list[TaskReport]:
        """Create the tasks, and return a report for each. A retry passes the same batch, or a part of it."""

    def start_labeling(self, spec: RoundSpec) -> None:  # noqa: B027 (Most vendors need no signal.)
        """Let the annotators begin, after the last batch has been sent."""

    @abstractmethod
    def list_tasks(self, spec: RoundSpec) -> Iterator[TaskReport]:
        """Yield a report for each of the round's tasks, fetching a page at a time."""

    @abstractmethod
    def withdraw_tasks(self, spec: RoundSpec, vendor_ids: list[str]) -> set[str]:
        """Withdraw those of these tasks that nobody has touched, and return the ids of the ones that remain."""

    def close(self) -> None:
        self.transport.session.close()
