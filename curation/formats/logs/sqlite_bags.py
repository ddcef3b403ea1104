"""Reads the SQLite files of ROS 2 bags. Each names its own topics, so the bag's `metadata.yaml` is not needed."""

import struct
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager, suppress
from typing import IO, Any

import apsw

from curation.formats.logs.base import NO_TOPIC, Log
from curation.formats.logs.compression import MAX_RECORD_BYTES, Damaged
from curation.formats.logs.messages import Message
from scenebox.errors import InvalidInput

_HEADER = struct.Struct(">16xH2xB7xI4xI")
"""These are the size of a page, the bytes that are reserved at its end, and the numbers of all and of free pages."""
_TABLE_LEAF = 0x0D
_INTEGER_BYTES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8, 8: 0, 9: 0}
_NOT_A_BAG = "The file is an SQLite database, but has no tables of topics and messages as a ROS 2 bag has."

_Row = tuple[int, Any, Any, Any]
"""This is a message's id, its topic's id, its log time and its data."""


class SqliteBag(Log):
    format = "db3"

    def __init__(self, file: IO[bytes], notes: Collection[str] = ()) -> None:
        super().__init__(file, notes)
        try:
            page_bytes, reserved, page_count, self._free_pages = _HEADER.unpack(self._read_whole(0, _HEADER.size))
            self._page_bytes = 2**16 if page_bytes == 1 else page_bytes
            self._usable_bytes, self._whole_size = self._page_bytes - reserved, self._page_bytes * page_count
            with self._connect() as database:
                # A view or a virtual table would run the file's own code.
                tables = "SELECT name FROM sqlite_master WHERE type = 'table' AND sql NOT LIKE 'CREATE VIRTUAL%'"
                if not {"topics", "messages"} <= {name for (name,) in database.execute(tables)}:
                    raise InvalidInput(_NOT_A_BAG)
                database.execute("SELECT name, serialization_format, topic_id, data FROM topics, messages LIMIT 0")
        except apsw.SQLError:
            raise InvalidInput(_NOT_A_BAG) from None
        except (apsw.Error, Damaged, UnicodeDecodeError):
            raise InvalidInput("The file begins like a ROS 2 bag, but its list of tables is damaged or cut.") from None

    def _read_messages(self) -> Iterator[Message]:
        for _, number, log_time, data in self._read_rows():
            if type(log_time) is not int or not isinstance(data, bytes | memoryview):
                self._lost["the row is damaged"] += 1
            elif topic := self._topics.get(number):
                self._inflater.charge(len(data))
                yield Message(topic, log_time, memoryview(data))
            else:
                self._lost[NO_TOPIC] += 1
        if self._size < self._whole_size:
            self._ending = (
                f"It is cut off after {self._size:,} of {self._whole_size:,} bytes. "
                "The whole messages before that are read."
            )

    def _read_rows(self) -> Iterator[_Row]:
        last = 0
        try:
            with self._connect() as database:
                self._read_topics(database)
                for row in database.execute("SELECT rowid, topic_id, timestamp, data FROM messages ORDER BY rowid"):
                    if last and row[0] <= last:
                        raise Damaged
                    yield row
                    last = row[0]
        except (apsw.Error, Damaged, UnicodeDecodeError):
            if self._size >= self._whole_size:
                self._report(f"It is damaged after message {last:,}. Only the whole messages are read.")
            # Free pages may hold messages that have been deleted.
            if not self._free_pages:
                yield from self._recover_rows(last)

    def _read_topics(self, database: apsw.Connection) -> None:
        try:
            for number, *texts in database.execute("SELECT id, name, type, serialization_format FROM topics"):
                name, type_name, encoding = map(str, texts)
                if type(number) is not int or number in self._topics:
                    raise Damaged
                self._define_topic(number, name, type_name, encoding)
        except (apsw.Error, Damaged, UnicodeDecodeError):
            self._report("Its table of topics is damaged or cut off.")

    def _recover_rows(self, last: int) -> Iterator[_Row]:
        """Yield the rows after `last` from the pages themselves, since those that lead to them may be lost."""
        for start in range(self._page_bytes, self._size - self._page_bytes + 1, self._page_bytes):
            page = self._read_at(start, self._page_bytes)
            if page[0] != _TABLE_LEAF:
                continue
            cell_count = min(int.from_bytes(page[3:5]), self._page_bytes // 4)
            for position in struct.unpack_from(f">{cell_count}H", page, 8):
                try:
                    row = self._read_cell(page, position, last)
                except (Damaged, IndexError):
                    continue
                if row:
                    yield row
                    last = row[0]

    def _read_cell(self, page: bytes, position: int, last: int) -> _Row | None:
        """Return the row at a position in a page, if it is a message after `last`. SQLite's file format says how."""
        size, position = _read_varint(page, position)
        row_id, start = _read_varint(page, position)
        header_bytes, position = _read_varint(page, start)
        types = []
        for _ in range(4):
            serial_type, position = _read_varint(page, position)
            types.append(serial_type)
        own_id, *integers, blob = types
        is_message = position - start == header_bytes and not own_id and set(integers) <= _INTEGER_BYTES.keys()
        if not (is_message and blob >= 12 and blob % 2 == 0 and last < row_id <= max(self._size, self._whole_size)):
            return None
        payload, position, numbers = self._read_payload(page, start, size), header_bytes, []
        for serial_type in integers:
            end = position + _INTEGER_BYTES[serial_type]
            numbers.append(int.from_bytes(payload[position:end], signed=True) + (serial_type == 9))
            position = end
        if len(payload) - position != (blob - 12) // 2:
            raise Damaged
        return row_id, numbers[0], numbers[1], memoryview(payload)[position:]

    def _read_payload(self, page: bytes, start: int, size: int) -> bytes:
        """Return a cell's bytes. What does not fit into its page lies in a chain of others."""
        usable = self._usable_bytes
        if size <= usable - 35:
            return page[start : start + size]
        if size > min(MAX_RECORD_BYTES, self._size):
            raise Damaged
        least = (usable - 12) * 32 // 255 - 23
        local = least + (size - least) % (usable - 4)
        local = local if local <= usable - 35 else least
        parts, following = [page[start : start + local]], int.from_bytes(page[start + local :][:4])
        for missing in range(size - local, 0, 4 - usable):
            if following < 2:
                raise Damaged
            self._inflater.charge(usable)
            part = self._read_whole((following - 1) * self._page_bytes, 4 + min(missing, usable - 4))
            parts.append(part[4:])
            following = int.from_bytes(part[:4])
        return b"".join(parts)

    def _read_whole(self, position: int, length: int) -> bytes:
        """Read a part of the file. A short one raises, because SQLite would fill it up with zeros."""
        data = self._read_at(position, length)
        if len(data) < length:
            raise Damaged
        return data

    @contextmanager
    def _connect(self) -> Iterator[apsw.Connection]:
        # SQLite refuses a file that is shorter than its header says.
        files = _OneFile(self._read_whole, max(self._size, self._whole_size))
        try:
            flags = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
            with closing(apsw.Connection("file:log?immutable=1", flags, files.name)) as database:
                database.limit(apsw.SQLITE_LIMIT_LENGTH, MAX_RECORD_BYTES)
                database.config(apsw.SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0)
                # With the schema, SQLite loads statistics that may lie beyond a cut. It works without them.
                with suppress(Damaged):
                    database.execute("SELECT name FROM sqlite_master LIMIT 0")
                yield database
        finally:
            files.unregister()


class _OneFile(apsw.VFS):
    """Lets SQLite read an open file that has no path, such as an object in a bucket. It is its own file object."""

    def __init__(self, read: Callable[[int, int], bytes], size: int) -> None:
        self.name, self._read, self._size = uuid.uuid4().hex, read, size
        super().__init__(self.name, "")

    def xFullPathname(self, name: str) -> str:
        return name

    def xOpen(self, name: Any, flags: Any) -> Any:
        return self

    def xRead(self, amount: int, offset: int) -> bytes:
        return self._read(offset, amount)

    def xFileSize(self) -> int:
        return self._size

    def xFileControl(self, operation: int, pointer: int) -> bool:
        return False

    def xDeviceCharacteristics(self) -> int:
        return apsw.SQLITE_IOCAP_IMMUTABLE

    def xSectorSize(self) -> int:
        return 0

    def xClose(self) -> None:
        pass


def _read_varint(page: bytes, position: int) -> tuple[int, int]:
    """Return SQLite's integer at a position, and where it ends."""
    value = 0
    for end in range(position + 1, position + 9):
        value = value << 7 | page[end - 1] & 0x7F
        if page[end - 1] < 0x80:
            return value, end
    return value << 8 | page[position + 8], position + 9
