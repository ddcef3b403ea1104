"""Checks a video and reads its facts, picks single frames, and converts it for browsers."""

import datetime
import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import IO, Any

import av
from PIL import Image

from curation.formats.images import MAX_PIXELS
from scenebox.errors import InvalidInput
from scenebox.videos import demux_from_key_frame, get_rotation, numbered_frames, open_video, upright_frame

_FORMAT_BY_CONTAINER = {
    "mov": "mp4",
    "matroska": "mkv",
    "avi": "avi",
    "mpegts": "mts",
    "mpeg": "mpg",
    "mpegvideo": "mpg",
    "asf": "wmv",
}
_FORMATS_WITHOUT_INDEX = ("mts", "mpg")
_SLACK_SECONDS = 0.5
_MAX_PLAYBACK_SIDE = 1_920
_MAX_FRAMES_OUT_OF_ORDER = 32
_ISO_6709 = re.compile(r"([+-][0-9]{2}\.[0-9]+)([+-][0-9]{3}\.[0-9]+)")


@dataclass
class _PacketScan:
    """Holds what one pass over a video's packets has found."""

    first_frame: av.VideoFrame | None = None
    packets: int = 0
    frames: int = 0
    start: int | None = None
    """This and `end` are times of the video stream, in its own time base."""
    end: int = 0
    last_second: float = 0.0
    """This is when the last packet of any stream ends, including the sound."""


def read_video_info(name: str, file: IO[bytes]) -> dict[str, Any]:
    """Check a video and return its facts, or raise `InvalidInput`.

    Frames are counted, because the header's count may be absent or may promise more than a cut-off file has.
    """
    with open_video(file) as (container, stream):
        if stream.width * stream.height > MAX_PIXELS:
            raise InvalidInput(f"A frame has more than {MAX_PIXELS:,} pixels, which is the limit.")
        scan = _scan_packets(container, stream)
        frame = scan.first_frame
        if frame is None:
            raise InvalidInput("The video has no frame that can be decoded.")
        kind = container.format.name.partition(",")[0]
        _check_complete(kind, container, stream, scan)

        seconds = float((stream.duration or scan.end - (scan.start or 0)) * (stream.time_base or 0))
        rate = float(stream.average_rate or (scan.frames / seconds if seconds else 0))
        if kind.startswith("mpeg") and rate and scan.frames / rate > seconds + _SLACK_SECONDS:
            # The file has no clock, or one that starts again where recordings were joined.
            seconds = scan.frames / rate
        rotation = get_rotation(frame)
        width, height = (frame.height, frame.width) if rotation % 180 else (frame.width, frame.height)
        format = _FORMAT_BY_CONTAINER.get(kind, kind)
        suffix = name.rpartition(".")[2].lower()
        return {
            "format": suffix if (format, suffix) in (("mp4", "mov"), ("mkv", "webm")) else format,
            "codec": stream.codec_context.codec.canonical_name,
            "width": width,
            "height": height,
            "rotation": rotation,
            "frames": scan.frames,
            "duration": round(seconds or (scan.frames / rate if rate else 0), 6),
            "frame_rate": round(rate, 6),
            **_read_time_and_position(container.metadata),
        }


def read_poster(file: IO[bytes], facts: dict[str, Any]) -> Image.Image:
    """Return the last key frame before a tenth of the video has played, since many videos start black."""
    can_seek = facts["format"] not in _FORMATS_WITHOUT_INDEX
    for share in [0.1, 0] if can_seek else [0]:
        file.seek(0)
        with suppress(InvalidInput), open_video(file) as (container, stream):
            if share and stream.time_base:
                container.seek(
                    (stream.start_time or 0) + int(facts["duration"] * share / stream.time_base), stream=stream
                )
            for _, frame in numbered_frames(container, stream, damaged=[]):
                return Image.fromarray(upright_frame(frame))
    raise InvalidInput("The video has no frame that can be decoded.")


