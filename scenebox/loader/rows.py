"""Hands a stream to Hugging Face's `datasets` and to Ray Data, as shards of rows that they divide among workers."""

import dataclasses
import functools
import io
import itertools
import math
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from scenebox import jsontext
from scenebox.annotation_lists import ANNOTATION_LIST, to_annotation_list
from scenebox.errors import InvalidInput, name_some
from scenebox.loader.backend import NumpyBackend
from scenebox.loader.batching import BatchBuilder
from scenebox.loader.epoch import EpochPlan, EpochRunner, WorkerKeeper
from scenebox.loader.lineage import Lineage
from scenebox.loader.options import ExecutionOptions, StreamOptions, check_int, check_optional_int
from scenebox.loader.order import ShuffleConfig, count_batches, even_bounds
from scenebox.loader.sources import Source
from scenebox.loader.stats import LoaderStats
from scenebox.loader.units import apply_frame_options, create_builder

Row = dict[str, Any]
_OPTIONS = {
    *("shuffle", "seed", "shuffle_buffer", "image_size", "decode", "video_frames", "point_fields", "sensors"),
    *("cache_dir", "cache_limit", "retry_seconds", "run"),
}
_SHARD_BYTES = 128 * 2**20
# `datasets` gives each rank shards of its own only if their number is a multiple of the ranks'.
_SHARD_MULTIPLE = 8
_BATCH_SIZE = 16


class RowShards:
    """One epoch of a stream, cut into shards. It can be pickled, and reads any shard in any process."""

    def __init__(self, source: Source, num_shards: int | None, epoch: int, options: dict[str, Any]) -> None:
        if refused := sorted(options.keys() - _OPTIONS):
            raise InvalidInput(
                f"This dataset does not take {name_some(refused)}. Its own library transforms the rows and divides "
                f"them among ranks. The options are: {', '.join(sorted(_OPTIONS))}."
            )
        given = StreamOptions(**options)
        self.options = dataclasses.replace(given, run=None)
        self._source = source = apply_frame_options(source, given)
        self._epoch = check_int("epoch", epoch, minimum=0)
        self._order = ShuffleConfig(given.shuffle, given.seed, given.shuffle_buffer)
        usual = _SHARD_MULTIPLE * math.ceil(source.size * source.mean_bytes / _SHARD_BYTES / _SHARD_MULTIPLE)
        count = check_optional_int("num_shards", num_shards, minimum=1) or max(usual, _SHARD_MULTIPLE)
        self._bounds = list(itertools.pairwise(even_bounds(source.size, max(1, min(count, source.size)))))
        self._create_builder()  # This refuses options that do not suit the stream.
        Lineage(source, given).record(self._order)

    def __len__(self) -> int:
        return len(self._bounds)

    @property
    def prefixes(self) -> list[str]:
        """Return what the columns' names start with. A frame has columns for each of its sensors."""
        frames = self._source.frame_options
        return [f"{sensor}." for sensor in frames.sensors] if frames else [""]

    def read(self, number: int) -> Iterator[list[Row]]:
        """Yield a shard's rows in small batches."""
        start, stop = self._bounds[number]
        if start == stop:
            return
        plan = EpochPlan(self._order, self._epoch, 1, [(start, stop)], _BATCH_SIZE)
        builder = self._create_builder()
        with closing(
            EpochRunner(self._source, builder, plan, ExecutionOptions(), LoaderStats(), WorkerKeeper())
        ) as run:
            for index in range(count_batches(stop - start, _BATCH_SIZE)):
                yield list(map(self._build_row, run.get_batch(index)))

    def _create_builder(self) -> BatchBuilder:
        return create_builder(self._source, self.options, NumpyBackend(channels_last=True), collate_fn=list)

    def _build_row(self, sample: tuple[Any, Any, Any]) -> Row:
        frames = self._source.frame_options
        files = [[part[sensor] for part in sample] for sensor in frames.sensors] if frames else [list(sample)]
        row: Row = {}
        for prefix, (image, metadata, annotations) in zip(self.prefixes, files, strict=True):
            row[f"{prefix}id"] = metadata["asset"]["id"]
            row[f"{prefix}image"] = image
            row[f"{prefix}metadata"] = jsontext.dumps(metadata).decode()
            row[f"{prefix}annotations"] = to_annotation_list(annotations)
        return row

    def build_schema(self) -> pa.Schema:
        """Return the types of the columns, with that of an undecoded file for `image`."""
        types = {"id": pa.string(), "image": pa.large_binary(), "metadata": pa.string(), "annotations": ANNOTATION_LIST}
        return pa.schema([(prefix + name, type_) for prefix in self.prefixes for name, type_ in types.items()])


