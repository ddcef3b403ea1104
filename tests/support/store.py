"""Packs samples and serves them from a loopback store that can be told to fail. It needs no SceneBox server."""

import hashlib
import http.server
import io
import mmap
import socket
import struct
import threading
import time
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from curation.formats.images import read_image_info
from scenebox.loader import StreamableSet
from scenebox.loader.frames import FRAME_COLUMNS
from scenebox.loader.handle import ManifestHandle
from scenebox.loader.units import open_version
from scenebox.shards.documents import decode_asset_info, encode_document
from scenebox.shards.index import encode_index
from scenebox.shards.manifest import Manifest, PartEntry, PlanManifest, StoredFile, sign_manifest
from scenebox.shards.plans import Column, FileRef, PartPlan, encode_document_block
from scenebox.shards.writer import ShardWriter, tar_member
from tests.support.images import encoded, picture

KEY = Ed25519PrivateKey.generate()
PUBLIC_KEY = KEY.public_key().public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)


def numbered_samples(count, padding=0, size=(16, 12)):
    """Yield `(media, metadata, annotations)` for each sample. Sample `n` has the field `n` and shows `picture(n % 50)`.

    Padding is added to each file, which makes a set large at little cost. No two files are equal.
    """
    files = [encoded(picture(seed, size)) + bytes(padding) for seed in range(50)]
    for n in range(count):
        box = {"label": "ab"[n % 2], "label_index": n % 2, "type": "box", "attributes": {}, "bbox": [2, 3, 4, 6]}
        yield files[n % 50] + n.to_bytes(4), {"n": n}, [box]


def numbers_in(batches):
    """Return the field `n` of each sample in the batches."""
    return [entry["n"] for _, metadata, _ in batches for entry in metadata]


class RangeRequest(NamedTuple):
    """A request for the block that starts at this offset in the named file."""

    name: str
    offset: int


