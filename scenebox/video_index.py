"""Decodes chosen frames of a video from the key frames before them, with the numbers that `numbered_frames` gives."""

import bisect
import io
import itertools
import zlib
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, suppress
from typing import IO, Any, NamedTuple, cast

import numpy as np

from scenebox.errors import InvalidInput
from scenebox.videos import demux_from_key_frame, open_video

_CONTAINERS_WITH_SHOWING_TIMES = ("mov", "matroska", "mpegts", "mpeg", "flv")
_CONTAINERS_WITHOUT_INDEX = ("mpegts", "mpeg", "mpegvideo")
_CODECS_WITH_A_FRAME_PER_PACKET = ("h264", "hevc", "av1", "vp8", "vp9", "mpeg1video", "mpeg2video")
# In MPEG-4, a packet of up to this size may only say that there is no new frame.
_MAX_PLACEHOLDER_BYTES = 19
_MAX_FRAMES_OUT_OF_ORDER = 64
# After a seek to any byte, FFmpeg needs some data before it cuts packets where it did at first.
_RUN_UP_BYTES = 2**16
_VP8_SHOWN_BIT = 0x10
_INTRA_PICTURE = 1


class _KeyPacket(NamedTuple):
    """Says how to seek a packet, and how to know it afterwards, when FFmpeg may guess other times for it."""

    serial: int
    time: int | None
    position: int
    checksum: int


class _Entry(NamedTuple):
    """A frame at which decoding can begin. The video's start has no packet."""

    number: int
    packet: _KeyPacket | None


class _Layout(NamedTuple):
    entries: tuple[_Entry, ...] = (_Entry(0, None),)
    order: np.ndarray | None = None
    """This has the serial of each frame's packet, if the packets tell that."""

    def find_entry(self, number: int) -> _Entry:
        return self.entries[bisect.bisect_right(self.entries, number, key=lambda entry: entry.number) - 1]


class _Corrected(Exception):
    """The decoder has not done what the index expected, so decoding must begin again."""


class VideoIndex:
    """Knows the numbers of one video's key frames. It holds neither the video nor a decoder, and threads may share it.

    The numbers follow from the packets' times wherever each packet gives one frame, and every decoded frame is checked
    against that order. In other videos they are noted as decoding passes them, so the way to each is decoded only once.

    Packets have serials, from 0 at the first key frame. The decoder gets those in place of times, so that each frame
    tells which packet it came from.
    """

    def __init__(self, data: memoryview) -> None:
        with _open(data) as (container, stream):
            self._keys, order = _scan_packets(container, stream)
        self._layout = _Layout()
        if order is not None and any(serial > 0 for serial in self._keys):
            self._layout = self._number_key_frames(data, order)

    def decode(self, data: memoryview, numbers: Sequence[int]) -> Iterator[tuple[int, Any]]:
        """Yield a number and a frame for each of these distinct, ascending numbers. Past the end, the last repeats."""
        done = 0
        while done < len(numbers):
            latest = None
            with suppress(_Corrected), closing(self._decode_towards(data, numbers[done])) as frames:
                for latest in frames:
                    if latest[0] == numbers[done]:
                        yield latest
                        done += 1
                        if done == len(numbers) or self._layout.find_entry(numbers[done]).number > latest[0] + 1:
                            break
                else:
                    if latest is None:
                        raise InvalidInput("The video has no frame that can be decoded.")
                    yield from [latest] * (len(numbers) - done)
                    return

    def _number_key_frames(self, data: memoryview, order: list[int]) -> _Layout:
        # A recording that was cut may begin with frames that need earlier ones, and the decoder drops those.
        with closing(_decode_from(data, None)) as frames:
            first = [frame.pts for frame in itertools.islice(frames, 2)]
        order = order[order.index(first[0]) :] if first and first[0] in order else order
        if order[:2] != first:
            return _Layout()
        entries = [_Entry(n, self._keys[serial]) for n, serial in enumerate(order) if n and serial in self._keys]
        return _Layout((_Entry(0, None), *entries), np.array(order))

    def _decode_towards(self, data: memoryview, wanted: int) -> Generator[tuple[int, Any], None, None]:
        """Yield the frames with their numbers, from the last entry that is not after the wanted one."""
        layout = self._layout
        entry = layout.find_entry(wanted)
        with closing(_decode_from(data, entry.packet)) as decoded:
            frames: Iterator[Any] = decoded
            if entry.packet is not None:
                if (key_frame := _skip_to(frames, entry.packet)) is None:
                    self._keys.pop(entry.packet.serial, None)
                    self._layout = layout._replace(entries=tuple(each for each in layout.entries if each is not entry))
                    raise _Corrected
                frames = itertools.chain([key_frame], frames)
            for number, frame in enumerate(frames, entry.number):
                if layout.order is None:
                    self._note(number, frame)
                elif layout.order[number : number + 1].tolist() != [frame.pts]:
                    self._layout = _Layout()
                    raise _Corrected
                yield number, frame

    def _note(self, number: int, frame: Any) -> None:
        layout, packet = self._layout, self._keys.get(frame.pts)
        if packet and number > layout.entries[-1].number and _is_key_frame(frame):
            self._layout = layout._replace(entries=(*layout.entries, _Entry(number, packet)))


