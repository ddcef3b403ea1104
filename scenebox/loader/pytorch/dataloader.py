"""The DataLoader. Its shape is dictated by trainers, which inspect, rebuild and re-shard loaders."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from scenebox.errors import InvalidInput
from scenebox.loader.batching import BatchMaker
from scenebox.loader.execution import Execution
from scenebox.loader.links import Links
from scenebox.loader.options import StreamOptions, whole_number
from scenebox.loader.pytorch.backend import TorchBackend, pinning_step
from scenebox.loader.stream import BatchStream, Resumable


class LoaderSource(IterableDataset):
    """The loader's `dataset`: what it takes to build the loader again."""

    def __init__(self, links: Links, options: StreamOptions) -> None:
        self.links, self.options = links, options

    def __len__(self) -> int:
        return self.links.manifest.samples

    def __iter__(self) -> Iterator[Any]:
        # Accelerate's skip_first_batches comes here, and would skip samples of another epoch's order.
        raise InvalidInput(
            "A SceneBox loader's dataset cannot be read apart from it. To resume, use the loader's "
            "load_state_dict(); for a DataLoader of your own, use pytorch_dataset()."
        )


class EpochSampler:
    """Stands where trainers look for a DistributedSampler to tell the epoch to."""

    def __init__(self, stream: BatchStream) -> None:
        self.set_epoch = stream.cursor.set_epoch


class StreamingDataLoader(Resumable, DataLoader):
    """Its dataset is iterable, so Lightning leaves it alone; its arguments are attributes, so it can be rebuilt."""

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
        maker = BatchMaker(dataset.options, TorchBackend(), dataset.links.manifest.image_size, collate_fn)
        self._stream = BatchStream(dataset.links, maker, batch_size, drop_last)
        try:
            super().__init__(
                dataset,
                batch_size=self._stream.batch_size,
                num_workers=whole_number("num_workers", num_workers, 0),
                drop_last=bool(drop_last),
                pin_memory=pin_memory,
                timeout=timeout,
                worker_init_fn=worker_init_fn,
                multiprocessing_context=multiprocessing_context,
                prefetch_factor=None
                if prefetch_factor is None
                else whole_number("prefetch_factor", prefetch_factor, 1),
                persistent_workers=persistent_workers,
            )
        except ValueError as error:
            raise InvalidInput(str(error)) from None
        self.collate_fn = collate_fn  # type: ignore[assignment]  # None must stay None when this is rebuilt.
        object.__setattr__(self, "sampler", EpochSampler(self._stream))

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        self._stream.maker.collate_fn = self.collate_fn
        return self._stream.one_pass(
            Execution(
                num_workers=self.num_workers,
                prefetch_factor=self.prefetch_factor,
                timeout=self.timeout,
                persistent_workers=self.persistent_workers,
                multiprocessing_context=self.multiprocessing_context,
                worker_init_fn=self.worker_init_fn,
                last_step=pinning_step() if self.pin_memory else None,
            )
        )

    def check_worker_number_rationality(self) -> None:
        """Without transforms, workers are capped at the cores, so there is nothing to warn of."""
        if self._stream.maker.runs_callers_code:
            super().check_worker_number_rationality()
