"""The one definition of a video's upright frames, shared by the server and the loader."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from scenebox.errors import InvalidInput, SceneBoxError

# Playlists, which FFmpeg knows by their content whatever their name, would make it read other files and hosts.
_ONLY_THIS_FILE = {"format_whitelist": "mov,matroska,avi,mpegts,mpeg,mpegvideo,asf,flv", "protocol_whitelist": "none"}


@contextmanager
def open_video(file: IO[bytes]) -> Iterator[tuple[Any, Any]]:
    """PyAV's container and its video stream."""
    try:
        import av
    except ImportError:
        raise SceneBoxError("Decoding video needs PyAV. Install SceneBox with its [video] extra.") from None
    try:
        with av.open(file, "r", container_options=dict(_ONLY_THIS_FILE), metadata_errors="replace") as container:
            stream = container.streams.best("video")
            if stream is None or stream.codec_context is None:
                raise InvalidInput("The file holds no video that can be decoded.")
            yield container, stream
    except av.FFmpegError as error:
        raise InvalidInput(f"The file is not a video, or is damaged or cut off: {error.strerror}.") from None


def numbered_frames(container: Any, stream: Any, damaged: list[int] | None = None) -> Iterator[tuple[int, Any]]:
    """From the first key frame on. With `damaged`, a frame that cannot be decoded is entered there and passed over."""
    import av

    number, has_started = 0, False
    for packet in container.demux(stream):
        if has_started := has_started or packet.is_keyframe:
            try:
                frames = packet.decode()
            except av.FFmpegError:
                if damaged is None:
                    raise
                damaged.append(number)
                frames, number = [], number + 1
            for frame in frames:
                yield number, frame
                number += 1


def get_rotation(frame: Any) -> int:
    """The degrees by which a player turns the frame clockwise: 0, 90, 180 or 270."""
    return round(-frame.rotation / 90) % 4 * 90


def upright_frame(frame: Any) -> np.ndarray:
    """`[height, width, 3]`."""
    return np.ascontiguousarray(np.rot90(frame.to_ndarray(format="rgb24"), -get_rotation(frame) // 90))


def sample_frames(data: bytes | memoryview, total: int, count: int) -> Iterator[tuple[int, np.ndarray]]:
    """`count` frames with their numbers, each from the middle of an equal stretch. A short video repeats some."""
    wanted = [(2 * step + 1) * total // (2 * count) for step in range(count)]
    last = None
    with open_video(io.BytesIO(data)) as (container, stream):
        for last in numbered_frames(container, stream):
            while wanted[0] == last[0]:
                yield wanted.pop(0), upright_frame(last[1])
                if not wanted:
                    return
    # Some codecs spend a packet on a frame that is never shown, so the count can be a little too high.
    if last is None or last[0] < total * 0.9 - 4:
        raise InvalidInput(f"The video ends before frame {wanted[0]:,} of {total:,}.")
    yield from [(last[0], upright_frame(last[1]))] * len(wanted)
