"""Finds this process's rank, and checks that all ranks stream the same thing. It never imports torch itself."""

import itertools
import os
import sys
import time
import warnings
from typing import Any

from scenebox.errors import IntegrityError, InvalidInput, SceneBoxWarning
from scenebox.loader.options import StreamOptions

_WAIT_FOR_OTHER_RANKS_SECONDS = 20
# Ranks make their loaders in the same order, so a loader has the same id on all of them.
_loader_ids = itertools.count()


def get_rank_and_world_size(options: StreamOptions) -> tuple[int, int]:
    """Return the rank and world size from the options, else from the process group, else from the environment.

    Call this at each use, because a trainer may build the loader before it starts the process group.
    """
    rank, world_size = options.rank, options.world_size
    if world_size == 1 and rank is None:
        rank = 0
    if rank is None or world_size is None:
        detected_rank, detected_world_size = _detect_rank_and_world_size()
        if rank is None:
            rank = detected_rank
        world_size = world_size or detected_world_size or 1
    if rank is None:
        if world_size > 1:
            raise InvalidInput(f"The world size is {world_size}, but no rank is known. Pass rank, or set RANK.")
        rank = 0
    if not 0 <= rank < world_size:
        raise InvalidInput(f"The rank is {rank}, but the world size is {world_size}. Pass both, or neither.")
    return rank, world_size


def get_torch_distributed() -> Any:
    """Return the module `torch.distributed` if its process group has been started, and otherwise None."""
    dist = sys.modules.get("torch.distributed")
    return dist if dist and dist.is_available() and dist.is_initialized() else None


class RankConsistency:
    """Notices ranks that stream different versions or orders, and would silently lose and repeat samples.

    The ranks compare through the process group's key-value store, because a collective would hang if one rank
    peeked at a batch alone.
    """

    def __init__(self, options: StreamOptions) -> None:
        self._options = options
        self._loader_id = None if options.world_size == 1 else next(_loader_ids)
        self._is_checked = False

    def check(self, description: str) -> None:
        """Raise `IntegrityError` if another rank describes its stream differently. Only the first call compares."""
        if self._is_checked:
            return
        store = self._get_store()
        if not store:
            return
        rank, world_size = get_rank_and_world_size(self._options)
        keys = [self._key("claim", other_rank) for other_rank in range(world_size)]
        store.set(keys[rank], description)
        deadline = time.monotonic() + _WAIT_FOR_OTHER_RANKS_SECONDS
        while not store.check(keys) and time.monotonic() < deadline:
            time.sleep(0.02)
        for other_rank, key in enumerate(keys):
            if not store.check([key]):
                continue  # A rank that comes later still makes the comparison itself.
            other_description = store.get(key).decode()
            if other_description != description:
                raise IntegrityError(
                    f"Rank {rank} streams {description}, but rank {other_rank} streams {other_description}. "
                    "Give every rank the same version (as name@vN), seed and state. "
                    "A loader that only one rank makes needs world_size=1."
                )
        self._is_checked = True

    def publish_epoch(self, rank: int, epoch: int) -> None:
        """Let the other ranks know which epoch rank 0 has begun."""
        if rank == 0 and (store := self._get_store()):
            store.set(self._key("epoch", 0), str(epoch))

    def warn_if_epochs_differ(self, rank: int, epoch: int) -> None:
        """Compare this rank's epoch with that of rank 0. Call it in the middle of an epoch.

        A difference is only a warning, because ranks that never wait for each other may drift apart.
        """
        store = self._get_store()
        key = self._key("epoch", 0)
        if not store or not store.check([key]):
            return
        rank_0_epoch = int(store.get(key))
        if rank_0_epoch != epoch:
            warnings.warn(
                f"Rank {rank} is in epoch {epoch}, but rank 0 in epoch {rank_0_epoch}, so their shares may overlap. "
                "If only some ranks take a pass, such as a peek at one batch, call set_epoch before each epoch.",
                SceneBoxWarning,
                stacklevel=3,
            )

    def _get_store(self) -> Any:
        """Return the process group's store, or None unless this loader is shared by exactly that group's ranks."""
        dist = get_torch_distributed()
        if self._loader_id is None or not dist:
            return None
        _, world_size = get_rank_and_world_size(self._options)
        return dist.distributed_c10d._get_default_store() if world_size == dist.get_world_size() else None

    def _key(self, subject: str, rank: int) -> str:
        return f"scenebox/loader-{self._loader_id}/{subject}-{rank}"


def _detect_rank_and_world_size() -> tuple[int | None, int | None]:
    if dist := get_torch_distributed():
        return dist.get_rank(), dist.get_world_size()
    return _read_int_variable("RANK"), _read_int_variable("WORLD_SIZE")


def _read_int_variable(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    if not text:
        return None
    if not (text.isascii() and text.isdigit()):
        raise InvalidInput(f"The variable {name} must be a whole number, not {text!r}.")
    return int(text)
