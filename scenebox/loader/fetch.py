"""Gets verified blocks from the cache or from the store, retrying failed requests and renewing expired URLs."""

import base64
import hashlib
import os
import random
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from scenebox.errors import IntegrityError, NotFound, PermissionDenied, SceneBoxError, Unavailable
from scenebox.loader.buffers import BLOCK_CAPACITY, BufferPool
from scenebox.loader.cache import BlockCache
from scenebox.loader.options import StreamOptions
from scenebox.loader.range_requests import ContentMismatch, RangeReader, TransientError, UrlRejected
from scenebox.loader.stats import LoaderStats
from scenebox.shards.index import decode_index
from scenebox.shards.manifest import Manifest, StoredFile, verify_manifest
from scenebox.shards.reader import inflate_into

_NEARLY_EXPIRED_SECONDS = 600
# Transient errors are retried for `retry_seconds`. The others get a number of attempts.
_MAX_ATTEMPTS = 3
_MAX_ATTEMPTS_WITH_RENEWAL = 6
_FIRST_BACKOFF_SECONDS = 0.05
_MAX_BACKOFF_SECONDS = 5.0
_jitter = random.SystemRandom()  # The global generator belongs to the user, who may have seeded it.


class FetchCancelled(Exception):
    """The loader was closed, so nobody wants the block any more."""


class ManifestHandle:
    """Holds a verified manifest, and replaces it when its URLs are renewed.

    All loaders of a `StreamableSet` and their threads share one. It can be pickled and forked.

    Attributes:
        manifest: The newest manifest.
        signed: That manifest's signed text.
        index: The block index. Unless the manifest includes it, it is None until a loader has fetched it.
    """

    def __init__(self, signed: str, public_key: str | bytes, renewal: Callable[[], str] | None) -> None:
        self.manifest = verify_manifest(signed, public_key)
        self.signed = signed
        inline_index = self.manifest.inline_index
        self.index: np.ndarray | None = decode_index(base64.b64decode(inline_index)) if inline_index else None
        self._public_key = public_key
        self._renewal = renewal
        # Each process has its own lock, because one that is held during a fork stays held in the child.
        self._locks_by_pid: dict[int, threading.Lock] = {}
        self._last_failure_at = 0.0
        self._last_failure_message = ""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_locks_by_pid": {}}

    @property
    def can_renew(self) -> bool:
        """Return whether there is a server to ask. A manifest that was read from a file has none."""
        return self._renewal is not None

    def renew(self, refused: Manifest) -> None:
        """Replace the manifest whose URL was refused, unless that has been done already.

        Of all the threads that call this at once, only the first asks the server. The others share its outcome.
        """
        called_at = time.time()
        with self._locks_by_pid.setdefault(os.getpid(), threading.Lock()):
            if self._renewal is None or self.manifest is not refused:
                return
            if self._last_failure_at > called_at:
                raise Unavailable(self._last_failure_message)
            try:
                signed = self._renewal()
            except Unavailable as error:
                self._last_failure_at = time.time()
                self._last_failure_message = str(error)
                raise
            renewed = verify_manifest(signed, self._public_key)
            if (renewed.snapshot, renewed.index.sha256) != (refused.snapshot, refused.index.sha256):
                raise IntegrityError(f"{refused.version} now has other shards than before. Get the set again.")
            self.manifest = renewed
            self.signed = signed

    def renew_if_nearly_expired(self) -> None:
        """Try to renew URLs that are about to go to other code, which cannot renew them when they are refused."""
        if self.manifest.expires_at - time.time() < _NEARLY_EXPIRED_SECONDS:
            with suppress(Unavailable):
                self.renew(self.manifest)


