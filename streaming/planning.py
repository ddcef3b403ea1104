"""Makes the plan of one part of a version: writes its documents, and chooses where its media are read from.

A version's order follows from its snapshot alone, so no choice that is made here can change it. That of its smaller
copies also follows from their sizes, and is fixed when they are first published.
"""

import hashlib
import io
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TypedDict

import numpy as np
import pyarrow as pa

from curation.sets.models import Snapshot
from curation.sets.parts import MAX_MEAN_ROWS
from curation.sets.snapshots import Rows, join_digests, read_row_groups
from scenebox.shards.documents import join_document
from scenebox.shards.manifest import PLAN_FORMAT_VERSION
from scenebox.shards.plans import FileRef, PartPlan, encode_document_block, group_into_ranges
from scenebox.shards.writer import TAR_UNIT
from streaming.media import Location, cut_by_size, save_file, store_file
from streaming.models import PackFile, Plan
from streaming.resizing import resize_document

_DOCUMENTS_PER_BLOCK = 128
_DOCUMENT_BYTES_PER_BLOCK = 2**19
# A small set gets small blocks, so that many ranks can share it.
_MIN_BLOCKS = 64
_MIN_BLOCK_BYTES = 2**15
_MAX_BLOCK_BYTES = 1_280 * 2**10
_REQUEST_COST_BYTES = 2**16
"""A request takes about as much processor time as receiving this many bytes does."""
_MAX_COST_RATIO = 3
MIN_WASTED_BYTES = 8 * 2**20


class Slice(TypedDict):
    """Names the rows of one part, by their positions among the plan's rows. It is the payload of a chunk."""

    recipe: str
    """Slices with equal recipes have equal content."""
    start: int
    stop: int


def cut_slices(plan: Plan) -> list[Slice]:
    """Return the slices of a plan's parts. They are the snapshot's own, unless it is filtered or of format 1."""
    snapshot, rows = plan.snapshot, plan.rows
    if not plan.selection and snapshot.digest == join_digests(file.digest for file in snapshot.files):
        bounds = [(file.digest, file.rows.start, file.rows.stop) for file in snapshot.files if file.rows]
    else:
        starts = range(0, len(rows), MAX_MEAN_ROWS)
        bounds = [(f"{snapshot.digest} {plan.selection} {n}", n, min(n + MAX_MEAN_ROWS, len(rows))) for n in starts]
    setting = [plan.resize] if plan.resize else []
    return [Slice(recipe=make_recipe(content, *setting), start=start, stop=stop) for content, start, stop in bounds]


def make_recipe(*ingredients: str) -> str:
    return hashlib.sha256(repr((PLAN_FORMAT_VERSION, *ingredients)).encode()).hexdigest()


