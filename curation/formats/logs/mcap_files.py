"""Reads MCAP files. The library's readers inflate without a limit, and stop at the first damaged or cut chunk."""

import io
import re
import struct
from collections.abc import Generator, Iterator

from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.records import Channel, Schema
from zlib_ng.zlib_ng import crc32

from curation.formats.logs.base import ChunkedLog, CutOff
from curation.formats.logs.compression import Damaged
from curation.formats.logs.contents import clean_name
from curation.formats.logs.foxglove_messages import is_foxglove_type
from curation.formats.logs.messages import Message

MAGIC = b"\x89MCAP0\r\n"
_RECORD = struct.Struct("<BQ")
_MESSAGE = struct.Struct("<H4xQ8x")
"""These are a message's channel and log time."""
_CHUNK = struct.Struct("<16xQII")
"""These are a chunk's inflated size, its checksum and the length of its compression's name."""
_FOOTER_BYTES = _RECORD.size + 20 + len(MAGIC)
_MAX_NAME_BYTES = 64
_MAX_DEFINITION_BYTES = 4 * 2**20
_MAX_KEPT_SCHEMA_BYTES = 64 * 2**20
_PIECE_BYTES = 4 * 2**20
_FIRST_PRIVATE_CODE = 0x80
_CODES = frozenset(Opcode)
_CHUNK_HEADER = re.compile(
    rb"\x06(?=(....)\0{4}.{20}\0{4}....(\0{4}|\x04\0\0\0zstd|\x03\0\0\0lz4)(....)\0{4})", re.DOTALL
)


