"""Gets verified blocks: from the cache, or from the store with retries and renewed URLs."""

import hashlib
import random
import threading
import time
from collections import Counter
from collections.abc import Callable

import numpy as np

from scenebox.errors import IntegrityError, NotFound, PermissionDenied, SceneBoxError, Unavailable
from scenebox.loader.buffers import BLOCK_CAPACITY, Buffers
from scenebox.loader.cache import BlockCache
from scenebox.loader.links import Links
from scenebox.loader.options import StreamOptions
from scenebox.loader.range_requests import Passing, RangeReader, Refused, WrongBytes
from scenebox.loader.stats import LoaderStats
from scenebox.loader.threads import Closed
from scenebox.shards.index import decode_index
from scenebox.shards.manifest import Manifest, StoredFile
from scenebox.shards.reader import inflate_into

_MOST_WRONG_ANSWERS = 3
_MOST_REFUSALS = 6
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 5.0
_jitter = random.SystemRandom()  # The global generator is the caller's, and may be seeded.


class Fetcher:
    def __init__(self, links: Links, options: StreamOptions, stats: LoaderStats) -> None:
        self._links, self._stats, self._retry_seconds = links, stats, options.retry_seconds
        self._cache = None if options.cache_dir is None else BlockCache(options.cache_dir, options.cache_limit)
        self._reader = RangeReader(links.manifest.index.url)
        self._closed = threading.Event()
        self._buffers = Buffers(largest=BLOCK_CAPACITY)

    def index(self) -> np.ndarray:
        if self._links.index is None:
            file = self._links.manifest.index
            self._links.index = decode_index(bytes(self._verified(None, 0, file.size, bytes.fromhex(file.sha256))))
        return self._links.index

    def block(self, number: int, inflate: Callable[[memoryview, memoryview], None] = inflate_into) -> memoryview:
        """The block's part of the tar, inflated if need be."""
        shard, _, offset, length, tar_length, digest = self.index()[number].item()
        stored = self._verified(shard, offset, length, digest)
        if self._links.manifest.compression != "gzip":
            return stored
        inflate(tar := self._buffers.take(tar_length), stored)
        return tar

    def close(self) -> None:
        self._closed.set()
        self._reader.close()

    def _verified(self, shard: int | None, offset: int, length: int, digest: bytes) -> memoryview:
        if self._cache and (cached := self._cache.get(digest)) is not None:
            self._stats.add(bytes_from_cache=length)
            return memoryview(cached)
        data = self._download(shard, offset, length, digest)
        if self._cache:
            self._cache.put(digest, data)
        return data

    def _download(self, shard: int | None, offset: int, length: int, digest: bytes) -> memoryview:
        data = self._buffers.take(length)
        faults: Counter[type] = Counter()
        deadline = time.monotonic() + self._retry_seconds
        while not self._closed.is_set():
            manifest = self._links.manifest
            file = manifest.index if shard is None else manifest.shards[shard]
            try:
                try:
                    self._reader.read_into(data, file.url, offset, file.size)
                except Refused:
                    self._renew(manifest)
                    raise
                self._stats.add(bytes_fetched=length)
                if hashlib.sha256(data).digest() == digest:
                    return data
                raise WrongBytes(f"the block at byte {offset:,} does not match its digest")
            except (Passing, Refused, WrongBytes) as fault:
                faults[type(fault)] += 1
                if self._is_lasting(fault, faults[type(fault)], deadline):
                    raise self._error(fault, manifest, file, faults.total()) from None
                pause = min(_FIRST_PAUSE * 2 ** min(faults.total() - 1, 10), _LONGEST_PAUSE) * _jitter.uniform(0.5, 1)
                asked = min(getattr(fault, "retry_after", 0), deadline - time.monotonic())
            if not self._closed.wait(max(pause, asked)):
                self._stats.add(retries=1)
        raise Closed

    def _renew(self, refused: Manifest) -> None:
        try:
            self._links.renew(refused)
        except Unavailable as error:
            raise Passing(f"its URL was refused, and could not be renewed. {error}") from None

    def _is_lasting(self, fault: Exception, times: int, deadline: float) -> bool:
        if isinstance(fault, Passing):
            return time.monotonic() >= deadline
        return times >= (
            _MOST_REFUSALS if isinstance(fault, Refused) and self._links.can_renew else _MOST_WRONG_ANSWERS
        )

    def _error(self, fault: Exception, manifest: Manifest, file: StoredFile, attempts: int) -> SceneBoxError:
        what = f"{'block index' if file is manifest.index else 'shard'} {file.name} of {manifest.version}"
        rebuild = "get_streamable_set(force_recreate=True) builds it again."
        if isinstance(fault, WrongBytes):
            return IntegrityError(f"The {what} is damaged: {fault}. {rebuild}")
        if not isinstance(fault, Refused):
            return Unavailable(f"The {what} could not be fetched in {attempts} attempts: {fault}")
        if fault.status == 404:
            return NotFound(f"The {what} is not in the store. {rebuild}")
        if self._links.can_renew:
            return PermissionDenied(f"The store refuses the {what} ({fault}), even with renewed URLs.")
        return PermissionDenied(
            f"The store refuses the {what} ({fault}). The saved manifest's URLs have probably expired; save a new one."
        )