def choose_block_samples(samples: int, total_bytes: int) -> int:
    """Return how many samples the loader fetches together. A power of two lines up with the document blocks."""
    block_bytes = min(max(total_bytes // _MIN_BLOCKS, _MIN_BLOCK_BYTES), _MAX_BLOCK_BYTES)
    return 2 ** (max(1, block_bytes * samples // total_bytes).bit_length() - 1)


def choose_locations(digests: Sequence[bytes], candidates: Sequence[Location]) -> list[Location]:
    """Return a place for each digest, of which each must have a candidate, so that the part is cheap to read."""
    oldest = {location.digest: location for location in reversed(candidates)}
    choices = [[oldest[digest] for digest in digests]]
    if len(oldest) < len(candidates):
        by_shard = defaultdict(list)
        for location in candidates:
            by_shard[location.shard].append(location)
        # The fullest shard comes last, and so wins.
        ranked = sorted(by_shard.values(), key=lambda found: sum(each.length for each in found) / found[0].shard.size)
        densest = {location.digest: location for found in ranked for location in found}
        choices.append([densest[digest] for digest in digests])
    return min(choices, key=_estimate_cost) if len(choices) > 1 else choices[0]


def is_scattered(locations: Sequence[Location]) -> bool:
    """Return whether these media are so small and so far apart that a compact copy is worth its space."""
    # Media that several samples share are fetched more than once from any copy.
    distinct = list({location.digest: location for location in locations}.values())
    useful = sum(location.length + TAR_UNIT for location in distinct)
    cost = _estimate_cost(distinct)
    return cost > _MAX_COST_RATIO * useful and cost - useful > MIN_WASTED_BYTES


def _estimate_cost(locations: Sequence[Location]) -> int:
    """Return what fetching these media block by block costs, in bytes."""
    shards, offsets, lengths = np.array([(each.shard.pk, each.offset, each.length) for each in locations]).T
    block_samples = choose_block_samples(len(lengths), int(lengths.sum()) + TAR_UNIT * len(lengths))
    blocks = np.arange(len(lengths)) // block_samples
    order, bounds = group_into_ranges(shards * len(lengths) + blocks, offsets, lengths)
    first, last = order[bounds[:-1]], order[bounds[1:] - 1]
    return int((offsets[last] + lengths[last] - offsets[first] + _REQUEST_COST_BYTES).sum())


def write_part_plan(snapshot: Snapshot, rows: Rows, recipe: str, locations: Sequence[Location]) -> list[PackFile]:
    """Write a part's documents and its plan into the store, and return their unsaved rows."""
    block_rows, block_offsets, block_digests = [0], [0], []
    total_bytes = sum(location.length for location in locations)
    with tempfile.TemporaryFile() as file:
        for samples in _read_document_blocks(snapshot, rows, locations):
            block = encode_document_block(samples)
            file.write(block)
            block_rows.append(block_rows[-1] + len(samples))
            block_offsets.append(file.tell())
            block_digests.append(hashlib.sha256(block).digest())
            total_bytes += sum(len(document) for _, _, document in samples)
        documents = store_file(snapshot.project_id, PackFile.Kind.DOCUMENTS, "documents", file)
    files = [documents, *{location.shard.name: location.shard for location in locations}.values()]
    indexes = {file.name: index for index, file in enumerate(files)}
    content = PartPlan(
        files=[FileRef(file.name, file.size) for file in files],
        block_rows=np.array(block_rows, "<u4"),
        block_offsets=np.array(block_offsets, "<u8"),
        block_digests=np.array(block_digests, "V32"),
        shards=np.array([indexes[location.shard.name] for location in locations], "<u4"),
        offsets=np.array([location.offset for location in locations], "<u4"),
        lengths=np.array([location.length for location in locations], "<u4"),
    )
    plan = store_file(snapshot.project_id, PackFile.Kind.PLAN, "plan", io.BytesIO(content.encode()))
    plan.recipe = recipe
    plan.details = {
        "entry": {
            "name": plan.name,
            "size": plan.size,
            "samples": len(rows),
            "bytes": total_bytes,
            "block_samples": choose_block_samples(len(rows), total_bytes),
        },
        "files": list(indexes),
        "media_bytes": sum(location.length for location in locations),
    }
    return [documents, plan]


def _read_document_blocks(
    snapshot: Snapshot, rows: Rows, locations: Sequence[Location]
) -> Iterator[list[tuple[int, bytes, bytes]]]:
    """Yield each block's samples as their asset ids, the digests of their media, and their documents."""
    pending: list[tuple[int, bytes, bytes]] = []
    remaining = iter(locations)
    for group in read_row_groups(snapshot, ["asset_id", "metadata", "annotations"], rows):
        texts = (group[name].cast(pa.large_binary()).to_pylist() for name in ("metadata", "annotations"))
        for asset_id, metadata, annotations in zip(group["asset_id"].to_pylist(), *texts, strict=True):
            location = next(remaining)
            if location.resized:
                document = resize_document(metadata, annotations, location.resized)
            else:
                document = join_document(metadata, annotations)
            pending.append((asset_id, location.stored_digest, document))
        sizes = (len(document) for _, _, document in pending)
        *full, last = cut_by_size(sizes, _DOCUMENT_BYTES_PER_BLOCK, _DOCUMENTS_PER_BLOCK)
        yield from (pending[block] for block in full)
        pending = pending[last]
    if pending:
        yield pending


def save_part_plan(files: Sequence[PackFile]) -> str:
    """Save what `write_part_plan` returned, and return the name of the plan's file. Call this in a transaction."""
    *_, plan = map(save_file, files)
    if not plan.recipe:
        PackFile.objects.filter(pk=plan.pk).update(recipe=files[-1].recipe)
    # A part in which no image needs a smaller copy has the plan of its originals, which lacks the sizes.
    if files[-1].details.keys() - plan.details.keys():
        PackFile.objects.filter(pk=plan.pk).update(details=files[-1].details)
    return plan.name
