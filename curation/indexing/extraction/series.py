"""Keeps the times and small values of a log's messages in a temporary database, so that they take no memory."""

import bisect
import functools
import sqlite3
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from scenebox import jsontext
from scenebox.errors import InvalidInput

Clock = Literal["header_time", "log_time"]
SECOND = 10**9
_LATEST_TIME = 2**62
_LONGEST_DELAY = 5 * SECOND
"""Two sensors whose headers lag the log by amounts that differ more than this have clocks of their own."""
_LONGEST_GAP = 2 * SECOND
_SHORT_GAP = SECOND * 3 // 10
_LONGEST_EXTRAPOLATION = SECOND // 20
_SAMPLES_PER_WINDOW = 40


class Sample(NamedTuple):
    time: int
    value: Any


class Span(NamedTuple):
    """Places a time between two values. `share` is 0 at the first and 1 at the second."""

    first: Any
    second: Any
    share: float


def open_database() -> sqlite3.Connection:
    """Return an empty database. Its file has no name, so even a killed worker leaves nothing behind."""
    database = sqlite3.connect("")
    database.executescript(
        """
        PRAGMA journal_mode = OFF;
        CREATE TABLE samples (
            series, key, header_time, log_time, value, step, time_offset, PRIMARY KEY (series, key)
        ) WITHOUT ROWID;
        CREATE INDEX by_header_time ON samples (series, header_time);
        CREATE INDEX by_log_time ON samples (series, log_time);
        """
    )
    return database


