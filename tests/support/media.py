"""Writes small videos and point clouds."""

import struct
from fractions import Fraction

import av
import numpy as np

from scenebox.videos import numbered_frames, open_video, upright_frame


def write_video(path, frames=20, rate=10, times=None, size=(64, 48)):
    """Write a video whose frame `n` is a grey of `10 * n`. `times` gives the frames' times in milliseconds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(
            "libvpx" if path.suffix == ".webm" else "mpeg4", rate, width=size[0], height=size[1]
        )
        if times:
            stream.codec_context.time_base = Fraction(1, 1_000)
        for number in range(len(times) if times else frames):
            frame = av.VideoFrame.from_ndarray(np.full((size[1], size[0], 3), 10 * number, np.uint8), "rgb24")
            if times:
                frame.pts, frame.time_base = times[number], Fraction(1, 1_000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def frame_number(pixels):
    return round(float(np.asarray(pixels).mean()) / 10)


def sweep(points=100, columns=4, seed=0):
    values = np.random.default_rng(seed).uniform(-50, 50, (points, columns)).astype("<f4")
    values[:, 4:] = np.arange(points)[:, None] % 32
    return values


def pcd_header(points, encoding):
    lines = ["VERSION 0.7", "FIELDS x y z", "SIZE 4 4 4", "TYPE F F F", "COUNT 1 1 1", f"WIDTH {points}", "HEIGHT 1"]
    return "\n".join([*lines, "VIEWPOINT 0 0 0 1 0 0 0", f"POINTS {points}", f"DATA {encoding}\n"]).encode()


def pcd_bomb():
    return pcd_header(10, "binary_compressed") + struct.pack("<II", 4, 2**32 - 1) + bytes(4)


def write_moving_video(path, codec="libx264", options=None, frames=60, times=None, rotation=0, muxer=None):
    """Write a video of a texture that slides by, in which no two frames look alike. `muxer` has the file's options."""
    texture = np.random.default_rng(len(path.name)).integers(0, 256, (12, 16 + frames, 3), np.uint8)
    texture = texture.repeat(4, axis=0).repeat(4, axis=1)
    with av.open(str(path), "w", container_options=muxer or {}) as container:
        stream = container.add_stream(codec, 25, options or {}, width=64, height=48)
        stream.codec_context.thread_count = 1
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if rotation:
            stream.set_display_rotation(rotation)
        for number in range(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(texture[:, 2 * number :][:, :64]), "rgb24")
            frame.pts, frame.time_base = times[number] if times else number, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def decode_whole_video(path):
    """Return all of a video's upright frames as `[frames, height, width, 3]`, decoded from its start."""
    with path.open("rb") as file, open_video(file) as (container, stream):
        return np.stack([upright_frame(frame) for _, frame in numbered_frames(container, stream)])
