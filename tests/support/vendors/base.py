"""The base of the vendors' test doubles: a loopback server that can be told to fail.

The doubles follow the vendors' documentation and SDKs, and use none of the connectors' code.
"""

import email
import gzip
import io
import json
import re
import socket
import threading
import traceback
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import numpy as np
import urllib3
from PIL import Image

KEY = "test_a-key-that-must-never-show"
WEBHOOK_SECRET = "whsec_c2lnbnMgdGhlIHdlYmhvb2tz"
TIMESTAMP = "2026-01-01T00:00:00Z"


@dataclass
class Shape:
    """A shape as an annotator sees it. A box has two corners, and a mask has pixels instead of points."""

    type: str
    label: str
    points: list = field(default_factory=list)
    attributes: dict = field(default_factory=dict)
    pixels: np.ndarray | None = None


@dataclass(frozen=True)
class Failure:
    """How a double fails a request. With `takes_effect`, it first carries the request out."""

    how: int | str
    """This is an HTTP status, "reset", "stall", or "trickle" for an answer that comes a byte at a time."""
    takes_effect: bool = False
    headers: dict = field(default_factory=dict)


class Refusal(Exception):
    """A route raises this to respond with an error."""

    def __init__(self, status, message):
        self.status = status
        self.message = message


def route(method, pattern):
    """Decorate a double's method so that it handles the requests with this method and path."""

    def mark(function):
        function.route = method, re.compile(pattern)
        return function

    return mark


def download(url):
    assert urlsplit(url).hostname == "127.0.0.1"
    answer = urllib3.request("GET", url, retries=False)
    return answer.status, answer.data


def parse_asset_id(url):
    return url.rpartition("/")[2].partition(".")[0]


class Double(ThreadingHTTPServer):
    """Serves a vendor's API, and lets a test act as the annotator.

    A test addresses tasks by asset id, and gets the newest if an asset has several. Each subclass offers:

    `asset_ids()` lists the assets that have a task, and `count_projects()` counts the rounds' projects. `image()`,
    `brief()` and `shown()` return a task's picture, instructions and shapes, and `link()` the picture's URL if the
    vendor fetches it. `begin()`, `submit()` and `delete()` change a task.
    `webhook()` returns the URL, headers and body of an authentic webhook.
    """

    daemon_threads = True
    api_path = ""
    public_paths = ()
    fetch = staticmethod(download)

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = self.origin + self.api_path
        self.requests = []
        self.errors = []
        self.files = {}
        self.fail = lambda method, target, body: None
        self.lock = threading.RLock()
        self.closing = threading.Event()
        self._routes = [getattr(self, name) for name in dir(self) if hasattr(getattr(type(self), name, None), "route")]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()
        assert self.errors == [], "\n".join(self.errors)

    def handle_error(self, *_):
        """Print nothing when a client disconnects, which tests of time-outs cause on purpose."""

    def answer(self, method, path, query, headers, body):
        try:
            if path in self.files:
                assert "Authorization" not in headers, "A public file was sent the key."
                return 200, self.files[path]
            if path not in self.public_paths and headers.get("Authorization") != self.authorization:
                raise Refusal(401, f"Invalid key {headers.get('Authorization')}")
            for handler in self._routes:
                if handler.route[0] == method and (match := handler.route[1].fullmatch(path)):
                    with self.lock:
                        result = handler(*match.groups(), query=query, body=body, headers=headers)
                        return result if isinstance(result, tuple) else (200, result)
            raise LookupError(f"No route for {method} {path}")
        except Refusal as refusal:
            return refusal.status, {"error": refusal.message, "detail": refusal.message}
        except Exception:
            self.errors.append(traceback.format_exc())
            return 418, {}

    def open_image(self, url):
        """Open an image without applying its EXIF orientation, since a vendor may ignore that too."""
        path = urlsplit(url).path
        status, data = (200, self.files[path]) if path in self.files else self.fetch(url)
        assert status == 200, data
        return Image.open(io.BytesIO(data))

    def image(self, asset_id):
        return self.open_image(self.link(asset_id))

    def serve_image(self, pixels):
        """Serve these pixels as a PNG, and return its URL."""
        file = io.BytesIO()
        Image.fromarray(pixels).save(file, "PNG")
        path = f"/pictures/{len(self.files)}.png"
        self.files[path] = file.getvalue()
        return self.origin + path


def _parse_body(content_type, data):
    """Return a request's JSON, or the fields of its form. A file is its name and its bytes."""
    if not content_type.startswith("multipart/form-data"):
        return json.loads(gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data or "null")
    form = {}
    for part in email.message_from_bytes(f"Content-Type: {content_type}\r\n\r\n".encode() + data).get_payload():
        name, value = part.get_param("name", header="Content-Disposition"), part.get_payload(decode=True)
        form[name] = (part.get_filename(), value) if part.get_filename() else value.decode()
    return form


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_any(self):
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = _parse_body(self.headers.get("Content-Type", ""), data)
        parts = urlsplit(self.path)
        path = unquote(parts.path).removeprefix(self.server.api_path)
        self.server.requests.append((self.command, path))
        failure = self.server.fail(self.command, self.path, body)
        if failure is None or failure.takes_effect:
            answer = self.server.answer(self.command, path, dict(parse_qsl(parts.query)), self.headers, body)
        if failure is None:
            self.reply(*answer)
        elif failure.how == "trickle":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\n")
            while not self.server.closing.wait(0.01):
                self.wfile.write(b" ")
        elif isinstance(failure.how, int):
            self.reply(failure.how, {"error": "Try later."}, failure.headers)
        else:
            if failure.how == "stall":
                self.server.closing.wait(5)
            self.connection.shutdown(socket.SHUT_RDWR)
            self.close_connection = True

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_any

    def reply(self, status, content, headers=None):
        if isinstance(content, bytes):
            data = content
        elif content is None:
            data = b""
        else:
            data = json.dumps(content).encode()
        self.send_response(status)
        for name, value in (
            {"Content-Type": "application/json", "Content-Length": len(data)} | (headers or {})
        ).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
