"""Tells images, videos and point clouds apart, and passes each to the module for its type."""

from typing import IO, Any

from curation.formats import images, point_clouds, videos
from scenebox.errors import InvalidInput

_TYPE_BY_SUFFIX = {
    **dict.fromkeys(["jpg", "jpeg", "jpe", "jfif", "png", "webp", "tif", "tiff", "bmp", "gif"], "image"),
    **dict.fromkeys(
        ["mp4", "m4v", "mov", "3gp", "mkv", "webm", "avi", "mpg", "mpeg", "mts", "m2ts", "wmv", "flv"], "video"
    ),
    **dict.fromkeys(["pcd", "ply", "las", "laz", "bin"], "lidar"),
}
CONTENT_TYPES = {
    **{name: f"image/{name}" for name in ("png", "webp", "tiff", "bmp", "gif")},
    "jpg": "image/jpeg",
    "mp4": "video/mp4",
    "mov": "video/quicktime",
    "webm": "video/webm",
    "mkv": "video/x-matroska",
    "avi": "video/x-msvideo",
}
MAX_BYTES = {"image": images.MAX_IMAGE_BYTES, "video": 100 * 2**30, "lidar": 20 * 2**30}


def has_media_suffix(name: str) -> bool:
    stem, _, suffix = name.rpartition(".")
    return bool(stem) and suffix.lower() in _TYPE_BY_SUFFIX


def without_media_suffix(name: str) -> str:
    stem = name.rpartition(".")[0] if has_media_suffix(name) else name
    return stem.removesuffix(".pcd") if name.endswith(".pcd.bin") else stem


def get_media_type(name: str) -> str:
    """Return "image", "video" or "lidar". `add_assets` accepts unknown suffixes, which count as images."""
    return _TYPE_BY_SUFFIX.get(name.rpartition(".")[2].lower(), "image")


def read_media_info(name: str, file: IO[bytes]) -> dict[str, Any]:
    """Check a media file and return its facts, or raise `InvalidInput`."""
    if get_media_type(name) == "image":
        return images.read_image_info(file.read())
    start = file.read(200)
    file.seek(0)
    if reason := images.describe_placeholder(start):
        raise InvalidInput(reason)
    if get_media_type(name) == "video":
        return videos.read_video_info(name, file)
    return point_clouds.read_point_cloud_info(name, file)


def make_thumbnail(facts: dict[str, Any], file: IO[bytes]) -> bytes:
    """Return a small JPEG of an image, of a video's poster frame, or of a point cloud from above."""
    if facts["type"] == "image":
        picture = images.decode_downscaled(file.read())
    elif facts["type"] == "video":
        picture = videos.read_poster(file, facts)
    else:
        picture = point_clouds.render_top_view(file, facts, images.THUMBNAIL_SIDE)
    return images.encode_thumbnail(picture)
