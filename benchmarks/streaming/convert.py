"""Writes a workload in the peers' own formats. It takes the workload's folder, and `mds` or `litdata`."""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.streaming.peers import read_samples


def iter_dict_samples(folder: str) -> Iterator[dict[str, bytes]]:
    for media, document in read_samples(folder):
        yield {"jpg": media, "json": document}


def main(folder: str, format_name: str) -> None:
    # This gives as many files as there are tars. The peers' default of 64 MB would leave most workers idle.
    shard_bytes = max(path.stat().st_size for path in Path(folder, "tars").iterdir())
    if format_name == "mds":
        import streaming

        columns = {"jpg": "bytes", "json": "bytes"}
        with streaming.MDSWriter(out=f"{folder}/mds", columns=columns, size_limit=shard_bytes) as writer:
            for sample in iter_dict_samples(folder):
                writer.write(sample)
    else:
        import litdata

        litdata.optimize(
            iter_dict_samples,
            [folder],
            f"{folder}/litdata",
            chunk_bytes=shard_bytes,
            num_workers=1,
            start_method="fork",
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
