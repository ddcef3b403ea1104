"""Turns the numbers of a version's rows into the requests that fetch them. There is a reader for each format."""

import base64
import hashlib
import itertools
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from scenebox.loader.fetch import Downloader, FilesMoved
from scenebox.loader.handle import ManifestHandle
from scenebox.shards.documents import decode_asset_info
from scenebox.shards.index import decode_index
from scenebox.shards.manifest import Manifest, PartEntry, PlanManifest
from scenebox.shards.plans import DocumentBlock, FileRef, PartPlan, group_into_ranges
from scenebox.shards.reader import Block, inflate_into

Task = tuple[Future[Any], Callable[[], Any]]
"""A task is a function that uses the network, and the future for its result."""
Submit = Callable[[Future[Any], Callable[[], Any]], None]
Inflate = Callable[[memoryview, memoryview], None]

_DOCUMENT_BLOCKS_KEPT = 64
# A range of fewer samples copies their documents, or a window of scattered samples would hold thousands of blocks.
_MIN_SAMPLES_TO_HOLD_BLOCK = 32


class Samples(Protocol):
    def sample(self, index: int) -> tuple[memoryview, memoryview]:
        """Return a sample's verified media and document."""


class Reads(NamedTuple):
    """Says how to get some rows. Its tasks must be started in their order, because later ones wait for earlier ones."""

    tasks: list[Task]
    results: list[Future[Samples]]
    result_numbers: np.ndarray
    """This says, for each row, which of the results has it."""
    indexes: np.ndarray
    """This has each row's index within that result."""
    size: int
    """The results take about this many bytes."""


def run_now(future: Future[Any], function: Callable[[], Any]) -> None:
    """Run a task on this thread."""
    try:
        future.set_result(function())
    except BaseException as error:
        # Even Ctrl-C must end the future, or whoever shares it would wait for ever.
        future.set_exception(error)
        if not isinstance(error, Exception):
            raise


def get_index(handle: ManifestHandle, downloader: Downloader) -> np.ndarray:
    """Return the block index of format 1, which is fetched only once for all loaders of a set."""
    if handle.index is None:
        assert isinstance(handle.manifest, Manifest)
        file = handle.manifest.index
        handle.index = decode_index(bytes(downloader.get_file(FileRef(file.name, file.size))))
    return handle.index


class ShardReader:
    """Reads format 1, in which a block of a self-contained shard has whole samples."""

    def __init__(self, handle: ManifestHandle, downloader: Downloader, inflate: Inflate = inflate_into) -> None:
        assert isinstance(handle.manifest, Manifest)
        self._manifest = handle.manifest
        self._downloader = downloader
        self._inflate = inflate
        self._index = get_index(handle, downloader)
        self._block_rows = np.concatenate([[0], np.cumsum(self._index["samples"], dtype=np.int64)])

    def plan(self, rows: np.ndarray) -> Reads:
        """Return the reads for these distinct, ascending rows."""
        blocks = np.searchsorted(self._block_rows, rows, side="right") - 1
        block_ids, result_numbers = np.unique(blocks, return_inverse=True)
        tasks: list[Task] = [(Future(), partial(self._fetch, block_id)) for block_id in block_ids.tolist()]
        size = int(self._index["tar_length"][block_ids].sum())
        return Reads(tasks, [future for future, _ in tasks], result_numbers, rows - self._block_rows[blocks], size)

    def read_ids_around(self, row: int) -> tuple[int, list[str]]:
        """Return the first row of the block that holds this one, and the ids of that block's assets."""
        block_id = int(np.searchsorted(self._block_rows, row, side="right")) - 1
        block = self._fetch(block_id)
        ids = [decode_asset_info(block.sample(index)[1])["id"] for index in range(self._index["samples"][block_id])]
        return int(self._block_rows[block_id]), ids

    def _fetch(self, block_id: int) -> Block:
        shard, _, offset, length, tar_length, digest = self._index[block_id].item()
        file = self._manifest.shards[shard]
        stored = self._downloader.get(FileRef(file.name, file.size), offset, length, digest)
        if self._manifest.compression != "gzip":
            return Block(stored)
        tar = self._downloader.buffers.allocate(tar_length)
        self._inflate(tar, stored)
        return Block(tar)


class _Range(NamedTuple):
    """Lists samples whose media lie close together in one shard, in the order of their offsets."""

    file: FileRef
    rows: list[int]
    offsets: list[int]
    lengths: list[int]
    documents: list[Future[DocumentBlock]]
    document_indexes: list[int]