class McapFile(ChunkedLog):
    format = "mcap"
    _first_record = len(MAGIC)

    def _start_pass(self) -> None:
        super()._start_pass()
        self._schemas: dict[int, Schema] = {}
        self._schema_bytes = 0
        self._checksum = crc32(MAGIC)
        self._has_data_end = self._has_footer = False
        self._indexed_messages: int | None = None

    def _read_record(self, position: int) -> Generator[Message, None, int]:
        head, code, length = self._read_header(position)
        start, end = position + _RECORD.size, position + _RECORD.size + length
        if code == Opcode.CHUNK:
            return (yield from self._read_chunk(position, head, length))
        if end > self._size:
            raise CutOff
        if code == Opcode.FOOTER:
            if self._read_at(end, len(MAGIC)) != MAGIC:
                raise CutOff if end + len(MAGIC) > self._size else Damaged
            if extra := self._size - end - len(MAGIC):
                self._report(f"{extra:,} bytes follow its end, and are not read.")
            self._has_footer = True
            return self._size
        if code == Opcode.DATA_END:
            expected = int.from_bytes(self._read_at(start, 4), "little")
            if expected not in (0, self._checksum) and not self._place_count:
                self._report("Its checksum does not match, so a part of it is damaged. It does not say which.")
            self._has_data_end = True
        elif code == Opcode.STATISTICS:
            self._indexed_messages = int.from_bytes(self._read_at(start, 8), "little")
        self._checksum = crc32(head, self._checksum)
        if code in (Opcode.MESSAGE, Opcode.SCHEMA, Opcode.CHANNEL):
            body = self._read_at(start, length)
            self._checksum = crc32(body, self._checksum)
            if message := self._take_record(code, memoryview(body)):
                yield message
        elif not self._has_data_end:
            for piece in range(start, end, _PIECE_BYTES):
                self._checksum = crc32(self._read_at(piece, min(_PIECE_BYTES, end - piece)), self._checksum)
        return end

    def _read_header(self, position: int) -> tuple[bytes, int, int]:
        """Return the bytes that begin the record at this position, and its code and length."""
        head = self._read_at(position, _RECORD.size)
        if len(head) < _RECORD.size:
            raise CutOff
        code, length = _RECORD.unpack(head)
        if code not in _CODES and code < _FIRST_PRIVATE_CODE:
            raise Damaged
        return head, code, length

    def _read_chunk(self, position: int, head: bytes, length: int) -> Generator[Message, None, int]:
        start = position + _RECORD.size
        header = self._read_at(start, _CHUNK.size)
        if len(header) < _CHUNK.size:
            raise CutOff
        size, checksum, name_length = _CHUNK.unpack(header)
        if name_length > _MAX_NAME_BYTES:
            raise Damaged
        header += self._read_at(start + _CHUNK.size, name_length + 8)
        if len(header) < _CHUNK.size + name_length + 8:
            raise CutOff
        method, stored = header[_CHUNK.size : -8].decode(errors="replace"), int.from_bytes(header[-8:], "little")
        if is_cut := start + length > self._size:
            self._check_cut_chunk(position)
        elif len(header) + stored != length:
            raise Damaged
        data = self._read_at(start + len(header), stored)
        self._checksum = crc32(data, crc32(head + header, self._checksum))
        try:
            if method:
                data = self._inflater.inflate(method, data, size)
            # What is left of a cut chunk cannot be checked.
            if (not is_cut and len(data) != size) or (len(data) == size and checksum and checksum != crc32(data)):
                raise Damaged("its checksum or size is wrong")
            yield from self._read_records(memoryview(data))
        except Damaged as error:
            if not (is_cut and isinstance(error, CutOff)):
                self._report_chunk(position, error)
        if is_cut:
            raise CutOff
        return start + length

    def _read_records(self, chunk: memoryview) -> Iterator[Message]:
        position = 0
        while position < len(chunk):
            start = position + _RECORD.size
            if start > len(chunk):
                raise CutOff
            code, length = _RECORD.unpack_from(chunk, position)
            position = start + length
            if position > len(chunk):
                raise CutOff
            if message := self._take_record(code, chunk[start:position]):
                yield message

    def _take_record(self, code: int, body: memoryview) -> Message | None:
        """Return the message that a record holds, or remember its schema or channel."""
        if code == Opcode.MESSAGE and len(body) >= _MESSAGE.size:
            number, log_time = _MESSAGE.unpack_from(body)
            topic = self._topics.get(number) or self._find_topic(number)
            return Message(topic, log_time, body[_MESSAGE.size :]) if topic else None
        if code in (Opcode.SCHEMA, Opcode.CHANNEL):
            try:
                self._take_definition(code, ReadDataStream(io.BytesIO(body[:_MAX_DEFINITION_BYTES])))
            except (McapError, struct.error, UnicodeDecodeError):
                raise Damaged from None
        elif code < _FIRST_PRIVATE_CODE:
            raise Damaged
        return None

    def _take_definition(self, code: int, stream: ReadDataStream) -> None:
        if code == Opcode.CHANNEL:
            channel = Channel.read(stream)
            schema = self._schemas.get(channel.schema_id)
            if schema or not channel.schema_id:  # Otherwise the index may still have both.
                type_name = schema.name if schema else ""
                self._define_topic(channel.id, channel.topic, type_name, channel.message_encoding, schema)
        elif (schema := Schema.read(stream)).id not in self._schemas:
            is_kept = is_foxglove_type(schema.name) and self._schema_bytes < _MAX_KEPT_SCHEMA_BYTES
            schema.name, schema.encoding = clean_name(schema.name), clean_name(schema.encoding)
            schema.data = schema.data if is_kept else b""
            self._schemas[schema.id] = schema
            self._schema_bytes += len(schema.data)

    def _find_chunk(self, data: bytes) -> int | None:
        for found in _CHUNK_HEADER.finditer(data):
            length, stored = (int.from_bytes(found[group], "little") for group in (1, 3))
            if length == _CHUNK.size - 4 + len(found[2]) + 8 + stored:
                return found.start()
        return None

    def _read_definitions(self) -> None:
        footer = self._read_at(max(0, self._size - _FOOTER_BYTES), _FOOTER_BYTES)
        position = int.from_bytes(footer[_RECORD.size :][:8], "little") if footer.endswith(MAGIC) else 0
        while 0 < position < self._size - _FOOTER_BYTES:
            _, code, length = self._read_header(position)
            if code in (Opcode.SCHEMA, Opcode.CHANNEL):
                self._take_record(code, memoryview(self._read_at(position + _RECORD.size, length)))
            position += _RECORD.size + length

    def _check_ending(self, position: int) -> None:
        if not self._has_footer:
            self._report_cut(has_all_messages=self._has_data_end)
        elif self._indexed_messages is not None:
            self._check_count(self._indexed_messages)