def _scan_packets(container: Any, stream: Any) -> tuple[dict[int, _KeyPacket], list[int] | None]:
    """Return the key packets by their serials, and all serials in the order of their frames if that can be told."""
    codec = stream.codec_context.codec
    is_vp8, has_placeholders = codec.canonical_name == "vp8", False
    keys, serials, times = [], [], []
    packets = (packet for packet in demux_from_key_frame(container, stream) if packet.size)
    for serial, (position, packet) in enumerate(_add_positions(packets)):
        if packet.is_discard or (is_vp8 and not bytes(packet)[0] & _VP8_SHOWN_BIT):
            continue
        if packet.is_keyframe:
            time = min((time for time in (packet.dts, packet.pts) if time is not None), default=None)
            keys.append(_KeyPacket(serial, time, position, zlib.crc32(packet)))
        serials.append(serial)
        times.append(packet.pts)
        has_placeholders |= packet.size <= _MAX_PLACEHOLDER_BYTES
    # An edit list can play a part twice, and a seek could then not tell which of the two it has found.
    uses = Counter((key.position, key.checksum) for key in keys)
    by_serial = {key.serial: key for key in keys if uses[key.position, key.checksum] == 1}
    is_countable = codec.canonical_name in _CODECS_WITH_A_FRAME_PER_PACKET or codec.intra_only
    if not is_countable and (codec.canonical_name != "mpeg4" or has_placeholders):
        return by_serial, None
    if _get_kind(container) not in _CONTAINERS_WITH_SHOWING_TIMES or None in times:
        return by_serial, None if stream.codec_context.has_b_frames else serials
    order = np.argsort(times)
    # A clock that starts again, as in recordings that were joined, says nothing about the order.
    if len(set(times)) < len(times) or (abs(order - np.arange(len(order))) > _MAX_FRAMES_OUT_OF_ORDER).any():
        return by_serial, None
    return by_serial, [serials[index] for index in order.tolist()]


def _decode_from(data: memoryview, key: _KeyPacket | None) -> Generator[Any, None, None]:
    """Yield the frames that the packets from this one on give. Each has its packet's serial as its `pts`."""
    if key is not None:
        with _open(data) as (container, stream):
            if packets := _seek(container, stream, key):
                yield from _decode_packets(packets, key.serial)
                return
    # Where a seek fails, passing over the earlier packets still costs far less than decoding them.
    with _open(data) as (container, stream):
        serial, packets = key.serial if key else 0, demux_from_key_frame(container, stream)
        for _ in itertools.islice((packet for packet in packets if packet.size), serial):
            pass
        yield from _decode_packets(packets, serial)


def _seek(container: Any, stream: Any, key: _KeyPacket) -> Iterator[Any] | None:
    """Return the packets from this one on, or None if the container cannot find it."""
    import av

    with suppress(av.FFmpegError):
        if _get_kind(container) in _CONTAINERS_WITHOUT_INDEX or key.time is None:
            container.seek(max(0, key.position - _RUN_UP_BYTES), unsupported_byte_offset=True)
        else:
            container.seek(key.time, stream=stream)
        packets = container.demux(stream)
        for position, packet in _add_positions(packets):
            if position == key.position and zlib.crc32(packet) == key.checksum and not packet.is_discard:
                return itertools.chain([packet], packets)
            if position > key.position:
                break
    return None


def _add_positions(packets: Iterable[Any]) -> Iterator[tuple[int, Any]]:
    """Yield each packet with its place in the file. Small ones may share that of the one before."""
    position = 0
    for packet in packets:
        position = position if packet.pos is None else packet.pos
        yield position, packet


def _decode_packets(packets: Iterable[Any], serial: int) -> Iterator[Any]:
    for packet in packets:
        if packet.size:
            packet.pts, serial = serial, serial + 1
        yield from packet.decode()


def _skip_to(frames: Iterator[Any], key: _KeyPacket) -> Any:
    """Return the packet's own frame, or None if it does not decode as a key frame, whatever the container says."""
    # In an open group of pictures, frames that are shown before the key frame are stored after it.
    with suppress(InvalidInput):
        for frame in itertools.islice(frames, _MAX_FRAMES_OUT_OF_ORDER):
            if frame.pts == key.serial:
                return frame if _is_key_frame(frame) else None
    return None


def _is_key_frame(frame: Any) -> bool:
    return frame.key_frame and frame.pict_type == _INTRA_PICTURE


def _get_kind(container: Any) -> str:
    return container.format.name.partition(",")[0]


def _open(data: memoryview) -> AbstractContextManager[tuple[Any, Any]]:
    return open_video(cast(IO[bytes], _MemoryFile(data)))


class _MemoryFile(io.RawIOBase):
    """Reads from memory as `BytesIO` does, which would first copy the whole video."""

    def __init__(self, data: memoryview) -> None:
        self._data = data
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, len(self._data))[whence])
        return self._position

    def read(self, size: int = -1) -> bytes:
        part = bytes(self._data[self._position :][: None if size < 0 else size])
        self._position += len(part)
        return part
