"""Counts the passes over a dataset that a plain DataLoader has copied into its worker processes."""

import fcntl
import json
import os
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any


class PassCounter:
    """A small file, since workers that are made anew for each epoch can tell their parent nothing."""

    def __init__(self) -> None:
        descriptor, self._path = tempfile.mkstemp(prefix="scenebox-epoch-")
        os.close(descriptor)
        weakref.finalize(self, _remove, self._path, os.getpid())

    def set_epoch(self, rank: int, epoch: int) -> None:
        """Also sets where ranks start that have yet to be forked from this process."""
        with self._state() as state:
            state["start"] = state[str(rank)] = {"epoch": epoch, "workers": []}

    def join(self, rank: int, pass_mark: int, worker: int) -> int:
        """The epoch of the pass that this worker is starting. Workers of one pass bring the same mark."""
        with self._state() as state:
            current = state.setdefault(str(rank), dict(state["start"]))
            if current["workers"] and (current["mark"] != pass_mark or worker in current["workers"]):
                current.update(epoch=current["epoch"] + 1, workers=[])
            current.update(mark=pass_mark, workers=[*current["workers"], worker])
            return current["epoch"]

    @contextmanager
    def _state(self) -> Iterator[dict[str, Any]]:
        with open(self._path, "r+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            state = json.loads(file.read() or '{"start": {"epoch": 0, "workers": []}}')
            yield state
            file.seek(0)
            file.write(json.dumps(state))
            file.truncate()


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:
        with suppress(FileNotFoundError):
            os.unlink(path)
