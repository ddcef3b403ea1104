"""Writes small videos and point clouds."""

import struct
from fractions import Fraction

import av
import numpy as np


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
