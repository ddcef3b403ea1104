"""Reads vectors that were saved with `numpy.savez(file, ids=…, vectors=…)`."""

import zipfile
import zlib
from typing import IO, Any

import numpy as np

from scenebox.errors import InvalidInput

MAX_VECTOR_FILE_BYTES = 2**28
_HINT = "Save it with numpy.savez(file, ids=ids, vectors=vectors), with a row of numbers for each id."


def read_vectors(file: IO[bytes]) -> tuple[list[Any], np.ndarray]:
    """Return the ids and the matrix of an .npz file, with one row for each id."""
    try:
        with zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_VECTOR_FILE_BYTES:
                raise InvalidInput(f"It holds more than {MAX_VECTOR_FILE_BYTES:,} bytes. Use add_embeddings in Python.")
            ids, vectors = (np.lib.format.read_array(archive.open(f"{name}.npy")) for name in ("ids", "vectors"))
            ids = ids.astype(str)
    except InvalidInput:
        raise
    except (zipfile.BadZipFile, zlib.error, KeyError, TypeError, ValueError, EOFError, MemoryError, RuntimeError):
        raise InvalidInput(f"This is no whole .npz file with plain arrays named ids and vectors. {_HINT}") from None
    if not (ids.ndim == 1 and vectors.ndim == 2 and 0 < len(ids) == len(vectors) and vectors.dtype.kind in "iuf"):
        raise InvalidInput(f"The file has ids of the shape {ids.shape} and vectors of {vectors.shape}. {_HINT}")
    return ids.tolist(), vectors
