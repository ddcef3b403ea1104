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
    read_image: Callable[[], bytes]
    """This returns what `image_url` serves, for a vendor to which images are uploaded."""


@dataclass
class Checkpoint:
    """What a connector must remember about a batch from one turn to the next. It is empty after a job's retry."""

    values: dict[str, Any]
    store: Callable[[dict[str, Any]], None]

    def save(self, **values: Any) -> None:
        """Replace the values, and store them at once."""
        self.store(values)
        self.values = values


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
    read: Callable[[Task], list[Annotation] | None] | None = None
    """For a finished task, this fetches and converts its labels. The caller validates them.

    It returns None if the labels show that nobody has worked on the task yet.
    """
    cursor: Any = None
    """A listing that starts at this JSON value has the task on its first page."""


class Connector(ABC):
    """Talks to one vendor.

    Any method may be interrupted at any point and called again. It must then create nothing twice, and must not
    overwrite an annotator's work. Every call through the transport may raise `Postponed`.
    """

    batch_size: ClassVar[int] = 100
    withdrawal_size: ClassVar[int] = 1
    """How many tasks can be withdrawn in a few requests."""
    fetches_images: ClassVar[bool] = True
    """Whether the vendor must reach SceneBox to get the images."""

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
    def send_batch(self, spec: RoundSpec, batch: int, tasks: list[Task], saved: Checkpoint) -> Iterator[TaskReport]:
        """Create the tasks, and yield a report for each once it is complete. A later call passes those that remain."""

    def start_labeling(self, spec: RoundSpec) -> None:  # noqa: B027 (Most vendors need no signal.)
        """Let the annotators begin, after the last batch has been sent."""

    def stop_sending(self, spec: RoundSpec) -> None:  # noqa: B027 (At most vendors, a task is whole or absent.)
        """Remove what an interrupted `send_batch` has left that `list_tasks` does not show."""

    @abstractmethod
    def list_tasks(self, spec: RoundSpec, cursor: Any = None) -> Iterator[TaskReport]:
        """Yield a report for each of the round's tasks, a page at a time, from the start or from a report's cursor."""

    @abstractmethod
    def withdraw_tasks(self, spec: RoundSpec, vendor_ids: list[str]) -> set[str]:
        """Withdraw those of these tasks that nobody has touched, and return the ids of the ones that remain."""

    def close(self) -> None:
        self.transport.session.close()
