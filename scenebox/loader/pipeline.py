"""Runs one function per thread over a stream of batches, and hands the results back in order."""

import itertools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from scenebox.errors import LoaderError
from scenebox.shards.reader import PackedSample

Stage = Callable[[list[PackedSample]], Any]


class Pipeline:
    def __init__(self, samples: Iterator[PackedSample], batch_size: int, stages: Sequence[Stage], ahead: int) -> None:
        self._samples, self._batch_size = samples, batch_size
        self._room = threading.Semaphore(ahead)
        self._reading = threading.Lock()
        self._changed = threading.Condition()
        self._started = 0
        self._has_ended = self._is_closed = False
        self._arrived_at: dict[int, float] = {}
        self._results: dict[int, tuple[Any, BaseException | None]] = {}
        self.threads = [
            threading.Thread(target=self._run, args=[stage], name="scenebox-decode", daemon=True) for stage in stages
        ]

    def start(self) -> None:
        for thread in self.threads:
            thread.start()

    def take(self, number: int, timeout: float | None) -> tuple[Any, float]:
        """A batch's result, and the time at which its samples had all arrived."""
        with self._changed:
            if not self._changed.wait_for(lambda: number in self._results or self._is_closed, timeout):
                waiting_for = "its transforms" if number in self._arrived_at else "the network"
                raise LoaderError(
                    f"Batch {number} was not ready after timeout={timeout} s; it waits for {waiting_for}."
                )
            if self._is_closed:
                raise LoaderError("This pass has been closed, because the loader began another.")
            result, error = self._results.pop(number)
        if error:
            raise error
        self._room.release()
        return result, self._arrived_at.pop(number)

    def close(self) -> None:
        with self._changed:
            self._is_closed = self._has_ended = True
            self._results.clear()
            self._changed.notify_all()
        self._room.release(len(self.threads))

    def _run(self, stage: Stage) -> None:
        while self._room.acquire() and self._work_on_next(stage):
            pass

    def _work_on_next(self, stage: Stage) -> bool:
        outcome: tuple[Any, BaseException | None]
        try:
            with self._reading:
                if self._has_ended:
                    return False
                number = self._started
                self._started += 1
                samples = list(itertools.islice(self._samples, self._batch_size))
                self._arrived_at[number] = time.perf_counter()
            # The caller knows how many batches to expect, and asks for an empty one only if some are lost.
            outcome = (stage(samples), None) if samples else (None, LoaderError("The samples ended too soon."))
        except BaseException as error:
            outcome = (None, error)
        with self._changed:
            self._has_ended |= outcome[1] is not None
            if not self._is_closed:
                self._results[number] = outcome
            self._changed.notify_all()
        return True
