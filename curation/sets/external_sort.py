"""Sorts more rows than fit in memory, by a column of evenly spread numbers."""

import itertools
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack

import numpy as np
import pyarrow as pa

_MAX_BYTES_IN_MEMORY = 32 * 2**20
_BITS_PER_PASS = 5
_SPILL_OPTIONS = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)


def sort_batches(column: str, bits: int, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Yield the rows in the order of `column`, whose values differ only in their lowest `bits` bits.

    The sort is stable. Large input is split into temporary files by the highest of those bits, and each file is
    sorted in turn.
    """
    runs = _sorted_runs(column, batches)
    first_runs = list(itertools.islice(runs, 2))
    if len(first_runs) < 2 or not bits:
        yield from itertools.chain(first_runs, runs)
        return
    lower_bits, schema = max(bits - _BITS_PER_PASS, 0), first_runs[0].schema
    with ExitStack() as cleanup:
        files = [cleanup.enter_context(tempfile.TemporaryFile()) for _ in range(2 ** (bits - lower_bits))]
        writers = [pa.ipc.new_stream(file, schema, options=_SPILL_OPTIONS) for file in files]
        # The first runs are popped, so that their memory is freed once they are written.
        for run in itertools.chain((first_runs.pop(0) for _ in range(2)), runs):
            cuts = np.searchsorted(run[column].to_numpy() % 2**bits >> lower_bits, range(len(files) + 1))
            for writer, (start, stop) in zip(writers, itertools.pairwise(cuts), strict=True):
                writer.write_table(run[start:stop])
        for writer, file in zip(writers, files, strict=True):
            writer.close()
            file.seek(0)
            yield from sort_batches(column, lower_bits, pa.ipc.open_stream(file))
            file.close()


def _sorted_runs(column: str, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Yield sorted tables that each fit in memory."""
    pending, size = [], 0
    for batch in batches:
        pending.append(batch)
        size += batch.get_total_buffer_size()
        if size >= _MAX_BYTES_IN_MEMORY:
            yield pa.Table.from_batches(pending).sort_by(column)
            pending, size = [], 0
    if pending:
        yield pa.Table.from_batches(pending).sort_by(column)
