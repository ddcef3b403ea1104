"""Gets verified bytes from the cache or from the store, retrying failed requests and renewing expired URLs."""

import hashlib
import math
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any, TypeVar

from scenebox.errors import IntegrityError, NotFound, PermissionDenied, SceneBoxError, Unavailable
from scenebox.loader.buffers import BufferPool
from scenebox.loader.cache import BlockCache
from scenebox.loader.handle import ManifestHandle
from scenebox.loader.options import StreamOptions
from scenebox.loader.range_requests import ContentMismatch, RangeReader, TransientError, UrlRejected
from scenebox.loader.stats import LoaderStats
from scenebox.loader.threads import LoaderClosed
from scenebox.shards.manifest import AnyManifest
from scenebox.shards.plans import FileRef

_T = TypeVar("_T")

_FILE_KINDS = {"index": "block index", "plan": "plan", "documents": "document file", "column": "column file"}
# Transient errors are retried for `retry_seconds`. The others get a number of attempts.
_MAX_ATTEMPTS = 3
_MAX_ATTEMPTS_WITH_RENEWAL = 6
_MAX_CACHED_BYTES_REFETCHED = 128 * 2**10
_FIRST_BACKOFF_SECONDS = 0.05
_MAX_BACKOFF_SECONDS = 5.0
_MANY_HASHES = 16
_jitter = random.SystemRandom()  # The global generator belongs to the user, who may have seeded it.


class FilesMoved(Exception):
    """The server has packed the version anew, so a request must be planned again."""


def retry_if_moved(read: Callable[..., _T], *arguments: Any) -> _T:
    """Call a function that plans its own requests, and call it again for as long as it meets `FilesMoved`."""
    while True:
        with suppress(FilesMoved):
            return read(*arguments)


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
        on_failure: Callable[[], None] = lambda: None,
    ) -> None:
        options = options or StreamOptions()
        self._handle = handle
        self._stats = stats or LoaderStats()
        self._retry_seconds = options.retry_seconds
        folder = options.cache_dir
        self._cache = None if folder is None else BlockCache(folder, options.cache_limit, handle.manifest)
        self._reader = reader or RangeReader(handle.any_url)
        self._on_failure = on_failure
        self._hashing_lock = threading.Lock()
        self._closed = threading.Event()
        self.buffers = buffers or BufferPool()

    def get_file(self, file: FileRef, layout: int | None = None) -> memoryview:
        return self.get(file, 0, file.size, file.digest, layout)

    def get(self, file: FileRef, offset: int, length: int, digest: bytes, layout: int | None = None) -> memoryview:
        """Return a byte range of a file, which has this digest."""
        [buffer] = self.get_media(file, [offset], [length], lambda: [digest], layout)
        return memoryview(buffer)

    def get_media(
        self,
        file: FileRef,
        offsets: Sequence[int],
        lengths: Sequence[int],
        get_digests: Callable[[], Sequence[bytes]],
        layout: int | None,
    ) -> list[bytes | memoryview]:
        """Return ascending byte ranges of a file, which take one request unless the cache has a long stretch of them.

        `get_digests` may wait for the network, so it is called as late as possible.
        """
        media: list[Any] = [None] * len(offsets)
        if self._cache:
            media = list(map(self._cache.get, get_digests()))
            self._stats.add(bytes_from_cache=sum(map(len, filter(None, media))))
        requests: list[list[int]] = []
        end = -math.inf
        for index in (index for index, part in enumerate(media) if part is None):
            if offsets[index] - end > _MAX_CACHED_BYTES_REFETCHED:
                requests.append([])
            requests[-1].append(index)
            end = offsets[index] + lengths[index]

        def check(missing: list[int]) -> None:
            digests = get_digests()
            # Each hash gives up the GIL, and threads with many short ones would mostly pass it back and forth.
            with self._hashing_lock if len(missing) > _MANY_HASHES else nullcontext():
                for index in missing:
                    if hashlib.sha256(media[index]).digest() != digests[index]:
                        raise ContentMismatch(f"the block at byte {offsets[index]:,} does not match its digest")

        for missing in requests:
            first_byte = offsets[missing[0]]
            data = self.buffers.allocate(offsets[missing[-1]] + lengths[missing[-1]] - first_byte).data
            for index in missing:
                start = offsets[index] - first_byte
                media[index] = data[start : start + lengths[index]]
            self._download(data, file, first_byte, partial(check, missing), layout)
            if self._cache:
                digests = get_digests()
                self._cache.put((digests[index], media[index]) for index in missing)
        return media

    def close(self) -> None:
        """Cut all connections, and make every download that is under way raise."""
        self._closed.set()
        self._reader.close()

    def _download(
        self, data: memoryview, file: FileRef, offset: int, check: Callable[[], None], layout: int | None
    ) -> None:
        failures: Counter[type] = Counter()
        deadline = time.monotonic() + self._retry_seconds
        while not self._closed.is_set():
            self._handle.renew_if_due()
            if layout not in (None, self._handle.layout):
                raise FilesMoved
            manifest = self._handle.manifest
            try:
                try:
                    if len(data):
                        self._reader.read_into(data, self._get_url(file), offset, file.size)
                except UrlRejected:
                    self._renew_urls(manifest)
                    raise
                self._stats.add(bytes_fetched=len(data))
                check()
                return
            except (TransientError, UrlRejected, ContentMismatch) as error:
                self._on_failure()
                failures[type(error)] += 1
                if self._should_give_up(error, failures[type(error)], deadline):
                    raise self._to_public_error(error, manifest, file, failures.total()) from None
                pause = _backoff_seconds(error, failures.total(), deadline)
            if not self._closed.wait(pause):
                self._stats.add(retries=1)
        raise LoaderClosed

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
