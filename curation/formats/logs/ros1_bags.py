"""Reads ROS 1 bags. The reader of rosbags needs their index, and holds an entry of it for each message."""

import re
import struct
from collections.abc import Collection, Generator, Iterator
from contextlib import suppress
from typing import IO

from curation.formats.logs.base import ChunkedLog, CutOff
from curation.formats.logs.compression import MAX_RECORD_BYTES, Damaged
from curation.formats.logs.messages import Message
from scenebox.errors import InvalidInput

MAGIC = b"#ROSBAG V2.0\n"
_MESSAGE, _BAG_HEADER, _INDEX, _CHUNK, _CHUNK_INFO, _CONNECTION = (bytes([code]) for code in range(2, 8))
_MAX_HEADER_BYTES = 2**16
_MAX_CONNECTIONS = 1_000_000
_LENGTH, _TIME = struct.Struct("<I"), struct.Struct("<II")
_CHUNK_HEADER = re.compile(
    rb"[\x28\x29]\0\0\0(?:\x04\0\0\0op=\x05|\x09\0\0\0size=....|[\x0f\x10]\0\0\0compression=(?:none|bz2|lz4)){3}",
    re.DOTALL,
)

_Fields = dict[bytes, bytes]


class Ros1Bag(ChunkedLog):
    format = "bag"

    def __init__(self, file: IO[bytes], notes: Collection[str] = ()) -> None:
        super().__init__(file, notes)
        self._first_record, self._index_position, self._chunk_count = len(MAGIC), 0, 0
        with suppress(Damaged):  # Reading reports it.
            fields, _, _ = self._read_header(self._first_record)
            if fields.get(b"encryptor"):
                raise InvalidInput("The bag is encrypted. Decrypt it with `rosbag decrypt`.")
            self._index_position = _get_number(fields, b"index_pos")
            self._chunk_count = _get_number(fields, b"chunk_count")

    def _start_pass(self) -> None:
        super()._start_pass()
        self._indexed_chunks = self._indexed_messages = 0

    def _read_record(self, position: int) -> Generator[Message, None, int]:
        fields, start, end = self._read_header(position)
        code = fields.get(b"op")
        if code == _CHUNK:
            return (yield from self._read_chunk(position, fields, start, end))
        if end > self._size:
            raise CutOff
        if code == _CHUNK_INFO:
            counts = self._read_at(start, (end - start) // 8 * 8)
            self._indexed_chunks += 1
            self._indexed_messages += sum(count for _, count in struct.iter_unpack("<II", counts))
        elif code not in (_BAG_HEADER, _INDEX) and (
            message := self._take_record(fields, memoryview(self._read_at(start, end - start)))
        ):
            yield message
        return end

    def _read_header(self, position: int) -> tuple[_Fields, int, int]:
        """Return the fields of the record at this position, and where its data starts and ends."""
        length = int.from_bytes(self._read_at(position, 4), "little")
        if length > _MAX_HEADER_BYTES:
            raise Damaged
        header = self._read_at(position + 4, length + 4)
        if len(header) < length + 4:
            raise CutOff
        start = position + length + 8
        return _parse_fields(header[:length]), start, start + _LENGTH.unpack_from(header, length)[0]

    def _read_chunk(self, position: int, fields: _Fields, start: int, end: int) -> Generator[Message, None, int]:
        method, size = fields.get(b"compression", b"").decode(errors="replace"), _get_number(fields, b"size")
        # A recorder fills in a chunk's sizes only when it is complete. If it is not compressed, its records follow.
        is_open = start == end and method != "none" and not self._index_position
        is_cut = is_open or end > self._size
        if is_cut:
            self._check_cut_chunk(position)
        data = self._read_at(start, self._size if is_cut else end - start)
        try:
            if method != "none":
                data = self._inflater.inflate(method, data, MAX_RECORD_BYTES if is_open else size)
            if len(data) != size and not is_cut:
                raise Damaged("its size is wrong")
            yield from self._read_records(data)
        except Damaged as error:
            if not (is_cut and isinstance(error, CutOff)):
                self._report_chunk(position, error)
        if is_cut:
            raise CutOff
        return end

    def _read_records(self, chunk: bytes) -> Iterator[Message]:
        view, position = memoryview(chunk), 0
        while position < len(chunk):
            try:
                start = position + 8 + _LENGTH.unpack_from(chunk, position)[0]
                end = start + _LENGTH.unpack_from(chunk, start - 4)[0]
            except struct.error:
                raise CutOff from None
            if end > len(chunk):
                raise CutOff
            if message := self._take_record(_parse_fields(chunk[position + 4 : start - 4]), view[start:end]):
                yield message
            position = end

    def _take_record(self, fields: _Fields, data: memoryview) -> Message | None:
        """Return the message that a record holds, or remember its connection."""
        code, number = fields.get(b"op"), _get_number(fields, b"conn")
        if code == _MESSAGE and len(time := fields.get(b"time", b"")) == _TIME.size:
            topic = self._topics.get(number) or self._find_topic(number)
            seconds, nanoseconds = _TIME.unpack(time)
            return Message(topic, seconds * 10**9 + nanoseconds, data) if topic else None
        if code != _CONNECTION or b"topic" not in fields:
            raise Damaged
        if len(self._topics) >= _MAX_CONNECTIONS:
            raise InvalidInput(f"The bag has more than {_MAX_CONNECTIONS:,} connections, which is the limit.")
        type_name = _parse_fields(data.tobytes()).get(b"type", b"")
        name = fields[b"topic"].decode(errors="replace")
        self._define_topic(number, name, type_name.decode(errors="replace"), "ros1")
        return None

    def _find_chunk(self, data: bytes) -> int | None:
        found = _CHUNK_HEADER.search(data)
        return found.start() if found else None

    def _read_definitions(self) -> None:
        position = self._index_position
        while position:
            fields, start, position = self._read_header(position)
            if fields.get(b"op") != _CONNECTION:
                return
            self._take_record(fields, memoryview(self._read_at(start, position - start)))

    def _check_ending(self, position: int) -> None:
        if position < self._size or self._index_position > self._size or self._indexed_chunks < self._chunk_count:
            self._report_cut(has_all_messages=0 < self._index_position <= position)
        elif self._index_position:
            self._check_count(self._indexed_messages)
        else:
            self._ending = "Its recording was not closed, so it has no index and its last messages may be missing."


def _parse_fields(header: bytes) -> _Fields:
    fields, position = {}, 0
    while position < len(header):
        end = position + 4 + int.from_bytes(header[position : position + 4], "little")
        name, equals, value = header[position + 4 : end].partition(b"=")
        if end > len(header) or not equals:
            raise Damaged
        fields[name], position = value, end
    return fields


def _get_number(fields: _Fields, name: bytes) -> int:
    if len(fields.get(name, b"")) not in (4, 8):
        raise Damaged
    return int.from_bytes(fields[name], "little")
