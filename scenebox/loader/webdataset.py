"""Feeds stock `webdataset` with tars that are put together from verified samples, so no copy of them is stored."""

import io
import itertools
import math
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

import webdataset
from webdataset.cache import FileCache, StreamingOpen

from scenebox.errors import InvalidInput
from scenebox.loader.buffers import BufferPool
from scenebox.loader.class_views import LabelMap, relabel
from scenebox.loader.options import StreamOptions
from scenebox.loader.order import Interval, ShuffleConfig, even_bounds
from scenebox.loader.prefetch import WindowFetcher, iter_batches, list_samples
from scenebox.loader.sources import Source, VersionSource
from scenebox.loader.stats import LoaderStats
from scenebox.shards.documents import as_stored, decode_document, encode_document
from scenebox.shards.manifest import Manifest
from scenebox.shards.reader import NOT_DRAWN, RawSample
from scenebox.shards.writer import END_OF_TAR, tar_member

_SHARD_BYTES = 128 * 2**20
# Readers that split by shard can then keep eight workers busy, even on a small set.
_MIN_SHARDS = 8


def open_webdataset(source: Source, **options: Any) -> webdataset.WebDataset:
    """Return a `WebDataset` of the samples, with the stage that opens or caches URLs replaced by the loader's own."""
    if not source.size:
        raise InvalidInput(f"{source.name} is empty, and webdataset needs at least one shard.")
    if source.frame_options:
        raise InvalidInput('webdataset() yields single files, so it does not take unit="frame". Use batches().')
    if source.versions[0].clip_options:
        raise InvalidInput('webdataset() yields original files, so it cannot cut out clips for unit="clip".')
    if any(version.unit != "asset" for version in source.versions):
        raise InvalidInput('webdataset() yields original files, so it cannot cut out crops for unit="object".')
    defaults = {"shardshuffle": False, "nodesplitter": webdataset.split_by_node, "empty_check": False}
    shards = _cut_into_shards(source)
    dataset = webdataset.WebDataset(list(shards), **(defaults | options))
    for index, stage in enumerate(dataset.pipeline):
        if isinstance(stage, StreamingOpen):
            dataset.pipeline[index] = _ShardOpener(source, shards, StreamOptions())
        elif isinstance(stage, FileCache):
            cache_size = int(options.get("cache_size", 0))
            cache_options = StreamOptions(cache_dir=stage.cache_dir, cache_limit=cache_size if cache_size > 0 else None)
            dataset.pipeline[index] = _ShardOpener(source, shards, cache_options)
    return dataset


def _cut_into_shards(source: Source) -> dict[str, Interval]:
    """Return the positions of each shard, by the name that its samples have as their `__url__`."""
    manifest = source.versions[0].handle.manifest
    if isinstance(source, VersionSource) and isinstance(manifest, Manifest):
        bounds = list(itertools.accumulate((shard.samples for shard in manifest.shards), initial=0))
        names = [shard.url or shard.name for shard in manifest.shards]
    else:
        count = min(source.size, max(_MIN_SHARDS, math.ceil(source.size * source.mean_bytes / _SHARD_BYTES)))
        bounds = even_bounds(source.size, count)
        names = [f"scenebox://{source.fingerprint[:16]}/{number:06}.tar" for number in range(count)]
    return dict(zip(names, itertools.pairwise(bounds), strict=True))


class _ShardOpener:
    """A stage of a webdataset pipeline that adds an open `stream` to each `{"url"}`."""

    def __init__(self, source: Source, shards: dict[str, Interval], options: StreamOptions) -> None:
        self._source = source
        self._shards = shards
        self._options = options

    def __call__(self, urls: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        label_maps = self._source.label_maps
        handles = [version.handle for version in self._source.versions]
        for url in urls:
            with closing(WindowFetcher(handles, self._options, LoaderStats(), BufferPool().allocate)) as fetcher:
                windows = self._source.windows(ShuffleConfig(), 0, 1, [self._shards[url["url"]]])
                batches = map(list_samples, iter_batches(windows, fetcher.fetch, fetchers=1, batch_size=1))
                yield url | {"stream": _TarStream(_encode_sample(sample, label_maps) for [sample] in batches)}


def _encode_sample(sample: RawSample, label_maps: list[LabelMap | None]) -> bytes:
    """Return the sample as a self-contained shard has it."""
    media, text, (version, _, draw_number) = sample
    document = decode_document(text)
    asset = as_stored(document["metadata"]["asset"])
    if (label_map := label_maps[version]) is not None:
        text = memoryview(encode_document(document["metadata"], relabel(document["annotations"], label_map)))
    # webdataset would take two draws of one asset in a row for one sample.
    key = asset["id"] if draw_number == NOT_DRAWN else f"{asset['id']}-{draw_number}"
    return tar_member(f"{key}.{asset['format']}", bytes(media)) + tar_member(f"{key}.json", bytes(text))


class _TarStream:
    """A file-like object that reads a tar, and asks for each of its members when that is reached."""

    def __init__(self, members: Iterable[bytes]) -> None:
        self._parts = itertools.chain(members, [END_OF_TAR])
        self._current = io.BytesIO()

    def read(self, size: int) -> bytes:
        data = self._current.read(size)
        if not data:
            self._current = io.BytesIO(next(self._parts, b""))
            data = self._current.read(size)
        return data
