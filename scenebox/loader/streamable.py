"""Defines `StreamableSet`, which is a packed version together with the ways to read it."""

import dataclasses
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scenebox.errors import IntegrityError, NotFound, Unavailable
from scenebox.loader.backend import NumpyBackend
from scenebox.loader.batching import BatchBuilder
from scenebox.loader.fetch import ManifestHandle
from scenebox.loader.options import ExecutionOptions, StreamOptions, check_int
from scenebox.loader.stream import BatchStream, NumpyLoader

if TYPE_CHECKING:
    from webdataset import WebDataset

    from scenebox.loader.pytorch import StreamingDataLoader, StreamingDataset

_STREAM_OPTION_NAMES = {field.name for field in dataclasses.fields(StreamOptions)}


class StreamableSet:
    """A version that is packed into shards. Get one from `SceneEngineClient.get_streamable_set` or `from_manifest`.

    Its loaders take the fields of `StreamOptions` as keyword arguments, such as `image_size`, `transform`, `seed` and
    `cache_dir`. docs/streaming.md describes them all.

    Args:
        signed_manifest: The manifest as the server signed it.
        public_key: The PEM text of the key that must have signed it.
        renewal: A function that returns the same version's signed manifest with fresh URLs.
    """

    def __init__(self, signed_manifest: str, public_key: str | bytes, renewal: Callable[[], str] | None = None) -> None:
        self._handle = ManifestHandle(signed_manifest, public_key, renewal)

    @classmethod
    def from_manifest(cls, path: str | os.PathLike[str], public_key: str | bytes) -> "StreamableSet":
        """Open a file that `save_manifest` wrote. This needs no token and no server, and works until its URLs expire.

        Args:
            path: The manifest's file.
            public_key: The PEM text that `SceneEngineClient.public_key` returns.

        Raises:
            IntegrityError: The file was altered, or another key signed it.
            NotFound: The file cannot be read.
        """
        try:
            signed = Path(path).read_bytes().decode("utf-8-sig").strip()
        except UnicodeDecodeError:
            raise IntegrityError(f"{path} is not a manifest, or was altered.") from None
        except OSError as error:
            raise NotFound(f"Cannot read the manifest {path}: {error.strerror}.") from None
        return cls(signed, public_key)

    def save_manifest(self, path: str | os.PathLike[str]) -> None:
        """Write the manifest for `from_manifest`, with fresh URLs if the server responds.

        Whoever has the file can read the set until those URLs expire.
        """
        with suppress(Unavailable):
            self._handle.renew(self._handle.manifest)
        partial = Path(f"{os.fspath(path)}.{os.getpid()}.partial")
        partial.write_text(self._handle.signed)
        partial.replace(path)

    def __len__(self) -> int:
        """Return the number of samples."""
        return self._handle.manifest.samples

    def __repr__(self) -> str:
        return f"<StreamableSet {self.version}: {len(self):,} samples in {len(self._handle.manifest.shards):,} shards>"

    @property
    def version(self) -> str:
        """Return the version's id, as `"name@vN"`."""
        return self._handle.manifest.version

    @property
    def classes(self) -> list[str]:
        """Return the class list. An annotation's `label_index` is the index of its label in this list."""
        return list(self._handle.manifest.classes)

    def shard_urls(self) -> list[str]:
        """Return expiring URLs of the shards, which are ordinary WebDataset tars."""
        self._handle.renew_if_nearly_expired()
        return [shard.url for shard in self._handle.manifest.shards]

    def webdataset(self, **options: Any) -> "WebDataset":
        """Return a `WebDataset` of undecoded samples. `options` are that class's arguments.

        Its bytes are verified and its URLs are renewed, as those of the other loaders are.
        """
        from scenebox.loader.webdataset import open_webdataset

        return open_webdataset(self._handle, **options)

    def pytorch_dataloader(
        self,
        batch_size: int = 1,
        shuffle: bool = False,
        num_workers: int = 0,
        drop_last: bool = False,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        pin_memory: bool = False,
        **options: Any,
    ) -> "StreamingDataLoader":
        """Return a `DataLoader` that yields this rank's share as batches of `(images, metadata, annotations)`.

        `images` is one uint8 `[N, 3, H, W]` tensor if all have one size, and otherwise a list. The other two are lists.
        Each iteration is a new epoch, and `state_dict` and `load_state_dict` resume in the middle of one.

        Args:
            batch_size: The number of samples in a batch.
            shuffle: Whether each epoch has a new random order. The order does not depend on `num_workers`.
            num_workers: The number of processes that run transforms and `collate_fn`, or that decode if there are none.
            drop_last: Whether to leave out the samples that do not fill a batch on every rank.
            collate_fn: A function that makes a batch from a list of `(image, metadata, annotations)`.
            pin_memory: Whether to put tensors into pinned memory, for faster copies to a GPU.
            **options: The fields of `StreamOptions`, and DataLoader's other arguments. `sampler`, `batch_sampler` and
                `generator` are refused.
        """
        from scenebox.loader.pytorch import LoaderSource, StreamingDataLoader

        stream_options = {name: options.pop(name) for name in _STREAM_OPTION_NAMES & options.keys()}
        dataset = LoaderSource(self._handle, StreamOptions(shuffle, **stream_options))
        return StreamingDataLoader(dataset, batch_size, num_workers, drop_last, collate_fn, pin_memory, **options)

    def pytorch_dataset(self, *, batch_size: int = 1, **options: Any) -> "StreamingDataset":
        """Return an `IterableDataset` of `(image, metadata, annotations)`, divided among ranks and workers.

        A plain DataLoader over it needs `collate_fn=scenebox.loader.pytorch.collate`.

        Args:
            batch_size: That DataLoader's batch size. Workers then get whole batches, so that its length is true.
            **options: The fields of `StreamOptions`.
        """
        from scenebox.loader.pytorch import StreamingDataset

        return StreamingDataset(self._handle, StreamOptions(**options), batch_size)

    def batches(
        self,
        batch_size: int = 1,
        shuffle: bool = False,
        num_workers: int = 0,
        drop_last: bool = False,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        channels_last: bool = False,
        **options: Any,
    ) -> NumpyLoader:
        """Return a loader like `pytorch_dataloader`'s that yields NumPy arrays and needs no torch.

        With `channels_last`, images are `[N, H, W, 3]`. `options` are the fields of `StreamOptions`.
        """
        image_size = self._handle.manifest.image_size
        builder = BatchBuilder(StreamOptions(shuffle, **options), NumpyBackend(channels_last), image_size, collate_fn)
        execution = ExecutionOptions(num_workers=check_int("num_workers", num_workers, minimum=0))
        return NumpyLoader(BatchStream(self._handle, builder, batch_size, drop_last), execution)

    def tensorflow_dataset(self, batch_size: int = 1, **options: Any) -> Any:
        """Return a `tf.data.Dataset` of the batches that `batches` yields with these arguments.

        Images are `[N, H, W, 3]`, and metadata and annotations are JSON text. The dataset's attribute `loader` has
        `set_epoch`, `state_dict`, `load_state_dict` and `stats`.
        """
        from scenebox.loader.tensorflow import tensorflow_dataset

        options = {"channels_last": True} | options
        probe_options: dict[str, Any] = options | {"num_workers": 0, "rank": 0, "world_size": 1, "drop_last": False}
        return tensorflow_dataset(self.batches(batch_size, **options), probe=self.batches(2, **probe_options))
