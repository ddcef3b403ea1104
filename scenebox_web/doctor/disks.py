"""Checks the free space on the disks that the server writes to on this machine."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from django.conf import settings

from curation import storage
from scenebox_web.data_dir import DataDir
from scenebox_web.doctor.findings import Finding, Status
from scenebox_web.doctor.services import format_size

_FULL_BYTES = 256 * 2**20
_LOW_BYTES = 5 * 2**30
_FULL_FILES = 1_000


def check_disks(data: DataDir) -> Iterator[Finding]:
    """Yield one finding for each disk, which names all that lies on it."""
    # Each place has its folder and the way to move it.
    places = {
        "the data directory": (data.path, "--data-dir"),
        "the query cache": (Path(settings.SCENEBOX_CACHE_DIR), "SCENEBOX_CACHE_DIR"),
        "temporary files": (Path(tempfile.gettempdir()), "TMPDIR"),
    }
    if not os.environ.get("DATABASE_URL"):
        places["the database"] = (data.database, "--data-dir")
    if not storage.is_bucket(settings.SCENEBOX_STORE):
        places["the store"] = (Path(settings.SCENEBOX_STORE), "SCENEBOX_STORE")
    names_by_disk = defaultdict(list)
    for name, (path, _) in places.items():
        names_by_disk[_find_existing(path).stat().st_dev].append(name)
    for names in names_by_disk.values():
        folder = _find_existing(places[names[0]][0])
        disk = os.statvfs(folder)
        free, total = disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize
        message = f"{format_size(free)} of {format_size(total)} are free at {folder}, for {', '.join(names)}."
        options = ", ".join(dict.fromkeys(places[name][1] for name in names))
        advice = f"Free some space, enlarge the disk, or move these to another ({options})."
        if "the store" in names:
            advice += " Each project's storage page and `scenebox clean-up` free space in the store."
        if disk.f_flag & os.ST_RDONLY:
            yield Finding("disk", Status.FAILED, f"{message} It is read-only.", f"Mount it anew, or change {options}.")
        elif disk.f_files and disk.f_favail < _FULL_FILES:  # Some file systems have no limit, and report 0 for both.
            yield Finding("disk", Status.FAILED, f"{message} It can take only {disk.f_favail} more files.", advice)
        elif free < _LOW_BYTES:
            yield Finding("disk", Status.FAILED if free < _FULL_BYTES else Status.WARNING, message, advice)
        else:
            yield Finding("disk", Status.OK, message)


def _find_existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if os.path.exists(folder))
