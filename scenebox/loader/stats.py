"""Measures where a loader's time goes."""

import os
import threading
from dataclasses import dataclass

# Each process has its own lock, because one that is held during a fork stays held in the child.
_locks_by_pid: dict[int, threading.Lock] = {}


@dataclass
class LoaderStats:
    """Says where the time of the latest epoch went, as the training loop saw it. Print it for a summary.

    Attributes:
        samples: The number of samples that were yielded.
        batches: The number of batches that were yielded.
        network_seconds: The time spent waiting for blocks to arrive.
        decode_seconds: The time spent waiting for images to be decoded.
        transform_seconds: The time spent waiting for your transforms and `collate_fn`.
        user_seconds: The time spent in the body of your loop.
        bytes_fetched: The number of bytes that were read from the network.
        bytes_from_cache: The number of bytes that were read from `cache_dir`.
        retries: The number of requests that were repeated.
        padded: The number of samples that all ranks together repeat in this epoch.
        dropped: The number of samples that `drop_last` leaves out of this epoch, over all ranks.
        suggested_short_side: A `short_side` for `get_streamable_set`, if large images are delivered much smaller.
    """

    samples: int = 0
    batches: int = 0
    network_seconds: float = 0
    decode_seconds: float = 0
    transform_seconds: float = 0
    user_seconds: float = 0
    bytes_fetched: int = 0
    bytes_from_cache: int = 0
    retries: int = 0
    padded: int = 0
    dropped: int = 0
    suggested_short_side: int | None = None

    def add(self, **amounts: float) -> None:
        """Add to the named counters. Several threads may call this at once."""
        with _locks_by_pid.setdefault(os.getpid(), threading.Lock()):
            for name, amount in amounts.items():
                setattr(self, name, getattr(self, name) + amount)

    @property
    def bottleneck(self) -> str:
        """Return whichever took longest: "network", "decode", "transform" or "user"."""
        return max(("network", "decode", "transform", "user"), key=lambda name: getattr(self, f"{name}_seconds"))

    def __str__(self) -> str:
        summary = (
            f"{self.samples:,} samples: waited {self.network_seconds:.2f} s for the network, "
            f"{self.decode_seconds:.2f} s for decoding and {self.transform_seconds:.2f} s for transforms; "
            f"{self.user_seconds:.2f} s in your loop. {self.bytes_fetched / 1e6:,.1f} MB fetched, "
            f"{self.bytes_from_cache / 1e6:,.1f} MB from the cache, {self.retries} retries."
        )
        if self.suggested_short_side is None:
            return summary
        return (
            f"{summary} Large images are being shrunk, so get_streamable_set(short_side={self.suggested_short_side}) "
            "would fetch and decode less."
        )
