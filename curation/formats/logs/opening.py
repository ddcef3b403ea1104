"""Tells the formats of logs apart by their content."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

from curation.formats.logs import mcap_files, ros1_bags
from curation.formats.logs.base import Log
from curation.formats.logs.compression import ZSTD_MAGIC, Damaged, Inflater
from scenebox.errors import InvalidInput

_SQLITE_MAGIC = b"SQLite format 3\0"


@contextmanager
def open_log(file: IO[bytes]) -> Iterator[Log]:
    """Open the log in a seekable file, or raise `InvalidInput` if it holds none.

    A file that is compressed as a whole is first inflated into a temporary one.
    """
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    start = file.read(len(_SQLITE_MAGIC))
    if not start.startswith(ZSTD_MAGIC):
        yield _choose_format(start)(file)
        return
    file.seek(0)
    with ExitStack() as cleanup:
        inflated = cleanup.enter_context(tempfile.TemporaryFile())
        notes, format = [], None
        try:
            for piece in Inflater(size).iter_zstd(file):
                format = format or _choose_format(piece)
                inflated.write(piece)
        except Damaged:
            notes.append(f"Its zstd data is damaged, so only the first {inflated.tell():,} bytes are read.")
        if format is None:
            raise InvalidInput("The file is compressed with zstd, and is empty or damaged.")
        log = format(inflated, notes)
        log.format += ".zstd"
        yield log


def _choose_format(start: bytes) -> type[Log]:
    if start.startswith(ros1_bags.MAGIC):
        return ros1_bags.Ros1Bag
    if start.startswith(mcap_files.MAGIC):
        return mcap_files.McapFile
    if start.startswith(_SQLITE_MAGIC):
        # SQLite is loaded on first use, since it would add to the memory of every process.
        from curation.formats.logs.sqlite_bags import SqliteBag

        return SqliteBag
    if start.startswith((b"#ROSBAG V1", b"#ROSRECORD V1")):
        raise InvalidInput("The bag has a format from before 2010. Convert it with `rosbag fix`.")
    raise InvalidInput("The file is not a ROS 1 bag, a ROS 2 bag or an MCAP file.")
