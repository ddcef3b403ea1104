"""Unpacks an earlier release from git history, so that a benchmark can run it beside today's code."""

import functools
import importlib
import io
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from typing import Any

CHECKOUT = Path(__file__).resolve().parents[2]
DEFAULT_RELEASE = "eca314e"


def unpack_release(commit: str, work: Path) -> Path:
    """Return a folder with the commit's files. Python imports from there in a process that starts in it."""
    archive = subprocess.run(["git", "archive", commit], cwd=CHECKOUT, capture_output=True, check=True)
    shutil.rmtree(work / commit, ignore_errors=True)  # A branch may have lost files since it was last unpacked.
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(work / commit)
    return work / commit


@functools.cache
def import_client(code: Path) -> Any:
    """Return the client class of the code in this folder. Today's client may send what an older server refuses."""
    if code == CHECKOUT:
        return importlib.import_module("scenebox.clients").SceneEngineClient
    own = _take_client_modules()
    sys.path.insert(0, str(code))
    try:
        return importlib.import_module("scenebox.clients").SceneEngineClient
    finally:
        sys.path.remove(str(code))
        _take_client_modules()
        sys.modules.update(own)


def _take_client_modules() -> dict[str, Any]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == "scenebox"}
