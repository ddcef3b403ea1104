"""Turns the numbers of a version's rows into the requests that fetch them. There is a reader for each format."""

import base64
import hashlib
import itertools
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import cache, partial
from typing import Any

import numpy as np

from scenebox.loader.fetch import Downloader
from scenebox.loader.handle import ManifestHandle
from scenebox.shards.documents import decode_asset_info
from scenebox.shards.index import decode_index
from scenebox.shards.manifest import Manifest, PartEntry, PlanManifest
from scenebox.shards.plans import DocumentBlock, FileRef, PartPlan, group_into_ranges
from scenebox.shards.reader import Block, inflate_into

StoredSample = tuple[bytes | memoryview, bytes | memoryview]
"""This is a row's verified media and document."""
Request = Callable[[Callable[[], Any], int], Future[Any]]
"""This starts a function that fetches about so many bytes. Requests must begin in order, as later ones may wait."""

_DOCUMENT_BLOCKS_KEPT = 64


def request_now(function: Callable[[], Any], size: int) -> Future[Any]:
    """Make a request on this thread."""
    future: Future[Any] = Future()
    future.set_result(function())
    return future


def get_index(handle: ManifestHandle, downloader: Downloader) -> np.ndarray:
    """Return the block index of format 1, which is fetched only once for all loaders of a set."""
    if handle.index is None:
        assert isinstance(handle.manifest, Manifest)
        file = handle.manifest.index
        handle.index = decode_index(bytes(downloader.get_file(FileRef(file.name, file.size))))
    return handle.index


class ShardReader:
    """Reads format 1, in which a block of a self-contained shard has whole samples."""

    def __init__(self, handle: ManifestHandle, downloader: Downloader, request: Request) -> None:
        assert isinstance(handle.manifest, Manifest)
        self._manifest = handle.manifest
        self._downloader = downloader
        self._request = request
        self._index = get_index(handle, downloader)
        self._block_rows = np.concatenate([[0], np.cumsum(self._index["samples"], dtype=np.int64)])

    def read(self, rows: np.ndarray) -> Iterator[StoredSample]:
        """Request these distinct, ascending rows, and return an iterator that waits for them."""
        block_ids = np.searchsorted(self._block_rows, rows, side="right") - 1
        futures = {}
        for block_id in np.unique(block_ids).tolist():
            shard, _, offset, length, _, digest = self._index[block_id].item()
            file = self._manifest.shards[shard]
            fetch = partial(self._downloader.get, FileRef(file.name, file.size), offset, length, digest)
            futures[block_id] = self._request(fetch, length)
        # The thread that iterates does the inflating, since malloc would keep zlib's output for each fetching thread.
        get_block = cache(lambda block_id: self._open_block(block_id, futures.pop(block_id).result()))
        indexes = (rows - self._block_rows[block_ids]).tolist()
        return (get_block(block_id).sample(index) for block_id, index in zip(block_ids.tolist(), indexes, strict=True))

    def read_ids_around(self, row: int) -> tuple[int, list[str]]:
        """Return the first row of the block that holds this one, and the ids of that block's assets."""
        block_id = int(np.searchsorted(self._block_rows, row, side="right")) - 1
        start, stop = self._block_rows[block_id : block_id + 2].tolist()
        return start, [decode_asset_info(document)["id"] for _, document in self.read(np.arange(start, stop))]

    def _open_block(self, block_id: int, stored: memoryview) -> Block:
        if self._manifest.compression != "gzip":
            return Block(stored)
        tar = self._downloader.buffers.allocate(int(self._index["tar_length"][block_id])).data
        inflate_into(tar, stored)
        return Block(tar)


