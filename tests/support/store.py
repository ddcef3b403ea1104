"""A packed set on a loopback store that can be told to fail. It needs no SceneBox server."""

import hashlib
import http.server
import io
import json
import socket
import struct
import threading
import time
from contextlib import suppress

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from curation.formats.images import read_image_facts
from scenebox.loader import StreamableSet
from scenebox.shards.index import encode_index
from scenebox.shards.manifest import Manifest, StoredFile, sign_manifest
from scenebox.shards.writer import ShardWriter
from tests.support.images import encoded, picture

KEY = Ed25519PrivateKey.generate()
PUBLIC_KEY = KEY.public_key().public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)


def numbered_samples(count, padding=0, size=(16, 12)):
    """Sample `n` has the metadata `n` and shows `picture(n % 50)`. Padding makes a set large at little cost."""
    files = [encoded(picture(seed, size)) + bytes(padding) for seed in range(50)]
    for n in range(count):
        box = {"label": "ab"[n % 2], "label_index": n % 2, "type": "box", "attributes": {}, "bbox": [2, 3, 4, 6]}
        yield files[n % 50], {"n": n}, [box]


def numbers_in(batches):
    return [entry["n"] for _, metadata, _ in batches for entry in metadata]


class FakeStore(http.server.ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files, self.served = {}, []
        self.fault = lambda request: None
        """Gets each request for a shard, and may name a fault of `_Handler` or an HTTP status."""
        self.url_seconds, self.renewals, self.refused = 3_600, 0, 0
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Loaders hang up on purpose."""

    @property
    def bytes_served(self):
        return sum(length for _, _, length in self.served)

    def pack(self, samples, per_shard=100, block_bytes=20_000, gzip=False, version="s@v1", renewable=True):
        samples, shards, tables, sizes, facts_of = list(samples), [], [], set(), {}
        for start in range(0, len(samples), per_shard):
            file = io.BytesIO()
            writer = ShardWriter(file, gzip, block_bytes)
            for number, (media, metadata, annotations) in enumerate(samples[start : start + per_shard], start):
                if id(media) not in facts_of:
                    facts_of[id(media)] = metadata.get("asset") or read_image_facts(media)
                facts = facts_of[id(media)]
                facts = facts | {"id": str(number), "uri": f"/images/{number}.jpg", "type": "image"}
                sizes.add((facts["height"], facts["width"]))
                document = {"metadata": metadata | {"asset": facts}}
                writer.add(str(number), "jpg", media, json.dumps(document | {"annotations": annotations}).encode())
            written = writer.finish()
            shards.append((self._keep(file.getvalue(), ".tar"), written.samples))
            tables.append(written.block_table)
        index = self._keep(encode_index(tables), ".index")

        def signed():
            self.renewals += 1
            manifest = Manifest(
                project="p",
                version=version,
                snapshot=hashlib.sha256(version.encode()).hexdigest(),
                classes=["a", "b"],
                label_sources=["ground_truth"],
                samples=len(samples),
                image_size=list(*sizes) if len(sizes) == 1 else None,
                compression="gzip" if gzip else "none",
                index=self._stored(index),
                shards=[self._stored(*shard) for shard in shards],
                expires_at=int(time.time() + self.url_seconds),
            )
            return sign_manifest(manifest, KEY)

        return StreamableSet(signed(), PUBLIC_KEY, signed if renewable else None)

    def _keep(self, data, suffix):
        name = hashlib.sha256(data).hexdigest() + suffix
        self.files[name] = data
        return name

    def _stored(self, name, samples=0):
        url = f"http://127.0.0.1:{self.server_port}/{name}?{time.time() + self.url_seconds}"
        return StoredFile(name, len(self.files[name]), name.partition(".")[0], url, samples)


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        name, _, expiry = self.path[1:].partition("?")
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        data = self.server.files[name]
        self.part, self.whole = data[first : last + 1], data
        self.range = {"Content-Range": f"bytes {first}-{last}/{len(data)}"}
        fault = 403 if time.time() > float(expiry) else name.endswith(".tar") and self.server.fault((name, first))
        if isinstance(fault, str):
            getattr(self, fault)()
        elif fault:
            self.server.refused += 1
            self.answer(fault, b"<Error/>", {"Retry-After": "1"} if fault == 429 else {})
        else:
            self.server.served.append((name, first, len(self.part)))
            self.answer(206, self.part, self.range)

    def answer(self, status, body, headers, announced=None):
        self.send_response(status)
        for name, value in {"Content-Length": announced or len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True

    def short_body(self):
        self.answer(206, self.part[:100], self.range, announced=len(self.part))
        self.close_connection = True

    def corrupt(self):
        self.answer(206, self.part[:-1] + bytes([self.part[-1] ^ 1]), self.range)

    def ignore_range(self):
        self.answer(200, self.whole, {})

    def stall(self):
        with suppress(OSError):
            self.connection.recv(1)  # Until the loader hangs up.
        self.close_connection = True

    def trickle(self):
        self.answer(206, b"", self.range, announced=len(self.part))
        for byte in self.part:
            if self.server.closing.wait(0.05):
                break
            self.wfile.write(bytes([byte]))
