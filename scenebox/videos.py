"""The one definition of a video's upright frames, shared by the server and the loader."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from scenebox.errors import InvalidInput, SceneBoxError

# Playlists, which FFmpeg knows by their content whatever their name, would make it read other files and hosts.
_ONLY_THIS_FILE = {"format_whitelist": "mov,matroska,avi,mpegts,mpeg,asf,flv", "protocol_whitelist": "none"}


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


def rotation_of(frame: Any) -> int:
    """The degrees by which a player turns the frame clockwise: 0, 90, 180 or 270."""
    return round(-frame.rotation / 90) % 4 * 90


def upright_frame(frame: Any) -> np.ndarray:
    """`[height, width, 3]`."""
    return np.ascontiguousarray(np.rot90(frame.to_ndarray(format="rgb24"), -rotation_of(frame) // 90))


def sample_frames(data: bytes | memoryview, total: int, count: int) -> Iterator[tuple[int, np.ndarray]]:
    """`count` frames with their numbers, each from the middle of an equal stretch. A short video repeats some."""
    wanted = [(2 * step + 1) * total // (2 * count) for step in range(count)]
    with open_video(io.BytesIO(data)) as (container, stream):
        for number, frame in enumerate(container.decode(stream)):
            while wanted[0] == number:
                yield wanted.pop(0), upright_frame(frame)
                if not wanted:
                    return
    raise InvalidInput(f"The video ends before frame {wanted[0]:,} of {total:,}.")
