"""Makes one attempt at one HTTP Range request, on kept-alive connections that another thread can cut."""

import http.client
import io
import socket
import threading
import time
import weakref
from contextlib import suppress
from typing import Any

import urllib3

from scenebox.connections import pool_for, raise_if_untrusted

MAX_CONNECTIONS = 64
_STALL_SECONDS = 10
_MIN_BYTES_PER_SECOND = 10_000
_REDIRECTS_ONLY = urllib3.Retry(total=None, connect=0, read=0, other=0, redirect=3, respect_retry_after_header=False)
# Each thread's newest `http.client` response is kept here. Reading through urllib3 would copy every byte twice more.
_thread_state = threading.local()


class TransientError(Exception):
    """The request failed in a way that may be gone on the next attempt. The store may ask for a pause first."""

    def __init__(self, reason: str, retry_after: float = 0) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class UrlRejected(Exception):
    """The store will not serve this URL, which may have expired."""

    def __init__(self, status: int) -> None:
        super().__init__(f"HTTP {status}")
        self.status = status


class ContentMismatch(Exception):
    """The store's file is not the one that the manifest describes."""


class RangeReader:
    """Reads byte ranges for many threads at once. `store_url` is any URL of the store, and decides on the proxy."""

    def __init__(self, store_url: str) -> None:
        self._sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self._lock = threading.Lock()
        self._is_closed = False
        self._pool = pool_for(store_url, maxsize=MAX_CONNECTIONS, timeout=_STALL_SECONDS, retries=False)
        self._pool.pool_classes_by_scheme = {
            scheme: self._track_sockets(pool_class) for scheme, pool_class in self._pool.pool_classes_by_scheme.items()
        }

    def read_into(self, buffer: memoryview, url: str, offset: int, file_size: int) -> None:
        """Fill the buffer from this offset in the file, or raise one of this module's three exceptions.

        A certificate that cannot be verified raises `SceneBoxError`, since no further attempt would help.
        """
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
                _check_headers(response, offset, length, file_size)
                _read_body(_thread_state.response, buffer)
            except BaseException:
                response.close()  # Unread bytes would be taken for the next response.
                raise
            finally:
                response.release_conn()
        except urllib3.exceptions.HTTPError as error:
            raise_if_untrusted(error, url)
            # Only the reason is kept, because the whole error would quote the URL, and with it the signature.
            raise TransientError(str(getattr(error, "reason", None) or type(error).__name__)) from None
        except (OSError, http.client.HTTPException) as error:
            raise TransientError(str(error)) from None

    def close(self) -> None:
        """Cut all connections, which wakes every thread that is waiting for a response."""
        with self._lock:
            self._is_closed = True
            sockets = list(self._sockets)
        for open_socket in sockets:
            with suppress(OSError):
                socket.socket.shutdown(open_socket, socket.SHUT_RDWR)
        for key in self._pool.pools.keys():  # noqa: SIM118 (this container cannot be iterated)
            self._pool.pools[key].close()
        self._pool.clear()

    def _track_sockets(self, pool_class: Any) -> type:
        """Return a subclass of the urllib3 pool whose connections register their sockets here, for `close`."""
        reader = weakref.proxy(self)

        class Connection(pool_class.ConnectionCls):
            response_class = _DeadlineResponse

            def connect(self) -> None:
                super().connect()
                with reader._lock:
                    if reader._is_closed:
                        raise ConnectionAbortedError("The loader has been closed.")
                    # TLS inside a proxy's TLS is no socket itself, but has one.
                    reader._sockets.add(getattr(self.sock, "socket", self.sock))

        return type(pool_class.__name__, (pool_class,), {"ConnectionCls": Connection})


class _DeadlineResponse(http.client.HTTPResponse):
    """A response that reads through a `_DeadlineStream`, and that its thread can reach without urllib3."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fp = io.BufferedReader(_DeadlineStream(self.fp.detach()))
        _thread_state.response = self


class _DeadlineStream(io.RawIOBase):
    """Times out if bytes come too slowly. A socket's own timeout would let a trickle go on for ever."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._deadline = time.monotonic() + 2 * _STALL_SECONDS

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if time.monotonic() > self._deadline:
            raise TimeoutError("the answer came too slowly")
        received = self._stream.readinto(buffer)
        self._deadline += received / _MIN_BYTES_PER_SECOND
        return received

    def close(self) -> None:
        self._stream.close()
        super().close()


def _check_headers(response: urllib3.BaseHTTPResponse, offset: int, length: int, file_size: int) -> None:
    status = response.status
    if status in (408, 429) or status >= 500:
        retry_after = response.headers.get("Retry-After", "")
        is_seconds = retry_after.isascii() and retry_after.isdigit()
        raise TransientError(f"HTTP {status}", float(retry_after) if is_seconds else 0)
    if status == 416:
        raise ContentMismatch(f"it ends before byte {offset:,}, and should have {file_size:,} bytes")
    if status not in (200, 206):
        raise UrlRejected(status)
    if status == 200 and length != file_size:
        raise ContentMismatch("its server, or a proxy on the way, ignores Range requests")
    stored_size = response.headers.get("Content-Range", "").rpartition("/")[2]
    if stored_size.isdigit() and int(stored_size) != file_size:
        raise ContentMismatch(f"it has {int(stored_size):,} bytes, and should have {file_size:,}")


def _read_body(response: http.client.HTTPResponse, buffer: memoryview) -> None:
    received = response.readinto(buffer)
    if received < len(buffer):
        raise TransientError(f"the answer ended after {received:,} of {len(buffer):,} bytes")
    if response.read(1):
        raise ContentMismatch("its server sent more bytes than were asked for")