class BlockFetcher:
    """Returns blocks whose digests have been checked. Many threads may call it at once."""

    def __init__(self, handle: ManifestHandle, options: StreamOptions, stats: LoaderStats) -> None:
        self._handle = handle
        self._stats = stats
        self._retry_seconds = options.retry_seconds
        self._cache = None if options.cache_dir is None else BlockCache(options.cache_dir, options.cache_limit)
        self._reader = RangeReader(handle.manifest.index.url)
        self._closed = threading.Event()
        self._buffers = BufferPool(max_bytes=BLOCK_CAPACITY)

    def get_index(self) -> np.ndarray:
        """Return the block index, which is fetched only once for all loaders of a set."""
        if self._handle.index is None:
            file = self._handle.manifest.index
            data = self._get_verified(shard=None, offset=0, length=file.size, digest=bytes.fromhex(file.sha256))
            self._handle.index = decode_index(bytes(data))
        return self._handle.index

    def get_block(self, block_id: int, inflate: Callable[[memoryview, memoryview], None] = inflate_into) -> memoryview:
        """Return the uncompressed tar bytes of the block in this row of the index."""
        shard, _, offset, length, tar_length, digest = self.get_index()[block_id].item()
        stored = self._get_verified(shard, offset, length, digest)
        if self._handle.manifest.compression != "gzip":
            return stored
        tar = self._buffers.allocate(tar_length)
        inflate(tar, stored)
        return tar

    def close(self) -> None:
        """Cut all connections, and make every download that is under way raise."""
        self._closed.set()
        self._reader.close()

    def _get_verified(self, shard: int | None, offset: int, length: int, digest: bytes) -> memoryview:
        """Return a byte range of a shard, or of the block index if `shard` is None."""
        if self._cache and (cached := self._cache.get(digest)) is not None:
            self._stats.add(bytes_from_cache=length)
            return memoryview(cached)
        data = self._download(shard, offset, length, digest)
        if self._cache:
            self._cache.put(digest, data)
        return data

    def _download(self, shard: int | None, offset: int, length: int, digest: bytes) -> memoryview:
        data = self._buffers.allocate(length)
        failures: Counter[type] = Counter()
        deadline = time.monotonic() + self._retry_seconds
        while not self._closed.is_set():
            manifest = self._handle.manifest
            file = manifest.index if shard is None else manifest.shards[shard]
            try:
                try:
                    self._reader.read_into(data, file.url, offset, file.size)
                except UrlRejected:
                    self._renew_urls(manifest)
                    raise
                self._stats.add(bytes_fetched=length)
                if hashlib.sha256(data).digest() == digest:
                    return data
                raise ContentMismatch(f"the block at byte {offset:,} does not match its digest")
            except (TransientError, UrlRejected, ContentMismatch) as error:
                failures[type(error)] += 1
                if self._should_give_up(error, failures[type(error)], deadline):
                    raise self._to_public_error(error, manifest, file, failures.total()) from None
                pause = _backoff_seconds(error, failures.total(), deadline)
            if not self._closed.wait(pause):
                self._stats.add(retries=1)
        raise FetchCancelled

    def _renew_urls(self, refused: Manifest) -> None:
        try:
            self._handle.renew(refused)
        except Unavailable as error:
            raise TransientError(f"its URL was refused, and could not be renewed. {error}") from None

    def _should_give_up(self, error: Exception, failures_of_this_type: int, deadline: float) -> bool:
        if isinstance(error, TransientError):
            return time.monotonic() >= deadline
        if isinstance(error, UrlRejected) and self._handle.can_renew:
            return failures_of_this_type >= _MAX_ATTEMPTS_WITH_RENEWAL
        return failures_of_this_type >= _MAX_ATTEMPTS

    def _to_public_error(self, error: Exception, manifest: Manifest, file: StoredFile, attempts: int) -> SceneBoxError:
        """Return the exception that the user sees, which names the file and says what to do."""
        kind = "block index" if file is manifest.index else "shard"
        name = f"{kind} {file.name} of {manifest.version}"
        rebuild = "get_streamable_set(force_recreate=True) builds it again."
        if isinstance(error, ContentMismatch):
            return IntegrityError(f"The {name} is damaged: {error}. {rebuild}")
        if not isinstance(error, UrlRejected):
            return Unavailable(f"The {name} could not be fetched in {attempts} attempts: {error}")
        if error.status == 404:
            return NotFound(f"The {name} is not in the store. {rebuild}")
        if self._handle.can_renew:
            return PermissionDenied(f"The store refuses the {name} ({error}), even with renewed URLs.")
        return PermissionDenied(
            f"The store refuses the {name} ({error}). The saved manifest's URLs have probably expired; save a new one."
        )


def _backoff_seconds(error: Exception, attempts: int, deadline: float) -> float:
    """Return a pause that doubles with each attempt, or the longer one that the store asked for, up to the deadline."""
    doublings = min(attempts - 1, 10)
    backoff = min(_FIRST_BACKOFF_SECONDS * 2**doublings, _MAX_BACKOFF_SECONDS) * _jitter.uniform(0.5, 1)
    retry_after = error.retry_after if isinstance(error, TransientError) else 0
    return max(backoff, min(retry_after, deadline - time.monotonic()))
