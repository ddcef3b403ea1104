"""The first pass through a recording, which notes all but the pixels and the points."""

import functools
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from curation.core.formatting import format_count
from curation.formats import logs
from curation.indexing.extraction.series import Series
from scenebox.errors import InvalidInput

MEDIA_KINDS = ("image", "cloud")
_MAX_SERIES = 10_000
_MAX_REASONS_PER_TOPIC = 5


class Link(NamedTuple):
    """Names a transform between two frames of coordinates."""

    parent: str
    child: str
    is_static: bool
    topic: str = ""
    """The topic, if it is one of poses. The TF tree has none."""


class Faults:
    """Counts the messages that have a fault, by topic and reason."""

    def __init__(self, counts: dict[str, dict[str, int]] | None = None) -> None:
        self.counts = counts or {}

    def add(self, topic: str, reason: str) -> None:
        reasons = self.counts.setdefault(topic, {})
        if reason not in reasons and len(reasons) >= _MAX_REASONS_PER_TOPIC:
            reason = "There are further faults."  # Reasons may hold figures that differ in every message.
        reasons[reason] = reasons.get(reason, 0) + 1

    def describe(self) -> Iterator[str]:
        for topic, reasons in sorted(self.counts.items()):
            yield from (f"{topic}, {format_count(count, 'message')}: {reason}" for reason, count in reasons.items())


class Survey:
    """Holds a series for each topic and each transform of a recording."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._series_count = 0
        self.sensors: dict[str, Series] = {}
        """The values are frame ids, and the keys are those of `make_key`."""
        self.clouds: set[str] = set()
        self.cameras: dict[str, Series] = {}
        self.links: dict[Link, Series] = {}
        """A value is a translation and then an xyzw quaternion."""
        self.fixes: dict[str, Series] = {}
        self.faults = Faults()

    def add_part(self, part: int, messages: Iterable[logs.Message]) -> None:
        """Note the messages of one of the recording's files."""
        for number, message in number_messages(messages):
            try:
                self._add(message, make_key(part, number))
            except InvalidInput as error:
                self.faults.add(message.topic.name, f"Left out. {error}")

    def _add(self, message: logs.Message, key: int) -> None:
        topic, log_time = message.topic.name, message.log_time
        add = functools.partial(self._add_sample, log_time=log_time)
        if message.topic.kind in MEDIA_KINDS:
            stamp = message.read_stamp()
            add(self.sensors, topic, stamp.header_time, stamp.frame_id, key=key)
            if message.topic.kind == "cloud":
                self.clouds.add(topic)
            return
        content = message.decode()
        if isinstance(content, logs.Transforms):
            for each in content.items:
                link = Link(each.parent, each.child, each.is_static)
                add(self.links, link, each.header_time, [*each.translation, *each.rotation])
            for child in content.invalid:
                self.faults.add(topic, f"The transform of {child} is no rigid motion, and is left out.")
        elif isinstance(content, logs.Pose):
            link = Link(content.parent, content.child, False, topic)
            add(self.links, link, content.header_time, [*content.translation, *content.rotation])
        elif isinstance(content, logs.Calibration) and content.intrinsics:
            add(self.cameras, topic, content.stamp.header_time, _describe_camera(content))
        elif isinstance(content, logs.Fix) and content.latitude is not None:
            add(self.fixes, topic, content.stamp.header_time, [content.latitude, content.longitude, content.altitude])

    def _add_sample(
        self,
        group: dict[Any, Series],
        name: str | Link,
        header_time: int | None,
        value: Any,
        log_time: int,
        key: int | None = None,
    ) -> None:
        if (series := group.get(name)) is None:
            if group is self.links and len(group) >= _MAX_SERIES:
                raise InvalidInput(f"The log has more than {_MAX_SERIES:,} transforms.")
            series = Series(self._database, self._series_count)
            self._series_count += 1
        series.add(header_time, log_time, value, key)
        group[name] = series


def number_messages(messages: Iterable[logs.Message]) -> Iterator[tuple[int, logs.Message]]:
    """Yield each message with its number in its topic, from 0."""
    counts: Counter[str] = Counter()
    for message in messages:
        yield counts[message.topic.name], message
        counts[message.topic.name] += 1


def make_key(part: int, number: int) -> int:
    return part << 40 | number


def _describe_camera(camera: logs.Calibration) -> dict[str, Any]:
    return {
        "frame_id": camera.stamp.frame_id,
        "size": [camera.width, camera.height],
        "intrinsics": camera.intrinsics,
        "distortion": camera.distortion,
        "rectified_intrinsics": camera.rectified_intrinsics,
        "rectified_from_camera": camera.rectified_from_camera,
        "baseline": camera.baseline,
    }
