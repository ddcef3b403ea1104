"""A proxy in front of the S3 server. It holds chosen requests up, which stops a job at a known point."""

import re
import socket
import socketserver
import threading
from contextlib import suppress
from urllib.parse import urlsplit

from tests.support.waiting import wait_until

_FULL = b"<Error><Code>StorageFull</Code><Message>No space is left.</Message></Error>"


class Hold:
    def __init__(self, pattern, skip):
        self.pattern, self.skip = re.compile(pattern.encode()), skip
        self.reached, self.released = threading.Event(), threading.Event()

    def wait(self):
        wait_until(self.reached.is_set, f"a request like {self.pattern.pattern}")


class Gate(socketserver.ThreadingTCPServer):
    """The proxy. It drops connections while `is_away` is set, and refuses writes while `is_full` is."""

    daemon_threads, request_queue_size = True, 256

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.url, self.target = f"http://127.0.0.1:{self.server_address[1]}", urlsplit(url).port
        self.is_away = self.is_full = False
        self.last_request = b""
        self._holds, self._lock = [], threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.release()
        self.shutdown()
        self.server_close()

    def hold(self, pattern, skip=0):
        """Hold one request whose first line matches the pattern, after `skip` such requests have passed."""
        self._holds.append(Hold(pattern, skip))
        return self._holds[-1]

    def release(self):
        holds, self._holds = self._holds, []
        for hold in holds:
            hold.released.set()

    def admit(self, data):
        self.last_request = data
        with self._lock:
            hold = next((h for h in self._holds if not h.reached.is_set() and h.pattern.match(data)), None)
            if hold is None:
                return
            hold.skip -= 1
            if hold.skip >= 0:
                return
            hold.reached.set()
        hold.released.wait()


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        gate = self.server
        with suppress(OSError), socket.create_connection(("127.0.0.1", gate.target)) as upstream:
            for end in (self.request, upstream):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._relay_responses, args=[upstream], daemon=True).start()
            while data := self.request.recv(2**16):
                if data.startswith((b"GET /", b"PUT /", b"HEAD /")):
                    gate.admit(data)
                if gate.is_full and data.startswith(b"PUT /"):
                    head = b"HTTP/1.1 507 Insufficient Storage\r\nConnection: close\r\nContent-Length: %d\r\n\r\n"
                    self.request.sendall(head % len(_FULL) + _FULL)
                    break
                if gate.is_away:
                    break
                upstream.sendall(data)
            upstream.shutdown(socket.SHUT_RDWR)

    def _relay_responses(self, upstream):
        with suppress(OSError):
            while data := upstream.recv(2**16):
                self.request.sendall(data)
            self.request.shutdown(socket.SHUT_RDWR)
