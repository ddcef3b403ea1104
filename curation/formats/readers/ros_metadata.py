"""Reads the `metadata.yaml` of a ROS 2 bag, which lists the bag's files and may hold its recorder's own fields."""

from functools import partial

from curation.formats.readers.base import InputFile, ParsedFile, Reader, Record
from curation.formats.readers.markup import parse_yaml
from scenebox.errors import InvalidInput

FILE_NAME = "metadata.yaml"
_KEY = "rosbag2_bagfile_information"


def is_bag_metadata(file: InputFile) -> bool:
    return file.name == FILE_NAME and _KEY in file.head


def read_file(file: InputFile) -> ParsedFile:
    """Return a record for each of the bag's files, so that a missing one is reported."""
    document = parse_yaml(file.data, file.notes, encoding=file.options.encoding)
    bag = document.get(_KEY) if isinstance(document, dict) else None
    if not (isinstance(bag, dict) and isinstance(bag.get("relative_file_paths"), list)):
        raise InvalidInput("It does not list the bag's files under relative_file_paths.")
    fields = bag["custom_data"] if isinstance(bag.get("custom_data"), dict) else {}
    # Early releases put the bag's folder before each name.
    names = [str(path).replace("\\", "/").rpartition("/")[2] for path in bag["relative_file_paths"]]
    return ParsedFile("rosbag2", [Record(name, metadata=partial(dict, fields)) for name in names])


READER = Reader("rosbag2", (".yaml",), is_bag_metadata, read_file)
