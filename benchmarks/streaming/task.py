"""The task that every loader is given. This imports nothing of SceneBox, which may be a release's."""

import functools
import io
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import torch
from PIL import Image

BATCH_SIZE = 32
CROP_SIDE = 224
Batch = tuple[torch.Tensor, list[Any], list[Any]]
TimedFn = Callable[[], Iterable[Batch]]


@dataclass
class Task:
    """Says what a loader must stream.

    Attributes:
        folder: The workload's folder. On the link's server, it is the bucket of the same name.
        url: The address of the link's server.
        scratch: An empty folder for caches, which also has SceneBox's manifest and gets the result.
        workers: The number of worker processes or threads to use.
        stored_size: The height and width of the stored images.
        size: The height and width to resize them to, if any.
        augment: Whether to crop and flip each image at random, in place of resizing it.
    """

    folder: str
    url: str
    scratch: str
    workers: int
    stored_size: tuple[int, int]
    size: tuple[int, int] | None
    augment: bool

    @property
    def bucket(self) -> str:
        return Path(self.folder).name

    def list_names(self, part: str, pattern: str = "*") -> list[str]:
        return sorted(str(path.relative_to(self.folder)) for path in Path(self.folder, part).rglob(pattern))

    def list_urls(self, part: str, pattern: str = "*") -> list[str]:
        return [f"{self.url}/{self.bucket}/{name}" for name in self.list_names(part, pattern)]

    def transform_stock(self, image: Image.Image) -> torch.Tensor:
        """Turn a decoded image into the task's tensor, as a user of Pillow and torchvision ordinarily would."""
        if self.augment:
            return get_augmentation()(image)
        return to_tensor(image.resize(self.size[::-1], Image.Resampling.BILINEAR) if self.size else image)

    def decode_stock(self, media: bytes, document: bytes) -> tuple[torch.Tensor, Any]:
        return self.transform_stock(Image.open(io.BytesIO(media)).convert("RGB")), json.loads(document)


def to_tensor(image: Image.Image) -> torch.Tensor:
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


@functools.cache
def get_augmentation() -> Callable[[Image.Image], torch.Tensor]:
    from torchvision import transforms

    steps = [transforms.RandomCrop(CROP_SIDE), transforms.RandomHorizontalFlip(), transforms.PILToTensor()]
    return transforms.Compose(steps)


def collate_stock(samples: list[tuple[torch.Tensor, Any]]) -> tuple[torch.Tensor, list[Any]]:
    return torch.utils.data.default_collate([image for image, _ in samples]), [document for _, document in samples]


def unpack_documents(batches: Iterable[tuple[torch.Tensor, list[Any]]]) -> Iterator[Batch]:
    """Yield a peer's batches as `(images, metadata, annotations)`, parsing any JSON that is still bytes."""
    for images, documents in batches:
        parsed = [orjson.loads(document) if isinstance(document, bytes) else document for document in documents]
        yield images, [document["metadata"] for document in parsed], [document["annotations"] for document in parsed]
