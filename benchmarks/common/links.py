"""A read-only S3 server on loopback that behaves like a network link. Each folder of its root is a bucket."""

import bisect
import functools
import http.server
import multiprocessing
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit
from xml.sax.saxutils import escape

_SLICE_BYTES = 256 * 2**10
_MODIFIED = "2024-01-01T00:00:00.000Z"


@dataclass(frozen=True)
class Link:
    """The delays and the speed of a simulated network link. Each connection gets the whole speed."""

    connect_seconds: float
    request_seconds: float
    bytes_per_second: float


LINKS = {"near": Link(0.015, 0.030, 80e6), "far": Link(0.064, 0.064, 10e6)}


def s3_environment(url: str) -> dict[str, str]:
    """Return the variables that point every SDK at the link, and at nothing else."""
    return {
        **dict.fromkeys(["AWS_ENDPOINT_URL", "S3_ENDPOINT_URL"], url),
        **dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "benchmark"),
        **dict.fromkeys(["AWS_DEFAULT_REGION", "AWS_REGION"], "us-east-1"),
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ALLOW_HTTP": "true",
        "LITDATA_DISABLE_VERSION_CHECK": "1",
    }


@contextmanager
def serving(root: Path, link: Link) -> Iterator[str]:
    """Serve the folder, and yield the URL. The server runs in a process of its own, on the cores being measured."""
    with _Server(root, link) as server:
        process = multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True)
        process.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            process.kill()
            process.join()


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 1_024

    def __init__(self, root: Path, link: Link) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.link = root, link

    def handle_error(self, *_: Any) -> None:
        """Print nothing, because loaders hang up when they have what they need."""


@functools.cache
def _list_keys(bucket: Path) -> list[str]:
    paths = (os.path.join(folder, name) for folder, _, names in os.walk(bucket) for name in names)
    return sorted(path.removeprefix(f"{bucket}/") for path in paths)


def _etag(status: os.stat_result) -> str:
    return f'"{status.st_ino:016x}{status.st_size:016x}"'


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def setup(self) -> None:
        time.sleep(self.server.link.connect_seconds)
        super().setup()

    def log_message(self, *_: Any) -> None:
        pass

    def do_GET(self) -> None:
        time.sleep(self.server.link.request_seconds)
        url = urlsplit(self.path)
        path = self.server.root / unquote(url.path).strip("/")
        if "list-type" in url.query:
            self._send_listing(path, {name: value for name, [value] in parse_qs(url.query).items()})
        elif ".." not in path.parts and path.is_file():
            self._send_file(path)
        else:
            self._send_head(404, 0, {})

    do_HEAD = do_GET

    def _send_head(self, status: int, length: int, headers: dict[str, str]) -> None:
        self.send_response_only(status)
        for name, value in {"Content-Length": str(length), **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def _send_file(self, path: Path) -> None:
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            start, stop = 0, status.st_size
            headers = {"ETag": _etag(status), "Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}
            if byte_range := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
                start, stop = int(byte_range[1]), min(int(byte_range[2] or stop) + 1, stop)
                headers["Content-Range"] = f"bytes {start}-{stop - 1}/{status.st_size}"
            self._send_head(206 if byte_range else 200, stop - start, headers)
            if self.command == "HEAD":
                return
            due = time.perf_counter()
            for offset in range(start, stop, _SLICE_BYTES):
                length = min(_SLICE_BYTES, stop - offset)
                # A reader that pauses earns no burst afterwards, beyond what a socket's buffers hold.
                due = max(due, time.perf_counter() - 0.01) + length / self.server.link.bytes_per_second
                time.sleep(max(0, due - time.perf_counter()))
                self.connection.sendfile(file, offset, length)

    def _send_listing(self, bucket: Path, query: dict[str, str]) -> None:
        keys, prefix = _list_keys(bucket), query.get("prefix", "")
        after = query.get("continuation-token") or query.get("start-after", "")
        start = max(bisect.bisect_right(keys, after), bisect.bisect_left(keys, prefix))
        max_keys = int(query.get("max-keys", 1_000))
        page = [key for key in keys[start : start + max_keys] if key.startswith(prefix)]
        items = "".join(
            f"<Contents><Key>{escape(key)}</Key><Size>{status.st_size}</Size><ETag>{_etag(status)}</ETag>"
            f"<LastModified>{_MODIFIED}</LastModified></Contents>"
            for key, status in ((key, (bucket / key).stat()) for key in page)
        )
        token = f"<NextContinuationToken>{escape(page[-1])}</NextContinuationToken>" if len(page) == max_keys else ""
        truncated = f"<IsTruncated>{'true' if token else 'false'}</IsTruncated>"
        body = f"<ListBucketResult>{truncated}{token}{items}</ListBucketResult>".encode()
        self._send_head(200, len(body), {"Content-Type": "application/xml"})
        self.wfile.write(body)
