"""Fetches the labels or the field values by which a stream draws its samples, and groups samples by them."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from scenebox.loader.class_views import LabelMap
from scenebox.loader.fetch import Downloader, FilesMoved
from scenebox.loader.handle import ManifestHandle
from scenebox.shards.documents import value_key
from scenebox.shards.manifest import PlanManifest
from scenebox.shards.plans import Column, FileRef

_THREADS = 16


class Entries(NamedTuple):
    """The values that some items have. An item may have none or several, and its entries follow one another."""

    item_count: int
    values: list[Any]
    """These are the distinct values."""
    items: np.ndarray
    codes: np.ndarray
    """This has each entry's index in `values`."""
    indexes: np.ndarray
    """This has each entry's index among all those that the column has for its item."""
    has_crop: np.ndarray

    def select(self, which: np.ndarray) -> "Entries":
        columns = (self.items, self.codes, self.indexes, self.has_crop)
        return Entries(self.item_count, self.values, *(column[which] for column in columns))

    def get_used_values(self) -> list[Any]:
        return [self.values[code] for code in np.unique(self.codes).tolist()]

    def rename(self, label_map: LabelMap, classes: list[str]) -> "Entries":
        """Return the entries whose labels the map keeps, with their new classes as values."""
        new_codes = np.array([label_map[label][1] if label in label_map else -1 for label in self.values], np.int64)
        codes = new_codes[self.codes]
        return self._replace(values=classes, codes=codes).select(codes >= 0)

    def repeat_for(self, owners: np.ndarray) -> "Entries":
        """Return the entries of new items, each of which has the values of its owner among the present ones."""
        starts = np.searchsorted(self.items, owners)
        counts = np.searchsorted(self.items, owners, side="right") - starts
        chosen = self.select(np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts))
        return chosen._replace(item_count=len(owners), items=np.repeat(np.arange(len(owners)), counts))


def fetch_column(handle: ManifestHandle, name: str) -> Entries:
    """Return the values of a column that the manifest names, with the version's rows as items."""
    with ThreadPoolExecutor(_THREADS) as pool, closing(Downloader(handle)) as downloader:
        while True:
            layout, manifest = handle.layout, handle.manifest
            assert isinstance(manifest, PlanManifest)
            files = [FileRef(*file) for file in manifest.columns[name]]
            handle.expect(file.name for file in files)
            try:
                return join_entries(list(map(_decode, pool.map(downloader.get_file, files, [layout] * len(files)))))
            except FilesMoved:
                continue


def _decode(data: memoryview) -> Entries:
    column = Column.decode(data)
    counts = column.counts.astype(np.int64)
    items = np.repeat(np.arange(len(counts)), counts)
    indexes = np.arange(len(items)) - (np.cumsum(counts) - counts)[items]
    has_crop = column.has_crop if len(column.has_crop) else np.zeros(len(items), bool)
    return Entries(len(counts), column.values, items, column.codes, indexes, has_crop)


def join_entries(parts: Sequence[Entries]) -> Entries:
    """Return the entries of all the parts, whose items are numbered through."""
    if len(parts) == 1:
        return parts[0]
    codes_by_key: dict[tuple[bool, Any], int] = {}
    nothing = np.empty(0, np.int64)
    columns = [(nothing, nothing, nothing, np.empty(0, bool))]
    item_count = 0
    for part in parts:
        codes = np.array(
            [codes_by_key.setdefault(value_key(value), len(codes_by_key)) for value in part.values], np.int64
        )
        columns.append((part.items + item_count, codes[part.codes], part.indexes, part.has_crop))
        item_count += part.item_count
    values = [value for _, value in codes_by_key]
    return Entries(item_count, values, *map(np.concatenate, zip(*columns, strict=True)))


def group_items(entries: Entries) -> list[np.ndarray]:
    """Return the distinct, ascending items that have each value. Values that no item has are left out."""
    if not len(entries.items):
        return []
    codes, items = np.divmod(
        np.unique(entries.codes.astype(np.int64) * entries.item_count + entries.items), entries.item_count
    )
    return np.split(items, np.flatnonzero(np.diff(codes)) + 1)
