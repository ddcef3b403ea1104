"""Times one loader in a fresh process. It takes a function's name, such as `peers.spdl`, and a `Task` as JSON."""

import gc
import importlib
import json
import sys
import time
from pathlib import Path

import torch

from benchmarks.streaming.task import CROP_SIDE, Task, get_augmentation


def main(function: str, task_json: str) -> None:
    task = Task(**json.loads(task_json))
    if task.size:
        task.size = tuple(task.size)
    module, name = function.split(".")
    run = getattr(importlib.import_module(f"benchmarks.streaming.{module}"), name)(task)
    if task.augment:
        get_augmentation()  # This imports torchvision, which is not part of any loader's time.
    gc.collect()  # Otherwise the collection that the imports have made due would be timed.
    size = (CROP_SIDE, CROP_SIDE) if task.augment else task.size or task.stored_size
    samples = 0
    ids = set()
    times = []
    started_at = time.perf_counter()
    cpu_at_start = time.process_time()  # This counts all threads of this process, and none of its children.
    for batch in run():
        times.append(time.perf_counter() - started_at)
        cpu_seconds = time.process_time() - cpu_at_start
        if name == "limit":
            samples = batch
            continue
        images, metadata, annotations = batch
        assert (images.dtype, images.shape) == (torch.uint8, (len(annotations), 3, *size)) and images.is_contiguous()
        samples += len(images)
        ids.update(entry["asset"]["id"] for entry in metadata)
    assert name == "limit" or len(ids) == samples, "A sample came twice."
    result = {
        "samples": samples,
        "seconds": times[-1],
        "first": times[0],
        "cpu_seconds": cpu_seconds,
        "client": sys.modules["scenebox"].__file__,
    }
    Path(task.scratch, "result").write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
