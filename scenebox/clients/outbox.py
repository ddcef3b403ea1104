"""Sends the records of runs in the background, so that no server can stop or hold up a training."""

import multiprocessing.util
import os
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field

from scenebox.clients.transport import Transport
from scenebox.errors import SceneBoxError, SceneBoxWarning, Unavailable, name_some

_FIRST_WAIT_SECONDS = 1.0
"""A caller waits this long for its record, unless earlier ones are late already."""
_EXIT_WAIT_SECONDS = 3.0
_REQUEST_TIMEOUT_SECONDS = 30.0
_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 60.0
_MAX_SERVER_ERRORS = 5
_MAX_PENDING = 1_000


@dataclass
class Record:
    """One request about a run. Sending it twice does no harm."""

    transport: Transport = field(compare=False)
    project: str
    run: str
    subject: str
    """This names the record in a sentence, as in "the start of the run"."""
    path: str
    body: bytes
    raises: tuple[type[SceneBoxError], ...] = field(default=(), compare=False)
    """The refusals that its sender gets as an exception if it is still waiting. All others become warnings."""
    error: Exception | None = field(default=None, compare=False)
    server_errors: int = field(default=0, compare=False)


class Outbox:
    """Holds what one server has not yet confirmed. A thread sends it, and ends when nothing is left."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._wake = threading.Event()
        self._pending: list[Record] = []
        self._given_up: deque[Record] = deque(maxlen=_MAX_PENDING)
        self._failed_attempts = 0
        self._is_late = False

    def send(self, record: Record) -> None:
        """Queue a record, and wait a moment for it. A refusal in `record.raises` is raised if it comes in time."""
        with self._changed:
            if record in self._pending:
                return
            if record in self._given_up:
                self._given_up.remove(record)
            if len(self._pending) >= _MAX_PENDING:
                self._give_up(record, f"{_MAX_PENDING:,} earlier records are still waiting for the server.")
                return
            self._pending.append(record)
            if len(self._pending) == 1:
                threading.Thread(target=self._send_all, name="scenebox runs", daemon=True).start()
            if not self._changed.wait_for(lambda: self._is_late or record not in self._pending, _FIRST_WAIT_SECONDS):
                self._report_delay(record, f"SceneBox at {record.transport.url} is slow to answer.")
            raises, record.raises = record.raises, ()
        if record.error and isinstance(record.error, raises):
            raise record.error

    def flush(self, seconds: float) -> None:
        """Try at once to send what is left, and wait until that is done, an attempt fails or the time is up."""
        with self._changed:
            failed_before = self._failed_attempts
            self._wake.set()
            self._changed.wait_for(lambda: not self._pending or self._failed_attempts > failed_before, seconds)

    def wait_for_run(self, project: str, run: str, seconds: float) -> bool:
        """Wait through failed attempts, and return whether all that this process said about the run is recorded."""

        def lacks_run(records: Iterable[Record]) -> bool:
            return all((record.project, record.run) != (project, run) for record in records)

        with self._changed:
            self._wake.set()
            return self._changed.wait_for(lambda: lacks_run(self._pending), seconds) and lacks_run(self._given_up)

    def close(self) -> None:
        """Make a last attempt as the process ends, and say what remains."""
        self.flush(_EXIT_WAIT_SECONDS)
        with self._changed:
            if subjects := list(dict.fromkeys(record.subject for record in self._pending)):
                _say(
                    f"The process ends before SceneBox has confirmed {name_some(subjects)}. To record a loader later, "
                    "make it again with the same version and run; it need not be read."
                )

    def _send_all(self) -> None:
        pause = _FIRST_PAUSE_SECONDS
        while True:
            record = self._pending[0]
            messages, error = _post(record)
            with self._changed:
                self._pending.pop(0)
                will_retry = self._settle(record, messages, error)
                self._changed.notify_all()
                if not self._pending:
                    self._is_late = False
                    return
                self._wake.clear()
            if will_retry:
                self._wake.wait(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS) if will_retry else _FIRST_PAUSE_SECONDS

    def _settle(self, record: Record, messages: list[str], error: Exception | None) -> bool:
        """Act on the outcome of an attempt, and return whether the record has been queued again."""
        for message in messages:
            _say(message)
        if error is None:
            return False
        # An error without a class of its own is a fault of the server or of a proxy, which may pass.
        is_server_error = type(error) is SceneBoxError
        record.server_errors += is_server_error
        if isinstance(error, Unavailable) or (is_server_error and record.server_errors < _MAX_SERVER_ERRORS):
            self._pending.append(record)
            self._failed_attempts += 1
            self._report_delay(record, str(error))
            return True
        record.error = error
        if not isinstance(error, record.raises):
            self._give_up(record, str(error))
        return False

    def _report_delay(self, record: Record, reason: str) -> None:
        if not self._is_late:
            self._is_late = True
            _say(f"Training goes on, and {record.subject} will be recorded when the server answers. {reason}")

    def _give_up(self, record: Record, reason: str) -> None:
        self._given_up.append(record)
        _say(f"Training goes on, but {record.subject} is not recorded. {reason}")


def _post(record: Record) -> tuple[list[str], Exception | None]:
    """Send a record once, and return the server's warnings, or the error."""
    try:
        with closing(record.transport.with_timeout(_REQUEST_TIMEOUT_SECONDS)) as transport:
            return transport.call_once("POST", record.path, record.body)["warnings"], None
    except Exception as error:  # If the thread ended here, later records would wait for ever.
        return [], error


def _say(message: str) -> None:
    try:
        warnings.warn(message, SceneBoxWarning, stacklevel=1)
    except SceneBoxWarning:  # A filter that turns warnings into errors must not stop the training either.
        print(message, file=sys.stderr)


_outboxes: dict[str, Outbox] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_outboxes.clear)  # The parent goes on sending its own records.


def get_outbox(url: str) -> Outbox:
    """Return this process's outbox for a server."""
    if url not in _outboxes and _outboxes.setdefault(url, outbox := Outbox()) is outbox:
        # Unlike `atexit`, this also runs in a process that `multiprocessing` has forked.
        multiprocessing.util.Finalize(None, outbox.close, exitpriority=0)
    return _outboxes[url]


def flush_outboxes(seconds: float, url: str | None = None) -> None:
    """Flush the outbox of one server, or all."""
    deadline = time.monotonic() + seconds
    for own_url, outbox in list(_outboxes.items()):
        if url in (None, own_url):
            outbox.flush(max(0, deadline - time.monotonic()))
