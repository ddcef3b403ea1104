"""Feeds stock `webdataset` from verified blocks, because `tarfile` takes some truncations for a clean end."""

import io
import itertools
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

import numpy as np
import webdataset
from webdataset.cache import FileCache, StreamingOpen

from scenebox.errors import InvalidInput
from scenebox.loader.fetch import BlockFetcher, ManifestHandle
from scenebox.loader.options import StreamOptions
from scenebox.loader.stats import LoaderStats
from scenebox.shards.writer import END_OF_TAR


def open_webdataset(handle: ManifestHandle, **options: Any) -> webdataset.WebDataset:
    """Return a `WebDataset` of the shards, with the stage that opens or caches URLs replaced by the loader's own."""
    if not handle.manifest.shards:
        raise InvalidInput(f"{handle.manifest.version} is empty, and webdataset needs at least one shard.")
    defaults = {"shardshuffle": False, "nodesplitter": webdataset.split_by_node, "empty_check": False}
    urls = [shard.url for shard in handle.manifest.shards]
    dataset = webdataset.WebDataset(urls, **(defaults | options))
    for index, stage in enumerate(dataset.pipeline):
        if isinstance(stage, StreamingOpen):
            dataset.pipeline[index] = _ShardOpener(handle, urls, StreamOptions())
        elif isinstance(stage, FileCache):
            cache_size = int(options.get("cache_size", 0))
            cache_options = StreamOptions(cache_dir=stage.cache_dir, cache_limit=cache_size if cache_size > 0 else None)
            dataset.pipeline[index] = _ShardOpener(handle, urls, cache_options)
    return dataset


class _ShardOpener:
    """A stage of a webdataset pipeline that adds an open `stream` to each `{"url"}`."""

    def __init__(self, handle: ManifestHandle, urls: list[str], options: StreamOptions) -> None:
        self._handle = handle
        self._options = options
        self._shard_by_url = {url: shard for shard, url in enumerate(urls)}

    def __call__(self, sources: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        with closing(BlockFetcher(self._handle, self._options, LoaderStats())) as fetcher:
            for source in sources:
                block_ids = np.flatnonzero(fetcher.get_index()["shard"] == self._shard_by_url[source["url"]])
                yield source | {"stream": _TarStream(fetcher, block_ids.tolist())}


class _TarStream:
    """A file-like object that reads a shard's uncompressed tar, fetching each block when it is reached."""

    def __init__(self, fetcher: BlockFetcher, block_ids: list[int]) -> None:
        self._parts = itertools.chain(map(fetcher.get_block, block_ids), [memoryview(END_OF_TAR)])
        self._current = io.BytesIO()

    def read(self, size: int) -> bytes:
        data = self._current.read(size)
        if not data:
            self._current = io.BytesIO(next(self._parts, b""))
            data = self._current.read(size)
        return data
