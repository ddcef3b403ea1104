"""Which rank this process is, and whether all ranks stream the same thing."""

import itertools
import os
import sys
import time
import warnings
from typing import Any

from scenebox.errors import IntegrityError, InvalidInput, SceneBoxWarning
from scenebox.loader.options import StreamOptions

_WAIT_FOR_OTHERS_SECONDS = 20
_loader_numbers = itertools.count()


def rank_and_world_size(options: StreamOptions) -> tuple[int, int]:
    """Looked up at each use: a trainer may build the loader before it starts the process group."""
    rank, world_size = options.rank, options.world_size
    if world_size == 1:
        rank = rank or 0
    if rank is None or world_size is None:
        group = process_group()
        found = (group.get_rank(), group.get_world_size()) if group else (_variable("RANK"), _variable("WORLD_SIZE"))
        rank = found[0] if rank is None else rank
        world_size = world_size or found[1] or 1
    if rank is None and world_size > 1:
        raise InvalidInput(f"The world size is {world_size}, but no rank is known. Pass rank, or set RANK.")
    if not 0 <= (rank or 0) < world_size:
        raise InvalidInput(f"The rank is {rank}, but the world size is {world_size}. Pass both, or neither.")
    return rank or 0, world_size


class Agreement:
    """Ranks that shuffle different versions, or shuffle differently, would lose and double samples unnoticed.

    They compare notes in the process group's store. A collective would hang if one rank peeked at a batch alone.
    """

    def __init__(self, options: StreamOptions) -> None:
        self._options = options
        self._number = None if options.world_size == 1 else next(_loader_numbers)
        self._is_checked = False

    def check(self, claim: str) -> None:
        """Waits a while for the others, the first time only."""
        if self._is_checked or not (store := self._store()):
            return
        rank, world_size = rank_and_world_size(self._options)
        keys = [self._key("claim", other) for other in range(world_size)]
        store.set(keys[rank], claim)
        deadline = time.monotonic() + _WAIT_FOR_OTHERS_SECONDS
        while not store.check(keys) and time.monotonic() < deadline:
            time.sleep(0.02)
        for other, key in enumerate(keys):  # One that comes later still makes the comparison itself.
            if store.check([key]) and (theirs := store.get(key).decode()) != claim:
                raise IntegrityError(
                    f"Rank {rank} streams {claim}, but rank {other} streams {theirs}. Give every rank the same "
                    "version (as name@vN), seed and state. A loader that only one rank makes needs world_size=1."
                )
        self._is_checked = True

    def announce_epoch(self, rank: int, epoch: int) -> None:
        if rank == 0 and (store := self._store()):
            store.set(self._key("epoch", 0), str(epoch))

    def compare_epoch(self, rank: int, epoch: int) -> None:
        """For the middle of a pass. Only a warning, as ranks that never wait for each other may drift apart."""
        key = self._key("epoch", 0)
        if (store := self._store()) and store.check([key]) and (theirs := int(store.get(key))) != epoch:
            warnings.warn(
                f"Rank {rank} is in epoch {epoch}, but rank 0 in epoch {theirs}, so their shares may overlap. "
                "If only some ranks take a pass, such as a peek at one batch, call set_epoch before each epoch.",
                SceneBoxWarning,
                stacklevel=3,
            )

    def _store(self) -> Any:
        group = process_group()
        if self._number is None or not group or rank_and_world_size(self._options)[1] != group.get_world_size():
            return None
        return group.distributed_c10d._get_default_store()

    def _key(self, subject: str, rank: int) -> str:
        return f"scenebox/loader-{self._number}/{subject}-{rank}"


def process_group() -> Any:
    distributed = sys.modules.get("torch.distributed")
    return distributed if distributed and distributed.is_available() and distributed.is_initialized() else None


def _variable(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    if text and not (text.isascii() and text.isdigit()):
        raise InvalidInput(f"The variable {name} must be a whole number, not {text!r}.")
    return int(text) if text else None
