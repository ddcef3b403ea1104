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
    folder: str
    """On the link's server, it is the bucket of the same name."""
    url: str
    scratch: str
    workers: int
    stored_size: tuple[int, int]
    size: tuple[int, int] | None
    augment: bool

    @property
    def bucket(self) -> str:
        return Path(self.folder).name

    def names_in(self, part: str, pattern: str = "*") -> list[str]:
        return sorted(str(path.relative_to(self.folder)) for path in Path(self.folder, part).rglob(pattern))

    def urls_in(self, part: str, pattern: str = "*") -> list[str]:
        return [f"{self.url}/{self.bucket}/{name}" for name in self.names_in(part, pattern)]

    def stock_image(self, image: Image.Image) -> torch.Tensor:
        if self.augment:
            return crop_and_flip()(image)
        return to_tensor(image.resize(self.size[::-1], Image.Resampling.BILINEAR) if self.size else image)

    def stock_sample(self, media: bytes, document: bytes) -> tuple[torch.Tensor, Any]:
        return self.stock_image(Image.open(io.BytesIO(media)).convert("RGB")), json.loads(document)

    def tuned_batch(self, samples: list[tuple[bytes, bytes]]) -> tuple[torch.Tensor, list[bytes]]:
        """Decodes straight into the shared memory that DataLoader sends, and leaves the JSON unparsed for the trip."""
        documents = [document for _, document in samples]
        if self.augment:
            images = [crop_and_flip()(decoding.decode_pil(media, _PLAIN_JPEG, None)) for media, _ in samples]
            return torch.utils.data.default_collate(images), documents
        height, width = self.size or self.stored_size
        facts, resize = (
            _PLAIN_JPEG | dict(zip(("height", "width"), self.stored_size, strict=True)),
            TorchBackend().resize,
        )
        storage = torch.UntypedStorage._new_shared(len(samples) * 3 * height * width)
        batch = torch.empty(0, dtype=torch.uint8).set_(storage).view(len(samples), 3, height, width)
        for image, (media, _) in zip(batch.numpy(), samples, strict=True):
            decoding.decode_into(image, media, facts, resize, channels_last=False)
        return batch, documents


def to_tensor(image: Image.Image) -> torch.Tensor:
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


@functools.cache
def crop_and_flip() -> Callable[[Image.Image], torch.Tensor]:
    from torchvision import transforms

    return transforms.Compose([transforms.RandomCrop(224), transforms.RandomHorizontalFlip(), transforms.PILToTensor()])


def stock_batch(samples: list[tuple[torch.Tensor, Any]]) -> tuple[torch.Tensor, list[Any]]:
    return torch.utils.data.default_collate([image for image, _ in samples]), [document for _, document in samples]


def delivered(batches: Iterable[tuple[torch.Tensor, list[Any]]]) -> Iterator[Batch]:
    for images, documents in batches:
        parsed = [orjson.loads(document) if isinstance(document, bytes) else document for document in documents]
        yield images, [document["metadata"] for document in parsed], [document["annotations"] for document in parsed]
