"""What the three formats of logs share: their topics, their account of damage, and the walk over records."""

import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Generator, Iterator
from contextlib import suppress
from typing import IO

from mcap.records import Schema

from curation.formats.logs.compression import MAX_RECORD_BYTES, ZSTD_MAGIC, Damaged, Inflater
from curation.formats.logs.contents import MAX_TIME, clean_name
from curation.formats.logs.foxglove_messages import find_foxglove_decoder
from curation.formats.logs.messages import Message, Topic
from curation.formats.logs.ros_messages import find_ros_decoder
from scenebox.errors import InvalidInput

MAX_TOPICS = 5_000
NO_TOPIC = "the definition of the topic is lost"
_MAX_PLACES_NAMED = 10
_SEARCH_BYTES = 2**18
_SEARCH_OVERLAP = 256


class Log(ABC):
    """An open log. It is read from its start to its end without its index, which a cut file lacks."""

    format: str

    def __init__(self, file: IO[bytes], notes: Collection[str] = ()) -> None:
        """`notes` are problems that were met before, in inflating the file."""
        self._file, self._size, self._notes = file, file.seek(0, os.SEEK_END), list(notes)
        self._known_topics: dict[tuple[str, str, str], Topic] = {}
        self._start_pass()

    def read(self, topics: Collection[str] | None = None) -> Iterator[Message]:
        """Yield the whole messages of these topics in the file's order, which is the same on every pass.

        Raises:
            InvalidInput: The log is past a limit. Damage raises nothing, and is told by `problems`.
        """
        self._start_pass()
        for message in self._read_messages():
            self._message_count += 1
            topic = message.topic
            if not 0 <= message.log_time <= MAX_TIME:
                self._lost["the time is impossible"] += 1
            elif topics is None or topic.name in topics:
                # ROS 2 can compress each message, whose own first byte is always zero.
                if topic.encoding == "cdr" and topic.decoder and message.data[:4] == ZSTD_MAGIC:
                    try:
                        message.data = memoryview(self._inflater.inflate("zstd", message.data))
                    except Damaged:
                        self._lost["the compressed data is damaged or too large"] += 1
                        continue
                yield message

    @property
    def problems(self) -> list[str]:
        """Return a sentence for each cut or damage that the last pass has met."""
        unnamed = self._place_count - len(self._places)
        further = [f"It is damaged in {unnamed:,} more {'place' if unnamed == 1 else 'places'}."] if unnamed else []
        lost = [
            f"{count:,} {'message is' if count == 1 else 'messages are'} left out, because {reason}."
            for reason, count in self._lost.items()
        ]
        return [*self._notes, *self._places, *further, *lost, *filter(None, [self._ending])]

    @abstractmethod
    def _read_messages(self) -> Iterator[Message]: ...

    def _start_pass(self) -> None:
        self._inflater = Inflater(self._size)
        self._topics: dict[int, Topic] = {}
        self._places: list[str] = []
        self._place_count = self._message_count = 0
        self._lost: Counter[str] = Counter()
        self._ending = ""

    def _report(self, sentence: str) -> None:
        self._place_count += 1
        if len(self._places) < _MAX_PLACES_NAMED:
            self._places.append(sentence)

    def _define_topic(
        self, number: int, name: str, type_name: str, encoding: str, schema: Schema | None = None
    ) -> None:
        """Give a topic to the messages with this number. Its publishers may each have their own."""
        key = name, type_name, encoding = clean_name(name), clean_name(type_name), clean_name(encoding)
        if key not in self._known_topics:
            if len(self._known_topics) >= MAX_TOPICS:
                raise InvalidInput(f"The log has more than {MAX_TOPICS:,} topics, which is the limit.")
            decoder = None
            if encoding in ("ros1", "cdr"):
                decoder = find_ros_decoder(name, type_name, encoding)
            elif encoding == "protobuf" and schema:
                decoder = find_foxglove_decoder(name, schema)
            self._known_topics[key] = Topic(name, type_name, encoding, decoder)
        self._topics.setdefault(number, self._known_topics[key])

    def _read_at(self, position: int, length: int) -> bytes:
        """Return a part of the file, which is shorter if the file ends first."""
        length = max(0, min(length, self._size - position))
        if length > MAX_RECORD_BYTES:
            raise Damaged(f"a record has {length:,} bytes, and the limit is {MAX_RECORD_BYTES:,}")
        if not length:
            return b""
        self._file.seek(position)
        return self._file.read(length)


class CutOff(Damaged):
    """A record reaches past the end of the file."""


class ChunkedLog(Log):
    """A log that is a row of records, most of which lie in chunks. After damage, reading goes on at the next chunk."""

    _first_record: int

    @abstractmethod
    def _read_record(self, position: int) -> Generator[Message, None, int]:
        """Yield the record's messages, and return where it ends. Raise `Damaged` if that is not known."""

    @abstractmethod
    def _find_chunk(self, data: bytes) -> int | None:
        """Return where the first chunk begins in these bytes."""

    @abstractmethod
    def _read_definitions(self) -> None:
        """Define the topics that the index at the file's end names."""

    @abstractmethod
    def _check_ending(self, position: int) -> None:
        """Report a file that was not finished, or lacks messages. `position` is the end of its last whole record."""

    def _start_pass(self) -> None:
        super()._start_pass()
        self._has_asked_index = False

    def _read_messages(self) -> Iterator[Message]:
        position = self._first_record
        while position < self._size:
            try:
                position = yield from self._read_record(position)
            except Damaged as error:
                following = self._search_chunk(position + 1)
                if following is None and isinstance(error, CutOff):
                    break
                reason = str(error) or "they are damaged"
                self._report(f"Bytes {position:,} to {following or self._size:,} are left out, because {reason}.")
                if following is None:
                    return
                position = following
        self._check_ending(position)

    def _find_topic(self, number: int) -> Topic | None:
        """Return the topic of a message whose definition has not come, as it may have lain in a damaged chunk."""
        if not self._has_asked_index:
            self._has_asked_index = True
            with suppress(Damaged):
                self._read_definitions()
        if number not in self._topics:
            self._lost[NO_TOPIC] += 1
        return self._topics.get(number)

    def _check_cut_chunk(self, position: int) -> None:
        """Raise if a chunk that reaches past the file's end has only a damaged length, since others follow it."""
        if self._search_chunk(position + 1) is not None:
            raise Damaged

    def _report_chunk(self, position: int, error: Damaged) -> None:
        if error.args:
            self._report(f"The chunk at byte {position:,} is left out, because {error}.")
        else:
            self._report(f"The chunk at byte {position:,} is damaged, so the rest of it is left out.")

    def _report_cut(self, has_all_messages: bool) -> None:
        loss = "It lacks only its index." if has_all_messages else "The whole messages before that are read."
        self._ending = f"It is cut off after {self._size:,} bytes. {loss}"

    def _check_count(self, expected: int) -> None:
        """Compare the messages that were found with the number that the index gives."""
        found = self._message_count + self._lost[NO_TOPIC]
        if found != expected:
            self._ending = f"Its index counts {expected:,} messages, and {found:,} were found."

    def _search_chunk(self, start: int) -> int | None:
        for position in range(start, self._size, _SEARCH_BYTES):
            found = self._find_chunk(self._read_at(position, _SEARCH_BYTES + _SEARCH_OVERLAP))
            if found is not None:
                return position + found
        return None