def to_huggingface(source: Source, num_shards: int | None, epoch: int, options: dict[str, Any]) -> Any:
    import datasets

    has_pictures = source.versions[0].unit in ("asset", "object")
    shards = RowShards(source, num_shards, epoch, {"decode": "pil" if has_pictures else "tensor"} | options)
    features = datasets.Features.from_arrow_schema(shards.build_schema())
    if shards.options.decode == "pil":
        features.update({f"{prefix}image": datasets.Image() for prefix in shards.prefixes})
    # Features need to know arrays' shapes, which differ between samples.
    is_typed = shards.options.decode in ("pil", "bytes")
    arguments = {"shards": shards, "numbers": list(range(len(shards)))}
    return datasets.IterableDataset.from_generator(_generate_examples, features if is_typed else None, arguments)


def _generate_examples(shards: RowShards, numbers: list[int]) -> Iterator[Row]:
    for number in numbers:
        for rows in shards.read(number):
            for row in rows:
                for prefix in shards.prefixes if shards.options.decode == "pil" else ():
                    row[f"{prefix}image"] = _encode_picture(row[f"{prefix}image"], row[f"{prefix}id"])
                yield row


def _encode_picture(image: Any, asset_id: str) -> bytes:
    """Return a file without compression. Given the picture itself, `datasets` would take far longer to make a PNG."""
    if not isinstance(image, Image.Image):
        raise InvalidInput(
            f'The asset {asset_id} is no picture. Pass decode="tensor" for arrays or decode="bytes" for files, '
            """or use filter('asset.type = "image"')."""
        )
    file = io.BytesIO()
    image.save(file, "BMP")
    return file.getvalue()


def to_ray(source: Source, num_shards: int | None, epoch: int, options: dict[str, Any]) -> Any:
    import ray.data

    if options.get("decode") == "pil":
        raise InvalidInput('Ray keeps arrays and not PIL images, so decode must be "tensor", "raw" or "bytes".')
    shards = RowShards(source, num_shards, epoch, options)

    def read_scenebox(numbers: dict[str, np.ndarray]) -> Iterator[pa.Table]:
        for number in numbers["id"].tolist():
            yield from map(functools.partial(_build_block, shards), shards.read(number))

    return ray.data.range(len(shards), override_num_blocks=len(shards)).map_batches(read_scenebox, batch_size=None)


def _build_block(shards: RowShards, rows: list[Row]) -> pa.Table:
    from ray.data.extensions import ArrowTensorArray, ArrowVariableShapedTensorArray

    columns = {}
    for field in shards.build_schema():
        values = [row[field.name] for row in rows]
        kinds = {(value.ndim, value.dtype) if isinstance(value, np.ndarray) else None for value in values}
        if len(kinds) > 1:
            raise InvalidInput(
                "A column in Ray holds one kind of array, and this stream has several, such as pictures and videos. "
                'Use filter(), or pass decode="bytes".'
            )
        if kinds == {None}:
            columns[field.name] = pa.array(values, field.type)
        elif len({value.shape for value in values}) == 1:
            columns[field.name] = ArrowTensorArray.from_numpy(np.stack(values))
        else:
            columns[field.name] = ArrowVariableShapedTensorArray.from_numpy(values)
    return pa.table(columns)
