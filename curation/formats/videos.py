"""Checks a video and reads its facts; picks single frames, and converts it for browsers."""

import datetime
import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from typing import IO, Any

import av
from PIL import Image

from curation.formats.images import MAX_PIXELS
from scenebox.errors import InvalidInput
from scenebox.videos import get_rotation, numbered_frames, open_video, upright_frame

_FORMAT_OF_CONTAINER = {
    "mov": "mp4",
    "matroska": "mkv",
    "avi": "avi",
    "mpegts": "mts",
    "mpeg": "mpg",
    "mpegvideo": "mpg",
    "asf": "wmv",
}
_WITHOUT_INDEX = ("mts", "mpg")
_SLACK_SECONDS = 0.5
_LARGEST_SIDE_PLAYED = 1_920
_MOST_FRAMES_OUT_OF_ORDER = 32
_ISO_6709 = re.compile(r"([+-][0-9]{2}\.[0-9]+)([+-][0-9]{3}\.[0-9]+)")


def read_video_info(name: str, file: IO[bytes]) -> dict[str, Any]:
    """Frames are counted, not taken from the header, which may be absent or promise more than a cut-off file has."""
    with open_video(file) as (container, stream):
        if stream.width * stream.height > MAX_PIXELS:
            raise InvalidInput(f"A frame has more than {MAX_PIXELS:,} pixels, which is the limit.")
        first, packets, frames, start, end = None, 0, 0, None, 0
        latest, has_started = 0.0, False
        for packet in container.demux():
            time = packet.dts if packet.pts is None else packet.pts
            if time is not None and packet.time_base:
                latest = max(latest, float((time + (packet.duration or 0)) * packet.time_base))
            if packet.stream_index != stream.index:
                continue
            if packet.is_corrupt and stream.frames:
                raise InvalidInput(f"The video is cut off or damaged after {frames:,} frames.")
            packets += packet.size > 0
            # A recording that begins between key frames shows nothing until the first of them.
            if has_started := has_started or packet.is_keyframe:
                first = next(iter(packet.decode()), None) if first is None else first
                if packet.size and not packet.is_discard:
                    frames += 1
                    if time is not None:
                        start, end = (
                            time if start is None else min(start, time),
                            max(end, time + (packet.duration or 0)),
                        )
        if first is None:
            raise InvalidInput("The video has no frame that can be decoded.")
        kind = container.format.name.partition(",")[0]
        # An AVI's header also counts the empty frames that only repeat the one before, so it goes by time.
        if (end if kind == "avi" else packets) < stream.frames - (kind == "avi"):
            raise InvalidInput(f"The video is cut off: it has {packets:,} of {stream.frames:,} frames.")
        if kind == "matroska" and latest < (container.duration or 0) / 1e6 - _SLACK_SECONDS:
            raise InvalidInput(f"The video is cut off: it ends after {latest:.1f} of {container.duration / 1e6:.1f} s.")
        seconds = float((stream.duration or end - (start or 0)) * (stream.time_base or 0))
        rate = float(stream.average_rate or (frames / seconds if seconds else 0))
        if kind.startswith("mpeg") and rate and frames / rate > seconds + _SLACK_SECONDS:
            seconds = frames / rate  # It has no clock, or one that starts again where recordings were joined.
        rotation = get_rotation(first)
        width, height = (first.height, first.width) if rotation % 180 else (first.width, first.height)
        format, suffix = _FORMAT_OF_CONTAINER.get(kind, kind), name.rpartition(".")[2].lower()
        return {
            "format": suffix if (format, suffix) in (("mp4", "mov"), ("mkv", "webm")) else format,
            "codec": stream.codec_context.codec.canonical_name,
            "width": width,
            "height": height,
            "rotation": rotation,
            "frames": frames,
            "duration": round(seconds or (frames / rate if rate else 0), 6),
            "frame_rate": round(rate, 6),
            **_recorded(container.metadata),
        }


def read_poster(file: IO[bytes], facts: dict[str, Any]) -> Image.Image:
    """The key frame before a tenth of the way: many videos start black."""
    for share in (0.1, 0) if facts["format"] not in _WITHOUT_INDEX else (0,):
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
    """The packets' times tell when the frame comes, also at a varying rate, and only its group is decoded."""
    with open_video(file) as (container, stream):
        wanted = None
        if facts["format"] in ("mp4", "mov", "mkv", "webm"):
            packets = itertools.dropwhile(lambda packet: not packet.is_keyframe, container.demux(stream))
            times = (packet.pts for packet in packets if packet.pts is not None and not packet.is_discard)
            earliest = sorted(itertools.islice(times, number + _MOST_FRAMES_OUT_OF_ORDER))
            wanted = earliest[number] if number < len(earliest) else None
            container.seek(wanted or 0, stream=stream)
        for counted, frame in numbered_frames(container, stream, damaged=[]):
            if counted >= number if wanted is None else (frame.pts or 0) >= wanted:
                return Image.fromarray(upright_frame(frame))
    raise InvalidInput(f"The video has no frame {number:,}.")


def write_playable(file: IO[bytes], facts: dict[str, Any], output: IO[bytes]) -> Iterator[int]:
    """Upright VP8 without sound, at an even rate. Yields each frame's number as it goes."""
    shrink = max(1, max(facts["width"], facts["height"]) / _LARGEST_SIDE_PLAYED)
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


def _recorded(tags: dict[str, str]) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    try:
        if (time := datetime.datetime.fromisoformat(tags.get("creation_time", ""))).year > 1970:
            facts["taken_at"] = time.isoformat()
    except ValueError:
        pass
    if found := _ISO_6709.match(tags.get("location") or tags.get("com.apple.quicktime.location.ISO6709", "")):
        facts |= {"latitude": float(found[1]) + 0.0, "longitude": float(found[2]) + 0.0}
    return facts
