"""Defines `StreamableSet`, which is a stream of samples together with the ways to read it, and `mix`."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping, Set
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scenebox import display
from scenebox.constants import LABEL_COLUMN
from scenebox.errors import IntegrityError, InvalidInput, NotFound
from scenebox.extras import import_extra
from scenebox.loader.backend import NumpyBackend
from scenebox.loader.frames import LeftOut
from scenebox.loader.handle import ManifestHandle
from scenebox.loader.lineage import describe_loader, find_run
from scenebox.loader.options import OBJECT_TARGETS, ExecutionOptions, StreamOptions, check_int
from scenebox.loader.random_access import RandomAccess
from scenebox.loader.saved_streams import decode_stream, encode_stream
from scenebox.loader.sources import BalancedSource, MixedSource, Source, VersionSource, WeightedSource
from scenebox.loader.stream import BatchStream, NumpyLoader
from scenebox.loader.units import apply_frame_options, count_left_out, create_builder, list_sensors
from scenebox.shards.manifest import Manifest

if TYPE_CHECKING:
    import datasets
    import ray.data
    from webdataset import WebDataset

    from scenebox.loader.pytorch import StreamingDataLoader, StreamingDataset

_STREAM_OPTION_NAMES = {field.name for field in dataclasses.fields(StreamOptions)}


class StreamableSet:
    """A packed version, or a stream that is made of some. Get one from `get_streamable_set` or `from_manifest`.

    Its loaders take the fields of `StreamOptions` as keyword arguments, such as `image_size`, `transform`, `seed` and
    `cache_dir`. docs/streaming.md describes them all.

    Args:
        signed_manifest: The manifest as the server signed it.
        public_key: The PEM text of the key that must have signed it.
        renewal: A function that returns the same version's signed manifest with fresh URLs.
    """

    def __init__(self, signed_manifest: str, public_key: str | bytes, renewal: Callable[[], str] | None = None) -> None:
        self._adopt(VersionSource(ManifestHandle(signed_manifest, public_key, renewal)))

    def _adopt(self, source: Source, forces_shards: bool = False) -> None:
        self._source = source
        self._random_access = RandomAccess(source)
        self._self_contained: ManifestHandle | None = None
        self._forces_shards = forces_shards

    @classmethod
    def from_source(cls, source: Source, forces_shards: bool = False) -> "StreamableSet":
        """Wrap a source. The client and the methods that derive streams call this themselves.

        Args:
            source: The samples and their order.
            forces_shards: Whether shards that exist are built again.
        """
        streamable_set = cls.__new__(cls)
        streamable_set._adopt(source, forces_shards)
        return streamable_set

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
        return cls.from_source(decode_stream(signed, public_key))

    def save_manifest(self, path: str | os.PathLike[str]) -> None:
        """Write the manifest for `from_manifest`, with fresh URLs if the server responds.

        Whoever has the file can read the set until those URLs expire. A version of over 200 files needs the server.

        Args:
            path: The file to write.
        """
        text = encode_stream(self._source)
        partial = Path(f"{os.fspath(path)}.{os.getpid()}.partial")
        partial.write_text(text, "utf-8")
        partial.replace(path)

    def __len__(self) -> int:
        """Return the number of samples in an epoch."""
        return self._source.size

    def __repr__(self) -> str:
        resizes = dict.fromkeys(f", {version.resize}" for version in self._source.versions if version.resize)
        return f"<StreamableSet {self.version}: {len(self):,} samples{''.join(resizes)}>"

    def _repr_html_(self) -> str:
        versions, classes = self._source.versions, self.classes
        shown = {
            "Samples": len(self),
            "Unit": ", ".join(dict.fromkeys(version.unit for version in versions)),
            "Filters": "; ".join(query for version in versions for query in version.filters),
            "Smaller copies": "; ".join(dict.fromkeys(str(version.resize) for version in versions if version.resize)),
            f"Classes ({len(classes):,})": ", ".join(classes),
            "Try": "stream[0], pytorch_dataloader(32, shuffle=True), filter(query), balanced()",
        }
        return display.card(f"Stream of {self.version}", display.facts(shown))

    def __getitem__(self, position: int) -> tuple[Any, Any, Any]:
        """Return one `(image, metadata, annotations)` of the unshuffled order. A picture is a PIL image."""
        return self._random_access.get_by_position(position)

    def get(self, asset_id: str | int) -> tuple[Any, Any, Any]:
        """Return one asset's `(image, metadata, annotations)`, or those of its frame. A picture is a PIL image.

        Args:
            asset_id: The asset's id.

        Raises:
            NotFound: The stream does not have the asset.
        """
        return self._random_access.get_by_id(asset_id)

    @property
    def version(self) -> str:
        """Return the version's id, as `"name@vN"`. A mix joins those of its versions with " + "."""
        return self._source.name

    @property
    def classes(self) -> list[str]:
        """Return the class list. An annotation's `label_index` is the index of its label in this list."""
        return list(self._source.classes)

    @property
    def sensors(self) -> list[str]:
        """Return the names of the sensors that a stream of frames has."""
        return list_sensors(self._source)

    @property
    def left_out(self) -> LeftOut:
        """Return how many frames lack one of the sensors, and how many assets are in no frame or clip."""
        return count_left_out(self._source)

    def filter(self, query: str) -> "StreamableSet":
        """Return the samples whose assets match a query, by the version's frozen labels and metadata.

        This makes no version. The query uses the version's own labels, whatever `classes` has renamed them to.

        Args:
            query: A query that picks the assets.
        """
        if not isinstance(query, str):
            raise InvalidInput(f"filter() takes the text of a query, not {query!r}.")
        return self.from_source(self._source.filter(query))

    def balanced(self, by: str = LABEL_COLUMN, epoch_size: int | None = None) -> "StreamableSet":
        """Return a stream that draws each class, or each value of a metadata field, equally often.

        No sample repeats until its class is used up, even across epochs. One with several classes can be drawn for
        each of them, and one with none is left out with a warning.

        Args:
            by: `"label"` for the annotations' classes, or else a field's path as queries write it.
            epoch_size: The number of samples in an epoch. By default it is that of this stream.
        """
        return self.from_source(BalancedSource(self._source, by, epoch_size))

    def weighted(self, field: str, epoch_size: int | None = None) -> "StreamableSet":
        """Return a stream that draws each sample in proportion to a number in its metadata.

        Args:
            field: The field's path as queries write it. Every sample must have one number of at least 0 there.
            epoch_size: The number of samples in an epoch. By default it is that of this stream.
        """
        return self.from_source(WeightedSource(self._source, field, epoch_size))

    def shard_urls(self) -> list[str]:
        """Return expiring URLs of ordinary WebDataset tars. The first call has them built, as a second copy."""
        source = self._source
        if (unit := source.versions[0].unit) in ("frame", "clip"):
            raise InvalidInput(f'Shards hold single, whole assets, so shard_urls() does not take unit="{unit}".')
        if not isinstance(source, VersionSource) or not source.is_whole or source.class_view:
            raise InvalidInput("Only a whole version has shards of its own. For this stream, use webdataset().")
        if source.resize:
            raise InvalidInput(
                f"Self-contained shards hold originals, and this stream has smaller copies with {source.resize}. "
                "Use webdataset(), or get the set without a size."
            )
        handle = self._self_contained = self._self_contained or source.handle.open_self_contained(self._forces_shards)
        handle.renew_if_nearly_expired()
        assert isinstance(handle.manifest, Manifest)
        urls = [handle.get_url(shard.name) for shard in handle.manifest.shards]
        if None in urls:
            raise NotFound(f"The shards of {self.version} have been evicted. Get the set again.")
        return [url for url in urls if url]

    def webdataset(self, *, run: Any = None, **options: Any) -> "WebDataset":
        """Return a `WebDataset` of undecoded samples.

        Its bytes are verified and its URLs are renewed, as those of the other loaders are.

        Args:
            run: What `start_run` returned, or a run's name, which records the stream.
            **options: The arguments of `WebDataset`.
        """
        from scenebox.loader.webdataset import open_webdataset

        dataset = open_webdataset(self._source, **options)
        if recorder := find_run(self._source, run):
            recorder.record_loader(describe_loader(self._source, {"shuffle": None, "seed": options.get("seed")}))
        return dataset

    def huggingface_dataset(
        self, num_shards: int | None = None, epoch: int = 0, **options: Any
    ) -> "datasets.IterableDataset":
        """Return one epoch as a Hugging Face `IterableDataset`, which its library divides among workers and ranks.

        A row has the asset's `id`, a PIL `image`, `metadata` as JSON text, and `annotations` as a typed list. A frame
        has these four for each sensor, as in `front.image`. Frames and clips come as arrays.

        Args:
            num_shards: The number of parts that can be read side by side. By default it is a multiple of 8, and
                each has up to about 128 MB.
            epoch: The epoch whose order, and whose draws of a balanced, weighted or mixed stream, the rows have.
            **options: `shuffle`, `seed`, `shuffle_buffer`, `image_size`, `decode`, `video_frames`, `point_fields`,
                `sensors`, `cache_dir`, `cache_limit`, `retry_seconds` and `run`, as for the other loaders. Videos
                and point clouds need `decode="tensor"` or `decode="bytes"`.
        """
        import_extra("datasets", "Run: pip install datasets")
        from scenebox.loader.rows import to_huggingface

        return to_huggingface(self._source, num_shards, epoch, options)

    def ray_dataset(self, num_shards: int | None = None, epoch: int = 0, **options: Any) -> "ray.data.Dataset":
        """Return one epoch as a Ray `Dataset`. Ray's workers read its shards straight from the store.

        The rows, `num_shards`, `epoch` and `options` are those of `huggingface_dataset`, except that a picture is
        a uint8 `[H, W, 3]` array.
        """
        import_extra("ray.data", "Run: pip install 'ray[data]'")
        from scenebox.loader.rows import to_ray

        return to_ray(self._source, num_shards, epoch, options)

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
            num_workers: The number of processes that fetch, decode and transform. With 0, threads fetch and decode.
            drop_last: Whether to leave out the samples that do not fill a batch on every rank.
            collate_fn: A function that makes a batch from a list of `(image, metadata, annotations)`.
            pin_memory: Whether to put tensors into pinned memory, for faster copies to a GPU.
            **options: The fields of `StreamOptions`, and DataLoader's other arguments. `sampler`, `batch_sampler` and
                `generator` are refused.
        """
        from scenebox.loader.pytorch import LoaderSource, StreamingDataLoader

        own_options = {name: options.pop(name) for name in _STREAM_OPTION_NAMES & options.keys()}
        stream_options = StreamOptions(shuffle, **own_options)
        dataset = LoaderSource(apply_frame_options(self._source, stream_options), stream_options)
        return StreamingDataLoader(dataset, batch_size, num_workers, drop_last, collate_fn, pin_memory, **options)

    def pytorch_dataset(self, *, batch_size: int = 1, **options: Any) -> "StreamingDataset":
        """Return an `IterableDataset` of `(image, metadata, annotations)`, divided among ranks and workers.

        A plain DataLoader over it needs `collate_fn=scenebox.loader.pytorch.collate`.

        Args:
            batch_size: That DataLoader's batch size. Workers then get whole batches, so that its length is true.
            **options: The fields of `StreamOptions`.
        """
        from scenebox.loader.pytorch import StreamingDataset

        stream_options = StreamOptions(**options)
        return StreamingDataset(apply_frame_options(self._source, stream_options), stream_options, batch_size)

    def batches(
        self,
        batch_size: int = 1,
        shuffle: bool = False,
        num_workers: int = 0,
        drop_last: bool = False,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        channels_last: bool = False,
        *,
        multiprocessing_context: Any = None,
        **options: Any,
    ) -> NumpyLoader:
        """Return a loader like `pytorch_dataloader`'s that yields NumPy arrays and needs no torch.


        Args:
            batch_size: The number of samples in a batch.
            shuffle: Whether each epoch has a new random order.
            num_workers: The number of processes that fetch, decode and transform. With 0, threads fetch and decode.
            drop_last: Whether to leave out the samples that do not fill a batch on every rank.
            collate_fn: A function that makes a batch from a list of `(image, metadata, annotations)`.
            channels_last: Whether images are `[N, H, W, 3]`, and not `[N, 3, H, W]`.
            multiprocessing_context: How workers are started, as for a `DataLoader`.
            **options: The fields of `StreamOptions`.
        """
        stream_options = StreamOptions(shuffle, **options)
        source = apply_frame_options(self._source, stream_options)
        builder = create_builder(source, stream_options, NumpyBackend(channels_last), collate_fn)
        execution = ExecutionOptions(
            num_workers=check_int("num_workers", num_workers, minimum=0),
            multiprocessing_context=multiprocessing_context,
        )
        return NumpyLoader(BatchStream(source, builder, batch_size, drop_last), execution)

    def tensorflow_dataset(self, batch_size: int = 1, **options: Any) -> Any:
        """Return a `tf.data.Dataset` of the batches that `batches` yields with these arguments.

        Images are `[N, H, W, 3]`, and metadata and annotations are JSON text. The dataset's attribute `loader` has
        `set_epoch`, `state_dict`, `load_state_dict` and `stats`.

        Args:
            batch_size: The number of samples in a batch.
            **options: The other arguments of `batches`.
        """
        if self._source.frame_options:
            raise InvalidInput('tensorflow_dataset() does not take unit="frame". Use batches(channels_last=True).')
        if options.get("target") in OBJECT_TARGETS and options.get("collate_fn") is None:
            raise InvalidInput(
                f'TensorFlow needs one array for each part of a batch, and target="{options["target"]}" has another '
                "number of objects for each image. Give a collate_fn that pads them, or use batches()."
            )
        from scenebox.loader.tensorflow import tensorflow_dataset

        options = {"channels_last": True} | options
        probe_options: dict[str, Any] = options | {"num_workers": 0, "rank": 0, "world_size": 1, "drop_last": False}
        probe_options["run"] = None
        return tensorflow_dataset(self.batches(batch_size, **options), probe=self.batches(2, **probe_options))


def mix(
    streams: Iterable[StreamableSet], weights: Iterable[float] | None = None, epoch_size: int | None = None
) -> StreamableSet:
    """Return a stream that interleaves others, which may be of any sets or projects.

    No sample repeats until its stream is used up, even across epochs. The classes are the union of theirs by name.

    Args:
        streams: What `get_streamable_set`, `filter`, `balanced`, `weighted` or `mix` returned.
        weights: Each stream's share of the draws. By default it follows their sizes, so each sample comes once.
        epoch_size: The number of samples in an epoch. By default it is the sum of the streams' sizes.
    """
    listed = list(streams) if isinstance(streams, Iterable) and not isinstance(streams, Mapping | Set) else []
    if not listed or not all(isinstance(stream, StreamableSet) for stream in listed):
        raise InvalidInput(
            "mix() takes a list of streams, such as get_streamable_set() returns, and not their loaders."
        )
    return StreamableSet.from_source(MixedSource([stream._source for stream in listed], weights, epoch_size))
