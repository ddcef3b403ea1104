"""The caller's choice of threads and processes."""

import multiprocessing
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

_DEFAULT_THREADS = 4


@dataclass(frozen=True)
class Execution:
    """How batches are made. None of it affects what is in them."""

    num_workers: int = 0
    prefetch_factor: int | None = None
    timeout: float = 0
    persistent_workers: bool = False
    multiprocessing_context: Any = None
    worker_init_fn: Callable[[int], None] | None = None
    last_step: Callable[[Any], Any] | None = None
    """Applied to each finished batch, off the caller's thread where possible."""

    @property
    def threads(self) -> int:
        """For work that keeps a core busy."""
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return min(self.num_workers or _DEFAULT_THREADS, cores)

    @property
    def context(self) -> Any:
        chosen = self.multiprocessing_context
        if hasattr(chosen, "Process"):
            return chosen
        # Asking for the default context would fix it, and a later set_start_method would fail.
        method = chosen or multiprocessing.get_start_method(allow_none=True)
        return multiprocessing.get_context(method or multiprocessing.get_all_start_methods()[0])

    @property
    def forks(self) -> bool:
        return self.context.get_start_method() == "fork"

    def ahead(self, stages: int) -> int:
        """How many batches may be begun and not yet taken."""
        return stages * (self.prefetch_factor or 2)
