"""The images and records that benchmarks use, cut from real photos."""

import io
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

DEFAULT_PHOTOS = Path(__file__).resolve().parents[2] / "shared" / "data" / "coco-subset"
LABELS = ("person", "car", "bicycle", "dog", "bear", "sign", "truck", "bus")


@dataclass(frozen=True)
class Shape:
    size: tuple[int, int]
    target_bytes: int
    delivered_size: tuple[int, int] | None


SHAPES = {"SMALL": Shape((178, 218), 7_000, None), "LARGE": Shape((500, 375), 105_000, (224, 224))}


def write_images(folder: Path, shape: Shape, count: int, photos: Path) -> list[Path]:
    """Does nothing for files that are there already."""
    paths = [folder / f"{number // 1_000:03}" / f"{number:06}.jpg" for number in range(count)]
    if not paths[-1].exists():
        for path, data in zip(paths, _crops(shape, photos), strict=False):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
    return paths


def record_for(path: Path | str, shape: Shape, chance: random.Random) -> dict[str, Any]:
    """Like CelebA's: 40 yes-or-no attributes. And one to five boxes."""
    width, height = shape.size
    boxes = [
        {
            "label": chance.choice(LABELS),
            "bbox": [round(chance.uniform(1, side / 2), 2) for side in (width, height) * 2],
        }
        for _ in range(chance.randint(1, 5))
    ]
    return {
        "uri": str(path),
        "metadata": {f"attribute_{n}": chance.random() < 0.3 for n in range(40)},
        "annotations": boxes,
    }


def _crops(shape: Shape, photos: Path) -> Iterator[bytes]:
    originals = [Image.open(path).convert("RGB") for path in sorted(photos.rglob("*.jpg"))]
    if not originals:
        raise SystemExit(f"There are no JPEG photos in {photos}. Name a folder with --photos.")
    chance, quality, surplus = random.Random(0), 80, 0
    while True:
        photo = chance.choice(originals)
        scale = min(photo.width / shape.size[0], photo.height / shape.size[1]) * chance.uniform(0.5, 1)
        width, height = (side * scale for side in shape.size)
        x, y = chance.uniform(0, photo.width - width), chance.uniform(0, photo.height - height)
        buffer = io.BytesIO()
        photo.resize(shape.size, Image.Resampling.BILINEAR, (x, y, x + width, y + height)).save(
            buffer, "JPEG", quality=quality
        )
        yield buffer.getvalue()
        # Steers the quality so that the mean size is the target, whatever the photos.
        surplus += buffer.tell() - shape.target_bytes
        wanted = shape.target_bytes - surplus / 50
        quality = max(30, min(100, quality + (1 if buffer.tell() < wanted else -1)))
