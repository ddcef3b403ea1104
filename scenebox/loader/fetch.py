"""Gets verified bytes from the cache or from the store, retrying failed requests and renewing expired URLs."""

import hashlib
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from scenebox.errors import IntegrityError, NotFound, PermissionDenied, SceneBoxError, Unavailable
from scenebox.loader.buffers import BufferPool, create_block_pool
from scenebox.loader.cache import BlockCache
from scenebox.loader.handle import ManifestHandle
from scenebox.loader.options import StreamOptions
from scenebox.loader.range_requests import ContentMismatch, RangeReader, TransientError, UrlRejected
from scenebox.loader.stats import LoaderStats
from scenebox.shards.manifest import AnyManifest
from scenebox.shards.plans import FileRef

_FILE_KINDS = {"index": "block index", "plan": "plan", "documents": "document file", "column": "column file"}
# Transient errors are retried for `retry_seconds`. The others get a number of attempts.
_MAX_ATTEMPTS = 3
_MAX_ATTEMPTS_WITH_RENEWAL = 6
_FIRST_BACKOFF_SECONDS = 0.05
_MAX_BACKOFF_SECONDS = 5.0
_jitter = random.SystemRandom()  # The global generator belongs to the user, who may have seeded it.


class FetchCancelled(Exception):
    """The loader was closed, so nobody wants the block any more."""


class FilesMoved(Exception):
    """The server has packed the version anew, so a request must be planned again."""


class Downloader:
    """Returns parts of one version's files whose digests have been checked. Many threads may call it at once.

    A method that is given a `layout` raises `FilesMoved` once that is no longer the handle's.
    """

    def __init__(
        self,
        handle: ManifestHandle,
        options: StreamOptions | None = None,
        stats: LoaderStats | None = None,
        buffers: BufferPool | None = None,
        reader: RangeReader | None = None,
    ) -> None:
        options = options or StreamOptions()
        self._handle = handle
        self._stats = stats or LoaderStats()
        self._retry_seconds = options.retry_seconds
        self._cache = None if options.cache_dir is None else BlockCache(options.cache_dir, options.cache_limit)
        self._reader = reader or RangeReader(handle.any_url)
        self._closed = threading.Event()
        self.buffers = buffers or create_block_pool()

    def get_file(self, file: FileRef, layout: int | None = None) -> memoryview:
        return self.get(file, 0, file.size, file.digest, layout)

    def get(self, file: FileRef, offset: int, length: int, digest: bytes, layout: int | None = None) -> memoryview:
        """Return a byte range of a file, which has this digest."""
        [buffer], _ = self.get_media(file, [offset], [length], lambda: [digest], layout)
        return memoryview(buffer)

    def get_media(
        self,
        file: FileRef,
        offsets: Sequence[int],
        lengths: Sequence[int],
        get_digests: Callable[[], Sequence[bytes]],
        layout: int | None,
    ) -> tuple[Sequence[bytes | memoryview], Sequence[int]]:
        """Fetch ascending byte ranges in one request. Return, for each, a buffer that holds it and its start there.

        `get_digests` may wait for the network, so it is called as late as possible.
        """
        buffers: list[Any] = [None] * len(offsets)
        if self._cache:
            buffers = list(map(self._cache.get, get_digests()))
            self._stats.add(bytes_from_cache=sum(map(len, filter(None, buffers))))
        starts = [0] * len(offsets)
        missing = [index for index, buffer in enumerate(buffers) if buffer is None]
        if not missing:
            return buffers, starts
        first, last = missing[0], missing[-1]
        for index in missing:
            starts[index] = offsets[index] - offsets[first]

        def list_parts(data: memoryview) -> Iterator[tuple[int, bytes, memoryview]]:
            digests = get_digests()
            return ((offsets[i], digests[i], data[starts[i] : starts[i] + lengths[i]]) for i in missing)

        def check(data: memoryview) -> None:
            for offset, digest, part in list_parts(data):
                if hashlib.sha256(part).digest() != digest:
                    raise ContentMismatch(f"the block at byte {offset:,} does not match its digest")

        data = self._download(file, offsets[first], starts[last] + lengths[last], check, layout)
        if self._cache:
            self._cache.put((digest, part) for _, digest, part in list_parts(data))
        return [data if buffer is None else buffer for buffer in buffers], starts

    def close(self) -> None:
        """Cut all connections, and make every download that is under way raise."""
        self._closed.set()
        self._reader.close()

    def _download(
        self, file: FileRef, offset: int, length: int, check: Callable[[memoryview], None], layout: int | None
    ) -> memoryview:
        data = self.buffers.allocate(length)
        failures: Counter[type] = Counter()
        deadline = time.monotonic() + self._retry_seconds
        while not self._closed.is_set():
            if layout not in (None, self._handle.layout):
                raise FilesMoved
            manifest = self._handle.manifest
            try:
                try:
                    if length:
                        self._reader.read_into(data, self._get_url(file), offset, file.size)
                except UrlRejected:
                    self._renew_urls(manifest)
                    raise
                self._stats.add(bytes_fetched=length)
                check(data)
                return data
            except (TransientError, UrlRejected, ContentMismatch) as error:
                failures[type(error)] += 1
                if self._should_give_up(error, failures[type(error)], deadline):
                    raise self._to_public_error(error, manifest, file, failures.total()) from None
                pause = _backoff_seconds(error, failures.total(), deadline)
            if not self._closed.wait(pause):
                self._stats.add(retries=1)
        raise FetchCancelled

    def _get_url(self, file: FileRef) -> str:
        try:
            url = self._handle.get_url(file.name)
        except Unavailable as error:
            raise TransientError(f"its URL could not be signed. {error}") from None
        if url is None:
            raise UrlRejected(404)
        return url

    def _renew_urls(self, refused: AnyManifest) -> None:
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

    def _to_public_error(self, error: Exception, manifest: AnyManifest, file: FileRef, attempts: int) -> SceneBoxError:
        """Return the exception that the user sees, which names the file and says what to do."""
        kind = _FILE_KINDS.get(file.name.rpartition(".")[2], "shard")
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
