"""Defines a video's upright frames and their numbers, so that the server and the loader agree on them."""

import io
import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from scenebox.errors import InvalidInput, SceneBoxError
from scenebox.geometry import Annotation

WHOLE_VIDEO, NO_FRAME = -1, -2
"""These are the places of a classification and of a shape that name no frame."""

# Playlists, which FFmpeg knows by their content whatever their name, would make it read other files and hosts.
_CONTAINER_OPTIONS = {
    "format_whitelist": "mov,matroska,avi,mpegts,mpeg,mpegvideo,asf,flv",
    "protocol_whitelist": "none",
}
_per_thread = threading.local()


@contextmanager
def open_video(file: IO[bytes]) -> Iterator[tuple[Any, Any]]:
    """Yield PyAV's container and its video stream. FFmpeg's errors inside the block become `InvalidInput`."""
    try:
        import av
    except ImportError:
        raise SceneBoxError("Decoding video needs PyAV. Install SceneBox with its [video] extra.") from None
    try:
        with av.open(file, "r", container_options=dict(_CONTAINER_OPTIONS), metadata_errors="replace") as container:
            stream = container.streams.best("video")
            if stream is None or stream.codec_context is None:
                raise InvalidInput("The file holds no video that can be decoded.")
            yield container, stream
    except av.FFmpegError as error:
        raise InvalidInput(f"The file is not a video, or is damaged or cut off: {error.strerror}.") from None


def demux_from_key_frame(container: Any, stream: Any) -> Iterator[Any]:
    """Return the stream's packets from its first key frame on, before which nothing can be shown."""
    return itertools.dropwhile(lambda packet: not packet.is_keyframe, container.demux(stream))


def numbered_frames(container: Any, stream: Any, damaged: list[int] | None = None) -> Iterator[tuple[int, Any]]:
    """Yield each frame with its number, counting from the first key frame.

    If a list is passed as `damaged`, a frame that cannot be decoded is skipped and its number is appended there.
    """
    import av

    number = 0
    for packet in demux_from_key_frame(container, stream):
        try:
            frames = packet.decode()
        except av.FFmpegError:
            if damaged is None:
                raise
            damaged.append(number)
            number += 1
            continue
        for frame in frames:
            yield number, frame
            number += 1


def get_rotation(frame: Any) -> int:
    """Return the degrees by which a player turns the frame clockwise: 0, 90, 180 or 270."""
    return round(-frame.rotation / 90) % 4 * 90


def upright_frame(frame: Any) -> np.ndarray:
    """Return the frame's RGB pixels as `[height, width, 3]`, turned as a player shows them."""
    return np.ascontiguousarray(np.rot90(_convert_to_rgb(frame).to_ndarray(), -get_rotation(frame) // 90))


def _convert_to_rgb(frame: Any) -> Any:
    """Convert on this thread alone. PyAV's converter keeps threads, for which a forked worker would wait forever."""
    if not hasattr(_per_thread, "reformatter"):
        from av.video.reformatter import VideoReformatter

        _per_thread.reformatter = VideoReformatter()
    try:
        return _per_thread.reformatter.reformat(frame, format="rgb24", threads=1)
    except TypeError:
        # Older releases have no threads, and their converter may keep the colour space of an earlier video.
        return frame.reformat(format="rgb24")


def sample_frames(data: bytes | memoryview, total: int, count: int) -> Iterator[tuple[int, np.ndarray]]:
    """Yield `count` evenly spaced frames with their numbers, from a video of `total` frames.

    Each comes from the middle of an equal part of the video. A short video repeats some.
    """
    wanted = [(2 * step + 1) * total // (2 * count) for step in range(count)]
    number, frame = -1, None
    with open_video(io.BytesIO(data)) as (container, stream):
        for number, frame in numbered_frames(container, stream):
            while wanted[0] == number:
                yield wanted.pop(0), upright_frame(frame)
                if not wanted:
                    return
    check_last_frame(number, wanted[0], total)
    yield from [(number, upright_frame(frame))] * len(wanted)


def check_last_frame(last: int, wanted: int, total: int) -> None:
    """Raise `InvalidInput` unless a video's last frame may stand in for a later one that was counted."""
    # Some codecs spend a packet on a frame that is never shown, so the count can be a little too high.
    if last < max(0, total * 0.9 - 4):
        raise InvalidInput(f"The video ends before frame {wanted:,} of {total:,}.")


def get_frame_number(annotation: Annotation) -> int | None:
    """Return the annotation's `frame` attribute, or None if that is not a usable frame number."""
    frame = annotation["attributes"].get("frame")
    return int(frame) if type(frame) in (int, float) and 0 <= frame < 2**31 else None


def place_annotation(annotation: Annotation) -> int:
    """Return the frame to which an annotation of a video belongs, or `WHOLE_VIDEO`, or `NO_FRAME`."""
    if (frame := get_frame_number(annotation)) is not None:
        return frame
    is_general = annotation["type"] == "classification" and annotation["attributes"].get("frame") is None
    return WHOLE_VIDEO if is_general else NO_FRAME
