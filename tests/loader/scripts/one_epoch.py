"""Streams one epoch, with torch only if the test asks for it, and reports the samples and the peak memory."""

import signal
import sys
import time

import numpy as np
import psutil
from harness import OPTIONS, numbers, open_set, report


def enlarge(image):
    return np.full((3, 1_024, 1_024), 7, np.float32)


if __name__ == "__main__":
    # A shell's background job inherits an ignored SIGINT, and then Python installs no handler for Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    options = OPTIONS["loader"]
    if OPTIONS.get("enlarge"):
        options["asset_transform"] = enlarge
    seen = peak = 0
    make_loader = open_set().pytorch_dataloader if OPTIONS.get("torch") else open_set().batches
    for batch in make_loader(**options):
        seen += len(numbers(batch))
        peak = max(peak, psutil.Process().memory_info().rss)
        if OPTIONS.get("pause"):
            print("streaming", flush=True)
            time.sleep(OPTIONS["pause"])
    report({"seen": seen, "peak": peak, "imported_torch": "torch" in sys.modules})
