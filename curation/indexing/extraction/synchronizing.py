"""Groups a recording's images and clouds into frames, and numbers those."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from curation.core.formatting import format_count
from curation.indexing.extraction.series import SECOND, Clock, Series
from curation.indexing.extraction.survey import Survey

_LONGEST_DEFAULT_TOLERANCE = SECOND * 15 // 100
_HOLE_IN_PERIODS = 1.75
"""One lost message makes a pause of two periods, and jitter a shorter one."""


class StepCounter:
    """Numbers the frames that are taken from a sensor, and skips numbers where its recording has a hole.

    Args:
        spacing: The usual time between two frames that are taken.
        longest_pause: The longest time between two recorded ones that is no hole.
    """

    def __init__(self, spacing: float, longest_pause: float) -> None:
        self._spacing, self._longest_pause = spacing, longest_pause
        self._seen_at: float | None = None
        self._taken_at: float | None = None
        self._step = -1
        self._has_hole = self._has_restarted = False

    def see(self, time: float, follows_damage: bool = False, is_restart: bool = False) -> None:
        """Note each recorded frame in turn, whether or not it is taken."""
        is_late = self._seen_at is not None and time - self._seen_at > self._longest_pause
        self._has_hole |= is_late or follows_damage
        self._has_restarted |= is_restart
        self._seen_at = time

    def take(self, time: float) -> int:
        """Return the step of the frame that was seen last."""
        steps = 1
        if self._taken_at is not None and self._has_hole and self._spacing:
            steps = max(1, round((time - self._taken_at) / self._spacing))
        self._step += max(steps, 2) if self._has_restarted and self._taken_at is not None else steps
        self._taken_at, self._has_hole, self._has_restarted = time, False, False
        return self._step


@dataclass
class Frames:
    """Says how a recording was synchronized. The steps themselves are in its series."""

    clock: Clock
    unmatched: set[str] = field(default_factory=set)
    """These topics are in no frame. The messages that have a step are extracted all the same, and without it."""
    notes: list[str] = field(default_factory=list)


def choose_reference(survey: Survey, topics: list[str]) -> str:
    """Return the lidar, or else the slowest camera. A topic with few messages, such as a map, is passed over."""
    most = max(survey.sensors[topic].count for topic in topics)

    def rank(topic: str) -> tuple[bool, int, int, str]:
        series = survey.sensors[topic]
        rate = round(SECOND / (series.get_period(series.choose_clock(series)) or math.inf))
        return topic not in survey.clouds or "radar" in topic.lower(), rate, -series.count, topic

    return min(
        (topic for topic in topics if 4 * survey.sensors[topic].count >= most or _lasts(survey, topic)), key=rank
    )


def _lasts(survey: Survey, topic: str) -> bool:
    """Return whether a topic has a message a second or more, for most of the recording."""
    ranges = {name: series.get_range("log_time") for name, series in survey.sensors.items()}
    duration = max(last - first for first, last in ranges.values())
    first, last = ranges[topic]
    return 2 * (last - first) > duration and survey.sensors[topic].count * SECOND >= duration


def synchronize(survey: Survey, reference: str, fps: float | None, tolerances: Mapping[str, float | None]) -> Frames:
    """Take frames from the reference topic, and put the nearest message of each other topic into them.

    Args:
        survey: The recording, whose series get the steps.
        reference: The topic whose messages give the frames' times.
        fps: How many frames to take from a second, or None for all.
        tolerances: For each topic, the most seconds between its message and the frame, or None for the default.
    """
    leader = survey.sensors[reference]
    others = {topic: survey.sensors[topic] for topic in sorted(tolerances) if topic != reference}
    strangers = [
        topic
        for topic, series in ({reference: leader} | others).items()
        if series.headers < series.count or series.choose_clock(leader) == "log_time"
    ]
    frames = Frames("log_time" if strangers else "header_time")
    if strangers and others:
        frames.notes.append(
            f"The frames follow the log's clock, because the headers of {strangers[0]} lack a time, or have a clock "
            "that the other topics do not share."
        )
    count = _take_frames(leader, frames.clock, fps)
    for topic, series in others.items():
        tolerance = _get_tolerance(tolerances[topic], leader, series, frames.clock)
        matched = 0
        for key, step, offset in _match(leader, series, frames.clock, tolerance):
            series.put_in_frame(key, step, offset)
            matched += 1
        within = f"within {tolerance / SECOND:.3g} s of {reference}"
        if not matched and tolerances[topic] is None:
            _take_frames(series, frames.clock, fps)
            frames.unmatched.add(topic)
            frames.notes.append(
                f"{topic} has no message {within}, so its assets belong to no frame. A larger tolerance joins them."
            )
            continue
        if matched < count:
            frames.notes.append(
                f"{topic} is missing from {count - matched:,} of {format_count(count, 'frame')}, where it has no "
                f"message of its own {within}."
            )
        if (beyond := _measure_overhang(leader, series, frames.clock)) > 2 * max(SECOND, tolerance):
            frames.notes.append(
                f"{beyond / SECOND:,.0f} s of {topic} are left out, because they lie before or after {reference}."
            )
    return frames


def _take_frames(series: Series, clock: Clock, fps: float | None) -> int:
    """Give a step to the message at the start of each 1/`fps` seconds, and return how many those are."""
    period = series.get_period(clock)
    # At about the sensor's own rate, jitter would put two messages into one interval and none into the next.
    spacing = SECOND / fps if fps and SECOND / fps > 1.02 * period else 0
    steps = StepCounter(spacing or period, _HOLE_IN_PERIODS * period)
    start, _ = series.get_range(clock)
    count, last_interval = 0, -1
    for time, key in series.list_times(clock):
        steps.see(time)
        # A message that comes a little before an interval's start is the nearest to it.
        interval = math.floor((time - start + 0.4 * period) / spacing) if spacing else count
        if interval > last_interval:
            series.put_in_frame(key, steps.take(time), 0)
            count, last_interval = count + 1, interval
    return count


def _get_tolerance(seconds: float | None, leader: Series, series: Series, clock: Clock) -> int:
    if seconds is not None:
        return round(seconds * SECOND)
    # The nearest message of a steady sensor is at most half a period away, plus jitter.
    period = max(leader.get_period(clock), series.get_period(clock)) or math.inf
    return round(min(0.55 * period, _LONGEST_DEFAULT_TOLERANCE))


def _match(leader: Series, series: Series, clock: Clock, tolerance: int) -> Iterator[tuple[int, int, int]]:
    """Yield the key, step and offset of each frame's nearest message. One that two frames want goes to the nearer."""
    messages = series.list_times(clock)
    before, after = None, next(messages, None)
    pending: tuple[int, int, int] | None = None
    for time, step in leader.list_frames(clock):
        while after and after[0] <= time:
            before, after = after, next(messages, None)
        offset, key = min(((each[0] - time, each[1]) for each in (before, after) if each), key=lambda x: abs(x[0]))
        if abs(offset) > tolerance:
            continue
        if pending and pending[0] != key:
            yield pending
        elif pending and abs(pending[2]) <= abs(offset):
            continue
        pending = key, step, offset
    if pending:
        yield pending


def _measure_overhang(leader: Series, series: Series, clock: Clock) -> int:
    (start, end), (first, last) = leader.get_range(clock), series.get_range(clock)
    return min(last - first, max(0, start - first) + max(0, last - end))
