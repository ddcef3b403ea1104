import os
import threading
from dataclasses import dataclass

_locks: dict[int, threading.Lock] = {}  # By process: a lock that is held at a fork stays held in the child.


@dataclass
class LoaderStats:
    """Where the time of the latest pass went, as the caller's loop saw it."""

    samples: int = 0
    batches: int = 0
    network_seconds: float = 0
    """Waiting for blocks to arrive."""
    decode_seconds: float = 0
    """Waiting for images to be decoded."""
    transform_seconds: float = 0
    """Waiting for the caller's transforms and `collate_fn`."""
    user_seconds: float = 0
    """In the body of the caller's loop."""
    bytes_fetched: int = 0
    bytes_from_cache: int = 0
    retries: int = 0
    padded: int = 0
    """Samples that all ranks together repeat in this pass."""
    dropped: int = 0
    """Samples that `drop_last` leaves out of this pass, over all ranks."""

    def add(self, **amounts: float) -> None:
        """For counters that several threads raise."""
        with _locks.setdefault(os.getpid(), threading.Lock()):
            for name, amount in amounts.items():
                setattr(self, name, getattr(self, name) + amount)

    @property
    def bottleneck(self) -> str:
        """Whichever took longest: "network", "decode", "transform" or "user"."""
        return max(("network", "decode", "transform", "user"), key=lambda name: getattr(self, f"{name}_seconds"))

    def __str__(self) -> str:
        return (
            f"{self.samples:,} samples: waited {self.network_seconds:.2f} s for the network, "
            f"{self.decode_seconds:.2f} s for decoding and {self.transform_seconds:.2f} s for transforms; "
            f"{self.user_seconds:.2f} s in your loop. {self.bytes_fetched / 1e6:,.1f} MB fetched, "
            f"{self.bytes_from_cache / 1e6:,.1f} MB from the cache, {self.retries} retries."
        )
