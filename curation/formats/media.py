"""Tells images, videos, point clouds, logs and other files apart, and passes each to the module for its type."""

import os
import posixpath
import re
from contextlib import suppress
from typing import IO, Any

from PIL import Image, ImageDraw

from curation.formats import images, logs, point_clouds, videos
from scenebox.errors import InvalidInput
from scenebox.images import detect_format

VERSION = 1
"""Raising this makes the next run try the files again that were found broken."""
_TYPE_BY_SUFFIX = {
    **dict.fromkeys(["jpg", "jpeg", "jpe", "jfif", "png", "webp", "tif", "tiff", "bmp", "gif"], "image"),
    **dict.fromkeys(["heic", "heif", "hif", "avif", "jp2", "j2k", "j2c", "jpx", "jpf"], "image"),
    **dict.fromkeys(["ppm", "pgm", "pbm", "pnm"], "image"),
    **dict.fromkeys(
        ["mp4", "m4v", "mov", "3gp", "mkv", "webm", "avi", "mpg", "mpeg", "mts", "m2ts", "wmv", "flv"], "video"
    ),
    **dict.fromkeys(["pcd", "ply", "las", "laz", "bin"], "lidar"),
    **dict.fromkeys(["bag", "db3", "mcap"], "log"),
}
_COMPRESSED_LOGS = (".db3.zstd", ".mcap.zstd")
_DOUBLE_SUFFIXES = (".pcd.bin", *_COMPRESSED_LOGS)
LOG_SUFFIXES = (".bag", ".db3", ".mcap", *_COMPRESSED_LOGS)
CONTENT_TYPES = {
    **{name: f"image/{name}" for name in ("png", "webp", "tiff", "bmp", "gif", "heic", "avif", "jp2")},
    "ppm": "image/x-portable-anymap",
    "jpg": "image/jpeg",
    "mp4": "video/mp4",
    "mov": "video/quicktime",
    "webm": "video/webm",
    "mkv": "video/x-matroska",
    "avi": "video/x-msvideo",
}
MAX_BYTES = {
    "image": images.MAX_IMAGE_BYTES,
    "video": 100 * 2**30,
    "lidar": 20 * 2**30,
    "log": logs.MAX_LOG_BYTES,
    "file": 100 * 2**30,
}


def has_media_suffix(name: str) -> bool:
    stem, _, suffix = name.rpartition(".")
    return bool(stem) and (suffix.lower() in _TYPE_BY_SUFFIX or (suffix == "zstd" and name.endswith(_COMPRESSED_LOGS)))


def without_media_suffix(name: str) -> str:
    stem = name.rpartition(".")[0] if has_media_suffix(name) else name
    return stem.rpartition(".")[0] if name.endswith(_DOUBLE_SUFFIXES) else stem


def get_media_type(name: str) -> str:
    """Return "image", "video", "lidar" or "log" by the suffix, and "file" for any other."""
    known = _TYPE_BY_SUFFIX.get(name.rpartition(".")[2].lower())
    return known or ("log" if name.endswith(_COMPRESSED_LOGS) else "file")


def read_media_info(name: str, file: IO[bytes]) -> dict[str, Any]:
    """Check a media file and return its facts, or raise `InvalidInput`. An unknown suffix may hide an image."""
    if get_media_type(name) == "image":
        return images.read_image_info(file.read())
    start = file.read(200)
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    if get_media_type(name) == "file":
        if detect_format(start) and size <= images.MAX_IMAGE_BYTES:
            with suppress(InvalidInput):
                return images.read_image_info(file.read()) | {"type": "image"}
        return describe_other_file(name)
    if reason := images.describe_placeholder(start):
        raise InvalidInput(reason)
    if get_media_type(name) == "video":
        return videos.read_video_info(name, file)
    if get_media_type(name) == "log":
        return logs.read_log_info(file)
    return point_clouds.read_point_cloud_info(name, file)


def describe_other_file(name: str) -> dict[str, Any]:
    """Return the facts of a file that is no media. Its format is its suffix, if that can name a member of a shard."""
    suffix = posixpath.splitext(name)[1][1:].lower()
    is_usable = re.fullmatch("[a-z0-9]{1,16}", suffix) and suffix != "json"
    return {"type": "file", "format": suffix if is_usable else "file"}


def make_placeholder() -> bytes:
    """Return the thumbnail of all files that have no picture: a sheet of paper with a folded corner."""
    picture = Image.new("RGB", (320, 240), "#808590")
    draw = ImageDraw.Draw(picture)
    draw.polygon([(120, 68), (174, 68), (200, 94), (200, 172), (120, 172)], "#e4e6eb")
    draw.polygon([(174, 68), (174, 94), (200, 94)], "#b4b8c1")
    return images.encode_thumbnail(picture)


def make_thumbnail(facts: dict[str, Any], file: IO[bytes]) -> bytes:
    """Return a small JPEG of an image, of a video's or a log's poster, or of a point cloud from above."""
    if facts["type"] == "file":
        return make_placeholder()
    if facts["type"] == "image":
        picture = images.decode_downscaled(file.read())
    elif facts["type"] == "video":
        picture = videos.read_poster(file, facts)
    elif facts["type"] == "log":
        picture = logs.make_poster(file, facts)
    else:
        picture = point_clouds.render_top_view(file, facts, images.THUMBNAIL_SIDE)
    return images.encode_thumbnail(picture)
