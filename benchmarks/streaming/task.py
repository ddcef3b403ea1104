"""The task that every loader is given, and the decoding that "tuned" peers share with ours."""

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

from scenebox.loader import decoding
from scenebox.loader.pytorch.backend import TorchBackend

BATCH_SIZE = 32
Batch = tuple[torch.Tensor, list[Any], list[Any]]
_PLAIN_JPEG = {"format": "jpg", "orientation": 1, "mode": "RGB"}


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

    def collate_tuned(self, samples: list[tuple[bytes, bytes]]) -> tuple[torch.Tensor, list[bytes]]:
        """Decode straight into the shared memory that DataLoader sends. JSON stays as bytes, which pickle faster."""
        documents = [document for _, document in samples]
        if self.augment:
            images = [get_augmentation()(decoding.decode_pil(media, _PLAIN_JPEG, None)) for media, _ in samples]
            return torch.utils.data.default_collate(images), documents
        height, width = self.size or self.stored_size
        asset = _PLAIN_JPEG | {"height": self.stored_size[0], "width": self.stored_size[1]}
        backend = TorchBackend()
        storage = torch.UntypedStorage._new_shared(len(samples) * 3 * height * width)
        batch = torch.empty(0, dtype=torch.uint8).set_(storage).view(len(samples), 3, height, width)
        for image, (media, _) in zip(batch.numpy(), samples, strict=True):
            decoding.decode_into(image, media, asset, backend)
        return batch, documents


def to_tensor(image: Image.Image) -> torch.Tensor:
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


@functools.cache
def get_augmentation() -> Callable[[Image.Image], torch.Tensor]:
    from torchvision import transforms

    return transforms.Compose([transforms.RandomCrop(224), transforms.RandomHorizontalFlip(), transforms.PILToTensor()])


def collate_stock(samples: list[tuple[torch.Tensor, Any]]) -> tuple[torch.Tensor, list[Any]]:
    return torch.utils.data.default_collate([image for image, _ in samples]), [document for _, document in samples]


def unpack_documents(batches: Iterable[tuple[torch.Tensor, list[Any]]]) -> Iterator[Batch]:
    """Yield a peer's batches as `(images, metadata, annotations)`, parsing any JSON that is still bytes."""
    for images, documents in batches:
        parsed = [orjson.loads(document) if isinstance(document, bytes) else document for document in documents]
        yield images, [document["metadata"] for document in parsed], [document["annotations"] for document in parsed]
