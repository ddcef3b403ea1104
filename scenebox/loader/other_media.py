"""Decodes videos and point clouds."""

from typing import Any

import numpy as np
from PIL import Image

from scenebox.loader.backend import Arrays
from scenebox.loader.options import StreamOptions
from scenebox.point_clouds import read_point_array
from scenebox.videos import sample_frames

_DEFAULT_FRAMES = 8


def decode_cloud(media: memoryview, facts: dict[str, Any], options: StreamOptions, arrays: Arrays) -> Any:
    return arrays.wrap(read_point_array(media, facts["format"], options.point_fields))


def decode_video(media: memoryview, facts: dict[str, Any], options: StreamOptions, arrays: Arrays) -> Any:
    """Its bytes, unless frames were asked for. Their numbers are entered in the facts as `sampled_frames`."""
    if options.decode == "auto" and options.video_frames is None:
        return bytes(media)
    size = options.image_size
    facts["sampled_frames"], frames = [], []
    for number, frame in sample_frames(media, facts["frames"], options.video_frames or _DEFAULT_FRAMES):
        picture = Image.fromarray(frame)
        frames.append(
            picture.resize(size[::-1] if size else (facts["width"], facts["height"]), Image.Resampling.BILINEAR)
        )
        facts["sampled_frames"].append(number)
    if options.decode == "pil":
        return frames
    clip = np.stack(list(map(np.asarray, frames)))
    return arrays.wrap(clip if arrays.channels_last else np.ascontiguousarray(clip.transpose(0, 3, 1, 2)))
