"""Reads single samples of a stream, by their position or by their asset's id."""

import operator
import os
import threading
import weakref
from typing import Any

import numpy as np

from scenebox.errors import InvalidInput, NotFound
from scenebox.loader.backend import NumpyBackend
from scenebox.loader.fetch import Downloader, retry_if_moved
from scenebox.loader.frames import FrameSource
from scenebox.loader.options import StreamOptions
from scenebox.loader.readers import Reader, StoredSample, open_reader
from scenebox.loader.sources import Source
from scenebox.loader.units import create_builder
from scenebox.shards.documents import SORT_KEY_BITS, sort_key
from scenebox.shards.reader import NOT_DRAWN, WHOLE_ASSET

Sample = tuple[Any, Any, Any]


class RandomAccess:
    """Reads single samples. Each thread and each process has connections of its own, which stay open between calls."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._builder = create_builder(source, StreamOptions(decode="pil"), NumpyBackend(), None)
        self._local = threading.local()

    def __reduce__(self) -> tuple[type, tuple[Source]]:
        return RandomAccess, (self._source,)

    def get_by_position(self, position: int) -> Sample:
        """Return the sample that an unshuffled first epoch has at this position."""
        try:
            index = range(self._source.size)[operator.index(position)]
        except TypeError:
            raise TypeError(f"A sample's position is a whole number, not {position!r}. For an id, use get().") from None
        except IndexError:
            raise IndexError(f"The stream has {self._source.size:,} samples, and none at {position:,}.") from None
        self._check_sensors()
        return self._read(*self._source.locate_position(index))

    def get_by_id(self, asset_id: str | int) -> Sample:
        """Return an asset's sample, or its frame, from the first of the stream's versions that has it."""
        self._check_sensors()
        if self._source.versions[0].clip_options:
            raise InvalidInput(
                'A video has many clips, so get() does not take unit="clip". Use filter(), or a position.'
            )
        if any(version.unit not in ("asset", "frame") for version in self._source.versions):
            raise InvalidInput(
                'An asset has many crops, so get() does not take unit="object". Use filter(), or a position.'
            )
        for number, version in enumerate(self._source.versions):
            row = retry_if_moved(self._search, self._get_reader(number), version.handle.manifest.samples, str(asset_id))
            if row is None:
                continue
            if not isinstance(version, FrameSource):
                return self._read(number, np.array([row]), np.array([WHOLE_ASSET]))
            if (position := version.find_position(row)) is not None:
                return self._read(number, *version.locate(np.array([position])))
        raise NotFound(f"The stream of {self._source.name} has no asset {str(asset_id)[:100]!r}.")

    def _check_sensors(self) -> None:
        if len({version.frame_options for version in self._source.versions}) > 1:
            raise InvalidInput("These streams have different sensors. Read their mix with a loader, and sensors=[…].")

    def _search(self, reader: Reader, row_count: int, asset_id: str) -> int | None:
        """Find an asset among rows that are sorted by a hash. That is spread evenly, so each guess comes close."""
        wanted = sort_key(asset_id)
        start, stop, low, high = 0, row_count, 0, 2**SORT_KEY_BITS
        while start < stop and low <= wanted < high:
            row = start + (wanted - low) * (stop - start) // (high - low)
            first_row, ids = reader.read_ids_around(row)
            if asset_id in ids:
                return first_row + ids.index(asset_id)
            if wanted < sort_key(ids[0]):
                stop, high = first_row, sort_key(ids[0])
            else:
                start, low = first_row + len(ids), sort_key(ids[-1])
        return None

    def _get_reader(self, version: int) -> Reader:
        if getattr(self._local, "pid", None) != os.getpid():
            self._local.pid, self._local.readers = os.getpid(), {}
        if version not in self._local.readers:
            handle = self._source.versions[version].handle
            downloader = Downloader(handle)
            reader = self._local.readers[version] = open_reader(handle, downloader)
            weakref.finalize(reader, _close, downloader, os.getpid())
        return self._local.readers[version]

    def _read(self, version: int, rows: np.ndarray, annotations: np.ndarray) -> Sample:
        files = []
        for row, annotation in zip(rows.tolist(), annotations.tolist(), strict=True):
            media, document = retry_if_moved(_read_row, self._get_reader(version), row)
            files.append((memoryview(media), memoryview(document), (version, annotation, NOT_DRAWN)))
        return self._builder.decode_one(files)


def _read_row(reader: Reader, row: int) -> StoredSample:
    return next(reader.read(np.array([row])))


def _close(downloader: Downloader, owner_pid: int) -> None:
    """Close the connections, unless this is a forked child, which shares them with its parent."""
    if os.getpid() == owner_pid:
        downloader.close()