class _FetchedRange:
    """Holds the samples of a range. It keeps offsets and not views, which would keep the garbage collector busy."""

    def __init__(self, wanted: _Range, buffers: Sequence[bytes | memoryview], starts: Sequence[int]) -> None:
        self._buffers = buffers
        self._starts = starts
        self._lengths = wanted.lengths
        self._documents = [future.result() for future in wanted.documents]
        self._document_indexes = wanted.document_indexes
        self._copies: list[bytes] = []
        if len(starts) < _MIN_SAMPLES_TO_HOLD_BLOCK:
            self._copies = [bytes(self._get_document(index)) for index in range(len(starts))]
            self._documents = []

    def sample(self, index: int) -> tuple[memoryview, memoryview]:
        start = self._starts[index]
        media = memoryview(self._buffers[index])[start : start + self._lengths[index]]
        return media, memoryview(self._copies[index]) if self._copies else self._get_document(index)

    def _get_document(self, index: int) -> memoryview:
        return self._documents[index].document(self._document_indexes[index])


class _Gathered:
    """Holds the samples of reads that have been run."""

    def __init__(self, reads: Reads) -> None:
        self._reads = reads

    def sample(self, index: int) -> tuple[memoryview, memoryview]:
        return self._reads.results[self._reads.result_numbers[index]].result().sample(self._reads.indexes[index])


