"""Lets the training process and a worker call each other's functions through one pipe."""

import itertools
import pickle
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from scenebox.errors import LoaderError, SceneBoxError
from scenebox.loader.threads import run_into

_LIVENESS_CHECK_SECONDS = 0.5


class Channel:
    """One end of the pipe. Many threads may call through it at once, while one runs `serve`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._send_lock = threading.RLock()
        self._call_ids = itertools.count()
        self._calls: dict[int, tuple[Future[Any], Callable[[Any], Any] | None]] = {}
        self._failure: Exception | None = None

    def call(self, method: str, *arguments: Any, convert: Callable[[Any], Any] | None = None) -> Future[Any]:
        """Call a method at the other end. `convert` is applied to its result, on the thread that runs `serve`."""
        future: Future[Any] = Future()
        call_id = next(self._call_ids)
        self._calls[call_id] = future, convert
        self._send(call_id, method, arguments)
        if self._failure:
            self.fail(self._failure)
        return future

    def notify(self, method: str, *arguments: Any) -> None:
        """Call a quick method at the other end, before any later message is read there. It has no result."""
        self._send(None, method, arguments)

    def serve(self, target: Any, is_other_alive: Callable[[], bool], run: Callable[[Callable[[], None]], Any]) -> None:
        """Take calls of the target's methods, and results, until the other process is gone.

        `run` starts each call, and a method may return a future. At least one end must run them on other threads,
        or both could wait to send while neither reads.
        """
        with suppress(EOFError, OSError):
            # A process that was forked from the other may hold the pipe open after that has died.
            while (has_message := self._connection.poll(_LIVENESS_CHECK_SECONDS)) or is_other_alive():
                if not has_message:
                    continue
                call_id, method, value = pickle.loads(self._connection.recv_bytes())
                if method is None:
                    self._take_result(call_id, value)
                elif call_id is None:
                    getattr(target, method)(*value)
                else:
                    run(partial(self._answer, call_id, partial(getattr(target, method), *value)))

    def fail(self, error: Exception) -> None:
        """Make all open and later calls raise this."""
        self._failure = error
        with suppress(KeyError):
            while True:
                _, (future, _) = self._calls.popitem()
                future.set_exception(error)

    def close(self) -> None:
        with self._send_lock:
            self._connection.close()

    def _take_result(self, call_id: int, value: Any) -> None:
        future, convert = self._calls.pop(call_id)
        if isinstance(value, RemoteError):
            future.set_exception(value.rebuild())
        else:
            run_into(future, lambda: convert(value) if convert else value)

    def _answer(self, call_id: int, function: Callable[[], Any]) -> None:
        called: Future[Any] = Future()
        run_into(called, function)
        self._reply(call_id, called)

    def _reply(self, call_id: int, finished: Future[Any]) -> None:
        error = finished.exception()
        result = RemoteError.describe(error) if error else finished.result()
        if isinstance(result, Future):
            result.add_done_callback(partial(self._reply, call_id))
        else:
            self._send(call_id, None, result)

    def _send(self, *message: Any) -> None:
        pickled = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        # If the other process is gone, `serve` notices it.
        with self._send_lock, suppress(OSError):
            self._connection.send_bytes(pickled)


class RemoteError(NamedTuple):
    """An exception from the other process, in a form that can always be pickled."""

    error: SceneBoxError
    pickled_cause: bytes | None
    """This is the user's own exception, unless that does not survive pickling."""
    traceback_text: str

    @classmethod
    def describe(cls, error: BaseException) -> "RemoteError":
        cause = error.__cause__ or error
        if not isinstance(error, SceneBoxError):
            error, cause = LoaderError(f"A worker process failed: {type(error).__name__}: {error}"), error
        try:
            pickled_cause = pickle.dumps(cause)
            pickle.loads(pickled_cause)
        except Exception:
            pickled_cause = None
        return cls(error, pickled_cause, "".join(traceback.format_exception(cause)))

    def rebuild(self) -> SceneBoxError:
        if isinstance(self.error, LoaderError):
            with suppress(Exception):  # The cause's class may be in a module that only the worker has loaded.
                self.error.__cause__ = pickle.loads(self.pickled_cause) if self.pickled_cause else None
            self.error.add_note(f"In the worker process:\n{self.traceback_text}")
        return self.error
