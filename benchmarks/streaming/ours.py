"""SceneBox's loader, as `peers` has the others. It uses only released calls, so that a release can run it too."""

from collections.abc import Iterable
from pathlib import Path

import scenebox.loader.pytorch  # noqa: F401
from benchmarks.streaming.task import BATCH_SIZE, Batch, Task, TimedFn, get_augmentation
from scenebox.loader import StreamableSet


def stream(task: Task) -> TimedFn:
    scratch = Path(task.scratch)
    options = {"asset_transform": get_augmentation()} if task.augment else {"image_size": task.size}

    def run() -> Iterable[Batch]:
        streamable_set = StreamableSet.from_manifest(scratch / "manifest", (scratch / "key.pem").read_text())
        return streamable_set.pytorch_dataloader(BATCH_SIZE, shuffle=True, num_workers=task.workers, **options)

    return run
