"""One attempt at one Range request, on kept-alive connections that another thread can cut."""

import http.client
import io
import socket
import threading
import time
import weakref
from contextlib import suppress
from typing import Any

import urllib3

from scenebox.connections import pool_for

CONNECTIONS = 32
_STALL_SECONDS = 10
_of_thread = threading.local()
_SLOWEST_BYTES_PER_SECOND = 10_000


class Passing(Exception):
    """A fault that may be gone on the next attempt."""

    def __init__(self, reason: str, retry_after: float = 0) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class Refused(Exception):
    """The store will not serve this URL, which may have expired."""

    def __init__(self, status: int) -> None:
        super().__init__(f"HTTP {status}")
        self.status = status


class WrongBytes(Exception):
    """The store's file is not the one in the manifest."""


class RangeReader:
    def __init__(self, any_url: str) -> None:
        self._sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self._lock = threading.Lock()
        self._is_closed = False
        self._pool = pool_for(any_url, maxsize=CONNECTIONS, timeout=_STALL_SECONDS, retries=False)
        self._pool.pool_classes_by_scheme = {
            scheme: self._watching(pool_class) for scheme, pool_class in self._pool.pool_classes_by_scheme.items()
        }

    def read_into(self, buffer: memoryview, url: str, offset: int, file_size: int) -> None:
        length = len(buffer)
        headers = {"Range": f"bytes={offset}-{offset + length - 1}"}
        try:
            response = self._pool.urlopen(
                "GET",
                url,
                headers=headers,
                preload_content=False,
                decode_content=False,
                retries=_REDIRECTS_ONLY,
            )
            try:
                _check_answer(response, offset, length, file_size)
                _read_body(_of_thread.response, buffer)
            except BaseException:
                response.close()  # Unread bytes would be taken for the next answer.
                raise
            finally:
                response.release_conn()
        except urllib3.exceptions.HTTPError as error:
            # The reason alone: the whole error would quote the URL, and with it the signature.
            raise Passing(str(getattr(error, "reason", None) or type(error).__name__)) from None
        except (OSError, http.client.HTTPException) as error:
            raise Passing(str(error)) from None

    def close(self) -> None:
        """Wakes every thread that is waiting for an answer."""
        with self._lock:
            self._is_closed = True
            sockets = list(self._sockets)
        for open_socket in sockets:
            with suppress(OSError):
                socket.socket.shutdown(open_socket, socket.SHUT_RDWR)
        for key in self._pool.pools.keys():  # noqa: SIM118 (this container cannot be iterated)
            self._pool.pools[key].close()
        self._pool.clear()

    def _watching(self, pool_class: Any) -> type:
        reader = weakref.proxy(self)

        class Connection(pool_class.ConnectionCls):
            response_class = _PacedResponse

            def connect(self) -> None:
                super().connect()
                with reader._lock:
                    if reader._is_closed:
                        raise ConnectionAbortedError("The loader has been closed.")
                    reader._sockets.add(self.sock)

        return type(pool_class.__name__, (pool_class,), {"ConnectionCls": Connection})


_REDIRECTS_ONLY = urllib3.Retry(total=None, connect=0, read=0, other=0, redirect=3, respect_retry_after_header=False)


def _check_answer(response: urllib3.BaseHTTPResponse, offset: int, length: int, file_size: int) -> None:
    status = response.status
    if status in (408, 429) or status >= 500:
        asked = response.headers.get("Retry-After", "")
        raise Passing(f"HTTP {status}", float(asked) if asked.isascii() and asked.isdigit() else 0)
    if status == 416:
        raise WrongBytes(f"it ends before byte {offset:,}, and should have {file_size:,} bytes")
    if status not in (200, 206):
        raise Refused(status)
    if status == 200 and length != file_size:
        raise WrongBytes("its server, or a proxy on the way, ignores Range requests")
    stored_size = response.headers.get("Content-Range", "").rpartition("/")[2]
    if stored_size.isdigit() and int(stored_size) != file_size:
        raise WrongBytes(f"it has {int(stored_size):,} bytes, and should have {file_size:,}")


class _PacedResponse(http.client.HTTPResponse):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.fp = io.BufferedReader(_PacedStream(self.fp.detach()))
        _of_thread.response = self  # Read through urllib3, every byte would be copied twice more.


class _PacedStream(io.RawIOBase):
    """A socket's time-out alone would let a trickle go on for ever."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._deadline = time.monotonic() + 2 * _STALL_SECONDS

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if time.monotonic() > self._deadline:
            raise TimeoutError("the answer came too slowly")
        received = self._stream.readinto(buffer)
        self._deadline += received / _SLOWEST_BYTES_PER_SECOND
        return received

    def close(self) -> None:
        self._stream.close()
        super().close()


def _read_body(response: http.client.HTTPResponse, buffer: memoryview) -> None:
    if (received := response.readinto(buffer)) < len(buffer):
        raise Passing(f"the answer ended after {received:,} of {len(buffer):,} bytes")
    if response.read(1):
        raise WrongBytes("its server sent more bytes than were asked for")
