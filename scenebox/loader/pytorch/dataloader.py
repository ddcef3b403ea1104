"""Defines the loader's `DataLoader`. Its shape is dictated by trainers, which inspect, rebuild and re-shard loaders."""

import copy
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset
from torch.utils.data._utils import collate as torch_collate
from torch.utils.data._utils import worker as torch_worker

from scenebox.errors import InvalidInput
from scenebox.loader.options import ExecutionOptions, StreamOptions, check_int, check_optional_int
from scenebox.loader.pytorch.backend import TorchBackend, create_pin_memory_fn
from scenebox.loader.sources import Source
from scenebox.loader.stream import BatchStream, StatefulLoader
from scenebox.loader.units import create_builder


class LoaderSource(IterableDataset):
    """The `dataset` of a `StreamingDataLoader`. It holds what trainers need to rebuild that, and yields nothing.

    Attributes:
        links: The stream's samples, with their manifests and URLs.
        options: The options that the loader was made with.
    """

    def __init__(self, links: Source, options: StreamOptions) -> None:
        self.links = links
        self.options = options
        self._size = links.size

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Any]:
        # Accelerate's skip_first_batches comes here, and would skip samples of another epoch's order.
        raise InvalidInput(
            "A SceneBox loader's dataset cannot be read apart from it. To resume, use the loader's "
            "load_state_dict(); for a DataLoader of your own, use pytorch_dataset()."
        )


class EpochSampler:
    """Stands in for a `DistributedSampler`, on which trainers call `set_epoch`."""

    def __init__(self, stream: BatchStream) -> None:
        self.set_epoch = stream.state.set_epoch


@dataclass(frozen=True)
class _WorkerInit:
    """Prepares a worker process as `DataLoader` would, and then calls the user's `worker_init_fn`."""

    dataset: LoaderSource
    init_fn: Callable[[int], None] | None

    def __call__(self, worker_id: int, num_workers: int, seed: int) -> None:
        info = torch_worker.WorkerInfo(id=worker_id, num_workers=num_workers, seed=seed, dataset=self.dataset)
        torch_worker._worker_info = info  # torch offers no other way to set what `get_worker_info` returns.
        random.seed(seed)
        np.random.seed(seed % 2**32)
        torch.default_generator.manual_seed(seed)
        # In a worker, `default_collate` would stack tensors in /dev/shm, of which a container has little.
        if torch_collate.default_collate_fn_map[torch.Tensor] is torch_collate.collate_tensor_fn:
            torch_collate.default_collate_fn_map[torch.Tensor] = lambda batch, **_: torch.stack(batch)
        if self.init_fn:
            self.init_fn(worker_id)


class StreamingDataLoader(StatefulLoader, DataLoader):
    """A `DataLoader` that shuffles, shards and resumes by itself. Get one from `StreamableSet.pytorch_dataloader`.

    Its dataset is iterable, so Lightning adds no sampler. Its arguments are attributes, so trainers can rebuild it.
    """

    # Without this, Accelerate's `prepare` shards the loader a second time and loses half the samples.
    _is_accelerate_prepared = True

    def __init__(
        self,
        dataset: LoaderSource,
        batch_size: int = 1,
        num_workers: int = 0,
        drop_last: bool = False,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        pin_memory: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        in_order: bool = True,
        sampler: None = None,
        batch_sampler: None = None,
        generator: torch.Generator | None = None,
        pin_memory_device: str = "",
    ) -> None:
        if sampler is not None or batch_sampler is not None:
            raise InvalidInput("This loader shuffles and shards by itself, so it takes no sampler or batch_sampler.")
        if generator is not None:
            raise InvalidInput("All ranks must shuffle alike, so this loader takes a seed and not a generator.")
        if pin_memory_device:
            raise InvalidInput("Memory is pinned for the current CUDA device, so pin_memory_device is not taken.")
        if batch_size is None:
            raise InvalidInput("batch_size cannot be None. For single samples, use pytorch_dataset().")
        builder = create_builder(dataset.links, dataset.options, TorchBackend(), collate_fn)
        self._stream = BatchStream(dataset.links, builder, batch_size, drop_last)
        try:
            super().__init__(
                dataset,
                batch_size=self._stream.batch_size,
                num_workers=check_int("num_workers", num_workers, minimum=0),
                drop_last=bool(drop_last),
                pin_memory=pin_memory,
                timeout=timeout,
                worker_init_fn=worker_init_fn,
                multiprocessing_context=multiprocessing_context,
                prefetch_factor=check_optional_int("prefetch_factor", prefetch_factor, minimum=1),
                persistent_workers=persistent_workers,
            )
        except ValueError as error:
            raise InvalidInput(str(error)) from None
        # DataLoader replaces None with its default function, but None must stay None when a trainer rebuilds this.
        self.collate_fn = collate_fn  # type: ignore[assignment]
        # DataLoader's own `__setattr__` refuses a sampler once it is initialized.
        object.__setattr__(self, "sampler", EpochSampler(self._stream))

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        self._stream.builder.collate_fn = self.collate_fn
        dataset: Any = copy.copy(self.dataset)
        del dataset.links  # Workers need little of this, and it may not survive pickling.
        return self._stream.iter_epoch(
            ExecutionOptions(
                num_workers=self.num_workers,
                prefetch_factor=self.prefetch_factor,
                timeout=self.timeout,
                persistent_workers=self.persistent_workers,
                multiprocessing_context=self.multiprocessing_context,
                worker_init_fn=_WorkerInit(dataset, self.worker_init_fn),
                has_user_init_fn=self.worker_init_fn is not None,
                pin_memory_fn=create_pin_memory_fn() if self.pin_memory else None,
            )
        )

    def check_worker_number_rationality(self) -> None:
        """Warn of too many workers only if they run user code. Otherwise there is at most one for each core."""
        if self._stream.builder.has_user_code:
            super().check_worker_number_rationality()