class Series:
    """The messages of one topic, or the values of one transform. Add them all before asking about any."""

    def __init__(self, database: sqlite3.Connection, number: int) -> None:
        self._database, self._number = database, number
        self._latest_header: int | None = None
        self._goes_back = False
        self._periods: dict[Clock, int] = {}
        self._windows: dict[Clock, list[tuple[int, Any]]] = {}
        self.count = self.headers = 0
        self.first_value: Any = None
        self.varies = False

    def add(self, header_time: int | None, log_time: int, value: Any, key: int | None = None) -> None:
        if max(abs(header_time or 0), abs(log_time)) >= _LATEST_TIME:
            raise InvalidInput("Its time is out of range.")
        row = (self._number, self.count if key is None else key, header_time, log_time, jsontext.dumps(value))
        self._database.execute("INSERT INTO samples VALUES (?, ?, ?, ?, ?, NULL, NULL)", row)
        if not self.count:
            self.first_value = value
        self.count += 1
        self.varies = self.varies or value != self.first_value
        if header_time is not None:
            latest = header_time if self._latest_header is None else self._latest_header
            self._goes_back = self._goes_back or header_time < latest - _LONGEST_DELAY
            self._latest_header = max(latest, header_time)
            self.headers += 1

    @functools.cached_property
    def _delays(self) -> tuple[int, int] | None:
        """Return the first and the median time from a header to the log, or None if the headers are no clock."""
        if 2 * self.headers <= self.count or self._goes_back:
            return None
        if self.count > 1 and not self.get_period("header_time"):
            return None
        delays = "SELECT log_time - header_time FROM samples WHERE series = ? AND header_time IS NOT NULL ORDER BY"
        first = self._fetch_value(f"{delays} key LIMIT 1")
        return first, self._fetch_value(f"{delays} 1 LIMIT 1 OFFSET {self.headers // 2}")

    def choose_clock(self, other: "Series") -> Clock:
        """Return the clock by which the two can be compared, which is the headers' if they share an epoch."""
        if self._delays is None or other._delays is None:
            return "log_time"
        # A simulation's clock drifts from the log's, so equal epochs may show only at the start or only overall.
        pairs = zip(self._delays, other._delays, strict=True)
        return "header_time" if any(abs(ours - theirs) <= _LONGEST_DELAY for ours, theirs in pairs) else "log_time"

    def get_period(self, clock: Clock) -> int:
        """Return the median time between two messages, which is 0 if there is only one."""
        if clock not in self._periods:
            pauses = (self.headers if clock == "header_time" else self.count) - 1
            statement = f"""
                SELECT pause FROM (
                    SELECT {clock} - lag({clock}) OVER (ORDER BY {clock}) AS pause FROM samples WHERE series = ?
                ) WHERE pause IS NOT NULL ORDER BY pause LIMIT 1 OFFSET {(pauses - 1) // 2}
            """
            self._periods[clock] = self._fetch_value(statement) if pauses > 0 else 0
        return self._periods[clock]

    def get_range(self, clock: Clock) -> tuple[int, int]:
        first, last = (f"SELECT {end}({clock}) FROM samples WHERE series = ?" for end in ("min", "max"))
        return self._fetch_value(first), self._fetch_value(last)

    def list_times(self, clock: Clock) -> Iterator[tuple[int, int]]:
        """Yield each message's time and key, in the order of time."""
        statement = f"SELECT {clock}, key FROM samples WHERE series = ? AND {clock} IS NOT NULL ORDER BY {clock}, key"
        return self._database.execute(statement, (self._number,))

    def find_around(self, clock: Clock, time: int, most: int = 1) -> tuple[list[Sample], list[Sample]]:
        """Return up to two samples at or before this time, and as many after it. The nearest come first."""
        # Messages ask in about the order of time, so one query serves many.
        rows = self._windows.get(clock, [])
        split = bisect.bisect_right(rows, time, key=lambda row: row[0])
        if not most <= split <= len(rows) - most:
            select = f"SELECT {clock}, value FROM samples WHERE series = ? AND {clock}"
            rows = self._fetch_rows(f"{select} <= ? ORDER BY {clock} DESC LIMIT 2", time)[::-1]
            split = len(rows)
            rows += self._fetch_rows(f"{select} > ? ORDER BY {clock} LIMIT {_SAMPLES_PER_WINDOW}", time)
            self._windows[clock] = rows
        before, after = rows[max(0, split - most) : split][::-1], rows[split : split + most]
        return _parse_samples(before), _parse_samples(after)

    def find_latest(self, clock: Clock, time: int) -> Any:
        """Return the value that holds at this time. The first one also holds before it was sent."""
        if not self.varies:
            return self.first_value
        before, after = self.find_around(clock, time)
        return (before or after)[0].value

    def find_span(self, clock: Clock, time: int) -> Span | None:
        """Return the values between which to interpolate, or None in a hole or far beyond the ends."""
        before, after = self.find_around(clock, time)
        if before and before[0].time == time:
            return Span(before[0].value, before[0].value, 0)
        longest = min(max(_SHORT_GAP, 3 * self.get_period(clock)), _LONGEST_GAP)
        if before and after and after[0].time - before[0].time <= longest:
            return _build_span(before[0], after[0], time)
        for pair in self.find_around(clock, time, 2):
            if len(pair) == 2:
                spacing, distance = abs(pair[0].time - pair[1].time), abs(time - pair[0].time)
                if distance <= min(3 * spacing, _LONGEST_EXTRAPOLATION) and spacing <= longest:
                    return _build_span(pair[0], pair[1], time)
        return None

    def put_in_frame(self, key: int, step: int, time_offset: int) -> None:
        statement = "UPDATE samples SET step = ?, time_offset = ? WHERE series = ? AND key = ?"
        self._database.execute(statement, (step, time_offset, self._number, key))

    def list_frames(self, clock: Clock) -> Iterator[tuple[int, int]]:
        """Yield the time and the step of each message that has been put in a frame, in the order of time."""
        statement = f"SELECT {clock}, step FROM samples WHERE series = ? AND step IS NOT NULL ORDER BY {clock}, key"
        return self._database.execute(statement, (self._number,))

    def get_message(self, key: int) -> "StoredMessage | None":
        statement = "SELECT header_time, log_time, step, time_offset, value FROM samples WHERE series = ? AND key = ?"
        if (row := self._database.execute(statement, (self._number, key)).fetchone()) is None:
            return None
        header_time, log_time, step, time_offset, value = row
        return StoredMessage(self, header_time, log_time, step, time_offset, jsontext.loads(value))

    def _fetch_rows(self, statement: str, time: int) -> list[tuple[int, Any]]:
        return self._database.execute(statement, (self._number, time)).fetchall()

    def _fetch_value(self, statement: str) -> Any:
        return self._database.execute(statement, (self._number,)).fetchall()[0][0]


class StoredMessage(NamedTuple):
    """What the database knows of one image or cloud."""

    series: Series
    header_time: int | None
    log_time: int
    step: int | None
    time_offset: int | None
    frame_id: str

    def get_time(self, other: Series) -> tuple[Clock, int]:
        """Return the clock and the time by which to look this message up in another series."""
        if self.header_time is not None and self.series.choose_clock(other) == "header_time":
            return "header_time", self.header_time
        return "log_time", self.log_time


def _parse_samples(rows: list[tuple[int, Any]]) -> list[Sample]:
    return [Sample(time, jsontext.loads(value)) for time, value in rows]


def _build_span(first: Sample, second: Sample, time: int) -> Span:
    return Span(first.value, second.value, (time - first.time) / (second.time - first.time))
