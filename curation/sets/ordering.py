"""Sorts more rows than memory may hold, by a column of evenly spread numbers."""

import itertools
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack

import numpy as np
import pyarrow as pa

_BYTES_AT_ONCE = 32 * 2**20
_BITS_PER_PASS = 5
_SPILLING = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)


def sorted_by(column: str, bits: int, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Stable. The numbers differ in their low `bits` only. If there are many, the highest of those picks a file."""
    runs = _sorted_runs(column, batches)
    first = list(itertools.islice(runs, 2))
    if len(first) < 2 or not bits:
        yield from itertools.chain(first, runs)
        return
    lower_bits, schema = max(bits - _BITS_PER_PASS, 0), first[0].schema
    with ExitStack() as cleanup:
        files = [cleanup.enter_context(tempfile.TemporaryFile()) for _ in range(2 ** (bits - lower_bits))]
        writers = [pa.ipc.new_stream(file, schema, options=_SPILLING) for file in files]
        for run in itertools.chain((first.pop(0) for _ in range(2)), runs):
            cuts = np.searchsorted(run[column].to_numpy() % 2**bits >> lower_bits, range(len(files) + 1))
            for writer, (start, stop) in zip(writers, itertools.pairwise(cuts), strict=True):
                writer.write_table(run[start:stop])
        for writer, file in zip(writers, files, strict=True):
            writer.close()
            file.seek(0)
            yield from sorted_by(column, lower_bits, pa.ipc.open_stream(file))
            file.close()


def _sorted_runs(column: str, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    held, size = [], 0
    for batch in batches:
        held.append(batch)
        size += batch.get_total_buffer_size()
        if size >= _BYTES_AT_ONCE:
            yield pa.Table.from_batches(held).sort_by(column)
            held, size = [], 0
    if held:
        yield pa.Table.from_batches(held).sort_by(column)
