"""What the stand-ins for hosted vendors share: a loopback server that can be told to fail, and an annotator's moves.

They follow the vendors' documentation and SDKs, and use none of the connectors' code.
"""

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
MOMENT = "2026-01-01T00:00:00Z"


@dataclass
class Shape:
    """As an annotator sees it: a box has two corners, and a mask has pixels instead of points."""

    type: str
    label: str
    points: list = field(default_factory=list)
    attributes: dict = field(default_factory=dict)
    pixels: np.ndarray | None = None


@dataclass(frozen=True)
class Failure:
    how: int | str
    """A status, "reset" or "stall"."""
    takes_effect: bool = False
    headers: dict = field(default_factory=dict)


class Refusal(Exception):
    def __init__(self, status, message):
        self.status, self.message = status, message


def route(method, pattern):
    def mark(function):
        function.route = method, re.compile(pattern)
        return function

    return mark


def download(url):
    assert urlsplit(url).hostname == "127.0.0.1"
    answer = urllib3.request("GET", url, retries=False)
    return answer.status, answer.data


def asset_id_in(url):
    return url.rpartition("/")[2].partition(".")[0]


class Double(ThreadingHTTPServer):
    """Tasks are addressed by asset id. Of several for one asset, the annotator takes the newest."""

    daemon_threads = True
    api_path = ""
    fetch = staticmethod(download)

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = self.origin + self.api_path
        self.requests, self.mistakes, self.files = [], [], {}
        self.fail = lambda method, target, body: None
        self.lock, self.closing = threading.RLock(), threading.Event()
        self._routes = [getattr(self, name) for name in dir(self) if hasattr(getattr(type(self), name, None), "route")]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()
        assert self.mistakes == []

    def handle_error(self, *_):
        """A client that has given up is no news."""

    def answer(self, method, path, query, headers, body):
        if path in self.files:
            return 200, self.files[path]
        try:
            if headers.get("Authorization") != self.authorization:
                raise Refusal(401, f"Invalid key {headers.get('Authorization')}")
            for handler in self._routes:
                if handler.route[0] == method and (match := handler.route[1].fullmatch(path)):
                    with self.lock:
                        result = handler(*match.groups(), query=query, body=body)
                        return result if isinstance(result, tuple) else (200, result)
            raise LookupError(f"No route for {method} {path}")
        except Refusal as refusal:
            return refusal.status, {"error": refusal.message, "detail": refusal.message}
        except Exception:
            self.mistakes.append(traceback.format_exc())
            return 418, {}

    def picture_at(self, url):
        """As stored: a vendor cannot be trusted to heed an EXIF orientation."""
        status, data = (200, self.files[path]) if (path := urlsplit(url).path) in self.files else self.fetch(url)
        assert status == 200, data
        return Image.open(io.BytesIO(data))

    def image(self, asset_id):
        return self.picture_at(self.link(asset_id))

    def keep_picture(self, pixels):
        Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
        self.files[path := f"/pictures/{len(self.files)}.png"] = file.getvalue()
        return self.origin + path


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_any(self):
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = json.loads(gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data or "null")
        parts = urlsplit(self.path)
        path = unquote(parts.path).removeprefix(self.server.api_path)
        self.server.requests.append((self.command, path))
        failure = self.server.fail(self.command, self.path, body)
        if failure is None or failure.takes_effect:
            status, content = self.server.answer(self.command, path, dict(parse_qsl(parts.query)), self.headers, body)
        if failure is None:
            self.reply(status, content, {})
        elif isinstance(failure.how, int):
            self.reply(failure.how, {"error": "Try later."}, failure.headers)
        else:
            self.server.closing.wait(5 * (failure.how == "stall"))
            self.connection.shutdown(socket.SHUT_RDWR)
            self.close_connection = True

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_any

    def reply(self, status, content, headers):
        data = content if isinstance(content, bytes) else b"" if content is None else json.dumps(content).encode()
        self.send_response(status)
        for name, value in ({"Content-Type": "application/json", "Content-Length": len(data)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
