"""Feeds stock webdataset from verified blocks, since `tarfile` takes some truncations for a clean end."""

import io
import itertools
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

import numpy as np
import webdataset
from webdataset.cache import FileCache, StreamingOpen

from scenebox.errors import InvalidInput
from scenebox.loader.fetch import Fetcher
from scenebox.loader.links import Links
from scenebox.loader.options import StreamOptions
from scenebox.loader.stats import LoaderStats
from scenebox.shards.writer import END_OF_TAR


def open_webdataset(links: Links, **options: Any) -> webdataset.WebDataset:
    if not links.manifest.shards:
        raise InvalidInput(f"{links.manifest.version} is empty, and webdataset needs at least one shard.")
    defaults = {"shardshuffle": False, "nodesplitter": webdataset.split_by_node, "empty_check": False}
    urls = [shard.url for shard in links.manifest.shards]
    dataset = webdataset.WebDataset(urls, **defaults | options)
    for number, stage in enumerate(dataset.pipeline):
        if isinstance(stage, StreamingOpen):
            dataset.pipeline[number] = _ShardOpener(links, urls, StreamOptions())
        elif isinstance(stage, FileCache):
            caching = StreamOptions(
                cache_dir=stage.cache_dir, cache_limit=size if (size := int(options.get("cache_size", 0))) > 0 else None
            )
            dataset.pipeline[number] = _ShardOpener(links, urls, caching)
    return dataset


class _ShardOpener:
    def __init__(self, links: Links, urls: list[str], options: StreamOptions) -> None:
        self._links, self._options = links, options
        self._shard_of_url = {url: shard for shard, url in enumerate(urls)}

    def __call__(self, sources: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        with closing(Fetcher(self._links, self._options, LoaderStats())) as fetcher:
            for source in sources:
                blocks = np.flatnonzero(fetcher.index()["shard"] == self._shard_of_url[source["url"]])
                yield source | {"stream": _TarStream(fetcher, blocks.tolist())}


class _TarStream:
    def __init__(self, fetcher: Fetcher, blocks: list[int]) -> None:
        self._parts = itertools.chain(map(fetcher.block, blocks), [memoryview(END_OF_TAR)])
        self._current = io.BytesIO()

    def read(self, size: int) -> bytes:
        data = self._current.read(size)
        if not data:
            self._current = io.BytesIO(next(self._parts, b""))
            data = self._current.read(size)
        return data
