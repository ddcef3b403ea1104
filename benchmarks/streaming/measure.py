"""Times one loader in a fresh process. It takes the name of a function in `loaders`, and a `Task` as JSON."""

import gc
import json
import sys
import time
from pathlib import Path

import torch

from benchmarks.streaming import loaders
from benchmarks.streaming.task import Task, get_augmentation


def main(name: str, task_json: str) -> None:
    task = Task(**json.loads(task_json))
    if task.size:
        task.size = tuple(task.size)
    run = getattr(loaders, name)(task)
    if task.augment:
        get_augmentation()  # This imports torchvision, which is not part of any loader's time.
    gc.collect()  # Otherwise the collection that the imports have made due would be timed.
    samples = 0
    ids = set()
    times = []
    started_at = time.perf_counter()
    for batch in run():
        times.append(time.perf_counter() - started_at)
        if name == "limit":
            samples = batch
            continue
        images, metadata, annotations = batch
        assert (images.dtype, images.shape[:2]) == (torch.uint8, (len(annotations), 3)) and images.is_contiguous()
        samples += len(images)
        ids.update(entry["asset"]["id"] for entry in metadata)
    assert name == "limit" or len(ids) == samples, "A sample came twice."
    Path(task.scratch, "result").write_text(json.dumps({"samples": samples, "seconds": times[-1], "first": times[0]}))


if __name__ == "__main__":
    main(*sys.argv[1:])
