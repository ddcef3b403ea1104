"""Makes the picture that stands for a log in a grid."""

import io
from contextlib import suppress
from typing import IO, Any

from PIL import Image, ImageDraw

from curation.formats import images, point_clouds
from curation.formats.logs.clouds import Cloud
from curation.formats.logs.opening import open_log
from curation.formats.logs.pictures import Picture
from scenebox.errors import InvalidInput

_MAX_BYTES_READ = 64 * 2**20
_MAX_MESSAGES_READ = 200_000
_SIZE, _MARGIN, _MAX_BARS = (320, 240), 36, 8


def make_poster(file: IO[bytes], facts: dict[str, Any]) -> Image.Image:
    """Return a camera's first picture, or else a depth image or a cloud from above, or else a bar for each topic."""
    sensors = [each for each in facts["topics"] if each["readable"] and each["kind"] in ("image", "cloud")]
    # A file that is compressed as a whole would have to be inflated to its end.
    if sensors and not facts["format"].endswith(".zstd"):
        best = min(sensors, key=lambda each: (each["kind"] == "cloud", "is_depth" in each, each["start_time"]))
        with suppress(InvalidInput):
            if picture := _draw_first_message(file, best["name"]):
                return picture
    return _draw_topics(facts)


def _draw_first_message(file: IO[bytes], topic: str) -> Image.Image | None:
    size = 0
    with open_log(file) as log:
        for count, message in enumerate(log.read()):
            size += len(message.data)
            content = message.decode() if message.topic.name == topic else None
            if isinstance(content, Picture):
                data = content.to_file().data
                images.read_image_info(data)
                return images.decode_downscaled(data)
            if isinstance(content, Cloud):
                cloud = io.BytesIO(content.to_file().data)
                cloud_facts = point_clouds.read_point_cloud_info("cloud.pcd", cloud)
                return point_clouds.render_top_view(cloud, cloud_facts, images.THUMBNAIL_SIDE)
            if size > _MAX_BYTES_READ or count > _MAX_MESSAGES_READ:
                break
    return None


def _draw_topics(facts: dict[str, Any]) -> Image.Image:
    """Draw when each of the first topics was recorded."""
    picture, topics = Image.new("RGB", _SIZE, "#10141c"), facts["topics"][:_MAX_BARS]
    draw = ImageDraw.Draw(picture)
    pitch = (_SIZE[1] - 2 * _MARGIN) // _MAX_BARS
    for row, topic in enumerate(topics):
        scale = (_SIZE[0] - 2 * _MARGIN) / max(1, facts["end_time"] - facts["start_time"])
        left, right = (_MARGIN + (topic[key] - facts["start_time"]) * scale for key in ("start_time", "end_time"))
        middle = _SIZE[1] / 2 + (row - (len(topics) - 1) / 2) * pitch
        colour = "#21a5aa" if topic["readable"] else "#596070"
        draw.rounded_rectangle((left - 5, middle - 5, right + 5, middle + 5), 5, colour)
    return picture