class FakeStore(http.server.ThreadingHTTPServer):
    """An HTTP server of shards, whose URLs expire.

    Attributes:
        url: The address that newly signed manifests give for the store.
        files: The bytes of each file, by name. The shards come first.
        served: The name, offset and length of each range that was served without a fault.
        fault: A function of each `RangeRequest` for a shard. It may return an HTTP status, or the name of a fault
            method of `_Handler`. If it returns None, the range is served.
        url_seconds: How long the URLs in a newly signed manifest last.
        expired_up_to: URLs whose expiry is at or before this time are refused, whatever the clock says.
        refused: The number of requests that got an error status.
    """

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.served = []
        self.fault = lambda request: None
        self.url_seconds = 3_600
        self.expired_up_to = 0
        # This counter lies in shared memory, because forked workers sign their own renewals.
        self._signed_count = memoryview(mmap.mmap(-1, 8)).cast("q")
        self.refused = 0
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Print nothing, because loaders hang up on purpose."""

    @property
    def bytes_served(self):
        return sum(length for _, _, length in self.served)

    @property
    def renewals(self):
        """Return the number of manifests that have been signed, counting the first."""
        return self._signed_count[0]

    def expire_urls(self):
        """Refuse all URLs that have been signed so far, without waiting for their time to pass."""
        self.expired_up_to = time.time() + self.url_seconds

    def pack(
        self,
        samples,
        per_shard=100,
        block_bytes=20_000,
        gzip=False,
        version="s@v1",
        renewable=True,
        format=2,
        unit="asset",
    ):
        """Write the samples into shards, and return their `StreamableSet`. With `gzip`, the format is 1.

        A sample's metadata may bring its own `asset`, to describe a file wrongly or one that cannot be read.
        """
        documents, sizes, assets_by_media = [], set(), {}
        for number, (media, metadata, annotations) in enumerate(samples):
            if (key := (len(media), media[:1_000])) not in assets_by_media or "asset" in metadata:
                assets_by_media[key] = metadata.get("asset") or read_image_info(media)
            asset = {"type": "image"} | assets_by_media[key] | {"id": str(number), "uri": f"/images/{number}.jpg"}
            sizes.add((asset.get("height"), asset.get("width")))
            documents.append((number, media, encode_document(metadata | {"asset": asset}, annotations)))
        shards = [documents[start : start + per_shard] for start in range(0, len(documents), per_shard)]
        describe = (
            self._write_format_1(shards, block_bytes, gzip)
            if gzip or format == 1
            else self._write_format_2(shards, block_bytes, FRAME_COLUMNS if unit == "frame" else ())
        )

        def sign():
            self._signed_count[0] += 1
            manifest = describe(
                project="p",
                version=version,
                snapshot=hashlib.sha256(version.encode()).hexdigest(),
                classes=["a", "b"],
                label_sources=["ground_truth"],
                samples=len(documents),
                image_size=list(next(iter(sizes))) if len(sizes) == 1 else None,
                expires_at=int(time.time() + self.url_seconds),
            )
            return sign_manifest(manifest, KEY)

        if unit != "asset":
            return StreamableSet.from_source(open_version(ManifestHandle(sign(), PUBLIC_KEY, sign), unit=unit))
        return StreamableSet(sign(), PUBLIC_KEY, sign if renewable else None)

    def _write_format_1(self, shards, block_bytes, gzip):
        """Write self-contained shards, and return a function that makes their manifest from its common fields."""
        counts, tables = {}, []
        for samples in shards:
            writer = ShardWriter(file := io.BytesIO(), gzip, block_bytes)
            for number, media, document in samples:
                writer.add(str(number), "jpg", media, document)
            written = writer.finish()
            counts[self._add_file(file.getvalue(), ".tar")] = written.samples
            tables.append(written.block_table)
        index = self._add_file(encode_index(tables), ".index")
        return lambda **fields: Manifest(
            compression="gzip" if gzip else "none",
            index=self._describe_file(index),
            shards=[self._describe_file(name, count) for name, count in counts.items()],
            **fields,
        )

    def _write_format_2(self, shards, block_bytes, column_names):
        """Do the same with a media shard and a part for each list of samples."""
        tars = [[tar_member(str(number), media) for number, media, _ in samples] for samples in shards]
        names = [self._add_file(b"".join(members), ".tar") for members in tars]
        parts = []
        for samples, members, shard in zip(shards, tars, list(names), strict=True):
            size = sum(map(len, members)) + sum(len(document) for _, _, document in samples)
            step = max(1, block_bytes * len(samples) // size)
            entries = [(number, hashlib.sha256(media).digest(), document) for number, media, document in samples]
            blocks = [encode_document_block(entries[start : start + step]) for start in range(0, len(samples), step)]
            names.append(self._add_file(b"".join(blocks), ".documents"))
            plan = PartPlan(
                files=[FileRef(name, len(self.files[name])) for name in (names[-1], shard)],
                block_rows=np.array([*range(0, len(samples), step), len(samples)]),
                block_offsets=np.cumsum([0, *map(len, blocks)]),
                block_digests=np.array([hashlib.sha256(block).digest() for block in blocks], "V32"),
                shards=np.ones(len(samples), int),
                offsets=np.cumsum([512, *map(len, members)])[:-1],
                lengths=np.array([len(media) for _, media, _ in samples]),
            )
            names.append(self._add_file(plan.encode(), ".plan"))
            parts.append(PartEntry(names[-1], len(self.files[names[-1]]), len(samples), size, step))
        columns = {name: [self._write_column(samples, name) for samples in shards] for name in column_names}
        names += [name for files in columns.values() for name, _ in files]
        return lambda **fields: PlanManifest(
            selection="",
            parts=parts,
            columns=columns,
            urls={name: self._describe_file(name).url for name in names},
            **fields,
        )

    def _write_column(self, samples, path):
        """Write the samples' values of one field under `asset`, and return the file's name and size."""
        found = [decode_asset_info(document).get(path.removeprefix("asset.")) for _, _, document in samples]
        values = [value for value in dict.fromkeys(found) if value is not None]
        counts = np.array([value is not None for value in found], "<u4")
        codes = np.array([values.index(value) for value in found if value is not None], "<u4")
        data = Column(values, counts, codes, np.empty(0, bool)).encode()
        return [self._add_file(data, ".column"), len(data)]

    def _add_file(self, data, suffix):
        name = hashlib.sha256(data).hexdigest() + suffix
        self.files[name] = data
        return name

    def _describe_file(self, name, samples=0):
        url = f"{self.url}/{name}?{time.time() + self.url_seconds}"
        return StoredFile(name, len(self.files[name]), name.partition(".")[0], url, samples)


class _Handler(http.server.BaseHTTPRequestHandler):
    """Serves one range, or commits a fault. The methods after `respond` are the faults."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        name, _, expiry = self.path.rpartition("/")[2].partition("?")
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        data = self.server.files[name]
        self.whole = data
        self.part = data[first : last + 1]
        self.range_headers = {"Content-Range": f"bytes {first}-{last}/{len(data)}"}
        fault = None
        if float(expiry) <= max(time.time(), self.server.expired_up_to):
            fault = 403
        elif name.endswith(".tar"):
            fault = self.server.fault(RangeRequest(name, first))
        if isinstance(fault, str):
            getattr(self, fault)()
        elif fault:
            self.server.refused += 1
            self.respond(fault, b"<Error/>", {"Retry-After": "1"} if fault == 429 else {})
        else:
            self.server.served.append((name, first, len(self.part)))
            self.respond(206, self.part, self.range_headers)

    def respond(self, status, body, headers, content_length=None):
        self.send_response(status)
        for name, value in {"Content-Length": content_length or len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True

    def short_body(self):
        self.respond(206, self.part[:100], self.range_headers, content_length=len(self.part))
        self.close_connection = True

    def corrupt(self):
        self.respond(206, self.part[:-1] + bytes([self.part[-1] ^ 1]), self.range_headers)

    def ignore_range(self):
        self.respond(200, self.whole, {})

    def stall(self):
        with suppress(OSError):
            self.connection.recv(1)  # This blocks until the loader hangs up.
        self.close_connection = True

    def trickle(self):
        self.respond(206, b"", self.range_headers, content_length=len(self.part))
        for byte in self.part:
            if self.server.closing.wait(0.05):
                break
            self.wfile.write(bytes([byte]))
