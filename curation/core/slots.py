"""Bounds how many requests a web process works on at once, without counting those that only wait.

Each open request has a thread, which is cheap. To run Django it also needs one of a few slots, and a slot comes with a
connection to the database. It gives the slot up while it waits for its client, for a job or for a lock.
"""

import queue
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from django.db import DEFAULT_DB_ALIAS, connection, connections
from django.db.backends.base.base import BaseDatabaseWrapper

_MAX_PAUSE_SECONDS = 0.5
_POLLERS_AT_FULL_RATE = 8


class Slots:
    """Hands out slots in the order of arrival. One caller gets `per_caller` at most, so that others find one free."""

    def __init__(self, count: int, per_caller: int) -> None:
        self._per_caller = per_caller
        self._lock = threading.Lock()
        # The last one is taken first, so a quiet server connects only a few.
        self._idle = [connections.create_connection(DEFAULT_DB_ALIAS) for _ in range(count)]
        for database in self._idle:
            database.inc_thread_sharing()
        self._waiting: deque[tuple[str, queue.SimpleQueue[BaseDatabaseWrapper]]] = deque()
        self._held: Counter[str] = Counter()
        self.pollers: set[Slot] = set()

    @contextmanager
    def hold(self, caller: str) -> Iterator[None]:
        """Run the block in a slot. An empty `caller` is anybody, and has no limit of its own."""
        slot = Slot(self, caller)
        slot.take()
        token = _current.set(slot)
        try:
            yield
        finally:
            _current.reset(token)
            slot.give_up()

    def acquire(self, caller: str) -> BaseDatabaseWrapper:
        with self._lock:
            if self._idle and self._may_have_more(caller):
                self._held[caller] += 1
                return self._idle.pop()
            handed_over: queue.SimpleQueue[BaseDatabaseWrapper] = queue.SimpleQueue()
            self._waiting.append((caller, handed_over))
        return handed_over.get()

    def release(self, caller: str, database: BaseDatabaseWrapper) -> None:
        with self._lock:
            self._held -= Counter([caller])
            for waiter in self._waiting:
                if self._may_have_more(waiter[0]):
                    self._waiting.remove(waiter)
                    self._held[waiter[0]] += 1
                    waiter[1].put(database)
                    return
            self._idle.append(database)

    def _may_have_more(self, caller: str) -> bool:
        return not caller or self._held[caller] < self._per_caller


class Slot:
    """One request's hold on a slot, which it may give up and take again."""

    def __init__(self, slots: Slots, caller: str) -> None:
        self.slots, self._caller = slots, caller
        self._taken_at: float | None = None
        self._earlier_seconds = 0.0

    @property
    def is_held(self) -> bool:
        return self._taken_at is not None

    @property
    def seconds(self) -> float:
        """Return for how long the request has held a slot in all."""
        return self._earlier_seconds + (0 if self._taken_at is None else time.monotonic() - self._taken_at)

    def take(self) -> None:
        connections.close_all()  # A query without a slot has opened a connection of the thread's own.
        connections[DEFAULT_DB_ALIAS] = self.slots.acquire(self._caller)
        self._taken_at = time.monotonic()

    def give_up(self) -> None:
        self._earlier_seconds, self._taken_at = self.seconds, None
        database = connections[DEFAULT_DB_ALIAS]
        del connections[DEFAULT_DB_ALIAS]
        try:
            database.close_if_unusable_or_obsolete()
        finally:
            self.slots.release(self._caller, database)


_current: ContextVar[Slot | None] = ContextVar("slot", default=None)


def get_slot() -> Slot | None:
    """Return the running request's slot. Jobs, commands and the requests of another WSGI server have none."""
    return _current.get()


@contextmanager
def without_slot() -> Iterator[None]:
    """Let other requests use this one's slot during a wait. A transaction keeps it, for its connection."""
    slot = get_slot()
    if slot is None or not slot.is_held or connection.in_atomic_block:
        yield
        return
    slot.give_up()
    try:
        yield
    finally:
        slot.take()


def pause_between_polls(seconds: float) -> None:
    """Sleep without a slot. The more requests poll, the longer each sleeps, so that together they cost little."""
    slot = get_slot()
    if slot is None:
        time.sleep(seconds)
        return
    pollers = slot.slots.pollers
    pollers.add(slot)
    try:
        with without_slot():
            time.sleep(min(seconds * max(1, len(pollers) / _POLLERS_AT_FULL_RATE), _MAX_PAUSE_SECONDS))
    finally:
        pollers.remove(slot)
