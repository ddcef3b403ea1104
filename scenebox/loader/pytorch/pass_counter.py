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

    def set_epoch(self, epoch: int) -> None:
        with self._state() as state:
            state.update(epoch=epoch, workers=[])

    def join(self, pass_mark: int, worker: int) -> int:
        """The epoch of the pass that this worker is starting. Workers of one pass bring the same mark."""
        with self._state() as state:
            if state["workers"] and (state["mark"] != pass_mark or worker in state["workers"]):
                state.update(epoch=state["epoch"] + 1, workers=[])
            state.update(mark=pass_mark, workers=[*state["workers"], worker])
            return state["epoch"]

    @contextmanager
    def _state(self) -> Iterator[dict[str, Any]]:
        with open(self._path, "r+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            state = json.loads(file.read() or '{"epoch": 0, "workers": []}')
            yield state
            file.seek(0)
            file.write(json.dumps(state))
            file.truncate()


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:
        with suppress(FileNotFoundError):
            os.unlink(path)
