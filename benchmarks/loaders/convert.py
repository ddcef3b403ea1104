"""Writes a workload in the peers' own formats: `python convert.py FOLDER FORMAT`."""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.loaders.contenders import samples_in_tars


def samples_of(folder: str) -> Iterator[dict[str, bytes]]:
    for media, document in samples_in_tars(folder):
        yield {"jpg": media, "json": document}


def main(folder: str, name: str) -> None:
    # As many files as there are tars: their default of 64 MB would leave most workers idle on these sets.
    shard_bytes = max(path.stat().st_size for path in Path(folder, "tars").iterdir())
    if name == "mds":
        import streaming

        columns = {"jpg": "bytes", "json": "bytes"}
        with streaming.MDSWriter(out=f"{folder}/mds", columns=columns, size_limit=shard_bytes) as writer:
            for sample in samples_of(folder):
                writer.write(sample)
    else:
        import litdata

        litdata.optimize(
            samples_of, [folder], f"{folder}/litdata", chunk_bytes=shard_bytes, num_workers=1, start_method="fork"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
