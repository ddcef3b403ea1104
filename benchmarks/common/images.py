"""Generates the benchmarks' images, by cutting them from real photos."""

import io
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

LABELS = ("person", "car", "bicycle", "dog", "bear", "sign", "truck", "bus")


@dataclass(frozen=True)
class ImageSpec:
    """Describes the images of a workload.

    Attributes:
        size: The width and height of each file.
        mean_bytes: The mean size that the files should have.
        delivered_size: The height and width to which loaders resize them, if they do.
    """

    size: tuple[int, int]
    mean_bytes: int
    delivered_size: tuple[int, int] | None


IMAGE_SPECS = {
    "SMALL": ImageSpec((178, 218), 7_000, None),
    "LARGE": ImageSpec((500, 375), 105_000, (224, 224)),
    "PHOTO": ImageSpec((1920, 1080), 500_000, (224, 224)),
}


def write_images(folder: Path, spec: ImageSpec, count: int, photos: Path) -> list[Path]:
    """Write `count` JPEGs, unless an earlier run has written them all, and return their paths."""
    paths = [folder / f"{number // 1_000:03}" / f"{number:06}.jpg" for number in range(count)]
    if not paths[-1].exists():
        for path, data in zip(paths, _generate_crops(spec, photos), strict=False):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
    return paths


def _generate_crops(spec: ImageSpec, photos: Path) -> Iterator[bytes]:
    originals = [Image.open(path).convert("RGB") for path in sorted(photos.rglob("*.jpg"))]
    if not originals:
        raise SystemExit(f"There are no JPEG photos in {photos}. Name a folder with --photos.")
    rng = random.Random(0)
    quality = 80
    surplus_bytes = 0
    while True:
        photo = rng.choice(originals)
        scale = min(photo.width / spec.size[0], photo.height / spec.size[1]) * rng.uniform(0.5, 1)
        width, height = (side * scale for side in spec.size)
        x, y = rng.uniform(0, photo.width - width), rng.uniform(0, photo.height - height)
        crop = photo.resize(spec.size, Image.Resampling.BILINEAR, (x, y, x + width, y + height))
        buffer = io.BytesIO()
        crop.save(buffer, "JPEG", quality=quality)
        yield buffer.getvalue()
        # The quality is steered so that the files have the same mean size, whatever the photos are.
        surplus_bytes += buffer.tell() - spec.mean_bytes
        wanted_bytes = spec.mean_bytes - surplus_bytes / 50
        quality = max(30, min(100, quality + (1 if buffer.tell() < wanted_bytes else -1)))
