"""`StreamableSet`: a packed version, and the ways to read it."""

import dataclasses
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scenebox.errors import IntegrityError, NotFound, Unavailable
from scenebox.loader.backend import Arrays
from scenebox.loader.batching import BatchMaker
from scenebox.loader.execution import Execution
from scenebox.loader.links import Links
from scenebox.loader.options import StreamOptions, whole_number
from scenebox.loader.stream import Batches, BatchStream

if TYPE_CHECKING:
    from webdataset import WebDataset

    from scenebox.loader.pytorch import StreamingDataLoader, StreamingDataset

_STREAM_OPTIONS = {field.name for field in dataclasses.fields(StreamOptions)}


class StreamableSet:
    """Every way of reading takes the options of `StreamOptions`; docs/streaming.md describes them."""

    def __init__(self, signed_manifest: str, public_key: str | bytes, renewal: Callable[[], str] | None = None) -> None:
        self._links = Links(signed_manifest, public_key, renewal)

    @classmethod
    def from_manifest(cls, path: str | os.PathLike[str], public_key: str | bytes) -> "StreamableSet":
        """Needs no token and no server, and works until the manifest's URLs expire."""
        try:
            signed = Path(path).read_bytes().decode("utf-8-sig").strip()
        except UnicodeDecodeError:
            raise IntegrityError(f"{path} is not a manifest, or was altered.") from None
        except OSError as error:
            raise NotFound(f"Cannot read the manifest {path}: {error.strerror}.") from None
        return cls(signed, public_key)

    def save_manifest(self, path: str | os.PathLike[str]) -> None:
        """With fresh URLs, if the server answers. Whoever has the file can read the set until they expire."""
        with suppress(Unavailable):
            self._links.renew(self._links.manifest)
        partial = Path(f"{os.fspath(path)}.{os.getpid()}.partial")
        partial.write_text(self._links.signed)
        partial.replace(path)

    def __len__(self) -> int:
        return self._links.manifest.samples

    def __repr__(self) -> str:
        return f"<StreamableSet {self.version}: {len(self):,} samples in {len(self._links.manifest.shards):,} shards>"

    @property
    def version(self) -> str:
        return self._links.manifest.version

    @property
    def classes(self) -> list[str]:
        """An annotation's `label_index` is its label's place in this list."""
        return list(self._links.manifest.classes)

    def shard_urls(self) -> list[str]:
        """Expiring URLs of ordinary WebDataset tars."""
        self._links.renew_if_nearly_expired()
        return [shard.url for shard in self._links.manifest.shards]

    def webdataset(self, **options: Any) -> "WebDataset":
        """Takes `WebDataset`'s arguments. Its bytes are verified, and its URLs renewed, like the loader's."""
        from scenebox.loader.webdataset import open_webdataset

        return open_webdataset(self._links, **options)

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
        """A DataLoader of `(images, metadata, annotations)`. Also takes DataLoader's other arguments."""
        from scenebox.loader.pytorch import LoaderSource, StreamingDataLoader

        ours = {name: options.pop(name) for name in _STREAM_OPTIONS & options.keys()}
        dataset = LoaderSource(self._links, StreamOptions(shuffle, **ours))
        return StreamingDataLoader(dataset, batch_size, num_workers, drop_last, collate_fn, pin_memory, **options)

    def pytorch_dataset(self, *, batch_size: int = 1, **options: Any) -> "StreamingDataset":
        """An IterableDataset of `(image, metadata, annotations)`, shared out among ranks and workers.

        Given the DataLoader's `batch_size`, workers get whole batches, so that the DataLoader's length is true.
        """
        from scenebox.loader.pytorch import StreamingDataset

        return StreamingDataset(self._links, StreamOptions(**options), batch_size)

    def batches(
        self,
        batch_size: int = 1,
        shuffle: bool = False,
        num_workers: int = 0,
        drop_last: bool = False,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        channels_last: bool = False,
        **options: Any,
    ) -> Batches:
        """Like `pytorch_dataloader`, with NumPy arrays and without torch."""
        image_size = self._links.manifest.image_size
        maker = BatchMaker(StreamOptions(shuffle, **options), Arrays(channels_last), image_size, collate_fn)
        execution = Execution(whole_number("num_workers", num_workers, 0))
        return Batches(BatchStream(self._links, maker, batch_size, drop_last), execution)

    def tensorflow_dataset(self, batch_size: int = 1, **options: Any) -> Any:
        """A `tf.data.Dataset` of `batches()`: images are `[N, H, W, 3]`, metadata and annotations JSON text."""
        from scenebox.loader.tensorflow import tensorflow_dataset

        options = {"channels_last": True} | options
        trial_options: dict[str, Any] = options | {"num_workers": 0, "rank": 0, "world_size": 1, "drop_last": False}
        return tensorflow_dataset(self.batches(batch_size, **options), self.batches(2, **trial_options))
