"""Counts the cores that this process may use. In a container, that is often far fewer than the machine has."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from scenebox_web.data_dir import read_text_or_empty


def count_cores(root: Path = Path("/")) -> int:
    """Return the number of cores, or the tightest CPU quota if that is less. `root` holds `proc` and `sys`."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 2
    for group in _list_control_groups(root):
        # Version 2 of control groups has one file, and version 1 has two. "max" and -1 mean that there is no quota.
        files = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        with suppress(ValueError):
            quota, period = map(int, " ".join(read_text_or_empty(group / name) for name in files).split())
            if quota > 0 and period > 0:
                cores = min(cores, math.ceil(quota / period))
    return cores


def _list_control_groups(root: Path) -> Iterator[Path]:
    """Yield the folders of this process's groups and of all above them. A container may see only the topmost."""
    for line in read_text_or_empty(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            top, own = root / "sys/fs/cgroup" / ("cpu" if controllers else ""), Path(path.lstrip("/"))
            yield from (top / group for group in (own, *own.parents))
