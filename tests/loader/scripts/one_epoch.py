"""Streams one epoch without torch, unless a transform is asked for, and reports what it took."""

import sys
import time

import numpy as np
import psutil
from setting import OPTIONS, numbers, report, streamable_set


def enlarge(image):
    return np.full((3, 1_024, 1_024), 7, np.float32)


if __name__ == "__main__":
    options = OPTIONS["loader"] | ({"asset_transform": enlarge} if OPTIONS.get("enlarge") else {})
    seen = peak = 0
    make = streamable_set().pytorch_dataloader if OPTIONS.get("torch") else streamable_set().batches
    for batch in make(**options):
        seen += len(numbers(batch))
        peak = max(peak, psutil.Process().memory_info().rss)
        if OPTIONS.get("pause"):
            print("streaming", flush=True)
            time.sleep(OPTIONS["pause"])
    report({"seen": seen, "peak": peak, "imported_torch": "torch" in sys.modules})
