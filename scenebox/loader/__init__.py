"""Streams a packed version into training. Only the modules in `pytorch` import torch, and only when they are used.

Start with `streamable.StreamableSet`. From there, a batch is made by these modules:

- `stream` runs epoch after epoch for one rank. `state` saves its position, and `distributed` finds the rank.
- `lineage` tells the loader's run, if it has one, which data it streams.
- `sources` says which samples the stream has. `order` and `sampling` say which the rank gets, and in which order.
- `units` chooses the source and the builder for what a sample is. `frames` and `frame_batching` have those of drives,
  and `clips` and `clip_batching` those of videos.
- `epoch` hands windows and batches to `workers`, which are threads or processes, and takes the batches back in order.
- `prefetch` fetches windows ahead of need, and `readers` turns them into requests, which run on `threads`.
- `fetch` gets and verifies the bytes, through `cache` and `range_requests`. `handle` keeps the URLs fresh.
- `batching` builds the batch, with `decoding`, `seeding`, `buffers` and a `backend` for NumPy or torch.
- `targets` turns annotations into a target. `transforming` runs the user's code, with `augmenting` and `alignment`.
- `intrinsics` keeps a camera's calibration true of the pixels through all that.
- `worker_process` does all that in another process, which is reached through a `channel` and `shared_memory`.

`rows` runs the same steps for the datasets of Hugging Face and Ray.
"""

from scenebox.loader.frames import LeftOut
from scenebox.loader.stats import LoaderStats
from scenebox.loader.streamable import StreamableSet, mix
from scenebox.sensors import project_points, transform_between, transform_cuboid, transform_points

__all__ = [
    "LeftOut",
    "LoaderStats",
    "StreamableSet",
    "mix",
    "project_points",
    "transform_between",
    "transform_cuboid",
    "transform_points",
]
