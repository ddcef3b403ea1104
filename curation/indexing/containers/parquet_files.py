"""Lists the samples of a Parquet file that holds images, as Hugging Face's datasets do."""

import itertools
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as parquet

from curation.formats.media import get_media_type
from curation.formats.readers.image_folders import read_class_labels
from curation.formats.readers.parquet import convert_columns
from curation.formats.values import storable_value
from curation.indexing.containers.parquet_pages import REWRITE_HINT, ValueLocator
from curation.indexing.containers.samples import LabelFile, Sample, build_version_id, clean_member_name
from curation.storage import Member
from scenebox.errors import InvalidInput
from scenebox.images import detect_format

_ROWS_PER_BATCH = 16
_VALUES_INSPECTED = 16
_SLOW_PAGE_BYTES = 8 * 2**20
# Plain bytes may be anything, such as a thumbnail in a table about other files, so their column's name must say it.
_IMAGE_COLUMN = re.compile(r"(?:image|img|jpe?g|png|webp)s?(?:[_.](?:bytes|data))?|bytes|content", re.IGNORECASE)
_MASK_COLUMN = re.compile(r"(?<![a-z])(?:mask|seg|segmentation|annotation|label|gt|semantic)s?(?![a-z])", re.IGNORECASE)
_PARSE_ERRORS = (pa.ArrowException, OSError, ValueError, LookupError, OverflowError, TypeError, RecursionError)


class ImageTable:
    """A Parquet file, of which a few rows at a time are read. Two handles on it keep two positions."""

    def __init__(self, file: IO[bytes], second_handle: IO[bytes]) -> None:
        self._pages = second_handle
        self._leaves: dict[str, int] = {}
        """This has the number of the Parquet column that holds the bytes, for each column of images."""
        with suppress(*_PARSE_ERRORS):  # The reader of tables says what is wrong with such a file.
            self._file = parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
            self._leaves = {name: leaf for name, leaf in self._find_byte_columns() if self._holds_images(name)}
        photos = [name for name in self._leaves if not _MASK_COLUMN.search(name)]
        self._photos = photos or list(self._leaves)

    @property
    def has_images(self) -> bool:
        return bool(self._leaves)

    def read_class_names(self) -> dict[str, list[str]]:
        return read_class_labels(self._file.schema_arrow.metadata)

    def list_samples(self, object_version: str, notes: list[str]) -> Iterator[Sample]:
        """Yield a sample for each image. One that has no usable name of its own is called after its row."""
        names: set[str] = set()
        empty_rows = largest_page = 0
        for number, (images, row) in enumerate(self._read_rows(notes)):
            photos = [(column, *image) for column in self._photos for image in images[column]]
            empty_rows += not photos
            for column, member, path, suffix in photos:
                name = _choose_name(path, suffix, number, column if len(self._photos) > 1 else "", names)
                owns_labels = column == self._photos[0] and len(images[column]) == 1
                masks = [
                    LabelFile(f"{name}.png", build_version_id(mask, name, object_version), f"column {other}")
                    for other in (self._leaves if owns_labels else ())
                    if other not in self._photos
                    for mask, _, _ in images[other]
                ]
                largest_page = max(largest_page, member.unpacked_length - member.size)
                yield Sample(name, build_version_id(member, name, object_version), member.size, masks, row, owns_labels)
        if empty_rows:
            notes.append(f"{empty_rows:,} rows have no image inside the file, and are left out.")
        if largest_page > _SLOW_PAGE_BYTES:
            notes.append(
                f"Reading one image takes a compressed page of {largest_page >> 20:,} MB, which is slow. {REWRITE_HINT}"
            )

    def _read_rows(self, notes: list[str]) -> Iterator[tuple[dict[str, list[tuple[Member, str, str]]], dict[str, Any]]]:
        """Yield the place, path and suffix of each row's images by their column, and the row's other cells."""
        others = [name for name in self._file.schema_arrow.names if name not in self._leaves]
        others = [name for name in others if not name.startswith("__index_level_")]
        try:
            for group in range(self._file.num_row_groups):
                columns = self._file.metadata.row_group(group)
                locators = {name: ValueLocator(self._pages, columns.column(n)) for name, n in self._leaves.items()}
                for batch in self._file.iter_batches(_ROWS_PER_BATCH, [group], use_threads=False):
                    new_notes: list[str] = []
                    cells = dict(convert_columns(pa.table(batch).select(others), new_notes))
                    for index in range(len(batch)):
                        images = {
                            name: [
                                (locator.locate(data), path, detect_format(data) or "jpg")
                                for data, path in _get_images(batch[name][index].as_py())
                            ]
                            for name, locator in locators.items()
                        }
                        row = {name: values[index] for name, values in cells.items() if values[index] is not None}
                        yield images, storable_value(row, new_notes)
                    notes += [note for note in dict.fromkeys(new_notes) if note not in notes]
        except InvalidInput:
            raise
        except _PARSE_ERRORS as error:
            raise InvalidInput(f"The Parquet file cannot be read to its end: {error}") from None

    def _find_byte_columns(self) -> Iterator[tuple[str, int]]:
        leaves = [self._file.schema.column(number) for number in range(len(self._file.schema))]
        for field in self._file.schema_arrow:
            type = field.type.value_type if hasattr(field.type, "value_type") else field.type
            is_struct = pa.types.is_struct(type)
            if set(type.names) == {"bytes", "path"} if is_struct else _IMAGE_COLUMN.fullmatch(field.name):
                for number, leaf in enumerate(leaves):
                    is_bytes = leaf.physical_type == "BYTE_ARRAY" and leaf.logical_type.type == "NONE"
                    if is_bytes and f"{leaf.path}.".startswith(f"{field.name}."):
                        yield field.name, number
                        break

    def _holds_images(self, name: str) -> bool:
        batches = self._file.iter_batches(_ROWS_PER_BATCH, columns=[name], use_threads=False)
        values = (data for batch in batches for cell in batch[name].to_pylist() for data, _ in _get_images(cell))
        return any(map(detect_format, itertools.islice(values, _VALUES_INSPECTED)))


def _get_images(cell: Any) -> list[tuple[bytes, str]]:
    """Return the bytes and the path of each image in a cell."""
    items = (
        item if isinstance(item, dict) else {"bytes": item} for item in (cell if isinstance(cell, list) else [cell])
    )
    return [(item["bytes"], str(item.get("path") or "")) for item in items if isinstance(item["bytes"], bytes)]


def _choose_name(path: str, suffix: str, row: int, folder: str, taken: set[str]) -> str:
    """Return a name that no other image of the file has, and add it to `taken`."""
    name = clean_member_name(posixpath.basename(path.replace("\\", "/"))) or f"{row:06}"
    name = name if get_media_type(name) == "image" and name[0] != "." else f"{name.lstrip('.')}.{suffix}"
    candidates = itertools.chain([name, f"{row:06}/{name}"], (f"{row:06}-{n}/{name}" for n in itertools.count(2)))
    prefix = f"{clean_member_name(folder) or 'images'}/" if folder else ""
    name = next(prefix + each for each in candidates if prefix + each not in taken)
    taken.add(name)
    return name
