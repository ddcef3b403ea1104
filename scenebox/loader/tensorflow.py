"""Wraps the NumPy loader as a `tf.data.Dataset`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from scenebox import jsontext
from scenebox.errors import InvalidInput
from scenebox.loader.stream import NumpyLoader


def tensorflow_dataset(loader: NumpyLoader, probe: NumpyLoader) -> Any:
    """Return a dataset of the loader's batches.

    `probe` is a second loader with the same options. Its first batch tells TensorFlow the types and shapes.
    """
    first_batch = next(iter(probe), None)
    if first_batch is None:
        raise InvalidInput("There is no batch to stream, so TensorFlow cannot be told its shape.")

    def generate() -> Iterator[Any]:
        for batch in map(_to_arrays, loader):
            tf.nest.map_structure(_check_type, batch, signature)
            yield batch

    signature = tf.nest.map_structure(_tensor_spec, _to_arrays(first_batch))
    dataset = tf.data.Dataset.from_generator(generate, output_signature=signature)
    dataset = dataset.apply(tf.data.experimental.assert_cardinality(len(loader)))
    dataset.loader = loader  # Users reach `set_epoch`, the state and `stats` through this.
    return dataset


def _to_arrays(part: Any) -> Any:
    """Convert each part of a batch to an array. Metadata and annotations have no schema, so they become JSON text."""
    if isinstance(part, tuple):
        return tuple(map(_to_arrays, part))
    if isinstance(part, dict):
        return {name: _to_arrays(inner) for name, inner in part.items()}
    if not isinstance(part, list):
        return np.asarray(part)
    try:
        return np.array([item if isinstance(item, bytes | str) else jsontext.dumps(item) for item in part], object)
    except TypeError:
        raise InvalidInput(
            "TensorFlow needs one array for each part of a batch. Give image_size, or make the transforms "
            "return numbers or NumPy arrays of one shape."
        ) from None


def _check_type(array: np.ndarray, spec: Any) -> None:
    """Refuse an array that TensorFlow would cast without a word, such as 16-bit pixels after 8-bit ones."""
    if array.dtype.kind in "iuf" and not np.can_cast(array.dtype, spec.dtype.as_numpy_dtype):
        raise InvalidInput(
            f"TensorFlow needs one type for all batches, and one has {array.dtype} where the first had "
            f"{spec.dtype.name}. Filter the stream, or convert the values in a transform."
        )


def _tensor_spec(array: np.ndarray) -> Any:
    return tf.TensorSpec((None, *array.shape[1:]), tf.string if array.dtype == object else array.dtype)
