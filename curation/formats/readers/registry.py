"""Lists the readers of label and metadata files, and gives each file to the first that claims it."""

import functools
import hashlib
import posixpath
from collections.abc import Callable
from dataclasses import asdict
from importlib.metadata import entry_points

from curation.formats import media
from curation.formats.readers import (
    class_lists,
    coco,
    createml,
    cvat,
    kitti,
    label_studio,
    labelme,
    masks,
    mot,
    ros_metadata,
    sidecars,
    splits,
    table_files,
    voc,
    yolo,
)
from curation.formats.readers.base import TABLE_RANK, InputFile, ParsedFile, Reader, ReadOptions, convert_parse_errors
from curation.formats.readers.label_signs import describe_labels_in_metadata
from curation.formats.readers.tables import convert_fields
from scenebox import jsontext
from scenebox.errors import InvalidInput

ENTRY_POINT_GROUP = "scenebox.readers"
MAX_FILE_BYTES = 2 * 2**30
MAX_XML_BYTES = 512 * 2**20

_BUILT_IN = (
    labelme.READER,
    coco.READER,
    label_studio.READER,
    createml.READER,
    masks.READER,
    cvat.READER,
    voc.READER,
    mot.READER,
    kitti.READER,
    yolo.READER,
    table_files.TEXT_READER,
    class_lists.READER,
    splits.READER,
    ros_metadata.READER,
    # These two take whatever is left, so they come last.
    sidecars.READER,
    table_files.READER,
)


class Unpaired(InvalidInput):
    """The file describes one asset and does not say which, and no asset is named like it."""

    def __init__(self) -> None:
        super().__init__("No indexed file is named like it, beside it or in a folder such as images.")


@functools.cache
def get_readers() -> tuple[Reader, ...]:
    """Return all readers in the order in which they are asked. Those of other packages come first."""
    added = []
    for entry in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name):
        try:
            reader = entry.load()
        except Exception as error:  # Going on without it would misread the files that it is for.
            raise InvalidInput(f"The reader {entry.name} ({entry.value}) cannot be loaded: {error!r}") from error
        if not isinstance(reader, Reader):
            raise InvalidInput(f"The entry point {entry.name} ({entry.value}) must be a Reader.")
        added.append(reader)
    return (*added, *_BUILT_IN)


@functools.cache
def get_suffixes() -> tuple[str, ...]:
    """Return the suffixes of files that may hold labels or metadata. Those of media are not among them."""
    suffixes = {suffix for reader in get_readers() for suffix in reader.suffixes} | set(yolo.CONFIG_SUFFIXES)
    return tuple(sorted(suffixes.difference(get_media_suffixes())))


@functools.cache
def get_media_suffixes() -> tuple[str, ...]:
    """Return the suffixes of media that may turn out to hold labels, as masks do."""
    suffixes = {suffix for reader in get_readers() for suffix in reader.suffixes}
    return tuple(sorted(suffix for suffix in suffixes if media.has_media_suffix(f"a{suffix}")))


@functools.cache
def get_single_asset_suffixes() -> tuple[str, ...]:
    return tuple(sorted({suffix for reader in get_readers() if reader.for_one_asset for suffix in reader.suffixes}))


def get_size_limit(path: str) -> int:
    return MAX_XML_BYTES if path.lower().endswith(".xml") else MAX_FILE_BYTES


def build_stamp(options: ReadOptions) -> str:
    """Return a text that changes with the readers and the options, so that files are then read again."""
    versions = [(reader.name, reader.version) for reader in get_readers()]
    given = {name: value for name, value in asdict(options).items() if value is not None}
    return hashlib.sha256(jsontext.dumps([media.VERSION, versions, given], sort_keys=True)).hexdigest()[:12]


def is_claimed_media(path: str, exists: Callable[[str], bool]) -> bool:
    """Return whether a file with the suffix of media holds labels, as a mask does, and so is no asset."""
    readers = _get_readers_for(path[path.rfind(".") :].lower())
    return any(reader.claims_media(path, exists) for reader in readers if reader.claims_media)


def locate_asset(uri: str) -> str:
    """Return the address by which a single-asset file is paired with its asset."""
    for reader in _get_readers_for(posixpath.splitext(uri)[1].lower()):
        if reader.locate_asset and (located := reader.locate_asset(uri)) != uri:
            return located
    return uri


@convert_parse_errors()
def read_file(file: InputFile) -> ParsedFile | None:
    """Return what the first reader that claims the file makes of it, or None if none does.

    The result is None too for a paired file that lists many assets, as `train.txt` beside `train.jpg` may. The caller
    then offers it again as unpaired.
    """
    for reader in _get_readers_for(file.suffix):
        if not reader.claims(file):
            continue
        if file.is_paired and not reader.for_one_asset:
            return None
        if parsed := reader.read(file):
            parsed.rank = reader.rank
            if reader.for_one_asset:
                _place_single_record(file, parsed)
            if parsed.key is None:
                convert_fields(file, parsed)
            if reader.rank >= sidecars.READER.rank and (suspicion := describe_labels_in_metadata(file, parsed)):
                file.notes.append(suspicion)
            return parsed
    return None


@functools.lru_cache(maxsize=256)
def _get_readers_for(suffix: str) -> list[Reader]:
    return [reader for reader in get_readers() if suffix in reader.suffixes]


def _place_single_record(file: InputFile, parsed: ParsedFile) -> None:
    [record] = parsed.records
    if file.is_paired:
        record.split = record.split or (splits.split_from_folder(file.path) if record.labels else None)
    elif record.name:
        parsed.rank = TABLE_RANK  # A file that is named after its asset counts for more.
    else:
        raise Unpaired
