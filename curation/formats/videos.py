"""Checks a video and reads its facts; picks its poster."""

import datetime
import re
from contextlib import suppress
from typing import IO, Any

from PIL import Image

from curation.formats.images import MAX_PIXELS
from scenebox.errors import InvalidInput
from scenebox.videos import numbered_frames, open_video, rotation_of, upright_frame

_FORMAT_OF_CONTAINER = {
    "mov": "mp4",
    "matroska": "mkv",
    "avi": "avi",
    "mpegts": "mts",
    "mpeg": "mpg",
    "mpegvideo": "mpg",
    "asf": "wmv",
}
_SLACK_SECONDS = 0.5
_ISO_6709 = re.compile(r"([+-][0-9]{2}\.[0-9]+)([+-][0-9]{3}\.[0-9]+)")


def read_video_facts(name: str, file: IO[bytes]) -> dict[str, Any]:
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
        rotation = rotation_of(first)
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


def poster(file: IO[bytes], facts: dict[str, Any]) -> Image.Image:
    """The key frame before a tenth of the way: many videos start black."""
    for share in (0.1, 0) if facts["format"] not in ("mts", "mpg") else (0,):  # Those two have no index.
        file.seek(0)
        with suppress(InvalidInput), open_video(file) as (container, stream):
            if share and stream.time_base:
                container.seek(
                    (stream.start_time or 0) + int(facts["duration"] * share / stream.time_base), stream=stream
                )
            for _, frame in numbered_frames(container, stream, damaged=[]):
                return Image.fromarray(upright_frame(frame))
    raise InvalidInput("The video has no frame that can be decoded.")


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
