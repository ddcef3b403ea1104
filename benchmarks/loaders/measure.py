"""Times one contender on one task, in a fresh process: `python measure.py CONTENDER TASK_JSON`."""

import gc
import json
import sys
import time
from pathlib import Path

import torch

from benchmarks.loaders import contenders
from benchmarks.loaders.common import Task, crop_and_flip


def main(name: str, task_json: str) -> None:
    task = Task(**json.loads(task_json))
    task.size = task.size and tuple(task.size)
    run = getattr(contenders, name)(task)
    if task.augment:
        crop_and_flip()
    gc.collect()  # Or the collection that the imports have made due would fall into somebody's time.
    samples, ids, times = 0, set(), []
    started = time.perf_counter()
    for batch in run():
        times.append(time.perf_counter() - started)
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