class PlanReader:
    """Reads format 2, in which a sample's document names the digest of media that lie in the project's shards.

    Only one thread at a time may call it. Reads raise `FilesMoved` if the server packs the version anew meanwhile.
    """

    def __init__(self, handle: ManifestHandle, downloader: Downloader, request: Request = request_now) -> None:
        self._handle = handle
        self._downloader = downloader
        self._request = request
        self._part_rows = np.cumsum([0, *(part.samples for part in self._manifest.parts)])
        self._documents: OrderedDict[tuple[int, bytes], Future[DocumentBlock]] = OrderedDict()

    @property
    def _manifest(self) -> PlanManifest:
        assert isinstance(self._handle.manifest, PlanManifest)
        return self._handle.manifest

    def get_plans(self, part_numbers: Sequence[int]) -> tuple[list[PartPlan], int]:
        """Return the plans of these parts, and the handle's layout to which they belong."""
        layout, known = self._handle.layout, self._handle.plans
        parts = [self._manifest.parts[number] for number in part_numbers]
        futures = {
            part.name: self._request(partial(self._fetch_plan, part, layout), part.size)
            for part in parts
            if part.name not in known
        }
        known.update({name: future.result() for name, future in futures.items()})
        return [known[part.name] for part in parts], layout

    def read(self, rows: np.ndarray) -> Iterator[StoredSample]:
        """Request these distinct, ascending rows, and return an iterator that waits for them."""
        part_numbers, starts = np.unique(np.searchsorted(self._part_rows, rows, side="right") - 1, return_index=True)
        plans, layout = self.get_plans(part_numbers.tolist())
        parts = [
            self._read_part(plan, own - self._part_rows[number], layout)
            for number, plan, own in zip(part_numbers, plans, np.split(rows, starts[1:]), strict=True)
        ]
        return itertools.chain.from_iterable(parts)

    def read_ids_around(self, row: int) -> tuple[int, list[str]]:
        """Return the first row of the document block that holds this one, and the ids of that block's assets."""
        number = int(np.searchsorted(self._part_rows, row, side="right")) - 1
        [plan], layout = self.get_plans([number])
        block = int(np.searchsorted(plan.block_rows, row - self._part_rows[number], side="right")) - 1
        asset_ids = self._request_documents(plan, block, layout).result().asset_ids
        return int(self._part_rows[number] + plan.block_rows[block]), list(map(str, asset_ids))

    def _fetch_plan(self, part: PartEntry, layout: int) -> PartPlan:
        file = FileRef(part.name, part.size)
        data: bytes | memoryview = base64.b64decode(self._manifest.inline.get(part.name, ""))
        if hashlib.sha256(data).digest() != file.digest:
            data = self._downloader.get_file(file, layout)
        plan = PartPlan.decode(data)
        self._handle.expect(file.name for file in plan.files)
        return plan

    def _read_part(self, plan: PartPlan, rows: np.ndarray, layout: int) -> Iterator[StoredSample]:
        """Request the rows' documents, and their media in ranges that lie close together in one shard."""
        order, bounds = group_into_ranges(plan.shards[rows], plan.offsets[rows], plan.lengths[rows])
        rows = rows[order]
        blocks = np.searchsorted(plan.block_rows, rows, side="right") - 1
        indexes = rows - plan.block_rows[blocks]
        documents = {block: self._request_documents(plan, block, layout) for block in np.unique(blocks).tolist()}
        columns = [column.tolist() for column in (plan.offsets[rows], plan.lengths[rows], blocks, indexes)]
        futures = []
        for start, stop in itertools.pairwise(bounds.tolist()):
            offsets, lengths, own_blocks, own_indexes = (column[start:stop] for column in columns)
            file = plan.files[plan.shards[rows[start]]]
            own_documents = {block: documents[block] for block in set(own_blocks)}
            places = (own_documents, own_blocks, own_indexes)
            fetch = partial(self._fetch_range, file, offsets, lengths, places, layout)
            futures.append(self._request(fetch, offsets[-1] + lengths[-1] - offsets[0]))
        return _restore_order(futures, order)

    def _request_documents(self, plan: PartPlan, block: int, layout: int) -> Future[DocumentBlock]:
        digest = plan.block_digests[block].tobytes()
        future = self._documents.pop((layout, digest), None)
        if future is None:
            start, stop = plan.block_offsets[block : block + 2].tolist()
            fetch = partial(self._downloader.get, plan.files[0], start, stop - start, digest, layout)
            future = self._request(lambda: DocumentBlock(fetch()), stop - start)
        self._documents[layout, digest] = future
        if len(self._documents) > _DOCUMENT_BLOCKS_KEPT:
            self._documents.popitem(last=False)
        return future

    def _fetch_range(
        self,
        file: FileRef,
        offsets: list[int],
        lengths: list[int],
        places: tuple[dict[int, Future[DocumentBlock]], list[int], list[int]],
        layout: int,
    ) -> list[StoredSample]:
        """Fetch the media of one range. `places` has the document blocks, and each sample's block and index there."""
        futures, blocks, indexes = places
        documents: list[bytes] = []

        @cache
        def get_digests() -> list[bytes]:
            fetched = {block: future.result() for block, future in futures.items()}
            pairs = list(zip(map(fetched.__getitem__, blocks), indexes, strict=True))
            # These are copies, or a window of scattered samples would hold thousands of blocks.
            documents.extend(bytes(block.document(index)) for block, index in pairs)
            return [block.media_digests[index] for block, index in pairs]

        return list(
            zip(self._downloader.get_media(file, offsets, lengths, get_digests, layout), documents, strict=True)
        )


def _restore_order(futures: list[Future[list[StoredSample]]], order: np.ndarray) -> Iterator[StoredSample]:
    samples = [sample for future in futures for sample in future.result()]
    yield from map(samples.__getitem__, np.argsort(order).tolist())


Reader = ShardReader | PlanReader


def open_reader(handle: ManifestHandle, downloader: Downloader, request: Request = request_now) -> Reader:
    reader_class = ShardReader if isinstance(handle.manifest, Manifest) else PlanReader
    return reader_class(handle, downloader, request)
