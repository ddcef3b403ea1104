"""Streams a packed version into training. Only the modules in `pytorch` import torch, and only when they are used.

Start with `streamable.StreamableSet`. From there, a batch is made by these modules:

- `stream` runs epoch after epoch for one rank. `state` saves its position, and `distributed` finds the rank.
- `order` says which samples the rank gets, and in which order.
- `epoch` starts and stops the threads and processes for one epoch.
- `prefetch` asks for blocks ahead of need. `fetch` gets and verifies them, through `cache` and `range_requests`.
- `batching` builds the batch, with `decoding`, `seeding`, `buffers` and a `backend` for NumPy or torch.
- `workers` and `shared_decoding` move that work into other processes.
"""

from scenebox.loader.stats import LoaderStats
from scenebox.loader.streamable import StreamableSet

__all__ = ["LoaderStats", "StreamableSet"]