def read_frame(file: IO[bytes], facts: dict[str, Any], number: int) -> Image.Image:
    """Return one upright frame by its number.

    Where the format allows, the packets' times locate the frame, also at a varying rate, and only its group is decoded.
    """
    with open_video(file) as (container, stream):
        wanted_time = None
        if facts["format"] in ("mp4", "mov", "mkv", "webm"):
            packets = demux_from_key_frame(container, stream)
            times = (packet.pts for packet in packets if packet.pts is not None and not packet.is_discard)
            earliest = sorted(itertools.islice(times, number + _MAX_FRAMES_OUT_OF_ORDER))
            wanted_time = earliest[number] if number < len(earliest) else None
            container.seek(wanted_time or 0, stream=stream)
        for frame_number, frame in numbered_frames(container, stream, damaged=[]):
            is_reached = frame_number >= number if wanted_time is None else (frame.pts or 0) >= wanted_time
            if is_reached:
                return Image.fromarray(upright_frame(frame))
    raise InvalidInput(f"The video has no frame {number:,}.")


def write_playable(file: IO[bytes], facts: dict[str, Any], output: IO[bytes]) -> Iterator[int]:
    """Write an upright VP8 copy without sound and at an even rate. Yield each frame's number as it goes."""
    shrink = max(1, max(facts["width"], facts["height"]) / _MAX_PLAYBACK_SIDE)
    width, height = (max(1, round(facts[side] / shrink)) for side in ("width", "height"))
    rate = Fraction(min(facts["frame_rate"] or 25, 1_000)).limit_denominator(1_001) or Fraction(1)
    with open_video(file) as (container, stream), av.open(output, "w", format="webm") as copy:
        options = {"deadline": "realtime", "cpu-used": "8", "crf": "10", "g": "30"}
        encoder = copy.add_stream("libvpx", rate, options, width=width, height=height)
        encoder.bit_rate = max(500_000, int(width * height * min(float(rate), 60) / 5))
        for number, original in numbered_frames(container, stream, damaged=[]):
            frame = av.VideoFrame.from_ndarray(upright_frame(original), "rgb24").reformat(width, height, "yuv420p")
            frame.pts, frame.time_base = number, 1 / rate
            copy.mux(encoder.encode(frame))
            yield number
        copy.mux(encoder.encode())


def _scan_packets(container: Any, stream: Any) -> _PacketScan:
    """Go through all packets, and decode only as many as the first frame needs."""
    scan = _PacketScan()
    has_seen_key_frame = False
    for packet in container.demux():
        time = packet.dts if packet.pts is None else packet.pts
        duration = packet.duration or 0
        if time is not None and packet.time_base:
            scan.last_second = max(scan.last_second, float((time + duration) * packet.time_base))
        if packet.stream_index != stream.index:
            continue
        if packet.is_corrupt and stream.frames:
            raise InvalidInput(f"The video is cut off or damaged after {scan.frames:,} frames.")
        if packet.size:
            scan.packets += 1
        # A recording that begins between key frames shows nothing until the first of them.
        has_seen_key_frame = has_seen_key_frame or packet.is_keyframe
        if not has_seen_key_frame:
            continue
        if scan.first_frame is None:
            scan.first_frame = next(iter(packet.decode()), None)
        if packet.size and not packet.is_discard:
            scan.frames += 1
            if time is not None:
                scan.start = time if scan.start is None else min(scan.start, time)
                scan.end = max(scan.end, time + duration)
    return scan


def _check_complete(kind: str, container: Any, stream: Any, scan: _PacketScan) -> None:
    """Raise `InvalidInput` if the file holds less than its header promises."""
    # An AVI's header also counts the empty frames that only repeat the one before, so an AVI is judged by time.
    is_short = scan.end < stream.frames - 1 if kind == "avi" else scan.packets < stream.frames
    if is_short:
        raise InvalidInput(f"The video is cut off: it has {scan.packets:,} of {stream.frames:,} frames.")
    promised_seconds = (container.duration or 0) / 1e6
    if kind == "matroska" and scan.last_second < promised_seconds - _SLACK_SECONDS:
        raise InvalidInput(f"The video is cut off: it ends after {scan.last_second:.1f} of {promised_seconds:.1f} s.")


def _read_time_and_position(tags: dict[str, str]) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    with suppress(ValueError):
        time = datetime.datetime.fromisoformat(tags.get("creation_time", ""))
        if time.year > 1970:  # A camera whose clock was never set writes the start of an epoch.
            facts["taken_at"] = time.isoformat()
    if match := _ISO_6709.match(tags.get("location") or tags.get("com.apple.quicktime.location.ISO6709", "")):
        facts |= {"latitude": float(match[1]) + 0.0, "longitude": float(match[2]) + 0.0}
    return facts
