"""Keeps clients that send or read slowly from holding what other requests need.

gunicorn gives each open request a thread, on which it reads the headers and sends the answer. Only the work in between
takes one of the process's few slots.
"""

import io
import socket
import tempfile
import threading
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from typing import IO, Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from django.conf import settings
from django.http import HttpResponse, parse_cookie
from gunicorn.util import close_graceful
from gunicorn.workers.gthread import ThreadWorker

from curation.core.slots import Slots, without_slot

THREADS = 1_000
SLOTS = 16
SLOTS_PER_CALLER = 12
_MAX_BODY_IN_MEMORY = 256 * 2**10
_MAX_ANSWER_IN_MEMORY = 2 * 2**20
_BLOCK_BYTES = 256 * 2**10


class SlottedApplication:
    """Runs a WSGI application in a slot, and leaves the transfers in both directions outside it."""

    def __init__(self, application: WSGIApplication) -> None:
        self._application = application
        self._slots = Slots(SLOTS, SLOTS_PER_CALLER)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        length = int(environ.get("CONTENT_LENGTH") or 0)  # gunicorn has refused any that is no number.
        with _Body(environ["wsgi.input"], length) as body:
            environ["wsgi.input"] = body
            if length <= _MAX_BODY_IN_MEMORY:
                body.receive()
            with self._slots.hold(_identify_caller(environ)):
                response = self._application(environ, start_response)
            if getattr(response, "status_code", None) == 429:
                body.discard()  # A client that is still sending would see a reset, and not when to try again.
        return _move_to_disk(response, environ) if isinstance(response, HttpResponse) else response


def _identify_caller(environ: WSGIEnvironment) -> str:
    """Return the request's token or session. It need not be valid, since it only groups requests."""
    cookies = parse_cookie(environ.get("HTTP_COOKIE", ""))
    return environ.get("HTTP_AUTHORIZATION") or cookies.get(settings.SESSION_COOKIE_NAME, "")


class _Body(io.RawIOBase):
    """A request's body, which arrives whole before its first byte is returned.

    A large one is received only when Django asks for it, which is after it has checked the sender and the size.
    """

    def __init__(self, stream: IO[bytes], length: int) -> None:
        self._stream, self._length = stream, length
        self._copy: IO[bytes] | None = None

    def receive(self) -> IO[bytes]:
        if self._copy is None:
            self._copy = tempfile.SpooledTemporaryFile(_MAX_BODY_IN_MEMORY)  # noqa: SIM115 (`close` closes it.)
            with without_slot():
                try:
                    while self._length and (data := self._stream.read(_BLOCK_BYTES)):
                        self._copy.write(data)
                    self._copy.seek(0)
                except OSError:
                    self.discard()  # The client can then be told that the disk is full.
                    raise
        return self._copy

    def discard(self) -> None:
        with suppress(OSError):
            while self._length and self._stream.read(_BLOCK_BYTES):
                pass

    def read(self, size: int = -1) -> bytes:
        return self.receive().read(size)

    def readline(self, size: int | None = -1) -> bytes:
        return self.receive().readline(-1 if size is None else size)

    def close(self) -> None:
        if self._copy is not None:
            with suppress(OSError):  # On a full disk it fails to flush what nobody needs any more.
                self._copy.close()
        super().close()


def _move_to_disk(response: HttpResponse, environ: WSGIEnvironment) -> Iterable[bytes]:
    """Return a large answer as a file, since hundreds of slow readers could otherwise fill the memory."""
    if int(response.get("Content-Length", "0")) <= _MAX_ANSWER_IN_MEMORY or environ["REQUEST_METHOD"] == "HEAD":
        return response
    with suppress(OSError), ExitStack() as cleanup:
        file = cleanup.enter_context(tempfile.TemporaryFile())
        file.writelines(response)
        file.seek(0)
        cleanup.pop_all()
        response.content = b""
        response.close()
        return environ["wsgi.file_wrapper"](file, _BLOCK_BYTES)
    return response


class Worker(ThreadWorker):
    """gunicorn's threaded worker, whose threads and main loop no client can hold for good."""

    spare_threads = 100
    patience_seconds = 10.0

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._open_requests: dict[socket.socket, float] = {}
        self._open_requests_lock = threading.Lock()

    def handle(self, conn: Any) -> Any:
        with self._open_requests_lock:
            self._open_requests[conn.sock] = time.monotonic()
        try:
            stays_open = super().handle(conn)
            if not stays_open:
                # gunicorn would wait for the client to close in its main loop, which stops all others for 2 seconds.
                with suppress(OSError):
                    close_graceful(conn.sock.dup())
                    conn.sock.shutdown(socket.SHUT_RD)
            return stays_open
        finally:
            with self._open_requests_lock:
                self._open_requests.pop(conn.sock, None)

    def notify(self) -> None:
        """Cut off the oldest requests if the threads are about to run out. The main loop calls this every second."""
        super().notify()
        with self._open_requests_lock:
            while len(self._open_requests) > self.cfg.threads - self.spare_threads:
                oldest, began_at = next(iter(self._open_requests.items()))
                if time.monotonic() - began_at < self.patience_seconds:
                    return
                del self._open_requests[oldest]
                with suppress(OSError):
                    oldest.shutdown(socket.SHUT_RDWR)
