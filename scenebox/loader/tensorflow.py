"""The TensorFlow face, built on NumPy batches."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from scenebox import jsontext
from scenebox.errors import InvalidInput
from scenebox.loader.stream import Batches


def tensorflow_dataset(batches: Batches, trial: Batches) -> Any:
    """`trial` is a second loader with the same options. Its first batch tells the types and shapes."""
    first = next(iter(trial), None)
    if first is None:
        raise InvalidInput("There is no batch to stream, so TensorFlow cannot be told its shape.")

    def generate() -> Iterator[Any]:
        return map(_as_arrays, batches)

    signature = tf.nest.map_structure(_spec, _as_arrays(first))
    dataset = tf.data.Dataset.from_generator(generate, output_signature=signature)
    dataset = dataset.apply(tf.data.experimental.assert_cardinality(len(batches)))
    dataset.loader = batches  # For `set_epoch`, the state and `stats`.
    return dataset


def _as_arrays(part: Any) -> Any:
    """Schemaless metadata and annotations have no tensor form, so each sample's travel as JSON text."""
    if isinstance(part, tuple):
        return tuple(map(_as_arrays, part))
    if isinstance(part, dict):
        return {name: _as_arrays(inner) for name, inner in part.items()}
    if not isinstance(part, list):
        return np.asarray(part)
    try:
        return np.array([item if isinstance(item, bytes | str) else jsontext.dumps(item) for item in part], object)
    except TypeError:
        raise InvalidInput(
            "TensorFlow needs one array for each part of a batch. Give image_size, or make the transforms "
            "return numbers or NumPy arrays of one shape."
        ) from None


def _spec(array: np.ndarray) -> Any:
    return tf.TensorSpec((None, *array.shape[1:]), tf.string if array.dtype == object else array.dtype)