class PlanReader:
    """Reads format 2, in which a sample's document names the digest of media that lie in the project's shards.

    Only one thread may call `plan`. `submit` runs the fetching of plans, which that thread waits for.
    """

    def __init__(self, handle: ManifestHandle, downloader: Downloader, submit: Submit = run_now) -> None:
        self._handle = handle
        self._downloader = downloader
        self._submit = submit
        self._part_rows = np.cumsum([0, *(part.samples for part in self._manifest.parts)])
        self._documents: OrderedDict[tuple[int, bytes], Future[DocumentBlock]] = OrderedDict()

    @property
    def _manifest(self) -> PlanManifest:
        assert isinstance(self._handle.manifest, PlanManifest)
        return self._handle.manifest

    def get_plans(self, part_numbers: Sequence[int]) -> tuple[list[PartPlan], int]:
        """Return the plans of these parts, and the handle's layout to which they belong."""
        while True:
            layout, known = self._handle.layout, self._handle.plans
            parts = [self._manifest.parts[number] for number in part_numbers]
            futures: dict[PartEntry, Future[PartPlan]] = {part: Future() for part in parts if part.name not in known}
            for part, future in futures.items():
                self._submit(future, partial(self._fetch_plan, part, layout))
            try:
                known.update({part.name: future.result() for part, future in futures.items()})
            except FilesMoved:
                continue
            return [known[part.name] for part in parts], layout

    def _fetch_plan(self, part: PartEntry, layout: int) -> PartPlan:
        file = FileRef(part.name, part.size)
        data: bytes | memoryview = base64.b64decode(self._manifest.inline.get(part.name, ""))
        if hashlib.sha256(data).digest() != file.digest:
            data = self._downloader.get_file(file, layout)
        plan = PartPlan.decode(data)
        self._handle.expect(file.name for file in plan.files)
        return plan

    def plan(self, rows: np.ndarray) -> Reads:
        """Return the reads for these distinct, ascending rows."""
        part_numbers, starts = np.unique(np.searchsorted(self._part_rows, rows, side="right") - 1, return_index=True)
        plans, layout = self.get_plans(part_numbers.tolist())
        tasks: list[Task] = []
        results: list[Future[Samples]] = []
        result_numbers, indexes = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64)
        size = 0
        for number, plan, start, stop in zip(part_numbers, plans, starts, [*starts[1:], len(rows)], strict=True):
            own = rows[start:stop] - self._part_rows[number]
            order, bounds = group_into_ranges(plan.shards[own], plan.offsets[own], plan.lengths[own])
            range_numbers = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
            result_numbers[start + order] = len(results) + range_numbers
            indexes[start + order] = np.arange(len(own)) - bounds[range_numbers]
            for wanted in self._list_ranges(plan, rows[start:stop][order], own[order], bounds, layout, tasks):
                results.append(Future())
                tasks.append((results[-1], partial(self._fetch_range, wanted, layout)))
                size += wanted.offsets[-1] + wanted.lengths[-1] - wanted.offsets[0]
            part = self._manifest.parts[number]
            size += (part.bytes - int(plan.lengths.sum())) * len(own) // part.samples
        return Reads(tasks, results, result_numbers, indexes, size)

    def read_ids_around(self, row: int) -> tuple[int, list[str]]:
        """Return the first row of the document block that holds this one, and the ids of that block's assets."""
        number = int(np.searchsorted(self._part_rows, row, side="right")) - 1
        [plan], layout = self.get_plans([number])
        block = int(np.searchsorted(plan.block_rows, row - self._part_rows[number], side="right")) - 1
        tasks: list[Task] = []
        future = self._plan_documents(plan, block, layout, tasks)
        for task in tasks:
            run_now(*task)
        if isinstance(future.exception(), FilesMoved):
            return self.read_ids_around(row)
        return int(self._part_rows[number] + plan.block_rows[block]), list(map(str, future.result().asset_ids))

    def _list_ranges(
        self, plan: PartPlan, rows: np.ndarray, own: np.ndarray, bounds: np.ndarray, layout: int, tasks: list[Task]
    ) -> list[_Range]:
        """Return the ranges between the bounds, and add a task for each document block that they newly need."""
        blocks = np.searchsorted(plan.block_rows, own, side="right") - 1
        futures = {block: self._plan_documents(plan, block, layout, tasks) for block in np.unique(blocks).tolist()}
        columns: list[list[Any]] = [
            rows.tolist(),
            plan.offsets[own].tolist(),
            plan.lengths[own].tolist(),
            [futures[block] for block in blocks.tolist()],
            (own - plan.block_rows[blocks]).tolist(),
        ]
        shards = plan.shards[own].tolist()
        return [
            _Range(plan.files[shards[start]], *(column[start:stop] for column in columns))
            for start, stop in itertools.pairwise(bounds.tolist())
        ]

    def _plan_documents(self, plan: PartPlan, block: int, layout: int, tasks: list[Task]) -> Future[DocumentBlock]:
        digest = plan.block_digests[block].tobytes()
        future = self._documents.pop((layout, digest), None)
        if future is None or future.cancelled() or (future.done() and future.exception()):
            future = Future()
            start, stop = plan.block_offsets[block : block + 2].tolist()
            fetch = partial(self._downloader.get, plan.files[0], start, stop - start, digest, layout)
            tasks.append((future, lambda: DocumentBlock(fetch())))
        self._documents[layout, digest] = future
        if len(self._documents) > _DOCUMENT_BLOCKS_KEPT:
            self._documents.popitem(last=False)
        return future

    def _fetch_range(self, wanted: _Range, layout: int) -> Samples:
        try:
            return self._read_range(wanted, layout)
        except FilesMoved:
            # The server has packed the version anew. This is rare, so the rows are simply read one after another.
            rows, inverse = np.unique(wanted.rows, return_inverse=True)
            reads = read_now(PlanReader(self._handle, self._downloader), rows)
            return _Gathered(
                reads._replace(result_numbers=reads.result_numbers[inverse], indexes=reads.indexes[inverse])
            )

    def _read_range(self, wanted: _Range, layout: int) -> _FetchedRange:
        def get_digests() -> list[bytes]:
            blocks = {future: future.result() for future in set(wanted.documents)}
            places = zip(wanted.documents, wanted.document_indexes, strict=True)
            return [blocks[future].media_digests[index] for future, index in places]

        return _FetchedRange(
            wanted, *self._downloader.get_media(wanted.file, wanted.offsets, wanted.lengths, get_digests, layout)
        )


Reader = ShardReader | PlanReader


def open_reader(
    handle: ManifestHandle, downloader: Downloader, submit: Submit = run_now, inflate: Inflate = inflate_into
) -> Reader:
    if isinstance(handle.manifest, Manifest):
        return ShardReader(handle, downloader, inflate)
    return PlanReader(handle, downloader, submit)


def read_now(reader: Reader, rows: np.ndarray) -> Reads:
    """Fetch the rows on this thread, and return their finished reads. A result raises the error that it met."""
    reads = reader.plan(rows)
    try:
        for task in reads.tasks:
            run_now(*task)
    finally:
        for future, _ in reads.tasks:
            future.cancel()  # After Ctrl-C, a later read must not wait for a task that never ran.
    return reads


def read_row(reader: Reader, row: int) -> tuple[memoryview, memoryview]:
    """Return one row's media and document."""
    return _Gathered(read_now(reader, np.array([row]))).sample(0)
